"""Solvers give SciPy's values, and the derivatives of closed forms, in every mode."""

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize

import functrans as ft
import functrans.scipy as sp
from tests.laws import assert_close, cases, normal, refuses

P, TIMES = np.array([1.3, 0.6]), np.array([0.0, 0.4, 1.0])
TIGHT = {"rtol": 1e-9, "atol": 1e-11}


def agrees(f, exact, p=P, tolerance=1e-5):
    """In value, in both modes, at second order, and under vmap and jit."""
    points = np.stack([p, 1.1 * p])
    for transform in (ft.jacrev, ft.jacfwd, ft.hessian, lambda g: ft.jit(ft.jacrev(g))):
        ours = transform(f)
        for point in points:
            assert_close(ours(point), transform(exact)(point), tolerance, normwise=True)
    for transform in (ft.vmap, lambda g: ft.vmap(ft.jacrev(g)), lambda g: ft.jacrev(ft.vmap(g))):
        assert_close(transform(f)(points), transform(exact)(points), tolerance, normwise=True)


def cubed(x, p):
    return p[0] * x**3 - p[1]


def quartic(x, p):
    return p[0] * x**4 / 4 - p[1] * x


def kinked(x, p):
    if x < 0:
        return x - p[1]
    return max(cubed(x, p), -5.0)


def by_newton(f, x):
    for _ in range(30):
        x = x - f(x) / ft.grad(f)(x)
    return x


@cases(
    lambda p: sp.optimize.brentq(cubed, 0, 2, args=(p,)),
    lambda p: sp.optimize.bisect(lambda x: kinked(x, p), -1, p[0] + 1, full_output=True)[1].root,
    lambda p: sp.optimize.newton(cubed, 1.0, lambda x, p: 3 * p[0] * x**2, [p]),
    lambda p: sp.optimize.newton(lambda x: cubed(x, p), np.ones(3))[1],
    lambda p: sp.optimize.root_scalar(cubed, (p,), bracket=[0, 2]).root,
    lambda p: sp.optimize.root(lambda x: [cubed(x[0], p), x[1] - x[0]], [1, 1]).x[1],
    lambda p: sp.optimize.fsolve(cubed, 1.0, (p,))[0],
    lambda p: sp.optimize.fixed_point(lambda x: x - 0.3 * cubed(x, p), 1.0)[()],
    lambda p: sp.optimize.minimize(lambda x: p[0] * x[0] ** 4 / 4 - p[1] * x[0], [1.0], tol=1e-10).x[0],
    lambda p: sp.optimize.minimize_scalar(quartic, (0.5, 1), args=(p,)).x,
    lambda p: sp.optimize.golden(lambda x: quartic(x, p), brack=(0.5, 1)),
    lambda p: sp.optimize.fminbound(quartic, 0, p[0] + 1, (p,), xtol=1e-9),
    lambda p: sp.optimize.least_squares(
        lambda x: np.stack([cubed(x[0], p), x[1] - 1, x[1] + p[0]]), [1, 1]
    ).x[0],
    lambda p: ft.custom_root(lambda x: cubed(x, p), 1.0, by_newton),
    lambda p: ft.custom_root(lambda x: cubed(x, p), 1.0, lambda f, x: scipy.optimize.brentq(f, 0, 2)),
    lambda p: ft.custom_root(
        lambda x: {"a": cubed(x["a"], p)}, {"a": 1.0}, lambda f, x: {"a": np.cbrt(p[1] / p[0])}
    )["a"],
)
def test_a_root(f):
    agrees(f, lambda p: np.cbrt(p[1] / p[0]))


def test_the_value_at_a_minimum_has_its_derivative():
    def lowest(p):
        found = sp.optimize.minimize(
            lambda x: (np.sum(p * x**2) - x[0], 2 * p * x - [1, 0]), np.ones(2), jac=True
        )
        return found.fun

    agrees(lowest, lambda p: -1 / (4 * p[0]))


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda a: scipy.optimize.fminbound(np.square, a / 2, 3), 0.5),
        (lambda a: scipy.optimize.minimize_scalar(lambda x: a - x, bounds=(-3, a / 4)).x, 0.25),
        (lambda a: scipy.optimize.fminbound(lambda x: (x - a) ** 2, -1, 1), 0),
        (lambda a: scipy.optimize.fminbound(lambda x: (x - a / 2) ** 2, 0.999, 5), 0.5),
        (lambda a: scipy.optimize.fminbound(lambda x: (x - a) ** 2 - 9 * np.exp(-1e4 * x * x), 0, 1e3), 1),
        (lambda a: scipy.optimize.fminbound(lambda x: (x - a) ** 2, 0, a / 2, xtol=0.1), 0.5),
        (lambda a: scipy.optimize.fminbound(lambda x: x - a * np.log(x), 0, 500), 1),
    ],
)
def test_a_minimum_moves_with_a_bound_only_if_it_lies_on_it(f, slope):
    derivative = ft.grad(ft.traceable(f))
    assert [derivative(2.0), ft.jit(derivative)(2.0)] == pytest.approx([slope] * 2, abs=1e-4)


@pytest.mark.parametrize("name", ["golden", "brent", "minimize_scalar"])
def test_a_search_of_plain_scipy_is_refused(name):
    with pytest.raises(ft.FunctransError, match="minimiser of plain SciPy"):
        ft.grad(lambda a: getattr(scipy.optimize, name)(lambda x: np.exp(x) - a * x))(2.0)


def test_a_large_root_needs_no_matrix():
    def total(p):
        def f(x):
            return x + 0.2 * np.roll(x, 1) - p[0] * normal(30_000)

        def solve(f, x):
            for _ in range(25):
                x = x - f(x)
            return x

        return np.sum(ft.custom_root(f, np.zeros(30_000), solve)) * p[1]

    assert_close(ft.grad(total)(P), P[::-1] * np.sum(normal(30_000)) / 1.2, 1e-7)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@cases(
    lambda p: ft.custom_root(lambda x: cubed(x, p), 1.0, lambda f, x: x),
    lambda p: ft.custom_root(lambda x: (x - p[0]) ** 2, 1.0, lambda f, x: p[0]),
    lambda p: sp.optimize.fsolve(lambda x: x**2 + p[0], 1.0)[0],
    lambda p: sp.optimize.brentq(lambda x: np.sign(x - p[0]) + 0.1 * x, 0, 2),
    lambda p: sp.optimize.minimize(lambda x: np.cosh(x[0] - p[0]), [9.0], options={"maxiter": 1}).x[0],
    lambda p: sp.optimize.minimize(lambda x: (0.3 * x[0] + 0.7 * x[1] - p[0]) ** 2, [1.0, 0.0]).x[0],
    lambda p: sp.integrate.solve_ivp(lambda t, y: p[0] * y**2, (0, 5), [1.0], t_eval=[5]).y[0, 0],
    lambda p: sp.integrate.solve_ivp(
        lambda t, y: y * (1.0 if t < p[0] else -1.0), (0, 2), [1.0], t_eval=[2]
    ).y[0, 0],
    lambda p: sp.integrate.quad(lambda x: p[0] / x, 0, 1)[0],
    lambda p: sp.integrate.quad(lambda x: 1e5 + (x < p[0]), 0, 2)[0],
    lambda p: sp.integrate.quad(lambda x: np.angle(np.exp(1j * p[0] * x)), 0, 5)[0],
    lambda p: sp.integrate.quad(lambda x: (x * p[:1]).astype(int) * 1.0, 0, 1)[0],
    lambda p: sp.integrate.odeint(lambda y, t: t % p[0] - y, 0.0, [0, 5])[1, 0],
    lambda p: sp.integrate.odeint(lambda y, t: [-p[1] * y[0], (t < p[0]) - y[1]], [1e6, 0], [0, 2])[1, 1],
    lambda p: sp.optimize.brentq(lambda x: x - 1001.2 + (0.5 if x > 1000 + p[0] else -0.5), 0, 2000),
    lambda p: ft.custom_root(lambda x: x**2 - 1e-14 * p[0], 1.0, lambda f, x: 7e-7),
    lambda p: sp.integrate.quad(lambda x: np.where(x < p[0], x, 0), 0, 2)[0],
)
def test_a_failure_or_a_jump_that_moves_gives_nan(f):
    assert np.isnan(ft.grad(f)(P)[0])


def test_a_jump_cannot_hide_on_a_round_number():
    step = ft.grad(lambda p: sp.integrate.quad(lambda x: 1.0 * (x < p), 0, 1)[0])
    assert np.isnan([step(p) for p in (0.25, 0.3, 0.5, 2 / 3)]).all()
    kink = ft.grad(lambda p: sp.integrate.quad(lambda x: abs(x - p), 0, 1)[0])
    assert kink(0.3) == pytest.approx(-0.4) and np.isnan(ft.grad(kink)(0.3))


def test_a_derivative_looks_where_the_value_did():
    def step(p):
        return sp.integrate.quad(lambda x: 0.5 - 0.5 * np.tanh((x - p) / 0.01), 0, 10)[0]

    def pulse(p):
        def rate(y, t):
            return p * np.exp(-(((t - 50) / 0.1) ** 2))

        return sp.integrate.odeint(rate, 1.0, [0, 49.8, 50, 50.2, 100], tcrit=[49.8, 50, 50.2])[-1, 0]

    assert ft.grad(step)(3.3) == pytest.approx(1)
    assert ft.grad(pulse)(1.0) == pytest.approx(0.1 * np.sqrt(np.pi), 1e-2)


def decay(t, y, p):
    return [-p[0] * y[0], p[1] * y[0]]


def decayed(p, t=TIMES):
    return np.stack([p[1] * np.exp(-p[0] * t), p[1] ** 2 / p[0] * (1 - np.exp(-p[0] * t))])


@pytest.mark.parametrize("method", ["RK45", "DOP853", "Radau", "BDF", "LSODA"])
def test_an_ode(method):
    def f(p):
        return sp.integrate.solve_ivp(decay, (0, 1), [p[1], 0], method, TIMES, args=(p,), **TIGHT).y

    if method in ("RK45", "BDF"):
        agrees(f, decayed)
    assert_close(ft.jacrev(f)(P), ft.jacrev(decayed)(P), 1e-5, normwise=True)


def test_odeint_at_traced_times():
    def f(p):
        return sp.integrate.odeint(lambda y, t: decay(t, y, p), [p[1], 0], p[0] + p[1] * TIMES).T

    agrees(f, lambda p: decayed(p, p[1] * TIMES))


def test_an_ode_has_scipys_own_steps_and_values():
    def solved(s, p):
        found = s.integrate.solve_ivp(decay, (0, 1), [p[1], 0], args=(p,), dense_output=True)
        return found.t, found.y, found.sol(0.3)

    assert_close(ft.jvp(lambda p: solved(sp, p), (P,), (P,))[0], solved(scipy, P))


def test_a_state_at_rest_still_has_its_sensitivity():
    def f(y0):
        return sp.integrate.solve_ivp(lambda t, y: -np.sin(y), (0, 8), [y0]).y[0, -1]

    assert ft.grad(f)(0.0) == pytest.approx(np.exp(-8), 1e-4)


def test_a_stiff_ode_and_a_complex_one():
    def stiff(k):
        rates = lambda t, y: [-1e6 * (y[0] - y[1]), -k * y[1]]  # noqa: E731
        return sp.integrate.solve_ivp(rates, (0, 2), [0.0, 1.0], "Radau", [2]).y[0, 0]

    def turning(k):
        return sp.integrate.solve_ivp(lambda t, y: 1j * k * y, (0, 2), [1 + 0j], t_eval=[2]).y[0, 0].imag

    assert ft.grad(stiff)(0.5) == pytest.approx(-2 * np.exp(-1), 1e-4)
    assert ft.grad(turning)(0.5) == pytest.approx(2 * np.cos(1), 1e-4)


def test_a_branch_at_a_fixed_time():
    def f(p):
        return sp.integrate.odeint(lambda y, t: p[0] * y if t < 0.5 else -p[1] * y, 1.0, TIMES)[-1, 0]

    assert_close(ft.jit(ft.grad(f))(P), ft.grad(lambda p: np.exp((p[0] - p[1]) / 2))(P), 1e-5)


def test_integrals():
    agrees(
        lambda p: sp.integrate.quad(lambda x: np.exp(-p[0] * x), p[1], np.inf)[0],
        lambda p: np.exp(-p[0] * p[1]) / p[0],
    )
    assert_close(ft.grad(lambda a: sp.integrate.quad(lambda x: x**a, 0, 1)[0])(-0.5), np.float64(-4), 1e-6)
    many = ft.grad(lambda c: sp.integrate.quad(lambda x: np.polyval(c, x), 0, 1)[0])(np.ones(20))
    assert_close(many, 1 / np.arange(20.0, 0, -1), 1e-7)


def test_the_edge_of_the_domain_may_move_with_a_limit():
    def area(r):
        return sp.integrate.quad(lambda x: r * np.sqrt(1 - (x / r) ** 2), 0, r)[0]

    assert ft.grad(area)(1.3) == pytest.approx(np.pi * 1.3 / 2)


def test_a_double_integral():
    def f(a):
        return sp.integrate.quad(lambda y: sp.integrate.quad(lambda x: a * a * x * y, 0, y)[0], 0, 1)[0]

    assert ft.grad(f)(3.0) == pytest.approx(0.75)


@cases(
    lambda s, x: s.integrate.trapezoid(x, np.cumsum(x**2)),
    lambda s, x: s.integrate.cumulative_trapezoid(x, dx=x[0], initial=0),
    lambda s, x: s.integrate.simpson(x, x=np.cumsum(x**2)) + s.integrate.simpson(x[1:]),
    lambda s, x: (
        s.optimize.rosen(x)
        + s.optimize.rosen_der(x)
        + s.optimize.rosen_hess(x)
        + s.optimize.rosen_hess_prod(x, x)
    ),
)
def test_formulas(f):
    x = normal(6)
    assert_close(ft.jit(lambda x: f(sp, x))(x), f(scipy, x))
    ft.check_grads(lambda x: f(sp, x), (x,))


def test_with_nothing_traced_a_solver_is_scipys():
    def f(x):
        found = sp.optimize.minimize(lambda y: np.sum((y - 3) ** 2), [0.0], bounds=[(0, 1)])
        return x * found.x[0] * len(found.message.split()[:1])

    assert ft.grad(f)(1.0) == 1


@cases(
    lambda p: sp.optimize.minimize(lambda x: (x[0] - p[0]) ** 2, [0.0], bounds=[(0, 1)]).x[0],
    lambda p: sp.optimize.least_squares(lambda x: x - p, [0.0, 0.0], loss="huber").x[0],
    lambda p: sp.integrate.solve_ivp(lambda t, y: p[0] * y, (0, 1), [1.0], events=lambda t, y: y[0] - 2).y[
        0, -1
    ],
)
def test_a_keyword_that_is_not_supported_is_refused(f):
    with refuses(Exception, "does not work on traced values"):
        ft.grad(f)(P)
