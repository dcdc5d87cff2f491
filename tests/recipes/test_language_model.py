"""On a tiny random model, with no download."""

import numpy as np
import pytest

import functrans as ft
from examples import language_model as recipe
from functrans import nn
from tests.laws import assert_close


@pytest.fixture
def params(rng):
    sizes = {
        "ln_1": [4],
        "attn.c_attn": [4, 12],
        "attn.c_proj": [4, 4],
        "ln_2": [4],
        "mlp.c_fc": [4, 6],
        "mlp.c_proj": [6, 4],
    }
    shapes = {"wte.weight": [7, 4], "wpe.weight": [6, 4]}
    for name, shape in ({f"h.0.{name}": shape for name, shape in sizes.items()} | {"ln_f": [4]}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return {name: rng.normal(size=shape) / 2 for name, shape in shapes.items()}


def test_the_estimates_agree_with_the_dense_hessian(params, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tokens, (flat, unravel) = rng.integers(7, size=(2, 6)), ft.tree.ravel(params)
    top, traces = recipe.study(params, 2, tokens)
    dense = ft.hessian(
        lambda x: nn.cross_entropy(recipe.logits(unravel(x), tokens[:, :-1], 2), tokens[:, 1:])
    )(flat)
    assert_close(top.values, np.linalg.eigvalsh(dense)[:-3:-1], 1e-3)
    for name, diagonal in unravel(np.diag(dense)).items():
        assert abs(traces.value[name] - diagonal.sum()) <= 4 * traces.stderr[name] + 1e-12
    assert (tmp_path / "language_model_spectrum.png").stat().st_size > 1000


def test_a_token_sees_none_that_follows_it(params):
    first, second = recipe.logits(params, np.array([[1, 2, 3, 4], [1, 2, 5, 6]]), 2)
    assert_close(first[:2], second[:2])
    assert not np.allclose(first[2], second[2])
