"""Convolution layers."""

import math
import operator

from functrans._src import primitives as ops
from functrans._src.array.handle import Array
from functrans._src.array.promotion import asarray, promote
from functrans._src.array.validation import invalid
from functrans._src.core import Value
from functrans.nn._geometry import Geometry, Padding, PerAxis
from functrans.nn._operands import finish, widened

# A copy of runs that are shorter than this wastes most of each vector.
_SHORT_RUN = 8


def _product(patches: Value, kernel: Value, geometry: Geometry, channels_last: bool) -> Value:
    """One matrix product, of the kernel and a matrix with all the entries of each window."""
    taps, out = geometry.tap_axes, patches.ndim
    channel = patches.ndim - 1 if channels_last else geometry.axes[0] - 1
    inner = [*taps, channel]
    places = [axis for axis in range(patches.ndim) if axis not in inner]
    result = [out if axis == channel else axis for axis in range(patches.ndim) if axis not in taps]
    # The matrix is a copy, laid out so that it is made of long runs of the input.
    by_rows = channels_last and kernel.shape[-3] * kernel.shape[-2] >= _SHORT_RUN
    order = [*places, *inner] if by_rows else [*inner, *places]
    sizes = [math.prod(patches.shape[axis] for axis in axes) for axes in (places, inner)]
    matrix = ops.reshape(ops.transpose(patches, order), sizes if by_rows else sizes[::-1])
    weights = ops.reshape(kernel, (sizes[1], kernel.shape[-1]))
    made = [*places, out] if channels_last else [out, *places]
    product = ops.contract(
        matrix, weights, (0, 1) if by_rows else (1, 0), (1, 2), (0, 2) if channels_last else (2, 0)
    )
    shape = [kernel.shape[-1] if axis == out else patches.shape[axis] for axis in made]
    return ops.transpose(ops.reshape(product, shape), [made.index(axis) for axis in result])


def _grouped_product(
    patches: Value, kernel: Value, geometry: Geometry, channels_last: bool, groups: int
) -> Value:
    """A matrix product for each group."""
    channel, (size, out) = patches.ndim - 1 if channels_last else geometry.axes[0] - 1, kernel.shape[-2:]
    patches = ops.reshape(patches, (*patches.shape[:channel], groups, size, *patches.shape[channel + 1 :]))
    kernel = ops.reshape(kernel, (*kernel.shape[:-1], groups, out // groups))
    axes, taps = tuple(range(patches.ndim)), [axis + (axis > channel) for axis in geometry.tap_axes]
    made = tuple([patches.ndim if axis == channel + 1 else axis for axis in axes if axis not in taps])
    product = ops.contract(patches, kernel, axes, (*taps, channel + 1, channel, patches.ndim), made)
    at = made.index(channel)
    return ops.reshape(product, (*product.shape[:at], out, *product.shape[at + 2 :]))


def conv(
    x: Array,
    kernel: Array,
    *,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = "valid",
    channels_last: bool = True,
    groups: int = 1,
) -> Array:
    """The convolution of deep learning, which does not flip the kernel, in 1 to 3 dimensions.

    `kernel` is `(*window, in, out)`. `x` is `(*batch, *spatial, in)`, or `(*batch, in, *spatial)` with
    `channels_last=False`, with any number of batch axes or none. The result has the same layout.

    `stride` and `dilation` are an integer, or one for each spatial axis. `padding` adds zeros: none for
    `"valid"`; for `"same"`, enough for `ceil(size / stride)` results, with an odd one at the end; or an integer
    for all sides; or, for each axis, an integer or a pair `(before, after)`. So `[(2, 0)]` makes a 1-D window
    of 3 causal.

    With `groups`, the channels of the input and of the result are cut into that many runs, and each run of the result
    sees only its own of the input. The kernel's `in` is then that of one group.
    """
    stored = {asarray(x).dtype, asarray(kernel).dtype}
    x, kernel = promote([x, kernel])
    dtype, window = stored.pop() if len(stored) == 1 else x.dtype, kernel.shape[:-2]
    if not 1 <= len(window) <= 3 or 0 in window:
        raise invalid(
            f"A kernel has the shape (*window, in, out), with 1 to 3 window axes that are not empty, not {kernel.shape}"
        )
    geometry = Geometry.of(x.shape, window, stride, dilation, padding, channels_last)
    channel = x.ndim - 1 if channels_last else geometry.axes[0] - 1
    if operator.index(groups) < 1 or kernel.shape[-1] % groups:
        raise invalid(f"The {kernel.shape[-1]} channels of the result cannot be cut into {groups} groups")
    if x.shape[channel] != kernel.shape[-2] * groups:
        raise invalid(
            f"A kernel of shape {kernel.shape}, read as (*window, in, out), takes {kernel.shape[-2] * groups} "
            f"channels, but an input of shape {x.shape} with channels_last={channels_last} has {x.shape[channel]}"
        )
    if dtype.char == "e":  # BLAS has no float16
        x, kernel = widened(x), widened(kernel)
    patches = geometry.patches(x, 0)
    if groups > 1:
        return finish(_grouped_product(patches, kernel, geometry, channels_last, groups), dtype)
    return finish(_product(patches, kernel, geometry, channels_last), dtype)
