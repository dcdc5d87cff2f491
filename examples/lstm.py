"""A multi-layer LSTM under `scan`, with embeddings, variable lengths and recomputation.

The model is written for one sequence, with a `cond` that skips its padding, and `vmap` makes it a batch. The loop
stays rolled, and with `recompute=True` the gradient of n steps keeps about 2√n states. The task is to tell whether
a sequence ends with the token that it began with.
"""

import numpy as np

import functrans as ft
from functrans import nn, optim

TOKENS, WIDTH, LAYERS = 3, 12, 2

optimizer = optim.adam(0.02)


def init(rng):
    def layer():
        w_input, w_hidden = rng.normal(size=(2, WIDTH, 4 * WIDTH)) / WIDTH**0.5
        # The forget gate starts open, so that the first token is not lost before training begins.
        return w_input, w_hidden, np.repeat([0.0, 2.0, 0.0, 0.0], WIDTH)

    return {
        "embedding": rng.normal(size=(TOKENS, WIDTH)),
        "layers": [layer() for _ in range(LAYERS)],
        "readout": rng.normal(size=(WIDTH, 2)) / WIDTH**0.5,
    }


def draw(rng, size=32, longest=9):
    """Tokens, lengths and labels. What lies past a sequence's length is padding."""
    tokens, lengths = rng.integers(TOKENS, size=(size, longest)), rng.integers(2, longest + 1, size)
    return tokens, lengths, (tokens[:, 0] == tokens[np.arange(size), lengths - 1]).astype(int)


def encode(layers, inputs, length):
    """The top layer's output after the first `length` inputs of one sequence."""

    def advance(states, x):
        new_states = []
        for weights, state in zip(layers, states, strict=True):
            x, cell = nn.lstm_cell(x, state, *weights)
            new_states.append((x, cell))
        return new_states

    def read(states, item):
        time, x = item
        return ft.cond(time < length, lambda: advance(states, x), lambda: states), None

    blank = [(np.zeros(WIDTH), np.zeros(WIDTH)) for _ in layers]
    states, _ = ft.scan(read, blank, (np.arange(len(inputs)), inputs), recompute=True)
    return states[-1][0]


def logits(params, tokens, lengths):
    encode_batch = ft.vmap(encode, in_axes=(None, 0, 0))
    return encode_batch(params["layers"], params["embedding"][tokens], lengths) @ params["readout"]


def loss(params, batch):
    tokens, lengths, labels = batch
    return nn.cross_entropy(logits(params, tokens, lengths), labels)


def step(params, state, batch):
    updates, state = optimizer.update(ft.grad(loss)(params, batch), state)
    return optim.apply_updates(params, updates), state


def main():
    rng = np.random.default_rng(0)
    params = init(rng)
    state = optimizer.init(params)
    compiled_step = ft.jit(step)
    for _ in range(300):
        params, state = compiled_step(params, state, draw(rng))

    tokens, lengths, labels = draw(rng, size=500)
    accuracy = np.mean(logits(params, tokens, lengths).argmax(axis=1) == labels)
    print(f"accuracy on new sequences: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
