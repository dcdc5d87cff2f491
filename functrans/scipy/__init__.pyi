from typing import Any as _Any

from scipy import *

def differentiable() -> dict[str, dict[str, str]]:
    """For each module, the names that take traced values, each with its limits or ""."""

# SciPy has signatures only where scipy-stubs is installed. Without it the star imports nothing, so every stub
# in this package has this fallback.
def __getattr__(name: str) -> _Any: ...
