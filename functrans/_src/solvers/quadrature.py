"""SciPy's quadrature. The derivative of an integral is that of its limits, and the integral of its integrand's."""

import functools
import itertools
from collections.abc import Callable, Sequence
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
from functrans._src.solvers.declare import as_function, confirmation, flat, may_jump, slopes, solver_primitive
from functrans._src.solvers.functions import traced_functions
from functrans._src.solvers.optimize import FLOAT, real, with_arguments
from functrans._src.staging import stage
from functrans._src.transforms.control.bodies import Form
from functrans.errors import unsupported

Options = tuple[tuple[str, Any], ...]

_MOST_APART = 16  # entries that are integrated one by one, which copes best with singular ends
_NODES = 21  # of each interval of SciPy's


def _edges(
    own: Callable[[float], Any], a: float, b: float, phase: int, options: dict[str, Any]
) -> list[float]:
    """Cuts that crowd where SciPy had to look closely at the user's integrand, since a derivative peaks there.

    They are some of its nodes, so none is a round number, on which a jump could hide. Each phase has others.
    """
    nodes: list[float] = []

    def noting(x: float) -> Any:
        nodes.append(x)
        return own(x)[0]

    if phase and "weight" not in options:
        integrate.quad(noting, a, b, full_output=True, points=options.get("points"))
    return [a, *sorted(nodes, reverse=bool(b < a))[phase::_NODES][: (len(nodes) > _NODES) * len(nodes)], b]


def _integrate(
    a: Concrete,
    b: Concrete,
    *constants: Concrete,
    integrand: Program,
    own: Program,
    phase: int,
    options: Options,
) -> Concrete:
    """A row of integrals, NaN where SciPy fails, and a row of their estimated errors. Phase 0 has no cuts."""
    f, size, given = as_function(integrand, constants), integrand.outputs[0].type.size, dict(options)
    pieces = list(itertools.pairwise(_edges(as_function(own, constants), float(a), float(b), phase, given)))
    if size > _MOST_APART and "weight" not in given:
        parts = [
            integrate.quad_vec(f, *ends, full_output=True, points=given.get("points")) for ends in pieces
        ]
        rows: Concrete = np.sum(
            [np.broadcast_arrays(y if report.success else y * np.nan, e) for y, e, report in parts], 0
        )
        return rows

    def entry(k: int) -> tuple[float, float]:
        parts = [integrate.quad(lambda x: f(x)[k], *ends, full_output=True, **given) for ends in pieces]
        y, error = (sum(part[i] for part in parts) for i in (0, 1))
        # After a complaint, such as one of rounding, the result stands only if its error is still small.
        return y if all(len(part) < 4 for part in parts) or error <= 1e-6 * abs(y) else np.nan, error

    return np.array(list(map(entry, range(size)))).T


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
    own: Program,
    phase: int,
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
        integral = functools.partial(_integral, own=own, options=options)

        def over(*operands: Value) -> Value:
            rows = integral(*operands, integrand=_differentiated(integrand, active), phase=10)[0]
            return ops.reshape(rows, (rows.size // size, size))

        # The check keeps off the ends, past which the edge of the integrand's domain may move, as in sqrt(b - x).
        length = ops.stop_gradient(b - a)
        margin = ops.select(abs(length) < np.inf, 1e-3 * length, 0.0)
        found, inner = over(a, b, *constants), (a + margin, b - margin)

        def moved(point: list[Value], side: int) -> Value:
            given = [x if y is None else y for x, y in zip(constants, spread(point, active), strict=True)]
            tight = tuple((dict(options) | {"epsabs": 0, "epsrel": 1e-13, "limit": 500}).items())
            operands = map(ops.stop_gradient, [*inner, *given])
            return integral(*operands, integrand=integrand, phase=10 + 3 * side, options=tight)[0]

        if may_jump(integrand, (*active, False)):
            inside = over(*map(ops.stop_gradient, [*inner, *constants]))
            found = found * confirmation(inside, moved, pick(constants, active), 1e-12)
        terms.append(ops.contract(flat(compact(changes), FLOAT), found, [0], [0, 1], [1], strong=True))
    change = ops.strong_multiply(
        ops.select(ops.isnan(y[0]), np.nan, 1.0), ops.instantiate(total(*terms), y[0])
    )
    return ops.stack([change, ops.zeros((size,), FLOAT)], 0)


_integral = solver_primitive(
    "integral",
    _integrate,
    lambda *types, integrand, **params: ArrayType((2, integrand.outputs[0].type.size), FLOAT),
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
    found = _integral(*ends, *constants, integrand=integrand, own=integrand, phase=0, options=given)
    return wrap(found[0, 0], weak=True), wrap(ops.stop_gradient(found[1, 0]), weak=True)


borrow(integrate, "trapezoid", "cumulative_trapezoid", "simpson")
