"""All that an estimator sees of a matrix: its products, which are counted and shown on a progress bar."""

import functools
import numbers
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from functrans._src.core.device import cupy
from functrans.curvature._vectors import Array, placed, signs
from functrans.errors import FunctransMemoryError, FunctransTypeError, FunctransValueError, missing_extra

# A run that ends sooner than this many seconds shows no bar unless one was asked for.
_PATIENCE = 2.0
# By default, the vectors that an estimator holds take this many bytes, or are this many if that is more.
MEMORY, FEWEST_VECTORS = 2**28, 12


@functools.cache
def memory_bytes() -> int:
    """The machine's memory, or this process's limit if that is less."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit, physical = (
        resource.getrlimit(resource.RLIMIT_AS)[0],
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    )
    return min(limit, physical) if limit > 0 else physical


def refuse_beyond_memory(needed: int, what: str, advice: str) -> None:
    """The system may grant such memory, and then kill the process as it is filled."""
    if needed > memory_bytes():
        raise FunctransMemoryError(
            f"{what} would take {needed:,} bytes, but the memory has {memory_bytes():,}, "
            f"whatever max_bytes allows.\n{advice}"
        )


@dataclass
class Products:
    """One estimator's use of a symmetric matrix.

    The matrix supplies only `multiply`, which takes k vectors as the rows of an array, leaves them as they are,
    and returns their products as a new finite (k, size) array of `dtype`, with a relative rounding of `eps`.
    An estimator makes its vectors with `empty`, `signs` or `placed`, which put them where the products are taken.
    """

    multiply: Callable[[Array], Array]
    size: int
    dtype: np.dtype[np.floating[Any]]
    eps: float
    wants_bar: bool | None = False
    max_bytes: float | None = None
    is_on_device: bool = False
    count: int = 0
    _bar: Any = None

    @property
    def _library(self) -> ModuleType:
        return cupy() if self.is_on_device else np

    def placed(self, array: Array) -> Array:
        return placed(array, self.is_on_device)

    def empty(self, number: int) -> Array:
        rows: Array = self._library.empty((number, self.size), self.dtype)
        return rows

    def signs(self, rng: np.random.Generator, number: int) -> Array:
        """Drawn on the host, so that a seed gives the same probes everywhere."""
        return self.placed(signs(rng, number, self.size, self.dtype))

    def room(self, least: int) -> int:
        """How many vectors an estimator may hold, with those that a product needs, if it cannot do under `least`."""
        each = self.size * self.dtype.itemsize
        most = sys.maxsize
        if not self.is_on_device:  # a GPU refuses at once what it cannot hold
            advice = "Ask for fewer at a time, use float32, or take a block of the operator."
            refuse_beyond_memory(least * each, f"The {least:,} vectors that this needs", advice)
            most = max(memory_bytes() // (2 * each), least)
        if self.max_bytes is None:
            return min(max(MEMORY // each, FEWEST_VECTORS, least), most)
        if not isinstance(self.max_bytes, numbers.Real):
            raise FunctransTypeError(f"max_bytes must be a number or None, but is {self.max_bytes!r}.")
        if not self.max_bytes >= least * each:
            raise FunctransValueError(
                f"This needs at least {least} vectors of {each:,} bytes, which is over max_bytes={self.max_bytes:,}.\n"
                f"Raise max_bytes to {least * each:,}, or take a block of the operator."
            )
        return int(min(self.max_bytes / each, most))

    def show(self, **figures: float) -> None:
        """Put the estimate so far on the bar."""
        if self._bar is not None:
            self._bar.set_postfix_str(
                ", ".join(f"{name} {x:.4g}" for name, x in figures.items()), refresh=False
            )

    def images(self, rows: Array) -> Array:
        images = self.multiply(rows)
        self.count += len(rows)
        if self._bar is not None:
            self._bar.update(len(rows))
        return images

    def image(self, vector: Array) -> Array:
        return self.images(vector[None]).reshape(-1)

    def columns(self, start: int, number: int) -> Array:
        """Up to `number` columns of the matrix, from `start` on."""
        return self.images(
            self._library.eye(min(number, self.size - start), self.size, start, dtype=self.dtype)
        ).T

    def dense(self, step: int = 64) -> Array:
        """The whole matrix, `step` columns at a time, so that one pass over the data serves them all."""
        matrix = self.empty(self.size)
        with self.progress("dense", self.size):
            for start in range(0, self.size, step):
                matrix[:, start : start + step] = self.columns(start, step)
        return matrix

    def progress(self, description: str, total: int | None = None) -> AbstractContextManager[object]:
        """A bar for the products: always, never, or by default where tqdm is installed and a person watches."""
        wanted = self.wants_bar
        # tqdm takes a missing stream, or one that cannot say, for a terminal.
        if not (hasattr(sys.stderr, "isatty") if wanted is None else wanted):
            return nullcontext()
        try:
            # Without ipywidgets, tqdm.auto warns in a notebook, and then takes it for a log.
            from tqdm import tqdm
        except ImportError:
            if wanted:
                raise missing_extra("progress=True", "tqdm", "progress") from None
            return nullcontext()
        in_notebook = "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
        delay, disable = 0.0 if wanted else _PATIENCE, False if wanted or in_notebook else None
        bar = tqdm(
            None, description, total, leave=bool(wanted), unit=" products", delay=delay, disable=disable
        )
        self._bar = bar
        return closing(bar)
