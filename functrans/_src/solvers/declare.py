"""What the primitives of solvers share: rules for one problem that serve a batch, and Jacobians inside a rule."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.control.bodies import pull_back, push, vectorise
from functrans._src.core import Primitive, Tangent, Value, suspended, type_of
from functrans._src.interpreters import run
from functrans._src.ir import (
    ArrayType,
    Atom,
    Concrete,
    Equation,
    Program,
    Rule,
    Shape,
    all_equations,
    is_inexact,
)
from functrans._src.primitives.rules import batch_size
from functrans._src.rewrites.masks import Mask, compact, pick, present, spread
from functrans._src.staging import stage
from functrans.errors import unsupported

_STEPPED = {
    np.floor,
    np.ceil,
    np.trunc,
    np.rint,
    np.floor_divide,
    np.remainder,
    np.fmod,
    np.arctan2,
    np.copysign,
}
_SIZES, _QUOTIENTS = {np.absolute, np.fabs, np.sqrt, np.hypot}, {np.divide, np.reciprocal, np.power}


def mapped(function: Callable[..., Value], args: Sequence[Value], batched: Mask) -> Value:
    """`function` along the first axis of the flagged arguments."""
    types = [ArrayType(x.shape[flag:], x.dtype) for x, flag in zip(args, batched, strict=True)]
    program = stage(lambda *own: [function(*own)], types)
    return vectorise(program, args, batched, batch_size(batched, args), [True])[0]


def solver_primitive(name: str, impl: Rule, type_rule: Rule, jvp: Rule | None) -> Callable[..., Value]:
    """From the rules for one problem. The param `batch` is the shape of leading axes that all operands have."""

    def one(batch: Shape, types: Sequence[ArrayType | Value], params: dict[str, Any]) -> ArrayType:
        found: ArrayType = type_rule(*[ArrayType(t.shape[len(batch) :], t.dtype) for t in types], **params)
        return ArrayType((*batch, *found.shape), found.dtype)

    def solve_each(*operands: Concrete, batch: Shape, **params: Any) -> Concrete:
        result = np.empty(*one(batch, operands, params))
        with suspended(), np.errstate(all="ignore"):  # ties met on the way say nothing about the solution
            for index in np.ndindex(batch):
                result[index] = impl(*[np.asarray(x)[index] for x in operands], **params)
        return result[()]

    def push_each(tangents: Sequence[Tangent], *values: Value, batch: Shape, **params: Any) -> Tangent:
        def function(depth: int, *args: Value) -> Value:
            if depth:
                return mapped(functools.partial(function, depth - 1), args, (True,) * len(args))
            assert jvp is not None
            own = jvp(spread(args[len(values) :], present(tangents)), *args[: len(values)], **params)
            return ops.instantiate(own, args[0])

        return None if jvp is None else function(len(batch), *values, *compact(tangents))

    def batched(flags: Mask, *operands: Value, batch: Shape, **params: Any) -> Value:
        return primitive(
            *ops.batch_all(flags, operands), batch=(batch_size(flags, operands), *batch), **params
        )

    primitive: Primitive = Primitive(
        name,
        impl=solve_each,
        type_rule=lambda *types, batch, **params: one(batch, types, params),
        jvp=push_each,
        batch=batched,
    )
    return functools.partial(primitive, batch=())


_on_host = solver_primitive(
    "on_host",
    lambda *operands, function, type: function(*operands),
    lambda *types, function, type: type,
    None,
)


def on_host(function: Callable[..., object], operands: Sequence[Value], type: ArrayType) -> Value:
    """`function` of the operands' plain values, whenever those are known. It has no derivative."""
    return _on_host(*map(ops.stop_gradient, operands), function=function, type=type)


def as_function(program: Program, constants: Sequence[Concrete]) -> Callable[..., Any]:
    """A Program with one result, as SciPy calls a function."""
    types = program.input_types[len(constants) :]

    def function(*args: Any) -> Any:
        own = [np.asarray(x, t.dtype).reshape(t.shape)[()] for x, t in zip(args, types, strict=True)]
        return np.array(run(program, [*constants, *own])[0])[()]

    return function


def flat(values: Sequence[Value], dtype: np.dtype[Any]) -> Value:
    return ops.concatenate([ops.convert(ops.reshape(x, (x.size,)), dtype) for x in values], 0)


def unflat(vector: Value, likes: Sequence[Value | ArrayType]) -> list[Value]:
    ends = np.cumsum([0, *[x.size for x in likes]]).tolist()
    return [
        ops.convert(ops.reshape(vector[a:b], x.shape), x.dtype)
        for a, b, x in zip(ends, ends[1:], likes, strict=False)
    ]


def slopes(program: Program, args: Sequence[Value], active: Mask) -> Value:
    """The derivative of a Program's one result, with a row for each entry of the active arguments."""
    (result,), likes = program.output_types, [type_of(x) for x in pick(args, active)]
    count = sum(x.size for x in likes)
    if any(x.dtype.kind == "c" for x in likes):
        raise unsupported(
            "A solver's derivative in a complex value", "Close over its real and imaginary parts."
        )

    def forward(direction: Value, *own: Value) -> Value:
        tangent = push(program, own, spread(unflat(direction, likes), active))[1][0]
        return flat([ops.instantiate(tangent, result)], result.dtype)

    def backward(seed: Value, *own: Value) -> Value:
        parts = pull_back(program, own, active, [ops.reshape(seed, result.shape)])
        return flat(list(map(ops.instantiate, parts, likes)), result.dtype)

    flags = (True, *[False] * len(args))
    if count <= result.size:
        return mapped(forward, [np.eye(count, dtype=result.dtype), *args], flags)
    return mapped(backward, [np.eye(result.size, dtype=result.dtype), *args], flags).mT


def spoiled_unless(is_sound: Value, change: Value, tangents: Sequence[Tangent]) -> Value:
    """`change`, or else NaN along each of the tangents, even those that it does not seem to follow."""
    for tangent in compact(tangents):
        alarm = ops.select(is_sound, tangent.dtype.type(0), np.nan)
        spoiled = ops.reduce_sum(ops.strong_multiply(alarm, tangent), range(tangent.ndim))
        change = change + ops.convert(ops.real(spoiled), change.dtype)
    return change


def _has_steps(equation: Equation) -> bool:
    primitive, inputs, outputs, _ = equation
    kinds, ufunc = {x.type.dtype.kind for x in inputs}, getattr(primitive, "ufunc", None)
    if kinds & set("fc") and not all(is_inexact(y.type.dtype) for y in outputs):
        return ufunc not in (np.isnan, np.isfinite, np.isinf)
    has_cut = "c" in kinds and primitive.ties is not None
    return has_cut or ufunc in _STEPPED or (primitive.jumps and primitive is not ops.convert_p)


def may_jump(program: Program, moving: Mask) -> bool:
    """Whether the result may jump at a place that depends on the flagged inputs."""
    reached, met = set[Atom](pick(program.inputs, moving)), list[Equation]()
    for equation in program.equations:
        if not reached.isdisjoint(equation.inputs):
            reached.update(equation.outputs)
            met += all_equations(Program([], [equation], []))
    ufuncs = {getattr(equation.primitive, "ufunc", None) for equation in met}
    return any(map(_has_steps, met)) or bool(ufuncs & _SIZES and ufuncs & _QUOTIENTS)  # as in v / abs(v)


def confirmation(
    found: Value, solve: Callable[[list[Value], int], Value], point: Sequence[Value], noise: float
) -> Value:
    """1, or NaN if differences of `solve` disagree with its slopes `found`, by the entries of `point` along axis 0.

    Integrating a derivative misses what a jump in the integrand adds as it moves. `solve` also takes the side, 1 or
    -1, and has the relative error `noise`. Along the last axis, each result is judged by its own size.
    """
    here, found_now = ops.stop_gradient(flat(point, found.dtype)), ops.stop_gradient(found)
    step = 1e-4 * np.random.default_rng(0).uniform(0.5, 1, here.shape) * ops.select(here == 0, 1, here)
    above, below = (solve(unflat(here + side * step, point), side) for side in (1, -1))
    axes = range(found.ndim)
    expected, reach = (
        ops.contract(a, b, axes[:1], axes, axes[1:])
        for a, b in ((step, found_now), (abs(step), abs(found_now)))
    )
    miss, size, level = (
        ops.reduce_max(abs(x), range(x.ndim - 1)) for x in ((above - below) / 2 - expected, reach, above)
    )
    return ops.select(ops.reduce_max(miss - 2e-3 * size - noise * level, [0]) <= 0, 1.0, np.nan)
