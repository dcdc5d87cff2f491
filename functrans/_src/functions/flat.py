"""`x.flat`: the entries in C order, whatever the array's layout."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from functrans._src.array.handle import Array, TracedArray, is_scalar
from functrans._src.array.promotion import to_value
from functrans._src.array.validation import invalid
from functrans._src.core import Value
from functrans._src.functions.positions import as_positions, coordinates, flat_entries, in_range
from functrans._src.functions.putting import WRITERS, put
from functrans._src.functions.taking import flat_nonzero
from functrans._src.ir import BOOL
from functrans._src.usercode import user_line
from functrans.errors import FunctransIndexError


def _as_array(item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(map(_as_array, item))
    return item.copy() if isinstance(item, FlatIterator) else item


def _comparison(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda self, other: ufunc(self, other)


class FlatIterator:
    """Stands in for `np.flatiter`."""

    __slots__ = ("base", "index")

    def __init__(self, base: TracedArray) -> None:
        self.base: Array = base
        self.index = 0

    @property
    def coords(self) -> tuple[int, ...]:
        return tuple(coordinates(self.index, self.base.shape)) if self.base.ndim else ()  # type: ignore[arg-type]

    def copy(self) -> Array:
        return self.base.flatten()

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Array:
        if self.index >= len(self):
            raise StopIteration
        entry = self.base[self.coords]
        self.index += 1
        return entry

    def _positions(self, index: Any) -> Value:
        """What `index` picks. As in NumPy, indexing also starts the iteration again."""
        self.index = 0
        if isinstance(index, tuple):
            if len(index) > 1:
                raise FunctransIndexError(f"x.flat takes one index, not {len(index)} (at {user_line()}).")
            index = index[0] if index else ...
        if index is ... or isinstance(index, slice):
            return np.arange(*(slice(None) if index is ... else index).indices(len(self)))
        picks = to_value(index)
        if picks.dtype != BOOL:
            return as_positions(picks if picks.size else [])
        if picks.ndim != 1:
            raise FunctransIndexError(f"A mask for x.flat must have one axis (at {user_line()}).")
        return flat_nonzero(picks)

    def __getitem__(self, index: Any) -> Array:
        return flat_entries(self.base, in_range(self._positions(index), len(self)))

    def __setitem__(self, index: Any, new: Array) -> None:
        positions, new = self._positions(index), _as_array(new)
        if is_scalar(self.base):
            self.base[...] = new  # raises: scalars are immutable
        if not positions.ndim and to_value(new).size != 1:
            raise invalid("One entry of x.flat cannot be set to a sequence")
        put(self.base, positions, new)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.copy(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "at" or any(isinstance(out, FlatIterator) for out in kwargs.get("out", ())):
            return NotImplemented
        return getattr(ufunc, method)(*_as_array(inputs), **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if kwargs.get("out") is self or (function in WRITERS and args and args[0] is self):
            return NotImplemented  # the write would go to a copy
        return function(*_as_array(args), **{name: _as_array(x) for name, x in kwargs.items()})

    __eq__, __ne__ = _comparison(np.equal), _comparison(np.not_equal)
    __lt__, __le__ = _comparison(np.less), _comparison(np.less_equal)
    __gt__, __ge__ = _comparison(np.greater), _comparison(np.greater_equal)


def assign_flat(self: TracedArray, new: Array) -> None:
    FlatIterator(self)[...] = new
