"""Holding on to the user's arrays, which may be changed in place after their use."""

import functools
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from functrans._src.usercode import user_line
from functrans.errors import FunctransValueError

SMALL_BYTES = 16 * 1024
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
        # Weighted block sums run at the speed of memory, ten times that of a checksum. They miss only
        # changes below the rounding of a block's largest entry; an inf or NaN would hide its whole block.
        whole = flat.size - flat.size % _BLOCK
        sums = _quiet_dot(flat[:whole].reshape(-1, _BLOCK), _weights(flat.dtype))
        if np.vdot(sums, sums) < np.inf or np.isfinite(sums).all():
            return bytes(sums.tobytes() + flat[whole:].tobytes())
    return zlib.crc32(flat.view(np.uint8).data)


class Constants:
    """Keeps arrays with the values that they had when they were used.

    Small arrays are copied. Large ones are copied too if `own` is set; otherwise they are borrowed, and
    `verify` raises if one has changed. Using an unchanged array again costs no more memory.
    """

    def __init__(self, *, own: bool) -> None:
        self._own = own
        # By where an array lies in memory: what stands for it, and its digest if that is the array itself.
        self._seen: dict[Any, tuple[NDArray[Any], bytes | int]] = {}
        self._lines: dict[Any, str] = {}

    def keep(self, array: NDArray[Any]) -> NDArray[Any]:
        if array.nbytes <= 256:
            return array.copy()
        if 0 in array.strides and (core := unbroadcast(array)).size < array.size:
            return np.broadcast_to(self.keep(core), array.shape)
        small = array.nbytes <= SMALL_BYTES
        place = (id(array) if small else array.ctypes.data, array.shape, array.strides, array.dtype)
        exact = small or self._own
        digest = 0 if exact else fingerprint(array)
        if seen := self._seen.get(place):
            if _same_bits(seen[0], array) if exact else seen[1] == digest:
                return seen[0]
            if not exact:
                raise self._changed(place)
        kept = array.copy("K") if exact else array
        self._seen[place] = (kept, digest)
        if not exact:
            self._lines[place] = user_line()
        return kept

    def keep_argument(self, value: Any) -> Any:
        """`keep` for a value of any kind that comes only once."""
        if not isinstance(value, np.ndarray):
            return value
        return value.copy("K") if value.nbytes <= SMALL_BYTES and 0 not in value.strides else self.keep(value)

    def verify(self) -> None:
        for place in self._lines:
            array, digest = self._seen[place]
            if fingerprint(array) != digest:
                raise self._changed(place)

    def _changed(self, place: Any) -> FunctransValueError:
        array = self._seen[place][0]
        return FunctransValueError(
            f"A {array.dtype.name}{list(array.shape)} array was changed in place after its use at "
            f"{self._lines[place]}, and its old values are still needed.\nArrays over {SMALL_BYTES // 1024} KiB "
            "are not copied: use `array.copy()` there, or make a new array instead of refilling this one."
        )


def unbroadcast(array: NDArray[Any]) -> NDArray[Any]:
    """The array with each axis that only repeats one entry cut to length 1."""
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]


def _same_bits(a: NDArray[Any], b: NDArray[Any]) -> bool:
    if a.nbytes <= SMALL_BYTES:
        return a.tobytes() == b.tobytes()
    raw = f"u{a.itemsize}" if a.itemsize <= 8 else f"V{a.itemsize}"
    return np.array_equal(a.view(raw), b.view(raw))
