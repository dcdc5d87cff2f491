"""SciPy's namespace, with `special`, `linalg`, `stats` and `signal` working on traced values.

Every other name is SciPy's own.
"""

from functrans._src.mirror.modules import mirror as _mirror
from functrans._src.scipy.namespace import supported as _supported
from functrans.errors import missing_extra as _missing_extra

try:
    _mirror(__name__)
except ModuleNotFoundError as _error:
    raise _missing_extra("functrans.scipy", "scipy", "scipy") from _error


def differentiable() -> dict[str, dict[str, str]]:
    """For each of the four modules, the names that take traced values, each with its limits or ""."""
    return {name: _supported(f"scipy.{name}") for name in ("special", "linalg", "stats", "signal")}
