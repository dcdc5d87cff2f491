"""All that an estimator sees of a matrix: its products, which are counted and shown on a progress bar."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from functrans.curvature._vectors import Array
from functrans.errors import missing_extra

# A run that ends sooner than this many seconds shows no bar unless one was asked for.
_PATIENCE = 2.0


@dataclass
class Products:
    """One estimator's use of a symmetric matrix.

    The matrix supplies only `multiply`, which takes k vectors as the rows of an array, leaves them as they are,
    and returns their products as a new finite (k, size) array of `dtype`, with a relative rounding of `eps`.
    """

    multiply: Callable[[Array], Array]
    size: int
    dtype: np.dtype[np.floating[Any]]
    eps: float
    wants_bar: bool | None = False
    count: int = 0
    _update_bar: Callable[[int], object] | None = None

    def images(self, rows: Array) -> Array:
        images = self.multiply(rows)
        self.count += len(rows)
        if self._update_bar:
            self._update_bar(len(rows))
        return images

    def image(self, vector: Array) -> Array:
        return self.images(vector[None]).reshape(-1)

    def columns(self, start: int, number: int) -> Array:
        """Up to `number` columns of the matrix, from `start` on."""
        return self.images(np.eye(min(number, self.size - start), self.size, start, dtype=self.dtype)).T

    def dense(self, step: int = 64) -> Array:
        """The whole matrix, `step` columns at a time, so that one pass over the data serves them all."""
        matrix = np.empty((self.size, self.size), self.dtype)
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
        self._update_bar = bar.update
        return closing(bar)
