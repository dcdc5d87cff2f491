"""SciPy's functions that are plain formulas in Python, and so run on traced values once they are recompiled."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from functrans._src.recompiling.hooks import Hooks
from functrans._src.scipy.namespace import provides

_HOOKS = Hooks("scipy")


def borrow(module: ModuleType, *names: str) -> None:
    def recompiled(theirs: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: _HOOKS.call(theirs)(*args, **kwargs)

    for name in names:
        provides(module, name)(recompiled(getattr(module, name)))
