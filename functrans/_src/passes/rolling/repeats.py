"""Proposing the stretches of a Program that may be loops. A wrong guess here only leaves a loop unrolled."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from functrans._src.passes.rolling.listing import Integers, Listing

MIN_REPEATS = 5
_PERIODS_PER_LENGTH = 12
_MOST_MULTIPLE = 12
_MIXER = 0x9E3779B97F4A7C15
# What it costs to carry a value from one step to the next, beside its bytes; and if it should not be carried at all.
_CARRY, _NEVER = 64, 2**50


class Run(NamedTuple):
    start: int
    period: int
    repeats: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.repeats


def _periods(tokens: Integers, least: int) -> list[int]:
    """The commonest gaps between equal sequences of 1, 2, 4, ... tokens."""
    periods: set[int] = set()
    hashes, length = tokens.astype(np.uint64), 1
    while True:
        order = np.argsort(hashes, kind="stable")
        gaps, counts = np.unique(np.diff(order)[np.diff(hashes[order]) == 0], return_counts=True)
        plausible = (counts >= least - 1) & (gaps * least <= len(tokens))
        periods.update(
            gaps[plausible][np.argsort(-counts[plausible], kind="stable")[:_PERIODS_PER_LENGTH]].tolist()
        )
        if len(hashes) <= 2 * length or not plausible.any() or length > 2 * max(periods):
            return sorted(periods)
        hashes = hashes[:-length] * np.uint64(_MIXER + 2 * length) + hashes[length:]
        hashes ^= hashes >> np.uint64(29)
        length *= 2


def _stretches(flags: NDArray[np.bool_], least: int) -> Integers:
    """The start and stop of each unbroken row of at least so many true flags."""
    ends = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    return ends[ends[:, 1] - ends[:, 0] >= least]


def _steps(listing: Listing, run: Run) -> Integers:
    """How each source changes from one repeat to the next: not at all (0), by one repeat's slots (1), or otherwise."""
    changes = np.diff(listing.table(*run), axis=0)
    width = listing.slots[run.start + run.period] - listing.slots[run.start]
    return np.where(changes == 0, 0, np.where(changes == width, 1, 2))


def _best_start(listing: Listing, run: Run) -> int:
    """The place in a repeat across which the least is carried. A branch stays with its comparison."""
    start, period = run.start + run.period * (run.repeats // 2 - 1), run.period
    moving = np.flatnonzero(_steps(listing, Run(start, period, 2))[0] == 1) + listing.starts[start + period]
    moving = moving[listing.sources[moving] >= listing.slots[run.start]]
    users = np.searchsorted(listing.starts, moving, "right") - 1
    makers = listing.maker(listing.sources[moving])
    width = listing.slots[start + period] - listing.slots[start]
    lives: dict[int, tuple[int, int, int]] = {}
    for slot, maker, user in zip(
        listing.sources[moving].tolist(), makers.tolist(), users.tolist(), strict=True
    ):
        own = listing.results[slot].type
        is_awkward = own.dtype.kind == "b" or own != listing.results[slot - width].type
        life = (
            min(user - maker, period),
            (maker - run.start) % period,
            _NEVER if is_awkward else own.nbytes + _CARRY,
        )
        lives[slot % width] = max(life, lives.get(slot % width, life))
    changes = np.zeros(2 * period + 1)
    for length, maker, cost in lives.values():
        changes[maker + 1] += cost
        changes[maker + 1 + length] -= cost
    return run.start + int(np.cumsum(changes[:-1]).reshape(2, period).sum(0).argmin())


def _regular_parts(listing: Listing, start: int, stop: int, period: int, least: int) -> list[Run]:
    """The runs in which the operands change in one way."""
    start = _best_start(listing, Run(start, period, (stop - start) // period))
    steps = _steps(listing, Run(start, period, (stop - start) // period))
    is_steady = (steps[1:] == steps[:-1]).all(1)
    return [
        Run(start + a * period, period, b - a + 2)
        for a, b in _stretches(is_steady, max(least - 3, 1)).tolist()
    ]


def candidates(
    listing: Listing, tokens: Integers, free: NDArray[np.bool_], size: int, least: int = MIN_REPEATS
) -> Iterator[Run]:
    """Runs of at least `size` equations and `least` repeats, inner loops first. The caller clears `free` as it goes."""
    costs = listing.costs
    for period in _periods(tokens, least):
        alike = (tokens[:-period] == tokens[period:]) & free[:-period] & free[period:]
        ends = _stretches(alike, period * (least - 1))
        for start, end in ends[costs[ends[:, 1] + period] - costs[ends[:, 0]] >= size].tolist():
            # Alike equations may still take turns with their operands.
            for longer in range(period, period * _MOST_MULTIPLE + 1, period):
                if longer * least > end + period - start or not free[start : end + period].mean() > 0.5:
                    break
                for run in _regular_parts(listing, start, end + period, longer, least):
                    earlier = Run(
                        run.start - longer, longer, run.repeats + 1
                    )  # it may start from other values
                    later = Run(run.start + longer, longer, run.repeats - 1)
                    for choice in (earlier, run, later):
                        is_long = (
                            choice.repeats >= least - 1
                            and 2 * (costs[choice.stop] - costs[choice.start]) >= size
                        )
                        if choice.start >= start and is_long and free[choice.start : choice.stop].all():
                            yield choice
