"""Laying out a Program's temporary buffers in one block, where those that are not alive together overlap."""

import bisect
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

from functrans._src.ir import Atom

ALIGNMENT = 64
K = TypeVar("K", bound=Hashable)


def lifetimes(steps: Iterable[Iterable[Atom]]) -> dict[Atom, tuple[int, int, int]]:
    """From the buffers that each step uses: each one's (first step, last step, bytes)."""
    lives: dict[Atom, tuple[int, int, int]] = {}
    for step, buffers in enumerate(steps):
        for atom in buffers:
            lives[atom] = (lives[atom][0] if atom in lives else step, step, atom.type.nbytes)
    return lives


def lay_out(
    buffers: Mapping[K, tuple[int, int, int]], alignment: int = ALIGNMENT
) -> tuple[dict[K, int], int]:
    """From each buffer's (first step, last step, bytes): its offset, and the size of the block."""
    events = [(first, 0, i, key) for i, (key, (first, _, _)) in enumerate(buffers.items())]
    events += [(last, 1, i, key) for i, (key, (_, last, _)) in enumerate(buffers.items())]
    offsets: dict[K, int] = {}
    gaps = _Gaps()
    for _, is_end, _, key in sorted(events):
        size = -(-max(buffers[key][2], 1) // alignment) * alignment
        if is_end:
            gaps.release(offsets[key], size)
        else:
            offsets[key] = gaps.take(size)
    return offsets, gaps.end


class _Gaps:
    """The free stretches of the block. Neighbours merge, and the smallest that fits is taken."""

    def __init__(self) -> None:
        self.end = 0
        self._by_size: list[tuple[int, int]] = []
        self._size_from: dict[int, int] = {}
        self._start_before: dict[int, int] = {}

    def take(self, size: int) -> int:
        place = bisect.bisect_left(self._by_size, (size, 0))
        if place < len(self._by_size):
            found, start = self._by_size[place]
            self._remove(start)
            if found > size:
                self.release(start + size, found - size)
            return start
        start = self._start_before.get(self.end, self.end)  # a gap at the end grows
        if start < self.end:
            self._remove(start)
        self.end = start + size
        return start

    def release(self, start: int, size: int) -> None:
        if start + size in self._size_from:
            size += self._remove(start + size)
        if start in self._start_before:
            start = self._start_before[start]
            size += self._remove(start)
        bisect.insort(self._by_size, (size, start))
        self._size_from[start], self._start_before[start + size] = size, start

    def _remove(self, start: int) -> int:
        size = self._size_from.pop(start)
        del self._start_before[start + size]
        del self._by_size[bisect.bisect_left(self._by_size, (size, start))]
        return size
