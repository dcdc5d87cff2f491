"""The transforms that run a backward pass."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, TypeVar, overload

import numpy as np

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.array.handle import is_weak
from functrans._src.array.validation import require
from functrans._src.core import Tangent, Value
from functrans._src.ir import ArrayType, broadcast_shapes, is_inexact
from functrans._src.transforms.boundary.arguments import Argnums, Chosen, check_argnums
from functrans._src.transforms.boundary.transformed import (
    Decorator,
    Function,
    P,
    R,
    name_of,
    require_callable,
    transform,
    with_short_tracebacks,
)
from functrans._src.transforms.boundary.values import (
    describe,
    involves_handles,
    is_numeric,
    tangent_values,
    value_of,
)
from functrans._src.transforms.derivatives.recording import Recording, derivative_results
from functrans._src.transforms.derivatives.sparse_rows import tables_among, with_sparse_rows
from functrans._src.tree.selectors import Selector
from functrans.errors import FunctransTypeError, FunctransValueError

T = TypeVar("T")


def _check_real(name: str, f: Function, output: Any, *, scalar: bool) -> None:
    value = value_of(output) if is_numeric(output) else None
    if value is None:
        problem = "a scalar output" if scalar else "one array as its output"
        advice = "Return one number. To return more beside it, use has_aux=True."
        advice = "Add a `return` statement to it." if output is None else advice
    elif scalar and value.shape:
        problem = "a scalar output"
        advice = "Reduce it with np.mean or np.sum, or use jacobian for one row per output."
    elif value.dtype.kind in "bc":
        problem = "a real output"
        advice = (
            "Take np.real or np.abs of a complex value, or use vjp or jacobian. A bool has no derivative."
        )
    else:
        return
    raise FunctransTypeError(
        f"{name} needs {problem}, but `{name_of(f)}` returned {describe(output)}.\n{advice}"
    )


def _gradient(
    name: str, f: Function, argnums: Argnums, has_aux: bool, unconnected: str, sparse_rows: Selector
) -> Callable[..., tuple[Recording, Any]]:
    check_argnums(argnums)
    if unconnected not in ("zeros", "none"):
        raise FunctransValueError(f'unconnected must be "zeros" or "none", not {unconnected!r}.')
    check = functools.partial(_check_real, name, f, scalar=True)

    def call(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Recording, Any]:
        chosen = Chosen(f, args, argnums)
        tables = () if sparse_rows is None else tables_among(chosen, sparse_rows)
        recording = Recording(name, f, chosen, kwargs, has_aux=has_aux, check=check, tables=tables)
        cotangents = recording.pull_back([recording.output_types[0].dtype.type(1)], last=True)
        if tables:
            leaves = with_sparse_rows(cotangents, recording.reads, chosen, keeps_none=unconnected == "none")
            return recording, chosen.like_arguments(leaves)
        weak = [is_weak(leaf) for leaf in chosen.leaves]
        leaves = derivative_results(cotangents, chosen.values, (), chosen.traceable, weak)
        if unconnected == "none":
            leaves = [
                None if cotangent is None else leaf
                for leaf, cotangent in zip(leaves, cotangents, strict=True)
            ]
        return recording, chosen.like_arguments(leaves)

    return call


def gradient_function(
    name: str, f: Function, argnums: Argnums, has_aux: bool, unconnected: str, sparse_rows: Selector = None
) -> Function:
    """`grad`, with errors that speak of the transform `name`."""
    differentiate = _gradient(name, f, argnums, has_aux, unconnected, sparse_rows)

    def call(*args: Any, **kwargs: Any) -> Any:
        recording, gradient = differentiate(args, kwargs)
        return (gradient, recording.aux) if has_aux else gradient

    return call


@overload
def grad(f: Callable[Concatenate[T, P], object]) -> Callable[Concatenate[T, P], T]: ...
@overload
def grad(
    f: Callable[P, object],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    unconnected: str = "zeros",
    sparse_rows: Selector = None,
) -> Callable[P, Any]: ...
@overload
def grad(
    *, argnums: Argnums = 0, has_aux: bool = False, unconnected: str = "zeros", sparse_rows: Selector = None
) -> Decorator: ...
@transform
def grad(
    f: Function,
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    unconnected: str = "zeros",
    sparse_rows: Selector = None,
) -> Function:
    """The gradient of a function with a real scalar output.

    It has the structure, shapes and dtypes of the argument `argnums`, or is a tuple if `argnums` is one.
    With `has_aux`, `f` returns `(output, aux)` and the result is `(gradient, aux)`. With
    `unconnected="none"`, a leaf that the output does not depend on gets None in place of zeros.

    `sparse_rows` selects leaves, as in `"embedding.*"`. Each that is only read by rows gets a `RowSparse` gradient,
    at the cost of those rows. One that is also used in another way, or inside a rolled loop, gets a dense one.
    """
    return gradient_function("grad", f, argnums, has_aux, unconnected, sparse_rows)


@overload
def value_and_grad(f: Callable[Concatenate[T, P], R]) -> Callable[Concatenate[T, P], tuple[R, T]]: ...
@overload
def value_and_grad(
    f: Callable[P, R],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    unconnected: str = "zeros",
    sparse_rows: Selector = None,
) -> Callable[P, tuple[R, Any]]: ...
@overload
def value_and_grad(
    *, argnums: Argnums = 0, has_aux: bool = False, unconnected: str = "zeros", sparse_rows: Selector = None
) -> Decorator: ...
@transform
def value_and_grad(
    f: Function,
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    unconnected: str = "zeros",
    sparse_rows: Selector = None,
) -> Function:
    """Like `grad`, but returns `(value, gradient)`, or `((value, aux), gradient)`, from one call of `f`."""
    differentiate = _gradient("value_and_grad", f, argnums, has_aux, unconnected, sparse_rows)

    def call(*args: Any, **kwargs: Any) -> Any:
        recording, gradient = differentiate(args, kwargs)
        return (recording.output(), recording.aux) if has_aux else recording.output(), gradient

    return call


@with_short_tracebacks
def vjp(f: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(f(*primals), pullback)`, then `aux` with `has_aux`.

    `pullback(cotangent)` multiplies a tree like the output by the transposed Jacobian, and gives a tuple
    with one entry for each primal. It may be called many times.
    """
    require_callable("vjp", f)
    chosen = Chosen(f, primals, range(len(primals)))
    recording = Recording("vjp", f, chosen, {}, has_aux=has_aux, lasting=True)
    structure = chosen.structure

    def pullback(cotangent: Any) -> Any:
        seeds = tangent_values(cotangent, recording.structure, recording.output_types, "cotangent", "output")
        traceable = involves_handles(tree.leaves(cotangent)) or recording.traceable
        leaves = derivative_results(recording.pull_back(seeds), recording.input_types, seeds, traceable)
        return tree.unflatten(structure, leaves)

    return (recording.output(), pullback, recording.aux) if has_aux else (recording.output(), pullback)


@overload
def elementwise_grad(f: Function, argnums: Argnums = 0) -> Function: ...
@overload
def elementwise_grad(*, argnums: Argnums = 0) -> Callable[[Function], Function]: ...
@transform
def elementwise_grad(f: Function, argnums: Argnums = 0) -> Function:
    """The derivative of an elementwise function at each entry, with the shape of its output.

    Each entry of the output must depend only on the matching entry of the argument. A function that
    mixes entries is refused.
    """
    check_argnums(argnums)
    check = functools.partial(_check_real, "elementwise_grad", f, scalar=False)

    def call(*args: Any, **kwargs: Any) -> Any:
        chosen = Chosen(f, args, argnums)
        recording = Recording("elementwise_grad", f, chosen, kwargs, check=check)
        (output,) = recording.output_types
        inputs = recording.input_types
        derivatives = recording.pull_back([ops.full(output.shape, 1, output.dtype)])
        for i, x in enumerate(inputs):
            if x.shape == output.shape:
                if x.size > 1 and not recording.is_entrywise:
                    weights = _uneven(output)
                    _refuse_mixing(f, derivatives[i], weights, recording.pull_back([weights])[i])
                continue
            if not _broadcasts_to(x.shape, output.shape) or x.dtype.kind == "c":
                raise FunctransValueError(
                    f"elementwise_grad needs an elementwise function, but `{name_of(f)}` turned {x} into {output}.\n"
                    "Use grad for a scalar output, or jacobian for any other."
                )
            # The backward pass has summed over the entries that share this argument.
            seeds: list[Tangent] = [
                ops.full(x.shape, 1, x.dtype) if j == i else None for j in range(len(inputs))
            ]
            (tangent,) = recording.push_forward(seeds) if is_inexact(output.dtype) else [None]
            if x.size > 1 and tangent is not None and not recording.is_entrywise:
                seeds[i] = weights = _uneven(x)
                _refuse_mixing(f, tangent, weights, recording.push_forward(seeds)[0])
            derivatives[i] = None if tangent is None else ops.convert(tangent, x.dtype)
        likes = [x._replace(shape=output.shape) for x in inputs]
        return chosen.like_arguments(derivative_results(derivatives, likes, (), chosen.traceable))

    return call


def _uneven(like: ArrayType) -> Value:
    return (
        np.random.default_rng(0).uniform(0.5, 1, like.shape).astype(np.promote_types(like.dtype, np.float16))
    )


def _refuse_mixing(f: Function, slopes: Tangent, weights: Value, weighted: Tangent) -> None:
    """Only a diagonal Jacobian scales each entry of its seed by a slope of its own."""
    if slopes is None or weighted is None:
        return
    with np.errstate(all="ignore"):
        slopes, weighted = ops.stop_gradient(slopes), ops.stop_gradient(weighted)
        sizes = ops.select(ops.isfinite(slopes), abs(slopes), 0)
        allowed = np.finfo(slopes.dtype).eps ** 0.4 * (sizes + ops.reduce_max(sizes, range(sizes.ndim)) / 16)
        is_mixed = abs(weighted - slopes * weights) > allowed + 64 * np.finfo(slopes.dtype).eps
    advice = "Use grad for a scalar output, or jacobian for any other"
    require(
        ~is_mixed,
        f"elementwise_grad needs an elementwise function, but `{name_of(f)}` mixes entries. {advice}",
    )


def _broadcasts_to(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    try:
        return broadcast_shapes(shape, target) == target
    except FunctransValueError:
        return False
