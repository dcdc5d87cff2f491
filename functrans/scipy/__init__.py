"""SciPy's namespace, with `special`, `linalg`, `stats` and `signal` working on traced values.

Every other name is SciPy's own.
"""

import importlib
import sys
from typing import Any

from functrans.errors import missing_extra

try:
    import scipy as _scipy
except ModuleNotFoundError as _error:
    raise missing_extra("functrans.scipy", "scipy", "scipy") from _error

from functrans._src.scipy import fallthrough as _fallthrough, namespace as _namespace

__all__ = list(_scipy.__all__)

sys.meta_path.insert(0, _fallthrough.Finder())


def differentiable() -> dict[str, dict[str, str]]:
    """For each of the four modules, the names that take traced values, each with its limits or ""."""
    return {
        name: _namespace.supported(__getattr__(name), getattr(_scipy, name)) for name in _fallthrough.OURS
    }


def __getattr__(name: str) -> Any:
    if name in _fallthrough.OURS:
        return importlib.import_module(f"{__name__}.{name}")
    if name.startswith("_") and name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_scipy, name)


def __dir__() -> list[str]:
    return sorted([*__all__, "differentiable"])
