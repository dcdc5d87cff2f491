"""Giving Python the plain value of a traced one, and checking on later calls that it is the same."""

import dataclasses
from contextvars import ContextVar
from typing import Any

import numpy as np

from functrans._src.core.interpreter import Tracer, Value
from functrans._src.core.primitive import MultiPrimitive
from functrans._src.ir import ArrayType
from functrans._src.usercode import user_line
from functrans.errors import ConcretizationError, FunctransTypeError, GuardError


@dataclasses.dataclass
class Flexible:
    """The lines whose guards keep failing, which a trace should do without. `is_used` once it has."""

    lines: frozenset[str]
    every_mask: bool  # since masks on different lines must agree with one another
    is_used: bool = False


FLEXIBLE: ContextVar[Flexible | None] = ContextVar("flexible", default=None)


def is_flexible(*lines: str) -> bool:
    """Whether a loop with exits at these lines, or else the indexing on the user's line, should take no guard."""
    if (flexible := FLEXIBLE.get()) is None:
        return False
    has_failed = not flexible.lines.isdisjoint(lines or [user_line()])
    flexible.is_used |= has_failed
    return has_failed or (flexible.every_mask and not lines)


def guard_failure(line: str) -> GuardError:
    error = GuardError(
        f"This Program was traced for another outcome of the Python condition, mask or size at {line}.\n"
        "Trace it again with these arguments, or use np.where there."
    )
    error.add_note(line)
    return error


def batched_value_error(line: str) -> ConcretizationError:
    return ConcretizationError(
        f"Python needs one plain value at {line}, but under vmap this one differs across the batch.\n"
        "Use np.where or cond in place of an `if` or a boolean mask, and "
        "functrans.numpy.asarray(array)[i] to index a plain array."
    )


def _check(value: Any, expected: Any, *, line: str) -> list[Value]:
    if value.tobytes() != expected.tobytes():
        raise guard_failure(line)
    return []


def _types(value: ArrayType, expected: ArrayType, *, line: str) -> list[ArrayType]:
    if value != expected:
        raise FunctransTypeError(f"guard compares {value} with {expected}")
    return []


def _refuse_derivative(*args: Any, line: str) -> None:
    raise ConcretizationError(
        f"A traced value is turned into a plain number at {line}, which would lose its derivative.\n"
        "That is what float(x), x.item(), the math module and assignment into a plain array do.\n"
        "- Wrap the function in `functrans.traceable`, which keeps the derivative through those.\n"
        "- To return it, leave float() out, and write x.reshape(()) for x.item().\n"
        "- To compute with it, use NumPy's functions, and make arrays with np.zeros_like(x) or "
        "`import functrans.numpy as np`.\n"
        "- To log it, return it with has_aux=True, or use float(stop_gradient(x))."
    )


def _refuse_batch(*args: Any, line: str) -> None:
    raise batched_value_error(line)


guard = MultiPrimitive(
    "guard",
    impl=_check,
    type_rule=_types,
    jvp=_refuse_derivative,
    batch=_refuse_batch,
    effect=True,
)


def concretize(value: Value) -> Any:
    """The plain value of `value`. A Program that is being recorded will hold only for this value.

    Raises if that would drop a derivative, or if the value differs across a batch.
    """
    if not isinstance(value, Tracer):
        return value
    if not value.interpreter.alive:
        guard(value, value, line="")  # raises the error for an escaped value
    plain = np.array(value.peek())
    guard(value, plain, line=user_line())
    return plain if plain.ndim else plain[()]
