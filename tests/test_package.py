"""The package's names, which load on first use."""

import subprocess
import sys

import pytest

import functrans as ft
from tests.checkout import ROOT

ERRORS = [
    "ConcretizationError",
    "DeviceError",
    "EscapedValueError",
    "FunctransError",
    "FunctransWarning",
    "GuardError",
    "SliverError",
    "UnsupportedError",
]
FIRST_USES = [
    *[f"ft.{names.split()[0]}" for names in ft._NAMES_BY_MODULE.values()],
    *[f"ft.{name}" for name in ft._SUBMODULES],
    "ft.numpy.zeros(2); ft.numpy.linalg.norm([1.0])",
    "import functrans.scipy.stats",
]


def run(code):
    script = f"import sys, numpy as np, functrans as ft\n{code}"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert not done.returncode, done.stderr


def test_every_public_name_is_listed_and_found():
    assert set(ft.__all__) == {*ft._HOMES, *ERRORS, "tree"} <= set(dir(ft))
    assert all(getattr(ft, name) is not None for name in ft.__all__)
    assert ft.checkpoint is ft.recompute_grad
    with pytest.raises(AttributeError, match="gradient"):
        _ = ft.gradient


def test_the_engine_stays_out_of_sight():
    ft.grad(abs)(1.0)
    assert not [name for name in dir(ft) if name.startswith("_") and name != "__version__"]
    assert all(issubclass(getattr(ft, name), ft.FunctransError | ft.FunctransWarning) for name in ERRORS)


@pytest.mark.parametrize("first", FIRST_USES)
def test_any_name_may_come_first(first):
    run(f"{first}\nassert ft.grad(lambda x: np.cumsum(x).sum())(np.ones(2)).tolist() == [2, 1]")


def test_a_name_may_first_be_used_inside_a_compiled_function():
    run("""
traces = []
def f(x):
    traces.append(x.shape)
    return ft.grad(lambda x: ft.fori_loop(0, 2, lambda i, y: y * x, x))(x)
f = ft.jit(f, backend="numpy")
assert [f(np.float64(x)) for x in (1, 2, 3)] == [3, 12, 27] and len(traces) == 1, traces
""")


def test_threads_may_load_names_at_once():
    run("""
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-5)
names = [*ft.__all__, *ft._SUBMODULES]
assert all(ThreadPoolExecutor(len(names)).map(lambda name: getattr(ft, name), names))
""")


def test_a_gradient_loads_no_extra():
    run(
        "ft.grad(np.sin)(1.0)\nassert not {'scipy', 'llvmlite', 'functrans._src.transforms.jit'} & set(sys.modules)"
    )
