"""What every transformed function has in common: decorator syntax, its name and docstring, and pickling."""

import functools
import sys
import types
from collections.abc import Callable
from contextvars import copy_context
from typing import Any, TypeAlias

import numpy as np

from functrans._src.core.interpreter import _RUNNING
from functrans._src.usercode import shorten_traceback
from functrans.errors import FunctransError, FunctransTypeError

Function: TypeAlias = Callable[..., Any]


def name_of(f: Any) -> str:
    return str(getattr(f, "__name__", None) or type(f).__name__)


def require_callable(transform: str, f: Any) -> None:
    if not callable(f):
        raise FunctransTypeError(
            f"{transform} needs a function, but got a {type(f).__name__}.\n"
            f"Pass the function itself, as in {transform}(f), and give options by keyword."
        )


class Transformed:
    """The result of a transform. It has the attributes of the callable that does the work, if that has any."""

    def __init__(
        self, recipe: tuple[Function, tuple[Any, ...], dict[str, Any]], f: Function, call: Function
    ) -> None:
        functools.update_wrapper(self, f, updated=())
        self.__wrapped__ = f
        if (
            signature := getattr(call, "__signature__", None)
        ) is not None:  # it takes other arguments than `f`
            self.__signature__ = signature
        self._recipe = recipe
        self._call = call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        before = copy_context()
        try:
            return self._call(*args, **kwargs)
        except FunctransError as error:
            shorten_traceback(error)
            raise
        except KeyboardInterrupt:  # it may have come just as a `with` block was to clean up
            _RUNNING.set(before.get(_RUNNING))
            np.seterr(**before.run(np.geterr))
            raise

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._call, name):
            raise AttributeError(f"this transformed function has no attribute {name!r}")
        return getattr(self._call, name)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        inner = self.__wrapped__
        return f"{self._recipe[0].__name__}({inner if isinstance(inner, Transformed) else name_of(inner)})"

    def __reduce__(self) -> str | tuple[Any, ...]:
        found: Any = sys.modules.get(self.__module__)
        qualified_name: str = self.__dict__.get("__qualname__", "")
        for part in qualified_name.split("."):
            found = getattr(found, part, None)
        # Where this has taken its function's name, that function cannot be pickled by name, but this can.
        return qualified_name if found is self else (_rebuild, (self.__wrapped__, *self._recipe))


def _rebuild(f: Function, transform: Function, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return transform(f, *args, **options)


def transform(build: Function) -> Function:
    """Make a public transform of `build(f, **options)`, so that `@name` and `@name(**options)` both work."""

    @functools.wraps(build)
    def public(*args: Any, **options: Any) -> Any:
        if not args and "f" not in options:
            return functools.partial(public, **options)
        f, rest = (args[0], args[1:]) if args else (options.pop("f"), ())
        require_callable(build.__name__, f)
        return Transformed((public, rest, options), f, build(f, *rest, **options))

    return public
