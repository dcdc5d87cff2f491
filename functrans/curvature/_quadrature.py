"""The log-determinant and the spectral density, by stochastic Lanczos quadrature.

For a probe z of random signs, the mean of zᵀf(H)z is tr f(H). m steps of Lanczos from z give a tridiagonal
matrix, whose eigenvalues θⱼ, weighted by the squared first entries wⱼ of its eigenvectors, are the Gauss rule
zᵀf(H)z ≈ ‖z‖² Σ wⱼ f(θⱼ), exact for polynomials of degree under 2m. See Ubaru, Chen and Saad, "Fast estimation
of tr(f(A)) via stochastic Lanczos quadrature". Lost orthogonality only splits a node's weight among copies of
it, so no basis is kept.
"""

import math

import numpy as np

from functrans._src.core.device import on_host
from functrans.curvature._checks import Seed, count, generator, refuse_asymmetry
from functrans.curvature._lanczos import BoundTest, Recurrence
from functrans.curvature._products import Products, memory_bytes, refuse_beyond_memory
from functrans.curvature._results import Density, Estimate, reported, student_factor
from functrans.curvature._vectors import Array
from functrans.errors import FunctransValueError

# The eigenproblem of a rule with more nodes would cost more than its products.
_MOST_STEPS = 1000
# Up to this size, a budget that covers the dense matrix is spent on its exact eigenvalues.
_LARGEST_DENSE = 8192
_GRID = 2001


class _Probe(Recurrence):
    @property
    def is_exact(self) -> bool:
        """Whether the Krylov space has stopped growing."""
        return bool(self.betas) and self.betas[-1] <= 8 * self.eps * self.scale

    def rule(self, steps: int | None = None) -> tuple[Array, Array, Array]:
        """The nodes and weights after so many steps, and each node's Ritz residual."""
        nodes, vectors, residuals = self.ritz(steps)
        return nodes, vectors[0] ** 2, residuals


def _run_probes(matrix: Products, number: int, steps: int, rng: np.random.Generator) -> list[_Probe]:
    """Probes advance side by side, so that one pass over the data serves many."""
    group = max(1, min(64, matrix.room(5) // 5))
    probes = []
    for first in range(0, number, group):
        probes += [_Probe(start, matrix.eps) for start in matrix.signs(rng, min(group, number - first))]
        for _ in range(steps):
            _advance(matrix, [probe for probe in probes[first:] if not probe.is_exact])
        for probe in probes[first:]:
            del probe.vector, probe.previous
    return probes


def _advance(matrix: Products, probes: list[_Probe]) -> None:
    if probes:
        images = matrix.images(
            np.stack([probe.vector for probe in probes]) if probes[1:] else probes[0].vector[None]
        )
        for probe, image in zip(probes, images, strict=True):
            probe.advance(image)


def _fits_densely(matrix: Products) -> bool:
    if matrix.size > _LARGEST_DENSE or 32 * matrix.size**2 > memory_bytes():
        return False
    return matrix.room(5) >= 4 * matrix.size or matrix.max_bytes is None


def _all_eigenvalues(matrix: Products) -> Array:
    dense = on_host(matrix.dense()).astype(np.float64, copy=False)
    refuse_asymmetry(np.abs(dense - dense.T).max(), np.abs(dense).max(), matrix.eps)
    return np.linalg.eigvalsh(dense)


def logdet(matrix: Products, budget: int | None, seed: Seed) -> Estimate[float]:
    """tr log H. A first, long probe shows how many steps the others need, and what error is left after them.

    That error is always upwards. It is taken off the value, and its uncertainty is added to `stderr`.
    Without a `budget`, the first probe goes on until it has ruled out a negative eigenvalue.
    """
    size, eps = matrix.size, matrix.eps
    products, rng = count(100 if budget is None else budget, "products", min(12, size)), generator(seed)
    if size <= products and _fits_densely(matrix):
        return Estimate("logdet", float(logarithms(_all_eigenvalues(matrix), eps).sum()), 0.0, size)

    matrix.room(5)
    with matrix.progress("logdet", products):
        pilot = _Probe(matrix.signs(rng, 1)[0], eps)
        tail, is_positive = _run_pilot(matrix, pilot, products, is_thorough=budget is None)
        del pilot.vector, pilot.previous
        left = products - min(len(pilot.alphas), products // 3)
        steps = _choose_steps(pilot, size, left)
        probes = [pilot, *_run_probes(matrix, left // steps, steps, rng)]

    samples, variances = np.array([_log_moments(probe, size, steps) for probe in probes]).T
    bias = abs(samples[0] - _log_moments(pilot, size)[0])
    # Gaussian probes would vary by 2·size·Var(log λ), which the rules themselves give. Signs vary less, and
    # far less on an operator close to diagonal, but only their own spread can show that.
    variance = min(variances.mean(), 4 * student_factor(len(samples)) ** 2 * samples.var(ddof=1))
    sampling = 1.2 * math.sqrt(variance / len(samples))
    value = samples.mean() - bias - tail / 2
    stderr = math.hypot(sampling, bias / 2 + tail, 8 * eps * (size + abs(value)))
    converged = tail <= max(5 * math.sqrt(variances.mean() / len(samples)), 100 * eps * size)
    converged = bool(converged) and (is_positive or budget is not None)
    shortfall = (
        f"logdet did not converge in {matrix.count} products: the operator is too ill-conditioned for so "
        "few, and stderr is a rough guess.\nRaise products, or add damping with H.shift(c)."
    )
    estimate = Estimate("logdet", float(value), stderr, matrix.count, converged)
    return reported(estimate, "" if converged else shortfall, has_own_budget=budget is not None)


def logarithms(values: Array, eps: float) -> Array:
    """Of ascending eigenvalues or Ritz values, which must be positive beyond rounding."""
    # The products round, and so does each step of the iteration that found these.
    if values[0] <= (2 * eps + len(values) * np.finfo(float).eps) * abs(values[-1]):
        kind = "indefinite" if values[0] < -100 * eps * abs(values[-1]) else "singular to rounding"
        raise FunctransValueError(
            f"logdet needs a positive definite operator, but this one is {kind}: "
            f"it has an eigenvalue of {values[0]:.3g} or less.\n"
            "Add damping with H.shift(c). H.eigs(bottom=1) shows how much is needed."
        )
    return np.log(values)


def _log_moments(probe: _Probe, size: int, steps: int | None = None) -> tuple[float, float]:
    """One probe's estimate of tr log H, and the variance that a Gaussian probe of its length would have."""
    nodes, weights, _ = probe.rule(steps)
    logs = logarithms(nodes, probe.eps)
    mean = float(weights @ logs)
    return size * mean, 2 * size * float(weights @ (logs - mean) ** 2)


def _run_pilot(matrix: Products, pilot: _Probe, products: int, *, is_thorough: bool) -> tuple[float, bool]:
    """Advance until the rule has settled and no eigenvalue can be negative. Returns its error, and whether none is."""
    size, most = matrix.size, min(products // 3, _MOST_STEPS)
    negative, look_at = BoundTest(0.0, size), 4
    for step in range(1, _MOST_STEPS + 1):
        if step > most and not (is_thorough and negative.is_open):
            break
        alpha, beta = pilot.advance(matrix.image(pilot.vector))
        if pilot.is_exact:
            return 0.0, True
        if negative.is_open:
            if negative.finds(-alpha, beta):  # the recurrence of −H
                break
        elif step >= look_at:
            look_at = step + step // 4 + 1
            if _tail(pilot, size) <= 0.05 * math.sqrt(_log_moments(pilot, size)[1] * step / products):
                break
    return _tail(pilot, size), not negative.is_open


def _tail(probe: _Probe, size: int) -> float:
    """How much further the rule would fall, if each doubling of its steps gained a fixed share of the last."""
    steps = len(probe.alphas)
    whole, half, quarter = (_log_moments(probe, size, max(1, steps // part))[0] for part in (1, 2, 4))
    late, early = abs(half - whole), abs(quarter - half)
    share = min(late / early, 0.9) if early else 0.5
    return late * share / (1 - share)


def _choose_steps(pilot: _Probe, size: int, products: int) -> int:
    """The steps for each probe that balance the rule's error against the noise of fewer probes."""
    final, variance = _log_moments(pilot, size)

    def squared_error(steps: int) -> float:
        return (_log_moments(pilot, size, steps)[0] - final) ** 2 + variance / (1 + products // steps)

    if pilot.is_exact and len(pilot.alphas) <= products:
        return len(pilot.alphas)
    choices: set[int] = {round(steps) for steps in np.geomspace(2, min(len(pilot.alphas), products), 16)}
    return min(sorted(choices), key=squared_error)


def density(matrix: Products, probes: int, steps: int, log: bool, seed: Seed) -> Density:
    """The mean of the probes' rules, with each node spread into a Gaussian.

    A node that has converged to an eigenvalue stays sharp. One that stands for a stretch of the spectrum is
    as wide as the way to its neighbour, so that a smooth density does not come out as a comb.
    """
    probes, steps, rng = count(probes, "probes", 1), count(steps, "steps", 1), generator(seed)
    size = matrix.size
    if size <= probes * steps and _fits_densely(matrix):
        nodes, weights, widths = _all_eigenvalues(matrix), np.full(size, 1 / size), np.zeros(size)
    else:
        what = f"The quadrature of {probes:,} probes with {steps:,} steps"
        refuse_beyond_memory(32 * steps * (steps + 4 * probes), what, "Use fewer: the defaults are 8 and 80.")
        with matrix.progress("density", probes * steps):
            rules = [probe.rule() for probe in _run_probes(matrix, probes, steps, rng)]
        nodes, weights, residuals = np.concatenate(rules, axis=1)
        widths = 0.6 * np.minimum(residuals, np.concatenate([_spacing(rule[0]) for rule in rules]))
        # A copy of a node that is still on its way has no weight, and must not stretch the grid.
        widths[weights < 1e-3 / size] = 0
        order = np.argsort(nodes)
        nodes, weights, widths = nodes[order], weights[order] / probes, widths[order]

    return spread(nodes, weights, widths, matrix, log)


def spread(nodes: Array, weights: Array, widths: Array, matrix: Products, log: bool) -> Density:
    """With `log`, the Gaussians lie on the logarithms, and nodes within rounding of 0 stand at that level."""
    if not log:
        return Density(*_curve(nodes, weights, widths, matrix.eps), nodes, weights, matrix.size, matrix.count)
    floor = 10 * matrix.eps * nodes[-1]
    if nodes[0] < -100 * floor or not floor > 0:
        raise FunctransValueError(
            f"density(log=True) needs a positive semidefinite operator, but this one has an eigenvalue of "
            f"{nodes[0]:.3g} or less.\nUse a Gauss-Newton operator, or leave log out."
        )
    nodes = np.maximum(nodes, floor)
    grid, curve = _curve(np.log(nodes), weights, np.minimum(widths / nodes, 1), matrix.eps)
    return Density(np.exp(grid), curve / np.exp(grid), nodes, weights, matrix.size, matrix.count, True)


def _curve(nodes: Array, weights: Array, widths: Array, eps: float) -> tuple[Array, Array]:
    span, magnitude = nodes[-1] - nodes[0], np.abs(nodes).max()
    if span <= 100 * eps * magnitude:
        span = magnitude or 1.0
    widths = np.maximum(widths, span / 400)
    grid = np.linspace((nodes - 6 * widths).min(), (nodes + 6 * widths).max(), _GRID)
    widths = np.maximum(widths, grid[1] - grid[0])
    curve = np.zeros(_GRID)
    with np.errstate(under="ignore"):
        for node, weight, width in zip(nodes, weights, widths, strict=True):
            curve += weight / (width * math.sqrt(2 * math.pi)) * np.exp(-0.5 * ((grid - node) / width) ** 2)
    return grid, curve


def _spacing(nodes: Array) -> Array:
    """The distance from each of the ascending nodes to the nearest other."""
    gaps = np.diff(nodes, prepend=-np.inf, append=np.inf)
    return np.minimum(gaps[:-1], gaps[1:])
