"""Searches over the size of a test. Neither may assume that more visitors are always better."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bettest.evidence.arms import MAX_VISITORS
from bettest.values.progress import track

SMALLEST = 2
# Whole counts make the impact jagged, so a size must also hold at these multiples of itself.
_PROBES = (1.01, 1.02, 1.04, 1.07, 1.1, 1.15, 1.2, 1.3, 1.5)
_NEAR_MISS = 0.05  # a dip this close to the target may cross it between two sizes of the ladder
# While the shortfall from the ceiling is under this share of what the target allows, the ladder
# may skip sizes within this factor, since the shortfall only about doubles as the size halves.
_TINY_SHORTFALL, _LONGEST_SKIP = 1 / 20, 6


class SizeSearch(NamedTuple):
    """`score` is a cached function of an even size. `precision` is a share of the size."""

    score: Callable[[int], float]
    precision: float
    progressbar: bool
    jagged: bool = False

    def size_that_stays(self, target: float) -> int | None:
        """The size from which the score is at least `target`, or `None` if the limit is not."""
        passed: list[int] = []
        for size in track(_ladder(MAX_VISITORS)[::-1], "Sizing", self.progressbar):
            near = passed and passed[-1] < _LONGEST_SKIP * size
            if near and 1 - self.score(passed[-1]) < _TINY_SHORTFALL * (1 - target):
                continue
            if self.score(size) < target:
                return self._crossing(size, passed[-1], target) if passed else None
            if len(passed) >= 2:
                larger, middle = passed[-2:]
                if self.score(middle) < min(*map(self.score, (size, larger)), target + _NEAR_MISS):
                    dip = self._peak(size, larger, sign=-1)
                    if self.score(dip) < target:
                        return self._crossing(dip, larger, target)
            passed.append(size)
        return (
            SMALLEST
            if self.score(SMALLEST) >= target
            else self._crossing(SMALLEST, passed[-1], target)
        )

    def best_size(self, largest: int) -> int:
        """The size with the highest score."""
        sizes = _ladder(largest)
        scores = [self.score(size) for size in track(sizes, "Sizing", self.progressbar)]
        best = int(np.argmax(scores))
        refined = self._peak(sizes[max(best - 1, 0)], sizes[min(best + 1, len(sizes) - 1)], sign=1)
        return max(sizes[best], refined, key=self.score)

    def _crossing(self, short: int, enough: int, target: float) -> int:
        """Bisect between a size that misses the target and one that meets it."""
        while self._apart(short, enough):
            middle = _even((short + enough) / 2)
            short, enough = (middle, enough) if self.score(middle) < target else (short, middle)
        for multiple in reversed(_PROBES) if self.jagged else ():
            probe = _even(enough * multiple)
            if 2 * probe <= MAX_VISITORS and self.score(probe) < target:
                above = next((s for s in _ladder(MAX_VISITORS) if s > probe), MAX_VISITORS)
                return self._crossing(probe, above, target)
        return enough

    def _peak(self, low: int, high: int, sign: int) -> int:
        """Halve the range around its best of five sizes."""
        while True:
            sizes = sorted({_even(size) for size in np.linspace(low, high, 5)})
            best = int(np.argmax([sign * self.score(size) for size in sizes]))
            if high - low <= 8 or not self._apart(low, high):
                return sizes[best]
            low, high = sizes[max(best - 1, 0)], sizes[min(best + 1, len(sizes) - 1)]

    def _apart(self, low: int, high: int) -> bool:
        return high - low > max(2, self.precision * low)


def _ladder(largest: int) -> list[int]:
    """Even sizes that about double, from the smallest up."""
    steps = math.ceil(math.log2(largest / SMALLEST)) + 1
    return sorted({_even(size) for size in np.geomspace(SMALLEST, largest - largest % 2, steps)})


def _even(size: float) -> int:
    return 2 * round(size / 2)
