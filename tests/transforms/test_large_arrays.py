"""Large arrays take other routes: buffers are reused, sums are fused, and layouts change."""

import tracemalloc

import numpy as np
import pytest

import functrans as ft


def normal(seed, *shape, dtype=np.float64):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


POINTS = normal(0, 300, 6)
WEIGHTS = normal(1, 300, 20)


def shared_cotangent(x):
    y = np.exp(x / 4)
    z = np.sin(y) + np.cos(y) + y
    return np.sum(z * z * np.tanh(z.T.T + y))


def pairwise(x):
    gaps = x[:70, None, :3] - x[None, :80, 3:6]
    return np.sum(np.exp(-np.sum(gaps * gaps, axis=-1)))


def clusters(x):
    z = (POINTS[:, None, :] - x[:20, :6]) * np.exp(x[20:40, :6] / 9)
    return np.sum(np.max(np.sum(z**2, axis=-1) * WEIGHTS, axis=-1))


def scaled(x):
    return np.sum(np.sin(x * x[0] * x[:, :1] * x[3, 4] / 9))


def written(x):
    y = np.exp(x / 4)
    y[5] = y[6] * y[7]
    y[:, 2] += np.sin(y[:, 3])
    return np.sum(np.cos(y.reshape(20, 300)) * y.T)


@pytest.mark.parametrize("f", [shared_cotangent, pairwise, clusters, scaled, written])
def test_derivatives_equal_differences(f):
    x, v = normal(2, 300, 20), normal(3, 300, 20)
    before, step = (x.copy(), v.copy()), 1e-6
    value, gradient = ft.value_and_grad(f)(x)
    np.testing.assert_allclose(value, f(x), rtol=1e-12)
    np.testing.assert_allclose(
        np.vdot(gradient, v), (f(x + step * v) - f(x - step * v)) / (2 * step), rtol=1e-5
    )
    change = (ft.grad(f)(x + step * v) - ft.grad(f)(x - step * v)) / (2 * step)
    np.testing.assert_allclose(ft.hvp(f)(x, v), change, atol=1e-6 * np.abs(change).max())
    np.testing.assert_allclose(ft.jit(ft.grad(f), backend="numpy")(x), gradient, atol=1e-9)
    np.testing.assert_array_equal((x, v), before)


def test_a_pullback_keeps_its_residuals_and_its_cotangent():
    x, cotangent = normal(0, 9000), normal(1, 9000)
    _, pullback = ft.vjp(lambda x: np.exp(np.sin(x)), x)
    for _ in range(2):
        np.testing.assert_allclose(pullback(cotangent)[0], normal(1, 9000) * np.exp(np.sin(x)) * np.cos(x))


def test_a_value_that_the_user_kept_is_not_overwritten():
    x, kept = normal(0, 9000), []

    def f(x):
        y = np.exp(x)
        kept.append(ft.stop_gradient(y))
        return np.sum(np.sin(y)), y

    _, y = ft.grad(f, has_aux=True)(x)
    np.testing.assert_array_equal(y, np.exp(x))
    np.testing.assert_array_equal(np.asarray(kept[0]), np.exp(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(), (20,), (600, 1), (600, 20)])
def test_zeros_stay_strong(dtype, shape):
    data = np.abs(normal(0, 600, 20, dtype=dtype))
    data[::3, ::2], data[1::3, ::5] = np.inf, np.nan
    is_finite = np.isfinite(data)
    clean, w = np.where(is_finite, data, 0), np.ones(shape, dtype)

    def loss(w, data):
        return np.sum(np.where(is_finite, np.sqrt(np.exp(w) * data + 1), 0))

    for derivative in (ft.grad(loss), lambda w, data: ft.hvp(loss)(w, w, data)):
        found = derivative(w, data)
        assert np.isfinite(found).all()
        np.testing.assert_allclose(found, derivative(w, clean), rtol=1e-4)


@pytest.mark.parametrize("reduce", [np.sum, np.max, np.min])
@pytest.mark.parametrize("axis", [0, 1, 2, (0, 1), (0, 2), (1, 2)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions_of_short_rows_equal_numpys(reduce, axis, keepdims):
    x = normal(0, 30, 40, 5)
    for special in (1.0, np.inf, np.nan):
        x[3, 4, 2] = special
        found, _ = ft.vjp(lambda x: reduce(x, axis=axis, keepdims=keepdims), x)
        np.testing.assert_allclose(found, reduce(x, axis=axis, keepdims=keepdims), atol=1e-12, strict=True)


def test_a_sum_of_short_rows_warns_of_overflow():
    with pytest.warns(RuntimeWarning, match="overflow"):
        ft.vjp(lambda x: np.sum(x, axis=1), np.full((2000, 3), 1e308))


def test_the_sweep_needs_little_more_than_the_residuals():
    def f(x):
        for _ in range(10):
            x = np.sin(x)
        return np.sum(x)

    x = normal(0, 100_000)
    ft.grad(f)(x)
    tracemalloc.start()
    try:
        ft.grad(f)(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 11.5 * x.nbytes


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_gradient_of_many_gathered_entries_counts_them(dtype, count):
    shape = (7, 5, 4)
    rng = np.random.default_rng(0)
    index = (rng.integers(-7, 7, (40, 1)), rng.integers(0, 5, 30), rng.integers(0, 4, (40, 30)))[:count]
    expected = np.zeros(shape)
    np.add.at(expected, index, 1)
    np.testing.assert_array_equal(ft.grad(lambda x: np.sum(x[index]))(np.ones(shape, dtype)), expected)


@pytest.mark.parametrize("keepdims", [False, True])
def test_sums_after_an_outer_operation_stay_accurate(keepdims):
    def f(a):
        gaps = a[:, None, :] - np.zeros((1500, 2), np.float32)
        return np.sum(gaps, (1, 2), keepdims=keepdims), np.sum(gaps[..., 0], 1, keepdims=keepdims)

    a = np.full((1600, 2), 0.1, np.float32)
    for found, expected in zip(ft.vjp(f, a)[0], f(a), strict=True):
        np.testing.assert_allclose(found, expected, rtol=2e-6, strict=True)


@pytest.mark.parametrize("n", [5, 90])
def test_hvp_leaves_out_the_gradient_however_its_argument_is_used(n):
    w, v, a = np.random.default_rng(n).normal(size=(3, n, n)) / n

    def loss(w):
        total = np.sum(np.sin(w.T[1]) * w[2]) + np.sum(np.tanh(a @ w @ w))
        total += w.T[0] @ w.reshape(-1)[:n] + np.sum(w * w * w)
        changed = w.copy()
        changed[0] = w[1] ** 2
        return total + np.sum(np.exp(changed) @ w)

    step = 1e-6
    expected = (ft.grad(loss)(w + step * v) - ft.grad(loss)(w - step * v)) / (2 * step)
    for hvp in (ft.hvp(loss), lambda w, v: ft.vmap(ft.hvp(loss), (None, 0))(w, v[None])[0]):
        np.testing.assert_allclose(hvp(w, v), expected, rtol=1e-5, atol=1e-6)
