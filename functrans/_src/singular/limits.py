"""The limit of a derivative as a point is approached from one side, from its values on a ladder of distances.

Each value is an ordinary derivative, at a point nearby. Close to a singular point those may have lost their
digits, so a limit counts only if the values converge steadily, and all that converge agree.
"""

from typing import NamedTuple

import numpy as np

from functrans._src.ir import Concrete

# Relative distances. Those below the rounding of an argument move only the arguments that are 0.
LADDER = tuple([2.0**-k for k in (6, 11.5, 17, 28, 39, 50, 61, 72)])
# Just beside the first rungs. The second difference across each shows its rounding noise.
JITTERED = tuple([distance * (1 + step) for step in (2.0**-13, -(2.0**-13)) for distance in LADDER[:3]])
# The most that a value may still change from one rung to the next, if it is to be returned.
_SETTLED = 1e-7
# Rounding, relative to an entry and to the largest entry.
_ROUNDING, _FLOOR = 2.0**-46, 2.0**-48


class Limit(NamedTuple):
    value: Concrete  # infinite if it diverges, and NaN if it is not known
    error: Concrete  # a bound on its error. It is 0 if the value is as good as one at the point itself.


def largest(values: Concrete) -> Concrete:
    """The size of the largest finite entry along the last axis."""
    return np.where(np.isfinite(values), abs(values), 0).max(-1, keepdims=True, initial=0)  # type: ignore[no-any-return]


def _of_three(far: Concrete, middle: Concrete, near: Concrete) -> Limit:
    """The limit where three rungs converge like a power of the distance."""
    first, second = abs(middle - far), abs(near - middle)
    noise = _ROUNDING * abs(near) + _FLOOR * largest(near)
    is_flat = (first <= noise) & (second <= noise)
    converges = (second < first / 4) & np.isfinite(first) & ((second > noise) | (first <= 1e-3 * abs(near)))
    rest = second * second / (first - second)
    vanishes = converges & (abs(near) <= 4 * rest + noise) | is_flat & (abs(near) <= noise)
    is_settled = vanishes | (second <= _SETTLED * abs(near) + noise)
    value = np.where(vanishes, 0, np.where(converges | is_flat, near, np.nan))
    return Limit(value, np.where(is_settled, 0, 4 * second))


def until_noisy(rungs: Concrete, jittered: Concrete) -> Concrete:
    """NaN past the first rung that is losing digits. Terms that have cancelled leave a steady but false value."""
    count, steps = len(jittered) // 2, abs(np.diff(rungs, axis=0))
    rounding = 16 * (_ROUNDING * abs(rungs) + _FLOOR * largest(rungs))
    noise = abs(jittered[:count] + jittered[count:] - 2 * rungs[:count])
    is_lost = np.zeros(rungs.shape, bool)
    smooth = 2.0**-23 * np.minimum(steps[:count], steps[[0, *range(count - 1)]])
    is_lost[1 : count + 1] = noise > smooth + rounding[:count]
    is_lost[3:] |= steps[2:] > np.maximum(steps[1:-1], steps[:-2] / 64) / 2 + rounding[3:]
    return np.where(np.logical_or.accumulate(is_lost), np.nan, rungs)


def limit_of(rungs: Concrete) -> Limit:
    """From the values at the distances of LADDER, along axis 0."""
    value, error = np.full_like(rungs[0], np.nan), np.full_like(rungs[0], np.inf)
    conflicts = np.zeros(value.shape, bool)
    for i in range(len(rungs) - 2):
        found = _of_three(*rungs[i : i + 3])
        misses, slack = (
            abs(rungs[: i + 3] - found.value),
            _SETTLED * abs(found.value) + _FLOOR * largest(rungs[i]),
        )
        is_steady = (misses[1:] <= 2 * np.minimum.accumulate(misses)[:-1] + slack).all(0)
        conflicts |= is_steady & (abs(found.value - value) > error + found.error + slack)
        is_better = is_steady & (found.error <= error)
        value, error = np.where(is_better, found.value, value), np.where(is_better, found.error, error)
    far, middle, near = rungs[:3]
    growth = (near - middle) / (middle - far)
    is_power = abs(near / middle / (middle / far) - 1) < 0.5
    diverges = np.isnan(value) & ((growth > 2) & is_power | (abs(growth - 1) < 0.1))
    value = np.where(diverges, np.inf * np.sign(near - middle), np.where(conflicts, np.nan, value))
    return Limit(value, np.where(np.isfinite(value), error, 0))


def confirms(rights: Concrete, lefts: Concrete, claim: Concrete) -> Concrete:
    """Where the mean of the two sides tends to `claim`. It does so far sooner than either side, before any noise."""
    misses, spreads = abs((rights[:3] + lefts[:3]) / 2 - claim), abs(rights[:3] - claim)
    allowed, noise = np.reshape([0.1, 3e-3, 1e-4], (3, *[1] * claim.ndim)), _ROUNDING * abs(claim)
    return np.asarray(((misses <= allowed * spreads + noise) & (spreads > noise)).all(0))
