"""The symmetric operator that users hold."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from functrans import tree
from functrans.curvature._common import count
from functrans.curvature._eigs import eigs
from functrans.curvature._operator_layout import Array, Layout, real_array
from functrans.curvature._operator_sources import Block, Combination, Matvec, Source
from functrans.curvature._progress import Bar, progress_bar
from functrans.curvature._quadrature import density, logdet
from functrans.curvature._results import Density, Estimate, Solution
from functrans.curvature._solve import solve
from functrans.curvature._trace import diagonal, trace
from functrans.errors import FunctransTypeError, FunctransValueError, missing_extra

# `dense` multiplies this many columns at a time, so that one pass over the data serves them all.
_DENSE_COLUMNS = 64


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
        matvec: Callable[[Array], Any],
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
        layout = Layout(tree.flatten(0.0)[1], [(size,)], [np.dtype(dtype)])
        self._set_up(Matvec(matvec), layout, progress)

    def _set_up(self, source: Source, layout: Layout, progress: bool | None) -> None:
        self._source, self._layout, self._show_progress = source, layout, progress
        self._shift = 0.0

    @classmethod
    def _from_source(cls, source: Source, layout: Layout, progress: bool | None) -> Operator:
        operator = cls.__new__(cls)
        operator._set_up(source, layout, progress)
        return operator

    @property
    def shape(self) -> tuple[int, int]:
        """`(n, n)`, where n counts the entries of all the parameters."""
        return self._layout.size, self._layout.size

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of flat vectors: float32 or float64."""
        return self._layout.dtype

    def __repr__(self) -> str:
        shift = f", shifted by {self._shift:g}" if self._shift else ""
        stream = ", on a stream" if self._is_stream else ""
        return f"<{self._source.name}, {self.shape[0]} × {self.shape[1]}, {self.dtype}{shift}{stream}>"

    # What the estimators are built on.

    @property
    def _is_stream(self) -> bool:
        """Whether every `_matmat` call draws one fresh batch, which all its columns share.

        A call with k columns counts as k products and draws one batch. So each product is taken on one
        batch, and n products draw at most n batches: exactly n when every call has one column.
        """
        return self._source.is_stream

    @property
    def _eps(self) -> float:
        """The rounding error of a product: that of the coarsest leaf, which `dtype` may hide."""
        return max(float(np.finfo(dtype).eps) for dtype in set(self._layout.dtypes))

    def _matmat(self, columns: Array) -> Array:
        """k products: a plain (size, k) array to a new one of `dtype`, checked to be finite.

        The result is in Fortran order, and an argument in that order is not copied.
        """
        rows = np.ascontiguousarray(columns.T, dtype=self.dtype)
        if not len(rows):
            return np.empty(columns.shape, self.dtype)
        products = self._source.multiply(rows)
        if self._shift:
            products += self._shift * rows
        return products.T

    def _tree(self, vector: Array) -> Any:
        """A flat vector as a new tree like params."""
        return self._layout.tree(vector)

    def _is_tree(self, x: Any) -> bool:
        """Whether `x` is a tree like params, so that an answer of the same kind goes through `_tree`."""
        return self._layout.is_tree(x)

    def _flat(self, x: Any, name: str = "the vector") -> Array:
        """A tree like params, or a flat vector, as a new finite flat vector of `dtype`."""
        return _finite(self._layout.flat(x, name), name)

    def _progress(self, total: int | None, description: str) -> AbstractContextManager[Bar]:
        """A context whose value counts products with `update(n)`."""
        return progress_bar(self._show_progress, total, description)

    # Products.

    def __matmul__(self, v: Any) -> Any:
        """The product with a tree like params, a flat vector or a matrix of columns, as the same kind."""
        if self._is_tree(v):
            return self._tree(self._matmat(self._flat(v)[:, None])[:, 0])
        array = real_array(v, "the vector")
        if array.ndim != 2:
            return self._matmat(self._flat(array)[:, None])[:, 0]
        if len(array) != self.shape[0]:
            raise FunctransValueError(
                f"The matrix has shape {array.shape}, but the operator has size {self.shape[0]}.\n"
                f"Give columns of length {self.shape[0]}, a flat vector, or a tree like params."
            )
        return self._matmat(_finite(array, "the matrix"))

    def __rmatmul__(self, v: Any) -> Any:
        """The same product from the left, where a matrix holds rows."""
        if isinstance(v, np.ndarray) and v.ndim == 2 and v.shape[1] == self.shape[0]:
            return self._matmat(_finite(real_array(v, "the matrix"), "the matrix").T).T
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
        matrix = np.empty((size, size), self.dtype)
        # Columns from different batches of a stream would not make a symmetric matrix.
        step = size if self._is_stream else _DENSE_COLUMNS
        with self._progress(size, "dense") as bar:
            for start in range(0, size, step):
                units = np.eye(min(step, size - start), size, start, dtype=self.dtype)
                matrix[:, start : start + step] = self._matmat(units.T)
                bar.update(len(units))
        return matrix

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise FunctransTypeError(
            "An operator is not an array: it is known only through its products.\n"
            "Use its own eigs, solve, trace or logdet, or convert it with H.dense() or H.to_scipy()."
        )

    def to_scipy(self) -> Any:
        """This operator as a `scipy.sparse.linalg.LinearOperator` on flat vectors."""
        try:
            from scipy.sparse.linalg import LinearOperator
        except ImportError:
            raise missing_extra("Operator.to_scipy", "scipy", "scipy") from None
        if self._is_stream:
            raise FunctransValueError(
                "SciPy's solvers need the same matrix in every product, but a stream gives a new one each time.\n"
                "Use fixed data, such as data.batches(arrays, size), or this operator's own eigs."
            )

        def product(x: Any) -> Array:
            columns = np.asarray(x).reshape(self.shape[0], -1)
            if columns.dtype.kind == "c":
                return product(columns.real) + 1j * product(columns.imag)
            return self._matmat(_finite(columns, "the vector"))

        return LinearOperator(
            self.shape, matvec=product, rmatvec=product, matmat=product, rmatmat=product, dtype=self.dtype
        )

    # Other operators.

    def at(self, params: Any) -> Operator:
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
        return Operator._from_source(source, layout, self._show_progress).shift(self._shift + other._shift)

    __radd__ = __add__

    def __sub__(self, other: Operator) -> Operator:
        return self + -_summand(other)

    def __rsub__(self, other: Operator) -> Operator:
        return -self + other

    def block(self, mask: Any) -> Operator:
        """The principal block of the leaves where `mask`, a tree of bools like params, is true.

        The block's trees have None for the other leaves. One bool may stand for a whole subtree,
        and an array of bools picks single entries of a leaf.
        """
        smaller = copy.copy(self)
        smaller._layout, positions = self._layout.select(mask)
        smaller._source = Block(self._source, self.shape[0], self.dtype, positions)
        return smaller

    # Estimators.

    def eigs(
        self,
        top: int | None = None,
        bottom: int = 0,
        *,
        tol: float = 1e-6,
        start: Any = None,
        max_products: int | None = None,
        burnin: int | None = None,
        seed: int = 0,
    ) -> Any:
        """The `top` largest and `bottom` smallest eigenvalues, descending, with multiplicity.

        `top` defaults to 1 if `bottom` is 0, else to 0. The result has `values`, `vectors` (a list of trees),
        `residuals` (‖Hv − λv‖), `converged` and `products`. `tol` is relative to ‖H‖. `start` takes an
        earlier result, and changes the cost, never the answer. Not converging warns.

        On a stream, give `max_products` and `burnin`, which counts products within it. The result has `values`
        and `stderr`, the sampling error of each vector's Rayleigh quotient: a value may fall short of a
        clustered extreme, but does not overshoot it.
        """
        return eigs(
            self, top, bottom, tol=tol, start=start, max_products=max_products, burnin=burnin, seed=seed
        )

    def trace(self, products: int = 100, *, seed: int = 0) -> Estimate:
        """An estimate of the trace from at most `products` products: `value`, `stderr` and `products`."""
        return trace(self, products, seed=seed)

    def diagonal(self, products: int = 100, *, seed: int = 0) -> Estimate:
        """An estimate of the diagonal from at most `products` products. `value` and `stderr` are trees."""
        return diagonal(self, products, seed=seed)

    def logdet(self, products: int = 100, *, seed: int = 0) -> Estimate:
        """An estimate of the log-determinant of a positive definite operator, in the form of `trace`."""
        return logdet(self, products, seed=seed)

    def density(self, probes: int = 8, steps: int = 80, *, seed: int = 0) -> Density:
        """The density of the eigenvalues, from `probes` Lanczos runs of `steps` products.

        The result has `grid`, `density` and `plot(ax=None)`.
        """
        return density(self, probes, steps, seed=seed)

    def solve(self, b: Any, damping: float | Sequence[float] = 0.0, *, tol: float = 1e-8) -> Solution:
        """Solve `(H + damping·I) x = b`, where H may be indefinite.

        The result has `x` (the same kind as `b`), `residual` (relative to ‖b‖), `converged` and `products`.
        A list of dampings shares its products, and gives a list in `x` and one residual for each.
        """
        return solve(self, b, damping, tol=tol)


def _finite(array: Array, name: str) -> Array:
    if not np.isfinite(array).all():
        raise FunctransValueError(f"There is a NaN or an infinity in {name}.\nGive finite numbers.")
    return array


def _number(c: Any, name: str) -> float:
    array = real_array(c, name)
    if array.shape or not np.isfinite(array):
        raise FunctransValueError(f"{name} must be one finite number, but is {c!r}.")
    return float(array)


def _summand(other: Any) -> Operator:
    if not isinstance(other, Operator):
        raise FunctransTypeError(
            f"An operator can be added only to another operator, not to a value of type {type(other).__name__}.\n"
            "For H + cI, write H.shift(c). For a matrix A, add Operator(lambda v: A @ v, len(A))."
        )
    return other
