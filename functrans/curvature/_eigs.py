"""The eigenvalues at both ends of the spectrum, by thick-restart Lanczos."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from functrans.curvature._checks import count
from functrans.curvature._lanczos import Decomposition
from functrans.curvature._products import Products
from functrans.curvature._results import Eigenpairs
from functrans.curvature._vectors import Array, add_rows, combined, dot, norm
from functrans.curvature._window import Ritz, Window

Callback: TypeAlias = Callable[[Eigenpairs], object]

# A longer basis saves few products, and makes each one dearer to orthogonalise.
_BASIS = 64
_TINY = 12
# With a shorter basis than this, a lone value is first approached without restarts, for at most so many steps.
_SHORT, _WINDOW_STEPS = 16, 300
# The vectors beside the basis: those of a product, the result, and the search for missed values.
_BESIDE = 5
# The weight of a guess in a random start, whose other components are about 1.
_LEAN = 3


class Wanted(NamedTuple):
    top: int
    bottom: int
    tol: float
    max_products: int | None
    verify: bool


class Start(NamedTuple):
    """The vectors of an earlier result. With the mean of their `values`, if its search may go on from them."""

    vectors: list[Array]
    value: float | None = None


def eigs(
    matrix: Products, wanted: Wanted, start: Start, rng: np.random.Generator, callback: Callback | None
) -> tuple[Eigenpairs, str]:
    """The eigenpairs at both ends, to residuals of `tol`·‖H‖, and any shortfall."""
    with matrix.progress("eigs"):
        result, shortfall = _Search(matrix, wanted, rng, callback).run(start)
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
        self, matrix: Products, wanted: Wanted, rng: np.random.Generator, callback: Callback | None
    ) -> None:
        self.top, self.bottom, self.asked, budget, self.verifies = wanted
        self.matrix, self.size, self.wanted, self.callback = (
            matrix,
            matrix.size,
            self.top + self.bottom,
            callback,
        )
        self.tol = max(self.asked, 4 * matrix.eps)
        self.limit = (
            5000 + 200 * self.wanted if budget is None else count(budget, "max_products", self.wanted)
        )
        least = 3 * self.wanted + 4 if matrix.max_bytes is None else 2 * self.wanted + 3
        beside = _BESIDE + self.wanted - 1
        length = min(matrix.room(least + beside) - beside, _BASIS + 3 * self.wanted)
        rows = matrix.empty(min(length, self.size))
        self.space = Decomposition(self._product, rows, matrix.eps, rng)
        # Whether the start was random, or comes down from a random one. If known, its component on each basis vector.
        self.is_random, self.lean = False, 0
        self.weights: Array = np.zeros(0)

    def _product(self, vector: Array) -> Array:
        reserve = self.wanted if self._is_noisy() and self.limit >= 2 * self.wanted else 0
        if self.matrix.count >= self.limit - reserve and self.space.known >= self.wanted:
            raise _OutOfProducts
        return self.matrix.image(vector)

    def _is_noisy(self) -> bool:
        """Whether the error of the products is too near the tolerance to trust the recurrence's residuals."""
        space = self.space
        return self.tol < 1000 * space.eps or space.noise > 0.03 * self.tol * space.scale

    def run(self, start: Start) -> tuple[Eigenpairs, str]:
        """The result, and what it lacks."""
        space = self.space
        try:
            self._begin(start)
            if self.wanted == 1 and len(space.rows) < min(_SHORT, self.size):
                self._approach()
            self._converge()
            while self.verifies and (missed := self._find_missed()) is not None:
                self._make_room()
                space.expand(space.add(missed))
                del missed
                self._converge()
        except _OutOfProducts:
            return self._result(finished=False)
        return self._result(finished=True)

    def _begin(self, start: Start) -> None:
        """Choose the first vector.

        Guesses alone converge soonest, but may be blind to any eigenvector, and need a check at each end. An
        end of several values has one anyway. For a lone value it would cost more than the guess saves, so
        there the start stays random, and only leans towards the guesses. The sum of the Ritz vectors of an
        unfinished search on this same operator gives back their Krylov relation, and is as good as its start.
        """
        space, guesses = self.space, start.vectors
        if guesses and (start.value is not None or not self.verifies or 1 not in (self.top, self.bottom)):
            space.add(sum(guesses[1:], guesses[0].copy()))
        if space.used and start.value is not None:
            space.expand()
            self.is_random = abs(space.projected[0, 0] - start.value) <= 100 * space.eps * space.scale
        if not space.used:
            origin = space.random_vector()
            leans = [math.copysign(_LEAN, dot(guess, origin)) / (norm(guess) or 1) for guess in guesses]
            for lean, guess in zip(leans, guesses, strict=True):
                add_rows(origin, [lean], guess[None])
            self.is_random, self.weights = True, space.add(origin)
            self.lean = _LEAN * bool(guesses)

    def _approach(self) -> None:
        """Replace the first vector by a nearly converged one."""
        space = self.space
        if (steps := min(self.limit - self.matrix.count - 2, _WINDOW_STEPS)) < 2:
            return
        window = Window(space.rows, self.top - self.bottom, space.eps, space.scale)
        for _ in range(steps):
            value, residual = window.advance(self.matrix.image(window.run.vector))
            if residual <= 0.4 * self.tol * window.run.scale:
                break
            self.matrix.show(value=value, residual=residual)
            if self.callback is not None:
                self.callback(self._lone(window.best()))
        best, space.scale = window.best(), window.run.scale
        space.clear()
        space.add(best.vector)
        self.weights = self.weights * best.share

    def _lone(self, pair: Ritz) -> Eigenpairs:
        return self._so_far(np.array([pair.value]), [pair.vector], np.array([pair.residual]))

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
            self._report(lengths.max())
            self._make_room()
            space.expand(residuals[:, lengths.argmax()])
            # The eigenproblem of a long basis costs more than a few products too many.
            for _ in range(min(space.known // 50, len(space.rows) - space.used - 2)):
                if space.used == space.known + 1:
                    space.expand()

    def _report(self, residual: float) -> None:
        self.matrix.show(value=self.space.ritz()[0][self._positions()[0]], residual=residual)
        if self.callback is not None:
            self.callback(self._pairs())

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
        self.weights = self.weights @ vectors[: len(self.weights), kept]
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
        if not self.is_random:
            return float(values[-1]) + margin
        # A random start has a component of about 1 on each eigenvector. Far more means a crowd of equal
        # eigenvalues, beside which one a little further out adds too little to the residual to be noticed.
        if abs(last[: len(self.weights)] @ self.weights) > 4 + self.lean:
            return float(values[-1]) + 10 * margin
        # Otherwise only copies are missed, and a copy of the last value changes nothing.
        higher = values[values > values[-1] + margin]
        return float(0.9 * higher[-1] + 0.1 * values[-1]) if len(higher) else None

    def _pairs(self) -> Eigenpairs:
        space, positions = self.space, self._positions()
        values, weights = space.ritz()
        values, weights = values[positions], weights[:, positions]
        vectors = combined(weights.T, space.rows[: space.known])
        rounding = max(2 * space.eps * space.scale, space.noise if self._is_noisy() else 0)
        residuals = np.hypot.reduce(space.coupling @ weights, axis=0, initial=rounding)
        return self._so_far(values, list(vectors), residuals)

    def _so_far(self, values: Array, vectors: list[Array], residuals: Array) -> Eigenpairs:
        made, resumable = self.matrix.count, bool(self.is_random)
        return Eigenpairs(
            values.astype(self.matrix.dtype), vectors, residuals, False, made, self.top, resumable
        )

    def _residual(self, value: float, vector: Array) -> float:
        add_rows(image := self.matrix.image(vector), [-value], vector[None])
        return norm(image)

    def _result(self, finished: bool) -> tuple[Eigenpairs, str]:
        space, found = self.space, self._pairs()
        residuals, is_noisy = found.residuals, self._is_noisy()
        space.rows = np.empty((0, 0))
        # The residual of a lone vector has been measured already.
        if is_noisy and space.known > 1 and self.matrix.count + self.wanted <= self.limit:
            residuals = np.array(list(map(self._residual, found.values.tolist(), found.vectors)))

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
        found = replace(found, residuals=residuals, products=self.matrix.count)
        return replace(
            found, converged=not shortfall, resumable=found.resumable and bool(shortfall)
        ), shortfall
