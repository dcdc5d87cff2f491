"""Makes `import functrans.scipy.optimize` and its like give SciPy's own module."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

OURS = ("special", "linalg", "stats", "signal")
_PREFIX = "functrans.scipy."


class Finder:
    """An import hook for the public names under `functrans.scipy` that are not ours, and for no others."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith(_PREFIX):
            return None
        rest = name.removeprefix(_PREFIX)
        if rest in OURS or any(part.startswith("_") for part in rest.split(".")):
            return None
        found = importlib.util.find_spec(f"scipy.{rest}")
        return found and ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """The default module will do, since `exec_module` replaces it."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(module.__name__.removeprefix("functrans."))
