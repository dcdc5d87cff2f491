import numpy as np
import pytest
from hypothesis import given, strategies as st

from functrans._src import primitives as ops
from functrans._src.core import guard
from functrans._src.ir import (
    ArrayType,
    Equation,
    Literal,
    Program,
    Var,
    check_program,
    format_program,
    last_uses,
)
from functrans._src.ir.types import broadcast_shapes, reshaped_strides
from functrans._src.staging import stage
from tests.laws import refuses

VECTOR = ArrayType((3,), np.dtype(float))
x, y, z, narrow = Var(VECTOR), Var(VECTOR), Var(VECTOR), Var(ArrayType((3,), np.dtype("float32")))
small_shapes = st.lists(st.integers(0, 3), max_size=3).map(tuple)


def sine(operand, result):
    return Equation(ops.sin, [operand], [result], {})


def test_a_program_prints_one_typed_line_for_each_equation():
    assert format_program(stage(lambda v: [ops.reduce_sum(v * 2, [0])], [VECTOR])).splitlines() == [
        "program(a: float64[3]) {",
        "  b: float64[3] = multiply(a, 2.0)",
        "  c: float64[] = reduce_sum(b, axes=(0,), keepdims=False)",
        "  return c",
        "}",
    ]


def test_a_guard_prints_its_line_without_the_folder():
    program = Program([x, y], [Equation(guard, [x, y], [], {"line": f"{__file__}:7"})], [])
    assert "guard(a, b, line='test_program.py:7')" in format_program(program)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (Program([x], [sine(y, z)], [z]), "not defined yet"),
        (Program([x], [sine(x, y), sine(x, y)], [y]), "again"),
        (Program([x], [sine(x, narrow)], [narrow]), r"should give float64\[3\]"),
        (Program([x, narrow], [Equation(ops.add, [x, narrow], [y], {})], [y]), "rejected"),
        (Program([x], [], [y]), "never defined"),
        (Program([x, x], [], [x]), "twice"),
    ],
)
def test_the_checker_finds_each_fault(program, message):
    with refuses(TypeError, message):
        check_program(program)


def test_a_variable_dies_at_its_last_use_unless_it_is_an_output():
    assert last_uses(Program([x], [sine(x, y), sine(x, z)], [z])) == [[y], [x]]


def test_literals_are_told_apart_by_their_bits():
    assert Literal(np.float64(0.0)).key != Literal(np.float64(-0.0)).key
    assert Literal(np.float64("nan")).key == Literal(np.float64("nan")).key


@given(small_shapes, small_shapes)
def test_broadcasting_equals_numpy(a, b):
    try:
        expected = np.broadcast_shapes(a, b)
    except ValueError:
        with refuses(ValueError, "could not be broadcast"):
            broadcast_shapes(a, b)
    else:
        assert broadcast_shapes(a, b) == expected


@given(st.permutations(range(3)), st.sampled_from([1, -1, 2]), st.integers(0, 2), st.data())
def test_a_reshape_is_a_view_exactly_where_numpy_makes_one(order, step, axis, data):
    array = np.zeros((2, 4, 6)).transpose(order)[(slice(None),) * axis + (slice(None, None, step),)]
    reshaped = array.reshape(data.draw(st.sampled_from([(-1,), (2, -1), (-1, 2), (1, -1, 3), (2, -1, 2)])))
    strides = reshaped_strides(array.shape, tuple(s // 8 for s in array.strides), reshaped.shape)
    assert (strides is not None) == np.shares_memory(array, reshaped)
