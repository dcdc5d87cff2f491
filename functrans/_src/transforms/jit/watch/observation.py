"""The watch that `jit` keeps on captured values, so that a Program is not used after one has changed."""

import contextlib
import random
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._src.transforms.boundary.transformed import Function, name_of
from functrans._src.transforms.jit.signature import static_key
from functrans._src.transforms.jit.watch.checks import MISSING, Check, all_hold
from functrans._src.transforms.jit.watch.walk import Walk
from functrans.errors import FunctransValueError

_SIGNS_OF_A_DRAW = frozenset(["random", "rvs", "normal", "rand", "randn", *random.__all__])


class Watch:
    """`unchanged()` is true while everything that was reached is as it was when tracing ended."""

    def __init__(self, checks: Sequence[Check]) -> None:
        self._checks = checks
        self.unchanged = all_hold(checks)

    def changed(self) -> str:
        """The name of something that has changed."""
        return next((check.label for check in self._checks if not check.holds()), "a captured value")


def _state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        with contextlib.suppress(NotImplementedError):  # the system's generator has no state
            return generator.getstate()
        return None
    if isinstance(generator, np.random.RandomState):
        return static_key(generator.get_state(legacy=False))
    bits = getattr(generator, "bit_generator", generator)
    return static_key(bits.state), getattr(bits.seed_seq, "n_children_spawned", 0)


def _global_states() -> dict[str, Any]:
    return {
        "NumPy's global generator": static_key(np.random.get_state(legacy=False)),
        "Python's `random` module": random.getstate(),
    }


def _was_unset(check: Check) -> bool:
    return check.operands[-1] is None or check.operands[-1] is MISSING


class Observation:
    """What `f` reaches before it is traced. Comparing that with afterwards shows what `f` itself does."""

    def __init__(self, f: Function, statics: Sequence[Any]) -> None:
        self._f, self._statics = f, statics
        self._before = Walk(f, statics)
        self._states = [_state(generator) for _, generator in self._before.generators]
        self._global_states = _global_states()

    def refuse_draws(self) -> None:
        pairs = zip(self._before.generators, self._states, strict=True)
        drawn = [f"the generator `{label}`" for (label, g), state in pairs if _state(g) != state]
        # Another thread may draw from a global generator at any time, so then it takes a sign that `f` did.
        if threading.active_count() == 1 or self._before.names & _SIGNS_OF_A_DRAW:
            drawn += [name for name, state in _global_states().items() if state != self._global_states[name]]
        if drawn:
            raise FunctransValueError(
                f"`{name_of(self._f)}` draws from {drawn[0]}. Under jit, every call would repeat this one "
                "draw.\nDraw outside the function, and pass the draw in as an argument."
            )

    def watch(self) -> Watch:
        """The watch for the Program that has just been traced."""
        # What `f` changes itself, such as a counter, is a side effect and no input. What it sets up is an input.
        changed = [check for check in self._before.checks.values() if not check.holds()]
        effects = frozenset(check.place for check in changed if not _was_unset(check))
        after = Walk(self._f, self._statics, effects)
        return Watch(list(after.checks.values()))
