"""What a worker process keeps between tasks, so that it receives data once and compiles once."""

import importlib
import importlib.util
import pickle
import threading
import uuid
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from functrans._src.watch.reach import watch_ahead
from functrans.data._dataset import DEFAULT_CACHE_BYTES
from functrans.data._sum import Job
from functrans.errors import FunctransTypeError, FunctransValueError

T = TypeVar("T")

# The tokens of the last things that this process has sent to workers and then dropped.
_DROPPED: list[str] = []
_MOST_DROPPED = 32


class Recent(Generic[T]):
    """The values that were used last: at most `capacity`, which hold at most `room` bytes unless one alone does."""

    def __init__(self, capacity: int, room: int = 2 * DEFAULT_CACHE_BYTES) -> None:
        self._capacity, self._room = capacity, room
        self._values: OrderedDict[str, T] = OrderedDict()
        self._sizes: dict[str, int] = {}
        self._lock = threading.Lock()

    def get(self, token: str, make: Callable[[], T]) -> T:
        with self._lock:
            if token not in self._values:
                self._values[token], self._sizes[token] = make(), 0
                self._evict()
            self._values.move_to_end(token)
            return self._values[token]

    def resize(self, token: str, size: int) -> None:
        """Say how many bytes a value holds now."""
        with self._lock:
            if token in self._values:
                self._sizes[token] = size
                self._evict()

    def forget(self, tokens: Iterable[str]) -> None:
        with self._lock:
            for token in self._sizes.keys() & tokens:
                del self._values[token], self._sizes[token]

    def _evict(self) -> None:
        while len(self._values) > (self._capacity if sum(self._sizes.values()) <= self._room else 1):
            del self._sizes[self._values.popitem(last=False)[0]]

    def __contains__(self, token: str) -> bool:
        return token in self._values


def report_when_dropped(owner: object, token: str) -> None:
    """A finalizer may run while an executor holds its lock, so the news travels with later tasks."""
    weakref.finalize(owner, _DROPPED.append, token)


def dropped() -> list[str]:
    del _DROPPED[:-_MOST_DROPPED]
    return _DROPPED[:]


JOBS: Recent[Job] = Recent(16)


class Shipped(NamedTuple):
    """A pickled job, with a name that is the same in every process."""

    token: str
    payload: bytes
    captured: dict[str, object] | None = None  # a summary of what it reads in the process that sent it
    obsolete: Sequence[str] = ()  # the tokens of jobs that its sender has dropped

    def job(self) -> Job:
        JOBS.forget(self.obsolete)
        job = JOBS.get(self.token, self._opened)
        if self.payload:
            JOBS.resize(self.token, len(self.payload))
        return job

    def _opened(self) -> Job:
        """A function that is sent by name reads this process's globals."""
        job: Job = pickle.loads(self.payload)
        here = watch_ahead(job).summary()
        for name, value in (self.captured or {}).items():
            if here.get(name, value) != value:
                raise FunctransValueError(
                    f"The function reads `{name}`, which has another value in the executor's workers.\n"
                    "Put it in the parameters or the batches, or bind it with functools.partial."
                )
        return job


class Shipment:
    """A job for other processes, which is packed again when something that it captures has changed."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._pack()

    def _pack(self) -> None:
        self._watch = watch_ahead(self._job)
        self.shipped = _ship(self._job)._replace(captured=self._watch.summary(), obsolete=dropped())
        report_when_dropped(self._watch, self.shipped.token)

    def renew(self) -> bool:
        """Whether it had to be."""
        if is_outdated := not self._watch.unchanged():
            self._pack()
        return is_outdated


def _ship(job: Job) -> Shipped:
    # cloudpickle, which comes with Dask, also takes lambdas and functions that were defined in a notebook.
    pickler = importlib.import_module("cloudpickle") if importlib.util.find_spec("cloudpickle") else pickle
    try:
        return Shipped(uuid.uuid4().hex, pickler.dumps(job))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise FunctransTypeError(
            f"The function cannot be sent to the executor's workers: {error}\n"
            "Define it at the top level of a module, or use a ThreadPoolExecutor. With cloudpickle installed, "
            "lambdas and nested functions can be sent too."
        ) from error
