"""Factorisations that are written out give LAPACK's results, and its errors."""

import numpy as np
import pytest

import functrans as ft
from tests.laws import assert_close, normal

pytest.importorskip("llvmlite")

FUNCTIONS = {
    "solve": lambda a: np.linalg.solve(a, a[..., ::-1, :2] + 1),
    "many columns": lambda a: np.linalg.solve(a, np.concatenate([a**2] * 7, -1)),
    "inv": np.linalg.inv,
    "det": np.linalg.det,
    "slogdet": lambda a: tuple(np.linalg.slogdet(a)),
    "cholesky": lambda a: np.linalg.cholesky(a @ a.conj().mT + np.eye(a.shape[-1], dtype=a.dtype)),
}


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1, 1), float),
        ((3, 3), float),
        ((17, 2, 2), complex),
        ((3, 6, 3, 3), np.float32),
        ((19, 5, 5), float),
    ],
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_results(name, shape, dtype):
    f, a = FUNCTIONS[name], normal(*shape, dtype=dtype)
    compiled = ft.jit(f)
    assert "factorisations: 0\nleft to NumPy: nothing" in compiled.explain(a)
    assert_close(compiled(a), f(a), 1e3 * np.finfo(dtype).eps, normwise=True)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients(name):
    gradient = ft.grad(lambda a: np.sum(np.sin(ft.tree.leaves(FUNCTIONS[name](a))[-1])))
    a = normal(20, 3, 3) + 4 * np.eye(3)[::-1]
    assert_close(ft.jit(gradient)(a), gradient(a), 1e-9, normwise=True)


HARD = {
    "zero pivots that need exchanges": np.eye(3)[[2, 0, 1]],
    "singular": np.array([[1.0, 2, 3], [2, 4, 6], [0, 1, 1]]),
    "singular to rounding": np.arange(1.0, 10).reshape(3, 3) / 10,
    "zero": np.zeros((3, 3)),
    "scaled": np.diag([1e-200, 1e-200, 1e300]),
    "with a NaN": np.diag([1, np.nan, 2]),
    "with an infinity": np.diag([1, np.inf, 2]),
}


@pytest.mark.parametrize("case", HARD)
@pytest.mark.parametrize("f", [np.linalg.inv, np.linalg.cholesky, np.linalg.det, FUNCTIONS["slogdet"]])
@np.errstate(all="ignore")
def test_a_hard_member_gets_numpys_result_or_error(f, case):
    a = np.stack([np.eye(3) * 2] * 20)
    compiled = ft.jit(f)
    compiled(a)
    a[13] = HARD[case]
    try:
        want = f(a)
    except np.linalg.LinAlgError:
        with pytest.raises(np.linalg.LinAlgError):
            compiled(a)
    else:
        assert_close(compiled(a), want, 1e-12, atol=1e-16)
