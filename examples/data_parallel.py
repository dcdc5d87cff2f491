"""Data-parallel gradients through an executor.

`data.mean_over` gives an ordinary function of the parameters. Under `grad`, each worker differentiates its own
shards, and only parameters and gradients travel at each step. A thread pool or a Dask `Client` fits in the same
place. The model is a Poisson regression.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import functrans as ft
from functrans import data, optim

WEIGHTS, BIAS = np.array([0.5, -0.3, 0.2, 0.0]), 0.4

optimizer = optim.sgd(0.3)


def draw(rng, size=20_000):
    x = rng.normal(size=(size, len(WEIGHTS)))
    return x, rng.poisson(np.exp(x @ WEIGHTS + BIAS))


def loss(params, shard):
    x, counts = shard
    log_rates = x @ params["w"] + params["b"]
    return np.mean(np.exp(log_rates) - counts * log_rates)


def train(shards, executor):
    gradient = ft.grad(data.mean_over(ft.jit(loss), shards, executor=executor))
    params = {"w": np.zeros(len(WEIGHTS)), "b": 0.0}
    state = optimizer.init(params)
    for _ in range(50):
        updates, state = optimizer.update(gradient(params), state)
        params = optim.apply_updates(params, updates)
    return params


def main():
    shards = data.batches(draw(np.random.default_rng(0)), 6000)
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn")) as pool:
        params = train(shards, pool)
    print(f"{'parameter':10}{'fitted':>8}{'true':>8}")
    for index, (fitted, true) in enumerate(zip(params["w"], WEIGHTS, strict=True)):
        print(f"{f'w[{index}]':10}{fitted:8.4f}{true:8.1f}")
    print(f"{'b':10}{params['b']:8.4f}{BIAS:8.1f}")


if __name__ == "__main__":
    main()
