"""Hypothesis strategies for generic operands. Hypothesis picks the shapes, and a seeded generator the values."""

import numpy as np
from hypothesis import strategies as st

EVERY_DTYPE = ("float32", "float16", "complex128", "complex64", "int64", "int8", "uint8", "bool")

generators = st.integers(0, 2**16).map(np.random.default_rng)


def shapes(min_rank=0, max_rank=3, min_side=0):
    sides = st.sampled_from([side for side in (3, 2, 1, 5, 4, 0) if side >= min_side])
    return st.lists(sides, min_size=min_rank, max_size=max_rank).map(tuple)


@st.composite
def broadcastable(draw, shape):
    """A shape that broadcasts to `shape`."""
    kept = shape[draw(st.integers(0, len(shape))) :]
    return tuple(1 if draw(st.integers(0, 3)) == 3 else side for side in kept)


def values(rng, shape, kind="f", low=-2.0, high=2.0):
    """An array, or a scalar if there are no axes, of float64, complex128, int64 or bool."""
    if kind == "b":
        return np.asarray(rng.random(shape) < 0.5)[()]
    if kind == "i":
        return np.asarray(rng.integers(int(low), int(high) + 1, shape))[()]
    real = np.asarray(rng.uniform(low, high, shape))
    if kind == "c":  # away from the axes, where the branch cuts are
        return np.asarray(real + 1j * rng.uniform(0.2, 0.8, shape) * rng.choice([-1, 1], shape))[()]
    return real[()]
