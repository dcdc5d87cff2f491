"""Where Python's floats part from IEEE arithmetic, for the Python numbers that `jit` and `trace` stage."""

from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.handle import TracedArray, read, wrap
from functrans._src.core import Tracer
from functrans._src.staging import Staging
from functrans._src.usercode import user_line
from functrans.errors import FunctransZeroDivisionError


def python_operands(name: str, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """The operands with which NumPy gives Python's result. What depends on their values is a guard.

    A number that is differentiated, or that a loop's body computes, keeps IEEE arithmetic.
    """
    if name not in ("truediv", "floordiv", "mod", "pow") or not all(map(_is_plain_or_staged, operands)):
        return operands
    a, b = operands
    if name != "pow":
        if _holds(b == 0):
            raise _by_zero()
    elif not (_is_complex(a) or _is_complex(b)):
        if _holds(b < 0) and _holds(a == 0):
            raise _by_zero()
        if not _is_whole(b) and _holds((a < 0) & (np.floor(b) < b) & (a > -np.inf)):
            base = (
                wrap(ops.convert(read(a), np.dtype(complex)), weak=True) if type(a) is TracedArray else a + 0j
            )
            return base, b
    return operands


def _is_plain_or_staged(x: Any) -> bool:
    if type(x) is not TracedArray or not isinstance(x._value, Tracer):
        return True
    return isinstance(x._value.interpreter, Staging) and x._value.interpreter.python_numbers


def _is_complex(x: Any) -> bool:
    return x.dtype.kind == "c" if type(x) is TracedArray else type(x) is complex


def _is_whole(x: Any) -> bool:
    return x.dtype.kind != "f" if type(x) is TracedArray else x % 1 == 0


def _holds(condition: Any) -> bool:
    value = read(condition) if type(condition) is TracedArray else condition
    return (not isinstance(value, Tracer) or value.is_known()) and bool(condition)


def _by_zero() -> FunctransZeroDivisionError:
    return FunctransZeroDivisionError(
        f"A Python number is divided by zero at {user_line()}, which raises without jit too.\n"
        "For NumPy's inf or NaN, pass np.float64(x) or use np.divide."
    )
