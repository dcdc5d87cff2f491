"""DP-SGD: per-example and microbatch gradients, clipped and noised.

`vmap(grad(loss))` gives a gradient for each microbatch in one vectorised pass, and a microbatch of one is an
example. The noise is drawn outside the compiled step and passed in. This shows the gradients only: a privacy
guarantee also needs an accountant, the sampling that it assumes, and a secure source of noise.
"""

import numpy as np
from sklearn.datasets import load_digits

import functrans as ft
from functrans import nn, optim

MAX_NORM, NOISE_MULTIPLIER, LEARNING_RATE = 1.0, 1.0, 1.0


def loss(params, images, labels):
    return nn.cross_entropy(images @ params["w"] + params["b"], labels)


def clipped_gradient(params, images, labels):
    grads = ft.grad(loss)(params, images, labels)
    excess = np.maximum(optim.global_norm(grads) / MAX_NORM, 1)
    return ft.tree.map(lambda g: g / excess, grads)


def private_gradient(params, images, labels, noise, microbatch):
    """The noisy mean of the microbatches' clipped gradients. `noise` is standard normal, and like `params`."""
    count = len(images) // microbatch
    images, labels = images.reshape(count, microbatch, -1), labels.reshape(count, microbatch)
    clipped = ft.vmap(clipped_gradient, in_axes=(None, 0, 0))(params, images, labels)
    # An example that shares a microbatch can reverse its gradient, which moves the sum twice as far.
    deviation = NOISE_MULTIPLIER * MAX_NORM * (1 if microbatch == 1 else 2)
    return ft.tree.map(lambda g, z: (np.sum(g, axis=0) + deviation * z) / count, clipped, noise)


def step(params, images, labels, noise, microbatch):
    grads = private_gradient(params, images, labels, noise, microbatch)
    return ft.tree.map(lambda p, g: p - LEARNING_RATE * g, params, grads)


def train(rng, images, labels, microbatch):
    params = {"w": np.zeros((64, 10)), "b": np.zeros(10)}
    compiled_step = ft.jit(step, static_argnames="microbatch")
    for _ in range(150):
        rows = rng.choice(len(images), 256, replace=False)
        noise = ft.tree.map(lambda p: rng.normal(size=p.shape), params)
        params = compiled_step(params, images[rows], labels[rows], noise, microbatch)
    return params


def main():
    rng = np.random.default_rng(0)
    images, labels = load_digits(return_X_y=True)
    images = images / 16
    seen, unseen = np.split(rng.permutation(len(images)), [1400])
    accuracies = []
    for microbatch in (1, 4):
        params = train(rng, images[seen], labels[seen], microbatch)
        guesses = np.argmax(images[unseen] @ params["w"] + params["b"], axis=1)
        accuracies.append(np.mean(guesses == labels[unseen]))
        print(f"microbatches of {microbatch}: held-out accuracy {accuracies[-1]:.1%}")
    return accuracies


if __name__ == "__main__":
    main()
