"""From a name of SciPy's to a stand-in that runs our implementation on traced values, and SciPy's on others."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.dispatch import FUNCTIONS, call_numpy
from functrans._src.array.promotion import asarray, is_traced
from functrans._src.functions.calls import lowered
from functrans._src.mirror.modules import stand_in
from functrans._src.mirror.objects import StandIn, Ufunc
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


def supported(name: str) -> dict[str, str]:
    """The names in one of SciPy's modules that take traced values, with their notes."""
    offered, theirs = stand_in(name).__all__, vars(sys.modules[name])  # loading it fills NOTES
    notes = {id(item): note for item, note in NOTES.items()}
    return {key: notes[id(theirs[key])] for key in sorted(offered) if id(theirs.get(key)) in notes}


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


class _SpecialUfunc(Ufunc):
    """Called like SciPy's other functions: without warnings, and with an error that has SciPy's name for it."""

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

    return function


def adapt(name: str, item: Any) -> Any:
    """What we offer under SciPy's `name`. Classes, modules and constants are SciPy's own."""
    if isinstance(item, np.ufunc):
        return _SpecialUfunc(name, item)
    return _function(name, item) if callable(item) and not isinstance(item, type) else item
