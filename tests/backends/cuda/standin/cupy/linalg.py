"""As in CuPy, a singular matrix gives inf or NaN, and no error."""

import numpy as np

from cupy._array import by_numpy


def _solve(a, b):
    singular = ~(np.linalg.slogdet(a).logabsdet > -np.inf)[..., None, None]
    return np.where(singular, np.nan, np.linalg.solve(np.where(singular, np.eye(a.shape[-1]), a), b))


solve = by_numpy(_solve)
inv = by_numpy(lambda a: _solve(a, np.eye(a.shape[-1])))
qr = by_numpy(np.linalg.qr)
slogdet = by_numpy(np.linalg.slogdet)
