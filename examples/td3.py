"""TD3, whose delayed update of the actor is a Python `if` inside the compiled step.

The step count is traced, so the `if` becomes a guard: `jit` compiles each side once, and picks one at every call.
The task is to steer x to 0, where x' = x + u and each step costs x² + u². The best policy is linear and its value
is quadratic, so the actor is one number, which the Riccati equation also gives.
"""

import numpy as np

import functrans as ft
from functrans import optim

DISCOUNT, DELAY, TARGET_RATE = 0.9, 2, 0.05

optimizer = optim.adam(0.02)


def init(rng):
    """The networks, their slowly following targets, and the optimiser's states."""
    nets = {"actor": np.float64(0), "critics": rng.normal(size=(4, 2)) / 10}
    return nets, nets, {name: optimizer.init(net) for name, net in nets.items()}


def draw(rng, size=64):
    """Transitions under random actions, and the noise that smooths the target's action."""
    x, u, noise = rng.normal(size=(3, size))
    return x, u, -(x**2 + u**2), x + u, np.clip(0.1 * noise, -0.25, 0.25)


def act(actor, x):
    return -actor * x


def twin_values(critics, x, u):
    return np.stack([x * x, x * u, u * u, np.ones_like(x)], axis=-1) @ critics


def critic_loss(critics, targets, batch):
    """The targets are not the differentiated argument, so they need no `stop_gradient`."""
    x, u, reward, next_x, noise = batch
    next_values = twin_values(targets["critics"], next_x, act(targets["actor"], next_x) + noise)
    wanted = reward + DISCOUNT * np.min(next_values, axis=-1)
    return np.mean((twin_values(critics, x, u) - wanted[:, None]) ** 2)


def actor_loss(actor, critics, x):
    return -np.mean(twin_values(critics, x, act(actor, x))[:, 0])


def descend(loss, net, state, *args):
    updates, state = optimizer.update(ft.grad(loss)(net, *args), state)
    return optim.apply_updates(net, updates), state


def step(count, nets, targets, states, batch):
    actor, actor_state = nets["actor"], states["actor"]
    critics, critic_state = descend(critic_loss, nets["critics"], states["critics"], targets, batch)
    nets = {"actor": actor, "critics": critics}
    if count % DELAY == 0:
        nets["actor"], actor_state = descend(actor_loss, actor, actor_state, critics, batch[0])
        targets = ft.tree.map(lambda old, new: old + TARGET_RATE * (new - old), targets, nets)
    return nets, targets, {"actor": actor_state, "critics": critic_state}


def main():
    rng = np.random.default_rng(0)
    nets, targets, states = init(rng)
    compiled_step = ft.jit(step)
    for count in range(1, 1501):
        nets, targets, states = compiled_step(count, nets, targets, states, draw(rng))

    cost = np.roots([DISCOUNT, 1 - 2 * DISCOUNT, -1]).max()
    print(f"learned policy  u = {-nets['actor']:.4f} x")
    print(f"best policy     u = {-DISCOUNT * cost / (1 + DISCOUNT * cost):.4f} x")
    return nets["actor"]


if __name__ == "__main__":
    main()
