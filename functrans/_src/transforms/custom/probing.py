"""Learning the types of an opaque function's results, which takes a call."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from functrans._src.core import Tracer, Value
from functrans._src.interpreters.batching import Batched
from functrans._src.interpreters.forward import Dual
from functrans._src.interpreters.tape import Recorded
from functrans._src.ir import ArrayType, is_inexact
from functrans._src.transforms.custom.calls import Call

# Made-up entries, to be tried in turn. The first is in the domain of most functions, and 0 is a valid index.
_STAND_INS = ((0.5, 0), (2.0, 1), (-0.5, 2))

_EXPLAINED: ContextVar[tuple[Call, ...]] = ContextVar("explained", default=())


@contextlib.contextmanager
def explaining(call: Call) -> Iterator[None]:
    """While the rule of this call is traced. It usually makes the same call again, whose types are known."""
    token = _EXPLAINED.set((*_EXPLAINED.get(), call))
    try:
        yield
    finally:
        _EXPLAINED.reset(token)
        call.ahead = None


def find_output_types(call: Call, values: list[Value]) -> None:
    """By calling the body: on this call's values where they are known, and on stand-ins elsewhere."""
    for known in _EXPLAINED.get():
        if call.is_like(known):
            call.output_structure, call.output_types = known.output_structure, known.output_types
            call.ahead, known.ahead = known.ahead, None
            return
    examples = [_example(x) for x in values]
    with np.errstate(all="ignore"):
        if not any(x is None for x in examples):
            call.compute_ahead(*examples)
            return
        errors = []
        for entries in _STAND_INS:
            pairs = zip(examples, call.types, strict=True)
            try:
                call.compute(*[_stand_in(t, *entries) if x is None else x for x, t in pairs])
                return
            except Exception as error:
                errors.append(error)
    errors[0].add_note(
        f"`{call.name}` was called on made-up values, to learn the shapes of its results in a loop or branch."
    )
    raise errors[0]


def _example(value: Value) -> Any:
    """A plain value that `value` takes in this call, or None."""
    first = 0
    while isinstance(value, Batched | Dual | Recorded):
        value, first = (value.batch, first + 1) if isinstance(value, Batched) else (value.primal, first)
    if isinstance(value, Tracer):
        if not value.is_known():
            return None
        value = value.peek()
    return None if 0 in value.shape[:first] else value[(0,) * first]


def _stand_in(t: ArrayType, real: float, integer: int) -> Any:
    """A square one is invertible, and positive definite if its entries are positive."""
    if not is_inexact(t.dtype):
        return np.full(t.shape, integer, t.dtype)[()]
    is_square = t.ndim > 1 and t.shape[-1] == t.shape[-2]
    return (real * (np.ones(t.shape) + (np.eye(t.shape[-1]) / 2 if is_square else 0))).astype(t.dtype)[()]
