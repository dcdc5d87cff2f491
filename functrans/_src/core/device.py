"""Arrays on a GPU, which are CuPy's. Nothing here loads CuPy before an array has to be uploaded."""

import functools
import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import ParamSpec, TypeVar

import numpy as np

from functrans._src.core.constants import snapshot
from functrans._src.core.interpreter import Tracer, enclosing
from functrans._src.ir import ArrayType, Concrete
from functrans._src.usercode import CUPY, package_name, user_line
from functrans.errors import DeviceError, FunctransMemoryError, FunctransTypeError

P = ParamSpec("P")
R = TypeVar("R")
V = TypeVar("V")

AFTER_FORK = (
    "This process was forked from one that had used the GPU, and CUDA does not survive a fork.\n"
    'Start processes with multiprocessing.get_context("spawn"), or use threads.'
)


def is_on_device(x: object) -> bool:
    return issubclass(type(x), getattr(sys.modules.get("cupy"), "ndarray", ()))


def cupy() -> ModuleType:
    return importlib.import_module("cupy")


def explaining_failures(function: Callable[P, R]) -> Callable[P, R]:
    """Give CuPy's errors their cause and their fix."""

    @functools.wraps(function)
    def explained(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except (MemoryError, RuntimeError) as error:
            if package_name(type(error).__module__) not in CUPY:
                raise
            text = str(error).lower().replace("_", " ")
            if "out of memory" in text:
                raise FunctransMemoryError(
                    f"The GPU has too little memory: {error}\nUse smaller batches, float32 or recompute_grad, drop "
                    'CuPy arrays that you no longer need, or use backend="native".'
                ) from error
            if "initialization error" in text:
                raise DeviceError(AFTER_FORK) from error
            raise DeviceError(
                f"The GPU cannot be used: {error}\nCheck that `nvidia-smi` shows a device, with a driver for CuPy's "
                'version of CUDA, and that CUDA_VISIBLE_DEVICES does not hide it. Or use backend="native".'
            ) from error

    return explained


@explaining_failures
def on_host(x: V) -> V:
    return x.get()[()] if is_on_device(x) else x  # type: ignore[attr-defined]


@explaining_failures
def on_device(x: Concrete) -> Concrete:
    """In C order. An array that is there already, in that order, is not copied."""
    return cupy().asarray(x if is_on_device(x) else np.asarray(x), order="C")  # type: ignore[no-any-return]


def fetched(x: Concrete) -> Concrete:
    """A CuPy array that a traced function uses as a constant. Each use of an unchanged one gives the same array."""
    if not any(interpreter.name == "jit" for interpreter in enclosing()):
        raise FunctransTypeError(
            f"A CuPy array can be used only inside jit (at {user_line()}).\n"
            "Put jit outermost, as in jit(grad(f)), or bring the array to the host with `array.get()`."
        )
    host = on_host(x)
    return snapshot(host, (x.data.ptr, x.shape, x.strides)) if host.ndim else host  # type: ignore[attr-defined]


def words(x: Concrete) -> Concrete:
    """The bits of a CuPy array, as a flat one of unsigned integers."""
    return on_device(x).reshape(-1).view(f"u{min(x.dtype.itemsize, 8)}")


class Unfetched(Tracer):
    """A CuPy argument while it is traced. It comes to the host only if Python asks for a value."""

    __slots__ = ("_array",)

    def __init__(self, array: Concrete) -> None:
        self.type, self._array = ArrayType(array.shape, array.dtype), array

    def peek(self) -> Concrete:
        self._array = on_host(self._array)
        return self._array
