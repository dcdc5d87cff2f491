"""The operator that users hold, with its estimators."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np

from functrans import tree
from functrans._src.array.promotion import is_traced
from functrans._src.core.device import explaining_failures, on_host
from functrans.curvature._checks import Seed, count, ends, generator, tolerance
from functrans.curvature._derivatives import plain
from functrans.curvature._eigs import Start, Wanted, eigs
from functrans.curvature._functions import Spectral, apply, checked, inverse_root
from functrans.curvature._layout import Tree, TreeLayout
from functrans.curvature._products import Products, refuse_beyond_memory
from functrans.curvature._quadrature import density, logarithms, logdet
from functrans.curvature._results import Density, Eigenpairs, Estimate, Solution, StreamEigenpairs, reported
from functrans.curvature._solve import Dampings, Options, Scaling, dampings_of, solve
from functrans.curvature._sources import Source
from functrans.curvature._streaming import stream_eigs
from functrans.curvature._symmetric import Symmetric
from functrans.curvature._trace import diagonal, trace, trace_by_leaf
from functrans.curvature._vectors import Array, beside, library, norm, signs
from functrans.errors import FunctransTypeError, FunctransValueError, unsupported


class _EigsOptions(TypedDict, total=False):
    tol: float
    start: Eigenpairs | StreamEigenpairs | None
    max_products: int | None
    max_bytes: float | None
    callback: Callable[[Eigenpairs], object] | None
    verify: bool
    vectors: bool
    preconditioner: Tree
    seed: Seed


class _SolveOptions(TypedDict, total=False):
    tol: float
    start: Solution[Tree, Any] | None
    max_products: int | None
    max_bytes: float | None
    preconditioner: Tree


class _Sampling(TypedDict, total=False):
    max_bytes: float | None
    seed: Seed


class Operator(Symmetric):
    """A real symmetric matrix that is known only through its products.

    `matvec` is never traced, and gets one plain 1-D array of `size` and `dtype` for each product.
    `progress` shows a bar always (True), never (False), or on long runs in a terminal or notebook (None).
    With `backend="cuda"`, `matvec` gets and returns CuPy arrays, and the estimators keep their vectors on the GPU.

    `c * H`, `H / c`, `-H`, `H + G` and `H - G` are operators too. Each estimator's `max_bytes` caps the vectors that
    it holds. The default is 256 MiB, or a dozen vectors if that is more.
    """

    def _fixed_products(self, method: str, max_bytes: float | None) -> Products:
        if self._source.is_stream:
            raise FunctransValueError(
                f"{method} needs the same matrix in every product, but a stream gives a new one each time.\n"
                "Use fixed data, such as data.batches(arrays, size) or a list of batches from the stream."
            )
        return self._products(max_bytes)

    def _tree(self, vector: Array) -> Tree:
        return self._layout.tree(self._outside(vector))

    def _roots(self, preconditioner: Tree) -> Array:
        entries = self._inside(self._flat(preconditioner, "the preconditioner"))
        if not entries.min() > 0:
            raise FunctransValueError(
                "The preconditioner must hold positive numbers.\nAdd a small constant to it."
            )
        return np.sqrt(entries, out=entries)

    # Eigenvalues.

    def _start(self, start: object, top: int, bottom: int, roots: Array | None) -> Start:
        """The vectors of `start` that stand where values are wanted now, in descending order."""
        if start is None:
            return Start([])
        if not isinstance(start, Eigenpairs | StreamEigenpairs) or not start.vectors:
            raise FunctransTypeError(
                f"start must be an earlier result of eigs with its vectors, but is a {type(start).__name__} without.\n"
                "Pass the whole result, as in H.eigs(start=earlier)."
            )
        given = (
            start.vectors[: min(top, start.top)]
            + start.vectors[max(start.top, len(start.vectors) - bottom) :]
        )
        vectors = [self._inside(self._flat(plain(vector), "a vector of start")) for vector in given]
        if roots is not None:
            vectors = [_unit(vector / roots) for vector in vectors]
        goes_on = getattr(start, "resumable", False) and (start.top, len(start.vectors)) == (
            top,
            top + bottom,
        )
        return Start(vectors, float(np.mean(plain(start.values), dtype=float)) if goes_on else None)

    # Only a stream takes `burnin`.
    @overload
    def eigs(
        self, top: int | None = None, bottom: int = 0, **options: Unpack[_EigsOptions]
    ) -> Eigenpairs: ...
    @overload
    def eigs(
        self, top: int | None = None, bottom: int = 0, *, burnin: int | None, **options: Unpack[_EigsOptions]
    ) -> StreamEigenpairs: ...
    @explaining_failures
    def eigs(
        self,
        top: int | None = None,
        bottom: int = 0,
        *,
        tol: float = 1e-6,
        start: Eigenpairs | StreamEigenpairs | None = None,
        max_products: int | None = None,
        max_bytes: float | None = None,
        callback: Callable[[Eigenpairs], object] | None = None,
        verify: bool = True,
        vectors: bool = True,
        preconditioner: Tree = None,
        burnin: int | None = None,
        seed: Seed = 0,
    ) -> Eigenpairs | StreamEigenpairs:
        """The `top` largest and `bottom` smallest eigenvalues, descending, with multiplicity.

        `top` defaults to 1 if `bottom` is 0, else to 0. The result has `values`, `vectors` (a list of trees, or
        empty with `vectors=False`), `residuals` (‖Hv − λv‖), `converged` and `products`. `tol` is relative to ‖H‖.
        Not converging raises `ConvergenceError`, or warns if `max_products` is given.

        `start` takes an earlier result, and changes the cost, never the answer. `callback` gets the result so far
        after each product. `verify=False` skips the search for missed values. With a `preconditioner`, a tree `d`
        of positive numbers, the values and vectors are those of `diag(d) H`.

        On a stream, give `max_products` and `burnin`, which counts products within it. The result has `values`
        and `stderr`, the sampling error of each vector's Rayleigh quotient: a value may fall short of a
        clustered extreme, but does not overshoot it. `converged` says that it is judged to fall short by no more
        than three times `stderr`, or by `tol`.
        """
        top, bottom = ends(top, bottom, self.shape[0])
        wanted = Wanted(top, bottom, tolerance(tol, 1e-6, 100 * self._layout.eps), max_products, verify)
        matrix, roots = (
            self._products(max_bytes),
            None if preconditioner is None else self._roots(preconditioner),
        )
        if roots is not None:
            matrix.multiply = lambda rows: roots * self._multiply(roots * rows)

        def finished(result: Any) -> Any:
            rows = result.vectors if roots is None else [_unit(roots * vector) for vector in result.vectors]
            return replace(result, vectors=list(map(self._tree, rows)) if vectors else [])

        rng, begin = generator(seed), self._start(start, top, bottom, roots)
        result: Eigenpairs | StreamEigenpairs
        if not self._source.is_stream and burnin is None:
            watch = None if callback is None else lambda result: callback(finished(result))
            result, shortfall = eigs(matrix, wanted, begin, rng, watch)
        elif self._source.is_stream and callback is None:
            result, shortfall = stream_eigs(matrix, wanted, begin.vectors, burnin, rng)
        else:
            raise FunctransValueError(
                "burnin is for a stream, and callback for an operator that is the same in every product.\n"
                "Leave it out. For a stream, give the batches as data.stream(iterator)."
            )
        found = reported(finished(result), shortfall, has_own_budget=max_products is not None)
        if (traced := self._traced) is not None:
            rows = result.vectors if roots is None else [roots * vector for vector in result.vectors]
            values = [
                traced.with_slope(value, [(v, v)])
                for value, v in zip(result.values, map(on_host, rows), strict=True)
            ]
            found = replace(found, values=np.stack(values), vectors=traced.unknown(found.vectors))
        return found  # type: ignore[no-any-return]

    # Sums over the spectrum.

    def _probes(self, number: int, seed: Seed) -> Iterator[Array]:
        """Vectors z whose z zᵀ add up to the identity: exactly if there may be enough, and else on average."""
        size, rng = self.shape[0], generator(seed)
        for i in range(min(size, number)):
            is_exact = size <= number
            yield (
                np.eye(1, size, i, self.dtype)[0]
                if is_exact
                else signs(rng, 1, size, self.dtype)[0] / math.sqrt(number)
            )

    def _from_spectrum(self, name: str, function: Spectral) -> Estimate[float] | None:
        """The exact sum of a function of the eigenvalues, if they are known."""
        if (values := self._spectrum()) is None:
            return None
        if self._traced is None:
            return Estimate(name, float(np.sum(function(values), dtype=float)), 0.0, 0)
        inputs, _, spectrum = self._traced
        return (
            None
            if spectrum is None
            else Estimate(name, np.sum(function(spectrum(inputs)), dtype=float), 0.0, 0)
        )

    @overload
    def trace(
        self, products: int = 100, *, by: None = None, **options: Unpack[_Sampling]
    ) -> Estimate[float]: ...
    @overload
    def trace(
        self, products: int = 100, *, by: Literal["leaf"], **options: Unpack[_Sampling]
    ) -> Estimate[Tree]: ...
    @explaining_failures
    def trace(
        self, products: int = 100, *, by: str | None = None, max_bytes: float | None = None, seed: Seed = 0
    ) -> Estimate[Any]:
        """An estimate of the trace from at most `products` products: `value`, `stderr` and `products`.

        With `by="leaf"`, `value` and `stderr` are trees with a number for each leaf, from the same products.
        """
        matrix, layout = self._fixed_products("trace", max_bytes), self._layout
        if by == "leaf":
            self._require_plain("The trace by leaf")
            flat = trace_by_leaf(matrix, layout.spans, products, seed)
            value, stderr = (tree.unflatten(layout.structure, x.tolist()) for x in (flat.value, flat.stderr))
            return replace(flat, value=value, stderr=stderr)
        if by is not None:
            raise FunctransValueError(f'by must be "leaf" or None, but is {by!r}.')
        if exact := self._from_spectrum("trace", np.positive):
            return exact
        found = trace(matrix, products, seed)
        if self._traced is None:
            return found
        pairs = ((z, z) for z in self._probes(products, seed))
        return replace(found, value=self._traced.with_slope(np.float64(found.value), pairs))

    @explaining_failures
    def diagonal(
        self, products: int = 100, *, exact: bool = False, max_bytes: float | None = None, seed: Seed = 0
    ) -> Estimate[Tree]:
        """An estimate of the diagonal from at most `products` products. `value` and `stderr` are trees.

        For Gauss-Newton, Fisher and K-FAC operators, `exact=True` takes no products, but a backward pass for each
        output of each example.
        """
        self._require_plain("The diagonal")
        matrix = self._fixed_products("diagonal", max_bytes)
        if exact:
            entries = (self._source.diagonal() + self._shift).astype(self.dtype, copy=False)
            flat = Estimate("diagonal", entries, np.zeros_like(entries), 0)
        else:
            flat = diagonal(matrix, products, seed)
        return replace(flat, value=self._tree(flat.value), stderr=self._tree(flat.stderr))

    @explaining_failures
    def logdet(
        self, products: int | None = None, *, max_bytes: float | None = None, seed: Seed = 0
    ) -> Estimate[float]:
        """An estimate of the log-determinant of a positive definite operator, in the form of `trace`.

        By default it takes 100 products, and up to 1,000 more to rule out a negative eigenvalue.
        """
        if (values := self._spectrum()) is not None:
            logarithms(np.array([values.min(), values.max()]), 0.0)
        if exact := self._from_spectrum("logdet", np.log):
            return exact
        found = logdet(self._fixed_products("logdet", max_bytes), products, seed)
        if self._traced is None:
            return found
        options, budget = Options(1e-8, None, [], None), products or 100
        probes = self._probes(budget if self.shape[0] <= budget else max(budget // 4, 8), seed)
        pairs = ((self._solved(z[None], [0.0], options, max_bytes)[0][0], z) for z in probes)
        return replace(found, value=self._traced.with_slope(np.float64(found.value), pairs))

    @explaining_failures
    def density(
        self,
        probes: int = 8,
        steps: int = 80,
        *,
        log: bool = False,
        max_bytes: float | None = None,
        seed: Seed = 0,
    ) -> Density:
        """The density of the eigenvalues, from `probes` Lanczos runs of `steps` products.

        The result has `grid`, `density` and `plot(ax=None)`. For a semidefinite operator, `log=True` smooths on a
        logarithmic scale, which resolves the decades and puts no mass below 0.
        """
        self._require_plain("The density")
        return density(self._fixed_products("density", max_bytes), probes, steps, log, seed)

    # Functions of the matrix.

    def _applied(self, function: Spectral, rows: Array, tol: float, max_bytes: float | None) -> Array:
        matrix, inside = self._fixed_products("apply", max_bytes), self._inside(rows)
        if (values := self._spectrum()) is not None:
            return beside(self._source.spectral(checked(function, values), inside), rows)
        tol = tolerance(tol, 1e-8, 100 * matrix.eps)
        return beside(np.stack([apply(matrix, function, row, tol) for row in inside]), rows)

    @explaining_failures
    def apply(
        self, function: Spectral, v: Tree, *, tol: float = 1e-8, max_bytes: float | None = None
    ) -> Tree:
        """`function(H) @ v`, as the same kind as `v`. `function` takes an array of eigenvalues, as `np.exp` does."""
        self._require_plain("A function")
        rows, restore = self._rows(v)
        if is_traced(rows):
            raise unsupported("`apply`", "Pass stop_gradient(v).")
        return restore(self._applied(function, library(rows).asarray(rows), tol, max_bytes))

    @explaining_failures
    def sample(
        self, n: int, seed: Seed = 0, *, tol: float = 1e-4, max_bytes: float | None = None
    ) -> list[Tree]:
        """A list of `n` trees like params, drawn from N(0, H⁻¹) for a positive definite operator."""
        self._require_plain("A sample")
        rng, n = generator(seed), count(n, "n", 0)
        refuse_beyond_memory(
            n * self.shape[0] * self.dtype.itemsize, f"{n:,} samples", "Draw fewer at a time."
        )
        draws = (rng.standard_normal((1, self.shape[0]), self.dtype) for _ in range(n))
        return [self._tree(self._applied(inverse_root, self._inside(z), tol, max_bytes)[0]) for z in draws]

    # Solving.

    def _scalings(self, preconditioner: Tree) -> Callable[[float], Scaling] | None:
        if preconditioner is None:
            return None
        if not isinstance(preconditioner, Operator):
            roots = self._roots(preconditioner)
            return lambda damping: lambda vector: roots * vector
        self._layout.shared_with(preconditioner._layout)

        def scaling(damping: float) -> Scaling:
            near: Operator = preconditioner.shift(damping)
            return lambda vector: near._applied(inverse_root, vector[None], 1e-8, None)[0]

        return scaling

    def _solutions(
        self, rows: Array, dampings: list[float], options: Options, max_bytes: float | None
    ) -> tuple[list[Array], Array, str, int]:
        """For each damping, the solutions and their residuals. Then any shortfall, and the products."""
        matrix, inside = self._fixed_products("solve", max_bytes), self._inside(rows)
        if (values := self._spectrum()) is None:
            xs, residuals, shortfall = solve(matrix, inside, dampings, options)
        else:
            xs = [self._source.spectral(checked(np.reciprocal, values + c), inside) for c in dampings]
            residuals, shortfall = np.zeros((len(xs), len(rows))), ""
        return [beside(x, rows) for x in xs], residuals, shortfall, matrix.count

    def _solved(
        self, rows: Array, dampings: list[float], options: Options, max_bytes: float | None
    ) -> list[Array]:
        xs, _, shortfall, _ = self._solutions(rows, dampings, options._replace(starts=[]), max_bytes)
        return reported(xs, shortfall, has_own_budget=options.max_products is not None)

    @overload
    def solve(
        self, b: Tree, damping: float = 0.0, **options: Unpack[_SolveOptions]
    ) -> Solution[Tree, float]: ...
    @overload
    def solve(
        self, b: Tree, damping: Dampings, **options: Unpack[_SolveOptions]
    ) -> Solution[list[Tree], Array]: ...
    @explaining_failures
    def solve(
        self,
        b: Tree,
        damping: float | Dampings = 0.0,
        *,
        tol: float = 1e-8,
        start: Solution[Tree, Any] | None = None,
        max_products: int | None = None,
        max_bytes: float | None = None,
        preconditioner: Tree = None,
    ) -> Solution[Tree, Any]:
        """Solve `(H + damping·I) x = b`, where H may be indefinite.

        The result has `x` (the same kind as `b`), `residual` (relative to ‖b‖), `converged` and `products`. A matrix
        of columns shares its passes over the data. A list of dampings shares its products, and gives a list in `x`
        and one residual for each. Not converging raises `ConvergenceError`, or warns if `max_products` is given,
        which counts for each column.

        `start` takes an earlier result, to go on from. `preconditioner` is a tree of positive numbers near the
        reciprocals of H's diagonal, or an operator near H that solves cheaply, such as `kfac`'s.
        """
        if not isinstance(start, Solution | None):
            raise FunctransTypeError(
                f"start must be an earlier result of solve, but is a {type(start).__name__}."
            )
        earlier = [] if start is None else start.x if np.ndim(start.damping) else [start.x]
        starts = [self._inside(self._rows(plain(x), "the x of start")[0]) for x in earlier]
        options = Options(tol, max_products, starts, self._scalings(preconditioner))
        (rows, restore), dampings = self._rows(b, "b"), dampings_of(plain(damping))
        if has_slope := self._traced is not None or is_traced([rows, damping]):
            rows = on_host(rows)
        known, each = library(rows).asarray(plain(rows)), dampings.ravel().tolist()
        xs, residuals, shortfall, products = self._solutions(known, each, options, max_bytes)
        if not shortfall and has_slope:

            def solver(i: int) -> Callable[[object, Array], Array]:
                x = xs[i]
                return lambda _, b: (
                    x.copy()
                    if np.array_equal(b, known)
                    else self._solved(b, [each[i]], options, max_bytes)[0]
                )

            shifts = damping if dampings.ndim else [damping]
            xs = [self.shift(c)._dependence().solution(rows, solver(i)) for i, c in enumerate(shifts)]  # type: ignore[arg-type]
        residuals = residuals if restore is np.transpose else residuals[:, 0]
        result: Solution[Tree, Any] = Solution(
            list(map(restore, xs)), residuals, not shortfall, products, dampings
        )
        if not dampings.ndim:
            result = Solution(
                result.x[0],
                residuals[0].tolist() if residuals.ndim == 1 else residuals[0],
                not shortfall,
                products,
                each[0],
            )
        return reported(result, shortfall, has_own_budget=max_products is not None)


def _unit(vector: Array) -> Array:
    return np.divide(vector, norm(vector) or 1, out=vector)


def from_source(source: Source, layout: TreeLayout, progress: bool | None, params: Tree) -> Operator:
    operator = Operator.__new__(Operator)
    operator._source, operator._layout, operator._shift, operator._progress = source, layout, 0.0, progress
    return operator._following(params)
