"""What the tests of numpy.linalg share."""

import numpy as np

import functrans as ft
from tests.laws import BACKENDS, assert_close, normal

KINDS = [float, complex]


def gradients(f, x):
    """The gradient of `f` at a real `x`: in reverse mode, in forward mode, and from each back end."""
    x = np.asarray(x, getattr(x, "dtype", float))
    return [ft.grad(f)(x), ft.jacfwd(f)(x), *[ft.jit(ft.grad(f), backend=b)(x) for b in BACKENDS]]


def hessians(f, x):
    """The Hessian from each pair of modes, and through a Program that was staged first."""
    modes = (ft.jacfwd, ft.jacrev)
    pairs = [outer(inner(f)) for outer in modes for inner in modes]
    return [h(np.asarray(x, float)) for h in [*pairs, ft.jacfwd(ft.jit(ft.grad(f), backend="numpy"))]]


def assert_all_close(results, want, tolerance=1e-10):
    for got in results:
        assert_close(got, np.asarray(want, got.dtype), tolerance)


def assert_right_or_nan(results, want):
    for got in results:
        np.testing.assert_allclose(np.where(np.isnan(got), want, got), want, rtol=0, atol=1e-8)


def orthogonal(n, seed=0, dtype=float):
    return np.linalg.qr(normal(n, n, seed=seed, dtype=dtype)).Q


def with_singular_values(m, n, values, dtype=float):
    k = len(values)
    return (orthogonal(m, 1, dtype)[:, :k] * values) @ orthogonal(n, 2, dtype)[:k]


def check_like_numpy(f, *args):
    """Traced, `f` has NumPy's result types and values; and a gradient has its argument's dtype."""
    want = f(*args)
    got = ft.jit(f, backend="numpy")(*args)
    assert type(got) is type(want)
    assert_close(got, want, 1e-5)
    if all(x.dtype.kind in "fc" for x in args):
        outputs, pushed = ft.jvp(lambda *args: ft.tree.leaves(f(*args)), args, args)
        for y, dy in zip(outputs, pushed, strict=True):
            assert y.dtype.kind not in "fc" or (y.shape, y.dtype) == (dy.shape, dy.dtype)
        pulled = ft.grad(lambda args: sum(np.sum(abs(y)) for y in ft.tree.leaves(f(*args))))(args)
        assert [(g.shape, g.dtype) for g in pulled] == [(x.shape, x.dtype) for x in args]
