"""The sum of the second derivatives."""

from collections.abc import Callable, Hashable
from typing import Any, overload

import numpy as np

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.core import Value, derived, evaluate, intern, type_of
from functrans._src.core.callbacks import has_callbacks
from functrans._src.interpreters import run
from functrans._src.ir import Atom, Literal, Program, Var, is_inexact
from functrans._src.passes.laplacian import laplacian_program
from functrans._src.rewrites import simplify
from functrans._src.rewrites.masks import unzip
from functrans._src.singular.derivative import Derivative
from functrans._src.singular.settle import settle
from functrans._src.staging import Staging, stage
from functrans._src.transforms.boundary.arguments import Argnums, check_argnums
from functrans._src.transforms.boundary.calling import call_user
from functrans._src.transforms.boundary.transformed import Decorator, Function, P, name_of, transform
from functrans._src.transforms.boundary.values import output_values
from functrans._src.transforms.derivatives.dense import real_inputs
from functrans._src.transforms.derivatives.recording import derivative_results


def _without_numbers(program: Program) -> tuple[Program, list[Value]]:
    """The Program with its float literals as further inputs, so that another time or rate needs no new pass."""
    numbers: dict[Hashable, tuple[Var, Value]] = {}

    def lifted(atom: Atom) -> Atom:
        if type(atom) is not Literal or atom.type.shape or not is_inexact(atom.type.dtype):
            return atom
        return numbers.setdefault(atom.key, (Var(atom.type), atom.value))[0]

    equations = [
        e._replace(inputs=list(map(lifted, e.inputs))) if Literal in map(type, e.inputs) else e
        for e in program.equations
    ]
    inputs, values = unzip(list(numbers.values()))
    return Program([*program.inputs, *inputs], equations, program.outputs), values


@derived
def _settled(program: Program, origins: int) -> Program:
    """The Laplacian, mended at singular points. `settle` takes it as the derivative of `t * laplacian` in `t`."""
    laplacian, one = laplacian_program(simplify(program), origins), np.ones(())[()]

    def scaled(t: Value, *args: Value) -> list[Value]:
        return [ops.strong_multiply(y, ops.convert(t, y.dtype)) for y in evaluate(laplacian, args)]

    def function(*args: Value) -> list[Value]:
        if has_callbacks(program):
            evaluate(program, args)
        usual = evaluate(laplacian, args)
        if not laplacian.has_effect:
            return usual
        product = stage(scaled, [type_of(one), *program.input_types])
        derivative = Derivative(product, 1 + origins, False, (True, *[False] * origins), (True,) * len(usual))
        return list(
            settle(*usual, one, *args, one, derivative=derivative, rang=False, opens=False, backend=None)
        )

    return simplify(stage(function, program.input_types))


@overload
def laplacian(f: Callable[P, object], argnums: Argnums = 0) -> Callable[P, Any]: ...
@overload
def laplacian(*, argnums: Argnums = 0) -> Decorator: ...
@transform
def laplacian(f: Function, argnums: Argnums = 0) -> Function:
    """The sum of the second derivatives in every entry of the chosen arguments, which must be real.

    The result is a tree like the output, with the trace of each entry's Hessian. No Hessian is formed: one
    forward pass carries each value's Jacobian and Laplacian.
    """
    check_argnums(argnums)

    def call(*args: Any, **kwargs: Any) -> Any:
        chosen = real_inputs("laplacian", f, args, argnums)
        with Staging("laplacian", own_constants=False) as staging:
            inputs = [staging.new_input(type_of(x), x) for x in chosen.values]
            leaves, structure = tree.flatten(call_user(f, chosen.arguments(inputs), kwargs))
            outputs = output_values(leaves, structure, "laplacian", name_of(f))
            program = staging.finish(
                [y if is_inexact(y.dtype) else ops.convert(y, np.dtype(float)) for y in outputs]
            )
        program, numbers = _without_numbers(program)
        operands = chosen.values + staging.captured + numbers
        with np.errstate(all="ignore"):
            found = run(_settled(intern(program), len(inputs)), operands)
        return tree.unflatten(structure, derivative_results(found, found, operands, chosen.traceable))

    return call
