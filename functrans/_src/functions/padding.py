"""np.pad.

Axes are padded in turn, so a corner comes from the padding of earlier axes. Each mode only says what goes
before the first entry: what follows the last is the same for the reversed axis.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axis
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, new_array
from functrans._src.array.promotion import as_handle, cast, to_value
from functrans._src.array.validation import invalid
from functrans._src.core import Tracer, Value, concretize
from functrans._src.functions.spacing import linspace
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError

Widths = list[tuple[int, int]]
# (array, axis, width, this side's option) -> the entries before the array, or what broadcasts to them.
Margin = Callable[[Array, int, int, Any], Array]


def _part(x: Array, axis: int, *bounds: int | None) -> Array:
    return x[(slice(None),) * axis + (slice(*bounds),)]


def _constant(x: Array, axis: int, width: int, value: Value) -> Array:
    return value


def _edge(x: Array, axis: int, width: int, option: None) -> Array:
    return _part(x, axis, 1)


def _linear_ramp(x: Array, axis: int, width: int, end: Value) -> Array:
    edge = np.squeeze(_part(x, axis, 1), axis)
    return linspace(end, edge, width, endpoint=False, dtype=x.dtype, axis=axis)


def _statistic(reduce: Callable[..., Array], x: Array, axis: int, width: int, length: int | None) -> Array:
    result = reduce(_part(x, axis, length), axis=axis, keepdims=True)
    return np.rint(result) if x.dtype.kind in "iu" and result.dtype.kind == "f" else result


def _repeating(mode: Any, x: Array, axis: int, width: int) -> Array:
    """A margin wider than the array, from the positions that NumPy pads with."""
    return np.take(x, np.pad(np.arange(x.shape[axis]), (width, 0), mode)[:width], axis)


def _wrap(x: Array, axis: int, width: int, option: None) -> Array:
    return _part(x, axis, -width, None) if width <= x.shape[axis] else _repeating("wrap", x, axis, width)


def _mirror(mode: str, x: Array, axis: int, width: int, reflect_type: str) -> Array:
    if x.shape[axis] == 1:
        return x
    skipped = int(mode == "reflect")  # whether the edge itself is left out
    period = x.shape[axis] - skipped
    if reflect_type == "even":
        fits = width <= period
        return (
            np.flip(_part(x, axis, skipped, skipped + width), axis)
            if fits
            else _repeating(mode, x, axis, width)
        )
    # An odd mirror image turns about the outermost entry. Mirroring all that there is so far doubles it.
    grown, missing = _part(x, axis, skipped + width), width
    while missing:
        image = np.flip(_part(grown, axis, skipped, skipped + missing), axis)
        grown = np.concatenate([(2 * _part(grown, axis, 1) - image).astype(x.dtype), grown], axis)
        missing -= image.shape[axis]
    return _part(grown, axis, width)


_STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}
# By mode: its margin, and the one keyword that it takes, with its default.
_MODES: dict[str, tuple[Margin, str | None, Any]] = {
    "constant": (_constant, "constant_values", 0),
    "empty": (_constant, None, 0),
    "edge": (_edge, None, None),
    "wrap": (_wrap, None, None),
    "linear_ramp": (_linear_ramp, "end_values", 0),
    **{mode: (functools.partial(_mirror, mode), "reflect_type", "even") for mode in ("reflect", "symmetric")},
    **{mode: (functools.partial(_statistic, f), "stat_length", None) for mode, f in _STATISTICS.items()},
}


def _lengths(given: Any, ndim: int, name: str) -> Widths:
    """A length before and after each axis. A traced one becomes a guard."""
    if isinstance(given, dict):
        by_axis = {as_axis(axis, ndim): _lengths(pair, 1, name)[0] for axis, pair in given.items()}
        return [by_axis.get(axis, (0, 0)) for axis in range(ndim)]
    lengths = to_value(given)
    if lengths.dtype.kind not in "iu":
        raise FunctransTypeError(f"{name} must hold integers, not {lengths.dtype} (at {user_line()}).")
    pairs = np.asarray(ops.broadcast(concretize(lengths), (ndim, 2)))
    if (pairs < 0).any():
        raise invalid(f"{name} cannot be negative")
    return [(before, after) for before, after in pairs.tolist()]


def _options(keyword: str | None, given: Any, x: Value) -> list[Any]:
    """The mode's option before and after each axis."""
    if keyword == "stat_length" and given is not None:
        return _lengths(given, x.ndim, keyword)
    if keyword in ("constant_values", "end_values"):
        values = ops.broadcast(to_value(given), (x.ndim, 2))
        return [(values[axis, 0], values[axis, 1]) for axis in range(x.ndim)]
    if keyword == "reflect_type" and given not in ("even", "odd"):
        raise invalid(f"reflect_type must be 'even' or 'odd', not {given!r}")
    return [(given, given)] * x.ndim


def _surrounded(x: Value, widths: Widths, fill: Array) -> Array:
    spans = [(before, before + size, after) for size, (before, after) in zip(x.shape, widths, strict=True)]
    shape = [stop + after for _, stop, after in spans]
    where = ops.Slice.of(tuple(shape), [slice(start, stop) for start, stop, _ in spans])
    if where.is_whole:
        return new_array(x)
    fill = ops.reshape(cast(fill, x.dtype), ())
    background = ops.broadcast(fill, shape) if isinstance(fill, Tracer) else ops.full(shape, fill, x.dtype)
    return new_array(ops.update_slice(background, x, where))


def _pad_axis(x: Value, axis: int, margin: Margin, widths: tuple[int, int], options: Any) -> Value:
    def side(array: Array, width: int, option: Any) -> Value:
        entries = cast(margin(array, axis, width, option), x.dtype)
        return ops.broadcast(entries, (*x.shape[:axis], width, *x.shape[axis + 1 :]))

    parts = [side(as_handle(x), widths[0], options[0]), x] if widths[0] else [x]
    if widths[1]:
        reversed_side = side(np.flip(as_handle(x), axis), widths[1], options[1])
        parts.append(ops.slice_axis(reversed_side, axis, slice(None, None, -1)))
    return ops.concatenate(parts, axis) if len(parts) > 1 else x


def _by_function(x: Value, widths: Widths, function: Callable[..., Any], options: dict[str, Any]) -> Array:
    padded = _surrounded(x, widths, 0)
    for axis, pair in enumerate(widths):
        lanes = np.moveaxis(padded, axis, -1)
        for at in np.ndindex(lanes.shape[:-1]):
            function(lanes[(*at, ...)], pair, axis, options)
    return padded


@implements(np.pad)
def pad(array: Array, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Array:
    x = to_value(array)
    widths = _lengths(pad_width, x.ndim, "pad_width")
    if callable(mode):
        return _by_function(x, widths, mode, kwargs)
    if mode not in _MODES:
        raise invalid(f"np.pad has no mode {mode!r}; it has {', '.join(_MODES)}")
    margin, keyword, default = _MODES[mode]
    if unknown := kwargs.keys() - {keyword}:
        raise invalid(f"np.pad with mode {mode!r} does not take `{min(unknown)}=`")
    given = kwargs.get(keyword or "", default)
    if margin is _constant and to_value(given).size == 1:
        return _surrounded(x, widths, given)
    if margin is not _constant and not x.size:
        if any(any(pair) and not size for pair, size in zip(widths, x.shape, strict=True)):
            raise invalid(f"np.pad with mode {mode!r} cannot extend an empty axis")
        return _surrounded(x, widths, 0)
    for axis, options in enumerate(_options(keyword, given, x)):
        x = _pad_axis(x, axis, margin, widths[axis], options)
    return new_array(x)
