"""Making sparse matrices from traced entries. SciPy lays out their numbers, and the entries follow those."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from functrans._src.array.handle import Array
from functrans._src.array.promotion import asarray, to_value
from functrans._src.array.validation import invalid
from functrans._src.core import concretize
from functrans._src.functions.calls import lowered
from functrans._src.scipy.namespace import provides, provides_class
from functrans._src.scipy.sparse.matrix import Sparse, is_sparse
from functrans.errors import unsupported


class _Numbering:
    """Gives each entry a number from 1 on, since SciPy may drop a 0."""

    def __init__(self) -> None:
        self._entries: list[Array] = []
        self._count = 1

    def __call__(self, x: Any) -> Any:
        if is_sparse(x):
            own = Sparse.of(x).tocsr()
            return own.kind((self(own.values), (own.rows, own.columns)), shape=own.shape)
        x = asarray(to_value(x))
        self._entries.append(x.reshape(-1))
        self._count += x.size
        return np.arange(self._count - x.size, self._count, dtype=float).reshape(x.shape)

    def filled(self, numbered: Any, dtype: Any = None) -> Sparse:
        own = Sparse.of(numbered)
        kept = np.flatnonzero(own.values)
        data = np.concatenate(self._entries)[own.values[kept].astype(int) - 1]
        return Sparse(
            data if dtype is None else data.astype(dtype),
            own.rows[kept],
            own.columns[kept],
            own.shape,
            own.kind,
        )


def _plain(indices: Array) -> Any:
    return concretize(to_value(indices))


def _build(kind: type, given: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> Sparse:
    number, format = _Numbering(), kind.__name__[:3]
    if type(given) is not tuple:
        if not is_sparse(given) and np.ndim(given) == 1 and issubclass(kind, sparse.sparray):
            raise unsupported("A sparse array with one axis", "Give it the shape (1, n).")
        own = Sparse.of(given)
        if shape is not None and tuple(shape) != own.shape:
            raise invalid(f"A matrix of shape {own.shape} cannot get the shape {shape}")
        own = own if dtype is None else own.astype(dtype)
    elif len(given) == 3:
        compressed = kind((number(given[0]), *map(_plain, given[1:])), shape=lowered(shape))
        own = number.filled(compressed, dtype)
        return Sparse(own.values, own.rows, own.columns, own.shape, kind, is_as_given=True)
    else:
        own = number.filled(
            sparse.coo_array((number(given[0]), tuple(map(_plain, given[1]))), lowered(shape)), dtype
        )
    return Sparse(own.values, own.rows, own.columns, own.shape, kind, type(given) is tuple).asformat(format)


for _name in [f"{format}_{family}" for format in ("coo", "csr", "csc") for family in ("array", "matrix")]:
    provides_class(getattr(sparse, _name), functools.partial(_build, getattr(sparse, _name)), None, "")


def _laying_out(theirs: Callable[..., Any], depth: int) -> Callable[..., Sparse]:
    """For a function that only moves the entries of its first argument, which is lists to this depth."""

    def function(given: Any, *args: Any, dtype: Any = None, **kwargs: Any) -> Sparse:
        number = _Numbering()

        def numbered(x: Any, depth: int) -> Any:
            if depth and isinstance(x, list | tuple):
                return [numbered(item, depth - 1) for item in x]
            return None if x is None else number(x)

        return number.filled(theirs(numbered(given, depth), *lowered(args), **lowered(kwargs)), dtype)

    return function


_DEPTHS = {"diags": 1, "diags_array": 1, "spdiags": 0, "hstack": 1, "vstack": 1, "block_diag": 1, "bmat": 2}
for _name, _depth in (_DEPTHS | {"block_array": 2, "tril": 0, "triu": 0}).items():
    if hasattr(sparse, _name):
        provides(sparse, _name)(_laying_out(getattr(sparse, _name), _depth))

provides(sparse, "issparse")(is_sparse)


@provides(sparse)
def kron(A: Any, B: Any, format: str | None = None) -> Sparse:
    a, b = Sparse.of(A), Sparse.of(B)
    rows, columns = (
        np.add.outer(x * n, y).ravel()
        for x, n, y in zip((a.rows, a.columns), b.shape, (b.rows, b.columns), strict=True)
    )
    is_array = any(is_sparse(x) and issubclass(y.kind, sparse.sparray) for x, y in ((A, a), (B, b)))
    kind = sparse.coo_array if is_array else sparse.coo_matrix
    data = (a.values[:, None] * b.values).reshape(-1)
    return Sparse(data, rows, columns, tuple(np.multiply(a.shape, b.shape)), kind).asformat(format or "coo")
