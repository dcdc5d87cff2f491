"""Batch norm inside `recompute_grad`, with running statistics that update once.

Where a tape runs a checkpointed block again, a layer that updates its statistics in place counts each batch twice.
Here the block returns its new statistics, and they leave the loss through `has_aux`.
"""

from itertools import pairwise

import numpy as np
from sklearn.datasets import load_digits

import functrans as ft
from functrans import nn, optim

optimizer = optim.sgd(0.1, momentum=0.9)


def init(rng, widths=(64, 32, 32)):
    """The parameters, and each block's running mean and variance."""
    blocks = [
        {"w": rng.normal(size=(n, m)) / n**0.5, "scale": np.ones(m), "bias": np.zeros(m)}
        for n, m in pairwise(widths)
    ]
    params = {"blocks": blocks, "readout": rng.normal(size=(widths[-1], 10)) / widths[-1]}
    return params, [(np.zeros(m), np.ones(m)) for m in widths[1:]]


@ft.recompute_grad
def block(params, running, x, training):
    x, running = nn.batch_norm(x @ params["w"], params["scale"], params["bias"], running, training=training)
    return nn.gelu(x), running


def network(params, statistics, x, training):
    new_statistics = []
    for block_params, running in zip(params["blocks"], statistics, strict=True):
        x, running = block(block_params, running, x, training)
        new_statistics.append(running)
    return x @ params["readout"], new_statistics


def loss(params, statistics, images, labels):
    logits, statistics = network(params, statistics, images, training=True)
    return nn.cross_entropy(logits, labels), statistics


def step(params, statistics, state, images, labels):
    grads, statistics = ft.grad(loss, has_aux=True)(params, statistics, images, labels)
    updates, state = optimizer.update(grads, state)
    return optim.apply_updates(params, updates), statistics, state


def main():
    rng = np.random.default_rng(0)
    images, labels = load_digits(return_X_y=True)
    train, test = np.split(rng.permutation(len(images)), [1400])
    params, statistics = init(rng)
    state = optimizer.init(params)
    compiled_step = ft.jit(step)
    for rows in rng.choice(train, size=(300, 64)):
        params, statistics, state = compiled_step(params, statistics, state, images[rows], labels[rows])

    logits, _ = network(params, statistics, images[test], training=False)
    accuracy = np.mean(logits.argmax(axis=1) == labels[test])
    print(f"held-out accuracy, with the running statistics: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
