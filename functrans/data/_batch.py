"""One batch: a tree of arrays with one row for each example."""

import array
import copy
import mmap
import numbers
import sys
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from functrans import tree
from functrans._src.core.device import is_on_device, on_device, on_host
from functrans._src.tree.structure import paths
from functrans._src.tree.subclasses import refuse_masked, refuse_matrix
from functrans.errors import FunctransTypeError, FunctransValueError


class Numbered(NamedTuple):
    number: int  # its place in the data set
    batch: Any
    weight: float


Weigh: TypeAlias = Callable[[Any], float] | None
_Batch = TypeVar("_Batch")
_Sequence: TypeAlias = deque | array.array | bytearray  # type: ignore[type-arg]


def length(batch: Any, name: str) -> int:
    """The number of examples. Leaves without an axis, such as a flag, have no say."""
    leaves, structure = tree.flatten(batch)
    lengths = {i: leaf.shape[0] for i, leaf in enumerate(leaves) if getattr(leaf, "shape", ())}
    if not lengths:
        raise FunctransTypeError(
            f"There is no array with a first axis in {name}, so it has no length.\n"
            "Give arrays, or a tuple or dict of them, with one row for each example; convert lists with np.asarray."
        )
    first, count = next(iter(lengths.items()))
    for i, other in lengths.items():
        if other != other:
            raise FunctransValueError(
                f"The length of {paths(structure, name)[i]} is unknown.\n"
                "For a Dask array, call compute_chunk_sizes() first."
            )
        if other != count:
            raise FunctransValueError(
                f"The leaves of {name} differ in length: {paths(structure, name)[first]} has {count} rows, "
                f"but {paths(structure, name)[i]} has {other}.\nGive every leaf one row for each example."
            )
    return int(count)


def weight_of(batch: Any, number: int, weigh: Weigh) -> float:
    """Its length, unless the user has given a weight."""
    if not (count := length(batch, f"batch {number}")) or weigh is None:
        return count
    refuse_masked(given := weigh(batch), f"the weight of batch {number}")
    weight = np.asarray(given)
    if weight.shape or weight.dtype.kind not in "biuf" or not 0 <= weight < np.inf:
        raise FunctransValueError(
            f"The weight of batch {number} must be one finite number from 0 up, but is {weight}."
        )
    return float(weight)


def is_future(x: Any) -> bool:
    distributed = sys.modules.get("distributed")
    return distributed is not None and isinstance(x, distributed.Future)


def is_lazy(x: Any) -> bool:
    """Whether this is a Dask array, a delayed value or a future."""
    dask = sys.modules.get("dask")
    return dask is not None and (is_future(x) or bool(dask.is_dask_collection(x)))


def _unboxed(objects: NDArray[np.object_], is_table: bool) -> NDArray[np.generic]:
    """A table of mixed or nullable columns gives its numbers as objects, which compiled code cannot take."""
    types = set(map(type, objects.flat))
    others = {cls.__name__ for cls in types if not issubclass(cls, int | float | np.number | np.bool_)}
    if others == {"NAType"}:
        raise FunctransValueError(
            "A batch has missing values (pd.NA), which make it an array of objects.\n"
            "Use the table's dropna() or fillna(value), or astype(float) to have NaN for them."
        )
    # Python's integers do not overflow, so an array of them alone may be meant.
    if others or not (is_table or any(issubclass(cls, float | np.floating) for cls in types)):
        return objects
    return np.array(objects.tolist()).reshape(objects.shape)


def _loaded(leaf: Any, fetch: bool) -> Any:
    if type(leaf) is np.ndarray:
        return _unboxed(leaf, False) if leaf.dtype.kind == "O" else leaf
    if isinstance(leaf, np.generic | np.recarray):
        return leaf
    if is_on_device(leaf):
        return on_host(leaf) if fetch else leaf
    if isinstance(leaf, np.ma.MaskedArray):
        raise FunctransTypeError(
            "A batch holds a masked array, whose mask would be lost.\n"
            "Pass `array.filled(0)` and the mask as two leaves."
        )
    refuse_matrix(leaf, "a batch")
    if not hasattr(leaf, "__array__"):
        return leaf
    plain = np.asarray(leaf)
    return _unboxed(plain, True) if plain.dtype.kind == "O" else plain


def loaded(batch: Any, *, fetch: bool = True) -> Any:
    """The batch with plain arrays for those of pandas, Dask and other libraries. Without `fetch`, CuPy's stay."""
    if any(map(is_future, tree.leaves(batch))):
        raise FunctransTypeError(
            "These batches are Dask futures, which live on workers.\nPass their client as executor=client."
        )
    if any(map(is_lazy, tree.leaves(batch))):
        (batch,) = sys.modules["dask"].compute(batch)
    return tree.map(lambda leaf: _loaded(leaf, fetch), batch)


def uploaded(batch: _Batch) -> _Batch:
    """The batch with its arrays of numbers on the GPU."""
    moved: _Batch = tree.map(
        lambda x: on_device(x) if isinstance(x, np.ndarray) and x.dtype.kind in "biufc" else x, batch
    )
    return moved


def _copy(leaf: object) -> object:
    if not isinstance(leaf, np.ndarray):
        return copy.copy(leaf) if isinstance(leaf, _Sequence) else leaf
    if leaf.dtype.kind == "O":  # its entries may be arrays or lists
        return np.frompyfunc(copied, 1, 1)(leaf, out=np.empty_like(leaf))
    return copy.deepcopy(leaf) if leaf.dtype.hasobject else leaf.copy()


def copied(batch: Any) -> Any:
    return tree.map(_copy, batch)


def size_in_bytes(batch: Any) -> int:
    return sum(leaf.nbytes for leaf in tree.leaves(batch) if isinstance(leaf, np.ndarray))


def is_in_memory(leaf: Any) -> bool:
    """False for an array that is read on demand: memory-mapped, or of Dask, HDF5 or Zarr."""
    if is_lazy(leaf):
        return False
    if not isinstance(leaf, np.ndarray):
        return is_on_device(leaf) or hasattr(leaf, "iloc") or not getattr(leaf, "shape", ())
    while isinstance(leaf, np.ndarray):
        leaf = leaf.base
    return not isinstance(leaf, mmap.mmap)


def _scrambled(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for _ in range(2):
        words = (words ^ (words >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return words


def _digest(item: object) -> int:
    """Of the numbers and the text in any value. Other objects may be made anew for each pass, and have no say."""
    digest = 0
    for leaf in tree.leaves(item):
        if isinstance(leaf, np.ndarray):
            digest = zlib.crc32(checksum(leaf[None]).to_bytes(8), digest)
        elif isinstance(leaf, _Sequence):
            digest = zlib.crc32(_digest(list(leaf)).to_bytes(8), digest)
        elif isinstance(leaf, numbers.Number | str | bytes | np.generic):
            digest = zlib.crc32(repr(leaf).encode(), digest)
    return digest


def _columns(leaf: object) -> list[object]:
    """Any leaf as numbers that change when it does."""
    if not isinstance(leaf, np.ndarray) or not leaf.ndim:
        return [leaf if isinstance(leaf, int | float | str | np.generic) else _digest(leaf)]
    if leaf.dtype.names:
        return [column for name in leaf.dtype.names for column in _columns(leaf[name])]
    if leaf.dtype.kind in "OSUT":
        return [np.fromiter(map(_digest, leaf.ravel().tolist()), np.uint32).reshape(leaf.shape)]
    return [leaf if leaf.dtype.kind in "biufc" else np.ascontiguousarray(leaf)[..., None].view(np.uint8)]


def checksum(batch: Any, *, numbers_only: bool = False) -> int:
    """A sum of one hash for each example, modulo 2**64.

    So the total over a data set is the same however a loader shuffles the examples and groups them.
    """
    hashes, leaves = np.zeros(1, np.uint64), tree.leaves(batch)
    if not numbers_only:
        leaves = [column for leaf in leaves for column in _columns(leaf)]
    for leaf in leaves:
        if isinstance(leaf, np.ndarray) and leaf.ndim and leaf.size and leaf.dtype.kind in "biufc":
            # Words of at most 32 bits, or two flipped signs in one row would cancel.
            words = np.ascontiguousarray(leaf).reshape(len(leaf), -1).view(f"u{min(leaf.itemsize, 4)}")
            weights = _scrambled(np.arange(1, words.shape[1] + 1, dtype=np.uint64))
            hashes = _scrambled(hashes + np.einsum("ij,j->i", words, weights))
        elif isinstance(leaf, int | float | str | np.generic):  # it holds for each example
            hashes = _scrambled(hashes + np.uint64(zlib.crc32(repr(leaf).encode())))
    return int(hashes.sum())
