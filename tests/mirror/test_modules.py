"""What the mirrors of NumPy and SciPy share: the import hook, the look-up by name, and pickling."""

import copy
import importlib
import pickle
import subprocess
import sys

import numpy
import pytest
import scipy

import functrans as ft
import functrans.numpy as np
import functrans.scipy as sp
from functrans._src.mirror.modules import stand_in
from tests.checkout import ROOT
from tests.stored.opcodes import own_globals

HOOKS = """
import sys
import numpy as np
from scipy.special import expit

hooks = list(sys.meta_path)
import functrans as ft
from functrans import nn

assert ft.grad(np.sin)(0.0) == 1 and ft.jit(np.cos, backend="numpy")(0.0) == 1
assert ft.grad(lambda x: nn.relu(x).sum())(np.ones(2)).tolist() == [1, 1]
assert ft.grad(expit)(0.0) == 0.25
assert sys.meta_path == hooks

import functrans.numpy.linalg, functrans.scipy.special
assert sys.meta_path[1:] == hooks
"""


def test_only_importing_a_mirror_installs_the_one_hook():
    subprocess.run([sys.executable, "-c", HOOKS], cwd=ROOT, check=True)


def test_a_librarys_name_leads_to_its_stand_in():
    assert stand_in("numpy") is np and stand_in("numpy.fft") is np.fft is not numpy.fft
    assert stand_in("numpy.fft.fft") is np.fft.fft and stand_in("scipy.special.erf") is sp.special.erf
    assert stand_in("scipy.cluster.vq.whiten") is scipy.cluster.vq.whiten


def test_aliases_stay_one_object():
    assert importlib.import_module("functrans.numpy.emath") is np.emath is np.lib.scimath
    assert sp.special.digamma is sp.special.psi


@pytest.mark.parametrize(
    "name", ["numpy.ma", "numpy.ma.core", "numpy.typing", "scipy.optimize._minimize", "scipy.stats.qmc"]
)
def test_any_other_module_is_the_librarys_own(name):
    assert importlib.import_module(f"functrans.{name}") is importlib.import_module(name)
    assert sys.modules[name].__spec__.name == name


@pytest.mark.parametrize("name", ["numpy.fft.fft", "numpy.pi", "numpy.ma.nothing", "scipy.special.erf"])
def test_what_is_no_module_cannot_be_imported(name):
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module(f"functrans.{name}")


def reopened(thing):
    pickled = pickle.dumps(thing)
    assert not [pair for pair in own_globals(pickled) if "._" in ".".join(pair)]
    return pickle.loads(pickled)


@pytest.mark.parametrize(
    "name",
    [
        *["numpy.sum", "numpy.add", "numpy.r_", "numpy.float32", "numpy.vectorize", "numpy.emath.sqrt"],
        *["numpy.random.Generator", "numpy.random.default_rng", "numpy.polynomial.Chebyshev"],
        *["scipy.special.erf", "scipy.linalg.expm", "scipy.stats.norm", "scipy.stats.norm.pdf"],
    ],
)
def test_a_stand_in_pickles_by_its_public_name(name):
    assert reopened(stand_in(name)) is stand_in(name)


@pytest.mark.parametrize("again", [reopened, copy.deepcopy])
def test_objects_pickle_by_public_names(again):
    assert again(np.add.reduce)([1, 2]) == 3 and again(np.vectorize(abs))([-1]) == [1]
    assert ft.grad(again(np.polynomial.Polynomial([0, 0, 1])))(3.0) == 6
    assert again(type(np.random.default_rng())) is np.random.Generator
    assert again(np.random.default_rng(0)).random() == numpy.random.default_rng(0).random()
    frozen = sp.stats.norm(1, scale=2)
    frozen.random_state = 0
    assert ft.grad(again(frozen).logpdf)(3.0) == ft.grad(again(frozen.logpdf))(3.0) == -0.5
    assert again(frozen).rvs() == scipy.stats.norm(1, 2).rvs(random_state=0)
