"""However long a chain of views is, it means what NumPy's does, and the way to its root stays short."""

import numpy as np
import pytest

import functrans as ft
from functrans._src.array.handle import steps_to


def random_view(u, rng):
    shape, kind = u.shape, rng.integers(7)
    if kind == 0:
        return u.transpose(tuple(rng.permutation(u.ndim)))
    if kind == 1:
        return np.flip(u, int(rng.integers(u.ndim)))
    if kind == 2 and u.ndim < 5:
        return np.expand_dims(u, int(rng.integers(u.ndim)))
    if kind == 3 and shape[-1] % 2 == 0 and u.ndim < 5:
        return u.reshape(*shape[:-1], 2, -1)
    if kind == 4 and u.ndim > 1 and 1 in shape:
        return u[(slice(None),) * shape.index(1) + (0,)]
    if kind == 5 and shape[0] > 3:
        return u[1:-1] if rng.integers(2) else u[::3]
    if kind == 6 and rng.integers(8) == 0:
        return u.imag if u.dtype.kind == "c" else u
    return u


def wander(x, seed):
    rng = np.random.default_rng(seed)
    root = x * (1 + 2j if seed % 2 else 1.0)
    u = root.reshape(8, 12)
    for step in range(60):
        u = random_view(u, rng)
        if step % 12 == 11:
            u *= 0.5
            u[(0,) * u.ndim] += x[step]
            u[[0, -1]] = x[1]
            np.add.at(u, [0, 0], x[2])
    assert np.shares_memory(u, root)
    return np.concatenate(
        [root.real, root.imag, u.real.ravel(), [n for n, m in zip(u.strides, u.shape, strict=True) if m > 1]]
    )


@pytest.mark.parametrize("seed", range(6))
def test_a_random_chain_means_what_numpys_does(seed):
    x, v = np.random.default_rng(0).normal(size=(2, 96))
    value, pull = ft.vjp(lambda x: wander(x, seed), x)
    np.testing.assert_allclose(value, wander(x, seed))
    np.testing.assert_allclose(pull(value)[0] @ v, value @ (wander(x + v, seed) - value))
    np.testing.assert_allclose(ft.jit(lambda x: wander(x, seed), backend="numpy")(x), value)


@pytest.mark.parametrize(
    "step",
    [
        lambda u: u.reshape(4, 4).ravel(),
        lambda u: u[None][0],
        lambda u: u.reshape(4, 4)[::-1, ::-1].reshape(-1),
        lambda u: u.reshape(4, 4).T[:, None].T[:, 0].reshape(-1),
        lambda u: u.real[::-1],
        lambda u: u.view(float).reshape(-1, 2).view(complex).ravel(),
        lambda u: np.broadcast_to(u, (16,)),
    ],
)
def test_the_way_to_the_root_stays_short(step):
    def f(x):
        u = x * (1 + 1j)
        for _ in range(41):
            u = step(u)
        assert type(u) is np.ndarray or len(steps_to(u)) < 12
        return u

    x = np.arange(16.0)
    np.testing.assert_array_equal(ft.jvp(f, (x,), (x,)), (f(x), f(x)))


def test_a_long_chain_from_a_batched_position():
    def f(x, i):
        x = x.copy()
        u = x[i]
        for _ in range(9):
            u = u[::-1, None].T[:, 0]
        u[1:] *= 2
        return x

    x = np.arange(24.0).reshape(2, 3, 4)
    np.testing.assert_array_equal(ft.vmap(f, (None, 0))(x, np.arange(2)), [f(x, 0), f(x, 1)])


@pytest.mark.parametrize("index", [2, slice(2, 4), [2, 5]])
def test_a_write_to_a_part_touches_only_its_entries(index):
    def f(z):
        z = z * 2
        z.imag[index] = 1.0
        return z

    program = str(ft.trace(f)(np.ones(100, complex)))
    assert "float64[100]" not in program
    assert ft.jit(f, backend="numpy")(np.ones(100, complex))[2] == 2 + 1j
