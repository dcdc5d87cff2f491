"""Seeded arrays to call functions with."""

import inspect
import os

import numpy as np

DTYPES = [float, np.float32, np.float16, complex, np.complex64, int, np.int8, np.uint8, bool]
REAL_DTYPES = [dtype for dtype in DTYPES if np.dtype(dtype).kind != "c"]
OTHER_DTYPES = (np.float32, np.complex128, np.int8, bool)  # one of each kind, besides float64
KINDS = [float, complex]
SHAPES = {  # by the name of a parameter
    "s": (),
    "t": (),
    "x": (3,),
    "u": (4,),
    "v": (6,),
    "M": (3, 3),
    "A": (3, 4),
    "B": (3, 4),
    "E": (0, 3),
    "T": (2, 3, 4),
}


def normal(*shape, seed=0, dtype=float):
    """Seeded generic values."""
    real, imag = np.random.default_rng([seed, *shape]).normal(size=(2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def sample(*shape, dtype=float, seed=0):
    """Generic values. Integers are small, positive and often tied."""
    if np.dtype(dtype).kind in "fc":
        return normal(*shape, seed=seed, dtype=dtype)
    x = np.random.default_rng([seed, *shape]).integers(1, 6, shape)
    return np.asarray(x % 2 if dtype is bool else x).astype(dtype)


def arguments(f, dtype=float):
    """Generic arrays, chosen by the names of the parameters of `f`."""
    names = inspect.signature(f).parameters
    drawn = complex if np.dtype(dtype).kind == "c" else float
    arrays = [np.asarray(3 * normal(*SHAPES[name], seed=ord(name), dtype=drawn)) for name in names]
    return [(x > 0 if dtype is bool else x.astype(dtype))[()] for x in arrays]


def directions(likes, seed):
    """A generic tangent for each array."""
    return [normal(*np.shape(x), seed=seed + i, dtype=x.dtype)[()] for i, x in enumerate(likes)]


def orthogonal(n, seed=0, dtype=float):
    return np.linalg.qr(normal(n, n, seed=seed, dtype=dtype)).Q


def with_singular_values(m, n, values, dtype=float):
    k = len(values)
    return (orthogonal(m, 1, dtype)[:, :k] * values) @ orthogonal(n, 2, dtype)[:k]


def seeds(count, first=0):
    """For a fuzzer. FUNCTRANS_FUZZ sets their number, and FUNCTRANS_SEED is added to each."""
    first += int(os.environ.get("FUNCTRANS_SEED") or 0)
    return range(first, first + int(os.environ.get("FUNCTRANS_FUZZ") or count))
