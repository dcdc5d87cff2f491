"""Choosing which values get a buffer. Every other value is computed where it is used, inside a kernel."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from functrans._src.backends.cpu.instructions import has_instruction
from functrans._src.backends.cpu.products import is_tiled
from functrans._src.backends.fuser.lowering import TINY, Kind, copy_equation, kind_of, overwritten
from functrans._src.ir import Atom, Equation, Literal, Program, Shape, Var
from functrans._src.ir.types import contiguous_strides, reshaped_strides
from functrans._src.primitives import Elementwise
from functrans._src.primitives.indexing.slicing import ENTRY, axes_of

# Costs are in simple instructions for each entry.
_EXPENSIVE = 12
_MAX_COST = 600
_MAX_DEPTH = 40
# The cost that is less than that of storing and loading a value, by the number of large arrays that it reads.
_WORTH_REPEATING = (11, 11, 2, 0)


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
    if primitive.name == "transpose":
        return Strided(base, offset, tuple(strides[axis] for axis in params["order"]))
    if primitive.name == "broadcast":
        own = [0 if size == 1 else stride for size, stride in zip(x.type.shape, strides, strict=True)]
        return Strided(base, offset, (*[0] * (y.type.ndim - len(own)), *own))
    if primitive.name == "windows":
        return Strided(base, offset, (*strides, strides[params["axis"]]))
    if primitive.name == "reshape":
        found = reshaped_strides(x.type.shape, strides, y.type.shape)
        return None if found is None else Strided(base, offset, found)
    kept = []
    for (axis, start), stride in zip(axes_of(params["window"], starts), strides, strict=True):
        offset += 0 if axis is None else int(start.value) * stride
        kept += [stride] if axis is None else [] if axis == ENTRY else [stride * axis[1]]
    return Strided(base, offset, tuple(kept))


def suits_blas(view: Strided, shape: Shape) -> bool:
    (rows, columns), (row_stride, column_stride) = shape[-2:], view.strides[-2:]
    if 1 in (rows, columns):
        return (column_stride if rows == 1 else row_stride) > 0
    return (column_stride == 1 and row_stride >= columns) or (row_stride == 1 and column_stride >= rows)


class Placement:
    def __init__(self, program: Program, donated: Sequence[Var] = ()) -> None:
        self.equations = list(program.equations)
        self.kinds = [kind_of(equation) for equation in self.equations]
        self.makers: dict[Atom, Equation] = {v: e for e in self.equations for v in e.outputs}
        self.stored: set[Atom] = set(program.inputs)
        self._views: dict[Atom, Strided] = {}
        self._inputs = frozenset(program.inputs).difference(donated)  # those that must not be written to
        for equation, kind in zip(self.equations, self.kinds, strict=True):
            self._meet_needs(equation, kind)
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

    def _meet_needs(self, equation: Equation, kind: Kind) -> None:
        """Store what this equation must find in memory or leave there, and what it would compute many times."""
        primitive, inputs, outputs, _ = equation
        if kind is Kind.VIEW:
            x, y = inputs[0], outputs[0]
            if (view := _view_of(self.view(x), equation)) is None:
                self.stored.add(x)
                view = _view_of(Strided.whole(x), equation)
            assert view is not None
            self._views[y] = view
            merges = primitive.name == "reshape" and split_axes(x.type.shape, y.type.shape) is None
            if merges or primitive.name == "windows" or y.type.size > x.type.size:
                self._store_base(y)
            return
        if kind is not Kind.MAP or primitive.name == "copy" or outputs[0].type.size <= TINY:
            self.stored.update(outputs)
        for position, x in enumerate(inputs):
            if kind is Kind.CONTROL or (kind is Kind.MATRIX and not self._suits_library(equation, position)):
                self.stored.add(x)
            is_indexed = primitive.name in ("gather", "slice") and (
                position == 0 or x.type.size < outputs[0].type.size
            )
            is_repeated = isinstance(primitive, Elementwise) and x.type.size < outputs[0].type.size
            if kind in (Kind.MATRIX, Kind.NUMPY) or is_indexed or is_repeated:
                self._store_base(x)

    def _suits_library(self, equation: Equation, position: int) -> bool:
        x = equation.inputs[position]
        if equation.primitive.name != "contract":
            return True
        if is_tiled(equation.inputs[1].type):
            return position == 0 or self.view(x).strides[-1] == 1
        return suits_blas(self.view(x), x.type.shape)

    def _place_outputs(self, program: Program) -> list[Atom]:
        taken: dict[Atom, None] = {}
        for atom in program.outputs:
            base, _, strides = self.view(atom)
            pairs = zip(atom.type.shape, strides, contiguous_strides(atom.type.shape), strict=True)
            is_whole = base.type.size == atom.type.size and all(
                size == 1 or own == dense for size, own, dense in pairs
            )
            if not is_whole or isinstance(base, Literal) or base in self._inputs or base in taken:
                self.equations.append(copy_equation(atom))
                self.kinds.append(kind_of(self.equations[-1]))
                base = self.equations[-1].outputs[0]
                self.makers[base] = self.equations[-1]
                self._meet_needs(self.equations[-1], self.kinds[-1])
            self.stored.add(base)
            taken[base] = None
        return list(taken)

    def _keep_updates_in_place(self) -> None:
        """Read parts of an array before it is updated: a later read would force the update to copy it."""
        pairs = list(zip(self.equations, self.kinds, strict=True))
        updated = {self.makers[e.inputs[i]].inputs[0] for e in self.equations for i in overwritten(e)}
        for (primitive, inputs, outputs, _), kind in pairs:
            if kind in (Kind.VIEW, Kind.MAP) and primitive.name in ("slice", "gather"):
                base = self.view(inputs[0]).base
                if base in updated and base not in self._inputs and outputs[0].type.size < base.type.size:
                    self.stored.add(outputs[0])

    def _store_costly_values(self) -> None:
        """Store what is used more than once, unless computing it again costs less than memory does."""
        uses = self._count_uses()
        costs: dict[Atom, tuple[int, int, frozenset[Atom]]] = {}  # cost, depth, large arrays read

        for equation, kind in zip(self.equations, self.kinds, strict=True):
            if kind not in (Kind.VIEW, Kind.MAP) or equation.outputs[0] in self.stored:
                continue
            y = equation.outputs[0]
            parts = [costs.get(x, (0, 0, frozenset([x]))) for x in dict.fromkeys(equation.inputs)]
            repeats = equation.inputs[0].type.size // y.type.size if "keepdims" in equation.params else 1
            cost = repeats * (_cost(equation, kind) + sum(part[0] for part in parts))
            depth = 1 + max(part[1] for part in parts)
            arrays = frozenset(x for part in parts for x in part[2] if 2 * x.type.size > y.type.size)
            is_cheap = cost <= _WORTH_REPEATING[min(len(arrays), 3)]
            if cost > _MAX_COST or depth > _MAX_DEPTH or (kind is Kind.MAP and uses[y] > 1 and not is_cheap):
                self.stored.add(y)
            else:
                costs[y] = (cost, depth, arrays)

    def _count_uses(self) -> Counter[Atom]:
        """By how many equations each value is read, directly or through views."""
        uses: Counter[Atom] = Counter()
        for equation, kind in zip(reversed(self.equations), reversed(self.kinds), strict=True):
            is_passed_on = kind is Kind.VIEW and equation.outputs[0] not in self.stored
            for x in dict.fromkeys(equation.inputs):
                uses[x] += uses[equation.outputs[0]] if is_passed_on else 1
        return uses


def _cost(equation: Equation, kind: Kind) -> int:
    name = equation.primitive.name
    if not isinstance(equation.primitive, Elementwise):
        return 0 if kind is Kind.VIEW else _EXPENSIVE if name == "gather" else 1
    is_simple = name not in ("divide", "sqrt") and has_instruction(name, equation.inputs[-1].type.dtype)
    return 1 if is_simple else _EXPENSIVE
