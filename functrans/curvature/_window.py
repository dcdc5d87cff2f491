"""One extreme eigenvector from a few stored vectors, in about as few products as Lanczos with a whole basis.

Restarts slow Lanczos down, so the three-term recurrence runs on, as in eigCG (Stathopoulos and Orginos, 2010). The part
of the final Ritz vector that lies in the first k Lanczos vectors is a multiple of Q (θ − T)⁻¹ eₖ, for the final Ritz
value θ. That is a smooth function of θ, so a few combinations of those vectors serve for every θ that is still likely.
"""

from typing import NamedTuple

import numpy as np

from functrans.curvature._lanczos import Recurrence
from functrans.curvature._vectors import Array, combined, norm, recombine

# How far the Ritz value may yet move, as fractions of its residual.
_MOVES = np.logspace(-4, 0, 20)


class Ritz(NamedTuple):
    value: float
    vector: Array
    residual: float
    share: float  # its component on the start


class Window:
    """A recurrence from the first of `rows`, which then hold those combinations. `side` is 1 for the top, else -1."""

    def __init__(self, rows: Array, side: int, eps: float, scale: float) -> None:
        self.rows, self.side, self.run = rows, side, Recurrence(rows[0], eps, scale)
        self._mixes: Array = np.zeros(
            (0, 0)
        )  # a column for each row in use, with its weights on the Lanczos vectors

    def advance(self, image: Array) -> tuple[float, float]:
        """Take in the product with `run.vector`. Returns the Ritz value and its residual."""
        if self._mixes.shape[1] == len(self.rows):
            self._compress()
        self.rows[self._mixes.shape[1]] = self.run.vector
        self._mixes = np.pad(self._mixes, (0, 1))
        self._mixes[-1, -1] = 1
        self.run.advance(image)
        self._values, self._vectors, residuals = self.run.ritz()
        self.run.scale = max(self.run.scale, float(abs(self._values).max()))
        end = -1 if self.side > 0 else 0
        self._value, self._residual = float(self._values[end]), float(residuals[end])
        return self._value, self._residual

    def _compress(self) -> None:
        gaps = abs(self._value - self._values)[:, None] / self._residual + _MOVES
        likely = self._vectors @ (self._vectors[-1][:, None] / gaps)
        likely /= np.linalg.norm(likely, axis=0)
        kept = np.linalg.svd(self._mixes.T @ likely)[0][
            :, : max(len(self.rows) - 2, min(len(self.rows) - 1, 5))
        ]
        recombine(self.rows, kept.T)
        self._mixes = self._mixes @ kept

    def best(self) -> Ritz:
        """The combination with the least residual."""
        turned = self._vectors.T @ self._mixes
        shifted = (self._values - self._value)[:, None] * turned
        _, sizes, right = np.linalg.svd(np.vstack([shifted, self.run.betas[-1] * self._mixes[-1]]))
        vector = combined(right[-1], self.rows[: len(right)])
        vector /= norm(vector)
        return Ritz(
            float((turned @ right[-1]) ** 2 @ self._values), vector, sizes[-1], self._mixes[0] @ right[-1]
        )
