"""The figure of a spectral density."""

from typing import TYPE_CHECKING, Any

import numpy as np

from functrans.curvature._vectors import Array
from functrans.errors import missing_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_density(
    grid: Array, density: Array, size: int, log: bool, ax: "Axes | None", style: dict[str, Any]
) -> "Axes":
    """Draw on `ax`, or on a new figure as wide as a paper's column. Returns the axes."""
    if ax is None:
        try:
            from matplotlib import pyplot
        except ImportError:
            raise missing_extra("Plotting a density", "matplotlib", "plot") from None
        ax = pyplot.subplots(figsize=(4.8, 3.0), dpi=150, layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)

    width = np.log10(grid[-1] / grid[0]) if log else grid[-1] - grid[0]
    if log:
        density = density * grid * np.log(10)
        ax.set_xscale("log")
    # The axis ends below the height of one eigenvalue spread over the whole range. Lower down are only tails.
    floor, ceiling = 0.3 / (size * width), 3 * density.max()
    if ax.has_data():
        floor, ceiling = min(floor, ax.get_ylim()[0]), max(ceiling, ax.get_ylim()[1])
    # Far under the axis, so that it stays hidden when a later curve lowers the axis.
    hidden = 1e-6 * 0.3 / (size * width)
    curve = np.maximum(density, hidden)
    thin: dict[str, Any] = {} if "lw" in style else {"linewidth": 1.0}
    (line,) = ax.plot(grid, curve, **(thin | style))
    ax.fill_between(grid, hidden, curve, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.set_yscale("log")
    ax.set_ylim(floor if floor > 0 else hidden, ceiling)
    ax.set_xlabel("Eigenvalue")
    ax.set_ylabel("Density per decade" if log else "Density")
    return ax
