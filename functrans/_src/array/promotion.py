"""From whatever NumPy takes as an array to values, with NumPy's promotion."""

import array
import numbers
import warnings
from collections import UserList, deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, Composite, TracedArray, holds_tracer, new_array, read, wrap
from functrans._src.array.labelled import Labelled
from functrans._src.core import Tracer, Value, concretize
from functrans._src.core.device import fetched, is_on_device
from functrans._src.ir import INDEX, Concrete, DType, is_bfloat16, is_inexact
from functrans._src.ir.types import MAX_DIMENSIONS
from functrans._src.primitives.pointwise import WEAK_KINDS, common_dtype
from functrans._src.primitives.requirement import require_p
from functrans._src.usercode import user_frame, user_line
from functrans.errors import FunctransOverflowError, FunctransTypeError, FunctransValueError, UnsupportedError

FLOAT32: DType = np.dtype(np.float32)
# The standard library's sequences that can hold handles, and all that NumPy takes as arrays.
NESTING = (list, tuple, deque, UserList)
SEQUENCES = (*NESTING, range, array.array, bytearray, memoryview)
_WEAK_BY_KIND = {"i": int, "f": float, "c": complex}
_SUPPORTED = frozenset("?bBhHiIlLqQefdFD")
_ONLY_STORAGE = frozenset(
    [
        "__array_finalize__",
        "__array_priority__",
        "__array_wrap__",
        "__getitem__",
        "__setitem__",
        "__setstate__",
    ]
)


def is_supported(dtype: DType) -> bool:
    return dtype.char in _SUPPORTED


def as_dtype(dtype: Any) -> DType:
    """A `dtype=` argument, as one that traced arrays can have."""
    result: DType = np.dtype(dtype)
    if result.names:
        raise UnsupportedError(
            f"Traced arrays cannot hold, or be combined with, records of dtype {result} (at {user_line()}).\n"
            f"Use one field at a time, as in `a[{result.names[0]!r}]`."
        )
    if not is_supported(result):
        raise UnsupportedError(
            f"Traced arrays cannot have, or be combined with, the dtype {result} (at {user_line()}).\n"
            "Use bool, an integer, float16, float32, float64, complex64 or complex128."
        )
    return result if result.isnative else result.newbyteorder("=")


def handles_in(item: Any) -> Iterator[TracedArray]:
    """The handles in nested sequences, dicts and object arrays, which may contain themselves."""
    pending, seen = [item], {}
    while pending:
        item = pending.pop()
        if isinstance(item, TracedArray):
            yield item
        elif type(item) is Labelled:
            yield item.values
        elif type(item) not in WEAK_KINDS and id(item) not in seen:
            seen[id(item)] = item
            if isinstance(item, np.ndarray):
                pending += list(np.asarray(item).ravel()) if item.dtype == object else ()
            elif isinstance(item, dict):
                pending += item.values()
            elif isinstance(item, NESTING):
                pending += item
            elif isinstance(item, Composite):
                pending += item.parts()


def has_handle(item: Any) -> bool:
    return next(handles_in(item), None) is not None


def is_traced(item: Any) -> bool:
    """Whether anything in `item` depends on a traced value."""
    return any(map(holds_tracer, handles_in(item)))


def to_value(x: Array) -> Value:
    """The value of a handle, an array, a number, or a nested sequence of those, in a dtype to compute with."""
    if type(x) is TracedArray:
        return ops.convert(read(x), FLOAT32) if is_bfloat16(x._type.dtype) else read(x)
    if isinstance(x, Tracer):
        return x
    if type(x) is not np.ndarray and not isinstance(x, np.generic):
        if type(x) not in WEAK_KINDS and isinstance(x, NESTING):
            return _from_sequence(x, 1)
        if type(x) is Labelled:
            return read(x.values)
        if isinstance(x, np.ndarray) and _has_own_arithmetic(type(x)):
            raise foreign_error(x)
        if hasattr(x, "_from_sequence") and x.isna().any():  # pandas' arrays, whose sums skip what is missing
            raise _missing_error()
        x = fetched(x) if is_on_device(x) else np.asarray(x)
    if x.dtype.char not in _SUPPORTED or not x.dtype.isnative:
        return (
            _from_objects(x)
            if x.dtype == object
            else x.astype(np.float32 if is_bfloat16(x.dtype) else as_dtype(x.dtype))
        )
    return x if x.ndim else x[()]  # type: ignore[no-any-return]


def _missing_error() -> FunctransTypeError:
    return FunctransTypeError(
        f"A missing value, pandas.NA, cannot be combined with traced values (at {user_line()}).\n"
        "Use `fillna` or `dropna` first."
    )


def nesting_error() -> FunctransValueError:
    return FunctransValueError(
        f"A list contains itself, or is nested more deeply than the {MAX_DIMENSIONS} dimensions that a traced "
        f"array can have (at {user_line()}).\nFlatten it first."
    )


def _as_numpy(x: Array) -> Concrete:
    """`np.asarray`, which would not come to an end with a list that holds itself twice."""
    first = x
    for _ in range(MAX_DIMENSIONS + 1):
        if not (isinstance(first, NESTING) and first):
            return np.asarray(x)
        first = first[0]
    raise nesting_error()


def _from_sequence(x: Array, depth: int) -> Value:
    if not has_handle(x):
        return to_value(_as_numpy(x))
    if depth > MAX_DIMENSIONS:
        raise nesting_error()
    items = [_from_sequence(i, depth + 1) if isinstance(i, NESTING) and has_handle(i) else i for i in x]
    boxed = [np.array(i) if type(i) is int else i for i in items]  # in a list, a Python int is not weak
    return ops.stack(promote([to_value(item) for item in with_floats(boxed)]), 0)


def _is_exact(x: object) -> bool:
    """Whether it is a number that NumPy keeps as an object: a Fraction, or an int beyond 64 bits."""
    if isinstance(x, int):
        return not -(2**63) <= x < 2**64
    return isinstance(x, numbers.Rational) and not isinstance(x, np.generic)


def _rounded(x: Array) -> Array:
    """An operand that holds exact numbers in float64, and any other as it is."""
    may_hold = x.dtype == object if type(x) is np.ndarray else isinstance(x, NESTING) or _is_exact(x)
    if not may_hold or has_handle(x):
        return x
    if (entries := _as_numpy(x)).dtype != object:
        return entries
    is_real = all(isinstance(entry, numbers.Real) for entry in entries.flat)
    return entries.astype(float) if is_real and any(map(_is_exact, entries.flat)) else x


def with_floats(items: Sequence[Array]) -> Sequence[Array]:
    """The operands, with exact numbers rounded if they meet a float, as Python rounds them."""
    for x in items:
        if not (
            type(x) is TracedArray or type(x) in WEAK_KINDS or (type(x) is np.ndarray and x.dtype.kind != "O")
        ):
            break
    else:
        return items
    dtypes = (np.dtype(type(x)) if type(x) in WEAK_KINDS else getattr(x, "dtype", None) for x in items)
    has_float = any(isinstance(dtype, np.dtype) and is_inexact(dtype) for dtype in dtypes)
    return [x if type(x) is int else _rounded(x) for x in items] if has_float else items


def stored_value(x: Array) -> Value:
    """Like `to_value`, but bfloat16 stays as it is."""
    if type(x) is TracedArray:
        return read(x)
    x = fetched(x) if type(x) is not np.ndarray and is_on_device(x) else x
    is_stored = isinstance(x, np.ndarray | np.generic) and is_bfloat16(x.dtype)
    return (x if x.ndim else x[()]) if is_stored else to_value(x)


def _has_own_arithmetic(cls: type) -> bool:
    """Whether a subclass of ndarray computes anything in its own way."""
    own = {name for base in cls.__mro__[: cls.__mro__.index(np.ndarray)] for name in vars(base)}
    return any(hasattr(np.ndarray, name) and not hasattr(object, name) for name in own - _ONLY_STORAGE)


def foreign_error(x: object) -> UnsupportedError:
    if isinstance(x, np.ma.MaskedArray):
        kind, advice = "A masked array", "Use `a.filled(0)`, and np.where with its mask."
    elif isinstance(x, np.matrix):
        kind, advice = "An np.matrix", "Convert it with np.asarray, and write `@` for matrix products."
    else:
        kind, advice = (
            f"A {type(x).__name__}",
            "Convert it with np.asarray, once it holds the plain numbers that you mean.",
        )
    return UnsupportedError(
        f"{kind} cannot be combined with traced values (at {user_line()}), which would lose its own "
        f"arithmetic.\n{advice}"
    )


def _from_objects(x: Any) -> Value:
    """NumPy makes an object array of traced scalars, as in `np.array([a, b])`."""
    items = list(x.ravel())
    for item in items:
        if type(item).__name__ == "NAType":
            raise _missing_error()
        if _is_exact(item) or not isinstance(
            item, TracedArray | np.number | np.bool_ | int | float | complex
        ):
            what = "Python int beyond 64 bits" if isinstance(item, int) else type(item).__name__
            advice = (
                "Convert it with float(n), or np.array(numbers, dtype=float)."
                if isinstance(item, numbers.Number)
                else "Convert it to a NumPy array of numbers first."
            )
            error = UnsupportedError if isinstance(item, numbers.Number) else FunctransTypeError
            raise error(
                f"A {what} cannot be traced, or combined with traced values here (at {user_line()}).\n{advice}"
            )
    flat = to_value(items)
    if flat.ndim != 1:
        raise FunctransValueError(
            f"An object array of arrays is not an array of numbers (at {user_line()}). Use np.stack."
        )
    return ops.reshape(flat, x.shape)


def asarray(x: Array) -> Array:
    """`x` with the attributes and methods of an array. A handle stays itself, and a constant stays plain."""
    if type(x) is TracedArray:
        return wrap(read(x)) if x._weak else x
    value = stored_value(x)
    return wrap(value) if isinstance(value, Tracer) else np.asarray(value)


def without_derivative(x: Array) -> Array:
    """`x`, for a test whose outcome at a tie is meant, so that no neighbouring point is asked."""
    return asarray(ops.stop_gradient(read(x))) if type(x) is TracedArray else x


def as_handle(x: Array) -> TracedArray:
    """`x` as a handle even if it is a constant, so that it can be indexed by traced values. It is not copied."""
    return x if type(x) is TracedArray else TracedArray(stored_value(x))


def kind_of(x: Array) -> Any:
    """How `x` takes part in promotion: its dtype, or a Python type if it is weak."""
    if type(x) is TracedArray:
        dtype = x._type.dtype
        return _WEAK_BY_KIND.get(dtype.kind, dtype) if x._weak else FLOAT32 if is_bfloat16(dtype) else dtype
    return WEAK_KINDS[type(x)] if type(x) in WEAK_KINDS else to_value(x).dtype


def _in_range(x: TracedArray, dtype: DType) -> Array:
    """A traced Python int that `dtype` may not hold. If it does not, this is its value, for NumPy to judge."""
    value, bounds = read(x), np.iinfo(dtype)
    fits = (value >= bounds.min) & (value <= min(bounds.max, np.iinfo(value.dtype).max))
    if isinstance(fits, Tracer) and not fits.is_known():
        message = f"A Python integer is out of bounds for {dtype} (at {user_line()}).\nUse a wider dtype."
        require_p(fits, error=FunctransOverflowError, message=message)
        return x
    return x if concretize(fits) else int(concretize(value))


def as_python_ints(items: Sequence[Array]) -> Sequence[Array]:
    """The operands, with the value of any traced Python int that their common dtype cannot hold."""
    if not any(map(_is_traced_int, items)):
        return items
    dtype = result_type(*items)
    if dtype.kind not in "iu" or dtype == INDEX:
        return items
    return [_in_range(x, dtype) if _is_traced_int(x) else x for x in items]


def _is_traced_int(x: Array) -> bool:
    return type(x) is TracedArray and x._weak and x._type.dtype.kind == "i"


def operands_of(items: Sequence[Array], *, exact: bool = False) -> tuple[list[Value], tuple[Any, ...]]:
    """The values, where Python numbers stay as they are, and how each takes part in promotion.

    A comparison is `exact`: it would notice the rounding of a Fraction.
    """
    values, kinds = [], []
    for x in as_python_ints(items if exact else with_floats(items)):
        value = x if type(x) in WEAK_KINDS else to_value(x)
        values.append(value)
        kinds.append(kind_of(x) if value is x or type(x) is TracedArray else value.dtype)
    return values, tuple(kinds)


def result_type(*items: Array) -> DType:
    return common_dtype([kind_of(x) for x in items])


def promote(items: Sequence[Array]) -> list[Value]:
    """The values, converted to their common dtype."""
    values, kinds = operands_of(items)
    if (
        values
        and not isinstance(kinds[0], type)
        and all(kind is kinds[0] for kind in kinds)
        and kinds[0].kind != "b"
    ):
        return values
    dtype = common_dtype(tuple(dict.fromkeys(kinds)))
    return [dtype.type(x) if type(x) in WEAK_KINDS else ops.convert(x, dtype) for x in values]


def cast(x: Array, dtype: DType, casting: Any = "unsafe") -> Value:
    """The value of `x` in `dtype`, as for an assignment."""
    if type(x) is TracedArray and x._type.dtype is dtype and not x._weak:
        return read(x)
    if dtype.kind in "iu" and dtype != INDEX and _is_traced_int(x):
        x = _in_range(x, dtype)
    kind = kind_of(x) if type(x) in WEAK_KINDS or type(x) is TracedArray else None
    value = x if type(x) in WEAK_KINDS else to_value(_rounded(x) if kind is None and is_inexact(dtype) else x)
    source = common_dtype([kind, dtype]) if isinstance(kind, type) else kind or value.dtype
    if casting != "unsafe" and not np.can_cast(source, FLOAT32 if is_bfloat16(dtype) else dtype, casting):
        raise FunctransTypeError(
            f"Cannot cast {source} to {dtype} by the rule {casting!r} (at {user_line()}).\n"
            "Give the destination a wider dtype, or convert with astype."
        )
    if type(x) in WEAK_KINDS:
        return np.array(x, dtype)[()]
    if value.dtype.kind == "c" and dtype.kind not in "cb":
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=user_frame()[1])
    return ops.convert(value, dtype)


def copy_of(x: Array) -> Array:
    """A new array with the values of `x`."""
    return new_array(stored_value(x))
