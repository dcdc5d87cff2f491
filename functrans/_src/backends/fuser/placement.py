"""Choosing which values get a buffer. Every other value is computed where it is used, inside a kernel."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from functrans._src import primitives as ops
from functrans._src.backends.fuser.lowering import TINY, copy_equation, overwritten, strategy_of
from functrans._src.backends.fuser.target import Strategy, Target
from functrans._src.ir import Atom, Equation, Literal, Program, Role, Shape, Var
from functrans._src.ir.types import contiguous_strides, reshaped_strides
from functrans._src.primitives.indexing.slicing import ENTRY, axes_of
from functrans._src.primitives.reduction import Reduction
from functrans._src.primitives.shape import broadcast_p, reshape_p, transpose_p
from functrans._src.primitives.signal.windowing import windows

# Beyond these, an expression is stored, so that a kernel stays small and is built without deep recursion.
_MAX_COST = 600
_MAX_DEPTH = 40


class Strided(NamedTuple):
    """A view, as a place in the C-order array `base`. The numbers count entries."""

    base: Atom
    offset: int
    strides: Shape

    @staticmethod
    def whole(atom: Atom) -> "Strided":
        return Strided(atom, 0, contiguous_strides(atom.type.shape))


def split_axes(old: Shape, new: Shape) -> list[list[int]] | None:
    """For each old axis, the new axes that it is split into; or None if the reshape merges any."""
    groups, remaining = [], iter(axis for axis, size in enumerate(new) if size != 1)
    for size in old:
        group, product = [], 1
        while product < size:
            group.append(next(remaining))
            product *= new[group[-1]]
        if product != size:
            return None
        groups.append(group)
    return groups


def _view_of(source: Strided, equation: Equation) -> Strided | None:
    primitive, (x, *starts), (y,), params = equation
    base, offset, strides = source
    if primitive is transpose_p:
        return Strided(base, offset, tuple(strides[axis] for axis in params["order"]))
    if primitive is broadcast_p:
        own = [0 if size == 1 else stride for size, stride in zip(x.type.shape, strides, strict=True)]
        return Strided(base, offset, (*[0] * (y.type.ndim - len(own)), *own))
    if primitive is windows:
        return Strided(base, offset, (*strides, strides[params["axis"]]))
    if primitive is reshape_p:
        found = reshaped_strides(x.type.shape, strides, y.type.shape)
        return None if found is None else Strided(base, offset, found)
    kept = []
    for (axis, start), stride in zip(axes_of(params["window"], starts), strides, strict=True):
        offset += 0 if axis is None else int(start.value) * stride
        kept += [stride] if axis is None else [] if axis == ENTRY else [stride * axis[1]]
    return Strided(base, offset, tuple(kept))


class Placement:
    def __init__(self, program: Program, target: Target, donated: Sequence[Var]) -> None:
        self.target = target
        self.work: list[tuple[Equation, Strategy]] = []
        self.makers: dict[Atom, Equation] = {}
        self.stored: set[Atom] = set(program.inputs)
        self._views: dict[Atom, Strided] = {}
        self._inputs = frozenset(program.inputs).difference(donated)  # those that must not be written to
        for equation in program.equations:
            self._add(equation)
        # The buffers that are returned, each with the entries of one output in C order.
        self.outputs = self._place_outputs(program)
        self._keep_updates_in_place()
        self._store_costly_values()

    def view(self, atom: Atom) -> Strided:
        """Where `atom` lies, provided that the base is stored."""
        return Strided.whole(atom) if atom in self.stored else self.source(atom)

    def source(self, atom: Atom) -> Strided:
        """What a view shows, even if it gets a buffer of its own."""
        return self._views.get(atom) or Strided.whole(atom)

    def has_buffer(self, atom: Atom) -> bool:
        return atom in self.stored or isinstance(atom, Literal)

    def _store_base(self, atom: Atom) -> None:
        if isinstance(base := self.view(atom).base, Var):
            self.stored.add(base)

    def _add(self, equation: Equation) -> None:
        """Store what this equation must find in memory or leave there, and what it would compute many times."""
        primitive, inputs, outputs, _ = equation
        strategy = strategy_of(equation, self.target)
        self.work.append((equation, strategy))
        self.makers.update(dict.fromkeys(outputs, equation))
        if strategy is Strategy.VIEW:
            x, y = inputs[0], outputs[0]
            if (view := _view_of(self.view(x), equation)) is None:
                self.stored.add(x)
                view = _view_of(Strided.whole(x), equation)
            assert view is not None
            self._views[y] = view
            merges = primitive is reshape_p and split_axes(x.type.shape, y.type.shape) is None
            if merges or primitive is windows or y.type.size > x.type.size:
                self._store_base(y)
            return
        if strategy is not Strategy.MAP or primitive is ops.copy or outputs[0].type.size <= TINY:
            self.stored.update(outputs)
        for position, x in enumerate(inputs):
            if strategy is Strategy.CONTROL or (
                strategy is Strategy.LIBRARY
                and not self.target.accepts_strides(equation, position, self.view(x).strides)
            ):
                self.stored.add(x)
            is_indexed = primitive.role is Role.READ and (position == 0 or x.type.size < outputs[0].type.size)
            is_repeated = isinstance(primitive, ops.Elementwise) and x.type.size < outputs[0].type.size
            if strategy in (Strategy.LIBRARY, Strategy.NUMPY) or is_indexed or is_repeated:
                self._store_base(x)

    def _place_outputs(self, program: Program) -> list[Atom]:
        taken: dict[Atom, None] = {}
        for atom in program.outputs:
            base, _, strides = self.view(atom)
            pairs = zip(atom.type.shape, strides, contiguous_strides(atom.type.shape), strict=True)
            is_whole = base.type.size == atom.type.size and all(
                size == 1 or own == dense for size, own, dense in pairs
            )
            if not is_whole or isinstance(base, Literal) or base in self._inputs or base in taken:
                self._add(copy := copy_equation(atom))
                base = copy.outputs[0]
            self.stored.add(base)
            taken[base] = None
        return list(taken)

    def _keep_updates_in_place(self) -> None:
        """Read parts of an array before it is updated: a later read would force the update to copy it."""
        updated = {self.makers[e.inputs[i]].inputs[0] for e, how in self.work for i in overwritten(e, how)}
        for (primitive, inputs, outputs, _), strategy in self.work:
            if primitive.role is Role.READ and strategy in (Strategy.VIEW, Strategy.MAP):
                base = self.view(inputs[0]).base
                if base in updated and base not in self._inputs and outputs[0].type.size < base.type.size:
                    self.stored.add(outputs[0])

    def _store_costly_values(self) -> None:
        """Store what is used more than once, unless computing it again costs less than memory does."""
        uses, limits = self._count_uses(), self.target.worth_repeating
        consumers = self._consumers()
        costs: dict[Atom, tuple[int, int, frozenset[Atom]]] = {}  # cost, depth, large arrays read

        for equation, strategy in self.work:
            if strategy not in (Strategy.VIEW, Strategy.MAP) or equation.outputs[0] in self.stored:
                continue
            y = equation.outputs[0]
            parts = [costs.get(x, (0, 0, frozenset([x]))) for x in dict.fromkeys(equation.inputs)]
            is_reduced = isinstance(equation.primitive, Reduction)
            repeats = equation.inputs[0].type.size // y.type.size if is_reduced else 1
            own = 0 if strategy is Strategy.VIEW else self.target.cost(equation)
            cost = repeats * (own + sum(part[0] for part in parts))
            depth = 1 + max(part[1] for part in parts)
            arrays = frozenset(x for part in parts for x in part[2] if 2 * x.type.size > y.type.size)
            # A single kernel reads those arrays once, however often it computes from them.
            passes = 1 if len(consumers[y]) == 1 and y.type.nbytes > self.target.cache_bytes else len(arrays)
            is_cheap = cost <= limits[min(passes, len(limits) - 1)]
            is_shared = strategy is Strategy.MAP and uses[y] > 1
            if cost > _MAX_COST or depth > _MAX_DEPTH or (is_shared and not is_cheap):
                self.stored.add(y)
            else:
                costs[y] = (cost, depth, arrays)

    def _consumers(self) -> dict[Atom, list[Equation]]:
        """For each value, up to two of the equations with stored results that it goes into."""
        found: dict[Atom, list[Equation]] = defaultdict(list)
        for equation, _ in reversed(self.work):
            is_stored = not equation.outputs or equation.outputs[0] in self.stored
            own = [equation] if is_stored else found[equation.outputs[0]]
            for x in equation.inputs:
                found[x] = list({id(e): e for e in found[x] + own}.values())[:2]
        return found

    def _count_uses(self) -> Counter[Atom]:
        """By how many equations each value is read, directly or through views."""
        uses: Counter[Atom] = Counter()
        for equation, strategy in reversed(self.work):
            is_passed_on = strategy is Strategy.VIEW and equation.outputs[0] not in self.stored
            for x in dict.fromkeys(equation.inputs):
                uses[x] += uses[equation.outputs[0]] if is_passed_on else 1
        return uses
