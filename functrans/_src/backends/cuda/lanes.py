"""What the Programs that run on one stream share."""

import os
import threading

import cupy

from functrans._src.backends.cuda.libraries import Libraries
from functrans._src.core import BoundedCache
from functrans._src.core.device import AFTER_FORK
from functrans.errors import DeviceError

_PER_THREAD_STREAM = 2  # the one address that means another stream in each thread


class Lane:
    def __init__(self, device: int, stream: cupy.cuda.Stream) -> None:
        self.device, self.stream = device, stream  # holding it keeps its address from being used again
        self.process = os.getpid()
        self.lock = threading.RLock()
        self.libraries = Libraries()
        self.recorder = cupy.cuda.Stream(non_blocking=True)  # the default stream cannot be captured


_LANES: BoundedCache[tuple[int, int, int], Lane] = BoundedCache(32)


def current_lane() -> Lane:
    if any(lane.process != os.getpid() for lane in list(_LANES.values())[:1]):
        raise DeviceError(AFTER_FORK)
    device, stream = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream()
    key = device, stream.ptr, threading.get_ident() if stream.ptr == _PER_THREAD_STREAM else 0
    return _LANES.get(key) or _LANES.remember(key, Lane(device, stream))
