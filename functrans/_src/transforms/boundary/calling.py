"""Calling the user's function, which may not swallow a refusal and go on to compute something else."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans import tree
from functrans._src.array.foreign_errors import call_explaining, is_swallowed
from functrans._src.array.handle import Array, TracedArray, is_scalar, is_weak, read
from functrans._src.core import Tracer, Value
from functrans._src.core.callbacks import muted
from functrans._src.core.device import on_host
from functrans._src.core.interpreter import running
from functrans._src.interpreters.batching import Batched
from functrans._src.interpreters.forward import Dual
from functrans._src.interpreters.tape import Recorded
from functrans._src.ir import Concrete
from functrans._src.recompiling.session import SESSION
from functrans._src.usercode import shorten_traceback, user_line
from functrans.errors import REFUSALS, ConcretizationError, FunctransError, FunctransValueError

MAX_NESTING = 100
# From this depth of transforms on, Python's usual limit on recursion may be too low.
_SHALLOW, _RECURSION_LIMIT = 30, 4000


def _make_room(depth: int) -> None:
    if depth > MAX_NESTING:
        raise FunctransValueError(
            f"More than {MAX_NESTING} transforms are nested, which is the limit (at {user_line()}).\n"
            "Look for a function that is transformed anew in a loop, or that calls itself without end."
        )
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))


def as_called(f: Callable[..., Any]) -> Any:
    """`f`, or its recompiled form inside `traceable`."""
    return f if (session := SESSION.get()) is None else session.convert(f)


def call_user(f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if (inner := running()) is not None and inner.depth > _SHALLOW:
        _make_room(inner.depth)
    refusals: list[FunctransError] = []
    token = REFUSALS.set(refusals)
    try:
        output = call_explaining(as_called(f), args, kwargs)
        swallowed = next(filter(is_swallowed, refusals), None) if refusals else None
        if swallowed is not None and not _is_plain_result(output, f, (tuple(args), kwargs)):
            swallowed.add_note(
                "The function caught this error, and its fallback was not seen to give the plain result."
            )
            shorten_traceback(swallowed)
            raise swallowed
        return output
    finally:
        refusals.clear()  # their frames hold this list
        REFUSALS.reset(token)


def example(value: Value) -> Concrete | None:
    """A plain value that `value` takes in this call, if there is one."""
    first = 0
    while isinstance(value, Batched | Dual | Recorded):
        value, first = (value.batch, first + 1) if isinstance(value, Batched) else (value.primal, first)
    if isinstance(value, Tracer):
        if not value.is_known():
            return None
        value = value.peek()
    return None if 0 in value.shape[:first] else value[(0,) * first]


def _plain(leaf: Array) -> object:
    if type(leaf) is not TracedArray:
        return on_host(leaf)
    if (value := example(read(leaf))) is None:
        raise ConcretizationError("It has no value.")
    return value.item() if is_weak(leaf) else value[()] if is_scalar(leaf) else np.array(value)


def _is_plain_result(output: object, f: Callable[..., Any], arguments: object) -> bool:
    try:
        args, kwargs = tree.map(_plain, arguments)
        with muted():
            return is_close(output, f(*args, **kwargs))
    except Exception:
        return False


def is_close(found: object, wanted: object) -> bool:
    """Whether two results of one function are the same, to rounding."""
    ours, theirs = (tree.leaves(tree.map(_plain, y)) for y in (found, wanted))
    return len(ours) == len(theirs) and all(map(_is_close, ours, theirs))


def _is_close(a: Any, b: Any) -> bool:
    dtype = np.asarray(a).dtype
    if dtype.kind not in "fc":
        return dtype.kind == "O" or np.array_equal(a, b)
    rounding, size = 1000 * np.finfo(dtype).eps, np.max(np.abs(b), initial=0, where=np.isfinite(b))
    return np.shape(a) == np.shape(b) and np.allclose(a, b, rounding, rounding * size, equal_nan=True)
