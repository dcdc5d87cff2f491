"""Sparse Jacobians and Hessians: columns that share no row get one colour, and one product gives them all."""

import copy
import functools
import importlib
import itertools
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.array.handle import Array, TracedArray, wrap
from functrans._src.control.bodies import silenced
from functrans._src.core import Value, concretize, evaluate
from functrans._src.core.callbacks import has_callbacks
from functrans._src.ir import Concrete, Program
from functrans._src.rewrites import simplify
from functrans._src.singular.settle import without_settling
from functrans._src.transforms.boundary.arguments import Argnums, Chosen, check_argnums
from functrans._src.transforms.boundary.calling import call_user
from functrans._src.transforms.boundary.staged import stage_call
from functrans._src.transforms.boundary.transformed import Decorator, Function, P, name_of, transform
from functrans._src.transforms.boundary.values import output_values, value_of
from functrans._src.transforms.derivatives.forward import jvp
from functrans._src.transforms.derivatives.reverse import gradient_function, vjp
from functrans._src.transforms.jit.jitted import jit
from functrans._src.transforms.vmap import vmap
from functrans.errors import missing_extra, unsupported

_SEED_ENTRIES = 2**24  # of the products that are taken together


def _colours(pattern: Any) -> Concrete:
    """For each column in turn, the first colour that none of its rows has yet."""
    columns = pattern.tocsc()
    rows, ends, taken, colours = columns.indices.tolist(), columns.indptr.tolist(), [0] * pattern.shape[0], []
    for start, end in itertools.pairwise(ends):
        used = 0
        for row in rows[start:end]:
            used |= taken[row]
        first = ~used & (used + 1)
        for row in rows[start:end]:
            taken[row] |= first
        colours.append(first.bit_length() - 1)
    return np.array(colours, int)


def _products(product: Callable[[Array], Array], groups: Concrete, dtype: np.dtype[Any]) -> Value:
    """A row for each group, of the product with the vector that is 1 in that group."""
    count, step = int(groups.max()) + 1, max(1, _SEED_ENTRIES // len(groups))
    seeds = [np.arange(k, min(k + step, count))[:, None] == groups for k in range(0, count, step)]
    return ops.concatenate([value_of(vmap(product)(seed.astype(dtype))) for seed in seeds], 0)


def _entries(pattern: Any, g: Callable[[Array], Array], x: Array, dtype: np.dtype[Any]) -> Value:
    """Those of the Jacobian. A few long rows, which would need as many colours, come from backward passes."""
    counts, (rows, columns) = np.diff(pattern.indptr), pattern.nonzero()
    by_length = np.argsort(-counts, kind="stable")
    long = by_length[: np.argmin(np.append(counts[by_length], 0) + 2 * np.arange(len(counts) + 1))]
    groups = np.full(len(counts), -1)
    groups[long] = np.arange(len(long))
    entries, is_long = ops.zeros((pattern.nnz,), dtype), groups[rows] >= 0
    if not is_long.all():
        colours = _colours(pattern[groups < 0])
        found = _products(lambda v: jvp(g, (x,), (v,))[1], colours, x.dtype)
        places = colours[columns[~is_long]] * len(counts) + rows[~is_long]
        picked = ops.convert(ops.gather(ops.reshape(found, (found.size,)), [places], [0]), dtype)
        entries = ops.scatter(entries, picked, [np.flatnonzero(~is_long)], [0]) if len(long) else picked
    if len(long):
        pullback = vjp(g, x)[1]
        found = _products(lambda v: pullback(v)[0], groups, dtype)
        picked = ops.convert(ops.gather(found, [groups[rows[is_long]], columns[is_long]], [0, 1]), dtype)
        entries = ops.scatter(entries, picked, [np.flatnonzero(is_long)], [0])
    return entries


def _vector(values: list[Value]) -> Value:
    dtype = np.result_type(*[x.dtype for x in values], np.float16)
    if dtype.kind == "c":
        raise unsupported("A sparse derivative with complex values", "Use their real and imaginary parts.")
    return ops.concatenate([ops.convert(ops.reshape(x, (x.size,)), dtype) for x in values], 0)


def _fixed(leaf: Any) -> Any:
    """An array of integers or truth values may say which entries meet, so the pattern holds for its values alone."""
    return (
        concretize(value_of(leaf))
        if type(leaf) is TracedArray and leaf.dtype.kind in "biu" and leaf.ndim
        else leaf
    )


class _Places:
    def __init__(self, pattern: Any) -> None:
        self.pattern, kind = pattern, np.int32 if max(pattern.nnz, *pattern.shape) < 2**31 else np.int64
        pattern.indices, pattern.indptr = pattern.indices.astype(kind), pattern.indptr.astype(kind)


def _sparse(name: str, f: Function, label: str, argnums: Argnums) -> Function:
    check_argnums(argnums)
    try:
        sparsity = importlib.import_module("functrans._src.passes.sparsity")
    except ModuleNotFoundError:
        raise missing_extra(name, "scipy", "scipy") from None

    def entries(*args: Any, **kwargs: Any) -> tuple[Array, _Places]:
        chosen = Chosen(f, args, argnums)
        ends = np.cumsum([0, *[x.size for x in chosen.values]]).tolist()

        def flat(x: Array) -> Array:
            pairs = zip(chosen.values, itertools.pairwise(ends), strict=True)
            parts = [ops.convert(ops.reshape(value_of(x)[a:b], y.shape), y.dtype) for y, (a, b) in pairs]
            own, options = tree.map(_fixed, (chosen.arguments(parts), kwargs))
            return wrap(_vector(output_values(*tree.flatten(call_user(f, own, options)), name, label)))

        x = TracedArray(_vector(chosen.values))
        staged = stage_call(name, flat, tree.flatten(((x,), {}))[1], [x], (True,), lasting=True)
        if has_callbacks(staged.program):
            evaluate(staged.program, [value_of(x), *staged.captured])
        program: Program = simplify(silenced(staged.program))
        pattern = sparsity.pattern_of(without_settling(program))

        def g(x: Array) -> Array:
            return wrap(evaluate(program, [value_of(x), *staged.captured])[0])

        return wrap(_entries(pattern, g, x, program.outputs[0].type.dtype)), _Places(pattern)

    entries.__name__ = label
    compiled = jit(functools.update_wrapper(functools.partial(_with, entries, f), entries))

    def call(*args: Any, **kwargs: Any) -> Any:
        data, places = compiled(*args, **kwargs)
        found = copy.copy(places.pattern)  # SciPy's constructor would check it all again
        found.data, found.indices, found.indptr = data, found.indices.copy(), found.indptr.copy()
        if type(data) is np.ndarray:
            return found
        mirror = importlib.import_module("functrans.scipy.sparse")
        return mirror.csr_array((data, found.indices, found.indptr), shape=found.shape)

    return call


def _with(function: Function, watched: Function, /, *args: Any, **kwargs: Any) -> Any:
    """`function`, in a partial through which `jit` finds the user's."""
    return function(*args, **kwargs)


@overload
def sparse_jacobian(f: Callable[P, object], argnums: Argnums = 0) -> Callable[P, Any]: ...
@overload
def sparse_jacobian(*, argnums: Argnums = 0) -> Decorator: ...
@transform
def sparse_jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """The Jacobian as a `scipy.sparse.csr_array`, with rows and columns in the order of `tree.ravel`.

    Its pattern is found from the operations of `f`, and holds at every point. It is compiled as `jit` would, and a
    call costs one product for each set of columns that share no row.
    """
    return _sparse("sparse_jacobian", f, name_of(f), argnums)


@overload
def sparse_hessian(f: Callable[P, object], argnums: Argnums = 0) -> Callable[P, Any]: ...
@overload
def sparse_hessian(*, argnums: Argnums = 0) -> Decorator: ...
@transform
def sparse_hessian(f: Function, argnums: Argnums = 0) -> Function:
    """The Hessian of a scalar function, as the `sparse_jacobian` of its gradient."""
    gradient = gradient_function("sparse_hessian", f, argnums, False, "zeros")
    return _sparse("sparse_hessian", functools.partial(_with, gradient, f), name_of(f), argnums)
