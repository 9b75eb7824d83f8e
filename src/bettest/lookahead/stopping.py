"""Optimal stopping by backward induction: when a test is no longer worth another look.

Shipping pays E[gain] − harm_price × P(gain < 0), and is allowed only where the rule holds. Keeping
the control pays nothing. Every day costs `day_price`.

A test with a margin only needs to do no harm. There, shipping pays for a change that does nothing,
and `harm_price` is charged for one whose harm is exactly at the margin.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from bettest.lookahead.looks import (
    CAPPED_GAIN,
    CHANCE,
    COLUMNS,
    GAIN,
    HARM,
    SMALLEST_CHANCE,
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
_VALUE_SLACK, _HARM_SLACK = 0.001, 0.004
# The search for the price of harm starts where harm costs this share of the value.
_USUAL_HARM_COST, _LOG_HARM_PRICES = 0.05, (-15.0, 25.0)
# The cheapest day: running to the very end would cost this share of the target.
_NEGLIGIBLE_COST = 0.01


class Figures(NamedTuple):
    """What a policy is held to, or what it delivers."""

    value: float  # the impact, or with a margin the chance to ship a change that does nothing
    harm: float  # the chance to ship harm: over the prior, or else at the margin
    luck: float  # the chance to ship identical arms, or else harm at the margin


class Outcomes(NamedTuple):
    """How tests end under each distribution of the true lift."""

    prior: Endings
    no_lift: Endings
    at_margin: Endings | None = None

    def figures(self, capped: bool) -> Figures:
        """What they deliver, with gains that may be capped."""
        if self.at_margin is not None:
            harm = self.at_margin.ship_probability
            return Figures(self.no_lift.ship_probability, harm, harm)
        impact = self.prior.capped_impact if capped else self.prior.expected_impact
        return Figures(impact, self.prior.harm_probability, self.no_lift.ship_probability)


class StoppingProblem:
    """A test with looks on given days, whose true lift is drawn from `truth`.

    With `capped`, gains count for at most `CAP`, as they do in sizing under a heavy tail. While
    windows are open, up to `skipped` of the first looks may pass with no verdict.

    Attributes:
        hurdles: The score from which the rule holds, at each look.
        true_lifts: The lifts and weights that stand for `truth`.
        known_lifts: The other lifts of its `Outcomes`: zero, and that at any margin.
    """

    def __init__(
        self,
        scale: ScoreScale,
        truth: Distribution,
        days: Array,
        visitors: Array,
        capped: bool,
        skipped: int = 0,
    ) -> None:
        self._days, self._capped, self._skipped = days, capped, skipped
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
        sign, margin = scale.criterion.gain_sign, scale.criterion.accepted_harm
        self.true_lifts = self._walk.true_lifts(truth)
        self.known_lifts = [0.0, scale.lift_at_margin] if margin else [0.0]
        known = [(np.array([lift]), np.ones(1)) for lift in self.known_lifts]
        self._masses = self._walk.masses(Truths.of([self.true_lifts, *known], sign, margin))
        # The columns of the masses that shipping earns, and that it is charged for.
        self._earns, self._harms = CAPPED_GAIN if capped else GAIN, HARM
        if margin:
            self._earns, self._harms = COLUMNS + CHANCE, 2 * COLUMNS + CHANCE

    def outcomes(self, corridor: Corridor, skipped: int = 0) -> Outcomes:
        """How tests that follow a corridor end.

        At a skipped look, only those end whose score leaves no doubt of the first real look.
        """
        stop_below, ship_above = np.array(corridor)
        stop_below[:skipped] = np.minimum(stop_below[:skipped], -DECISIVE_SCORE)
        ship_above[:skipped] = np.maximum(ship_above[:skipped], _HARMLESS_SCORE)
        return Outcomes(*self._walk.endings(Corridor(stop_below, ship_above), self._masses))

    def at_worst(self, corridor: Corridor) -> Figures:
        """What a corridor delivers, whether or not its first looks are skipped."""
        cases = [self.outcomes(corridor, skipped) for skipped in {0, self._skipped}]
        return worst_of([case.figures(self._capped) for case in cases])

    def best_corridor(self, day_price: float, harm_price: float) -> Corridor:
        """The corridor with the highest expected payoff at these prices."""
        walk, last = self._walk, len(self._days) - 1
        corridor = Corridor(*np.empty((2, last + 1)))
        # Values are per cell, times the chance of that cell, which the bridges carry backwards.
        value = np.empty(0)
        for look in range(last, -1, -1):
            grid, mass = walk.grids[look], self._masses[look]
            shipping = mass[:, self._earns] - harm_price * mass[:, self._harms]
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

    def richest_corridor(self, day_price: float, luck: float) -> Corridor:
        """The most impact net of the days' cost, with harm priced only if luck needs holding."""
        free = self.best_corridor(day_price, 0.0)
        value, harm, its_luck = self.at_worst(free)
        if its_luck <= luck:
            return free
        usual_price = _USUAL_HARM_COST * abs(value) / max(harm, SMALLEST_CHANCE)
        return self._safe_corridor(day_price, usual_price, Figures(value, 1.0, luck))[0]

    def quickest_corridor(self, target: Figures) -> Corridor:
        """The fewest expected days with at least the target's value, and at most its harm and luck.

        The two prices are the Lagrange multipliers of those constraints. If the looks cannot
        deliver the value, the corridor comes as close as it can.
        """
        usual_day_price = 0.5 * target.value / self._days[-1]
        harm_price = _USUAL_HARM_COST * target.value / target.harm

        @cache
        def safe(log_day_price: float) -> tuple[Corridor, Figures]:
            nonlocal harm_price  # each search starts from the last price found
            day_price = usual_day_price * math.exp(log_day_price)
            corridor, found, harm_price = self._safe_corridor(day_price, harm_price, target)
            return corridor, found

        def excess_value(log_day_price: float) -> float:
            return safe(log_day_price)[1].value / target.value - 1 - _VALUE_SLACK

        cheapest = math.log(_NEGLIGIBLE_COST / 0.5)
        return safe(_falls_to_zero(excess_value, 0.0, (cheapest, 12.0), _VALUE_SLACK))[0]

    def _safe_corridor(
        self, day_price: float, guess: float, target: Figures
    ) -> tuple[Corridor, Figures, float]:
        """The best corridor at the lowest price of harm that holds harm and luck to the target."""

        @cache
        def solved(log_price: float) -> tuple[Corridor, Figures]:
            corridor = self.best_corridor(day_price, math.exp(log_price))
            return corridor, self.at_worst(corridor)

        def excess(log_price: float) -> float:
            _, harm, luck = solved(log_price)[1]
            return math.log(max(harm / target.harm, luck / target.luck, 1e-9)) + _HARM_SLACK

        log_price = _falls_to_zero(excess, math.log(guess), _LOG_HARM_PRICES, _HARM_SLACK)
        return *solved(log_price), math.exp(log_price)


def worst_of(cases: Sequence[Figures]) -> Figures:
    """The least value of any case, with the most harm and luck."""
    values, harms, lucks = zip(*cases, strict=True)
    return Figures(min(values), max(harms), max(lucks))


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
