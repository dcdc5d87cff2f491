"""Probing the promise that a function gives its batch's mean, so that the split into batches does not matter."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from functrans import tree
from functrans._src.array.handle import TracedArray, read
from functrans._src.core import suspended
from functrans._src.transforms.boundary.calling import example
from functrans._src.transforms.boundary.transformed import name_of
from functrans._src.watch.observer import unobserved
from functrans.data._batch import Numbered, copied, length
from functrans.data._dataset import Dataset
from functrans.errors import FunctransValueError


def _plain(leaf: Any) -> Any:
    """Zeros move a little, since at zero weights all examples tend to have one loss."""
    x = example(read(leaf)) if type(leaf) is TracedArray else leaf
    if not isinstance(x, float | np.floating | np.ndarray) or np.result_type(x).kind != "f":
        return x
    noise = np.random.default_rng(0).uniform(0, 0.1, np.shape(x))
    return np.where(x == 0, noise, x).astype(np.result_type(x))[()]


def _has_rows(leaf: object) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.ndim > 0


def _splits(first: Numbered, second: Numbered) -> Iterator[tuple[Any, Any, Any]]:
    """Two parts and their whole. Batches that cannot be joined are halved."""

    def joined(a: Any, b: Any) -> Any:
        if not _has_rows(a) and not np.array_equal(a, b):
            raise ValueError
        return np.concatenate([a, b]) if _has_rows(a) else a

    try:
        yield first.batch, second.batch, tree.map(joined, first.batch, second.batch)
    except ValueError:
        for batch in first.batch, second.batch:
            if half := length(batch, "batch") // 2:
                a, b = (
                    tree.map(lambda x, s=s: x[s] if _has_rows(x) else x, batch)
                    for s in (slice(half), slice(half, None))
                )
                yield a, b, batch


def _depends_on_split(mean: Callable[[Any], list[Any]], a: Any, b: Any, whole: Any) -> bool:
    share = length(a, "batch") / length(whole, "batch")
    together = mean(whole)
    for x, y, z in zip(mean(a), mean(b), together, strict=True):
        eps = max(np.finfo(t.dtype).eps for t in (np.float64(0), z, *tree.leaves(whole)) if _is_float(t))
        allowed = eps**0.6 * max(np.max(abs(x), initial=0), np.max(abs(y), initial=0)) + 16 * eps
        if np.isfinite(z).all() and not (abs(share * x + (1 - share) * y - z) <= allowed).all():
            return all(
                map(np.array_equal, together, mean(whole))
            )  # one that draws at random cannot be judged
    return False


def _is_float(x: object) -> bool:
    return isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fc"


def refuse_dependence_on_split(f: Callable[[Any, Any], Any], params: Any, dataset: Dataset) -> None:
    if dataset.weigh is not None or (dataset.held is not None and len(dataset.held) == 1):
        return
    point = tree.map(_plain, params)

    def mean(batch: Any) -> list[Any]:
        return [np.asarray(y) * 1.0 for y in tree.leaves(f(copied(point), copied(batch)))]

    def depends() -> bool:
        with suspended(), np.errstate(all="ignore"):
            try:
                pairs = itertools.pairwise(dataset.samples())
                return any(_depends_on_split(mean, *split) for pair in pairs for split in _splits(*pair))
            except Exception:  # it takes only batches of one size, or fails again in earnest
                return False

    if unobserved(depends):
        raise FunctransValueError(
            f"`{name_of(f)}` does not give the mean over its batch's examples, so the result would depend on the split "
            "into batches.\nFor a sum, use np.mean. For a mean over a mask or over tokens, pass "
            "data.weighted(batches, weight), where weight(batch) is what it divides by. If the split is meant, as "
            "with batch normalisation, let weight(batch) be the batch's length."
        )
