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
    """It has the `kind` of one of SciPy's classes. Entries in one place add up.

    Where SciPy would drop the entries that are 0, they stay here, since they have derivatives. So the storage is
    shown only if the user gave it.
    """

    __array_ufunc__ = None
    ndim = 2

    def __init__(
        self,
        data: Array,
        rows: Concrete,
        columns: Concrete,
        shape: Shape,
        kind: type,
        is_as_given: bool = False,
    ) -> None:
        self._is_as_given = is_as_given
        self.values, self.shape, self.kind = asarray(data), tuple(map(int, shape)), kind
        self.rows, self.columns = (np.asarray(x, INDEX) for x in (rows, columns))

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
        return [self.values]

    def __repr__(self) -> str:
        return f"<traced {self.kind.__name__} of shape {self.shape}, with {len(self.rows)} entries>"

    def __getattr__(self, name: str) -> Any:
        raise UnsupportedAttributeError(
            f"A traced sparse matrix has no `{name}`.\nUse toarray() for a dense one."
        )

    dtype = property(lambda self: self.values.dtype)
    data = property(
        lambda self: self._stored().values, lambda self, x: setattr(self._stored(), "values", asarray(x))
    )
    row = property(lambda self: self._stored().rows)
    col = property(lambda self: self._stored().columns)
    nnz = property(lambda self: len(self.row))
    format = property(lambda self: self.kind.__name__[:3])
    T = property(lambda self: self.transpose())
    indices = property(lambda self: self._stored()._compressed()[1])
    indptr = property(lambda self: self._stored()._compressed()[0])

    def _stored(self) -> "Sparse":
        if not self._is_as_given:
            raise unsupported(
                "Reading the storage of a computed sparse matrix",
                "Use toarray(), or make the matrix from (data, (row, col)).",
            )
        return self

    def _dense(self, x: Array) -> Array:
        if issubclass(self.kind, sparse.spmatrix) and np.ndim(x):
            raise unsupported(
                "An operation that gives np.matrix",
                f"Use {self.format}_array in place of {self.kind.__name__}.",
            )
        return x

    def _compressed(self) -> tuple[Concrete, Concrete]:
        axis = ["csr", "csc"].index(self.format)
        major, minor = (self.rows, self.columns)[:: 1 - 2 * axis]
        return np.searchsorted(major, np.arange(self.shape[axis] + 1)), minor

    def _with(self, data: Array) -> "Sparse":
        return Sparse(data, self.rows, self.columns, self.shape, self.kind, self._is_as_given)

    def asformat(self, format: str | None, copy: bool = False) -> "Sparse":
        """Except in `coo`, each place then has one entry, in the order of the format."""
        kind = getattr(sparse, (format or self.format) + self.kind.__name__[3:])
        if format == "coo":
            return Sparse(self.values.copy(), self.rows, self.columns, self.shape, kind, self._is_as_given)
        order: Any = "F" if kind.__name__[:3] == "csc" else "C"
        keys, places = np.unique(
            np.ravel_multi_index((self.rows, self.columns), self.shape, order=order), return_inverse=True
        )
        rows, columns = np.unravel_index(keys, self.shape, order)
        return Sparse(
            wrap(_summed(to_value(self.values), places, len(keys))),
            rows,
            columns,
            self.shape,
            kind,
            self._is_as_given,
        )

    def tocoo(self, copy: bool = False) -> "Sparse":
        return self.asformat("coo")

    def tocsr(self, copy: bool = False) -> "Sparse":
        return self.asformat("csr")

    def tocsc(self, copy: bool = False) -> "Sparse":
        return self.asformat("csc")

    def toarray(self) -> Array:
        entries = _summed(
            to_value(self.values), self.rows * self.shape[1] + self.columns, self.shape[0] * self.shape[1]
        )
        return wrap(ops.reshape(entries, self.shape))

    def copy(self) -> "Sparse":
        return self._with(self.values.copy())

    def astype(self, dtype: Any) -> "Sparse":
        return self._with(self.values.astype(dtype))

    def conj(self) -> "Sparse":
        return self._with(np.conj(self.values))

    conjugate = conj

    def transpose(self) -> "Sparse":
        format = {"csr": "csc", "csc": "csr"}.get(self.format, self.format)
        return Sparse(
            self.values,
            self.columns,
            self.rows,
            self.shape[::-1],
            getattr(sparse, format + self.kind.__name__[3:]),
        )

    def power(self, n: Array) -> "Sparse":
        own = (self if n > 0 else self._stored()).tocsr()
        return own._with(own.values**n)

    def diagonal(self, k: int = 0) -> Array:
        on = np.flatnonzero(self.columns - self.rows == k)
        length = max(0, min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0)))
        return wrap(_summed(to_value(self.values[on]), np.minimum(self.rows, self.columns)[on], length))

    def sum(self, axis: int | None = None) -> Array:
        if axis is None:
            return np.sum(self.values)
        sums = wrap(_summed(to_value(self.values), (self.columns, self.rows)[axis], self.shape[::-1][axis]))
        return self._dense(sums)

    def __getitem__(self, key: Any) -> Any:
        own = self.tocsr()
        numbers = own.kind((np.arange(1, len(own.rows) + 1), (own.rows, own.columns)), shape=own.shape)[key]
        if sparse.issparse(numbers):
            picked = Sparse.of(numbers)
            return picked._with(own.values[picked.values - 1]).asformat(
                "csc" if self.format == "csc" else "csr"
            )
        return self._dense(np.concatenate([np.zeros(1, own.dtype), own.values])[np.asarray(numbers)])

    def multiply(self, other: Any) -> "Sparse":
        if not is_sparse(other):
            other = asarray(other)
            return self._with(
                self.values
                * (np.broadcast_to(other, self.shape)[self.rows, self.columns] if other.ndim else other)
            )
        own, other = self.tocsr(), _of_shape(other, self.shape).tocsr()
        a, b = (x.rows * x.shape[1] + x.columns for x in (own, other))
        _, mine, theirs = np.intersect1d(a, b, assume_unique=True, return_indices=True)
        return Sparse(
            own.values[mine] * other.values[theirs], own.rows[mine], own.columns[mine], own.shape, own.kind
        )

    def dot(self, other: Any) -> Any:
        return operate("matmul", self, other)

    def __imul__(self, other: Any) -> Any:
        if is_sparse(other) or np.ndim(other):
            return NotImplemented
        self.values *= other
        return self

    def __itruediv__(self, other: Any) -> Any:
        return self.__imul__(1 / other)

    def __neg__(self) -> "Sparse":
        return self._with(-self.values)


def is_sparse(x: object) -> bool:
    return isinstance(x, Sparse) or bool(sparse.issparse(x))


def _of_shape(x: Any, shape: Shape) -> Sparse:
    if x.shape != shape:
        raise invalid(f"Sparse matrices of shapes {shape} and {x.shape} do not fit")
    return Sparse.of(x)


def _add(a: Sparse, b: Any) -> Any:
    if not is_sparse(b):
        if np.ndim(b):
            return a._dense(a.toarray() + b)
        if type(b) is not int or b:  # `sum` starts from 0
            raise unsupported("Adding a number to a sparse matrix", "Add it to toarray().")
        return a.copy()
    b = _of_shape(b, a.shape)
    data, rows, columns = (
        np.concatenate([getattr(a, name), getattr(b, name)]) for name in ("values", "rows", "columns")
    )
    return Sparse(data, rows, columns, a.shape, a.kind).asformat("csc" if a.format == "csc" else "csr")


def _matmul(a: Sparse, b: Any) -> Any:
    shape = b.shape if is_sparse(b) else np.shape(b)
    if len(shape) not in (1, 2) or shape[0] != a.shape[1]:
        raise invalid(f"A sparse matrix of shape {a.shape} cannot multiply an array of shape {shape}")
    if not is_sparse(b):
        return wrap(product(to_value(a.values), a.rows, a.columns, a.shape[0], to_value(b)))
    b = Sparse.of(b).tocsr()
    starts = b._compressed()[0]
    # Each entry of `a` meets those in one row of `b`.
    counts = np.diff(starts)[a.columns]
    left = np.repeat(np.arange(len(a.rows)), counts)
    right = np.arange(len(left)) + np.repeat(starts[a.columns] - (np.cumsum(counts) - counts), counts)
    terms = Sparse(
        a.values[left] * b.values[right], a.rows[left], b.columns[right], (a.shape[0], b.shape[1]), a.kind
    )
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
        return own._with(own.values / other)
    raise unsupported(f"The operator `{name}` with a sparse matrix")


def _method(name: str, order: int) -> Callable[..., Any]:
    return lambda *operands: operate(name, *operands[::order])


for _name in ("add", "sub", "mul", "truediv", "matmul"):
    setattr(Sparse, f"__{_name}__", _method(_name, 1))
    setattr(Sparse, f"__r{_name}__", _method(_name, -1))
