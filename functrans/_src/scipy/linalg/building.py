"""Structured matrices."""

import numpy as np
import scipy.linalg

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import promote, to_value
from functrans._src.core import Value
from functrans._src.scipy.linalg.operands import common_stack
from functrans._src.scipy.namespace import provides
from functrans.errors import unsupported


def _vectors(name: str, *arrays: Array) -> list[Value]:
    values = promote([to_value(a) for a in arrays])
    if any(x.ndim > 1 for x in values):  # releases of SciPy differ in what that means
        raise unsupported(f"scipy.linalg.{name} of an array with several axes", "Use ravel, or vmap.")
    return [ops.reshape(x, (x.size,)) for x in values]


def _entries(parts: list[Value], positions: Array) -> Array:
    return wrap(ops.gather(ops.concatenate(parts, 0), [positions], [0]))


@provides(scipy.linalg)
def toeplitz(c: Array, r: Array = None) -> Array:
    c, r = _vectors("toeplitz", c, ops.conj(to_value(c)) if r is None else r)
    offsets = np.subtract.outer(np.arange(c.size), np.arange(r.size))
    return _entries([c, r], np.where(offsets >= 0, offsets, c.size - offsets))


@provides(scipy.linalg)
def hankel(c: Array, r: Array = None) -> Array:
    c, r = _vectors("hankel", c, ops.instantiate(None, to_value(c)) if r is None else r)
    return _entries([c, r[1:]], np.add.outer(np.arange(c.size), np.arange(r.size)))


@provides(scipy.linalg)
def circulant(c: Array) -> Array:
    (c,) = _vectors("circulant", c)
    return _entries([c], np.subtract.outer(np.arange(c.size), np.arange(c.size)) % max(c.size, 1))


@provides(scipy.linalg)
def block_diag(*arrs: Array) -> Array:
    values = promote([to_value(a) for a in arrs])
    blocks = common_stack(*[x if x.ndim > 1 else ops.reshape(x, (1, x.size)) for x in values])
    width, done, rows = sum(x.shape[-1] for x in blocks), 0, []
    for x in blocks:
        before, after = (ops.zeros((*x.shape[:-1], n), x.dtype) for n in (done, width - done - x.shape[-1]))
        rows.append(ops.concatenate([before, x, after], x.ndim - 1))
        done += x.shape[-1]
    return wrap(ops.concatenate(rows, rows[0].ndim - 2))
