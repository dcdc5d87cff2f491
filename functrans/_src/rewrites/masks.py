"""Lists with gaps. A Program has no symbolic zeros, so they are left out and a mask says where."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Mask: TypeAlias = tuple[bool, ...]


def present(items: Iterable[Any]) -> Mask:
    return tuple([item is not None for item in items])


def pick(items: Iterable[T], mask: Sequence[bool]) -> list[T]:
    return [item for item, flag in zip(items, mask, strict=True) if flag]


def omit(items: Iterable[T], mask: Sequence[bool]) -> list[T]:
    return [item for item, flag in zip(items, mask, strict=True) if not flag]


def spread(items: Iterable[T], mask: Sequence[bool]) -> list[T | None]:
    """The inverse of `pick`, with None in the gaps."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in mask]


def compact(items: Iterable[T | None]) -> list[T]:
    return [item for item in items if item is not None]
