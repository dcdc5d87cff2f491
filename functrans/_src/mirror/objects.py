"""Stand-ins for a library's objects that are neither functions nor classes: ufuncs, `np.r_` and their like."""

from typing import Any, SupportsIndex

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, TracedArray
from functrans._src.array.promotion import asarray, cast, is_traced, result_type
from functrans._src.core import inside_transform
from functrans._src.functions.calls import Function, accepting, is_nested, lowered
from functrans.errors import unsupported


class StandIn:
    """Has the attributes of one of a library's objects, and passes for it in `isinstance`."""

    def __init__(self, name: str, original: Any) -> None:
        self._name = name
        self._original = original
        self.__doc__ = original.__doc__

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # np.ufunc cannot be subclassed, but isinstance asks this too
        return type(self._original)

    def __getattr__(self, name: str) -> Any:
        if name == "_original":
            raise AttributeError(name)
        return getattr(self._original, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            vars(self)[name] = value
        else:
            setattr(self._original, name, value)

    def __dir__(self) -> list[str]:
        return dir(self._original)

    def __repr__(self) -> str:
        return repr(self._original)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """It pickles by the name under which its mirror offers it."""
        return vars(self)["__qualname__"]


def _ufunc_method(name: str) -> Function:
    def method(self: "Ufunc", /, *args: Any, **kwargs: Any) -> Any:
        function = self._original if name == "__call__" else getattr(self._original, name)
        if not inside_transform():
            return function(*args, **kwargs)
        # The first two arguments of `at` are a destination and an index.
        arrays = [asarray(x) if (name != "at" or i > 1) and is_nested(x) else x for i, x in enumerate(args)]
        result = function(*arrays, **kwargs)
        return accepting(result) if kwargs.get("out") is None else result

    method.__name__ = name
    return method


class Ufunc(StandIn):
    """Stands in for a ufunc, and compares equal to it. It finds traced values in lists, and its results accept them."""

    def __init__(self, name: str, original: np.ufunc) -> None:
        super().__init__(name, original)
        self.__wrapped__ = original

    __call__ = _ufunc_method("__call__")
    accumulate = _ufunc_method("accumulate")
    at = _ufunc_method("at")
    outer = _ufunc_method("outer")
    reduce = _ufunc_method("reduce")
    reduceat = _ufunc_method("reduceat")

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)


class Indexer(StandIn):
    """Stands in for `np.r_`, `np.c_`, `np.mgrid` or `np.ogrid`."""

    def __getitem__(self, key: Any) -> Any:
        original, items = self._original, key if isinstance(key, tuple) else (key,)
        if not inside_transform():
            return original[key]
        if hasattr(original, "axis") and is_traced(items):
            return _join(original, items)
        plain = [
            slice(*lowered((x.start, x.stop, x.step))) if type(x) is slice else lowered(x) for x in items
        ]
        return accepting(original[tuple(plain) if isinstance(key, tuple) else plain[0]])


def _join(original: Any, items: tuple[Any, ...]) -> Array:
    directive = items[:1] if isinstance(items[0], str) else ()
    if directive in (("r",), ("c",)):
        raise unsupported("A np.matrix", "Leave the directive out, and reshape the result.")
    parts = [np.r_[x] if type(x) is slice else x for x in items[len(directive) :]]
    dtype = result_type(*parts)
    values = [cast(part, dtype) for part in parts]
    # The directive only adds axes of length 1, so NumPy's treatment of one blank part gives the shape.
    shaped = [ops.reshape(x, original[(*directive, np.empty(x.shape, bool))].shape) for x in values]
    axis = int(directive[0].split(",")[0]) if directive else original.axis
    return accepting(np.concatenate([TracedArray(x) for x in shaped], axis))
