"""What is noted while code is being recompiled, and what is put right afterwards."""

import contextlib
import dataclasses
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import CodeType
from typing import Any

from functrans._src.array.handle import TracedArray, export, is_scalar, plain_buffer
from functrans._src.core.interpreter import outermost
from functrans.errors import ConcretizationError


@dataclasses.dataclass
class Session:
    convert: Callable[[Any], Any]  # from a function to what is called in its place
    stores: int = 0  # how often the code has changed a Python object
    as_they_are: set[CodeType] = dataclasses.field(default_factory=set)  # code without a source


SESSION: ContextVar[Session | None] = ContextVar("recompiling", default=None)


@contextlib.contextmanager
def recompiling(convert: Callable[[Any], Any]) -> Iterator[None]:
    """Inside, every transform recompiles the function that it calls."""
    token = SESSION.set(session := SESSION.get() or Session(convert))
    try:
        yield
    except ConcretizationError as error:
        codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
        if codes := [code for code in codes if code in session.as_they_are]:
            error.add_note(
                f"traceable ran `{codes[-1].co_qualname}` as it is: its source in {codes[-1].co_filename} is missing, "
                "or is not what was loaded. Define it in a file or a notebook cell, or load it again."
            )
        raise
    finally:
        SESSION.reset(token)


def _plain(item: object) -> object:
    if type(item) is tuple and any(type(x) is TracedArray for x in item):
        return tuple(map(_plain, item))
    is_plain = type(item) is TracedArray and plain_buffer(item) is not None and not is_scalar(item)
    return export(item) if is_plain else item  # type: ignore[arg-type]


class _Leftovers(dict[int, Any]):
    """The dicts and lists that were stored into. A cache among them must not keep our arrays once we are gone."""

    def __call__(self) -> None:
        for container in self.values():
            for key, item in list(container.items() if isinstance(container, dict) else enumerate(container)):
                if (plain := _plain(item)) is not item:
                    container[key] = plain
        self.clear()


def note_store(container: object) -> None:
    if (session := SESSION.get()) is None or (transform := outermost()) is None:
        return
    session.stores += 1
    if isinstance(container, dict | list):
        if not isinstance(transform.on_exit, _Leftovers):
            transform.on_exit = _Leftovers()
        transform.on_exit[id(container)] = container
