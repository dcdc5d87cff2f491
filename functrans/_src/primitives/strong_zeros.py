"""The chain rule's product on plain arrays. A strong zero matters only where the ordinary product is NaN."""

from typing import Any

import numpy as np

from functrans._src.core.constants import unbroadcast
from functrans._src.ir import ArrayType, Concrete, Rule

_MANY = 32768  # entries, below which two more calls cost more than a pass


def has_nan(x: Concrete) -> bool:
    """Whether a plain inexact value may hold a NaN. A dot product is the fastest pass that NumPy has."""
    if not x.ndim:
        return bool(x != x)
    total = sum_of_squares(x)
    return bool(total != total)


def sum_of_squares(x: Concrete) -> Any:
    """A number that is NaN if an entry is, and not finite if one is not. It may overflow, and never warns."""
    flat = x.ravel("K")
    return np.vdot(flat, flat) if x.dtype.char != "e" else abs(flat).max(initial=0)


def is_harmless(factor: Concrete, size: int) -> bool:
    """Whether a factor has no 0, inf or NaN, if that is far cheaper to see than a product of this size."""
    if not factor.ndim:
        return bool(0 < abs(factor) < np.inf)
    core = unbroadcast(factor) if 0 in factor.strides else factor
    return bool(size >= _MANY and 4 * core.size <= size and core.all() and sum_of_squares(core) < np.inf)


def strong_product(a: Concrete, b: Concrete) -> Concrete:
    product = a * b
    if is_harmless(a, product.size) or is_harmless(b, product.size) or not has_nan(product):
        return product
    return np.where((a == 0) | (b == 0), 0, product)[()]


def strong_quotient(a: Concrete, b: Concrete) -> Concrete:
    quotient = a / b
    return np.where((a == 0) | np.isinf(b), 0, quotient)[()] if has_nan(quotient) else quotient


def _strong_scalar_product(a: Concrete, b: Concrete) -> Concrete:
    product = a * b
    return product if product == product else strong_product(a, b)


def _strong_small_product(a: Concrete, b: Concrete) -> Concrete:
    product = np.multiply(a, b)
    total = np.vdot(product, product)
    return product if total == total else strong_product(a, b)


def _strong_scaling(a: Concrete, b: Concrete) -> Concrete:
    return np.multiply(a, b) if 0 < abs(a) < np.inf else strong_product(a, b)


def specialize_strong_product(a: ArrayType, b: ArrayType) -> Rule:
    if not a.shape and not b.shape:
        return _strong_scalar_product
    if not a.shape and a.dtype.kind == "f":
        return _strong_scaling
    is_small = max(a.size, b.size) <= 2048
    return _strong_small_product if is_small and a.dtype.char in "fd" else strong_product
