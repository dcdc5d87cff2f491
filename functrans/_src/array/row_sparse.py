"""The gradient of a table of which few rows were read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import asarray, is_traced, stored_value, to_value
from functrans._src.core import Tracer
from functrans._src.ir import Concrete, DType, Shape


class RowSparse:
    """An array that is zero outside some rows, as `grad(f, sparse_rows=...)` gives it. In a tree it is one leaf.

    It has unique, sorted `indices`, their rows in `values`, and `dense()`. Multiplying or dividing by a number keeps
    it sparse. Adding it to an array, and NumPy's functions, give dense results.
    """

    __module__ = "functrans"
    __array_priority__ = 1.0

    def __init__(self, rows: Array, parts: Array, shape: Shape) -> None:
        # A Program cannot know how many rows are distinct, so one may repeat, with zeros in its later parts.
        self._rows, self._parts, self.shape = rows, parts, shape

    @property
    def dtype(self) -> DType:
        """The dtype of the entries."""
        dtype: DType = self._parts.dtype
        return dtype

    @property
    def indices(self) -> Array:
        """The rows that are held, sorted, each once."""
        return self._rows[self._is_first()]

    @property
    def values(self) -> Array:
        """The entries of those rows."""
        return self._parts[self._is_first()]

    def _is_first(self) -> Array:
        return np.diff(self._rows, prepend=-1) > 0

    def dense(self) -> Array:
        """The whole array."""
        return self + np.zeros(self.shape, self.dtype)

    def astype(self, dtype: DTypeLike) -> "RowSparse":
        """The same rows in another dtype."""
        return RowSparse(self._rows, self._parts.astype(dtype), self.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Concrete:
        return np.asarray(self.dense(), dtype)

    def __add__(self, other: Array) -> Array:
        if isinstance(other, RowSparse) and other.shape == self.shape:
            return merged([self._rows, other._rows], [self._parts, other._parts], self.shape)
        if np.shape(other) != self.shape:
            return self.dense() + other
        dtype = np.result_type(self.dtype, asarray(other).dtype)
        table, parts = (ops.convert(stored_value(x), dtype) for x in (other, self._parts))
        total = ops.scatter_add(table, parts, [to_value(self._rows)], [0])
        return wrap(total) if isinstance(total, Tracer) else total

    def __mul__(self, other: Array) -> Array:
        return (
            self.dense() * other if np.ndim(other) else RowSparse(self._rows, self._parts * other, self.shape)
        )

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Array) -> Array:
        return self * (1 / other)

    def __neg__(self) -> "RowSparse":
        return RowSparse(self._rows, -self._parts, self.shape)

    def __sub__(self, other: Array) -> Array:
        return self + -other

    def __rsub__(self, other: Array) -> Array:
        return -self + other

    def __repr__(self) -> str:
        return f"RowSparse(shape={self.shape}, rows={self._rows!r}, values={self._parts!r})"


def merged(rows: Sequence[Array], parts: Sequence[Array], shape: Shape) -> RowSparse:
    """The sum of parts that lie in these rows."""
    all_rows, all_parts = np.concatenate(rows), stored_value(np.concatenate(parts))
    kept = np.sort(all_rows) if is_traced(all_rows) else np.unique(all_rows)
    terms = to_value(wrap(all_parts))
    sums = ops.zeros((len(kept), *shape[1:]), terms.dtype)
    sums = ops.scatter_add(sums, terms, [to_value(np.searchsorted(kept, all_rows))], [0])
    sums = ops.convert(sums, parts[0].dtype)
    return RowSparse(asarray(kept), wrap(sums) if isinstance(sums, Tracer) else sums, shape)


def stored_parts(x: RowSparse) -> Array:
    """An array with the same nonzero entries, and a shape that does not depend on values."""
    return x._parts


class Opened(NamedTuple):
    """A RowSparse as a container, so that its arrays can be results of a Program. It is rebuilt as a RowSparse."""

    whole: RowSparse


tree.register(
    Opened,
    lambda x: ((x.whole._rows, x.whole._parts), x.whole.shape),
    lambda shape, arrays: RowSparse(arrays[0], arrays[1], shape),
)
