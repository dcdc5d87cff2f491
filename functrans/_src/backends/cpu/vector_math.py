"""Inline exp, expm1, log, log1p, tanh, sin and cos for vectors, within 3 ulp, with NumPy's results for inf and NaN.

Each reduces its argument to a short interval, and sums a Taylor series there to below half an ulp.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.cpu.code import CpuOp
from functrans._src.backends.fuser.kernel import Graph, Kernel, Node, Op, Operation
from functrans._src.ir import BOOL, DType
from functrans._src.primitives.transcendental import expm1, log1p, tanh

# What float64 leaves out of ln 2.
_LN2_REST = 2.3190468138462996e-17

_Operand: TypeAlias = "_Term | float"


class _Term:
    """A node with arithmetic operators. Python numbers take its dtype."""

    def __init__(self, graph: Graph, number: int) -> None:
        self.graph = graph
        self.number = number
        self.dtype = graph.nodes[number].dtype

    def like(self, other: _Operand) -> "_Term":
        return (
            other if isinstance(other, _Term) else _Term(self.graph, self.graph.constant(other, self.dtype))
        )

    def apply(self, op: Operation, *others: _Operand, dtype: DType | None = None) -> "_Term":
        args = [self.like(other).number for other in others]
        return _Term(self.graph, self.graph.apply(op, self.number, *args, dtype=dtype))

    def where(self, op: Operation, bound: _Operand, then: _Operand, otherwise: _Operand) -> "_Term":
        """`then if op(self, bound) else otherwise`."""
        return self.apply(op, bound, dtype=BOOL).apply(ops.select, self.like(then), self.like(otherwise))

    def fma(self, factor: _Operand, addend: _Operand) -> "_Term":
        return self.apply(CpuOp.MULTIPLY_ADD, factor, addend)

    def __add__(self, other: _Operand) -> "_Term":
        return self.apply(ops.add, other)

    def __sub__(self, other: _Operand) -> "_Term":
        return self.apply(ops.subtract, other)

    def __mul__(self, other: _Operand) -> "_Term":
        return self.apply(ops.multiply, other)

    def __truediv__(self, other: _Operand) -> "_Term":
        return self.apply(ops.divide, other)


class _Format:
    def __init__(self, dtype: DType) -> None:
        self.info = np.finfo(dtype)
        self.dtype = dtype
        self.integer: DType = np.dtype(f"i{dtype.itemsize}")
        self.is_double = dtype.itemsize == 8
        # ln 2 in two parts, the first so short that its product with any exponent is exact.
        scale = 2.0 ** (self.info.nmant - 12)
        self.ln2_high = math.floor(math.log(2) * scale) / scale
        self.ln2_low = math.log(2) - self.ln2_high + _LN2_REST
        # Adding this rounds to an integer, which then stands in the lowest bits.
        self.rounder = 1.5 * 2.0**self.info.nmant

    def bits(self, value: float) -> int:
        return int(np.array(value, self.dtype).view(self.integer))

    def power_of_two(self, exponent: _Term) -> _Term:
        biased = exponent + (self.info.maxexp - 1)
        return biased.apply(CpuOp.SHIFT_UP, self.info.nmant).apply(Op.REINTERPRET, dtype=self.dtype)


def _polynomial(x: _Term, coefficients: Sequence[float]) -> _Term:
    """From the constant term up. Even and odd terms are summed apart, which halves the chain of products."""
    square, halves = x * x, []
    for part in (coefficients[::2], coefficients[1::2]):
        total = x.like(part[-1])
        for coefficient in part[-2::-1]:
            total = total.fma(square, coefficient)
        halves.append(total)
    return halves[1].fma(x, halves[0])


def _split_exp(x: _Term, form: _Format) -> tuple[_Term, _Term]:
    """`k` and `p` with `exp(x) = 2**k * (1 + p)`."""
    rounded = x.fma(1 / math.log(2), form.rounder)
    whole = rounded - form.rounder
    r = whole.fma(-form.ln2_low, whole.fma(-form.ln2_high, x))
    series = _polynomial(r, [1 / math.factorial(n) for n in range(2, 14 if form.is_double else 8)])
    return rounded.apply(Op.REINTERPRET, dtype=form.integer) - form.bits(form.rounder), (r * r).fma(series, r)


def _clamp(x: _Term, low: float, high: float) -> _Term:
    x = x.where(ops.less, low, low, x)
    return x.where(ops.greater, high, high, x)


def _scaled(x: _Term, k: _Term, form: _Format) -> _Term:
    """`x * 2**k`, in two steps so that the result may be subnormal or overflow."""
    half = k.apply(CpuOp.SHIFT_DOWN, 1)
    return x * form.power_of_two(half) * form.power_of_two(k - half)


def _exp(x: _Term, form: _Format) -> _Term:
    limit = (form.info.maxexp + form.info.nmant + 2) * math.log(2)
    k, p = _split_exp(_clamp(x, -limit, limit), form)
    return _scaled(p + 1, k, form)


def _small_expm1(k: _Term, p: _Term, form: _Format) -> _Term:
    scale = form.power_of_two(k)
    return scale.fma(p, scale - 1)


def _expm1(x: _Term, form: _Format) -> _Term:
    k, p = _split_exp(_clamp(x, -45, (form.info.maxexp + 1) * math.log(2)), form)
    return x.where(
        ops.greater, 45, _scaled(p + 1, k, form), x.where(ops.equal, 0, x, _small_expm1(k, p, form))
    )


def _tanh(x: _Term, form: _Format) -> _Term:
    size = x.apply(ops.absolute)
    grown = _small_expm1(*_split_exp(size.where(ops.greater, 20, 20, size) * 2, form), form)
    return (grown / (grown + 2)).apply(ops.copysign, x)


def _log(x: _Term, form: _Format, correction: _Term | None = None) -> _Term:
    """With `x = 2**k * (1 + f)` and `s = f / (2 + f)`, `log(1 + f) = 2s + 2s³/3 + 2s⁵/5 + ...`."""
    digits, tiny = form.info.nmant, form.info.smallest_normal
    bits = x.where(ops.less, tiny, x * 2.0**digits, x).apply(Op.REINTERPRET, dtype=form.integer)
    exponent = (bits - form.bits(math.sqrt(0.5))).apply(CpuOp.SHIFT_DOWN, digits)
    f = (bits - exponent.apply(CpuOp.SHIFT_UP, digits)).apply(Op.REINTERPRET, dtype=form.dtype) - 1
    k = (exponent + form.bits(form.rounder)).apply(Op.REINTERPRET, dtype=form.dtype) - form.rounder
    k = k - x.where(ops.less, tiny, digits, 0)
    s = f / (f + 2)
    square = s * s
    series = square * _polynomial(square, [2 / n for n in range(3, 23 if form.is_double else 11, 2)])
    small = k * form.ln2_low if correction is None else k.fma(form.ln2_low, correction)
    result = k.fma(form.ln2_high, f + s.fma(series - f, small))  # 2s = f - s*f
    special = x.where(ops.equal, 0, -np.inf, x.where(ops.less, 0, np.nan, x))
    return x.where(ops.greater, 0, x.where(ops.less, np.inf, result, x), special)


def _log1p(x: _Term, form: _Format) -> _Term:
    rounded = x + 1
    return x.where(ops.equal, 0, x, _log(rounded, form, (x - (rounded - 1)) / rounded))


def _half_pi_parts() -> list[float]:
    """π/2 as a sum of floats so short that the product of each with a count up to 2**20 is exact."""
    rest, parts = Fraction("1.57079632679489661923132169163975144209858469968755"), []
    for bits in (32, 65, 98, 131):
        parts.append(Fraction(round(rest * 2**bits), 2**bits))
        rest -= parts[-1]
    return [float(part) for part in parts]


def _sine(x: _Term, form: _Format, function: ops.Elementwise) -> _Term:
    """From `x = k·π/2 + r`, found in float64. NumPy takes the rare `x` that are too large for that."""
    double = _Format(np.dtype(np.float64))
    wide = x.apply(ops.convert_p, dtype=double.dtype)
    rounded = wide.fma(2 / math.pi, double.rounder)
    whole = rounded - double.rounder
    for part in _half_pi_parts()[: 4 if form.is_double else 2]:
        wide = whole.fma(-part, wide)
    quadrant = rounded.apply(Op.REINTERPRET, dtype=double.integer).apply(ops.convert_p, dtype=form.integer)
    quadrant += int(function is ops.cos)
    r = wide.apply(ops.convert_p, dtype=form.dtype)
    square, terms = r * r, range(1, 9 if form.is_double else 5)
    sine = (r * square).fma(_polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in terms]), r)
    cosine = square.fma(
        _polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in (*terms, terms.stop)]), 1
    )
    size = quadrant.apply(ops.bitwise_and, 1).where(ops.equal, 0, x.where(ops.equal, 0, x, sine), cosine)
    result = quadrant.apply(ops.bitwise_and, 2).where(ops.equal, 0, size, size.apply(ops.negative))
    is_large = x.apply(ops.absolute).apply(ops.greater, 2.0**20, dtype=BOOL)
    node = Node(CpuOp.RARELY, x.dtype, (result.number, is_large.number, x.number), function)
    return _Term(x.graph, x.graph.add(node))


_INLINE: dict[ops.Elementwise, Callable[[_Term, _Format], _Term]] = {
    ops.exp: _exp,
    expm1: _expm1,
    tanh: _tanh,
    ops.log: _log,
    log1p: _log1p,
    ops.sin: functools.partial(_sine, function=ops.sin),
    ops.cos: functools.partial(_sine, function=ops.cos),
}


def inline_math(kernel: Kernel, vector: int) -> Kernel:
    """The kernel with these functions written out wherever their operand is a vector."""

    def replace(graph: Graph, node: Node) -> int | None:
        if node.op is not Op.CALL or node.data not in _INLINE or not graph.axes[node.args[0]] >> vector & 1:
            return None
        return _INLINE[node.data](_Term(graph, node.args[0]), _Format(node.dtype)).number

    has_calls = any(node.op is Op.CALL for node in kernel.graph.nodes)
    return kernel.rebuilt(replace=replace) if has_calls else kernel
