"""The functions of numpy.polynomial that NumPy dispatches. The lowest power is first."""

import numpy as np

from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array
from functrans._src.array.promotion import asarray
from functrans._src.functions.polynomials import as_coefficients
from functrans._src.usercode import user_line
from functrans.errors import FunctransValueError


def _in_first_axis(x: Array, c: Array, *, every_pair: bool) -> Array:
    """Σ c[i] xⁱ. With `every_pair`, the axes of `x` follow the other axes of `c`; else they broadcast."""
    c = c.reshape(c.shape + (1,) * np.ndim(x)) if every_pair else c
    total = c[-1] + x * 0
    for coefficient in c[-2::-1]:
        total = coefficient + total * x
    return total


def _series(c: Array) -> Array:
    c = as_coefficients(c)
    return c if c.dtype.kind in "fc" else c.astype(float)


@implements("polynomial.polynomial.polyval2d")
def polyval2d(x: Array, y: Array, c: Array) -> Array:
    x, y = asarray(x), asarray(y)
    if x.shape != y.shape:
        raise FunctransValueError(
            f"polyval2d needs x and y of one shape, not {x.shape} and {y.shape} (at {user_line()})."
        )
    return _in_first_axis(y, _series(_in_first_axis(x, _series(c), every_pair=True)), every_pair=False)


@implements("polynomial.polynomial.polygrid2d")
def polygrid2d(x: Array, y: Array, c: Array) -> Array:
    for points in (x, y):
        c = _in_first_axis(
            asarray(points) if isinstance(points, list | tuple) else points, _series(c), every_pair=True
        )
    return c
