"""What a function does beside its point: whether a tie opens, and whether a branch holds only in a sliver."""

import dataclasses
import functools
import operator
from collections.abc import Sequence

from functrans._src import primitives as ops
from functrans._src.core import Value, derived, guard
from functrans._src.ir import Atom, Concrete, Equation, Program, all_equations, is_inexact, programs_in
from functrans._src.primitives.logic import CLOSE
from functrans._src.rewrites import eliminate_dead_code
from functrans._src.singular.neighbours import OPENS, Near, Neighbours, may_hold
from functrans._src.singular.running import run_look
from functrans.errors import SliverError

# The steps to each side at which a comparison must flip. Its gap must grow as they do, or it is only rounding.
_STEPS, _GROWTH = (1.0, -1.0, 16.0, -16.0, 256.0, -256.0), 4


@derived
def _up_to_ties(program: Program) -> Program:
    """All that the ties on the way to the outputs need."""
    equations = [e for e in program.equations if e.outputs]
    live = eliminate_dead_code(Program(program.inputs, equations, program.outputs), prune=False).equations
    tying = [e.outputs[0] for e in live if e.primitive.ties or programs_in(e.params)]
    return eliminate_dead_code(Program(program.inputs, live, tying), prune=False)


def _look_at_ties(program: Program, args: Sequence[Value], steps: Sequence[Value]) -> list[Value]:
    Neighbours([steps[0]] * 2, sided=False, rings=OPENS).run(program, map(Near, args))
    return []


def has_open_tie(program: Program, args: Sequence[Concrete], backend: str | None) -> bool:
    """Whether a tie on the way to the outputs fails to hold beside the point."""
    smaller = _up_to_ties(program)
    return bool(smaller.equations and run_look(_look_at_ties, smaller, args, [1], backend)[1])


def _is_branch(equation: Equation) -> bool:
    """A guard on a mask or a number only picks entries or sizes."""
    return (
        equation.primitive in (guard, ops.branch_on)
        and equation.inputs[0].type.dtype.kind == "b"
        and (equation.primitive is ops.branch_on or not equation.inputs[0].type.shape)
    )


@derived
def _up_to_branches(program: Program) -> tuple[Program, dict[Atom, str]]:
    """All that the branches need, and the line that each comparison among it decides."""
    lines: dict[Atom, str] = {}
    for equation in reversed([*all_equations(program)]):
        line = equation.params["line"] if _is_branch(equation) else None
        line = line or next((lines[y] for y in equation.outputs if y in lines), None)
        if line is not None:
            lines.update({x: line for x in equation.inputs if not is_inexact(x.type.dtype)})
    needed = [
        atom
        for e in program.equations
        if has_branches(Program((), [e], ()))
        for atom in e.outputs or e.inputs
    ]
    equations = [e for e in program.equations if e.outputs]
    return eliminate_dead_code(Program(program.inputs, equations, needed), prune=False), lines


@dataclasses.dataclass
class _Slivers(Neighbours):
    """Rings a branch's line where its comparison flips at every neighbour.

    A bisection flips another one on each side. So one that is nearly tied also rings `(line, side)` for one side.
    """

    lines: dict[Atom, str] = dataclasses.field(default_factory=dict)

    def _is_near(self, a: Near, b: Near) -> Value:
        return (a.here != b.here) & (abs(a.here - b.here) < CLOSE * abs(b.here))

    def _jump(
        self, equation: Equation, tied: Value, operands: list[Near], y: Value, others: list[Value]
    ) -> Near:
        if (line := self.lines.get(equation.outputs[0])) is not None and may_hold(tied):
            lanes = self._lanes(operands)[: len(others) - 1]
            gaps = [abs(lane[0] - lane[1] if lane[1:] else lane[0]) for lane in lanes]
            flips = [other != y for other in others[: len(lanes)]]
            grows = [far > _GROWTH * near for near, far in zip(gaps, gaps[2:], strict=False)]
            ops.alarm(functools.reduce(operator.and_, [tied, *flips, *grows]), label=line)
            if len(operands) == 2 and not y.shape and may_hold(is_near := tied & self._is_near(*operands)):
                for side in (0, 1)[: len(lanes)]:
                    on_side = functools.reduce(operator.and_, [is_near, *flips[side::2], *grows[side::2]])
                    ops.alarm(on_side, label=(line, side))
        return super()._jump(equation, tied, operands, y, others)


def _look_at_branches(program: Program, args: Sequence[Value], steps: Sequence[Value]) -> list[Value]:
    smaller, lines = _up_to_branches(program)
    _Slivers([*steps, steps[-1]], sided=False, lines=lines).run(smaller, map(Near, args))
    return []


@derived
def has_branches(program: Program) -> bool:
    return any(map(_is_branch, all_equations(program)))


def refuse_slivers(program: Program, args: Sequence[Concrete], backend: str | None) -> None:
    lines = set(_up_to_branches(program)[1].values())
    for steps in _STEPS[:1], _STEPS:  # one neighbour clears nearly every branch
        rung = run_look(_look_at_branches, program, args, steps, backend)[1] if lines else set()
        lines = {x for x in lines if x in rung or all((x, side) in rung for side in (0, 1)[: len(steps)])}
    if lines:
        raise SliverError(
            f"The condition at {min(lines)} holds only in a sliver around this point, so the slope of its branch "
            "need not be the function's.\n"
            "- For a bisection, or an iteration that has stopped at once, give the answer its derivative with "
            "custom_root, or use SciPy's solver.\n"
            "- For a special case such as `x == 0`, use a series near that point.\n"
            "- If the branch has the right slope, test stop_gradient(x) in the condition."
        )
