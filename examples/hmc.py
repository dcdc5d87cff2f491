"""Hamiltonian Monte Carlo that rejects a trajectory with a NaN gradient.

The sampler is written for one chain: `fori_loop` is the leapfrog integrator, `scan` is the chain, and `vmap` runs
several. The target is x ~ Gamma(2), y ~ Normal(√x, 1), whose gradient is NaN wherever a trajectory reaches x < 0.
"""

import math

import numpy as np

import functrans as ft

SHAPE, STEP_SIZE, LEAPS = 2, 0.3, 8


def potential(position):
    x, y = position
    return x - (SHAPE - 1) * np.log(x) + (y - np.sqrt(x)) ** 2 / 2


def energy(position, momentum):
    return potential(position) + momentum @ momentum / 2


def leapfrog(position, momentum):
    slope_at = ft.grad(potential)

    def leap(_, state):
        position, momentum, slope = state
        momentum = momentum - STEP_SIZE / 2 * slope
        position = position + STEP_SIZE * momentum
        slope = slope_at(position)
        return position, momentum - STEP_SIZE / 2 * slope, slope

    return ft.fori_loop(0, LEAPS, leap, (position, momentum, slope_at(position)))[:2]


def transition(position, draws):
    """The next position, and its record. `draws` is a standard normal momentum and a uniform number."""
    momentum, uniform = draws
    proposal, last_momentum = leapfrog(position, momentum)
    change = energy(proposal, last_momentum) - energy(position, momentum)
    # One NaN gradient makes the change NaN, which fails every comparison. So test for acceptance, not rejection.
    accepted = np.log(uniform) < -change
    position = np.where(accepted, proposal, position)
    return position, {"position": position, "accepted": accepted, "diverged": np.isnan(change)}


def chain(start, draws):
    with np.errstate(invalid="ignore"):
        return ft.scan(transition, start, draws)[1]


def draw(rng, chains, length):
    return rng.normal(size=(chains, length, 2)), rng.random((chains, length))


def main():
    rng = np.random.default_rng(0)
    record = ft.jit(ft.vmap(chain))(np.ones((8, 2)), draw(rng, chains=8, length=10_000))
    print(f"accepted {record['accepted'].mean():.1%}; met a NaN gradient in {record['diverged'].mean():.1%}")

    samples = record["position"][:, 500:].reshape(-1, 2)
    root = math.gamma(SHAPE + 0.5) / math.gamma(SHAPE)
    print(f"mean      {samples.mean(axis=0).round(2)}, for {np.round([SHAPE, root], 2)}")
    print(f"variance  {samples.var(axis=0).round(2)}, for {np.round([SHAPE, 1 + SHAPE - root**2], 2)}")
    return record


if __name__ == "__main__":
    main()
