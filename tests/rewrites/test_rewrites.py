import numpy as np
import pytest

from functrans._src import primitives as ops
from functrans._src.control import recompute
from functrans._src.core import evaluate, intern, type_of
from functrans._src.ir import check_program
from functrans._src.rewrites import inline_calls, partial_eval, simplify, transpose_program
from functrans._src.staging import stage
from tests.laws import assert_close, normal, refuses

X = normal(2, 3)


def program_of(function, count=1):
    return stage(function, [type_of(X)] * count)


def names(program):
    check_program(program)
    return [equation.primitive.name for equation in program.equations]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: [ops.sin(x), ops.cos(x)][:1], ["sin"]),
        (lambda x: [ops.sin(x) + ops.sin(x)], ["sin", "add"]),
        (lambda x: [x + ops.exp(np.float64(1))], ["add"]),
        (lambda x: [ops.negative(-x) * 1], []),
        (lambda x: [ops.reshape(ops.reshape(x, (6,)), (2, 3)).mT.mT], []),
        (lambda x: [ops.strong_multiply(x, 2)], ["multiply"]),
        (lambda x: [ops.strong_multiply(x, 0), x * 0], ["strong_multiply", "multiply"]),
        (
            lambda x: [x + ops.add_slice(ops.zeros(*x.type), x[0], ops.Slice.of(x.shape, [1]))],
            ["slice", "add_slice"],
        ),
        (lambda x: [x, ops.check_index(ops.argmax(x, axis=0), 2)][:1], ["argmax", "check_index"]),
    ],
)
def test_simplify_does_less_and_changes_no_result(function, expected):
    program, point = program_of(function), np.where(X > 0, X, np.inf)
    assert names(simplify(program)) == expected
    with np.errstate(invalid="ignore"):
        assert_close(evaluate(simplify(program), [point]), evaluate(program, [point]), 0)


def test_partial_evaluation_runs_early_what_the_known_outputs_need():
    program = program_of(lambda a, b: [ops.exp(a), ops.exp(a) * ops.cos(a) * b], 2)
    known, rest, forwarded, unknown = partial_eval(simplify(program), (False, True), (False, False))
    assert (names(known), forwarded, unknown) == (["exp"], (0,), (False, True))
    early, *residuals = evaluate(known, [X])
    assert_close([early, *evaluate(rest, [X, *residuals, 2 * X])], evaluate(program, [X, 2 * X]))


@pytest.mark.parametrize("function", [lambda x: [ops.sin(x)], lambda x: [x * x], lambda x: [1 / x]])
def test_what_is_not_linear_has_no_transpose(function):
    with refuses(TypeError, "not linear"):
        transpose_program(program_of(function), (True,), (True,))


def test_inlining_keeps_a_recomputation():
    body = program_of(lambda x: [ops.sin(x)])
    program = simplify(program_of(lambda x: [ops.sin(x), *recompute(x, program=body)]))
    assert names(inline_calls(program)) == ["sin", "sin"]


def test_only_equal_programs_are_interned_together():
    first, same, other = (intern(program_of(lambda x, c=c: [x * c])) for c in (0.0, 0.0, -0.0))
    assert first is same
    assert first is not other
