"""Banded systems. Entry (i, j) of the matrix is `bands[above + i - j, j]`; the corners are never read."""

import operator
from collections.abc import Sequence
from typing import Any

import scipy.linalg

from functrans._src import primitives as ops
from functrans._src.array.handle import Array
from functrans._src.array.validation import invalid
from functrans._src.core import Linear, Primitive, Tangent, Value, known
from functrans._src.ir import ArrayType
from functrans._src.primitives.rules import stacking
from functrans._src.primitives.tangents import total
from functrans._src.scipy.linalg.operands import common_stack, each, operands, solution
from functrans._src.scipy.namespace import provides


def _shifted(x: Value, by: int, axis: int) -> Value:
    """`x` moved toward higher indices, with zeros coming in."""
    axis, n = axis % x.ndim, x.shape[axis]
    gap = min(abs(by), n)
    zeros = ops.zeros((*x.shape[:axis], gap, *x.shape[axis + 1 :]), x.dtype)
    kept = ops.slice_axis(x, axis, slice(n - gap) if by > 0 else slice(gap, n))
    return ops.concatenate([zeros, kept] if by > 0 else [kept, zeros], axis) if by else x


def _solve(bands: Any, b: Any, *, above: int) -> Any:
    widths = (bands.shape[-2] - 1 - above, above)
    if b.shape[-2] == 1:  # some releases of SciPy read the wrong row here
        return b / bands[..., above : above + 1, :]
    return each(lambda *pair: scipy.linalg.solve_banded(widths, *pair, check_finite=False), bands, b)


def _type(bands: ArrayType, b: ArrayType, *, above: int) -> ArrayType:
    if bands.dtype != b.dtype or (*bands.shape[:-2], bands.shape[-1]) != b.shape[:-1]:
        raise invalid(f"The bands {bands} do not fit the right-hand sides {b}")
    return b


def _jvp(tangents: Sequence[Tangent], x: Value, bands: Value, b: Value, *, above: int) -> Tangent:
    d_bands, db = tangents
    terms = [
        _shifted(ops.strong_multiply(d_bands[..., row, :, None], -x), row - above, -2)
        for row in range(bands.shape[-2])
        if d_bands is not None
    ]
    return solve_banded_p(bands, ops.instantiate(total(db, *terms), b), above=above)


def _transpose(ct: Value, bands: Value | Linear, b: Value | Linear, *, above: int) -> tuple[Tangent, Tangent]:
    bands = known(bands)
    count = bands.shape[-2]
    rows = [_shifted(bands[..., row, :], row - above, -1) for row in reversed(range(count))]
    return None, solve_banded_p(ops.conj(ops.stack(rows, bands.ndim - 2)), ct, above=count - 1 - above)


solve_banded_p: Primitive = Primitive(
    "scipy_solve_banded",
    impl=_solve,
    type_rule=_type,
    jvp=_jvp,
    transpose=_transpose,
    batch=stacking,
)


@provides(scipy.linalg)
def solve_banded(
    l_and_u: tuple[int, int],
    ab: Array,
    b: Array,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    below, above = map(operator.index, l_and_u)
    ab, b = operands(ab, b, check_finite=check_finite)
    if ab.ndim < 2 or min(below, above) < 0 or ab.shape[-2] != below + above + 1:
        raise invalid(f"`ab` of shape {ab.shape} does not hold {below} lower and {above} upper diagonals")
    return solution(lambda columns: solve_banded_p(*common_stack(ab, columns), above=above), b)
