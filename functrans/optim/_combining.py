"""Optimisers made of other optimisers."""

import dataclasses
import numbers
from typing import Any, NamedTuple

import numpy as np

from functrans import tree
from functrans._src.array.handle import Array
from functrans._src.array.promotion import asarray, is_traced
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError
from functrans.optim._base import (
    Optimizer,
    Tree,
    check_number,
    check_state,
    converted,
    decayed_sum,
    dtype_of,
    zeros,
)


def _check_optimizer(item: Any, usage: str) -> None:
    if not isinstance(item, Optimizer):
        raise FunctransTypeError(
            f"An optimiser has the methods init and update, but this is a {type(item).__name__} "
            f"(at {user_line()}).\nWrite, for example, {usage}."
        )


@dataclasses.dataclass(frozen=True)
class Chain:
    optimizers: tuple[Optimizer, ...]

    def __reduce__(self) -> tuple[object, ...]:
        return chain, self.optimizers

    def init(self, params: Tree) -> tuple[Tree, ...]:
        return tuple(optimizer.init(params) for optimizer in self.optimizers)

    def update(self, grads: Tree, state: Tree, params: Tree = None) -> tuple[Tree, tuple[Tree, ...]]:
        check_state(state, isinstance(state, tuple | list) and len(state) == len(self.optimizers))
        states = []
        for optimizer, own in zip(self.optimizers, state, strict=True):
            grads, own = optimizer.update(grads, own, params)
            states.append(own)
        return grads, tuple(states)


def chain(*optimizers: Optimizer) -> Optimizer:
    """Each optimiser in turn, taking the updates of the one before as its gradients."""
    for optimizer in optimizers:
        _check_optimizer(optimizer, "chain(clip_by_global_norm(1.0), adam(1e-3))")
    return Chain(optimizers)


class Accumulated(NamedTuple):
    """How many gradients are waiting, their sum divided by `every`, and the inner optimiser's state."""

    waiting: Array
    mean: Tree
    inner: Tree


@dataclasses.dataclass(frozen=True)
class Accumulate:
    optimizer: Optimizer
    every: int

    def __reduce__(self) -> tuple[object, ...]:
        return accumulate, (self.optimizer, self.every)

    def init(self, params: Tree) -> Accumulated:
        return Accumulated(np.int64(0), zeros(params), self.optimizer.init(params))

    def update(self, grads: Tree, state: Accumulated, params: Tree = None) -> tuple[Tree, Accumulated]:
        check_state(state, isinstance(state, Accumulated))
        mean, waiting = decayed_sum(state.mean, 1, grads, 1 / self.every), state.waiting + 1
        is_due = waiting >= self.every
        no_updates = tree.map(lambda g: np.zeros(np.shape(g), dtype_of(g))[()], grads)
        held = no_updates, Accumulated(waiting, mean, state.inner)
        if not is_traced(is_due) and not is_due:
            return held
        updates, inner = self.optimizer.update(mean, state.inner, params)
        updates = tree.map(lambda g, update: converted(update, dtype_of(g)), grads, updates)
        stepped = updates, Accumulated(np.int64(0), zeros(mean), inner)
        if not is_traced(is_due):
            return stepped

        # A Python `if` on a traced count would compile the caller twice, and fail inside a loop.
        def choose(new: Array, old: Array) -> Array:
            return converted(np.where(is_due, new, old), asarray(old).dtype)

        return tree.map(choose, stepped[0], held[0]), tree.map(choose, stepped[1], held[1])


def accumulate(optimizer: Optimizer, every: int) -> Optimizer:
    """Give `optimizer` the mean of each `every` gradients, like Optax's `MultiSteps`.

    The updates in between are zeros, and the steps of its schedule do not count them.
    """
    _check_optimizer(optimizer, "accumulate(adam(1e-3), every=4)")
    check_number(
        "every", every, lambda n: isinstance(n, numbers.Integral) and int(n) > 0, "a positive integer"
    )
    return Accumulate(optimizer, every)
