"""Learning about an opaque function by calling it: the types of its results, and whether it is linear."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from functrans._src.core import Linear, Value
from functrans._src.core.callbacks import muted, would_call_back
from functrans._src.ir import ArrayType, Concrete, is_inexact
from functrans._src.transforms.boundary.calling import example
from functrans._src.transforms.custom.calls import Call

Compute: TypeAlias = Callable[..., Sequence[Value]]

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
            call.ahead, known.ahead, call.calls_back = known.ahead, None, known.calls_back
            return
    call.calls_back = would_call_back(lambda: _run_body(call, values))
    if call.calls_back:
        call.ahead = None  # the run that counts must make them


def _run_body(call: Call, values: list[Value]) -> None:
    examples = [example(x) for x in values]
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


def generic(t: ArrayType, seed: int = 0) -> Concrete:
    return np.random.default_rng(seed).normal(size=t.shape).astype(t.dtype)[()]


def is_linear(compute: Compute, operands: Sequence[Value | Linear]) -> bool | None:
    """Whether scaling the Linear operands scales the results, roughly, or None if the body refuses to be tried."""
    points = [
        generic(ArrayType(*x), i) if isinstance(x, Linear) else example(x) for i, x in enumerate(operands)
    ]

    def results(scale: int) -> list[Concrete]:
        args = [
            _stand_in(ArrayType(x.shape, x.dtype), *_STAND_INS[0])
            if point is None
            else point * scale
            if isinstance(x, Linear)
            else point
            for x, point in zip(operands, points, strict=True)
        ]
        return [y for y in map(np.asarray, compute(*args)) if is_inexact(y.dtype)]

    with np.errstate(all="ignore"), muted():
        try:
            once, scaled = results(1), results(-64)
            # A made-up operand may stand for a tangent of 0, and then adds a constant.
            offsets = results(0) if any(point is None for point in points) else [0 * y for y in once]
        except Exception:
            return None
        return not any(
            (abs((b - c) / 64 + a - c) > 0.01 * abs(a).max(initial=0)).any()
            for a, b, c in zip(once, scaled, offsets, strict=True)
        )


def _stand_in(t: ArrayType, real: float, integer: int) -> Any:
    """A square one is invertible, and positive definite if its entries are positive."""
    if not is_inexact(t.dtype):
        return np.full(t.shape, integer, t.dtype)[()]
    is_square = t.ndim > 1 and t.shape[-1] == t.shape[-2]
    return (real * (np.ones(t.shape) + (np.eye(t.shape[-1]) / 2 if is_square else 0))).astype(t.dtype)[()]
