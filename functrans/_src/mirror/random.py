"""Random generators whose draws accept traced values, and that can shuffle and choose from traced arrays."""

import functools
from contextvars import ContextVar
from typing import Any

import numpy as np

from functrans._src.array.handle import TracedArray
from functrans._src.array.promotion import as_handle, is_traced
from functrans._src.core import inside_transform
from functrans._src.functions.calls import Function, accepting, lowered
from functrans._src.mirror.classes import StandInType
from functrans.errors import unsupported

# A generator's methods call each other, and need plain arrays back.
_DRAWING = ContextVar("drawing", default=False)


def _rearrange(method: Function, x: Any, *args: Any, **kwargs: Any) -> Any:
    """Draw positions in place of entries, which takes the same numbers from the generator."""
    name, x = method.__name__, as_handle(x)
    place = 3 if name == "choice" else 0
    axis = args[place] if len(args) > place else kwargs.get("axis", 0)
    args = tuple([0 if i == place else arg for i, arg in enumerate(args)])
    kwargs.pop("axis", None)
    positions = np.arange(x.shape[axis])
    drawn = method(positions, *lowered(args), **lowered(kwargs))
    if name != "shuffle":
        return np.take(x, drawn, axis)
    x[...] = np.take(x, positions, axis)
    return None


def draw(method: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a bound method of one of NumPy's generators."""
    token = _DRAWING.set(True)
    try:
        rearranges = method.__name__ in ("choice", "permutation", "shuffle")
        if rearranges and args and is_traced(args[0]) and as_handle(args[0]).ndim:
            if method.__name__ != "shuffle" or type(args[0]) is TracedArray:
                return _rearrange(method, *args, **kwargs)
            return method(*args, **kwargs)  # a list is shuffled as it is
        is_list = method.__name__ == "shuffle" and args and isinstance(args[0], list)
        plain_args, plain_kwargs = (args, kwargs) if is_list else lowered((args, kwargs))
        if not is_list and is_traced((plain_args, plain_kwargs)):
            raise unsupported(
                f"The random draw `{method.__name__}`",
                "Draw with constant parameters and transform the result, as in `mean + scale * rng.normal(size=n)`.",
            )
        result = method(*plain_args, **plain_kwargs)
    finally:
        _DRAWING.reset(token)
    return accepting(result) if kwargs.get("out") is None else kwargs["out"]


def _method(original: Function) -> Function:
    @functools.wraps(original)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not inside_transform() or _DRAWING.get():
            return original(self, *args, **kwargs)
        return draw(original.__get__(self), *args, **kwargs)

    return method


def _drawing_class(cls: type) -> Any:
    names = [name for name in dir(cls) if not name.startswith("_") and not name.endswith("_state")]
    methods = {name: _method(getattr(cls, name)) for name in names if callable(getattr(cls, name))}
    return StandInType(
        cls.__name__, (cls,), {**methods, "__doc__": cls.__doc__, "__module__": "functrans.numpy.random"}
    )


Generator = _drawing_class(np.random.Generator)
RandomState = _drawing_class(np.random.RandomState)


@functools.wraps(np.random.default_rng)
def default_rng(seed: Any = None) -> Any:
    made = np.random.default_rng(lowered(seed))
    return made if made is seed else Generator(made.bit_generator)


REPLACEMENTS = {"Generator": Generator, "RandomState": RandomState, "default_rng": default_rng}
