"""What every transformed function has in common: decorator syntax, its name and docstring, and pickling."""

import contextlib
import functools
import pkgutil
import sys
import types
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any, ParamSpec, Protocol, SupportsIndex, TypeAlias, TypeVar

import numpy as np

from functrans._src.core.interpreter import _RUNNING
from functrans._src.usercode import shorten_traceback
from functrans.errors import FunctransTypeError

Function: TypeAlias = Callable[..., Any]
P = ParamSpec("P")
R = TypeVar("R")


class Decorator(Protocol):
    """A transform that has its options, and gives a function with the same parameters."""

    def __call__(self, f: Callable[P, object], /) -> Callable[P, Any]: ...


def name_of(f: object) -> str:
    return str(getattr(f, "__name__", None) or type(f).__name__)


def require_callable(transform: str, f: object) -> None:
    if not callable(f):
        raise FunctransTypeError(
            f"{transform} needs a function, but got a {type(f).__name__}.\n"
            f"Pass the function itself, as in {transform}(f), and give options by keyword."
        )


def _take_over(old: object, new: object) -> None:
    vars(old).clear()
    vars(old).update(vars(new))


_RELOADING = (
    (lambda old, new: isinstance(old, Wrapper) and type(old) is type(new) and old is not new),
    _take_over,
)


def _join_autoreload() -> None:
    """IPython's `%autoreload` updates what was imported by name in place, if it has a rule for that type."""
    rules = getattr(sys.modules.get("IPython.extensions.autoreload"), "UPDATE_RULES", None)
    if rules is not None and _RELOADING not in rules:
        rules.append(_RELOADING)


def with_short_tracebacks(function: Callable[P, R]) -> Callable[P, R]:
    """For a public function that calls the user's."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            shorten_traceback(error)
            raise

    return call


class Wrapper:
    """Stands in for the user's function: under its name, as a method, and in pickles."""

    def __init__(self, f: Function) -> None:
        functools.update_wrapper(self, f, updated=())
        self.__wrapped__ = f
        _join_autoreload()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        # Where this has taken its function's name, that function cannot be pickled by name, but this can.
        name: str = self.__dict__.get("__qualname__", "")
        with contextlib.suppress(ImportError, AttributeError, ValueError):
            if pkgutil.resolve_name(f"{self.__module__}:{name}") is self:
                return name
        return self.__reduce__()


class Transformed(Wrapper):
    """The result of a transform. It has the attributes of the callable that does the work, if that has any."""

    _watched = ("__wrapped__",)  # the attributes that lead to what the user can change

    def __init__(
        self, recipe: functools.partial[Function], args: Sequence[object], f: Function, call: Function
    ) -> None:
        super().__init__(f)
        if hasattr(call, "__signature__"):  # it takes other arguments than `f`
            self.__signature__ = call.__signature__
        self._recipe, self._args, self._call = recipe, args, call
        # Python calls a method sooner than an instance.
        self._enter = call if isinstance(call, types.FunctionType) else getattr(call, "__call__", call)  # noqa: B004

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        before = copy_context()
        try:
            return self._enter(*args, **kwargs)
        except Exception as error:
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

    def __repr__(self) -> str:
        inner = self.__wrapped__
        return f"{self._recipe.func.__name__}({inner if isinstance(inner, Transformed) else name_of(inner)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe, (self.__wrapped__, *self._args)


def transform(build: Function) -> Function:
    """Make a public transform of `build(f, **options)`, so that `@name` and `@name(**options)` both work."""

    @functools.wraps(build)
    def public(*args: Any, **options: Any) -> Any:
        if not args and "f" not in options:
            return functools.partial(public, **options)
        f, rest = (args[0], args[1:]) if args else (options.pop("f"), ())
        require_callable(build.__name__, f)
        return Transformed(functools.partial(public, **options), rest, f, build(f, *rest, **options))

    return public
