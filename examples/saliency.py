"""Saliency maps and integrated gradients: the gradient of a class's score with respect to the image.

`argnums` picks the image as the argument to differentiate in. Integrated gradients average that
gradient along the path from a blank image, which is one `vmap`, and add up to the change in the score.
"""

import numpy as np
from sklearn.datasets import load_digits

import functrans as ft
from functrans import nn, optim


def init(rng, hidden=24):
    return {
        "w": rng.normal(size=(64, hidden)) / 8,
        "b": np.zeros(hidden),
        "out": rng.normal(size=(hidden, 10)) / 8,
    }


def logits(params, images):
    return np.tanh(images @ params["w"] + params["b"]) @ params["out"]


def train(params, images, labels):
    optimizer = optim.adam(0.03)
    state = optimizer.init(params)
    gradient = ft.grad(lambda params: nn.cross_entropy(logits(params, images), labels))
    for _ in range(40):
        updates, state = optimizer.update(gradient(params), state)
        params = optim.apply_updates(params, updates)
    return params


def score(params, image, label):
    return logits(params, image)[label]


saliency = ft.grad(score, argnums=1)


def integrated_gradients(params, image, label, points=64):
    path = (np.arange(points)[:, None] + 0.5) / points * image
    return image * np.mean(ft.vmap(saliency, in_axes=(None, 0, None))(params, path, label), axis=0)


def shade(pixels):
    """Eight rows of text, darker where the magnitude is larger."""
    levels = np.rint(7 * np.abs(pixels) / np.abs(pixels).max()).astype(int)
    return ["".join(2 * " .:-+*#@"[level] for level in row) for row in levels.reshape(8, 8)]


def main():
    images, labels = load_digits(return_X_y=True)
    images = images / 16
    params = train(init(np.random.default_rng(0)), images, labels)

    image, label = images[3], labels[3]
    shares = integrated_gradients(params, image, label)
    print(f"{f'a {label}':20}{'saliency':20}integrated gradients")
    for rows in zip(shade(image), shade(saliency(params, image, label)), shade(shares), strict=True):
        print(*rows, sep="    ")
    change = score(params, image, label) - score(params, np.zeros(64), label)
    print(f"The shares add up to {shares.sum():.3f}; the score is {change:.3f} above a blank image's.")
    return shares, change


if __name__ == "__main__":
    main()
