"""`x[mask]` for a traced mask, without a guard on how many entries it picks.

It keeps every row, and the mask beside them. Whatever needs the true shape is refused, and `jit` then takes the guard.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, read, wrap
from functrans.errors import ConcretizationError


class Selected(NDArrayOperatorsMixin):
    def __init__(self, rows: Array, mask: Array) -> None:
        self.rows, self.mask = rows, mask

    @staticmethod
    def of(array: Array, mask: Array) -> "Selected":
        """The other rows repeat a picked one, so that computing with them can raise nothing new."""
        rows, mask = array.reshape(mask.size, *array.shape[mask.ndim :]), mask.reshape(-1).copy()
        spare = wrap(ops.stop_gradient(read(rows[np.argmax(mask)])))
        return Selected(np.where(_along(mask, rows), rows, spare), mask)

    def rows_under(self, mask: Array) -> Array:
        if mask is not self.mask and not (
            mask.size == self.mask.size and np.all(mask.reshape(-1) == self.mask)
        ):
            _refuse()
        return self.rows

    @property
    def shape(self) -> tuple[Any, ...]:
        return wrap(read(np.sum(self.mask)), weak=True), *self.rows.shape[1:]

    @property
    def size(self) -> Any:
        return self.shape[0] * (self.rows.size // len(self.rows))

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "ndim"):
            return getattr(self.rows, name)
        if name in ("astype", "clip", "copy"):
            return lambda *args: Selected(getattr(self.rows, name)(*args), self.mask)
        if name in _REDUCTIONS or name == "dot":
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        return _refuse()

    def __getitem__(self, key: Any) -> "Selected":
        is_by_column = type(key) is tuple and type(key[0]) is slice and key[0] == slice(None)
        if not is_by_column or not all(item is None or type(item) in (int, slice) for item in key):
            _refuse()
        return Selected(self.rows[key].copy(), self.mask)

    def _refused(self, *args: object, **kwargs: object) -> NoReturn:
        _refuse()

    __array__ = __bool__ = __iter__ = __len__ = __setitem__ = _refused

    def _aligned(self, operands: Sequence[Any]) -> list[Array]:
        rank = max(x.ndim if type(x) is Selected else np.ndim(x) for x in operands)
        for x in operands:
            if x.ndim < rank if type(x) is Selected else np.ndim(x) == rank and np.shape(x)[0] != 1:
                _refuse()
        return [x.rows_under(self.mask) if type(x) is Selected else x for x in operands]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        out = kwargs.pop("out", None)
        if method != "__call__" or kwargs or ufunc.nout > 1 or (out and out[0] is not inputs[0]):
            _refuse()
        if ufunc.signature is not None:
            return _product(*inputs) if ufunc is np.matmul and not out else _refuse()
        rows = ufunc(*self._aligned(inputs))
        if out:
            out[0].rows = rows.astype(out[0].dtype, casting="same_kind")
        return out[0] if out else Selected(rows, self.mask)

    def __array_function__(
        self, f: Callable[..., Any], types: object, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        if f in (np.where, np.clip) and len(args) == 3 and not kwargs:
            return Selected(f(*self._aligned(args)), self.mask)
        if f is np.dot and not kwargs:
            return _product(*args)
        if (
            f.__name__ not in _REDUCTIONS
            or args[0] is not self
            or args[2:]
            or kwargs.keys() - {"axis", "ddof"}
        ):
            _refuse()
        axis = args[1] if args[1:] else kwargs.pop("axis", None)
        if axis is not None and np.all(np.mod(axis, self.ndim)):
            return Selected(f(self.rows, axis, **kwargs), self.mask)
        if not _REDUCTIONS[f.__name__] and not np.any(self.mask):
            _refuse()
        if f.__name__ in ("max", "min"):
            kwargs["initial"] = -np.inf if f.__name__ == "max" else np.inf
        return f(self.rows, axis, where=_along(self.mask, self.rows), **kwargs)


# Each, and whether it is defined for no entries.
_REDUCTIONS = dict.fromkeys(["all", "any", "prod", "sum"], True) | dict.fromkeys(
    ["max", "mean", "min", "std", "var"]
)


def _along(mask: Array, rows: Array) -> Array:
    return mask.reshape(-1, *[1] * (rows.ndim - 1))


def _product(a: Any, b: Any) -> Any:
    if type(a) is type(b) and a.ndim == 1 and b.ndim <= 2:
        return np.sum((a if b.ndim == 1 else a[:, None]) * b, 0)
    is_by_rows = type(a) is Selected and type(b) is not Selected and a.ndim == 2 and np.ndim(b) in (1, 2)
    return Selected(a.rows @ b, a.mask) if is_by_rows else _refuse()


def _refuse() -> NoReturn:
    raise ConcretizationError("This needs the number of entries that a traced mask picks.")
