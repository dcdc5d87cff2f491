import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import functrans as ft
from examples import data_parallel as recipe
from functrans import data
from tests.checkout import run_script
from tests.laws import assert_close, assert_compiles


def test_processes_find_the_maximum_likelihood(tmp_path):
    # As a script, because the workers must then find a function of `__main__`.
    printed = run_script(recipe.__file__, tmp_path)
    found = np.array(re.findall(r"^\S+ +(\S+) +\S+$", printed, re.MULTILINE)[1:], float)

    x, counts = recipe.draw(np.random.default_rng(0))
    design, best = np.column_stack([x, np.ones(len(x))]), np.zeros(5)
    for _ in range(10):
        rates = np.exp(design @ best)
        best -= np.linalg.solve(design.T * rates @ design, design.T @ (rates - counts))
    assert_close(found, best, atol=1e-4)


def test_gradient_over_unequal_shards_equals_the_closed_form(rng):
    x, counts = whole = recipe.draw(rng, size=250)
    params = {"w": rng.normal(size=4), "b": 0.1}
    with ThreadPoolExecutor(2) as pool:
        grads = ft.grad(data.mean_over(recipe.loss, data.batches(whole, 100), executor=pool))(params)
    excess = np.exp(x @ params["w"] + params["b"]) - counts
    assert_close(grads, {"w": excess @ x / len(x), "b": excess.mean()})


def test_compiled_equals_uncompiled(rng):
    assert_compiles(
        ft.value_and_grad(recipe.loss), {"w": rng.normal(size=4), "b": 0.1}, recipe.draw(rng, size=50)
    )
