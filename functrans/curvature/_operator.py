"""The symmetric operator that users hold."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from functrans import tree
from functrans.curvature._checks import Seed, count, ends, generator, real_array, tolerance
from functrans.curvature._eigs import eigs
from functrans.curvature._layout import Tree, TreeLayout
from functrans.curvature._products import Products
from functrans.curvature._quadrature import density, logdet
from functrans.curvature._results import Density, Eigenpairs, Estimate, Solution, StreamEigenpairs, reported
from functrans.curvature._solve import Dampings, solve
from functrans.curvature._sources import Combination, Matvec, PrincipalBlock, Source
from functrans.curvature._state import restored, stored
from functrans.curvature._streaming import stream_eigs
from functrans.curvature._trace import diagonal, trace
from functrans.curvature._vectors import Array
from functrans.errors import FunctransTypeError, FunctransValueError, missing_extra

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator


class _EigsOptions(TypedDict, total=False):
    tol: float
    start: Eigenpairs | StreamEigenpairs | None
    max_products: int | None
    seed: Seed


class _SolveOptions(TypedDict, total=False):
    tol: float
    start: Solution[Tree, Any] | None
    max_products: int | None


class Operator:
    """A real symmetric matrix that is known only through its products.

    `matvec` is never traced, and gets one plain 1-D array of `size` and `dtype` for each product.
    `progress` shows a bar always (True), never (False), or on long runs in a terminal or notebook (None).

    `c * H`, `H / c`, `-H`, `H + G` and `H - G` are operators too.
    """

    # So that `array @ operator` comes to `__rmatmul__`.
    __array_ufunc__ = None

    def __init__(
        self,
        matvec: Callable[[Array], ArrayLike],
        size: int,
        dtype: DTypeLike = np.float64,
        *,
        progress: bool | None = None,
    ) -> None:
        if not callable(matvec):
            raise FunctransTypeError(
                f"Operator needs a function of a vector, but got a {type(matvec).__name__}.\n"
                "For a matrix A, write Operator(lambda v: A @ v, len(A))."
            )
        size = count(size, "size", 1)
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise FunctransTypeError(f"dtype must be float32 or float64, but is {np.dtype(dtype)}.")
        self._layout = TreeLayout(tree.flatten(0.0)[1], [(size,)], [np.dtype(dtype)])
        self._source: Source = Matvec(matvec)
        self._shift, self._progress = 0.0, progress

    @property
    def shape(self) -> tuple[int, int]:
        """`(n, n)`, where n counts the entries of all the parameters."""
        return self._layout.size, self._layout.size

    @property
    def dtype(self) -> np.dtype[np.floating[Any]]:
        """That of flat vectors: float32 or float64."""
        return self._layout.dtype

    def __repr__(self) -> str:
        shift = f", shifted by {self._shift:g}" if self._shift else ""
        stream = ", on a stream" if self._source.is_stream else ""
        return f"<{self._source.name}, {self.shape[0]} × {self.shape[1]}, {self.dtype}{shift}{stream}>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"version": 2, "_source": stored(self._source), "_layout": self._layout.stored()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if vars(self).pop("version", 1) == 1:  # `functrans._stored` has turned its parts into today's
            self._progress = vars(self).pop("_show_progress")
        else:
            self._source, self._layout = restored(*state["_source"]), TreeLayout(*state["_layout"])

    def __copy__(self) -> Self:
        """It shares the compiled code."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    # Products.

    def _multiply(self, rows: Array) -> Array:
        """The products with `rows`, as a new finite array of `dtype`. On a stream they share one fresh batch."""
        rows = np.ascontiguousarray(rows, dtype=self.dtype)
        if not len(rows):
            return np.empty_like(rows)
        products = self._source.multiply(rows)
        if self._shift:
            products += self._shift * rows
        return products

    def _flat(self, x: Tree, name: str = "the vector") -> Array:
        """A tree like params, or a flat vector, as a new finite flat vector of `dtype`."""
        return _finite(self._layout.flat(x, name), name)

    def __matmul__(self, v: Tree) -> Tree:
        """The product with a tree like params, a flat vector or a matrix of columns, as the same kind."""
        if self._layout.is_tree(v):
            return self._layout.tree(self._multiply(self._flat(v)[None])[0])
        array = real_array(v, "the vector")
        if array.ndim != 2:
            return self._multiply(self._flat(array)[None])[0]
        if len(array) != self.shape[0]:
            raise FunctransValueError(
                f"The matrix has shape {array.shape}, but the operator has size {self.shape[0]}.\n"
                f"Give columns of length {self.shape[0]}, a flat vector, or a tree like params."
            )
        return self._multiply(_finite(array, "the matrix").T).T

    def __rmatmul__(self, v: Tree) -> Tree:
        """The same product from the left, where a matrix holds rows."""
        if isinstance(v, np.ndarray) and v.ndim == 2 and v.shape[1] == self.shape[0]:
            return self._multiply(_finite(real_array(v, "the matrix"), "the matrix"))
        return self @ v

    def dense(self, max_bytes: int = 2**32) -> Array:
        """The whole matrix, in the flat order of `tree.ravel`. It takes one product per column."""
        size = self.shape[0]
        needed = size * size * self.dtype.itemsize
        if needed > max_bytes:
            raise FunctransValueError(
                f"The dense {size} × {size} matrix needs {needed:,} bytes, over max_bytes={max_bytes:,}.\n"
                "Use eigs, trace or solve, which need only products, take a block, or raise max_bytes."
            )
        # Columns from different batches of a stream would not make a symmetric matrix.
        return self._products().dense(size) if self._source.is_stream else self._products().dense()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NoReturn:
        raise FunctransTypeError(
            "An operator is not an array: it is known only through its products.\n"
            "Use its own eigs, solve, trace or logdet, or convert it with H.dense() or H.to_scipy()."
        )

    def to_scipy(self) -> LinearOperator:
        """This operator as a `scipy.sparse.linalg.LinearOperator` on flat vectors."""
        try:
            from scipy.sparse.linalg import LinearOperator
        except ImportError:
            raise missing_extra("Operator.to_scipy", "scipy", "scipy") from None
        if self._source.is_stream:
            raise FunctransValueError(
                "SciPy's solvers need the same matrix in every product, but a stream gives a new one each time.\n"
                "Use fixed data, such as data.batches(arrays, size), or this operator's own eigs."
            )

        def product(x: ArrayLike) -> NDArray[np.inexact[Any]]:
            columns = np.asarray(x).reshape(self.shape[0], -1)
            if columns.dtype.kind == "c":
                return product(columns.real) + 1j * product(columns.imag)  # type: ignore[no-any-return]
            return self._multiply(_finite(columns, "the vector").T).T

        return LinearOperator(
            self.shape, matvec=product, rmatvec=product, matmat=product, rmatmat=product, dtype=self.dtype
        )

    # Other operators.

    def at(self, params: Tree) -> Operator:
        """This operator at other parameters, without compiling again. A block takes all the parameters."""
        moved = copy.copy(self)
        moved._source = self._source.at(params)
        return moved

    def shift(self, c: float) -> Operator:
        """The operator `H + cI`."""
        shifted = copy.copy(self)
        shifted._shift += _number(c, "The shift")
        return shifted

    def __mul__(self, c: float) -> Operator:
        """The operator `cH`."""
        if isinstance(c, Operator) or tree.flatten(c)[1].nodes != (None,) or getattr(c, "shape", None):
            raise FunctransTypeError(
                "An operator can be multiplied only by a number.\nFor its product with a vector, write H @ v."
            )
        factor, scaled = _number(c, "The factor"), copy.copy(self)
        scaled._source, scaled._shift = Combination([(factor, self._source)]), factor * self._shift
        return scaled

    __rmul__ = __mul__

    def __truediv__(self, c: float) -> Operator:
        if not (divisor := _number(c, "The divisor")):
            raise FunctransValueError("An operator cannot be divided by 0.")
        return self * (1 / divisor)

    def __neg__(self) -> Operator:
        return self * -1

    def __add__(self, other: Operator) -> Operator:
        """The operator `H + G`, whose product takes one of each."""
        other = _summand(other)
        layout = self._layout.shared_with(other._layout)
        source = Combination([(1.0, self._source), (1.0, other._source)])
        return from_source(source, layout, self._progress).shift(self._shift + other._shift)

    __radd__ = __add__

    def __sub__(self, other: Operator) -> Operator:
        return self + -_summand(other)

    def __rsub__(self, other: Operator) -> Operator:
        return -self + other

    def block(self, mask: Tree) -> Operator:
        """The principal block of the leaves where `mask`, a tree of bools like params, is true.

        The block's trees have None for the other leaves. One bool may stand for a whole subtree,
        and an array of bools picks single entries of a leaf.
        """
        smaller = copy.copy(self)
        smaller._layout, positions = self._layout.select(mask)
        smaller._source = PrincipalBlock(self._source, self.shape[0], self.dtype, positions)
        return smaller

    # Estimators, which work on flat vectors.

    def _products(self) -> Products:
        return Products(self._multiply, self._layout.size, self.dtype, self._layout.eps, self._progress)

    def _fixed_products(self, method: str) -> Products:
        if self._source.is_stream:
            raise FunctransValueError(
                f"{method} needs the same matrix in every product, but a stream gives a new one each time.\n"
                "Use fixed data, such as data.batches(arrays, size) or a list of batches from the stream."
            )
        return self._products()

    def _guesses(self, start: object, top: int, bottom: int) -> list[Array]:
        """The vectors of `start` that stand where values are wanted now, in descending order."""
        if start is None:
            return []
        if not isinstance(start, Eigenpairs | StreamEigenpairs):
            raise FunctransTypeError(
                f"start must be an earlier result of eigs, but is a {type(start).__name__}.\n"
                "Pass the whole result, as in H.eigs(start=earlier)."
            )
        vectors = [self._flat(vector, "a vector of start") for vector in start.vectors]
        return vectors[: min(top, start.top)] + vectors[max(start.top, len(vectors) - bottom) :]

    # Only a stream takes `burnin`.
    @overload
    def eigs(
        self, top: int | None = None, bottom: int = 0, **options: Unpack[_EigsOptions]
    ) -> Eigenpairs: ...
    @overload
    def eigs(
        self, top: int | None = None, bottom: int = 0, *, burnin: int | None, **options: Unpack[_EigsOptions]
    ) -> StreamEigenpairs: ...
    def eigs(
        self,
        top: int | None = None,
        bottom: int = 0,
        *,
        tol: float = 1e-6,
        start: Eigenpairs | StreamEigenpairs | None = None,
        max_products: int | None = None,
        burnin: int | None = None,
        seed: Seed = 0,
    ) -> Eigenpairs | StreamEigenpairs:
        """The `top` largest and `bottom` smallest eigenvalues, descending, with multiplicity.

        `top` defaults to 1 if `bottom` is 0, else to 0. The result has `values`, `vectors` (a list of trees),
        `residuals` (‖Hv − λv‖), `converged` and `products`. `tol` is relative to ‖H‖. `start` takes an
        earlier result, and changes the cost, never the answer. Not converging raises `ConvergenceError`,
        or warns if `max_products` is given.

        On a stream, give `max_products` and `burnin`, which counts products within it. The result has `values`
        and `stderr`, the sampling error of each vector's Rayleigh quotient: a value may fall short of a
        clustered extreme, but does not overshoot it.
        """
        top, bottom = ends(top, bottom, self.shape[0])
        tol = tolerance(tol, 1e-6, 100 * self._layout.eps)
        rng, guesses = generator(seed), self._guesses(start, top, bottom)
        result: Eigenpairs | StreamEigenpairs
        if self._source.is_stream:
            result, shortfall = stream_eigs(self._products(), top, bottom, guesses, max_products, burnin, rng)
        elif burnin is None:
            result, shortfall = eigs(self._products(), top, bottom, guesses, max_products, tol, rng)
        else:
            raise FunctransValueError(
                "burnin is for a stream, and this operator is the same in every product.\n"
                "Leave burnin out, or give the batches as data.stream(iterator)."
            )
        result = replace(result, vectors=[self._layout.tree(vector) for vector in result.vectors])
        return reported(result, shortfall, has_own_budget=max_products is not None)

    def trace(self, products: int = 100, *, seed: Seed = 0) -> Estimate[float]:
        """An estimate of the trace from at most `products` products: `value`, `stderr` and `products`."""
        return trace(self._fixed_products("trace"), products, seed)

    def diagonal(self, products: int = 100, *, seed: Seed = 0) -> Estimate[Tree]:
        """An estimate of the diagonal from at most `products` products. `value` and `stderr` are trees."""
        flat = diagonal(self._fixed_products("diagonal"), products, seed)
        return replace(flat, value=self._layout.tree(flat.value), stderr=self._layout.tree(flat.stderr))

    def logdet(self, products: int | None = None, *, seed: Seed = 0) -> Estimate[float]:
        """An estimate of the log-determinant of a positive definite operator, in the form of `trace`.

        By default it takes 100 products, and up to 1,000 more to rule out a negative eigenvalue.
        """
        return logdet(self._fixed_products("logdet"), products, seed)

    def density(self, probes: int = 8, steps: int = 80, *, seed: Seed = 0) -> Density:
        """The density of the eigenvalues, from `probes` Lanczos runs of `steps` products.

        The result has `grid`, `density` and `plot(ax=None)`.
        """
        return density(self._fixed_products("density"), probes, steps, seed)

    @overload
    def solve(
        self, b: Tree, damping: float = 0.0, **options: Unpack[_SolveOptions]
    ) -> Solution[Tree, float]: ...
    @overload
    def solve(
        self, b: Tree, damping: Dampings, **options: Unpack[_SolveOptions]
    ) -> Solution[list[Tree], Array]: ...
    def solve(
        self,
        b: Tree,
        damping: float | Dampings = 0.0,
        *,
        tol: float = 1e-8,
        start: Solution[Tree, Any] | None = None,
        max_products: int | None = None,
    ) -> Solution[Tree, Any]:
        """Solve `(H + damping·I) x = b`, where H may be indefinite.

        The result has `x` (the same kind as `b`), `residual` (relative to ‖b‖), `converged` and `products`.
        A list of dampings shares its products, and gives a list in `x` and one residual for each. `start` takes an
        earlier result, to go on from. Not converging raises `ConvergenceError`, or warns if `max_products` is given.
        """
        if not isinstance(start, Solution | None):
            raise FunctransTypeError(
                f"start must be an earlier result of solve, but is a {type(start).__name__}."
            )
        earlier = [] if start is None else start.x if np.ndim(start.damping) else [start.x]
        starts = [self._flat(x, "the x of start") for x in earlier]
        flat, shortfall = solve(
            self._fixed_products("solve"), self._flat(b, "b"), damping, tol, starts, max_products
        )
        result = replace(flat, x=tree.map(self._layout.tree, flat.x)) if self._layout.is_tree(b) else flat
        return reported(result, shortfall, has_own_budget=max_products is not None)


def from_source(source: Source, layout: TreeLayout, progress: bool | None) -> Operator:
    operator = Operator.__new__(Operator)
    operator._source, operator._layout, operator._shift, operator._progress = source, layout, 0.0, progress
    return operator


def _finite(array: Array, name: str) -> Array:
    if not np.isfinite(array).all():
        raise FunctransValueError(f"There is a NaN or an infinity in {name}.\nGive finite numbers.")
    return array


def _number(c: object, name: str) -> float:
    array = real_array(c, name)
    if array.shape or not np.isfinite(array):
        raise FunctransValueError(f"{name} must be one finite number, but is {c!r}.")
    return float(array)


def _summand(other: object) -> Operator:
    if not isinstance(other, Operator):
        raise FunctransTypeError(
            f"An operator can be added only to another operator, not to a value of type {type(other).__name__}.\n"
            "For H + cI, write H.shift(c). For a matrix A, add Operator(lambda v: A @ v, len(A))."
        )
    return other
