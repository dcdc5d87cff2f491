"""Finding the first NaN."""

import contextlib
from collections.abc import Iterator

import numpy as np

from functrans.core.interpreter import _RUNNING, CHECKER
from functrans.errors import FunctransError, shorten_traceback
from functrans.numpy._checking import Checker


@contextlib.contextmanager
def debug_nans(strict: bool = False) -> Iterator[None]:
    """Inside this block the first NaN, forward or backward, raises a `FloatingPointError`.

    The error names the operation and the line that it was written on. With `strict`, an overflow raises too,
    and so does a product of the chain rule that is 0 only because zeros are strong. It holds for this thread.
    """
    checker = Checker(bool(strict))
    running, interpreter = [], _RUNNING.get()
    while interpreter is not None:  # the block may be inside a function that is being transformed
        running.append((interpreter, interpreter.checker))
        interpreter = interpreter._outer
    token = CHECKER.set(checker)
    try:
        for interpreter, _ in running:
            interpreter.checker = checker
        with np.errstate(invalid="log", over="log" if strict else None, call=checker):
            yield
    except FunctransError as error:
        shorten_traceback(error)
        raise
    finally:
        CHECKER.reset(token)
        for interpreter, earlier in running:
            interpreter.checker = earlier
