"""The trace and the diagonal, from a random sketch of the operator.

Both follow Epperly, Tropp and Webber, "XTrace: making the most of every sample in stochastic trace
estimation". Half the products give Y = HΩ, and the other half HQ, for an orthonormal basis Q of Y. Each probe
ωᵢ then gives an unbiased sample: the exact part within the span Qᵢ of the other columns of Y, plus
Hutchinson's estimate, by ωᵢ, of the rest. QᵢQᵢᵀ is Q(I − sᵢsᵢᵀ)Qᵀ for a unit vector sᵢ, so this costs no more.
"""

import math

import numpy as np

from functrans._src.core.device import on_host
from functrans.curvature._checks import Seed, count, generator, refuse_asymmetry
from functrans.curvature._hutchinson import by_spans, deflated
from functrans.curvature._products import Products
from functrans.curvature._results import Estimate, student_factor
from functrans.curvature._vectors import Array, beside, dot, library, norm, signs

# The samples are skewed, so a low estimate tends to come with a low spread. Those of the diagonal also share
# their probes, which can double the variance. benchmarks/error_bars.py measures what these factors cover.
_TRACE_WIDENING = 1.3
_DIAGONAL_WIDENING = 1.5
# Two probes are the fewest that give an error bar.
_FEWEST_PRODUCTS = 4
# A sketch holds this many float64 vectors for each probe. If only a narrower one than this fits, none is made.
_PER_PROBE, _NARROWEST = 9, 8


def trace(matrix: Products, products: int, seed: Seed) -> Estimate[float]:
    """XTrace, with each probe's remainder scaled to a fixed length, so that a shift adds no error."""
    size = matrix.size
    products, rng = count(products, "products", min(_FEWEST_PRODUCTS, size)), generator(seed)
    if products >= size:
        return Estimate("trace", float(_exact_diagonal(matrix).sum(dtype=np.float64)), 0.0, size)
    if not (widths := np.array(_widths(matrix, products))).size:
        total, error = deflated(matrix, products, rng, by_spans([(0, size)]), "trace")
        return Estimate("trace", float(total[0]), float(error[0]), matrix.count)
    parts = []
    probes = int(widths.sum())
    with matrix.progress("trace", 2 * probes):
        for width in widths:
            sketch = _Sketch(matrix, rng.standard_normal((width, size)))
            parts.append((*sketch.trace(), sketch.magnitude))
            del sketch
    values, errors, magnitudes = np.array(parts).T
    value = float(values @ widths / probes)
    sampling = _TRACE_WIDENING * student_factor(probes) * norm(errors * widths / probes)
    rounding = 4 * matrix.eps * max(abs(value), magnitudes.max())
    return Estimate("trace", value, math.hypot(sampling, rounding), 2 * probes)


def trace_by_leaf(
    matrix: Products, spans: list[tuple[int, int]], products: int, seed: Seed
) -> Estimate[Array]:
    """The sums of the diagonal over these stretches, from probes that they share."""
    products, rng = count(products, "products", min(_FEWEST_PRODUCTS, matrix.size)), generator(seed)
    if products < matrix.size:
        value, stderr = deflated(matrix, products, rng, by_spans(spans), "trace")
    else:
        entries = on_host(_exact_diagonal(matrix))
        value = np.array([entries[slice(*span)].sum(dtype=np.float64) for span in spans])
        stderr = np.zeros(len(spans))
    return Estimate("trace by leaf", value, stderr, matrix.count)


def diagonal(matrix: Products, products: int, seed: Seed) -> Estimate[Array]:
    """XDiag, or the plain mean of ω ⊙ Hω over the same probes where that varies less.

    The plain mean wins when the operator is close to diagonal, and has no few large eigenvalues to remove.
    """
    size = matrix.size
    products, rng = count(products, "products", min(_FEWEST_PRODUCTS, size)), generator(seed)
    if products >= size:
        value = _exact_diagonal(matrix)
        stderr = np.zeros_like(value)
    elif not (widths := _widths(matrix, products)):
        value, stderr = deflated(matrix, products, rng, np.multiply, "diagonal")
    else:
        sketched, plain = _Moments(matrix), _Moments(matrix)
        with matrix.progress("diagonal", products // 2 * 2):
            for width in widths:
                sketch = _Sketch(matrix, signs(rng, width, size, np.float64))
                plain.add(sketch.probes * sketch.images)
                sketched.add(sketch.diagonal_samples())
                del sketch
        best = min(sketched, plain, key=lambda moments: norm(moments.spread))
        value = best.mean
        widening = student_factor(best.samples) * (_DIAGONAL_WIDENING if best is sketched else 1.05)
        spread = best.spread / math.sqrt(best.samples * (best.samples - 1))
        stderr = np.hypot(widening * spread, 4 * matrix.eps * np.abs(value))
    return Estimate(
        "diagonal",
        value.astype(matrix.dtype, copy=False),
        stderr.astype(matrix.dtype, copy=False),
        matrix.count,
    )


def _exact_diagonal(matrix: Products) -> Array:
    size = matrix.size
    step = min(64, matrix.room(4) // 4)
    with matrix.progress("diagonal", size):
        return np.concatenate([matrix.columns(i, step).diagonal(-i).copy() for i in range(0, size, step)])


def _widths(matrix: Products, products: int) -> list[int]:
    """The probes in each of as few independent sketches as the memory allows, or none if it allows too few."""
    probes, widest = products // 2, min(500, matrix.room(0) * matrix.dtype.itemsize // (8 * _PER_PROBE))
    if widest < min(probes, _NARROWEST):
        return []
    rounds = math.ceil(probes / widest)
    return [(probes + i) // rounds for i in range(rounds)]


def _column_dots(a: Array, b: Array) -> Array:
    dots: Array = np.einsum("ij,ij->j", a, b)
    return dots


def _row_dots(a: Array, b: Array) -> Array:
    return np.array(list(map(dot, a, b)))


class _Sketch:
    """Ω, Y, Q and HQ, each with one vector in a row. The sᵢ, the columns of `normals`, are on the host."""

    def __init__(self, matrix: Products, probes: Array) -> None:
        self.probes = matrix.placed(probes)
        self.images = matrix.images(self.probes).astype(np.float64, copy=False)
        basis, triangle = library(self.images).linalg.qr(self.images.T)
        self.basis, self.triangle = basis.T, on_host(triangle)
        self.basis_images = matrix.images(self.basis).astype(np.float64, copy=False)
        projected = on_host(self.basis @ self.basis_images.T)
        refuse_asymmetry(np.abs(projected - projected.T).max(), norm(self.basis_images.ravel()), matrix.eps)
        self.projected = (projected + projected.T) / 2
        # sᵢ is column i of R⁻ᵀ. For an operator of low rank R is singular, and the floor picks a null vector.
        left, singular, right = np.linalg.svd(self.triangle)
        self.magnitude = float(singular[0])
        normals = (left / np.maximum(singular / (self.magnitude or 1), 1e-16)) @ right
        self.normals = normals / np.linalg.norm(normals, axis=0)

    def trace(self) -> tuple[float, float]:
        """The mean of the samples, and its standard error.

        The samples share their probes, and their spread can be a small part of the error, above all when the
        sketch is about as wide as the count of large eigenvalues. The jackknife sees that, since it works the
        whole estimate out again without each probe. Without probe j, sample i loses one more direction of Q.
        But it describes a narrower sketch, and errs upwards as much, so the error is their geometric mean.
        """
        width, size = self.probes.shape
        normals, projected = self.normals, self.projected
        moved = projected @ normals
        inside = on_host(self.basis @ self.probes.T)
        inside -= normals * _column_dots(normals, inside)
        exact = np.trace(projected) - _column_dots(normals, moved)
        # uᵀHu, uᵀu and QᵀHu, for the remainder u = ωᵢ − Q·insideᵢ of each probe.
        cross = self.triangle - projected @ inside
        form = _row_dots(self.probes, self.images) - _column_dots(inside, self.triangle + cross)
        squared = _row_dots(self.probes, self.probes) - _column_dots(inside, inside)
        samples = exact + (size - width + 1) * form / squared

        without = np.zeros(width)
        for i in range(width):
            overlaps = normals[:, i] @ normals
            lost = normals - np.outer(normals[:, i], overlaps)
            lengths = np.maximum(np.linalg.norm(lost, axis=0), 1e-6)
            lost /= lengths
            quotient = _column_dots(lost, moved - np.outer(moved[:, i], overlaps)) / lengths
            freed = inside[:, i] @ lost
            wider = form[i] + freed * (2 * cross[:, i] @ lost + freed * quotient)
            changed = exact[i] - quotient + (size - width + 2) * wider / (squared[i] + freed**2)
            changed[i] = 0
            without += changed / (width - 1)
        plain = norm(samples - samples.mean()) / math.sqrt(width * (width - 1))
        jackknife = norm(without - without.mean()) * math.sqrt((width - 1) / width)
        return float(samples.mean()), math.sqrt(max(jackknife, plain)) * math.sqrt(plain)

    def diagonal_samples(self) -> Array:
        """diag(QᵢQᵢᵀH) + ωᵢ ⊙ (I − QᵢQᵢᵀ)Hωᵢ, one in each row."""
        normals = beside(self.normals.T, self.basis)
        samples: Array = self.probes * beside(_column_dots(self.normals, self.triangle), self.probes)[:, None]
        samples -= normals @ self.basis_images
        samples *= normals @ self.basis
        samples += _column_dots(self.basis, self.basis_images)
        return samples


class _Moments:
    """The mean of the rows seen so far, and the root of the sum of their squared deviations from it."""

    def __init__(self, matrix: Products) -> None:
        self.samples, self.mean = 0, matrix.placed(np.zeros(matrix.size))
        self.spread = self.mean.copy()

    def add(self, rows: Array) -> None:
        """Take in `rows`, which are overwritten."""
        mean, total = rows.mean(axis=0), self.samples + len(rows)
        rows -= mean
        unit = float(max(rows.max(), -rows.min())) or 1.0
        rows /= unit
        within = unit * np.sqrt(_column_dots(rows, rows))
        between = (mean - self.mean) * math.sqrt(self.samples * len(rows) / total)
        self.spread = np.hypot(self.spread, np.hypot(within, between))
        self.mean += (mean - self.mean) * (len(rows) / total)
        self.samples = total
