"""The distributions against SciPy's values, and against differences of those."""

import copy
import pickle

import numpy as np
import pytest
from scipy import stats

import functrans as ft
from functrans import scipy as sp
from functrans.scipy import stats as ours
from tests.laws import assert_close, check_function, normal

SHAPES = {
    **dict.fromkeys(
        ["norm", "halfnorm", "cauchy", "halfcauchy", "laplace", "logistic", "uniform", "expon", "gumbel_r"],
        (),
    ),
    **dict.fromkeys(["lognorm", "t", "gamma", "chi2", "invgamma", "weibull_min"], (2.3,)),
    "beta": (1.7, 2.4),
}
DISCRETE = {"poisson": (2.5,), "binom": (5, 0.3), "bernoulli": (0.3,), "nbinom": (2.5, 0.3)}
STEP = 1e-6


def methods_of(name):
    return sp.differentiable()["stats"][name].split(";")[0].split(", ")


def traced(f, *args):
    """`f` on arguments that are all traced."""
    return ft.jit(f, backend="numpy")(*map(np.asarray, args))


def quietly(f, *args):
    with np.errstate(all="ignore"):
        return f(*args)


def assert_slopes(f, reference, args, argnums):
    got = ft.grad(lambda *args: np.sum(f(*args)), tuple(argnums))(*args)
    for i, slope in zip(argnums, got, strict=True):
        ahead, behind = (reference(*args[:i], args[i] + h, *args[i + 1 :]) for h in (STEP, -STEP))
        np.testing.assert_allclose(np.sum(slope), np.sum(ahead - behind) / (2 * STEP), 1e-6, 1e-8)


@pytest.mark.parametrize("name", SHAPES)
def test_continuous_values_everywhere_and_slopes_inside(name):
    edges = {"x": [-3.0, 0.5, 0.6, 1.9, 2.5, 9.0, np.nan], "q": [-0.1, 0, 0.01, 0.5, 0.9, 1, 1.1, np.nan]}
    inside = {"x": [0.7, 1.5, 2.2], "q": [0.1, 0.45, 0.8]}
    for method in methods_of(name):
        f, reference = getattr(getattr(ours, name), method), getattr(getattr(stats, name), method)
        kind = (
            "q" if method in ("ppf", "isf") else None if method in ("mean", "var", "std", "entropy") else "x"
        )
        args = [*([edges[kind]] if kind else []), *SHAPES[name], 0.5, np.array([[2.0], [-1.0]])]
        want = quietly(reference, *args)
        np.testing.assert_allclose(traced(f, *args), want, 1e-9, 1e-15, strict=True, err_msg=method)

        args = [*([np.array(inside[kind])] if kind else []), *SHAPES[name], 0.5, 2.0]
        limited = ";" in sp.differentiable()["stats"][name] and kind and "pdf" not in method
        assert_slopes(f, reference, args, [0, len(args) - 2, len(args) - 1] if limited else range(len(args)))


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_values_and_slopes(name):
    k = np.array([-2, 0, 1, 1.5, 2, 6, 7, np.nan])
    *counts, rate = DISCRETE[name]
    for method in methods_of(name):
        f, reference = getattr(getattr(ours, name), method), getattr(getattr(stats, name), method)
        args = [k, *counts, np.array([[rate], [0], [1]]), 1]
        np.testing.assert_allclose(traced(f, *args), quietly(reference, *args), 1e-10, 1e-15, err_msg=method)
        assert np.isnan(traced(f, 0, *counts, -1.0))
        points = np.arange(1 if name == "bernoulli" else 5)
        assert_slopes(f, reference, [points, *counts, rate], [len(counts) + 1])
        with pytest.raises(ft.FunctransError, match=f"{name}.{method} has no derivative in `k`"):
            ft.grad(f)(1.0, *counts, rate)


@pytest.mark.parametrize(
    ("f", "x", "first", "second"),
    [
        (lambda x: ours.gamma.pdf(x, 2), 0.0, 1, -2),
        (lambda x: ours.gamma.pdf(x, 1), 0.0, -1, 1),
        (lambda x: ours.gamma.logpdf(x, 1), 0.0, -1, 0),
        (lambda x: ours.chi2.cdf(x, 2), 0.0, 0.5, -0.25),
        (lambda x: ours.beta.pdf(x, 2, 2), 0.0, 6, -12),
        (lambda x: ours.beta.pdf(x, 2, 2), 1.0, -6, -12),
        (lambda x: ours.beta.logpdf(x, 3, 1), 1.0, 2, -2),
        (lambda a: ours.gamma.pdf(0, a), 2.0, 0, 0),
        (lambda a: ours.gamma.logpdf(-1, a), 2.0, 0, 0),
        (lambda s: ours.lognorm.pdf(0, s), 2.0, 0, 0),
        (lambda s: ours.norm.cdf(np.inf, scale=s), 2.0, 0, 0),
        (lambda s: ours.uniform.logpdf(2, scale=s), 2.0, -0.5, 0.25),
        (lambda x: ours.beta.cdf(x, 0.5, 0.5), 1.5, 0, 0),
        (ours.expon.cdf, 0.0, 1, -1),
        (ours.logistic.logpdf, 0.0, 0, -0.5),
        (ours.laplace.logsf, 2000.0, -1, 0),
        (ours.norm.logsf, 1e9, -1e9, -1),
        (lambda x: ours.t.logpdf(x, np.inf), 2.0, -2, -1),
        (lambda mu: ours.poisson.pmf(1, mu), 0.0, 1, -2),
        (lambda mu: ours.poisson.logpmf(0, mu), 0.0, -1, 0),
        (lambda p: ours.binom.pmf(1, 3, p), 0.0, 3, -12),
        (lambda p: ours.binom.logpmf(3, 3, p), 1.0, 3, -3),
        (lambda p: ours.bernoulli.logpmf(0, p), 0.0, -1, -1),
        (lambda x: ours.dirichlet.pdf([x], [2, 2]), 0.0, 6, -12),
        (lambda s: ours.norm.logpdf(2, scale=s), -1.0, np.nan, np.nan),
    ],
)
def test_two_derivatives_on_the_boundary_and_outside(f, x, first, second):
    got = [ft.grad(f)(x), ft.jacfwd(f)(x), ft.grad(ft.grad(f))(x), ft.jacfwd(ft.grad(f))(x)]
    np.testing.assert_allclose(got, [first, first, second, second], 1e-12, 1e-14)


def test_frozen_and_named_parameters_obey_the_laws():
    x, positive = normal(3), np.array([[1.2], [2.5]])
    check_function(lambda x, df: ours.t(df, scale=df).logpdf(x=x), x, positive)
    prior = pickle.loads(pickle.dumps(ours.gamma(a=2.0, loc=-5)))
    check_function(prior.logpdf, x)


def test_a_frozen_distribution_is_scipys_outside_a_transform():
    frozen = ours.norm(1, scale=2)
    assert isinstance(frozen, stats.distributions.rv_frozen) and isinstance(ours.norm, stats.rv_continuous)
    frozen.random_state = 3
    assert copy.deepcopy(frozen).rvs() == frozen.rvs() == stats.norm(1, 2).rvs(random_state=3)
    assert frozen.interval(0.9) == stats.norm(1, 2).interval(0.9)
    assert ours.kstest(normal(9), frozen.cdf) == stats.kstest(normal(9), stats.norm(1, 2).cdf)
    assert pickle.loads(pickle.dumps(ours.norm.pdf))(0.5) == stats.norm.pdf(0.5)


@pytest.mark.parametrize(
    ("f", "name"),
    [
        (lambda x: ours.rice.pdf(x, 1.0), "scipy.stats.rice.pdf"),
        (lambda x: ours.rice(x).pdf(1.0), "scipy.stats.rice.pdf"),
        (lambda x: ours.norm(x).rvs(), "scipy.stats.norm.rvs"),
        (lambda x: ours.norm.pdf(x, sigma=1), "sigma"),
        (lambda x: ours.multivariate_normal([x, x]).cdf([0, 0]), "multivariate_normal.cdf"),
        (lambda x: ours.binom.pmf(1, 6 * x, 0.5), "`n`"),
        (lambda x: ours.skew([x, 1, 2]), "scipy.stats.skew"),
    ],
)
def test_what_has_no_rule_is_named(f, name):
    with pytest.raises(ft.FunctransError, match=name):
        ft.grad(f)(0.5)


def test_the_negative_binomials_mass_has_a_slope_in_its_dispersion():
    for method in "pmf", "logpmf":
        f, reference = getattr(ours.nbinom, method), getattr(stats.nbinom, method)
        assert_slopes(f, reference, [np.arange(-1, 6) if method == "pmf" else np.arange(6), 2.5, 0.3], [1, 2])
    assert_slopes(ours.nbinom.cdf, stats.nbinom.cdf, [np.arange(6), 2.5, 0.3], [1, 2])


def test_entropy_and_divergence():
    p, q = np.exp(normal(2, 3)), np.array([0.2, 0.5, 0.9])

    def f(p, q, entropy=ours.entropy):
        return entropy(p), entropy(p, q, 2, axis=1), entropy(p, axis=None, keepdims=True)

    assert_close(traced(f, p, q), f(p, q, stats.entropy))
    check_function(f, p, q)


def test_dirichlet():
    x, alpha = np.array([[0.2, 0.5, 0.1], [0.3, 0.1, 0.6]]), np.array([0.7, 2.0, 3.5])
    f = ours.dirichlet
    check_function(lambda x, a: (f.logpdf(x, a), f(a).pdf(x[:, 0]), f.entropy(a), f.mean(a)), x, alpha)
    with pytest.raises(ValueError, match="sum to 1"):
        ft.grad(f.logpdf)(np.array([0.2, 0.2, 0.2]), alpha)


COV = np.array([[2.0, 9.0, -7.0], [0.3, 1.0, 5.0], [-0.2, 0.4, 1.5]])  # SciPy reads the lower triangle


def test_multivariate_normal_obeys_the_laws():
    f = ours.multivariate_normal
    check_function(
        lambda x, m, c: (f.logpdf(x, m, c), f(m, c, seed=1).pdf(x[0]), f.entropy(m, c)),
        normal(2, 3),
        normal(3),
        COV,
    )
    assert_close(ft.grad(lambda c: f.entropy(cov=c))(np.eye(3)), np.eye(3) / 2)


@pytest.mark.parametrize(
    ("x", "mean", "cov"),
    [
        (normal(4), 0.5, 2.0),
        (0.3, [0.5], [[2.0]]),
        (normal(1, 3), normal(3), 2.0),
        (normal(2, 1, 4, 3), normal(3), [1.0, 2.0, 3.0]),
        (0.3, normal(3), COV),
    ],
)
def test_multivariate_normal_takes_scipys_short_forms(x, mean, cov):
    want = stats.multivariate_normal.logpdf(x, mean, cov)
    assert_close(traced(ours.multivariate_normal.logpdf, x, mean, cov), want)


def test_a_singular_covariance_must_be_a_constant():
    cov, x = np.ones((2, 2)), np.array([[1.0, 1.0], [1.0, 0.0]])
    frozen = ours.multivariate_normal(cov=cov, allow_singular=True)
    assert_close(traced(frozen.logpdf, x), frozen.logpdf(x))
    assert_close(ft.grad(frozen.logpdf)(x[0]), np.array([-0.5, -0.5]))
    with pytest.raises(ft.FunctransError, match="singular"):
        ft.grad(lambda cov: ours.multivariate_normal.logpdf(x[0], None, cov, True))(cov)
