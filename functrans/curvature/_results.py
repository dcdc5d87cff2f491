"""What the estimators report: plain records that print as short tables and pickle, and any shortfall."""

import html
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from functrans import tree
from functrans._src.tree.kinds import printable
from functrans._src.tree.selectors import dotted_paths
from functrans.curvature._layout import Tree
from functrans.curvature._plot import plot_density
from functrans.curvature._vectors import Array
from functrans.errors import FunctransError, FunctransTypeError, FunctransWarning, warn

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Value = TypeVar("_Value")  # a float, a tree like params, or a list of such trees
_PerDamping = TypeVar("_PerDamping", float, Array)

_MOST_ROWS = 20


class ConvergenceWarning(FunctransWarning, RuntimeWarning):
    """An estimator used up the budget that it was given, before it had the accuracy that was asked of it."""


class ConvergenceError(FunctransError, RuntimeError):
    """An estimator did not converge within its default budget. `result` is how far it came."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def reported(result: _Value, shortfall: str, *, has_own_budget: bool) -> _Value:
    """The result, unless it falls short without the user having set a limit."""
    if shortfall and not has_own_budget:
        raise ConvergenceError(f"{shortfall}\nThis error's `result` holds the unconverged estimate.", result)
    if shortfall:
        warn(shortfall, ConvergenceWarning)
    return result


def student_factor(samples: int) -> float:
    """What a sample's standard error must be multiplied by for two of them to cover 95.45%.

    This is half that quantile of Student's t, rounded up, and from its expansion in 1/ν for ν over 4.
    """
    freedom = samples - 1
    if freedom <= 4:
        return (6.99, 2.27, 1.66, 1.44)[freedom - 1]
    return 1 + 1.25 / freedom + 1.53 / freedom**2 + 1.7 / freedom**3


class _Table:
    def _table(self) -> tuple[str, list[list[str]]]:
        """The title, and the rows with the header first."""
        raise NotImplementedError

    def _short_table(self) -> tuple[str, list[list[str]]]:
        title, (header, *rows) = self._table()
        if len(rows) > _MOST_ROWS:
            rows[_MOST_ROWS // 2 : -_MOST_ROWS // 2] = [["..."] * len(header)]
        return title, [header, *[list(map(printable, row)) for row in rows]]

    def __repr__(self) -> str:
        title, rows = self._short_table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows
        ]
        return "\n".join([title, *lines])

    def _repr_html_(self) -> str:
        title, (header, *rows) = self._short_table()

        def line(tag: str, cells: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        body = "".join(line("td", row) for row in rows)
        return f"<p>{html.escape(title)}</p><table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"


def _title(subject: str, products: int, converged: bool = True) -> str:
    return (
        f"{subject} from {products:,} product{'s' * (products != 1)}{'' if converged else ': NOT CONVERGED'}"
    )


def _ranks(top: int, total: int) -> list[str]:
    return [f"top {i + 1}" if i < top else f"bottom {total - i}" for i in range(total)]


def _with_error(value: float, stderr: float) -> list[str]:
    """The value, to about the second digit of its error, and that error."""
    digits = (
        math.floor(math.log10(abs(value))) - math.floor(math.log10(stderr)) + 2 if value and stderr else 8
    )
    return [f"{value:.{min(max(digits, 3), 12)}g}", f"{stderr:.2g}"]


@dataclass(frozen=True, repr=False, eq=False)
class Eigenpairs(_Table):
    """The result of `eigs`: descending `values`, of which the first `top` are from the upper end.

    `vectors` are orthonormal trees like params, and `residuals` holds ‖Hv − λv‖, which bounds the distance from
    each value to an eigenvalue. If it is `resumable`, `eigs(start=result)` on the same operator goes on from it.
    """

    values: Array
    vectors: list[Tree]
    residuals: Array
    converged: bool
    products: int
    top: int
    resumable: bool = False

    def _table(self) -> tuple[str, list[list[str]]]:
        pairs = zip(_ranks(self.top, len(self.values)), self.values, self.residuals, strict=True)
        rows = [[rank, f"{value:.7g}", f"{residual:.1e}"] for rank, value, residual in pairs]
        return _title("Eigenvalues", self.products, self.converged), [["", "value", "residual"], *rows]


@dataclass(frozen=True, repr=False, eq=False)
class StreamEigenpairs(_Table):
    """The result of `eigs` on a stream: the Rayleigh quotients of `vectors`, and their sampling errors."""

    values: Array
    vectors: list[Tree]
    stderr: Array
    products: int
    top: int
    converged: bool = True

    def _table(self) -> tuple[str, list[list[str]]]:
        pairs = zip(_ranks(self.top, len(self.values)), self.values, self.stderr, strict=True)
        rows = [[rank, *_with_error(value, stderr)] for rank, value, stderr in pairs]
        return _title("Eigenvalues of a stream", self.products, self.converged), [
            ["", "value", "stderr"],
            *rows,
        ]


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(_Table, Generic[_Value]):
    """The result of `trace`, `diagonal` or `logdet`. `stderr` is 0 where the value is exact."""

    quantity: str
    value: _Value
    stderr: _Value
    products: int
    converged: bool = True

    def __float__(self: "Estimate[float]") -> float:
        if not self._is_number:
            raise FunctransTypeError(
                f"An estimate of the {self.quantity} is not one number.\nRead its `value`."
            )
        return float(self.value)

    def __format__(self: "Estimate[float]", spec: str) -> str:
        return format(float(self), spec) if spec else repr(self)

    @property
    def _is_number(self) -> bool:
        return self.quantity in ("logdet", "trace")

    def _table(self: "Estimate[Tree]") -> tuple[str, list[list[str]]]:
        title = _title("Estimate", self.products, self.converged)
        if self._is_number:
            return title, [["", "value", "stderr"], [self.quantity, *_with_error(self.value, self.stderr)]]
        leaves, names = tree.leaves(self.value), [path or self.quantity for path in dotted_paths(self.value)]
        if self.quantity != "diagonal":
            parts = zip(names, leaves, tree.leaves(self.stderr), strict=True)
            return title, [["", "trace", "stderr"], *[[name, *_with_error(*pair)] for name, *pair in parts]]
        rows = [["", "size", "mean", "min", "max", "mean stderr"]]
        for name, leaf, stderr in zip(names, leaves, tree.leaves(self.stderr), strict=True):
            if np.size(leaf):
                figures = (np.mean(leaf), np.min(leaf), np.max(leaf), np.mean(stderr))
                rows.append([name, f"{np.size(leaf):,}", *(f"{float(figure):.3g}" for figure in figures)])
        return title, rows


@dataclass(frozen=True, repr=False, eq=False)
class Density(_Table):
    """The result of `density`: a curve `density` over `grid` whose integral is 1.

    It smooths the ascending `nodes`, each of which stands for the share `weights` of the `size` eigenvalues.
    """

    grid: Array
    density: Array
    nodes: Array
    weights: Array
    size: int
    products: int
    log: bool = False

    def plot(self, ax: "Axes | None" = None, **style: object) -> "Axes":
        """Draw the density on a logarithmic axis, on `ax` or in a new figure, and return the axes.

        `style`, such as `label=` or `color=`, goes to Matplotlib's `plot`.
        """
        return plot_density(self.grid, self.density, self.size, self.log, ax, style)

    def _table(self) -> tuple[str, list[list[str]]]:
        shares = {"1%": 0.01, "median": 0.5, "99%": 0.99}
        quantiles = self.nodes[np.searchsorted(np.cumsum(self.weights), list(shares.values()))]
        figures = {
            "smallest": self.nodes[0],
            **dict(zip(shares, quantiles, strict=True)),
            "largest": self.nodes[-1],
        }
        rows = [[name, f"{figure:.4g}"] for name, figure in figures.items()]
        return _title("Spectral density", self.products), [["", "eigenvalue"], *rows]


@dataclass(frozen=True, repr=False, eq=False)
class Solution(_Table, Generic[_Value, _PerDamping]):
    """The result of `solve`. For a list of dampings, `x` is a list, and `residual` an array.

    For a matrix of columns, `residual` has a last axis with one entry for each.
    """

    x: _Value
    residual: _PerDamping
    converged: bool
    products: int
    damping: _PerDamping

    def _table(self) -> tuple[str, list[list[str]]]:
        pairs = zip(
            np.ravel(self.damping), np.reshape(self.residual, (np.size(self.damping), -1)).max(1), strict=True
        )
        rows: list[list[str]] = [[f"{damping:g}", f"{residual:.1e}"] for damping, residual in pairs]
        return _title("Solution", self.products, self.converged), [["damping", "residual"], *rows]
