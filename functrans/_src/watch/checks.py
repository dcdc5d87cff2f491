"""Conditions that hold while something is exactly as it was, and one flat function that tests them all."""

import functools
import gc
import operator
import pickle
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from types import CellType
from typing import Any, NamedTuple

import numpy as np

from functrans._src.array.handle import TracedArray, has_escaped, read
from functrans._src.core import peek
from functrans._src.core.constants import same_bits, snapshot
from functrans._src.core.device import words
from functrans._src.ir import Concrete
from functrans._src.usercode import define
from functrans.errors import ConcretizationError

MISSING = object()
_NUMBERS = (int, float, complex, np.number, np.bool_)
# From this many checks of one form on, a loop over them is far quicker to compile than each written out.
_MANY = 64


def is_same(a: Any, b: Any) -> bool:
    """Whether plain data can stand for other plain data: 1, 1.0 and True differ, as do 0.0 and -0.0."""
    cls = type(a)
    if a is b or cls is not type(b):
        return a is b
    if cls in (str, bytes, int):
        return bool(a == b)
    if cls is np.ndarray or issubclass(cls, _NUMBERS):
        return same_bits(np.asarray(a), np.asarray(b))
    if cls in (tuple, list):
        return len(a) == len(b) and all(map(is_same, a, b))
    if cls is dict:
        return is_same([*a.items()], [*b.items()])
    if cls is not TracedArray:
        return False
    if has_escaped(a) or has_escaped(b):  # reading one raises, so all are alike
        return has_escaped(a) and has_escaped(b)
    try:
        return is_same(peek(read(a)), peek(read(b)))
    except ConcretizationError:
        return False


def contents(cell: CellType) -> object:
    return next(iter(gc.get_referents(cell)), MISSING)


_HELPERS = {
    "same": is_same,
    "contents": contents,
    "is_": operator.is_,
    "dumps": pickle.dumps,
    "MISSING": MISSING,
}


@functools.cache
def _function_of(template: str, count: int) -> Callable[..., bool]:
    names = [f"v{i}" for i in range(count)]
    source = f"def check({', '.join(names)}): return {template.format(*names)}"
    return define("check", source, dict(_HELPERS))


class Check(NamedTuple):
    """An expression over objects. The template is always ours: the user's names and keys are operands."""

    label: str
    template: str
    operands: tuple[object, ...]

    def holds(self) -> bool:
        try:
            return bool(_function_of(self.template, len(self.operands))(*self.operands))
        except Exception:  # what was there is gone, or can no longer be compared
            return False


@functools.cache
def _binding_template(reader: str) -> str:
    return f"({reader} is {{2}} or same({reader}, {{2}}))"


def binding(label: str, reader: str, owner: object, key: object, value: object) -> Check:
    """That `reader`, an expression of the owner {0} and the key {1}, still gives `value` or its equal."""
    return Check(label, _binding_template(reader), (owner, key, value))


def items(label: str, live: Collection[object]) -> Check:
    """That a container, or a view of a dict, has the same objects, or their equals, in the same order."""
    old = list(live)
    return Check(
        label, "(len({0}) == {1} and (all(map(is_, {0}, {2})) or same([*{0}], {2})))", (live, len(old), old)
    )


def bits(label: str, array: Concrete) -> Check:
    """That an array has the same type and entries. `startswith` is memcmp, and copies nothing."""
    plain = np.asarray(array)
    kept = snapshot(plain)
    dense = plain.T if plain.flags.fnc else plain
    live = "{4}" if dense.flags.c_contiguous and plain.dtype.kind in "biufc" else "{4}.tobytes()"
    template = f"{{0}}.shape == {{1}} and {{0}}.dtype is {{2}} and {{3}}.startswith({live})"
    return Check(label, template, (array, array.shape, array.dtype, kept.base, dense, kept))


def device_bits(label: str, array: Concrete) -> Check:
    """The same for a CuPy array, which is compared with a copy on the device."""
    template = "{0}.shape == {1} and {0}.dtype == {2} and bool(({3}({0}) == {4}).all())"
    return Check(label, template, (array, array.shape, array.dtype, words, words(array).copy()))


def pickled(label: str, obj: object) -> Check:
    """That an object gives the same account of itself. Raises if it gives none."""
    return Check(label, "dumps({0}) == {1}", (obj, pickle.dumps(obj)))


class Watch:
    """`unchanged()` is true while all the checks hold. `arrays` are those whose entries it compares."""

    def __init__(self, checks: Sequence[Check], arrays: Sequence[Concrete]) -> None:
        self._checks, self.arrays = checks, arrays
        self.unchanged: Callable[[], bool] = _all_hold(checks)

    def changed(self) -> str:
        """The name of something that has changed."""
        return next((check.label for check in self._checks if not check.holds()), "a captured value")

    def summary(self) -> dict[str, object]:
        """The numbers, strings and arrays that have a name to themselves, for another process to compare."""
        found: dict[str, set[object]] = defaultdict(set)
        for label, template, operands in self._checks:
            if "startswith" in template:
                found[f"{label}[...]"].add(zlib.crc32(np.asarray(operands[-1]).tobytes()))
            elif "same" in template and isinstance(operands[2], (str, *_NUMBERS)):
                found[label].add(repr(operands[2]))
            elif "is_" in template and isinstance(old := operands[2], list):
                found[f"{label}[:]"].add(repr([x for x in old if isinstance(x, _NUMBERS)]))
        return {label: values.pop() for label, values in found.items() if len(values) == 1}


def _all_hold(checks: Sequence[Check]) -> Callable[[], bool]:
    """One function with the checks written out, since a call for each would cost more than the check."""
    namespace, terms = dict(_HELPERS), []
    by_form: dict[tuple[str, int], list[tuple[object, ...]]] = defaultdict(list)
    for check in checks:
        by_form[check.template, len(check.operands)].append(check.operands)

    def name(operand: object) -> str:
        namespace[key := f"v{len(namespace)}"] = operand
        return key

    # Bindings come before the arrays, which take longer.
    for (template, count), rows in sorted(by_form.items(), key=lambda item: "startswith" in item[0][0]):
        if len(rows) < _MANY:
            terms += [template.format(*map(name, row)) for row in rows]
        else:
            names = [f"w{i}" for i in range(count)]
            terms.append(f"all({template.format(*names)} for {', '.join(names)}, in {name(rows)})")
    source = (
        f"def unchanged():\n    try:\n        return {' and '.join(terms) or True}\n"
        "    except Exception:\n        return False\n"
    )
    return define("unchanged", source, namespace)
