"""The type of a value: its shape and dtype."""

import math
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from functrans._src.usercode import user_line
from functrans.errors import FunctransValueError

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]
# A value that is not traced. A NumPy scalar counts as an array without axes.
Concrete: TypeAlias = NDArray[Any]

BOOL: DType = np.dtype(bool)
INDEX: DType = np.dtype(np.intp)
# Of a traced array. NumPy's arrays may have 64, but several of its routines fail or crash beyond 32.
MAX_DIMENSIONS = 32


class Shaped(Protocol):
    """A value or a type, where only the shape and dtype matter."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...


class ArrayType(NamedTuple):
    """Equal to the plain pair `(shape, dtype)`, so a cache can be probed without building one."""

    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype.name}[{','.join(map(str, self.shape))}]"


def dimensions_error(count: int) -> FunctransValueError:
    return FunctransValueError(
        f"A traced array can have at most {MAX_DIMENSIONS} dimensions, with those that vmap adds, but this one has "
        f"{count} (at {user_line()}).\nMerge some axes with reshape, or drop those of length 1 with np.squeeze."
    )


def is_bfloat16(dtype: DType) -> bool:
    """That of ml_dtypes. Values are stored and moved in it, and widened to float32 for any arithmetic."""
    return str(dtype.char) == "E"


def is_inexact(dtype: DType) -> bool:
    """Whether values of this dtype can have a derivative."""
    return dtype.kind in "fc" or is_bfloat16(dtype)


def real_dtype(dtype: DType) -> DType:
    """The dtype of the real part."""
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's broadcasting rule, several times faster than `np.broadcast_shapes`."""
    result = max(shapes, key=len, default=())
    for shape in shapes:
        if shape and shape != result:
            pairs = list(zip(result, (1,) * (len(result) - len(shape)) + shape, strict=True))
            if any(m != n and m != 1 and n != 1 for m, n in pairs):
                raise FunctransValueError(
                    f"Operands could not be broadcast together with shapes {' '.join(map(str, shapes))} "
                    f"(at {user_line()})."
                )
            result = tuple([n if m == 1 else m for m, n in pairs])
    return result


def contiguous_strides(shape: Shape) -> Shape:
    """The strides of a C-order array, in entries."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def reshaped_strides(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """The strides that show the same entries in `new_shape`, or None if that takes a copy."""
    if 0 in shape:
        return contiguous_strides(new_shape)
    runs: list[tuple[int, int]] = []  # (length, stride) of each stretch of evenly spaced entries
    for size, stride in zip(shape, strides, strict=True):
        if size > 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = (runs[-1][0] * size, stride)
        elif size > 1:
            runs.append((size, stride))
    result, length, stride = [], 1, 1
    for size in reversed(new_shape):
        if length == 1 and size > 1:
            length, stride = runs.pop()
        if length % size:
            return None
        result.append(stride)
        length, stride = length // size, stride * size
    return tuple(result[::-1])
