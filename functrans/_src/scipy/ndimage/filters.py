"""Linear filters of images, as correlations of the image with a margin."""

from typing import Any

import numpy as np
from scipy import ndimage

from functrans._src.array.axes import as_axes
from functrans._src.array.handle import Array
from functrans._src.array.promotion import is_traced, to_value
from functrans._src.array.validation import invalid
from functrans._src.scipy.namespace import provides
from functrans._src.scipy.signal.functions import convolve as plain_convolve
from functrans._src.scipy.splines import floats
from functrans.errors import unsupported

# NumPy's name for each mode.
PADDING: dict[str, Any] = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}
PADDING |= {
    "grid-mirror": "symmetric",
    "grid-wrap": "wrap",
    "constant": "constant",
    "grid-constant": "constant",
}


def with_margin(x: Array, widths: Any, mode: str, cval: Array) -> Array:
    if mode not in PADDING:
        raise invalid(f"`mode` must be one of {', '.join(PADDING)}, not {mode!r}")
    padded = np.pad(x, widths, PADDING[mode])
    return (
        np.where(np.pad(np.ones(x.shape, bool), widths), padded, cval)
        if PADDING[mode] == "constant"
        else padded
    )


def as_output(y: Array, given: Array, output: Any) -> Array:
    if output is not None and not isinstance(output, type | np.dtype | str):
        raise unsupported("An array as `output=`", "Assign the result.")
    dtype = to_value(given).dtype if output is None else output
    return y.astype(np.result_type(dtype, 1j) if y.dtype.kind == "c" else dtype)


def per_axis(value: Any, count: int) -> list[Any]:
    values = (
        list(value) if isinstance(value, list | tuple) or getattr(value, "shape", None) else [value] * count
    )
    if len(values) != count:
        raise invalid(f"A sequence must have one item for each of {count} axes, not {len(values)}")
    return values


@provides(ndimage)
def convolve(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: Array = 0.0,
    origin: Any = 0,
) -> Array:
    x, weights = floats(input), floats(weights)
    if weights.ndim != x.ndim:
        raise invalid(f"Weights of shape {weights.shape} do not fit an image of shape {x.shape}")
    after = [n // 2 + shift for n, shift in zip(weights.shape, per_axis(origin, x.ndim), strict=True)]
    widths = [(n - 1 - width, width) for n, width in zip(weights.shape, after, strict=True)]
    if np.min(widths) < 0:
        raise invalid(f"`origin` {origin} lies outside the weights")
    return as_output(
        plain_convolve(with_margin(x, widths, mode, cval), weights, "valid", "direct"), input, output
    )


@provides(ndimage)
def correlate(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: Array = 0.0,
    origin: Any = 0,
) -> Array:
    weights = floats(weights)
    shifts = [
        n % 2 - 1 - shift for n, shift in zip(weights.shape, per_axis(origin, weights.ndim), strict=True)
    ]
    return convolve(input, np.conj(np.flip(weights)), output, mode, cval, shifts)


def _along_one_axis(whole: Any) -> Any:
    def function(
        input: Array,
        weights: Array,
        axis: int = -1,
        output: Any = None,
        mode: str = "reflect",
        cval: Array = 0.0,
        origin: int = 0,
    ) -> Array:
        is_own = np.arange(rank := to_value(input).ndim) == as_axes(axis, rank)[0]
        return whole(
            input,
            floats(weights).reshape(np.where(is_own, -1, 1)),
            output,
            mode,
            cval,
            (is_own * origin).tolist(),
        )

    return function


convolve1d = provides(ndimage, "convolve1d")(_along_one_axis(convolve))
correlate1d = provides(ndimage, "correlate1d")(_along_one_axis(correlate))


@provides(ndimage)
def gaussian_filter1d(
    input: Array,
    sigma: Array,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Array = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Array:
    radius = int(truncate * sigma + 0.5) if radius is None else radius
    z = np.arange(-radius, radius + 1) / sigma
    bell, lower, hermite = np.exp(-z * z / 2), 0.0, 1.0
    for k in range(order):
        lower, hermite = hermite, z * hermite - k * lower
    return convolve1d(input, bell / np.sum(bell) * hermite / (-sigma) ** order, axis, output, mode, cval)


@provides(ndimage)
def gaussian_filter(
    input: Array,
    sigma: Array,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Array = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    axes = as_axes(axes, (x := floats(input)).ndim)
    for axis, width, own, way, reach in zip(
        axes, *[per_axis(v, len(axes)) for v in (sigma, order, mode, radius)], strict=True
    ):
        if (reach is not None and is_traced(width)) or width > 1e-15:
            x = as_output(
                gaussian_filter1d(x, width, axis, own, None, way, cval, truncate, radius=reach), input, output
            )
    return as_output(x, input, output)


@provides(ndimage)
def uniform_filter1d(input: Array, size: int, axis: int = -1, *args: Any, **kwargs: Any) -> Array:
    return correlate1d(input, np.full(size, 1 / size), axis, *args, **kwargs)


@provides(ndimage)
def uniform_filter(
    input: Array,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Array = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    axes = as_axes(axes, (x := floats(input)).ndim)
    for axis, width, way, shift in zip(
        axes, *[per_axis(v, len(axes)) for v in (size, mode, origin)], strict=True
    ):
        x = uniform_filter1d(x, int(width), axis, None, way, cval, shift)
    return as_output(x, input, output)


@provides(ndimage)
def laplace(input: Array, output: Any = None, mode: Any = "reflect", cval: Array = 0.0) -> Array:
    modes = enumerate(per_axis(mode, (x := floats(input)).ndim))
    return as_output(
        sum(correlate1d(x, [1, -2, 1], axis, None, way, cval) for axis, way in modes), input, output
    )
