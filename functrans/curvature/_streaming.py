"""Extreme eigenvalues of the mean of an operator whose every product is taken on a fresh minibatch."""

import math

import numpy as np

from functrans.curvature._checks import count
from functrans.curvature._eigs import Wanted
from functrans.curvature._products import Products
from functrans.curvature._results import StreamEigenpairs, student_factor
from functrans.curvature._vectors import Array, combined, dot, dots, norm, orthogonalise
from functrans.errors import FunctransValueError

# By how many standard errors a value may fall short. The estimate of that errs upwards.
_SETTLED = 3


def stream_eigs(
    matrix: Products, asked: Wanted, guesses: list[Array], burnin: int | None, rng: np.random.Generator
) -> tuple[StreamEigenpairs, str]:
    """Block Oja iteration, a Rayleigh-Ritz step, and a measurement, each on batches of its own.

    Oja's step is v ← v ± η·Hv, followed by orthonormalisation. During the burn-in η is 1/‖H‖. Then it falls
    like 1/√t, and the iterates are averaged. The last batches play no part in choosing the vectors, so the
    mean of vᵀHv over them is an unbiased estimate of a Rayleigh quotient, which lies within the spectrum.

    A vector with the residual r falls short by about r²/gap (Kato and Temple), for the gap to the eigenvalues that
    are not wanted, which a spare vector shows. Without a gap it may be any mixture of a cluster as wide as r.
    """
    top, bottom, tol, max_products, _ = asked
    size, wanted = matrix.size, top + bottom
    if max_products is None:
        raise FunctransValueError(
            "eigs on a stream needs max_products, since a stream has no residual that says when to stop.\n"
            "Write, for example, H.eigs(max_products=2000, burnin=500)."
        )
    budget = count(max_products, "max_products", 1)
    burnin = budget // 4 if burnin is None else count(burnin, "burnin", 0)
    if budget - burnin < 8 * wanted:
        raise FunctransValueError(
            f"max_products={budget} with burnin={burnin} leaves too few products to measure with: "
            f"this needs at least {8 * wanted} after the burn-in.\n"
            "burnin counts within max_products. Raise max_products, or lower burnin."
        )

    # A spare vector at an end lets Rayleigh-Ritz part the last wanted eigenvalue from a close neighbour.
    has_spares = budget >= 30 * (wanted + 2) and size >= wanted + bool(top) + bool(bottom)
    upper, lower = (end + (has_spares and end > 0) for end in (top, bottom))
    matrix.room(3 * (upper + lower) + 4)
    block = matrix.placed(rng.standard_normal((upper + lower, size), dtype=matrix.dtype))
    block /= math.sqrt(size)
    # Some noise stays in a warm start, or it could be blind to the eigenvector that is wanted.
    for row, guess in [
        *zip(range(top), guesses, strict=False),
        *zip(range(upper, upper + bottom), guesses[::-1], strict=False),
    ]:
        block[row] += guess

    with matrix.progress("eigs", budget):
        run = _Run(matrix, rng)
        scale = run.estimate_norm(min(20, max(2, budget // 20)))
        sides = [1] * upper + [-1] * lower
        run.orthonormalise(block)
        while matrix.count + len(block) <= burnin:
            run.step(block, sides, 1 / scale)
        left = budget - matrix.count
        block = run.average(block, sides, scale, int(0.45 * left) // len(block))
        gaps = np.full(wanted, math.inf if wanted == size else 0.0)
        if rounds := int(0.15 * left) // len(block) if len(block) > 1 else 0:
            ritz, block = run.rayleigh_ritz(block, rounds)
            if has_spares:
                gaps = np.r_[ritz[:top] - ritz[top], ritz[-bottom - 1] - ritz[len(ritz) - bottom :]]
        else:
            block = np.concatenate([block[:upper], block[upper:][::-1]])
        block = np.concatenate([block[:top], block[len(block) - bottom :]])
        rounds = (budget - matrix.count) // wanted
        samples, residuals = map(np.array, zip(*[run.measure(v, rounds) for v in block], strict=True))

    values = samples.mean(axis=1)
    stderr = student_factor(rounds) * samples.std(axis=1, ddof=1) / math.sqrt(rounds)
    order = np.argsort(-values, kind="stable")
    vectors = [block[i] for i in order]
    short = residuals * (residuals / np.maximum(np.maximum(gaps, residuals), np.finfo(float).tiny))
    excess = short - np.maximum(_SETTLED * stderr, tol * scale)
    worst, converged = excess.argmax(), bool(excess.max() <= 0)
    shortfall = (
        f"eigs did not converge in {matrix.count} products of a stream: by its residual, the value {values[worst]:.3g} "
        f"may fall short of the eigenvalue by {short[worst]:.1g} or more, while its stderr is {stderr[worst]:.1g}.\n"
        "Raise max_products or tol, ask for enough values to span a cluster, or use fixed data."
    )
    result = StreamEigenpairs(
        values[order].astype(matrix.dtype), vectors, stderr[order], matrix.count, top, converged
    )
    return result, "" if converged else shortfall


class _Run:
    """The stages of the iteration, on a block with one vector in each row."""

    def __init__(self, matrix: Products, rng: np.random.Generator) -> None:
        self.matrix, self.rng = matrix, rng

    def estimate_norm(self, steps: int) -> float:
        """About ‖H‖, by power iteration. The batches' noise makes it err upwards, which is the safe side."""
        vector = self.matrix.placed(self.rng.standard_normal(self.matrix.size, dtype=self.matrix.dtype))
        vector /= norm(vector)
        lengths = []
        for _ in range(steps):
            image = self.matrix.image(vector)
            lengths.append(norm(image))
            if lengths[-1]:
                vector = image / lengths[-1]
        return max(lengths[steps // 2 :]) or max(lengths) or 1.0

    def orthonormalise(self, block: Array) -> None:
        """Gram-Schmidt in place, which keeps each row's sign, so that iterates can be averaged."""
        for i, row in enumerate(block):
            while not (length := orthogonalise(row, block[:i])[1]):
                row[:] = self.matrix.placed(self.rng.standard_normal(len(row)))
            row /= length

    def step(self, block: Array, sides: list[int], rate: float) -> None:
        for row, side in zip(block, sides, strict=True):
            row += side * rate * self.matrix.image(row)
        self.orthonormalise(block)

    def average(self, block: Array, sides: list[int], scale: float, steps: int) -> Array:
        total = block.copy()
        for step in range(steps):
            self.step(block, sides, 1 / (scale * math.sqrt(1 + step / 4)))
            # Within the span the rows may turn, and only the span is being averaged.
            left, _, right = np.linalg.svd([dots(block, row) for row in total])
            total += combined(left @ right, block)
        self.orthonormalise(total)
        return total

    def measure(self, vector: Array, rounds: int) -> tuple[list[float], float]:
        """Samples of its Rayleigh quotient, and its residual, with the noise under which a larger one could hide."""
        quotients, total = [], np.zeros_like(vector)
        for _ in range(rounds):
            image = self.matrix.image(vector)
            quotients.append(dot(vector, image))
            total += image - quotients[-1] * vector
        return quotients, norm(total) / rounds

    def rayleigh_ritz(self, block: Array, rounds: int) -> tuple[Array, Array]:
        """The Ritz values of the block's span, descending, and their vectors."""
        projected = np.zeros((len(block), len(block)))
        for _ in range(rounds):
            projected += [dots(block, self.matrix.image(row)) for row in block]
        values, turn = np.linalg.eigh((projected + projected.T) / (2 * rounds))
        return values[::-1], combined(turn.T[::-1], block)
