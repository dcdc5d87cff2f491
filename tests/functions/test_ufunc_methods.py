import numpy as np
import pytest

import functrans as ft
from tests.laws import agrees, assert_close, assert_gradient, check_function, normal, sample

BINARY = sorted(
    {
        u
        for u in vars(np).values()
        if isinstance(u, np.ufunc) and (u.nin, u.nout, u.signature) == (2, 1, None)
    },
    key=lambda u: u.__name__,
)
SMOOTH = [
    np.add,
    np.multiply,
    np.subtract,
    np.divide,
    np.maximum,
    np.fmin,
    np.logaddexp,
    np.logaddexp2,
    np.hypot,
]
MASK = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 1, 0]], bool)


def calls(ufunc):
    return [
        lambda x: [ufunc.reduce(x), ufunc.reduce(x, -2, keepdims=True), ufunc.reduce(x[:1])],
        lambda x: ufunc.reduce(x, None),
        lambda x: ufunc.reduce(x, initial=2, where=MASK),
        lambda x: ufunc.accumulate(x),
        lambda x: ufunc.reduceat(x, [0, 2, 2, 1]),
        lambda x: ufunc.outer(x, x[0]),
    ]


@pytest.mark.parametrize("ufunc", BINARY, ids=lambda u: u.__name__)
def test_every_binary_ufunc(ufunc):
    for dtype in (np.float32, np.uint8, bool):
        x = abs(sample(3, 4, dtype=dtype))
        for f in [*calls(ufunc), lambda x: ufunc.reduce(x[:0]), lambda x: ufunc.reduce(x, where=MASK)]:
            if ufunc is not np.ldexp:  # NumPy's own folds mix up its two operand types
                agrees(f, x)


@pytest.mark.parametrize("ufunc", SMOOTH, ids=lambda u: u.__name__)
def test_laws(ufunc):
    chosen = [f for i, f in enumerate(calls(ufunc)) if i != 1 or ufunc not in (np.subtract, np.divide)]
    check_function(lambda x: [f(x) for f in chosen], normal(3, 4) + np.sign(normal(3, 4)) / 2)


@pytest.mark.parametrize("ufunc", [np.power, np.float_power, np.arctan2, np.remainder, np.copysign])
def test_steps_that_do_not_associate(ufunc):
    def by_hand(x):
        return ufunc(ufunc(x[0], x[1]), x[2])

    x = np.array([2.3, 0.9, 0.4])
    assert_close(ft.hessian(lambda x: ufunc.reduce(x) ** 2)(x), ft.hessian(lambda x: by_hand(x) ** 2)(x))


def test_out_and_dtype():
    def f(x):
        wide = np.zeros_like(x, float, shape=(3,))
        return [
            np.add.reduce(x, 1, out=wide),
            np.subtract.accumulate(x, 1, np.float32),
            np.add.outer(x, 1, dtype=float),
        ]

    agrees(f, sample(3, 4, dtype=np.uint8))


def test_all_ties_share_equally():
    x = [1, 3, 3, 0, 3]
    for ufunc in (np.maximum, np.fmax):
        assert_gradient(ufunc.reduce, x, [0, 1 / 3, 1 / 3, 0, 1 / 3])
        assert_gradient(lambda x, ufunc=ufunc: ufunc.accumulate(x)[-1], x, [0, 1 / 3, 1 / 3, 0, 1 / 3])
    assert_gradient(lambda x: np.sum(np.maximum.reduceat(x, [0, 3])), x, [0, 0.5, 0.5, 0, 1])
    assert_gradient(np.fmax.reduce, [np.nan, 2, np.nan, 2], [0, 0.5, 0, 0.5])


def test_a_later_nan_does_not_reach_an_earlier_maximum():
    assert_gradient(lambda x: np.maximum.accumulate(x)[1], [1, 2, np.nan], [0, 1, 0])


@pytest.mark.parametrize("f", [np.logaddexp.reduce, lambda x: np.logaddexp.accumulate(x)[-1]])
def test_log_sums_far_out(f):
    assert_gradient(f, [1e300] * 3, [1 / 3] * 3)
    assert_gradient(f, [-np.inf, -np.inf, -1000, -1000], [0, 0, 0.5, 0.5])
    assert_gradient(f, [0, -50, -np.inf], [1, np.exp(-50), 0])
    assert_gradient(f, [-np.inf] * 2, [0.5, 0.5])
    assert ft.jit(f)(np.array([0.0, -50.0])) == pytest.approx(np.exp(-50), rel=1e-12, abs=0)
    assert_close(ft.hessian(f)(np.array([-np.inf, 7, 7])), np.array([[0, 0, 0], [0, 1, -1], [0, -1, 1]]) / 4)


def test_hypot_through_zeros_and_far_out():
    assert_gradient(np.hypot.reduce, [0, 0], [0, 0])
    assert_gradient(np.hypot.reduce, [3e200, 0, -4e200], [0.6, 0, -0.8])
    assert_close(ft.hessian(np.hypot.reduce)(np.array([0.0, 0.0, 2.0])), np.diag([0.5, 0.5, 0]))


@pytest.mark.parametrize("ufunc", SMOOTH, ids=lambda u: u.__name__)
def test_programs_do_not_grow_with_the_axis(ufunc):
    f = ft.grad(lambda x: np.sum(ufunc.accumulate(x)) + np.sum(ufunc.reduceat(x, np.arange(0, len(x), 4))))
    short, long = (len(ft.trace(f)(1 + normal(n) / 100).equations) for n in (16, 400))
    assert short == long


def test_reduceat_checks_its_indices():
    agrees(lambda x: np.add.reduceat(x, [0, 5]), normal(5))
