"""Sparse linear systems, by SuperLU or conjugate gradients. One factorisation serves a solve and its derivatives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import is_traced, to_value
from functrans._src.array.validation import invalid
from functrans._src.control.linear_solve import System, linear_solve
from functrans._src.core import BoundedCache, Value
from functrans._src.core.constants import same_bits
from functrans._src.ir import ArrayType, Concrete
from functrans._src.mirror.objects import StandIn
from functrans._src.mirror.table import ADOPTERS
from functrans._src.scipy.namespace import ALWAYS, call, provides
from functrans._src.scipy.sparse.matrix import Sparse, is_sparse, product
from functrans._src.staging import stage
from functrans.errors import unsupported

# From a plain matrix to `(columns, "N" or "H") -> solutions`.
Method = Callable[[Any], Callable[[Concrete, str], Concrete]]

# By the pattern and the method. Each keeps its last factors, which are many times the size of its entries.
_SYSTEMS: BoundedCache[tuple[object, ...], System] = BoundedCache(4, max_bytes=2**24)


def _system(a: Sparse, dtype: np.dtype[Any], method: Method) -> System:
    rows, columns, n = a.rows, a.columns, a.shape[0]
    last: list[tuple[Concrete, Callable[[Concrete, str], Concrete]]] = []

    def solve(way: str, constants: Sequence[Concrete], b: Concrete) -> Concrete:
        (data,) = constants
        try:
            if not (found := [solver for old, solver in last if same_bits(old, data)]):
                found = [method(sparse.csc_array((data, (rows, columns)), shape=(n, n)))]
                last[:] = [(data.copy(), found[0])]
        except RuntimeError:  # it is singular
            return np.full(b.shape, np.nan)
        return found[0](b.T, way).T

    types = [ArrayType(rows.shape, dtype), ArrayType((n,), dtype)]
    forward = stage(lambda data, x: [product(data, rows, columns, n, x)], types)
    backward = stage(lambda data, x: [product(ops.conj(data), columns, rows, n, x)], types)
    system: System = System(forward, functools.partial(solve, "N"), lambda: adjoint)
    adjoint = System(backward, functools.partial(solve, "H"), lambda: system)
    return system


def solve(a: Sparse, b: Value, method: Callable[..., Any] | None = None, **options: Any) -> Value:
    """For a vector or the columns of a matrix. A singular `a` gives NaN."""
    if a.shape[0] != a.shape[1] or b.ndim not in (1, 2) or b.shape[0] != a.shape[0]:
        raise invalid(f"A sparse system of shape {a.shape} cannot take a right-hand side of shape {b.shape}")
    dtype = np.result_type(a.dtype, b.dtype, np.float32)
    key = (
        a.rows.tobytes(),
        a.columns.tobytes(),
        a.shape,
        dtype,
        method,
        *[(name, x if np.isscalar(x) else id(x)) for name, x in options.items()],
    )
    system = _SYSTEMS.get(key) or _SYSTEMS.remember(
        key, _system(a, dtype, functools.partial(method or _factors, **options)), a.rows.size * dtype.itemsize
    )
    b, data = ops.convert(b, dtype), ops.convert(to_value(a.values), dtype)
    return linear_solve(b, data, system=system) if b.ndim == 1 else linear_solve(b.mT, data, system=system).mT


def _factors(matrix: Any, **options: Any) -> Any:
    return linalg.splu(matrix, **options).solve


@provides(linalg)
def spsolve(A: Any, b: Array, permc_spec: str | None = None, use_umfpack: bool = True) -> Array:
    if is_sparse(b) and b.shape[1] != 1:
        raise unsupported("spsolve with a sparse matrix on the right", "Pass b.toarray().")
    x = solve(Sparse.of(A), to_value(b.toarray() if is_sparse(b) else b), permc_spec=permc_spec)
    return wrap(x[:, 0] if x.shape[1:] == (1,) else x)


class Factors:
    """What `splu` gives. The matrix is factorised at the first solve."""

    def __init__(self, matrix: Any, options: dict[str, Any]) -> None:
        self._matrix, self._options, self.shape = Sparse.of(matrix).copy(), options, matrix.shape

    def solve(self, rhs: Array, trans: str = "N") -> Array:
        a = {"N": self._matrix, "T": self._matrix.T, "H": self._matrix.T.conj()}[trans]
        return wrap(solve(a, to_value(rhs), **self._options))


class _PlainFactors(StandIn):
    """SciPy's factors, with a solve that takes traced values too."""

    def solve(self, *args: Any, **kwargs: Any) -> Array:
        return call("SuperLU.solve", self._original.solve, self._traced, args, kwargs)

    def _traced(self, rhs: Array, trans: str = "N") -> Array:
        factors, b = self._original, to_value(rhs)
        dtype = factors.L.dtype
        if b.dtype.kind == "c" != dtype.kind:
            raise invalid("Real factors cannot solve for a complex right-hand side")
        b = ops.conj(b) if trans == "T" else b
        ways = ("N", "H") if trans == "N" else ("H", "N")
        blank = stage(
            lambda x: [x], [ArrayType(b.shape[:1], dtype)]
        )  # without constants, no product is asked for
        system: System = System(blank, lambda _, rows: factors.solve(rows.T, ways[0]).T, lambda: adjoint)
        adjoint = System(blank, lambda _, rows: factors.solve(rows.T, ways[1]).T, lambda: system)
        x = ops.moveaxis(
            linear_solve(ops.moveaxis(ops.convert(b, dtype), 0, b.ndim - 1), system=system), b.ndim - 1, 0
        )
        return wrap(ops.conj(x) if trans == "T" else x)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._original.__reduce_ex__(protocol)


ADOPTERS[linalg.SuperLU] = functools.partial(_PlainFactors, "SuperLU")


@provides(linalg)
def splu(A: Any, **options: Any) -> Any:
    return Factors(A, options) if is_traced(A) else _PlainFactors("SuperLU", linalg.splu(A, **options))


@provides(linalg)
def factorized(A: Any) -> Callable[[Array], Array]:
    return splu(A if is_traced(A) else A.astype(np.promote_types(A.dtype, np.float32))).solve  # type: ignore[no-any-return]


ALWAYS.update([linalg.splu, linalg.factorized])


def _conjugate_gradients(matrix: Any, **options: Any) -> Callable[[Concrete, str], Concrete]:
    def one(a: Any, b: Concrete) -> Concrete:
        x, failed = linalg.cg(a, b, **options) if np.isfinite(b).all() else (b, True)
        return np.asarray(x * (np.nan if failed else 1))

    return lambda columns, way: np.stack(
        [one(matrix if way == "N" else matrix.T.conj(), b) for b in columns.T], 1
    )


@provides(linalg, note="without `x0`, `atol` or `callback`; NaN if it does not converge")
def cg(
    A: Any, b: Array, *, rtol: float = 1e-5, maxiter: int | None = None, M: Any = None
) -> tuple[Array, Array]:
    if is_traced(M) or isinstance(A, linalg.LinearOperator):
        raise unsupported("cg with a LinearOperator or a traced preconditioner", "Use custom_root.")
    x = wrap(
        solve(Sparse.of(A), to_value(np.ravel(b)), _conjugate_gradients, rtol=rtol, maxiter=maxiter, M=M)
    )
    return x, np.any(np.isnan(x)).astype(int)
