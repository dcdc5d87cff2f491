"""A symmetric matrix that is known through its products, and the matrices that are made from it."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from functrans import tree
from functrans._src.array.promotion import asarray, is_traced
from functrans._src.core import suspended
from functrans._src.core.device import explaining_failures, is_on_device
from functrans._src.tree.selectors import Selector
from functrans._src.tree.structure import match
from functrans._src.tree.subclasses import refuse_masked
from functrans.curvature._checks import backend_for, count, has_device_leaf, real_array
from functrans.curvature._derivatives import Dependence, plain
from functrans.curvature._layout import Tree, TreeLayout
from functrans.curvature._products import Products, refuse_beyond_memory
from functrans.curvature._sources import Combination, Matvec, PrincipalBlock, Source
from functrans.curvature._state import restored, stored
from functrans.curvature._vectors import Array, add_rows, is_finite, library, placed
from functrans.errors import FunctransTypeError, FunctransValueError, missing_extra, unsupported

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator


class Symmetric:
    """The products and the algebra of an Operator. Its numbers are plain, and `_traced` says how they may move."""

    _traced: Dependence | None = None
    _has_device_params = False
    # So that `array @ operator` comes to `__rmatmul__`.
    __array_ufunc__ = None

    def __init__(
        self,
        matvec: Callable[[Array], ArrayLike],
        size: int,
        dtype: DTypeLike = np.float64,
        *,
        progress: bool | None = None,
        backend: str = "auto",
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
        self._source: Source = Matvec(matvec, backend_for(backend))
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
        device = ", on the GPU" if self._source.is_on_device else ""
        return (
            f"<{self._source.name}, {self.shape[0]} × {self.shape[1]}, {self.dtype}{shift}{stream}{device}>"
        )

    def __getstate__(self) -> dict[str, Any]:
        self._require_plain("Pickling")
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

    def _inside(self, array: Array) -> Array:
        """Where the estimators work."""
        return placed(array, self._source.is_on_device)

    def _outside(self, array: Array, given: Array | None = None) -> Array:
        """Where the user gets it: as in jit, on the GPU if anything came from there. Derivatives need the host."""
        return placed(array, self._traced is None and (self._has_device_params or is_on_device(given)))

    @explaining_failures
    def _multiply(self, rows: Array) -> Array:
        """The products with `rows`, as a new finite array of `dtype` beside them. On a stream they share one batch."""
        contiguous: Callable[[Array, DTypeLike], Array] = library(rows).ascontiguousarray
        rows = contiguous(rows, self.dtype)
        if not len(rows):
            return np.empty_like(rows)
        with suspended():
            products = contiguous(self._source.multiply_anywhere(rows), self.dtype)
        if self._shift:
            add_rows(products.reshape(-1), [self._shift], rows.reshape(1, -1))
        return products

    def _flat(self, x: Tree, name: str = "the vector") -> Array:
        """A tree like params, or a flat vector, as a new finite flat vector of `dtype`."""
        return _finite(self._layout.flat(x, name), name)

    def _rows(self, v: Tree, name: str = "the vector") -> tuple[Any, Callable[[Any], Tree]]:
        """A tree like params, a flat vector or a matrix of columns as rows, and the way back. They may be traced.

        They lie where the result is to be.
        """
        layout, is_plain = self._layout, not is_traced(tree.leaves(v))
        like = v if is_plain else tree.map(lambda leaf: np.zeros(np.shape(leaf), asarray(leaf).dtype), v)
        if layout.is_tree(like):
            flat = self._flat(like, name)
            leaves = [] if is_plain else match(layout.structure, v, name, "params")
            return (layout.joined(leaves) if leaves else self._outside(flat, flat))[
                None
            ], lambda rows: layout.tree(rows[0])
        array = real_array(like, name)
        if array.ndim != 2:
            flat = self._flat(array, name)
            return (self._outside(flat, flat) if is_plain else asarray(v).astype(self.dtype))[
                None
            ], lambda rows: rows[0]
        if len(array) != self.shape[0]:
            raise FunctransValueError(
                f"The matrix has shape {array.shape}, but the operator has size {self.shape[0]}.\n"
                f"Give columns of length {self.shape[0]}, a flat vector, or a tree like params."
            )
        columns = self._outside(_finite(array, "the matrix"), array) if is_plain else asarray(v)
        return columns.T.astype(self.dtype, "C"), np.transpose

    def _dependence(self) -> Dependence:
        if self._source.is_stream:
            raise unsupported(
                "An operator on a stream", "Use fixed data, such as data.batches(arrays, size)."
            )
        return self._traced or Dependence.constant(self._multiply, self._spectrum())

    def _spectrum(self) -> Array | None:
        return None if (values := self._source.spectrum()) is None else values + self._shift

    def _require_plain(self, what: str) -> None:
        if self._traced is not None:
            raise unsupported(
                f"{what} of an operator", "Make the operator from stop_gradient of its traced parts."
            )

    @explaining_failures
    def __matmul__(self, v: Tree) -> Tree:
        """The product with a tree like params, a flat vector or a matrix of columns, as the same kind."""
        rows, restore = self._rows(v)
        if self._traced is None and not is_traced(rows):
            return restore(self._multiply(rows))
        inputs, product, _ = self._dependence()
        return restore(np.stack([product(inputs, row) for row in rows]))

    def __rmatmul__(self, v: Tree) -> Tree:
        """The same product from the left, where a matrix holds rows."""
        is_matrix = (
            getattr(v, "ndim", 0) == 2 and v.shape[1] == self.shape[0] and v.shape != self._layout.shapes[0]
        )
        return (self @ v.T).T if is_matrix else self @ v

    @explaining_failures
    def dense(self, max_bytes: int = 2**32) -> Array:
        """The whole matrix, in the flat order of `tree.ravel`. It takes one product per column."""
        self._require_plain("`dense`")
        size = self.shape[0]
        needed = size * size * self.dtype.itemsize
        if needed > max_bytes:
            raise FunctransValueError(
                f"The dense {size} × {size} matrix needs {needed:,} bytes, over max_bytes={max_bytes:,}.\n"
                "Use eigs, trace or solve, which need only products, take a block, or raise max_bytes."
            )
        refuse_beyond_memory(
            needed, f"The dense {size} × {size} matrix", "Use eigs, trace or solve, or take a block."
        )
        # Columns from different batches of a stream would not make a symmetric matrix.
        return self._outside(
            self._products().dense(size) if self._source.is_stream else self._products().dense()
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NoReturn:
        raise FunctransTypeError(
            "An operator is not an array: it is known only through its products.\n"
            "Use its own eigs, solve, trace or logdet, or convert it with H.dense() or H.to_scipy()."
        )

    def to_scipy(self) -> LinearOperator:
        """This operator as a `scipy.sparse.linalg.LinearOperator` on flat vectors."""
        self._require_plain("`to_scipy`")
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
            refuse_masked(x, "the vector")
            columns = np.asarray(x).reshape(self.shape[0], -1)
            if columns.dtype.kind == "c":
                return product(columns.real) + 1j * product(columns.imag)  # type: ignore[no-any-return]
            return self._multiply(_finite(columns, "the vector").T).T

        return LinearOperator(
            self.shape, matvec=product, rmatvec=product, matmat=product, rmatmat=product, dtype=self.dtype
        )

    # Other operators.

    def at(self, params: Tree, data: object = None) -> Self:
        """This operator at other parameters, and on other `data` if given. The same shapes are not compiled again.

        A block takes all the parameters. Flat vectors follow the order of the keys in these `params`.
        """
        self._require_plain("`at`")
        moved = copy.copy(self)
        point = plain(params)
        with suspended():
            moved._source = self._source.at(point, data)
        if self._source.is_in_params and (found := self._layout.reordered(point)):
            moved._layout, positions = found
            moved._source = PrincipalBlock(moved._source, self.shape[0], self.dtype, positions)
        return moved._following(params)

    def _following(self, params: Tree) -> Self:
        """This new operator, with its derivatives in `params` if they are traced."""
        self._has_device_params = has_device_leaf(params)
        if is_traced(tree.leaves(params)):
            self._dependence()
            self._traced = Dependence(params, self._source.product_at).affine(1.0, self._shift)
        return self

    def _affine(self, source: Source, shift: float, scale: Any, added: Any) -> Self:
        other = copy.copy(self)
        other._source, other._shift = source, shift
        if self._traced is not None or is_traced([scale, added]):
            other._traced = self._dependence().affine(scale, added)
        return other

    def shift(self, c: float) -> Self:
        """The operator `H + cI`."""
        return self._affine(self._source, self._shift + _number(c, "The shift"), 1.0, c)

    def __mul__(self, c: float) -> Self:
        """The operator `cH`."""
        if isinstance(c, Symmetric) or tree.flatten(c)[1].nodes != (None,) or getattr(c, "shape", None):
            raise FunctransTypeError(
                "An operator can be multiplied only by a number.\nFor its product with a vector, write H @ v."
            )
        factor = _number(c, "The factor")
        return self._affine(Combination([(factor, self._source)]), factor * self._shift, c, 0.0)

    __rmul__ = __mul__

    def __truediv__(self, c: float) -> Self:
        if not _number(c, "The divisor"):
            raise FunctransValueError("An operator cannot be divided by 0.")
        return self * (1 / c)

    def __neg__(self) -> Self:
        return self * -1

    def __add__(self, other: Symmetric) -> Self:
        """The operator `H + G`, whose product takes one of each."""
        other, total = _summand(other), copy.copy(self)
        total._layout, total._shift = self._layout.shared_with(other._layout), self._shift + other._shift
        total._source = Combination([(1.0, self._source), (1.0, other._source)])
        total._has_device_params |= other._has_device_params
        if self._traced is not None or other._traced is not None:
            total._traced = self._dependence().plus(other._dependence())
        return total

    __radd__ = __add__

    def __sub__(self, other: Symmetric) -> Self:
        return self + -_summand(other)

    def __rsub__(self, other: Symmetric) -> Self:
        return -self + other

    def block(self, mask: Selector) -> Self:
        """The principal block of the leaves that a selector picks. It costs what differentiating those alone costs.

        `mask` is a glob on the dotted path, such as `"layers.5.*"`; a list of globs; a function of `(path, leaf)`,
        where the leaf shows only a shape and a dtype; or a tree of bools. There a missing key is false, one bool may
        stand for a subtree, and an array of bools picks single entries. The block's trees have None for other leaves.
        """
        smaller, flags = copy.copy(self), self._layout.select(mask)
        smaller._layout, smaller._source = self._layout.block(flags), self._source.block(self._layout, flags)
        if self._traced is not None:
            smaller._traced = self._traced.block(self.shape[0], self._layout.positions(flags))
        return smaller

    def _products(self, max_bytes: float | None = None) -> Products:
        return Products(
            self._multiply,
            self._layout.size,
            self.dtype,
            self._layout.eps,
            self._progress,
            max_bytes,
            self._source.is_on_device,
        )


def _finite(array: Array, name: str) -> Array:
    if not is_finite(array):
        raise FunctransValueError(f"There is a NaN or an infinity in {name}.\nGive finite numbers.")
    return array


def _number(c: object, name: str) -> float:
    array = real_array(plain(c), name)
    if array.shape or not np.isfinite(array):
        raise FunctransValueError(f"{name} must be one finite number, but is {c!r}.")
    return float(array)


def _summand(other: object) -> Symmetric:
    if not isinstance(other, Symmetric):
        raise FunctransTypeError(
            f"An operator can be added only to another operator, not to a value of type {type(other).__name__}.\n"
            "For H + cI, write H.shift(c). For a matrix A, add Operator(lambda v: A @ v, len(A))."
        )
    return other
