import numpy as np

import functrans as ft
from tests.laws import assert_close, check_derivatives, normal, refuses

X = normal(3)


def test_a_program_is_typed_printed_called_and_transformed():
    program = ft.trace(lambda x, scale: {"y": np.sin(x) * scale})(X, scale=2.0)
    program.check()
    assert [e.primitive.name for e in program.equations] == ["sin", "multiply"]
    assert "float64[3] = sin(a)" in str(program)
    assert_close(program(2 * X, scale=3.0), {"y": 3 * np.sin(2 * X)})
    check_derivatives(lambda x: program(x, scale=3.0), X, second=False)


def test_constants_keep_the_values_that_they_had():
    constant = np.ones(5000)
    program = ft.trace(lambda s: s * constant)(1.0)
    constant[:] = 0
    assert_close(program(2.0), np.full(5000, 2.0))


def test_guards_hold_or_raise():
    program = ft.trace(lambda x: x[x > 0] if x[0] > 0 else x)(np.array([1.0, -1, 2]))
    assert_close(program(np.array([3.0, 4, -5])), np.array([3.0, 4]))
    for other in ([-1.0, 1, 2], [1.0, 1, 2]):
        with refuses(ValueError, "another outcome.*test_trace.py"):
            program(np.array(other))


def test_other_arguments_are_refused():
    program = ft.trace(lambda x, mode: x)(X, "fast")
    with refuses(TypeError, r"float64\[3\] as args\[0\], but got float64\[2\]"):
        program(X[:2], "fast")
    with refuses(ValueError, "'fast'"):
        program(X, "slow")
    with refuses(ValueError, "same structure"):
        program(X)
