"""Arithmetic between traced arrays and the labelled ones of pandas and xarray, with the meaning that those give it.

They skip NaN in reductions, and align by label. The first is kept, and operands whose labels differ are refused.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from functrans._src.array.handle import Array, TracedArray
from functrans._src.primitives.operators import BINARY, COMPARISONS, UNARY
from functrans._src.tree.kinds import register
from functrans._src.usercode import package_name
from functrans.errors import UnsupportedAttributeError, UnsupportedError, unsupported

# A Series, a DataFrame or a DataArray.
Table = Any

_REDUCTIONS = ("max", "mean", "median", "min", "prod", "std", "sum", "var")
# NumPy leaves these to a method of the table, which differs from its own.
_BY_METHOD = [
    "argmax",
    "argmin",
    "argsort",
    "cumprod",
    "ptp",
    "repeat",
    "squeeze",
    "swapaxes",
    "take",
    "transpose",
]
_KEYWORDS = {"a_min": "lower", "a_max": "upper"}
_CONVERT = "Convert it with `.to_numpy()` first, which drops its labels."


def _is_pandas(x: object) -> bool:
    return hasattr(type(x), "iloc")


def is_table(x: object) -> bool:
    cls = type(x)
    return (
        cls is Labelled
        or _is_pandas(x)
        or (package_name(cls.__module__), cls.__name__) == ("xarray", "DataArray")
    )


def _labels(like: Table) -> list[tuple[object, Any]]:
    """The name and the index of each axis."""
    return (
        [(None, axis) for axis in like.axes]
        if _is_pandas(like)
        else [(d, like.get_index(d)) for d in like.dims]
    )


def _require_equal(first: Sequence[tuple[object, Any]], second: Sequence[tuple[object, Any]]) -> None:
    if not all(a == b and i.equals(j) for (a, i), (b, j) in zip(first, second, strict=True)):
        raise unsupported(
            "Aligning tables whose labels differ, or come in another order,",
            "Give them one index first, with `reindex` or `align`; or use `.to_numpy()` to pair them by position.",
        )


def dressed(like: Table, values: Array) -> Array:
    """`values` with the labels of `like`, if they have its shape."""
    if np.shape(values) != np.shape(like) or not np.shape(like) or not is_table(like):
        return values
    if type(values) is TracedArray:
        return Labelled(values, like)
    if not _is_pandas(like):
        return like.copy(data=values)
    return type(like)(values, *like.axes, **({"name": like.name} if like.ndim == 1 else {}))


def without_labels(x: Array) -> Array:
    return x.values if type(x) is Labelled else x


def _parts(x: Array) -> tuple[Array, Table | None]:
    return (x.values, x.like) if type(x) is Labelled else (np.asarray(x), x) if is_table(x) else (x, None)


def with_labels(function: Callable[..., Array], operands: Sequence[Array]) -> Array:
    """An elementwise function, or matmul, of operands among which some are tables."""
    values, likes = zip(*map(_parts, operands), strict=True)
    tables = [like for like in likes if like is not None]
    if function is np.matmul:
        if not all(map(_is_pandas, tables)):
            raise unsupported("`@` with a DataArray", _CONVERT)
        if len(tables) == 2:
            _require_equal(_labels(tables[0])[-1:], _labels(tables[1])[:1])
        a, b = (
            np.zeros(np.shape(x)) if like is None else like for x, like in zip(values, likes, strict=True)
        )
        return dressed(a @ b, function(*values))
    widest = max(tables, key=np.ndim)
    for table in tables:
        _require_equal(_labels(widest)[widest.ndim - table.ndim :], _labels(table))
    results = function(*values)
    if np.shape(results[0] if isinstance(results, tuple) else results) != widest.shape:
        raise unsupported("Broadcasting a table to a larger shape", _CONVERT)
    return (
        tuple([dressed(widest, y) for y in results])
        if isinstance(results, tuple)
        else dressed(widest, results)
    )


class _Selector:
    def __init__(self, array: "Labelled", name: str) -> None:
        self._array, self._name = array, name

    def __getitem__(self, key: Any) -> Array:
        """The library picks among the positions, and we take those."""
        values, like = self._array.values, self._array.like
        positions = dressed(like, np.arange(values.size).reshape(values.shape))
        key = dressed(key.like, np.asarray(key.values)) if type(key) is Labelled else key
        picked = (getattr(positions, self._name) if self._name else positions)[key]
        return dressed(picked, values.reshape(-1)[np.asarray(picked)])


class Labelled:
    """Traced `values` that stand for a table with the labels of `like`."""

    __slots__ = ("like", "values")
    __pandas_priority__ = 6000
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, values: Array, like: Table) -> None:
        self.values, self.like = values, like

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "ndim", "shape", "size"):
            return getattr(self.values, name)
        if name in ("columns", "coords", "dims", "index", "name"):
            return getattr(self.like, name)
        if name in ("iloc", "loc"):
            return _Selector(self, name)
        if name in _REDUCTIONS:
            return functools.partial(self._reduce, name)
        if name in ("abs", "copy"):
            return lambda: with_labels(getattr(np, name), [self])
        raise UnsupportedAttributeError(str(self._refusal(f"`{name}`")))

    def _refusal(self, what: str) -> UnsupportedError:
        return unsupported(f"{what} of a {type(self.like).__name__}", _CONVERT)

    def _reduce(self, name: str, axis: Any = ..., *, skipna: bool = True, **options: Any) -> Array:
        if not {"ddof"}.issuperset(options):
            raise self._refusal(f"`{name}` with `{next(iter(options))}=`")
        is_pandas = _is_pandas(self.like)
        axis = {...: 0 if is_pandas else None, "index": 0, "columns": 1}.get(axis, axis)
        axis = self.like.dims.index(axis) if isinstance(axis, str) and not is_pandas else axis
        like = getattr(dressed(self.like, np.zeros(self.shape)), name)(axis=axis)
        options.update({"ddof": options.get("ddof", int(is_pandas))} if name in ("std", "var") else {})
        function = getattr(np, f"nan{name}" if skipna else name)
        return dressed(like, function(self.values, (axis or 0) if np.ndim(like) else None, **options))

    def cumsum(self, axis: int | None = None) -> Array:
        if not _is_pandas(self.like):
            raise self._refusal("`cumsum`")
        return dressed(
            self.like, np.where(np.isnan(self.values), np.nan, np.nancumsum(self.values, axis or 0))
        )

    def clip(self, lower: Array = None, upper: Array = None, **options: Array) -> Array:
        lower, upper = options.pop("min", lower), options.pop("max", upper)
        if options:
            raise self._refusal(f"`clip` with `{next(iter(options))}=`")
        return with_labels(np.clip, [self, lower, upper])

    def round(self, decimals: int = 0) -> Array:
        return dressed(self.like, np.round(self.values, decimals))

    def __contains__(self, key: object) -> bool:
        return key in (self.like if _is_pandas(self.like) else self.values)

    def to_numpy(self) -> Array:
        return self.values

    def dot(self, other: Array) -> Array:
        return with_labels(np.matmul, [self, other])

    def __len__(self) -> int:
        return len(self.like)

    def __iter__(self) -> Iterator[Array]:
        if self.ndim > 1:
            raise self._refusal("Iterating over the axes")
        return (x for x in self.values)

    def __getitem__(self, key: Any) -> Array:
        return _Selector(self, "")[key]

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise self._refusal("Assigning to an entry")

    def __bool__(self) -> NoReturn:
        raise self._refusal("The truth value")

    def __repr__(self) -> str:
        return f"<traced {type(self.like).__name__}: {self.values!r}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.values.__array__(dtype, copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Array, **kwargs: Any) -> Array:
        if method != "__call__" or kwargs:
            raise self._refusal(f"This call of np.{ufunc.__name__}")
        return with_labels(ufunc, inputs)

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        name = {"amax": "max", "amin": "min", "around": "round"}.get(function.__name__, function.__name__)
        if args and args[0] is self:
            if name in _BY_METHOD:
                raise self._refusal(f"np.{name}")
            if name in _REDUCTIONS and name != "median":
                options = ({"ddof": 0} if name in ("std", "var") else {}) | kwargs
                return self._reduce(name, *args[1:] or [options.pop("axis", None)], **options)
            if name in ("clip", "cumsum", "round"):
                return getattr(self, name)(
                    *args[1:], **{_KEYWORDS.get(key, key): x for key, x in kwargs.items()}
                )
        plain = [
            list(map(without_labels, x)) if isinstance(x, list | tuple) else without_labels(x) for x in args
        ]
        return function(*plain, **{key: without_labels(x) for key, x in kwargs.items()})


def _operator(ufunc: np.ufunc, step: int = 1) -> Callable[..., Array]:
    return lambda *operands: with_labels(ufunc, operands[::step])


def _in_place(ufunc: np.ufunc) -> Callable[[Labelled, Array], Array]:
    def method(self: Labelled, other: Array) -> Array:
        result = with_labels(ufunc, [self, other])
        if type(result) is not Labelled:
            return result
        self.values, self.like = result.values, result.like
        return self

    return method


for _name, _ufunc in (
    UNARY | COMPARISONS | (_ARITHMETIC := BINARY | {"pow": np.power, "matmul": np.matmul})
).items():
    setattr(Labelled, f"__{_name}__", _operator(_ufunc))
    if _name in _ARITHMETIC:
        setattr(Labelled, f"__r{_name}__", _operator(_ufunc, -1))
        setattr(Labelled, f"__i{_name}__", _in_place(_ufunc))


class _Labels:
    """A table as the static data of a tree. It equals only itself, as a table's own `==` gives a table."""

    def __init__(self, like: Table) -> None:
        self.like = like

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Labels) and other.like is self.like

    def __hash__(self) -> int:
        return id(self.like)


register(
    Labelled, lambda x: ([x.values], _Labels(x.like)), lambda labels, parts: dressed(labels.like, *parts)
)
