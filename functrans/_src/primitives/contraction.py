"""The product of two arrays summed over shared axes: matmul, dot, tensordot and einsum all come here.

The param `labels` names the axes of the two operands and of the result with integers, as in einsum. No
array repeats a label, and each label is in at least two of the three. With `strong`, a term is 0 when
either of its factors is.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from functrans._src.core import Linear, Primitive, Tangent, Value, bind, known, type_of
from functrans._src.ir import ALL_KINDS, ArrayType, Concrete, Shape, Shaped, broadcast_shapes
from functrans._src.primitives.arithmetic import multiply
from functrans._src.primitives.pointwise import conj, convert, strong_multiply
from functrans._src.primitives.shape import reduce_sum, reshape, transpose
from functrans._src.primitives.strong_zeros import has_nan
from functrans._src.primitives.tangents import bilinear
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError, FunctransValueError

Labels: TypeAlias = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]
Arranging: TypeAlias = Callable[[Concrete], Concrete] | None
Product: TypeAlias = Callable[[Concrete, Concrete], Concrete]

# The most terms that are added one after another in float32.
MAX_RUNNING_SUM = 1024
_SMALL = 4096


class Layout(NamedTuple):
    """How a contraction is a stack of matrix products."""

    swapped: bool  # the second operand goes on the left, which leaves the result closer to C order
    left_order: tuple[int, ...]
    left_shape: Shape  # (*stack, rows, inner)
    right_order: tuple[int, ...]
    right_shape: Shape  # (*stack, inner, columns)
    product_shape: Shape  # the product, with its merged axes taken apart again
    result_order: tuple[int, ...]


@functools.lru_cache(maxsize=1024)
def layout(a_shape: Shape, b_shape: Shape, labels: Labels) -> Layout:
    left, right, result = labels
    sizes = dict(zip(left + right, a_shape + b_shape, strict=True))
    inner = [
        label
        for label in (left if math.prod(a_shape) >= math.prod(b_shape) else right)
        if label not in result
    ]
    stack = [label for label in result if label in left and label in right]
    free = [label for label in result if label not in stack]
    swapped = bool(free) and free[0] in right and free[-1] in left
    if swapped:
        left, right = right, left
    rows, columns = [label for label in free if label in left], [label for label in free if label in right]

    def merged(*groups: list[int]) -> Shape:
        return (*[sizes[label] for label in stack], *[math.prod(sizes[label] for label in g) for g in groups])

    product = stack + rows + columns
    return Layout(
        swapped,
        tuple(map(left.index, stack + rows + inner)),
        merged(rows, inner),
        tuple(map(right.index, stack + inner + columns)),
        merged(inner, columns),
        tuple(sizes[label] for label in product),
        tuple(map(product.index, result)),
    )


def _for_blas(x: Concrete) -> Concrete:
    """NumPy falls back to a slow loop unless one of the last two axes is dense."""
    rows, columns = x.strides[-2:]
    return x if x.itemsize in (rows, columns) and rows > 0 and columns > 0 else np.ascontiguousarray(x)


def _strong_matmul(a: Concrete, b: Concrete) -> Concrete:
    """The finite terms' sum, with the effect of each infinite or NaN term whose other factor is not 0."""

    def meet(left: Concrete, right: Concrete) -> Concrete:
        return left.astype(np.float32) @ right.astype(np.float32) > 0

    product = np.where(np.isfinite(a), a, 0) @ np.where(np.isfinite(b), b, 0)
    if a.dtype.kind == "c":
        product[meet(~np.isfinite(a), b != 0) | meet(a != 0, ~np.isfinite(b))] = complex(np.nan, np.nan)
        return product
    for infinity, sign in ((np.inf, 1), (-np.inf, -1)):
        reached = meet(a == infinity, b > 0) | meet(a == -infinity, b < 0)
        reached |= meet(a * sign > 0, b == np.inf) | meet(a * sign < 0, b == -np.inf)
        product[reached] += infinity
    product[meet(np.isnan(a), b != 0) | meet(a != 0, np.isnan(b))] = np.nan
    return product


def _arranging(shape: Shape, order: tuple[int, ...], new_shape: Shape) -> Arranging:
    """The function that transposes and then reshapes an operand, or None if neither changes it."""
    if tuple([shape[axis] for axis in order]) != new_shape:
        return lambda x: np.asarray(x).transpose(order).reshape(new_shape)
    return None if order == tuple(range(len(order))) else operator.methodcaller("transpose", order)


def _small_strong_product(swapped: bool, left: Arranging, right: Arranging, careful: Product) -> Product:
    """`dot` starts in half the time of `matmul`, and copes with any strides itself."""

    def run(a: Concrete, b: Concrete) -> Concrete:
        first, second = (b, a) if swapped else (a, b)
        product = (first if left is None else left(first)).dot(second if right is None else right(second))
        total = np.vdot(product, product)
        return product if total == total else careful(a, b)

    return run


def _specialize(a: Shaped, b: Shaped, *, labels: Labels, strong: bool) -> Product:
    swapped, left_order, left_shape, right_order, right_shape, shape, order = layout(a.shape, b.shape, labels)
    left = _arranging((b if swapped else a).shape, left_order, left_shape)
    right = _arranging((a if swapped else b).shape, right_order, right_shape)
    routine = np.multiply if left_shape[-1] == 1 and a.dtype.kind != "b" else np.matmul
    is_finished = shape == (*left_shape[:-1], right_shape[-1]) and order == tuple(range(len(order)))

    def run(a: Concrete, b: Concrete) -> Concrete:
        if swapped:
            a, b = b, a
        a = _for_blas(a if left is None else left(a))
        b = _for_blas(b if right is None else right(b))
        product = routine(a, b)
        if strong and has_nan(product):
            product = _strong_matmul(a, b)
        return product if is_finished else product.reshape(shape).transpose(order)[()]

    is_small = max(math.prod(left_shape), math.prod(right_shape), math.prod(shape)) <= _SMALL
    if (
        strong
        and is_small
        and is_finished
        and len(left_shape) == 2
        and 1 not in (*left_shape, *right_shape)
        and a.dtype.char in "fd"
    ):
        return _small_strong_product(swapped, left, right, run)
    is_stack_of_dots = len(left_shape) > 2 and left_shape[-2] == right_shape[-1] == 1
    if not (strong and is_stack_of_dots and a.dtype.char in "fd" and max(labels[0] + labels[1]) < 32):
        return run
    if a.dtype.char == "f" and left_shape[-1] > MAX_RUNNING_SUM:
        return run

    def dots(a: Concrete, b: Concrete) -> Concrete:
        """einsum takes any strides without a copy, and does not start a BLAS call for each entry."""
        product = np.einsum(a, labels[0], b, labels[1], labels[2])
        return run(a, b) if has_nan(product) else product

    return dots


def _type(a: ArrayType, b: ArrayType, *, labels: Labels, strong: bool) -> ArrayType:
    left, right, result = labels
    sizes: dict[int, int] = {}
    if a.dtype != b.dtype or (len(set(left)), len(set(right))) != (a.ndim, b.ndim):
        raise FunctransTypeError(f"the labels {labels} do not fit {a} and {b}")
    if not set(left) ^ set(right) <= set(result) <= {*left, *right}:
        raise FunctransTypeError(f"each of the labels {labels} must be in two arrays")
    for label, size in zip(left + right, a.shape + b.shape, strict=True):
        if sizes.setdefault(label, size) != size:
            raise FunctransValueError(
                f"The shapes {a.shape} and {b.shape} are not aligned for this product: an axis of size "
                f"{sizes[label]} meets one of size {size} (at {user_line()})."
            )
    return ArrayType(tuple(sizes[label] for label in result), a.dtype)


def _transpose(
    ct: Value, a: Value | Linear, b: Value | Linear, *, labels: Labels, strong: bool
) -> tuple[Tangent, Tangent]:
    left, right, result = labels
    if isinstance(a, Linear):
        return contract(ct, conj(known(b)), result, right, left, strong=True), None
    return None, contract(conj(a), ct, left, result, right, strong=True)


def _batch(batched: Sequence[bool], a: Value, b: Value, *, labels: Labels, strong: bool) -> Value:
    new = max((*labels[0], *labels[1]), default=-1) + 1
    left, right, result = (
        (new, *own) if flag else own for own, flag in zip(labels, (*batched, True), strict=True)
    )
    return contract(a, b, left, right, result, strong=strong)


def _expand(a: Value, b: Value, *, labels: Labels, strong: bool) -> Value:
    left, right, result = labels
    every = [*result, *[label for label in left if label not in result]]

    def spread(x: Value, own: tuple[int, ...]) -> Value:
        ordered = transpose(x, [own.index(label) for label in every if label in own])
        return reshape(ordered, [x.shape[own.index(label)] if label in own else 1 for label in every])

    terms = (strong_multiply if strong else multiply)(spread(a, left), spread(b, right))
    return reduce_sum(terms, range(len(result), len(every))) if len(every) > len(result) else terms


contract_p = Primitive(
    "contract",
    impl=lambda a, b, **params: _specialize(a, b, **params)(a, b),
    specialize=_specialize,
    type_rule=_type,
    total=ALL_KINDS,
    jvp=bilinear,
    transpose=_transpose,
    batch=_batch,
    expand=_expand,
)


def contract(
    a: Value,
    b: Value,
    left: Sequence[int],
    right: Sequence[int],
    result: Sequence[int],
    *,
    strong: bool = False,
) -> Value:
    """The contraction of two values of one dtype."""
    return bind(contract_p, (a, b), {"labels": (tuple(left), tuple(right), tuple(result)), "strong": strong})


@functools.lru_cache(maxsize=1024)
def _matmul_labels(a_shape: Shape, b_shape: Shape) -> tuple[Shape, Shape, Labels]:
    """The shapes without stack axes that only broadcast, and their labels."""
    if not a_shape or not b_shape or a_shape[-1] != b_shape[-min(len(b_shape), 2)]:
        raise FunctransValueError(
            f"matmul cannot multiply the shapes {a_shape} and {b_shape} (at {user_line()}): the last axis of the "
            "first must match the rows of the second, and neither may be a scalar."
        )
    stack = broadcast_shapes(a_shape[:-2], b_shape[:-2])
    row, inner, column = range(len(stack), len(stack) + 3)

    def axes(shape: Shape, matrix: list[int]) -> list[tuple[int, int]]:
        own = enumerate(shape[:-2], len(stack) - len(shape[:-2]))
        return [*[(i, size) for i, size in own if size == stack[i]], *zip(matrix, shape[-2:], strict=True)]

    rows, columns = [row] * (len(a_shape) > 1), [column] * (len(b_shape) > 1)
    left, new_a = zip(*axes(a_shape, [*rows, inner]), strict=True)
    right, new_b = zip(*axes(b_shape, [inner, *columns]), strict=True)
    return new_a, new_b, (left, right, (*range(len(stack)), *rows, *columns))


def matmul(a: Value, b: Value, *, strong: bool = False) -> Value:
    """NumPy's matmul. A product with a tangent must be `strong`."""
    (a_shape, a_dtype), (b_shape, b_dtype) = type_of(a), type_of(b)
    new_a, new_b, labels = _matmul_labels(a_shape, b_shape)
    if a_dtype != b_dtype:
        dtype = np.promote_types(a_dtype, b_dtype)
        a, b = convert(a, dtype), convert(b, dtype)
    if new_a != a_shape or new_b != b_shape:
        a, b = reshape(a, new_a), reshape(b, new_b)
    return bind(contract_p, (a, b), {"labels": labels, "strong": strong})
