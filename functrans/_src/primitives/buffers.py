"""Primitives that return their operand unchanged, and say something about it."""

from typing import Any

from functrans._src.core import Primitive, no_derivative
from functrans._src.ir import Role
from functrans._src.primitives.rules import same_type, stacking
from functrans._src.primitives.tangents import linear


def _identity(name: str, **fields: Any) -> Primitive:
    fields = {"impl": lambda x: x, "jvp": linear, "transpose": lambda ct, x: (ct,), **fields}
    return Primitive(name, type_rule=same_type, batch=stacking, **fields)


stop_gradient = _identity("stop_gradient", jvp=no_derivative, transpose=None, role=Role.MOVE, view=True)
# The same values in a buffer of their own.
copy = _identity("copy", impl=lambda x: x.copy(), hint=True)
# Nothing else holds this buffer, so the next operation of the same Program may overwrite it.
donate = _identity("donate", view=True, hint=True)
# Every entry will be written before it is read, so a back end may leave these values out.
blank = _identity("blank", view=True)
