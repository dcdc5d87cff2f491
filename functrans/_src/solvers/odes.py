"""SciPy's ODE solvers. A derivative is the solution of the sensitivity equations, by SciPy again.

So it has its own control of the error, even where the state stands still and its own steps are long.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import integrate, optimize, sparse

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import asarray, cast, is_traced, to_value
from functrans._src.array.validation import invalid
from functrans._src.backends.table import choose_backend
from functrans._src.control.bodies import push
from functrans._src.core import Tangent, Value, concretize, derived, evaluate
from functrans._src.functions.calls import Function, lowered
from functrans._src.interpreters.compiled import executable
from functrans._src.ir import ArrayType, Concrete, Program
from functrans._src.rewrites import simplify
from functrans._src.rewrites.masks import Mask, compact, pick, present, spread
from functrans._src.scipy.namespace import provides
from functrans._src.solvers.declare import (
    as_function,
    confirmation,
    flat,
    mapped,
    may_jump,
    slopes,
    solver_primitive,
)
from functrans._src.solvers.functions import traced_functions
from functrans._src.solvers.optimize import FLOAT, real, with_arguments
from functrans._src.staging import stage
from functrans._src.transforms.control.bodies import Form
from functrans.errors import FunctransValueError, unsupported

_MOST_ENTRIES = 2**27  # of the sensitivities at all the times
_MOST_DENSE = 200  # unknowns for which LSODA's own dense Jacobian is quicker than a sparse one of ours


@dataclasses.dataclass(frozen=True)
class _Solver:
    """`own` are the user's rates. A larger system consists of copies of their state, each with their Jacobian."""

    own: Program
    method: Any  # as solve_ivp takes it, or "odeint"
    options: tuple[tuple[str, Any], ...]

    def tighter(self, tolerance: float) -> "_Solver":
        given = dict(self.options)
        stays = "tcrit" in given  # which odeint alone knows
        options = {key: given[key] for key in given.keys() & {"max_step", "rtol", "atol", "tcrit"}}
        if longest := given.get("hmax"):
            options["hmax" if stays else "max_step"] = longest
        options |= {"mxstep": 10**6} if stays else {}
        options["rtol"] = min(float(np.min(options.get("rtol", 1))), tolerance)
        options["atol"] = min(float(np.min(options.get("atol", 1))), tolerance / 1e3) or tolerance / 1e3
        method = "LSODA" if self.method == "odeint" and not stays else self.method
        return _Solver(self.own, method, tuple(sorted(options.items())))

    def agree(self, states: Value, again: Value) -> Value:
        """Whether a second solution is near this solver's, and so has not stepped over a pulse that this one met."""
        given = dict(self.options)
        relative, absolute = (
            1e3 * float(np.max(given.get(key, x))) for key, x in (("rtol", 1e-3), ("atol", 1e-6))
        )
        gap, size = (ops.reduce_max(abs(ops.stop_gradient(x)), [0]) for x in (again - states, states))
        return ops.reduce_max(gap - (1e-2 + relative) * size, [0]) <= absolute

    def run(
        self, rates: Program, constants: Sequence[Concrete], start: Concrete, span: Concrete, **more: Any
    ) -> Any:
        options: dict[str, object] = {key: np.array(x)[()] for key, x in self.options}
        method, copies = self.method, start.size // self.own.inputs[-1].type.size
        method = "BDF" if method == "LSODA" and copies > 1 and start.size > _MOST_DENSE else method
        if method in ("BDF", "Radau"):
            own, n = as_function(_jacobian(self.own), constants), start.size // copies
            blocks = (
                functools.partial(sparse.kron, sparse.eye(copies), format="csc") if copies > 1 else np.asarray
            )
            options["jac"] = lambda t, y: blocks(own(t, y[:n]))
        return integrate.solve_ivp(_compiled(rates, constants), span, start, method, **options, **more)


def _compiled(rates: Program, constants: Sequence[Concrete]) -> Callable[[float, Concrete], Concrete]:
    """As SciPy calls it, many times."""
    run = executable(rates, choose_backend("auto").name)
    return lambda t, y: run([*constants, np.float64(t), np.array(y)])[0]  # type: ignore[list-item]


@derived
def _jacobian(rates: Program) -> Program:
    active = (*[False] * (len(rates.inputs) - 1), True)
    return simplify(stage(lambda *args: [slopes(rates, args, active).mT], rates.input_types))


def _solve(
    start: Concrete, span: Concrete, times: Concrete, *constants: Concrete, rates: Program, solver: _Solver
) -> Concrete:
    """The state at each time, or NaN everywhere if the solver fails."""
    if not np.isfinite(start).all() or not np.isfinite(as_function(rates, constants)(span[0], start)).all():
        return np.full((), np.nan)
    if solver.method == "odeint":
        options = {key: np.array(x)[()] for key, x in solver.options}
        f = _compiled(rates, constants)
        states, report = integrate.odeint(f, start, times, tfirst=True, full_output=True, **options)
        return np.asarray(
            states if report["message"] == "Integration successful." or np.ptp(times) == 0 else np.nan
        )
    way = 1 if span[1] >= span[0] else -1
    distinct, places = np.unique(way * times, return_inverse=True)
    if span[0] == span[1]:
        return start
    found = solver.run(rates, constants, start, span, t_eval=way * distinct)
    return np.asarray(found.y.T[places] if found.success else np.nan)


@derived
def _with_sensitivities(rates: Program, from_start: bool, active: Mask) -> Program:
    """The rates of the state and then of its slopes: in each entry of the start, and of the active constants."""
    *types, time, (shape, _) = rates.input_types
    (size,), none = shape, [None] * (len(active) + 1)
    count = from_start * size + sum(t.size for t in pick(types, active))

    def function(*args: Value) -> list[Value]:
        own, rows = [*args[:-1], args[-1][:size]], ops.reshape(args[-1][size:], (count, size))

        def along(row: Value, *own: Value) -> Value:
            return ops.instantiate(push(rates, own, [*none, row])[1][0], row)

        changes = mapped(along, [rows, *own], (True, *[False] * len(own)))
        if any(active):
            forced = slopes(rates, own, (*active, False, False))
            changes += ops.concatenate([ops.zeros((from_start * size, size), FLOAT), forced], 0)
        return [flat([*evaluate(rates, own), changes], FLOAT)]

    return simplify(stage(function, [*types, time, ArrayType(((1 + count) * size,), FLOAT)]))


def _jvp(
    tangents: Sequence[Tangent],
    states: Value,
    start: Value,
    span: Value,
    times: Value,
    *constants: Value,
    rates: Program,
    solver: _Solver,
) -> Tangent:
    (d_start, d_span, d_times, *d_constants), (size,) = tangents, start.shape
    if d_span is not None:  # starting later is starting from an earlier state
        earlier = ops.strong_multiply(evaluate(rates, [*constants, span[0], start])[0], -d_span[0])
        d_start = earlier if d_start is None else d_start + earlier
    total = None
    if d_times is not None:
        flags = (*[False] * len(constants), True, True)
        speeds = mapped(lambda *args: evaluate(rates, args)[0], [*constants, times, states], flags)
        total = ops.strong_multiply(speeds, d_times[:, None])
    if not (changes := compact([d_start, *d_constants])):
        return total
    active, count = present(d_constants), sum(x.size for x in changes)
    if count * size * max(times.size, 16) > _MOST_ENTRIES:
        raise FunctransValueError(
            f"The derivative of {size} states at {times.size} times in {count} values is too large to hold.\n"
            "Ask for fewer times, or write fixed steps with scan, whose gradient costs the same for any number."
        )
    first = flat([start, np.eye(count, size) * (d_start is not None)], FLOAT)
    larger = _with_sensitivities(rates, d_start is not None, active)
    is_doubted = may_jump(rates, (*active, False, True))
    is_rough = may_jump(rates, (True,) * len(rates.inputs))
    found = _ode(
        first, span, times, *constants, rates=larger, solver=solver.tighter(1e-8 if is_rough else 1e-6)
    )
    if not times.size:
        return total
    found = found * ops.select(solver.agree(states, found[:, :size]), 1.0, np.nan)
    found = ops.moveaxis(ops.reshape(found[:, size:], (times.size, count, size)), 1, 0)
    if is_doubted:
        flags = present([d_start, *d_constants])

        def moved(point: list[Value], side: int) -> Value:
            own = [
                x if y is None else y for x, y in zip((start, *constants), spread(point, flags), strict=True)
            ]
            own = list(map(ops.stop_gradient, [own[0], span, times, *own[1:]]))
            return _ode(*own, rates=rates, solver=solver.tighter(1e-12))

        found = found * confirmation(found, moved, pick([start, *constants], flags), 1e-9)
    change = ops.contract(flat(changes, FLOAT), found, [0], [0, 1, 2], [1, 2], strong=True)
    return change if total is None else change + total


_ode = solver_primitive(
    "ode",
    _solve,
    lambda start, span, times, *types, **params: ArrayType((times.size, start.size), FLOAT),
    _jvp,
)


class _Flow:
    """The user's problem in real numbers."""

    def __init__(
        self, owner: str, f: Function, y0: Array, span: Array, method: Any, options: dict[str, Any]
    ) -> None:
        if is_traced(options := lowered(options)):
            raise unsupported(f"A traced option of scipy.integrate.{owner}")
        if np.ndim(y0 := asarray(to_value(y0))) != 1:
            raise invalid(f"{owner} needs `y0` with one axis, not the shape {np.shape(y0)}")
        self._size, self._is_complex, self.span = len(y0), y0.dtype.kind == "c", real(span)
        self._start = self._packed(y0)
        forms = [Form(ArrayType((), FLOAT), weak=True), Form(ArrayType(self._start.shape, FLOAT))]
        (self._rates,), self._constants = traced_functions(
            owner, [functools.partial(self._rates_of, f)], forms, self._packed
        )
        given = {
            key: tuple(np.ravel(x).tolist()) if np.ndim(x) else x
            for key, x in options.items()
            if x is not None
        }
        self._solver = _Solver(self._rates, method, tuple(given.items()))

    def _rates_of(self, f: Function, t: Array, y: Array) -> Array:
        return f(t, self._unpacked(y))

    def _packed(self, y: Array) -> Value:
        if (value := to_value(y)).size not in (1, self._size):
            raise invalid(f"The function gives {value.size} rates for {self._size} states")
        value = ops.broadcast(ops.reshape(value, (value.size,)), (self._size,))
        return flat([ops.real(value), ops.imag(value)], FLOAT) if self._is_complex else real(value)

    def _unpacked(self, y: Array) -> Array:
        return y[..., : self._size] + 1j * y[..., self._size :] if self._is_complex else y

    def at(self, times: Array) -> Array:
        """The states, along the last axis."""
        given = real(times)
        operands = self._start, self.span, flat([given], FLOAT), *self._constants
        states = self._unpacked(wrap(_ode(*operands, rates=self._rates, solver=self._solver)))
        return states.reshape(*given.shape, self._size)

    def own_times(self) -> Array:
        """Those that the solver chooses. Their number depends on every value, so under `jit` each is a guard."""
        start, span, *constants = (
            concretize(ops.stop_gradient(x)) for x in (self._start, self.span, *self._constants)
        )
        inner = self._solver.run(self._rates, constants, start, span).t[1:-1]
        return wrap(ops.concatenate([self.span[:1], inner, self.span[1:]], 0))


@provides(integrate, calls_back=True, note="no events; under jit and vmap, pass `t_eval`")
def solve_ivp(
    theirs: Function,
    fun: Function,
    t_span: Array,
    y0: Array,
    method: Any = "RK45",
    t_eval: Array = None,
    dense_output: bool = False,
    events: object = None,
    vectorized: bool = False,
    args: Sequence[Any] | None = None,
    *,
    jac: object = None,  # the exact Jacobian takes its place
    **options: Any,
) -> Any:
    if events is not None or "jac_sparsity" in options:
        raise unsupported(f"solve_ivp with `{'jac_sparsity' if events is None else 'events'}=`")
    f = with_arguments(fun, tuple(() if args is None else args))
    flow = _Flow(
        "solve_ivp", (lambda t, y: f(t, y[:, None])) if vectorized else f, y0, t_span, method, options
    )
    times = flow.own_times() if t_eval is None else wrap(cast(t_eval, FLOAT))
    states = flow.at(times)
    success = np.all(np.isfinite(states))
    return optimize.OptimizeResult(
        t=times,
        y=states.T,
        sol=(lambda t: flow.at(t).T) if dense_output else None,
        t_events=None,
        y_events=None,
        success=success,
        status=np.where(success, 0, -1)[()],
    )


@provides(integrate, calls_back=True)
def odeint(
    theirs: Function,
    func: Function,
    y0: Array,
    t: Array,
    args: Any = (),
    Dfun: object = None,  # only speeds the solver up
    *,
    tfirst: bool = False,
    **options: Any,
) -> Array:
    if refused := [key for key in ("full_output", "ml", "mu") if options.pop(key, None)]:
        raise unsupported(f"odeint with `{refused[0]}=`")
    f, times = with_arguments(func, args), wrap(real(t))
    own = f if tfirst else lambda t, y: f(y, t)
    options = {"rtol": 1.49012e-8, "atol": 1.49012e-8} | {
        key: x for key, x in options.items() if x is not None
    }
    return _Flow("odeint", own, np.atleast_1d(wrap(real(y0))), times[[0, -1]], "odeint", options).at(times)
