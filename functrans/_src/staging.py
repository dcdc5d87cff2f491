"""Recording operations as a Program."""

import contextlib
import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from functrans._src.core import Value
from functrans._src.core.callbacks import muted
from functrans._src.core.constants import Constants, unbroadcast
from functrans._src.core.interpreter import Interpreter, Tracer, innermost, peek, type_of
from functrans._src.ir import (
    ArrayType,
    Atom,
    Concrete,
    Declaration,
    Equation,
    Literal,
    Params,
    Program,
    Role,
    Var,
    walk,
)
from functrans._src.primitives.shape import broadcast_p
from functrans._src.usercode import user_line
from functrans.errors import ConcretizationError, FunctransValueError

# A long loop is traced at the speed of these, and `map` spares a comprehension's call.
_ATOM, _TYPE = operator.attrgetter("atom"), operator.attrgetter("type")
_AS_USUAL = contextlib.nullcontext()
MAX_EQUATIONS = 2_000_000


class StagedTracer(Tracer):
    """Stands for an atom of the Program that is being recorded."""

    __slots__ = ("atom", "value")
    interpreter: "Staging"

    def __init__(self, staging: "Staging", atom: Atom, value: Value | None = None) -> None:
        self.interpreter = staging
        self.type = atom.type
        self.atom = atom
        # What it is in the call that is being traced, or a value that explains why that is not known.
        self.value = value

    def peek(self) -> Concrete:
        if self.value is None:
            self.interpreter.catch_up()
        if self.value is None:
            raise ConcretizationError(
                f"The value of a {self.type} traced inside {self.interpreter.name} is not known "
                f"(at {user_line()}).\nUse np.where or cond in place of a Python `if`, and "
                "functrans.numpy.asarray(array)[i] to index a plain array."
            )
        return peek(self.value)


class Staging(Interpreter):
    """Records a Program from user code.

    Concrete values travel beside the equations, but are computed only when Python asks for one. Traced
    values that the code closes over become further inputs, listed in `captured`. So do constant arrays,
    unless `own_constants` is set: then copies of them become literals. With `python_numbers`, a traced Python
    number keeps Python's arithmetic where that parts from IEEE's, as in `1.0 / 0.0`.
    """

    def __init__(self, name: str, *, own_constants: bool, python_numbers: bool = False) -> None:
        super().__init__(name)
        self.python_numbers = python_numbers
        self.staging = self
        self.captured: list[Value] = []
        self._own_constants = own_constants
        self._constants = Constants(own=own_constants)
        self._inputs: list[Var] = []
        self._captures: list[Var] = []
        self._equations: list[Equation] = []
        self._lifted: dict[int, tuple[Value, StagedTracer]] = {}
        self._uncomputed: deque[tuple[Equation, list[StagedTracer], list[StagedTracer]]] = deque()
        self._updated: set[Atom] = set()  # the results of updates, whose concrete values are our own buffers
        # While a deferral listens: the ordinary equation that made each value, with its operands.
        self.recent: dict[Atom, tuple[Equation, list[StagedTracer]]] | None = None
        self._overwriting: set[Atom] = set()  # those among them that may take over their operand's

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        # Tracers point back here, so these would be cycles that only the collector frees.
        self._lifted.clear()
        self._uncomputed.clear()
        self._equations.clear()

    def new_input(self, type: ArrayType, value: Value | None = None) -> StagedTracer:
        self._inputs.append(Var(type))
        return StagedTracer(self, self._inputs[-1], value)

    def finish(self, outputs: Sequence[Value]) -> Program:
        """The Program so far. Its inputs are those from `new_input`, then one for each of `captured`."""
        innermost(outputs)  # refuses escaped values
        atoms = [self._lift(value).atom for value in outputs]
        self._constants.verify()
        return Program(self._inputs + self._captures, self._equations, atoms)

    def process(self, primitive: Declaration, args: Sequence[Value], params: Params) -> Sequence[Value]:
        operands = list(map(self._lift, args))
        return self._record(
            primitive, operands, params, primitive.result_types(list(map(_TYPE, operands)), params)
        )

    def apply(self, program: Program, args: Sequence[Value]) -> Sequence[Value]:
        inputs = list(map(self._lift, args))
        if (only := program.derived.get(_sole_operation) or _sole_operation(program))[0] is not None:
            return self._record(only[0], inputs, only[1], only[2])

        def record(equation: Equation, operands: list[StagedTracer]) -> list[StagedTracer]:
            return self._record(equation.primitive, operands, equation.params, map(_TYPE, equation.outputs))

        results = walk(program, inputs, lambda literal: StagedTracer(self, literal, literal.value), record)
        if _is_donating_update(program) and inputs[0].atom in self._updated:
            self._overwriting.add(results[0].atom)
        return results

    def catch_up(self) -> None:
        """Compute the concrete values of all equations so far. Each lives as long as its tracer."""
        while self._uncomputed:
            (primitive, _, outputs, params), operands, results = self._uncomputed.popleft()
            arrays = [_known(x.value) for x in operands]
            unknown = [x.value for x, array in zip(operands, arrays, strict=True) if array is None]
            values: Sequence[Value | None] = unknown[:1] * len(results)
            if not unknown:
                with np.errstate(all="ignore"), muted() if primitive.multiple else _AS_USUAL:
                    # In place where allowed, or a loop of writes and conditions would trace in quadratic time.
                    if primitive.in_place is not None and outputs[0] in self._overwriting:
                        values = [primitive.in_place(*arrays, **params)]
                    else:
                        values = primitive.compute([x for x in arrays if x is not None], params)
            for result, value in zip(results, values, strict=True):
                result.value = value

    def _record(
        self, primitive: Declaration, operands: list[StagedTracer], params: Params, types: Iterable[ArrayType]
    ) -> list[StagedTracer]:
        if primitive.hint and not self.takes_constants:
            return operands
        outputs = list(map(Var, types))
        results = list(map(StagedTracer, itertools.repeat(self), outputs))
        equation = tuple.__new__(Equation, (primitive, list(map(_ATOM, operands)), outputs, params))
        self._equations.append(equation)
        if len(self._equations) > MAX_EQUATIONS:
            raise FunctransValueError(
                f"{self.name} has passed the limit of {MAX_EQUATIONS:,} traced operations (at {user_line()}).\n"
                "Write the long loop with scan or fori_loop, which trace one step, or compile its step alone."
            )
        if not self.takes_constants and outputs:
            self._uncomputed.append((equation, operands, results))
            if self.recent is not None and not primitive.multiple:
                self.recent[outputs[0]] = equation, operands
            if primitive.role is Role.WRITE and outputs[0].type.shape:
                self._updated.add(outputs[0])
        return results

    def _lift(self, value: Value) -> StagedTracer:
        if isinstance(value, Tracer):
            if value.interpreter is self:
                return value  # type: ignore[return-value]
        elif not value.ndim:
            literal = Literal(value)
            return StagedTracer(self, literal, literal.value)
        elif value.size > 1 and (core := _repeated_part(value)).size < value.size:
            return self._record(broadcast_p, [self._lift(core)], {"shape": value.shape}, [type_of(value)])[0]
        elif not self.takes_constants:  # a rule's constants are not the user's, and never change
            value = self._constants.keep(value)
        if id(value) not in self._lifted:
            if self._own_constants and not isinstance(value, Tracer):
                atom: Atom = Literal(value)
            else:
                atom = Var(type_of(value))
                self._captures.append(atom)
                self.captured.append(value)
            self._lifted[id(value)] = (value, StagedTracer(self, atom, value))
        return self._lifted[id(value)][1]


def _sole_operation(program: Program) -> tuple[Declaration | None, Params, list[ArrayType]]:
    """The primitive, params and result types of a Program that is nothing but one equation."""
    only = program.equations[0] if len(program.equations) == 1 else None
    is_sole = only and tuple(only.inputs) == program.inputs and tuple(only.outputs) == program.outputs
    found = (only.primitive, only.params, program.output_types) if only and is_sole else (None, {}, [])
    program.derived[_sole_operation] = found
    return found


def _is_donating_update(program: Program) -> bool:
    """Whether all that it does is to update its first input, which nothing else holds."""
    if len(program.equations) != 2:
        return False
    donation, update = program.equations
    return (
        donation.primitive.hint
        and update.primitive.role is Role.WRITE
        and (donation.inputs[0], update.inputs[0]) == (program.inputs[0], donation.outputs[0])
        and program.outputs == tuple(update.outputs)
    )


def _repeated_part(array: Concrete) -> Concrete:
    core = unbroadcast(array) if 0 in array.strides else array
    return core.reshape(()) if core.size == 1 else core


def _known(value: Value | None) -> Concrete | None:
    try:
        return None if value is None else peek(value)
    except ConcretizationError:
        return None


def stage(function: Callable[..., Sequence[Value]], types: Sequence[ArrayType]) -> Program:
    """The Program of a function that is written in primitives, traced on types alone."""
    with Staging("a rule", own_constants=True) as staging:
        staging.takes_constants = True
        return staging.finish(function(*[staging.new_input(t) for t in types]))
