"""Where NumPy has no hook: what a traced value has been through, and the foreign errors that this explains."""

import dis
import re
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any

from functrans._src.array.nan_checks import ArrayChecker
from functrans._src.core.interpreter import CHECKER
from functrans._src.usercode import Author, author_of, is_library, shorten_traceback, user_line
from functrans.errors import ConcretizationError, FunctransError

# Within one call of the user's function: the line at which a traced scalar last went into an object array,
# and the line and text of the last conversion that was refused.
_BOXED_AT: ContextVar[str | None] = ContextVar("boxed_at", default=None)
_REFUSED: ContextVar[tuple[str, str] | None] = ContextVar("refused", default=None)

_ABOUT_OBJECTS = re.compile(
    r"dtype\('O'\)|(dtype|type)[ =]'?object|object[ _-](arrays?|dtype|type)|numpy\.object_|ObjectDType"
    r"|loop of ufunc|not supported for the input types|[Nn]o loop matching|not inexact|Could not convert"
    r"|[Uu]nsupported (data ?)?d?type|TracedArray|'(int|float)' object has no attribute"
)
_BUILD_IT_TRACED = (
    "Wrap the function in `functrans.traceable`. Or build the array with np.stack, or use "
    "`import functrans.numpy as np` and `functrans.scipy`."
)


def note_boxing() -> None:
    _BOXED_AT.set(user_line())


def noting_refusals(conversion: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled code may drop the error of a conversion, and raise one of its own that says nothing."""

    def method(*args: Any, **kwargs: Any) -> Any:
        try:
            return conversion(*args, **kwargs)
        except ConcretizationError as error:
            _REFUSED.set((user_line(), str(error)))
            raise

    return method


_CONVERTING = noting_refusals(len).__code__


def is_swallowed(error: BaseException) -> bool:
    """Whether code other than ours has caught an error, once it has stopped."""
    if error.__traceback__ is None:
        return False
    frame = error.__traceback__.tb_frame
    if (
        frame.f_code is _CONVERTING and frame.f_back is not None
    ):  # NumPy has turned it into an error of its own
        frame = frame.f_back
    return author_of(frame.f_globals) is not Author.OURS


def check_may_turn_complex() -> None:
    """NumPy takes an object array to be its own real part, so its entries must stay real."""
    if (line := _BOXED_AT.get()) is not None:
        raise ConcretizationError(
            f"NumPy put traced numbers into an array of Python objects at {line}. It gives wrong real and "
            f"imaginary parts for those, so they cannot meet complex numbers (at {user_line()}).\n{_BUILD_IT_TRACED}"
        )


def refuse_foreign_shuffle(frame: FrameType) -> None:
    """Raise if one row is being put in place of another by compiled code that `frame` has called.

    NumPy's generators take a traced array for a list, and swap its rows through views, which loses half of them.
    """
    instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    if not is_library(frame) and "STORE" not in instruction and "__setitem__" not in frame.f_code.co_names:
        raise ConcretizationError(
            f"A generator from plain numpy.random cannot shuffle the rows of a traced array (at {user_line()}).\n"
            "Write `x[rng.permutation(len(x))]`, or make the generator through `import functrans.numpy as np`."
        )


def _raised_by_user(error: BaseException) -> bool:
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None or is_library(last.tb_frame):
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def _last_user_line(error: Exception) -> str:
    entries = traceback.walk_tb(error.__traceback__)
    lines = [f"{frame.f_code.co_filename}:{number}" for frame, number in entries if not is_library(frame)]
    return lines[-1] if lines else user_line()


def _explanation(error: Exception) -> str | None:
    if _raised_by_user(error):
        return None
    lines = [
        f"{frame.f_code.co_filename}:{number}" for frame, number in traceback.walk_tb(error.__traceback__)
    ]
    if (refused := _REFUSED.get()) is not None and refused[0] in lines:
        return refused[1]
    if "SeedSequence expects int" in str(error):
        return (
            f"A traced integer cannot seed a NumPy generator (at {user_line()}).\n"
            "Use functrans.random.key(seed), or name the argument in jit's static_argnames."
        )
    if "a bytes-like object is required, not 'TracedArray'" in str(error):
        return (
            "A traced array has no memory to share with a buffer or a subclass of ndarray "
            f"(at {_last_user_line(error)}).\nKeep the array in an attribute of an ordinary class."
        )
    if (line := _BOXED_AT.get()) is not None and _ABOUT_OBJECTS.search(str(error)):
        return (
            f"NumPy put traced numbers into an array of Python objects at {line}, and a routine has refused "
            f"that ({type(error).__name__}: {str(error).strip()}).\n{_BUILD_IT_TRACED}"
        )
    return None


def call_explaining(f: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """`f(*args, **kwargs)`. Where a traced value is the cause of NumPy's or SciPy's error, ours is raised."""
    boxed, refused = _BOXED_AT.set(_BOXED_AT.get()), _REFUSED.set(None)
    try:
        if isinstance(checker := CHECKER.get(), ArrayChecker):
            checker.check_arguments(f, args)
        return f(*args, **kwargs)
    except FunctransError as error:
        shorten_traceback(error)
        raise
    except (TypeError, ValueError, AttributeError, RuntimeError, SystemError) as error:
        cause = error.__cause__
        if isinstance(cause, FunctransError) and not _raised_by_user(error):
            raise cause.with_traceback(error.__traceback__) from None
        if (message := _explanation(error)) is None:
            raise
        raise ConcretizationError(message).with_traceback(error.__traceback__) from error
    finally:
        _BOXED_AT.reset(boxed)
        _REFUSED.reset(refused)
