"""From the user's arrays to the values that a layer computes with, and back."""

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import stored_value
from functrans._src.core import Tracer, Value
from functrans._src.ir import DType, is_inexact
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError


def real_value(x: Array, function: str) -> Value:
    value = stored_value(x)
    if value.dtype.kind == "c":
        raise FunctransTypeError(
            f"nn.{function} needs real numbers, but got {value.dtype} (at {user_line()}).\n"
            "Apply it to np.real(x), np.imag(x) or np.abs(x)."
        )
    return value


def inexact(dtype: DType) -> DType:
    return dtype if is_inexact(dtype) else np.dtype(float)


def widened(x: Value) -> Value:
    """`x` in a floating dtype of at least 32 bits: float16 overflows at 65504, and has three digits."""
    return ops.convert(x, np.promote_types(inexact(x.dtype), np.float32))


def working_value(x: Array, function: str) -> tuple[Value, DType]:
    """A real argument in the dtype to compute in, and the dtype of the result."""
    value = real_value(x, function)
    return widened(value), inexact(value.dtype)


def finish(value: Value, dtype: DType) -> Array:
    """A newly computed value for the user. It stays plain if it depends on nothing traced."""
    value = ops.convert(value, dtype)
    return wrap(value) if isinstance(value, Tracer) else value[()]
