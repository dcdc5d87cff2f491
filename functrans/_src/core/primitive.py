"""A primitive operation, declared with all of its rules."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from functrans._src.core.interpreter import Value, bind
from functrans._src.ir import ArrayType, DType, Equation, Program, Shape, programs_in

# A tangent or cotangent. None is the symbolic zero.
Tangent: TypeAlias = Any
Rule: TypeAlias = Callable[..., Any]

REGISTRY: dict[str, "Primitive"] = {}


class Linear(NamedTuple):
    """What a transpose rule gets in place of an operand that the equation is linear in."""

    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)


def no_derivative(*args: Any, **params: Any) -> None:
    """The jvp rule of a primitive that is piecewise constant."""


@dataclasses.dataclass(eq=False, repr=False)
class Primitive:
    """One operation of the IR. Call it as `primitive(*operands, **params)`.

    The `jvp`, `transpose`, `batch` and `expand` rules are traced on types alone, once for each signature.
    They compute with other primitives, and may branch on shapes and dtypes but not on values.
    """

    name: str
    _: dataclasses.KW_ONLY
    # (*arrays, **params) -> array. Unless `view` is set, the result shares no memory with an operand.
    impl: Rule
    # (*types, **params) -> ArrayType. Raises if the operands do not fit.
    type_rule: Rule
    # (tangents, result, *operands, **params) -> the result's tangent. At least one tangent is not None.
    jvp: Rule
    # (batched, *operands, **params) -> the result, with the batch on axis 0, as in each flagged operand.
    # If it returns NotImplemented, `expand` is batched instead.
    batch: Rule
    # (cotangent, *operands, **params) -> a cotangent for each leading operand; None unless it is `Linear`.
    transpose: Rule | None = None
    # Results, their types, tangents and cotangents are sequences.
    multiple: bool = False
    # The result may share memory with the first operand.
    view: bool = False
    # It checks something, and is kept even if no result is used.
    effect: bool = False
    # It only says who owns a buffer, which means nothing in a Program staged from user code.
    hint: bool = False
    # The ufunc that computes it, if there is one.
    ufunc: np.ufunc | None = None
    # (*types, **params) -> a faster `impl` for exactly this signature, which takes the operands alone.
    specialize: Rule | None = None
    # Like `impl`, but writes the result into the first operand, and returns that.
    in_place: Rule | None = None
    # (*operands, **params) -> the same from simpler primitives, or NotImplemented.
    # The native back end uses it for primitives that it has no instruction for.
    expand: Rule | None = None

    def __post_init__(self) -> None:
        if REGISTRY.setdefault(self.name, self) is not self:
            raise ValueError(f"There is already a primitive named {self.name}.")

    def __call__(self, *operands: Value, **params: Any) -> Any:
        return bind(self, operands, params)

    def __repr__(self) -> str:
        return self.name

    def result_types(self, types: Sequence[ArrayType], params: dict[str, Any]) -> Sequence[ArrayType]:
        result = self.type_rule(*types, **params)
        return result if self.multiple else (result,)

    def has_effect(self, params: dict[str, Any]) -> bool:
        return self.effect


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class ProgramPrimitive(Primitive):
    """A primitive whose params hold Programs. Its rules rewrite those, and so have other signatures:

    - `jvp(tangents, *operands, **params) -> (results, their tangents)`
    - `batch(batched, *operands, **params) -> (results, which of them are batched)`
    """

    multiple: bool = True
    # (equation, which operands are unknown) -> (equations of known values alone, the remaining equations)
    split: Callable[[Equation, tuple[bool, ...]], tuple[list[Equation], list[Equation]]]
    # (equation, which results are used) -> the equation without the other results and what only they need
    prune: Callable[[Equation, tuple[bool, ...]], Equation] = lambda equation, used: equation
    # (**params) -> the Program that a back end may put in the equation's place, or None
    body: Callable[..., Program | None] = lambda **params: None
    # (compile, the operands that may be overwritten, **params) -> a faster `impl` of the operands alone,
    # which runs its Programs with what `compile` makes of them
    runner: Rule | None = None

    def has_effect(self, params: dict[str, Any]) -> bool:
        return any(program.has_effect for program in programs_in(params))

    def overwrites(self, params: dict[str, Any]) -> dict[int, int]:
        """The operands that `runner` can update in place, each with the result that then has its own buffer.

        Any other result may share memory with any other operand.
        """
        return {}
