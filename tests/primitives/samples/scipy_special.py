"""Samples for SciPy's ufuncs, and for the functions that their derivatives are made of."""

import mpmath as mp
import numpy as np
from hypothesis import strategies as st
from scipy import special

from tests.primitives.samples import Sample
from tests.primitives.samples.pointwise import ANY, POSITIVE, UNIT, pointwise

PROBABILITY, ORDER = (0.1, 0.9), (1, 3)


def _each(names, strategy, fixed=0):
    """The first `fixed` operands have no derivative."""
    held = strategy.map(lambda sample: sample._replace(fixed=tuple(range(fixed))))
    return {f"scipy_{name}": held for name in names.split()}


def _derivatives(kinds, *ranges, exact, **params):
    """A function that mpmath differentiates `order` times in its last argument."""

    def of_order(order):
        def entry(*operands):
            *rest, x = map(mp.mpmathify, operands)
            return complex(mp.diff(lambda t: exact(*rest, t), x, order))

        def reference(*operands):
            result = np.vectorize(entry, [complex])(*operands)
            return result if operands[-1].dtype.kind == "c" else result.real

        return pointwise(kinds, *ranges, params={"order": order, **params}, reference=reference)

    return st.integers(1, 2).flatmap(of_order)


def _gap(order):
    def reference(a, m):
        return special.polygamma(order, a + m) - special.polygamma(order, a)

    return pointwise("ff", (0.5, 30), (-0.2, 2), params={"order": order}, reference=reference)


def _scaled(order, growing):
    """By Leibniz's rule, from SciPy's derivatives of the unscaled functions."""

    def reference(v, x):
        sign, unscaled = (-1, special.ivp) if growing else (1, special.kvp)
        terms = [special.comb(order, k) * sign ** (order - k) * unscaled(v, x, k) for k in range(order + 1)]
        return sum(terms) * np.exp(sign * x)

    return pointwise(
        "ff", POSITIVE, POSITIVE, params={"order": order, "growing": growing}, reference=reference
    )


SAMPLES = {
    **_each("erf erfc erfi erfcx dawsn ndtr log_ndtr expm1 rgamma wrightomega", pointwise("f c")),
    **_each("expit log_expit exp2 exp10 cosm1 exprel round sindg cosdg tandg gammasgn", pointwise("f")),
    **_each("j0 j1 i0 i1 i0e i1e", pointwise("f")),
    **_each("gamma loggamma psi log1p expi exp1", pointwise("f c", POSITIVE)),
    **_each("gammaln cbrt cotdg entr y0 y1 k0 k1 k0e k1e", pointwise("f", POSITIVE)),
    **_each("logit ndtri erfcinv", pointwise("f", PROBABILITY)),
    **_each("erfinv ellipk ellipe", pointwise("f", UNIT)),
    **_each("ndtri_exp", pointwise("f", (-6, -0.3))),
    **_each("wofz", pointwise("c")),
    **_each("beta betaln poch binom rel_entr kl_div", pointwise("ff", POSITIVE, POSITIVE)),
    **_each("xlogy xlog1py", pointwise("ff cc", ANY, POSITIVE)),
    **_each("boxcox boxcox1p powm1 huber pseudo_huber owens_t", pointwise("ff", POSITIVE, ANY)),
    **_each("inv_boxcox inv_boxcox1p", pointwise("ff", UNIT, UNIT)),
    **_each("pdtr pdtrc", pointwise("ff", (0, 6), POSITIVE)),
    **_each("jv yv iv kv ive kve hyp0f1", pointwise("ff fc", POSITIVE, POSITIVE), fixed=1),
    **_each("hankel1 hankel2", pointwise("fc", POSITIVE, POSITIVE), fixed=1),
    **_each("yn kn expn", pointwise("if", ORDER, POSITIVE), fixed=1),
    **_each("gammainc gammaincc chdtr chdtrc stdtr", pointwise("ff", POSITIVE, POSITIVE), fixed=1),
    **_each("gammaincinv gammainccinv stdtrit", pointwise("ff", (1, 4), PROBABILITY), fixed=1),
    **_each("betainc betaincc betaincinv betainccinv", pointwise("fff", ORDER, ORDER, PROBABILITY), fixed=2),
    **_each("hyp1f1", pointwise("fff", POSITIVE, POSITIVE, ANY), fixed=2),
    **_each("hyp2f1", pointwise("ffff", POSITIVE, POSITIVE, POSITIVE, (-0.5, 0.5)), fixed=3),
    **_each("zeta", pointwise("ff", (1.5, 4), POSITIVE, reference=special.zeta), fixed=1),
    **_each("power_exp", pointwise("fff", POSITIVE, ANY, ANY, reference=lambda x, p, c: x**p * np.exp(c))),
    **_each(
        "polygamma", _derivatives("c", ANY, exact=mp.digamma) | _derivatives("f", POSITIVE, exact=mp.digamma)
    ),
    **_each("polygamma_gap", st.integers(0, 2).flatmap(_gap)),
    **_each("erfcx_derivative", _derivatives("f c", (-2, 9), exact=lambda x: mp.exp(x * x) * mp.erfc(x))),
    **_each("exprel_derivative", _derivatives("f", (-6, 6), exact=lambda x: mp.expm1(x) / x)),
    **_each(
        "scaled_bessel_derivative",
        st.tuples(st.integers(1, 2), st.booleans()).flatmap(lambda params: _scaled(*params)),
        fixed=1,
    ),
    "scipy_lambert": st.just(
        Sample(
            (np.array([0.3 + 1j, -2j]), np.complex128(1), np.complex128(1e-8)),
            {},
            lambda z, *_: special.lambertw(z, 1),
            others=(np.array([1j, 2]), np.complex128(0), np.complex128(1e-8)),
            fixed=(1, 2),
        )
    ),
    "scipy_fixed": st.just(
        Sample((np.arange(3.0),), {"function": "f", "argument": "n"}, lambda x: x, fixed=(0,))
    ),
}
