"""Comparing a call on traced arrays of any dtype with NumPy's own, refusals included."""

import warnings

import numpy as np
import pytest

import functrans as ft
from tests.laws import assert_close, normal

DTYPES = [float, np.float32, np.float16, complex, np.complex64, int, np.int8, np.uint8, bool]
REAL_DTYPES = [dtype for dtype in DTYPES if np.dtype(dtype).kind != "c"]


def sample(*shape, dtype=float, seed=0):
    """Generic values. Integers are small, positive and often tied."""
    if np.dtype(dtype).kind in "fc":
        return normal(*shape, seed=seed, dtype=dtype)
    x = np.random.default_rng([seed, *shape]).integers(1, 6, shape)
    return np.asarray(x % 2 if dtype is bool else x).astype(dtype)


def agrees(f, *args):
    """`f` traced gives NumPy's values, shapes and dtypes, or the same kind of error."""
    traced = ft.jit(lambda *args: f(*[x.copy() for x in args]), backend="numpy")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            want = f(*[x.copy() for x in args])
        except (TypeError, ValueError, IndexError, ZeroDivisionError) as error:
            kinds = [
                k for k in (TypeError, ValueError, IndexError, ZeroDivisionError) if isinstance(error, k)
            ]
            with pytest.raises(tuple(kinds)) as refusal:
                traced(*args)
            assert isinstance(refusal.value, ft.FunctransError)
            return
        got = traced(*args)
    precision = max([np.finfo(x.dtype).eps for x in args if x.dtype.kind in "fc"], default=0)
    assert_close(got, want, max(1e-12, 8 * precision))


def gradients(f, x):
    """The gradient in reverse mode, in forward mode, and compiled."""
    x = np.asarray(x, float)
    return [ft.grad(f)(x), ft.jacfwd(f)(x), ft.jit(ft.grad(f))(x)]


def assert_gradient(f, x, want):
    for got in gradients(f, x):
        np.testing.assert_allclose(got, want, rtol=1e-12)


def has_no_guard(f, *args):
    return all(equation.primitive.name != "guard" for equation in ft.trace(f)(*args).equations)
