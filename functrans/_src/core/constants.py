"""Holding on to the user's arrays, which may be changed in place after their use."""

import functools
import weakref
import zlib
from collections.abc import Hashable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from functrans._src.usercode import user_line
from functrans.errors import FunctransValueError

SMALL_BYTES = 16 * 1024
# Up to here, copies cost no more time than digests.
COPIED_BYTES = 8 * 2**20
_BLOCK = 1024
_PIECE = 32 * _BLOCK


@functools.cache
def _weights(dtype: np.dtype[Any]) -> NDArray[Any]:
    return (1 + np.arange(1, _BLOCK + 1) * 0.6180339887498949 % 1).astype(dtype)


_quiet_dot = np.errstate(all="ignore")(np.ndarray.dot)


def fingerprint(array: NDArray[Any]) -> bytes | int:
    """A digest of the contents, which reads the array once and copies little of it."""
    if not (array.flags.c_contiguous or array.flags.f_contiguous):
        if array.size <= _PIECE:
            return fingerprint(array.copy())
        # A column of a table, say. Dense copies of its pieces are read far faster than it could be in place.
        axis = int(np.argmax(np.where(np.array(array.shape) > 1, np.abs(array.strides), -1)))
        pieces = np.array_split(array, min(array.shape[axis], -(-array.size // _PIECE)), axis)
        return hash(tuple(map(fingerprint, pieces)))
    flat = array.ravel("K")
    if flat.dtype.char in "fd":
        # Sums run at the speed of memory, five times that of a checksum. Those of the columns' bits see any
        # change of one entry, however small, and the rows' weighted ones see signs and order.
        whole = flat.size - flat.size % _BLOCK
        rows = flat[:whole].reshape(-1, _BLOCK)
        sums = _quiet_dot(rows, _weights(flat.dtype))
        if np.isfinite(sums).all():
            return bytes(sums.tobytes() + rows.view(np.uint64).sum(0).tobytes() + flat[whole:].tobytes())
    return zlib.crc32(flat.view(np.uint8).data)


def _place(array: NDArray[Any]) -> Hashable:
    return array.ctypes.data, array.shape, array.strides, array.dtype


_SNAPSHOTS: weakref.WeakValueDictionary[Hashable, NDArray[Any]] = weakref.WeakValueDictionary()


def _bytes_of(array: NDArray[Any]) -> bytes | None:
    """Its memory, if that is dense and can never change."""
    base: object = array.base
    return base if type(base) is bytes and array.flags.forc and len(base) == array.nbytes else None


def is_frozen(array: NDArray[Any]) -> bool:
    """Whether it is a snapshot or a view of one, and so can never change."""
    return type(getattr(array.base, "base", array.base)) is bytes


def snapshot(array: NDArray[Any], place: Hashable = None) -> NDArray[Any]:
    """A read-only copy, whose `base` is its bytes. All who take one of an unchanged array, or `place`, share it."""
    if _bytes_of(array) is not None:
        return array
    kept = _SNAPSHOTS.get(place := place or _place(array))
    if kept is None or not same_bits(kept, array):
        order: Literal["C", "F"] = "F" if array.flags.fnc else "C"
        dtype = np.dtype(f"V{array.itemsize}") if array.dtype.hasobject else array.dtype
        kept = _SNAPSHOTS[place] = np.ndarray(array.shape, dtype, array.tobytes(order), order=order)
    return kept


def same_bits(a: NDArray[Any], b: NDArray[Any]) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.nbytes <= SMALL_BYTES or a.dtype.kind not in "biufc":
        return a.tobytes() == b.tobytes()
    if a.strides == b.strides and (bits := _bytes_of(a)) is not None:
        return bits.startswith(b.ravel("K").data)  # memcmp
    raw = f"u{a.itemsize}" if a.itemsize <= 8 else f"V{a.itemsize}"
    return np.array_equal(a.view(raw), b.view(raw))


class Constants:
    """Keeps arrays with the values that they had when they were used.

    With `own`, all are copied. Otherwise large ones are borrowed once `COPIED_BYTES` have gone into copies, and
    `verify` raises if one of those has changed. Using an unchanged array again costs no more memory.
    """

    def __init__(self, *, own: bool) -> None:
        self._own, self._room = own, COPIED_BYTES
        self._copies: dict[Hashable, NDArray[Any]] = {}
        # With a digest of each, and the line that first used it.
        self._borrowed: dict[Hashable, tuple[NDArray[Any], bytes | int, str]] = {}

    def keep(self, array: NDArray[Any]) -> NDArray[Any]:
        if array.nbytes <= 256:
            return array.copy()
        if is_frozen(array):
            return array
        if 0 in array.strides and (core := unbroadcast(array)).size < array.size:
            return np.broadcast_to(self.keep(core), array.shape)
        is_small = array.nbytes <= SMALL_BYTES
        place = id(array) if is_small else _place(array)
        if (kept := self._copies.get(place)) is not None and same_bits(kept, array):
            return kept
        if place in self._borrowed:
            self._verify(place)
            return self._borrowed[place][0]
        if not (is_small or self._own or kept is not None or array.nbytes <= self._room):
            self._borrowed[place] = array, fingerprint(array), user_line()
            return array
        self._room -= array.nbytes
        self._copies[place] = array.copy("K") if is_small else snapshot(array)
        return self._copies[place]

    def keep_argument(self, value: Any) -> Any:
        """`keep` for a value of any kind that comes only once."""
        if not isinstance(value, np.ndarray):
            return value
        return value.copy("K") if value.nbytes <= SMALL_BYTES and 0 not in value.strides else self.keep(value)

    def verify(self) -> None:
        for place in self._borrowed:
            self._verify(place)

    def _verify(self, place: Hashable) -> None:
        array, digest, line = self._borrowed[place]
        if fingerprint(array) != digest:
            raise FunctransValueError(
                f"A {array.dtype.name}{list(array.shape)} array was changed in place after its use at {line}, and "
                "its old values are still needed.\nLarge arrays are not copied: use `array.copy()` there, or make a "
                "new array instead of refilling this one."
            )


def unbroadcast(array: NDArray[Any]) -> NDArray[Any]:
    """The array with each axis that only repeats one entry cut to length 1."""
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
