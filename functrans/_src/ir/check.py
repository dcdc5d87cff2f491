"""The IR's invariants, as a checker."""

from functrans._src.ir.printer import Names, format_equation
from functrans._src.ir.program import Atom, Equation, Program, Var, programs_in
from functrans.errors import FunctransError, FunctransTypeError


def _fault(equation: Equation, defined: set[Var]) -> str | None:
    if _any_undefined(list(equation.inputs), defined):
        return "reads a variable that is not defined yet"
    if not defined.isdisjoint(equation.outputs) or len(set(equation.outputs)) < len(equation.outputs):
        return "defines a variable again"
    try:
        hash(tuple(equation.params.values()))
        types = equation.primitive.result_types([atom.type for atom in equation.inputs], equation.params)
    except (FunctransError, TypeError) as error:
        return f"is rejected: {error}"
    if list(types) != [v.type for v in equation.outputs]:
        return f"should give {', '.join(map(str, types))}"
    return None


def _any_undefined(atoms: list[Atom], defined: set[Var]) -> bool:
    return any(isinstance(atom, Var) and atom not in defined for atom in atoms)


def check_program(program: Program) -> None:
    """Raise unless each variable is defined once, before its use, with the type that its primitive gives."""
    defined = set(program.inputs)
    if len(defined) < len(program.inputs):
        raise FunctransTypeError("Invalid Program: an input is listed twice.")
    for position, equation in enumerate(program.equations):
        if fault := _fault(equation, defined):
            text = format_equation(equation, Names())
            raise FunctransTypeError(f"Invalid Program: equation {position}, `{text}`, {fault}.")
        for inner in programs_in(equation.params):
            check_program(inner)
        defined.update(equation.outputs)
    if _any_undefined(list(program.outputs), defined):
        raise FunctransTypeError("Invalid Program: an output is never defined.")
