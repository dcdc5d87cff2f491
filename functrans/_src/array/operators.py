"""The arithmetic operators of a traced array. Between Python numbers, they behave as Python's."""

import operator
from collections.abc import Callable
from decimal import Decimal
from numbers import Rational
from sys import _getframe, getprofile
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.dispatch import (
    FUNCTIONS,
    USUAL_OPERANDS,
    apply_elementwise,
    call_numpy,
    store,
    with_foreign,
)
from functrans._src.array.foreign_errors import check_may_turn_complex
from functrans._src.array.handle import Array, TracedArray, holds_tracer, is_weak, read, wrap
from functrans._src.array.hiding import hidden, may_hide
from functrans._src.array.labelled import without_labels
from functrans._src.array.layout import following
from functrans._src.array.promotion import SEQUENCES, is_traced
from functrans._src.array.python_floats import python_operands
from functrans._src.array.validation import require
from functrans._src.core import Tracer, concretize
from functrans._src.ir import INDEX
from functrans._src.primitives.operators import BINARY, COMPARISONS, UNARY
from functrans._src.usercode import user_line
from functrans.errors import (
    ConcretizationError,
    FunctransOverflowError,
    FunctransZeroDivisionError,
    UnsupportedError,
)

Method = Callable[..., Any]

# By the package of the other operand's class: `(the operator's name, *operands) -> result`.
FOREIGN_OPERATORS: dict[str, Method] = {}
_MINIMISERS = ("scipy.optimize._optimize", "scipy.optimize._dual_annealing")


def _is_integer(x: Any) -> bool:
    return x.dtype.kind in "bi" if type(x) is TracedArray else isinstance(x, int)


def _is_fraction(x: object) -> bool:
    return not isinstance(x, int | float | np.generic | np.ndarray) and isinstance(x, Rational)


def _compute(ufunc: np.ufunc, *operands: Array) -> Array:
    composed = FUNCTIONS.get(ufunc)
    return composed(*operands) if composed else apply_elementwise(ops.BY_UFUNC[ufunc], operands)


def _python_value(x: Any) -> Any:
    return concretize(read(x)).item() if type(x) is TracedArray else x


def _between_numbers(name: str, ufunc: np.ufunc, *operands: Any) -> Any:
    """An operator on traced Python numbers, whose result is a Python number too."""
    if name not in ("and", "or", "xor"):  # Python's bools count as integers
        operands = tuple(
            wrap(ops.convert(read(x), INDEX), weak=True) if type(x) is TracedArray and x.dtype == bool else x
            for x in operands
        )
    if all(map(_is_integer, operands)) and not _fits_int64(name, ufunc, operands):
        return getattr(operator, f"__{name}__")(*map(_python_value, operands))
    result = _compute(ufunc, *python_operands(name, operands))
    return wrap(read(result) if type(result) is TracedArray else result, weak=True)


def _fits_int64(name: str, ufunc: np.ufunc, operands: tuple[Any, ...]) -> bool:
    """Whether int64 gives Python's result, which is unbounded. Where that depends on the values, it is a guard."""
    largest = max(abs(x) if isinstance(x, int) else 0 for x in operands)
    if largest >= 2**62 or name == "lshift":
        return False
    a, b = operands[0], operands[-1]
    is_small_step = largest < 2**31 and not type(a) is type(b) is TracedArray
    if name in ("floordiv", "mod", "truediv"):
        fits = b != 0
    elif name == "rshift":
        fits = b >= 0
    elif name in ("mul", "pow") or (name in ("add", "sub") and not is_small_step):
        fits = (abs(_compute(ufunc, a * 1.0, b * 1.0)) < 2.0**62) & (name != "pow" or b >= 0)
    else:
        return True
    value = read(fits) if type(fits) is TracedArray else fits
    if not isinstance(value, Tracer) or value.is_known():
        return bool(fits)
    if name in ("floordiv", "mod", "truediv"):
        require(fits, "A Python integer is divided by zero", FunctransZeroDivisionError)
    else:
        problem = "A Python integer in a rolled loop or branch leaves int64. Start from a float, or use a Python loop"
        require(fits, problem, FunctransOverflowError)
    return True


def _binary(name: str, ufunc: np.ufunc, reflected: bool = False) -> Method:
    compares = name in COMPARISONS

    def method(self: TracedArray, other: Any) -> Any:
        # SciPy's searches only compare values, so the point that they reach has slope 0, or any other.
        if compares and _getframe(1).f_globals.get("__name__") in _MINIMISERS and holds_tracer(self):
            raise ConcretizationError(
                f"A minimiser of plain SciPy cannot take a function of traced values (at {user_line()}).\n"
                "Use `minimize` or `minimize_scalar`, from `functrans.scipy.optimize` or inside `traceable`."
            )
        if getprofile() and may_hide(other):
            return hidden(method, self, other)
        operands = (other, self) if reflected else (self, other)
        if type(other) is TracedArray:
            if self._weak and other._weak:
                return _between_numbers(name, ufunc, *operands)
            if other is self and name == "mul" and self._type.dtype.kind == "f" and not self._scalar:
                # Its derivative is one product, not two and a sum.
                return following(apply_elementwise(ops.square, (self,)), (self,))
        elif self._weak or type(other) not in USUAL_OPERANDS:
            if self._scalar and isinstance(other, complex):
                check_may_turn_complex()
            if self._weak and is_weak(other):
                return _between_numbers(name, ufunc, *operands)
            if type(other).__module__.startswith("scipy.sparse."):
                return FOREIGN_OPERATORS["scipy.sparse"](name, *operands)
            if _is_fraction(other) and not (self._scalar and (_is_integer(self) or name in COMPARISONS)):
                if self._weak:
                    return method(self, float(other))
            elif _defers_to(other) or (isinstance(other, SEQUENCES) and _acts_on_sequence(name, self, other)):
                return NotImplemented
            if (result := with_foreign(ufunc, operands)) is not None:
                return result
        elif name == "pow" and type(other) is int and other == 2 and not (reflected or self._scalar):
            return following(apply_elementwise(ops.square, (self,)), (self,))  # as NumPy's own operator does
        try:
            composed = FUNCTIONS.get(ufunc)
            result = composed(*operands) if composed else apply_elementwise(ops.BY_UFUNC[ufunc], operands)
        except UnsupportedError:  # a dtype that only plain arrays can have
            if is_traced(operands):
                raise
            return call_numpy(ufunc, operands, {})
        if type(result) is not TracedArray or len(result._type.shape) < 2 or name == "matmul":
            return result
        return following(result, operands, is_elementwise=True)

    return method


def _acts_on_sequence(name: str, x: TracedArray, sequence: object) -> bool:
    """Whether the operator is Python's own for a sequence: `[0.0] * n` repeats, and `n == (2,)` is False."""
    if name == "mul":
        return x._scalar and x.dtype.kind in "iu" and hasattr(sequence, "__mul__")
    return name in ("eq", "ne") and x._weak


def _defers_to(other: Any) -> bool:
    """Whether `other` is no array or number, so that Python should ask it instead."""
    if isinstance(other, (np.ndarray, float, int, complex, np.generic, Decimal, *SEQUENCES)):
        return False
    return getattr(other, "__array_ufunc__", True) is None or not hasattr(other, "__array__")


def _unary(name: str, ufunc: np.ufunc) -> Method:
    return lambda self: (
        _between_numbers(name, ufunc, self) if self._weak else following(_compute(ufunc, self), (self,))
    )


def _in_place(forward: Method) -> Method:
    def method(self: TracedArray, other: Any) -> Any:
        result = forward(self, other)
        return result if self._scalar or result is NotImplemented else store(self, without_labels(result))

    return method


def _operators() -> dict[str, Method]:
    methods = {f"__{name}__": _binary(name, ufunc) for name, ufunc in COMPARISONS.items()}
    methods |= {f"__{name}__": _unary(name, ufunc) for name, ufunc in (UNARY | {"pos": np.positive}).items()}
    for name, ufunc in (BINARY | {"pow": np.power, "matmul": np.matmul}).items():
        methods[f"__{name}__"] = _binary(name, ufunc)
        methods[f"__r{name}__"] = _binary(name, ufunc, reflected=True)
        methods[f"__i{name}__"] = _in_place(methods[f"__{name}__"])
    return methods | {"__divmod__": lambda a, b: (a // b, a % b), "__rdivmod__": lambda b, a: (a // b, a % b)}


OPERATORS = _operators()
