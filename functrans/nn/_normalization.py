"""Standardising activations."""

import math
from collections.abc import Sequence

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axes
from functrans._src.array.handle import Array
from functrans._src.array.promotion import cast
from functrans._src.array.validation import invalid
from functrans._src.core import Value
from functrans._src.ir import DType, Shape
from functrans.nn._operands import finish, inexact, real_value, widened, working_value


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, the deviations from it, and the variance. Two passes, since E[x²] − E[x]² cancels."""
    count = max(math.prod(x.shape[axis] for axis in axes), 1)
    mean = ops.reduce_sum(x, axes, True) / count
    centred = x - mean
    return mean, centred, ops.reduce_sum(ops.square(centred), axes, True) / count


def _feature_shape(x: Value, features: Sequence[int]) -> Shape:
    return tuple(x.shape[axis] for axis in sorted(features))


def _per_feature(array: Array, name: str, x: Value, features: Sequence[int]) -> Value:
    """One number, or one for each feature, in the dtype of `x` and shaped to broadcast against it."""
    value, wanted = cast(array, x.dtype, "same_kind"), _feature_shape(x, features)
    if not value.ndim:
        return value
    if value.shape != wanted:
        raise invalid(f"{name} must have the features' shape {wanted}, not {value.shape}")
    return ops.reshape(value, [size if axis in features else 1 for axis, size in enumerate(x.shape)])


def _standardise(
    centred: Value, variance: Value, scale: Array, bias: Array, features: Sequence[int], eps: float
) -> Value:
    y = centred * (1 / ops.sqrt(variance + cast(eps, variance.dtype)))
    if scale is not None:
        y = y * _per_feature(scale, "scale", centred, features)
    return y if bias is None else y + _per_feature(bias, "bias", centred, features)


def layer_norm(
    x: Array, scale: Array = None, bias: Array = None, *, axis: int | Sequence[int] = -1, eps: float = 1e-5
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * scale + bias`, with each example's moments over the feature `axis`.

    `scale` and `bias` have the shape of that axis, or of those axes. The result has the dtype of `x`.
    """
    value, dtype = working_value(x, "layer_norm")
    features = as_axes(axis, value.ndim)
    _, centred, variance = _moments(value, features)
    return finish(_standardise(centred, variance, scale, bias, features, eps), dtype)


def _blend(old: Array, new: Value, momentum: float, shape: Shape) -> Array:
    """The next running statistic, in the dtype of the old one."""
    value = real_value(old, "batch_norm")
    dtype: DType = inexact(value.dtype)
    value = widened(value)
    kept = cast(momentum, value.dtype)
    fresh = ops.convert(ops.reshape(ops.stop_gradient(new), shape), value.dtype)
    return finish(kept * value + cast(1 - momentum, value.dtype) * fresh, dtype)


def batch_norm(
    x: Array,
    scale: Array = None,
    bias: Array = None,
    running: tuple[Array, Array] | None = None,
    *,
    training: bool = True,
    momentum: float = 0.9,
    axis: int | Sequence[int] = -1,
    eps: float = 1e-5,
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * scale + bias`, with moments over all axes but the feature `axis`.

    Returns `y`, in the dtype of `x`; or `(y, running)` if it is given `running`, a pair `(mean, variance)` that
    starts as zeros and ones. Nothing is modified. In training, the batch's moments are used, and the new pair is
    `momentum * old + (1 - momentum) * batch's`, with no derivative in `x`. That is Flax's rule: PyTorch's
    momentum is one minus this, and its running variance is the unbiased one. With `training=False`, the running
    moments are used, and come back as they are.
    """
    value, dtype = working_value(x, "batch_norm")
    features = as_axes(axis, value.ndim)
    if running is None and not training:
        raise invalid("nn.batch_norm with training=False needs running=(mean, variance)")
    if running is not None:
        if not isinstance(running, tuple | list) or len(running) != 2:
            raise invalid("`running` must be a pair (mean, variance)")
        mean, variance = (_per_feature(item, "A running moment", value, features) for item in running)
    if training:
        if not value.size and running is not None:
            raise invalid("An empty batch has no moments to add to the running ones")
        mean, centred, variance = _moments(value, [i for i in range(value.ndim) if i not in features])
    else:
        centred = value - mean
    y = finish(_standardise(centred, variance, scale, bias, features, eps), dtype)
    if running is None:
        return y
    if not training:
        return y, running
    shape = _feature_shape(value, features)
    return y, (_blend(running[0], mean, momentum, shape), _blend(running[1], variance, momentum, shape))
