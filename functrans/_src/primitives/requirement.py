"""A check on values that needs no guard, and so works under vmap and inside loops."""

from functrans._src.core import Primitive, no_derivative
from functrans._src.ir import Concrete
from functrans._src.primitives.rules import same_type, stacking


def _require(condition: Concrete, *, error: type[Exception], message: str) -> Concrete:
    if not condition.all():
        raise error(message)
    return condition.copy()


# The boolean operand itself. Raises the error unless it is true everywhere.
require_p = Primitive(
    "require", impl=_require, type_rule=same_type, jvp=no_derivative, batch=stacking, effect=True
)
