"""SciPy's root finders and minimisers. SciPy solves, on plain arrays, and the solution gets the derivative of a root.

A result has the fields that we can give a right derivative, and the counts. The others are left out.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import optimize

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import cast, is_traced, to_value
from functrans._src.control.bodies import pull_back
from functrans._src.core import Value, evaluate, intern
from functrans._src.functions.calls import Function, lowered
from functrans._src.ir import ArrayType, Concrete
from functrans._src.scipy.namespace import provides
from functrans._src.solvers.borrowed import borrow
from functrans._src.solvers.declare import as_function, flat, on_host, slopes
from functrans._src.solvers.functions import traced_functions
from functrans._src.solvers.roots import implicit
from functrans._src.staging import stage
from functrans._src.transforms.boundary.calling import as_called
from functrans._src.transforms.control.bodies import Form
from functrans.errors import unsupported

FLOAT = np.dtype(float)
_COUNTS = ("status", "nit", "nfev")
_LOST_PRECISION = "precision loss"  # BFGS often ends so at a minimum; the root's own check then decides

_solver = functools.partial(provides, optimize, calls_back=True)


def real(x: Array) -> Value:
    if to_value(x).dtype.kind == "c":
        raise unsupported("This solver with complex values", "Solve for their real and imaginary parts.")
    return cast(x, FLOAT)


def with_arguments(f: Function, args: Any, **kwargs: Any) -> Function:
    return functools.partial(_call, f, args if isinstance(args, tuple) else (args,), kwargs)


def _call(f: Function, args: tuple[Any, ...], kwargs: dict[str, Any], *own: Array) -> Any:
    return as_called(f)(*own, *args, **kwargs)


def _refuse(name: str, **given: object) -> None:
    for key, value in given.items():
        if value is not None and value is not False and not (isinstance(value, tuple | list) and not value):
            raise unsupported(f"scipy.optimize.{name} with `{key}=`", "Use custom_root.")


class _Problem:
    """The user's functions of `x`, as Programs. The first is the one to solve."""

    def __init__(self, theirs: Function, like: Value, args: Any, f: Function, **others: Any) -> None:
        self._theirs, self._type = theirs, ArrayType(like.shape, FLOAT)
        self._others = {key: g for key, g in others.items() if callable(g)}
        self._settings = {key: g for key, g in others.items() if not callable(g) and g is not None}
        args = tuple(args) if theirs is optimize.newton else args  # the others take a list for one argument
        functions = [with_arguments(g, args) for g in (f, *self._others.values())]
        forms = [Form(self._type, weak=not like.shape)]
        self.programs, self.constants = traced_functions(theirs.__name__, functions, forms, real)

    def solve(
        self,
        run: Callable[..., Any],
        starts: Sequence[Value],
        options: dict[str, Any],
        residual: Callable[..., Value] | None = None,
    ) -> optimize.OptimizeResult:
        """`run(SciPy's function with f and the options filled in, *starts)` gives a result with `x` and `success`."""
        if is_traced(options := lowered(options)):
            raise unsupported(f"A traced option of scipy.optimize.{self._theirs.__name__}")
        size, count, programs = self._type.size, len(starts), self.programs
        theirs, names, settings = self._theirs, list(self._others), self._settings | options

        def packed(*operands: Concrete) -> Concrete:
            f, *others = [as_function(program, operands[count:]) for program in programs]
            filled = functools.partial(theirs, f, **dict(zip(names, others, strict=True)), **settings)
            found = run(filled, *operands[:count])
            is_usable = found["success"] or _LOST_PRECISION in str(found.get("message"))
            return np.append(
                found["x"], [is_usable, found["success"], *[found.get(key, 0) for key in _COUNTS]]
            )

        def equations(*args: Value) -> list[Value]:
            own = [*args[:-1], ops.reshape(args[-1], self._type.shape)]
            return [
                flat(evaluate(programs[0], own) if residual is None else [residual(programs[0], own)], FLOAT)
            ]

        found = on_host(packed, [*starts, *self.constants], ArrayType((size + 2 + len(_COUNTS),), FLOAT))
        types = [*programs[0].input_types[:-1], ArrayType((size,), FLOAT)]
        x = implicit(found[:size], self.constants, intern(stage(equations, types)))
        still = ops.stop_gradient(x)
        x = still + ops.strong_multiply(ops.select(found[size] != 0, 1.0, np.nan), x - still)
        self.x = ops.reshape(x, self._type.shape)
        counts = [
            wrap(ops.convert(found[size + 2 + i], np.dtype(int)), weak=True) for i in range(len(_COUNTS))
        ]
        return optimize.OptimizeResult(
            x=wrap(self.x),
            success=wrap(found[size + 1] != 0, weak=True),
            **dict(zip(_COUNTS, counts, strict=True)),
        )

    def at_solution(self) -> tuple[Array, Array]:
        """The first function there, and its Jacobian."""
        args = [*self.constants, self.x]
        jacobian = slopes(self.programs[0], args, (*[False] * len(self.constants), True)).mT
        return self.value(), wrap(jacobian)

    def value(self) -> Array:
        return wrap(evaluate(self.programs[0], [*self.constants, self.x])[0])


def _fields(found: Any) -> dict[str, Any]:
    return {
        "x": found.root,
        "success": found.converged,
        "nit": found.iterations,
        "nfev": found.function_calls,
    }


def _root_results(found: optimize.OptimizeResult) -> Any:
    results = optimize.RootResults.__new__(optimize.RootResults)
    for key, own in (
        ("root", "x"),
        ("converged", "success"),
        ("iterations", "nit"),
        ("function_calls", "nfev"),
    ):
        setattr(results, key, found[own])
    return results


@_solver("brentq", "brenth", "bisect", "ridder", "toms748")
def bracketing(
    theirs: Function,
    f: Function,
    a: Array,
    b: Array,
    args: Any = (),
    *,
    full_output: bool = False,
    **options: Any,
) -> Any:
    ends = [ops.reshape(real(x), ()) for x in (a, b)]
    found = _Problem(theirs, ends[0], args, f).solve(
        lambda solve, *ends: _fields(solve(*ends, full_output=True)[1]), ends, options
    )
    return (found.x, _root_results(found)) if full_output else found.x


@_solver()
def newton(
    theirs: Function,
    func: Function,
    x0: Array,
    fprime: Function | None = None,
    args: Any = (),
    *,
    fprime2: Function | None = None,
    x1: Array = None,
    full_output: bool = False,
    **options: Any,
) -> Any:
    starts = [real(x) for x in (x0, x1) if x is not None]
    _refuse("newton on arrays", full_output=full_output and bool(starts[0].shape))

    def run(solve: Function, first: Concrete, second: Concrete | None = None) -> dict[str, Any]:
        found = solve(first, x1=second, full_output=True)
        return {"x": found[0], "success": found[1].all()} if first.size > 1 else _fields(found[1])

    found = _Problem(theirs, starts[0], args, func, fprime=fprime, fprime2=fprime2).solve(
        run, starts, options
    )
    return (found.x, _root_results(found)) if full_output else found.x


@_solver()
def root_scalar(
    theirs: Function,
    f: Function,
    args: Any = (),
    method: str | None = None,
    bracket: Array = None,
    fprime: Any = None,
    fprime2: Any = None,
    x0: Array = None,
    x1: Array = None,
    **options: Any,
) -> Any:
    _refuse("root_scalar", fprime=fprime is True, fprime2=fprime2 is True)
    given = {key: real(x) for key, x in {"bracket": bracket, "x0": x0, "x1": x1}.items() if x is not None}
    keys = list(given)

    def run(solve: Function, *starts: Concrete) -> dict[str, Any]:
        return _fields(solve(method=method, **{key: x.tolist() for key, x in zip(keys, starts, strict=True)}))

    problem = _Problem(theirs, np.zeros(()), args, f, fprime=fprime, fprime2=fprime2)
    return _root_results(problem.solve(run, list(given.values()), options))


def _vector(x: Array) -> Value:
    return flat([real(x)], FLOAT)


@_solver()
def root(
    theirs: Function,
    fun: Function,
    x0: Array,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    **options: Any,
) -> Any:
    _refuse("root", jac=jac is True, callback=options.get("callback"))
    start = _vector(x0) if method.lower() in ("hybr", "lm") else real(x0)
    problem = _Problem(theirs, start, args, fun, jac=jac)
    found = problem.solve(lambda solve, x: solve(x, method=method), [start], options)
    return optimize.OptimizeResult(found, fun=problem.value())


@_solver()
def fsolve(
    theirs: Function,
    func: Function,
    x0: Array,
    args: Any = (),
    fprime: Function | None = None,
    **options: Any,
) -> Any:
    def run(solve: Function, x: Concrete) -> dict[str, Any]:
        found, counts, status, _ = solve(x, full_output=True)
        return {"x": found, "success": status == 1, "status": status, "nfev": counts["nfev"]}

    is_full, problem = (
        options.pop("full_output", False),
        _Problem(theirs, _vector(x0), args, func, fprime=fprime),
    )
    found = problem.solve(run, [_vector(x0)], options)
    return (found.x, {"nfev": found.nfev, "fvec": problem.value()}, found.status, "") if is_full else found.x


@_solver()
def fixed_point(theirs: Function, func: Function, x0: Array, args: Any = (), **options: Any) -> Array:
    return (
        _Problem(theirs, real(x0), tuple(args), func)
        .solve(
            lambda solve, x: {"x": solve(x), "success": True},
            [real(x0)],
            options,
            lambda program, own: evaluate(program, own)[0] - own[-1],
        )
        .x
    )


def _gradient(program: Any, own: list[Value], is_squared: bool = False) -> Value:
    (value,) = evaluate(program, own)
    seed = value if is_squared else ops.full(value.shape, 1, FLOAT)
    return ops.instantiate(pull_back(program, own, (*[False] * (len(own) - 1), True), [seed])[0], own[-1])


@_solver(note="without bounds or constraints")
def minimize(
    theirs: Function,
    fun: Function,
    x0: Array,
    args: Any = (),
    method: str | None = None,
    jac: Any = None,
    hess: Any = None,
    **options: Any,
) -> Any:
    _refuse("minimize", **{key: options.get(key) for key in ("bounds", "constraints", "callback", "hessp")})
    both = as_called(fun)
    fun, jac = [lambda *xs, k=k: both(*xs)[k] for k in (0, 1)] if jac is True else (fun, jac)
    problem = _Problem(theirs, _vector(x0), args, fun, jac=jac, hess=hess)
    found = problem.solve(lambda solve, x: solve(x, method=method), [_vector(x0)], options, _gradient)
    value, jacobian = problem.at_solution()
    return optimize.OptimizeResult(found, fun=np.reshape(value, ())[()], jac=jacobian[0])


def _scalar_minimum(
    f: Function, args: Any, bracket: Array, bounds: Array, method: Any, options: dict[str, Any]
) -> optimize.OptimizeResult:
    given = {key: real(x) for key, x in {"bracket": bracket, "bounds": bounds}.items() if x is not None}
    keys, problem = list(given), _Problem(optimize.minimize_scalar, np.zeros(()), args, f)

    def run(solve: Function, *ends: Concrete) -> Any:
        return solve(method=method, **{key: x.tolist() for key, x in zip(keys, ends, strict=True)})

    found = problem.solve(run, list(given.values()), options, _gradient)
    if bounds is not None:
        # The search stops just short of a bound that holds the minimum, which then moves with that bound.
        x, ends = ops.stop_gradient(problem.x), ops.stop_gradient(given["bounds"])
        is_low = x - ends[0] < ends[1] - x
        end = ops.select(is_low, given["bounds"][0], given["bounds"][1])
        still = ops.stop_gradient(end)
        tolerance = (options.get("options") or {}).get("xatol", options.get("tol") or 1e-5)
        is_near = abs(x - still) <= tolerance + 3e-8 * abs(x)  # SciPy's test for stopping
        at = [*map(ops.stop_gradient, problem.constants), ops.select(is_near, still, x)]
        slope = ops.reshape(_gradient(problem.programs[0], at), ())
        is_held = is_near & ops.select(is_low, slope > 0, slope < 0)
        problem.x = ops.select(is_held, x + (end - still), problem.x)
    return optimize.OptimizeResult(found, x=wrap(problem.x), fun=np.reshape(problem.value(), ())[()])


@_solver()
def minimize_scalar(
    theirs: Function,
    fun: Function,
    bracket: Array = None,
    bounds: Array = None,
    args: Any = (),
    method: Any = None,
    **options: Any,
) -> Any:
    return _scalar_minimum(fun, args, bracket, bounds, method, options)


@_solver("brent", "golden", note="without `full_output`")
def by_bracket(
    theirs: Function, func: Function, args: Any = (), brack: Array = None, tol: Any = None, **options: Any
) -> Array:
    _refuse(theirs.__name__, full_output=bool(options.pop("full_output", False)))
    return _scalar_minimum(func, args, brack, None, theirs.__name__, {"tol": tol, "options": options}).x


@_solver(note="without `full_output`")
def fminbound(
    theirs: Function,
    func: Function,
    x1: Array,
    x2: Array,
    args: Any = (),
    xtol: float = 1e-5,
    maxfun: int = 500,
    full_output: bool = False,
    disp: int = 1,
) -> Array:
    _refuse("fminbound", full_output=bool(full_output))
    options = {"options": {"xatol": xtol, "maxiter": maxfun, "disp": disp}}
    return _scalar_minimum(func, args, None, [x1, x2], "bounded", options).x


@_solver(note="without bounds, and with the plain loss")
def least_squares(
    theirs: Function,
    fun: Function,
    x0: Array,
    jac: Any = "2-point",
    bounds: Any = (-np.inf, np.inf),
    *,
    args: Any = (),
    kwargs: dict[str, Any] | None = None,
    **options: Any,
) -> Any:
    is_free = (
        isinstance(bounds, tuple | list) and not is_traced(bounds) and all(np.isinf(x).all() for x in bounds)
    )
    _refuse("least_squares", bounds=not is_free, loss=options.get("loss", "linear") != "linear")
    _refuse("least_squares", callback=options.get("callback"))
    fun, jac = (with_arguments(f, tuple(args), **kwargs or {}) if callable(f) else f for f in (fun, jac))
    problem = _Problem(theirs, _vector(x0), (), fun, jac=jac)
    found = problem.solve(
        lambda solve, x: solve(x), [_vector(x0)], options, functools.partial(_gradient, is_squared=True)
    )
    value, jacobian = problem.at_solution()
    misses = np.ravel(value)
    return optimize.OptimizeResult(
        found, fun=misses, cost=misses @ misses / 2, jac=jacobian, grad=misses @ jacobian
    )


borrow(optimize, "rosen", "rosen_der", "rosen_hess", "rosen_hess_prod")
