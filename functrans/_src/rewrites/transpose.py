"""The transpose of a linear Program, which turns forward mode into reverse mode."""

import dataclasses
from collections.abc import Sequence

from functrans._src import primitives as ops
from functrans._src.core import Linear, ProgramPrimitive, Tangent, Value, bind_all, derived
from functrans._src.ir import Atom, Equation, Literal, Program
from functrans._src.rewrites.aliases import Aliases
from functrans._src.rewrites.masks import Mask, compact, omit, pick, present
from functrans._src.rewrites.simplify import simplify
from functrans._src.staging import stage
from functrans.errors import FunctransTypeError


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Summing(ProgramPrimitive):
    """Its transpose rule takes `sums`: for each operand, None or a cotangent so far, to be included in its result.

    A body that reads a few entries of a large operand then costs only those few.
    """


class _Coefficients:
    """The values that do not depend on a linear input. Each is computed just before its first use.

    The exception is a read of an array that is then updated. It comes first, so that the update is in place.
    """

    def __init__(self, values: dict[Atom, Value], equations: Sequence[Equation]) -> None:
        self._values = values
        self._makers: dict[Atom, Equation] = {v: equation for equation in equations for v in equation.outputs}
        self._reads = Aliases(equations).reads

    def __getitem__(self, atom: Atom) -> Value:
        pending = [atom]
        while pending:
            if self._has(pending[-1]):
                pending.pop()
                continue
            primitive, inputs, outputs, params = self._makers[pending[-1]]
            if missing := [a for a in (*inputs, *self._reads.get(pending[-1], ())) if not self._has(a)]:
                pending += reversed(missing)
                continue
            results = bind_all(primitive, [self._read(a) for a in inputs], params)
            self._values.update(zip(outputs, results, strict=True))
        return self._read(atom)

    def _has(self, atom: Atom) -> bool:
        return isinstance(atom, Literal) or atom in self._values

    def _read(self, atom: Atom) -> Value:
        return atom.value if isinstance(atom, Literal) else self._values[atom]


@derived
def transpose_program(program: Program, linear_inputs: Mask, given: Mask) -> tuple[Program, Mask]:
    """`(*other inputs, *cotangents of the given outputs) -> nonzero cotangents of the linear inputs`.

    Also returns which of the linear inputs have one.
    """
    linear: set[Atom] = set(pick(program.inputs, linear_inputs))
    dependent: list[bool] = []
    for equation in program.equations:
        dependent.append(not linear.isdisjoint(equation.inputs))
        linear.update(equation.outputs if dependent[-1] else ())
    fixed = omit(program.inputs, linear_inputs)
    nonzero: list[bool] = []

    def function(*args: Value) -> list[Value]:
        coefficients = _Coefficients(dict(zip(fixed, args, strict=False)), omit(program.equations, dependent))
        cotangents: dict[Atom, Value] = {}

        def accumulate(atoms: Sequence[Atom], parts: Sequence[Tangent]) -> None:
            for atom, part in zip(atoms, parts, strict=False):
                if part is not None and atom in linear:
                    cotangents[atom] = ops.add(cotangents[atom], part) if atom in cotangents else part

        accumulate(pick(program.outputs, given), args[len(fixed) :])
        for primitive, inputs, outputs, params in reversed(pick(program.equations, dependent)):
            incoming = [cotangents.pop(v, None) for v in outputs]
            if not any(present(incoming)):
                continue
            if primitive.transpose is None:
                raise FunctransTypeError(f"{primitive.name} is not linear, so it has no transpose.")
            operands = [Linear(*a.type) if a in linear else coefficients[a] for a in inputs]
            if isinstance(primitive, Summing):
                params = params | {"sums": [cotangents.pop(a, None) for a in inputs]}
            accumulate(
                inputs,
                primitive.transpose(incoming if primitive.multiple else incoming[0], *operands, **params),
            )
        results = [cotangents.get(v) for v in pick(program.inputs, linear_inputs)]
        nonzero.extend(present(results))
        return compact(results)

    types = [v.type for v in fixed] + pick(program.output_types, given)
    return simplify(stage(function, types)), tuple(nonzero)
