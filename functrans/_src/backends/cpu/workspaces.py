"""The memory that a running call needs for itself, which is kept between calls since new pages are slow."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from functrans._src.backends.fuser.memory import ALIGNMENT
from functrans._src.ir import Concrete

_MAX_OWN_BYTES = 2**21


class Workspace(NamedTuple):
    address: int  # of `slots`
    slots: Concrete
    block: Concrete  # the temporaries


class _Blocks(list[Concrete]):
    """The free ones of about one size."""


# By the bit length of their size. Each lasts as long as some Program that uses it.
_SHARED: weakref.WeakValueDictionary[int, _Blocks] = weakref.WeakValueDictionary()


class Workspaces:
    """Those of one Program. Large blocks are shared with other Programs, so that many shapes do not each keep one."""

    def __init__(self, size: int, slot: int, constants: Sequence[int]) -> None:
        self._size, self._slots = size, np.array([*[0] * (slot + 1), *constants], np.uintp)
        self._slot, self._blocks = slot, _SHARED.setdefault(size.bit_length(), _Blocks())

    def free(self) -> "list[Workspace] | Workspaces":
        """What a call pops its workspace from, and appends it to. If there is none, it takes a `new` one."""
        return [] if self._size <= _MAX_OWN_BYTES else self

    def new(self) -> Workspace:
        raw = np.empty(self._size + ALIGNMENT, np.uint8)
        return self._around(raw[-raw.ctypes.data % ALIGNMENT :])

    def pop(self) -> Workspace:
        if len(block := self._blocks.pop()) >= self._size:
            return self._around(block)
        del block  # before a larger one takes its place
        return self.new()

    def append(self, workspace: Workspace) -> None:
        self._blocks.append(workspace.block)

    def _around(self, block: Concrete) -> Workspace:
        slots = self._slots.copy()
        slots[self._slot] = block.ctypes.data
        return Workspace(slots.ctypes.data, slots, block)
