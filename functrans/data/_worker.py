"""What a worker process keeps between tasks, so that it receives data once and compiles once."""

import importlib
import importlib.util
import pickle
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

from functrans._src.watch.reach import watch_ahead
from functrans.data._sum import Job
from functrans.errors import FunctransTypeError, FunctransValueError

T = TypeVar("T")


class Recent(Generic[T]):
    """The values that were used last. A worker is not told when one is no longer wanted."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: OrderedDict[Hashable, T] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._values:
                self._values[key] = make()
            self._values.move_to_end(key)
            if len(self._values) > self._capacity:
                self._values.popitem(last=False)
            return self._values[key]

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values


JOBS: Recent[Job] = Recent(16)


class Shipped(NamedTuple):
    """A pickled job, with a name that is the same in every process."""

    token: str
    payload: bytes
    captured: dict[str, object] | None = None  # a summary of what it reads in the process that sent it

    def job(self) -> Job:
        return JOBS.get(self.token, self._opened)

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
        self.shipped = _ship(self._job)._replace(captured=self._watch.summary())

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
