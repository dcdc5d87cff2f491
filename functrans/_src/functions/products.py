"""Products of two arrays, and chains of matrices. Each sum of products is one contraction."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axes, as_axis, as_integers
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, new_array, wrap
from functrans._src.array.promotion import promote, to_value, with_floats
from functrans._src.array.shortcuts import by_shortcut, find_single
from functrans._src.core import Value
from functrans._src.ir import broadcast_shapes
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError, FunctransValueError


def _operands(*arrays: Array) -> list[Value]:
    """The values in one dtype. These functions make arrays of Python numbers, so none is weak."""
    values = [to_value(a) for a in arrays]
    return values if all(x.dtype == values[0].dtype for x in values) else promote(values)


def _flat(x: Value) -> Value:
    return ops.reshape(x, (x.size,))


def _pair_axes(a: Value, b: Value, a_axes: Sequence[int], b_axes: Sequence[int]) -> Value:
    """The sum over these pairs of axes. The other axes of `a` come first, then those of `b`."""
    partner = dict(zip(b_axes, a_axes, strict=True))
    right = [partner.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    result = [label for label in (*range(a.ndim), *right) if label not in a_axes]
    return ops.contract(a, b, range(a.ndim), right, result)


def _dot(a: Value, b: Value) -> Value:
    return _pair_axes(a, b, [a.ndim - 1], [max(b.ndim - 2, 0)]) if a.ndim and b.ndim else ops.multiply(a, b)


def _promoted_dot(a: Array, b: Array) -> Value:
    return _dot(*_operands(a, b))


@implements(np.dot)
def dot(a: Array, b: Array, out: Array = None) -> Array:
    found = by_shortcut(find_single, (_promoted_dot,), (a, b))
    return wrap(_promoted_dot(a, b)) if found is None else found


@implements(np.vdot)
def vdot(a: Array, b: Array, /) -> Array:
    x, y = map(_flat, _operands(a, b))
    return wrap(_dot(ops.conj(x), y))


@implements(np.inner)
def inner(a: Array, b: Array, /) -> Array:
    x, y = _operands(a, b)
    return wrap(_pair_axes(x, y, [x.ndim - 1], [y.ndim - 1]) if x.ndim and y.ndim else ops.multiply(x, y))


@implements(np.outer)
def outer(a: Array, b: Array, out: Array = None) -> Array:
    x, y = map(_flat, _operands(a, b))
    return wrap(_pair_axes(x, y, [], []))


@implements(np.linalg.outer)
def outer_of_vectors(x1: Array, x2: Array, /) -> Array:
    x, y = _operands(x1, x2)
    if x.ndim != 1 or y.ndim != 1:
        raise FunctransValueError(
            f"np.linalg.outer takes two vectors, not the shapes {x.shape} and {y.shape} (at {user_line()}).\n"
            "np.outer flattens its arguments."
        )
    return outer(x, y)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    x, y = _operands(a, b)
    if not np.iterable(axes):
        count = operator.index(axes)
        axes = list(range(-count, 0)), list(range(count))
    first, second = axes
    a_axes, b_axes = as_axes(first, x.ndim), as_axes(second, y.ndim)
    if len(a_axes) != len(b_axes):
        raise FunctransValueError(
            f"tensordot needs as many axes of one array as of the other, not {axes} (at {user_line()})."
        )
    return new_array(_pair_axes(x, y, a_axes, b_axes))


@implements(np.kron)
def kron(a: Array, b: Array) -> Array:
    x, y = _operands(a, b)
    ndim = max(x.ndim, y.ndim)
    x, y = (ops.reshape(v, (1,) * (ndim - v.ndim) + v.shape) for v in (x, y))
    blocks = ops.contract(x, y, range(0, 2 * ndim, 2), range(1, 2 * ndim, 2), range(2 * ndim))
    return wrap(ops.reshape(blocks, [m * n for m, n in zip(x.shape, y.shape, strict=True)]))


@implements(np.cross)
def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = _operands(a, b)
    axisa, axisb = as_axis(axisa, x.ndim), as_axis(axisb, y.ndim)
    lengths = x.shape[axisa], y.shape[axisb]
    if not set(lengths) <= {2, 3}:
        raise FunctransValueError(f"cross needs vectors of length 3, not {lengths} (at {user_line()}).")
    if 2 in lengths:
        np.cross(np.zeros(lengths[0]), np.zeros(lengths[1]))  # the installed NumPy warns of these, or refuses
    u = [ops.slice_axis(x, axisa, i) for i in range(lengths[0])]
    v = [ops.slice_axis(y, axisb, i) for i in range(lengths[1])]

    def minor(i: int, j: int) -> Value:
        """u[i] v[j] - u[j] v[i], without the term that a vector in the plane lacks."""
        if i >= len(u) or j >= len(v):
            return -(u[j] * v[i])
        return u[i] * v[j] if j >= len(u) or i >= len(v) else u[i] * v[j] - u[j] * v[i]

    if lengths == (2, 2):
        return new_array(minor(0, 1))
    parts = [minor(1, 2), minor(2, 0), minor(0, 1)]
    return wrap(ops.stack(parts, as_axis(axisc, parts[0].ndim + 1)))


@implements(np.linalg.cross)
def cross_in_space(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    x, y = _operands(x1, x2)
    if any(v.shape[as_axis(axis, v.ndim)] != 3 for v in (x, y)):
        raise FunctransValueError(
            f"np.linalg.cross needs vectors of length 3 along axis {axis}, but the shapes are {x.shape} and "
            f"{y.shape} (at {user_line()})."
        )
    return cross(x, y, axis=axis)


def _core_axes(name: str, ranks: Sequence[int], axes: Any, axis: Any) -> list[Any]:
    """Where the core axes are in the two inputs and the output of a generalised ufunc."""
    if axes is None:
        return [list(range(-rank, 0)) if axis is None else [axis] * rank for rank in ranks]
    places = [as_integers(entry) for entry in axes]
    if len(places) == 2 and name == "vecdot":
        places.append((-1,) * ranks[2])
    if list(map(len, places)) != list(ranks):
        raise FunctransValueError(
            f"`axes` of {name} must have an entry for each input and the output, of lengths {list(ranks)} "
            f"(at {user_line()})."
        )
    return places


def _generalised(name: str, cores: tuple[list[int], ...], conjugate: bool) -> Callable[..., Array]:
    """The ufunc that contracts core axes with these labels, which are negative, and broadcasts the others."""

    def function(
        x1: Array, x2: Array, /, *, axes: Any = None, axis: Any = None, keepdims: Any = False
    ) -> Array:
        if cores[2] and (axis is not None or keepdims):
            raise FunctransTypeError(f"{name} takes `axes`, but not `axis` or `keepdims` (at {user_line()}).")
        values = _operands(x1, x2)
        if any(x.ndim < len(core) for x, core in zip(values, cores, strict=False)):
            raise FunctransValueError(
                f"The shapes {values[0].shape} and {values[1].shape} have too few axes for {name} "
                f"(at {user_line()})."
            )
        ranks = [len(cores[0]), len(cores[1]), 1 if keepdims else len(cores[2])]
        *inputs, output = _core_axes(name, ranks, axes, axis)
        inputs = [as_axes(own, x.ndim) for x, own in zip(values, inputs, strict=True)]
        loops = [[i for i in range(x.ndim) if i not in own] for x, own in zip(values, inputs, strict=True)]
        stack = broadcast_shapes(
            *[tuple(x.shape[i] for i in own) for x, own in zip(values, loops, strict=True)]
        )

        def labelled(
            x: Value, core: list[int], places: Sequence[int], loop: list[int]
        ) -> tuple[Value, list[int]]:
            aligned = enumerate(loop, len(stack) - len(loop))
            labels = {i: label for label, i in aligned if x.shape[i] == stack[label]}
            labels |= {i: len(stack) - label for i, label in zip(places, core, strict=True)}
            return ops.reshape(x, [x.shape[i] for i in sorted(labels)]), [labels[i] for i in sorted(labels)]

        (a, left), (b, right) = map(labelled, values, cores, inputs, loops)
        result = [*range(len(stack))]
        for place, label in sorted(zip(as_axes(output, len(stack) + ranks[2]), cores[2], strict=False)):
            result.insert(place, len(stack) - label)
        product = ops.contract(ops.conj(a) if conjugate else a, b, left, right, result)
        if keepdims:
            place = as_axis(output[0], len(stack) + 1)
            product = ops.reshape(product, (*stack[:place], 1, *stack[place:]))
        return wrap(product)

    return function


vecdot = implements(np.vecdot)(_generalised("vecdot", ([-1], [-1], []), conjugate=True))
implements("matvec")(_generalised("matvec", ([-2, -1], [-1], [-2]), conjugate=False))
implements("vecmat")(_generalised("vecmat", ([-1], [-1, -2], [-2]), conjugate=True))


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Array, x2: Array, /, *, axes: Any = None) -> Array:
    if axes is None:
        found = by_shortcut(find_single, (ops.matmul,), (x1, x2))
        return wrap(ops.matmul(*map(to_value, with_floats((x1, x2))))) if found is None else found
    rows, columns = ([label] if to_value(x).ndim > 1 else [] for x, label in ((x1, -2), (x2, -3)))
    cores = [*rows, -1], [-1, *columns], [*rows, *columns]
    return _generalised("matmul", cores, conjugate=False)(x1, x2, axes=axes)


@implements(np.linalg.vecdot)
def vecdot_along(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    return vecdot(x1, x2, axis=axis)


def _cheapest_splits(sizes: Sequence[int]) -> dict[tuple[int, int], int]:
    """Where to cut each run `start:stop` of a chain whose matrix i has the shape `sizes[i : i + 2]`."""
    count = len(sizes) - 1
    cost = dict.fromkeys(itertools.pairwise(range(count + 1)), 0)
    splits = {}
    for length in range(2, count + 1):
        for start in range(count - length + 1):
            stop = start + length
            cost[start, stop], splits[start, stop] = min(
                (cost[start, cut] + cost[cut, stop] + sizes[start] * sizes[cut] * sizes[stop], cut)
                for cut in range(start + 1, stop)
            )
    return splits


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Array], *, out: Array = None) -> Array:
    if len(arrays) < 2:
        raise FunctransValueError(f"multi_dot needs at least two arrays (at {user_line()}).")
    values = _operands(*arrays)
    if len(values) == 2:
        return wrap(_dot(*values))
    if any(x.ndim != 2 for x in values[1:-1]) or not {values[0].ndim, values[-1].ndim} <= {1, 2}:
        raise FunctransValueError(
            f"multi_dot takes matrices, and a vector at either end, not the shapes "
            f"{[x.shape for x in values]} (at {user_line()})."
        )
    inner_sizes = [x.shape[0] for x in values[1:]]
    splits = _cheapest_splits(
        [math.prod(values[0].shape[:-1]), *inner_sizes, math.prod(values[-1].shape[1:])]
    )
    runs = [(0, len(values))]
    for start, stop in runs:  # it grows, until each run is followed by its two halves
        if (start, stop) in splits:
            runs += [(start, splits[start, stop]), (splits[start, stop], stop)]
    products: dict[tuple[int, int], Value] = {}
    for start, stop in reversed(runs):
        cut = splits.get((start, stop))
        products[start, stop] = (
            values[start] if cut is None else _dot(products.pop((start, cut)), products.pop((cut, stop)))
        )
    return wrap(products[0, len(values)])
