"""Convolution layers."""

from functrans import primitives as ops
from functrans.nn._geometry import Geometry, Padding, PerAxis
from functrans.nn._operands import finish, widened
from functrans.numpy._checks import invalid
from functrans.numpy._convert import promote
from functrans.numpy._handle import Array


def conv(
    x: Array,
    kernel: Array,
    *,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = "valid",
    channels_last: bool = True,
) -> Array:
    """The convolution of deep learning, which does not flip the kernel, in 1 to 3 dimensions.

    `kernel` is `(*window, in, out)`. `x` is `(*batch, *spatial, in)`, or `(*batch, in, *spatial)` with
    `channels_last=False`, with any number of batch axes or none. The result has the same layout.

    `stride` and `dilation` are an integer, or one for each spatial axis. `padding` adds zeros: none for
    `"valid"`; for `"same"`, enough for `ceil(size / stride)` results, with an odd one at the end; or an integer
    for all sides; or, for each axis, an integer or a pair `(before, after)`.
    """
    x, kernel = promote([x, kernel])
    dtype, window = x.dtype, kernel.shape[:-2]
    if not 1 <= len(window) <= 3 or 0 in window:
        raise invalid(
            f"A kernel has the shape (*window, in, out), with 1 to 3 window axes that are not empty, not {kernel.shape}"
        )
    geometry = Geometry.of(x.shape, window, stride, dilation, padding, channels_last)
    channel = x.ndim - 1 if channels_last else geometry.axes[0] - 1
    if x.shape[channel] != kernel.shape[-2]:
        raise invalid(
            f"A kernel of shape {kernel.shape}, read as (*window, in, out), takes {kernel.shape[-2]} channels, but "
            f"an input of shape {x.shape} with channels_last={channels_last} has {x.shape[channel]}"
        )
    if dtype.char == "e":  # BLAS has no float16
        x, kernel = widened(x), widened(kernel)
    patches = geometry.patches(x, 0)
    taps, out = range(x.ndim, patches.ndim), patches.ndim
    order = [*[axis for axis in range(x.ndim) if axis != channel], *taps, channel]
    result = [out if axis == channel else axis for axis in range(x.ndim)]
    return finish(
        ops.contract(ops.transpose(patches, order), kernel, order, [*taps, channel, out], result), dtype
    )
