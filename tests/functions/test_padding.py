import numpy as np
import pytest

import functrans as ft
from tests.laws import (
    OTHER_DTYPES,
    cases,
    check_aliasing,
    check_call,
    check_function,
    check_refusal,
    check_values,
    normal,
)

MODES = [
    "constant",
    "edge",
    "wrap",
    "reflect",
    "symmetric",
    "linear_ramp",
    "maximum",
    "minimum",
    "mean",
    "median",
]


@pytest.mark.parametrize("mode", MODES)
def test_modes(mode):
    dtypes = (
        (np.float16, np.int8) if mode in ("maximum", "minimum", "median") else (np.float16, *OTHER_DTYPES[:3])
    )
    check_call(lambda A: (np.pad(A, ((1, 0), (2, 3)), mode), np.pad(A[:1], (2, 0), mode)), dtypes)
    check_values(
        lambda x, s, E: (np.pad(x, (8, 11), mode), np.pad(s, 1, mode), np.pad(E, ((0,), (1,)), mode))
    )
    check_aliasing(lambda A: np.pad(A, 0, mode))


@pytest.mark.parametrize("mode", ["reflect", "symmetric"])
def test_odd_reflection(mode):
    check_call(lambda A: np.pad(A, (2, 1), mode, reflect_type="odd"))
    check_values(
        lambda u: [np.pad(u[:n], (w, w), mode, reflect_type="odd") for n in (1, 2, 4) for w in (4, 13)]
    )


@cases(
    lambda A, s: (np.pad(A, 1, constant_values=s), np.pad(A, [[1], [2]], constant_values=[s])),
    lambda A, u: (
        np.pad(A, (1, 2), constant_values=u.reshape(2, 2)),
        np.pad(A, 1, constant_values=(u[0], 2)),
    ),
    lambda E: np.pad(E, 1, constant_values=(1, 2)),
    lambda A, s: np.pad(A, (3, 2), "linear_ramp", end_values=((s, 1), (2, -s))),
    lambda A: (np.pad(A, 2, "mean", stat_length=2), np.pad(A, 1, "maximum", stat_length=((1, 9), (3, 2)))),
)
def test_keywords(f):
    check_call(f, dtypes=(np.float32, np.int8))


def test_every_law():
    check_function(lambda A: np.pad(np.pad(A, 1, "reflect"), (0, 2), constant_values=A[0, 0]), normal(2, 3))


def test_a_function_as_the_mode():
    def continued(vector, widths, axis, options):
        vector[: widths[0]] = options["scale"] * vector[widths[0]] + axis

    check_call(lambda A, s: np.pad(A, (2, 1), continued, scale=s), dtypes=())


def test_the_empty_mode_keeps_the_middle():
    check_call(lambda A: np.pad(A, 1, "empty")[1:-1, 1:-1])


def test_widths_by_axis():
    got = ft.jit(lambda A: np.pad(A, {-1: (1, 2)}))(np.ones((2, 2)))
    np.testing.assert_array_equal(got, [[0, 1, 1, 0, 0]] * 2)


def test_a_constant_margin_is_one_update():
    names = [equation.primitive.name for equation in ft.trace(lambda A: np.pad(A, 2))(normal(3, 4)).equations]
    assert [name for name in names if name != "broadcast"] == ["update_slice"]


@cases(
    lambda A: np.pad(A, -1),
    lambda A: np.pad(A, 1.0),
    lambda A: np.pad(A, (1, 2, 3)),
    lambda A: np.pad(A, 1, "nearest"),
    lambda A: np.pad(A, 1, "edge", constant_values=1),
    lambda A: np.pad(A, 1, "maximum", stat_length=0),
    lambda E: np.pad(E, 1, "wrap"),
)
def test_refusals(f):
    check_refusal(f)
