"""SciPy's quadrature. The derivative of an integral is that of its limits, and the integral of its integrand's."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import integrate

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import is_traced
from functrans._src.core import Tangent, Value, derived, evaluate
from functrans._src.functions.calls import Function, lowered
from functrans._src.ir import ArrayType, Concrete, Program
from functrans._src.primitives.tangents import total
from functrans._src.rewrites import simplify
from functrans._src.rewrites.masks import Mask, compact, pick, present, spread
from functrans._src.scipy.namespace import provides
from functrans._src.solvers.borrowed import borrow
from functrans._src.solvers.declare import as_function, confirmed, flat, may_jump, slopes, solver_primitive
from functrans._src.solvers.functions import traced_functions
from functrans._src.solvers.optimize import FLOAT, real, with_arguments
from functrans._src.staging import stage
from functrans._src.transforms.control.bodies import Form
from functrans.errors import unsupported

Options = tuple[tuple[str, Any], ...]

_MOST_APART = (
    16  # entries of an integrand that are integrated one by one, which copes best with singular ends
)


def _integrate(
    a: Concrete, b: Concrete, *constants: Concrete, integrand: Program, options: Options
) -> Concrete:
    """A row of integrals, NaN where SciPy fails, and a row of their estimated errors."""
    f, size, given = as_function(integrand, constants), integrand.outputs[0].type.size, dict(options)
    if size > _MOST_APART and "weight" not in given:
        value, error, report = integrate.quad_vec(f, a, b, full_output=True, points=given.get("points"))
        return np.array(np.broadcast_arrays(value if report.success else np.nan, error))
    with warnings.catch_warnings(action="ignore", category=integrate.IntegrationWarning):
        found = [integrate.quad(lambda x, k=k: f(x)[k], a, b, full_output=True, **given) for k in range(size)]
    # After a complaint, such as one of rounding, the result stands only if its error is still small.
    return np.array(
        [(y if len(rest) < 2 or error <= 1e-6 * abs(y) else np.nan, error) for y, error, *rest in found]
    ).T


@derived
def _differentiated(integrand: Program, active: Mask) -> Program:
    return simplify(
        stage(lambda *args: [flat([slopes(integrand, args, (*active, False))], FLOAT)], integrand.input_types)
    )


def _jvp(
    tangents: Sequence[Tangent],
    y: Value,
    a: Value,
    b: Value,
    *constants: Value,
    integrand: Program,
    options: Options,
) -> Tangent:
    (da, db, *changes), size = tangents, y.shape[1]
    if "weight" in dict(options) and (da is not None or db is not None):
        raise unsupported("The derivative of quad with `weight=` in its limits")
    terms = [
        ops.strong_multiply(evaluate(integrand, [*constants, end])[0], change * way)
        for end, change, way in ((a, da, -1), (b, db, 1))
        if change is not None
    ]
    if any(active := present(changes)):
        found = _integral(a, b, *constants, integrand=_differentiated(integrand, active), options=options)[0]
        found = ops.reshape(found, (found.size // size, size))

        def moved(point: list[Value]) -> Value:
            own = [x if y is None else y for x, y in zip(constants, spread(point, active), strict=True)]
            tight = tuple((dict(options) | {"epsabs": 0, "epsrel": 1e-11, "limit": 500}).items())
            return _integral(*map(ops.stop_gradient, [a, b, *own]), integrand=integrand, options=tight)[0]

        found = confirmed(found, moved, pick(constants, active)) if may_jump(integrand) else found
        terms.append(ops.contract(flat(compact(changes), FLOAT), found, [0], [0, 1], [1], strong=True))
    change = ops.strong_multiply(
        ops.select(ops.isnan(y[0]), np.nan, 1.0), ops.instantiate(total(*terms), y[0])
    )
    return ops.stack([change, ops.zeros((size,), FLOAT)], 0)


_integral = solver_primitive(
    "integral",
    _integrate,
    lambda *types, integrand, options: ArrayType((2, integrand.outputs[0].type.size), FLOAT),
    _jvp,
)


@provides(integrate, calls_back=True, note="the estimated error counts as a constant")
def quad(
    theirs: Function,
    func: Function,
    a: Array,
    b: Array,
    args: Any = (),
    full_output: bool = False,
    **options: Any,
) -> tuple[Array, Array]:
    if full_output or options.get("complex_func") or is_traced(options := lowered(options)):
        raise unsupported("quad with traced values and `full_output=`, `complex_func=` or a traced option")
    forms = [Form(ArrayType((), FLOAT), weak=True)]
    (integrand,), constants = traced_functions(
        "quad", [with_arguments(func, args)], forms, lambda y: ops.reshape(real(y), (1,))
    )
    given = tuple([(key, tuple(np.ravel(x).tolist()) if np.ndim(x) else x) for key, x in options.items()])
    ends = [ops.reshape(real(x), ()) for x in (a, b)]
    found = _integral(*ends, *constants, integrand=integrand, options=given)
    return wrap(found[0, 0], weak=True), wrap(ops.stop_gradient(found[1, 0]), weak=True)


borrow(integrate, "trapezoid", "cumulative_trapezoid", "simpson")
