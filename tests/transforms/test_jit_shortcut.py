"""After many alike calls `jit` takes a shortcut, which must notice every difference."""

import numpy as np
import pytest

import functrans as ft
from tests.laws import assert_close, normal

SCALE = np.array([2.0])
USUAL = {"a": normal(3, 3), "b": [1.5, None]}


def f(p):
    first = next(iter(p.values()))
    return SCALE * np.sum(first[0]) + np.sum(p["a"]) * p["b"][0] * len(p["b"]) * (1 if p["b"][0] > 0 else 3)


def warm():
    compiled = ft.jit(f)
    for _ in range(12):
        assert_close(compiled(USUAL), f(USUAL))
    assert compiled._call._shortcut is not None
    return compiled


@pytest.mark.parametrize(
    "other",
    [
        USUAL | {"a": normal(3, 3, seed=1)},
        USUAL | {"a": normal(3, 3).T},
        USUAL | {"a": normal(3, 4)},
        USUAL | {"a": normal(3, 3, dtype=np.float32)},
        USUAL | {"b": [-1.5, None]},
        USUAL | {"b": [2, None]},
        USUAL | {"b": [1.5, None, None]},
        {"b": [1.5, None], "a": USUAL["a"]},
    ],
)
def test_other_arguments(other):
    assert_close(warm()(other), f(other), 1e-6)


def test_a_captured_change_and_an_enclosing_transform(monkeypatch):
    compiled = warm()
    assert_close(ft.grad(lambda s: s * compiled(USUAL)[0])(1.0), f(USUAL)[0])
    monkeypatch.setitem(globals(), "SCALE", np.array([5.0]))
    assert_close(compiled(USUAL), f(USUAL))
