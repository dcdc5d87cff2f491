"""Random scripts of views, reads and in-place updates, which run alike on NumPy arrays and traced ones.

A script is a list of `(action, seed)`. Each action makes its choices from its seed and the shapes alone.
"""

import random

import numpy as np


def basic_index(rng, shape):
    def pick(size):
        if size and rng.random() < 0.3:
            return rng.randrange(-size, size)
        bound = [None, None, None, *range(-size, size + 1)]
        return slice(rng.choice(bound), rng.choice(bound), rng.choice([1, 1, -1, 2, -2]))

    index = [pick(size) for size in shape[: rng.randint(1, 3)]]
    if rng.random() < 0.15:
        index.insert(rng.randint(0, len(index)), None)
    return (*index, ...)


def array_index(rng, shape):
    """A mask, or integer arrays in which entries repeat."""
    if not shape or 0 in shape:
        return ...
    if rng.random() < 0.25:
        leading = shape[: rng.randint(1, len(shape))]
        return np.array([rng.random() < 0.5 for _ in np.ndindex(leading)]).reshape(leading)
    count = rng.randint(1, 4)
    index = [np.array([rng.randrange(-size, size) for _ in range(count)]) for size in shape]
    return tuple(rng.choice([i, i, slice(None)]) for i in index[: rng.randint(1, 3)])


def any_index(rng, shape):
    if 0 not in shape and rng.random() < 0.3:
        return tuple(rng.randrange(size) for size in shape)
    return rng.choice([basic_index, array_index])(rng, shape)


class State:
    def __init__(self, x, w):
        self.w = w
        self.arrays = [x, np.zeros_like(x)]
        self.total = 0.0

    def choose(self, rng):
        return rng.choice(self.arrays + self.arrays[-1:] + self.arrays[:1])

    def operand(self, rng, shape, like):
        """Something to write: a constant, a function of `w`, or entries of an array that may be the target."""
        other, size = self.choose(rng), int(np.prod(shape))
        choice = rng.randrange(5)
        if choice == 0:
            value = rng.uniform(-1, 1)
        elif choice == 1 or not other.size:
            value = self.w[rng.randrange(2)] * np.linspace(0.5, 1, size).reshape(shape)
        elif choice == 2:
            value = np.sin(other[tuple(rng.randrange(n) for n in other.shape)])
        elif other.shape == shape:
            value = other[::-1] if shape and choice == 3 else other
        else:
            value = other.reshape(-1)[np.arange(size).reshape(shape) % other.size]
        return value if like.dtype.kind == "c" else np.real(value)


def take_slice(state, rng, a):
    state.arrays.append(a[basic_index(rng, a.shape)])


def transpose(state, rng, a):
    state.arrays.append(a.transpose(rng.sample(range(a.ndim), a.ndim)))


def reshape(state, rng, a):
    state.arrays.append(a.reshape(rng.choice([(a.size,), a.shape[::-1], (1, *a.shape)])))


def part(state, rng, a):
    state.arrays.append(a.imag if a.dtype.kind == "c" and rng.random() < 0.5 else a.real)


def fresh(state, rng, a):
    state.arrays.append(rng.choice([a, np.sin(a), a + 1, np.ones_like(a)])[...].copy())


def read_part(state, rng, a):
    state.total = state.total + np.sum(np.real(a[any_index(rng, a.shape)] ** 2))


def read_whole(state, rng, a):
    state.total = state.total + np.sum(
        np.real(rng.choice([np.sin, lambda a: a * state.w[0], lambda a: a])(a))
    )


def assign(state, rng, a):
    index = any_index(rng, a.shape)
    value = state.operand(rng, np.empty(a.shape)[index].shape, a)
    # NumPy does not promise to notice an overlap in every kind of assignment.
    a[index] = value.copy() if isinstance(value, np.ndarray) else value


def augment_part(state, rng, a):
    index = any_index(rng, a.shape)
    value = state.operand(rng, np.empty(a.shape)[index].shape, a)
    if rng.random() < 0.5:
        a[index] += value
    else:
        a[index] *= value


def augment(state, rng, a):
    a -= state.operand(rng, a.shape, a)


def store(state, rng, a):
    where = np.arange(a.size).reshape(a.shape) % 2 == 0 if rng.random() < 0.5 else True
    np.multiply(
        state.operand(rng, a.shape, a), state.operand(rng, a.shape, a), out=a, where=where, dtype=a.dtype
    )


def add_at(state, rng, a):
    if a.size and a.ndim:
        index = np.array([rng.randrange(len(a)) for _ in range(3)])
        np.add.at(a, index, state.operand(rng, (3, *a.shape[1:]), a))


def assign_where_large(state, rng, a):
    if a.ndim:
        a[np.real(a) > 0.61803] = state.operand(rng, (), a)


VIEWS = [take_slice, transpose, reshape, part, fresh]
ACTIONS = (
    [assign, read_part, augment_part] * 3 + VIEWS + [read_whole, augment, store, add_at, assign_where_large]
)


def function_of(script):
    """The script as a function of an array and two weights. It returns a sum of its reads, then some arrays."""

    def f(x, w):
        state = State(x.copy(), w)
        for action, seed in script:
            rng = random.Random(seed)
            action(state, rng, state.choose(rng))
        return [state.total + 0 * w[0], *state.arrays[:2], state.arrays[-1]]

    return f
