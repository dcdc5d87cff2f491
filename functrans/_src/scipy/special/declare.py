"""Declaring SciPy's ufuncs, and the further functions that their derivatives need, as primitives."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from functrans._src import primitives as ops
from functrans._src.core import Value
from functrans._src.ir import DType, Rule
from functrans._src.primitives.pointwise import common_dtype
from functrans._src.primitives.transcendental import where_infinite
from functrans._src.scipy.fixed import refuse
from functrans._src.scipy.namespace import NOTES
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError


def ufunc(name: str, *slopes: Rule | str | None, **fields: Any) -> ops.Elementwise:
    """SciPy's ufunc `name`, with a slope for each operand.

    In place of a slope stands the operand's name where we provide none, and None where SciPy rounds it.
    """
    function = getattr(special, name)
    missing = ", ".join(f"`{slope}`" for slope in slopes if isinstance(slope, str))
    NOTES[function] = f"no derivative in {missing}" if missing else ""
    rules = [refuse(f"scipy.special.{name}", slope) if isinstance(slope, str) else slope for slope in slopes]
    if rules:
        fields = {"ties": where_infinite, "limits": (0, 1, np.inf), **fields}
    return ops.elementwise(function, name=f"scipy_{name}", derivative=rules or None, **fields)


def auxiliary(
    name: str, compute: Callable[..., Any], *slopes: Rule | None, real: bool = False
) -> ops.Elementwise:
    """A primitive of our own. `compute` gets flat arrays of one length, in double precision."""

    def signature(kinds: tuple[Any, ...]) -> tuple[DType, ...]:
        dtype = common_dtype(kinds)
        if real and dtype.kind == "c":
            raise FunctransTypeError(f"{name} takes no complex numbers (at {user_line()}).")
        return (dtype if dtype.char in "fdFD" else np.dtype(float),) * (len(kinds) + 1)

    def impl(*operands: Any, **params: Any) -> Any:
        arrays = np.broadcast_arrays(*operands)
        with np.errstate(all="ignore"):
            result = compute(*[x.astype(np.promote_types(x.dtype, float)).ravel() for x in arrays], **params)
            return result.astype(arrays[0].dtype, copy=False).reshape(arrays[0].shape)[()]

    return ops.elementwise(f"scipy_{name}", impl=impl, signature=signature, derivative=slopes)


def widen(x: Value) -> Value:
    """`x` in double precision."""
    return ops.convert(x, np.promote_types(x.dtype, float))
