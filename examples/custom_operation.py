"""A custom operation around a SciPy routine: Kepler's equation, solved by `brentq`.

The solver is never traced. Its derivative comes from the equation that it solves, and that one rule serves both
modes, higher orders, `vmap` and `jit`. Newton's method then finds an orbit from a planet's positions.
"""

import numpy as np
from scipy.optimize import brentq

import functrans as ft

ECCENTRICITY, PHASE = 0.6, 0.3


@ft.custom_jvp
def eccentric_anomaly(mean_anomaly, e):
    """The E for which E − e sin E is the mean anomaly."""
    return brentq(lambda E: E - e * np.sin(E) - mean_anomaly, mean_anomaly - 1, mean_anomaly + 1, xtol=1e-14)


@eccentric_anomaly.defjvp
def eccentric_anomaly_rule(primals, tangents):
    (mean_anomaly, e), (d_mean_anomaly, d_e) = primals, tangents
    # Calling the operation, not the solver, lets a higher order use this rule again.
    E = eccentric_anomaly(mean_anomaly, e)
    return E, (d_mean_anomaly + np.sin(E) * d_e) / (1 - e * np.cos(E))


def position(orbit, time):
    e, phase = orbit
    E = eccentric_anomaly(time + phase, e)
    return np.stack([np.cos(E) - e, np.sqrt(1 - e**2) * np.sin(E)])


positions = ft.vmap(position, in_axes=(None, 0))


def loss(orbit, times, seen):
    return np.mean((positions(orbit, times) - seen) ** 2)


def newton_step(orbit, times, seen):
    return orbit - np.linalg.solve(ft.hessian(loss)(orbit, times, seen), ft.grad(loss)(orbit, times, seen))


def main():
    times = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    seen = positions(np.array([ECCENTRICITY, PHASE]), times)
    orbit = np.array([0.3, 0.0])
    compiled_step = ft.jit(newton_step)
    for _ in range(6):
        orbit = compiled_step(orbit, times, seen)
        print(f"eccentricity {orbit[0]:.12f}   phase {orbit[1]:.12f}   loss {loss(orbit, times, seen):.1e}")
    return orbit


if __name__ == "__main__":
    main()
