"""Functions with derivatives of the user's own.

Directly under a derivative transform, a rule is simply called, so at first order it sees concrete values.
Under `vmap`, `jit` or a loop the call becomes one equation, and its rule is traced if it is differentiated.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans import tree
from functrans._src.control import CustomRule, custom_call
from functrans._src.control.forward_only import nonlinear_error
from functrans._src.core import Linear, Tangent, Tracer, Value, innermost, inside_transform, type_of
from functrans._src.interpreters import Forward, Tape, run
from functrans._src.interpreters.deferral import Deferral
from functrans._src.interpreters.journal import Decision, Operation
from functrans._src.ir import ArrayType, Equation, Program, Var
from functrans._src.rewrites.masks import Mask, compact, pick, present, spread
from functrans._src.staging import Staging, stage
from functrans._src.transforms.boundary.arguments import check_argnums
from functrans._src.transforms.boundary.transformed import Function, Wrapper, name_of, require_callable
from functrans._src.transforms.boundary.values import result
from functrans._src.transforms.custom.calls import Call
from functrans._src.transforms.custom.closures import Bindings, closure_error
from functrans._src.transforms.custom.linearity import Linearity
from functrans._src.transforms.custom.probing import Compute, explaining, find_output_types, is_linear
from functrans._src.watch.observer import is_read, unobserved
from functrans.errors import FunctransTypeError, FunctransValueError


def rule_program(
    call: Call,
    function: Callable[..., Sequence[Value]],
    types: Sequence[ArrayType],
    values: Sequence[Value | None] = (),
) -> Program:
    """The Program of user code, which may not close over traced values."""
    with Staging(f"the custom rule of `{call.name}`", own_constants=True) as staging:
        program = staging.finish(function(*map(staging.new_input, types, values or [None] * len(types))))
    if staging.captured:
        raise closure_error(call.name)
    return program


def refuse_closures(call: Call, level: int, values: Sequence[Tangent]) -> None:
    if any(isinstance(y, Tracer) and y.interpreter.level >= level for y in values):
        raise closure_error(call.name)


def call_with(rule: CustomRule, values: Sequence[Value]) -> Sequence[Value]:
    """As a Program of its own, since the cache of single operations would keep the rule and all that it holds."""
    return run(stage(lambda *args: custom_call(*args, rule=rule), rule.input_types), values)


class Custom(Wrapper):
    """What the three decorators share. Each says how it is differentiated in each of three settings."""

    # Its body runs again in every call of a Program, but its rules are traced, and perhaps later.
    _watched: tuple[str, ...] = ()
    _watched_ahead: tuple[str, ...] = ()
    _linear_in: tuple[Mask, ...] = ()
    _is_trusted = False  # to be linear wherever a rule applies it to tangents

    def __init__(self, f: Function, nondiff_argnums: int | Sequence[int] = ()) -> None:
        require_callable(type(self).__name__, f)
        super().__init__(f)
        self._nondiff = check_argnums(nondiff_argnums, "nondiff_argnums")

    def __new__(cls, f: Any = None, *args: Any, **options: Any) -> Any:
        return functools.partial(cls, **options) if f is None and options else super().__new__(cls)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.__wrapped__,), self.__dict__

    def __repr__(self) -> str:
        return f"{type(self).__name__}({name_of(self)})"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not inside_transform():
            is_read(self.__wrapped__)
            return self._body(*args, **kwargs)
        args, kwargs = self._positional(args, kwargs)
        if kwargs:
            return self._with_keywords(kwargs)(*args)
        if not all(-len(args) <= n < len(args) for n in self._nondiff):
            raise FunctransValueError(
                f"nondiff_argnums={self._nondiff} is out of range: `{name_of(self)}` got {len(args)} arguments."
            )
        call = Call(self, self._body, args, [n % len(args) for n in self._nondiff])
        results = self._apply(call, call.values)
        assert call.output_structure is not None
        return tree.unflatten(call.output_structure, [result(y, traceable=True) for y in results])

    def _apply(self, call: Call, values: list[Value]) -> Sequence[Value]:
        call.values = values
        top = innermost(values)
        deferral = top.deferral if isinstance(top, Tape) else top if isinstance(top, Deferral) else None
        if deferral is not None and (
            deferral is top or deferral.may_take
        ):  # a rule may ask for its operands' values
            with deferral.paused():
                return self._apply(call, deferral.force(values))
        if top is None:
            is_read(self.__wrapped__)
            return call.compute(*values)
        if isinstance(top, Linearity):
            pairs = zip(*top.open(values), strict=True)
            self.require_linear(
                call.compute, [Linear(*type_of(x)) if degree else x for x, degree in pairs], top.name
            )
            return top.trusting(functools.partial(self._apply, call), values)
        return self._differentiate(call, top) if isinstance(top, Tape | Forward) else self._bind(call)

    def require_linear(self, compute: Compute, operands: Sequence[Value | Linear], rule: str) -> None:
        """A rule applies this function to tangents. The first time, see that it is linear in those arguments."""
        linear = tuple([isinstance(x, Linear) for x in operands])
        if not self._is_trusted and linear not in self._linear_in:
            found = unobserved(lambda: is_linear(compute, operands))
            if found is False:
                raise nonlinear_error(rule)
            self._linear_in += (linear,) if found else ()

    def _differentiate(self, call: Call, top: Tape | Forward) -> Sequence[Value]:
        """The rule runs now. The journal gets the call as one operation, whose rule is traced if it is needed."""
        values = [x.primal if type(x) is Decision and x.interpreter is top else x for x in call.values]
        slots = list(map(top.slot_of, values))
        if not compact(slots):
            return self._apply(call, values)
        with top.journal.paused():
            results = self._record(call, top) if isinstance(top, Tape) else self._carry(call, top)
        call.values, found = [], list(map(top.slot_of, results))
        if top.journal.is_open and compact(found):
            inputs, outputs = list(map(Var, call.types)), list(map(Var, call.output_types))
            program = Program(
                inputs, [Equation(custom_call, inputs, outputs, {"rule": self._rule_of(call)})], outputs
            )
            operation = Operation(program, present(slots), present(found), None)
            top.journal.write(
                operation, compact(slots), top.journal.keep(operation, values, None), compact(found)[0]
            )
        return results

    @property
    def _body(self) -> Function:
        return self.__wrapped__

    def _positional(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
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
        return args, kwargs

    def _with_keywords(self, kwargs: dict[str, Any]) -> Function:
        raise FunctransTypeError(
            f"`{name_of(self)}` has a custom derivative, whose rule cannot get the keyword-only "
            f"`{next(iter(kwargs))}`.\nMake it positional, and list it in nondiff_argnums."
        )

    def _bind(self, call: Call) -> Sequence[Value]:
        values, call.values = call.values, []
        unobserved(lambda: find_output_types(call, values))
        Bindings(call.name, [call.f]).watch()
        return call_with(self._rule_of(call), values)

    def _rule_of(self, call: Call) -> CustomRule:
        body, rules = Bindings(call.name, [call.f]), Bindings(call.name, self._forward_rules())

        def compute(*arrays: Any) -> list[Value]:
            body.verify()
            return unobserved(lambda: call.compute(*arrays))

        def joint(active: Mask) -> tuple[Program, Mask]:
            rules.verify()
            with explaining(call):
                return self._joint_program(call, active)

        def traced() -> Program:
            body.verify()
            is_read(call.f)
            return rule_program(call, lambda *args: call.traced_outputs(args), call.types)

        return CustomRule(
            self, call.types, call.output_types, compute, joint, traced, calls_back=call.calls_back
        )

    def _forward_rules(self) -> list[Function | None]:
        """Those that stand in for the body at the time of the call."""
        return []

    def _joint_program(self, call: Call, active: Mask) -> tuple[Program, Mask]:
        nonzero: list[bool] = []

        def function(*args: Value) -> list[Value]:
            outputs, tangents = self._joint(call, args[: len(active)], spread(args[len(active) :], active))
            nonzero.extend(present(tangents))
            return outputs + compact(tangents)

        return rule_program(call, function, call.types + pick(call.types, active)), tuple(nonzero)

    def _carry(self, call: Call, forward: Forward) -> Sequence[Value]:
        primals, tangents = zip(*map(forward.unpair, call.values), strict=True)
        outputs, pushed = self._push(call, primals, tangents)
        refuse_closures(call, forward.level, [*outputs, *pushed])
        return list(map(forward.pair, outputs, pushed))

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
