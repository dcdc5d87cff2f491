"""Lanczos's iteration: its step, the three-term recurrence, and a decomposition that can be restarted."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from functrans.curvature._checks import refuse_asymmetry
from functrans.curvature._vectors import Array, add_rows, beside, dot, dots, norm, orthogonalise, recombine

# The chance that a `BoundTest` overlooks an eigenvalue that lies right at its bound. Further out it is far less.
_RISK = 1e-3
_NO_ROWS = np.empty((0, 0))


def _step(
    image: Array, vector: Array, couplings: ArrayLike, earlier: Array, basis: Array
) -> tuple[float, Array, float]:
    """Turn `image`, which is Hq for the `vector` q, into βq₊ = Hq − αq − couplings @ earlier, in place.

    Returns α, what had to be removed along the orthonormal rows of `basis` besides, and β. With the large terms
    gone first, one pass over the basis is nearly always enough.
    """
    add_rows(image, np.negative(couplings), earlier)
    alpha = dot(vector, image)
    add_rows(image, [-alpha], vector[None])
    return alpha, *orthogonalise(image, basis)


class Recurrence:
    """Lanczos on the last two vectors alone. The caller takes the products, so that runs can share them."""

    def __init__(self, start: Array, eps: float, scale: float = 0.0) -> None:
        self.vector, self.previous = start / norm(start), np.zeros_like(start)
        self.eps, self.scale = eps, scale  # the rounding of a product, and a lower bound of ‖H‖
        self.alphas: list[float] = []
        self.betas: list[float] = []

    def advance(self, image: Array, basis: Array = _NO_ROWS) -> tuple[float, float]:
        """α and β, from the product with `vector`, which is overwritten. The next is orthogonal to `basis`."""
        self.scale = max(self.scale, norm(image))
        if len(self.betas) == 1:
            # After a β near the rounding, the two vectors are far from orthogonal.
            mirrored = self.betas[0] + self.alphas[0] * dot(self.vector, self.previous)
            refuse_asymmetry(dot(image, self.previous) - mirrored, self.scale, self.eps)
        alpha, _, beta = _step(image, self.vector, self.betas[-1:] or [0.0], self.previous[None], basis)
        self.alphas.append(alpha)
        self.betas.append(beta)
        self.previous, self.vector = self.vector, np.divide(image, beta or 1, out=image)
        return alpha, beta

    def ritz(self, steps: int | None = None) -> tuple[Array, Array, Array]:
        """The tridiagonal matrix's eigenvalues and eigenvectors after so many steps, and their Ritz residuals."""
        alphas, betas = self.alphas[:steps], self.betas[:steps]
        values, vectors = np.linalg.eigh(np.diag(alphas) + np.diag(betas[:-1], -1), UPLO="L")
        return values, vectors, betas[-1] * np.abs(vectors[-1])


class BoundTest:
    """Whether there is an eigenvalue above μ, by the polynomials pⱼ of a recurrence from a random vector.

    While no Ritz value is above μ, the start has at most 1/Σ pⱼ(μ)² of its weight there. A random unit
    vector has less than δ of its weight on a given direction with probability under √(2·size·δ/π).
    """

    def __init__(self, bound: float, size: int) -> None:
        self.bound, self.enough = bound, 2 * size / (math.pi * _RISK**2)
        self.polynomial, self.growth, self._carried = 1.0, 1.0, 0.0

    @property
    def is_open(self) -> bool:
        """Whether such an eigenvalue has not been ruled out."""
        return self.growth < self.enough

    def finds(self, alpha: float, beta: float) -> bool:
        """Take in one step. Returns whether a Ritz value has passed μ, which changes the polynomials' sign."""
        following = (self.bound - alpha) * self.polynomial - self._carried
        if following >= beta * math.sqrt(self.enough):
            self.growth = math.inf
        elif following > 0:
            self._carried, self.polynomial = beta * self.polynomial, following / beta
            self.growth += self.polynomial**2
        return following <= 0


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

    def clear(self) -> None:
        self.projected[:], self.known, self.used = 0, 0, 0

    def random_vector(self) -> Array:
        return beside(self.rng.standard_normal((self.rows.shape[1],), dtype=self.rows.dtype), self.rows)

    def add(self, vector: Array) -> Array:
        """Widen the frontier to hold `vector`, which is overwritten. Returns its coordinates there."""
        length = norm(vector)
        coefficients, left = orthogonalise(vector, self.rows[: self.used])
        if left > 10 * self.eps * length and self.used < len(self.rows):
            np.divide(vector, left, out=self.rows[self.used])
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

        first = int(np.argmax(row[:at] != 0)) if row[:at].any() else at
        alpha, corrections, left = _step(image, vector, row[first:at], self.rows[first:at], self.rows[:used])
        row[at] = alpha + corrections[at]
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
        for i in range(width):  # CuPy's copy between slices that overlap is undefined
            self.rows[kept + i] = self.rows[self.known + i]
        self.known, self.used = kept, kept + width
        self.projected[:] = 0
        self.projected[:kept, :kept] = np.diag(values)
        self.coupling[:] = coupling

    def find_beyond(self, bound: float, side: int, feedback: Array) -> Array | None:
        """A direction outside V that gives T one more eigenvalue beyond `bound`, or None if there is none.

        `side` is 1 for above and -1 for below. By Sylvester's law of inertia, H has as many eigenvalues beyond
        μ as T and the Schur complement S = P H P + Q F Qᵀ have together, where P projects V out, and the
        `feedback` F is B (μ − T)⁻¹ Bᵀ. So this runs Lanczos on S from a random vector, until a `BoundTest`
        decides. S lacks all that V has captured, so that comes soon.
        """
        basis, frontier = self.rows[: self.known], self.rows[self.known : self.used]
        found = self.random_vector()
        length = orthogonalise(found, basis)[1]
        if not length:
            return None
        found /= length
        run, test = Recurrence(found, self.eps, self.scale), BoundTest(side * bound, len(found) - self.known)
        while test.is_open:
            image = self.product(run.vector)
            self.scale = max(self.scale, norm(image))
            add_rows(image, feedback @ dots(frontier, run.vector), frontier)
            image *= side
            if test.finds(*run.advance(image, basis)):
                # Σ pⱼ(μ) qⱼ has its Rayleigh quotient beyond μ once the polynomials change sign.
                return found
            add_rows(found, [test.polynomial], run.vector[None])
        return None
