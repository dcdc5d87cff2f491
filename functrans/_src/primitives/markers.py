"""Primitives that compute nothing, and mark a Program: for the care of singular points, or for a callback."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from functrans._src.core import MultiPrimitive, Primitive, Value, no_derivative
from functrans._src.core.alarms import ALARMS
from functrans._src.core.callbacks import Callback
from functrans._src.ir import ALL_KINDS, Concrete, Role
from functrans._src.primitives.rules import same_type, stacking


def _ring(mask: Concrete, *, label: Hashable = None) -> Sequence[Concrete]:
    if np.count_nonzero(mask) if mask.ndim else mask:
        ALARMS.ring(label)
    return ()


# Rings if its mask is true anywhere. The Program goes on.
alarm = MultiPrimitive(
    "alarm",
    impl=_ring,
    type_rule=lambda mask, label=None: (),
    jvp=no_derivative,
    batch=stacking,
    effect=True,
    total=ALL_KINDS,
)


def _batch_callback(batched: Sequence[bool], *operands: Value, function: Callback) -> Sequence[Value]:
    return callback(*operands, function=Callback(_EachExample(function.receive, tuple(batched))))


@dataclasses.dataclass(frozen=True)
class _EachExample:
    receive: Callable[[Sequence[Concrete]], None]
    batched: tuple[bool, ...]

    def __call__(self, values: Sequence[Concrete]) -> None:
        for i in range(len(values[self.batched.index(True)])):
            self.receive([x[i] if flag else x for x, flag in zip(values, self.batched, strict=True)])


# Hands its operands to the user's Python. It is never merged with an equal one, moved, or run ahead of time.
callback: MultiPrimitive = MultiPrimitive(
    "callback",
    impl=lambda *operands, function: function(operands) or (),
    type_rule=lambda *types, function: (),
    jvp=no_derivative,
    batch=_batch_callback,
    effect=True,
)


def _marker(name: str) -> Primitive:
    def same(x: Value, **params: object) -> Value:
        return x

    return Primitive(
        name,
        impl=same,
        expand=same,
        type_rule=same_type,
        jvp=lambda tangents, y, x, **params: tangents[0],
        transpose=lambda ct, x, **params: (ct,),
        batch=stacking,
        role=Role.MOVE,
        view=True,
    )


# An argument that is differentiated. Neighbouring points move it, along a direction that its `number` picks.
origin = _marker("origin")
# A truth value that ends a loop or picks a branch, at the user's `line`.
branch_on = _marker("branch_on")
