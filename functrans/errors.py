"""The errors that functrans raises, and how they find the user's line."""

import os
import sys
from types import FrameType, TracebackType

import numpy as np

__all__ = ["FunctransError"]


class FunctransError(Exception):
    """The base of every error that functrans raises. Each is also the built-in error that fits."""


class FunctransTypeError(FunctransError, TypeError):
    """A value of the wrong kind."""


class FunctransValueError(FunctransError, ValueError):
    """A value of the right kind that cannot be used, such as one of the wrong shape."""


class FunctransIndexError(FunctransError, IndexError):
    """An index that does not fit its array."""


class FunctransZeroDivisionError(FunctransError, ZeroDivisionError):
    """A traced Python number was divided by zero."""


class FunctransFloatingPointError(FunctransError, FloatingPointError):
    """What `debug_nans` has found."""


class FunctransImportError(FunctransError, ImportError):
    """An optional dependency that is not installed."""


class UnsupportedError(FunctransTypeError, NotImplementedError):
    """A NumPy function, method or keyword that does not work on traced values."""


class UnsupportedAttributeError(FunctransError, AttributeError):
    """An attribute of NumPy's arrays that traced ones lack."""


class ConcretizationError(FunctransTypeError):
    """A traced value was used where Python needs a plain one."""


class EscapedValueError(FunctransValueError):
    """A traced value was used after its transform had returned."""


class GuardError(FunctransValueError):
    """A Program was called with values that take another path than the traced one."""


_LIBRARY_FOLDERS = (os.path.dirname(__file__) + os.sep, os.path.dirname(np.__file__) + os.sep, "<functrans")


def is_library(frame: FrameType) -> bool:
    """Whether the frame runs code of functrans, NumPy, SciPy or pandas, and so not the user's."""
    return frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS) or str(
        frame.f_globals.get("__name__")
    ).startswith(("scipy.", "pandas."))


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


def shorten_traceback(error: FunctransError) -> None:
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


def unsupported(what: str, advice: str = "") -> UnsupportedError:
    """The error for a function or keyword that does not work on traced values."""
    advice = advice or (
        "Write it with supported functions, or apply it to stop_gradient(x) if it needs no derivative."
    )
    return UnsupportedError(f"{what} does not work on traced values (at {user_line()}).\n{advice}")


def missing_extra(feature: str, package: str, extra: str) -> FunctransImportError:
    """The error for a feature whose optional dependency is not installed."""
    return FunctransImportError(
        f"{feature} needs {package}, which is not installed.\n"
        f"Run `pip install {package}`, or `pip install '.[{extra}]'` in a checkout of functrans."
    )
