"""Running a job on a Dask cluster. Batches stay on the workers, and tasks go to where they are."""

import contextlib
import dataclasses
import itertools
import operator
import threading
from collections import defaultdict
from concurrent.futures import CancelledError
from typing import Any

import distributed
from dask.delayed import delayed

from functrans import tree
from functrans.data._batch import (
    checksum,
    copied,
    is_future,
    is_lazy,
    loaded,
    size_in_bytes,
    weight_of,
)
from functrans.data._dataset import Dataset, empty_error
from functrans.data._sum import Job, Runner, Sum
from functrans.data._worker import Shipment
from functrans.errors import FunctransValueError

_ATTEMPTS = 5
# A task needs all its batches in memory at once; the others may be spilled to disk.
_BATCHES_PER_TASK = 32
# Anything larger goes to the workers as data, and not inside a task, which the scheduler would keep.
_INLINE_BYTES = 2**20
_LOSSES = (CancelledError, distributed.KilledWorker)


class _Parcel:
    """Keeps Dask from looking inside a value, and tells it how much there is to move."""

    def __init__(self, value: Any, size: int | None = None) -> None:
        self.value, self.size = value, size_in_bytes(value) if size is None else size

    def __sizeof__(self) -> int:
        return self.size


@dataclasses.dataclass
class _Placed:
    future: Any
    checksum: int | None = None  # of a batch that was sent from here


def _assemble(structure: _Parcel, *leaves: Any) -> _Parcel:
    return _Parcel(loaded(tree.unflatten(structure.value, leaves)))


def _arrived(batch: Any) -> None:
    """A task that ends once the batch is on a worker, and fails as the batch's own task did."""


def _task(shipped: _Parcel, argument: _Parcel, labels: _Parcel, *batches: Any) -> _Parcel:
    job, total = shipped.value.job(), Sum()
    names, weigh = labels.value
    for (index, key), given in zip(names, batches, strict=True):
        batch = given.value if isinstance(given, _Parcel) else loaded(given)
        if weight := weight_of(batch, index, weigh):
            total.add(index, job(argument.value, batch, index, key), weight)
    return _Parcel(total, argument.size)


class OnDask(Runner):
    def __init__(self, job: Job, dataset: Dataset, client: Any) -> None:
        if client.asynchronous:
            raise FunctransValueError(
                "executor= needs a blocking Client.\nMake it without asynchronous=True."
            )
        super().__init__(job, dataset, client)
        self._shipment, self._client = Shipment(job), client
        self._workers: set[str] = set()  # among which the batches were shared
        self._sent_job: Any = None
        self._placed: dict[int, _Placed] = {}
        self._lock = threading.Lock()
        self._is_lazy = any(map(is_lazy, tree.leaves(getattr(dataset.source, "arrays", dataset.source))))
        dataset.freeze(0)
        with contextlib.suppress(*_LOSSES):  # the first use tries again
            self._place()

    def mean(self, argument: Any) -> Any:
        for remaining in reversed(range(_ATTEMPTS)):
            try:
                with self._lock:
                    if self._shipment.renew():
                        self._sent_job = None
                    homes = self._place()
                total = self._sum(_Parcel(argument), homes)
                break
            except _LOSSES:
                if not remaining:
                    raise
        if not total.weight:
            raise empty_error()
        return total.mean()

    def _threads(self) -> dict[str, int]:
        """The number of threads of each worker, once there is one."""
        while not (threads := self._client.nthreads()):
            self._client.submit(_arrived, None, pure=False).result()  # only a task wakes an adaptive cluster
        return dict(sorted(threads.items()))

    def _send(self, parcel: _Parcel, worker: str | None = None) -> Any:
        try:
            return self._client.scatter(parcel, None if worker is None else [worker], hash=False, timeout=2)
        except (OSError, KeyError) as error:  # a closed connection, or no such worker any more
            raise CancelledError("a worker was lost while data was on its way to it") from error

    def _place(self) -> dict[int, str]:
        """Send whatever the cluster lacks, and tell which worker has each batch."""
        for _ in range(_ATTEMPTS):
            futures = [self._sent_job, *[placed.future for placed in self._placed.values()]]
            alive = [future for future in futures if future is not None and not future.cancelled()]
            holders = self._client.who_has(alive) if alive else {}
            homes = {i: min(holders.get(p.future.key) or [""]) for i, p in self._placed.items()}
            lost = {index for index, home in homes.items() if not home}
            workers, has_job = (
                list(self._threads()),
                self._sent_job is not None and holders.get(self._sent_job.key),
            )
            if not self._is_lazy and not self._workers.issuperset(workers):  # newcomers get their share
                self._placed, self._workers, homes, lost = {}, set(workers), {}, set()
            if homes and not lost and has_job:
                return homes
            if not has_job:
                self._sent_job = self._send(
                    _Parcel(self._shipment.shipped, len(self._shipment.shipped.payload))
                )
            if self._is_lazy and (lost or not homes):
                self._compute_batches(lost)
            elif lost or not homes:
                self._send_batches(lost, workers)
        raise CancelledError("the cluster keeps losing the batches that it is sent")

    def _send_batches(self, lost: set[int], workers: list[str]) -> None:
        source = self._dataset.source
        # Neighbours on one worker are summed there. Without a count, they go out in short runs.
        run = 2 if lost else -(-operator.length_hint(source) // len(workers)) or 2
        placed = {}
        for index, batch, _ in self._dataset:
            known, digest = self._placed.get(index), checksum(batch)
            # A loader that shuffles gives other batches this time, which then all go out again.
            if known is None or index in lost or known.checksum != digest:
                worker = workers[index // max(run, 1) % len(workers)]
                known = _Placed(self._send(_Parcel(copied(batch)), worker), digest)
            placed[index] = known
        self._placed = placed

    def _compute_batches(self, lost: set[int]) -> None:
        """Have the workers make the batches from Dask arrays, delayed values and futures."""
        recipes = {}
        for index, batch in enumerate(self._dataset.source):
            if index in self._placed and index not in lost:
                continue
            leaves, structure = tree.flatten(batch)
            if any(is_future(leaf) and leaf.status == "cancelled" for leaf in leaves):
                raise _gone(index)
            if is_future(batch):
                self._placed[index] = _Placed(batch)
            elif index not in self._placed:
                recipes[index] = delayed(_assemble, pure=False)(_Parcel(structure, 0), *copied(leaves))
        for index, future in zip(recipes, self._client.compute(list(recipes.values())), strict=True):
            self._placed[index] = _Placed(future)
        # The scheduler computes a lost batch again by itself, unless it came from scattered data.
        arrivals = {i: self._client.submit(_arrived, p.future, pure=False) for i, p in self._placed.items()}
        for index, arrival in arrivals.items():
            try:
                arrival.result()
            except CancelledError:
                raise _gone(index) from None

    def _sum(self, argument: _Parcel, homes: dict[int, str]) -> Sum:
        threads, placed = self._threads(), self._placed
        shares: dict[str, list[int]] = defaultdict(list)
        for index, home in sorted(homes.items()):
            shares[home].append(index)
        sent = argument if argument.size <= _INLINE_BYTES else self._send(argument)
        tasks = []
        for home, share in shares.items():
            count = max(threads.get(home, 1), -(-len(share) // _BATCHES_PER_TASK))
            bounds = sorted({len(share) * i // count for i in range(count + 1)})
            for start, stop in itertools.pairwise(bounds):
                futures = [placed[index].future for index in share[start:stop]]
                names = [(i, f.key) for i, f in zip(share[start:stop], futures, strict=True)]
                labels = _Parcel((names, self._dataset.weigh), 0)
                # Other workers are allowed, or the task would wait for ever for one that has gone.
                options = {"pure": False, "workers": [home], "allow_other_workers": True}
                tasks.append(self._client.submit(_task, self._sent_job, sent, labels, *futures, **options))
        total = Sum()
        for part in self._client.gather(tasks):
            total.merge(part.value)
        return total


def _gone(index: int) -> FunctransValueError:
    return FunctransValueError(
        f"The future of batch {index} was cancelled or lost with its worker, and cannot be made again.\n"
        "Give the arrays themselves, Dask arrays, or futures from client.submit, which all survive a loss."
    )
