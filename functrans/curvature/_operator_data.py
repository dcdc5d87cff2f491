"""The sources whose products are compiled: on no data, on fixed batches, or on a stream."""

import copy
from typing import Any

import numpy as np

from functrans.curvature._operator_kernel import Kernel, Point, not_finite
from functrans.curvature._operator_layout import Array, Layout
from functrans.curvature._operator_sources import Source
from functrans.data._batch import Numbered
from functrans.data._dataset import DEFAULT_CACHE_BYTES, Dataset
from functrans.data._mean import refuse_executor
from functrans.data._runners import is_dask, is_remote, runner_for
from functrans.data._stream import Stream, draw
from functrans.errors import FunctransValueError


def _flat_params(layout: Layout, params: Any) -> Array:
    """A copy, so that later changes to the user's parameters do not reach the operator."""
    vector = layout.flat(params, "params")
    if not np.isfinite(vector).all():
        first = next(i for i, leaf in enumerate(layout.split(vector)) if not np.isfinite(leaf).all())
        raise FunctransValueError(
            f"{layout.path(first, 'params')} is not finite: it holds a NaN or an infinity.\n"
            "Use parameters from before the training diverged."
        )
    return vector


class _Compiled:
    """What the sources share. Those that `at` makes share the kernel, and so its compiled code, and the data."""

    is_stream = False

    def __init__(self, kernel: Kernel, params: Any, room: int, local: list[Numbered]) -> None:
        self.name, self._kernel, self._room, self._local = kernel.name, kernel, room, local
        self._point = self._prepare(params)

    def _prepare(self, params: Any) -> Point:
        """Linearize the batches that are held here. Doing so now fixes the values that the loss captures."""
        point = Point(_flat_params(self._kernel.layout, params), self._room)
        for key, batch, _ in self._local:
            if not point.room:
                break
            linearized = self._kernel.linearize(point.params, batch)
            point.keep(key, linearized)
            # Most batches are like the first, so there is no need to fill the memory to find out.
            if len(point.kept) == 1 and linearized.size * (len(self._local) - 1) > point.room:
                point.give_up()
        return point

    def at(self, params: Any) -> Source:
        moved = copy.copy(self)
        moved._point = self._prepare(params)
        return moved

    def multiply(self, rows: Array) -> Array:
        raise NotImplementedError


class _WithoutData(_Compiled):
    def multiply(self, rows: Array) -> Array:
        return self._kernel((self._point, rows), None, None, 0)


class _OnStream(_Compiled):
    is_stream = True

    def __init__(self, kernel: Kernel, params: Any, stream: Stream) -> None:
        super().__init__(kernel, params, 0, [])
        self._stream = stream

    def multiply(self, rows: Array) -> Array:
        batch = draw(self._stream)
        return self._kernel((self._point, rows), batch, self._stream.drawn - 1, None)


class _OnBatches(_Compiled):
    def __init__(
        self, kernel: Kernel, params: Any, data: Any, executor: Any, cache_bytes: int | None
    ) -> None:
        dataset = Dataset(data)
        if cache_bytes is None:
            # Data that is read on demand may be too large for the memory, so only a request keeps any of it.
            cache_bytes = DEFAULT_CACHE_BYTES if dataset.is_in_memory else 0
        is_here = not is_remote(executor)
        if not is_dask(executor):
            dataset.freeze(cache_bytes)
        super().__init__(kernel, params, cache_bytes - dataset.held_bytes, (is_here and dataset.held) or [])
        self._runner = runner_for(kernel, dataset, executor)

    def multiply(self, rows: Array) -> Array:
        products: Array = self._runner.mean((self._point, rows))
        if not np.isfinite(products).all():
            raise not_finite(self.name, ": its sum over the batches overflows")
        return products


def compiled_source(kernel: Kernel, params: Any, data: Any, executor: Any, cache_bytes: int | None) -> Source:
    if data is None:
        refuse_executor(executor, "there is no data")
        return _WithoutData(
            kernel,
            params,
            DEFAULT_CACHE_BYTES if cache_bytes is None else cache_bytes,
            [Numbered(0, None, 1)],
        )
    if isinstance(data, Stream):
        refuse_executor(executor, "a stream gives one at a time")
        return _OnStream(kernel, params, data)
    return _OnBatches(kernel, params, data, executor, cache_bytes)
