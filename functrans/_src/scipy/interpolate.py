"""SciPy's interpolators, with derivatives in their knots, their values and the points that they are asked for."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import interpolate

from functrans._src.array.handle import Array, Composite
from functrans._src.array.validation import invalid, require
from functrans._src.scipy.namespace import provides_class
from functrans._src.scipy.splines import Piecewise, cell_of, cubic_spline, floats, placed, spread
from functrans.errors import unsupported

_KINDS = {0: "zero", 1: "linear", "slinear": "linear", 3: "cubic"}


class Line(Composite):
    """`interp1d`."""

    def __init__(
        self,
        x: Array,
        y: Array,
        kind: Any = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: bool | None = None,
        fill_value: Any = np.nan,
        assume_sorted: bool = False,
    ) -> None:
        x, y, self._kind = floats(x), floats(y), _KINDS.get(kind, kind)
        if self._kind not in ("linear", "cubic", "nearest", "nearest-up", "previous", "next", "zero"):
            raise unsupported(f"interp1d with kind={kind!r}", "Use 'linear' or 'cubic'.")
        if x.shape != (y.shape[axis],):
            raise invalid(f"`x` of shape {x.shape} does not fit axis {axis} of `y`, of shape {y.shape}")
        self._axis, order = axis % y.ndim, slice(None) if assume_sorted else np.argsort(x, kind="stable")
        self.x, self._y, self._fill = x[order], np.moveaxis(y, axis, 0)[order], fill_value
        self._extrapolates = isinstance(fill_value, str)
        self._refuses = not self._extrapolates if bounds_error is None else bounds_error
        self._spline = cubic_spline(self.x, self._y) if self._kind == "cubic" else None

    def parts(self) -> list[Array]:
        return [self.x, self._y, self._fill]

    def __call__(self, x: Array) -> Array:
        t, knots, y, kind = floats(x), self.x, self._y, self._kind
        below, above = (spread(mask, y.ndim - 1) for mask in (t < knots[0], t > knots[-1]))
        if self._refuses:
            require(~(below | above), "A point lies outside the range of interp1d")
        if self._spline is not None:
            found = self._spline(t)
        elif kind == "linear":
            cell = cell_of(
                knots, t, "right" if y.ndim == 1 and not self._extrapolates else "left"
            )  # as SciPy
            found = y[cell] + (y[cell + 1] - y[cell]) * spread(
                (t - knots[cell]) / np.diff(knots)[cell], y.ndim - 1
            )
        elif kind.startswith("nearest"):
            found = y[
                np.searchsorted((knots[1:] + knots[:-1]) / 2, t, "left" if kind == "nearest" else "right")
            ]
        else:
            place = (
                np.searchsorted(knots, t, "left")
                if kind == "next"
                else np.searchsorted(knots, t, "right") - 1
            )
            found = y[np.clip(place, 0, len(knots) - 1)]
            found = found if kind == "zero" else np.where(above if kind == "next" else below, np.nan, found)
        if not self._extrapolates:
            low, high = (
                self._fill if isinstance(self._fill, tuple) and len(self._fill) == 2 else [self._fill] * 2
            )
            found = np.where(below, low, np.where(above, high, found))
        return placed(found, t.ndim, self._axis)


def _line_of(f: Any) -> Line:
    kind = f._spline.k if hasattr(f, "_spline") else f._kind
    return Line(
        f.x, f.y, kind, f.axis, bounds_error=f.bounds_error, fill_value=f.fill_value, assume_sorted=True
    )


class Grid(Composite):
    """`RegularGridInterpolator`."""

    def __init__(
        self,
        points: Sequence[Array],
        values: Array,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: Any = np.nan,
    ) -> None:
        self.grid, self.values = list(map(floats, points)), floats(values)
        self.method, self.bounds_error, self.fill_value = method, bounds_error, fill_value
        if [knots.shape for knots in self.grid] != [(n,) for n in self.values.shape[: len(self.grid)]]:
            raise invalid(f"The grid does not fit values of shape {self.values.shape}")

    def parts(self) -> list[Array]:
        return [*self.grid, self.values, self.fill_value]

    def __call__(self, xi: Any, method: str | None = None) -> Array:
        if (method := method or self.method) not in ("linear", "nearest"):
            raise unsupported(f"RegularGridInterpolator with method={method!r}", "Use 'linear' or 'nearest'.")
        count = len(self.grid)
        points = np.stack(np.broadcast_arrays(*map(floats, xi)), -1) if isinstance(xi, tuple) else floats(xi)
        points = points.reshape(-1, count) if points.ndim == 1 and not isinstance(xi, tuple) else points
        if points.shape[-1] != count:
            raise invalid(f"Points of shape {points.shape} do not fit a grid of {count} axes")
        corners, is_outside = [], np.zeros((), bool)
        for axis, given in enumerate(self.grid):
            way = np.sign(given[-1] - given[0])  # an axis may descend
            knots, t = way * given, way * points[..., axis]
            require(np.diff(knots) > 0, "The points of each axis must strictly ascend or descend")
            cell, is_outside = cell_of(knots, t), is_outside | (t < knots[0]) | (t > knots[-1])
            share = (t - knots[cell]) / np.diff(knots)[cell]
            nearest = cell + np.where(way > 0, share > 0.5, share >= 0.5)
            corners.append(
                [(cell, 1 - share), (cell + 1, share)] if method == "linear" else [(nearest, 1 + 0 * t)]
            )
        if self.bounds_error:
            require(~is_outside, "A point lies outside the grid")
        found, rank = 0.0, self.values.ndim - count
        for corner in itertools.product(*corners):
            weight = np.prod(np.stack([share for _, share in corner]), 0)
            found = found + self.values[tuple([cell for cell, _ in corner])] * spread(weight, rank)
        return (
            found if self.fill_value is None else np.where(spread(is_outside, rank), self.fill_value, found)
        )


def _piecewise_of(f: Any) -> Piecewise:
    return Piecewise(f.c, f.x, f.extrapolate, f.axis)


def _only_points(*args: object, **kwargs: object) -> None:
    raise unsupported(
        "Making this interpolator", "Use CubicSpline. One that is made of plain values takes traced points."
    )


provides_class(interpolate.interp1d, Line, _line_of, "not of order 2, or above 3")
provides_class(interpolate.CubicSpline, cubic_spline, _piecewise_of, "")
provides_class(
    interpolate.RegularGridInterpolator,
    Grid,
    lambda f: Grid(f.grid, f.values, f.method, f.bounds_error, f.fill_value),
    "linear or nearest",
)
for _class in (interpolate.PchipInterpolator, interpolate.Akima1DInterpolator):
    provides_class(_class, _only_points, _piecewise_of, "in the points only")
