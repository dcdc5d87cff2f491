"""SciPy's namespace, with the names that `differentiable` lists working on traced values.

Where nothing is traced, each function is SciPy's own.
"""

from functrans._src.mirror.modules import SCIPY_MODULES as _MODULES, mirror as _mirror
from functrans._src.scipy.namespace import supported as _supported
from functrans.errors import missing_extra as _missing_extra

try:
    _mirror(__name__)
except ModuleNotFoundError as _error:
    raise _missing_extra("functrans.scipy", "scipy", "scipy") from _error


def differentiable() -> dict[str, dict[str, str]]:
    """For each module, the names that take traced values, each with its limits or ""."""
    return {name: _supported(f"scipy.{name}") for name in _MODULES}
