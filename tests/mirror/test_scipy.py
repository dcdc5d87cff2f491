"""functrans.scipy as a drop-in for SciPy."""

import importlib
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy

import functrans as ft
import functrans.scipy as sp
from tests.laws import assert_close

MODULES = ["special", "linalg", "stats", "signal"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", MODULES)
def test_every_name_is_there_and_classes_are_scipys(name):
    ours, theirs = getattr(sp, name), getattr(scipy, name)
    assert ours.__all__ == list(theirs.__all__) and set(ours.__all__) <= set(dir(ours))
    for key in theirs.__all__:
        item, original = getattr(ours, key), getattr(theirs, key)
        assert item is original or (callable(item) and item.__doc__ == original.__doc__)
        assert item is original or not isinstance(original, type)


def test_other_modules_fall_through():
    assert sp.constants is scipy.constants and sp.__version__ == scipy.__version__
    for name in ("sparse.csgraph", "linalg.lapack", "signal.windows"):
        assert importlib.import_module(f"functrans.scipy.{name}") is importlib.import_module(f"scipy.{name}")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("functrans.scipy.nothing")
    assert not hasattr(sp, "nothing") and not hasattr(sp.special, "nothing")


def test_outside_a_transform_results_are_scipys():
    out = np.zeros(2)
    assert sp.special.erf([0.5, 1.0], out=out) is out
    assert_close(out, scipy.special.erf([0.5, 1.0]))
    assert_close(sp.special.jv.outer([0, 1], out), scipy.special.jv.outer([0, 1], out))
    assert type(sp.linalg.hilbert(2)) is np.ndarray and sp.special.comb(5, 2, exact=True) == 10
    assert isinstance(sp.special.erf, np.ufunc) and sp.special.erf.__name__ == "erf"


def test_inside_a_transform_arrays_accept_traced_values():
    def f(x):
        matrix, row = sp.linalg.hilbert(2), sp.special.erf(np.zeros(2))
        matrix[0, 0] = x
        row += sp.special.expit([x, 0.0])
        return sp.linalg.det(matrix) + row[0]

    assert_close(ft.grad(f)(0.0), 1 / 3 + 1 / 4)


def test_a_compiled_size_becomes_a_guard():
    assert_close(ft.jit(lambda n: sp.linalg.hilbert(n))(3), scipy.linalg.hilbert(3))


@pytest.mark.parametrize(
    ("f", "name"),
    [
        (lambda x: sp.special.struve(0, x), "scipy.special.struve"),
        (lambda x: scipy.special.struve(0, x), "struve"),
        (lambda x: sp.special.zeta(x), "scipy.special.zeta"),
        (lambda x: sp.linalg.signm([[x]]), "scipy.linalg.signm"),
        (lambda x: sp.linalg.pinv([[x]], atol=1), "scipy.linalg.pinv.*\n.*atol"),
        (lambda x: sp.signal.medfilt([x, 1, 2]), "scipy.signal.medfilt"),
    ],
)
def test_a_name_without_a_rule_is_named(f, name):
    with pytest.raises(ft.FunctransError, match=name):
        ft.grad(f)(2.0)


def test_functions_pickle_by_name():
    for item in (sp.special.erf, sp.special.logsumexp, sp.linalg.expm, sp.stats.norm):
        assert pickle.loads(pickle.dumps(item)) is item


def test_the_registry():
    table = sp.differentiable()
    assert list(table)[:4] == MODULES and "brentq" in table["optimize"]
    assert table["special"]["jn"] == "no derivative in `v`" and table["special"]["digamma"] == ""
    assert (
        "logcdf" in table["stats"]["norm"] and "expm" in table["linalg"] and "medfilt" not in table["signal"]
    )


LOADING = """
import sys
import functrans
assert not {"scipy", "functrans.scipy", "functrans._src.scipy"} & set(sys.modules)

sys.modules["scipy"] = None
try:
    import functrans.scipy.special
except functrans.FunctransError as error:
    assert isinstance(error, ImportError) and "pip install scipy" in str(error)
else:
    raise AssertionError("no error without SciPy")
del sys.modules["scipy"]

from scipy.special import expit
assert functrans.grad(expit)(0.0) == 0.25
assert "scipy.stats" not in sys.modules
"""


def test_it_is_loaded_only_when_needed():
    subprocess.run([sys.executable, "-c", LOADING], check=True)
