"""CuPy's arrays as arguments, results and captured values, and the errors around them."""

import os
import subprocess
import sys
import textwrap
import warnings

import cupy
import numpy as np
import pytest

import functrans as ft
from tests.backends.cuda.checking import jit, normal, on_standin, with_real_cupy
from tests.laws import BACKENDS


@pytest.mark.parametrize("backend", dict.fromkeys(["auto", "cuda", *BACKENDS]))
def test_results_are_where_the_arguments_are(backend):
    f, x = ft.jit(lambda p, c: {"y": p["x"] * c, "sum": p["x"].sum()}, backend=backend), normal(4)
    for _ in range(12):  # the later calls take a shortcut
        there, here = f({"x": cupy.asarray(x)}, 2.0), f({"x": x}, 2.0)
        assert set(map(type, there.values())) == {cupy.ndarray}
        assert list(map(type, here.values())) == [np.ndarray, np.float64]
        np.testing.assert_allclose(there["y"].get(), 2 * x)
    assert ("back end: cuda" in f.explain({"x": cupy.asarray(x)}, 2.0)) == (backend in ("auto", "cuda"))


def test_a_captured_array_is_watched():
    data, traces = cupy.asarray(normal(30, 4)), []

    def loss(w):
        traces.append(None)
        return np.sum((data @ w) ** 2) + w @ (data.T @ data) @ w + np.sum(w * data[0])

    slope, w = jit(ft.grad(loss)), normal(4)
    for _ in range(2):
        plain = data.get()
        for _ in range(3):
            np.testing.assert_allclose(slope(w), 4 * plain.T @ plain @ w + plain[0])
        data[7, 1] += 1e-3
    assert len(traces) == 2


def test_a_static_array_counts_by_its_contents():
    f, w = ft.jit(lambda x, w: x * w["scale"], static_argnums=1), cupy.asarray(np.ones(2))
    assert f(2.0, {"scale": w}).tolist() == [2, 2]
    w += 1
    assert f(2.0, {"scale": w}).tolist() == [4, 4]


def test_a_captured_array_is_held_once():
    w = cupy.asarray(normal(100, 100) / 10)
    f = jit(lambda x: np.tanh(np.sin(x @ w) @ w) @ w)
    program = f._call._program(normal(100))
    assert len({x for e in program.equations for x in e.inputs if x.type.ndim == 2}) == 1


def test_a_write_to_an_argument_reaches_the_caller():
    def accumulate(total, count, x):
        total += x
        count[...] += 1

    total, count, f = cupy.asarray(np.zeros(3)), np.zeros(1), jit(accumulate)
    for _ in range(2):
        f(total, count, np.arange(3.0))
    assert (total.get().tolist(), count.tolist()) == ([0, 2, 4], [2])
    with pytest.raises(ft.FunctransError, match="shares memory"):
        f(total, count, total[::-1])


def test_a_function_that_runs_uncompiled_still_gives_cupy_arrays():
    f = ft.jit(lambda x: x * len(os.listdir(os.path.dirname(__file__))[:1]))
    with pytest.warns(match="uncompiled"):
        results = [f(cupy.asarray(np.ones(2))) for _ in range(2)]
    assert [y.get().tolist() for y in results] == [[1, 1]] * 2


def test_debug_nans_takes_cupy_arrays():
    f = ft.jit(lambda x: np.sqrt(x))
    with ft.debug_nans(), np.errstate(all="ignore"):
        assert f(cupy.asarray(np.array([4.0]))).get() == 2
        with pytest.raises(FloatingPointError):
            f(cupy.asarray(np.array([-4.0])))


def test_a_transform_of_a_cuda_function_takes_numpy_arrays():
    f, x = jit(lambda x: np.sum(np.sin(x) * x)), normal(3, 40)
    np.testing.assert_allclose(ft.vmap(ft.grad(f))(x), np.cos(x) * x + np.sin(x))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ft.grad(np.sum)(x),
        lambda x: ft.vmap(np.sum)(x),
        lambda x: ft.scan(lambda c, x: (c + x, None), 0.0, x),
        lambda x: ft.grad(lambda w: np.sum(x * w))(1.0),
        lambda x: ft.grad(jit(lambda w, x: np.sum(x * w)))(1.0, x),
    ],
)
def test_a_cupy_array_outside_jit_is_refused(call):
    with pytest.raises(ft.FunctransError, match="only inside jit"):
        call(cupy.asarray(np.ones(3)))


def test_a_draw_from_cupy_is_refused():
    with pytest.raises(ft.FunctransError, match=r"functrans\.random"):
        jit(lambda x: x + cupy.random.rand(3))(np.ones(3))


def test_too_little_memory_is_named_and_the_next_call_works():
    f = jit(lambda x: x[:, None] * x)
    with pytest.raises(MemoryError, match="GPU has too little memory") as caught:
        f(np.ones(10**6))
    assert isinstance(caught.value, ft.FunctransError)
    assert f(np.ones(2)).sum() == 4


@on_standin
def test_an_array_on_another_device_is_refused():
    x = cupy.asarray(np.ones(3))
    x.data.device_id = 1
    with pytest.raises(ft.FunctransError, match="on GPU 1"):
        jit(np.sum)(x)


def test_a_forked_child_gets_advice():
    f = jit(lambda x: x + 1)
    f(normal(3))
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if not child:
        try:
            f(normal(3))
        except ft.DeviceError as error:
            os._exit("spawn" not in str(error))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def output_of(source, **environment):
    command = [sys.executable, "-c", "import sys, numpy as np, functrans as ft\n" + textwrap.dedent(source)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_cupy_is_loaded_only_for_cuda_and_is_named_if_it_is_missing():
    output = output_of("""
        ft.jit(ft.grad(np.sum))(np.ones(3))
        print("cupy" in sys.modules)
        sys.modules["cupy"] = None
        ft.jit(np.sum, backend="cuda")
    """)
    assert output.startswith("False") and 'pip install "cupy-cuda13x[ctk]"' in output


@with_real_cupy
def test_the_real_cupy_without_a_device_gives_advice():
    output = output_of('ft.jit(np.sum, backend="cuda")(np.ones(3))', CUDA_VISIBLE_DEVICES="")
    assert "DeviceError: The GPU cannot be used" in output and "nvidia-smi" in output
