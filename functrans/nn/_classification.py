"""From logits to probabilities and losses."""

import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axes, as_axis
from functrans._src.array.handle import Array
from functrans._src.array.promotion import as_dtype, to_value
from functrans._src.array.validation import invalid, require
from functrans._src.core import Value, type_of
from functrans._src.ir import INDEX
from functrans._src.primitives.reduction import reduced_shape
from functrans._src.primitives.requirement import require_p
from functrans._src.usercode import user_line
from functrans.errors import FunctransIndexError, FunctransTypeError
from functrans.nn._operands import finish, real_value, working_value

Axes: TypeAlias = int | Sequence[int] | None


def _exponentials(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value, Value]:
    """Each slice's largest entry, `x` less that, the exponentials of those, and their sum.

    The sum of a slice that is all −inf counts as 1, so that nothing divides by 0.
    """
    if x.size:
        top = ops.reduce_max(ops.stop_gradient(x), axes, True)
    else:
        top = ops.full(reduced_shape(x.shape, axes, keepdims=True), -np.inf, x.dtype)
    largest = np.finfo(x.dtype).max
    shifted = x - ops.minimum(ops.maximum(top, -largest), largest)
    # This is 0, but moves with the largest entry. Otherwise the curvature of a confident slice would cancel.
    drift = ops.reduce_sum(ops.select(ops.equal(ops.stop_gradient(shifted), 0), shifted, 0), axes, True)
    shifted = shifted - drift
    terms = ops.exp(shifted)
    return (
        top + drift,
        shifted,
        terms,
        ops.reduce_sum(terms, axes, True) + ops.convert(top == -np.inf, x.dtype),
    )


def logsumexp(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """`log(sum(exp(x), axis))` without overflow; by default over all axes, as in SciPy and JAX.

    A slice that is empty or all −inf gives −inf, with derivative 0.
    """
    value, dtype = working_value(x, "logsumexp")
    axes = as_axes(axis, value.ndim)
    top, _, _, total = _exponentials(value, axes)
    return finish(ops.reshape(top + ops.log(total), reduced_shape(value.shape, axes, keepdims)), dtype)


def softmax(x: Array, axis: Axes = -1) -> Array:
    """`exp(x) / sum(exp(x), axis)` without overflow. A logit of −inf gives 0, even if its whole slice is −inf."""
    value, dtype = working_value(x, "softmax")
    _, _, terms, total = _exponentials(value, as_axes(axis, value.ndim))
    return finish(terms / total, dtype)


def log_softmax(x: Array, axis: Axes = -1) -> Array:
    """`log(softmax(x, axis))`, which stays finite where the probability underflows."""
    value, dtype = working_value(x, "log_softmax")
    _, shifted, _, total = _exponentials(value, as_axes(axis, value.ndim))
    return finish(shifted - ops.log(total), dtype)


def _is_class(labels: Value, classes: int, axis: int) -> Value:
    """Which class each label is, as booleans along a new axis."""
    column = ops.reshape(labels, (*labels.shape[:axis], 1, *labels.shape[axis:]))
    return ops.equal(column, np.arange(classes).reshape(classes, *[1] * (labels.ndim - axis)))


def one_hot(labels: Array, num_classes: int, *, dtype: Any = float, axis: int = -1) -> Array:
    """1 at each integer label along a new axis of length `num_classes`, and 0 elsewhere.

    As in JAX, a label outside `range(num_classes)` gives all zeros.
    """
    value, classes = to_value(labels), operator.index(num_classes)
    if value.dtype.kind not in "biu" and value.size:
        raise FunctransTypeError(
            f"nn.one_hot needs integer labels, but got {value.dtype} (at {user_line()}).\n"
            "Convert them with astype(int)."
        )
    if classes < 0:
        raise invalid(f"nn.one_hot cannot make {classes} classes")
    hits = _is_class(ops.convert(value, INDEX), classes, as_axis(axis, value.ndim + 1))
    return finish(hits, as_dtype(dtype))


def _checked_labels(labels: Value, classes: int) -> Value:
    """A negative label is refused too: it means padding more often than a class counted from the end."""
    message = (
        f"The label {{}} is out of bounds for {classes} classes (at {user_line()}).\n"
        "To leave such examples out, give that label as ignore_index."
    )
    require_p((labels >= 0) & (labels < classes), labels, error=FunctransIndexError, message=message)
    return labels


def cross_entropy(
    logits: Array,
    labels: Array,
    *,
    axis: int = -1,
    reduction: Literal["mean", "sum", "none"] = "mean",
    ignore_index: int | None = None,
) -> Array:
    """`-sum(p * log_softmax(logits), axis)`, averaged over the examples as in PyTorch.

    `labels` holds either integer classes, shaped like `logits` without `axis`, or the probabilities `p`, shaped
    like `logits`. A class of probability 0 adds nothing, even if its logit is −inf. `reduction="none"` gives
    one loss for each example, and `"sum"` their sum. A class that is negative or too large raises. The result has
    the dtype of `logits`. An example whose class is `ignore_index` has the loss 0, and does not count in the mean.
    """
    if reduction not in ("mean", "sum", "none"):
        raise invalid(f'The reduction must be "mean", "sum" or "none", not {reduction!r}')
    value, dtype = working_value(logits, "cross_entropy")
    target, axis = real_value(labels, "cross_entropy"), as_axis(axis, value.ndim)
    classes, examples = value.shape[axis], reduced_shape(value.shape, [axis], keepdims=False)
    counted = None
    if ignore_index is not None:
        if target.shape != examples or target.dtype.kind == "f":
            raise invalid(f"ignore_index needs integer labels of shape {examples}, not {type_of(target)}")
        counted = ops.not_equal(ops.convert(target, INDEX), operator.index(ignore_index))
        target = ops.select(counted, target, 0)
    _, shifted, _, total = _exponentials(value, [axis])
    if target.shape == value.shape:
        if target.dtype.kind != "f":
            counts = ops.reduce_sum(ops.convert(target, INDEX), [axis], True)
            problem = "Integer labels with the shape of the logits must be one-hot. Give class numbers one axis fewer"
            require((target >= 0) & (counts <= 1), problem)
        with np.errstate(invalid="ignore"):  # NumPy would warn of the 0 * inf that a strong product mends
            terms = ops.strong_multiply(ops.convert(target, value.dtype), ops.log(total) - shifted)
        losses = ops.reduce_sum(terms, [axis])
    elif target.shape == examples and target.dtype.kind != "f":
        chosen = _is_class(_checked_labels(ops.convert(target, INDEX), classes), classes, axis)
        losses = ops.reshape(ops.log(total), examples) - ops.reduce_sum(
            ops.select(chosen, shifted, 0), [axis]
        )
    else:
        raise invalid(
            f"For logits of shape {value.shape}, the labels must be integers of shape {examples} or "
            f"probabilities of shape {value.shape}, not {target.dtype} of shape {target.shape}"
        )
    count: Value | int = losses.size
    if counted is not None:
        losses = ops.select(counted, losses, 0)
        count = ops.reduce_sum(ops.convert(counted, losses.dtype), range(losses.ndim))
    if reduction == "none":
        return finish(losses, dtype)
    summed = ops.reduce_sum(losses, range(losses.ndim))
    return finish(summed / count if reduction == "mean" else summed, dtype)
