"""Where an operator's products come from: a user's function, part of another source, or a sum of them."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from functrans.curvature._checks import real_array
from functrans.curvature._layout import Tree
from functrans.curvature._vectors import Array
from functrans.errors import FunctransTypeError, FunctransValueError


class Source(Protocol):
    """A symmetric matrix that multiplies flat vectors."""

    name: str
    is_stream: bool

    def multiply(self, rows: Array) -> Array:
        """A new (k, size) array of finite products, one for each row. `rows` is left as it is."""

    def at(self, params: Tree) -> "Source":
        """The same matrix at other parameters."""


class Matvec:
    """A user's function of one plain vector."""

    name = "operator"
    is_stream = False

    def __init__(self, matvec: Callable[[Array], ArrayLike]) -> None:
        self.matvec = matvec

    def multiply(self, rows: Array) -> Array:
        products = np.empty_like(rows)
        for row, out in zip(rows, products, strict=True):
            # A copy, because matvec may write to its argument or keep it.
            product = real_array(self.matvec(row.copy()), "The result of matvec")
            if product.shape != row.shape:
                raise FunctransValueError(
                    f"matvec returned shape {product.shape} for a vector of shape {row.shape}.\n"
                    "Return one flat vector of the operator's size."
                )
            with np.errstate(over="ignore"):
                out[:] = product
            if not np.isfinite(out).all():
                raise FunctransValueError(
                    "matvec returned a product that is not finite.\nLook for a NaN or an overflow in it."
                )
        return products

    def at(self, params: Tree) -> Source:
        raise FunctransTypeError(
            "An Operator made from a matvec has no parameters to move.\n"
            "Make a new Operator, or use curvature.hessian, gauss_newton or empirical_fisher."
        )


class PrincipalBlock:
    """The principal block of another source at some positions."""

    def __init__(self, whole: Source, size: int, dtype: DTypeLike, positions: NDArray[np.intp]) -> None:
        self.whole, self.size, self.dtype, self.positions = whole, size, dtype, positions
        self.name, self.is_stream = whole.name, whole.is_stream

    def multiply(self, rows: Array) -> Array:
        padded = np.zeros((len(rows), self.size), self.dtype)
        padded[:, self.positions] = rows
        return self.whole.multiply(padded).take(self.positions, axis=1).astype(rows.dtype, copy=False)

    def at(self, params: Tree) -> Source:
        return PrincipalBlock(self.whole.at(params), self.size, self.dtype, self.positions)


class Combination:
    """A weighted sum of sources of one size and dtype."""

    def __init__(self, terms: Sequence[tuple[float, Source]]) -> None:
        # Flat, so that a sum built in a loop does not nest.
        self.terms: list[tuple[float, Source]] = [
            (weight * inner, part)
            for weight, source in terms
            for inner, part in (source.terms if isinstance(source, Combination) else [(1.0, source)])
        ]
        names = [part.name if weight == 1 else f"{weight:g} * {part.name}" for weight, part in self.terms]
        self.name = " + ".join(names) if len(names) <= 3 else f"sum of {len(names)} operators"
        self.is_stream = any(part.is_stream for _, part in self.terms)

    def multiply(self, rows: Array) -> Array:
        total = np.zeros_like(rows)
        for weight, part in self.terms:
            products = part.multiply(rows)
            with np.errstate(over="ignore", invalid="ignore"):
                total += weight * products
        if not np.isfinite(total).all():
            raise FunctransValueError(
                f"A product of {self.name} overflows {rows.dtype}.\nUse smaller factors."
            )
        return total

    def at(self, params: Tree) -> Source:
        return Combination([(weight, part.at(params)) for weight, part in self.terms])
