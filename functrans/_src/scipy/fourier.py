"""`scipy.fft` and `scipy.fftpack`: NumPy's transforms under SciPy's signatures, and cosine and sine transforms."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import fft, fftpack

from functrans._src.array.axes import as_axes
from functrans._src.array.handle import Array
from functrans._src.array.promotion import asarray, to_value
from functrans._src.array.validation import invalid
from functrans._src.scipy.namespace import provides
from functrans.errors import unsupported

# By the function and the type: `a`, `b` and `m` in 2 Σ x[j] cos(π (j + a) (k + b) / (n + m)), or the same with sin.
_FORMS = {
    "cos": {1: (0, 0, -1), 2: (0.5, 0, 0), 3: (0, 0.5, 0), 4: (0.5, 0.5, 0)},
    "sin": {1: (1, 1, 1), 2: (0.5, 1, 0), 3: (1, 0.5, 0), 4: (0.5, 0.5, 0)},
}
_INVERSE_TYPES = {1: 1, 2: 3, 3: 2, 4: 4}


def _array(x: Array) -> Array:
    return asarray(to_value(x))


def _numpys(name: str) -> Callable[..., Array]:
    def function(
        x: Array, *args: Any, overwrite_x: bool = False, workers: int | None = None, **kwargs: Any
    ) -> Array:
        if kwargs.pop("plan", None) is not None:
            raise unsupported(f"scipy.fft.{name} with `plan=`")
        if name.endswith("n"):
            kwargs, args = dict(zip(("s", "axes", "norm"), args, strict=False), **kwargs), ()
            s, axes = (x if x is None else np.atleast_1d(x).tolist() for x in map(kwargs.get, ("s", "axes")))
            kwargs |= {"s": s, "axes": range(-len(s), 0) if axes is None and s is not None else axes}
        return getattr(np.fft, name)(_array(x), *args[:3], **kwargs)

    return function


for _name in [f"{kind}fft{axes}" for kind in ("", "i", "r", "ir") for axes in ("", "2", "n")] + [
    "hfft",
    "ihfft",
]:
    provides(fft, _name)(_numpys(_name))
for _name in ("fftshift", "ifftshift"):
    provides(fft, _name)(_numpys(_name))


def _resized(x: Array, n: int | None) -> Array:
    n = x.shape[-1] if n is None else n
    return np.pad(x[..., :n], [*[(0, 0)] * (x.ndim - 1), (0, max(0, n - x.shape[-1]))])


def _trigonometric(
    wave: str,
    is_inverse: bool,
    x: Array,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Array:
    if type not in _INVERSE_TYPES or norm not in (None, "backward", "ortho", "forward"):
        raise invalid(f"There is no such transform of type {type!r} and norm {norm!r}")
    x = _resized(np.moveaxis(_array(x), axis, -1), n)
    orthogonalize = None if x.dtype.kind == "c" else orthogonalize  # SciPy does not pass it on to the parts
    a, b, extra = _FORMS[wave][_INVERSE_TYPES[type] if is_inverse else type]
    places, half = np.arange(x.shape[-1]), x.shape[-1] + extra
    # A sample on an axis of symmetry counts once, and the others twice.
    inward, outward = (np.where((places + shift) % half == 0, 0.5, 1) for shift in (a, b))
    inward, outward = (
        (inward**0.5, outward**0.5)
        if (norm == "ortho" if orthogonalize is None else orthogonalize)
        else (inward, np.ones(()))
    )
    scale = (2 * half) ** (-0.5 if norm == "ortho" else -1 if (norm == "forward") != is_inverse else 0)

    def of_real(part: Array) -> Array:
        spectrum = np.fft.fft(part * (inward * np.exp(-1j * math.pi * b * places / half)), 2 * half)[
            ..., : len(places)
        ]
        turned = spectrum * (2 * scale * outward * np.exp(-1j * math.pi * a * (places + b) / half))
        return turned.real if wave == "cos" else -turned.imag

    y = of_real(x.real) + 1j * of_real(x.imag) if x.dtype.kind == "c" else of_real(x)
    return np.moveaxis(
        y.astype(np.promote_types(x.dtype, np.float32) if x.dtype.kind in "fc" else float), -1, axis
    )


def _over_axes(along: Callable[..., Array]) -> Callable[..., Array]:
    def function(
        x: Array, type: int = 2, s: Any = None, axes: Any = None, norm: Any = None, **options: Any
    ) -> Array:
        x, lengths = _array(x), None if s is None else np.atleast_1d(s).tolist()
        axes = as_axes(range(-len(lengths), 0) if axes is None and lengths else axes, x.ndim)
        for axis, n in zip(axes, lengths or [None] * len(axes), strict=True):
            x = along(x, type, None if n == -1 else n, axis, norm, **options)
        return x

    return function


def _unscaled(along: Callable[..., Array], is_inverse: bool) -> Callable[..., Array]:
    """In fftpack, an inverse is not divided by the length, unless it is orthonormal."""

    def function(
        x: Array, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None, overwrite_x: bool = False
    ) -> Array:
        swapped = {None: "forward", "backward": "forward", "forward": "backward"}
        return along(x, type, n, axis, swapped.get(norm, norm) if is_inverse else norm)

    return function


for _name, _wave in (("dct", "cos"), ("dst", "sin")):
    for _prefix in ("", "i"):
        _along = functools.partial(_trigonometric, _wave, bool(_prefix))
        provides(fft, _prefix + _name)(_along)
        provides(fft, f"{_prefix}{_name}n")(_over_axes(_along))
        provides(fftpack, _prefix + _name)(_unscaled(_along, bool(_prefix)))


def _legacy(name: str) -> Callable[..., Array]:
    def along(x: Array, n: Any = None, axis: int = -1, overwrite_x: bool = False) -> Array:
        return _numpys(name)(x, n, axis)

    def over(x: Array, shape: Any = None, axes: Any = None, overwrite_x: bool = False) -> Array:
        return _numpys(name)(x, shape, **({} if axes is None else {"axes": axes}))

    return along if name.endswith("t") else over


for _name in ("fft", "ifft", "fft2", "ifft2", "fftn", "ifftn"):
    provides(fftpack, _name)(_legacy(_name))


@provides(fftpack, "rfft")
def _packed_rfft(x: Array, n: Any = None, axis: int = -1, overwrite_x: bool = False) -> Array:
    """Real and imaginary parts in turn, without those that are always 0."""
    x = _resized(np.moveaxis(_array(x), axis, -1), n)
    spectrum = np.fft.rfft(x)
    parts = np.stack([spectrum.real, spectrum.imag], -1).reshape(*x.shape[:-1], -1)
    return np.moveaxis(np.delete(parts, 1, -1)[..., : x.shape[-1]], -1, axis)


@provides(fftpack, "irfft")
def _packed_irfft(x: Array, n: Any = None, axis: int = -1, overwrite_x: bool = False) -> Array:
    x = _resized(np.moveaxis(_array(x), axis, -1), n)
    parts = _resized(np.insert(x, 1, 0, -1), x.shape[-1] // 2 * 2 + 2)
    return np.moveaxis(np.fft.irfft(parts[..., ::2] + 1j * parts[..., 1::2], x.shape[-1]), -1, axis)
