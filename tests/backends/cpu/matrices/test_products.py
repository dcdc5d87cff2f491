"""Tiled matrix products: every edge of a tile, on every width of vector."""

import numpy as np
import pytest

import functrans as ft
from tests.laws import seeds

pytest.importorskip("llvmlite")
from functrans._src.backends.cpu.llvm import machine
from functrans._src.backends.cpu.matrices import products


class Wide(machine.Processor):
    """This processor, given the 64-byte vectors of AVX-512. LLVM splits them if it must."""

    vector_bytes = 64


@pytest.fixture(params=["host", "baseline", "wide"])
def target(request, monkeypatch):
    chosen = {"host": machine.host(), "baseline": machine.BASELINE, "wide": Wide(*machine.host())}
    monkeypatch.setattr(machine, "host", lambda: chosen[request.param])


def layouts(a, b, at, bt):
    return a @ b, at.mT @ bt.mT, a[:, ::-1] @ b[:, ::-1], a[:, ::2, 1:] @ b[0, 1:, 1:]


@pytest.mark.parametrize("seed", seeds(8))
def test_whole_numbers_multiply_exactly(seed, target):
    rng = np.random.default_rng(seed)
    stack, (rows, inner, columns) = rng.integers(1, 4), rng.integers([3, 30, 3], rng.choice([36, 150], 3))
    dtype = "fd"[seed % 2]
    a, b = (rng.integers(-9, 9, (stack, *shape)).astype(dtype) for shape in ((rows, inner), (inner, columns)))
    args = a, b, a.mT.copy(), b.mT.copy()
    compiled = ft.jit(layouts, backend="native")
    assert "tiled product" in compiled.explain(*args)
    for found, expected in zip(compiled(*args), layouts(*args), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("rows", "inner", "columns", "is_cut"),
    [
        (64, 4096, 64, True),
        (3, 1155, 200, True),
        (300, 1280, 37, True),
        (9, 1031, 9, False),
        (200, 1280, 200, False),
    ],
)
def test_a_long_sum_is_cut_into_pieces_that_add_up(rows, inner, columns, is_cut, target):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, shape).astype(float) for shape in ((1, rows, inner), (1, inner, columns)))
    args = a, b, a.mT.copy(), b.mT.copy()
    assert ("tiled product" in ft.jit(np.matmul, backend="native").explain(a[0], b[0])) == is_cut
    for found, expected in zip(ft.jit(layouts, backend="native")(*args), layouts(*args), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("shape", [(7, 9, 11), (131, 120, 45), (40, 1280, 50)])
def test_a_strong_zero_is_noticed_in_each_corner(shape, target):
    rows, inner, columns = shape
    pull = ft.jit(
        lambda b, seed: ft.vjp(lambda a: a @ b, np.ones((rows, columns)))[1](seed)[0], backend="native"
    )
    for row, column in [(0, 0), (0, -1), (-1, 0), (-1, -1)]:
        b, seed = np.ones((columns, inner)), np.ones((rows, inner))
        b[column, 2], seed[row, 2] = np.inf, 0
        expected = np.full((rows, columns), float(inner))
        expected[:, column], expected[row] = np.inf, inner - 1
        np.testing.assert_array_equal(pull(b, seed), expected)


@pytest.mark.parametrize(("vector_bytes", "registers"), [(32, 16), (64, 32)])
def test_a_tile_fits_the_matrix_and_the_registers(vector_bytes, registers):
    for rows in range(2, 40):
        for columns in range(2, 80):
            m, n, lanes = products.choose_tile(rows, columns, np.dtype("f"), vector_bytes)
            assert m <= rows and lanes <= columns and (n - 1) * lanes < columns and m * n + n < registers
