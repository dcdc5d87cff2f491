"""Training in float16, with float32 master weights and a dynamic loss scale.

A cotangent has its value's dtype, so in float16 one below 3e-8 is lost. Multiplying the loss lifts them into range.
A step that overflows is skipped and halves the scale, and a run of good steps doubles it. On a CPU this saves
memory, not time.
"""

import numpy as np

import functrans as ft

LEARNING_RATE, PATIENCE = 0.2, 10


def draw(rng, size=4096, features=8):
    """A regression with small targets, whose mean gives each example a very small cotangent."""
    x = rng.normal(size=(size, features)).astype(np.float16)
    y = 1e-3 * (x @ rng.normal(size=features) + 0.01 * rng.normal(size=size))
    return x, y.astype(np.float32)


def loss(weights, x, y):
    predictions = x @ weights.astype(np.float16)
    return np.mean((predictions.astype(np.float32) - y) ** 2)


def gradient(weights, scale, x, y):
    return ft.grad(lambda weights: scale * loss(weights, x, y))(weights) / scale


def step(weights, scale, streak, x, y):
    grads = gradient(weights, scale, x, y)
    finite = np.all(np.isfinite(grads))
    weights = np.where(finite, weights - LEARNING_RATE * grads, weights)
    streak = np.where(finite, streak + 1, 0)
    scale = np.select([~finite, streak == PATIENCE], [scale / 2, scale * 2], scale)
    return weights, scale, streak % PATIENCE


def main():
    x, y = draw(np.random.default_rng(0))
    unscaled = scaled = np.zeros(x.shape[1], np.float32)
    scale, streak = np.float32(2**28), np.int64(0)
    compiled_gradient, compiled_step = ft.jit(gradient), ft.jit(step)
    for _ in range(60):
        unscaled = unscaled - LEARNING_RATE * compiled_gradient(unscaled, 1.0, x, y)
        scaled, scale, streak = compiled_step(scaled, scale, streak, x, y)

    best = np.linalg.lstsq(x.astype(float), y)[0]
    for name, weights in (("no scale", unscaled), (f"scale 2^{np.log2(scale):.0f}", scaled)):
        print(f"{name:12}{np.linalg.norm(weights - best) / np.linalg.norm(best):.2%} from the best weights")
    return unscaled, scaled


if __name__ == "__main__":
    main()
