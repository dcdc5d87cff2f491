"""Optimisers over trees, in Optax's form. Nothing is modified: each step returns a new state.

    optimizer = optim.chain(optim.clip_by_global_norm(1.0), optim.adam(1e-3))
    state = optimizer.init(params)
    updates, state = optimizer.update(grads, state, params)
    params = optim.apply_updates(params, updates)

A learning rate is a number, or a function of the number of steps taken so far, which is 0 at first.
"""

from functrans._src.usercode import publish as _publish
from functrans.optim._base import Optimizer, apply_updates
from functrans.optim._clipping import clip_by_global_norm, global_norm
from functrans.optim._combining import Accumulated, accumulate, chain
from functrans.optim._descent import State, adam, adamw, rmsprop, sgd

__all__ = [
    "Accumulated",
    "Optimizer",
    "State",
    "accumulate",
    "adam",
    "adamw",
    "apply_updates",
    "chain",
    "clip_by_global_norm",
    "global_norm",
    "rmsprop",
    "sgd",
]
_publish(__name__)
