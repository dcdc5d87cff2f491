"""What counts as the user's code, and how errors find the user's line in it."""

import enum
import functools
import inspect
import os
import sys
import sysconfig
from collections.abc import Callable, Mapping
from types import CodeType, FrameType, TracebackType
from typing import Any, NamedTuple

CUPY = frozenset(["cupy", "cupy_backends", "cupyx"])
# functrans, and the libraries that call it back through NumPy's hooks. All other code is the user's.
LIBRARIES = CUPY | frozenset(["functrans", "numpy", "scipy", "pandas"])


class Author(enum.Enum):
    OURS = enum.auto()
    LIBRARY = enum.auto()  # the rest of LIBRARIES
    STANDARD = enum.auto()  # Python's own, and our compiler's
    INSTALLED = enum.auto()  # any other package, which the user does not edit
    USER = enum.auto()


def package_name(module: object) -> str:
    return str(module).partition(".")[0]


def package_of(namespace: Mapping[str, object]) -> str:
    """The top-level package of the module with these globals."""
    return package_name(namespace.get("__name__"))


def is_library(frame: FrameType) -> bool:
    return package_of(frame.f_globals) in LIBRARIES


@functools.lru_cache(maxsize=4096)
def _author(package: str, file: str | None) -> Author:
    if package in LIBRARIES:
        return Author.OURS if package == "functrans" else Author.LIBRARY
    paths = sysconfig.get_paths()
    is_standard = file is None or file.startswith((paths["stdlib"], paths["platstdlib"]))
    if (package in sys.stdlib_module_names and is_standard) or package.startswith(
        ("llvmlite", "namedtuple_")
    ):
        return Author.STANDARD
    is_installed = package != "__main__" and file and ("site-packages" in file or "dist-packages" in file)
    return Author.INSTALLED if is_installed else Author.USER


def author_of(namespace: Mapping[str, object]) -> Author:
    """That of the module with these globals."""
    return _author(
        package_of(namespace), file if isinstance(file := namespace.get("__file__"), str) else None
    )


def author_of_class(cls: type) -> Author:
    module = sys.modules.get(cls.__module__)
    return author_of({"__name__": cls.__module__} if module is None else vars(module))


class Origin(NamedTuple):
    """The last constant of recompiled code: the code that it stands for."""

    code: CodeType


def original_code(code: CodeType) -> CodeType:
    return last.code if code.co_consts and type(last := code.co_consts[-1]) is Origin else code


def define(name: str, source: str, namespace: dict[str, Any]) -> Callable[..., Any]:
    """The function `name` from source that we have generated, as code of ours and not of the user's."""
    namespace["__name__"] = "functrans.generated"
    exec(compile(source, "<functrans>", "exec"), namespace)
    function: Callable[..., Any] = namespace.pop(name)
    return function


def user_frame() -> tuple[FrameType | None, int]:
    """The innermost frame of the user's, and its `stacklevel` as seen from the caller.

    That of an installed package counts only if none of the user's own has called it, inside the same transform.
    """
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame is not None and is_library(frame):
        frame, level = frame.f_back, level + 1
    caller, distance = frame, 0
    while caller is not None and (author := author_of(caller.f_globals)) is not Author.OURS:
        if author is Author.USER:
            return caller, level + distance
        caller, distance = caller.f_back, distance + 1
    return frame, level


def user_line() -> str:
    """Where the user's code is now, as `file:line`."""
    frame, _ = user_frame()
    return "an unknown line" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


def shorten_traceback(error: BaseException) -> None:
    """Leave only the user's frames in the traceback, unless FUNCTRANS_FULL_TRACEBACK is set.

    One that has none, and is no error of ours, shows a fault in the library, and stays whole.
    """
    if os.environ.get("FUNCTRANS_FULL_TRACEBACK"):
        return
    kept, entry = [], error.__traceback__
    while entry is not None:
        if not is_library(entry.tb_frame):
            kept.append(entry)
        entry = entry.tb_next
    if not kept and package_name(type(error).__module__) != "functrans":
        return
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
