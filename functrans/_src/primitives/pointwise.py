"""What elementwise primitives share. Their promotion and broadcasting happen here, and nowhere else.

The few primitives that this takes are declared here too, since their own rules need it in turn.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._src.core import Linear, Primitive, Tangent, Value, bind, known, no_derivative
from functrans._src.ir import ALL_KINDS, BOOL, ArrayType, DType, Rule, broadcast_shapes, real_dtype
from functrans._src.primitives.rules import broadcasting
from functrans._src.primitives.shape import broadcast, sum_to
from functrans._src.primitives.strong_zeros import specialize_strong_product, strong_product
from functrans._src.primitives.tangents import total
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError

# How a Python number takes part in promotion. NumPy takes these types as "weak".
WEAK_KINDS: dict[type, Any] = {bool: BOOL, int: int, float: float, complex: complex}

# The `limits` of a primitive that can underflow and overflow.
OUT_OF_RANGE = (0.0, np.inf)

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

    def promote(self, operands: Sequence[Any], kinds: tuple[Any, ...]) -> list[Value]:
        return [
            dtype.type(x) if type(x) in WEAK_KINDS else x if x.dtype is dtype else convert(x, dtype)
            for x, dtype in zip(operands, self.signature(kinds), strict=False)
        ]


def common_dtype(kinds: Sequence[Any]) -> DType:
    """The promotion of dtypes and weak kinds."""
    return _common_dtype(*kinds)


@functools.lru_cache(maxsize=256, typed=True)
def _common_dtype(*kinds: Any) -> DType:
    return np.result_type(*[kind(0) if isinstance(kind, type) else kind for kind in kinds])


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


def scale(coefficient: Value | float, tangent: Value) -> Value:
    """One term of the chain rule."""
    if type(coefficient) in (int, float):
        return tangent if coefficient == 1 else -tangent if coefficient == -1 else tangent * coefficient
    return strong_multiply(coefficient, tangent)


def _chain_rule(derivatives: Sequence[Rule | None]) -> Rule:
    def jvp(tangents: Sequence[Tangent], result: Value, *operands: Value, **params: Any) -> Tangent:
        terms = [
            scale(derivative(result, *operands, **params), tangent)
            for derivative, tangent in zip(derivatives, tangents, strict=True)
            if derivative is not None and tangent is not None
        ]
        return total(*terms)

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
        return None if tangent is None else broadcast(convert(tangent, result.dtype), result.shape)

    def unbroadcast_transpose(cotangent: Value, *operands: Value | Linear, **params: Any) -> list[Tangent]:
        assert transpose is not None
        pairs = zip(transpose(cotangent, *operands, **params), operands, strict=False)
        return [sum_to(ct, x.shape) if isinstance(x, Linear) else None for ct, x in pairs]

    primitive: Elementwise = Elementwise(
        name or (function if isinstance(function, str) else function.__name__),
        impl=impl or function,  # type: ignore[arg-type]
        type_rule=type_rule,
        jvp=no_derivative if jvp is no_derivative else broadcast_jvp,
        transpose=unbroadcast_transpose if transpose else None,
        batch=broadcasting,
        ufunc=ufunc,
        signature=resolve,
        **fields,
    )
    if ufunc is not None:
        BY_UFUNC[ufunc] = primitive
    return primitive


# What promotion and the chain rule are made of. Transposes are adjoints under Re<a, b>.


def is_complex(x: Value) -> bool:
    return x.dtype.kind == "c"


def at_zero(varies: Sequence[bool], y: Value, x: Value, *rest: Value) -> Value | None:
    """The `ties` of a primitive that is not smooth where its first operand is 0."""
    return x == 0 if varies[0] else None


def _select_jvp(tangents: Sequence[Tangent], y: Value, condition: Value, a: Value, b: Value) -> Tangent:
    return select(condition, *[0 if t is None else t for t in tangents[1:]])


select: Elementwise = elementwise(
    "select",
    impl=lambda condition, a, b: np.asarray(np.where(condition, a, b))[()],
    signature=lambda kinds: (BOOL, *[common_dtype(kinds[1:])] * 3),
    jvp=_select_jvp,
    transpose=lambda ct, condition, a, b: (None, select(condition, ct, 0), select(condition, 0, ct)),
)
convert_p = elementwise(
    "convert",
    impl=lambda x, dtype: x.astype(dtype),
    signature=lambda kinds: (kinds[0], kinds[0]),
    jvp=lambda tangents, y, x, dtype: tangents[0],
    transpose=lambda ct, x, dtype: (convert(ct, x.dtype),),
    ties=lambda varies, y, x, dtype: x == 0 if dtype == BOOL else None,
    jumps=True,
)


def convert(x: Value, dtype: DType) -> Value:
    """`x` as another dtype. A real dtype keeps the real part."""
    if x.dtype == dtype:
        return x
    if is_complex(x) and dtype.kind not in "cb":
        return convert(real(x), dtype)
    return convert_p(x, dtype=dtype)


def part_signature(kinds: tuple[Any, ...]) -> tuple[DType, ...]:
    return kinds[0], real_dtype(kinds[0])


real_p = elementwise(
    "real",
    impl=lambda z: z.real,
    view=True,
    signature=part_signature,
    jvp=lambda tangents, y, z: real(tangents[0]),
    transpose=lambda ct, z: (convert(ct, z.dtype),),
)
conjugate = elementwise(
    np.conjugate, jvp=lambda tangents, y, z: conj(tangents[0]), transpose=lambda ct, z: (conj(ct),)
)


def real(x: Value) -> Value:
    return real_p(x) if is_complex(x) else x


def conj(x: Value) -> Value:
    return conjugate(x) if is_complex(x) else x


def product_transpose(ct: Value, a: Value | Linear, b: Value | Linear) -> tuple[Tangent, Tangent]:
    if isinstance(a, Linear):
        return strong_multiply(conj(known(b)), ct), None
    return None, strong_multiply(conj(a), ct)


PRODUCT_RULE = (lambda y, a, b: b, lambda y, a, b: a)
# The product of the chain rule: 0 * inf must stay 0, or the unselected side of a where leaks NaN.
strong_multiply = elementwise(
    "strong_multiply",
    impl=strong_product,
    specialize=specialize_strong_product,
    like=np.multiply,
    derivative=PRODUCT_RULE,
    transpose=product_transpose,
    strong=True,
    limits=OUT_OF_RANGE,
    expand=lambda a, b: select((a == 0) | (b == 0), a.dtype.type(0), a * b),
)
