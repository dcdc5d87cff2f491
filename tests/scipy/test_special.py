"""SciPy's ufuncs against mpmath, at ordinary points and at the edges, to third order."""

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import functrans as ft
from functrans.scipy import special as ours
from tests.laws import assert_close, check_function


def ndtri(p):
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), special.ndtri(float(p)))


def boxcox(x, power):
    return mp.log(x) * mp.hyp1f1(1, 2, power * mp.log(x))


def ive(v, x):
    return mp.besseli(v, x) * mp.exp(-abs(x))


def kve(v, x):
    return mp.besselk(v, x) * mp.exp(x)


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x)


def dawsn(x):
    return mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x)


def betainc(a, b, x):
    return x**a * mp.hyp2f1(a, 1 - b, a + 1, x) / a / mp.beta(a, b)


def gammainc(a, x):
    return x**a * mp.hyp1f1(a, a + 1, -x) / mp.gamma(a + 1)


X = object()  # the argument that varies

# name, its arguments, the same function in mpmath, points
CASES = [
    ("gamma", [X], mp.gamma, [0.3, -2.5, 150.0, 1e-8, 1 + 2j, -3.2 + 0.5j]),
    ("gammaln", [X], lambda x: mp.log(abs(mp.gamma(x))), [0.3, -2.3, -100000.25, 1e12]),
    ("loggamma", [X], mp.loggamma, [2.5, 0.3 + 1j, -40.5 + 300j]),
    ("rgamma", [X], mp.rgamma, [0.0, -1.0, -7.0, -3 + 1e-9, -2.2, 0.4, 60.0, -2 + 0j, 1 + 1j]),
    ("psi", [X], mp.digamma, [0.1, -0.3, 1e9, -5.5 + 2j]),
    ("polygamma", [2, X], mp.polygamma, [0.1, 40.0, -1.3]),
    ("polygamma", [0, X], mp.polygamma, [0.7]),
    ("zeta", [2.5, X], mp.zeta, [0.1, 30.0]),
    ("poch", [X, 0.5], mp.rf, [1.3, 1e10, 0.0, -2.0]),
    ("poch", [X, 3.0], lambda a, m: a * (a + 1) * (a + 2), [1.5, 0.0, -2.0, -4.0]),
    ("poch", [2.5, X], mp.rf, [0.0, 1.7]),
    ("binom", [X, 5.0], mp.binomial, [7.5, 2.0, 0.0, 1e9, -1.5]),
    ("binom", [4.0, X], mp.binomial, [1.3, 0.0, 5.0, 7.0, -1.0]),
    ("beta", [X, 0.5], mp.beta, [0.3, 1e9, -1.5, -0.5]),
    ("betaln", [2.0, X], lambda a, b: mp.log(mp.beta(a, b)), [0.01, 3.0, 1e12]),
    ("gammainc", [2.5, X], gammainc, [1e-12, 1.0, 60.0]),
    ("gammainc", [1, X], gammainc, [0.0, 2.0]),
    ("gammaincc", [2, X], lambda a, x: 1 - gammainc(a, x), [0.0, 1e-12, 3.5]),
    ("gammaincc", [300.0, X], lambda a, x: mp.gammainc(a, x, regularized=True), [280.0, 900.0]),
    ("betainc", [2, 3, X], betainc, [0.0, 0.5, 0.9, 1.0]),
    ("betaincc", [0.5, 0.5, X], lambda a, b, x: 1 - betainc(a, b, x), [1e-9, 0.3]),
    ("erf", [X], mp.erf, [0.0, 0.7, -6.0, 1 + 1j]),
    ("erfc", [X], mp.erfc, [-0.3, 25.0]),
    ("erfi", [X], mp.erfi, [0.0, 20.0]),
    ("erfcx", [X], erfcx, [0.0, -20.0, 1.9, 2.1, 30.0, 1e8, 1 + 1j, 0.1 + 8j, -1 + 30j, -8 + 8j]),
    ("dawsn", [X], dawsn, [0.0, 1e-9, 1.0, 5.0, -7.5, 1e6, 1 - 1j, 20 + 1j]),
    ("wofz", [X], lambda z: erfcx(-1j * z), [0.5 + 0.5j, 100 + 1j]),
    ("erfinv", [X], mp.erfinv, [0.0, 0.4, -1 + 1e-12]),
    ("erfcinv", [X], lambda p: -ndtri(p / 2) / mp.sqrt(2), [0.3, 1e-14]),
    ("ndtr", [X], mp.ncdf, [0.0, -35.0]),
    ("log_ndtr", [X], lambda x: mp.log(mp.ncdf(x)), [0.0, -2.9, -3.1, -50.0, -1e7]),
    ("log_ndtr", [X], lambda x: mp.log1p(-mp.ncdf(-x)), [5.0, 35.0]),
    ("ndtri", [X], ndtri, [0.2, 1e-14]),
    ("ndtri_exp", [X], lambda x: ndtri(mp.exp(x)), [-0.2, -300.0]),
    ("j0", [X], mp.j0, [0.0, 1e-9, -3.0, 200.0]),
    ("j1", [X], mp.j1, [0.0, 1e-9, -3.0]),
    ("jn", [2, X], mp.besselj, [0.0, -1.5, 1 + 1j]),
    ("jv", [0.3, X], mp.besselj, [1e-6, 50.0]),
    ("y0", [X], lambda x: mp.bessely(0, x), [1e-6, 2.0]),
    ("y1", [X], lambda x: mp.bessely(1, x), [2.0]),
    ("yn", [2, X], mp.bessely, [1.5]),
    ("yv", [1.3, X], mp.bessely, [0.01, 7.0]),
    ("i0", [X], lambda x: mp.besseli(0, x), [0.0, -2.0, 690.0]),
    ("i1", [X], lambda x: mp.besseli(1, x), [0.0, -2.0]),
    ("iv", [1.5, X], mp.besseli, [0.01, 30.0, 1 - 2j]),
    ("i0e", [X], lambda x: ive(0, x), [1e-9, -2.0, 29.0, 31.0, -1e5, 1e12]),
    ("i1e", [X], lambda x: ive(1, x), [1e-9, -2.0, -1e5]),
    ("ive", [2.5, X], ive, [0.5, 1e4]),
    ("ive", [20.0, X], ive, [90.0, 110.0]),
    ("k0", [X], lambda x: mp.besselk(0, x), [1e-6, 600.0]),
    ("k1", [X], lambda x: mp.besselk(1, x), [0.5]),
    ("kn", [2, X], mp.besselk, [0.5]),
    ("kv", [0.3, X], mp.besselk, [0.01, 2 + 1j]),
    ("k0e", [X], lambda x: kve(0, x), [0.5, 1e9]),
    ("k1e", [X], lambda x: kve(1, x), [0.5, 1e4]),
    ("kve", [1.3, X], kve, [0.5, 500.0, 1 + 1j, 200 + 90j]),
    ("hankel1", [0.3, X], mp.hankel1, [2 + 1j]),
    ("hankel2", [0.3, X], mp.hankel2, [2 + 1j]),
    ("expit", [X], lambda x: 1 / (1 + mp.exp(-x)), [0.0, -700.0, 60.0]),
    ("log_expit", [X], lambda x: -mp.log1p(mp.exp(-x)), [0.0, -60.0, 700.0]),
    ("logit", [X], lambda p: mp.log(p / (1 - p)), [0.3, 1e-12, 1 - 1e-12]),
    ("xlogy", [2.0, X], lambda a, b: a * mp.log(b), [0.3]),
    ("xlog1py", [X, 1e-20], lambda a, b: a * mp.log1p(b), [0.0, 2.0]),
    ("entr", [X], lambda x: -x * mp.log(x), [1e-12, 2.0]),
    ("rel_entr", [X, 0.4], lambda a, b: a * mp.log(a / b), [1e-12, 0.4, 3.0]),
    ("kl_div", [X, 0.4], lambda a, b: a * mp.log(a / b) - a + b, [0.4 + 1e-12, 3.0]),
    ("kl_div", [0.4, X], lambda a, b: a * mp.log(a / b) - a + b, [0.4 + 1e-12, 3.0]),
    ("pseudo_huber", [X, 1e-3], lambda d, r: d * d * (mp.hypot(1, r / d) - 1), [1e-3, 50.0]),
    ("pseudo_huber", [2.0, X], lambda d, r: d * d * (mp.hypot(1, r / d) - 1), [0.0, -3.0]),
    ("exprel", [X], lambda x: mp.hyp1f1(1, 2, x), [0.0, 1e-9, -1.9, 3.9, -500.0, 600.0]),
    ("boxcox", [3.0, X], boxcox, [0.0, 1e-10, -2.0]),
    ("boxcox", [X, 0.3], boxcox, [1.0, 1e-6]),
    ("boxcox1p", [1e-9, X], lambda x, p: boxcox(1 + x, p), [0.0, 2.0]),
    ("inv_boxcox", [0.7, X], lambda x, p: mp.exp(x * mp.hyp2f1(1, 1, 2, -p * x)), [0.0, 0.5]),
    ("expi", [X], mp.ei, [-2.0, 1e-6, 712.0]),
    ("exp1", [X], mp.e1, [1e-6, 500.0, 1 + 1j]),
    ("expn", [1, X], mp.expint, [0.5]),
    ("wrightomega", [X], lambda x: mp.lambertw(mp.exp(x)), [-40.0, 1.0, 1e6]),
    ("hyp0f1", [1.5, X], mp.hyp0f1, [0.0, -3.0]),
    ("hyp1f1", [-1.0, 1.5, X], mp.hyp1f1, [0.0, 2.0]),
    ("hyp2f1", [0.3, 1.2, 2.1, X], mp.hyp2f1, [0.0, -0.7]),
    ("ellipk", [X], mp.ellipk, [0.0, 0.45, 0.999, -30.0]),
    ("ellipe", [X], mp.ellipe, [0.0, 0.55, -30.0]),
]


def at(function, arguments):
    return lambda x: function(*[x if argument is X else argument for argument in arguments])


def derivative(f):
    return lambda x: ft.jvp(f, (x,), (np.ones(x.shape, x.dtype),))[1]


@pytest.mark.parametrize(("name", "arguments", "exact", "points"), CASES, ids=[case[0] for case in CASES])
def test_three_derivatives_equal_mpmath(name, arguments, exact, points):
    for kind in {type(point) for point in points}:
        x = np.array([point for point in points if type(point) is kind])
        with mp.workdps(40):
            exact_arguments = [mp.mpf(a) if type(a) is float else a for a in arguments]
            wanted = np.array(
                [[*mp.diffs(at(exact, exact_arguments), mp.mpmathify(p), 3)] for p in x], complex
            )
        f = at(getattr(ours, name), arguments)
        for order in (1, 2, 3):
            f = derivative(f)
            # A derivative that is exactly 0 is known only to the rounding of its neighbours.
            floor = np.where(
                abs(wanted[:, order]) < 1e-35 * abs(wanted).max(1), 1e-13 * abs(wanted).max(1), 0
            )
            error = abs(f(x) - wanted[:, order])
            assert np.all(error <= 10.0 ** (order - 12) * abs(wanted[:, order]) + floor), (order, x, error)


A, B = np.array([[0.7], [2.6]]), np.array([0.2, 0.55, 0.9])


@pytest.mark.parametrize("name", ["erf", "gammaln", "expit", "log_expit", "log_ndtr", "i0e", "rgamma"])
def test_scipys_own_unary_ufuncs_obey_the_laws(name):
    check_function(getattr(special, name), B)


@pytest.mark.parametrize("name", ["xlogy", "betaln", "boxcox"])
def test_scipys_own_binary_ufuncs_obey_the_laws(name):
    check_function(getattr(special, name), A, B)


def test_complex_ive_is_not_holomorphic():
    check_function(lambda z: special.ive(1.5, z), np.array([1 + 2j, -0.5 + 1j]))


def test_multigammaln():
    check_function(lambda a: ours.multigammaln(a, 3), A + 1)
    with pytest.raises(ValueError, match="multigammaln needs"):
        ft.grad(lambda a: ours.multigammaln(a, 3))(0.8)


def test_scipys_own_zeta_and_a_batch_of_polygamma_orders():
    assert_close(ft.grad(lambda q: special.zeta(2, q))(1.5), -2 * special.zeta(3, 1.5))
    orders = np.arange(3)
    got = ft.vmap(ft.grad(ours.polygamma, 1), (0, None))(orders, 1.5)
    assert_close(got, special.polygamma(orders + 1, 1.5))


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (lambda y: special.xlogy(0, y), 0.0, 0),
        (lambda y: special.xlog1py(0, y), -1.0, 0),
        (lambda y: special.rel_entr(0, y), 0.0, 0),
        (lambda y: special.kl_div(0, y), 0.0, 1),
        (lambda p: special.boxcox(0, p), 2.0, 0.25),
        (special.entr, 0.0, np.inf),
        (special.entr, -1.0, 0),
        (special.i0e, 0.0, 0),
        (special.i1e, 0.0, 0.5),
        (special.k0e, 0.0, -np.inf),
        (special.gammasgn, -0.5, 0),
        (special.log_ndtr, -1e200, 1e200),
        (special.log_ndtr, -np.inf, np.inf),
        (ft.grad(special.log_ndtr), -1e200, -1),
        (lambda x: special.gammainc(0.5, x), 0.0, np.inf),
        *[
            (f, np.inf, 0)
            for f in (special.erf, special.erfcx, special.dawsn, special.log_ndtr, special.expit, special.i0e)
        ],
        (lambda x: special.gammainc(2.0, x), np.inf, 0),
    ],
)
def test_edges_in_both_modes_and_compiled(f, x, slope):
    assert ft.grad(f)(x) == ft.jvp(f, (x,), (1.0,))[1] == ft.jit(ft.grad(f))(x) == slope


@pytest.mark.parametrize("name", ["jv", "yv", "iv", "ive", "kve", "zeta", "polygamma"])
def test_a_missing_derivative_raises(name):
    function = getattr(ours, name)
    for transformed in (ft.grad(function), ft.jacfwd(function), ft.grad(ft.jit(function))):
        with pytest.raises(ft.FunctransError, match=f"scipy.special.{name} has no derivative in"):
            transformed(2.0, 0.5)
    assert_close(ft.jit(ft.grad(function, 1))(2.0, 0.5), ft.grad(lambda x: function(2.0, x))(0.5))
