import pickle
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import functrans as ft
from functrans import curvature
from tests.curvature.planted import diagonal_operator

OPERATOR = diagonal_operator(np.arange(1.0, 41))
RESULTS = {
    "bottom 1": lambda: OPERATOR.eigs(2, 1),
    "...": lambda: OPERATOR.eigs(40),
    "820": OPERATOR.trace,
    "20.5": OPERATOR.diagonal,
    "logdet": lambda: OPERATOR.logdet(30),
    "median": OPERATOR.density,
    "0.25": lambda: OPERATOR.solve(np.ones(40), [0.25, 1]),
    "2.346": lambda: curvature.StreamEigenpairs(np.array([2.34567]), [np.ones(1)], np.array([0.012]), 9, 1),
    "NOT CONVERGED": lambda: curvature.Solution(np.ones(1), 0.5, False, 3, 0.0),
}


@pytest.mark.parametrize("shown", RESULTS)
def test_a_result_prints_as_a_short_table_and_pickles(shown):
    result = RESULTS[shown]()
    lines = repr(result).splitlines()
    assert shown in repr(result) and len(lines) <= 25
    assert len({len(line) for line in lines[1:]}) == 1
    page = ElementTree.fromstring(f"<div>{result._repr_html_()}</div>")
    assert shown in "".join(page.itertext())
    assert len(page.findall(".//tr")) == len(lines) - 1
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_two_densities_share_their_axes():
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    wide, narrow = OPERATOR.density(), diagonal_operator(np.ones(5)).density()
    assert wide.plot(ax, label="wide", lw=2) is narrow.plot(ax) is ax
    assert ax.get_yscale() == "log" and ax.lines[0].get_label() == "wide"
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), wide.grid)
    assert ax.get_ylim()[0] < wide.density.max() < narrow.density.max() < ax.get_ylim()[1]


def test_plotting_without_matplotlib_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ft.FunctransError, match="pip install matplotlib"):
        OPERATOR.density().plot()
