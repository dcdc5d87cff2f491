"""Running a Program at its point and at neighbouring ones together.

The neighbours take the point's own decisions, except at a tie. There they show which way it breaks, and which
zeros are strong: those that are zero beside the point too. No number ever comes from a difference.
"""

import dataclasses
import functools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.numpy.source import numpy_function
from functrans._src.control import scan_p, switch_p, while_p
from functrans._src.control.loops import sections
from functrans._src.control.scan import scan
from functrans._src.control.switch import switch
from functrans._src.control.while_loop import while_loop
from functrans._src.core import (
    Tracer,
    Value,
    bind_all,
    derived,
    guard,
    inside_transform,
    no_derivative,
    type_of,
)
from functrans._src.core.interpreter import operation
from functrans._src.ir import (
    ArrayType,
    Concrete,
    DType,
    Equation,
    Program,
    Shaped,
    is_inexact,
    last_uses,
    walk,
)
from functrans._src.primitives.aggregates import shares
from functrans._src.primitives.logic import signbit
from functrans._src.primitives.requirement import require_p
from functrans._src.rewrites.jvp import ties_of
from functrans._src.staging import stage

# The labels of the alarms that a run rings.
OPENS, ROUNDS_OFF = "a tie opens", "a value rounds off"

# The relative distance of a neighbour, by the bytes of a real number: far above rounding, and far below 1.
_STEPS = {2: 2.0**-5, 4: 2.0**-10}
_STEP = 2.0**-17
_PERIOD = 65521

_last_uses = derived(last_uses)


class Near(NamedTuple):
    here: Value
    # Empty if it is the same at every neighbour, as integers and bools always are.
    beside: tuple[Value, ...] = ()


@functools.cache
def _generic_numbers() -> Concrete:
    return np.random.default_rng(0).uniform(0.5, 1.5, 2 * _PERIOD)


def _direction(x: Shaped, number: int) -> Concrete:
    """Positive, so that one side stays in a domain that ends at 0."""
    start, size = 7919 * number % _PERIOD, ArrayType(x.shape, x.dtype).size
    real = np.resize(_generic_numbers()[start : start + min(size, _PERIOD)], x.shape)
    whole = real + 1j * _direction(real, number + 1) if x.dtype.kind == "c" else real
    return whole.astype(x.dtype, copy=False)[()]


def may_hold(mask: Value) -> bool:
    """False only for a plain mask that is false everywhere, which spares work when nothing is being staged."""
    return isinstance(mask, Tracer) or bool(mask.any())


def _real(dtype: DType) -> DType:
    return np.finfo(dtype).dtype


def _apply(equation: Equation, operands: Sequence[Value]) -> Sequence[Value]:
    primitive, _, _, params = equation
    if primitive.specialize is None or inside_transform():
        return bind_all(primitive, operands, params)
    return numpy_function(operation(primitive, list(map(type_of, operands)), params))(*operands)


def _inside_range(equation: Equation, y: Value, operands: Sequence[Value], rings: bool) -> Value:
    """A result that has underflowed, overflowed or saturated, moved back a little. It is not truly constant."""
    info, size = np.finfo(y.dtype), abs(y)
    lost = functools.reduce(operator.or_, [size == limit for limit in equation.primitive.limits])
    for x in operands if isinstance(equation.primitive, ops.Elementwise) else ():
        lost = lost & (x != 0) & ops.isfinite(x) if may_hold(lost) else lost
    if not may_hold(lost):
        return y
    if rings:
        ops.alarm(lost, label=ROUNDS_OFF)
    tiny = np.sqrt(info.tiny)
    moved = ops.select(size == 0, tiny, ops.select(size == 1, y * (1 - 8 * info.eps), 1 / tiny))
    return ops.select(lost, ops.convert(moved, y.dtype), y)


def _is_accidental(x: Near) -> Value:
    """Where it is 0 at the point alone."""
    return (x.here == 0) & (x.beside[-1] != 0) if x.beside else np.zeros((), bool)


def _is_noise_at_pole(slope: Near, x: Near) -> Value:
    """Where a tie that stays shut has an infinite slope, and its tangent is rounding that differs at the neighbour."""
    is_erratic = (x.here != 0) & ops.isfinite(x.here) & (abs(x.here - x.beside[-1]) > abs(x.here) / 8)
    return ops.isinf(slope.here) & ops.isinf(slope.beside[-1]) & is_erratic


def _with_lasting_zeros(
    equation: Equation, operands: list[Near], results: Sequence[Value]
) -> Sequence[Value]:
    """The results, with NaN wherever a zero that holds at the point alone has met a NaN or a huge factor."""
    if equation.primitive in (ops.strong_multiply, ops.strong_divide):
        a, b = operands
        if equation.primitive is ops.strong_divide:
            b = Near(1 / b.here, tuple([1 / x for x in b.beside[-1:]]))
        huge = np.cbrt(np.finfo(results[0].dtype).max)  # the zero may be 1 / inf, from an overflow
        lost = (_is_accidental(a) & ~(abs(b.here) < huge)) | (_is_accidental(b) & ~(abs(a.here) < huge))
        results = [ops.select(lost, np.nan, results[0])] if may_hold(lost) else results
        if not (a.beside and b.beside and may_hold(~ops.isfinite(results[0]))):
            return results
        return [ops.select(_is_noise_at_pole(a, b) | _is_noise_at_pole(b, a), 0, results[0])]
    if equation.primitive.total and not any(may_hold(~ops.isfinite(x.here)) for x in operands):
        return results
    doubted = [
        ops.select(_is_accidental(x), np.finfo(x.here.dtype).eps ** 2, x.here) if x.beside else x.here
        for x in operands
    ]
    pairs = zip(results, _apply(equation, doubted), strict=True)
    return [ops.select(ops.isfinite(y) & ~ops.isfinite(other), np.nan, y) for y, other in pairs]


@dataclasses.dataclass
class Neighbours:
    """Each neighbour moves every `origin` by one of `steps`. The last also stays inside the range of floats.

    With `sided`, the first neighbour decides the jumps at the point too. `shift` moves the point itself.
    """

    steps: Sequence[Value]
    sided: bool
    shift: Value | None = None
    rings: str = ""  # what to ring an alarm for

    def run(self, program: Program, args: Iterable[Near]) -> list[Near]:
        return walk(program, args, lambda literal: Near(literal.value), self._step, _last_uses(program))

    def _step(self, equation: Equation, operands: list[Near]) -> Sequence[Near]:
        primitive, _, outputs, params = equation
        if primitive is ops.origin:
            return [self._moved(operands[0], params["number"])]
        if primitive in (scan_p, while_p, switch_p):
            return self._control(equation, operands)
        if primitive is guard or primitive is require_p:  # it has passed at the point itself
            return operands[: len(outputs)]
        if primitive is ops.copysign and operands[1].beside:
            return self.run(_copysign_in_steps(*[type_of(x.here) for x in operands]), operands)
        results = _apply(equation, [x.here for x in operands])
        varies = tuple([bool(x.beside) for x in operands])
        is_step = primitive.jvp is no_derivative or not any(is_inexact(y.type.dtype) for y in outputs)
        if not any(varies) or (is_step and primitive.ties is None):
            return list(map(Near, results))
        lanes = self._lanes(operands)
        others = self._beside(equation, lanes, operands)
        if (tied := ties_of(equation, varies, results, [x.here for x in operands])) is not None:
            if primitive.jumps:
                return [self._jump(equation, tied, operands, results[0], [ys[0] for ys in others])]
            if self.rings == OPENS and may_hold(tied):
                # Repeated eigenvalues have no vectors even if they stay repeated.
                stays = None if primitive.multiple else ties_of(equation, varies, others[-1], lanes[-1])
                ops.alarm(tied if stays is None else tied & ~stays, label=OPENS)
        if primitive.has_strong_zeros(params):
            results = _with_lasting_zeros(equation, operands, results)
        return [
            Near(y, tuple(rest) if is_inexact(y.dtype) else ())
            for y, *rest in zip(results, *others, strict=True)
        ]

    def _lanes(self, operands: Sequence[Near]) -> list[list[Value]]:
        """The operands at each neighbour."""
        return [[x.beside[i] if x.beside else x.here for x in operands] for i in range(len(self.steps))]

    def _moved(self, x: Near, number: int) -> Near:
        unit, real = _direction(x.here, number), _real(x.here.dtype)
        reach = unit * (ops.minimum(abs(x.here), np.finfo(real).max / 4) + ops.convert(x.here == 0, real))
        here = x.here if self.shift is None else x.here + ops.convert(self.shift, real) * reach
        starts, size = x.beside or [here] * len(self.steps), _STEPS.get(real.itemsize, _STEP)
        moved: dict[tuple[int, int], Value] = {}  # equal lanes stay one object, and are computed once
        for start, step in zip(starts, self.steps, strict=True):
            if (id(start), id(step)) not in moved:
                moved[id(start), id(step)] = start + ops.convert(step * size, real) * reach
        return Near(here, tuple([moved[id(x), id(step)] for x, step in zip(starts, self.steps, strict=True)]))

    def _beside(
        self, equation: Equation, lanes: list[list[Value]], operands: Sequence[Near]
    ) -> list[Sequence[Value]]:
        """The results at each neighbour."""
        primitive = equation.primitive
        others: list[Sequence[Value]] = []
        for i, lane in enumerate(lanes):
            if i and all(map(operator.is_, lane, lanes[i - 1])):
                others.append(others[-1])
            elif primitive is ops.maximum or primitive is ops.minimum:  # a dead unit stays dead
                a, b = operands[0].here, operands[1].here
                flips = ((a > b) & (lane[0] < lane[1])) | ((a < b) & (lane[0] > lane[1]))
                own, other = primitive(*lane), ops.minimum if primitive is ops.maximum else ops.maximum
                others.append([ops.select(flips, other(*lane), own) if may_hold(flips) else own])
            else:
                others.append(_apply(equation, lane))
        if primitive.limits:
            others[-1] = [_inside_range(equation, others[-1][0], lanes[-1], self.rings == ROUNDS_OFF)]
        return others

    def _jump(
        self, equation: Equation, tied: Value, operands: list[Near], y: Value, others: list[Value]
    ) -> Near:
        is_continuous = y.dtype.kind == "c"  # the sign of a complex number
        if not may_hold(tied):
            return Near(y, tuple(others) if is_continuous else ())
        lane, varies = self._lanes(operands)[0], tuple([bool(x.beside) for x in operands])
        stays = ties_of(equation, varies, others[:1], lane)
        opens = tied if stays is None else tied & ~stays
        if y.dtype.kind == "b" and len(operands) == 2:
            # Well inside a tolerance, the formula of the other branch may have lost its digits.
            a, b = operands[0].here, operands[1].here
            opens = opens & ((a == b) | (a == 0) | (b == 0))
        if equation.primitive is shares and may_hold(opens):
            # A neighbour whose extreme is another entry says nothing. Otherwise it decides all that are tied.
            axes = equation.params["axes"]
            opens = (
                tied & ops.reduce_any(opens, axes, True) & ops.reduce_any(tied & (others[0] > 0), axes, True)
            )
        if not (is_continuous or may_hold(opens)):
            return Near(y)
        if self.rings == OPENS:
            ops.alarm(opens, label=OPENS)
        here = ops.select(opens, others[0], y) if self.sided else y
        if not is_inexact(y.dtype):
            return Near(here)
        return Near(
            here, tuple(others) if is_continuous else (ops.select(opens, others[0], y),) * len(others)
        )

    # Loops and branches pass on each inexact value with all its neighbours.

    def _packed(self, items: Iterable[Near]) -> list[Value]:
        count = len(self.steps)
        return [
            y for x in items for y in (x.here, *(x.beside or [x.here] * (count * is_inexact(x.here.dtype))))
        ]

    def _unpacked(self, values: Iterable[Value]) -> list[Near]:
        rest = iter(values)
        return [Near(x, tuple([next(rest) for _ in self.steps if is_inexact(x.dtype)])) for x in rest]

    def _control(self, equation: Equation, operands: list[Near]) -> list[Near]:
        primitive, _, _, params = equation

        def call(body: Program, fixed: list[Near], *values: Value) -> list[Value]:
            return self._packed(self.run(body, fixed + self._unpacked(values)))

        if primitive is switch_p:
            branches = [functools.partial(call, branch, operands[1:]) for branch in params["branches"]]
            return self._unpacked(switch(operands[0].here, branches))
        fixed, carry, xs = sections(operands, params["consts"], params["carries"])
        step, init = functools.partial(call, params["body"], fixed), self._packed(carry)
        if primitive is while_p:
            return self._unpacked(
                while_loop(lambda *state: call(params["test"], fixed, *state)[0], step, init)
            )
        last, ys = scan(
            lambda state, x: sections(step(*state, *x), len(init)),
            init,
            self._packed(xs),
            params["length"],
            params["reverse"],
        )
        return self._unpacked(last + ys)


@functools.lru_cache(maxsize=16)
def _copysign_in_steps(*types: ArrayType) -> Program:
    return stage(lambda a, b: [ops.select(signbit(b), -abs(a), abs(a))], types)
