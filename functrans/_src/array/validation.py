"""Refusing the arguments and values that NumPy refuses."""

from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.handle import Array
from functrans._src.array.promotion import to_value
from functrans._src.primitives.requirement import require_p
from functrans._src.usercode import user_line
from functrans.errors import AxisError, FunctransTypeError, FunctransValueError


def invalid(problem: str) -> FunctransValueError:
    return FunctransValueError(f"{problem} (at {user_line()}).")


def require(condition: Array, problem: str, error: type[Exception] = FunctransValueError) -> None:
    """Raise the error, now or when a Program runs, unless `condition` is true everywhere."""
    holds = to_value(condition)
    everywhere = ops.reduce_all(holds, range(holds.ndim)) if holds.ndim else holds
    require_p(everywhere, error=error, message=f"{problem} (at {user_line()}).")


def ask_numpy(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """NumPy's own answer for small stand-ins, which shows the installed release's dtypes and refusals."""
    try:
        return function(*args, **kwargs)
    except np.exceptions.AxisError as error:
        raise AxisError(f"{error} (at {user_line()})") from None
    except ValueError as error:
        raise invalid(str(error).rstrip(".")) from None
    except TypeError as error:
        raise FunctransTypeError(f"{str(error).rstrip('.')} (at {user_line()}).") from None
