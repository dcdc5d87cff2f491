"""Dropout, ignored labels and grouped convolutions."""

import numpy as np
import pytest

import functrans as ft
from functrans import nn, random
from tests.laws import BACKENDS, assert_close

RNG = np.random.default_rng(0)
COMPILERS = [lambda f: f, *[ft.jit(backend=backend) for backend in BACKENDS]]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_dropout(compiler):
    x, key = RNG.uniform(1, 2, 20_000).astype(np.float32), random.key(0)
    dropped = compiler(nn.dropout)(x, 0.25, key)
    assert np.mean(dropped == 0) == pytest.approx(0.25, abs=0.01)
    assert_close(dropped, np.where(nn.dropout(x, 0.25, key) == 0, 0, x / 0.75))
    assert_close(compiler(ft.grad(lambda x: nn.dropout(x, 0.25, key).sum()))(x), dropped / x)
    assert_close([compiler(nn.dropout)(x, rate, key) for rate in (0.0, 1.0)], [x, 0 * x])
    with pytest.raises(ValueError, match="between 0 and 1"):
        compiler(nn.dropout)(x, 25.0, key)


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_ignored_labels_count_for_nothing(compiler, reduction):
    logits, labels = RNG.normal(size=(2, 3, 4)), np.array([[1, -100, 3], [-100, 0, 0]])
    logits[0, 1], kept = np.nan, labels >= 0

    def ignoring(logits, labels):
        return nn.cross_entropy(logits, labels, reduction=reduction, ignore_index=-100)

    expected = ft.value_and_grad(lambda z: nn.cross_entropy(z[kept], labels[kept], reduction=reduction))(
        logits
    )
    assert_close(compiler(ft.value_and_grad(ignoring))(logits, labels), expected)
    with pytest.raises(IndexError, match=r"label -100 .*\n.*ignore_index"):
        compiler(nn.cross_entropy)(logits, labels)


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize(("groups", "window"), [(2, (3, 2)), (6, (3, 3)), (3, (2,))])
def test_groups_are_convolutions_side_by_side(compiler, channels_last, groups, window):
    x, kernel = RNG.normal(size=(2, *[6] * len(window), 6)), RNG.normal(size=(*window, 6 // groups, 12))
    options, axis = (
        {"stride": 2, "padding": "same", "channels_last": channels_last},
        -1 if channels_last else 1,
    )

    def apart(x, kernel):
        pairs = zip(np.split(x, groups, axis), np.split(kernel, groups, -1), strict=True)
        return np.concatenate([nn.conv(*pair, **options) for pair in pairs], axis)

    def pulled(f):
        return lambda *args: (f(*args), ft.grad(lambda args: np.sum(np.sin(f(*args))))(args))

    found = compiler(pulled(lambda x, kernel: nn.conv(x, kernel, groups=groups, **options)))(x, kernel)
    assert_close(found, pulled(apart)(x, kernel))
    with pytest.raises(ValueError, match="5 groups"):
        nn.conv(x, kernel, groups=5)
