"""A conditional neural process, trained on its Gaussian likelihood.

From a few points of a function, the model predicts a mean and a spread elsewhere. It is written for one function,
and `vmap` makes it a batch. The functions are noisy random lines, so the exact posterior sets the score to reach.
"""

from itertools import pairwise

import numpy as np

import functrans as ft
from functrans import nn, optim
from functrans.scipy import stats

CONTEXT, TARGETS, NOISE, STEPS = 4, 8, 0.3, 4000

optimizer = optim.adam(lambda step: 0.01 * (1 - step / STEPS))


def init(rng, width=32):
    def layers(*sizes):
        return [(rng.normal(size=(n, m)) / n**0.5, np.zeros(m)) for n, m in pairwise(sizes)]

    return {"encoder": layers(2, width, width), "decoder": layers(width + 1, width, 2)}


def draw(rng, size=32):
    """The context's x and y, and the targets' x and y, with one row for each line."""
    slope, intercept = rng.normal(size=(2, size, 1))
    x = rng.uniform(-1, 1, (size, CONTEXT + TARGETS))
    y = slope * x + intercept + NOISE * rng.normal(size=x.shape)
    return x[:, :CONTEXT], y[:, :CONTEXT], x[:, CONTEXT:], y[:, CONTEXT:]


def mlp(layers, x):
    *hidden, (w_out, b_out) = layers
    for w, b in hidden:
        x = nn.relu(x @ w + b)
    return x @ w_out + b_out


def predict(params, context_x, context_y, x):
    """The mean and standard deviation at each `x`. Averaging makes the context's order irrelevant."""
    summary = np.mean(mlp(params["encoder"], np.column_stack([context_x, context_y])), axis=0)
    mean, spread = mlp(params["decoder"], np.column_stack([np.tile(summary, (len(x), 1)), x])).T
    return mean, 0.01 + nn.softplus(spread)


def loss(params, batch):
    context_x, context_y, x, y = batch
    mean, deviation = ft.vmap(predict, in_axes=(None, 0, 0, 0))(params, context_x, context_y, x)
    return -np.mean(stats.norm.logpdf(y, mean, deviation))


def step(params, state, batch):
    updates, state = optimizer.update(ft.grad(loss)(params, batch), state)
    return optim.apply_updates(params, updates), state


def posterior(context_x, context_y, x):
    """What `predict` should learn: Bayesian linear regression."""
    seen, asked = (np.column_stack([points, np.ones_like(points)]) for points in (context_x, x))
    covariance = np.linalg.inv(np.eye(2) + seen.T @ seen / NOISE**2)
    mean = asked @ covariance @ seen.T @ context_y / NOISE**2
    return mean, np.sqrt(np.sum(asked @ covariance * asked, axis=1) + NOISE**2)


def main():
    rng = np.random.default_rng(0)
    params = init(rng)
    state = optimizer.init(params)
    compiled_step = ft.jit(step)
    for _ in range(STEPS):
        params, state = compiled_step(params, state, draw(rng))

    *given, y = batch = draw(rng, size=1000)
    learned, exact = loss(params, batch), -np.mean(stats.norm.logpdf(y, *ft.vmap(posterior)(*given)))
    print(f"negative log-likelihood on new lines: {learned:.3f}; of the exact posterior: {exact:.3f}")
    return learned, exact


if __name__ == "__main__":
    main()
