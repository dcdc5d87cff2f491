"""Train a small network on handwritten digits, and find the extreme eigenvalues of its Hessian.

The eigenvalues come from Hessian-vector products in machine code, and are checked against the dense Hessian.
A plot of the whole spectrum is saved in the current directory.
"""

import time

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import functrans as ft
from functrans import curvature

digits = load_digits()
images, labels = digits.data / 16, np.eye(10)[digits.target]


def logits(params):
    return np.tanh(images @ params["w1"] + params["b1"]) @ params["w2"] + params["b2"]


def loss(params):
    scores = logits(params)
    scores = scores - np.max(scores, axis=1, keepdims=True)
    return np.mean(np.log(np.sum(np.exp(scores), axis=1)) - np.sum(labels * scores, axis=1))


def train(hidden=16, steps=300, rate=0.5):
    rng = np.random.default_rng(0)
    params = {
        "w1": rng.normal(size=(64, hidden)) / 8,
        "b1": np.zeros(hidden),
        "w2": rng.normal(size=(hidden, 10)) / hidden**0.5,
        "b2": np.zeros(10),
    }
    step = ft.jit(ft.value_and_grad(loss), backend="native")
    for _ in range(steps):
        value, gradient = step(params)
        params = ft.tree.map(lambda p, g: p - rate * g, params, gradient)
    print(step.explain(params).splitlines()[0])
    return params, value


def main():
    start = time.perf_counter()
    params, value = train()
    vector, unravel = ft.tree.ravel(params)
    accuracy = np.mean(logits(params).argmax(axis=1) == digits.target)
    print(f"Trained {vector.size} parameters in {time.perf_counter() - start:.2f} s")
    print(f"loss {value:.4f}, accuracy {accuracy:.1%}")

    start = time.perf_counter()
    hessian = curvature.hessian(loss, params)
    found = hessian.eigs(top=1, bottom=1, tol=1e-9)
    matrix_free = time.perf_counter() - start

    start = time.perf_counter()
    dense = np.linalg.eigvalsh(ft.hessian(lambda vector: loss(unravel(vector)))(vector))[[-1, 0]]
    print(f"\n{'':10}{f'{found.products} products':>16}{'dense Hessian':>16}")
    for name, ours, exact in zip(("largest", "smallest"), found.values, dense, strict=True):
        print(f"{name:10}{ours:16.9f}{exact:16.9f}")
    print(f"{'seconds':10}{matrix_free:16.2f}{time.perf_counter() - start:16.2f}")
    np.testing.assert_allclose(found.values, dense, rtol=1e-6)

    figure = Figure(figsize=(6, 3.5), layout="constrained")
    hessian.density().plot(ax=figure.subplots())
    figure.savefig("hessian_density.png", dpi=200)
    print("\nSaved the density of all the eigenvalues as hessian_density.png")


if __name__ == "__main__":
    main()
