"""Covariance and correlation matrices."""

from typing import Any

import numpy as np

from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import asarray, result_type, without_derivative
from functrans._src.array.validation import invalid, require
from functrans._src.functions.limiting import from_parts
from functrans._src.functions.moments import per_entry
from functrans.errors import FunctransTypeError


def _variables(x: Array, rowvar: bool) -> Array:
    """One row for each variable."""
    if x.ndim > 2:
        raise invalid(f"Observations must have at most two axes, not the shape {x.shape}")
    return x.reshape(1, x.size) if x.ndim < 2 else x if rowvar else x.T


def _weights(given: Array, name: str, count: int) -> Array:
    weights = asarray(given).astype(float)
    if weights.shape != (count,):
        raise invalid(f"{name} must have the shape ({count},), one for each observation, not {weights.shape}")
    require(~(weights < 0), f"{name} cannot be negative")
    if name == "fweights":
        require(weights == np.rint(weights), "fweights must be whole numbers", FunctransTypeError)
    return weights


@implements(np.cov)
def cov(
    m: Array,
    y: Array = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Array = None,
    aweights: Array = None,
    *,
    dtype: Any = None,
) -> Array:
    if ddof is not None and ddof != int(ddof):
        raise invalid(f"ddof must be an integer, not {ddof}")
    ddof = int(not bias) if ddof is None else int(ddof)
    parts = [_variables(asarray(m), rowvar)]
    if y is not None:  # NumPy takes a single row of `y` as one variable, whatever `rowvar` says
        y = asarray(y)
        parts.append(_variables(y, rowvar or y.shape[:1] == (1,)))
    if not len(parts[0]):
        return wrap(np.zeros((0, 0)))
    dtype = np.promote_types(result_type(*parts), float) if dtype is None else dtype
    x = np.concatenate([part.astype(dtype, copy=False) for part in parts])
    count = x.shape[1]
    if fweights is None and aweights is None:
        scaled = centred = x - np.mean(x, 1, keepdims=True)
        freedom = max(count - ddof, 0)
    else:
        repeats = 1 if fweights is None else _weights(fweights, "fweights", count)
        trust = 1 if aweights is None else _weights(aweights, "aweights", count)
        weights = repeats * trust
        mean, total = np.average(x, 1, weights, keepdims=True), np.sum(weights)
        centred = (x - mean).astype(dtype, copy=False)
        scaled = centred * weights
        freedom = np.maximum(total - ddof * (np.sum(weights * trust) / total), 0)
    result = per_entry(centred @ (scaled.conj() if x.dtype.kind == "c" else scaled).T, freedom)
    return result.squeeze()


def _within_one(x: Array) -> Array:
    """Only rounding takes a correlation past ±1, so cutting that off is no kink."""
    return x + without_derivative(np.clip(x, -1, 1) - x)


@implements(np.corrcoef)
def corrcoef(x: Array, y: Array = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = np.sqrt(np.diagonal(c).real)
    c = c / spread[:, None] / spread
    return from_parts(_within_one(c.real), _within_one(c.imag)) if c.dtype.kind == "c" else _within_one(c)
