"""A weighted sum over batches whose rounding does not depend on who computed which batch, or when."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np

from functrans import tree
from functrans._src.core.device import is_on_device
from functrans.data._batch import Numbered
from functrans.data._dataset import Dataset
from functrans.errors import FunctransTypeError, FunctransValueError

# (argument, batch, its index, a key if the batch will come again under that key) -> a tree of arrays
Job: TypeAlias = Callable[[Any, Any, int, Hashable | None], Any]


def _map(f: Callable[..., Any], *trees: Any) -> Any:
    """`tree.map`, without its overhead for the single arrays that are summed in every curvature product."""
    return f(*trees) if type(trees[0]) is type(trees[-1]) is np.ndarray else tree.map(f, *trees)


def _weighted(leaf: Any, weight: float) -> Any:
    array = leaf if is_on_device(leaf) else np.asarray(leaf)
    if array.dtype.kind not in "biufc":
        raise FunctransTypeError(
            f"A mean over batches needs numbers, but the function returned a {type(leaf).__name__}.\n"
            "Return numbers, arrays or a tree of them."
        )
    # A sum of float16 soon overflows.
    dtype = np.promote_types(array.dtype, np.float32) if array.dtype.kind in "fc" else np.float64
    return np.multiply(array, weight, dtype=dtype)


def _added(a: Any, b: Any) -> Any:
    if a.shape != b.shape:
        raise FunctransValueError(
            f"The function returned shape {a.shape} for one batch and {b.shape} for another.\n"
            "Return the mean over the batch's examples, not one row for each."
        )
    return a + b


class Sum:
    """Terms are added in pairs along a binary tree over their indices, so at most about log n are held."""

    def __init__(self) -> None:
        self.weight = 0.0
        self._nodes: dict[tuple[int, int], Any] = {}  # (height, position at that height) -> a subtree's sum

    def add(self, index: int, term: Any, weight: float) -> None:
        self.weight += weight
        with np.errstate(all="ignore"):
            self._insert(0, index, _map(lambda leaf: _weighted(leaf, weight), term))

    def merge(self, other: "Sum") -> None:
        self.weight += other.weight
        with np.errstate(all="ignore"):
            for (height, position), value in other._nodes.items():
                self._insert(height, position, value)

    def _insert(self, height: int, position: int, value: Any) -> None:
        while (height, position ^ 1) in self._nodes:
            value = _map(_added, self._nodes.pop((height, position ^ 1)), value)
            height, position = height + 1, position >> 1
        self._nodes[height, position] = value

    def mean(self) -> Any:
        total, *rest = [self._nodes[key] for key in sorted(self._nodes)]
        with np.errstate(all="ignore"):
            for value in rest:
                total = _map(_added, total, value)
            return _map(lambda leaf: leaf / self.weight, total)


def sum_over(job: Job, argument: Any, batches: Iterable[Numbered], *, stable: bool) -> Sum:
    """The job's sum over some numbered batches. If they are `stable`, it may keep something for each."""
    total = Sum()
    for index, batch, weight in batches:
        total.add(index, job(argument, batch, index, index if stable else None), weight)
    return total


class Runner:
    """Runs a job over a data set."""

    _executor: Any = None

    def __init__(self, job: Job, dataset: Dataset, executor: object) -> None:
        self._job, self._dataset, self._executor = job, dataset, executor

    def parts(self) -> tuple[Job, Dataset, object]:
        return self._job, self._dataset, self._executor

    def mean(self, argument: Any) -> Any:
        """The mean of the job's results over all batches, by their weights."""
        raise NotImplementedError
