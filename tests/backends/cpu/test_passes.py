"""Each pass of the native back end does what it is for."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

import functrans as ft
from tests.laws import normal

pytest.importorskip("llvmlite")
from functrans._src.backends.cpu import scheduling
from functrans._src.backends.cpu.control_flow import TaskBuilder
from functrans._src.backends.cpu.runtime import Executable
from functrans._src.backends.cpu.target import CpuTarget
from functrans._src.backends.fuser.fusion import fuse
from functrans._src.backends.fuser.kernel import Op
from functrans._src.backends.fuser.memory import lay_out
from functrans._src.rewrites import simplify


def program_of(f, *args):
    return simplify(ft.trace(f)(*args)._staged.program)


def steps_of(f, *args):
    return fuse(program_of(f, *args), CpuTarget()).steps


def test_elementwise_broadcast_and_reduction_fuse_into_one_loop():
    (kernel,) = steps_of(lambda x, y: np.sum(np.exp(x[:, None] - y) ** 2, axis=1), normal(50), normal(60))
    assert kernel.domain == (50, 60)
    assert [v.type.shape for v in kernel.writes] == [(50,)]


def test_slices_and_their_transposes_fuse_as_index_arithmetic():
    assert len(steps_of(ft.grad(lambda x: np.sum((x[1:] - x[:-1] ** 2) ** 2)), normal(1000))) == 1


def test_a_costly_value_that_is_used_twice_is_computed_once_and_not_stored():
    (kernel,) = steps_of(lambda x: ((y := np.tanh(x)).sum(0), (y * x).max(1)), normal(90, 80))
    assert sum(node.op is Op.CALL for node in kernel.graph.nodes) == 1
    assert sorted(v.type.shape for v in kernel.writes) == [(80,), (90,)]


def test_dead_code_and_common_subexpressions_are_gone():
    program = program_of(lambda x: (np.cos(x), np.sin(x) + np.sin(x))[1], normal(50))
    assert [equation.primitive.name for equation in program.equations] == ["sin", "add"]


def test_tiny_arrays_become_one_run_of_scalars():
    def f(u):
        for _ in range(10):
            u = u + np.stack([u[1] - u[0], u[0] * u[2], np.sum(u)])
        return u

    (kernel,) = steps_of(f, normal(3))
    assert kernel.domain == ()
    assert len(kernel.stores) == 3


def test_long_scalar_code_passes_its_values_on_in_a_few_arrays():
    def f(x):
        for choice in np.random.default_rng(0).integers(0, 4, 400):  # no loop to roll
            x = (np.sin, np.cos, np.tanh, np.arctan)[choice](x) + 0.01
        return x

    kernels = steps_of(ft.grad(f), np.float64(0.3))
    assert len(kernels) > 1
    assert all(len(kernel.reads) + len(kernel.writes) <= 2 * len(kernels) for kernel in kernels)
    assert sum(len(kernel.stores) for kernel in kernels) > 100


def test_writes_in_a_loop_copy_the_array_once():
    def f(x):
        for i in range(1, 30):
            x[i] = x[i - 1] * x[i]
        return x

    assert sum(step.domain == (1000,) for step in steps_of(f, normal(1000))) == 1


def test_repeated_kernels_share_their_code():
    def f(h, w):
        for i in range(20):
            h = np.tanh(h @ w + (i + 2.0))
        return h

    codes = {
        task.code
        for task in TaskBuilder(64).tasks(fuse(program_of(f, normal(8, 32), normal(32, 32)), CpuTarget()))
    }
    assert len(codes) == 2


def test_coalesce_merges_only_axes_that_every_index_walks_as_one():
    (kernel,) = steps_of(lambda x, b: x + b, normal(6, 7, 8), normal(8))
    assert scheduling.coalesce(kernel).domain == (42, 8)


def test_a_short_last_axis_is_unrolled_and_the_long_one_packed_and_vectorised():
    (kernel,) = steps_of(lambda p: np.sum((p[:, None] - p) ** 2, axis=1), normal(100, 3))
    (packing, _), (main, schedule) = scheduling.schedule(kernel, 64)
    assert sorted(packing.domain) == [3, 100]
    assert (main.domain, schedule.lanes) == ((100, 100), 8)
    assert all(node.at.stride(schedule.vector) in (0, 1) for node in main.graph.nodes if node.op == "load")


def test_column_sums_of_a_narrow_array_run_in_registers():
    (kernel,) = steps_of(lambda x: x.sum(0), normal(500, 32))
    assert scheduling.loop_order(kernel, vector=1, lanes=8) == (1, 0)


def test_a_chain_of_layers_reuses_its_buffers():
    def f(h, w):
        for _ in range(30):
            h = np.tanh(h @ w)
        return h

    h = normal(64, 64)
    assert Executable(program_of(f, h, h)).block_bytes <= 2 * h.nbytes


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 6), st.integers(0, 500))))
def test_buffers_that_are_alive_together_never_overlap(items):
    buffers = {i: (first, first + length, size) for i, (first, length, size) in enumerate(items)}
    offsets, total = lay_out(buffers)
    for i, (first, last, size) in buffers.items():
        assert offsets[i] + size <= total
        for j, (other_first, other_last, other_size) in buffers.items():
            if j < i and first <= other_last and other_first <= last:
                assert offsets[i] + size <= offsets[j] or offsets[j] + other_size <= offsets[i]


def test_explain_names_the_back_end_the_kernels_and_the_rest():
    text = ft.jit(lambda x: np.cumsum(np.tanh(x @ x).sum(0)), backend="native").explain(normal(30, 30))
    assert text.startswith("back end: native")
    assert "kernels: 1\nmatrix products and factorisations: 1\nleft to NumPy: cumsum" in text
    assert "tanh" in text
