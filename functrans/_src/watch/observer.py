"""Seeing which code runs in this thread, and whether it draws at random or asks the outside world."""

import functools
import gc
import inspect
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from types import CellType, CodeType, FrameType
from typing import Any, TypeVar

from functrans._src.usercode import CUPY, Author, author_of, package_of
from functrans._src.watch import kinds
from functrans._src.watch.reach import Reach
from functrans.errors import FunctransValueError

T = TypeVar("T")

# Code that draws from a global generator names one of these.
_SIGNS_OF_A_DRAW = frozenset(["_rand", "mtrand", "random", "rvs", "sample"])
# Making a RandomState, or copying any generator, takes entropy that a seed then replaces.
_SIGNS_OF_A_SEED = frozenset(
    ["RandomState", "__bit_generator_ctor", "__reduce_ex__", "check_random_state", "uuid4"]
)
_OUR_FILES: set[str] = {"<functrans>"}


class _Active(threading.local):
    observers: tuple["Observer", ...] = ()
    postponed: list[Callable[[], None]] | None = None


_ACTIVE = _Active()


def _hook(observers: tuple["Observer", ...]) -> Callable[[FrameType, str, Any], None]:
    def hook(frame: FrameType, event: str, arg: Any) -> None:
        if frame.f_code.co_filename not in _OUR_FILES:
            for observer in observers:
                observer.see(frame, event, arg)

    hook.is_the_watch = True  # type: ignore[attr-defined]
    return hook


def _observed(observers: tuple["Observer", ...], run: Callable[[], T]) -> T:
    """Not a context manager, whose exit Ctrl-C can skip: that would leave the hook on for good."""
    before, profile, hook = _ACTIVE.observers, sys.getprofile(), _hook(observers) if observers else None
    # cProfile has no function to hand back, and must be started again.
    restore = getattr(profile, "enable", functools.partial(sys.setprofile, profile))
    try:
        _ACTIVE.observers = observers
        sys.setprofile(hook)
        return run()
    finally:
        _ACTIVE.observers, found = before, sys.getprofile()
        restore()
        for observer in observers if found is not hook else ():
            observer.outside = "code that ran under a profiler"


def unobserved(run: Callable[[], T]) -> T:
    """For code that will run again on every call, or that is our own."""
    return _observed((), run) if _ACTIVE.observers else run()


def after_observing(call: Callable[[], None]) -> None:
    """Make a call whose effects are none of the observed function's: now, or once `postponing` ends."""
    if _ACTIVE.postponed is not None:
        return _ACTIVE.postponed.append(call)
    unobserved(call)


def postponing(run: Callable[[], T], *, is_repeat: bool) -> T:
    """The calls that a repeat asks for have been made already."""
    before, calls = _ACTIVE.postponed, list[Callable[[], None]]()
    try:
        _ACTIVE.postponed = calls
        return run()
    finally:
        _ACTIVE.postponed = before
        for call in () if is_repeat else calls:
            after_observing(call)


def is_read(*objects: object) -> None:
    """Tell any observer of something that only our own code leads to."""
    for observer in _ACTIVE.observers:
        unobserved(functools.partial(observer.reach.add, objects))


def is_bound(name: str, cell: CellType) -> None:
    """Tell any observer that a Program depends on which object a closure's variable holds."""
    for observer in _ACTIVE.observers:
        observer.reach.add_cell(name, cell)


def _sends_events() -> bool:
    """Python sends none at a debugger's prompt."""
    events: list[str] = []
    profile = sys.getprofile()
    sys.setprofile(lambda frame, event, arg: events.append(event))
    getattr(profile, "enable", lambda: sys.setprofile(profile))()
    return bool(events)


class Observer:
    """What the code given to `run` reaches from `roots`, and what else it does.

    A `brief` one first looks ahead, and needs no events if it can see through all that it finds.
    """

    def __init__(
        self, roots: Iterable[object], *, brief: bool = False, arguments: Iterable[object] = ()
    ) -> None:
        self.reach = Reach(brief=brief, arguments=arguments)
        self.outside = ""  # something that it has asked, which cannot be compared
        self.advanced = ""  # a generator function that it has resumed
        self.took_entropy = False  # though perhaps for a generator that it then seeded
        self.seconds = 0.0  # that went into observing
        self._drew = ""
        self._names: set[str] = set()
        self._codes: dict[tuple[int, int], object] = {}
        self._muted: tuple[FrameType, tuple[str, ...]] | None = None
        unobserved(lambda: self.reach.add(roots, ahead=brief or not _sends_events()))
        suspects = not _SIGNS_OF_A_DRAW.isdisjoint(self.reach.names)
        self._is_close = not brief or suspects or self.reach.is_partial or bool(self.reach.unwatchable)
        self._globals = unobserved(self._global_states)

    def run(self, code: Callable[[], T]) -> T:
        return _observed((*_ACTIVE.observers, self), code) if self._is_close else code()

    @property
    def may_reseed(self) -> bool:
        return not {"seed", "set_state", "setstate", "state"}.isdisjoint([*self._names, *self.reach.names])

    def drawn(self) -> str:
        """What it has drawn from, other than a generator that it made from a seed."""
        found = [
            f"the generator `{label}`" for label, g, old in self.reach.generators if kinds.state_of(g) != old
        ]
        # Another thread may draw from a global generator at any time, so then it takes a sign that this one did.
        if threading.active_count() == 1 or not _SIGNS_OF_A_DRAW.isdisjoint(
            [*self._names, *self.reach.names]
        ):
            found += [name for name, state in self._global_states().items() if state != self._globals[name]]
        return self._drew or next(reversed(found), "")

    def _global_states(self) -> dict[str, Hashable]:
        """Where the user's code shows no sign of a draw, only NumPy, SciPy or pandas can make one."""
        return {
            "NumPy's global generator": kinds.state_of(kinds.NUMPY_GLOBAL, roughly=not self._is_close),
            "Python's `random` module": self._is_close and kinds.state_of(kinds.PYTHON_GLOBAL),
        }

    def see(self, frame: FrameType, event: str, arg: Any) -> None:
        if self._muted is not None:
            if self._muted[0] is frame and event in self._muted[1]:
                self._muted = None
        elif event == "call":
            self._see_call(frame)
        elif event == "c_call":
            if arg is print:
                self._muted = frame, ("c_return", "c_exception")
            elif arg.__name__ == "urandom" or (arg.__name__ == "seed" and frame.f_locals.get("a", 0) is None):
                self._see_entropy(frame)
            elif not self.outside and not kinds.is_pure(arg) and _is_for_the_user(frame):
                self.outside = f"`{arg.__qualname__}`"

    def _see_call(self, frame: FrameType) -> None:
        code, space = frame.f_code, frame.f_globals
        if frame in self.reach.suspended:
            self.advanced = self.reach.suspended[frame]
        if (id(code), id(space)) in self._codes:
            return
        author = author_of(space)
        if kinds.draws_on_device(space.get("__name__")):
            self._drew = "CuPy's generator"
        # CuPy reads files to compile its kernels.
        if package_of(space) in kinds.SINKS or package_of(space) in CUPY or _is_collecting(code):
            # A generator, such as a progress bar, hands on what the user's code yields.
            self._muted = None if code.co_flags & inspect.CO_GENERATOR else (frame, ("return",))
        elif author is Author.OURS:
            _OUR_FILES.update([] if code.co_filename.startswith("<") else [code.co_filename])
        else:
            self._codes[id(code), id(space)] = code, space
            self._names.update(code.co_names if author is not Author.STANDARD else ())
            start = time.perf_counter()
            if author in (Author.USER, Author.INSTALLED):
                self.reach.starts(frame)
            elif package_of(space) == "scipy":  # it takes objects by their attributes, such as `matvec`
                self.reach.reads_attributes(code.co_names)
            self.seconds += time.perf_counter() - start

    def _see_entropy(self, frame: FrameType) -> None:
        self.took_entropy = True
        caller: FrameType | None = frame
        while caller is not None:
            if not _SIGNS_OF_A_SEED.isdisjoint([caller.f_code.co_name, *caller.f_code.co_names]):
                return
            caller = None if author_of(caller.f_globals) in (Author.USER, Author.INSTALLED) else caller.f_back
        self._drew = "a generator without a seed"


def _is_collecting(code: CodeType) -> bool:
    """Whether it is code that the garbage collector runs, whatever the function is doing."""
    return code.co_name == "__del__" or any(getattr(f, "__code__", None) is code for f in gc.callbacks)


def _is_for_the_user(frame: FrameType) -> bool:
    """The standard library works on its caller's behalf."""
    while frame.f_back is not None and author_of(frame.f_globals) is Author.STANDARD:
        frame = frame.f_back
    return author_of(frame.f_globals) is not Author.OURS and package_of(frame.f_globals) not in kinds.SINKS


def draw_error(function: str, source: str, repeater: str) -> FunctransValueError:
    return FunctransValueError(
        f"`{function}` draws from {source}, and {repeater} would repeat this one draw.\n"
        "Use functrans.random with a key, or draw outside the function and pass the draw in as an argument."
    )
