"""Making each of the user's callbacks once, although a Program may run again for the same call."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

from functrans._src.core.caching import derived
from functrans._src.ir import Concrete, Declaration, Params, Program, programs_in


class _Delivery(threading.local):
    position = 0  # how many callbacks the running Programs have come to
    made = 0
    start = 0  # the position at which the innermost `Attempts` began
    is_muted = False
    skipped = 0  # while muted


_DELIVERY = _Delivery()


@dataclasses.dataclass(frozen=True)
class Callback:
    """A param that hands plain values to the user's Python."""

    is_transient: ClassVar[bool] = True
    calls_back: ClassVar[bool] = True
    receive: Callable[[Sequence[Concrete]], None]

    def __call__(self, values: Sequence[Concrete]) -> None:
        if _DELIVERY.is_muted:
            _DELIVERY.skipped += 1
        else:
            _DELIVERY.position += 1
            if _DELIVERY.position > _DELIVERY.made:
                made = _DELIVERY.made = _DELIVERY.position
                try:
                    self.receive(values)
                finally:  # it may have run Programs of its own
                    _DELIVERY.made = _DELIVERY.position = made


def calls_back(primitive: Declaration, params: Params) -> bool:
    if not primitive.multiple:
        return False
    is_direct = any(getattr(param, "calls_back", False) for param in params.values())
    return is_direct or any(map(has_callbacks, programs_in(params)))


@derived
def has_callbacks(program: Program) -> bool:
    return any(calls_back(e.primitive, e.params) for e in program.equations)


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """For a run that the user's own code would not make."""
    before, _DELIVERY.is_muted = _DELIVERY.is_muted, True
    try:
        yield
    finally:
        _DELIVERY.is_muted = before


def would_call_back(run: Callable[[], object]) -> bool:
    """Whether opaque code comes to a callback. It runs muted."""
    before = _DELIVERY.skipped
    with muted():
        run()
    return _DELIVERY.skipped > before


class Attempts:
    """Around a call that may be given up, and made anew after `rewind`."""

    __slots__ = ("_is_replay", "_outer")

    def __enter__(self) -> None:
        self._outer, self._is_replay = _DELIVERY.start, _DELIVERY.position < _DELIVERY.made
        _DELIVERY.start = _DELIVERY.position

    def __exit__(self, *exception: object) -> None:
        _DELIVERY.start = self._outer
        if not self._is_replay:
            _DELIVERY.position = _DELIVERY.made


def rewind() -> None:
    """The call starts again, and will skip the callbacks that it has made."""
    _DELIVERY.position = _DELIVERY.start
