"""A fixed split of arrays into batches."""

import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from functrans import tree
from functrans._src.tree.structure import paths
from functrans.data._batch import length
from functrans.errors import FunctransIndexError, FunctransTypeError, FunctransValueError


def _rows(leaf: Any, start: int, stop: int) -> Any:
    # pandas may take a plain slice for one of labels.
    return leaf.iloc[start:stop] if hasattr(leaf, "iloc") else leaf[start:stop]


class Batches(Sequence[Any]):
    """What `batches` returns: a sequence whose items are sliced out of `arrays` when they are asked for."""

    def __init__(self, arrays: Any, size: int) -> None:
        if isinstance(size, bool) or not isinstance(size, numbers.Integral):
            raise FunctransTypeError(f"The batch size must be an integer, but is {size!r}.")
        if size < 1:
            raise FunctransValueError(f"The batch size must be at least 1, but is {size}.")
        leaves, structure = tree.flatten(arrays)
        for i, leaf in enumerate(leaves):
            if not getattr(leaf, "shape", ()):
                raise FunctransTypeError(
                    f"batches splits arrays along their first axis, but {paths(structure, 'data')[i]} is a "
                    f"{type(leaf).__name__} without one.\nConvert lists with np.asarray, and close over constants."
                )
        self.examples: int = length(arrays, "data") if leaves else 0
        if not self.examples:
            raise FunctransValueError("The data set is empty.\nGive arrays with at least one row.")
        self.arrays: Any = tree.unflatten(structure, leaves)
        self.size: int = int(size)

    def __len__(self) -> int:
        return -(-self.examples // self.size)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        if not -len(self) <= index < len(self):
            raise FunctransIndexError(f"There is no batch {index} among {len(self)}.")
        start = index % len(self) * self.size
        return tree.map(lambda leaf: _rows(leaf, start, start + self.size), self.arrays)

    def __repr__(self) -> str:
        return f"<{self.examples} examples in {len(self)} batches of up to {self.size}>"


class Weighted:
    """What `weighted` returns. Iterating over it gives the batches of `data`."""

    def __init__(self, data: Any, weight: Callable[[Any], float]) -> None:
        if not callable(weight):
            raise FunctransTypeError(
                f"weight must be a function of a batch, but is a {type(weight).__name__}."
            )
        self.data: Iterable[Any] = data.data if isinstance(data, Weighted) else data
        self.weight = weight

    def __iter__(self) -> Iterator[Any]:
        return iter(self.data)


def weighted(data: Any, weight: Callable[[Any], float]) -> Weighted:
    """The same data, where each batch counts as `weight(batch)` in a mean, in place of its length.

    For a loss that averages over a mask or over tokens, that is their number. A batch of weight 0 is skipped.
    """
    return Weighted(data, weight)


def batches(tree_of_arrays: Any, size: int) -> Batches:
    """A fixed, re-iterable split along axis 0 into batches of `size` examples. The last may be shorter.

    Nothing is copied or read ahead, so the arrays may be memory-mapped, or those of Dask, HDF5 or pandas.
    """
    return Batches(tree_of_arrays, size)
