"""Splitting a Program into the part that can run now and the part that waits for more inputs."""

from typing import NamedTuple

from functrans._src.core import ProgramPrimitive, derived
from functrans._src.ir import Atom, Equation, Program, Role, Var
from functrans._src.rewrites.aliases import Aliases
from functrans._src.rewrites.jvp import jvp_program
from functrans._src.rewrites.masks import Mask, omit, pick
from functrans._src.rewrites.simplify import eliminate_dead_code


class Split(NamedTuple):
    known: Program  # (*known inputs) -> (*known outputs, *residuals)
    rest: Program  # (*forwarded inputs, *residuals, *unknown inputs) -> unknown outputs
    forwarded: tuple[int, ...]  # the known inputs that `rest` reads, by position among the known ones
    unknown_outputs: Mask


def _separate(program: Program, unknown: set[Atom]) -> tuple[list[Equation], list[Equation]]:
    """The equations that depend on nothing unknown, and the others, whose results are added to `unknown`."""
    early: list[Equation] = []
    late: list[Equation] = []
    for equation in program.equations:
        waits = tuple([atom in unknown for atom in equation.inputs])
        if not any(waits):
            early.append(equation)
            continue
        primitive = equation.primitive
        now, later = (
            primitive.split(equation, waits) if isinstance(primitive, ProgramPrimitive) else ([], [equation])
        )
        early += now
        late += later
        unknown.update(v for e in later for v in e.outputs)
    return early, late


@derived
def partial_eval(
    program: Program, unknown_inputs: Mask, deferred_outputs: Mask, carries: range = range(0)
) -> Split:
    """Split by dependence on the unknown inputs. Deferred outputs count as unknown in any case.

    The known part computes only what its own outputs need. The rest works out anything else from those
    values, views included, so that no more is stored than the plain computation made. A slice of an array
    that is then updated is stored itself, or every version of that array would have to be kept.
    So is a slice of one of the inputs `carries`, or of an update of one, which a loop would store whole at each step.
    """
    unknown: set[Atom] = set(pick(program.inputs, unknown_inputs))
    early, late = _separate(program, unknown)
    unknown_outputs = tuple(
        [flag or v in unknown for v, flag in zip(program.outputs, deferred_outputs, strict=True)]
    )
    inputs, outputs = omit(program.inputs, unknown_inputs), omit(program.outputs, unknown_outputs)

    needed = eliminate_dead_code(Program(inputs, early, outputs), prune=False).equations
    stored: set[Atom] = {v for e in needed if not e.primitive.view for v in e.outputs}
    stored.update(v for reads in Aliases(needed).reads.values() for v in reads)
    carried: set[Atom] = {program.inputs[i] for i in carries}
    carried.update(e.outputs[0] for e in needed if carries and e.primitive.role is Role.WRITE)
    stored.update(e.outputs[0] for e in needed if e.primitive.role is Role.READ and e.inputs[0] in carried)
    repeated = [e for e in early if e.outputs and e.outputs[0] not in stored]
    rest = eliminate_dead_code(Program((), repeated + late, pick(program.outputs, unknown_outputs)))

    read = dict.fromkeys([*[atom for e in rest.equations for atom in e.inputs], *rest.outputs])
    forwarded = tuple([i for i, v in enumerate(inputs) if v in read])
    residuals = [v for v in read if isinstance(v, Var) and v in stored]
    rest_inputs = [*[inputs[i] for i in forwarded], *residuals, *pick(program.inputs, unknown_inputs)]
    known = eliminate_dead_code(Program(inputs, needed, [*outputs, *residuals]))
    return Split(known, Program(rest_inputs, rest.equations, rest.outputs), forwarded, unknown_outputs)


class Linearization(NamedTuple):
    forward: Program  # (*inputs) -> (*outputs, *further residuals)
    residuals: tuple[int, ...]  # positions in (*inputs, *results of forward)
    linear: Program  # (*residuals, *tangents of the active inputs) -> nonzero tangents of the outputs
    nonzero: Mask


@derived
def linearize_program(program: Program, active: Mask) -> Linearization:
    """The Program's derivative as a linear map, and what must be stored for it."""
    joint, nonzero = jvp_program(program, active)
    inputs, outputs = len(program.inputs), len(program.outputs)
    split = partial_eval(
        joint, (False,) * inputs + (True,) * sum(active), (False,) * outputs + (True,) * sum(nonzero)
    )
    results = list(split.known.outputs[:outputs])
    returned = set(results)
    results += [v for v in split.known.outputs[outputs:] if v not in returned]
    position = {v: inputs + i for i, v in enumerate(results)}
    residuals = (*split.forwarded, *[position[v] for v in split.known.outputs[outputs:]])
    return Linearization(
        Program(split.known.inputs, split.known.equations, results), residuals, split.rest, nonzero
    )
