"""Exact, compiled derivatives for `scipy.optimize.minimize` and `least_squares`.

The transforms return plain arrays and pass other arguments through, so they go to SciPy as they are:
`value_and_grad` with `jac=True`, `grad` as `jac=`, `hvp` as `hessp=`, and `jacobian` for `least_squares`.
"""

import numpy as np
from scipy.optimize import least_squares, minimize

import functrans as ft

# The amplitude, decay rate, frequency and phase of a damped oscillation.
OSCILLATION = np.array([2.0, 0.3, 3.0, 0.5])


def rosenbrock(x, steepness):
    return np.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def signal(params, times):
    amplitude, decay, frequency, phase = params
    return amplitude * np.exp(-decay * times) * np.cos(frequency * times + phase)


def residuals(params, times, seen):
    return signal(params, times) - seen


def draw(rng, size=200):
    times = np.linspace(0, 6, size)
    return times, signal(OSCILLATION, times) + 0.05 * rng.normal(size=size)


def main():
    start = np.zeros(30)
    results = {
        "L-BFGS-B": minimize(
            ft.jit(ft.value_and_grad(rosenbrock)), start, args=(100,), method="L-BFGS-B", jac=True, tol=1e-12
        ),
        "trust-ncg": minimize(
            rosenbrock,
            start,
            args=(100,),
            method="trust-ncg",
            jac=ft.jit(ft.grad(rosenbrock)),
            hessp=ft.jit(ft.hvp(rosenbrock)),
            tol=1e-8,
        ),
    }
    for name, result in results.items():
        print(f"{name:15}{np.abs(result.x - 1).max():.0e} from the minimum, in {result.nit} iterations")

    observed = draw(np.random.default_rng(0))
    fit = least_squares(residuals, [1.0, 0.1, 2.8, 0.0], jac=ft.jit(ft.jacobian(residuals)), args=observed)
    print(f"{'least_squares':15}{fit.x.round(2)}, for {OSCILLATION}")
    return results, fit


if __name__ == "__main__":
    main()
