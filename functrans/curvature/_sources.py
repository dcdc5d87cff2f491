"""Where an operator's products come from: a user's function, part of another source, or a sum of them."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from functrans._src.tree.selectors import Flag
from functrans.curvature._checks import real_array
from functrans.curvature._layout import Tree, TreeLayout
from functrans.curvature._vectors import Array, beside, is_finite, library, placed
from functrans.errors import FunctransTypeError, FunctransValueError


class Source:
    """A symmetric matrix that multiplies flat vectors."""

    name: str
    is_stream = False
    is_in_params = True  # whether its rows stand for parameters
    backend = "auto"

    @property
    def is_on_device(self) -> bool:
        """Whether `multiply` and `spectral` take and give CuPy arrays."""
        return self.backend == "cuda"

    def multiply(self, rows: Array) -> Array:
        """A new (k, size) array of finite products, one for each row. `rows` is left as it is."""
        raise NotImplementedError

    def multiply_anywhere(self, rows: Array) -> Array:
        """The same for rows on the host or on the GPU, with the products where they are."""
        return beside(self.multiply(placed(rows, self.is_on_device)), rows)

    def at(self, params: Tree, data: object) -> "Source":
        """The same matrix at other parameters, and on other data if that is not None."""
        raise FunctransTypeError(
            "An Operator made from a matvec has no parameters to move.\n"
            "Make a new Operator, or use curvature.hessian, gauss_newton or empirical_fisher."
        )

    def block(self, layout: TreeLayout, flags: Sequence[Flag]) -> "Source":
        """The principal block of the picked entries."""
        return PrincipalBlock(self, layout.size, layout.dtype, layout.positions(flags))

    def product_at(self, params: Tree, vector: Tree) -> Tree:
        """The product of `at(params)` with one flat vector, where both may be traced."""
        raise FunctransTypeError(
            f"The {self.name} has no derivative in its parameters.\nPass stop_gradient(params)."
        )

    def diagonal(self) -> Array:
        raise FunctransTypeError(
            f"Only Gauss-Newton, Fisher and K-FAC operators have an exact diagonal, and this is the {self.name}.\n"
            "Leave exact out, or give as many products as there are parameters."
        )

    def spectrum(self) -> Array | None:
        """All its eigenvalues, if it knows them. Then `spectral` works too."""
        return None

    def spectral(self, values: Array, rows: Array) -> Array:
        """The products of the matrix that has these `values` in place of its own."""
        raise NotImplementedError


class Matvec(Source):
    """A user's function of one plain vector."""

    name = "operator"

    def __init__(self, matvec: Callable[[Array], ArrayLike], backend: str = "auto") -> None:
        self.matvec, self.backend = matvec, backend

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
                out[:] = beside(product, out)
            if not is_finite(out):
                raise FunctransValueError(
                    "matvec returned a product that is not finite.\nLook for a NaN or an overflow in it."
                )
        return products


class PrincipalBlock(Source):
    """The principal block of another source at some positions. With all of them, it is that source in another order."""

    whole: Source
    size: int
    dtype: DTypeLike
    positions: NDArray[np.intp]

    def __init__(self, whole: Source, size: int, dtype: DTypeLike, positions: NDArray[np.intp]) -> None:
        if isinstance(whole, PrincipalBlock):  # so that reordering in a loop does not nest
            size, dtype, positions = whole.size, whole.dtype, whole.positions[positions]
            whole = whole.whole
        self.is_in_params = whole.is_in_params
        self.whole, self.size, self.dtype, self.positions = whole, size, dtype, positions
        self.name, self.is_stream, self.backend = whole.name, whole.is_stream, whole.backend

    @functools.cached_property
    def _placed_positions(self) -> NDArray[np.intp]:
        return placed(self.positions, self.is_on_device)

    def _through(self, multiply: Callable[[Array], Array], rows: Array) -> Array:
        padded = library(rows).zeros((len(rows), self.size), self.dtype)
        padded[:, self._placed_positions] = rows
        return multiply(padded).take(self._placed_positions, axis=1).astype(rows.dtype, copy=False)

    def multiply(self, rows: Array) -> Array:
        return self._through(self.whole.multiply, rows)

    def spectrum(self) -> Array | None:
        return self.whole.spectrum() if len(self.positions) == self.size else None

    def spectral(self, values: Array, rows: Array) -> Array:
        return self._through(functools.partial(self.whole.spectral, values), rows)

    def at(self, params: Tree, data: object) -> Source:
        return PrincipalBlock(self.whole.at(params, data), self.size, self.dtype, self.positions)

    def product_at(self, params: Tree, vector: Tree) -> Tree:
        padded = np.zeros_like(vector, self.dtype, shape=self.size)
        padded[self.positions] = vector
        return self.whole.product_at(params, padded)[self.positions]

    def diagonal(self) -> Array:
        return self.whole.diagonal()[self.positions]


class Combination(Source):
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
        self.is_in_params = all(part.is_in_params for _, part in self.terms)
        self.is_stream = any(part.is_stream for _, part in self.terms)
        self.backend = "cuda" if any(part.is_on_device for _, part in self.terms) else "auto"

    def multiply(self, rows: Array) -> Array:
        total = np.zeros_like(rows)
        for weight, part in self.terms:
            products = part.multiply_anywhere(rows)
            with np.errstate(over="ignore", invalid="ignore"):
                total += np.multiply(products, weight, out=products)
        if not is_finite(total):
            raise FunctransValueError(
                f"A product of {self.name} overflows {rows.dtype}.\nUse smaller factors."
            )
        return total

    def at(self, params: Tree, data: object) -> Source:
        return Combination([(weight, part.at(params, data)) for weight, part in self.terms])

    def block(self, layout: TreeLayout, flags: Sequence[Flag]) -> Source:
        return Combination([(weight, part.block(layout, flags)) for weight, part in self.terms])

    def product_at(self, params: Tree, vector: Tree) -> Tree:
        return sum(weight * part.product_at(params, vector) for weight, part in self.terms)

    def diagonal(self) -> Array:
        return functools.reduce(np.add, [weight * part.diagonal() for weight, part in self.terms])

    def spectrum(self) -> Array | None:
        (weight, first), *rest = self.terms
        return None if rest or (values := first.spectrum()) is None else weight * values

    def spectral(self, values: Array, rows: Array) -> Array:
        return self.terms[0][1].spectral(values, rows)
