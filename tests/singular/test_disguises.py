"""Random smooth functions, respelled with a kink or a singularity and evaluated on it."""

import numpy as np
import pytest

import functrans as ft

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Each is 0 at 0.
SMOOTH = [np.sin, np.tanh, np.expm1, np.arctan, lambda u: u, lambda u: u + u * u]
# A plain spelling, and the same function in disguise.
DISGUISES = [
    (lambda u: u, lambda u: np.maximum(u, 0) + np.minimum(u, 0)),
    (lambda u: u, lambda u: np.sign(u) * abs(u)),
    (lambda u: u, lambda u: np.copysign(abs(u), u)),
    (lambda u: u, lambda u: np.cbrt(u**3)),
    (lambda u: u, lambda u: np.where(u > 0, u, 0) + np.where(u < 0, u, 0)),
    (lambda u: u, lambda u: (u > 0) * u + (u < 0) * u),
    (np.square, lambda u: abs(u) ** 2),
    (np.square, lambda u: np.sqrt(u * u) ** 2),
    (np.square, lambda u: np.maximum(u, 0) ** 2 + np.minimum(u, 0) ** 2),
    (np.square, lambda u: -np.maximum(u, -u) * np.minimum(u, -u)),
    (np.square, lambda u: np.linalg.norm(np.stack([0.6 * u, 0.8 * u])) ** 2),
    (np.square, lambda u: np.hypot(0.6 * u, 0.8 * u) ** 2),
    (np.square, lambda u: np.ptp(np.stack([u, 2 * u])) ** 2),
    (np.cos, lambda u: np.cos(abs(u))),
    (lambda u: np.logaddexp(0, u), lambda u: np.maximum(u, 0) + np.log1p(np.exp(-abs(u)))),
    (lambda u: np.sinc(u / np.pi), lambda u: np.where(u == 0, 1, np.sin(u) / u)),
]


def random_pair(rng):
    """A function of two variables in both spellings, and a point that lies on all its disguises."""
    point = rng.choice([0.0, 1.0, -2.5], 2)
    terms = [
        (rng.normal(size=2), rng.choice(SMOOTH), DISGUISES[rng.integers(len(DISGUISES))], rng.choice(SMOOTH))
        for _ in range(rng.integers(1, 4))
    ]

    def spelled(x, way):
        parts = [outer(pair[way](inner(w @ (x - point))) + 0.3) for w, inner, pair, outer in terms]
        return sum(parts) + parts[0] * parts[-1]

    return lambda x: spelled(x, 0), lambda x: spelled(x, 1), point


@pytest.mark.parametrize("seed", [*range(20), 49, 55, 99])
def test_no_derivative_is_finite_and_wrong(seed):
    plain, disguised, point = random_pair(np.random.default_rng(seed))
    first = [ft.grad, ft.jacfwd][seed % 2]
    for derivative in first, lambda f: ft.jacfwd(first(f)):
        found = derivative(disguised)
        found = found if seed % 8 else ft.jit(found)
        got, want = found(point), derivative(plain)(point)
        np.testing.assert_allclose(np.where(np.isnan(got), want, got), want, rtol=1e-6, atol=1e-8)
