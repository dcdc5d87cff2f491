import numpy as np
import pytest

from examples import saliency as recipe
from tests.laws import assert_close, assert_compiles


def test_integrated_gradients_add_up_to_the_change_in_score():
    shares, change = recipe.main()
    assert change > 1
    assert shares.sum() == pytest.approx(change, rel=1e-3)


def test_saliency_equals_the_closed_form(rng):
    params, image = recipe.init(rng), rng.random(64)
    expected = params["w"] @ (params["out"][:, 7] / np.cosh(image @ params["w"] + params["b"]) ** 2)
    assert_close(recipe.saliency(params, image, 7), expected)


@pytest.mark.parametrize("attribution", [recipe.saliency, recipe.integrated_gradients])
def test_compiled_equals_uncompiled(attribution, rng):
    assert_compiles(attribution, recipe.init(rng), rng.random(64), 7)
