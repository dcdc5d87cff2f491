"""Gradient accumulation: the updates of a large batch, in the memory of a small one.

There are two ways. `optim.accumulate` takes one microbatch at each call, and holds the update back until it has
enough. `data.mean_over` makes the whole batch's loss a function whose gradient goes through the microbatches in
turn; it also weights them by their lengths, so they need not be equal.
"""

import numpy as np

import functrans as ft
from functrans import data, optim

SIZE, MICROBATCH, UPDATES = 256, 32, 100

optimizer = optim.adam(0.05)
accumulating = optim.accumulate(optimizer, every=SIZE // MICROBATCH)


def init(rng, hidden=16):
    return {"w": rng.normal(size=(2, hidden)), "b": rng.normal(size=hidden), "out": np.zeros(hidden)}


def draw(rng):
    x = rng.uniform(-1, 1, (SIZE, 2))
    return x, np.sin(2 * x[:, 0]) * x[:, 1]


def loss(params, batch):
    x, y = batch
    return np.mean((np.tanh(x @ params["w"] + params["b"]) @ params["out"] - y) ** 2)


def microstep(params, state, microbatch):
    updates, state = accumulating.update(ft.grad(loss)(params, microbatch), state)
    return optim.apply_updates(params, updates), state


def train_by_microsteps(params, microbatches):
    state = accumulating.init(params)
    compiled_microstep = ft.jit(microstep)
    for _ in range(UPDATES):
        for microbatch in microbatches:
            params, state = compiled_microstep(params, state, microbatch)
    return params


def train(params, objective):
    state = optimizer.init(params)
    for _ in range(UPDATES):
        updates, state = optimizer.update(ft.grad(objective)(params), state)
        params = optim.apply_updates(params, updates)
    return params


def main():
    rng = np.random.default_rng(0)
    params, batch = init(rng), draw(rng)
    microbatches = data.batches(batch, MICROBATCH)
    trained = {
        "one large batch": train(params, lambda params: loss(params, batch)),
        "optim.accumulate": train_by_microsteps(params, microbatches),
        "data.mean_over": train(params, data.mean_over(ft.jit(loss), microbatches)),
    }
    for name, result in trained.items():
        print(f"{name:18}loss {loss(params, batch):.4f} -> {loss(result, batch):.10f}")
    return trained


if __name__ == "__main__":
    main()
