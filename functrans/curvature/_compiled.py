"""The source whose products are compiled: on no data, on fixed batches, or on a stream."""

import copy
import functools
from collections.abc import Sequence
from typing import Self

import numpy as np

from functrans._src.array.promotion import asarray
from functrans._src.core.device import explaining_failures, on_host
from functrans._src.rewrites.masks import omit, pick, spread
from functrans._src.tree.selectors import Flag
from functrans._src.tree.structure import match
from functrans._src.watch.checks import Watch
from functrans._src.watch.reach import watch_ahead
from functrans.curvature._batch_job import BatchJob, Point, not_finite, rebuilder
from functrans.curvature._by_example import curvature_by_example
from functrans.curvature._fields import Function, model_and_loss, product
from functrans.curvature._layout import Tree, TreeLayout
from functrans.curvature._sources import Source
from functrans.curvature._vectors import Array, is_finite, placed
from functrans.data._batch import Numbered, length
from functrans.data._batches import weighted
from functrans.data._dataset import DEFAULT_CACHE_BYTES, Dataset
from functrans.data._mean import mean_over, refuse_executor
from functrans.data._runners import is_dask, is_remote, runner_for
from functrans.data._splits import refuse_dependence_on_split
from functrans.data._stream import Stream, draw
from functrans.errors import FunctransValueError

# With no linearizations to keep, all of it goes to the data, which then need not cross the bus for each product.
_DEVICE_CACHE_BYTES = 2**31


@explaining_failures
def flat_params(layout: TreeLayout, params: Tree, wants_device: bool = False) -> Array:
    """A copy, so that later changes to the user's parameters do not reach the operator."""
    vector = layout.flat(params, "params")
    if not is_finite(vector):
        first = next(i for i, leaf in enumerate(layout.split(vector)) if not np.isfinite(leaf).all())
        raise FunctransValueError(
            f"{layout.path(first, 'params')} is not finite: it holds a NaN or an infinity.\n"
            "Use parameters from before the training diverged."
        )
    return placed(vector, wants_device)


def changed_error(captured: Watch) -> FunctransValueError:
    return FunctransValueError(
        f"`{captured.changed()}`, which the loss captures, has changed since this operator was made, so its "
        "products would not agree with earlier ones.\nMake it again, or call H.at(params)."
    )


class CompiledSource(Source):
    """Those that `at` makes share the job, and so its compiled code, and the data.

    `room` is the number of bytes that the batches' linearizations may take.
    """

    def __init__(
        self, job: BatchJob, params: Array, data: Dataset | Stream | None, executor: object, room: int
    ) -> None:
        self.job, self.data, self.executor, self.room = job, data, executor, room
        self.name, self.is_stream, self.backend = job.name, isinstance(data, Stream), job.backend
        self.point = Point(placed(params, self.is_on_device), room)
        if isinstance(data, Dataset) and self.is_on_device:
            data = data.uploaded
        self._runner = runner_for(job, data, executor) if isinstance(data, Dataset) else None
        self._held = (data.held or []) if isinstance(data, Dataset) else []
        self._captured: Watch | None = None
        self.cache_bytes: int | None = None

    def linearized(self) -> Self:
        """Linearize the batches that are held here. Doing so now fixes the values that the loss captures."""
        point, local = self.point, [Numbered(0, None, 1)]
        if isinstance(self.data, Dataset):
            local = (not is_remote(self.executor) and self.data.held) or []
        for key, batch, _ in local:
            if not point.room:
                break
            size, pays = self.job.cost(point.params, batch)
            # Most batches are like the first, so there is no need to fill the memory to find out.
            if not pays or size * max(len(local) - 1, 1) > point.room:
                point.give_up()
            else:
                point.keep(key, self.job.linearize(point.params, batch))
        self._is_fixed = bool(local) and len(point.kept) == len(local)
        self._captured = watch_ahead(self.job)
        self._is_new = True
        return self

    def at(self, params: Tree, data: object) -> Source:
        if data is not None:
            if self.data is None:
                raise FunctransValueError("This operator was made without data, so its loss takes none.")
            return compiled_source(self.job, params, data, self.executor, self.cache_bytes)
        moved = copy.copy(self)
        moved.point = Point(flat_params(self.job.layout, params, self.is_on_device), self.room)
        return moved.linearized()

    def block(self, layout: TreeLayout, flags: Sequence[Flag]) -> Source:
        """Only the leaves that it touches are differentiated."""
        job, touched = self.job, [np.asarray(flag.any()) for flag in flags]
        source = self
        if not all(touched):
            varied = tuple(map(bool, spread(touched, job.varied)))
            smaller = BatchJob(job.kind, job.functions, job.layout, varied, job.is_thrifty, job.backend)
            self.refuse_changes(even_if_fixed=True)
            source = CompiledSource(
                smaller, self.point.params, self.data, self.executor, self.room
            ).linearized()
            source.cache_bytes = self.cache_bytes
        kept = [flag for flag in flags if flag.any()]
        return (
            Source.block(source, layout.block(touched), kept) if any(flag.ndim for flag in kept) else source
        )

    def product_at(self, params: Tree, vector: Tree) -> Tree:
        job = self.job
        if self.is_stream:
            return super().product_at(params, vector)

        def on_batch(argument: tuple[list[Tree], Tree], batch: Tree) -> Tree:
            leaves, v = argument
            rebuild = rebuilder(job.layout, job.varied, omit(leaves, job.varied))
            return job.vectors.joined(
                product(
                    job.kind, job.functions, rebuild, pick(leaves, job.varied), job.vectors.split(v), batch
                )
            )

        given = match(job.layout.structure, params, "params", "the operator's")
        leaves = [asarray(leaf).astype(dtype) for leaf, dtype in zip(given, job.layout.dtypes, strict=True)]
        if not isinstance(self.data, Dataset):
            return on_batch((leaves, vector), None)
        batches = (
            self.data.batches if self.data.weigh else weighted(self.data.batches, _length)
        )  # probed already
        return mean_over(on_batch, batches, executor=self.executor)((leaves, vector))

    def diagonal(self) -> Array:
        job = self.job
        if job.kind == "hessian" or not isinstance(self.data, Dataset):
            return super().diagonal()
        self.refuse_changes(even_if_fixed=True)
        model, loss = model_and_loss(job.kind, job.functions)
        found = curvature_by_example(
            model, loss, job.layout, on_host(self.point.params), job.varied, self.data, with_layers=False
        )
        return job.vectors.joined(found)

    def refuse_changes(self, *, even_if_fixed: bool = False) -> None:
        if (
            self._captured is not None
            and (even_if_fixed or not self._is_fixed)
            and not self._captured.unchanged()
        ):
            raise changed_error(self._captured)

    def multiply(self, rows: Array) -> Array:
        self.refuse_changes()
        products = self._multiply(rows)
        if (
            self._captured is not None and not self._is_fixed and self._is_new
        ):  # the first call may have filled a cache
            self._captured, self._is_new = watch_ahead(self.job), False
        return products

    def _multiply(self, rows: Array) -> Array:
        if isinstance(self.data, Stream):
            batch = draw(self.data, fetch=not self.is_on_device)
            return self.job((self.point, rows), batch, self.data.drawn - 1, None)
        if self._runner is None:
            return self.job((self.point, rows), None, None, 0)
        if self.executor is None and len(held := self._held) == 1:
            return self.job((self.point, rows), held[0].batch, held[0].number, held[0].number)
        products: Array = self._runner.mean((self.point, rows))
        if not is_finite(products):
            raise not_finite(self.name, ": its sum over the batches overflows")
        return products


def compiled_source(
    job: BatchJob, params: Tree, data: object, executor: object, cache_bytes: int | None
) -> CompiledSource:
    if job.is_on_device and executor is not None:
        raise FunctransValueError(
            "An executor shares out the batches among CPUs, but this operator's products run on one GPU.\n"
            'Leave executor out, or use backend="native".'
        )
    default = _DEVICE_CACHE_BYTES if job.is_on_device else DEFAULT_CACHE_BYTES
    room = default if cache_bytes is None else cache_bytes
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
    flat = flat_params(job.layout, params)
    if isinstance(data, Dataset) and job.kind == "hessian":
        refuse_dependence_on_split(job.functions[0], job.layout.tree(flat), data)
    elif isinstance(data, Dataset) and job.kind == "gauss_newton":
        refuse_split_model(job.functions[0], job.functions[1], job.layout.tree(flat), data)
    source = CompiledSource(job, flat, data, executor, 0 if job.is_on_device else room)
    source.cache_bytes = cache_bytes
    del flat
    return source.linearized()


def _length(batch: Tree) -> int:
    return length(batch, "a batch")


def refuse_split_model(model: Function, loss: Function, params: Tree, data: Dataset) -> None:
    whole = functools.wraps(loss)(lambda params, batch: loss(model(params, batch), batch))
    refuse_dependence_on_split(whole, params, data)
