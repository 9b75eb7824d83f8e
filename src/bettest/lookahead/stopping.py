"""Optimal stopping by backward induction: when a test is no longer worth another look.

Shipping pays E[gain] − harm_price × P(gain < 0), and is allowed only where the rule holds. Keeping
the control pays nothing. Every day costs `day_price`.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from bettest.lookahead.looks import (
    CAPPED_GAIN,
    CHANCE,
    GAIN,
    HARM,
    Corridor,
    Endings,
    ScoreScale,
    ScoreWalk,
    Truths,
)
from bettest.values.distribution import Array, Distribution

# Below minus this score no gain is left to find: under 3 in 10 million true gains get there.
DECISIVE_SCORE = 5.0
# Above this one no harm is left to avoid, even for a plan that allows almost none.
_HARMLESS_SCORE = 6.0
# Where a rule asks for a higher score than this, the prior gives next to no test such a score.
_HIGHEST_SCORE = 12.0
# A policy aims a little to the safe side of its targets, and may miss its aim by as much.
_IMPACT_SLACK, _HARM_SLACK = 0.001, 0.004
# The cheapest day: running to the very end would cost this share of the target.
_NEGLIGIBLE_COST = 0.01


class StoppingProblem:
    """A test with looks on given days, whose true lift is drawn from `truth`.

    With `capped`, gains count for at most `CAP`, as they do in sizing under a heavy tail.

    Attributes:
        hurdles: The score from which the rule holds, at each look.
        true_lifts: The lifts and weights that stand for `truth`.
    """

    def __init__(
        self, scale: ScoreScale, truth: Distribution, days: Array, visitors: Array, capped: bool
    ) -> None:
        self._days, self._capped = days, capped
        hurdles = scale.rule_holds_above(visitors)
        self.hurdles = np.where(hurdles > _HIGHEST_SCORE, np.inf, hurdles)
        # An analysis may refuse the first data of a noisy mean, and then nothing can end the test.
        self._can_end = ~np.isnan(scale.chance(visitors, np.zeros(len(days))))
        window = Corridor(
            np.full(len(days), -DECISIVE_SCORE),
            (hurdles + 0.5).clip(_HARMLESS_SCORE, _HIGHEST_SCORE),
        )
        self._walk = ScoreWalk(scale, visitors, window)
        self._backwards = [bridge.T for bridge in self._walk.bridges]
        self.true_lifts, no_lift = self._walk.true_lifts(truth), (np.zeros(1), np.ones(1))
        truths = Truths.of([self.true_lifts, no_lift], scale.criterion.gain_sign)
        self._masses = self._walk.masses(truths)

    def endings(self, corridor: Corridor) -> list[Endings]:
        """How tests that follow a corridor end: under `truth`, and with no lift."""
        return self._walk.endings(corridor, self._masses)

    def best_corridor(self, day_price: float, harm_price: float) -> Corridor:
        """The corridor with the highest expected payoff at these prices."""
        walk, last = self._walk, len(self._days) - 1
        corridor = Corridor(*np.empty((2, last + 1)))
        gain = CAPPED_GAIN if self._capped else GAIN
        # Values are per cell, times the chance of that cell, which the bridges carry backwards.
        value = np.empty(0)
        for look in range(last, -1, -1):
            grid, mass = walk.grids[look], self._masses[look]
            shipping = mass[:, gain] - harm_price * mass[:, HARM]
            break_even = max(self.hurdles[look], _last_rise(grid, shipping))
            stop_below = ship_above = break_even
            waiting = np.zeros(len(grid))
            if look < last:
                wait = self._days[look + 1] - self._days[look]
                waiting = self._backwards[look] @ value - day_price * wait * mass[:, CHANCE]
                stop_below = min(_first_rise(grid, waiting), break_even, _HIGHEST_SCORE)
                ship_above = max(_last_rise(grid, shipping - waiting), break_even)
                if not self._can_end[look]:
                    stop_below = -np.inf
            corridor.stop_below[look], corridor.ship_above[look] = stop_below, ship_above
            ships = walk.share_above(look, ship_above)
            value = shipping * ships + waiting * (walk.share_above(look, stop_below) - ships)
        return corridor

    def quickest_corridor(self, impact: float, harm: float) -> Corridor:
        """The fewest expected days with at least this impact and at most this chance of harm.

        The two prices are the Lagrange multipliers of those constraints. If the looks cannot
        deliver the impact, the corridor comes as close as it can.
        """
        usual_day_price = 0.5 * impact / self._days[-1]
        usual_harm_price = 0.05 * impact / harm
        latest = [0.0]  # the last harm price found, from which the next search starts

        @cache
        def solved(log_day_price: float, log_harm_price: float) -> tuple[Corridor, Endings]:
            corridor = self.best_corridor(
                usual_day_price * math.exp(log_day_price),
                usual_harm_price * math.exp(log_harm_price),
            )
            return corridor, self.endings(corridor)[0]

        @cache
        def safe(log_day_price: float) -> tuple[Corridor, Endings]:
            def excess_harm(log_harm_price: float) -> float:
                share = solved(log_day_price, log_harm_price)[1].harm_probability / harm
                return math.log(max(share, 1e-9)) + _HARM_SLACK

            latest[0] = _falls_to_zero(excess_harm, latest[0], (-12.0, 12.0), _HARM_SLACK)
            return solved(log_day_price, latest[0])

        def excess_impact(log_day_price: float) -> float:
            found = safe(log_day_price)[1]
            valued = found.capped_impact if self._capped else found.expected_impact
            return valued / impact - 1 - _IMPACT_SLACK

        cheapest = math.log(_NEGLIGIBLE_COST / 0.5)
        return safe(_falls_to_zero(excess_impact, 0.0, (cheapest, 12.0), _IMPACT_SLACK))[0]


def _falls_to_zero(
    function: Callable[[float], float], start: float, limits: tuple[float, float], tolerance: float
) -> float:
    """Where a falling function is within `tolerance` of zero, or else the limit nearest to that."""
    from scipy.optimize import brentq

    def flattened(x: float) -> float:
        return 0.0 if abs(value := function(x)) < tolerance else value

    # Only one side needs searching, which halves the calls of SciPy's own search for a bracket.
    near, direction = start, np.sign(flattened(start))
    step = 0.4 * direction
    while step:
        far = min(max(near + step, limits[0]), limits[1])
        if np.sign(flattened(far)) != direction:
            return float(brentq(flattened, near, far, xtol=1e-6))
        if far in limits:
            return far
        near, step = far, 3 * step
    return start


def _first_rise(grid: Array, values: Array) -> float:
    """The lowest score within the window at which values turn positive, if they do."""
    start = grid.searchsorted(-DECISIVE_SCORE)
    positive = values[start:] > 0
    first = positive.argmax()
    if first == 0:
        return -DECISIVE_SCORE if positive[0] else np.inf
    return _zero_before(grid, values, int(start + first))


def _last_rise(grid: Array, values: Array) -> float:
    """The score within the window above which values stay positive."""
    start, end = grid.searchsorted([-DECISIVE_SCORE, _HARMLESS_SCORE])
    negative = (values[start:end] < 0).nonzero()[0]
    if not len(negative):
        return -DECISIVE_SCORE
    first = start + negative[-1] + 1
    return _HARMLESS_SCORE if first == end else _zero_before(grid, values, first)


def _zero_before(grid: Array, values: Array, cell: int) -> float:
    below, above = values[cell - 1], values[cell]
    return float(grid[cell] - (grid[cell] - grid[cell - 1]) * above / (above - below))
