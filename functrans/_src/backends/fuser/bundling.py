"""Passing many scalars from one kernel to others in a single array.

Each buffer is a parameter, and finding its address is more work than most scalar operations.
"""

import dataclasses
from collections.abc import Collection, Sequence

from functrans._src.backends.fuser.kernel import Graph, Kernel, Node, Op
from functrans._src.ir import ArrayType, Atom, DType, Var

_MIN_SCALARS = 8


def _entries(kernels: Sequence[Kernel], pinned: Collection[Atom]) -> dict[Atom, tuple[Var, int]]:
    entries: dict[Atom, tuple[Var, int]] = {}
    for kernel in kernels:
        by_dtype: dict[DType, list[Atom]] = {}
        for buffer in kernel.writes:
            if not buffer.type.shape and buffer not in pinned and buffer.type.dtype.kind != "c":
                by_dtype.setdefault(buffer.type.dtype, []).append(buffer)
        for dtype, scalars in by_dtype.items():
            if len(scalars) >= _MIN_SCALARS:
                bundle = Var(ArrayType((len(scalars),), dtype))
                entries.update({scalar: (bundle, entry) for entry, scalar in enumerate(scalars)})
    return entries


def bundle_scalars(kernels: Sequence[Kernel], pinned: Collection[Atom]) -> list[Kernel]:
    """The kernels with the scalars that each writes gathered in arrays. The `pinned` keep their own buffers."""
    entries = _entries(kernels, pinned)

    def load(graph: Graph, node: Node) -> int | None:
        if node.op is not Op.LOAD or node.at is None or node.data not in entries:
            return None
        bundle, entry = entries[node.data]
        return graph.load(bundle, node.at.shifted(entry), *node.args)

    def bundled(kernel: Kernel) -> Kernel:
        if entries.keys().isdisjoint([*kernel.reads, *kernel.writes]):
            return kernel
        stores = [
            store._replace(buffer=place[0], at=store.at.shifted(place[1]))
            if (place := entries.get(store.buffer))
            else store
            for store in kernel.stores
        ]
        return dataclasses.replace(kernel, stores=stores).rebuilt(replace=load)

    return [bundled(kernel) for kernel in kernels]
