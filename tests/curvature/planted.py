"""Dense matrices with a chosen spectrum, and an operator that counts its products."""

import numpy as np

from functrans import curvature


def with_spectrum(values, seed=0):
    """The same seed and size give the same eigenvectors."""
    basis = np.linalg.qr(np.random.default_rng(seed).normal(size=(len(values), len(values))))[0]
    matrix = (basis * values) @ basis.T
    return (matrix + matrix.T) / 2


class Counted(curvature.Operator):
    def __init__(self, matrix, dtype=np.float64):
        self.matrix, self.made = np.asarray(matrix, dtype), 0
        super().__init__(self.matvec, len(matrix), dtype)

    def matvec(self, v):
        self.made += 1
        return self.matrix @ v


def diagonal_operator(values):
    return curvature.Operator(lambda v: values * v, len(values))
