"""The source whose products are compiled: on no data, on fixed batches, or on a stream."""

import copy
import functools
from typing import Self

import numpy as np

from functrans._src.watch.checks import Watch
from functrans._src.watch.reach import watch_ahead
from functrans.curvature._batch_job import BatchJob, Point, not_finite
from functrans.curvature._fields import Function
from functrans.curvature._layout import Tree, TreeLayout
from functrans.curvature._vectors import Array
from functrans.data._batch import Numbered
from functrans.data._dataset import DEFAULT_CACHE_BYTES, Dataset
from functrans.data._mean import refuse_executor
from functrans.data._runners import is_dask, is_remote, runner_for
from functrans.data._splits import refuse_dependence_on_split
from functrans.data._stream import Stream, draw
from functrans.errors import FunctransValueError


def _flat_params(layout: TreeLayout, params: Tree) -> Array:
    """A copy, so that later changes to the user's parameters do not reach the operator."""
    vector = layout.flat(params, "params")
    if not np.isfinite(vector).all():
        first = next(i for i, leaf in enumerate(layout.split(vector)) if not np.isfinite(leaf).all())
        raise FunctransValueError(
            f"{layout.path(first, 'params')} is not finite: it holds a NaN or an infinity.\n"
            "Use parameters from before the training diverged."
        )
    return vector


class CompiledSource:
    """Those that `at` makes share the job, and so its compiled code, and the data.

    `room` is the number of bytes that the batches' linearizations may take.
    """

    def __init__(
        self, job: BatchJob, params: Array, data: Dataset | Stream | None, executor: object, room: int
    ) -> None:
        self.job, self.data, self.executor, self.room = job, data, executor, room
        self.name, self.is_stream, self.point = job.name, isinstance(data, Stream), Point(params, room)
        self._runner = runner_for(job, data, executor) if isinstance(data, Dataset) else None
        self._captured: Watch | None = None

    def linearized(self) -> Self:
        """Linearize the batches that are held here. Doing so now fixes the values that the loss captures."""
        point, local = self.point, [Numbered(0, None, 1)]
        if isinstance(self.data, Dataset):
            local = (not is_remote(self.executor) and self.data.held) or []
        for key, batch, _ in local:
            if not point.room:
                break
            linearized = self.job.linearize(point.params, batch)
            point.keep(key, linearized)
            # Most batches are like the first, so there is no need to fill the memory to find out.
            if len(point.kept) == 1 and linearized.size * (len(local) - 1) > point.room:
                point.give_up()
        is_fixed = bool(local) and len(point.kept) == len(local)
        self._captured = None if is_fixed else watch_ahead(self.job)
        self._is_new = True
        return self

    def at(self, params: Tree) -> Self:
        moved = copy.copy(self)
        moved.point = Point(_flat_params(self.job.layout, params), self.room)
        return moved.linearized()

    def multiply(self, rows: Array) -> Array:
        if self._captured is not None and not self._captured.unchanged():
            raise FunctransValueError(
                f"`{self._captured.changed()}`, which the loss captures, has changed since this operator was made, so "
                "its products would not agree with earlier ones.\nMake it again, or call H.at(params)."
            )
        products = self._multiply(rows)
        if self._captured is not None and self._is_new:  # the first call may have filled a cache
            self._captured, self._is_new = watch_ahead(self.job), False
        return products

    def _multiply(self, rows: Array) -> Array:
        if isinstance(self.data, Stream):
            batch = draw(self.data)
            return self.job((self.point, rows), batch, self.data.drawn - 1, None)
        if self._runner is None:
            return self.job((self.point, rows), None, None, 0)
        products: Array = self._runner.mean((self.point, rows))
        if not np.isfinite(products).all():
            raise not_finite(self.name, ": its sum over the batches overflows")
        return products


def compiled_source(
    job: BatchJob, params: Tree, data: object, executor: object, cache_bytes: int | None
) -> CompiledSource:
    room = DEFAULT_CACHE_BYTES if cache_bytes is None else cache_bytes
    if data is None:
        refuse_executor(executor, "there is no data")
    elif isinstance(data, Stream):
        refuse_executor(executor, "a stream gives one at a time")
        room = 0
    else:
        data = Dataset(data)
        if cache_bytes is None and not data.is_in_memory:
            # Data that is read on demand may be too large for the memory, so only a request keeps any of it.
            room = 0
        if not is_dask(executor):
            data.freeze(room)
            data.fix()
        room -= data.held_bytes
    flat = _flat_params(job.layout, params)
    if isinstance(data, Dataset) and job.kind != "empirical_fisher":
        loss = job.functions[0] if job.kind == "hessian" else _composed(*job.functions)
        refuse_dependence_on_split(loss, job.layout.tree(flat), data)
    return CompiledSource(job, flat, data, executor, room).linearized()


def _composed(model: Function, loss: Function) -> Function:
    return functools.wraps(loss)(lambda params, batch: loss(model(params, batch), batch))
