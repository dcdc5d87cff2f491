"""On a tiny random model, with no download."""

import numpy as np
import pytest

import functrans as ft
from examples import resnet as recipe
from functrans import nn


def test_the_sharpness_is_that_of_the_dense_hessian(rng):
    params, moments = {"fc.weight": rng.normal(size=(3, 2)), "fc.bias": np.zeros(3)}, {}
    layers = {"conv1": "bn1"} | {
        f"layer1.0.{a}": f"layer1.0.{b}"
        for a, b in [("conv1", "bn1"), ("conv2", "bn2"), ("downsample.0", "downsample.1")]
    }
    for conv, norm in layers.items():
        params[f"{conv}.weight"] = rng.normal(size=(2, 3 if conv == "conv1" else 2, 3, 3)) / 4
        params |= {f"{norm}.weight": rng.uniform(0.5, 1, 2), f"{norm}.bias": rng.uniform(0, 1, 2)}
        moments |= {f"{norm}.running_mean": np.zeros(2), f"{norm}.running_var": np.ones(2)}
    images, (flat, unravel) = recipe.photographs()[:, ::16, ::16].astype(float), ft.tree.ravel(params)
    labels = recipe.logits(params, moments, images).argmax(1)
    dense = ft.hessian(lambda x: nn.cross_entropy(recipe.logits(unravel(x), moments, images), labels))(flat)
    found = recipe.study(params, moments, images)
    assert found["all"] == pytest.approx(np.linalg.eigvalsh(dense)[-1])
    assert found["fc"] == pytest.approx(np.linalg.eigvalsh(dense[:9, :9])[-1], rel=1e-3)
