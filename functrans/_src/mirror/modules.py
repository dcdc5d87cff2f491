"""Modules that mirror NumPy's, and the import hook that serves `import functrans.numpy.linalg` and its like."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PREFIX = "functrans."
_SPECIAL_NAMES = ("__all__", "__version__", "__array_api_version__", "__array_namespace_info__", "_NoValue")
# NumPy's other modules (ma, testing, typing, ...) make no arrays that could hold traced values.
_ADAPTED = ("emath", "fft", "lib", "linalg", "polynomial", "random")


def _original(name: str) -> ModuleType:
    return importlib.import_module(name.removeprefix(_PREFIX).replace("numpy.emath", "numpy.lib.scimath"))


def mirror(module: ModuleType) -> None:
    """Give `module` the names of the NumPy module that it is named after."""
    path = module.__name__.split(".")[2:]

    def lookup(name: str) -> Any:
        original = _original(module.__name__)
        if name.startswith("_") and name not in (*_SPECIAL_NAMES, *getattr(original, "__all__", ())):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        if name == "__all__":  # without it, `import *` would find only the names that have been used
            return getattr(original, name, None) or [n for n in dir(original) if not n.startswith("_")]
        found = getattr(original, name)
        if isinstance(found, ModuleType):
            if [*path, name][0] in _ADAPTED and found.__name__.startswith("numpy."):
                found = importlib.import_module(f"{module.__name__}.{name}")
        elif not name.startswith("_") and (not path or path[0] in _ADAPTED):
            from functrans._src.mirror.names import adapted

            found = adapted(found, module.__name__, name)
        return vars(module).setdefault(name, found)

    vars(module).update(__getattr__=lookup, __dir__=lambda: dir(_original(module.__name__)))


class Submodules:
    """Finds and loads a mirror of each public module of NumPy's. It answers for no other name."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith(f"{_PREFIX}numpy.") or "._" in name:
            return None
        try:
            _original(name)
        except ModuleNotFoundError:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        module.__doc__ = _original(module.__name__).__doc__
        mirror(module)


def install(name: str) -> None:
    """Make the package `name` the mirror of `numpy`."""
    mirror(sys.modules[name])
    sys.meta_path.append(Submodules())
