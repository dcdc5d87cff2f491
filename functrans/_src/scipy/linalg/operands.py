"""How SciPy's linear algebra reads its arguments, and calling it on each member of a stack."""

from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import to_value
from functrans._src.array.validation import require
from functrans._src.core import Value
from functrans._src.ir import DType
from functrans._src.primitives.linalg.matrices import adjoint, check_matrices, hermitian_from_lower
from functrans.errors import FunctransValueError


def _lapack_dtype(dtype: DType) -> DType:
    return np.promote_types(dtype, np.float32) if dtype.kind in "fc" else np.dtype(float)


def operands(*arrays: Array, check_finite: bool) -> list[Value]:
    """The values, in one dtype that LAPACK has."""
    values = [to_value(a) for a in arrays]
    if check_finite:
        for x in values:
            require(ops.isfinite(x), "The array must not contain infs or NaNs")
    dtype = np.result_type(*[_lapack_dtype(x.dtype) for x in values])
    return [ops.convert(x, dtype) for x in values]


def square(a: Value) -> Value:
    """`a` as square matrices. A single number counts as one."""
    a = ops.reshape(a, (1, 1)) if a.ndim < 2 and a.size == 1 else a
    check_matrices(a, square=True)
    return a


def hermitian(a: Value, lower: bool) -> Value:
    """The Hermitian matrices that share one triangle with `a`."""
    return hermitian_from_lower(a if lower else adjoint(a))


def solution(solver: Callable[[Value], Value], b: Value) -> Array:
    """Apply a solver for matrices of right-hand sides to `b`, which may be one vector."""
    if b.ndim > 1:
        return wrap(solver(b))
    x = solver(ops.reshape(b, (b.size, 1)))
    return wrap(ops.reshape(x, x.shape[:-1]))


def common_stack(*matrices: Value) -> list[Value]:
    """The matrices, with their stack axes broadcast together."""
    stack = np.broadcast_shapes(*[x.shape[:-2] for x in matrices])
    return [ops.broadcast(x, (*stack, *x.shape[-2:])) for x in matrices]


def each(function: Callable[..., Any], *stacks: Any) -> Any:
    """`function` of each member of plain stacks. Its result has the type of its last argument."""
    result = np.empty(stacks[-1].shape, stacks[-1].dtype)
    for index in np.ndindex(result.shape[:-2]) if result.size else ():
        result[index] = function(*[x[index] for x in stacks])
    return result


def real_like(a: Any, result: Any, name: str) -> Any:
    """The plain `result` of the matrix function `name`, as a real matrix if `a` is one."""
    if a.dtype.kind == "c" or result.dtype.kind != "c":
        return result
    if np.abs(result.imag).max() > 100 * len(result) * np.finfo(a.dtype).eps * np.abs(result).max():
        raise FunctransValueError(
            f"This real matrix has a negative eigenvalue, so its {name} is complex, but the dtype of a "
            f"traced result cannot depend on values.\nWrite `{name}(a + 0j)`."
        )
    return result.real
