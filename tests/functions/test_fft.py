import numpy as np
import pytest

import functrans as ft
from tests.laws import assert_close, check_derivatives, check_function, normal

ONE_AXIS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
MANY_AXES = [name + suffix for name in ONE_AXIS[:4] for suffix in "2n"]


def signal(name, *shape):
    return normal(*shape, dtype=float if name.startswith(("rfft", "ihfft")) else complex)


@pytest.mark.parametrize("name", ONE_AXIS + MANY_AXES)
def test_laws(name):
    check_function(getattr(np.fft, name), signal(name, 2, 3, 4))


@pytest.mark.parametrize("name", ONE_AXIS)
@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_every_length(name, norm):
    f = getattr(np.fft, name)
    check_derivatives(
        lambda x: [f(x, n, 0, norm) for n in (1, 2, 3, 4, 7, 8)], signal(name, 4, 2), second=False
    )


@pytest.mark.parametrize("name", MANY_AXES)
@pytest.mark.parametrize(("s", "axes"), [((5, 3), (2, 0)), ((-1, -1), (0, 1)), ((3,), (-2,)), (None, (1, 1))])
def test_lengths_and_axes(name, s, axes):
    check_derivatives(
        lambda x: getattr(np.fft, name)(x, s, axes, "ortho"), signal(name, 2, 3, 4), second=False
    )


@pytest.mark.parametrize("name", ONE_AXIS + MANY_AXES)
@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "bool"])
def test_dtypes_are_numpys(name, dtype):
    f, x = getattr(np.fft, name), (3 * normal(2, 5)).astype(dtype)
    assert_close(ft.jit(f)(x), f(x), 2e-3 if dtype == "float16" else 1e-6)


def test_parseval_in_single_precision():
    x = normal(7, dtype=np.float32)
    assert_close(ft.grad(lambda x: np.sum(abs(np.fft.rfft(x)) ** 2))(x), 7 * x + x.sum(), 1e-6)


@pytest.mark.parametrize("axes", [None, 0, (1, -1), (0, 0)])
def test_shifts(axes):
    check_function(lambda x: (np.fft.fftshift(x, axes), np.fft.ifftshift(x, axes)), normal(5, 1, 4))


def test_frequencies_of_a_traced_spacing():
    check_function(lambda d: (np.fft.fftfreq(5, d), np.fft.rfftfreq(4, d)), np.float64(0.3))


def test_out():
    def f(z):
        out = np.zeros_like(z)
        assert np.fft.fft2(z, out=out) is out
        return out

    check_function(f, normal(2, 3, dtype=complex))


def test_lengths_without_axes_are_deprecated():
    x = normal(2, 3, 4)
    with pytest.warns(DeprecationWarning):
        got = ft.jit(lambda x: np.fft.rfftn(x, (2, 5)))(x)
    assert_close(got, np.fft.rfftn(x, (2, 5), (1, 2)))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.fft.fft(x, 0),
        lambda x: np.fft.fft(x, norm="unit"),
        lambda x: np.fft.fft2(x),
        lambda x: np.fft.rfft(1j * x),
        lambda x: np.fft.irfft(x[:1]),
        lambda x: np.fft.fftn(x, (2, 2), (0,)),
    ],
)
def test_bad_arguments_are_refused(f):
    with pytest.raises(ft.FunctransError, match="test_fft"):
        ft.vjp(f, normal(3))
