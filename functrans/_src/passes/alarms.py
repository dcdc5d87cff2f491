"""Turning a Program's alarms into outputs, so that machine code never has to leave a loop to ring one."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

from functrans._src import primitives as ops
from functrans._src.control import recompute, scan_p, switch_p, while_p
from functrans._src.ir import BOOL, ArrayType, Atom, Equation, Literal, Program, Var, all_equations

T = TypeVar("T")

_FLAG = ArrayType((), BOOL)


def _labels(program: Program) -> list[Hashable]:
    alarms = [e for e in all_equations(program) if e.primitive is ops.alarm]
    return list(dict.fromkeys([e.params.get("label") for e in alarms]))


def _inserted(items: Sequence[T], position: int, new: Sequence[T]) -> list[T]:
    return [*items[:position], *new, *items[position:]]


def _threaded(program: Program, labels: list[Hashable], taken_at: int, given_at: int) -> Program:
    """The Program that takes a flag for each label at one position, and gives it at another, set if it rang."""
    inputs = [Var(_FLAG) for _ in labels]
    flags: list[Atom] = list(inputs)
    equations = []
    for equation in program.equations:
        primitive, operands, results, params = equation
        if primitive is ops.alarm:
            i, rings, rang = labels.index(params.get("label")), Var(_FLAG), Var(_FLAG)
            axes = {"axes": tuple(range(operands[0].type.ndim)), "keepdims": False}
            equations += [Equation(ops.reduce_any, operands, [rings], axes)] * bool(axes["axes"])
            equations.append(
                Equation(ops.bitwise_or, [flags[i], rings if axes["axes"] else operands[0]], [rang], {})
            )
            flags[i] = rang
            continue
        if primitive in (scan_p, while_p, switch_p, recompute) and _labels(Program((), [equation], ())):
            taken, given = len(operands), len(results)
            new: dict[str, Any]
            if primitive is switch_p:
                new = {
                    "branches": tuple([_threaded(b, labels, taken - 1, given) for b in params["branches"]])
                }
            elif primitive is recompute:
                new = {"program": _threaded(params["program"], labels, taken, given)}
            else:
                taken, given = params["consts"] + params["carries"], params["carries"]
                new = {
                    "body": _threaded(params["body"], labels, taken, given),
                    "carries": given + len(labels),
                }
            if (test := params.get("test")) is not None:
                new["test"] = Program(
                    [*test.inputs, *[Var(_FLAG) for _ in labels]], test.equations, test.outputs
                )
            after = [Var(_FLAG) for _ in labels]
            operands, flags = _inserted(operands, taken, flags), list(after)
            equation = Equation(primitive, operands, _inserted(results, given, after), params | new)
        equations.append(equation)
    return Program(
        _inserted(program.inputs, taken_at, inputs), equations, _inserted(program.outputs, given_at, flags)
    )


def alarms_as_outputs(program: Program) -> tuple[Program, list[Hashable]]:
    """The Program with one more output for each label of its alarms, and those labels."""
    if not (labels := _labels(program)):
        return program, labels
    count = len(program.inputs)
    threaded = _threaded(program, labels, count, len(program.outputs))
    starts = [Equation(ops.copy, [Literal(BOOL.type(False))], [v], {}) for v in threaded.inputs[count:]]
    return Program(program.inputs, [*starts, *threaded.equations], threaded.outputs), labels
