"""The eigenvalues at both ends of the spectrum, by thick-restart Lanczos."""

import math

import numpy as np
from numpy.typing import NDArray

from functrans.curvature._checks import count
from functrans.curvature._lanczos import Decomposition
from functrans.curvature._products import Products
from functrans.curvature._results import Eigenpairs
from functrans.curvature._vectors import Array, norm, rows_that_fit

# A longer basis saves few products, and makes each one dearer to orthogonalise.
_BASIS = 64
_TINY = 12
# The weight of a guess in a random start, whose other components are about 1.
_LEAN = 3


def eigs(
    matrix: Products,
    top: int,
    bottom: int,
    guesses: list[Array],
    max_products: int | None,
    tol: float,
    rng: np.random.Generator,
) -> tuple[Eigenpairs, str]:
    """The `top` largest and `bottom` smallest eigenpairs, to residuals of `tol`·‖H‖, and any shortfall."""
    wanted = top + bottom
    limit = 5000 + 200 * wanted if max_products is None else count(max_products, "max_products", wanted)
    with matrix.progress("eigs"):
        result, shortfall = _Search(matrix, top, bottom, tol, limit, rng).run(guesses)
    return result, f"eigs did not converge in {result.products} products: {shortfall}" if shortfall else ""


class _OutOfProducts(Exception):
    pass


class _Search:
    """Lanczos with full reorthogonalisation and thick restarts (Wu and Simon, 2000), and a check.

    The Krylov space of one vector holds one vector of each eigenspace. So once the wanted Ritz pairs have
    converged, a second random vector looks for what the first could not see. A direction that it finds joins
    the decomposition, and the iteration goes on.
    """

    def __init__(
        self, matrix: Products, top: int, bottom: int, tol: float, limit: int, rng: np.random.Generator
    ) -> None:
        self.matrix, self.top, self.bottom, self.wanted = matrix, top, bottom, top + bottom
        self.asked, self.tol = tol, max(tol, 4 * matrix.eps)
        self.limit, self.size = limit, matrix.size
        length = max(min(_BASIS, rows_that_fit(self.size, matrix.dtype)), 20) + 3 * self.wanted
        rows = np.empty((min(length, self.size), self.size), matrix.dtype)
        self.space = Decomposition(self._product, rows, matrix.eps, rng)
        self.origin: Array | None = None  # the random part of the start, if it had one

    def _product(self, vector: Array) -> Array:
        reserve = self.wanted if self._is_noisy() and self.limit >= 2 * self.wanted else 0
        if self.matrix.count >= self.limit - reserve and self.space.known >= self.wanted:
            raise _OutOfProducts
        return self.matrix.image(vector)

    def _is_noisy(self) -> bool:
        """Whether the error of the products is too near the tolerance to trust the recurrence's residuals."""
        space = self.space
        return self.tol < 1000 * space.eps or space.noise > 0.03 * self.tol * space.scale

    def run(self, guesses: list[Array]) -> tuple[Eigenpairs, str]:
        """The result, and what it lacks."""
        space = self.space
        self._begin(guesses)
        try:
            self._converge()
            while (missed := self._find_missed()) is not None:
                self._make_room()
                space.expand(space.add(missed))
                self._converge()
        except _OutOfProducts:
            return self._result(finished=False)
        return self._result(finished=True)

    def _begin(self, guesses: list[Array]) -> None:
        """Choose the first vector.

        Guesses alone converge soonest, but may be blind to any eigenvector, and need a check at each end. An
        end of several values has one anyway. For a lone value it would cost more than the guess saves, so
        there the start stays random, and only leans towards the guesses.
        """
        space = self.space
        if guesses and 1 not in (self.top, self.bottom):
            space.add(np.sum(guesses, axis=0))
        if not space.used:
            self.origin = space.random_vector()
            start = self.origin.copy()
            for guess in guesses:
                start += math.copysign(_LEAN, guess @ self.origin) / (norm(guess) or 1) * guess
            space.add(start)

    def _positions(self) -> NDArray[np.intp]:
        """Where the wanted Ritz values stand among the ascending ones, largest first."""
        descending = np.arange(self.space.known)[::-1]
        return np.concatenate([descending[: self.top], descending[len(descending) - self.bottom :]])

    def _converge(self) -> None:
        space = self.space
        # A tiny operator is worth spanning whole, which leaves nothing to chance.
        while space.known < (self.size if self.size <= min(_TINY, self.limit // 2) else self.wanted):
            if space.known == space.used:
                space.add(space.random_vector())
            else:
                space.expand()
        while space.known < space.used:
            residuals = space.coupling @ space.ritz()[1][:, self._positions()]
            lengths = np.hypot.reduce(np.abs(residuals), axis=0)
            # Leave room for the rounding that the recurrence does not see.
            if lengths.max() <= (0.5 if self._is_noisy() else 0.95) * self.tol * space.scale:
                return
            self._make_room()
            space.expand(residuals[:, lengths.argmax()])
            # The eigenproblem of a long basis costs more than a few products too many.
            for _ in range(min(space.known // 50, len(space.rows) - space.used - 2)):
                if space.used == space.known + 1:
                    space.expand()

    def _make_room(self) -> None:
        """Restart if the basis is full, keeping the Ritz vectors that promise the fastest convergence.

        Each one kept, at either end, narrows the spectrum that the next cycle must damp, and shortens that
        cycle by a step. The residual falls like exp(−2·steps·√(gap / width)), so that exponent is maximised.
        """
        space = self.space
        if space.used + 2 <= len(space.rows) or len(space.rows) == self.size:
            return
        values, vectors = space.ritz()
        known = space.known
        spare = known - self.wanted
        low = self.bottom + np.arange(spare)[:, None]
        high = self.top + np.arange(spare)
        steps = known - low - high
        lowest, highest = values[low], values[known - 1 - high]
        open_ = np.hypot.reduce(np.abs(space.coupling @ vectors), axis=0) > 0.5 * self.tol * space.scale
        gap = np.full(steps.shape, space.scale)
        if open_[: self.bottom].any():
            gap = np.minimum(gap, lowest - values[self.bottom - 1])
        if open_[known - self.top :].any():
            gap = np.minimum(gap, values[known - self.top] - highest)
        width = np.maximum(highest - lowest, space.eps * space.scale)
        # The Ritz values in the middle say little of the spectrum, so a good part of them always goes.
        promise = np.where(steps >= max(2, 0.4 * spare), steps * np.sqrt(gap / width), -1)
        more_low, more_high = np.unravel_index(promise.argmax(), promise.shape)
        kept = np.r_[: self.bottom + more_low, known - self.top - more_high : known]
        space.restart(values[kept], vectors[:, kept])

    def _find_missed(self) -> Array | None:
        """A direction that leads to an eigenvalue which belongs in the answer, and is not in it."""
        space = self.space
        if space.known == self.size:
            return None
        values, vectors = space.ritz()
        positions = self._positions()
        # The wanted pairs count as exact, which keeps the poles of the feedback away from the bound.
        others = np.setdiff1d(np.arange(space.known), positions)
        coupling = space.coupling @ vectors[:, others]
        for side, end in ((1, positions[: self.top]), (-1, positions[self.top :][::-1])):
            bound = self._bound(side * values[end], vectors[:, end[-1]]) if len(end) else None
            if bound is not None:
                feedback = (coupling / (side * bound - values[others])) @ coupling.T
                missed = space.find_beyond(side * bound, side, feedback)
                if missed is not None:
                    return missed
        return None

    def _bound(self, values: Array, last: Array) -> float | None:
        """How far out a missed eigenvalue could be, for the descending `values` of one end, if anywhere."""
        space = self.space
        margin = max(self.tol * space.scale, float(np.finfo(space.rows.dtype).tiny))
        if self.origin is None:
            return float(values[-1]) + margin
        # A random start has a component of about 1 on each eigenvector. Far more means a crowd of equal
        # eigenvalues, beside which one a little further out adds too little to the residual to be noticed.
        if abs(last @ (space.rows[: space.known] @ self.origin)) > 4:
            return float(values[-1]) + 10 * margin
        # Otherwise only copies are missed, and a copy of the last value changes nothing.
        higher = values[values > values[-1] + margin]
        return float(0.9 * higher[-1] + 0.1 * values[-1]) if len(higher) else None

    def _result(self, finished: bool) -> tuple[Eigenpairs, str]:
        space, positions = self.space, self._positions()
        values, weights = space.ritz()
        values, weights = values[positions], weights[:, positions]
        vectors = weights.T.astype(space.rows.dtype) @ space.rows[: space.known]
        rounding = max(2 * space.eps * space.scale, space.noise if self._is_noisy() else 0)
        residuals = np.hypot.reduce(space.coupling @ weights, axis=0, initial=rounding)
        if self._is_noisy() and self.matrix.count + self.wanted <= self.limit:
            pairs = zip(values.tolist(), vectors, self.matrix.images(vectors), strict=True)
            residuals = np.array([norm(image - value * vector) for value, vector, image in pairs])

        shortfall = ""
        if residuals.max() > self.asked * space.scale:
            worst = residuals.max() / space.scale if space.scale else math.inf
            advice = (
                "The products are too inexact for that: raise tol"
                if finished
                else "Raise max_products or tol"
            )
            shortfall = f"a residual is {worst:.1e} of the norm, over tol={self.asked:.1e}.\n{advice}."
        elif not finished:
            shortfall = (
                "the residuals are small, but an eigenvalue may have been missed.\nRaise max_products."
            )
        values, made = values.astype(vectors.dtype), self.matrix.count
        return Eigenpairs(values, list(vectors), residuals, not shortfall, made, self.top), shortfall
