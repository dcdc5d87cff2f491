"""Checked passes over whatever the user gave as batches."""

import collections
import copy
import functools
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from functrans import tree
from functrans.data._batch import (
    Numbered,
    Weigh,
    checksum,
    copied,
    is_in_memory,
    length,
    loaded,
    size_in_bytes,
    uploaded,
    weight_of,
)
from functrans.data._batches import Batches, Weighted
from functrans.errors import FunctransTypeError, FunctransValueError

DEFAULT_CACHE_BYTES = 2**30
_SAMPLES = 5


def _is_unsplit(source: Any) -> bool:
    """Whether this is the examples themselves, such as `(X, y)`, where batches of them are needed."""
    if isinstance(source, Mapping) or hasattr(source, "shape"):
        return True
    if not isinstance(source, tuple | list) or not all(getattr(item, "shape", ()) for item in source):
        return False
    shapes = {tuple(item.shape) for item in source}
    differ = len(shapes if isinstance(source, tuple) else set(map(len, shapes))) > 1
    return differ and len({shape[0] for shape in shapes}) == 1


def empty_error() -> FunctransValueError:
    return FunctransValueError(
        "The data set is empty.\nGive at least one example. If the loader can be read only once, make a list "
        "of its batches, or wrap it in data.stream."
    )


class Dataset:
    """Iterates over numbered batches of plain arrays, and leaves out empty ones.

    After `freeze`, every pass sees the same examples, or raises.
    """

    weigh: Weigh = None
    _numbers_only = True  # what the checksum covers in a pickle that does not say

    def __init__(self, source: Any) -> None:
        source, self.weigh = (source.data, source.weight) if isinstance(source, Weighted) else (source, None)
        if _is_unsplit(source):
            raise FunctransTypeError(
                f"The data must be batches, but this {type(source).__name__} looks like the examples "
                "themselves.\nSplit it with data.batches(arrays, size), or write [arrays] for a single batch."
            )
        if isinstance(source, Iterator):
            raise FunctransTypeError(
                f"The data is a one-shot iterator ({type(source).__name__}), but it is read many times.\n"
                "Make a list of it, or wrap it in data.stream if every use should take a fresh batch."
            )
        if isinstance(source, str) or not (isinstance(source, Iterable) or hasattr(source, "__getitem__")):
            raise FunctransTypeError(
                f"The data must be batches, but is a {type(source).__name__}.\n"
                "Give data.batches(arrays, size), a list of batches, or a re-iterable loader."
            )
        self.source = list(source) if type(source) in (list, tuple) else source
        if type(self.source) is list and not self.source:
            raise empty_error()
        self.held: list[Numbered] | None = None
        self.held_bytes = 0
        self._is_frozen = False
        self._checksum: int | None = None
        self._numbers_only = False

    def stored(self) -> tuple[object, bool, int | None, bool]:
        """Plain data, for a pickle."""
        return self.batches, self.held is not None, self._checksum, self._numbers_only

    @classmethod
    def restored(
        cls, batches: object, is_held: bool, checksum: int | None, numbers_only: bool = True
    ) -> Self:
        dataset = cls(batches)
        dataset.freeze(sys.maxsize if is_held else 0)
        dataset._checksum, dataset._numbers_only = checksum, numbers_only
        return dataset

    @property
    def batches(self) -> object:
        batches = self.source if self.held is None else [item.batch for item in self.held]
        return batches if self.weigh is None else Weighted(batches, self.weigh)

    @functools.cached_property
    def uploaded(self) -> Self:
        """The same data, with any batches that are held on the GPU."""
        other = copy.copy(self)
        other.held = self.held and [item._replace(batch=uploaded(item.batch)) for item in self.held]
        return other

    def samples(self) -> list[Numbered]:
        """A few batches: from all over the data, or from the start of a loader."""
        items = self.source if self.held is None else [item.batch for item in self.held]
        if isinstance(items, Batches) or type(items) is list:
            places = np.unique(np.linspace(0, len(items) - 1, _SAMPLES).round().astype(int))
            items = [items[i] for i in places.tolist()]
        found = [copied(loaded(batch)) for batch in itertools.islice(items, _SAMPLES)]
        return [
            item for item in [Numbered(0, batch, length(batch, "a batch")) for batch in found] if item.weight
        ]

    def fix(self) -> None:
        """Read data that is frozen but not held, so that a change before its first use is seen too."""
        if self.held is None and self._checksum is None:
            collections.deque(self, 0)

    @property
    def is_in_memory(self) -> bool:
        if isinstance(self.source, Batches):
            return all(map(is_in_memory, tree.leaves(self.source.arrays)))
        return type(self.source) is list and all(map(is_in_memory, tree.leaves(self.source)))

    def freeze(self, room: int) -> None:
        """Copy the batches if they fit in `room` bytes. Otherwise each pass is compared with the first."""
        self._is_frozen = True
        if not room or (self.is_in_memory and sum(size_in_bytes(item.batch) for item in self._read()) > room):
            return
        held, used = [], 0
        for index, batch, weight in self._read():
            used += size_in_bytes(batch)
            if used > room:
                return
            held.append(Numbered(index, copied(batch), weight))
        self.held, self.held_bytes, self.source = held, used, None

    def __iter__(self) -> Iterator[Numbered]:
        if self.held is not None:
            return iter(self.held)
        return self._compared() if self._is_frozen else self._read()

    def _read(self) -> Iterator[Numbered]:
        is_empty = True
        for index, given in enumerate(self.source):
            batch = loaded(given)
            if weight := weight_of(batch, index, self.weigh):
                is_empty = False
                yield Numbered(index, batch, weight)
        if is_empty:
            raise empty_error()

    def _compared(self) -> Iterator[Numbered]:
        total = np.zeros(1, np.uint64)
        for item in self._read():
            total += np.uint64(checksum(item.batch, numbers_only=self._numbers_only))
            yield item
        if self._checksum is None:
            self._checksum = int(total[0])
        if self._checksum != int(total[0]):
            raise FunctransValueError(
                "The data has changed since it was first read, so results would not agree with earlier ones.\n"
                "Start again from the new data. For a loader that augments, samples or drops examples at "
                "random, make a list of its batches, or wrap it in data.stream."
            )
