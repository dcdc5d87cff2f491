"""Damped solves by MINRES (Paige and Saunders, 1975), which needs symmetry but not definiteness.

H + cI has the same Krylov space for every c, so one Lanczos recurrence serves all dampings.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from functrans.curvature._common import (
    multiply,
    norm,
    refuse_asymmetry,
    refuse_stream,
    rows_that_fit,
    tolerance,
    warn_unconverged,
)
from functrans.curvature._lanczos import orthogonalise, recombine
from functrans.curvature._operator_layout import Array, real_array
from functrans.curvature._progress import Bar
from functrans.curvature._results import Solution
from functrans.errors import FunctransValueError

if TYPE_CHECKING:
    from functrans.curvature._operator import Operator

_BASIS = 128
_MOST_PRODUCTS = 20_000


def solve(
    operator: Operator, b: Any, damping: float | Sequence[float] = 0.0, *, tol: float = 1e-8
) -> Solution:
    """The x that minimises ‖b − (H + damping·I) x‖, with that residual measured by a product of its own."""
    refuse_stream(operator, "solve")
    dampings = real_array(damping, "damping").astype(np.float64)
    if dampings.ndim > 1 or not dampings.size or not np.isfinite(dampings).all():
        raise FunctransValueError(f"damping must be a finite number or a list of them, but is {damping!r}.")
    target, asked = operator._flat(b, "b"), tolerance(tol, 1e-8, 100 * operator._eps)
    length = norm(target)
    with operator._progress(None, "solve") as bar:
        solver = _Solver(operator, target / (length or 1), max(asked, operator._eps), bar)
        answers = solver.run(dampings.ravel().tolist())

    residuals = np.array([residual for _, residual in answers])
    allowed = np.full(len(answers), asked)
    if tol == 1e-8 and asked > tol:
        # Rounding x alone leaves a residual of eps·‖H‖·‖x‖, so the default rises with it, within reason.
        rounding = [4 * operator._eps * solver.scale * norm(x) for x, _ in answers]
        allowed = np.clip(rounding, asked, max(asked, math.sqrt(operator._eps)))
    converged = bool(np.all(residuals <= allowed))
    if not converged:
        worst = int(np.argmax(residuals / allowed))
        warn_unconverged(
            f"solve did not converge in {solver.products} products: at damping {dampings.flat[worst]:g} the "
            f"residual is {residuals[worst]:.1e} of ‖b‖, over tol={allowed[worst]:.1e}.\n"
            "H + damping·I is singular, or too nearly so for its dtype. Raise damping or tol."
        )
    xs = [operator._tree(length * x) if operator._is_tree(b) else length * x for x, _ in answers]
    if dampings.ndim:
        return Solution(xs, residuals, converged, solver.products, dampings)
    return Solution(xs[0], float(residuals[0]), converged, solver.products, float(dampings))


class _Solver:
    """Solves for a right-hand side of unit length."""

    def __init__(self, operator: Operator, b: Array, tol: float, bar: Bar) -> None:
        self.operator, self.b, self.tol, self.bar = operator, b, tol, bar
        self.products, self.scale = 0, 0.0
        self.limit = min(_MOST_PRODUCTS, 200 + 20 * len(b))

    def run(self, dampings: list[float]) -> list[tuple[Array, float]]:
        if not self.b.any():
            return [(np.zeros_like(self.b), 0.0) for _ in dampings]
        return [self._finish(system) for system in self._iterate(self.b, dampings, self.tol)]

    def _product(self, vector: Array) -> Array:
        self.products += 1
        self.bar.update(1)
        return multiply(self.operator, vector)

    def _residual(self, x: Array, damping: float) -> Array:
        residual: Array = self.b - self._product(x) - damping * x
        return residual

    def _iterate(self, b: Array, dampings: list[float], tol: float) -> list[_Minres]:
        systems = [_Minres(b, damping, 0.9 * tol, self.operator._eps) for damping in dampings]
        running = systems
        for vector, alpha, beta in self._lanczos(b):
            running = [system for system in running if system.advance(vector, alpha, beta, self.scale)]
            if not running or self.products >= self.limit:
                break
        return systems

    def _lanczos(self, start: Array) -> Iterator[tuple[Array, float, float]]:
        """Each Lanczos vector, with its α and the β that follows it.

        Lost orthogonality makes Lanczos find the outlying eigenvalues again and again. So the first vectors
        are kept and orthogonalised against. When their room is full, the Ritz vectors that have converged stay.
        """
        size, eps = len(start), self.operator._eps
        rows = np.empty((max(2, min(_BASIS, rows_that_fit(size, start.dtype), size)), size), start.dtype)
        vector, previous, beta, kept = start / norm(start), np.zeros_like(start), 0.0, 0
        alphas: list[float] = []
        betas: list[float] = []
        while True:
            image = self._product(vector)
            self.scale = max(self.scale, norm(image))
            image -= beta * previous
            if len(alphas) == 1:
                refuse_asymmetry(float(image @ previous), self.scale, eps)
            alpha = float(vector @ image)
            image -= alpha * vector
            if len(alphas) < len(rows):
                rows[kept] = vector
                kept += 1
            beta = orthogonalise(image, rows[:kept])[1]
            if beta <= eps * self.scale:
                yield vector, alpha, 0.0
                return
            yield vector, alpha, beta
            previous, vector = vector, image / beta
            alphas.append(alpha)
            betas.append(beta)
            if len(alphas) == len(rows):
                ritz = np.linalg.eigh(np.diag(alphas) + np.diag(betas[:-1], -1), UPLO="L")[1]
                settled = ritz.T[beta * np.abs(ritz[-1]) <= eps * self.scale]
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
        while length > self.tol and self.products < self.limit:
            better = x + self._iterate(residual, [damping], max(0.5 * self.tol, 1e-4 * length))[0].x
            residual, before = self._residual(better, damping), length
            if norm(residual) < length:
                x, length = better, norm(residual)
            if length > before / 2:
                break
        return x, length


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
