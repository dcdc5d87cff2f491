"""Running a job over a data set: in this thread, or on a `concurrent.futures` executor."""

import itertools
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeAlias

from functrans.data._batch import Numbered, copied, size_in_bytes
from functrans.data._dataset import Dataset
from functrans.data._sum import Job, Runner, Sum, sum_over
from functrans.data._worker import JOBS, Recent, Shipment, Shipped, dropped
from functrans.errors import FunctransTypeError

Group: TypeAlias = list[Numbered]


def is_dask(executor: Any) -> bool:
    distributed = sys.modules.get("distributed")
    return distributed is not None and isinstance(executor, distributed.Client)


def is_remote(executor: Any) -> bool:
    """Whether tasks may run in another process."""
    if not (executor is None or isinstance(executor, Executor) or is_dask(executor)):
        raise FunctransTypeError(
            f"executor must be a concurrent.futures.Executor or a Dask Client, but is a {type(executor).__name__}.\n"
            "Pass one such as ThreadPoolExecutor(4), or Client(cluster)."
        )
    return not (executor is None or isinstance(executor, ThreadPoolExecutor))


def runner_for(job: Job, dataset: Dataset, executor: Any) -> Runner:
    if is_dask(executor):
        from functrans.data._dask import OnDask

        return OnDask(job, dataset, executor)
    kind = _OnProcesses if is_remote(executor) else _Here if executor is None else _OnThreads
    return kind(job, dataset, executor)


class _Here(Runner):
    def mean(self, argument: Any) -> Any:
        return sum_over(self._job, argument, self._dataset, stable=self._dataset.held is not None).mean()


def _workers(executor: Executor) -> int:
    # Executors have no public word for this, and a wrong guess only costs speed.
    return int(getattr(executor, "_max_workers", None) or os.cpu_count() or 1)


def _groups(dataset: Dataset, workers: int) -> Iterator[Group]:
    """The batches of each task: an equal share of those that are held, or else one, to bound the memory."""
    if dataset.held is None:
        # A loader may refill its buffer while the task waits.
        return ([item._replace(batch=copied(item.batch))] for item in dataset)
    held = dataset.held
    bounds = sorted({len(held) * i // workers for i in range(workers + 1)})
    return (held[start:stop] for start, stop in itertools.pairwise(bounds))


def _collect(
    groups: Iterable[Group],
    submit: Callable[[Group], Future[Any]],
    resubmit: Callable[[Group], Future[Any]],
    window: int,
) -> Sum:
    """Sum the groups, with at most `window` tasks under way. A task that gives None is submitted again."""
    total = Sum()
    pending: deque[tuple[Group, Future[Any]]] = deque()

    def settle(down_to: int) -> None:
        while len(pending) > down_to:
            group, future = pending.popleft()
            if (part := future.result()) is None:
                pending.append((group, resubmit(group)))
            else:
                total.merge(part)

    try:
        for group in groups:
            pending.append((group, submit(group)))
            settle(window)
        settle(0)
    finally:
        for _, future in pending:
            future.cancel()
    return total


class _OnThreads(Runner):
    _executor: Executor

    def mean(self, argument: Any) -> Any:
        stable, workers = self._dataset.held is not None, _workers(self._executor)

        def submit(group: Group) -> Future[Any]:
            return self._executor.submit(sum_over, self._job, argument, group, stable=stable)

        return _collect(_groups(self._dataset, workers), submit, submit, workers).mean()


# In a worker: for each job, the groups that it has been sent, by their first index.
_RECEIVED: Recent[dict[int, Group]] = Recent(4)


def _task(shipped: Shipped, argument: Any, first: int | None, group: Group | None) -> Sum | None:
    """A group's sum, or None if this worker lacks the job or the group. With `first`, it keeps the group."""
    _RECEIVED.forget(shipped.obsolete)
    if first is not None:
        received = _RECEIVED.get(shipped.token, dict)
        if group is not None and received.setdefault(first, group) is group:
            _RECEIVED.resize(shipped.token, size_in_bytes(list(received.values())))
        group = received.get(first)
    if group is None or not (shipped.payload or shipped.token in JOBS):
        return None
    return sum_over(shipped.job(), argument, group, stable=first is not None)


class _OnProcesses(Runner):
    """An executor cannot be told which worker to use, so a task goes without its data unless one asks for it."""

    _executor: Executor

    def __init__(self, job: Job, dataset: Dataset, executor: Executor) -> None:
        super().__init__(job, dataset, executor)
        self._shipment, self._is_first = Shipment(job), True

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Only version 1 pickles hold a runner, with its job packed."""
        _OnProcesses.__init__(self, state["_shipped"].job(), state["_dataset"], state["_executor"])

    def mean(self, argument: Any) -> Any:
        stable, workers = self._dataset.held is not None, _workers(self._executor)
        self._is_first |= self._shipment.renew()
        shipped = self._shipment.shipped
        name_only = Shipped(shipped.token, b"", obsolete=dropped())

        def light(group: Group) -> Future[Any]:
            where = (group[0].number, None) if stable else (None, group)
            return self._executor.submit(_task, name_only, argument, *where)

        def full(group: Group) -> Future[Any]:
            return self._executor.submit(_task, shipped, argument, group[0].number if stable else None, group)

        submit, self._is_first = full if self._is_first and stable else light, False
        return _collect(_groups(self._dataset, workers), submit, full, workers).mean()
