"""The kinds of primitive: with one result, with several, with joint rules, and with Programs among its params."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from functrans._src.core.callbacks import calls_back
from functrans._src.core.interpreter import Tangent, Value, bind, bind_all
from functrans._src.ir import (
    ArrayType,
    Declaration,
    DType,
    Equation,
    Params,
    Program,
    Rule,
    Shape,
    programs_in,
)
from functrans.errors import FunctransTypeError


class Linear(NamedTuple):
    """What a transpose rule gets in place of an operand that the equation is linear in."""

    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)


def known(operand: Value | Linear) -> Value:
    """An operand of a transpose rule that the primitive is not linear in, given the others."""
    if isinstance(operand, Linear):
        raise FunctransTypeError("An operation is not linear in its tangents, so it has no transpose.")
    return operand


def no_derivative(*args: Any, **params: Any) -> None:
    """The jvp rule of a primitive that is piecewise constant."""


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Primitive(Declaration):
    """An operation with one result. Call it as `primitive(*operands, **params)`."""

    type_rule: Callable[..., ArrayType]
    jvp: Callable[..., Tangent]
    batch: Callable[..., Value | None]
    transpose: Callable[..., Sequence[Tangent]] | None = None

    def __call__(self, *operands: Value, **params: Any) -> Value:
        return bind(self, operands, params)


class MultiPrimitive(Declaration):
    """An operation with any number of results, whose rules take and give sequences of them."""

    multiple: ClassVar[bool] = True

    def __call__(self, *operands: Value, **params: Any) -> Sequence[Value]:
        return bind_all(self, operands, params)


class JointPrimitive(MultiPrimitive):
    """A primitive whose rules decide more: `jvp` computes the results too, and `batch` may leave some unbatched.

    - `jvp(tangents, *operands, **params) -> (results, their tangents)`
    - `batch(batched, *operands, **params) -> (results, which of them are batched)`
    """


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class ProgramPrimitive(JointPrimitive):
    """A primitive whose params hold Programs, which its rules rewrite."""

    # (equation, which operands are unknown) -> (equations of known values alone, the remaining equations)
    split: Callable[[Equation, tuple[bool, ...]], tuple[list[Equation], list[Equation]]]
    # (equation, which results are used) -> the equation without the other results and what only they need
    prune: Callable[[Equation, tuple[bool, ...]], Equation] = lambda equation, used: equation
    # (**params) -> the Program that a back end may put in the equation's place, or None
    body: Callable[..., Program | None] = lambda **params: None
    # (compile, the operands that may be overwritten, **params) -> a faster `impl` of the operands alone,
    # which runs its Programs with what `compile` makes of them
    runner: Rule | None = None

    def has_effect(self, params: Params) -> bool:
        return any(program.has_effect for program in programs_in(params)) or calls_back(self, params)

    def shares(self, operands: int, params: Params) -> Sequence[int]:
        updated = self.overwrites(params)
        return [i for i in range(operands) if i not in updated]
