"""An actor-critic conv net: a masked policy gradient, an entropy bonus, global-norm clipping and RMSProp.

A paddle learns to catch a falling ball. The game is plain NumPy. One mask rules out moves into a wall, another
drops the steps after an episode's end, and `stop_gradient` keeps the policy's loss from training the critic.
"""

import numpy as np

import functrans as ft
from functrans import nn, optim

ROWS, COLUMNS = 5, 5
MOVES = np.array([-1, 0, 1])
DISCOUNT, VALUE_WEIGHT, ENTROPY_WEIGHT = 0.9, 0.5, 0.01
MAX_NORM, LEARNING_RATE = 0.25, 0.01

optimizer = optim.chain(optim.clip_by_global_norm(MAX_NORM), optim.rmsprop(LEARNING_RATE))


def init(rng, channels=8):
    features = (ROWS - 2) * (COLUMNS - 2) * channels
    return {
        "kernel": rng.normal(size=(3, 3, 2, channels)) / 2,
        "bias": np.full(channels, 0.1),
        "policy": rng.normal(size=(features, len(MOVES))) / features,
        "value": rng.normal(size=features) / features,
    }


def network(params, boards, legal):
    """The log-probability of each move, and the value, for boards with any batch axes."""
    features = nn.relu(nn.conv(boards, params["kernel"]) + params["bias"]).reshape(*boards.shape[:-3], -1)
    return nn.log_softmax(np.where(legal, features @ params["policy"], -np.inf)), features @ params["value"]


def play(choose, row, column):
    """One episode for each ball, padded to one length and indexed [step, episode]; and which were caught."""
    paddle, episode, steps = np.full(len(row), COLUMNS // 2), np.arange(len(row)), []
    for fallen in range(ROWS - 1):
        moves_left = ROWS - 1 - row - fallen
        boards = np.zeros((len(row), ROWS, COLUMNS, 2))
        boards[episode, np.minimum(row + fallen, ROWS - 1), column, 0] = 1
        boards[episode, -1, paddle, 1] = 1
        legal = np.isin(paddle[:, None] + MOVES, range(COLUMNS))
        actions = choose(boards, legal)
        paddle = paddle + MOVES[actions] * (moves_left > 0)
        steps.append((boards, legal, actions, moves_left))
    boards, legal, actions, moves_left = map(np.stack, zip(*steps, strict=True))
    returns = np.where(paddle == column, 1, -1) * DISCOUNT ** (moves_left - 1)
    return (boards, legal, actions, returns, moves_left > 0), paddle == column


def loss(params, batch):
    boards, legal, actions, returns, running = batch
    log_policy, values = network(params, boards, legal)
    advantages = returns - values
    log_taken = np.take_along_axis(log_policy, actions[..., None], axis=-1)[..., 0]
    entropy = -np.sum(np.exp(log_policy) * np.where(legal, log_policy, 0), axis=-1)
    terms = (
        -log_taken * ft.stop_gradient(advantages) + VALUE_WEIGHT * advantages**2 - ENTROPY_WEIGHT * entropy
    )
    return np.mean(terms, where=running)


def step(params, state, batch):
    updates, state = optimizer.update(ft.grad(loss)(params, batch), state)
    return optim.apply_updates(params, updates), state


def main():
    rng = np.random.default_rng(0)
    params = init(rng)
    state = optimizer.init(params)
    compiled_step = ft.jit(step)
    # Every ball that the paddle can reach in time, twice.
    row, column = np.tile(np.indices((ROWS - 2, COLUMNS)).reshape(2, -1), 2)

    def best(boards, legal):
        return network(params, boards, legal)[0].argmax(axis=-1)

    def sample(boards, legal):
        return (network(params, boards, legal)[0] + rng.gumbel(size=legal.shape)).argmax(axis=-1)

    print(f"before training: {play(best, row, column)[1].mean():.0%} caught")
    for _ in range(200):
        batch, _ = play(sample, row, column)
        params, state = compiled_step(params, state, batch)
    caught = play(best, row, column)[1].mean()
    print(f"after training: {caught:.0%} caught")
    return caught


if __name__ == "__main__":
    main()
