"""The functions that make an operator from a loss."""

import inspect
import numbers
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeAlias

import numpy as np

from functrans import tree
from functrans._src.core import suspended
from functrans._src.transforms.boundary.transformed import name_of, with_short_tracebacks
from functrans._src.tree.selectors import dotted_paths
from functrans._src.tree.subclasses import refuse_matrix
from functrans.curvature._batch_job import BatchJob
from functrans.curvature._checks import backend_for, real_array
from functrans.curvature._compiled import compiled_source
from functrans.curvature._derivatives import plain
from functrans.curvature._fields import Function
from functrans.curvature._kronecker import Kronecker
from functrans.curvature._layout import Tree, TreeLayout
from functrans.curvature._operator import Operator, from_source
from functrans.curvature._tangent_kernel import TangentKernel
from functrans.errors import FunctransTypeError, FunctransValueError


class Indexable(Protocol):
    def __getitem__(self, index: int, /) -> Tree: ...


class Submits(Protocol):
    """A `concurrent.futures.Executor`, or a Dask `Client`."""

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Any: ...


Data: TypeAlias = Iterable[Tree] | Indexable
Workers: TypeAlias = Submits | None


def _require_function(constructor: str, name: str, f: object, *arguments: str) -> None:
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


def _require_data(constructor: str, data: object) -> None:
    if data is None:
        raise FunctransTypeError(
            f"curvature.{constructor} needs data.\n"
            "Give data.batches(arrays, size), or [arrays] for a single batch."
        )


def _layout(params: Tree) -> TreeLayout:
    leaves, structure = tree.flatten(params)
    paths = dotted_paths(params, "params")
    arrays = list(map(real_array, leaves, paths))
    has_floats = any(array.dtype.kind == "f" and array.ndim for array in arrays)
    for leaf, array, path in zip(leaves, arrays, paths, strict=True):
        refuse_matrix(leaf, path)
        if array.dtype == bool or (type(leaf) is int and has_floats):
            raise FunctransTypeError(
                f"{path} is {'an int' if type(leaf) is int else 'a bool'}, which looks like a setting.\nClose over it, "
                'or make it a dataclass field with metadata={"static": True}. For a parameter, give a float.'
            )
    dtypes = [a.dtype if a.dtype.kind == "f" else np.dtype(float) for a in arrays]
    scalars = tuple([i for i, leaf in enumerate(leaves) if np.isscalar(leaf)])
    if not (layout := TreeLayout(structure, [a.shape for a in arrays], dtypes, scalars)).size:
        raise FunctransValueError("params is empty.\nGive an array, or a tree of arrays.")
    return layout


def _operator(
    kind: str,
    functions: tuple[Function, ...],
    params: Tree,
    data: Data | None,
    executor: Workers,
    progress: bool | None,
    cache_bytes: int | None,
    backend: str,
) -> Operator:
    if cache_bytes is not None and not (isinstance(cache_bytes, numbers.Real) and cache_bytes >= 0):
        raise FunctransValueError(f"cache_bytes must be a number of bytes or None, but is {cache_bytes!r}.")
    layout = _layout(point := plain(params))
    job = BatchJob(
        kind, functions, layout, is_thrifty=cache_bytes is None, backend=backend_for(backend, point)
    )
    with suspended():
        source = compiled_source(job, point, data, executor, cache_bytes)
    return from_source(source, layout, progress, params)


@with_short_tracebacks
def hessian(
    loss: Function,
    params: Tree,
    data: Data | None = None,
    *,
    executor: Workers = None,
    progress: bool | None = None,
    cache_bytes: int | None = None,
    backend: str = "auto",
) -> Operator:
    """The Hessian of `loss(params)`, or of the mean over `data` of `loss(params, batch)`, itself the batch's mean.

    `data` is `data.batches(...)`, a list of batches, a re-iterable loader or a `data.stream`. `executor` is a
    `concurrent.futures.Executor` or a Dask `Client` that shares out the batches. `progress` is as in `Operator`.

    Up to `cache_bytes` hold a copy of the data, and then the part of a product that does not depend on the
    vector. The default is 1 GiB, spent where it saves time, but nothing for data that is read on demand, such as a
    loader or memory-mapped arrays. Later changes to `params` or the data either do not reach the operator, or raise.

    `backend` is as in `jit`. With "cuda", which "auto" means for CuPy `params`, the parameters, the estimators'
    vectors and data of up to `cache_bytes` (by default 2 GiB) stay on the GPU. Vectors come back as CuPy arrays if
    `params` or the given vector holds any.
    """
    _require_function("hessian", "loss", loss, *(["params"] if data is None else ["params", "batch"]))
    return _operator("hessian", (loss,), params, data, executor, progress, cache_bytes, backend)


@with_short_tracebacks
def gauss_newton(
    model: Callable[[Tree, Tree], Tree],
    loss: Callable[[Tree, Tree], Tree],
    params: Tree,
    data: Data,
    *,
    executor: Workers = None,
    progress: bool | None = None,
    cache_bytes: int | None = None,
    backend: str = "auto",
) -> Operator:
    """The Gauss-Newton matrix Jᵀ(∇²loss)J of `loss(model(params, batch), batch)`, where J is the model's Jacobian.

    It is positive semidefinite if `loss` is convex in the model's output. The options are those of `hessian`.
    """
    _require_function("gauss_newton", "model", model, "params", "batch")
    _require_function("gauss_newton", "loss", loss, "outputs", "batch")
    _require_data("gauss_newton", data)
    return _operator("gauss_newton", (model, loss), params, data, executor, progress, cache_bytes, backend)


@with_short_tracebacks
def empirical_fisher(
    example_loss: Callable[[Tree, Tree], Tree],
    params: Tree,
    data: Data,
    *,
    executor: Workers = None,
    progress: bool | None = None,
    cache_bytes: int | None = None,
    backend: str = "auto",
) -> Operator:
    """The mean over the examples of ggᵀ, where g is the gradient of `example_loss(params, example)`.

    No gradient of a single example is ever stored. The options are those of `hessian`.
    """
    _require_function("empirical_fisher", "example_loss", example_loss, "params", "example")
    _require_data("empirical_fisher", data)
    return _operator(
        "empirical_fisher", (example_loss,), params, data, executor, progress, cache_bytes, backend
    )


@with_short_tracebacks
def kfac(
    model: Callable[[Tree, Tree], Tree],
    loss: Callable[[Tree, Tree], Tree],
    params: Tree,
    data: Data,
    *,
    backend: str = "auto",
) -> Operator:
    """The Kronecker-factored approximation of `gauss_newton` (Martens and Grosse, 2015), from one pass over the data.

    Each leaf that enters one matrix product or convolution gets a block `inputs ⊗ outputs`, and any other leaf its
    exact diagonal. `solve`, `logdet`, `trace`, `apply` and `sample` are then exact and take no products, also after
    scaling and shifting. Beyond 256 outputs for each example, it samples 16 combinations of them.

    With `backend="cuda"` the factors are found on the host, and then applied on the GPU.
    """
    _require_function("kfac", "model", model, "params", "batch")
    _require_function("kfac", "loss", loss, "outputs", "batch")
    _require_data("kfac", data)
    layout = _layout(point := plain(params))
    with suspended():
        source = Kronecker.of(
            (model, loss), layout, (True,) * len(layout.shapes), point, data, backend_for(backend, point)
        )
    return from_source(source, layout, None, params)


@with_short_tracebacks
def ntk(
    model: Callable[[Tree, Tree], Tree],
    params: Tree,
    inputs: Tree,
    *,
    progress: bool | None = None,
    backend: str = "auto",
) -> Operator:
    """The neural tangent kernel J Jᵀ, for the Jacobian J of `model(params, inputs)`. Its trees are like the outputs."""
    _require_function("ntk", "model", model, "params", "inputs")
    point = plain(params)
    with suspended():
        source = TangentKernel(model, _layout(point), point, inputs, backend_for(backend, point))
    return from_source(source, source.outputs, progress, params)
