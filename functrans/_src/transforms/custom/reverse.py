"""Custom derivatives that are given in reverse mode."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.control import CustomRule, custom_call, custom_linear
from functrans._src.core import Tangent, Tracer, Value, evaluate
from functrans._src.interpreters import Forward, Tape
from functrans._src.ir import Program, is_inexact
from functrans._src.rewrites.masks import Mask, compact, pick, present, spread
from functrans._src.staging import Staging, stage
from functrans._src.transforms.boundary.transformed import Function, name_of, require_callable
from functrans._src.transforms.boundary.values import is_numeric
from functrans._src.transforms.custom.calls import Call, own_copy
from functrans._src.transforms.custom.function import Custom, call_with, refuse_closures, rule_program
from functrans._src.transforms.custom.linearity import Linearity
from functrans.errors import FunctransTypeError

Pullback: TypeAlias = Callable[[Sequence[Tangent]], list[Tangent]]


def _transposed(call: Call, pullback: Pullback, tangents: Sequence[Tangent]) -> list[Tangent]:
    """The forward derivative whose transpose is `pullback`."""
    with Tape(f"forward mode through `{call.name}`", own_constants=False) as tape, np.errstate(all="ignore"):
        seeds = [tape.watch(ops.zeros(*t)) if is_inexact(t.dtype) else None for t in call.output_types]
        with Linearity(f"the backward rule of `{call.name}`") as linearity:
            slots = [tape.split(ct)[1] for ct in linearity.checked(pullback(linearity.mark(seeds)))]
    found = tape.pull_back(
        zip(slots, tangents, strict=True), [seed.slot for seed in compact(seeds)], consume=True
    )
    return spread(found, present(seeds))


def _stage_pullback(call: Call, pullback: Pullback) -> tuple[Program, list[Value]]:
    """The Program from what `pullback` closes over, and the cotangents, to every inexact operand's cotangent."""
    with Staging(f"the backward rule of `{call.name}`", own_constants=True) as staging:
        seeds = [staging.new_input(t) if is_inexact(t.dtype) else None for t in call.output_types]
        pairs = zip(pullback(seeds), call.types, strict=True)
        program = staging.finish([ops.instantiate(ct, t) for ct, t in pairs if is_inexact(t.dtype)])
    count = len(compact(seeds))
    return Program(
        [*program.inputs[count:], *program.inputs[:count]], program.equations, program.outputs
    ), staging.captured


def _linear(
    call: Call, backward: Program, residuals: Sequence[Value], tangents: Sequence[Tangent]
) -> list[Tangent]:
    active = pick(present(tangents), [is_inexact(t.dtype) for t in call.types])
    backward = Program(backward.inputs, backward.equations, pick(backward.outputs, active))
    pushed = custom_linear(*residuals, *compact(tangents), backward=backward, residuals=len(residuals))
    return spread(pushed, [is_inexact(t.dtype) for t in call.output_types])


class _Reverse(Custom):
    """A function whose rule gives its outputs and a pullback."""

    def _run(self, call: Call, primals: Sequence[Value]) -> tuple[list[Value], Pullback]:
        raise NotImplementedError

    def _record(self, call: Call, tape: Tape) -> Sequence[Value]:
        primals, slots = zip(*map(tape.split, call.values), strict=True)
        call.values = []
        outputs, pullback = self._run(call, primals)
        refuse_closures(call, tape.level, outputs)
        return tape.record_opaque(slots, outputs, pullback, functools.partial(_transposed, call, pullback))

    def _push(
        self, call: Call, primals: Sequence[Value], tangents: Sequence[Tangent]
    ) -> tuple[list[Value], list[Tangent]]:
        outputs, pullback = self._run(call, primals)
        return outputs, _transposed(call, pullback, tangents)

    def _joint(
        self, call: Call, primals: Sequence[Value], tangents: Sequence[Tangent]
    ) -> tuple[list[Value], list[Tangent]]:
        outputs, pullback = self._run(call, primals)
        return outputs, _linear(call, *_stage_pullback(call, pullback), tangents)


class custom_vjp(_Reverse):
    """A function whose derivative is given with `defvjp(forward, backward)`.

    `forward(*args)` returns `(out, residuals)`. `backward(residuals, cotangent)` returns a tuple with one
    cotangent for each argument; those in `nondiff_argnums` get none, and come first in its own arguments.
    Forward mode transposes `backward`. The function's body receives plain arrays, so it may call SciPy or C.
    """

    _forward: Function | None = None
    _backward: Function | None = None
    _watched_ahead = ("_forward", "_backward")

    def defvjp(self, forward: Function, backward: Function) -> None:
        """Set the two rules. In the result of `backward`, None stands for zero."""
        require_callable("defvjp", forward)
        require_callable("defvjp", backward)
        self._forward, self._backward = forward, backward

    def _forward_rules(self) -> list[Function | None]:
        return [self._forward]

    def _run(self, call: Call, primals: Sequence[Value]) -> tuple[list[Value], Pullback]:
        forward, backward = self._forward, self._backward
        if forward is None or backward is None:
            raise self._missing("defvjp(forward, backward)")
        source = f"the forward rule `{name_of(forward)}` of `{call.name}`"
        output, residuals = call.pair(
            call.run(forward, call.arguments(primals, plain=True)), source, "(out, residuals)"
        )
        fixed = call.fixed_arguments(primals)

        def pullback(cotangents: Sequence[Tangent]) -> list[Tangent]:
            # Each use gets residuals of its own, as the rule may write to them.
            returned = call.run(
                backward, [*fixed, tree.map(own_copy, residuals), call.cotangent_argument(cotangents)]
            )
            return call.input_cotangents(
                returned, f"the backward rule `{name_of(backward)}` of `{call.name}`"
            )

        residuals = tree.map(own_copy, residuals)
        return call.outputs(output, source), pullback


class custom_gradient(_Reverse):
    """A function written as one that returns `(out, backward)`.

    `backward(cotangent)` returns the argument's cotangent, or a tuple of them if there are several arguments.
    Keyword-only arguments get none, and those that hold no numbers, such as `self`, may be left out.
    """

    _watched_ahead = ("__wrapped__",)

    @property
    def _body(self) -> Function:
        return lambda *args, **kwargs: self._split(self.__wrapped__(*args, **kwargs))[0]

    def _with_keywords(self, kwargs: dict[str, Any]) -> Function:
        def fixed(*args: Any) -> Any:
            return self.__wrapped__(*args, **kwargs)

        fixed.__name__ = name_of(self)
        return custom_gradient(fixed, self._nondiff)

    def _split(self, returned: Any) -> tuple[Any, Function]:
        if not isinstance(returned, tuple | list) or len(returned) != 2 or not callable(returned[1]):
            raise FunctransTypeError(
                f"`{name_of(self)}` has a custom_gradient, so it must return the pair (out, backward)."
            )
        return returned[0], returned[1]

    def _run(self, call: Call, primals: Sequence[Value]) -> tuple[list[Value], Pullback]:
        args = call.arguments(primals, plain=True)
        output, backward = self._split(call.run(self.__wrapped__, args))
        varied = call.split_arguments(primals, plain=False)[0]
        has_numbers = [any(map(is_numeric, tree.leaves(arg))) for arg in varied]
        count = len(varied)
        # A tuple is the cotangent itself only if the argument is one.
        is_bare = not any(isinstance(arg, tuple | list) for arg in pick(varied, has_numbers))

        def pullback(cotangents: Sequence[Tangent]) -> list[Tangent]:
            returned = call.run(backward, [call.cotangent_argument(cotangents)])
            if sum(has_numbers) == 1 and not (isinstance(returned, tuple) and (is_bare or count > 1)):
                returned = (returned,)
            if isinstance(returned, tuple) and len(returned) == sum(has_numbers):
                returned = spread(returned, has_numbers)
            return call.input_cotangents(returned, f"the backward function of `{call.name}`")

        return call.outputs(output, f"`{call.name}`"), pullback

    def _record(self, call: Call, tape: Tape) -> Sequence[Value]:
        is_first_order = not any(isinstance(tape.split(x)[0], Tracer) for x in call.values)
        return super()._record(call, tape) if is_first_order else self._bind(call)

    def _carry(self, call: Call, forward: Forward) -> Sequence[Value]:
        is_first_order = not any(isinstance(forward.unpair(x)[0], Tracer) for x in call.values)
        return super()._carry(call, forward) if is_first_order else self._bind(call)

    def _bind(self, call: Call) -> Sequence[Value]:
        """The whole function is traced, once. At every order, its output then has the custom derivative."""
        backwards: list[Program] = []

        def function(*args: Value) -> list[Value]:
            outputs, pullback = self._run(call, args)
            backward, residuals = _stage_pullback(call, pullback)
            backwards.append(backward)
            return outputs + residuals

        values, call.values = call.values, []
        whole = rule_program(call, function, call.types, values)
        return call_with(_open_rule(call, whole, backwards[0]), values)


def _open_rule(call: Call, whole: Program, backward: Program) -> CustomRule:
    """From the Program that gives the outputs and then the residuals, and the one that takes those."""
    count = len(call.output_types)
    body = Program(whole.inputs, whole.equations, whole.outputs[:count])

    def joint(active: Mask) -> tuple[Program, Mask]:
        def both(*args: Value) -> list[Value]:
            primals, tangents = args[: len(active)], spread(args[len(active) :], active)
            pushed = _linear(call, backward, evaluate(whole, primals)[count:], tangents)
            return [*custom_call(*primals, rule=_open_rule(call, whole, backward)), *compact(pushed)]

        nonzero = tuple([is_inexact(t.dtype) for t in call.output_types])
        return stage(both, call.types + pick(call.types, active)), nonzero

    def compute(*arrays: Any) -> list[Value]:
        return evaluate(body, arrays, plain=True)

    return CustomRule(call.origin, call.types, call.output_types, compute, joint, lambda: body, is_open=True)
