"""Derivatives of solvers, each beside what one would use otherwise.

Each gives our function, the peer's, a point, and a function of a point that gives two arrays which must agree.
"""

import diffrax
import jax
import numpy as np
import scipy.sparse.linalg
from workloads import draws

import functrans as ft
from functrans.scipy import integrate, sparse

SIDE = 100
ODE_TOLERANCE = 1e-8


def ode_fit():
    """Four rates of Lotka and Volterra's equations, fitted at 50 times. Both sides take Dormand-Prince 5(4) steps."""
    times, start, seen = np.linspace(0, 10, 50), np.ones(2), 2 + 0.5 * draws(0)(50, 2)

    def rates(xp):
        return lambda t, y, p: xp.stack([y[0] * (p[0] - p[1] * y[1]), y[1] * (p[3] * y[0] - p[2])])

    def by_scipy(p):
        found = integrate.solve_ivp(
            rates(np), (0, 10), start, t_eval=times, args=(p,), rtol=ODE_TOLERANCE, atol=ODE_TOLERANCE
        )
        return np.sum((found.y.T - seen) ** 2)

    def by_diffrax(p):
        found = diffrax.diffeqsolve(
            diffrax.ODETerm(rates(jax.numpy)),
            diffrax.Dopri5(),
            t0=0,
            t1=10,
            dt0=None,
            y0=start,
            args=p,
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(rtol=ODE_TOLERANCE, atol=ODE_TOLERANCE),
        )
        return ((found.ys - seen) ** 2).sum()

    ours, compiled = ft.jit(ft.grad(by_scipy)), jax.jit(jax.grad(by_diffrax))

    def peer(p):
        return compiled(p).block_until_ready()

    return ours, peer, np.array([1.5, 1.0, 3.0, 1.0]), lambda p: (ours(p), peer(p))


def sparse_solve():
    """The absorption at each node of a grid. The peer only assembles and solves, and gives no gradient."""
    line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(SIDE, SIDE))
    laplacian, source = scipy.sparse.kronsum(line, line, "csc"), draws(1)(SIDE**2)

    def solve(module, k, b=source):
        return module.linalg.spsolve((laplacian + module.diags(k)).tocsc(), b)

    def peer(k):
        return solve(scipy.sparse, k)

    def adjoint(k):
        return -2 * peer(k) * solve(scipy.sparse, k, peer(k))

    ours = ft.jit(ft.grad(lambda k: np.sum(solve(sparse, k) ** 2)))
    return ours, peer, 0.1 + abs(draws(2)(SIDE**2)), lambda k: (ours(k), adjoint(k))


def sparse_jacobian():
    """Bratu's equation on a grid. The peer only takes five products, and assembles no matrix."""
    rows, columns = np.indices((SIDE, SIDE))
    seeds = np.array([(rows + 2 * columns) % 5 == colour for colour in range(5)], float)

    def residual(u):
        v = np.pad(u, 1)
        return v[2:, 1:-1] + v[:-2, 1:-1] + v[1:-1, 2:] + v[1:-1, :-2] - 4 * u + np.exp(u)

    ours = ft.sparse_jacobian(residual)
    products = ft.jit(ft.vmap(lambda u, seed: ft.jvp(residual, (u,), (seed,))[1], (None, 0)))

    def peer(u):
        return products(u, seeds)

    def both(u):
        return ours(u) @ seeds.reshape(5, -1).T, peer(u).reshape(5, -1).T

    return ours, peer, draws(3)(SIDE, SIDE, scale=0.3), both


# By name: the peer, and how closely the answers must agree.
SOLVERS = {
    "ode_fit": (ode_fit, "Diffrax", 1e-5),
    "sparse_solve": (sparse_solve, "SciPy's solve alone", 1e-8),
    "sparse_jacobian": (sparse_jacobian, "products coloured by hand", 1e-8),
}
