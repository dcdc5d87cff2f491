"""From a library's own object to what the mirrors offer for it, however it was imported."""

import sys
from collections.abc import Callable
from typing import Any

from functrans._src.mirror.modules import SCIPY_MODULES, stand_in
from functrans._src.mirror.numbers import adapt_complex

_NUMPY_MODULES = [
    *("", ".fft", ".linalg", ".random", ".lib.scimath", ".lib.stride_tricks", ".polynomial"),
    *[
        f".polynomial.{name}"
        for name in ("polynomial", "chebyshev", "legendre", "hermite", "hermite_e", "laguerre")
    ],
]
_MODULES = [
    "math",
    "cmath",
    *[f"numpy{name}" for name in _NUMPY_MODULES],
    *[f"scipy.{name}" for name in SCIPY_MODULES],
]

# By a library's class: from one of its instances to an object whose methods take traced values.
ADOPTERS: dict[type, Callable[[Any], object]] = {}


class _Names(dict[int, tuple[object, str]]):
    """By id, each public object of the mirrored modules that are loaded so far, with its dotted name."""

    def __init__(self) -> None:
        self._waiting, self._loaded = _MODULES, 0

    def refresh(self) -> None:
        if len(sys.modules) == self._loaded:
            return
        self._loaded, ready = len(sys.modules), [name for name in self._waiting if name in sys.modules]
        for name in ready:
            items = vars(sys.modules[name])
            for key in items.get("__all__") or [key for key in items if not key.startswith("_")]:
                if callable(items.get(key)) or key in ("r_", "c_", "mgrid", "ogrid"):
                    self.setdefault(id(items[key]), (items[key], f"{name}.{key}"))
        self._waiting = [name for name in self._waiting if name not in ready]


_NAMES = _Names()
_FOUND: dict[int, Any] = {}


def stand_in_for(obj: object) -> Any:
    """Ours, or the object itself."""
    _NAMES.refresh()
    if id(obj) not in _NAMES:
        return obj
    if id(obj) not in _FOUND:
        module, _, leaf = (name := _NAMES[id(obj)][1]).rpartition(".")
        _FOUND[id(obj)] = adapt_complex(leaf) if module == "cmath" else stand_in(name)
    return _FOUND[id(obj)]


def method_for(obj: object, name: str) -> Any:
    """Our version of a method of a library's object or class, or None."""
    if (ours := stand_in_for(obj)) is not obj:
        return getattr(ours, name, None)
    for cls in type(obj).__mro__:
        if cls.__module__.startswith("scipy.stats."):
            stand_in("scipy.stats")
        stand_in_for(cls)  # loading a mirror fills ADOPTERS
        if cls in ADOPTERS:
            return getattr(ADOPTERS[cls](obj), name, None)
    return None
