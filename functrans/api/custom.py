"""Functions with derivatives of the user's own.

Directly under a derivative transform, a rule is simply called, so at first order it sees concrete values.
Under `vmap`, `jit` or a loop the call becomes one equation, and its rule is traced if it is differentiated.
"""

import functools
import inspect
import types
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from functrans import primitives as ops
from functrans import tree
from functrans.api.arguments import check_argnums
from functrans.api.boundary import call_user, result
from functrans.api.custom_calls import Call, closure_error, own_copy
from functrans.api.transformed import Function, name_of, require_callable
from functrans.control import CustomRule, custom_call, custom_linear
from functrans.core import Staging, Tangent, Tracer, Value, evaluate, innermost, inside_transform, stage
from functrans.errors import FunctransTypeError, FunctransValueError
from functrans.ir import ArrayType, Program, is_inexact
from functrans.rewrites.masks import Mask, compact, pick, present, spread
from functrans.transforms import Forward, Tape
from functrans.transforms.tape import Recorded

Pullback: TypeAlias = Callable[[Sequence[Tangent]], list[Tangent]]


def _program(
    call: Call,
    function: Callable[..., Sequence[Value]],
    types: Sequence[ArrayType],
    values: Sequence[Value] = (),
) -> Program:
    """The Program of user code, which may not close over traced values."""
    with Staging(f"the custom rule of `{call.name}`", own_constants=True) as staging:
        program = staging.finish(function(*map(staging.new_input, types, values or [None] * len(types))))
    if staging.captured:
        raise closure_error(call.name)
    return program


def _refuse_closures(call: Call, level: int, values: Sequence[Value]) -> None:
    if any(isinstance(y, Tracer) and y.interpreter.level >= level for y in values):
        raise closure_error(call.name)


class _Custom:
    """What the three decorators share. Each says how it is differentiated in each of three settings."""

    def __init__(self, f: Function, nondiff_argnums: Any = ()) -> None:
        require_callable(type(self).__name__, f)
        functools.update_wrapper(self, f, updated=())
        self.__wrapped__ = f
        self._nondiff = check_argnums(nondiff_argnums, "nondiff_argnums")

    def __new__(cls, f: Any = None, *args: Any, **options: Any) -> Any:
        return functools.partial(cls, **options) if f is None and options else super().__new__(cls)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        return str(self.__dict__["__qualname__"])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not inside_transform():
            return self._body(*args, **kwargs)
        args = self._positional(args, kwargs)
        if not all(-len(args) <= n < len(args) for n in self._nondiff):
            raise FunctransValueError(
                f"nondiff_argnums={self._nondiff} is out of range: `{name_of(self)}` got {len(args)} arguments."
            )
        call = Call(self._body, args, [n % len(args) for n in self._nondiff])
        call.name = name_of(self)
        top = innermost(call.values)
        if top is None:
            results: Sequence[Value] = call.compute(*call.values)
        elif isinstance(top, Tape):
            results = self._record(call, top)
        elif isinstance(top, Forward):
            results = self._carry(call, top)
        else:
            results = self._bind(call)
        assert call.output_structure is not None
        return tree.unflatten(call.output_structure, [result(y, traceable=True) for y in results])

    @property
    def _body(self) -> Function:
        return self.__wrapped__

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Rules take every argument by position, defaults included."""
        try:
            signature = inspect.signature(self.__wrapped__)
        except (TypeError, ValueError):
            signature = None
        if signature is not None and not isinstance(self.__wrapped__, np.ufunc):
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            kwargs = {name: value for name, value in kwargs.items() if name in bound.kwargs}
            args = bound.args
        if kwargs:
            raise FunctransTypeError(
                f"`{name_of(self)}` has a custom derivative, whose rule cannot get the keyword-only "
                f"`{next(iter(kwargs))}`.\n"
                "Make it positional, and list it in nondiff_argnums."
            )
        return args

    def _bind(self, call: Call) -> Sequence[Value]:
        call.find_output_types()
        values, call.values = call.values, []

        def traced() -> Program:
            return _program(
                call,
                lambda *args: call.outputs(
                    call_user(call.f, call.arguments(args, plain=False), {}), f"`{call.name}`"
                ),
                call.types,
            )

        rule = CustomRule(
            self,
            call.types,
            call.output_types,
            call.compute,
            functools.partial(self._joint_program, call),
            traced,
        )
        return custom_call(*values, rule=rule)  # type: ignore[no-any-return]

    def _joint_program(self, call: Call, active: Mask) -> tuple[Program, Mask]:
        nonzero: list[bool] = []

        def function(*args: Value) -> list[Value]:
            outputs, tangents = self._joint(call, args[: len(active)], spread(args[len(active) :], active))
            nonzero.extend(present(tangents))
            return outputs + compact(tangents)

        return _program(call, function, call.types + pick(call.types, active)), tuple(nonzero)

    def _carry(self, call: Call, forward: Forward) -> Sequence[Value]:
        primals, tangents = zip(*map(forward.unpair, call.values), strict=True)
        outputs, changes = self._push(call, primals, tangents)
        _refuse_closures(call, forward.level, outputs + changes)
        return list(map(forward.pair, outputs, changes))

    def _record(self, call: Call, tape: Tape) -> Sequence[Value]:
        """Under reverse mode."""
        raise NotImplementedError

    def _push(
        self, call: Call, primals: Sequence[Value], tangents: Sequence[Tangent]
    ) -> tuple[list[Value], list[Tangent]]:
        """Under forward mode."""
        raise NotImplementedError

    def _joint(
        self, call: Call, primals: Sequence[Value], tangents: Sequence[Tangent]
    ) -> tuple[list[Value], list[Tangent]]:
        """Inside a Program, which may then be run forward or be transposed."""
        return self._push(call, primals, tangents)

    def _missing(self, how: str) -> FunctransTypeError:
        return FunctransTypeError(
            f"`{name_of(self)}` has no rule to be differentiated with.\nGive it one with `{name_of(self)}.{how}`."
        )


_IN_RULE: ContextVar[tuple[tuple[Any, Tape], ...]] = ContextVar("in_rule", default=())


class custom_jvp(_Custom):
    """A function whose derivative is `rule(primals, tangents) -> (out, tangent)`, given with `defjvp`.

    The rule must be linear in the tangents, and serves reverse mode too. The arguments in `nondiff_argnums`
    come first in it. The function's own body receives plain arrays, so it may call SciPy or C.
    """

    _rule: Function | None = None

    def defjvp(self, rule: Function) -> Function:
        require_callable("defjvp", rule)
        self._rule = rule
        return rule

    def _push(
        self, call: Call, primals: Sequence[Value], tangents: Sequence[Tangent]
    ) -> tuple[list[Value], list[Tangent]]:
        if self._rule is None:
            raise self._missing("defjvp(rule)")
        source = f"the jvp rule `{name_of(self._rule)}` of `{call.name}`"
        varied, fixed = call.split_arguments(primals, plain=False)
        with np.errstate(all="ignore"):
            returned = call_user(self._rule, [*fixed, varied, call.tangent_arguments(tangents)], {})
        output, tangent = call.pair(returned, source, "(out, tangent)")
        return call.outputs(output, source), call.output_tangents(tangent, source)

    def _record(self, call: Call, tape: Tape) -> Sequence[Value]:
        outer = _IN_RULE.get()
        if (self, tape) in outer:  # the rule applies the function to a tangent, so its body is the derivative
            return call.outputs(
                call_user(call.f, call.arguments(call.values, plain=False), {}), f"`{call.name}`"
            )
        # A linear map is its own derivative at 0. So the rule runs on the tape, with zeros in the operands' slots.
        primals, slots = zip(*map(tape.split, call.values), strict=True)
        tangents = [
            None if slot is None else Recorded(tape, t, ops.zeros(*t), slot)
            for t, slot in zip(call.types, slots, strict=True)
        ]
        token = _IN_RULE.set((*outer, (self, tape)))
        try:
            outputs, changes = self._push(call, primals, tangents)
        finally:
            _IN_RULE.reset(token)
        _refuse_closures(call, tape.level, outputs)
        found = [tape.split(change)[1] for change in changes]
        return [
            y if slot is None else Recorded(tape, t, y, slot)
            for y, t, slot in zip(outputs, call.output_types, found, strict=True)
        ]


def _transposed(call: Call, pullback: Pullback, tangents: Sequence[Tangent]) -> list[Tangent]:
    """The forward derivative whose transpose is `pullback`."""
    with Tape(f"forward mode through `{call.name}`", own_constants=False) as tape, np.errstate(all="ignore"):
        seeds = [tape.watch(ops.zeros(*t)) if is_inexact(t.dtype) else None for t in call.output_types]
        slots = [tape.split(ct)[1] for ct in pullback(seeds)]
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
    changes = custom_linear(*residuals, *compact(tangents), backward=backward, residuals=len(residuals))
    return spread(changes, [is_inexact(t.dtype) for t in call.output_types])


class _Reverse(_Custom):
    """A function whose rule gives its outputs and a pullback."""

    def _run(self, call: Call, primals: Sequence[Value]) -> tuple[list[Value], Pullback]:
        raise NotImplementedError

    def _record(self, call: Call, tape: Tape) -> Sequence[Value]:
        primals, slots = zip(*map(tape.split, call.values), strict=True)
        call.values = []
        outputs, pullback = self._run(call, primals)
        _refuse_closures(call, tape.level, outputs)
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

    _rules: tuple[Function, Function] | None = None

    def defvjp(self, forward: Function, backward: Function) -> None:
        require_callable("defvjp", forward)
        require_callable("defvjp", backward)
        self._rules = forward, backward

    def _run(self, call: Call, primals: Sequence[Value]) -> tuple[list[Value], Pullback]:
        if self._rules is None:
            raise self._missing("defvjp(forward, backward)")
        forward, backward = self._rules
        source = f"the forward rule `{name_of(forward)}` of `{call.name}`"
        output, residuals = call.pair(
            call_user(forward, call.arguments(primals, plain=True), {}), source, "(out, residuals)"
        )
        fixed = call.fixed_arguments(primals)

        def pullback(cotangents: Sequence[Tangent]) -> list[Tangent]:
            # Each use gets residuals of its own, as the rule may write to them.
            returned = call_user(
                backward, [*fixed, tree.map(own_copy, residuals), call.cotangent_argument(cotangents)], {}
            )
            return call.input_cotangents(
                returned, f"the backward rule `{name_of(backward)}` of `{call.name}`"
            )

        residuals = tree.map(own_copy, residuals)
        return call.outputs(output, source), pullback


class custom_gradient(_Reverse):
    """A function written as one that returns `(out, backward)`.

    `backward(cotangent)` returns the argument's cotangent, or a tuple of them if there are several arguments.
    """

    @property
    def _body(self) -> Function:
        return lambda *args, **kwargs: self._split(self.__wrapped__(*args, **kwargs))[0]

    def _split(self, returned: Any) -> tuple[Any, Function]:
        if not isinstance(returned, tuple | list) or len(returned) != 2 or not callable(returned[1]):
            raise FunctransTypeError(
                f"`{name_of(self)}` has a custom_gradient, so it must return the pair (out, backward)."
            )
        return returned[0], returned[1]

    def _run(self, call: Call, primals: Sequence[Value]) -> tuple[list[Value], Pullback]:
        args = call.arguments(primals, plain=True)
        output, backward = self._split(call_user(self.__wrapped__, args, {}))
        is_bare = len(args) == 1 and not isinstance(args[0], tuple | list)

        def pullback(cotangents: Sequence[Tangent]) -> list[Tangent]:
            returned = call_user(backward, [call.cotangent_argument(cotangents)], {})
            if call.count == 1 and not (is_bare and isinstance(returned, tuple)):
                returned = (returned,)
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
        whole, count = _program(call, function, call.types, values), len(call.output_types)
        body = Program(whole.inputs, whole.equations, whole.outputs[:count])

        def joint(active: Mask) -> tuple[Program, Mask]:
            def both(*args: Value) -> list[Value]:
                primals, tangents = args[: len(active)], spread(args[len(active) :], active)
                changes = _linear(call, backwards[0], evaluate(whole, primals)[count:], tangents)
                return [*custom_call(*primals, rule=rule()), *compact(changes)]

            return stage(both, call.types + pick(call.types, active)), tuple(
                [is_inexact(t.dtype) for t in call.output_types]
            )

        def rule() -> CustomRule:
            return CustomRule(
                self,
                call.types,
                call.output_types,
                lambda *arrays: evaluate(body, arrays, plain=True),
                joint,
                lambda: body,
                is_open=True,
            )

        return custom_call(*values, rule=rule())  # type: ignore[no-any-return]
