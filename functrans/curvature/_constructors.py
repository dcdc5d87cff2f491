"""The curvature matrices of a loss, each as the Jacobian of a field on the parameters."""

import functools
import numbers
from typing import Any

import numpy as np

from functrans import tree
from functrans.api.recompute import stop_gradient
from functrans.api.reverse import grad, vjp
from functrans.api.vmap import vmap
from functrans.curvature._operator import Operator
from functrans.curvature._operator_data import compiled_source
from functrans.curvature._operator_kernel import Function, Kernel
from functrans.curvature._operator_layout import Layout, real_array
from functrans.errors import FunctransTypeError, FunctransValueError
from functrans.tree._structure import paths


def _gradient(loss: Function, params: Any, batch: Any) -> Any:
    return grad(loss)(params) if batch is None else grad(loss)(params, batch)


def _gauss_newton_field(model: Function, loss: Function, params: Any, batch: Any) -> Any:
    """Jᵀ∇loss with the model's Jacobian J held constant, whose derivative is Jᵀ(∇²loss)J."""
    pullback = vjp(lambda params: model(params, batch), stop_gradient(params))[1]
    return pullback(grad(loss)(model(params, batch), batch))[0]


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


def _require(name: str, has_data: bool = True, **functions: Any) -> None:
    for label, f in functions.items():
        if not callable(f):
            raise FunctransTypeError(
                f"curvature.{name} needs a function as {label}, but got a {type(f).__name__}.\n"
                "Pass the function itself, without calling it."
            )
    if not has_data:
        raise FunctransTypeError(
            f"curvature.{name} needs data.\nGive data.batches(arrays, size), or [arrays] for a single batch."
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
    _require("hessian", loss=loss)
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
    _require("gauss_newton", data is not None, model=model, loss=loss)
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
    _require("empirical_fisher", data is not None, example_loss=example_loss)
    # This is the Gauss-Newton matrix of half the mean square of the examples' losses.
    field = functools.partial(
        _gauss_newton_field, functools.partial(_example_losses, example_loss), _half_mean_square
    )
    return _operator("empirical Fisher", field, params, data, executor, progress, cache_bytes)
