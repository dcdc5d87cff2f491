"""Finding the reads that must come before an update, if the update is to be made in place."""

from collections.abc import Iterable

from functrans._src.ir import Atom, Equation


def reads_before_updates(equations: Iterable[Equation]) -> dict[Atom, list[Atom]]:
    """By the result of each update: the entries that were read from the old array, directly or through a view."""
    found: dict[Atom, list[Atom]] = {}
    bases: dict[Atom, Atom] = {}
    waiting: dict[Atom, list[Atom]] = {}
    for primitive, inputs, outputs, _ in equations:
        if primitive.name in ("reshape", "transpose"):
            bases[outputs[0]] = bases.get(inputs[0], inputs[0])
        elif primitive.name in ("slice", "gather"):
            waiting.setdefault(bases.get(inputs[0], inputs[0]), []).append(outputs[0])
        elif primitive.in_place is not None:
            found[outputs[0]] = waiting.pop(bases.get(inputs[0], inputs[0]), [])
    return found
