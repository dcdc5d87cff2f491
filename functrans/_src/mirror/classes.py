"""Stand-ins for `np.ndarray` and the scalar types, which also recognise and convert traced values."""

from typing import Any

import numpy as np

from functrans._src.array.handle import TracedArray, is_scalar, is_weak, wrap
from functrans._src.array.promotion import as_dtype, cast, is_traced
from functrans._src.core import inside_transform
from functrans._src.functions.calls import without_hook


class StandInType(type):
    """The metaclass of a subclass that passes for its base: in isinstance, issubclass, `==` and as a dtype."""

    __base__: Any  # type: ignore[misc]

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any) -> Any:
        if any(
            isinstance(base, StandInType) for base in bases
        ):  # the user's subclass derives from NumPy's class
            originals = tuple([base.__base__ if isinstance(base, StandInType) else base for base in bases])
            return type(name, originals, namespace, **options)
        return super().__new__(cls, name, bases, namespace, **options)

    def __instancecheck__(cls, instance: Any) -> bool:
        if type(instance) is not TracedArray:
            return isinstance(instance, cls.__base__)
        like = instance.dtype.type if is_scalar(instance) else np.ndarray
        return not is_weak(instance) and issubclass(like, cls.__base__)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return type.__subclasscheck__(cls.__base__, subclass)  # an abstract base would ask us back

    def __eq__(cls, other: object) -> Any:
        return True if other is cls else cls.__base__ == other

    def __ne__(cls, other: object) -> bool:
        return not cls == other

    def __hash__(cls) -> int:
        return hash(cls.__base__)

    def __repr__(cls) -> str:
        return repr(cls.__base__)


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    original = cls.__base__
    if not inside_transform():
        return original(*args, **kwargs)
    if original is not np.ndarray and len(args) == 1 and not kwargs and is_traced(args):
        return wrap(cast(args[0], as_dtype(original)))
    return without_hook(original, *args, **kwargs)


def has_stand_in(cls: type) -> bool:
    """Whether a traced value can behave as an instance of `cls`."""
    return cls in (np.ndarray, np.generic, np.bool_) or (
        issubclass(cls, np.number) and cls not in (np.timedelta64, np.longdouble, np.clongdouble)
    )


def real_class(x: object) -> object:
    """NumPy's class for a stand-in, also in a tuple."""
    if type(x) is tuple:
        return tuple(map(real_class, x))
    return x.__base__ if isinstance(x, StandInType) else x


def stand_in_class(cls: type) -> Any:
    return StandInType(cls.__name__, (cls,), {"__new__": _construct, "__doc__": cls.__doc__, "__slots__": ()})
