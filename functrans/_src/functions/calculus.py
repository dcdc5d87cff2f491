"""Differences and integrals of sampled values."""

import operator
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axes, as_axis
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import asarray, cast, kind_of, to_value
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError, FunctransValueError

_ABSENT: Any = np._NoValue


def _part(a: Array, axis: int, start: int | None, stop: int | None) -> Array:
    return a[(slice(None),) * axis + (slice(start, stop),)]


def _keeping_weak(x: Array) -> Array:
    return x if isinstance(kind_of(x), type) else asarray(x)


@implements(np.diff)
def diff(a: Array, n: int = 1, axis: int = -1, prepend: Array = _ABSENT, append: Array = _ABSENT) -> Array:
    n = operator.index(n)
    if n == 0:
        return a
    if n < 0:
        raise FunctransValueError(f"diff needs an order of at least 0, not {n} (at {user_line()}).")
    a = asarray(a)
    axis = as_axis(axis, a.ndim)
    if prepend is not _ABSENT or append is not _ABSENT:
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [asarray(part) for part in (prepend, a, append) if part is not _ABSENT]
        a = np.concatenate([part if part.ndim else np.broadcast_to(part, edge) for part in parts], axis)
    difference = np.not_equal if a.dtype.kind == "b" else np.subtract
    for _ in range(min(n, a.shape[axis] + 1)):
        a = difference(_part(a, axis, 1, None), _part(a, axis, None, -1))
    return a


@implements(np.ediff1d)
def ediff1d(ary: Array, to_end: Array = None, to_begin: Array = None) -> Array:
    flat = asarray(ary).ravel()
    steps = flat[1:] - flat[:-1]
    if to_begin is None and to_end is None:
        return steps
    parts = [part for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate([asarray(part) for part in parts], axis=None, dtype=flat.dtype)


def _even_slopes(f: Array, axis: int, step: Array, edge_order: int) -> list[Array]:
    """The derivative at the first point, at the inner ones and at the last."""

    def one_sided(places: range, step: Array) -> Array:
        edge, near, *far = (_part(f, axis, i, i + 1) for i in places[: edge_order + 1])
        return (2 * near - 1.5 * edge - 0.5 * far[0] if far else near - edge) / step

    places = range(f.shape[axis])
    central = (_part(f, axis, 2, None) - _part(f, axis, None, -2)) / (2.0 * step)
    return [one_sided(places, step), central, -one_sided(places[::-1], step)]


def _parabola_slope(f: Array, before: Array, after: Array, at_before: Array, at_after: Array) -> Array:
    """The slope, where it is `f`, of the parabola through two more values at these offsets."""
    span = at_after - at_before
    weight = -(at_before + at_after) / (at_before * at_after)
    # On an even grid the middle value has no weight, and NumPy leaves it out even if it is NaN.
    own = wrap(ops.strong_multiply(to_value(weight), to_value(f)))
    return own + at_after / (at_before * span) * before - at_before / (at_after * span) * after


def _uneven_slopes(f: Array, axis: int, x: Array, edge_order: int) -> list[Array]:
    """As `_even_slopes`, at the coordinates `x`."""
    x = (x.astype(float) if x.dtype.kind in "iu" else x).reshape(-1, *(1,) * (f.ndim - 1 - axis))

    def slope(count: int, here: int, *others: int) -> Array:
        values = [_part(f, axis, i, i + count) for i in (here, *others)]
        offsets = [x[i : i + count] - x[here : here + count] for i in others]
        return (
            _parabola_slope(*values, *offsets) if len(others) == 2 else (values[1] - values[0]) / offsets[0]
        )

    places = range(f.shape[axis])
    first, last = (slope(1, *order[: edge_order + 1]) for order in (places, places[::-1]))
    return [first, slope(len(places) - 2, 1, 0, 2), last]


@implements(np.gradient)
def gradient(f: Array, *varargs: Array, axis: Any = None, edge_order: int = 1) -> Any:
    f = asarray(f)
    f = f.astype(float) if f.dtype.kind in "iu" else f
    axes, edge_order = as_axes(axis, f.ndim), operator.index(edge_order)
    spacings = [_keeping_weak(spacing) for spacing in varargs or [1.0]]
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise FunctransTypeError(
            f"gradient takes one scalar spacing, or a spacing for each of its {len(axes)} axes (at {user_line()})."
        )
    if edge_order not in (1, 2):
        raise FunctransValueError(f"edge_order must be 1 or 2, not {edge_order} (at {user_line()}).")
    results = []
    for along, spacing in zip(axes, spacings, strict=True):
        size = f.shape[along]
        if size <= edge_order or np.shape(spacing) not in ((), (size,)):
            raise FunctransValueError(
                f"gradient needs at least {edge_order + 1} points along axis {along}, and a scalar spacing or a "
                f"coordinate for each. It got {size} points and the shape {np.shape(spacing)} (at {user_line()})."
            )
        slopes = (_uneven_slopes if np.ndim(spacing) else _even_slopes)(f, along, spacing, edge_order)
        results.append(wrap(cast(np.concatenate(slopes, along), f.dtype)))
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.trapezoid, "trapz")
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    y = asarray(y)
    along = as_axis(axis, y.ndim)
    if x is None:
        widths = _keeping_weak(dx)
    elif (x := asarray(x)).ndim == 1:
        widths = diff(x).reshape(max(x.size - 1, 0), *(1,) * (y.ndim - 1 - along))
    else:
        widths = diff(x, axis=axis)
    return np.sum(widths * (_part(y, along, 1, None) + _part(y, along, None, -1)) / 2.0, axis)
