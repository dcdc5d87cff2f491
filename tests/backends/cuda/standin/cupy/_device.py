"""Streams, graphs and memory."""

import ctypes
import itertools
import mmap
import os
import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable

_MAX_PENDING = 1000
_ALIGNMENT = 512
_LIBC = ctypes.CDLL(None)
_LOCK = threading.RLock()
_owner: list[int] = []  # the process that first used the device
# The bytes that have gone "H2D" and "D2H", and the numbers of "kernels", "graphs" and "captures" from Python.
STATISTICS: Counter[str] = Counter()
MEMORY_BYTES = 2**32  # the largest allocation


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class CUDADriverError(RuntimeError):
    pass


def initialise() -> None:
    """As on a GPU, an empty CUDA_VISIBLE_DEVICES hides the device, and a forked child has lost it."""
    if not _owner:
        if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
            raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
        _owner.append(os.getpid())
    if _owner[0] != os.getpid():
        raise CUDARuntimeError("cudaErrorInitializationError: initialization error")


class Graph:
    """Work that was recorded with its addresses and numbers. It keeps no array alive."""

    def __init__(self, work: list[Callable[[], None]]) -> None:
        self._work = work

    def launch(self, stream: "Stream | None" = None) -> None:
        stream = stream or get_current_stream()
        stream.refuse_in_capture()
        STATISTICS["graphs"] += 1
        for work in self._work:
            stream.submit(work)


class _Current(threading.local):
    def __init__(self) -> None:
        self.streams: list[Stream] = []


_CURRENT = _Current()
_NUMBERS = itertools.count(0, 16)
_BLOCKING: deque[Callable[[], None]] = deque()
STREAMS: weakref.WeakValueDictionary[int, "Stream"] = weakref.WeakValueDictionary()


class Stream:
    """Work runs as late as it may. Blocking streams are ordered with the default one, so they share its queue."""

    null: "Stream"

    def __init__(self, *, non_blocking: bool = False) -> None:
        self.ptr = next(_NUMBERS)
        self.pending = deque() if non_blocking else _BLOCKING
        self._recorded: list[Callable[[], None]] | None = None
        self._is_invalidated = False
        STREAMS[self.ptr] = self

    def __enter__(self) -> "Stream":
        _CURRENT.streams.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _CURRENT.streams.pop()

    def submit(self, work: Callable[[], None]) -> None:
        initialise()
        if self._recorded is not None:
            self._recorded.append(work)
            return
        self.pending.append(work)
        if len(self.pending) > _MAX_PENDING:
            self.synchronize()

    def synchronize(self) -> None:
        initialise()
        self.refuse_in_capture()
        with _LOCK:
            while self.pending:
                self.pending.popleft()()

    def is_capturing(self) -> bool:
        return self._recorded is not None

    def refuse_in_capture(self) -> None:
        if self.is_capturing():
            self._is_invalidated = True
            raise CUDARuntimeError(
                "cudaErrorStreamCaptureUnsupported: operation not permitted when stream is capturing"
            )

    def begin_capture(self) -> None:
        if not self.ptr:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        if self.is_capturing():
            raise CUDARuntimeError(
                "cudaErrorIllegalState: the operation cannot be performed in the present state"
            )
        self._recorded, self._is_invalidated = [], False

    def end_capture(self) -> Graph:
        recorded, self._recorded = self._recorded, None
        if recorded is None:
            raise CUDARuntimeError(
                "cudaErrorIllegalState: the operation cannot be performed in the present state"
            )
        if self._is_invalidated:
            raise CUDARuntimeError(
                "cudaErrorStreamCaptureInvalidated: operation failed due to a previous error during capture"
            )
        STATISTICS["captures"] += 1
        return Graph(recorded)


Stream.null = Stream()


def get_current_stream() -> Stream:
    initialise()
    return _CURRENT.streams[-1] if _CURRENT.streams else Stream.null


class Device:
    id = 0
    compute_capability = "90"

    def __init__(self) -> None:
        initialise()


class Pages:
    """Bytes of 0xFF, which are NaN as floats, between two pages that fault."""

    def __init__(self, size: int) -> None:
        page, size = mmap.PAGESIZE, -(-size // _ALIGNMENT) * _ALIGNMENT
        inner = -(-size // page) * page
        self.buffer = mmap.mmap(-1, inner + 2 * page, mmap.MAP_PRIVATE)
        self.base = ctypes.addressof(ctypes.c_char.from_buffer(self.buffer))
        self.start, self.end = self.base + page + inner - size, self.base + page + inner
        ctypes.memset(self.base + page, 0xFF, inner)
        for guard in (self.base, self.end):
            _LIBC.mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(page), 0)
        _PAGES[self.base] = self


_PAGES: weakref.WeakValueDictionary[int, Pages] = weakref.WeakValueDictionary()


def pages_at(start: int, end: int) -> Pages:
    """The allocation that holds these bytes."""
    for reference in _PAGES.valuerefs():
        if (pages := reference()) is not None and pages.start <= start <= end <= pages.end:
            return pages
    raise CUDARuntimeError("cudaErrorIllegalAddress: an illegal memory access was encountered")


class Memory:
    """As with CuPy's pool, it stays valid for the work that its own stream was given before it is freed."""

    def __init__(self, size: int) -> None:
        self._pending = get_current_stream().pending
        if size > MEMORY_BYTES:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        self.pages = Pages(size)

    def __del__(self) -> None:
        if hasattr(self, "pages") and self._pending:
            self._pending.append(lambda pages=self.pages: None)


class MemoryPointer:
    device_id = 0

    def __init__(self, mem: Memory, offset: int) -> None:
        self.mem = mem
        self.ptr = mem.pages.start + offset

    def __add__(self, offset: int) -> "MemoryPointer":
        return MemoryPointer(self.mem, self.ptr - self.mem.pages.start + offset)
