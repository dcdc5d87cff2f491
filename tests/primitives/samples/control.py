"""Loops, branches and custom calls. Each body is written once, for primitives (`ops`) and for NumPy."""

import numpy as np
from hypothesis import strategies as st

from functrans._src import primitives as ops
from functrans._src.control import CustomRule, System
from functrans._src.core import evaluate, type_of
from functrans._src.ir import ArrayType
from functrans._src.rewrites import jvp_program
from functrans._src.staging import stage
from tests.primitives.samples import Sample
from tests.primitives.strategies import generators, shapes, values


def _program(body, operands):
    return stage(lambda *args: body(ops, *args), [*map(type_of, operands)])


def _operands(draw, count):
    rng, shape = draw(generators), draw(shapes(max_rank=2))
    return [values(rng, shape) for _ in range(count)]


def _scan_step(xp, w, a, b, x):
    return [xp.sin(b * w), a + x, a * x]


@st.composite
def scan(draw):
    w, a, b = _operands(draw, 3)
    length, reverse = draw(st.sampled_from([3, 1, 0])), draw(st.booleans())
    xs = values(draw(generators), (length, *w.shape))

    def reference(w, a, b, xs):
        ys = np.empty_like(xs)
        for i in range(length)[:: -1 if reverse else 1]:
            a, b, ys[i] = _scan_step(np, w, a, b, xs[i])
        return a, b, ys

    params = {"body": _program(_scan_step, [w] * 4), "consts": 1, "carries": 2}
    return Sample((w, a, b, xs), params | {"length": length, "reverse": reverse}, reference, dtypes=())


def _while_step(xp, w, left, a):
    return [left - 1, xp.sin(a * w) + a]


@st.composite
def while_loop(draw):
    w, a = _operands(draw, 2)
    operands = (w, np.int64(draw(st.sampled_from([3, 1, 0]))), a)

    def reference(w, left, a):
        while left > 0:
            left, a = _while_step(np, w, left, a)
        return left, a

    test = _program(lambda xp, w, left, a: [left > 0], operands)
    params = {"test": test, "body": _program(_while_step, operands), "consts": 1, "carries": 2}
    return Sample(operands, params, reference, dtypes=(), others=(w / 2, np.int64(2), a / 3))


_BRANCHES = [
    lambda xp, a, b: [a * b, xp.sin(a)],
    lambda xp, a, b: [xp.cos(b), a + b],
    lambda xp, a, b: [xp.exp(a), -a],
]


@st.composite
def switch(draw):
    (a, b), index = _operands(draw, 2), np.intp(draw(st.integers(0, 2)))
    return Sample(
        (index, a, b),
        {"branches": tuple(_program(branch, [a, b]) for branch in _BRANCHES)},
        lambda index, a, b: _BRANCHES[index](np, a, b),
        dtypes=(),
        others=((index + 1) % 3, a / 2, b / 3),
    )


@st.composite
def custom_call(draw):
    operands, body = _operands(draw, 2), _BRANCHES[0]
    program = _program(body, operands)
    rule = CustomRule(
        body,
        program.input_types,
        program.output_types,
        lambda *arrays: evaluate(program, arrays, plain=True),
        lambda active: jvp_program(program, active),
        lambda: program,
        is_open=draw(st.booleans()),
    )
    return Sample(tuple(operands), {"rule": rule}, lambda a, b: body(np, a, b), dtypes=())


@st.composite
def custom_linear(draw):
    saved, da, db = _operands(draw, 3)
    like = ArrayType(saved.shape, saved.dtype)
    backward = stage(lambda saved, ct: [ct * ops.cos(saved), ct * saved], [like, like])
    return Sample(
        (saved, da, db),
        {"backward": backward, "residuals": 1},
        lambda saved, da, db: [da * np.cos(saved) + db * saved],
        dtypes=(),
        fixed=(0,),
    )


@st.composite
def forward_only(draw):
    return Sample(tuple(_operands(draw, 1)), {"rule": "a rule"}, lambda x: x)


@st.composite
def linear_solve(draw):
    rng, size = draw(generators), draw(st.integers(1, 3))
    matrix, b = (
        values(rng, (size, size)) / 4 + 3 * np.eye(size),
        values(rng, (*draw(shapes(max_rank=1)), size)),
    )

    def system(turn, adjoint):
        product = stage(
            lambda a, x: [ops.reduce_sum(turn(a) * x, [1])], [type_of(matrix), type_of(matrix[0])]
        )
        return System(product, lambda constants, rows: np.linalg.solve(turn(constants[0]), rows.T).T, adjoint)

    backward = system(lambda a: a.mT, lambda: forward)
    forward = system(lambda a: a, lambda: backward)
    return Sample((b, matrix), {"system": forward}, lambda b, a: b @ np.linalg.inv(a).T, dtypes=())


SAMPLES = {
    f.__name__: f()
    for f in (scan, while_loop, switch, custom_call, custom_linear, forward_only, linear_solve)
}
