"""Modules that mirror NumPy's and SciPy's, and the import hook that serves `functrans.numpy.linalg` and its like.

Only importing `functrans.numpy` or `functrans.scipy` installs the hook.
"""

import importlib
import pkgutil
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, TypeAlias

# (the dotted name of a library's object, the object) -> its stand-in, or the object itself if it needs none
Adapter: TypeAlias = Callable[[str, Any], Any]

# From a library's name to the package that stands in for it.
MIRRORS = {"numpy": "functrans.numpy", "scipy": "functrans.scipy", "math": "functrans.math"}
# Those of SciPy's modules that have a file in `functrans.scipy`.
SCIPY_MODULES = (
    *(
        "special",
        "linalg",
        "stats",
        "signal",
        "sparse",
        "sparse.linalg",
        "integrate",
        "optimize",
        "interpolate",
    ),
    *("spatial", "spatial.distance", "spatial.transform", "fft", "fftpack", "ndimage"),
)

_PREFIXES = tuple([f"{package}." for package in MIRRORS.values()])
_SPECIAL_NAMES = ("__version__", "__array_api_version__", "__array_namespace_info__", "_NoValue")
# By a subpackage, such as "numpy.lib": the adapter with which the hook mirrors it and every module in it.
_SUBPACKAGES: dict[str, Adapter] = {}
# By the adapter and the id of the library's object, which is kept alive here. So `abs` is still `absolute`.
_MADE: dict[tuple[Adapter, int], tuple[object, object]] = {}


def _our_name(name: str) -> str:
    library, dot, rest = name.partition(".")
    return MIRRORS[library] + dot + rest


def _original(our_name: str) -> Any:
    return pkgutil.resolve_name(our_name.removeprefix("functrans."))


def stand_in(name: str) -> Any:
    """What we offer for a library's module or object, such as "numpy.fft" or "scipy.special.erf"."""
    return pkgutil.resolve_name(_our_name(name))


def _adapted(adapt: Adapter, module: ModuleType, name: str) -> object:
    original = getattr(module, name)
    if (adapt, id(original)) not in _MADE:
        made = adapt(f"{module.__name__}.{name}", original)
        if made is original:
            return original
        made.__module__, made.__qualname__ = _our_name(module.__name__), name  # where pickle finds it
        _MADE.setdefault((adapt, id(original)), (original, made))
    return _MADE[adapt, id(original)][1]


def mirror(our_name: str, adapt: Adapter | None = None, subpackages: Sequence[str] = ()) -> None:
    """Give our module the names of the library's module that it is named after, each adapted at first use.

    The same goes for these `subpackages`. Any other module inside it is the library's own, unless we have a file.
    """
    namespace, original = vars(sys.modules[our_name]), _original(our_name)
    library = original.__name__.partition(".")[0]
    is_package = hasattr(sys.modules[library], "__path__")  # `math` is none, but has `math.integer`

    def lookup(name: str) -> object:
        if name == "__all__":  # without it, `import *` would find only the names that have been used
            return list(getattr(original, name, None) or [n for n in dir(original) if not n.startswith("_")])
        if name.startswith("_") and name not in (*_SPECIAL_NAMES, *getattr(original, "__all__", ())):
            raise AttributeError(f"module {our_name!r} has no attribute {name!r}")
        found = getattr(original, name)
        if is_package and isinstance(found, ModuleType) and found.__name__.startswith(f"{library}."):
            found = importlib.import_module(_our_name(found.__name__))
        elif adapt is not None and not name.startswith("_"):
            found = _adapted(adapt, original, name)
        return namespace.setdefault(name, found)

    namespace.update(__getattr__=lookup, __dir__=lambda: [*{*dir(original), *namespace}])
    if adapt is not None:
        _SUBPACKAGES.update({f"{original.__name__}.{name}": adapt for name in subpackages})
    if hasattr(original, "__path__") and _HOOK not in sys.meta_path:
        # First, or Python would load a library's file a second time, under our name.
        sys.meta_path.insert(0, _HOOK)


class _ImportHook:
    """Finds and loads the modules inside our mirrors. It answers for no other name."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not name.startswith(_PREFIXES):
            return None
        parent = name.rpartition(".")[0]
        own = PathFinder.find_spec(name, path) if sys.modules[parent].__name__ == parent else None
        if own is not None and own.has_location:  # a folder of stubs has none
            return own
        # Importing the original here could deadlock, since Python holds its lock for all imports.
        owner, leaf = _original(parent), name.rpartition(".")[2]
        is_module = isinstance(vars(owner).get(leaf), ModuleType) or (
            hasattr(owner, "__path__") and PathFinder.find_spec(leaf, owner.__path__) is not None
        )
        return ModuleSpec(name, self, is_package=True) if is_module else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """The default module will do."""

    def exec_module(self, module: ModuleType) -> None:
        name, original = module.__name__, _original(module.__name__)
        adapt = _SUBPACKAGES.get(".".join(original.__name__.split(".")[:2]))
        if adapt is None:
            sys.modules[name] = original
        elif (
            _our_name(original.__name__) != name
        ):  # another name for a module, as `emath` is for `lib.scimath`
            sys.modules[name] = stand_in(original.__name__)
        else:
            module.__doc__ = original.__doc__
            mirror(name, adapt)


_HOOK = _ImportHook()
