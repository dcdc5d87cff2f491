"""Spreading a kernel's points over threads.

The choice depends on shapes alone, and no float is added by an atomic unless an index array may repeat. So a
result has the same bits in every run, except that of `scatter_add`.
"""

import dataclasses
import enum
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.fuser.axes import coalesce, unrolled
from functrans._src.backends.fuser.kernel import Affine, Graph, Kernel, Node, Store, flat_index
from functrans._src.ir import BOOL, INDEX, ArrayType, Var
from functrans._src.ir.types import contiguous_strides

WARP = 32
BLOCK = 256
MAX_BLOCK = 1024
FULL = 2**18  # threads that fill a large GPU
MAX_RUN = 1024  # terms that one thread adds one after another
MAX_SERIAL = 16  # points of a scatter that one thread takes in their order
MAX_NARROW = 2**30  # entries that 32 bits count, with room for the positions of masked loads and idle threads
_MAX_UNROLLED_AXIS = 16
_MAX_UNROLLED_NODES = 500


class CudaOp(enum.StrEnum):
    """The scalar operations that only this back end's passes make."""

    SPLIT = enum.auto()  # which of the blocks that share a result this is
    POSITION = enum.auto()  # the value of `at`
    ONLY_IF = enum.auto()  # the second argument, which is stored only where the first is true


class Grid(NamedTuple):
    """Each point of the `kept` axes has `along` threads in each of `splits` blocks, which share the `walked` axes."""

    kept: tuple[int, ...]  # from the slowest axis to the fastest
    walked: tuple[int, ...]
    threads: int  # in a block
    along: int = 1
    by_rows: bool = False  # neighbouring threads share a result, and so differ in the walked axes
    splits: int = 1
    repeats: int = 1  # kept points for each thread of a map, whose loads are in flight together
    atomic: bool = False  # several threads may combine into one entry
    wide: bool = False  # positions need 64 bits


def _power_above(n: float) -> int:
    return 1 << (math.ceil(n) - 1).bit_length()


def _size(kernel: Kernel, axes: Iterable[int]) -> int:
    return math.prod(kernel.domain[axis] for axis in axes)


def reduced_axes(kernel: Kernel, store: Store) -> frozenset[int]:
    """Those whose terms are gathered in registers before the store."""
    if store.buffer is None or store.combine is None or store.accumulates:
        return frozenset()
    return frozenset(axis for axis in range(len(kernel.domain)) if not store.at.stride(axis))


def _waste(kernel: Kernel, axis: int) -> float:
    """About how much more memory is moved than is used, if neighbouring threads differ in this axis."""
    graph, total = kernel.graph, 0.0
    for index in [node.at for node in graph.loads if node.at] + [store.at for store in kernel.stores]:
        by_data = any(graph.axes[number] >> axis & 1 for number in index.nodes)
        used = tuple(a for a in range(len(kernel.domain)) if index.axes(graph.axes) >> a & 1)
        share = _size(kernel, used) / math.prod(kernel.domain)  # an array that is read often is in a cache
        total += share * (7 if by_data else min(max(abs(index.stride(axis)), 1), 8) - 1)
    return total


def _unroll(kernel: Kernel) -> Kernel:
    """Write out the short axes of a large reduction, so that their points share work."""
    domain = kernel.domain
    maps = [s for s in kernel.stores if s.buffer is not None and not reduced_axes(kernel, s)]
    if len(maps) == len(kernel.stores) or kernel.checks:
        return kernel
    for axis in sorted(range(len(domain)), key=domain.__getitem__):
        if (
            domain[axis] <= _MAX_UNROLLED_AXIS
            and domain[axis] * len(kernel.graph.nodes) <= _MAX_UNROLLED_NODES
            and math.prod(domain) >= FULL * domain[axis]
            and all(abs(store.at.stride(axis)) >= WARP for store in maps)
        ):
            return _unroll(unrolled(kernel, [axis]))
    return kernel


def _by_reduced_axes(kernel: Kernel) -> list[Kernel]:
    """The fuser merges sums over different axes. Here each kind is a launch, which repeats the work they shared."""
    groups: dict[frozenset[int], list[Store]] = {}
    for store in kernel.stores:
        groups.setdefault(reduced_axes(kernel, store), []).append(store)
    plain = groups.pop(frozenset(), [])
    first, *rest = list(groups.values()) or [[]]
    parts = [dataclasses.replace(kernel, stores=plain + first)]
    parts += [dataclasses.replace(kernel, stores=stores, checks=[]) for stores in rest]
    return [coalesce(part.rebuilt()) for part in parts]


def _choose(kernel: Kernel) -> Grid:
    reduced = max([reduced_axes(kernel, store) for store in kernel.stores], key=len)
    order = sorted(range(len(kernel.domain)), key=lambda axis: -_waste(kernel, axis))
    kept, walked = (tuple(a for a in order if (a in reduced) == side) for side in (False, True))
    results, terms = _size(kernel, kept), _size(kernel, walked)
    if not walked:
        can_repeat = not any(store.accumulates for store in kernel.stores) and results >= 4 * FULL
        repeats = 1 if not can_repeat else 4 if len(kernel.graph.nodes) <= 40 else 2
        return Grid(kept, (), min(BLOCK, _power_above(results)), repeats=repeats)

    by_rows = order[-1] in reduced
    across = 1 if by_rows else min(WARP, _power_above(results))  # at least, for dense loads
    threads = MAX_BLOCK if results * terms <= 16 * FULL and terms * across > 4 * BLOCK else BLOCK
    along = min(threads // across, _power_above(terms), _power_above(FULL / results))
    if (
        by_rows
    ):  # dense loads need few threads in a row, since the cache keeps the rest, but dense stores need all
        stores_terms = any(s.buffer is not None and not reduced_axes(kernel, s) for s in kernel.stores)
        along = max(along, min(WARP, _power_above(terms if stores_terms else terms / 8)))
    threads = max(WARP, min(threads, along * _power_above(results)))
    run = math.ceil(terms / along)
    splits = min(run // 8, math.ceil(2 * FULL / (results * along))) if run > 32 else 1
    splits = min(max(splits, math.ceil(run / MAX_RUN)), 65535)
    return Grid(kept, walked, threads, along, by_rows, splits)


def _in_two_stages(kernel: Kernel, grid: Grid) -> list[tuple[Kernel, Grid]]:
    """Each split leaves its partial results in an array, and a second kernel combines those in their order."""
    shape = (*[kernel.domain[axis] for axis in grid.kept], grid.splits)
    strides = (*contiguous_strides(shape[:-1]), math.prod(shape[:-1]))
    second, own = Kernel(Graph(shape), []), [Affine.of(axis) for axis in range(len(shape))]
    stores, split = [], Affine.of(~kernel.graph.add(Node(CudaOp.SPLIT, INDEX)))
    for store in kernel.stores:
        if reduced_axes(kernel, store):
            dtype = kernel.graph.nodes[store.node].dtype
            partial = Var(ArrayType((math.prod(shape),), dtype))
            term = second.graph.load(partial, flat_index(own, strides))
            at = flat_index(own[:-1], [store.at.stride(axis) for axis in grid.kept], store.at.constant)
            second.stores.append(store._replace(at=at, node=term))
            store = store._replace(
                buffer=partial, at=flat_index([*map(Affine.of, grid.kept), split], strides)
            )
        stores.append(store)
    return [(dataclasses.replace(kernel, stores=stores), grid), *_launches(coalesce(second))]


def _scatter(kernel: Kernel) -> list[tuple[Kernel, Grid]]:
    """For points that may write one entry. Threads have no order, but the last write must win."""
    (store,), graph, axes = kernel.stores, kernel.graph, tuple(range(len(kernel.domain)))
    if math.prod(kernel.domain) <= MAX_SERIAL:
        return [(kernel, Grid((), axes, 1))]
    if store.combine:
        return [(kernel, _choose(kernel)._replace(atomic=True))]
    # Each entry that is written first learns the number of the last point that writes it.
    dtype = np.dtype(np.int32 if math.prod(kernel.domain) < 2**31 else np.int64)
    last = Var(ArrayType(store.buffer.type.shape, dtype))
    position = flat_index([Affine.of(axis) for axis in axes], contiguous_strides(kernel.domain))
    own = graph.add(Node(CudaOp.POSITION, dtype, at=position))
    wins = graph.apply(ops.equal, graph.load(last, store.at), own, dtype=BOOL)
    stores = [
        Store(last, store.at, graph.constant(0, dtype)),
        Store(last, store.at, own, ops.maximum, accumulates=True),
        store._replace(node=graph.apply(CudaOp.ONLY_IF, wins, store.node)),
    ]
    parts = [dataclasses.replace(kernel, stores=[each]).rebuilt() for each in stores]
    return [(part, _choose(part)._replace(atomic=part.stores[0].accumulates)) for part in parts]


def _launches(kernel: Kernel) -> list[tuple[Kernel, Grid]]:
    grid = _choose(kernel)
    return [(kernel, grid)] if grid.splits == 1 else _in_two_stages(kernel, grid)


def _is_wide(kernel: Kernel) -> bool:
    sizes = [
        2 * buffer.type.size if buffer.type.dtype.kind == "c" else buffer.type.size
        for buffer in (*kernel.reads, *kernel.writes)
    ]
    return max([math.prod(kernel.domain), *sizes]) > MAX_NARROW


def schedule(kernel: Kernel) -> list[tuple[Kernel, Grid]]:
    """The launches that compute the kernel, in their order."""
    if kernel.ordered and not all(kernel.stores[0].at.stride(axis) for axis in range(len(kernel.domain))):
        launches = _scatter(coalesce(kernel))
    else:
        launches = [pair for part in _by_reduced_axes(_unroll(coalesce(kernel))) for pair in _launches(part)]
    return [(part, grid._replace(wide=_is_wide(part))) for part, grid in launches]
