"""What a function does to its own copies of its arguments, and doing the same to the caller's."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans import tree
from functrans._src.array.dispatch import store
from functrans._src.array.handle import (
    Array,
    TracedArray,
    is_written,
    path_to,
    replay,
    root_of,
    wrap,
)
from functrans._src.array.views import ViewPath
from functrans._src.core import Tracer, Value
from functrans._src.core.device import is_on_device, on_device, on_host
from functrans._src.ir import Concrete
from functrans._src.tree.kinds import KINDS
from functrans._src.tree.structure import same_static
from functrans.errors import FunctransValueError


class Effects(NamedTuple):
    """By the positions of the leaves. A written argument that is returned counts as a result, and is left alone."""

    function: str
    written: tuple[int, ...]
    written_back: tuple[int, ...]
    views: dict[int, tuple[int, ViewPath]]  # by result: the argument that it shows

    def refuse_overlaps(self, leaves: Sequence[object], captured: Sequence[Concrete] = ()) -> None:
        for i in self.written:
            if any(_overlap(leaves[i], other) for other in (*leaves[:i], *leaves[i + 1 :], *captured)):
                raise FunctransValueError(
                    f"`{self.function}` writes to an argument that shares memory with another array that it uses, "
                    "but it works on copies, so the other would not see the write.\nPass `array.copy()`."
                )

    def apply(self, leaves: Sequence[Any], values: Sequence[Value], results: list[Any]) -> None:
        """Give the arguments their new `values`, and make results views of them."""
        for i, value in zip(self.written_back, values, strict=True):
            if is_on_device(leaves[i]) and not isinstance(value, Tracer):
                leaves[i][...] = on_device(value)
            else:
                store(leaves[i], wrap(value if isinstance(value, Tracer) else on_host(value)))
        for position, (i, path) in self.views.items():
            if type(leaves[i]) is TracedArray:
                results[position] = replay(path, leaves[i])


def _overlap(a: Array, b: Array) -> bool:
    if is_on_device(a) and is_on_device(b):  # the exact test sorts their addresses
        return bool(np.may_share_memory(a, b) and np.shares_memory(a, b))
    if type(a) is TracedArray and type(b) is TracedArray:
        return root_of(a) is root_of(b) and bool(np.shares_memory(a, b))
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.shares_memory(a, b)


def _containers(item: object) -> Iterator[tuple[object, tuple[object, ...], object]]:
    """Those of a tree that can change, each with its children and its static data."""
    pending = [item]
    while pending:
        if (kind := KINDS[type(item := pending.pop())]) is not None:
            children, static = kind.split(item)
            pending += children
            if not isinstance(item, tuple | None):
                yield item, tuple(children), static


class Copies:
    """A function's `arguments`, from leaves that are its own `inputs`."""

    def __init__(self, function: str, arguments: Sequence[object], inputs: Sequence[object]) -> None:
        self._function = function
        self._containers = list(_containers(tuple(arguments)))
        self._arrays = {i: (x, x.shape) for i, x in enumerate(inputs) if type(x) is TracedArray}

    def effects(self, output: object, results: Sequence[object]) -> Effects:
        """Once the function has returned `output`, whose leaves are `results`."""
        self._refuse_lost_items(output, results)
        roots = {id(root_of(y)) for y in results if type(y) is TracedArray}
        written = [i for i, (x, _) in self._arrays.items() if is_written(x)]
        back = [i for i in written if id(root_of(self._arrays[i][0])) not in roots]
        if any(x.shape != shape and id(root_of(x)) not in roots for x, shape in self._arrays.values()):
            raise lost_error(self._function, "changes the shape of an argument")
        shown = {id(x): i for i, (x, shape) in self._arrays.items() if shape and i not in written}
        views = {
            position: (shown[id(root_of(y))], path)
            for position, y in enumerate(results)
            if type(y) is TracedArray and id(root_of(y)) in shown and (path := path_to(y)) is not None
        }
        return Effects(self._function, tuple(written), tuple(back), views)

    def _refuse_lost_items(self, output: object, results: Sequence[object]) -> None:
        for container, before, static in self._containers:
            children, now = KINDS[type(container)].split(container)  # type: ignore[union-attr]
            old = set(map(id, before))
            if list(map(id, children)) == list(map(id, before)) and same_static(static, now):
                continue
            returned = {*map(id, results), *[id(found[0]) for found in _containers(output)]}
            new = tree.leaves([child for child in children if id(child) not in old])
            if id(container) not in returned and not (new and returned.issuperset(map(id, new))):
                raise lost_error(self._function, f"changes a {type(container).__name__} among its arguments")


def lost_error(function: str, change: str) -> FunctransValueError:
    return FunctransValueError(
        f"`{function}` {change} and does not return it. It works on a copy, so the change would be lost.\n"
        "Return the new value, or copy the argument first."
    )
