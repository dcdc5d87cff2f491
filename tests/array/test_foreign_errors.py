"""Where plain NumPy has no hook, the answer is right or the error names the fix."""

import math

import numpy as np
import pytest

import functrans as ft
from tests.laws import assert_close, check_function, normal, refuses

X, A = np.array([0.7, 0.3, 1.1]), normal(3, 3)


def boxed(x):
    return np.array([[x[0], 1.0], [x[1], x[2]]])


@pytest.mark.parametrize(
    "f",
    [
        boxed,
        lambda x: boxed(x) @ boxed(x).T + 1,
        lambda x: boxed(x) @ x[:2],
        lambda x: np.sin(np.array([x[0], x[1]])),
        lambda x: np.sum([x[0], x[1] ** 2]),
        lambda x: np.linalg.solve(boxed(x), x[:2]),
    ],
)
def test_object_arrays_of_traced_scalars_flow(f):
    check_function(lambda x: x[0] * f(x), X)


def writing(write):
    def f(x):
        plain = np.zeros(3)
        write(plain, x)
        return plain

    return f


def after_asarray(x):
    array = np.zeros_like(x)
    shown = np.asarray(array)[1:]
    array[1] = x[0]
    return shown


@pytest.mark.parametrize(
    "f",
    [
        np.asarray,
        A.dot,
        lambda x: np.array([x, x]),
        lambda x: np.array([x[0], x[1]], float),
        lambda x: boxed(x).astype(float),
        lambda x: np.linalg.inv(boxed(x)),
        lambda x: np.exp(boxed(x)),
        lambda x: np.isnan(boxed(x)),
        lambda x: np.imag(boxed(x) * 1j),
        lambda x: np.array([x[0] * 1j]).imag,
        lambda x: math.sin(x[0]),
        writing(lambda plain, x: plain.__setitem__(0, x[0])),
        writing(lambda plain, x: plain.__setitem__(..., x)),
        writing(lambda plain, x: plain.__setitem__([0, 1], x[0])),
        writing(lambda plain, x: plain.flat.__setitem__(0, x[0])),
        writing(lambda plain, x: plain.__iadd__(x)),
        writing(lambda plain, x: plain.fill(x[0])),
        writing(lambda plain, x: np.sin(x, out=plain)),
        after_asarray,
    ],
)
@pytest.mark.parametrize("mode", [ft.jacfwd, ft.jacrev, lambda f: ft.jit(ft.jacrev(f))])
def test_the_error_names_the_line_and_the_fix(f, mode):
    with pytest.raises(ft.FunctransError, match=r"(?s)\.py:\d+.*import functrans\.numpy as np"):
        mode(f)(X)


def test_scipy_calls_are_refused():
    scipy = pytest.importorskip("scipy")
    for f in [
        lambda x: scipy.linalg.solve(A, x),
        lambda x: scipy.linalg.expm(boxed(x)),
        lambda x: scipy.stats.norm.pdf(x[0]),
        lambda x: scipy.integrate.quad(np.sin, 0, x[0])[0],
        lambda x: scipy.optimize.brentq(lambda t: t - x[0], -5, 5),
    ]:
        with refuses(TypeError, r"(?s)test_foreign_errors\.py.*functrans\.numpy"):
            ft.jacrev(f)(X)


def test_a_plain_array_takes_traced_indices_and_masks():
    gradient = ft.grad(lambda x: A[np.argmax(x)] @ x + np.sum(A[0][x > 0.5]) * x[0])
    compiled = ft.jit(gradient)
    for x in (X, X[::-1] - 0.4):
        expected = A[np.argmax(x)] + np.array([np.sum(A[0][x > 0.5]), 0, 0])
        assert_close([gradient(x), compiled(x)], [expected, expected])


def test_an_array_without_traced_values_shares_with_its_plain_form():
    def f(x):
        array = np.zeros_like(x)
        np.asarray(array)[0] = 2
        array[1] = x[1]
        return array @ x

    assert_close(ft.grad(f)(X), np.array([2, 0.6, 0]))
