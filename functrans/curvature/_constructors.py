"""The curvature matrices of a loss, each as the Jacobian of a field on the parameters."""

import functools
import inspect
import numbers
from typing import Any

import numpy as np

from functrans import tree
from functrans._src.transforms.boundary.transformed import name_of
from functrans._src.transforms.boundary.values import describe, is_numeric
from functrans._src.transforms.derivatives.reverse import grad, vjp
from functrans._src.transforms.recompute import stop_gradient
from functrans._src.transforms.vmap import vmap
from functrans._src.tree.structure import paths
from functrans.curvature._operator import Operator
from functrans.curvature._operator_data import compiled_source
from functrans.curvature._operator_kernel import Function, Kernel
from functrans.curvature._operator_layout import Layout, real_array
from functrans.errors import FunctransTypeError, FunctransValueError


def _gradient(loss: Function, x: Any, batch: Any) -> Any:
    def checked(x: Any) -> Any:
        # grad's own error would advise has_aux or jacobian, which do not apply here.
        value = loss(x) if batch is None else loss(x, batch)
        if not is_numeric(value) or np.ndim(value) or np.result_type(value).kind in "bc":
            raise FunctransTypeError(
                f"Curvature needs a loss that returns one real scalar, but `{name_of(loss)}` returned "
                f"{describe(value)}.\nReturn the loss alone, and reduce an array with np.mean."
            )
        return value

    return grad(checked)(x)


def _gauss_newton_field(model: Function, loss: Function, params: Any, batch: Any) -> Any:
    """Jᵀ∇loss with the model's Jacobian J held constant, whose derivative is Jᵀ(∇²loss)J."""
    pullback = vjp(lambda params: model(params, batch), stop_gradient(params))[1]
    return pullback(_gradient(loss, model(params, batch), batch))[0]


def _example_losses(example_loss: Function, params: Any, batch: Any) -> Any:
    axes = tree.map(lambda leaf: 0 if getattr(leaf, "shape", ()) else None, batch)
    losses = vmap(example_loss, in_axes=(None, axes))(params, batch)
    if getattr(losses, "ndim", None) != 1 or np.iscomplexobj(losses):
        raise FunctransTypeError(
            "empirical_fisher needs an example_loss that returns one real scalar for one example.\n"
            "Reduce its result with np.sum."
        )
    return losses


def _half_mean_square(losses: Any, batch: Any) -> Any:
    return np.mean(np.square(losses)) / 2


def _require_function(constructor: str, name: str, f: Any, *arguments: str) -> None:
    if not callable(f):
        raise FunctransTypeError(
            f"curvature.{constructor} needs a function as {name}, but got a {type(f).__name__}.\n"
            "Pass the function itself, without calling it."
        )
    try:
        # A decorator may supply arguments of the function that it wraps.
        signature = inspect.signature(f, follow_wrapped=False)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*arguments)
    except TypeError as error:
        advice = (
            f"The {arguments[1]} comes as one argument: unpack it inside, as in `x, y = {arguments[1]}`."
            if len(arguments) > 1
            else "Give `data` too, or close over the other arguments."
        )
        raise FunctransTypeError(
            f"curvature.{constructor} calls {name}({', '.join(arguments)}), which does not fit "
            f"`{name_of(f)}`: {error}.\n{advice}"
        ) from None


def _require_data(constructor: str, data: Any) -> None:
    if data is None:
        raise FunctransTypeError(
            f"curvature.{constructor} needs data.\n"
            "Give data.batches(arrays, size), or [arrays] for a single batch."
        )


def _operator(
    name: str,
    field: Function,
    params: Any,
    data: Any,
    executor: Any,
    progress: bool | None,
    cache_bytes: int | None,
) -> Operator:
    if cache_bytes is not None and not (isinstance(cache_bytes, numbers.Real) and cache_bytes >= 0):
        raise FunctransValueError(f"cache_bytes must be a number of bytes or None, but is {cache_bytes!r}.")
    leaves, structure = tree.flatten(params)
    arrays = []
    for leaf, path in zip(leaves, paths(structure, "params"), strict=True):
        array = real_array(leaf, path)
        if array.dtype == bool:
            raise FunctransTypeError(f"{path} is a bool, which has no derivative.\nClose over it.")
        arrays.append(array if array.dtype.kind == "f" else array.astype(np.float64))
    layout = Layout(structure, [a.shape for a in arrays], [a.dtype for a in arrays])
    if not layout.size:
        raise FunctransValueError("params is empty.\nGive an array, or a tree of arrays.")
    source = compiled_source(Kernel(field, layout, name), params, data, executor, cache_bytes)
    return Operator._from_source(source, layout, progress)


def hessian(
    loss: Function,
    params: Any,
    data: Any = None,
    *,
    executor: Any = None,
    progress: bool | None = None,
    cache_bytes: int | None = None,
) -> Operator:
    """The Hessian of `loss(params)`, or of the mean over `data` of `loss(params, batch)`, itself the batch's mean.

    `data` is `data.batches(...)`, a list of batches, a re-iterable loader or a `data.stream`. `executor` is a
    `concurrent.futures.Executor` or a Dask `Client` that shares out the batches. `progress` is as in `Operator`.

    Up to `cache_bytes` hold a copy of the data, and then the part of a product that does not depend on the
    vector. The default is 1 GiB, but nothing for data that is read on demand, such as a loader or memory-mapped
    arrays. Later changes to `params` or the data either do not reach the operator, or raise.
    """
    _require_function("hessian", "loss", loss, *(["params"] if data is None else ["params", "batch"]))
    return _operator(
        "Hessian", functools.partial(_gradient, loss), params, data, executor, progress, cache_bytes
    )


def gauss_newton(
    model: Function,
    loss: Function,
    params: Any,
    data: Any,
    *,
    executor: Any = None,
    progress: bool | None = None,
    cache_bytes: int | None = None,
) -> Operator:
    """The Gauss-Newton matrix Jᵀ(∇²loss)J of `loss(model(params, batch), batch)`, where J is the model's Jacobian.

    It is positive semidefinite if `loss` is convex in the model's output. The options are those of `hessian`.
    """
    _require_function("gauss_newton", "model", model, "params", "batch")
    _require_function("gauss_newton", "loss", loss, "outputs", "batch")
    _require_data("gauss_newton", data)
    field = functools.partial(_gauss_newton_field, model, loss)
    return _operator("Gauss-Newton", field, params, data, executor, progress, cache_bytes)


def empirical_fisher(
    example_loss: Function,
    params: Any,
    data: Any,
    *,
    executor: Any = None,
    progress: bool | None = None,
    cache_bytes: int | None = None,
) -> Operator:
    """The mean over the examples of ggᵀ, where g is the gradient of `example_loss(params, example)`.

    No gradient of a single example is ever stored. The options are those of `hessian`.
    """
    _require_function("empirical_fisher", "example_loss", example_loss, "params", "example")
    _require_data("empirical_fisher", data)
    # This is the Gauss-Newton matrix of half the mean square of the examples' losses.
    field = functools.partial(
        _gauss_newton_field, functools.partial(_example_losses, example_loss), _half_mean_square
    )
    return _operator("empirical Fisher", field, params, data, executor, progress, cache_bytes)
