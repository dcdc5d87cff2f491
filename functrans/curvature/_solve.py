"""Damped solves by MINRES (Paige and Saunders, 1975), which needs symmetry but not definiteness.

H + cI has the same Krylov space for every c, so one Lanczos recurrence serves all dampings.
"""

import math
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from functrans._src.core.device import on_host
from functrans._src.tree.subclasses import refuse_masked
from functrans.curvature._checks import count, real_array, tolerance
from functrans.curvature._lanczos import Recurrence
from functrans.curvature._products import Products, refuse_beyond_memory
from functrans.curvature._vectors import Array, add_rows, dot, library, norm, recombine
from functrans.errors import FunctransValueError

Dampings: TypeAlias = Sequence[float] | Array
Scaling: TypeAlias = Callable[[Array], Array]
T = TypeVar("T")
# A computation that yields each vector whose product it needs, and is sent that.
Asks: TypeAlias = Generator[Array, Array, T]

_BASIS = 128
_TOGETHER = 64
_MOST_PRODUCTS = 20_000


class Options(NamedTuple):
    tol: float
    max_products: int | None
    starts: list[Array]  # for each damping, a row for each right-hand side; or none
    # For a damping, a symmetric S for which S (H + damping·I) S is better conditioned.
    preconditioner: Callable[[float], Scaling] | None


def dampings_of(damping: float | Dampings) -> Array:
    refuse_masked(damping, "damping")
    dampings = real_array(on_host(damping), "damping").astype(np.float64)
    if dampings.ndim > 1 or not dampings.size or not np.isfinite(dampings).all():
        raise FunctransValueError(f"damping must be a finite number or a list of them, but is {damping!r}.")
    return dampings


def solve(
    matrix: Products, rows: Array, dampings: list[float], options: Options
) -> tuple[list[Array], Array, str]:
    """For each damping and each of the rows b, the x that minimises ‖b − (H + damping·I) x‖.

    Also those residuals, which are relative and measured by products of their own, and any shortfall.
    """
    tol, budget, starts, preconditioner = options
    if len(starts) not in (0, len(dampings)) or any(start.shape != rows.shape for start in starts):
        raise FunctransValueError("start must be an earlier result for the same columns and dampings.")
    limit = (
        min(_MOST_PRODUCTS, 200 + 20 * matrix.size) if budget is None else count(budget, "max_products", 1)
    )
    asked, each = tolerance(tol, 1e-8, 100 * matrix.eps), 9 + 4 * len(dampings)
    room = matrix.room(each)
    refuse_beyond_memory(
        len(dampings) * rows.nbytes, "The solutions", "Solve for fewer columns or dampings at a time."
    )
    group = max(1, min(len(rows), _TOGETHER, room // (each + 8)))
    xs, (residuals, allowed) = (
        [np.empty_like(rows) for _ in dampings],
        np.empty((2, len(dampings), len(rows))),
    )

    def column(i: int) -> Asks[None]:
        length = norm(rows[i]) or 1
        solver = _Solver(
            matrix, rows[i] / length, max(asked, matrix.eps), limit, min(_BASIS, room // group - each)
        )
        guesses = [start[i] / length for start in starts]
        for j, (x, residual) in enumerate((yield from solver.run(dampings, guesses, preconditioner))):
            # Rounding x alone leaves a residual of eps·‖H‖·‖x‖, so the default rises with it, within reason.
            rounding = 4 * matrix.eps * solver.scale * norm(x) if tol == 1e-8 and asked > tol else 0
            residuals[j, i], allowed[j, i] = residual, max(asked, min(rounding, math.sqrt(matrix.eps)))
            np.multiply(x, length, out=xs[j][i])

    with matrix.progress("solve"):
        for first in range(0, len(rows), group):
            _together(matrix, list(map(column, range(len(rows))[first : first + group])))
    if (residuals <= allowed).all():
        return xs, residuals, ""
    worst = np.unravel_index(np.argmax(residuals / allowed), residuals.shape)
    shortfall = (
        f"solve did not converge in {matrix.count} products: at damping {dampings[worst[0]]:g} the "
        f"residual is {residuals[worst]:.1e} of ‖b‖, over tol={allowed[worst]:.1e}.\n"
        "H + damping·I is singular, or too nearly so for its dtype. Raise damping, tol or max_products."
    )
    return xs, residuals, shortfall


def _together(matrix: Products, solvers: list[Asks[None]]) -> None:
    """Run them side by side, so that one pass over the data serves all."""
    waiting = {solver: vector for solver in solvers if (vector := next(solver, None)) is not None}
    while waiting:
        vectors = list(waiting.values())
        images = matrix.images(np.stack(vectors) if vectors[1:] else vectors[0][None])
        for solver, image in zip(list(waiting), images, strict=True):
            try:
                waiting[solver] = solver.send(image)
            except StopIteration:
                del waiting[solver]


class _Minres:
    """One damping's QR factorisation of the Lanczos matrix, by Givens rotations, and its iterate."""

    def __init__(self, b: Array, damping: float, tol: float, eps: float) -> None:
        self.damping, self.tol, self.eps = damping, tol, eps
        self.x = np.zeros_like(b)
        self.directions = (np.zeros_like(b), np.zeros_like(b))
        self.rotations = ((1.0, 0.0), (1.0, 0.0))
        self.beta, self.residual, self.rounding = 0.0, norm(b), 0.0
        # The iterate whose residual came nearest to a null vector, which is the answer if there is no solution.
        self.least_squares: Array | None = None
        self.nearest = 30 * math.sqrt(eps)

    def advance(self, vector: Array, alpha: float, beta: float, scale: float) -> bool:
        """Take in one column of the Lanczos matrix. Returns whether another could help."""
        scale += abs(self.damping)
        (older_cos, older_sin), (cos, sin) = self.rotations
        far, near = older_sin * self.beta, older_cos * self.beta
        diagonal = alpha + self.damping
        near, diagonal = cos * near + sin * diagonal, cos * diagonal - sin * near

        # ‖Ar‖ / ‖r‖, for the damped operator A and the residual r of the present iterate.
        gain = math.hypot(diagonal, cos * beta)
        nearness = gain / (scale or 1) + self.rounding / abs(self.residual)
        if nearness <= self.nearest:
            self.least_squares, self.nearest = self.x.copy(), nearness
        if gain <= 4 * self.eps * scale:
            return False

        pivot = math.hypot(diagonal, beta)
        self.rotations = ((cos, sin), (diagonal / pivot, beta / pivot))
        older, old = self.directions
        direction = np.multiply(older, -far, out=older)
        direction += vector
        add_rows(direction, [-near], old[None])
        direction /= pivot
        self.directions = (old, direction)
        add_rows(self.x, [self.residual * diagonal / pivot], direction[None])
        self.residual *= -beta / pivot
        self.beta = beta
        # Below the rounding of A x, the recurrence's residual no longer follows the true one.
        self.rounding = 0.1 * self.eps * scale * norm(self.x)
        return abs(self.residual) > max(self.tol, self.rounding)


class _Solver:
    """Solves for a right-hand side of unit length, with up to `basis` vectors to orthogonalise against."""

    def __init__(self, matrix: Products, b: Array, tol: float, limit: int, basis: int) -> None:
        self.matrix, self.b, self.tol, self.left, self.scale = matrix, b, tol, limit, 0.0
        self.basis = min(basis, len(b))

    def run(
        self, dampings: list[float], starts: list[Array], preconditioner: Callable[[float], Scaling] | None
    ) -> Asks[list[tuple[Array, float]]]:
        if not self.b.any():
            return [(np.zeros_like(self.b), 0.0) for _ in dampings]
        answers = []
        if not starts and preconditioner is None:
            for system in (yield from self._iterate(self.b, dampings, self.tol, self._image)):
                answers.append((yield from self._finish(system)))
            return answers
        for i, damping in enumerate(dampings):
            x = starts[i] if starts else np.zeros_like(self.b)
            residual = (yield from self._residual(x, damping)) if starts else self.b
            scaling = None if preconditioner is None else preconditioner(damping)
            answers.append((yield from self._refine(x, damping, residual, scaling)))
        return answers

    def _image(self, vector: Array) -> Asks[Array]:
        self.left -= 1
        image = yield vector
        self.scale = max(self.scale, norm(image) / (norm(vector) or 1))
        return image

    def _residual(self, x: Array, damping: float) -> Asks[Array]:
        residual = yield from self._image(x)
        add_rows(residual, [damping], x[None])
        return np.subtract(self.b, residual, out=residual)

    def _iterate(
        self, b: Array, dampings: list[float], tol: float, image: Callable[[Array], Asks[Array]]
    ) -> Asks[list[_Minres]]:
        """Feed one Lanczos recurrence from `b` to a system for each damping.

        Lost orthogonality makes Lanczos find the outlying eigenvalues again and again. So the first vectors
        are kept and orthogonalised against. When their room is full, the Ritz vectors that have converged stay.
        """
        eps = self.matrix.eps
        running = systems = [_Minres(b, damping, 0.9 * tol, eps) for damping in dampings]
        rows = library(b).empty((self.basis, len(b)), b.dtype)
        run, kept = Recurrence(b, eps, self.scale if image == self._image else 0.0), 0
        while True:
            if len(run.alphas) < len(rows):
                rows[kept] = run.vector
                kept += 1
            alpha, beta = run.advance((yield from image(run.vector)), rows[:kept])
            beta = beta if beta > eps * run.scale else 0.0
            running = [system for system in running if system.advance(run.previous, alpha, beta, run.scale)]
            self.matrix.show(residual=max(abs(system.residual) for system in systems))
            if not (running and beta) or self.left <= 0:
                return systems
            if len(run.alphas) == len(rows):
                _, vectors, residuals = run.ritz()
                settled = vectors.T[residuals <= eps * run.scale]
                recombine(rows, settled)
                kept = len(settled)

    def _finish(self, system: _Minres) -> Asks[tuple[Array, float]]:
        """Measure the residual, and mend it where rounding has parted it from the recurrence's."""
        x, damping = system.x, system.damping
        del system.directions
        residual = yield from self._residual(x, damping)
        length = norm(residual)
        if length > self.tol and system.least_squares is not None:
            fitted = system.least_squares
            unreachable = yield from self._residual(fitted, damping)
            if 0 < (least := norm(unreachable)) < 2 * length:
                # What is left of b is a null vector, and the only one that x can contain.
                null = unreachable / least
                shortest = fitted - dot(null, fitted) * null
                left = norm((yield from self._residual(shortest, damping)))
                return (shortest, left) if left <= 1.01 * least else (fitted, least)
        return (yield from self._refine(x, damping, residual, None))

    def _correction(self, residual: Array, damping: float, scaling: Scaling | None) -> Asks[Array]:
        length = norm(residual)
        share = max(0.5 * self.tol / length, 1e-4 if self.matrix.eps > 1e-10 else 1e-10)
        if scaling is None:
            return (yield from self._iterate(residual, [damping], share * length, self._image))[0].x

        def image(vector: Array) -> Asks[Array]:
            scaled = scaling(vector)
            return scaling((yield from self._image(scaled)) + damping * scaled)

        b = scaling(residual)
        return scaling((yield from self._iterate(b, [0.0], 0.3 * share * norm(b), image))[0].x)

    def _refine(
        self, x: Array, damping: float, residual: Array, scaling: Scaling | None
    ) -> Asks[tuple[Array, float]]:
        length = norm(residual)
        while length > self.tol and self.left > 0:
            better = x + (yield from self._correction(residual, damping, scaling))
            residual, before = (yield from self._residual(better, damping)), length
            if norm(residual) < length:
                x, length = better, norm(residual)
            if length > before / 2:
                break
        return x, length
