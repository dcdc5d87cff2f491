"""What counts as the user's code, and how errors find the user's line in it."""

import functools
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Callable, Mapping
from types import FrameType, TracebackType
from typing import Any

# functrans, and the libraries that call it back through NumPy's hooks. All other code is the user's.
LIBRARIES = frozenset(["functrans", "numpy", "scipy", "pandas"])


def package_of(namespace: Mapping[str, object]) -> str:
    """The top-level package of the module with these globals."""
    return str(namespace.get("__name__")).partition(".")[0]


def is_library(frame: FrameType) -> bool:
    return package_of(frame.f_globals) in LIBRARIES


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [paths[name] for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    return tuple([os.path.join(folder, "") for folder in (*folders, site.getusersitepackages())])


def is_installed(namespace: Mapping[str, object]) -> bool:
    """Whether the module with these globals is a library's, or other code that the user does not edit."""
    package, file = package_of(namespace), namespace.get("__file__")
    if package in LIBRARIES or package == "__main__":
        return package != "__main__"
    if not isinstance(file, str):
        return package in sys.stdlib_module_names
    return file.startswith(_installed_folders()) or "site-packages" in file or "dist-packages" in file


def define(name: str, source: str, namespace: dict[str, Any]) -> Callable[..., Any]:
    """The function `name` from source that we have generated, as code of ours and not of the user's."""
    namespace["__name__"] = "functrans.generated"
    exec(compile(source, "<functrans>", "exec"), namespace)
    function: Callable[..., Any] = namespace.pop(name)
    return function


def user_frame() -> tuple[FrameType | None, int]:
    """The innermost frame of the user's, and its `stacklevel` as seen from the caller."""
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame is not None and is_library(frame):
        frame, level = frame.f_back, level + 1
    return frame, level


def user_line() -> str:
    """Where the user's code is now, as `file:line`."""
    frame, _ = user_frame()
    return "an unknown line" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


def shorten_traceback(error: BaseException) -> None:
    """Leave only the user's frames in the traceback, unless FUNCTRANS_FULL_TRACEBACK is set."""
    if os.environ.get("FUNCTRANS_FULL_TRACEBACK"):
        return
    kept, entry = [], error.__traceback__
    while entry is not None:
        if not is_library(entry.tb_frame):
            kept.append(entry)
        entry = entry.tb_next
    for old in reversed(kept):
        entry = TracebackType(entry, old.tb_frame, old.tb_lasti, old.tb_lineno)
    error.__traceback__ = entry


def publish(module: str) -> None:
    """Make a public module the home of the names in its `__all__`, so that pickles name no private one."""
    namespace = vars(sys.modules[module])
    for name in namespace["__all__"]:
        for item in (namespace[name], *vars(namespace[name]).values()):
            if item is namespace[name] or (
                inspect.isfunction(item) and item.__qualname__.startswith(f"{name}.")
            ):
                item.__module__ = module
