"""Whether a Program is linear in some of its inputs, as a rule must be for its transpose to mean anything."""

import enum
from collections.abc import Sequence

from functrans.control.call import restrict
from functrans.core import Primitive, ProgramPrimitive, Tangent, Value, derived
from functrans.errors import FunctransTypeError
from functrans.ir import Atom, Equation, Program, Var, is_inexact
from functrans.primitives.rules import same_type
from functrans.rewrites import jvp_program
from functrans.rewrites.masks import pick


class Degree(enum.IntEnum):
    """How a value depends on the tangents."""

    CONSTANT = 0
    LINEAR = 1
    NONLINEAR = 2


Degrees = tuple[Degree, ...]


def _is_linear(equation: Equation, active: tuple[bool, ...]) -> bool:
    """Whether its derivative in the active operands is the same wherever those are."""
    primitive, operands, outputs, params = equation
    if primitive.transpose is None or not all(is_inexact(v.type.dtype) for v in outputs):
        return False
    inputs = [Var(atom.type) for atom in operands]
    joint, nonzero = jvp_program(
        Program(inputs, [Equation(primitive, inputs, outputs, params)], outputs), active
    )
    _, needed = restrict(joint, (False,) * len(outputs) + (True,) * sum(nonzero))
    return all(nonzero) and not any(pick(needed[: len(inputs)], active))


def _highest(*found: Sequence[Degree]) -> Degrees:
    return tuple(map(max, zip(*found, strict=True)))


def _of_loop(given: Degrees, body: Program, consts: int, carries: int, test: Program | None) -> Degrees:
    while True:
        found = degrees(body, given)
        carried = _highest(given[consts : consts + carries], found[:carries])
        if carried == given[consts : consts + carries]:
            break
        given = (*given[:consts], *carried, *given[consts + carries :])
    if test is not None and any(degrees(test, given)):
        return (Degree.NONLINEAR,) * carries
    return (*carried, *found[carries:])


def _of_equation(equation: Equation, given: Degrees) -> Degrees:
    primitive, _, outputs, params = equation
    if not any(given):
        return (Degree.CONSTANT,) * len(outputs)
    if not isinstance(primitive, ProgramPrimitive):
        is_linear = max(given) is Degree.LINEAR and _is_linear(equation, tuple(map(bool, given)))
    elif "program" in params:
        return degrees(params["program"], given)
    elif "body" in params:
        return _of_loop(given, params["body"], params["consts"], params["carries"], params.get("test"))
    elif "branches" in params and not given[0]:
        return _highest(*[degrees(branch, given[1:]) for branch in params["branches"]])
    else:  # a custom function that is applied to a tangent is taken at its word
        is_linear = max(given) is Degree.LINEAR and not any(given[: params.get("residuals", 0)])
    return (Degree.LINEAR if is_linear else Degree.NONLINEAR,) * len(outputs)


@derived
def degrees(program: Program, given: Degrees) -> Degrees:
    """Those of the outputs, from those of the inputs."""
    found: dict[Atom, Degree] = dict(zip(program.inputs, given, strict=True))

    def read(atoms: Sequence[Atom]) -> Degrees:
        return tuple([found.get(atom, Degree.CONSTANT) for atom in atoms])

    for equation in program.equations:
        found.update(zip(equation.outputs, _of_equation(equation, read(equation.inputs)), strict=True))
    return read(program.outputs)


def nonlinear_error(rule: str) -> FunctransTypeError:
    return FunctransTypeError(
        f"{rule[0].upper()}{rule[1:]} is not linear in the derivatives that it is given, or decides by their "
        "values, so it cannot serve the other mode.\nMove that part, such as an iterative solve, into a function "
        "with a custom rule of its own, and apply that."
    )


def _refuse_transpose(cotangent: Tangent, x: Value, *, rule: str) -> None:
    raise nonlinear_error(rule)


# Marks a tangent from a rule that is not linear. Forward mode may use it.
forward_only: Primitive = Primitive(
    "forward_only",
    impl=lambda x, rule: x,
    type_rule=lambda x, rule: same_type(x),
    jvp=lambda tangents, y, x, rule: tangents[0],
    transpose=_refuse_transpose,
    batch=lambda batched, x, rule: forward_only(x, rule=rule),
    expand=lambda x, rule: x,
    view=True,
)
