"""Six programs of NumPy as people write it, which were written before the compiler was tuned, and never profiled.

Each gives the loss in NumPy, the loss as a user of JAX would write it, and the point to differentiate at.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from workloads import draws


def epidemic():
    """Runge-Kutta steps on four compartments, with the states collected in a list."""
    days, start = 400, np.array([0.99, 0.005, 0.005, 0.0])
    cases = 0.1 * np.exp(-(((np.arange(days) - 150) / 60) ** 2))

    def advance(xp, p, y, dt=0.25):
        def rates(y):
            caught, sickened, healed = p[0] * y[0] * y[2], p[1] * y[1], p[2] * y[2]
            return xp.stack([-caught, caught - sickened, sickened - healed, healed])

        a = rates(y)
        b = rates(y + dt / 2 * a)
        c = rates(y + dt / 2 * b)
        return y + dt / 6 * (a + 2 * b + 2 * c + rates(y + dt * c))

    def natural(p):
        states = [start]
        for _ in range(days):
            states.append(advance(np, p, states[-1]))
        return np.sum((np.array(states[1:], like=p)[:, 2] - cases) ** 2)

    def rolled(p):
        _, states = lax.scan(lambda y, _: (advance(jnp, p, y),) * 2, start, length=days)
        return jnp.sum((states[:, 2] - cases) ** 2)

    return natural, rolled, np.array([0.6, 0.25, 0.15])


def tridiagonal():
    """Implicit steps of a heat equation, each by a sweep down the entries and one back up."""
    n, steps = 80, 20
    start = np.sin(np.linspace(0, 3, n))

    def natural(k):
        u = start
        for _ in range(steps):
            ratios, new = np.zeros_like(k), np.zeros_like(k)
            for i in range(n):
                pivot = 1 + 2 * k[i] - k[i] * ratios[i - 1]
                ratios[i], new[i] = k[i] / pivot, (u[i] + k[i] * new[i - 1]) / pivot
            for i in range(n - 2, -1, -1):
                new[i] += ratios[i] * new[i + 1]
            u = new
        return np.sum(u**2)

    def rolled(k):
        def down(last, given):
            pivot = 1 + 2 * given[0] - given[0] * last[0]
            return ((given[0] / pivot, (given[1] + given[0] * last[1]) / pivot),) * 2

        def step(_, u):
            rows = lax.scan(down, (0.0, 0.0), (k, u))[1]
            return lax.scan(lambda later, row: (row[1] + row[0] * later,) * 2, 0.0, rows, reverse=True)[1]

        return jnp.sum(lax.fori_loop(0, steps, step, start) ** 2)

    return natural, rolled, 0.5 + 0.1 * draws(0)(n)


def alignment():
    """A table filled cell by cell: the soft cost of warping one series onto another."""
    n, far = 40, 1e3
    other = np.sin(np.linspace(0, 6, n))

    def natural(x):
        table = np.full((n + 1, n + 1), far, like=x)
        table[0, 0] = 0
        for i in range(n):
            for j in range(n):
                best = np.logaddexp(np.logaddexp(-table[i, j], -table[i, j + 1]), -table[i + 1, j])
                table[i + 1, j + 1] = (x[i] - other[j]) ** 2 - best
        return table[n, n]

    def rolled(x):
        def row(above, value):
            given = (value - other) ** 2, jnp.logaddexp(-above[:-1], -above[1:])
            _, new = lax.scan(lambda left, g: (g[0] - jnp.logaddexp(g[1], -left),) * 2, far, given)
            return jnp.append(far, new), None

        return lax.scan(row, jnp.full(n + 1, far).at[0].set(0), x)[0][n]

    return natural, rolled, draws(1)(n)


def hologram():
    """A phase mask, and its light at eight distances by two-dimensional FFTs."""
    n = 128
    squares = np.fft.fftfreq(n)[:, None] ** 2 + np.fft.fftfreq(n) ** 2
    travel, wanted = np.exp(-40j * np.arange(1, 9)[:, None, None] * squares), abs(draws(2)(8, n, n))

    def misfit(xp, phase):
        spectrum = xp.fft.fft2(xp.exp(1j * phase))
        return sum(
            xp.mean((abs(xp.fft.ifft2(spectrum * t)) - w) ** 2) for t, w in zip(travel, wanted, strict=True)
        )

    return lambda x: misfit(np, x), lambda x: misfit(jnp, x), draws(3)(n, n)


def orthogonalise():
    """Modified Gram-Schmidt, on columns that become fewer."""
    rows, n = 100, 60
    weights = draws(4)(rows, n)

    def natural(a):
        q = a.copy()
        for k in range(n):
            q[:, k] /= np.linalg.norm(q[:, k])
            q[:, k + 1 :] -= np.outer(q[:, k], q[:, k] @ q[:, k + 1 :])
        return np.sum(q * weights)

    def rolled(a):
        def step(k, q):
            unit = q[:, k] / jnp.linalg.norm(q[:, k])
            return (q - jnp.outer(unit, jnp.where(jnp.arange(n) > k, unit @ q, 0))).at[:, k].set(unit)

        return jnp.sum(lax.fori_loop(0, n, step, a) * weights)

    return natural, rolled, draws(5)(rows, n)


def circuit():
    """The response of a ladder filter: a complex system of four unknowns at each frequency."""
    s = 1j * np.geomspace(0.1, 10, 3000)[:, None, None]
    links, source = np.diff(np.eye(5), axis=0)[:, 1:], np.eye(4)[:, :1] + 0 * s

    def loss(xp, p):
        admittance = links.T @ (p[0][:, None] * links) + s * xp.diag(p[1]) + xp.diag(p[2]) / s
        return xp.mean(xp.log(abs(xp.linalg.solve(admittance, source)[:, -1])))

    return lambda p: loss(np, p), lambda p: loss(jnp, p), 1 + 0.2 * draws(6)(3, 4)


UNSEEN = {f.__name__: f for f in (epidemic, tridiagonal, alignment, hologram, orthogonalise, circuit)}
