"""A tree as one flat vector."""

import itertools
import math
from typing import Any

import numpy as np

from functrans._src.tree.structure import Structure, flatten, paths, unflatten
from functrans._src.tree.subclasses import refuse_masked, refuse_matrix
from functrans.errors import FunctransTypeError, FunctransValueError


def _array(x: Any, name: str) -> Any:
    """`x` as an array; a traced one stays as it is."""
    if type(x) is not np.ndarray:
        refuse_masked(x, name)
        refuse_matrix(x, name)
    return x if hasattr(x, "__array_function__") else np.asarray(x)


class Unravel:
    """The function from `ravel` that rebuilds a tree from its flat vector."""

    def __init__(self, structure: Structure, arrays: list[Any]) -> None:
        self.structure = structure
        self.types = [(a.shape, a.dtype) for a in arrays]
        self.bounds = [0, *itertools.accumulate(math.prod(a.shape) for a in arrays)]

    def __call__(self, vector: Any) -> Any:
        vector = _array(vector, "the vector")
        if vector.shape != (self.bounds[-1],):
            raise FunctransValueError(
                f"unravel needs a vector of shape ({self.bounds[-1]},), but got shape {vector.shape}."
            )
        parts = []
        for (start, stop), (shape, dtype) in zip(itertools.pairwise(self.bounds), self.types, strict=True):
            part = vector[start:stop].reshape(shape) if shape else vector[start]
            parts.append((part if dtype.kind == "c" else part.real).astype(dtype))
        return unflatten(self.structure, parts)


def ravel(tree: Any) -> tuple[Any, Unravel]:
    """All leaves in one vector, and the function that turns such a vector back into a tree.

    The vector has the leaves' common dtype; `unravel` restores each leaf's own. Both work on traced values.
    """
    found, structure = flatten(tree)
    arrays = [_array(leaf, "the tree") for leaf in found]
    for i, array in enumerate(arrays):
        if array.dtype.kind not in "biufc":
            raise FunctransTypeError(
                f"tree.ravel needs numeric leaves, but {paths(structure, 'tree')[i]} is a "
                f"{type(found[i]).__name__}.\nTake it out of the tree, or mark its field as static."
            )
    vector = np.concatenate([a.reshape(-1) for a in arrays]) if arrays else np.zeros(0)
    return vector, Unravel(structure, arrays)
