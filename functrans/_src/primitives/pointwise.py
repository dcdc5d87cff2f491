"""What elementwise primitives share. Their promotion and broadcasting happen here, and nowhere else."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import Linear, Primitive, Tangent, Value, bind, no_derivative
from functrans._src.ir import ALL_KINDS, BOOL, ArrayType, DType, Rule, broadcast_shapes
from functrans._src.primitives.rules import align_batch
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError

# How a Python number takes part in promotion. NumPy takes these types as "weak".
WEAK_KINDS: dict[type, Any] = {bool: BOOL, int: int, float: float, complex: complex}

BY_UFUNC: dict[np.ufunc, "Elementwise"] = {}


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Elementwise(Primitive):
    """A primitive that maps entries to entries. Operands broadcast; calling it also promotes them."""

    # (dtypes or weak kinds) -> the dtypes that the operands must have, then the result's
    signature: Callable[[tuple[Any, ...]], tuple[DType, ...]]
    total: str = ALL_KINDS

    def __call__(self, *operands: Value | complex, **params: Any) -> Value:
        kinds = tuple([x.dtype if hasattr(x, "dtype") else WEAK_KINDS[type(x)] for x in operands])
        return bind(self, self.promote(operands, kinds), params)

    def promote(self, operands: Sequence[Value], kinds: tuple[Any, ...]) -> list[Value]:
        return [
            dtype.type(x) if type(x) in WEAK_KINDS else x if x.dtype is dtype else ops.convert(x, dtype)
            for x, dtype in zip(operands, self.signature(kinds), strict=False)
        ]


def ufunc_signature(ufunc: np.ufunc) -> Callable[[tuple[Any, ...]], tuple[DType, ...]]:
    """NumPy's own choice of loop."""

    known: dict[Any, tuple[DType, ...]] = {}

    def signature(kinds: tuple[Any, ...]) -> tuple[DType, ...]:
        # A dtype compares equal to a Python type, but their hashes differ.
        if (dtypes := known.get(kinds)) is None:
            all_weak = all(isinstance(kind, type) for kind in kinds)
            try:
                dtypes = ufunc.resolve_dtypes((*(map(np.dtype, kinds) if all_weak else kinds), None))
            except TypeError as error:
                names = ", ".join(np.dtype(kind).name for kind in kinds)
                raise FunctransTypeError(
                    f"{ufunc.__name__} cannot take {names} (at {user_line()}): {error}"
                ) from None
            known[kinds] = dtypes
        return dtypes

    return signature


def scale(coefficient: Any, tangent: Value) -> Value:
    """One term of the chain rule."""
    if type(coefficient) in (int, float):
        return tangent if coefficient == 1 else -tangent if coefficient == -1 else tangent * coefficient
    return ops.strong_multiply(coefficient, tangent)


def _chain_rule(derivatives: Sequence[Rule | None]) -> Rule:
    def jvp(tangents: Sequence[Tangent], result: Value, *operands: Value, **params: Any) -> Tangent:
        terms = [
            scale(derivative(result, *operands, **params), tangent)
            for derivative, tangent in zip(derivatives, tangents, strict=True)
            if derivative is not None and tangent is not None
        ]
        return functools.reduce(ops.add, terms) if terms else None

    return jvp


def elementwise(
    function: np.ufunc | str,
    *,
    derivative: Rule | Sequence[Rule | None] | None = None,
    jvp: Rule | None = None,
    transpose: Rule | None = None,
    impl: Rule | None = None,
    like: np.ufunc | None = None,
    signature: Callable[[tuple[Any, ...]], tuple[DType, ...]] | None = None,
    name: str | None = None,
    **fields: Any,
) -> Elementwise:
    """Declare an elementwise primitive, from its ufunc or from a name and an `impl`.

    `derivative(result, *operands)` is the slope, or a sequence of those, one for each operand. A function
    that is not holomorphic gives a whole `jvp` rule instead; a piecewise constant one gives `no_derivative`.
    Neither rule, nor `transpose`, deals with broadcasting. Without a ufunc, the dtypes are those of the
    ufunc that it is `like`, or come from `signature`.
    """
    ufunc = None if isinstance(function, str) else function
    model = like or ufunc
    resolve = ufunc_signature(model) if signature is None and model is not None else signature
    if derivative is not None:
        jvp = _chain_rule([derivative] if callable(derivative) else derivative)
    assert resolve is not None and jvp is not None

    def type_rule(*types: ArrayType, **params: Any) -> ArrayType:
        dtypes = tuple([t.dtype for t in types])
        wanted = resolve(dtypes)
        if wanted[:-1] != dtypes:
            raise FunctransTypeError(f"{primitive.name} needs operands of {wanted[:-1]}, not {dtypes}")
        return ArrayType(broadcast_shapes(*[t.shape for t in types]), params.get("dtype", wanted[-1]))

    def broadcast_jvp(tangents: Sequence[Tangent], result: Value, *operands: Value, **params: Any) -> Tangent:
        tangent = jvp(tangents, result, *operands, **params)
        return None if tangent is None else ops.broadcast(ops.convert(tangent, result.dtype), result.shape)

    def unbroadcast_transpose(cotangent: Value, *operands: Any, **params: Any) -> list[Tangent]:
        assert transpose is not None
        pairs = zip(transpose(cotangent, *operands, **params), operands, strict=False)
        return [ops.sum_to(ct, x.shape) if isinstance(x, Linear) else None for ct, x in pairs]

    primitive: Elementwise = Elementwise(
        name or (function if isinstance(function, str) else function.__name__),
        impl=impl or function,  # type: ignore[arg-type]
        type_rule=type_rule,
        jvp=no_derivative if jvp is no_derivative else broadcast_jvp,
        transpose=unbroadcast_transpose if transpose else None,
        batch=lambda batched, *operands, **params: primitive(*align_batch(batched, operands), **params),
        ufunc=ufunc,
        signature=resolve,
        **fields,
    )
    if ufunc is not None:
        BY_UFUNC[ufunc] = primitive
    return primitive
