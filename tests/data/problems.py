"""Logistic regression, with its derivatives written out. Worker processes import it from here."""

import os

import numpy as np

_rng = np.random.default_rng(0)
X, Y = _rng.normal(size=(103, 5)), _rng.choice([-1.0, 1.0], size=103)
W, V = _rng.normal(size=(2, 5))
TRACES = []


def loss(w, batch):
    return np.mean(np.logaddexp(0, -batch[1] * (batch[0] @ w)))


def noted_loss(w, batch):
    TRACES.append(len(batch[0]))
    return loss(w, batch)


def traces():
    return os.getpid(), list(TRACES)


def gradient(w, x=X, y=Y):
    return x.T @ (-y / (1 + np.exp(y * (x @ w)))) / len(x)


def hessian(w, x=X):
    p = 1 / (1 + np.exp(-x @ w))
    return (x.T * p * (1 - p)) @ x / len(x)


def third(w, v):
    """The gradient of vᵀHv."""
    p = 1 / (1 + np.exp(-X @ w))
    return X.T @ (p * (1 - p) * (1 - 2 * p) * (X @ v) ** 2) / len(X)


class Loader:
    """Shuffles on every pass and refills one buffer, as loaders do, and counts its passes."""

    def __init__(self, size=20):
        self.x, self.y, self.size, self.passes = X.copy(), Y.copy(), size, 0

    def __iter__(self):
        self.passes += 1
        order = np.random.default_rng(self.passes).permutation(len(X))
        x, y = np.empty((self.size, 5)), np.empty(self.size)
        for start in range(0, len(X), self.size):
            rows = order[start : start + self.size]
            x[: len(rows)], y[: len(rows)] = self.x[rows], self.y[rows]
            yield x[: len(rows)], y[: len(rows)]


def close(got, want, tolerance=1e-11):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
