"""Finding the first NaN."""

from contextlib import AbstractContextManager, ExitStack

import numpy as np

from functrans._src.core.interpreter import _RUNNING, CHECKER
from functrans._src.transforms.debug.checker import Checker
from functrans._src.usercode import shorten_traceback
from functrans.errors import FunctransError


class _Block:
    """A class, because `contextlib.contextmanager` puts back the traceback that this shortens."""

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._exits: list[ExitStack] = []

    def __enter__(self) -> None:
        checker, undo = self._checker, ExitStack()
        self._exits.append(undo)
        undo.callback(CHECKER.reset, CHECKER.set(checker))
        undo.enter_context(np.errstate(invalid="log", over="log" if checker.strict else None, call=checker))
        interpreter = _RUNNING.get()
        while interpreter is not None:  # the block may be inside a function that is being transformed
            undo.callback(setattr, interpreter, "checker", interpreter.checker)
            interpreter.checker, interpreter = checker, interpreter._outer

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._exits.pop().close()
        if isinstance(error, FunctransError):
            shorten_traceback(error)


def debug_nans(strict: bool = False) -> AbstractContextManager[None]:
    """Inside this block the first NaN, forward or backward, raises a `FloatingPointError`.

    The error names the operation and the line that it was written on. With `strict`, an overflow raises too,
    and so does a product of the chain rule that is 0 only because zeros are strong. It holds for this thread.
    """
    return _Block(Checker(bool(strict)))
