"""A Wasserstein GAN: both players' gradients from one forward pass, and the gradient penalty.

Where TensorFlow needs a persistent tape, `vjp` returns a pullback that is called once for each player. Where it
needs a tape inside a tape, the penalty calls `grad` inside the loss. The generator learns a tilted Gaussian.
"""

import numpy as np

import functrans as ft
from functrans import optim

MEAN = np.array([2.0, -1.0])
COVARIANCE = np.array([[1.0, 0.6], [0.6, 0.8]])
STEPS = 2000

generator_optimizer = optim.adam(lambda step: 0.01 * (1 - step / STEPS) ** 2, b1=0.5)
critic_optimizer = optim.adam(0.02, b1=0.5)


def init(rng, hidden=32):
    generator = {"factor": np.eye(2), "mean": np.zeros(2)}
    critic = {
        "w": rng.normal(size=(2, hidden)),
        "b": rng.normal(size=hidden),
        "out": rng.normal(size=hidden) / hidden,
    }
    return generator, critic


def draw(rng, size=128):
    """Real points, the generator's noise, and where between real and fake the penalty is taken."""
    real = rng.multivariate_normal(MEAN, COVARIANCE, size, method="cholesky")
    return real, rng.normal(size=(size, 2)), rng.random((size, 1))


def score(critic, points):
    return np.tanh(points @ critic["w"] + critic["b"]) @ critic["out"]


def gradient_penalty(critic, points):
    """The one-sided penalty, on slopes above 1. Without the `maximum` it is the two-sided one."""
    # Each score depends on one point, so the gradient of their sum holds every slope.
    slopes = ft.grad(lambda points: np.sum(score(critic, points)))(points)
    return np.mean(np.maximum(np.linalg.norm(slopes, axis=1) - 1, 0) ** 2)


def losses(generator, critic, batch):
    real, noise, mix = batch
    fake = noise @ generator["factor"] + generator["mean"]
    distance = np.mean(score(critic, real)) - np.mean(score(critic, fake))
    return distance, 10 * gradient_penalty(critic, mix * real + (1 - mix) * fake) - distance


def gradients(generator, critic, batch):
    _, pullback = ft.vjp(lambda generator, critic: losses(generator, critic, batch), generator, critic)
    generator_grads, _ = pullback((1.0, 0.0))
    _, critic_grads = pullback((0.0, 1.0))
    return generator_grads, critic_grads


def step(players, states, batch):
    generator_grads, critic_grads = gradients(*players, batch)
    generator_updates, generator_state = generator_optimizer.update(generator_grads, states[0])
    critic_updates, critic_state = critic_optimizer.update(critic_grads, states[1])
    return optim.apply_updates(players, (generator_updates, critic_updates)), (generator_state, critic_state)


def main():
    rng = np.random.default_rng(0)
    players = init(rng)
    states = generator_optimizer.init(players[0]), critic_optimizer.init(players[1])
    compiled_step = ft.jit(step)
    for _ in range(STEPS):
        players, states = compiled_step(players, states, draw(rng))

    generator, _ = players
    covariance = generator["factor"].T @ generator["factor"]
    print(f"mean        {generator['mean'].round(2).tolist()}, for {MEAN.tolist()}")
    print(f"covariance  {covariance.round(2).tolist()}, for {COVARIANCE.tolist()}")
    return generator["mean"], covariance


if __name__ == "__main__":
    main()
