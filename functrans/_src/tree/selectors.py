"""Dotted paths, and selectors that pick leaves by them."""

import fnmatch
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from functrans._src.tree.kinds import KINDS, Kind, printable
from functrans._src.tree.structure import flatten, match, unflatten
from functrans._src.tree.subclasses import refuse_masked
from functrans.errors import FunctransTypeError, FunctransValueError

# A tree of bools, a glob on the dotted path, a list of globs, or a function of (path, leaf).
Selector: TypeAlias = Any
# For one leaf: whether it is picked, or which of its entries are.
Flag: TypeAlias = NDArray[np.bool_]

_MOST_PATHS = 40


def _names(kind: Kind, static: Any, count: int) -> list[str]:
    return (
        list(map(str, kind.keys(static)))
        if kind.keys
        else [kind.label(static, i).strip(".[]") for i in range(count)]
    )


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def dotted_paths(tree: Any, root: str = "") -> list[str]:
    """How each leaf is reached, such as `layers.0.weight`."""
    found, pending = [], [root]
    for node in flatten(tree)[1].nodes:
        path = pending.pop()
        if node is None:
            found.append(path)
        elif kind := KINDS[node[0]]:
            pending += [_joined(path, name) for name in reversed(_names(kind, *node[1:]))]
    return found


def map_with_path(f: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """The tree of `f(path, leaf, *matching leaves of rest)`, where a path is dotted, as in `"layers.0.weight"`."""
    leaves, structure = flatten(tree)
    others = [match(structure, other, f"tree {i}", "tree 1") for i, other in enumerate(rest, 2)]
    return unflatten(structure, itertools.starmap(f, zip(dotted_paths(tree), leaves, *others, strict=True)))


def _by_tree(selector: Any, tree: Any, path: str) -> list[Flag]:
    kind, own = KINDS[type(tree)], KINDS[type(selector)]
    if isinstance(selector, bool | np.bool_ | None):
        return [np.asarray(bool(selector))] * flatten(tree)[1].size
    if kind is None or own is None:
        refuse_masked(selector, "the selector")
        flag = np.asarray(selector)
        if kind is None and flag.dtype == bool and flag.shape in ((), np.shape(tree)):
            return [flag]
        raise FunctransTypeError(
            f"The selector has {flag.dtype}{list(flag.shape)} for `{path or 'the whole tree'}`.\n"
            "Give True or False, or for one leaf an array of bools of its shape."
        )
    (children, static), (parts, own_static) = kind.split(tree), own.split(selector)
    names, given = (
        _names(kind, static, len(children)),
        dict(zip(_names(own, own_static, len(parts)), parts, strict=True)),
    )
    if given.keys() - set(names) or (own.keys is None and len(parts) != len(names)):
        raise FunctransValueError(
            f"The selector has {list(given)} where `{path or 'the tree'}` has {names}.\nUse those keys, or a glob."
        )
    pairs = zip(names, children, strict=True)
    return [flag for name, child in pairs for flag in _by_tree(given.get(name), child, _joined(path, name))]


def select(selector: Selector, tree: Any) -> list[Flag]:
    """A flag for each leaf. It raises if none is picked."""
    paths, globs = dotted_paths(tree), [selector] if isinstance(selector, str) else selector
    if isinstance(globs, Sequence) and all(isinstance(glob, str) for glob in globs):
        flags = [np.asarray(any(fnmatch.fnmatchcase(path, glob) for glob in globs)) for path in paths]
    elif callable(selector) and KINDS[type(selector)] is None:
        flags = [np.asarray(bool(selector(*pair))) for pair in zip(paths, flatten(tree)[0], strict=True)]
    else:
        flags = _by_tree(selector, tree, "")
    if not any(flag.any() for flag in flags):
        listed = printable(", ".join(paths[:_MOST_PATHS])) + ", ..." * (len(paths) > _MOST_PATHS)
        raise FunctransValueError(f"The selector picks no parameter.\nThe paths are: {listed}")
    return flags
