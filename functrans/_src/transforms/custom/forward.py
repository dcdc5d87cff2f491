"""Custom derivatives that are given in forward mode."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.validation import require
from functrans._src.control import custom_call
from functrans._src.control.bodies import push
from functrans._src.control.forward_only import forward_only
from functrans._src.core import Tangent, Tracer, Value, evaluate, type_of
from functrans._src.interpreters import Tape
from functrans._src.interpreters.tape import Recorded
from functrans._src.ir import Atom, Degree, Program
from functrans._src.rewrites import degrees
from functrans._src.rewrites.masks import Mask, omit, pick, present, spread
from functrans._src.staging import stage
from functrans._src.transforms.boundary.transformed import Function, name_of, require_callable
from functrans._src.transforms.custom.calls import Call
from functrans._src.transforms.custom.function import Custom, refuse_closures
from functrans._src.transforms.custom.linearity import Linearity
from functrans._src.transforms.custom.probing import generic
from functrans._src.watch.observer import is_read
from functrans.errors import ConcretizationError

_IN_RULE: ContextVar[tuple[tuple[Any, Tape], ...]] = ContextVar("in_rule", default=())


def _has_indirect_steps(program: Program, linear: Mask) -> bool:
    """Whether linear inputs go through an operation that has no transpose of its own, such as `lstsq`."""
    reached: set[Atom] = set(pick(program.inputs, linear))
    steps = []
    for primitive, inputs, outputs, _ in program.equations:
        if not reached.isdisjoint(inputs):
            reached.update(outputs)
            steps.append(primitive)
    # A custom function's derivative may be this very Program.
    return any(step.transpose is None for step in steps) and custom_call not in steps


class custom_jvp(Custom):
    """A function whose derivative is `rule(primals, tangents) -> (out, tangent)`, given with `defjvp`.

    The rule must be linear in the tangents, and serves reverse mode too. The arguments in `nondiff_argnums`
    come first in it. The function's own body receives plain arrays, so it may call SciPy or C.
    """

    _rule: Function | None = None
    _watched_ahead = ("_rule",)

    def defjvp(self, rule: Function) -> Function:
        """Set the rule, and return it, so that this works as a decorator."""
        require_callable("defjvp", rule)
        self._rule = rule
        return rule

    @property
    def _source(self) -> str:
        return f"the jvp rule `{name_of(self._rule)}` of `{name_of(self)}`"

    def _forward_rules(self) -> list[Function | None]:
        return [self._rule]

    def _push(
        self, call: Call, primals: Sequence[Value], tangents: Sequence[Tangent]
    ) -> tuple[list[Value], list[Tangent]]:
        if self._rule is None:
            raise self._missing("defjvp(rule)")
        source = self._source
        varied, fixed = call.split_arguments(primals, plain=False)
        with np.errstate(all="ignore"):
            returned = call.run(self._rule, [*fixed, varied, call.tangent_arguments(tangents)])
        output, tangent = call.pair(returned, source, "(out, tangent)")
        return call.outputs(output, source), call.output_tangents(tangent, source)

    def _joint_program(self, call: Call, active: Mask) -> tuple[Program, Mask]:
        program, nonzero = super()._joint_program(call, active)
        linear, count = (False,) * len(active) + (True,) * sum(active), len(nonzero)

        def marked(*args: Value) -> list[Value]:
            results = evaluate(program, args)
            return results[:count] + [forward_only(t, rule=self._source) for t in results[count:]]

        def at_zero(*args: Value) -> list[Value]:
            primals, tangents = args[: len(active)], args[len(active) :]
            zeros = [ops.zeros(t.shape, t.dtype) for t in tangents]
            results, pushed = push(program, [*primals, *zeros], spread(tangents, linear))
            return results[:count] + list(map(ops.instantiate, pushed[count:], results[count:]))

        def checked(*args: Value) -> list[Value]:
            results = evaluate(program, args)
            for tangent in omit(results[count:], tuple(map(bool, found[count:]))):
                self._require_zero(tangent)
            return results

        if Degree.NONLINEAR in (found := degrees(program, tuple(map(Degree, linear)))):
            return stage(marked, program.input_types), nonzero
        if Degree.CONSTANT in found[count:]:
            program = stage(checked, program.input_types)
        return stage(at_zero, program.input_types) if _has_indirect_steps(
            program, linear
        ) else program, nonzero

    def _require_zero(self, tangent: Value) -> None:
        """What the rule gives for tangents of 0. Reverse mode would drop it."""
        is_finite_and_not_zero = (tangent != 0) & ops.isfinite(tangent)
        problem = f"For tangents of 0, {self._source} gives a tangent that is not 0. Multiply each term by a tangent"
        require(~is_finite_and_not_zero, problem)

    def _on_tangents(self, call: Call, tape: Tape) -> Sequence[Value]:
        """The rule applies the function to a tangent, so its body is the derivative."""
        is_read(call.f)
        slots = [tape.split(x)[1] for x in call.values]
        try:
            with Linearity(self._source) as linearity:
                values = [
                    x if slot is None else linearity.mark([x])[0]
                    for x, slot in zip(call.values, slots, strict=True)
                ]
                results = call.traced_outputs(values)
                if (
                    Degree.NONLINEAR not in linearity.open(results)[1]
                    or present(slots) not in self._linear_in
                ):
                    return linearity.checked(results)
        except ConcretizationError:
            return self._bind(call)
        # It is linear, but not by its form, as when it tests for 0. Its derivative at any other point is itself.
        moved = [
            x if slot is None else Recorded(tape, t, generic(t), slot)
            for x, t, slot in zip(call.values, call.types, slots, strict=True)
        ]
        pairs = [(type_of(y), tape.split(y)[1]) for y in call.traced_outputs(moved)]
        return [
            ops.zeros(*t) if slot is None else Recorded(tape, t, ops.zeros(*t), slot) for t, slot in pairs
        ]

    def _record(self, call: Call, tape: Tape) -> Sequence[Value]:
        outer = _IN_RULE.get()
        if (self, tape) in outer:
            return self._on_tangents(call, tape)
        # A linear map is its own derivative at 0. So the rule runs on the tape, with zeros in the operands' slots.
        primals, slots = zip(*map(tape.split, call.values), strict=True)
        tangents = [
            None if slot is None else Recorded(tape, t, ops.zeros(*t), slot)
            for t, slot in zip(call.types, slots, strict=True)
        ]
        token = _IN_RULE.set((*outer, (self, tape)))
        try:
            with Linearity(self._source) as linearity:
                outputs, pushed = self._push(call, primals, linearity.mark(tangents))
                outputs, pushed = linearity.checked(outputs), linearity.checked(pushed)
        finally:
            _IN_RULE.reset(token)
        refuse_closures(call, tape.level, outputs)
        at_zero, found = zip(*map(tape.split, pushed), strict=True) if pushed else ((), ())
        for value, slot in zip(at_zero, found, strict=True):
            if value is not None and (slot is None or not isinstance(value, Tracer)):
                self._require_zero(value)
        return [y if slot is None else tape.renamed(y, slot) for y, slot in zip(outputs, found, strict=True)]
