"""What a type checker makes of a user's script, and of the engine's three kinds of array."""

import re

import numpy as np
import pytest

import functrans as ft
from tests.checkout import ROOT

# Exactly the lines that end in "# wrong" must be flagged.
SCRIPT = """
from typing import assert_type

import numpy
from numpy.typing import NDArray

import functrans as ft
import functrans.numpy as np
from functrans import curvature, nn, optim
from functrans.numpy.linalg import norm
from functrans.scipy.special import logsumexp

Vector = NDArray[numpy.float64]

def loss(w: Vector, rate: float) -> float:
    return float(norm(w)) * rate

w: Vector = np.zeros(3)
np.zeroes(3)  # wrong
ft.gradd  # wrong
assert_type(ft.__version__, str)
assert_type(ft.grad(loss)(w, rate=2.0), Vector)
assert_type(ft.value_and_grad(loss)(w, 2.0), tuple[float, Vector])
assert_type(ft.jit(loss)(w, 2.0), float)
assert_type(ft.jit(loss).explain(w, 2.0), str)
assert_type(ft.checkpoint(loss)(w, 2.0), float)
assert_type(ft.trace(loss)(w, 2.0), ft.Program)
assert_type(ft.cond(True, lambda: 1.0, lambda: 2.0), float)
ft.grad(loss, (0, 1), has_aux=False)(w, 2.0)
ft.jit(ft.hvp(loss))(w, w, 2.0)
ft.vmap(loss, (0, None))(w, 2.0)
ft.grad(loss, has_axu=True)  # wrong
ft.grad(loss)(w)  # wrong
ft.hessian(loss)(w, "2")  # wrong
ft.hvp(loss)(w, 2.0)  # wrong
ft.jit(loss)(w)  # wrong
ft.jit(loss).explian  # wrong
ft.jit(static_argnum=1)  # wrong

class Model:
    @ft.jit
    def predict(self, x: Vector) -> Vector:
        return x

@ft.jit(static_argnames="steps")
def simulate(x: Vector, steps: int) -> Vector:
    return x

assert_type(Model().predict(w), Vector)
assert_type(simulate(w, steps=3), Vector)
simulate(w, step=3)  # wrong

H = curvature.hessian(lambda w: logsumexp(w), w)
assert_type(H.eigs(), curvature.Eigenpairs)
H.eigs().eigenvalues  # wrong
optim.adam(0.1).updat  # wrong
nn.rellu  # wrong

from functrans._src import primitives as ops
from functrans._src.array.handle import TracedArray, read
from functrans._src.core import Tangent, Value

def engine(handle: TracedArray, value: Value, tangent: Tangent) -> None:
    ops.add(read(handle), value * 2)
    ops.add(handle, value)  # wrong
    ops.add(tangent, value)  # wrong
    read(value)  # wrong
"""


@pytest.fixture(scope="module")
def flagged(tmp_path_factory):
    """The report's lines, by the script's line that each is about."""
    api = pytest.importorskip("mypy.api")
    folder = tmp_path_factory.mktemp("typed")
    script = SCRIPT + "".join(f"ft.{name}\n" for name in dir(ft))
    (folder / "script.py").write_text(script)
    (folder / "mypy.ini").write_text(
        f"[mypy]\nmypy_path = {ROOT}\ncache_dir = {folder / 'cache'}\nfollow_imports = silent\n"
    )
    report = api.run(["--config-file", str(folder / "mypy.ini"), str(folder / "script.py")])[0]
    lines = script.splitlines()
    return {lines[int(n) - 1]: text for n, text in re.findall(r"script\.py:(\d+): error(.*)", report)}


@pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.2.0", reason="NumPy's stubs do not list their names"
)
def test_right_lines_pass_and_mistakes_are_flagged(flagged):
    assert set(flagged) == {line for line in SCRIPT.splitlines() if line.endswith("# wrong")}, flagged
