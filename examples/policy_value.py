"""A policy, value and L2 loss, as in AlphaZero, that reports its parts through `has_aux`.

One call gives the total, its parts and the gradient. The game is Nim: take one to three stones, and win by taking
the last. The network reads a pile's size in binary, learns from a search, and plays piles that it has not seen.
"""

import numpy as np

import functrans as ft
from functrans import nn, optim

BITS, L2_WEIGHT = 7, 1e-3

optimizer = optim.adam(0.03)


def search():
    """For each pile: its bits, equal weight on the best moves, and +1 if the player to move wins, else −1."""
    piles = np.arange(2**BITS)
    policies, values = np.full((len(piles), 3), 1 / 3), np.full(len(piles), -1.0)
    for pile in piles[1:]:
        outcomes = np.array([-values[pile - take] if take <= pile else -np.inf for take in (1, 2, 3)])
        values[pile] = outcomes.max()
        best = outcomes == values[pile]
        policies[pile] = best / best.sum()
    return (piles[:, None] >> np.arange(BITS)) % 2 - 0.5, policies, values


def init(rng, hidden=16):
    shapes = {"trunk": (BITS, hidden), "bias": (hidden,), "policy": (hidden, 3), "value": (hidden,)}
    return {name: rng.normal(size=shape) / shape[0] ** 0.5 for name, shape in shapes.items()}


def network(params, bits):
    hidden = nn.relu(bits @ params["trunk"] + params["bias"])
    return hidden @ params["policy"], np.tanh(hidden @ params["value"])


def loss(params, batch):
    bits, policies, outcomes = batch
    logits, values = network(params, bits)
    parts = {
        "policy": nn.cross_entropy(logits, policies),
        "value": np.mean((values - outcomes) ** 2),
        "l2": L2_WEIGHT * sum(np.sum(leaf**2) for leaf in ft.tree.leaves(params)),
    }
    return sum(parts.values()), parts


def step(params, state, batch):
    (total, parts), grads = ft.value_and_grad(loss, has_aux=True)(params, batch)
    updates, state = optimizer.update(grads, state)
    return optim.apply_updates(params, updates), state, {"total": total, **parts}


def main():
    rng = np.random.default_rng(0)
    table = search()
    seen, unseen = np.split(rng.permutation(2**BITS), [96])
    batch = [column[seen] for column in table]
    params = init(rng)
    state = optimizer.init(params)
    compiled_step = ft.jit(step)
    for count in range(301):
        params, state, report = compiled_step(params, state, batch)
        if count % 100 == 0:
            print(f"step {count:3}", *(f"{name} {value:.4f}" for name, value in report.items()), sep="   ")

    bits, policies, _ = table
    logits, values = network(params, bits[unseen])
    moves = logits.argmax(axis=1)
    print(f"a best move on {np.mean(policies[unseen, moves] > 0):.0%} of the unseen piles")
    return unseen, moves + 1, values


if __name__ == "__main__":
    main()
