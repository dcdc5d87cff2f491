"""functrans.random: the published known answers, the distributions, and the same bits everywhere."""

import numpy as np
import pytest
from scipy import stats

import functrans as ft
from functrans import random
from functrans._src.primitives.threefry import paired, threefry, words
from tests.laws import BACKENDS, refuses

KEY = random.key(7)
DRAWS = {
    "split": lambda key: random.split(key, 3),
    "fold_in": lambda key: random.fold_in(key, -5),
    "uniform": lambda key: random.uniform(key, (2, 19), np.float32),
    "normal": lambda key: random.normal(key, 37),
    "bernoulli": lambda key: random.bernoulli(key, np.linspace(0, 1, 9)),
    "integers": lambda key: random.integers(key, -3, np.array([4, 90]), (5, 2)),
    "categorical": lambda key: random.categorical(key, np.log([[1, 2, 3], [3, 2, 1.0]]), (4, 2)),
    "permutation": lambda key: random.permutation(key, np.arange(12.0).reshape(6, 2)),
}


# From the file kat_vectors of Random123.
@pytest.mark.parametrize(
    ("counter", "key", "want"),
    [
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((2**32 - 1,) * 2, (2**32 - 1,) * 2, (0x1CB996FC, 0xBB002BE7)),
        ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_known_answers(counter, key, want):
    assert words(threefry(paired(*np.uint32(key)), paired(*np.uint32(counter)))) == want


@pytest.mark.parametrize("name", DRAWS)
def test_the_bits_are_the_same_everywhere(name):
    draw, keys = DRAWS[name], random.split(KEY, 3)
    want = np.stack([draw(key) for key in keys])
    assert not np.array_equal(want[0], want[1])
    for every in ft.vmap(draw), lambda keys: ft.scan(lambda c, key: (c, draw(key)), 0, keys)[1]:
        for run in every, *[ft.jit(every, backend=backend) for backend in BACKENDS]:
            np.testing.assert_array_equal(run(keys), want, strict=True)


def test_distributions():
    n = 100_000
    for draws, cdf in (random.uniform(KEY, n), "uniform"), (random.normal(KEY, n), "norm"):
        assert stats.kstest(draws, cdf).pvalue > 1e-3
        assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 4 / n**0.5
    assert abs(np.mean(random.normal(KEY, n) ** 4) - 3) < 0.15
    p = np.array([0.1, 0.6, 0.3])
    orders = ft.vmap(lambda key: random.permutation(key, 3))(random.split(KEY, n))
    for draws, chances in [
        (random.bernoulli(KEY, 0.3, n), [0.7, 0.3]),
        (random.integers(KEY, -2, 3, n) + 2, [0.2] * 5),
        (random.categorical(KEY, np.log(p), n), p),
        (np.unique(orders, axis=0, return_inverse=True)[1].ravel(), [1 / 6] * 6),
    ]:
        assert stats.chisquare(np.bincount(draws), n * np.array(chances)).pvalue > 1e-3


def test_the_keys_of_steps_are_independent():
    draws = ft.vmap(lambda i: random.normal(random.fold_in(KEY, i)))(np.arange(20_000))
    assert stats.kstest(draws, "norm").pvalue > 1e-3
    assert (
        len({tuple(key) for key in [KEY, *random.split(KEY, 9), *[random.fold_in(KEY, i) for i in range(9)]]})
        == 19
    )


def test_a_draw_is_fused_and_can_be_scaled():
    noisy = ft.jit(ft.grad(lambda scale, key: np.sum(scale * random.normal(key, 100))), backend="native")
    assert "left to NumPy: nothing" in noisy.explain(1.0, KEY)
    np.testing.assert_allclose(noisy(1.0, KEY), random.normal(KEY, 100).sum())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: random.normal(0, 3), TypeError, "random.key"),
        (lambda: random.normal(random.split(KEY), 3), TypeError, "vmap"),
        (lambda: random.key(0.5), TypeError, "integer"),
        (lambda: random.integers(KEY, 3, 3), ValueError, "above low"),
        (lambda: random.bernoulli(KEY, 1.5), ValueError, "between 0 and 1"),
        (lambda: random.bernoulli(KEY, np.ones(3), 2), ValueError, "broadcast"),
        (lambda: random.categorical(KEY, [np.nan, 0]), ValueError, "finite"),
    ],
)
def test_bad_input(call, error, message):
    with refuses(error, message):
        call()
