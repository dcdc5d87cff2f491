"""Evenly spaced samples between traced ends, and grids."""

import operator
from typing import Any

import numpy as np

from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import as_dtype, asarray, cast, copy_of, result_type, to_value
from functrans._src.array.validation import invalid, require
from functrans._src.functions.positions import check_device
from functrans._src.functions.rearranging import broadcast_arrays
from functrans._src.ir import DType


def _sample_numbers(num: int, ndim: int) -> Any:
    """0 to `num`, on an axis in front of `ndim` others."""
    if num < 0:
        raise invalid(f"The number of samples cannot be negative, but got {num}")
    return np.arange(num).reshape(num, *[1] * ndim)


def _finished(samples: Array, dtype: DType | None, axis: int) -> Array:
    samples = samples if dtype is None else samples.astype(as_dtype(dtype), copy=False)
    return np.moveaxis(samples, 0, axis) if axis else samples


@implements(np.linspace)
def linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    check_device(device)
    num, working = operator.index(num), result_type(start, stop, 1.0)
    start, stop = wrap(cast(start, working)), wrap(cast(stop, working))
    span, intervals = stop - start, num - 1 if endpoint else num
    numbers = _sample_numbers(num, span.ndim)
    step = span / intervals if intervals > 0 else np.nan
    samples = numbers.astype(working) * (step if intervals > 0 else span) + start
    if endpoint and num > 1:
        samples = np.where(numbers == num - 1, stop, samples)
    if dtype is not None and np.dtype(dtype).kind in "iu":
        samples = np.floor(samples)
    samples = _finished(samples, dtype, axis)
    return (samples, step) if retstep else samples


@implements(np.logspace)
def logspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    base: Array = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    if to_value(base).ndim:
        start, stop, base = broadcast_arrays(start, stop, base)
    return _finished(np.power(base, linspace(start, stop, num, endpoint)), dtype, axis)


@implements(np.geomspace)
def geomspace(
    start: Array, stop: Array, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Array:
    num = operator.index(num)
    working = result_type(asarray(start), asarray(stop), 1.0, np.zeros((), dtype))
    start, stop = wrap(cast(start, working)), wrap(cast(stop, working))
    require((start != 0) & (stop != 0), "A geometric sequence cannot include zero")
    # Turning the start onto the positive axis keeps real sequences real, and complex ones off the branch cut.
    turn = np.sign(start)
    samples = turn * logspace(np.log10(start / turn), np.log10(stop / turn), num, endpoint)
    numbers = _sample_numbers(num, samples.ndim - 1)
    if endpoint:
        samples = np.where(numbers == num - 1, stop, samples)
    return _finished(np.where(numbers == 0, start, samples), dtype, axis)


@implements(np.meshgrid)
def meshgrid(*xi: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise invalid(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = tuple(
        x.reshape([x.size if i == axis else 1 for i in range(len(xi))])
        for x, axis in zip(map(asarray, xi), axes, strict=True)
    )
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(map(copy_of, grids)) if copy else grids
