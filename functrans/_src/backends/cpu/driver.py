"""The one native function that runs every compiled Program, from a table of its steps.

The first word is the address of the function that shares chunks between threads; the steps follow.
A step is `[function, next step, step after a failure, work, chunks, arguments...]`, named by its place
in the table. The driver returns to Python at a step without a function, or after a failure that has no step.
It also pauses after some tens of milliseconds of work, so that an endless loop can be interrupted.
"""

import ctypes
import functools
from collections.abc import Callable

import numpy as np

from functrans._src.backends.cpu.llvm.machine import BASELINE, Library
from functrans.errors import FunctransImportError

HEADER = 5
STATUS_BITS = 24
PAUSED = (1 << STATUS_BITS) - 1
_WORK_PER_PAUSE = 2**27

# It first puts the data pointer of each array in the tuple into the leading slots. Reading them here costs
# nanoseconds, where `array.ctypes.data` costs microseconds. It returns `step << STATUS_BITS | status`.
_TEXT = """
define i64 @run(ptr %table, ptr %slots, ptr %arrays, i64 %first) nounwind {{
entry:
  %length_at = getelementptr i8, ptr %arrays, i64 {object_size}
  %length = load i64, ptr %length_at
  %items = getelementptr i8, ptr %arrays, i64 {tuple_size}
  br label %next_array
next_array:
  %i = phi i64 [0, %entry], [%i_next, %bind]
  %is_left = icmp slt i64 %i, %length
  br i1 %is_left, label %bind, label %step
bind:
  %item_at = getelementptr ptr, ptr %items, i64 %i
  %item = load ptr, ptr %item_at
  %data_at = getelementptr i8, ptr %item, i64 {object_size}
  %data = load ptr, ptr %data_at
  %slot = getelementptr ptr, ptr %slots, i64 %i
  store ptr %data, ptr %slot
  %i_next = add i64 %i, 1
  br label %next_array
step:
  %place = phi i64 [%first, %next_array], [%following, %resume]
  %done = phi i64 [0, %next_array], [%total, %resume]
  %row = getelementptr i64, ptr %table, i64 %place
  %function = load ptr, ptr %row
  %is_native = icmp ne ptr %function, null
  br i1 %is_native, label %call, label %leave
call:
  %arguments = getelementptr i64, ptr %row, i64 {header}
  %chunks_at = getelementptr i64, ptr %row, i64 4
  %chunks = load i64, ptr %chunks_at
  %is_whole = icmp eq i64 %chunks, 1
  br i1 %is_whole, label %direct, label %shared
direct:
  %own_status = call i64 %function(ptr %slots, ptr %arguments, i64 0)
  br label %called
shared:
  %share = load ptr, ptr %table
  %shared_status = call i64 %share(ptr %function, ptr %slots, ptr %arguments, i64 %chunks)
  br label %called
called:
  %status = phi i64 [%own_status, %direct], [%shared_status, %shared]
  %failed = icmp ne i64 %status, 0
  %column = select i1 %failed, i64 2, i64 1
  %following_at = getelementptr i64, ptr %row, i64 %column
  %following = load i64, ptr %following_at
  %goes_on = icmp sge i64 %following, 0
  br i1 %goes_on, label %resume, label %leave
resume:
  %work_at = getelementptr i64, ptr %row, i64 3
  %work = load i64, ptr %work_at
  %total = add i64 %done, %work
  %is_short = icmp slt i64 %total, {work_per_pause}
  br i1 %is_short, label %step, label %leave
leave:
  %code = phi i64 [0, %step], [%status, %called], [{paused}, %resume]
  %where = phi i64 [%place, %step], [%place, %called], [%following, %resume]
  %shifted = shl i64 %where, {status_bits}
  %result = or i64 %shifted, %code
  ret i64 %result
}}
"""

Driver = Callable[[int, int, tuple[object, ...], int], int]


@functools.cache
def driver() -> tuple[Driver, Library]:
    """`run(table, slots, arrays, first step)`, which releases the GIL, and what keeps it alive."""
    text = _TEXT.format(
        object_size=object.__basicsize__,
        tuple_size=tuple.__basicsize__,
        header=HEADER,
        status_bits=STATUS_BITS,
        paused=PAUSED,
        work_per_pause=_WORK_PER_PAUSE,
    )
    _check_layouts()
    library = Library(text, BASELINE)
    signature = ctypes.CFUNCTYPE(
        ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.py_object, ctypes.c_int64
    )
    return signature(library.address("run")), library


def _check_layouts() -> None:
    array = np.zeros(1)
    pair = (array, array)

    def word(obj: object, offset: int) -> int:
        return ctypes.c_size_t.from_address(id(obj) + offset).value

    found = (
        word(pair, object.__basicsize__),
        word(pair, tuple.__basicsize__),
        word(array, object.__basicsize__),
    )
    if ctypes.sizeof(ctypes.c_void_p) != 8 or found != (2, id(array), array.ctypes.data):
        raise FunctransImportError('The native back end needs 64-bit CPython. Use jit(f, backend="numpy").')
