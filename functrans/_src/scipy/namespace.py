"""From a name of SciPy's to a stand-in that runs our implementation on traced values, and SciPy's on others."""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.dispatch import FUNCTIONS, call_numpy
from functrans._src.array.promotion import asarray, is_traced
from functrans._src.functions.calls import lowered
from functrans.errors import unsupported

F = TypeVar("F", bound=Callable[..., Any])

# By SciPy's function: our implementation. A ufunc's is in NumPy's dispatch tables.
IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
# By SciPy's function, ufunc or distribution: what the manual says beside its name.
NOTES: dict[Any, str] = {}


def provides(module: ModuleType, *names: str, note: str = "") -> Callable[[F], F]:
    """Register the decorated function for those of `names` that this release of SciPy has."""

    def register(function: F) -> F:
        for name in names or [function.__name__]:
            if hasattr(module, name):
                IMPLEMENTATIONS[getattr(module, name)] = function
                NOTES[getattr(module, name)] = note
        return function

    return register


def supported(ours: ModuleType, theirs: ModuleType) -> dict[str, str]:
    """The names in a module that take traced values, with their notes."""
    notes = {id(item): note for item, note in NOTES.items()}
    found = {name: id(vars(theirs).get(name)) for name in sorted(ours.__all__)}
    return {name: notes[key] for name, key in found.items() if key in notes}


class StandIn:
    """Has the attributes of one of SciPy's objects, and passes for it in `isinstance`."""

    def __init__(self, name: str, original: Any) -> None:
        self._name = name
        self._original = original
        self.__doc__ = original.__doc__

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._original)

    def __getattr__(self, name: str) -> Any:
        if name == "_original":
            raise AttributeError(name)
        return getattr(self._original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            vars(self)[name] = value
        else:
            setattr(self._original, name, value)

    def __dir__(self) -> list[str]:
        return dir(self._original)

    def __repr__(self) -> str:
        return repr(self._original)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _find, (self._name,)


def _find(name: str) -> Any:
    """The stand-in for a name such as `scipy.special.erf`."""
    module, _, attribute = name.rpartition(".")
    return getattr(__import__(f"functrans.{module}", fromlist=[attribute]), attribute)


def _original(item: Any) -> Any:
    return item._original if isinstance(item, StandIn) else item


def call(
    name: str,
    theirs: Callable[..., Any],
    ours: Callable[..., Any] | None,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    """Our implementation if an argument is traced, and otherwise SciPy's."""
    if ours is None and is_traced((args, kwargs)):
        args, kwargs = lowered((args, kwargs))  # a traced size becomes a guard
    if not is_traced((args, kwargs)):
        return call_numpy(theirs, list(map(_original, args)), {k: _original(v) for k, v in kwargs.items()})
    if ours is None:
        raise unsupported(name)
    try:
        # Our compositions compute both sides of each `where`, which must not warn where SciPy does not.
        with np.errstate(all="ignore"):
            return ours(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(ours).bind(*args, **kwargs)
        except TypeError as error:
            raise unsupported(f"This call of {name}", f"Its arguments do not fit: {error}.") from None
        raise


class _Ufunc(StandIn):
    """Unlike the ufunc itself, it finds traced values in lists, and returns arrays that accept them."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        known = self._original in ops.BY_UFUNC or self._original in FUNCTIONS
        return call(self._name, self._original, self._dispatch if known else None, args, kwargs)

    def _dispatch(self, *args: Any, **kwargs: Any) -> Any:
        return self._original(*[asarray(x) if isinstance(x, list | tuple) else x for x in args], **kwargs)


def _function(name: str, theirs: Callable[..., Any]) -> Callable[..., Any]:
    ours = IMPLEMENTATIONS.get(theirs)

    @functools.wraps(theirs)
    def function(*args: Any, **kwargs: Any) -> Any:
        return call(name, theirs, ours, args, kwargs)

    # So that it pickles by name.
    function.__module__, _, function.__qualname__ = f"functrans.{name}".rpartition(".")
    return function


def stand_in(name: str, item: Any) -> Any:
    """What we offer under SciPy's `name`. Classes, modules and constants are SciPy's own."""
    if isinstance(item, np.ufunc):
        return _Ufunc(name, item)
    return _function(name, item) if callable(item) and not isinstance(item, type) else item


def mirror(
    namespace: dict[str, Any], theirs: ModuleType, convert: Callable[[str, Any], Any] = stand_in
) -> None:
    """Give the module with this `namespace` all the names of `theirs`, each converted at first use."""

    def module_getattr(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        return namespace.setdefault(name, convert(f"{theirs.__name__}.{name}", getattr(theirs, name)))

    namespace.update(
        __all__=list(theirs.__all__),
        __getattr__=module_getattr,
        __dir__=lambda: [name for name in dir(theirs) if not name.startswith("_")],
    )
