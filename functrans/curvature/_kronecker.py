"""K-FAC's matrix: a Kronecker product for each layer and a diagonal for each other leaf, so its spectrum is known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from functrans._src.tree.selectors import Flag
from functrans.curvature._by_example import Factors, curvature_by_example
from functrans.curvature._compiled import flat_params, refuse_split_model
from functrans.curvature._fields import Function
from functrans.curvature._layers import Rearrangement, as_matrix, from_matrix
from functrans.curvature._layout import Tree, TreeLayout
from functrans.curvature._sources import Source
from functrans.curvature._vectors import Array, beside, is_finite, placed
from functrans.data._dataset import Dataset
from functrans.errors import FunctransValueError


class Block(NamedTuple):
    """One leaf's eigenvalues. For a layer, also the eigenvectors of its two factors."""

    values: Array
    bases: tuple[Array, ...] = ()
    steps: tuple[Rearrangement, ...] = ()


def _block(found: Array | Factors) -> Block:
    if not all(map(is_finite, found[:2] if isinstance(found, Factors) else [found])):
        raise FunctransValueError(
            "K-FAC's factors are not finite.\nLook for a NaN or an overflow in the model or data."
        )
    if not isinstance(found, Factors):
        return Block(found.ravel())
    (a, left), (b, right) = np.linalg.eigh(found.inputs), np.linalg.eigh(found.outputs)
    a, b = (np.where(abs(x) <= len(x) * np.finfo(x.dtype).eps * abs(x).max(), 0, x) for x in (a, b))
    return Block(np.outer(a, b).ravel(), (left, right), found.steps)


class Kronecker(Source):
    name = "K-FAC operator"

    def __init__(
        self,
        blocks: Sequence[Block],
        functions: tuple[Function, Function],
        layout: TreeLayout,
        kept: tuple[bool, ...],
        data: object,
        backend: str = "auto",
    ) -> None:
        self.blocks, self.functions, self.layout, self.kept, self.data = blocks, functions, layout, kept, data
        self.backend, self._values = backend, np.concatenate([block.values for block in blocks])
        self._placed_values = placed(self._values, self.is_on_device)
        self._bases = [[placed(basis, self.is_on_device) for basis in block.bases] for block in blocks]

    @classmethod
    def of(
        cls,
        functions: tuple[Function, Function],
        layout: TreeLayout,
        kept: tuple[bool, ...],
        params: Tree,
        data: object,
        backend: str,
    ) -> "Kronecker":
        flat, dataset = flat_params(layout, params), Dataset(data)
        found = curvature_by_example(*functions, layout, flat, kept, dataset, with_layers=True)
        refuse_split_model(*functions, layout.tree(flat), dataset)
        return cls(list(map(_block, found)), functions, layout, kept, data, backend)

    def at(self, params: Tree, data: object) -> Source:
        return self.of(
            self.functions, self.layout, self.kept, params, self.data if data is None else data, self.backend
        )

    def block(self, layout: TreeLayout, flags: Sequence[Flag]) -> Source:
        if any(flag.ndim for flag in flags):
            return super().block(layout, flags)
        own, blocks = iter(flags), [block for block, flag in zip(self.blocks, flags, strict=True) if flag]
        return Kronecker(
            blocks,
            self.functions,
            self.layout,
            tuple([k and bool(next(own)) for k in self.kept]),
            self.data,
            self.backend,
        )

    def multiply(self, rows: Array) -> Array:
        return self.spectral(self._placed_values, rows)

    def spectrum(self) -> Array:
        return self._values

    def spectral(self, values: Array, rows: Array) -> Array:
        products, values, start = np.empty_like(rows), beside(values, rows), 0
        for (own, _, steps), bases in zip(self.blocks, self._bases, strict=True):
            span, start = slice(start, start + own.size), start + own.size
            for row, out in zip(rows[:, span], products[:, span], strict=True):
                if bases:
                    turned = bases[0].T @ as_matrix(row, steps) @ bases[1]
                    out[:] = from_matrix(
                        bases[0] @ (turned * values[span].reshape(turned.shape)) @ bases[1].T, steps
                    )
                else:
                    out[:] = row * values[span]
        return products

    def diagonal(self) -> Array:
        parts = [
            from_matrix(bases[0] ** 2 @ values.reshape(steps[-1][0]) @ bases[1].T ** 2, steps)
            if bases
            else values
            for values, bases, steps in self.blocks
        ]
        return np.concatenate(parts)
