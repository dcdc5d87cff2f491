"""Calls whose derivatives come from the user's rules."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar

import numpy as np

from functrans._src import primitives as ops
from functrans._src.control.bodies import check_types, pull_back, push, silenced, vectorise
from functrans._src.control.forward_only import nonlinear_error
from functrans._src.core import Linear, ProgramPrimitive, Tangent, Value, derived, evaluate
from functrans._src.core.callbacks import muted
from functrans._src.ir import ArrayType, Degree, Degrees, Equation, Program, is_inexact
from functrans._src.primitives.rules import batch_size, with_batch
from functrans._src.rewrites import degrees, simplify
from functrans._src.rewrites.masks import Mask, compact, omit, pick, present, spread
from functrans._src.staging import stage
from functrans.errors import ConcretizationError, FunctransTypeError


@dataclasses.dataclass(eq=False)
class CustomRule:
    """One call of a function with a custom derivative, on flat operands."""

    is_transient: ClassVar[bool] = True
    origin: Any  # the user's function
    input_types: list[ArrayType]
    output_types: list[ArrayType]
    # The results for plain operands.
    compute: Callable[..., Sequence[Any]]
    # (which operands are active) -> (a Program like those of `jvp_program`, its nonzero tangents)
    joint: Callable[[Mask], tuple[Program, Mask]]
    # The function's own operations. Raises if they cannot be traced.
    traced: Callable[[], Program]
    # Whether a back end may compile `traced()` in place of calling `compute`.
    is_open: bool = False
    # Whether `compute` was seen to come to a `debug_callback`.
    calls_back: bool = False

    def __post_init__(self) -> None:
        self.__name__ = getattr(self.origin, "__name__", "custom")
        self.joint, self.traced = functools.cache(self.joint), functools.cache(self.traced)

    def silenced(self) -> "CustomRule":
        return dataclasses.replace(
            self,
            compute=muted()(self.compute),
            joint=lambda active: (silenced(self.joint(active)[0]), self.joint(active)[1]),
            traced=lambda: silenced(self.traced()),
            calls_back=False,
        )


def _at_zero(
    program: Program, linear: Mask, fixed: Sequence[Value], cotangents: Sequence[Tangent]
) -> list[Tangent]:
    """The transpose of a Program that is linear in some inputs, however it is written: its pullback at 0."""
    given = iter(fixed)
    args = [
        ops.zeros(*t) if flag else next(given) for t, flag in zip(program.input_types, linear, strict=True)
    ]
    return pull_back(program, args, linear, cotangents)


def _unsplit(equation: Equation, unknown: Mask) -> tuple[list[Equation], list[Equation]]:
    return [], [equation]


# A call


def _call_types(*types: ArrayType, rule: CustomRule) -> list[ArrayType]:
    check_types(types, rule.input_types, "the operands")
    return rule.output_types


def _call_jvp(tangents: Sequence[Tangent], *operands: Value, rule: CustomRule) -> Any:
    joint, nonzero = rule.joint(present(tangents))
    results = evaluate(joint, [*operands, *compact(tangents)])
    return results[: len(nonzero)], spread(results[len(nonzero) :], nonzero)


_MAX_COLUMNS = 1024
_TRANSPOSING: ContextVar[tuple[Any, ...]] = ContextVar("transposing", default=())


def _by_columns(
    call: Program, linear: Mask, operands: Sequence[Any], cotangents: Sequence[Tangent]
) -> list[Tangent]:
    """The transpose of an opaque linear map, from its value on each basis vector."""
    args = [ops.zeros(*x) if flag else x for x, flag in zip(operands, linear, strict=True)]

    def along(i: int, unit: complex) -> Value:
        x = args[i]
        basis = (unit * np.eye(x.size)).astype(x.dtype).reshape(x.size, *x.shape)
        batched = tuple([j == i for j in range(len(args))])
        columns = vectorise(
            call, [*args[:i], basis, *args[i + 1 :]], batched, x.size, [True] * len(cotangents)
        )
        total = ops.zeros((x.size,), x.dtype)
        for column, ct in zip(pick(columns, present(cotangents)), compact(cotangents), strict=True):
            terms = ops.real(ops.strong_multiply(ops.conj(column), ct))
            total = total + ops.convert(ops.reduce_sum(terms, range(1, terms.ndim)), x.dtype)
        return ops.reshape(total * unit, x.shape)

    return [
        None if not flag else along(i, 1) + along(i, 1j) if args[i].dtype.kind == "c" else along(i, 1)
        for i, flag in enumerate(linear)
    ]


def _call_transpose(cotangents: Sequence[Tangent], *operands: Any, rule: CustomRule) -> list[Tangent]:
    """A rule has applied the function to a tangent. If its own rule does so, only its body can be transposed."""
    linear, outer = tuple([isinstance(x, Linear) for x in operands]), _TRANSPOSING.get()
    program = stage(lambda *args: custom_call(*args, rule=rule), rule.input_types)
    rule.origin.require_linear(
        rule.compute, operands, f"a jvp rule that applies `{rule.__name__}` to a tangent"
    )
    if rule.origin in outer:
        try:
            program = rule.traced()
        except ConcretizationError as error:
            if (size := sum(t.size for t in pick(rule.input_types, linear))) <= _MAX_COLUMNS:
                return _by_columns(program, linear, operands, cotangents)
            raise FunctransTypeError(
                f"The jvp rule of `{rule.__name__}` applies that function to a tangent, and its body cannot be "
                f"traced, so reverse mode would call it {size} times.\nGive it a custom_vjp rule instead."
            ) from error
        if Degree.NONLINEAR in degrees(program, tuple(map(Degree, linear))):
            raise nonlinear_error(f"the jvp rule of `{rule.__name__}`")
    token = _TRANSPOSING.set((*outer, rule.origin))
    try:
        return spread(_at_zero(program, linear, omit(operands, linear), cotangents), linear)
    finally:
        _TRANSPOSING.reset(token)


def _call_batch(batched: Mask, *operands: Value, rule: CustomRule) -> Any:
    size = batch_size(batched, operands)
    inputs = [ArrayType(x.shape, x.dtype) for x in operands]
    outputs = [ArrayType((size, *t.shape), t.dtype) for t in rule.output_types]

    def over_batch(program: Program, types: list[ArrayType], mask: Mask) -> Program:
        return stage(lambda *args: vectorise(program, args, mask, size, [True] * len(program.outputs)), types)

    def compute(*arrays: Any) -> list[Any]:
        results = [np.empty(*t) for t in outputs]
        for i in range(size):
            example = rule.compute(*[x[i] if flag else x for x, flag in zip(arrays, batched, strict=True)])
            for result, y in zip(results, example, strict=True):
                result[i] = y
        return results

    def joint(active: Mask) -> tuple[Program, Mask]:
        program, nonzero = rule.joint(active)
        return over_batch(program, inputs + pick(inputs, active), (*batched, *pick(batched, active))), nonzero

    whole = CustomRule(
        rule.origin,
        inputs,
        outputs,
        compute,
        joint,
        lambda: over_batch(rule.traced(), inputs, batched),
        rule.is_open,
        rule.calls_back,
    )
    return custom_call(*operands, rule=whole), (True,) * len(outputs)


custom_call: ProgramPrimitive = ProgramPrimitive(
    "custom_call",
    impl=lambda *operands, rule: rule.compute(*operands),
    type_rule=_call_types,
    jvp=_call_jvp,
    # A custom function that is applied to a tangent is taken at its word.
    linearity=lambda given, rule: (max(given),) * len(rule.output_types),
    split=_unsplit,
    transpose=_call_transpose,
    batch=_call_batch,
    body=lambda rule: rule.traced() if rule.is_open else None,
)

# The linear map whose transpose is the user's `backward`. That Program takes the first `residuals` operands
# and a cotangent for each result, and gives a cotangent for each other operand.


def _has_transpose(backward: Program, residuals: int) -> bool:
    given = (Degree.CONSTANT,) * residuals + (Degree.LINEAR,) * (len(backward.inputs) - residuals)
    return Degree.NONLINEAR not in degrees(backward, given)


@derived
def _forward(backward: Program, residuals: int) -> Program:
    linear = tuple([i >= residuals for i in range(len(backward.inputs))])
    if not _has_transpose(backward, residuals):
        raise nonlinear_error("the backward rule of a custom function")

    def function(*args: Value) -> list[Value]:
        tangents = _at_zero(backward, linear, args[:residuals], args[residuals:])
        return list(map(ops.instantiate, tangents, backward.input_types[residuals:]))

    return simplify(stage(function, backward.input_types[:residuals] + backward.output_types))


def _linear_types(*types: ArrayType, backward: Program, residuals: int) -> list[ArrayType]:
    check_types(types, backward.input_types[:residuals] + backward.output_types, "the operands")
    if not all(is_inexact(t.dtype) for t in backward.input_types[residuals:]):
        raise FunctransTypeError("only inexact results have tangents")
    return backward.input_types[residuals:]


def _linear_degrees(given: Degrees, *, backward: Program, residuals: int) -> Degrees:
    return (Degree.NONLINEAR if any(given[:residuals]) else max(given),) * (len(backward.inputs) - residuals)


def _linear_transpose(
    cotangents: Sequence[Tangent], *operands: Any, backward: Program, residuals: int
) -> Any:
    given = map(ops.instantiate, cotangents, backward.input_types[residuals:])
    return [None] * residuals + evaluate(backward, [*operands[:residuals], *given])


def _linear_batch(batched: Mask, *operands: Value, backward: Program, residuals: int) -> Any:
    size, results = batch_size(batched, operands), len(backward.inputs) - residuals
    tangents = [
        with_batch(x, flag, size) for x, flag in zip(operands[residuals:], batched[residuals:], strict=True)
    ]
    mask = (*batched[:residuals], *[True] * results)
    types = [
        ArrayType((size, *t.shape), t.dtype) if flag else t
        for t, flag in zip(backward.input_types, mask, strict=True)
    ]
    whole = stage(lambda *args: vectorise(backward, args, mask, size, [True] * len(tangents)), types)
    return custom_linear(*operands[:residuals], *tangents, backward=whole, residuals=residuals), (
        True,
    ) * results


custom_linear: ProgramPrimitive = ProgramPrimitive(
    "custom_linear",
    impl=lambda *operands, backward, residuals: evaluate(_forward(backward, residuals), operands, plain=True),
    type_rule=_linear_types,
    jvp=lambda tangents, *operands, backward, residuals: push(
        _forward(backward, residuals), operands, tangents
    ),
    split=_unsplit,
    linearity=_linear_degrees,
    transpose=_linear_transpose,
    batch=_linear_batch,
    body=lambda backward, residuals: (
        _forward(backward, residuals) if _has_transpose(backward, residuals) else None
    ),
)
