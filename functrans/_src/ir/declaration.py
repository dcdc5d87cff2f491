"""Everything that is known about a primitive. The rest of the engine asks this, and never the primitive's name."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from functrans._src.ir.types import ArrayType, Concrete

# An equation's static, hashable arguments.
Params: TypeAlias = dict[str, Any]
Rule: TypeAlias = Callable[..., Any]

ALL_KINDS = "biufc"


class Role(enum.Enum):
    """What a primitive does with the entries of its first operand, if it computes nothing from them."""

    MOVE = enum.auto()  # shows each of them once, in another arrangement
    REPEAT = enum.auto()  # shows each of them many times
    READ = enum.auto()  # picks some of them
    WRITE = enum.auto()  # changes some of them, by its rule `in_place`


class Degree(enum.IntEnum):
    """How a value depends on the tangents."""

    CONSTANT = 0
    LINEAR = 1
    NONLINEAR = 2


Degrees: TypeAlias = tuple[Degree, ...]


class SharedRule(functools.partial[Any]):
    """Marks a `jvp` or `batch` rule whose first argument is the primitive. A declaration binds it to itself."""


@dataclasses.dataclass(eq=False, repr=False)
class Declaration:
    """A primitive as an equation holds it. Its subclasses in `core` can also be called.

    The `jvp`, `transpose`, `batch` and `expand` rules are traced on types alone, once for each signature.
    They compute with other primitives, and may branch on shapes and dtypes but not on values.
    """

    # Whether results, their types, tangents and cotangents are sequences.
    multiple: ClassVar[bool] = False

    name: str  # for people to read
    _: dataclasses.KW_ONLY
    # (*arrays, **params) -> array. Unless `view` is set, the result shares no memory with an operand.
    impl: Rule
    # (*types, **params) -> ArrayType. Raises if the operands do not fit.
    type_rule: Rule
    # (tangents, result, *operands, **params) -> the result's tangent. At least one tangent is not None.
    jvp: Rule
    # (batched, *operands, **params) -> the result, with the batch on axis 0, as in each flagged operand.
    # If it returns None, `expand` is batched instead.
    batch: Rule
    # (cotangent, *operands, **params) -> a cotangent for each leading operand; None unless it is `Linear`.
    transpose: Rule | None = None
    # (the operands' degrees, **params) -> the results', or None to work them out from the jvp rule
    linearity: Callable[..., Degrees | None] | None = None
    # (which operands vary, result, *operands, **params) -> a mask of the places where it is not smooth, or None.
    # A kink needs none: its slope jumps, and so is a tie of the next derivative.
    ties: Rule | None = None
    # At a tie its result jumps, and a neighbouring point may decide it. Other ties are poles.
    jumps: bool = False
    # The sizes that its result reaches only by rounding, from operands that are finite and not 0.
    limits: tuple[float, ...] = ()
    # A zero in one operand wins over an inf or NaN. Some primitives say so in a param `strong` instead.
    strong: bool = False
    role: Role | None = None
    # The result may share memory with the first operand.
    view: bool = False
    # It checks something, and is kept even if no result is used.
    effect: bool = False
    # It only says who owns a buffer, which means nothing in a Program staged from user code.
    hint: bool = False
    # The kinds of result dtype for which it neither raises nor hangs, whatever its operands hold.
    total: str = ""
    # The ufunc that computes it, if there is one.
    ufunc: np.ufunc | None = None
    # (*types, **params) -> a faster `impl` for exactly this signature, which takes the operands alone.
    specialize: Callable[..., Rule] | None = None
    # Like `impl`, but writes the result into the first operand, and returns that.
    in_place: Callable[..., Concrete] | None = None
    # (*operands, **params) -> the same from simpler primitives, or None.
    # The fuser uses it for primitives that its target has no instruction for.
    expand: Rule | None = None

    def __post_init__(self) -> None:
        assert (self.role is Role.WRITE) == (self.in_place is not None)
        if isinstance(self.jvp, SharedRule):
            self.jvp = functools.partial(self.jvp, self)
        if isinstance(self.batch, SharedRule):
            self.batch = functools.partial(self.batch, self)
        if REGISTRY.setdefault(self.name, self) is not self:
            raise ValueError(f"There is already a primitive named {self.name}.")

    def __repr__(self) -> str:
        return self.name

    def result_types(self, types: Sequence[ArrayType], params: Params) -> Sequence[ArrayType]:
        result = self.type_rule(*types, **params)
        return result if self.multiple else (result,)

    def compute(self, arrays: Sequence[object], params: Params) -> Sequence[Concrete]:
        """The results for plain operands, whatever interpreters are running."""
        result = self.impl(*arrays, **params)
        return result if self.multiple else (result,)

    def has_strong_zeros(self, params: Params) -> bool:
        return bool(params.get("strong", self.strong))

    def has_effect(self, params: Params) -> bool:
        return self.effect

    def overwrites(self, params: Params) -> dict[int, int]:
        """The operands that it can update in place, each with the result that then has that buffer."""
        return {0: 0} if self.role is Role.WRITE else {}

    def shares(self, operands: int, params: Params) -> Sequence[int]:
        """The operands that its other results may share memory with, out of so many."""
        return (0,) if self.view else ()


# Every primitive by name, for the tests and the manual.
REGISTRY: dict[str, Declaration] = {}
