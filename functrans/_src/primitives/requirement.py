"""A check on values that needs no guard, and so works under vmap and inside loops."""

import numpy as np

from functrans._src.core import Primitive, no_derivative
from functrans._src.ir import Concrete
from functrans._src.primitives.rules import same_type, stacking


def _require(condition: Concrete, *shown: Concrete, error: type[Exception], message: str) -> Concrete:
    if not condition.all():
        for x in shown:
            message = message.replace("{}", str(np.broadcast_to(x, condition.shape)[~condition][0]), 1)
        raise error(message)
    return condition.copy()


# The boolean operand itself. Raises the error unless it is true everywhere. In the message, each {} shows a further
# operand, of the same shape, at the first entry that fails.
require_p = Primitive(
    "require", impl=_require, type_rule=same_type, jvp=no_derivative, batch=stacking, effect=True
)
