"""Whether a Program is linear in some of its inputs, as a rule must be for its transpose to mean anything."""

from functrans._src.core import derived
from functrans._src.ir import Degree, Degrees, Equation, Program, Var, walk
from functrans._src.rewrites.jvp import jvp_program
from functrans._src.rewrites.masks import Mask, pick, spread
from functrans._src.rewrites.simplify import restrict
from functrans.errors import FunctransTypeError


def _from_jvp(equation: Equation, active: Mask) -> Degrees:
    """A result is linear if its derivative in the active operands is the same wherever those are."""
    primitive, operands, outputs, params = equation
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


def _of_equation(equation: Equation, operands: list[Degree]) -> Degrees:
    primitive, given = equation.primitive, tuple(operands)
    if not any(given):
        return (Degree.CONSTANT,) * len(equation.outputs)
    if (
        primitive.linearity is not None
        and (found := primitive.linearity(given, **equation.params)) is not None
    ):
        return found
    if max(given) is Degree.LINEAR:
        return _from_jvp(equation, tuple(map(bool, given)))
    return (Degree.NONLINEAR,) * len(equation.outputs)


@derived
def degrees(program: Program, given: Degrees) -> Degrees:
    """The degree of each output in the tangents, given that of each input."""
    return tuple(walk(program, given, lambda literal: Degree.CONSTANT, _of_equation))
