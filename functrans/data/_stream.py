"""Batches that are used once each."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from functrans.data._batch import length, loaded
from functrans.data._batches import Weighted
from functrans.errors import FunctransTypeError, FunctransValueError


class Stream(Iterator[Any]):
    """What `stream` returns. `drawn` counts the batches that it has given out."""

    def __init__(self, iterable: Iterable[Any]) -> None:
        if isinstance(iterable, np.ndarray | Mapping | str) or not (
            isinstance(iterable, Iterable) or hasattr(iterable, "__getitem__")
        ):
            advice = (
                "Call it, to get its generator." if callable(iterable) else "Give a generator of batches."
            )
            raise FunctransTypeError(
                f"stream needs an iterable of batches, but got a {type(iterable).__name__}.\n{advice}"
            )
        if isinstance(iterable, Weighted):
            raise FunctransTypeError("A stream has no weights: each of its batches stands for all the data.")
        self._iterable, self._iterator = iterable, iter(iterable)
        self._lock = threading.Lock()
        self.drawn = 0

    def __next__(self) -> Any:
        with self._lock:
            try:
                batch = next(self._iterator)
            except StopIteration:
                self._iterator = iter(
                    self._iterable
                )  # a loader starts another epoch; a generator stays spent
                batch = next(self._iterator)
            self.drawn += 1
        return batch

    def __repr__(self) -> str:
        return f"<stream, {self.drawn} batches drawn>"


def draw(source: Stream, *, fetch: bool = True) -> Any:
    """The next batch, as `loaded` gives it. It is an error if there is none."""
    try:
        batch = next(source)
    except StopIteration:
        raise FunctransValueError(
            f"The stream is empty: it ran out after {source.drawn} batches.\n"
            "Give an endless generator or a re-iterable loader, or lower max_products."
        ) from None
    batch = loaded(batch, fetch=fetch)
    if not length(batch, f"batch {source.drawn - 1}"):
        raise FunctransValueError(f"The stream's batch {source.drawn - 1} is empty.\nLeave such batches out.")
    return batch


def stream(iterable: Iterable[Any]) -> Stream:
    """Declare that every use takes a fresh batch from `iterable`, and so sees a noisy sample of the data.

    A list or a re-iterable loader starts again when it ends.
    """
    return iterable if isinstance(iterable, Stream) else Stream(iterable)
