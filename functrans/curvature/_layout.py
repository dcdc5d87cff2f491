"""How the trees that users hold line up with the flat vectors that the estimators work on."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from functrans import tree
from functrans._src.core.device import is_on_device
from functrans._src.tree.selectors import Flag, Selector, dotted_paths, select
from functrans._src.tree.structure import match, paths
from functrans.curvature._checks import real_array
from functrans.curvature._vectors import Array, placed
from functrans.errors import FunctransValueError

# Nested containers of arrays and numbers, such as params or a batch.
Tree: TypeAlias = Any


class _Slot:
    """Stands for a leaf, so that a layout holds no parameters."""


class TreeLayout:
    """The structure of a tree, with the shape and dtype of each leaf. No estimator works in half precision."""

    numbers: tuple[int, ...] = ()  # the leaves that were given as numbers, not as arrays

    def __init__(
        self,
        structure: tree.Structure,
        shapes: Sequence[tuple[int, ...]],
        dtypes: Sequence[np.dtype[Any]],
        numbers: tuple[int, ...] = (),
    ) -> None:
        self.numbers = numbers
        self.structure, self.shapes, self.dtypes = (
            structure,
            list(shapes),
            [np.promote_types(t, np.float32) for t in dtypes],
        )
        self.spans = list(itertools.pairwise([0, *itertools.accumulate(map(math.prod, shapes))]))
        self.size = self.spans[-1][1] if self.spans else 0
        self.dtype: np.dtype[Any] = np.result_type(np.float32, *set(dtypes))
        self.is_one_array = structure.nodes == (None,)

    @property
    def eps(self) -> float:
        """The rounding of a product is that of the coarsest leaf, which `dtype` may hide."""
        return max((float(np.finfo(dtype).eps) for dtype in set(self.dtypes)), default=0.0)

    def stored(self) -> tuple[tree.Structure, list[tuple[int, ...]], list[np.dtype[Any]], tuple[int, ...]]:
        return self.structure, self.shapes, self.dtypes, self.numbers

    def split(self, vector: Array) -> list[Array]:
        """The leaves in a flat vector, as views of it where the dtypes allow."""
        return [
            vector[start:stop].reshape(shape).astype(dtype, copy=False)
            for (start, stop), shape, dtype in zip(self.spans, self.shapes, self.dtypes, strict=True)
        ]

    def tree(self, vector: Array) -> Tree:
        """A flat vector that nothing else holds, as a tree."""
        return tree.unflatten(self.structure, [leaf[()] for leaf in self.split(vector)])

    def params(self, leaves: list[Tree]) -> Tree:
        """Plain or traced leaves, as the tree that the user's function gets."""
        for i in self.numbers:
            leaves[i] = leaves[i][()]
        return tree.unflatten(self.structure, leaves)

    def joined(self, leaves: Sequence[Tree]) -> Array:
        """Plain or traced leaves, as a new flat vector."""
        return np.concatenate([np.reshape(leaf, -1) for leaf in leaves], dtype=self.dtype)

    def arrays(self, other: Tree, name: str) -> list[Array]:
        """The leaves of another tree of this structure and these shapes. If any is on the GPU, all are."""
        leaves = [other] if self.is_one_array else match(self.structure, other, name, "params")
        arrays = [real_array(leaf, name) for leaf in leaves]
        for i, (array, shape) in enumerate(zip(arrays, self.shapes, strict=True)):
            if array.shape != shape:
                raise FunctransValueError(
                    f"{self.path(i, name)} has shape {array.shape}, where params has {shape}.\n"
                    f"Give {name} the shapes of params."
                )
        return [placed(array, True) for array in arrays] if any(map(is_on_device, arrays)) else arrays

    def is_tree(self, x: Tree) -> bool:
        """Whether `x` is meant as a tree like params, and not as a flat vector or as columns."""
        if self.is_one_array:
            return not isinstance(x, dict) and np.shape(real_array(x, "the vector")) == self.shapes[0]
        return tree.flatten(x)[1].nodes != (None,)

    def flat(self, x: Tree, name: str) -> Array:
        """A tree like params, or a flat vector, as a new flat vector."""
        if self.is_tree(x):
            return self.joined(self.arrays(x, name))
        vector = real_array(x, name)
        if vector.shape != (self.size,):
            raise FunctransValueError(
                f"{name} has shape {vector.shape}, but the operator has size {self.size}.\n"
                f"Give a vector of length {self.size}, or a tree like params."
            )
        return vector.astype(self.dtype)

    def path(self, index: int, root: str) -> str:
        return dotted_paths(tree.unflatten(self.structure, range(len(self.shapes))), root)[index]

    def shared_with(self, other: "TreeLayout") -> "TreeLayout":
        """The layout of a sum of two operators. One on flat vectors takes the trees of the other."""
        if (self.size, self.dtype) != (other.size, other.dtype):
            raise FunctransValueError(
                f"Operators on {self.dtype}[{self.size}] and on {other.dtype}[{other.size}] cannot be added.\n"
                "Give them one size and dtype."
            )
        for flat, shaped in (other, self), (self, other):
            if flat.is_one_array and flat.shapes == [(flat.size,)] and flat.dtypes == [flat.dtype]:
                return shaped
        # Paths in order, since the flat vectors of two dicts line up only if their keys do.
        ours, theirs = ((paths(x.structure, ""), x.shapes, x.dtypes) for x in (self, other))
        if ours != theirs:
            raise FunctransValueError(
                "Operators on different trees of parameters cannot be added.\n"
                "Give them the same structure, shapes and dtypes, with the keys of dicts in the same order."
            )
        return self

    def select(self, selector: Selector) -> list[Flag]:
        """A function is shown leaves with the right shapes and dtypes, and NaN for entries."""
        leaves = [
            np.broadcast_to(dtype.type(np.nan), shape)
            for shape, dtype in zip(self.shapes, self.dtypes, strict=True)
        ]
        flags = select(selector, tree.unflatten(self.structure, leaves))
        return [flag if flag.any() and not flag.all() else np.asarray(flag.any()) for flag in flags]

    def block(self, flags: Sequence[Flag]) -> "TreeLayout":
        """That of the picked entries. A leaf that is left out becomes None, and one that is kept in part a vector."""
        kept = [i for i, flag in enumerate(flags) if flag.any()]
        structure = tree.flatten(
            tree.unflatten(self.structure, [_Slot() if flag.any() else None for flag in flags])
        )[1]
        shapes = [(int(flags[i].sum()),) if flags[i].ndim else self.shapes[i] for i in kept]
        return TreeLayout(structure, shapes, [self.dtypes[i] for i in kept])

    def reordered(self, params: Tree) -> "tuple[TreeLayout, NDArray[np.intp]] | None":
        """If `params` has its keys in another order: the layout in that order, and where its entries lie in this."""
        structure = tree.flatten(params)[1]
        own = dict.fromkeys(paths(self.structure, ""))
        if list(own) == [path for path in paths(structure, "") if path in own]:
            return None
        numbered = tree.unflatten(self.structure, range(len(self.shapes)))
        places = match(structure, numbered, "the operator's tree", "params", lambda item: item is None)
        order = [i for i in places if i is not None]
        slots = tree.unflatten(structure, [None if i is None else _Slot() for i in places])
        layout = TreeLayout(
            tree.flatten(slots)[1], [self.shapes[i] for i in order], [self.dtypes[i] for i in order]
        )
        return layout, np.concatenate([np.arange(*self.spans[i]) for i in order])

    def positions(self, flags: Sequence[Flag]) -> NDArray[np.intp]:
        """The flat positions of the picked entries."""
        parts = zip(self.spans, flags, self.shapes, strict=True)
        return np.concatenate(
            [start + np.flatnonzero(np.broadcast_to(flag, shape)) for (start, _), flag, shape in parts]
        )
