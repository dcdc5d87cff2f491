import numpy as np

import functrans as ft
from tests.laws import (
    assert_close,
    cases,
    check_aliasing,
    check_call,
    check_function,
    check_refusal,
    check_values,
)


@cases(
    lambda s, t: [np.linspace(s, t, num, endpoint) for num in (0, 1, 2, 5) for endpoint in (True, False)],
    lambda s, x: (
        np.linspace(s, x, 4, retstep=True, axis=-1),
        np.linspace(0, x, 3),
        np.linspace(s, [1, 2], 3),
    ),
    lambda s, x: (np.logspace(s / 9, x / 9, 4, base=2, axis=1), np.logspace(0, s / 9, 3, False)),
    lambda s, x: np.logspace(s / 9, 1, 4, base=1 + abs(x), axis=-1),
    lambda x: (np.geomspace(1 + abs(x), 9, 4, axis=1), np.geomspace(-2, -1 - abs(x), 3, False)),
    lambda s: [np.geomspace(1 + abs(s), 9, num) for num in (0, 1)],
)
def test_samples(f):
    check_call(f, dtypes=(np.float32, np.complex128, np.int8))


def test_every_law_for_a_complex_geometric_sequence():
    check_function(lambda a, b: np.geomspace(a, b, 4), np.complex128(-1 + 1j), np.complex128(-2 - 1j))


def test_dtype():
    check_values(lambda s, t: [np.linspace(s, t, 7, dtype=dtype) for dtype in (int, np.float16, complex)])
    check_values(lambda s: (np.logspace(s, 2, 3, dtype=np.float32), np.geomspace(s, 2 * s, 3, dtype=complex)))


def test_the_ends_are_exact():
    samples = ft.jit(lambda a, b: (np.linspace(a, b, 50), np.geomspace(a, b, 50)))(0.1, 0.7)
    assert [(x[0], x[-1]) for x in samples] == [(0.1, 0.7)] * 2


def test_a_python_number_stays_weak():
    end = np.float32(2)
    assert_close(ft.jit(lambda a: np.linspace(a, end, 3))(1.0), np.linspace(1.0, end, 3))


@cases(
    lambda x, u, s: [np.meshgrid(x, u, [1, 2], s, indexing=indexing) for indexing in ("xy", "ij")],
    lambda x, A: (np.meshgrid(x, A, sparse=True), np.meshgrid(x), np.meshgrid(x, x, copy=False)),
)
def test_meshgrid(f):
    check_call(f)


def test_meshgrid_copies_unless_told_not_to():
    check_aliasing(lambda A: [np.meshgrid(A[0], A[1], copy=copy) for copy in (True, False)])


@cases(
    lambda s: np.linspace(s, 1, -1),
    lambda s: np.linspace(s, 1, device="gpu"),
    lambda s: np.geomspace(0 * s, 1),
    lambda x: np.meshgrid(x, indexing="yx"),
)
def test_refusals(f):
    check_refusal(f)
