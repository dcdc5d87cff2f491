"""Arguments in which we provide no derivative. Asking for one raises; it is never taken as zero."""

from collections.abc import Callable
from typing import Any, NoReturn

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, wrap
from functrans._src.array.promotion import asarray, to_value
from functrans._src.core import Primitive, Tracer
from functrans._src.usercode import user_line
from functrans.errors import UnsupportedError


def refuse(function: str, argument: str) -> Callable[..., NoReturn]:
    """A rule that raises."""

    def rule(*args: Any, **params: Any) -> NoReturn:
        raise UnsupportedError(
            f"{function} has no derivative in `{argument}` (at {user_line()}).\n"
            f"Keep `{argument}` out of the differentiated arguments, or pass stop_gradient({argument})."
        )

    return rule


fixed_p: Primitive = Primitive(
    "scipy_fixed",
    impl=lambda x, function, argument: x.copy(),
    type_rule=ops.same_type,
    jvp=lambda tangents, y, x, function, argument: refuse(function, argument)(),
    batch=lambda batched, x, **params: fixed_p(x, **params),
    expand=lambda x, **params: x,
)


def fixed(x: Array, function: str, argument: str) -> Array:
    """`x`, which may be batched or compiled, but not differentiated."""
    value = to_value(x)
    if isinstance(value, Tracer) and value.dtype.kind in "fc":
        return wrap(fixed_p(value, function=function, argument=argument))
    return asarray(x)
