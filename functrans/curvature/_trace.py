"""The trace and the diagonal, from a random sketch of the operator.

Both follow Epperly, Tropp and Webber, "XTrace: making the most of every sample in stochastic trace
estimation". Half the products give Y = HΩ, and the other half HQ, for an orthonormal basis Q of Y. Each probe
ωᵢ then gives an unbiased sample: the exact part within the span Qᵢ of the other columns of Y, plus
Hutchinson's estimate, by ωᵢ, of the rest. QᵢQᵢᵀ is Q(I − sᵢsᵢᵀ)Qᵀ for a unit vector sᵢ, so this costs no more.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from functrans.curvature._common import (
    count,
    generator,
    norm,
    refuse_stream,
    rows_that_fit,
    signs,
    student_factor,
)
from functrans.curvature._operator_layout import Array
from functrans.curvature._progress import Bar
from functrans.curvature._results import Estimate

if TYPE_CHECKING:
    from functrans.curvature._operator import Operator

# The samples share their probes, so that their spread understates the error of their mean. Their covariances
# can add about as much variance again, and the spread of so skewed a sample is itself often too low.
_TRACE_WIDENING = 1.6
_DIAGONAL_WIDENING = 1.25


def trace(operator: Operator, products: int = 100, *, seed: int = 0) -> Estimate:
    """XTrace, with each probe's remainder scaled to a fixed length, so that a shift adds no error."""
    products, rng = _arguments(operator, "trace", products), generator(seed)
    size = operator.shape[0]
    if products >= size:
        return Estimate("trace", float(_exact_diagonal(operator).sum(dtype=np.float64)), 0.0, size)
    rounds, rounding = [], 0.0
    with operator._progress(products // 2 * 2, "trace") as bar:
        for width in _widths(size, products):
            sketch = _Sketch(operator, rng.standard_normal((width, size)), bar)
            rounds.append(sketch.trace_samples())
            rounding = 4 * operator._eps * max(abs(rounds[-1].mean()), sketch.magnitude)
    samples = np.concatenate(rounds)
    spread = norm(samples - samples.mean()) / math.sqrt(len(samples) * (len(samples) - 1))
    stderr = math.hypot(_TRACE_WIDENING * student_factor(len(samples)) * spread, rounding)
    return Estimate("trace", float(samples.mean()), stderr, 2 * len(samples))


def diagonal(operator: Operator, products: int = 100, *, seed: int = 0) -> Estimate:
    """XDiag, or the plain mean of ω ⊙ Hω over the same probes where that varies less.

    The plain mean wins when the operator is close to diagonal, and has no few large eigenvalues to remove.
    """
    products, rng = _arguments(operator, "diagonal", products), generator(seed)
    size = operator.shape[0]
    if products >= size:
        value, stderr, made = _exact_diagonal(operator), np.zeros(size), size
    else:
        deflated, plain = _Moments(size), _Moments(size)
        with operator._progress(products // 2 * 2, "diagonal") as bar:
            for width in _widths(size, products):
                sketch = _Sketch(operator, signs(rng, width, size, np.float64), bar)
                plain.add(sketch.probes * sketch.images)
                deflated.add(sketch.diagonal_samples())
        best = min(deflated, plain, key=lambda moments: norm(moments.spread))
        value, made = best.mean, 2 * best.samples
        widening = student_factor(best.samples) * (_DIAGONAL_WIDENING if best is deflated else 1.05)
        spread = best.spread / math.sqrt(best.samples * (best.samples - 1))
        stderr = np.hypot(widening * spread, 4 * operator._eps * np.abs(value))
    value, stderr = (operator._tree(flat.astype(operator.dtype)) for flat in (value, stderr))
    return Estimate("diagonal", value, stderr, made)


def _arguments(operator: Operator, method: str, products: int) -> int:
    refuse_stream(operator, method)
    # Two probes are the fewest that give an error bar.
    return count(products, "products", min(4, operator.shape[0]))


def _exact_diagonal(operator: Operator) -> Array:
    size = operator.shape[0]
    step = min(64, max(1, rows_that_fit(size, operator.dtype) // 2))
    parts = []
    with operator._progress(size, "diagonal") as bar:
        for start in range(0, size, step):
            units = np.eye(min(step, size - start), size, start, dtype=operator.dtype)
            parts.append(operator._matmat(units.T).diagonal(-start).copy())
            bar.update(len(units))
    return np.concatenate(parts)


def _widths(size: int, products: int) -> list[int]:
    """The probes in each of as few independent sketches as the memory allows."""
    probes = products // 2
    rounds = math.ceil(probes / max(16, rows_that_fit(size, np.float64) // 2))
    return [(probes + i) // rounds for i in range(rounds)]


class _Sketch:
    """Ω, Y, Q and HQ, each with one vector in a row, and the sᵢ as the columns of `normals`."""

    def __init__(self, operator: Operator, probes: Array, bar: Bar) -> None:
        def multiply(rows: Array) -> Array:
            images = operator._matmat(rows.T).T.astype(np.float64, copy=False)
            bar.update(len(rows))
            return images

        self.probes, self.images = probes, multiply(probes)
        basis, self.triangle = np.linalg.qr(self.images.T)
        self.basis = basis.T
        self.basis_images = multiply(self.basis)
        # sᵢ is column i of R⁻ᵀ. For an operator of low rank R is singular, and the floor picks a null vector.
        left, singular, right = np.linalg.svd(self.triangle)
        self.magnitude = float(singular[0])
        normals = (left / np.maximum(singular / (self.magnitude or 1), 1e-16)) @ right
        self.normals = normals / np.linalg.norm(normals, axis=0)

    def trace_samples(self) -> Array:
        width, size = self.probes.shape
        projected = self.basis @ self.basis_images.T
        inside = self.basis @ self.probes.T
        inside -= self.normals * np.sum(self.normals * inside, axis=0)
        exact = np.trace(projected) - np.sum(self.normals * (projected @ self.normals), axis=0)
        # uᵀHu and uᵀu, for the remainder u = ωᵢ − Q·insideᵢ of each probe.
        form = np.vecdot(self.probes, self.images)
        form += np.sum(inside * (projected @ inside - 2 * self.triangle), axis=0)
        squared = np.vecdot(self.probes, self.probes) - np.sum(inside * inside, axis=0)
        samples: Array = exact + (size - width + 1) * form / squared
        return samples

    def diagonal_samples(self) -> Array:
        """diag(QᵢQᵢᵀH) + ωᵢ ⊙ (I − QᵢQᵢᵀ)Hωᵢ, one in each row."""
        samples: Array = self.probes * np.sum(self.normals * self.triangle, axis=0)[:, None]
        samples -= self.normals.T @ self.basis_images
        samples *= self.normals.T @ self.basis
        samples += np.einsum("ij,ij->j", self.basis, self.basis_images)
        return samples


class _Moments:
    """The mean of the rows seen so far, and the root of the sum of their squared deviations from it."""

    def __init__(self, size: int) -> None:
        self.samples, self.mean, self.spread = 0, np.zeros(size), np.zeros(size)

    def add(self, rows: Array) -> None:
        """Take in `rows`, which are overwritten."""
        mean, total = rows.mean(axis=0), self.samples + len(rows)
        rows -= mean
        unit = max(rows.max(), -rows.min()) or 1.0
        rows /= unit
        within = unit * np.sqrt(np.einsum("ij,ij->j", rows, rows))
        between = (mean - self.mean) * math.sqrt(self.samples * len(rows) / total)
        self.spread = np.hypot(self.spread, np.hypot(within, between))
        self.mean += (mean - self.mean) * (len(rows) / total)
        self.samples = total
