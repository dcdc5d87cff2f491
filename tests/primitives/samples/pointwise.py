"""Samples for arithmetic, the transcendental functions and logic."""

import numpy as np
from hypothesis import strategies as st

from tests.primitives.samples import Sample
from tests.primitives.strategies import broadcastable, generators, shapes, values

ANY, POSITIVE, UNIT, ABOVE_ONE = (-2, 2), (0.3, 3), (-0.85, 0.85), (1.2, 4)


@st.composite
def pointwise(draw, kinds, *ranges, params=None, reference=None):
    """`kinds` lists the alternatives, such as "ff cc": each has a letter for each operand."""
    rng, shape = draw(generators), draw(shapes())
    letters = draw(st.sampled_from(kinds.split()))
    own_shapes = [shape] if len(letters) == 1 else [draw(broadcastable(shape)) for _ in letters]
    bounds = ranges or [ANY] * len(letters)
    operands = [values(rng, s, k, *b) for s, k, b in zip(own_shapes, letters, bounds, strict=True)]
    return Sample(tuple(operands), params or {}, reference)


def _each(names, strategy):
    return dict.fromkeys(names.split(), strategy)


def _integer_power(n):
    return pointwise("f c", params={"exponent": n}, reference=lambda x: x**n)


def _convert(kinds, name):
    return pointwise(kinds, params={"dtype": np.dtype(name)}, reference=lambda x: x.astype(name))


SAMPLES = {
    **_each("add subtract multiply equal not_equal", pointwise("ff cc")),
    **_each("negative square sign absolute conjugate isnan isinf isfinite", pointwise("f c")),
    **_each("exp exp2 expm1 sin cos sinh cosh tanh arcsinh", pointwise("f c")),
    **_each("reciprocal sqrt log log2 log10 log1p", pointwise("f c", POSITIVE)),
    **_each("tan arcsin arccos arctan arctanh", pointwise("f c", UNIT)),
    **_each("deg2rad rad2deg signbit floor ceil trunc rint spacing", pointwise("f")),
    **_each("maximum minimum fmax fmin hypot copysign nextafter heaviside", pointwise("ff")),
    **_each("arctan2 logaddexp logaddexp2 less less_equal greater greater_equal", pointwise("ff")),
    **_each("remainder fmod floor_divide", pointwise("ff ii", (-9, 9), (1, 3))),
    **_each("bitwise_and bitwise_or bitwise_xor", pointwise("ii bb", (-99, 99), (-99, 99))),
    **_each("left_shift right_shift gcd lcm", pointwise("ii", (-99, 99), (0, 6))),
    **_each("logical_and logical_or logical_xor", pointwise("bb ii ff")),
    "logical_not": pointwise("b i f"),
    "invert": pointwise("i b", (-99, 99)),
    "bitwise_count": pointwise("i", (-99, 99)),
    "arccosh": pointwise("f c", ABOVE_ONE),
    "cbrt": pointwise("f", POSITIVE) | pointwise("f", (-3, -0.3)),
    "divide": pointwise("ff cc", ANY, POSITIVE),
    "power": pointwise("ff cc", POSITIVE, (0, 3)) | pointwise("ff", POSITIVE, ANY),
    "ldexp": pointwise("fi"),
    "integer_power": st.integers(3, 8).flatmap(_integer_power),
    "strong_multiply": pointwise("ff cc", reference=np.multiply),
    "strong_divide": pointwise("ff cc", reference=np.divide),
    "threefry": st.just(
        Sample((np.zeros(3, np.uint64),) * 2, {}, lambda *_: np.full(3, 0x99BA4EFE6B200159, np.uint64))
    ),
    "share": pointwise("ff", reference=lambda a, b: np.heaviside(a - b, 0.5)),
    "logistic": pointwise("f", reference=lambda x: (1 + np.tanh(x / 2)) / 2),
    "select": pointwise("bff bcc", reference=np.where),
    "convert": _convert("f i b", "complex128") | _convert("f b", "int32") | _convert("f c i", "bool"),
    "real": pointwise("c", reference=np.real),
    "imag": pointwise("c", reference=np.imag),
    "make_complex": pointwise("ff", reference=lambda re, im: re + 1j * im),
}
