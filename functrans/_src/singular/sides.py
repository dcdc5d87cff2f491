"""The derivative at a tie that opens: that from both sides if they agree, and else the convention.

A smooth function has the same derivative whichever way its ties are broken, as long as one neighbouring point
breaks them all. Sides that differ show a true kink.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from functrans._src.core import Value, derived, evaluate
from functrans._src.ir import Concrete, DType, Program, all_equations, real_dtype
from functrans._src.rewrites.masks import Mask
from functrans._src.singular.limits import JITTERED, LADDER, Limit, confirms, largest, limit_of, until_noisy
from functrans._src.singular.neighbours import ROUNDS_OFF, Near, Neighbours
from functrans._src.singular.running import Look, run_look
from functrans._src.singular.widening import DOUBLE, LONG, widened, wider

_RIGHT, _LEFT = 1.0, -1.0


def _from_side(program: Program, args: Sequence[Value], numbers: Sequence[Value]) -> list[Value]:
    side, *shift = numbers
    return [
        y.here
        for y in Neighbours([side] * 2, True, shift[0] if shift else None).run(program, map(Near, args))
    ]


def _by_convention(program: Program, args: Sequence[Value], numbers: Sequence[Value]) -> list[Value]:
    return [y.here for y in Neighbours([numbers[0]] * 2, False).run(program, map(Near, args))]


def _look_at_rounding(program: Program, args: Sequence[Value], numbers: Sequence[Value]) -> list[Value]:
    Neighbours([numbers[0]] * 2, False, rings=ROUNDS_OFF).run(program, map(Near, args))
    return []


def _as_usual(program: Program, args: Sequence[Value], numbers: Sequence[Value]) -> list[Value]:
    return evaluate(program, args)


@derived
def _is_narrow(program: Program) -> bool:
    dtypes = {y.type.dtype for equation in all_equations(program) for y in equation.outputs}
    return any(wider(dtype, DOUBLE) != dtype for dtype in dtypes)


def _are_equal(a: Concrete, b: Concrete) -> bool:
    """Whether they are finite and equal to rounding, entry by entry."""
    is_close = (a == b).all() or (abs(a - b) <= 256 * np.finfo(a.dtype).eps * abs(a)).all()
    return bool(is_close and np.isfinite(a).all())


def _agree(a: Concrete, b: Concrete, error: Concrete | float = 0) -> Concrete:
    return np.isfinite(a - b) & (abs(a - b) <= 1e-8 * abs(a) + 1e-13 * largest(a) + error)  # type: ignore[no-any-return]


class Sides:
    """A derivative's Program at one point. Its results are joined as real numbers, behind the axes of any vmaps."""

    def __init__(
        self, program: Program, args: Sequence[Concrete], is_shared: Mask, backend: str | None
    ) -> None:
        self._program, self._args, self._is_shared, self._backend = program, args, is_shared, backend

    def settled(self, usual: Sequence[Concrete]) -> Sequence[Concrete]:
        """The results to return in place of the `usual` ones."""
        left = self._run(_from_side, _LEFT)
        if all(map(_are_equal, usual, left)):  # true if the function is smooth, and else the convention
            return usual
        if _is_narrow(self._program):
            return self._in_wider(DOUBLE, self._backend, usual)
        results = self._split(self._decided(self._joined(usual), self._joined(left)), usual)
        if all(np.isfinite(y).all() for y in results) or all(wider(y.dtype, LONG) == y.dtype for y in usual):
            return results
        if not run_look(_look_at_rounding, self._program, self._args, [_RIGHT], self._backend)[1]:
            return results
        longer = self._in_wider(LONG, None, usual)
        return [
            np.where(np.isfinite(y) | np.isnan(z), y, z)[()] for y, z in zip(results, longer, strict=True)
        ]

    def _in_wider(self, least: DType, backend: str | None, usual: Sequence[Concrete]) -> list[Concrete]:
        args = [x.astype(wider(x.dtype, least)) for x in self._args]
        wide = Sides(widened(self._program, least), args, self._is_shared, backend)
        results = wide.settled(wide._run(_as_usual))
        return [y.astype(like.dtype) for y, like in zip(results, usual, strict=True)]

    def _decided(self, usual: Concrete, left: Concrete) -> Concrete:
        right = self._joined(self._run(_from_side, _RIGHT))
        sides = [Limit(side, np.zeros_like(side)) for side in (right, left)]
        is_confirmed = np.zeros(usual.shape, bool)
        # Where one side is NaN and the other is not, the domain ends at the point.
        if (
            is_open := np.isnan(right) & np.isnan(left)
            | np.isnan(right + left) & ~_agree(usual, np.fmax(right, left))
        ).any():
            ladders = [self._ladder(side, LADDER) for side in (_RIGHT, _LEFT)]
            is_confirmed = is_open & confirms(ladders[0], ladders[1], usual)
            for i, (side, ladder) in enumerate(zip((_RIGHT, _LEFT), ladders, strict=True)):
                whole, clean = limit_of(ladder), limit_of(until_noisy(ladder, self._ladder(side, JITTERED)))
                is_clean = (clean.value == whole.value) | _agree(clean.value, whole.value, clean.error)
                # A steep function looks like noise, so all rungs count where they bear out the usual result.
                clean = Limit(np.where(is_clean, clean.value, np.nan), is_clean * clean.error)
                limit = np.where(_agree(usual, whole.value), whole, clean)
                sides[i] = Limit(*np.where(np.isnan(sides[i].value) & is_open, limit, sides[i]))
        (right, right_error), (left, left_error) = sides
        best = np.where(np.isnan(right) | (left_error < right_error) & ~np.isnan(left), left, right)
        error = right_error + left_error
        is_single = np.isnan(right) | np.isnan(left)
        is_smooth = np.isfinite(best) & (is_single | _agree(right, left, error))
        true = np.where(np.where(is_single, error, np.minimum(right_error, left_error)) == 0, best, np.nan)
        axes = (*[i for i, flag in enumerate(self._is_shared) if flag], -1)
        has_kink = ~(is_smooth | np.isnan(best) | is_confirmed).all(axes, keepdims=True)
        keeps = (
            is_confirmed
            | _agree(usual, right, has_kink * right_error)
            | _agree(usual, left, has_kink * left_error)
        )
        keeps |= _agree(usual, (right + left) / 2, has_kink * error + 1e-8 * abs(right))
        is_conventional = has_kink & ~np.isnan(best) & ~(is_smooth & is_open)
        if (
            is_conventional & ~keeps
        ).any():  # the convention holds unless it took an accidental zero as strong
            keeps |= is_conventional & ~np.isnan(self._joined(self._run(_by_convention, _RIGHT)))
        keeps |= np.isinf(usual) & ~is_smooth
        return np.where(keeps, usual, np.where(is_smooth, true, np.nan))

    def _ladder(self, side: float, distances: Sequence[float]) -> Concrete:
        return np.stack(
            [self._joined(self._run(_from_side, side, side * distance)) for distance in distances]
        )

    def _run(self, look: Look, *numbers: float) -> list[Concrete]:
        return run_look(look, self._program, self._args, numbers, self._backend)[0]

    def _joined(self, results: Sequence[Concrete]) -> Concrete:
        lead = results[0].shape[: len(self._is_shared)]
        parts = [np.ascontiguousarray(y).view(real_dtype(y.dtype)) for y in results]
        return np.concatenate(
            [part.reshape(*lead, part.size // max(math.prod(lead), 1)) for part in parts], -1
        )

    def _split(self, joined: Concrete, likes: Sequence[Concrete]) -> list[Concrete]:
        widths = [self._joined([y]).shape[-1] for y in likes]
        parts = np.split(joined, list(itertools.accumulate(widths))[:-1], -1)
        return [part.copy().view(y.dtype).reshape(y.shape)[()] for part, y in zip(parts, likes, strict=True)]
