"""Checking derivatives against central differences."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from functrans import tree
from functrans._src.transforms.boundary.transformed import with_short_tracebacks
from functrans._src.transforms.derivatives.forward import jvp
from functrans._src.transforms.derivatives.reverse import vjp
from functrans.errors import FunctransError, FunctransTypeError, FunctransValueError

__all__ = ["WrongDerivativeError", "check_grads"]

Arrays: TypeAlias = list[Any]
Flat: TypeAlias = Callable[[Arrays], Arrays]

_MODES = {"fwd": "forward", "rev": "reverse"}
# No one step suits every function, but a wrong derivative agrees with the differences at none of these.
_STEP_FACTORS = (1.0, 1e-1, 1e1, 1e-2, 1e-3, 1e-4)


class WrongDerivativeError(FunctransError, AssertionError):
    """A derivative that disagrees with central differences."""


class _Tolerances(NamedTuple):
    step: float
    relative: float
    absolute: float
    rounding: float  # of a difference quotient, relative to the function's value


def _is_inexact(leaf: Any) -> bool:
    return isinstance(leaf, float | complex) or getattr(getattr(leaf, "dtype", None), "kind", "") in (
        "f",
        "c",
    )


def _norm(arrays: Sequence[Any]) -> float:
    return float(np.sqrt(sum(np.sum(np.abs(x) ** 2) for x in arrays)))


def _widened(arrays: Arrays) -> Arrays:
    return [np.asarray(x, np.result_type(x, np.float64)) for x in arrays]


class _Checker:
    def __init__(self, name: str, modes: Sequence[str], tolerances: _Tolerances, seed: int) -> None:
        self._name, self._modes, self._tolerances = name, modes, tolerances
        self._rng = np.random.default_rng(seed)

    def check(self, f: Flat, point: Arrays, order: int, applied: tuple[str, ...] = ()) -> None:
        """Check `f`, which is the user's function after the `applied` modes, and then its derivatives."""
        outputs = f([x.copy() for x in point])
        tangents = [self._random(x) * np.maximum(1, np.abs(x)) for x in point]
        cotangents = [self._random(np.asarray(y)) for y in outputs]
        floors = [
            self._tolerances.absolute + self._tolerances.rounding * np.abs(y) for y in _widened(outputs)
        ]
        derivatives: dict[str, Flat] = {
            "fwd": lambda x: list(jvp(f, (x,), (tangents,))[1]),
            "rev": lambda x: list(vjp(f, x)[1](cotangents)[0]),
        }
        for mode in self._modes:
            computed, faults = _widened(derivatives[mode](point)), []
            for slopes in self._differences(f, point, tangents):
                if mode == "fwd":
                    faults.append(self._forward_fault(computed, slopes, floors))
                else:
                    faults.append(self._reverse_fault(computed, tangents, cotangents, slopes, floors))
                if faults[-1] is None:
                    break
            else:
                raise self._error((mode, *applied), str(faults[0]))
        for mode in self._modes if order > 1 else ():
            self.check(derivatives[mode], point, order - 1, (mode, *applied))

    def _random(self, like: Any) -> Any:
        """Entries of either sign, and none so small that it would hide an error."""
        size = (2, *like.shape)
        real, imaginary = self._rng.uniform(0.5, 1.5, size) * self._rng.choice([-1, 1], size)
        return (real + 1j * imaginary if like.dtype.kind == "c" else real).astype(like.dtype)

    def _differences(self, f: Flat, point: Arrays, tangents: Arrays) -> Iterator[Arrays]:
        for factor in _STEP_FACTORS:
            step = self._tolerances.step * factor
            with np.errstate(all="ignore"):  # a long step may leave the function's domain
                ahead, behind = (
                    _widened(f([x + h * v for x, v in zip(point, tangents, strict=True)]))
                    for h in (step, -step)
                )
                slopes = [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]
            # A step that is lost in rounding would agree with any derivative that is wrongly zero.
            if factor >= 1 or step >= self._tolerances.rounding * self._tolerances.step * 10:
                yield slopes

    def _forward_fault(self, pushed: Arrays, slopes: Arrays, floors: Arrays) -> str | None:
        for i, (got, want, floor) in enumerate(zip(pushed, slopes, floors, strict=True)):
            typical = np.sum(np.abs(want)) / max(want.size, 1)
            with np.errstate(all="ignore"):
                excess = np.abs(got - want) - floor - self._tolerances.relative * (np.abs(want) + typical)
            if not np.all(excess <= 0):
                at = np.unravel_index(np.argmax(excess), want.shape)
                where = f"output {i}" + (f", entry {[int(k) for k in at]}" if at else "")
                return f"{where} has the slope {got[at]:.8g}, but central differences give {want[at]:.8g}"
        return None

    def _reverse_fault(
        self, pulled: Arrays, tangents: Arrays, cotangents: Arrays, slopes: Arrays, floors: Arrays
    ) -> str | None:
        """Compare the two sides of <Jᵀu, v> = <u, Jv>."""
        with np.errstate(all="ignore"):
            left = [np.conj(a) * v for a, v in zip(pulled, tangents, strict=True)]
            right = [np.conj(u) * b for u, b in zip(cotangents, slopes, strict=True)]
            got, want = (float(sum(np.sum(x.real) for x in side)) for side in (left, right))
            allowed = self._tolerances.relative * (_norm(left) + _norm(right)) + _norm(floors)
        if abs(got - want) <= allowed < np.inf:
            return None
        return f"a random sum of the outputs has the slope {got:.8g}, but central differences give {want:.8g}"

    def _error(self, modes: tuple[str, ...], fault: str) -> WrongDerivativeError:
        return WrongDerivativeError(
            f"The derivative of `{self._name}` is wrong at order {len(modes)}, in "
            f"{' over '.join(_MODES[mode] for mode in modes)} mode: along a random direction, {fault}.\n"
            "Check its custom rules and its uses of stop_gradient. Differences cannot judge a point at a kink or "
            "a jump, or where a value is not finite."
        )


def _check_options(f: Any, args: Any, order: Any, modes: Sequence[str]) -> None:
    if not callable(f) or not isinstance(args, tuple | list):
        raise FunctransTypeError(
            "check_grads takes a function and a tuple of its arguments, as in check_grads(f, (x,))."
        )
    if not isinstance(order, int) or order < 1:
        raise FunctransValueError(f"order must be a positive integer, not {order!r}.")
    if not modes or not set(modes) <= set(_MODES):
        raise FunctransValueError(f"modes must hold 'fwd', 'rev' or both, not {modes!r}.")


@with_short_tracebacks
def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 2,
    modes: Sequence[str] = ("fwd", "rev"),
    *,
    rtol: float | None = None,
    atol: float | None = None,
    eps: float | None = None,
    seed: int = 0,
) -> None:
    """Raise an AssertionError unless the derivatives of `f` at `args` agree with central differences.

    Every combination of `modes` is checked up to `order`, along random directions that `seed` fixes. Arguments
    and results may be trees, real or complex. The tolerances and the step `eps` follow the narrowest dtype
    among them: `rtol` is about 5e-7 for float64, and 2e-3 for float32.
    """
    modes = (modes,) if isinstance(modes, str) else modes
    _check_options(f, args, order, modes)
    # This refuses a leaf that has no derivative by its path, and promotes integers.
    leaves, structure = tree.flatten(vjp(lambda *args: args, *args)[0])

    def flat(point: Arrays) -> Arrays:
        return [y for y in tree.leaves(f(*tree.unflatten(structure, point))) if _is_inexact(y)]

    name = getattr(f, "__name__", type(f).__name__)
    outputs = flat([x.copy() for x in leaves])
    if not leaves or not outputs:
        raise FunctransValueError(
            f"There is nothing to check: `{name}` has no floating-point {'result' if leaves else 'argument'}."
        )
    unit = max(float(np.finfo(np.result_type(x)).eps) for x in leaves + outputs)
    step = unit ** (1 / 3) if eps is None else eps
    tolerances = _Tolerances(
        step,
        relative=unit**0.4 if rtol is None else rtol,
        absolute=4 * unit ** (2 / 3) if atol is None else atol,
        rounding=2 * unit / step,
    )
    _Checker(name, modes, tolerances, seed).check(flat, leaves, order)
