"""Marking the tangents of a custom rule that is not linear, and so serves forward mode alone."""

from typing import NoReturn

from functrans._src.core import Primitive, Value
from functrans._src.primitives.rules import same_type
from functrans.errors import FunctransTypeError


def nonlinear_error(rule: str) -> FunctransTypeError:
    return FunctransTypeError(
        f"{rule[0].upper()}{rule[1:]} is not linear in the derivatives that it is given, or decides by their "
        "values, so it cannot serve the other mode.\nMove that part, such as an iterative solve, into a function "
        "with a custom rule of its own, and apply that."
    )


def _refuse_transpose(cotangent: Value, x: Value, *, rule: str) -> NoReturn:
    raise nonlinear_error(rule)


# Marks a tangent from a rule that is not linear. Forward mode may use it.
forward_only: Primitive = Primitive(
    "forward_only",
    impl=lambda x, rule: x,
    type_rule=lambda x, rule: same_type(x),
    jvp=lambda tangents, y, x, rule: tangents[0],
    transpose=_refuse_transpose,
    batch=lambda batched, x, rule: forward_only(x, rule=rule),
    expand=lambda x, rule: x,
    view=True,
)
