"""Damped solves by MINRES (Paige and Saunders, 1975), which needs symmetry but not definiteness.

H + cI has the same Krylov space for every c, so one Lanczos recurrence serves all dampings.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from functrans.curvature._checks import count, real_array, tolerance
from functrans.curvature._lanczos import Recurrence
from functrans.curvature._products import Products
from functrans.curvature._results import Solution
from functrans.curvature._vectors import Array, norm, recombine, rows_that_fit
from functrans.errors import FunctransValueError

Dampings: TypeAlias = Sequence[float] | Array

_BASIS = 128
_MOST_PRODUCTS = 20_000


def solve(
    matrix: Products,
    b: Array,
    damping: float | Dampings,
    tol: float,
    starts: list[Array],
    max_products: int | None,
) -> tuple[Solution[Array, float] | Solution[list[Array], Array], str]:
    """The x that minimises ‖b − (H + damping·I) x‖, with that residual measured by a product, and any shortfall."""
    dampings = real_array(damping, "damping").astype(np.float64)
    if dampings.ndim > 1 or not dampings.size or not np.isfinite(dampings).all():
        raise FunctransValueError(f"damping must be a finite number or a list of them, but is {damping!r}.")
    if len(starts) not in (0, dampings.size):
        raise FunctransValueError(
            f"start has {len(starts)} solutions, but there are {dampings.size} dampings."
        )
    limit = (
        min(_MOST_PRODUCTS, 200 + 20 * len(b))
        if max_products is None
        else count(max_products, "max_products", 1)
    )
    length, asked = norm(b), tolerance(tol, 1e-8, 100 * matrix.eps)
    with matrix.progress("solve"):
        solver = _Solver(matrix, b / (length or 1), max(asked, matrix.eps), limit)
        answers = solver.run(dampings.ravel().tolist(), [x / (length or 1) for x in starts])

    residuals = np.array([residual for _, residual in answers])
    allowed = np.full(len(answers), asked)
    if tol == 1e-8 and asked > tol:
        # Rounding x alone leaves a residual of eps·‖H‖·‖x‖, so the default rises with it, within reason.
        rounding = [4 * matrix.eps * solver.scale * norm(x) for x, _ in answers]
        allowed = np.clip(rounding, asked, max(asked, math.sqrt(matrix.eps)))
    converged, shortfall = bool(np.all(residuals <= allowed)), ""
    if not converged:
        worst = int(np.argmax(residuals / allowed))
        shortfall = (
            f"solve did not converge in {matrix.count} products: at damping {dampings.flat[worst]:g} the "
            f"residual is {residuals[worst]:.1e} of ‖b‖, over tol={allowed[worst]:.1e}.\n"
            "H + damping·I is singular, or too nearly so for its dtype. Raise damping, tol or max_products."
        )
    xs = [length * x for x, _ in answers]
    if dampings.ndim:
        return Solution(xs, residuals, converged, matrix.count, dampings), shortfall
    return Solution(xs[0], float(residuals[0]), converged, matrix.count, float(dampings)), shortfall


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
        direction = (vector - near * old - far * older) / pivot
        self.directions = (old, direction)
        self.x += (self.residual * diagonal / pivot) * direction
        self.residual *= -beta / pivot
        self.beta = beta
        # Below the rounding of A x, the recurrence's residual no longer follows the true one.
        self.rounding = 0.1 * self.eps * scale * norm(self.x)
        return abs(self.residual) > max(self.tol, self.rounding)


class _Solver:
    """Solves for a right-hand side of unit length."""

    def __init__(self, matrix: Products, b: Array, tol: float, limit: int) -> None:
        self.matrix, self.b, self.tol, self.limit, self.scale = matrix, b, tol, limit, 0.0

    def run(self, dampings: list[float], starts: list[Array]) -> list[tuple[Array, float]]:
        if not self.b.any():
            return [(np.zeros_like(self.b), 0.0) for _ in dampings]
        if starts:
            return [self._refine(x, c, self._residual(x, c)) for x, c in zip(starts, dampings, strict=True)]
        return [self._finish(system) for system in self._iterate(self.b, dampings, self.tol)]

    def _residual(self, x: Array, damping: float) -> Array:
        return self.b - self.matrix.image(x) - damping * x

    def _iterate(self, b: Array, dampings: list[float], tol: float) -> list[_Minres]:
        """Feed one Lanczos recurrence from `b` to a system for each damping.

        Lost orthogonality makes Lanczos find the outlying eigenvalues again and again. So the first vectors
        are kept and orthogonalised against. When their room is full, the Ritz vectors that have converged stay.
        """
        size, eps = len(b), self.matrix.eps
        running = systems = [_Minres(b, damping, 0.9 * tol, eps) for damping in dampings]
        rows = np.empty((max(2, min(_BASIS, rows_that_fit(size, b.dtype), size)), size), b.dtype)
        run, kept = Recurrence(b, eps, self.scale), 0
        while True:
            if len(run.alphas) < len(rows):
                rows[kept] = run.vector
                kept += 1
            alpha, beta = run.advance(self.matrix.image(run.vector), rows[:kept])
            self.scale, beta = run.scale, beta if beta > eps * run.scale else 0.0
            running = [system for system in running if system.advance(run.previous, alpha, beta, run.scale)]
            if not (running and beta) or self.matrix.count >= self.limit:
                return systems
            if len(run.alphas) == len(rows):
                _, vectors, residuals = run.ritz()
                settled = vectors.T[residuals <= eps * run.scale]
                recombine(rows, settled)
                kept = len(settled)

    def _finish(self, system: _Minres) -> tuple[Array, float]:
        """Measure the residual, and mend it where rounding has parted it from the recurrence's."""
        x, damping = system.x, system.damping
        residual = self._residual(x, damping)
        length = norm(residual)
        if length > self.tol and system.least_squares is not None:
            fitted = system.least_squares
            unreachable = self._residual(fitted, damping)
            if 0 < (least := norm(unreachable)) < 2 * length:
                # What is left of b is a null vector, and the only one that x can contain.
                null = unreachable / least
                shortest = fitted - (null @ fitted) * null
                left = norm(self._residual(shortest, damping))
                return (shortest, left) if left <= 1.01 * least else (fitted, least)
        return self._refine(x, damping, residual)

    def _refine(self, x: Array, damping: float, residual: Array) -> tuple[Array, float]:
        length = norm(residual)
        while length > self.tol and self.matrix.count < self.limit:
            better = x + self._iterate(residual, [damping], max(0.5 * self.tol, 1e-4 * length))[0].x
            residual, before = self._residual(better, damping), length
            if norm(residual) < length:
                x, length = better, norm(residual)
            if length > before / 2:
                break
        return x, length
