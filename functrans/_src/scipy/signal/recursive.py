"""Recursive filters: a convolution, and the solution of the triangular system that another convolution is."""

import functools
from collections.abc import Sequence

import numpy as np
import scipy.signal

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import to_value
from functrans._src.array.validation import invalid, require
from functrans._src.control.linear_solve import System, linear_solve
from functrans._src.core import Value
from functrans._src.ir import ArrayType, Concrete
from functrans._src.primitives.signal.convolution import convolve_p
from functrans._src.scipy.namespace import provides
from functrans._src.staging import stage


def _convolved(taps: Value, x: Value, length: int) -> Value:
    kernel, shape = ops.reshape(taps, (*[1] * (x.ndim - 1), taps.size)), (*x.shape[:-1], length)
    return convolve_p(x, kernel, start=(0,) * x.ndim, shape=shape, method="direct", strong=False)


@functools.lru_cache(maxsize=64)
def _system(taps: ArrayType, signal: ArrayType, is_adjoint: bool) -> System:
    """The adjoint runs backwards in time."""
    way = slice(None, None, -1 if is_adjoint else 1)

    def product(a: Value, y: Value) -> list[Value]:
        return [_convolved(ops.conj(a) if is_adjoint else a, y[..., way], y.shape[-1])[..., way]]

    def solve(constants: Sequence[Concrete], rows: Concrete) -> Concrete:
        a = constants[0].conj() if is_adjoint else constants[0]
        return np.asarray(scipy.signal.lfilter(np.ones(1, a.dtype), a, rows[..., way]))[..., way]

    return System(stage(product, [taps, signal]), solve, lambda: _system(taps, signal, not is_adjoint))


@provides(scipy.signal)
def lfilter(b: Array, a: Array, x: Array, axis: int = -1, zi: Array = None) -> Array:
    values = [to_value(v) for v in (b, a, x, *([] if zi is None else [zi]))]
    dtype = np.result_type(*[v.dtype if v.dtype.kind in "fc" else float for v in values])
    b, a, x, *start = (ops.convert(v, dtype) for v in values)
    if max(b.ndim, a.ndim) > 1 or not (x.ndim and x.size):
        raise invalid("lfilter needs vectors of coefficients, and a signal that is not empty")
    require(ops.reshape(a, (a.size,))[0] != 0, "The first coefficient of `a` cannot be 0")
    order, axis = max(a.size, b.size) - 1, axis % x.ndim
    b, a = (
        ops.concatenate([ops.reshape(v, (v.size,)), np.zeros(order + 1 - v.size, dtype)], 0) for v in (b, a)
    )
    b, a, x = b / a[0], a / a[0], ops.moveaxis(x, axis, x.ndim - 1)
    *lead, n = x.shape
    driven = _convolved(b, x, n + order)
    if start:
        state = ops.broadcast(ops.moveaxis(start[0], axis, x.ndim - 1), (*lead, order))
        driven = driven + ops.concatenate([state, ops.zeros(x.shape, dtype)], x.ndim - 1)
    y = linear_solve(
        driven[..., :n], a, system=_system(ArrayType(a.shape, dtype), ArrayType(x.shape, dtype), False)
    )
    results = [y, *[(driven - _convolved(a, y, n + order))[..., n:] for _ in start]]
    found = tuple([wrap(ops.moveaxis(v, x.ndim - 1, axis)) for v in results])
    return found if start else found[0]
