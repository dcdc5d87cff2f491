"""Piecewise polynomials, and the cubic spline through some points."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, Composite, TracedArray, wrap
from functrans._src.array.promotion import asarray, to_value
from functrans._src.array.validation import invalid, require
from functrans._src.scipy.sparse.matrix import Sparse
from functrans._src.scipy.sparse.systems import solve


def floats(x: Array) -> Array:
    """A handle, so that a traced index can read it."""
    value = to_value(x)
    return TracedArray(ops.convert(value, np.promote_types(value.dtype, float)))


def cell_of(knots: Array, points: Array, side: Any = "right") -> Array:
    return np.clip(np.searchsorted(knots, points, side) - 1, 0, len(knots) - 2)


def spread(x: Array, rank: int) -> Array:
    return x.reshape((*x.shape, *[1] * rank))


def placed(y: Array, rank: int, axis: int) -> Array:
    """`y`, with its first `rank` axes, those of the points, at `axis`."""
    return np.moveaxis(y, range(rank), range(axis, axis + rank))


class Piecewise(Composite):
    """As SciPy's `PPoly`: `c[k, i]` multiplies a power of `t - x[i]`, from the highest."""

    def __init__(self, c: Array, x: Array, extrapolate: Any = True, axis: int = 0) -> None:
        self.c, self.x, self.extrapolate, self.axis = floats(c), floats(x), extrapolate, axis

    def parts(self) -> list[Array]:
        return [self.c, self.x]

    def __call__(self, x: Array, nu: int = 0, extrapolate: Any = None) -> Array:
        t, knots, beyond = floats(x), self.x, self.extrapolate if extrapolate is None else extrapolate
        if beyond == "periodic":
            t = knots[0] + (t - knots[0]) % (knots[-1] - knots[0])
        cell, c = cell_of(knots, t), self.derivative(nu).c
        offset, y = spread(t - knots[cell], c.ndim - 2), c[0][cell]
        for coefficients in c[1:]:
            y = y * offset + coefficients[cell]
        if not beyond:
            y = y * spread(np.where((t < knots[0]) | (t > knots[-1]), np.nan, 1.0), c.ndim - 2)
        return placed(y, t.ndim, self.axis)

    def derivative(self, nu: int = 1) -> "Piecewise":
        if nu < 0:
            return self.antiderivative(-nu)
        factors = np.array([math.perm(power, nu) for power in range(len(self.c) - 1, nu - 1, -1)] or [0])
        return Piecewise(
            self.c[: len(factors)] * spread(factors, self.c.ndim - 1), self.x, self.extrapolate, self.axis
        )

    def antiderivative(self, nu: int = 1) -> "Piecewise":
        c, rank = self.c, self.c.ndim - 1
        for _ in range(nu):
            powers = spread(np.arange(len(c), 0, -1), rank)
            c = c / powers
            areas = np.sum(c * spread(np.diff(self.x), rank - 1) ** powers, 0)
            c = np.concatenate([c, (np.cumsum(areas, 0) - areas)[None]])
        return Piecewise(c, self.x, self.extrapolate != "periodic" and self.extrapolate, self.axis)

    def integrate(self, a: Array, b: Array) -> Array:
        area = self.antiderivative()
        if self.extrapolate != "periodic":
            return area(b) - area(a)
        start, end = self.x[0], self.x[-1]
        (before, a), (after, b) = (np.divmod(t - start, end - start) for t in (a, b))
        return (after - before) * area(end) + area(start + b) - area(start + a)


def _end(kind: Any, gaps: Array, secants: Array, way: int) -> tuple[list[Array], Array]:
    """The equation at an end: its factors for the last two slopes, and its right side. The operands start there."""
    order, value = (
        {"clamped": (1, 0.0), "natural": (2, 0.0)}.get(kind, (0, 0.0)) if isinstance(kind, str) else kind
    )
    if isinstance(kind, str) and not order and kind != "not-a-knot":
        raise invalid(f"`bc_type` cannot be {kind!r}")
    if order == 1 or (not order and len(gaps) == 1):
        return [1.0, 0.0], value + 0 * secants[0] if order else secants[0]
    if order == 2:
        return [2.0, 1.0], 3 * secants[0] - way * asarray(value) * gaps[0] / 2
    both = gaps[0] + gaps[1]
    return [gaps[1], both], ((gaps[0] + 2 * both) * gaps[1] * secants[0] + gaps[0] ** 2 * secants[1]) / both


def cubic_spline(
    x: Array, y: Array, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Piecewise:
    x, y = floats(x), np.moveaxis(floats(y), axis, 0)
    if x.ndim != 1 or len(x) < 2 or len(y) != len(x):
        raise invalid(f"A spline cannot go through `x` of shape {x.shape} and {len(y)} values")
    gaps, n = np.diff(x), len(x)
    require(gaps > 0, "`x` must be strictly increasing")
    wide = spread(gaps, y.ndim - 1)
    secants = np.diff(y, axis=0) / wide
    is_periodic = isinstance(bc_type, str) and bc_type == "periodic"
    here = np.arange(0 if is_periodic else 1, n - 1)  # the knots at which the curvature is continuous
    before = (here - 1) % (n - 1)
    rows, columns = [here] * 3, [before, here, here + 1]
    entries = [gaps[here], 2 * (gaps[here] + gaps[before]), gaps[before]]
    inner = 3 * (wide[here] * secants[before] + wide[before] * secants[here])
    if is_periodic:
        require(np.isclose(y[0], y[-1], 1e-15, 1e-15), "A periodic spline needs equal first and last values")
        sides, ends = [inner, 0 * secants[:1]], [(n - 1, 0, [1.0, -1.0])]
    else:
        kinds = [bc_type] * 2 if isinstance(bc_type, str) else list(bc_type)
        (left, first), (right, last) = (
            _end(kind, gaps[::way], secants[::way], way) for kind, way in zip(kinds, (1, -1), strict=True)
        )
        if n == 3 and all(isinstance(kind, str) and kind == "not-a-knot" for kind in kinds):  # one parabola
            left, first, right, last = [1.0, 1.0], 2 * secants[0], [1.0, 1.0], 2 * secants[1]
        sides, ends = [floats(first)[None], inner, floats(last)[None]], [(0, 1, left), (n - 1, n - 2, right)]
    for end, neighbour, factors in ends:
        rows, columns = [*rows, np.array([end, end])], [*columns, np.array([end, neighbour])]
        entries.append(floats(factors))
    matrix = Sparse(
        np.concatenate(entries), np.concatenate(rows), np.concatenate(columns), (n, n), sparse.coo_array
    )
    slopes = wrap(solve(matrix, to_value(np.concatenate(sides).reshape(n, -1)))).reshape(y.shape)
    bend = (slopes[:-1] + slopes[1:] - 2 * secants) / wide
    c = np.stack([bend / wide, (secants - slopes[:-1]) / wide - bend, slopes[:-1], y[:-1]])
    default = "periodic" if is_periodic else True
    return Piecewise(c, x, default if extrapolate is None else extrapolate, axis % y.ndim)
