"""Worker threads that share the chunks of a large kernel. They are native, and never touch Python.

The calling thread takes chunks too, so a worker that is slow to wake costs nothing. An idle worker yields
its core at once, as BLAS's own do, and sleeps soon after: the two pools take turns without fighting.
"""

import ctypes
import functools
import os
import sys
import threading
import time
from typing import Any

import numpy as np

from functrans._src.backends.cpu.llvm.machine import BASELINE, Library
from functrans.errors import FunctransValueError

MAX_CHUNKS = 64  # one bit each
_IDLE_YIELDS = 600

# The pool is an array of words. What different threads write at once lies in different cache lines.
_WORDS = {"open": 0, "stop": 1, "function": 2, "slots": 3, "arguments": 4, "chunks": 5, "first": 6}
_WORDS |= {"left": 8, "status": 9, "busy": 16, "threads": 24, "running": 25}
_WORKERS = 32  # from here, two words for each thread: whether it sleeps, and the lock that it sleeps on
_POOL = np.zeros(_WORKERS + 2 * MAX_CHUNKS, np.int64)

_TEXT = """
declare i64 @llvm.cttz.i64(i64, i1)
declare i64 @llvm.fshr.i64(i64, i64, i64)

; Run chunks until none is open. Each thread starts from its own share, whose data its cache may still hold.
define internal void @take_chunks(i64 %thread) nounwind {{
entry:
  br label %look
look:
  %open = load atomic i64, ptr {open} acquire, align 8
  %none = icmp eq i64 %open, 0
  br i1 %none, label %done, label %claim
claim:
  %chunks = load atomic i64, ptr {chunks} monotonic, align 8
  %threads = load atomic i64, ptr {threads} monotonic, align 8
  %scaled = mul i64 %thread, %chunks
  %own = udiv i64 %scaled, %threads
  %turned = call i64 @llvm.fshr.i64(i64 %open, i64 %open, i64 %own)
  %distance = call i64 @llvm.cttz.i64(i64 %turned, i1 true)
  %ahead = add i64 %own, %distance
  %chunk = and i64 %ahead, 63
  %bit = shl i64 1, %chunk
  %others = xor i64 %bit, -1
  %before = atomicrmw and ptr {open}, i64 %others acq_rel
  %mine = and i64 %before, %bit
  %lost = icmp eq i64 %mine, 0
  br i1 %lost, label %look, label %run
run:
  ; The job cannot end, and so cannot change, while a claimed chunk is unfinished.
  %function = load ptr, ptr {function}
  %slots = load ptr, ptr {slots}
  %arguments = load ptr, ptr {arguments}
  %first = load i64, ptr {first}
  %number = add i64 %first, %chunk
  %status = call i64 %function(ptr %slots, ptr %arguments, i64 %number)
  atomicrmw umax ptr {status}, i64 %status monotonic
  atomicrmw sub ptr {left}, i64 1 release
  br label %look
done:
  ret void
}}

define void @work(i64 %thread) nounwind {{
entry:
  %sleeps = getelementptr [2 x i64], ptr {workers}, i64 %thread, i64 0
  %lock_at = getelementptr [2 x i64], ptr {workers}, i64 %thread, i64 1
  %lock = load ptr, ptr %lock_at
  br label %look
look:
  %idle = phi i64 [0, %entry], [0, %help], [0, %sleep], [%longer, %wait]
  %open = load atomic i64, ptr {open} monotonic, align 8
  %none = icmp eq i64 %open, 0
  br i1 %none, label %wait, label %help
help:
  call void @take_chunks(i64 %thread)
  br label %look
wait:
  call i32 {yield_core}()
  %longer = add i64 %idle, 1
  %patient = icmp ult i64 %idle, {idle_yields}
  br i1 %patient, label %look, label %rest
rest:
  %stop = load atomic i64, ptr {stop} acquire, align 8
  %stays = icmp eq i64 %stop, 0
  br i1 %stays, label %sleep, label %leave
sleep:
  store atomic i64 1, ptr %sleeps seq_cst, align 8
  call i32 {acquire}(ptr %lock, i32 1)
  br label %look
leave:
  atomicrmw sub ptr {running}, i64 1 release
  ret void
}}

define void @wake() nounwind {{
entry:
  %threads = load atomic i64, ptr {threads} acquire, align 8
  br label %next
next:
  %last = phi i64 [0, %entry], [%thread, %test], [%thread, %release]
  %thread = add i64 %last, 1
  %is_worker = icmp ult i64 %thread, %threads
  br i1 %is_worker, label %test, label %done
test:
  %sleeps = getelementptr [2 x i64], ptr {workers}, i64 %thread, i64 0
  %slept = atomicrmw xchg ptr %sleeps, i64 0 seq_cst
  %is_awake = icmp eq i64 %slept, 0
  br i1 %is_awake, label %next, label %release
release:
  %lock_at = getelementptr [2 x i64], ptr {workers}, i64 %thread, i64 1
  %lock = load ptr, ptr %lock_at
  call void {release}(ptr %lock)
  br label %next
done:
  ret void
}}

; Run some chunks, given as `first << 8 | count`, and give the highest status.
; If another call has the pool, do it alone.
define i64 @share(ptr %function, ptr %slots, ptr %arguments, i64 %span) nounwind {{
entry:
  %chunks = and i64 %span, 255
  %first = lshr i64 %span, 8
  %end = add i64 %first, %chunks
  %was_busy = atomicrmw xchg ptr {busy}, i64 1 acquire
  %is_free = icmp eq i64 %was_busy, 0
  br i1 %is_free, label %post, label %alone
post:
  store ptr %function, ptr {function}
  store ptr %slots, ptr {slots}
  store ptr %arguments, ptr {arguments}
  store i64 %first, ptr {first}
  store atomic i64 %chunks, ptr {chunks} monotonic, align 8
  store atomic i64 %chunks, ptr {left} monotonic, align 8
  store atomic i64 0, ptr {status} monotonic, align 8
  %unused = sub i64 64, %chunks
  %all = lshr i64 -1, %unused
  store atomic i64 %all, ptr {open} seq_cst, align 8
  call void @wake()
  call void @take_chunks(i64 0)
  br label %join
join:
  %left = load atomic i64, ptr {left} acquire, align 8
  %is_done = icmp eq i64 %left, 0
  br i1 %is_done, label %finish, label %wait
wait:
  call i32 {yield_core}()
  br label %join
finish:
  %status = load atomic i64, ptr {status} monotonic, align 8
  store atomic i64 0, ptr {busy} release, align 8
  ret i64 %status
alone:
  %chunk = phi i64 [%first, %entry], [%following, %alone]
  %so_far = phi i64 [0, %entry], [%highest, %alone]
  %own = call i64 %function(ptr %slots, ptr %arguments, i64 %chunk)
  %is_higher = icmp ugt i64 %own, %so_far
  %highest = select i1 %is_higher, i64 %own, i64 %so_far
  %following = add i64 %chunk, 1
  %is_left = icmp ult i64 %following, %end
  br i1 %is_left, label %alone, label %return
return:
  ret i64 %highest
}}
"""


def _python(name: str, result: Any, *arguments: Any) -> Any:
    """One of Python's portable thread functions, none of which needs the GIL."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


@functools.cache
def _library() -> Library:
    if sys.platform == "win32":
        yield_core = ctypes.windll.kernel32.SwitchToThread
    else:
        yield_core = ctypes.CDLL(None).sched_yield
    functions = {
        "yield_core": yield_core,
        "acquire": _python("PyThread_acquire_lock", None),
        "release": _python("PyThread_release_lock", None),
    }
    addresses = {name: ctypes.cast(function, ctypes.c_void_p).value for name, function in functions.items()}
    addresses |= {name: _POOL[word:].ctypes.data for name, word in (_WORDS | {"workers": _WORKERS}).items()}
    pointers = {name: f"inttoptr (i64 {address} to ptr)" for name, address in addresses.items()}
    library = Library(_TEXT.format(idle_yields=_IDLE_YIELDS, **pointers), BASELINE)
    # Workers outlive the interpreter's clean-up, so their code and their pool must too.
    _python("Py_IncRef", None, ctypes.py_object)((library, _POOL))
    return library


def thread_count() -> int:
    """FUNCTRANS_NUM_THREADS, or else the number of CPUs that this process may use, up to OMP_NUM_THREADS."""
    setting = os.environ.get("FUNCTRANS_NUM_THREADS", "").strip()
    if setting and not (setting.isdecimal() and int(setting) > 0):
        raise FunctransValueError(
            f"FUNCTRANS_NUM_THREADS must be a positive integer, not {setting!r}. Unset it to use every CPU."
        )
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if (shared := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()).isdecimal():
        available = min(available, int(shared) or available)
    return min(int(setting or available), MAX_CHUNKS)


class _Workers:
    """Started at their first use, and stopped before a fork, which they would not survive."""

    def __init__(self) -> None:
        self.are_started = False
        self._lock = threading.Lock()

    def start(self) -> None:
        count, work = thread_count(), _library().address("work")
        start_thread = _python("PyThread_start_new_thread", ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
        with self._lock:
            if self.are_started:
                return
            for thread in range(1, count):
                if not _POOL[_WORKERS + 2 * thread + 1]:
                    _POOL[_WORKERS + 2 * thread + 1] = lock = _python(
                        "PyThread_allocate_lock", ctypes.c_void_p
                    )()
                    _python("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 1)
            _POOL[_WORDS["threads"]] = count
            _POOL[_WORDS["running"]] = sum(start_thread(work, thread) != -1 for thread in range(1, count))
            self.are_started = True

    def before_fork(self) -> None:
        self._lock.acquire()
        _POOL[_WORDS["stop"]] = 1
        deadline = time.monotonic() + 1  # a worker that another thread keeps busy is left behind
        while _POOL[_WORDS["running"]] and time.monotonic() < deadline:
            ctypes.CFUNCTYPE(None)(_library().address("wake"))()
            time.sleep(1e-4)

    def after_fork_in_parent(self) -> None:
        _POOL[_WORDS["stop"]] = 0
        self.are_started = bool(_POOL[_WORDS["running"]])
        self._lock.release()

    def after_fork_in_child(self) -> None:
        _POOL[:] = 0
        _POOL[_WORDS["threads"]] = 1
        self.are_started = False
        self._lock.release()


WORKERS = _Workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=WORKERS.before_fork,
        after_in_parent=WORKERS.after_fork_in_parent,
        after_in_child=WORKERS.after_fork_in_child,
    )


def share_address() -> int:
    """The address of `share(function, slots, arguments, chunks)`. Start WORKERS before it is called."""
    return _library().address("share")
