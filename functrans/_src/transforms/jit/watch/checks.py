"""Conditions that hold while a captured value is unchanged, and one flat function that tests them all."""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from functrans._src.core.constants import SMALL_BYTES
from functrans._src.transforms.jit.signature import static_key
from functrans._src.usercode import define

MISSING: Any = object()
ATOMS = (type(None), bool, int, float, complex, str, bytes, range, np.number, np.bool_)

_SAMPLES = 128
_RARE_SAMPLES = 32
_SEARCHED = 2**20
_GOLDEN = 0.6180339887498949


def _same(value: Any, old: Any) -> bool:
    return type(value) is type(old) and static_key(value) == static_key(old)


def cell_contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


_HELPERS = {"same": _same, "contents": cell_contents, "is_": operator.is_, "MISSING": MISSING}


@functools.cache
def _function_of(template: str, count: int) -> Callable[..., Any]:
    names = [f"v{i}" for i in range(count)]
    return eval(f"lambda {', '.join(names)}: {template.format(*names)}", dict(_HELPERS))  # type: ignore[no-any-return]


class Check(NamedTuple):
    """An expression over objects. The template is always ours: the user's names and keys are operands."""

    place: Hashable  # the same for the same attribute, item or array, whatever it holds
    label: str
    template: str
    operands: tuple[Any, ...]

    def holds(self) -> bool:
        try:
            return bool(_function_of(self.template, len(self.operands))(*self.operands))
        except Exception:  # what was there is gone, or can no longer be compared
            return False


def binding(reader: str, owner: Any, key: Any, value: Any, label: str) -> Check:
    """That `reader`, an expression of the owner {0} and the key {1}, still gives `value` or an equal number."""
    template = f"{reader} is {{2}}"
    if isinstance(value, ATOMS) and value is not None and not isinstance(value, bool):
        template = f"({template} or same({reader}, {{2}}))"
    return Check((id(owner), reader, key), label, template, (owner, key, value))


def members(container: Any, label: str) -> Check:
    """That a container has the same keys, in the same order, or the same length."""
    place = (id(container), "members")
    if isinstance(container, set):
        return Check(place, label, "{0} == {1}", (container, set(container)))
    if isinstance(container, dict):
        return Check(place, label, "[*{0}] == {1}", (container, list(container)))
    return Check(place, label, "len({0}) == {1}", (container, len(container)))


def all_items(items: Any, owner: Any, label: str) -> Check:
    """That none of many items, which `items` shows live, has been replaced."""
    old = list(items)
    if all(type(item) is str or (type(item) in (int, float) and item % 1) for item in old):
        # Equality is ten times as fast, and for these it cannot take 1 for 1.0, or 0.0 for -0.0.
        template = "{0} == {1}" if type(items) is list else "[*{0}] == {1}"
    else:
        template = "all(map(is_, {0}, {1}))"
    return Check((id(owner), "items"), label, template, (items, old))


def _sample_positions(array: NDArray[Any]) -> NDArray[np.intp]:
    """Flat positions: the ends, an even spread with no period, and some of a sparse array's nonzero entries."""
    spread = (np.arange(_SAMPLES) * _GOLDEN % 1 * array.size).astype(np.intp)
    parts = [spread, np.array([array.size - 1])]
    if array.dtype.kind in "biufc" and np.count_nonzero(array.flat[spread]) < _SAMPLES // 2:
        rare = np.flatnonzero(array.flat[:_SEARCHED])
        parts.append(rare[:: len(rare) // _RARE_SAMPLES + 1])
    return np.sort(np.concatenate(parts))


def array_contents(array: NDArray[Any], label: str) -> Check:
    """That an array has the same shape and bits: all of them if it is small, and otherwise a sample."""
    place, plain = (id(array), "contents"), np.asarray(array)
    if plain.nbytes <= SMALL_BYTES:
        template = "{0}.shape == {1} and {2}.tobytes() == {3}"
        return Check(place, label, template, (array, array.shape, plain, plain.tobytes()))
    if plain.flags.forc:
        plain = plain.ravel("K")
    positions = _sample_positions(plain)
    index = positions if plain.ndim == 1 else np.unravel_index(positions, plain.shape)
    template = "{0}.shape == {1} and {2}[{3}].tobytes() == {4}"
    return Check(place, label, template, (array, array.shape, plain, index, plain[index].tobytes()))


def all_hold(checks: Sequence[Check]) -> Callable[[], bool]:
    """One function with every check written out, since a call for each would cost more than the check."""
    namespace = dict(_HELPERS)
    terms = []
    for check in checks:
        names = [f"v{len(namespace) + i}" for i in range(len(check.operands))]
        namespace.update(zip(names, check.operands, strict=True))
        terms.append(check.template.format(*names))
    source = (
        f"def unchanged():\n    try:\n        return {' and '.join(terms) or True}\n"
        "    except Exception:\n        return False\n"
    )
    return define("unchanged", source, namespace)
