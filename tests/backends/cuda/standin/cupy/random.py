"""CuPy's global generator."""

import numpy as np

from cupy._array import asarray

_GENERATOR = np.random.default_rng(0)


def rand(*shape):
    return asarray(_GENERATOR.random(shape))
