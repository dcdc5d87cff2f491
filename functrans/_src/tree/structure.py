"""Taking trees apart, matching them against each other, and rebuilding them."""

import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from functrans._src.tree.kinds import KINDS, MAX_DEPTH as MAX_DEPTH, Kind
from functrans.errors import FunctransValueError

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 200
_BRIEF.maxtuple = _BRIEF.maxlist = _BRIEF.maxdict = 20

# A container's class, static data and number of children; None stands for a leaf.
Node: TypeAlias = tuple[type, Any, int] | None


class Structure(NamedTuple):
    """A tree without its leaves, as `flatten` gives it. `size` is the number of leaves."""

    nodes: tuple[Node, ...]  # parents first
    size: int  # the number of leaves

    def __repr__(self) -> str:
        return f"Structure({', '.join(paths(self, 'tree'))})"


def _kind(cls: type) -> Kind:
    kind = KINDS[cls]
    assert kind is not None
    return kind


def _collect(tree: Any, found: list[Any], nodes: list[Node], depth: int) -> None:
    kind = KINDS[type(tree)]
    if kind is None:
        found.append(tree)
        nodes.append(None)
        return
    if depth >= MAX_DEPTH:
        raise FunctransValueError(
            f"This tree contains itself, or is nested more than {MAX_DEPTH} levels deep.\n"
            "Remove the cycle, or keep the items in one flat list or dict."
        )
    children, static = kind.split(tree)
    nodes.append((type(tree), static, len(children)))
    for child in children:
        _collect(child, found, nodes, depth + 1)


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves of `tree`, and the structure that `unflatten` needs to rebuild it."""
    found: list[Any] = []
    nodes: list[Node] = []
    _collect(tree, found, nodes, -2 if type(tree) is tuple else 0)  # `(args, kwargs)` takes two levels
    return found, Structure(tuple(nodes), len(found))


def leaves(tree: Any) -> list[Any]:
    """The leaves of `tree`, in order."""
    return flatten(tree)[0]


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The tree with this structure and these leaves."""
    pending = list(leaves)
    if len(pending) != structure.size:
        raise FunctransValueError(
            f"This structure has {structure.size} leaves, but {len(pending)} were given."
        )
    built: list[Any] = []
    for node in reversed(structure.nodes):
        if node is None:
            built.append(pending.pop())
        else:
            cls, static, count = node
            children = built[: -count - 1 : -1]
            del built[len(built) - count :]
            built.append(_kind(cls).build(static, children))
    return built[0]


def map(f: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """The tree of `f(leaf, *matching leaves of rest)`."""
    first, structure = flatten(tree)
    others = [match(structure, other, f"tree {i}", "tree 1") for i, other in enumerate(rest, 2)]
    return unflatten(structure, [f(*row) for row in zip(first, *others, strict=True)])


def paths(structure: Structure, root: str) -> list[str]:
    """How each leaf is reached, such as `params["w"][0]`."""
    found, pending = [], [root]
    for node in structure.nodes:
        path = pending.pop()
        if node is None:
            found.append(path)
        else:
            cls, static, count = node
            pending += [path + _kind(cls).label(static, i) for i in reversed(range(count))]
    return found


def same_static(a: Any, b: Any) -> bool:
    """Equality of static data, which may hold arrays."""
    try:
        # A container wraps its static data in up to three tuples.
        return a is b or _same(a, b, MAX_DEPTH + 3)
    except RecursionError:  # also from the `==` of a class
        raise FunctransValueError(
            f"The static data of this tree contains itself, or is nested more than {MAX_DEPTH} levels deep.\n"
            "Remove the cycle, or keep the items in one flat list or dict."
        ) from None


def _same(a: object, b: object, levels: int) -> bool:
    if a is b:
        return True
    if levels < 0:
        raise RecursionError
    if isinstance(a, tuple | list) and isinstance(b, tuple | list) and type(a) is type(b):
        return len(a) == len(b) and all(_same(x, y, levels - 1) for x, y in zip(a, b, strict=True))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key], levels - 1) for key in a)
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.array_equal(np.asarray(a), np.asarray(b))
    return bool(a == b)


def _describe(cls: type, count: int) -> str:
    return "None" if cls is type(None) else f"a {cls.__name__} of length {count}"


def _children(node: tuple[type, Any, int], tree: Any) -> Sequence[Any] | str:
    """The children of `tree` in the order of `node`, or a phrase that says how the two differ."""
    cls, static, count = node
    kind, own = _kind(cls), KINDS[type(tree)]
    if type(tree) is not cls and type(tree).__name__ == cls.__name__ and not (own and own.keys and kind.keys):
        return (
            f"is of another class named {cls.__name__} than the one expected. If the class was defined again, as by "
            "running a cell again or reloading a module, make the older object anew"
        )
    if own is None:
        return f"is a single {type(tree).__name__} where {_describe(cls, count)} is expected"
    children, own_static = own.split(tree)
    if kind.keys and own.keys:
        keys, by_key = kind.keys(static), dict(zip(own.keys(own_static), children, strict=True))
        if by_key.keys() != set(keys):
            return f"has the keys {list(by_key)} where {list(keys)} are expected"
        return [by_key[key] for key in keys]
    if type(tree) is not cls or len(children) != count:
        return f"is {_describe(type(tree), len(children))} where {_describe(cls, count)} is expected"
    if not same_static(static, own_static):
        return f"has the static data {_BRIEF.repr(own_static)} where {_BRIEF.repr(static)} is expected"
    return children


def _leaves_below(node: Node, following: Iterator[Node]) -> int:
    """Count the leaves under `node`, consuming its descendants."""
    count, open_slots = int(node is None), 0 if node is None else node[2]
    while open_slots:
        node = next(following)
        count += node is None
        open_slots += -1 if node is None else node[2] - 1
    return count


def match(
    structure: Structure, tree: Any, name: str, like: str, stands_for_all: Callable[[Any], bool] | None = None
) -> list[Any]:
    """The leaves of `tree` in the order of `structure`. `name` and `like` are the two sides in an error.

    An item for which `stands_for_all` is true is repeated for every leaf of the subtree in its place.
    """
    found: list[Any] = []
    pending = [(tree, name)]
    nodes = iter(structure.nodes)
    for node in nodes:
        item, path = pending.pop()
        if stands_for_all is not None and stands_for_all(item):
            found += [item] * _leaves_below(node, nodes)
            continue
        if node is None and KINDS[type(item)] is None:
            found.append(item)
            continue
        if node is None:
            count = len(_kind(type(item)).split(item)[0])
            children: Sequence[Any] | str = f"is {_describe(type(item), count)} where one leaf is expected"
        else:
            children = _children(node, item)
        if node is None or isinstance(children, str):
            raise FunctransValueError(f"{path} {children}.\nGive {name} the same structure as {like}.")
        label = _kind(node[0]).label
        pending += [(children[i], path + label(node[1], i)) for i in reversed(range(node[2]))]
    return found
