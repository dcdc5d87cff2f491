"""Changing the axes of a kernel's domain, which every target does before it chooses loops or threads."""

import dataclasses
import itertools
from collections.abc import Sequence

from functrans._src.backends.fuser.kernel import Affine, Graph, Kernel, Store


def indices(kernel: Kernel) -> list[Affine]:
    return [node.at for node in kernel.graph.nodes if node.at is not None] + [s.at for s in kernel.stores]


def _without(kernel: Kernel, fixed: dict[int, int]) -> dict[int, Affine]:
    """The axes in terms of those that remain when some are fixed at a value."""
    remaining = itertools.count()
    return {
        axis: Affine(fixed[axis]) if axis in fixed else Affine.of(next(remaining))
        for axis in range(len(kernel.domain))
    }


def coalesce(kernel: Kernel) -> Kernel:
    """Merge neighbouring axes that every index walks as one."""
    for axis in range(len(kernel.domain) - 2, -1, -1):
        domain = kernel.domain
        if all(index.stride(axis) == index.stride(axis + 1) * domain[axis + 1] for index in indices(kernel)):
            merged = (*domain[:axis], domain[axis] * domain[axis + 1], *domain[axis + 2 :])
            kernel = kernel.rebuilt(merged, _without(kernel, {axis: 0}))
    return kernel


def unrolled(kernel: Kernel, axes: Sequence[int]) -> Kernel:
    """The kernel with these axes written out, so that their points share work."""
    graph = Graph(tuple(size for axis, size in enumerate(kernel.domain) if axis not in axes))
    merged: dict[tuple[int, Affine], Store] = {}
    for values in itertools.product(*[range(kernel.domain[axis]) for axis in axes]):
        fixed = dict(zip(axes, values, strict=True))
        for number, store in enumerate(kernel.copy_into(graph, _without(kernel, fixed))):
            if (earlier := merged.get((number, store.at))) is not None:
                assert store.combine is not None
                store = store._replace(node=graph.apply(store.combine, earlier.node, store.node))
            merged[number, store.at] = store
    return dataclasses.replace(kernel, graph=graph, stores=list(merged.values())).rebuilt()
