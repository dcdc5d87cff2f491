"""A Lanczos decomposition of bounded size, which can be restarted and can take in new directions."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from functrans.curvature._common import growth_that_excludes, norm, refuse_asymmetry
from functrans.curvature._operator_layout import Array

# Rows are recombined in place this many columns at a time, which stay in the cache.
_CHUNK = 2048


def orthogonalise(vector: Array, rows: Array) -> tuple[Array, float]:
    """Remove the orthonormal `rows` from `vector` in place. Returns the coefficients and the norm left.

    A pass that cancels much of the vector leaves rounding along the rows, and is repeated. A vector that
    keeps shrinking lies in their span, and its norm is given as 0.
    """
    total, before = np.zeros(len(rows)), norm(vector)
    for _ in range(3):
        coefficients = rows @ vector
        vector -= coefficients @ rows
        total += coefficients
        after = norm(vector)
        if after > 0.7 * before:
            return total, after
        before = after
    return total, 0.0


def recombine(rows: Array, weights: Array) -> None:
    """Overwrite the first of `rows` with `weights @ rows`, without a second copy of them."""
    weights = weights.astype(rows.dtype)
    for start in range(0, rows.shape[1], _CHUNK):
        chunk = rows[:, start : start + _CHUNK]
        chunk[: len(weights)] = weights @ chunk


class Decomposition:
    """H V = V T + Q B, where the basis V and the frontier Q are orthonormal together.

    H has been applied to V and not yet to Q, so a Ritz pair (θ, V s) of T has the residual ‖B s‖. With one
    vector in Q this is Lanczos's relation. `rows` holds V and then Q, one contiguous vector to a row, so that
    a pass of Gram-Schmidt is two calls of BLAS. `projected` holds T and B in the same order.
    """

    def __init__(
        self, product: Callable[[Array], Array], rows: Array, eps: float, rng: np.random.Generator
    ) -> None:
        self.product, self.rows, self.eps, self.rng = product, rows, eps, rng
        self.projected = np.zeros((len(rows), len(rows)))
        self.known = 0  # the vectors in V
        self.used = 0  # those in V and Q
        self.scale = 0.0  # a lower bound of ‖H‖
        self.noise = 0.0  # the largest error of a product, judged by the symmetry of T

    @property
    def coupling(self) -> Array:
        """B."""
        return self.projected[self.known : self.used, : self.known]

    def random_vector(self) -> Array:
        return self.rng.standard_normal((self.rows.shape[1],), dtype=self.rows.dtype)

    def add(self, vector: Array) -> Array:
        """Widen the frontier to hold `vector`, which is overwritten. Returns its coordinates there."""
        length = norm(vector)
        coefficients, left = orthogonalise(vector, self.rows[: self.used])
        if left > 10 * self.eps * length and self.used < len(self.rows):
            self.rows[self.used] = vector / left
            self.used += 1
            coefficients = np.append(coefficients, left)
        return coefficients[self.known :]

    def expand(self, direction: Array | None = None) -> None:
        """Take one product, with the frontier's first vector or with its combination `direction`."""
        at, used = self.known, self.used
        if direction is not None and used - at > 1:
            turn = np.linalg.qr(direction[:, None], mode="complete")[0].T
            recombine(self.rows[at:used], turn)
            self.coupling[:] = turn @ self.coupling
        vector, row = self.rows[at], self.projected[at]
        image = self.product(vector)
        self.scale = max(self.scale, norm(image))

        # With the large terms gone first, one pass over the whole basis is nearly always enough.
        first = int(np.argmax(row[: at + 1] != 0)) if row[:at].any() else at
        row[at] = vector @ image
        image -= row[first : at + 1].astype(image.dtype) @ self.rows[first : at + 1]
        corrections, left = orthogonalise(image, self.rows[:used])
        row[at] += corrections[at]
        self.projected[at + 1 : used, at] = corrections[at + 1 :]
        if at:
            asymmetry = norm(corrections[:at])
            refuse_asymmetry(asymmetry, self.scale, self.eps)
            self.noise = max(self.noise, asymmetry * math.sqrt(len(vector) / at))

        self.known += 1
        if left > self.eps * self.scale and used < len(self.rows):
            np.divide(image, left, out=self.rows[used])
            self.projected[used, at] = left
            self.used += 1

    def ritz(self) -> tuple[Array, Array]:
        """The eigenvalues of T, ascending, and its eigenvectors as columns."""
        values, vectors = np.linalg.eigh(self.projected[: self.known, : self.known], UPLO="L")
        self.scale = max(self.scale, -float(values[0]), float(values[-1]))
        return values, vectors

    def restart(self, values: Array, vectors: Array) -> None:
        """Shrink V to these Ritz pairs. The frontier stays, and so the relation still holds."""
        kept, width = len(values), self.used - self.known
        coupling = self.coupling @ vectors
        recombine(self.rows[: self.known], vectors.T)
        self.rows[kept : kept + width] = self.rows[self.known : self.used]
        self.known, self.used = kept, kept + width
        self.projected[:] = 0
        self.projected[:kept, :kept] = np.diag(values)
        self.coupling[:] = coupling

    def find_beyond(self, bound: float, side: int, feedback: Array, risk: float) -> Array | None:
        """A direction outside V that gives T one more eigenvalue beyond `bound`, or None if there is none.

        `side` is 1 for above and -1 for below. By Sylvester's law of inertia, H has as many eigenvalues beyond
        μ as T and the Schur complement S = P H P + Q F Qᵀ have together, where P projects V out, and the
        `feedback` F is B (μ − T)⁻¹ Bᵀ. So this runs Lanczos on S from a random vector, until a Ritz value
        passes μ, or the Lanczos polynomials at μ are so large that a wrong None has probability under `risk`.
        S lacks all that V has captured, so they grow fast.
        """
        basis, frontier = self.rows[: self.known], self.rows[self.known : self.used]
        feedback = feedback.astype(basis.dtype)
        vector = self.random_vector()
        length = orthogonalise(vector, basis)[1]
        if not length:
            return None
        vector /= length
        enough = growth_that_excludes(len(vector) - self.known, risk)
        previous, found = np.zeros_like(vector), vector.copy()
        beta, before, polynomial, growth = 0.0, 0.0, 1.0, 1.0
        while growth < enough:
            image = self.product(vector)
            self.scale = max(self.scale, norm(image))
            image += (feedback @ (frontier @ vector)) @ frontier
            image *= side
            alpha = float(vector @ image)
            image -= alpha * vector + beta * previous
            following = (side * bound - alpha) * polynomial - beta * before
            if following <= 0:
                # Σ pⱼ(μ) qⱼ has its Rayleigh quotient beyond μ once the polynomials change sign.
                return found
            beta = orthogonalise(image, basis)[1]
            if beta * math.sqrt(enough) <= following:
                break
            previous, vector = vector, image / beta
            before, polynomial = polynomial, following / beta
            found += polynomial * vector
            growth += polynomial**2
        return None
