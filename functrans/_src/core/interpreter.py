"""Traced values, the interpreters that own them, and `bind`, which sends an operation to the right one."""

import contextlib
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self, TypeAlias, Union

from functrans._src.core.alarms import listening
from functrans._src.core.caching import BoundedCache, is_transient, remember_on
from functrans._src.core.callbacks import calls_back
from functrans._src.ir import (
    ArrayType,
    Concrete,
    Declaration,
    DType,
    Equation,
    Params,
    Program,
    Shape,
    Var,
    map_programs,
    programs_in,
)
from functrans._src.usercode import user_line
from functrans.errors import REFUSALS, ConcretizationError, EscapedValueError

# What primitives compute with. It is never written to, unless it is given up with `donate`.
# The user's handle, `TracedArray`, is no Value: it holds one, and holds another after a write.
Value: TypeAlias = Union["Tracer", Concrete]
# A tangent or a cotangent. None is the symbolic zero, which costs nothing.
Tangent: TypeAlias = Value | None

_LEVELS = itertools.count()
_RUNNING: ContextVar["Interpreter | None"] = ContextVar("running", default=None)
running = _RUNNING.get  # the innermost interpreter of this thread, or None
# What `debug_nans` puts in the place of `process`: (interpreter, primitive, args, params) -> results.
CHECKER: ContextVar[Callable[..., Sequence[Value]] | None] = ContextVar("checker", default=None)


class Interpreter:
    """One running transform, as a context manager. A later one has a higher level, and handles an operation first."""

    # Whether operations on plain values alone come here too; only stagings can ask for that.
    takes_constants = False
    # What answers `bool` for a value that is not known, where each answer will be traced in turn.
    decide: Callable[[Value], bool] | None = None
    on_exit: Callable[[], None] | None = None

    def __init__(self, name: str) -> None:
        self.name = name
        self.level = next(_LEVELS)
        self.alive = False
        self.checker = CHECKER.get()  # while there is one, no shortcut may skip `bind`
        self.staging: Interpreter | None = current_staging()

    def __enter__(self) -> Self:
        self.alive = True
        self._outer = _RUNNING.get()
        self.depth: int = 1 if self._outer is None else self._outer.depth + 1
        _RUNNING.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.alive = False
        _RUNNING.set(self._outer)
        self._outer = self.staging = None
        if self.on_exit is not None:
            self.on_exit()

    def handle(self, primitive: Declaration, args: Sequence[Value], params: Params) -> Sequence[Value]:
        if self.checker is None:
            return self.process(primitive, args, params)
        return self.checker(self, primitive, args, params)

    def process(self, primitive: Declaration, args: Sequence[Value], params: Params) -> Sequence[Value]:
        """The results of one primitive. By default, as those of a Program with one equation."""
        types = [a.type if isinstance(a, Tracer) else (a.shape, a.dtype) for a in args]
        return self.apply(operation(primitive, types, params), args)

    def apply(self, program: Program, args: Sequence[Value]) -> Sequence[Value]:
        """The results of `program`. No argument belongs to a later interpreter than this one."""
        raise NotImplementedError

    def settled(self, value: "Tracer") -> Value:
        """One of its own values, as a transform's boundary should take it."""
        return value

    def consume(self, program: Program, args: list[Value]) -> Sequence[Value]:
        """Like `apply`, but it may empty the list, and reuse the buffers that nothing else then holds."""
        return self.apply(program, args)


_OPERATIONS: BoundedCache[Hashable, Program] = BoundedCache(2048)
_ITSELF = Program((), (), ())


def operation(primitive: Declaration, types: Sequence[tuple[Shape, DType]], params: Params) -> Program:
    """The Program of one equation. It is the same one each time, so what was derived from it is reused."""
    key = (primitive, *params.items(), *types)
    program = _OPERATIONS.get(key)
    if program is not None:
        return program
    if is_transient(params):
        return _alone(primitive, types, params)
    if not (held := programs_in(params)):
        return _OPERATIONS.remember(key, _alone(primitive, types, params))
    # It lives as long as the first Program that it calls, and holds a copy of that, so as to make no cycle.
    first = held[0]
    own = primitive, *map_programs(params, lambda p: p if p is not first else _ITSELF).items(), *types
    program = first.derived.get(own)
    return program or remember_on(first, own, _alone(primitive, types, map_programs(params, Program.copy)))


def _alone(primitive: Declaration, types: Sequence[tuple[Shape, DType]], params: Params) -> Program:
    inputs = [Var(ArrayType(*t)) for t in types]
    outputs = [Var(t) for t in primitive.result_types([v.type for v in inputs], params)]
    return Program(inputs, [Equation(primitive, inputs, outputs, params)], outputs)


class Tracer:
    """An immutable value that belongs to an interpreter. Its operators are added by `primitives.operators`."""

    __slots__ = ("interpreter", "type")
    __array_ufunc__ = None  # makes `array * tracer` come to the tracer

    interpreter: Interpreter
    type: ArrayType

    # These are read all the time, and `attrgetter` spares a Python call.
    shape: Shape = property(operator.attrgetter("type.shape"))  # type: ignore[assignment]
    dtype: DType = property(operator.attrgetter("type.dtype"))  # type: ignore[assignment]

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> int:
        return self.type.size

    def peek(self) -> Concrete:
        """The plain value behind this one. Raises ConcretizationError if there is no single one."""
        raise NotImplementedError

    def untraced(self) -> Concrete | None:
        """The plain value, if this one can be replaced by it anywhere, even after its transform has returned."""
        return None

    def is_known(self) -> bool:
        """Whether `peek` gives a value."""
        token = REFUSALS.set(None)  # this one is nobody's business
        try:
            self.peek()
        except ConcretizationError:
            return False
        finally:
            REFUSALS.reset(token)
        return True

    def __bool__(self) -> bool:
        raise TypeError("A rule cannot branch on a value. Use select.")

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("A Tracer was passed to NumPy. Use the functions of functrans._src.primitives.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.type})"

    if TYPE_CHECKING:
        mT: Value

        def __add__(self, other: "Value | complex") -> Value: ...
        def __neg__(self) -> Value: ...
        def __getitem__(self, index: object) -> Value: ...
        def __eq__(self, other: "Value | complex") -> Value: ...  # type: ignore[override]
        def __ne__(self, other: "Value | complex") -> Value: ...  # type: ignore[override]

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __floordiv__ = (
            __add__
        )
        __mod__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __and__ = __rand__ = __or__ = __ror__ = (
            __add__
        )
        __lt__ = __le__ = __gt__ = __ge__ = __add__
        __abs__ = __invert__ = __neg__


_new_type = tuple.__new__  # a named tuple's own constructor takes three times as long


def type_of(value: Value) -> ArrayType:
    return value.type if isinstance(value, Tracer) else _new_type(ArrayType, (value.shape, value.dtype))


def peek(value: Value) -> Concrete:
    """The plain value behind `value`, for display. To compute with it, use `concretize`."""
    return value.peek() if isinstance(value, Tracer) else value


def inside_transform() -> bool:
    return _RUNNING.get() is not None


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Run code as if no transform were running."""
    token = _RUNNING.set(None)
    try:
        with listening():
            yield
    finally:
        _RUNNING.reset(token)


def enclosing() -> Iterator[Interpreter]:
    """The running interpreters, from the innermost outwards."""
    found = running()
    while found is not None:
        yield found
        found = found._outer


def outermost() -> Interpreter | None:
    return [None, *enclosing()][-1]


def current_staging() -> Interpreter | None:
    """The innermost interpreter that is recording a Program, if any."""
    inner = running()
    return None if inner is None else inner.staging


def innermost(args: Sequence[Value]) -> Interpreter | None:
    """The interpreter that handles an operation on `args`, or None if NumPy can."""
    top = None
    for arg in args:
        if isinstance(arg, Tracer):
            owner = arg.interpreter
            if not owner.alive and arg.untraced() is None:
                raise EscapedValueError(
                    f"A traced {arg.type} was used after the {owner.name} that made it had returned "
                    f"(at {user_line()}).\nIt was probably stored in a list, global or attribute. "
                    "Return it instead, with has_aux=True if it is not the main result."
                )
            if top is None or owner.level > top.level:
                top = owner
    inner = running()
    staging = None if inner is None else inner.staging
    if staging is None:
        return top
    # What a body computes from closed-over traced values belongs to the body.
    if top is None:
        return staging if staging.takes_constants else None
    return staging if staging.level > top.level else top


def bind(primitive: Declaration, args: Sequence[Value], params: Params) -> Value:
    """Apply a primitive that has one result."""
    top = innermost(args)
    if top is None:
        return primitive.impl(*args, **params)  # type: ignore[no-any-return]
    return top.handle(primitive, args, params)[0]


def bind_all(primitive: Declaration, args: Sequence[Value], params: Params) -> Sequence[Value]:
    """Apply any primitive, and give the sequence of its results."""
    top = innermost(args)
    if top is None and calls_back(primitive, params):
        top = current_staging()  # a line that is being recorded runs again later, even on constants
    return primitive.compute(args, params) if top is None else top.handle(primitive, args, params)
