"""A sparse matrix whose entries may be traced. Their places are plain, and SciPy works those out."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, Composite, wrap
from functrans._src.array.promotion import asarray, promote, to_value
from functrans._src.array.validation import invalid
from functrans._src.core import Value
from functrans._src.ir import INDEX, Concrete, Shape
from functrans.errors import UnsupportedAttributeError, unsupported


def _summed(parts: Value, places: Concrete, count: int) -> Value:
    return ops.scatter_add(ops.zeros((count, *parts.shape[1:]), parts.dtype), parts, [places], [0])


def product(data: Value, rows: Concrete, columns: Concrete, count: int, x: Value) -> Value:
    """With a vector, or with the columns of a matrix."""
    data, x = promote([data, x])
    return _summed(
        ops.multiply(data if x.ndim == 1 else data[:, None], ops.gather(x, [columns], [0])), rows, count
    )


class Sparse(Composite):
    """It has the `kind` of one of SciPy's classes. Entries in one place add up."""

    __array_ufunc__ = None
    ndim = 2

    def __init__(self, data: Array, rows: Concrete, columns: Concrete, shape: Shape, kind: type) -> None:
        self.data, self.shape, self.kind = asarray(data), tuple(map(int, shape)), kind
        self.row, self.col = (np.asarray(x, INDEX) for x in (rows, columns))

    @staticmethod
    def of(x: Any) -> "Sparse":
        """From a sparse matrix, or from a dense one with all its entries."""
        if isinstance(x, Sparse):
            return x
        if not sparse.issparse(x):
            x = np.atleast_2d(asarray(to_value(x)))
            row, col = np.indices(x.shape).reshape(2, -1)
            return Sparse(x.reshape(-1), row, col, x.shape, sparse.coo_array)
        if x.ndim != 2:
            raise unsupported(f"A sparse array with {x.ndim} axes")
        entries = x.tocoo()
        return Sparse(entries.data, entries.row, entries.col, x.shape, type(x))

    def parts(self) -> list[Array]:
        return [self.data]

    def __repr__(self) -> str:
        return f"<traced {self.kind.__name__} of shape {self.shape}, with {self.nnz} entries>"

    def __getattr__(self, name: str) -> Any:
        raise UnsupportedAttributeError(
            f"A traced sparse matrix has no `{name}`.\nUse toarray() for a dense one."
        )

    dtype = property(lambda self: self.data.dtype)
    nnz = property(lambda self: len(self.row))
    format = property(lambda self: self.kind.__name__[:3])
    T = property(lambda self: self.transpose())
    indices = property(lambda self: self._compressed()[1])
    indptr = property(lambda self: self._compressed()[0])

    def _compressed(self) -> tuple[Concrete, Concrete]:
        axis = ["csr", "csc"].index(self.format)
        major, minor = (self.row, self.col)[:: 1 - 2 * axis]
        return np.searchsorted(major, np.arange(self.shape[axis] + 1)), minor

    def _with(self, data: Array) -> "Sparse":
        return Sparse(data, self.row, self.col, self.shape, self.kind)

    def asformat(self, format: str | None, copy: bool = False) -> "Sparse":
        """Except in `coo`, each place then has one entry, in the order of the format."""
        kind = getattr(sparse, (format or self.format) + self.kind.__name__[3:])
        if format == "coo":
            return Sparse(self.data.copy(), self.row, self.col, self.shape, kind)
        order: Any = "F" if kind.__name__[:3] == "csc" else "C"
        keys, places = np.unique(
            np.ravel_multi_index((self.row, self.col), self.shape, order=order), return_inverse=True
        )
        rows, columns = np.unravel_index(keys, self.shape, order)
        return Sparse(wrap(_summed(to_value(self.data), places, len(keys))), rows, columns, self.shape, kind)

    def tocoo(self, copy: bool = False) -> "Sparse":
        return self.asformat("coo")

    def tocsr(self, copy: bool = False) -> "Sparse":
        return self.asformat("csr")

    def tocsc(self, copy: bool = False) -> "Sparse":
        return self.asformat("csc")

    def toarray(self) -> Array:
        entries = _summed(
            to_value(self.data), self.row * self.shape[1] + self.col, self.shape[0] * self.shape[1]
        )
        return wrap(ops.reshape(entries, self.shape))

    def copy(self) -> "Sparse":
        return self._with(self.data.copy())

    def astype(self, dtype: Any) -> "Sparse":
        return self._with(self.data.astype(dtype))

    def conj(self) -> "Sparse":
        return self._with(np.conj(self.data))

    conjugate = conj

    def transpose(self) -> "Sparse":
        format = {"csr": "csc", "csc": "csr"}.get(self.format, self.format)
        return Sparse(
            self.data, self.col, self.row, self.shape[::-1], getattr(sparse, format + self.kind.__name__[3:])
        )

    def power(self, n: Array) -> "Sparse":
        own = self.tocsr()
        return own._with(own.data**n)

    def diagonal(self, k: int = 0) -> Array:
        on = np.flatnonzero(self.col - self.row == k)
        length = max(0, min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0)))
        return wrap(_summed(to_value(self.data[on]), np.minimum(self.row, self.col)[on], length))

    def sum(self, axis: int | None = None) -> Array:
        if axis is None:
            return np.sum(self.data)
        sums = wrap(_summed(to_value(self.data), (self.col, self.row)[axis], self.shape[::-1][axis]))
        return np.expand_dims(sums, axis) if issubclass(self.kind, sparse.spmatrix) else sums

    def __getitem__(self, key: Any) -> Any:
        own = self.tocsr()
        numbers = own.kind((np.arange(1, own.nnz + 1), (own.row, own.col)), shape=own.shape)[key]
        if sparse.issparse(numbers):
            picked = Sparse.of(numbers)
            return picked._with(own.data[picked.data - 1]).asformat("csc" if self.format == "csc" else "csr")
        return np.concatenate([np.zeros(1, own.dtype), own.data])[np.asarray(numbers)]

    def multiply(self, other: Any) -> "Sparse":
        if not is_sparse(other):
            other = asarray(other)
            return self._with(
                self.data * (np.broadcast_to(other, self.shape)[self.row, self.col] if other.ndim else other)
            )
        own, other = self.tocsr(), _of_shape(other, self.shape).tocsr()
        a, b = (x.row * x.shape[1] + x.col for x in (own, other))
        _, mine, theirs = np.intersect1d(a, b, assume_unique=True, return_indices=True)
        return Sparse(own.data[mine] * other.data[theirs], own.row[mine], own.col[mine], own.shape, own.kind)

    def dot(self, other: Any) -> Any:
        return operate("matmul", self, other)

    def __neg__(self) -> "Sparse":
        return self._with(-self.data)


def is_sparse(x: object) -> bool:
    return isinstance(x, Sparse) or bool(sparse.issparse(x))


def _of_shape(x: Any, shape: Shape) -> Sparse:
    if x.shape != shape:
        raise invalid(f"Sparse matrices of shapes {shape} and {x.shape} do not fit")
    return Sparse.of(x)


def _add(a: Sparse, b: Any) -> Any:
    if not is_sparse(b):
        if np.ndim(b):
            return a.toarray() + b
        if type(b) is not int or b:  # `sum` starts from 0
            raise unsupported("Adding a number to a sparse matrix", "Add it to toarray().")
        return a.copy()
    b = _of_shape(b, a.shape)
    data, rows, columns = (
        np.concatenate([getattr(a, name), getattr(b, name)]) for name in ("data", "row", "col")
    )
    return Sparse(data, rows, columns, a.shape, a.kind).asformat("csc" if a.format == "csc" else "csr")


def _matmul(a: Sparse, b: Any) -> Any:
    shape = b.shape if is_sparse(b) else np.shape(b)
    if len(shape) not in (1, 2) or shape[0] != a.shape[1]:
        raise invalid(f"A sparse matrix of shape {a.shape} cannot multiply an array of shape {shape}")
    if not is_sparse(b):
        return wrap(product(to_value(a.data), a.row, a.col, a.shape[0], to_value(b)))
    b = Sparse.of(b).tocsr()
    # Each entry of `a` meets those in one row of `b`.
    counts = np.diff(b.indptr)[a.col]
    left = np.repeat(np.arange(a.nnz), counts)
    right = np.arange(len(left)) + np.repeat(b.indptr[a.col] - (np.cumsum(counts) - counts), counts)
    terms = Sparse(a.data[left] * b.data[right], a.row[left], b.col[right], (a.shape[0], b.shape[1]), a.kind)
    return terms.asformat("csc" if a.format == "csc" else "csr")


def operate(name: str, a: Any, b: Any) -> Any:
    """A Python operator, where one operand is sparse."""
    is_left = is_sparse(a)
    own, other = (Sparse.of(a), b) if is_left else (Sparse.of(b), a)
    if name in ("add", "sub"):
        other = other if is_sparse(other) or type(other) is int else asarray(other)
        return _add(own, other) if name == "add" else _add(own, -other) if is_left else _add(-own, other)
    is_number = not is_sparse(other) and not np.ndim(other)
    if name == "matmul" or (name == "mul" and not is_number and issubclass(own.kind, sparse.spmatrix)):
        return _matmul(own, other) if is_left else _matmul(own.T, np.transpose(other)).T
    if name == "mul":
        return own.multiply(other)
    if name == "truediv" and is_left and is_number:
        return own._with(own.data / other)
    raise unsupported(f"The operator `{name}` with a sparse matrix")


def _method(name: str, order: int) -> Callable[..., Any]:
    return lambda *operands: operate(name, *operands[::order])


for _name in ("add", "sub", "mul", "truediv", "matmul"):
    setattr(Sparse, f"__{_name}__", _method(_name, 1))
    setattr(Sparse, f"__r{_name}__", _method(_name, -1))
