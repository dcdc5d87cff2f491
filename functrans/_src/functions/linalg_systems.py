"""Linear systems, inverses, determinants and Cholesky factors."""

import math
import operator
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.axes import as_axes
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import asarray, to_value
from functrans._src.core import Value
from functrans._src.primitives.linalg import determinant, systems as linalg
from functrans._src.primitives.linalg.matrices import check_matrices, transposed
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError, FunctransValueError, LinAlgError

# The classes of NumPy's named results have no public home.
RESULTS: Any = np.linalg._linalg  # type: ignore[attr-defined,unused-ignore]


def lapack_values(*arrays: Array) -> list[Value]:
    """The values in the dtype that numpy.linalg gives them: integers count as float64."""
    values = [to_value(a) for a in arrays]
    if any(x.dtype == np.float16 for x in values):
        raise FunctransTypeError(
            f"numpy.linalg does not take float16 (at {user_line()}).\nConvert with `.astype(np.float32)`."
        )
    dtype = np.result_type(*[x.dtype if x.dtype.kind in "fc" else float for x in values])
    return [ops.convert(x, dtype) for x in values]


def matrices(a: Array, *, square: bool = False) -> Value:
    (value,) = lapack_values(a)
    check_matrices(value, square=square)
    return value


@implements(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    a, b = lapack_values(a, b)
    if b.ndim != 1:
        return wrap(linalg.solve(a, b))
    x = linalg.solve(a, ops.reshape(b, (*b.shape, 1)))
    return wrap(ops.reshape(x, x.shape[:-1]))


@implements(np.linalg.inv)
def inv(a: Array) -> Array:
    return wrap(linalg.inverse(matrices(a, square=True), strong=False))


@implements(np.linalg.det)
def det(a: Array) -> Array:
    return wrap(determinant.det(matrices(a, square=True)))


@implements(np.linalg.slogdet)
def slogdet(a: Array) -> Any:
    return RESULTS.SlogdetResult(*map(wrap, determinant.slogdet(matrices(a, square=True))))


@implements(np.linalg.cholesky)
def cholesky(a: Array, /, *, upper: bool = False) -> Array:
    x = matrices(a, square=True)
    return wrap(transposed(linalg.cholesky(transposed(x))) if upper else linalg.cholesky(x))


@implements(np.linalg.matrix_power)
def matrix_power(a: Array, n: Any) -> Array:
    a, exponent = asarray(a), operator.index(n)
    check_matrices(a, square=True)
    if exponent == 0:
        return wrap(ops.broadcast(np.eye(a.shape[-1], dtype=a.dtype), a.shape))
    result = base = inv(a) if exponent < 0 else a
    for bit in bin(abs(exponent))[3:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@implements(np.linalg.tensorinv)
def tensorinv(a: Array, ind: Any = 2) -> Array:
    x, split = to_value(a), operator.index(ind)
    if split <= 0:
        raise FunctransValueError(f"tensorinv needs a positive `ind`, not {split} (at {user_line()}).")
    rows, columns = x.shape[:split], x.shape[split:]
    inverted = inv(ops.reshape(x, (math.prod(rows), math.prod(columns))))
    return wrap(ops.reshape(to_value(inverted), columns + rows))


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Array, b: Array, axes: Any = None) -> Array:
    a, b = lapack_values(a, b)
    if axes is not None:
        last = as_axes(axes, a.ndim)
        a = ops.transpose(a, [*[axis for axis in range(a.ndim) if axis not in last], *last])
    shape = a.shape[b.ndim - a.ndim :]
    n = math.prod(shape)
    if math.prod(a.shape) != n * n:
        raise LinAlgError(
            f"tensorsolve cannot make a square matrix of the shapes {a.shape} and {b.shape} (at {user_line()}): "
            "the axes of `a` that `b` lacks must have as many entries as the others."
        )
    x = linalg.solve(ops.reshape(a, (n, n)), ops.reshape(b, (math.prod(b.shape), 1)))
    return wrap(ops.reshape(x, shape))
