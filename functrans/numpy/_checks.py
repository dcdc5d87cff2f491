"""Refusing the arguments and values that NumPy refuses."""

from collections.abc import Callable
from typing import Any

import numpy as np

from functrans import primitives as ops
from functrans.errors import FunctransTypeError, FunctransValueError, user_line
from functrans.numpy._axes import AxisError
from functrans.numpy._convert import to_value
from functrans.numpy._handle import Array
from functrans.primitives.requirement import require_p


def invalid(problem: str) -> FunctransValueError:
    return FunctransValueError(f"{problem} (at {user_line()}).")


def require(condition: Array, problem: str, error: type[Exception] = FunctransValueError) -> None:
    """Raise the error, now or when a Program runs, unless `condition` is true everywhere."""
    holds = to_value(condition)
    everywhere = ops.reduce_all(holds, range(holds.ndim)) if holds.ndim else holds
    require_p(everywhere, error=error, message=f"{problem} (at {user_line()}).")


def rehearse(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """NumPy's own answer for small stand-ins, which shows the installed release's dtypes and refusals."""
    try:
        return function(*args, **kwargs)
    except np.exceptions.AxisError as error:
        raise AxisError(f"{error} (at {user_line()})") from None
    except ValueError as error:
        raise invalid(str(error).rstrip(".")) from None
    except TypeError as error:
        raise FunctransTypeError(f"{str(error).rstrip('.')} (at {user_line()}).") from None
