"""Cutting a large kernel's outermost loop into chunks for threads.

The cut depends on the kernel alone, and partial sums are added in the chunks' order, so the result has the
same bits with any number of threads.
"""

import math

import numpy as np

from functrans._src.backends.cpu.code import CpuOp, Schedule
from functrans._src.backends.fuser.kernel import (
    Affine,
    Kernel,
    Node,
    Op,
    Store,
    copy_kernel,
    domain_of,
    flat_index,
)
from functrans._src.ir import ArrayType, Var

# In instructions: a chunk takes some microseconds, against a fraction of one to hand it over.
_CHUNK_WORK = 25_000
_MIN_CHUNKS = 3
_MAX_CHUNKS = 32


def _work(kernel: Kernel, loops: Schedule) -> int:
    graph = kernel.graph
    innermost = [
        node for node, axes in zip(graph.nodes, graph.axes, strict=True) if axes >> loops.order[-1] & 1
    ]
    each = sum(
        5 * loops.lanes if node.op is Op.CALL else 4 if node.op is Op.LOAD else 1 for node in innermost
    )
    return (each + 4 * len(kernel.stores)) * math.prod(kernel.domain) // loops.lanes


def _combiner(partial: Var, store: Store) -> Kernel:
    domain, index = domain_of(partial.type.shape)
    source = flat_index(index, (store.buffer.type.size, 1))
    return copy_kernel(domain, (partial, source), (store.buffer, index[1]), store.combine)


def cut(kernel: Kernel, loops: Schedule) -> tuple[Kernel, Schedule, list[Kernel]]:
    """The kernel in chunks if that pays, and the kernels that then combine what the chunks have reduced."""
    if not kernel.domain or kernel.ordered:
        return kernel, loops, []
    axis, graph = loops.order[0], kernel.graph
    step = loops.lanes if axis == loops.vector else 1
    shared = {
        s.buffer: s for s in kernel.stores if s.buffer is not None and not s.at.axes(graph.axes) >> axis & 1
    }
    entries = sum(buffer.type.size for buffer in shared)
    trips = kernel.domain[axis] // step
    chunks = min(
        _MAX_CHUNKS,
        trips,
        _work(kernel, loops) // _CHUNK_WORK,
        math.prod(kernel.domain) // (16 * entries + 1),
    )
    if chunks < _MIN_CHUNKS or any(store.accumulates for store in shared.values()):
        return kernel, loops, []
    length = -(-trips // (chunks - chunks % 2))  # most machines have an even number of threads
    chunks = -(-trips // length)

    kernel = kernel.rebuilt()
    number = Affine.of(~kernel.graph.add(Node(CpuOp.CHUNK, np.dtype(np.int64))))
    partials = {buffer: Var(ArrayType((chunks, buffer.type.size), buffer.type.dtype)) for buffer in shared}
    kernel.stores = [
        s._replace(buffer=partials[s.buffer], at=Affine.combine(0, [(s.at, 1), (number, s.buffer.type.size)]))
        if s.buffer in shared
        else s
        for s in kernel.stores
    ]
    combiners = [_combiner(partials[buffer], store) for buffer, store in shared.items()]
    return kernel, loops._replace(chunks=chunks, chunk_length=length * step), combiners
