"""The errors that functrans raises."""

import warnings
from contextvars import ContextVar

import numpy as np

from functrans._src.usercode import user_frame, user_line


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


class FunctransOverflowError(FunctransError, OverflowError):
    """A traced Python integer that does not fit."""


class FunctransFloatingPointError(FunctransError, FloatingPointError):
    """What `debug_nans` has found."""


class AxisError(FunctransError, np.exceptions.AxisError):
    """An axis that the array does not have."""

    # NumPy's reads slots, which are lost when Dask sends the error back from a worker.
    __str__ = Exception.__str__


class ZeroWeightError(FunctransError, ZeroDivisionError):
    """Weights that sum to zero."""


class LinAlgError(FunctransError, np.linalg.LinAlgError):
    """An array that a function of linear algebra cannot take."""


class FunctransMemoryError(FunctransError, MemoryError):
    """A job that needs more memory than there is."""


class DeviceError(FunctransError, RuntimeError):
    """A GPU that cannot be reached or used."""


class FunctransImportError(FunctransError, ImportError):
    """An optional dependency that is not installed."""


# Those that have been raised in the call of the user's function that is running.
REFUSALS: ContextVar[list[FunctransError] | None] = ContextVar("refusals", default=None)


class _Refusal(FunctransTypeError):
    """An error that the function would not meet on plain arrays."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        if (raised := REFUSALS.get()) is not None:
            raised.append(self)


class UnsupportedError(_Refusal, NotImplementedError):
    """A NumPy function, method or keyword that does not work on traced values."""


class UnsupportedAttributeError(FunctransError, AttributeError):
    """An attribute of NumPy's arrays that traced ones lack."""


class ConcretizationError(_Refusal):
    """A traced value was used where Python needs a plain one."""


class EscapedValueError(FunctransValueError):
    """A traced value was used after its transform had returned."""


class GuardError(FunctransValueError):
    """A Program was called with values that take another path than the traced one."""


class SliverError(FunctransValueError):
    """A derivative through a branch, or the end of an iteration, that holds only in a sliver around the point."""


class FunctransWarning(UserWarning):
    """About slowness, or about a budget that you have set. A result that might be wrong is never a mere warning."""


def warn(message: str, category: type[FunctransWarning] = FunctransWarning) -> None:
    """At the user's line. Python shows it once for each place."""
    warnings.warn(message, category, stacklevel=user_frame()[1])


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
