"""The eigenvalues at both ends of the spectrum, by thick-restart Lanczos."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from functrans.curvature._common import (
    count,
    generator,
    multiply,
    norm,
    rows_that_fit,
    tolerance,
    warn_unconverged,
)
from functrans.curvature._lanczos import Decomposition
from functrans.curvature._operator_layout import Array
from functrans.curvature._progress import Bar
from functrans.curvature._results import Eigenpairs, StreamEigenpairs
from functrans.curvature._streaming import stream_eigs
from functrans.errors import FunctransTypeError, FunctransValueError

if TYPE_CHECKING:
    from functrans.curvature._operator import Operator

# A longer basis saves few products, and makes each one dearer to orthogonalise.
_BASIS = 64
_TINY = 12
# The weight of a guess in a random start, whose other components are about 1.
_LEAN = 3
# The chance that a check overlooks an eigenvalue that lies right at its bound. Further out it is far less.
_RISK = 1e-3


def eigs(
    operator: Operator,
    top: int | None = None,
    bottom: int = 0,
    *,
    tol: float = 1e-6,
    start: Any = None,
    max_products: int | None = None,
    burnin: int | None = None,
    seed: int = 0,
) -> Eigenpairs | StreamEigenpairs:
    """The `top` largest and `bottom` smallest eigenpairs, to residuals of `tol`·‖H‖."""
    size = operator.shape[0]
    bottom = count(bottom, "bottom", 0)
    top = int(not bottom) if top is None else count(top, "top", 0)
    if not top + bottom:
        raise FunctransValueError("eigs was asked for no eigenvalues.\nMake top or bottom at least 1.")
    if top + bottom > size:
        raise FunctransValueError(
            f"eigs was asked for {top + bottom} eigenvalues (top={top}, bottom={bottom}), "
            f"but an operator of size {size} has only {size}.\nAsk for fewer."
        )
    tol = tolerance(tol, 1e-6, 100 * operator._eps)
    rng, guesses = generator(seed), _guesses(operator, start, top, bottom)
    if operator._is_stream:
        return stream_eigs(operator, top, bottom, guesses, max_products, burnin, rng)
    if burnin is not None:
        raise FunctransValueError(
            "burnin is for a stream, and this operator is the same in every product.\n"
            "Leave burnin out, or give the batches as data.stream(iterator)."
        )
    wanted = top + bottom
    limit = 5000 + 200 * wanted if max_products is None else count(max_products, "max_products", wanted)
    with operator._progress(None, "eigs") as bar:
        result, shortfall = _Search(operator, top, bottom, tol, limit, rng, bar).run(guesses)
    if shortfall:
        warn_unconverged(f"eigs did not converge in {result.products} products: {shortfall}")
    return result


def _guesses(operator: Operator, start: Any, top: int, bottom: int) -> list[Array]:
    """The vectors of `start` that stand where values are wanted now, in descending order."""
    if start is None:
        return []
    if not isinstance(start, Eigenpairs | StreamEigenpairs):
        raise FunctransTypeError(
            f"start must be an earlier result of eigs, but is a {type(start).__name__}.\n"
            "Pass the whole result, as in H.eigs(start=earlier)."
        )
    vectors = [operator._flat(vector, "a vector of start") for vector in start.vectors]
    return vectors[: min(top, start.top)] + vectors[max(start.top, len(vectors) - bottom) :]


class _OutOfProducts(Exception):
    pass


class _Search:
    """Lanczos with full reorthogonalisation and thick restarts (Wu and Simon, 2000), and a check.

    The Krylov space of one vector holds one vector of each eigenspace. So once the wanted Ritz pairs have
    converged, a second random vector looks for what the first could not see. A direction that it finds joins
    the decomposition, and the iteration goes on.
    """

    def __init__(
        self,
        operator: Operator,
        top: int,
        bottom: int,
        tol: float,
        limit: int,
        rng: np.random.Generator,
        bar: Bar,
    ) -> None:
        self.operator, self.top, self.bottom, self.wanted = operator, top, bottom, top + bottom
        self.asked, self.tol = tol, max(tol, 4 * operator._eps)
        self.limit, self.products, self.bar = limit, 0, bar
        self.size = operator.shape[0]
        length = max(min(_BASIS, rows_that_fit(self.size, operator.dtype)), 20) + 3 * self.wanted
        rows = np.empty((min(length, self.size), self.size), operator.dtype)
        self.space = Decomposition(self._product, rows, operator._eps, rng)
        self.origin: Array | None = None  # the random part of the start, if it had one

    def _product(self, vector: Array) -> Array:
        reserve = self.wanted if self._is_noisy() and self.limit >= 2 * self.wanted else 0
        if self.products >= self.limit - reserve and self.space.known >= self.wanted:
            raise _OutOfProducts
        self.products += 1
        self.bar.update(1)
        return multiply(self.operator, vector)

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

    def _positions(self) -> Array:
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
                missed = space.find_beyond(side * bound, side, feedback, _RISK)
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
        if self._is_noisy() and self.products + self.wanted <= self.limit:
            images = self.operator._matmat(vectors.T).T
            self.products += self.wanted
            self.bar.update(self.wanted)
            pairs = zip(values.tolist(), vectors, images, strict=True)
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
        trees = [self.operator._tree(vector) for vector in vectors]
        dtype = self.operator.dtype
        result = Eigenpairs(values.astype(dtype), trees, residuals, not shortfall, self.products, self.top)
        return result, shortfall
