"""What a worker process keeps between tasks, so that it receives data once and compiles once."""

import importlib
import importlib.util
import pickle
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

from functrans.data._sum import Job
from functrans.errors import FunctransTypeError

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

    def job(self) -> Job:
        return JOBS.get(self.token, lambda: pickle.loads(self.payload))


def ship(job: Job) -> Shipped:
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
