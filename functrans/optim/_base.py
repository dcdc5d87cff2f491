"""What optimisers share: their interface, and arithmetic on leaves that keeps dtypes."""

import numbers
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from functrans import tree
from functrans._src.array.handle import Array, TracedArray
from functrans._src.array.promotion import asarray
from functrans._src.array.row_sparse import RowSparse
from functrans._src.array.validation import invalid
from functrans._src.ir import DType, is_inexact
from functrans._src.tree.structure import match, paths
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError

Tree: TypeAlias = Any


@runtime_checkable
class Optimizer(Protocol):
    """Anything with these two methods can go into `chain` and `accumulate`."""

    def init(self, params: Tree) -> Tree:
        """The state before the first step. Later states have the same structure, shapes and dtypes."""

    def update(self, grads: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
        """What to add to the parameters, with the structure and dtypes of `grads`, and the next state."""


def plain_number(value: Array) -> Array:
    """A Fraction or a Decimal as a float, since NumPy would compute with it as an object."""
    is_foreign = isinstance(value, numbers.Number) and not isinstance(
        value, int | float | complex | np.generic
    )
    return float(value) if is_foreign else value


def check_number(name: str, value: Any, holds: Callable[[Any], bool], wanted: str) -> None:
    """A traced setting is let through, so that it can be differentiated or batched."""
    if type(value) is TracedArray:
        return
    value = plain_number(value)
    if not isinstance(value[()] if isinstance(value, np.ndarray) else value, numbers.Real):
        raise FunctransTypeError(f"{name} must be a number, not {value!r} (at {user_line()}).")
    if not holds(value):
        raise invalid(f"{name} must be {wanted}, not {value}")


def check_state(state: Any, fits: bool) -> None:
    if not fits:
        raise FunctransTypeError(
            f"The state is a {type(state).__name__} that this optimiser did not make (at {user_line()}).\n"
            "Call update(grads, state, params), with the state from its init(params) or its last update."
        )


def dtype_of(leaf: Array) -> DType:
    """An integer counts as float64, as it does for `grad`."""
    dtype: DType = (leaf if type(leaf) is RowSparse else asarray(leaf)).dtype
    return dtype if is_inexact(dtype) else np.dtype(float)


def working_dtype(leaf: Array) -> DType:
    """At least float32: in float16, squared gradients and the usual `eps` round to 0."""
    return np.promote_types(dtype_of(leaf), np.float32)


def converted(x: Array, dtype: DType) -> Array:
    if type(x) is RowSparse:
        return x.astype(dtype)
    array = asarray(x)
    if array.dtype != dtype:
        array = array.astype(dtype)
    return array if array.ndim else array[()]


def factor(number: Array, leaf: Array) -> Array:
    """`number`, such that arithmetic with it does not widen `leaf`."""
    return number if type(number) in (int, float) else converted(number, np.finfo(leaf.dtype).dtype)


def zeros(params: Tree, *, real: bool = False) -> Tree:
    def like(leaf: Array) -> Array:
        dtype = working_dtype(leaf)
        return np.zeros(np.shape(leaf), np.finfo(dtype).dtype if real else dtype)[()]

    return tree.map(like, params)


def squared_magnitude(x: Array) -> Array:
    x = x.dense() if type(x) is RowSparse else x
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def map_alike(f: Callable[..., Any], first: Tree, second: Tree, names: tuple[str, str]) -> Tree:
    """`tree.map` over two trees whose leaves must have equal shapes: broadcasting would hide a mistake."""
    leaves, structure = tree.flatten(first)
    others = match(structure, second, names[1], names[0])
    for i, (leaf, other) in enumerate(zip(leaves, others, strict=True)):
        if np.shape(leaf) != np.shape(other):
            raise invalid(
                f"{paths(structure, names[1])[i]} has the shape {np.shape(other)}, but "
                f"{paths(structure, names[0])[i]} has {np.shape(leaf)}"
            )
    return tree.unflatten(structure, map(f, leaves, others))


def decayed_sum(old: Tree, decay: Array, new: Tree, weight: Array) -> Tree:
    """`decay * old + weight * new`, in the dtypes of `old`."""

    def combine(old: Array, new: Array) -> Array:
        return converted(new, old.dtype) * factor(weight, old) + factor(decay, old) * old

    return map_alike(combine, old, new, ("params", "grads"))


def apply_updates(params: Tree, updates: Tree) -> Tree:
    """`params + updates`, leaf by leaf, as a new tree with the dtypes of `params`."""

    def add(param: Array, update: Array) -> Array:
        return converted(update + asarray(param), dtype_of(param))

    return map_alike(add, params, updates, ("params", "updates"))
