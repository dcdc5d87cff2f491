"""A loop's carry: the types that its steps must keep, and a first step that changes them."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.core import Tracer, Value
from functrans._src.ir import Program, is_inexact
from functrans._src.transforms.boundary.staged import objects_in
from functrans._src.transforms.boundary.transformed import Function
from functrans._src.transforms.control.bodies import (
    Body,
    Form,
    numeric_values,
    trace_step,
)
from functrans._src.tree.structure import match, paths
from functrans.errors import FunctransTypeError, FunctransValueError

T = TypeVar("T")

_MAX_RETRACES = 8
_PEELED = ContextVar("peeled", default=0)


def _is_harmless(value: Value, old: Form, new: Form) -> bool:
    """Whether the first step computes the same, to rounding, if its carry has the dtype of the later ones."""
    given, dtype = old.type.dtype, new.type.dtype
    if given == dtype or (np.can_cast(given, dtype) and (is_inexact(dtype) or old.weak)):
        return True
    if not old.weak or not np.can_cast(given, dtype, "same_kind" if is_inexact(dtype) else "unsafe"):
        return False
    if isinstance(value, Tracer):
        return is_inexact(dtype) and dtype != np.float16
    with np.errstate(all="ignore"):
        converted = value.real.astype(dtype)
    if is_inexact(dtype):
        return bool(np.isfinite(converted) == np.isfinite(value))
    return given.kind in "bi" and bool(converted == value)


class _FirstStepDiffers(Exception):
    """The first step must run by itself, on the carry as it was given."""


def peeling(loop: Callable[[], T], peeled: Callable[[], T], owner: str) -> T:
    try:
        return loop()
    except _FirstStepDiffers:
        pass
    if (depth := _PEELED.get()) >= _MAX_RETRACES:
        raise _unsettled(owner)
    token = _PEELED.set(depth + 1)
    try:
        return peeled()
    finally:
        _PEELED.reset(token)


def _unsettled(owner: str) -> FunctransTypeError:
    return FunctransTypeError(
        f"The dtypes of the carry of {owner} change at every step.\nFix them in the body with astype."
    )


class LoopCarry:
    """A loop's carry, whose dtypes become those that the body gives it."""

    def __init__(self, owner: str, init: Any) -> None:
        self.owner = owner
        leaves, self.structure = tree.flatten(init)
        self._init, self.forms = numeric_values(leaves, self.structure, "init", owner)
        self._given = self.forms

    def build(self, leaves: Sequence[Any]) -> Any:
        return tree.unflatten(self.structure, leaves[: len(self.forms)])

    def returned(self, carry: Any) -> tuple[list[Value], list[Form]]:
        name = "the new carry"
        values, forms = numeric_values(
            match(self.structure, carry, name, "init"), self.structure, name, self.owner
        )
        for i, (old, new) in enumerate(zip(self.forms, forms, strict=True)):
            if old.type.shape != new.type.shape:
                raise FunctransValueError(
                    f"The carry of {self.owner} must keep its shape, but the body turns "
                    f"{paths(self.structure, 'init')[i]} "
                    f"from {old.type.shape} into {new.type.shape}.\nStart it with that shape, as with np.zeros."
                )
        return values, forms

    def settle(
        self, f: Function, trace: Callable[[], Body], *others: tree.Structure
    ) -> tuple[Program, list[Value]]:
        roots = [obj for structure in (self.structure, *others) for obj in objects_in(structure, [])]
        for attempt in range(_MAX_RETRACES):
            body = trace() if attempt else trace_step(self.owner, f, roots, trace)
            forms = [
                old.joined(new)
                if isinstance(new.kind, type)
                else new._replace(is_dense=old.is_dense and new.is_dense)
                for old, new in zip(self.forms, body.forms, strict=False)
            ]
            if forms == self.forms:
                return body.giving(forms)
            if not all(map(_is_harmless, self._init, self._given, forms)):
                raise _FirstStepDiffers
            self.forms = forms
        raise _unsettled(self.owner)

    @property
    def init(self) -> list[Value]:
        return [ops.convert(x, form.type.dtype) for x, form in zip(self._init, self.forms, strict=True)]
