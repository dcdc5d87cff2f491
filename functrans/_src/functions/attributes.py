"""The methods and attributes of ndarray that concern its memory and its device.

A traced array has no memory of its own. It answers as NumPy would if every root array were in C order.
"""

import importlib
import inspect
from typing import Any, NamedTuple, NoReturn

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.handle import (
    Array,
    TracedArray,
    array_type,
    base_of,
    export,
    holds_tracer,
    is_contiguous,
    is_scalar,
    is_writable,
    make_view,
    read,
    strides_of,
    wrap,
)
from functrans._src.array.validation import invalid
from functrans._src.core import Tracer, Value, concretize
from functrans._src.functions.positions import check_device
from functrans._src.ir import ArrayType, DType, Shape, real_dtype
from functrans.errors import ConcretizationError, unsupported

_FLAG_LETTERS = {
    "C": "c_contiguous",
    "F": "f_contiguous",
    "O": "owndata",
    "W": "writeable",
    "A": "aligned",
    "X": "writebackifcopy",
    "B": "behaved",
    "CA": "carray",
    "FA": "farray",
}


class Flags:
    """Stands in for the object that `ndarray.flags` gives. A flag can only be set to what it already is."""

    def __init__(self, array: TracedArray) -> None:
        c, f = (array.size <= 1 or is_contiguous(a) for a in (array, array.T))
        writeable = is_writable(array)
        vars(self).update(
            c_contiguous=c, contiguous=c, f_contiguous=f, fortran=f, fnc=f and not c, forc=f or c
        )
        vars(self).update(writeable=writeable, behaved=writeable, owndata=base_of(array) is None)
        vars(self).update(carray=writeable and c, farray=writeable and f and not c)
        vars(self).update(aligned=True, writebackifcopy=False)

    def __getitem__(self, key: str) -> bool:
        return bool(vars(self)[_FLAG_LETTERS.get(key, key.lower())])

    def __setitem__(self, key: str, value: Any) -> None:
        if self[key] != bool(value):
            raise unsupported(f"Changing `{key}` in ndarray.flags", "Leave the flag, or work on a copy.")

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __repr__(self) -> str:
        return "".join(f"  {name.upper()} : {self[name]}\n" for name in list(_FLAG_LETTERS.values())[:6])


def setflags(self: TracedArray, write: Any = None, align: Any = None, uic: Any = None) -> None:
    for name, value in (("writeable", write), ("aligned", align), ("writebackifcopy", uic)):
        if value is not None:
            Flags(self)[name] = value


def strides(self: TracedArray) -> Shape:
    in_entries = strides_of(self)
    if in_entries is None:
        raise unsupported("ndarray.strides of a read-only view", "Ask a copy for its strides.")
    return tuple([stride * self.dtype.itemsize for stride in in_entries])


def no_setter(name: str, advice: str) -> Any:
    def assign(self: TracedArray, value: Any) -> NoReturn:
        raise unsupported(f"Setting ndarray.{name}", advice)

    return assign


def _reinterpret(x: Value, dtype: DType) -> Value:
    """`x.view(dtype)`, between complex numbers and their parts, or between integers of one size."""
    if not isinstance(x, Tracer) and x.flags.c_contiguous:
        return x.view(dtype)
    if x.dtype.kind == "c":
        pairs = ops.stack([ops.real(x), ops.imag(x)], x.ndim)
        return ops.reshape(pairs, (*x.shape[:-1], 2 * x.shape[-1]))
    return ops.make_complex(x[..., ::2], x[..., 1::2]) if dtype.kind == "c" else ops.convert(x, dtype)


class Retyped(NamedTuple):
    """The step from a contiguous array to a view of it with another dtype."""

    shape: Shape
    dtype: DType

    def read(self, parent: Value) -> Value:
        return _reinterpret(parent, self.dtype)

    def write(self, parent: Value, value: Value) -> Value:
        return _reinterpret(value, parent.dtype)

    def rearrange(self, cells: Any) -> Any:
        """The same step for the float64 or complex128 labels that `np.shares_memory` follows."""
        return np.ascontiguousarray(cells).view(complex if self.dtype.kind == "c" else float)


def _viewed_shape(x: TracedArray, dtype: DType) -> Shape | None:
    """The shape of `x.view(dtype)`, if that depends on the numbers alone and not on their bits."""
    if x.dtype.kind in "biu" and dtype.kind in "iu" and x.dtype.itemsize == dtype.itemsize:
        return x.shape
    if x.ndim and x.dtype.kind == "c" and dtype == real_dtype(x.dtype):
        return (*x.shape[:-1], 2 * x.shape[-1])
    if x.ndim and dtype.kind == "c" and x.dtype == real_dtype(dtype):
        if x.shape[-1] % 2:
            raise invalid(f"A complex view needs a last axis of even length, but got shape {x.shape}")
        return (*x.shape[:-1], x.shape[-1] // 2)
    return None


def view(self: Array, dtype: Any = None, type: Any = None) -> Array:
    if inspect.isclass(dtype) and issubclass(dtype, np.ndarray):
        dtype, type = None, dtype
    dtype = self.dtype if dtype is None else np.dtype(dtype)
    if type in (None, np.ndarray) and dtype == self.dtype:
        return self if is_scalar(self) else self[...]
    shape = _viewed_shape(self, dtype) if type in (None, np.ndarray) and dtype.isnative else None
    if shape is not None and is_scalar(self):
        return wrap(_reinterpret(read(self), dtype))
    if shape is not None and is_contiguous(self):
        return make_view(self, Retyped(shape, dtype), ArrayType(shape, dtype))
    if not holds_tracer(self):
        return export(self).view(dtype, type or np.ndarray)
    raise unsupported(
        f"This ndarray.view of {array_type(self)}",
        "A contiguous array can be viewed as complex numbers or their parts, or as integers of the same size.",
    )


def tobytes(self: Array, order: Any = "C") -> bytes:
    try:
        return bytes(concretize(read(self.ravel(order))).tobytes())
    except ConcretizationError:
        raise unsupported("ndarray.tobytes", "Use it on stop_gradient(x), outside vmap and loops.") from None


def for_cupy_ufunc(self: TracedArray, ufunc: np.ufunc, *operands: object, **options: object) -> object:
    """CuPy takes a handle for an array, and calls its own ufunc, which then asks this."""
    return self.__array_ufunc__(
        getattr(np, ufunc.__name__.removeprefix("cupy_")), "__call__", *operands, **options
    )


def dlpack(self: TracedArray, **options: Any) -> Any:
    if holds_tracer(self):
        raise unsupported("ndarray.__dlpack__", "Give the other library's function a rule with custom_vjp.")
    return export(self).__dlpack__(**options)


def to_device(self: TracedArray, device: Any, /, *, stream: None = None) -> TracedArray:
    check_device(device)
    if stream is not None:
        raise invalid("The device 'cpu' has no streams")
    return self


def array_namespace(self: TracedArray, /, *, api_version: Any = None) -> Any:
    np.empty(0).__array_namespace__(api_version=api_version)  # NumPy knows which versions it has
    return importlib.import_module("functrans.numpy")


def delete_item(self: TracedArray, index: Any) -> NoReturn:
    raise invalid("The entries of an array cannot be deleted; np.delete gives a copy without them")
