"""What the engine learns from a primitive's declaration, whatever its name."""

import numpy as np
import pytest

import functrans as ft
from functrans._src.ir.declaration import REGISTRY
from tests.laws import assert_close, refuses

RNG = np.random.default_rng(0)


def test_renaming_the_primitives_changes_no_result(monkeypatch):
    for number, (name, primitive) in enumerate(list(REGISTRY.items())):
        monkeypatch.setattr(primitive, "name", f"primitive{number}")
        monkeypatch.delitem(REGISTRY, name)

    def f(x):
        a = np.stack([np.convolve(x, x[:2], "same")] * 11).T @ np.eye(11) + 9 * np.eye(11)
        a[1:, 0] = np.fft.irfft(np.fft.rfft(x), 10)
        return np.linalg.solve(a, x) * np.linalg.eigvalsh(a)[np.argmax(x)]

    x, v = RNG.normal(size=(2, 11))
    expected = (f(x + 1e-6 * v) - f(x - 1e-6 * v)) / 2e-6
    np.testing.assert_allclose(ft.jacfwd(f)(x) @ v, expected, atol=1e-6)
    assert_close(ft.vmap(f)(np.stack([x, v])), np.stack([f(x), f(v)]))


@pytest.mark.parametrize(
    "spectrum",
    [np.linalg.eigvalsh, np.linalg.svdvals, lambda a: np.linalg.eigvals(a).real, np.linalg.det],
    ids=["eigvalsh", "svdvals", "eigvals", "det"],
)
def test_a_rule_that_takes_the_spectrum_of_its_tangent_serves_forward_mode_alone(spectrum):
    f = ft.custom_jvp(lambda a: np.sum(a))
    f.defjvp(lambda primals, tangents: (f(*primals), np.sum(spectrum(tangents[0]) * np.array([1.0, 3.0]))))
    a, tangent = np.eye(2), np.array([[2.0, 1.0], [1.0, 5.0]])
    assert_close(ft.jvp(f, (a,), (tangent,))[1], np.sum(spectrum(tangent) * np.array([1, 3])))
    with refuses(TypeError, "not linear"):
        ft.grad(f)(a)
