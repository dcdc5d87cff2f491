"""Lists with gaps. A Program has no symbolic zeros, so they are left out and a mask says where."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias, TypeVar

T = TypeVar("T")
U = TypeVar("U")
Mark = TypeVar("Mark", bound=int)  # a flag or a Degree
Mask: TypeAlias = tuple[bool, ...]


def present(items: Iterable[object]) -> Mask:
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


def highest(*rows: Sequence[Mark]) -> tuple[Mark, ...]:
    """The highest mark in each place. For masks, whether any has the flag."""
    return tuple([max(marks) for marks in zip(*rows, strict=True)])


def unzip(pairs: Sequence[tuple[T, U]]) -> tuple[list[T], list[U]]:
    return [first for first, _ in pairs], [second for _, second in pairs]
