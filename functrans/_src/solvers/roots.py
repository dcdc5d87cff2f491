"""The derivative of a root, by the implicit function theorem: dx = −J⁻¹ df."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.control.bodies import pull, push
from functrans._src.control.linear_solve import System, linear_solve
from functrans._src.core import Tangent, Tracer, Value, derived, evaluate, inside_transform, type_of
from functrans._src.ir import Concrete, Program
from functrans._src.primitives.linalg.systems import inverse
from functrans._src.solvers.declare import (
    as_function,
    flat,
    on_host,
    slopes,
    solver_primitive,
    spoiled_unless,
    unflat,
)
from functrans._src.solvers.functions import traced_functions
from functrans._src.staging import stage
from functrans._src.transforms.boundary.calling import call_user
from functrans._src.transforms.boundary.transformed import name_of, require_callable, with_short_tracebacks
from functrans._src.transforms.boundary.values import differentiable_values, result, value_of
from functrans._src.transforms.control.bodies import Form, trace_body
from functrans._src.tree.structure import match
from functrans.errors import ConcretizationError, FunctransValueError, missing_extra, unsupported

X = TypeVar("X")

_MOST_DENSE = 1024  # unknowns; more are solved for by products alone


def _iteratively(product: Program) -> Callable[[Sequence[Concrete], Concrete], Concrete]:
    def solve(constants: Sequence[Concrete], rows: Concrete) -> Concrete:
        try:
            solvers = importlib.import_module("scipy.sparse.linalg")
        except ModuleNotFoundError:
            raise missing_extra(
                f"The derivative of a root in over {_MOST_DENSE} unknowns", "scipy", "scipy"
            ) from None
        operator = solvers.LinearOperator(
            (rows.shape[1],) * 2, as_function(product, constants), dtype=rows.dtype
        )
        tolerance = np.finfo(rows.dtype).eps ** 0.66
        found = [
            solvers.gcrotmk(operator, b, rtol=tolerance) if np.isfinite(b).all() else (b, 1) for b in rows
        ]
        return np.array([x * (np.nan if failed else 1) for x, failed in found])

    return solve


@derived
def _system(residual: Program) -> System:
    types = [*residual.input_types, residual.input_types[-1]]
    none, linear = [None] * (len(types) - 2), (*[False] * (len(types) - 1), True)
    product = stage(
        lambda *xs: [ops.instantiate(push(residual, xs[:-1], [*none, xs[-1]])[1][0], xs[-1])], types
    )
    turned = stage(lambda *xs: [ops.instantiate(pull(product, linear, xs[:-1], xs[-1:])[0], xs[-1])], types)
    system: System = System(product, _iteratively(product), lambda: adjoint)
    adjoint = System(turned, _iteratively(turned), lambda: system)
    return system


def _largest(x: Value) -> Value:
    return ops.reduce_max(abs(ops.stop_gradient(x)), range(x.ndim))


def _jvp(
    tangents: Sequence[Tangent], x: Value, given: Value, *constants: Value, residual: Program
) -> Tangent:
    (value,), (change,) = push(residual, [*constants, x], [*tangents[1:], None])
    change, eps = ops.instantiate(change, x), np.finfo(x.dtype).eps
    if x.size > _MOST_DENSE:

        def solve(b: Value) -> Value:
            return linear_solve(b, *constants, x, system=_system(residual))

        is_regular: Value = np.ones((), bool)
    else:
        jacobian = slopes(residual, [*constants, x], (*[False] * len(constants), True)).mT
        inverted = inverse(jacobian, strong=True)

        def solve(b: Value) -> Value:
            return ops.contract(inverted, b, [0, 1], [1], [0], strong=True)

        sizes = [abs(ops.stop_gradient(m)) for m in (inverted, jacobian)]
        is_regular = (
            ops.reduce_max(ops.reduce_sum(ops.matmul(*sizes) * np.eye(x.size), [1]), [0]) < 0.01 / eps
        )
    # From a root, Newton's method moves little, and then far less. At a jump or beside a pole it does not.
    step, dx = ops.stop_gradient(solve(value)), solve(change)
    again = ops.stop_gradient(
        solve(evaluate(residual, list(map(ops.stop_gradient, [*constants, x - step])))[0])
    )
    noise = 1e-6 * abs(ops.stop_gradient(x)) + max(1e-9, 1e3 * eps) * (_largest(x) + 1e-3)
    is_root = (_largest(step) <= 1e-3 * _largest(x) + max(1e-6, 1e3 * eps)) & (
        ops.reduce_max(abs(again) - noise, [0]) <= 0.01 * _largest(step)
    )
    return spoiled_unless(is_root & is_regular, -dx, tangents[1:])


_root = solver_primitive("root", lambda x, *constants, residual: x, lambda x, *types, residual: x, _jvp)


def implicit(x: Value, constants: Sequence[Value], residual: Program) -> Value:
    """The vector `x`, with the derivative of a root of `residual(*constants, x)`."""
    if residual.output_types != [type_of(x)]:
        raise FunctransValueError(
            f"A root needs as many equations as unknowns, but there are {residual.outputs[0].type.size} and {x.size}."
        )
    return _root(ops.stop_gradient(x), *constants, residual=residual)


@with_short_tracebacks
def custom_root(f: Callable[[X], object], guess: X, solve: Callable[[Callable[[Any], Any], X], X]) -> X:
    """`solve(f, guess)`, which finds an `x` with `f(x) = 0` by any means, and is not differentiated.

    `x` is a tree of real numbers and arrays, and `f` gives a tree like it. The derivative in whatever `f` closes over
    follows from the implicit function theorem. It is NaN where `x` is no root, or where the Jacobian is singular.
    """
    require_callable("custom_root", f)
    require_callable("custom_root", solve)
    if not inside_transform():
        return solve(f, guess)
    leaves, structure = tree.flatten(guess)
    likes = differentiable_values(leaves, structure, lambda: "guess")
    dtype = np.result_type(*[x.dtype for x in likes])
    if dtype.kind == "c":
        raise unsupported("A complex root", "Solve for its real and imaginary parts.")
    start = ops.stop_gradient(flat(likes, dtype))

    def as_tree(x: Value, traceable: bool = True) -> Any:
        return tree.unflatten(structure, [result(y, traceable=traceable) for y in unflat(x, likes)])

    def as_vector(x: Any, name: str = f"the result of `{name_of(f)}`") -> Value:
        return flat(list(map(value_of, match(structure, x, name, "guess"))), dtype)

    forms = [Form(type_of(start))]
    (residual,), constants = traced_functions(
        "custom_root", [lambda x: call_user(f, [as_tree(value_of(x))], {})], forms, as_vector
    )

    def solution(first: Value, *fixed: Value) -> Value:
        def function(x: Any) -> Any:
            return as_tree(evaluate(residual, [*fixed, as_vector(x, "x")])[0], traceable)

        traceable = any(isinstance(x, Tracer) for x in (first, *fixed))
        found = call_user(solve, [function, as_tree(first if traceable else np.array(first), traceable)], {})
        return as_vector(found, "the solution")

    given = [start, *map(ops.stop_gradient, constants)]
    return as_tree(implicit(_solved(solution, given), constants, residual))  # type: ignore[no-any-return]


def _solved(solution: Callable[..., Value], given: list[Value]) -> Value:
    """At once if the values are plain. Otherwise as part of the Program, or as a call out of it to plain values."""
    if not any(isinstance(x, Tracer) for x in given):
        return solution(*given)

    def function(*handles: Any) -> Any:
        return result(solution(*map(value_of, handles)), traceable=True)

    forms = [Form(type_of(x)) for x in given]
    try:
        body = trace_body("custom_root", function, forms, list, lambda x: ([value_of(x)], []), len(forms))
    except ConcretizationError:
        return on_host(solution, given, type_of(given[0]))
    return evaluate(body.program, [*given, *map(ops.stop_gradient, body.captured)])[0]
