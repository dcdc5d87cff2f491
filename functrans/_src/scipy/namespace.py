"""From a name of SciPy's to a stand-in that runs our implementation on traced values, and SciPy's on others."""

import contextlib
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
from functrans._src.core import inside_transform
from functrans._src.functions.calls import lowered
from functrans._src.mirror.classes import StandInType
from functrans._src.mirror.modules import stand_in
from functrans._src.mirror.objects import StandIn, Ufunc
from functrans._src.mirror.table import ADOPTERS
from functrans._src.staging import Staging
from functrans.errors import ConcretizationError, unsupported

F = TypeVar("F", bound=Callable[..., Any])

# By SciPy's function: our implementation. A ufunc's is in NumPy's dispatch tables.
IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
# By SciPy's function, ufunc or distribution: what the manual says beside its name.
NOTES: dict[Any, str] = {}
# SciPy's functions whose results must later take traced values, so that ours serve plain arguments too.
ALWAYS: set[Any] = set()


class _CallingBack(functools.partial[Any]):
    pass


class _IsTraced(Exception):
    """A function that SciPy was given has used a traced value."""


def _returning_plain(f: Any) -> Any:
    def function(*args: Any, **kwargs: Any) -> Any:
        with Staging("solver", own_constants=False) as staging:  # it also sees a mere comparison
            result = f(*args, **kwargs)
        if staging.captured or is_traced(result):
            raise _IsTraced
        return lowered(result)

    return functools.wraps(f)(function) if callable(f) and not isinstance(f, type) else f


def provides(module: ModuleType, *names: str, note: str = "", calls_back: bool = False) -> Callable[[F], F]:
    """Register the decorated function for those of `names` that this release of SciPy has.

    With `calls_back`, SciPy's takes functions, which may close over traced values. Ours then gets SciPy's first.
    """

    def register(function: F) -> F:
        for name in names or [function.__name__]:
            if hasattr(module, name):
                theirs = getattr(module, name)
                IMPLEMENTATIONS[theirs] = _CallingBack(function, theirs) if calls_back else function
                NOTES[theirs] = note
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
    if isinstance(ours, _CallingBack) and inside_transform():
        with contextlib.suppress(_IsTraced, ConcretizationError):
            if not is_traced((args, kwargs)):
                options = {key: _returning_plain(x) for key, x in kwargs.items()}
                return call_numpy(theirs, list(map(_returning_plain, args)), options)
    elif not is_traced((args, kwargs)) and not (ours is not None and theirs in ALWAYS):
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


def provides_class(
    theirs: type, build: Callable[..., Any], adopt: Callable[[Any], object] | None, note: str
) -> None:
    """`build` takes the class's arguments. `adopt` gives our object for one of SciPy's, if its methods need that."""
    IMPLEMENTATIONS[theirs], NOTES[theirs] = build, note
    if adopt is not None:
        ADOPTERS[theirs] = lambda obj: _Adopted(obj, adopt)


class _Adopted:
    """An object of SciPy's, whose methods are ours when they get a traced value."""

    def __init__(self, obj: object, adopt: Callable[[Any], object]) -> None:
        self._obj, self._adopt = obj, adopt

    def __getattr__(self, name: str) -> Callable[..., Any]:
        base: Any = type(self._obj).__base__ if isinstance(type(self._obj), StandInType) else type(self._obj)
        label, theirs = f"{base.__name__}.{name}", functools.partial(getattr(base, name), self._obj)

        def method(*args: Any, **kwargs: Any) -> Any:
            ours = getattr(self._adopt(self._obj), name, None) if is_traced((args, kwargs)) else None
            return _like(self._obj, call(label, theirs, ours, args, kwargs))

        return method


def _like(model: object, result: Any) -> Any:
    """An object that SciPy has made, in the class of our stand-in, so that its methods take traced values too."""
    cls = model if isinstance(model, type) else type(model)
    if isinstance(cls, StandInType) and type(result) is cls.__base__ and cls.__base__ in ADOPTERS:
        with contextlib.suppress(TypeError):  # a compiled class
            result.__class__ = cls
    return result


def _class(name: str, theirs: Any) -> type:
    build = IMPLEMENTATIONS[theirs]

    def construct(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        return _like(cls, call(name, theirs, build, args, kwargs)) if args or kwargs else theirs.__new__(cls)

    def method(key: str) -> Any:
        if not key.startswith("from_"):
            return lambda self, *args, **kwargs: getattr(ADOPTERS[theirs](self), key)(*args, **kwargs)
        ours, own = getattr(build, key, None), getattr(theirs, key)
        return classmethod(
            lambda cls, *args, **kwargs: _like(cls, call(f"{name}.{key}", own, ours, args, kwargs))
        )

    methods = {"__new__": construct, "__init__": lambda *args, **kwargs: None, "__doc__": theirs.__doc__}
    keys = [key for key in dir(theirs) if not key.startswith("_") or key in ("__call__", "__mul__")]
    for key in keys if theirs in ADOPTERS else ():
        if key.startswith("from_") or inspect.isfunction(inspect.getattr_static(theirs, key)):
            methods[key] = method(key)
    metaclass = (
        type("StandInType", (StandInType, type(theirs)), {}) if type(theirs) is not type else StandInType
    )
    made: type = metaclass(theirs.__name__, (theirs,), methods)
    return made


def adapt(name: str, item: Any) -> Any:
    """What we offer under SciPy's `name`. Modules, constants and most classes are SciPy's own."""
    if isinstance(item, type) and item in IMPLEMENTATIONS:
        return _class(name, item)
    if isinstance(item, np.ufunc):
        return _SpecialUfunc(name, item)
    return _function(name, item) if callable(item) and not isinstance(item, type) else item
