"""Where the user's leaves become values, and values become results that the user owns."""

import numbers
import types
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.array.handle import TracedArray, is_scalar, is_weak, new_array, read, wrap
from functrans._src.array.labelled import without_labels
from functrans._src.array.layout import doubted, is_surely_dense
from functrans._src.array.promotion import SEQUENCES, handles_in, has_handle, is_supported, stored_value
from functrans._src.core import Tangent, Tracer, Value, innermost
from functrans._src.core.device import is_on_device
from functrans._src.ir import ArrayType, DType, is_bfloat16, is_inexact
from functrans._src.tree.structure import Structure, match, paths
from functrans._src.usercode import user_line
from functrans.errors import FunctransOverflowError, FunctransTypeError, FunctransValueError

FLOAT64: DType = np.dtype(np.float64)
_PYTHON_NUMBERS = (bool, int, float, complex)
_NUMPY_TYPES = (np.ndarray, np.generic)


def is_numeric(leaf: Any) -> bool:
    """Whether `leaf` is a number or an array of numbers, traced or plain."""
    if type(leaf) is TracedArray:
        return True
    if isinstance(leaf, _NUMPY_TYPES):
        return (
            is_supported(leaf.dtype) or is_bfloat16(leaf.dtype) or (leaf.dtype == object and has_handle(leaf))
        )
    return isinstance(leaf, _PYTHON_NUMBERS) or is_on_device(leaf)


def describe(leaf: Any) -> str:
    if isinstance(leaf, np.ndarray | np.generic | TracedArray):
        return str(ArrayType(leaf.shape, leaf.dtype))
    return "None" if leaf is None else f"a {type(leaf).__name__}"


def conversion_for(leaf: object) -> str:
    """Advice on a leaf that is not numeric, which the caller continues with other ways out."""
    if isinstance(leaf, np.ndarray | np.void) and leaf.dtype.names:
        return "Pass its fields as a dict, `{name: a[name] for name in a.dtype.names}`"
    if isinstance(leaf, np.ndarray) and leaf.dtype == object:
        return "Convert it with `.astype(float)`"
    if isinstance(leaf, numbers.Number) and not is_numeric(leaf):
        return "Convert it with float"
    is_convertible = isinstance(leaf, SEQUENCES) or hasattr(leaf, "__array__")
    is_other = is_convertible and not isinstance(leaf, (*_NUMPY_TYPES, TracedArray))
    return "Convert it with np.asarray(..., dtype=float)" if is_other else "Close over it"


def value_of(leaf: Any) -> Value:
    """The value of a numeric leaf. Raises if it has escaped from a transform."""
    if type(leaf) is int and not -(2**63) <= leaf < 2**63:
        raise FunctransOverflowError(
            f"A Python int of {leaf.bit_length()} bits is traced as an int64, which cannot hold it "
            f"(at {user_line()}).\nConvert it with float, or close over it."
        )
    value = stored_value(leaf)
    if isinstance(value, Tracer) and isinstance(value := value.interpreter.settled(value), Tracer):
        innermost((value,))
    return value


def handle_like(value: Value, leaf: Any) -> TracedArray:
    """The function's own copy of its argument `leaf`, which behaves as that kind of number or array."""
    handle = TracedArray(value, is_scalar(leaf), is_weak(leaf))
    return handle if is_surely_dense(leaf) else doubted(handle)


def differentiable_values(
    leaves: Sequence[Any], structure: Structure, name: Callable[[], str]
) -> list[Value]:
    """The values of an argument that is differentiated. Integers become float64."""
    values = []
    for i, leaf in enumerate(leaves):
        value: Value | None = None
        if isinstance(leaf, int) and not isinstance(leaf, bool):
            value = FLOAT64.type(leaf)
        elif is_numeric(leaf):
            value = value_of(leaf)
        if value is None or value.dtype == bool:
            raise FunctransTypeError(
                f"Cannot differentiate with respect to {paths(structure, name())[i]}, which is {describe(leaf)}.\n"
                "Only bfloat16, float16, float32, float64 and complex values have derivatives. "
                f"{conversion_for(leaf)}, pass it as "
                'another argument, or make it a dataclass field with metadata={"static": True}.'
            )
        values.append(value if is_inexact(value.dtype) else ops.convert(value, FLOAT64))
    return values


def output_values(leaves: Sequence[Any], structure: Structure, transform: str, function: str) -> list[Value]:
    """The values of a function's results, which must all be numeric."""
    for i, leaf in enumerate(leaves):
        if not is_numeric(leaf):
            raise FunctransTypeError(
                f"{transform} needs numbers or arrays from `{function}`, but {paths(structure, 'result')[i]} is "
                f"{describe(leaf)}.\nLeave it out, or return it as `aux` where the transform has has_aux=True."
            )
    return [value_of(leaf) for leaf in leaves]


def tangent_values(
    given: Any, structure: Structure, likes: Sequence[Any], name: str, like: str
) -> list[Tangent]:
    """The tangents or cotangents for values like `likes`. An integer value has none."""
    tangents = []
    for i, (leaf, primal) in enumerate(zip(match(structure, given, name, like), likes, strict=True)):
        value = value_of(float(leaf) if type(leaf) is int else leaf) if is_numeric(leaf) else None
        if value is None or (value.dtype.kind == "c" and primal.dtype.kind != "c"):
            raise FunctransTypeError(
                f"{paths(structure, name)[i]} is {describe(leaf)}, but {paths(structure, like)[i]} is "
                f"{ArrayType(primal.shape, primal.dtype)}.\nPass an array of that shape and dtype."
            )
        if value.shape != primal.shape:
            raise FunctransValueError(
                f"{paths(structure, name)[i]} has shape {value.shape}, but {paths(structure, like)[i]} has "
                f"shape {primal.shape}.\nThey must be the same: reshape it, or use vmap for several at once."
            )
        tangents.append(ops.convert(value, primal.dtype) if is_inexact(primal.dtype) else None)
    return tangents


def involves_handles(leaves: Iterable[Any]) -> bool:
    return any(type(leaf) is TracedArray for leaf in leaves)


def result(value: Value, *, traceable: bool, weak: bool = False) -> Any:
    """A value that nothing else holds, for the caller. A caller that passed handles gets `traceable` arrays."""
    if isinstance(value, Tracer):
        return wrap(value, weak=weak)
    if not value.ndim:
        return value[()]
    return new_array(value) if traceable else value


def copied(value: Value) -> Value:
    """A value that the user's function returned, which may be or share with anything."""
    return value.copy() if isinstance(value, np.ndarray) else value


def split_aux(output: Any, has_aux: bool, transform: str, function: str) -> tuple[Any, Any]:
    if not has_aux:
        return without_labels(output), None
    if not isinstance(output, tuple | list) or len(output) != 2:
        what = f"{len(output)} values" if isinstance(output, tuple | list) else describe(output)
        raise FunctransTypeError(
            f"With has_aux=True, {transform} needs a pair (output, aux), but `{function}` returned {what}.\n"
            "Return the extras together as the second item, or leave has_aux out."
        )
    return without_labels(output[0]), output[1]


def release_aux(aux: Any, untrace: Callable[[Value], Value], traceable: bool) -> Any:
    """`aux` without the tracing that `untrace` removes. Objects that are not trees are mended in place."""
    seen: set[int] = set()
    objects: list[Any] = []

    def release(leaf: Any) -> Any:
        if type(leaf) is TracedArray or (
            isinstance(leaf, np.ndarray) and has_handle(leaf) and is_numeric(leaf)
        ):
            return result(copied(untrace(value_of(leaf))), traceable=traceable, weak=is_weak(leaf))
        if isinstance(leaf, np.ndarray):
            return leaf.copy()
        if id(leaf) not in seen and not callable(leaf) and not isinstance(leaf, types.ModuleType):
            seen.add(id(leaf))
            objects.append(leaf)
        return leaf

    def mend(item: Any) -> Any:
        """An attribute or item, rebuilt only if it holds a handle."""
        try:
            leaves = tree.leaves(item)
        except FunctransValueError:
            return item
        if involves_handles(leaves):
            return tree.map(release, item)
        for leaf in leaves:
            if not isinstance(leaf, np.ndarray):
                release(leaf)
        return item

    released = tree.map(release, aux)
    while objects:
        _mend_object(objects.pop(), mend)
    return released


def values_in(output: Any) -> list[Value]:
    """Those of all the handles in a result."""
    return [read(handle) for handle in handles_in(tree.leaves(output))]


def _mend_object(obj: Any, mend: Callable[[Any], Any]) -> None:
    if isinstance(obj, deque | list | dict):
        for key, item in list(obj.items() if isinstance(obj, dict) else enumerate(obj)):
            if (mended := mend(item)) is not item:
                obj[key] = mended
    slots = [
        n
        for cls in type(obj).__mro__
        for n, a in vars(cls).items()
        if isinstance(a, types.MemberDescriptorType) and not n.startswith("__")
    ]
    for name in [*getattr(obj, "__dict__", ()), *slots]:
        item = getattr(obj, name, None)
        if (mended := mend(item)) is not item:
            object.__setattr__(obj, name, mended)
