"""All that the fuser asks about the machine that it plans for."""

import enum
from collections.abc import Sequence
from typing import Protocol

from functrans._src.backends.fuser.kernel import Kernel
from functrans._src.ir import DType, Equation, Program, Shape
from functrans._src.primitives import Elementwise


class Strategy(enum.Enum):
    """What an equation becomes."""

    VIEW = enum.auto()  # only changes the index
    MAP = enum.auto()  # each entry of the result is an expression in its index
    REDUCE = enum.auto()
    JOIN = enum.auto()  # each operand goes to its own places in the result
    CHECK = enum.auto()  # if it fails, and is no guard, NumPy makes the whole call
    BLANK = enum.auto()  # a buffer, with nothing in it yet
    UPDATE = enum.auto()  # changes some entries of a buffer in place
    CONTROL = enum.auto()  # a loop or a branch
    LIBRARY = enum.auto()  # a call of the target's own, such as one to BLAS
    NUMPY = enum.auto()  # a call through Python


class Target(Protocol):
    """Whatever a target answers, indexing and reductions give its kernels these operations: `select`, `less`,
    `not_equal`, `invert`, `bitwise_and`, `bitwise_or`, `add`, `multiply`, `maximum` and `minimum`.

    Costs are in simple instructions for each entry.
    """

    dtype_chars: str  # of the dtypes that kernels can hold; they see a complex buffer as twice as many floats
    # The cost that is less than that of storing and loading a value, by the number of large arrays that it reads.
    worth_repeating: Sequence[int]
    cache_bytes: int  # a larger buffer comes back from slow memory
    small_domain: int  # up to this many points, saving a call is reason enough to merge two kernels

    def has_instruction(self, primitive: Elementwise, dtype: DType) -> bool:
        """Whether a node may be this primitive, whose last operand has this dtype. If not, it is expanded."""

    def has_function(self, primitive: Elementwise, dtypes: tuple[DType, ...]) -> bool:
        """Whether an `Op.CALL` may stand for one that cannot be expanded. The dtypes end with the result's."""

    def rewritten(self, equation: Equation) -> Program | None:
        """The equation in other primitives, where this target has a way of its own."""
        return None

    def offload(self, equation: Equation) -> Strategy | None:
        """LIBRARY or NUMPY for an equation that kernels should not compute."""

    def library_form(self, equation: Equation) -> Program | None:
        """An offloaded equation with the shapes and dtypes that the library takes, or None to keep it."""

    def accepts_strides(self, equation: Equation, position: int, strides: Shape) -> bool:
        """Whether the library can read this operand where it lies. If not, it gets a copy in C order."""

    def cost(self, equation: Equation) -> int:
        """That of one operation of an equation whose strategy is MAP."""

    def can_merge(self, first: Kernel, second: Kernel) -> bool:
        """Whether two kernels over one domain may become one."""
