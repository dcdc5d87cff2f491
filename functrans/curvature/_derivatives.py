"""How an operator depends on traced values, and the derivatives of its estimates by their formulas."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans import custom_vjp, grad, stop_gradient, tree
from functrans._src import primitives as ops
from functrans._src.array.handle import TracedArray, wrap
from functrans._src.array.promotion import asarray, is_traced, to_value
from functrans._src.control.linear_solve import Solver, System, linear_solve
from functrans._src.core import concretize, suspended
from functrans._src.core.interpreter import type_of
from functrans._src.interpreters import run
from functrans._src.staging import stage
from functrans._src.transforms.boundary.staged import stage_call
from functrans.curvature._layout import Tree
from functrans.curvature._vectors import Array


def plain(x: Tree) -> Tree:
    """A tree with the present values of its traced leaves. Under `jit`, each becomes a guard."""
    if not any(type(leaf) is TracedArray for leaf in tree.leaves(x)):
        return x
    return tree.map(
        lambda leaf: concretize(ops.stop_gradient(to_value(leaf))) if type(leaf) is TracedArray else leaf, x
    )


class Dependence(NamedTuple):
    """A matrix as a function of its `inputs`, a tree that may be traced."""

    inputs: Tree
    product: Callable[[Tree, Any], Any]  # with one flat vector
    spectrum: Callable[[Tree], Any] | None = None  # all its eigenvalues, where they are known

    @staticmethod
    def constant(multiply: Callable[[Array], Array], values: Array | None) -> "Dependence":
        product = custom_vjp(lambda vector: multiply(vector[None])[0])
        product.defvjp(lambda vector: (product(vector), None), lambda _, cotangent: (product(cotangent),))
        return Dependence((), lambda _, vector: product(vector), None if values is None else lambda _: values)

    def affine(self, scale: Any, shift: Any) -> "Dependence":
        _, product, spectrum = self
        return Dependence(
            (self.inputs, scale, shift),
            lambda x, vector: (x[1] * product(x[0], vector) + x[2] * vector).astype(vector.dtype),
            None if spectrum is None else lambda x: x[1] * spectrum(x[0]) + x[2],
        )

    def plus(self, other: "Dependence") -> "Dependence":
        first, second = self.product, other.product
        return Dependence(
            (self.inputs, other.inputs), lambda x, vector: first(x[0], vector) + second(x[1], vector)
        )

    def block(self, size: int, positions: Any) -> "Dependence":
        whole = self.product

        def product(x: Tree, vector: Any) -> Any:
            padded = np.zeros_like(TracedArray(to_value(vector)), shape=size)
            padded[positions] = vector
            return whole(x, padded)[positions]

        return Dependence(self.inputs, product)

    def _changes(self) -> list[Any]:
        """Zeros that move with the inputs."""
        return [asarray(x) - stop_gradient(asarray(x)) for x in tree.leaves(self.inputs)]

    def unknown(self, value: Tree, order: int = 1) -> Tree:
        """`value`, with NaN as its derivative of this order, wherever that is used."""
        moving = [x**order for x in self._changes() if is_traced(x)]
        mark = sum(np.sum(wrap(ops.strong_multiply(np.nan, to_value(x)))) for x in moving)
        return tree.map(lambda leaf: (leaf + mark).astype(np.result_type(leaf)), value)

    def with_slope(self, value: Any, pairs: Iterable[tuple[Array, Array]]) -> Any:
        """`value`, whose first derivative is that of Σ uᵀ H v over the pairs (u, v)."""
        point, slopes = plain(self.inputs), [0.0] * len(tree.leaves(self.inputs))
        slope_of: Callable[..., Tree] = grad(lambda x, u, v: u @ self.product(x, v))
        with suspended():
            for u, v in pairs:
                found = slope_of(point, u, v)
                slopes = [total + part for total, part in zip(slopes, tree.leaves(found), strict=True)]
        change = sum(np.sum(slope * x) for slope, x in zip(slopes, self._changes(), strict=True))
        return self.unknown((value + change).astype(np.result_type(value)), 2)

    def solution(self, b: Any, solve: Solver) -> Any:
        """The rows that solve for the rows of `b`."""
        leaves, structure = tree.flatten(self.inputs)
        values = [to_value(leaf) for leaf in leaves]
        constants = [
            ops.convert(x, np.promote_types(x.dtype, np.float16) if x.dtype.kind == "f" else np.dtype(float))
            for x in values
        ]
        examples = [*[np.asarray(plain(wrap(x))) for x in constants], np.ones(b.shape[1], b.dtype)]

        def product(*args: Any) -> Any:
            return self.product(tree.unflatten(structure, args[:-1]), args[-1])

        with suspended():
            call = tree.flatten((tuple(examples), {}))[1]
            system = System(
                stage_call("solve", product, call, examples, (True,) * len(examples), lasting=True).program,
                solve,
            )
        operands: Sequence[Any] = [to_value(b), *constants]
        # A Program of its own, since the cache of single operations would keep the operator.
        program = stage(lambda *args: [linear_solve(*args, system=system)], list(map(type_of, operands)))
        return wrap(run(program, operands)[0])
