"""Giving a rolled loop's body its constants back, and taking out of it what needs no loop."""

from collections.abc import Hashable, Sequence

from functrans._src.control import scan_p
from functrans._src.control.bodies import vectorise
from functrans._src.control.loops import sections
from functrans._src.control.scan_plans import scan_program
from functrans._src.core import Value, evaluate, intern
from functrans._src.ir import Atom, Equation, Literal, Program, Var
from functrans._src.primitives.shape import reshape_p
from functrans._src.rewrites import simplify
from functrans._src.rewrites.builder import Builder
from functrans._src.staging import stage

# Steps that pass nothing on are computed side by side, if all their values together are no larger than this.
_SIDE_BY_SIDE_BYTES = 2**22


def _key(atom: Atom) -> Hashable:
    return (atom.type, atom.value.tobytes()) if isinstance(atom, Literal) and atom.type.ndim == 1 else atom


def _finished(equation: Equation, rolled: set[Program]) -> tuple[Program, list[Atom]]:
    """A Program with the scan's results, and its operands."""
    _, operands, _, params = equation
    body, carries, length = params["body"], params["carries"], params["length"]
    fixed, init, xs = sections(operands, params["consts"], carries)
    consts = list(dict.fromkeys([atom for atom in fixed if isinstance(atom, Var)]))
    tables = {
        _key(atom): (atom, row.type)
        for atom, row in zip(xs, body.inputs[len(operands) - len(xs) :], strict=True)
    }

    def step(*args: Value) -> list[Value]:
        given, carry, rows = sections(args, len(consts), carries)
        values, by_key = dict(zip(consts, given, strict=True)), dict(zip(tables, rows, strict=True))
        own = [atom.value if isinstance(atom, Literal) else values[atom] for atom in fixed]
        return evaluate(body, own + carry + [by_key[_key(atom)] for atom in xs])

    inner = stage(step, [atom.type for atom in (*consts, *init)] + [t for _, t in tables.values()])
    inner = intern(simplify(Program(inner.inputs, finish(inner.equations, rolled), inner.outputs)))
    operands = [*consts, *init, *[atom for atom, _ in tables.values()]]
    made = sum(v.type.nbytes for e in inner.equations for v in e.outputs if not e.primitive.view)
    if carries or inner.has_effect or made * length > _SIDE_BY_SIDE_BYTES:
        return scan_program(inner, len(consts), carries, length, False, False), operands
    batched, wanted = (False,) * len(consts) + (True,) * len(tables), [True] * len(inner.outputs)
    return stage(
        lambda *args: vectorise(inner, args, batched, length, wanted), [x.type for x in operands]
    ), operands


def finish(equations: Sequence[Equation], rolled: set[Program]) -> list[Equation]:
    """The equations, with each scan of a `rolled` body in its final form. Their results keep their variables."""
    result: list[Equation] = []
    for equation in equations:
        if equation.primitive is not scan_p or equation.params["body"] not in rolled:
            result.append(equation)
            continue
        builder = Builder(lambda primitive: ())
        outputs = builder.inline(*_finished(equation, rolled))
        result += builder.equations
        result += [
            Equation(reshape_p, [new], [old], {"shape": old.type.shape})
            for new, old in zip(outputs, equation.outputs, strict=True)
        ]
    return result
