"""The real NVRTC and the real CuPy, which need no GPU for this."""

import json
import subprocess
import sys
import types

import cupy
import ml_dtypes
import numpy as np

import functrans as ft
from functrans._src import primitives as ops
from functrans._src.backends.cuda import compiler, operations
from functrans._src.backends.cuda.emit import Source
from tests.backends.cuda.checking import jit, normal, on_standin, with_real_cupy
from tests.backends.programs import random_case, with_gradient

pytestmark = with_real_cupy
DTYPES = [*map(np.dtype, "?bBhHiIlLefd"), np.dtype(ml_dtypes.bfloat16)]


def run_with_the_real_cupy(source, data):
    command = [sys.executable, "-c", f"import json, sys\ndata = json.load(sys.stdin)\n{source}"]
    done = subprocess.run(command, input=json.dumps(data), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def assert_accepted(sources, capabilities):
    source = (
        "from functrans._src.backends.cuda.compiler import compile_source\n"
        "assert all(compile_source(*pair).startswith(b'\\x7fELF') for pair in data)"
    )
    run_with_the_real_cupy(source, [(compiler._module_text(sources), each) for each in capabilities])


def test_nvrtc_accepts_each_operation_on_each_dtype():
    sources = []
    for dtype in DTYPES:
        own = operations.type_name(dtype)
        values = [
            operations.expression(types.SimpleNamespace(name=name), ["*x", "x[1]", "x[2]"], dtype, dtype)
            for name in operations._templates(dtype)
        ]
        values += [
            f"({operations.type_name(other)})({operations.expression(ops.convert_p, ['*x'], dtype, other)})"
            for other in DTYPES
        ]
        lines = [f"y[{i}] = {value};" for i, value in enumerate(values)]
        sources.append(
            Source(f"(const {own}* x, {own}* y) {{ {' '.join(lines)} }}".replace("*x", "x[0]"), (1, 1), 1)
        )
    assert_accepted(sources, ["75", "90", "120"])


def test_nvrtc_accepts_the_kernels_of_whole_programs(monkeypatch):
    def model(w, x, rows):
        h = np.tanh(x @ w)[rows]
        h[rows] = h[::-1]
        h = ft.scan(lambda c, row: (c + row.max(), c * row), h[0], h)[1] if h.sum() != 7 else h
        return np.sum(h.astype(float) ** 2) + np.linalg.slogdet(w.astype(float))[1] + np.any(x > 0, 1).sum()

    monkeypatch.setattr(compiler, "_FUNCTIONS", type(compiler._FUNCTIONS)(10**6))
    for dtype in (np.float16, ml_dtypes.bfloat16, np.float32):
        jit(ft.grad(model))(normal(90, 90, dtype=dtype), normal(100, 90, dtype=dtype), np.arange(50) // 2)
    jit(lambda x: (x.sum(0), x.prod(), x.astype(int).min(1)))(normal(100_000, 5))
    for seed in range(5):
        f, args = random_case(seed)
        jit(with_gradient(f))(*args)
    sources = [Source(text, (1, 1), threads) for _, text, threads in compiler._FUNCTIONS]
    assert all(
        any(word in s.text for s in sources)
        for word in ("atomicAdd", "atomicMax", "atomicMin", "fold<", "ballot")
    )
    assert_accepted(sources, ["90"])


@on_standin
def test_the_real_cupy_has_what_the_stand_in_offers():
    owners = {"cupy": cupy, "cupy.ndarray": cupy.ndarray, "cupy.linalg": cupy.linalg, "cupy.fft": cupy.fft}
    names = [
        f"{path}:{name}".replace(".ndarray:", ":ndarray.")
        for path, owner in owners.items()
        for name in vars(owner)
        if not name.startswith("_") and name not in ("STATISTICS", "FUNCTIONS", "np", "by_numpy")
    ]
    run_with_the_real_cupy("import pkgutil\nfor name in data: pkgutil.resolve_name(name)", names)


def test_an_array_of_the_real_cupy_gives_way_to_a_traced_one():
    source = """
import cupy, numpy as np, functrans as ft
from functrans._src.core import device
from functrans._src.watch import checks
plain = np.arange(1.0, 7)
memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(4096, plain.nbytes, None, 0), 0)
w = cupy.ndarray(plain.shape, plain.dtype, memory)  # its entries are never read
device.on_host, checks.device_bits = lambda x: plain, lambda label, x: checks.Check(label, "True", ())
for text in data:
    found = ft.jit(eval(f"lambda x: {text}"), backend="numpy")(plain[::-1])
    assert np.allclose(found, eval(text, {"np": np, "w": plain, "x": plain[::-1]})), text
"""
    run_with_the_real_cupy(
        source,
        ["w * x", "x - w", "w > x", "w**x", "w @ x", "np.maximum(w, x)", "np.arctan2(w, x)", "np.dot(w, x)"],
    )
