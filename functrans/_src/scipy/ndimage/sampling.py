"""Reading an image between its pixels, from the B-spline through them."""

import itertools
from typing import Any

import numpy as np
from scipy import ndimage, sparse

from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import to_value, without_derivative
from functrans._src.array.validation import invalid
from functrans._src.scipy.namespace import provides
from functrans._src.scipy.ndimage.filters import PADDING, as_output, per_axis, with_margin
from functrans._src.scipy.sparse.matrix import Sparse
from functrans._src.scipy.sparse.systems import solve
from functrans._src.scipy.splines import floats
from functrans.errors import unsupported

_MARGIN = 12  # that SciPy gives an image whose mode has no exact spline


def _folded(index: Array, n: int, way: str) -> Array:
    if way in ("edge", "wrap") or n == 1:
        return np.clip(index, 0, n - 1) if way == "edge" else index % n
    period = 2 * n if way == "symmetric" else 2 * n - 2
    index = index % period
    return np.where(index < n, index, period - index - (way == "symmetric"))


def _taps(t: Array, order: int) -> list[tuple[Array, Array]]:
    """The pixels that reach each place, with their weights."""
    t = t + (order + 1) % 2 / 2
    whole = np.floor(without_derivative(t))
    part, weights = t - whole, [np.ones(np.shape(t))]
    for k in range(1, order + 1):
        padded = [0.0, *weights, 0.0]
        weights = [((part + k - j) * padded[j] + (j + 1 - part) * padded[j + 1]) / k for j in range(k + 1)]
    return [(whole.astype(int) - order // 2 + j, weight) for j, weight in enumerate(weights)]


def _coefficients(x: Array, order: int, way: str) -> Array:
    for axis, n in enumerate(x.shape):
        taps = _taps(np.arange(n, dtype=float), order)
        columns, entries = (np.concatenate([tap[i] for tap in taps]) for i in (0, 1))
        samples = Sparse(
            entries, np.tile(np.arange(n), len(taps)), _folded(columns, n, way), (n, n), sparse.coo_array
        )
        x = np.moveaxis(x, axis, 0)
        x = np.moveaxis(wrap(solve(samples, to_value(x.reshape(n, -1)))).reshape(x.shape), 0, axis)
    return x


@provides(ndimage, note="not in the mode `wrap`")
def map_coordinates(
    input: Array,
    coordinates: Array,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Array = 0.0,
    prefilter: bool = True,
) -> Array:
    x, places = floats(input), floats(coordinates)
    if mode == "wrap":
        raise unsupported("Interpolation in the mode 'wrap'", "Use 'grid-wrap'.")
    if places.shape[:1] != (x.ndim,) or order not in range(6) or mode not in PADDING:
        raise invalid(
            f"An image of shape {x.shape} cannot be read at {places.shape} in order {order} and mode {mode!r}"
        )
    is_filtered = prefilter and order > 1
    if mode == "grid-constant" or (mode == "nearest" and is_filtered):
        x, places = with_margin(x, _MARGIN, mode, cval), places + _MARGIN
    way = {"constant": "reflect", "grid-constant": "edge"}.get(mode, PADDING[mode])
    x = floats(_coefficients(x, order, "symmetric" if way == "edge" else way) if is_filtered else x)
    axes = [
        [(_folded(i, n, way), w) for i, w in _taps(t, order)] for t, n in zip(places, x.shape, strict=True)
    ]
    found: Array = 0.0
    for corner in itertools.product(*axes):
        term = x[tuple([index for index, _ in corner])]
        for _, weight in corner:
            term = term * weight
        found = found + term
    if mode == "constant":
        ends = np.subtract(x.shape, 1).reshape(-1, *[1] * (places.ndim - 1))
        found = np.where(np.any((places < 0) | (places > ends), 0), cval, found)
    if (
        dtype := as_output(found, input, output).dtype
    ).kind in "iu":  # SciPy's filters truncate, but these round
        found = np.clip(np.trunc(found + np.copysign(0.5, found)), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return as_output(found, input, output)


@provides(ndimage, note="not in the mode `wrap`")
def shift(input: Array, shift: Array, *args: Any, **kwargs: Any) -> Array:
    grid = np.indices(to_value(input).shape)
    places = [own - by for own, by in zip(grid, per_axis(shift, len(grid)), strict=True)]
    return map_coordinates(input, places, *args, **kwargs)
