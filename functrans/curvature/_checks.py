"""Checks of the arguments that users give, and of the symmetry of their products."""

import numbers
from decimal import Decimal
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from functrans import tree
from functrans._src.backends.table import choose_backend
from functrans._src.core.device import is_on_device
from functrans._src.ir import is_bfloat16
from functrans._src.tree.subclasses import refuse_masked
from functrans._src.usercode import user_line
from functrans.errors import ConcretizationError, FunctransTypeError, FunctransValueError

Seed: TypeAlias = int | np.random.Generator | None


def count(value: object, name: str, least: int) -> int:
    """The argument `name` as an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise FunctransTypeError(f"{name} must be an integer, but is {value!r}.")
    if int(value) < least:
        raise FunctransValueError(f"{name} must be at least {least}, but is {value}.")
    return int(value)


def ends(top: int | None, bottom: int, size: int) -> tuple[int, int]:
    """The arguments `top` and `bottom` of `eigs`."""
    bottom = count(bottom, "bottom", 0)
    top = int(not bottom) if top is None else count(top, "top", 0)
    if not top + bottom:
        raise FunctransValueError("eigs was asked for no eigenvalues.\nMake top or bottom at least 1.")
    if top + bottom > size:
        raise FunctransValueError(
            f"eigs was asked for {top + bottom} eigenvalues (top={top}, bottom={bottom}), "
            f"but an operator of size {size} has only {size}.\nAsk for fewer."
        )
    return top, bottom


def tolerance(tol: object, default: float, floor: float) -> float:
    """The argument `tol`. The default rises to `floor`, and any other value is taken at its word."""
    if isinstance(tol, bool) or not isinstance(tol, numbers.Real):
        raise FunctransTypeError(f"tol must be a number, but is {tol!r}.")
    if not 0 < float(tol) < 1:
        raise FunctransValueError(f"tol is relative, and must lie between 0 and 1, but is {tol}.")
    return max(default, floor) if tol == default else float(tol)


def generator(seed: Seed) -> np.random.Generator:
    try:
        # A child, or the probes could repeat numbers from which the user built the operator with that seed.
        return np.random.default_rng(seed).spawn(1)[0]
    except (TypeError, ValueError):
        raise FunctransValueError(
            f"seed must be an integer from 0 up, a NumPy Generator or None, but is {seed!r}."
        ) from None


def has_device_leaf(x: object) -> bool:
    return type(x) is not np.ndarray and any(map(is_on_device, tree.leaves(x)))


def backend_for(name: str, params: object = None) -> str:
    """The argument `backend`. For parameters on the host, "auto" leaves the choice to each product."""
    if name == "auto" and not has_device_leaf(params):
        return name
    return choose_backend("cuda" if name == "auto" else name).name


def real_array(x: object, name: str) -> NDArray[Any]:
    """A CuPy array stays one."""
    refuse_masked(x, name)
    try:
        array = cast("NDArray[np.generic]", x) if is_on_device(x) else np.asarray(x)
    except ConcretizationError:
        raise ConcretizationError(
            f"This needs a plain array, but {name} is traced (at {user_line()}).\n"
            "They have derivatives in params, a vector, a scale and a shift. For anything else, use stop_gradient."
        ) from None
    except ValueError as error:
        raise FunctransValueError(
            f"{name} is not an array: {error}\nGive a vector or a tree like params."
        ) from None
    if is_bfloat16(array.dtype):
        return array.astype(np.float32)
    if array.dtype.kind == "O" and all(isinstance(item, numbers.Real | Decimal) for item in array.flat):
        return array.astype(float)
    if array.dtype.kind == "c":
        raise FunctransTypeError(
            f"{name} must hold real numbers, but holds {array.dtype}.\nPass real and imaginary parts separately."
        )
    if array.dtype.kind not in "biuf":
        raise FunctransTypeError(
            f"{name} must hold real numbers, but holds a value of type {type(x).__name__}.\n"
            "For a model, make its class a dataclass or decorate it with tree.register. Close over anything else."
        )
    return array


def refuse_asymmetry(difference: float, scale: float, eps: float) -> None:
    """`difference` is uᵀHv − vᵀHu for some unit vectors u and v."""
    if abs(difference) > max(1e-3, 100 * eps) * scale:
        raise FunctransValueError(
            f"The operator is not symmetric: u·Hv and v·Hu differ by {abs(difference) / scale:.1e} of its norm.\n"
            "Every product must use the same symmetric matrix: fix any randomness in the loss or the loader,\n"
            "or wrap changing batches in data.stream."
        )
