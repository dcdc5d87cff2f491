"""The rules that turn gradients into steps."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from functrans import tree
from functrans._src.array.handle import Array
from functrans._src.array.validation import invalid
from functrans._src.tree.structure import match
from functrans.optim._base import (
    Optimizer,
    Tree,
    check_number,
    check_state,
    converted,
    decayed_sum,
    dtype_of,
    factor,
    map_alike,
    plain_number,
    squared_magnitude,
    working_dtype,
    zeros,
)

Rate: TypeAlias = float | Callable[[Any], Any]


class State(NamedTuple):
    """The number of steps taken, and the running sums that the rule keeps; None for the others."""

    step: Array
    mean: Tree = None
    mean_square: Tree = None
    velocity: Tree = None


def _widened(grads: Tree) -> Tree:
    return tree.map(lambda g: converted(g, working_dtype(g)), grads)


def _average(old: Tree, new: Tree, decay: float) -> Tree:
    return decayed_sum(old, decay, new, 1 - decay)


def _rate_at(rate: Rate, step: Array) -> Array:
    return plain_number(rate(step)) if callable(rate) else rate


def _downhill(grads: Tree, directions: Tree, rate: Array) -> Tree:
    """`-rate * directions`, with the structure and dtypes of `grads`."""
    backwards = -rate
    return tree.map(lambda g, d: converted(d * factor(backwards, d), dtype_of(g)), grads, directions)


def _check_not_negative(**settings: Any) -> None:
    for name, value in settings.items():
        check_number(name, value, lambda x: 0 <= x < np.inf, "finite and at least 0")


def _check_decays(**settings: Any) -> None:
    for name, value in settings.items():
        check_number(name, value, lambda x: 0 <= x < 1, "at least 0 and below 1")


def _check_rate(rate: Rate) -> None:
    if not callable(rate):
        check_number("learning_rate", rate, lambda x: abs(x) < np.inf, "finite")


@dataclasses.dataclass(frozen=True)
class Sgd:
    learning_rate: Rate
    momentum: float | None
    nesterov: bool

    def __reduce__(self) -> tuple[object, ...]:
        return sgd, (self.learning_rate, self.momentum, self.nesterov)

    def init(self, params: Tree) -> State:
        return State(np.int64(0), velocity=None if self.momentum is None else zeros(params))

    def update(self, grads: Tree, state: State, params: Tree = None) -> tuple[Tree, State]:
        check_state(state, isinstance(state, State))
        directions, velocity = _widened(grads), None
        if self.momentum is not None:
            velocity = decayed_sum(state.velocity, self.momentum, directions, 1)
            directions = decayed_sum(velocity, self.momentum, directions, 1) if self.nesterov else velocity
        updates = _downhill(grads, directions, _rate_at(self.learning_rate, state.step))
        return updates, State(state.step + 1, velocity=velocity)


def sgd(learning_rate: Rate, momentum: float | None = None, nesterov: bool = False) -> Optimizer:
    """Gradient descent: the update is `-learning_rate * g`.

    With `momentum`, `v = momentum * v + g` takes the place of `g`; with `nesterov` too, `momentum * v + g` does.
    """
    _check_rate(learning_rate)
    if momentum is not None:
        _check_not_negative(momentum=momentum)
    elif nesterov:
        raise invalid("nesterov=True needs a momentum, such as momentum=0.9")
    return Sgd(plain_number(learning_rate), plain_number(momentum), nesterov)


@dataclasses.dataclass(frozen=True)
class Adam:
    learning_rate: Rate
    b1: float
    b2: float
    eps: float
    weight_decay: Rate | None
    mask: Tree = None

    def __reduce__(self) -> tuple[object, ...]:
        settings = self.learning_rate, self.b1, self.b2, self.eps
        if self.weight_decay is None:
            return adam, settings
        return functools.partial(adamw, mask=self.mask), (*settings, self.weight_decay)

    def init(self, params: Tree) -> State:
        return State(np.int64(0), zeros(params), zeros(params, real=True))

    def update(self, grads: Tree, state: State, params: Tree = None) -> tuple[Tree, State]:
        check_state(state, isinstance(state, State))
        wide, step = _widened(grads), state.step + 1
        mean = _average(state.mean, wide, self.b1)
        mean_square = _average(state.mean_square, tree.map(squared_magnitude, wide), self.b2)
        unbias_mean, unbias_square = 1 / (1 - self.b1**step), 1 / (1 - self.b2**step)

        def direction(m: Array, v: Array) -> Array:
            return factor(unbias_mean, m) * m / (np.sqrt(factor(unbias_square, v) * v) + factor(self.eps, v))

        directions = tree.map(direction, mean, mean_square)
        if self.weight_decay is not None:
            if params is None:
                raise invalid("Weight decay needs the parameters: call update(grads, state, params)")
            directions = self._with_decay(directions, params, _rate_at(self.weight_decay, state.step))
        updates = _downhill(grads, directions, _rate_at(self.learning_rate, state.step))
        return updates, State(step, mean, mean_square)

    def _with_decay(self, directions: Tree, params: Tree, decay: Array) -> Tree:
        def add(direction: Array, param: Array) -> Array:
            return direction + factor(decay, direction) * converted(param, direction.dtype)

        decayed = map_alike(add, directions, params, ("grads", "params"))
        if self.mask is None:
            return decayed
        leaves, structure = tree.flatten(decayed)
        mask = self.mask(params) if callable(self.mask) else self.mask
        flags = match(structure, mask, "mask", "params", lambda item: isinstance(item, bool | np.bool_))
        if any(np.shape(flag) or np.asarray(flag).dtype != bool for flag in flags):
            raise invalid("mask must hold True or False for each leaf or subtree of params")
        choices = zip(flags, leaves, tree.leaves(directions), strict=True)
        return tree.unflatten(structure, [new if flag else old for flag, new, old in choices])


def adam(learning_rate: Rate, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Optimizer:
    """Adam (Kingma and Ba, 2015): the update is `-learning_rate * m / (sqrt(v) + eps)`.

    `m` and `v` are moving averages of `g` and `|g|²` that decay by `b1` and `b2`, corrected for starting at 0.
    """
    _check_rate(learning_rate)
    _check_decays(b1=b1, b2=b2)
    _check_not_negative(eps=eps)
    return Adam(*map(plain_number, (learning_rate, b1, b2, eps, None)))


def adamw(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: Rate = 1e-4,
    *,
    mask: Tree = None,
) -> Optimizer:
    """`adam`, with `-learning_rate * weight_decay * params` added to the update (Loshchilov and Hutter, 2019).

    `weight_decay` may be a schedule too. `mask` is a tree of bools like `params`, or a function of `params` that
    returns one. Only the leaves where it is true decay. One bool may stand for a whole subtree.
    """
    _check_rate(learning_rate)
    _check_decays(b1=b1, b2=b2)
    _check_not_negative(eps=eps, **{} if callable(weight_decay) else {"weight_decay": weight_decay})
    return Adam(*map(plain_number, (learning_rate, b1, b2, eps, weight_decay, mask)))


@dataclasses.dataclass(frozen=True)
class RmsProp:
    learning_rate: Rate
    decay: float
    eps: float
    eps_in_sqrt: bool
    centered: bool
    momentum: float | None

    def __reduce__(self) -> tuple[object, ...]:
        return functools.partial(rmsprop, **vars(self)), ()

    def init(self, params: Tree) -> State:
        mean, velocity = (
            zeros(params) if kept else None for kept in (self.centered, self.momentum is not None)
        )
        return State(np.int64(0), mean, zeros(params, real=True), velocity)

    def update(self, grads: Tree, state: State, params: Tree = None) -> tuple[Tree, State]:
        check_state(state, isinstance(state, State))
        wide, mean, velocity = _widened(grads), None, None
        spread = mean_square = _average(state.mean_square, tree.map(squared_magnitude, wide), self.decay)
        if self.centered:
            mean = _average(state.mean, wide, self.decay)
            # Rounding can make the variance of a steady gradient negative.
            spread = tree.map(lambda v, m: np.maximum(v - squared_magnitude(m), 0), mean_square, mean)
        directions = tree.map(self._direction, wide, spread)
        if self.momentum is not None:
            directions = velocity = decayed_sum(state.velocity, self.momentum, directions, 1)
        updates = _downhill(grads, directions, _rate_at(self.learning_rate, state.step))
        return updates, State(state.step + 1, mean, mean_square, velocity)

    def _direction(self, g: Array, spread: Array) -> Array:
        eps = factor(self.eps, spread)
        return g / (np.sqrt(spread + eps) if self.eps_in_sqrt else np.sqrt(spread) + eps)


def rmsprop(
    learning_rate: Rate,
    decay: float = 0.9,
    eps: float = 1e-8,
    *,
    eps_in_sqrt: bool = True,
    centered: bool = False,
    momentum: float | None = None,
) -> Optimizer:
    """RMSProp: the update is `-learning_rate * g / sqrt(v + eps)`, where `v = decay * v + (1 - decay) * |g|²`.

    The defaults are Optax's. `eps_in_sqrt=False` divides by `sqrt(v) + eps`, as PyTorch does. `centered` takes
    the squared moving average of `g` off `v`. `momentum` acts on the quotient, as in `sgd`.
    """
    _check_rate(learning_rate)
    _check_decays(decay=decay)
    _check_not_negative(eps=eps, momentum=0 if momentum is None else momentum)
    return RmsProp(*map(plain_number, (learning_rate, decay, eps, eps_in_sqrt, centered, momentum)))
