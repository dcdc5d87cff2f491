"""Whether a Program is linear in some of its inputs, as a rule must be for its transpose to mean anything."""

import enum
from collections.abc import Sequence

from functrans._src.control.call import restrict
from functrans._src.core import Primitive, ProgramPrimitive, Tangent, Value, derived
from functrans._src.ir import Atom, Equation, Program, Var
from functrans._src.primitives.rules import same_type
from functrans._src.rewrites import jvp_program
from functrans._src.rewrites.masks import Mask, pick, spread
from functrans.errors import FunctransTypeError


class Degree(enum.IntEnum):
    """How a value depends on the tangents."""

    CONSTANT = 0
    LINEAR = 1
    NONLINEAR = 2


Degrees = tuple[Degree, ...]


# Tangents are taken to be finite, so these give the same for all of them.
_FINITE_TESTS = ("isfinite", "isinf", "isnan")


def _of_operation(equation: Equation, active: Mask) -> Degrees:
    """A result is linear if its derivative in the active operands is the same wherever those are."""
    primitive, operands, outputs, params = equation
    if primitive.name in _FINITE_TESTS:
        return (Degree.CONSTANT,)
    if primitive.name == "lstsq" and active == (False, True, False):  # the rank comes from the matrix alone
        return Degree.LINEAR, Degree.CONSTANT, Degree.CONSTANT
    inputs = [Var(atom.type) for atom in operands]
    try:
        joint, nonzero = jvp_program(
            Program(inputs, [Equation(primitive, inputs, outputs, params)], outputs), active
        )
    except FunctransTypeError:  # it has no derivative in them
        return (Degree.NONLINEAR,) * len(outputs)

    def is_fixed(position: int) -> bool:
        _, needed = restrict(joint, tuple([k == position for k in range(len(joint.outputs))]))
        return not any(pick(needed[: len(inputs)], active))

    positions = spread(range(len(outputs), len(joint.outputs)), nonzero)
    return tuple([Degree.LINEAR if k is not None and is_fixed(k) else Degree.NONLINEAR for k in positions])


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
        if max(given) is Degree.LINEAR:
            return _of_operation(equation, tuple(map(bool, given)))
        is_linear = False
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


def has_indirect_steps(program: Program, linear: Mask) -> bool:
    """Whether linear inputs go through an operation that has no transpose of its own, such as `lstsq`."""
    reached: set[Atom] = set(pick(program.inputs, linear))
    steps = []
    for primitive, inputs, outputs, _ in program.equations:
        if not reached.isdisjoint(inputs):
            reached.update(outputs)
            steps.append(primitive)
    # A custom function's derivative may be this very Program.
    return any(step.transpose is None for step in steps) and all(step.name != "custom_call" for step in steps)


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
