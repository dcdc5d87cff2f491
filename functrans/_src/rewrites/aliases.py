"""Which values of a Program share a buffer. Whatever updates a buffer in place asks here first.

The invariant: a buffer is overwritten only if the Program made it or was given it with `donate`, and only once
no value that may show it is needed any more. Every other value is immutable.
"""

from collections import Counter
from collections.abc import Iterable

from functrans._src import primitives as ops
from functrans._src.core import derived
from functrans._src.ir import Atom, Equation, Program, Role, Var


class Aliases:
    """One pass over some equations, by what their primitives declare: `view`, `role`, `overwrites` and `shares`."""

    def __init__(self, equations: Iterable[Equation]) -> None:
        # By the result of each update in place: the value that the first of a run of such updates changed.
        self.origins: dict[Atom, Atom] = {}
        # By the result of each write: what was read from the old array, and so must be computed before it.
        self.reads: dict[Atom, list[Atom]] = {}
        self._owners: dict[Atom, Atom] = {}  # of views
        # By the result of a loop, branch or call: the owners that it may show.
        self._passed: dict[Atom, list[Atom]] = {}
        # By owner: the position of the first equation that passed it on in that way.
        self._lent: dict[Atom, int] = {}
        self._writable: set[Atom] = set()
        wholes: dict[Atom, Atom] = {}
        waiting: dict[Atom, list[Atom]] = {}
        for position, (primitive, inputs, outputs, params) in enumerate(equations):
            shared = [self.owner(inputs[i]) for i in primitive.shares(len(inputs), params)]
            updated = primitive.overwrites(params)
            self.origins.update(
                {outputs[k]: self.origins.get(inputs[i], inputs[i]) for i, k in updated.items()}
            )
            if primitive.view:
                (self._owners[outputs[0]],) = shared
                if primitive is ops.donate or (primitive.role is Role.MOVE and inputs[0] in self._writable):
                    self._writable.add(outputs[0])
            elif primitive.multiple:
                self._writable.update(outputs[k] for k in updated.values())
                self._passed.update({y: shared for k, y in enumerate(outputs) if k not in updated.values()})
                self._lent.update({x: position for x in shared if x not in self._lent})
            else:
                self._writable.add(outputs[0])
            if primitive.role is Role.MOVE:
                wholes[outputs[0]] = wholes.get(inputs[0], inputs[0])
            elif primitive.role is Role.READ:
                waiting.setdefault(wholes.get(inputs[0], inputs[0]), []).append(outputs[0])
            elif primitive.role is Role.WRITE:
                self.reads[outputs[0]] = waiting.pop(wholes.get(inputs[0], inputs[0]), [])

    def owner(self, atom: Atom) -> Atom:
        """The value that `atom` is a view of, through any number of views, or else `atom` itself."""
        return self._owners.get(atom, atom)

    def is_writable(self, atom: Atom, position: int) -> bool:
        """Whether the equation at `position` may overwrite it, once all other views of its owner are dead."""
        return atom in self._writable and position <= self._lent.get(self.owner(atom), position)

    def holders(self, atoms: Iterable[Atom]) -> Counter[Atom]:
        """For each owner, how many of `atoms` may show its buffer."""
        counts: Counter[Atom] = Counter()
        for atom in atoms:
            seen, pending = set(), [self.owner(atom)]
            while pending:
                if (owner := pending.pop()) not in seen:
                    seen.add(owner)
                    pending += self._passed.get(owner, ())
            counts.update(seen)
        return counts


@derived
def donating(program: Program, positions: tuple[int, ...]) -> Program:
    """The Program that may overwrite these inputs."""
    inputs = [Var(v.type) if i in positions else v for i, v in enumerate(program.inputs)]
    donations = [Equation(ops.donate, [inputs[i]], [program.inputs[i]], {}) for i in positions]
    return Program(inputs, [*donations, *program.equations], program.outputs)
