"""Limiting the length of a gradient."""

import dataclasses
import functools

import numpy as np

from functrans import tree
from functrans._src.array.handle import Array
from functrans._src.array.row_sparse import RowSparse, stored_parts
from functrans._src.transforms.recompute import stop_gradient
from functrans.optim._base import (
    Optimizer,
    Tree,
    check_number,
    converted,
    dtype_of,
    factor,
    plain_number,
    squared_magnitude,
    working_dtype,
)


def global_norm(grads: Tree) -> Array:
    """The Euclidean norm of all the leaves together, in at least float32. Its derivative at 0 is 0."""
    arrays = [stored_parts(leaf) if type(leaf) is RowSparse else leaf for leaf in tree.leaves(grads)]
    leaves = [converted(leaf, working_dtype(leaf)) for leaf in arrays if np.size(leaf)]
    if not leaves:
        return np.float64(0)
    # Gradients are clipped because they explode, so their squares must not overflow.
    largest = functools.reduce(np.maximum, [np.max(np.abs(leaf)) for leaf in stop_gradient(leaves)])
    unit = np.where((largest > 0) & (largest < np.inf), largest, 1)
    return unit * np.sqrt(sum(np.sum(squared_magnitude(leaf / unit)) for leaf in leaves))


@dataclasses.dataclass(frozen=True)
class ClipByGlobalNorm:
    max_norm: float

    def __reduce__(self) -> tuple[object, ...]:
        return clip_by_global_norm, (self.max_norm,)

    def init(self, params: Tree) -> tuple[()]:
        return ()

    def update(self, grads: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
        excess = np.maximum(converted(global_norm(grads), np.dtype(float)) / self.max_norm, 1)

        def shrink(g: Array) -> Array:
            wide = converted(g, working_dtype(g))
            return converted(wide * factor(1 / excess, wide), dtype_of(g))

        return tree.map(shrink, grads), state


def clip_by_global_norm(max_norm: float) -> Optimizer:
    """Scale all the leaves by one factor, so that their `global_norm` is at most `max_norm`.

    It keeps the sign, so put it before an optimiser in a `chain`.
    """
    check_number("max_norm", max_norm, lambda x: x > 0, "positive")
    return ClipByGlobalNorm(plain_number(max_norm))
