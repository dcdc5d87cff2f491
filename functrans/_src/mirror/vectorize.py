"""`np.vectorize`, as a Python loop whose items and results may be traced."""

import re
from typing import Any

import numpy as np

from functrans._src.array.handle import Array
from functrans._src.array.promotion import is_supported, is_traced
from functrans._src.core import inside_transform
from functrans._src.functions.calls import accepting, lowered
from functrans._src.functions.creation import array, asarray
from functrans._src.mirror.classes import StandInType


def _core_ranks(signature: str | None, count: int) -> list[int]:
    """How many trailing axes of each argument go to one call."""
    if signature is None:
        return [0] * count
    groups = re.findall(r"\(([^)]*)\)", signature.split("->")[0])
    return [len(re.findall(r"\w+", group)) for group in groups]


def _assemble(results: list[Any], shape: tuple[int, ...], dtype: Any) -> Array:
    """As in NumPy, the first result decides the dtype."""
    dtype = asarray(results[0]).dtype if dtype is None else np.dtype(dtype)
    if not is_supported(dtype) and not is_traced(results):
        dtype = dtype.char  # strings take the length of the longest
    stacked = array(results, dtype)
    return stacked.reshape(shape + stacked.shape[1:])


class vectorize(np.vectorize, metaclass=StandInType):
    __doc__ = np.vectorize.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not inside_transform() or not callable(self.pyfunc):
            return super().__call__(*args, **kwargs)
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        arrays = {key: asarray(x) for key, x in given.items() if key not in self.excluded}
        ranks = dict(zip(arrays, _core_ranks(self.signature, len(arrays)), strict=True))
        shape = np.broadcast_shapes(*[x.shape[: x.ndim - ranks[key]] for key, x in arrays.items()])
        if 0 in shape or not arrays:
            blanks = {key: np.empty(x.shape, x.dtype) for key, x in arrays.items()}
            return accepting(self._apply(super().__call__, given | blanks))
        arrays = {
            key: np.broadcast_to(x if is_traced(x) else lowered(x), shape + x.shape[x.ndim - ranks[key] :])
            for key, x in arrays.items()
        }
        results = [
            self._apply(self.pyfunc, given | {key: x[index] for key, x in arrays.items()})
            for index in np.ndindex(shape)
        ]
        if not isinstance(results[0], tuple):
            return _assemble(results, shape, self.otypes[0] if self.otypes else None)
        columns = zip(zip(*results, strict=True), self.otypes or [None] * len(results[0]), strict=True)
        return tuple([_assemble(list(column), shape, dtype) for column, dtype in columns])

    @staticmethod
    def _apply(function: Any, arguments: dict[Any, Any]) -> Any:
        named = {key: x for key, x in arguments.items() if isinstance(key, str)}
        return function(*[x for key, x in arguments.items() if key not in named], **named)
