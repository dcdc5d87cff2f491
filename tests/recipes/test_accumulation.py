import numpy as np

import functrans as ft
from examples import accumulation as recipe
from functrans import data
from tests.laws import assert_close, assert_compiles, assert_is_gradient


def test_both_ways_end_where_one_large_batch_does():
    trained = recipe.main()
    assert np.abs(trained["one large batch"]["out"]).max() > 0.1
    assert_close(trained["optim.accumulate"], trained["one large batch"], 1e-6)
    assert_close(trained["data.mean_over"], trained["one large batch"], 1e-6)


def test_unequal_microbatches_give_the_whole_gradient(rng):
    params, batch = recipe.init(rng) | {"out": rng.normal(size=16)}, recipe.draw(rng)
    grads = ft.grad(data.mean_over(recipe.loss, data.batches(batch, 100)))(params)
    assert_is_gradient(grads, lambda params: recipe.loss(params, batch), params)


def test_compiled_equals_uncompiled(rng):
    def two_updates(params, microbatches):
        state = recipe.accumulating.init(params)
        for _ in range(2):
            (params, state), _ = ft.scan(
                lambda s, b: (recipe.microstep(*s, b), None), (params, state), microbatches
            )
        return params, state

    x, y = recipe.draw(rng)
    assert_compiles(two_updates, recipe.init(rng), (x.reshape(8, -1, 2), y.reshape(8, -1)))
