"""A kernel as the CPU runs it: with its loops chosen, and its buffers numbered."""

import enum
import math
from typing import NamedTuple

from functrans._src.backends.fuser.kernel import Kernel, Node, Store
from functrans._src.backends.fuser.parameters import Pointer, numbered
from functrans._src.ir import Shape


class CpuOp(enum.StrEnum):
    """The scalar operations that only this back end's passes make."""

    CHUNK = enum.auto()  # the number of the chunk that is being run
    # The first argument, unless the second is true in some lane; then the primitive `data` of the third.
    RARELY = enum.auto()
    MULTIPLY_ADD = enum.auto()
    SHIFT_UP = enum.auto()  # unlike in NumPy's shifts, the count must be below the width
    SHIFT_DOWN = enum.auto()


class Schedule(NamedTuple):
    """How a kernel's domain is traversed."""

    order: tuple[int, ...]  # the axes, from the outermost loop inwards
    vector: int | None  # the axis that is taken `lanes` points at a time
    lanes: int
    chunks: int = 1  # the loop over one axis is cut into this many calls, which threads share
    chunk_axis: int | None = None
    chunk_length: int = 0


class Code(NamedTuple):
    """A scheduled kernel whose buffers are numbered parameters. Equal ones are compiled once."""

    domain: Shape
    parameters: int
    nodes: tuple[Node, ...]
    axes: tuple[int, ...]
    stores: tuple[Store, ...]
    schedule: Schedule

    @property
    def work(self) -> int:
        return 8 * len(self.nodes) * math.prod(self.domain) // self.schedule.lanes

    @property
    def chunks(self) -> int:
        return self.schedule.chunks


def detach(kernel: Kernel, schedule: Schedule) -> tuple[Code, list[Pointer]]:
    """The kernel's code, and for each parameter the buffer and the entry that it points at."""
    nodes, stores, pointers = numbered(kernel)
    return Code(kernel.domain, len(pointers), nodes, tuple(kernel.graph.axes), stores, schedule), pointers
