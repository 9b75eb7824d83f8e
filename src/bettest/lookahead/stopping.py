"""Optimal stopping by backward induction: when a test is no longer worth another look.

Shipping pays E[gain] − harm_price × P(gain < 0), and is allowed only where the rule holds. Keeping
the control pays nothing. Every day costs `day_price`.

Between the score of a running test and what the analysis says of it.

The score of a test from look to look, on a grid: the look-ahead over many looks.

Given the score z' at one look, the score at the look before is Normal(r z', 1 − r²), where r² is
the ratio of their information. That Brownian bridge does not depend on the true lift. So one set of
matrices carries the chance to be still running forwards, and the value of running on backwards,
for every prior and every true lift.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bettest.decision.criterion import Criterion
from bettest.evidence.pairs import Pairs
from bettest.lookahead.design import Design
from bettest.lookahead.impact import CAP, as_lift_prior, lift_nodes, shipped_mean
from bettest.values.distribution import Array, Distribution

# The scores between which a crossing is sought. Past the ends, there is taken to be none.
_SCAN = np.array([-40.0, -12, -6, -2, 1, 3, 6, 12, 40])
_TOLERANCE = 1e-6
# The posterior is accurate to about this, so a chance nearer to 0 or 1 says no more.
SMALLEST_CHANCE = 1e-9


def chance_to_beat(criterion: Criterion, pairs: Pairs) -> Array:
    """Each comparison's chance to beat the control: NaN where an analysis would refuse the data."""
    chances = np.full(len(pairs[0]), np.nan)
    for rows, gain in criterion.gains(pairs):
        chances[rows] = gain.prob_above(0.0)
    return chances


def probit(chance: Array) -> Array:
    """The scale on which a chance to beat the control is nearly linear in the score."""
    values: Array = special.ndtri(np.clip(chance, SMALLEST_CHANCE, 1 - SMALLEST_CHANCE))
    return values


@dataclass(frozen=True)
class ScoreScale:
    """A design as a criterion sees it. Scores here are signed so that higher is better."""

    design: Design
    criterion: Criterion

    def chance(self, visitors: Array, score: Array) -> Array:
        """The chance to beat the control at each score."""
        return chance_to_beat(self.criterion, self._pairs(visitors, score))

    def score_with(self, visitors: Array, chance: Array) -> Array:
        """The inverse of `chance`."""

        def excess(score: Array, visitors: Array, wanted: Array) -> Array:
            return np.nan_to_num(probit(self.chance(visitors, score)) - wanted, nan=-1.0)

        return _first_positive(excess, visitors, probit(chance))

    def rule_holds_above(self, visitors: Array) -> Array:
        """The score from which the criterion ships: infinite where it never or always does."""
        return _first_positive(self.margin, visitors)

    def margin(self, score: Array, visitors: Array) -> Array:
        """Above zero where the criterion ships."""
        return self.criterion.margin(self._pairs(visitors, score))

    def _pairs(self, visitors: Array, score: Array) -> Pairs:
        spread = as_lift_prior(self.criterion.prior, self.design.level).sigma
        believed = 1 / (1 + (self.design.lift_error(visitors) / spread) ** 2)
        return self.design.pairs_at(visitors, self.criterion.gain_sign * score, believed)


def _first_positive(function: Callable[..., Array], *columns: Array) -> Array:
    """For each row of `columns`, the lowest score at which `function(score, *row)` is positive."""
    from scipy.optimize.elementwise import find_root

    rows = len(columns[0])
    scanned = function(np.tile(_SCAN, rows), *(column.repeat(len(_SCAN)) for column in columns))
    positive = scanned.reshape(rows, -1) > 0
    first = positive.argmax(axis=1)
    roots = np.where(positive[:, 0], -np.inf, np.inf)
    if (crosses := first > 0).any():
        bracket = _SCAN[first[crosses] - 1], _SCAN[first[crosses]]
        found = find_root(
            lambda *arguments: np.arcsinh(function(*arguments)).clip(-_SCAN[-1], _SCAN[-1]),
            bracket,
            args=tuple(column[crosses] for column in columns),
            tolerances={"xatol": _TOLERANCE},
        )
        # The end at which the function is positive, so that a rule does hold at its threshold.
        roots[crosses] = np.where(found.f_x == 0, found.x, np.maximum(*found.bracket))
    return roots


# The grid's step, in standard deviations of the bridge. A third of it moves figures by under 0.5%.
_STEP = 0.35
_WIDEST_STEP = 0.1
_REACH = 5.5  # standard deviations, past which a Gaussian is taken to be zero
# The lifts are integrated in panels, each this many times as far from zero as the last.
_PANEL_GROWTH = 1.5


class Corridor(NamedTuple):
    """The scores at which a test ends, for each look. A closed exit is infinite."""

    stop_below: Array
    ship_above: Array


class Exits(NamedTuple):
    """What ends at each look (rows), for each weighting of the true lifts (columns)."""

    ships: Array
    stops: Array
    continues: Array


class ScoreWalk:
    """The grids of a test that can go on only at scores within `window`."""

    def __init__(self, information: Array, window: Corridor) -> None:
        self.information = information
        rho = np.sqrt(information[:-1] / information[1:])
        noise = np.sqrt(1 - rho**2)
        # Each grid holds its own window, and all that can be reached from the window before.
        lowest, highest = window.stop_below.copy(), window.ship_above.copy()
        lowest[1:] = np.minimum(lowest[1:], (lowest[:-1] - _REACH * noise) / rho)
        highest[1:] = np.maximum(highest[1:], (highest[:-1] + _REACH * noise) / rho)
        narrowest = np.minimum(np.r_[noise, np.inf], np.r_[np.inf, noise / rho])
        self.steps = np.minimum(_STEP * narrowest, _WIDEST_STEP)
        self.grids = [
            step * np.arange(math.floor(low / step) - 2, math.ceil(high / step) + 3)
            for step, low, high in zip(self.steps, lowest, highest, strict=True)
        ]
        self.bridges = list(map(_bridge, self.grids, self.grids[1:], rho, noise))

    def true_lifts(self, design: Design, lift: Distribution) -> tuple[Array, Array]:
        """Lifts and weights that integrate over `lift` finely enough for every look."""
        nearest = 2 / math.sqrt(self.information[-1])
        farthest = (np.abs(self.grids[0]).max() + _REACH) / math.sqrt(self.information[0])
        panels = math.ceil(math.log(farthest / nearest, _PANEL_GROWTH))
        edges = np.geomspace(nearest, farthest, panels + 1)
        return lift_nodes(lift, design.lift_of(np.r_[-edges, edges]))

    def masses(self, effect_sizes: Array, weights: Array) -> list[Array]:
        """For each look, the chance of each cell in a test that never stops, times `weights`.

        `weights` has a row for each true effect size, and the result a column for each of its own.
        """
        masses = []
        for grid, step, information in zip(self.grids, self.steps, self.information, strict=True):
            means = effect_sizes * math.sqrt(information)
            near = (means > grid[0] - 2 * _REACH) & (means < grid[-1] + 2 * _REACH)
            density = np.exp(-0.5 * (grid[:, None] - means[near]) ** 2)
            masses.append(density @ weights[near] * (step / math.sqrt(math.tau)))
        # Large effects are off the grid at the first look, where its end cells take them.
        grid, half = self.grids[0], self.steps[0] / 2
        means = effect_sizes * math.sqrt(self.information[0])
        masses[0][0] += special.ndtr(grid[0] - half - means) @ weights
        masses[0][-1] += special.ndtr(means - grid[-1] - half) @ weights
        return masses

    def share_above(self, look: int, score: float) -> Array:
        """How much of each cell lies above a score. Parts of cells keep the figures continuous."""
        shares: Array = (self.grids[look] - score) / self.steps[look] + 0.5
        return np.minimum(np.maximum(shares, 0.0), 1.0)

    def exits(self, corridor: Corridor, masses: list[Array]) -> Exits:
        """Follow a corridor from the first look to the last."""
        ends = np.empty((3, len(masses), masses[0].shape[1]))
        running = np.ones(len(self.grids[0]))  # given the score, the chance not to have ended
        for look, mass in enumerate(masses):
            ships = running * self.share_above(look, corridor.ship_above[look])
            stays = running * self.share_above(look, corridor.stop_below[look])
            continues = stays - ships
            ends[:, look] = np.array([ships, running - stays, continues]) @ mass
            if look < len(self.bridges):
                running = self.bridges[look] @ continues
        return Exits(*ends)


def _bridge(earlier: Array, later: Array, rho: float, noise: float) -> Any:
    """A banded matrix: the chance of each earlier cell (columns), given each later score."""
    from scipy.sparse import csr_array

    step = earlier[1] - earlier[0]
    band = min(2 * math.ceil(_REACH * noise / step) + 1, len(earlier))
    centres = np.rint((rho * later - earlier[0]) / step).astype(np.int32)
    columns = (centres - band // 2).clip(0, len(earlier) - band)[:, None]
    columns = columns + np.arange(band, dtype=np.int32)
    distances = (earlier[columns] - rho * later[:, None]) / noise
    chances = np.exp(-0.5 * distances**2) * (step / noise / math.sqrt(math.tau))
    starts = band * np.arange(len(later) + 1, dtype=np.int32)
    return csr_array((chances.ravel(), columns.ravel(), starts), (len(later), len(earlier)))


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
# The columns of the masses.
_ANY, _VALUED_GAIN, _HARM, _GAIN, _NO_LIFT = range(5)


class Performance(NamedTuple):
    """What following a corridor delivers, over the lifts of the prior."""

    expected_days: float
    expected_impact: float
    capped_impact: float
    ship_probability: float
    harm_probability: float
    null_ship_probability: float  # of an A/A test
    null_expected_days: float
    ships: tuple[float, ...]  # the chance to ship at each look
    stops: tuple[float, ...]  # and to keep the control


class StoppingProblem:
    """A test with looks on given days, whose true lift is drawn from `truth`.

    With `capped`, gains count for at most `CAP`, as they do in sizing under a heavy tail.
    """

    def __init__(
        self, scale: ScoreScale, truth: Distribution, days: Array, visitors: Array, capped: bool
    ) -> None:
        self._days, self._capped = days, capped
        hurdles = scale.rule_holds_above(visitors)
        self.hurdles = np.where(hurdles > _HIGHEST_SCORE, np.inf, hurdles)
        # An analysis may refuse the first data of a noisy mean, and then nothing can end the test.
        self._can_end = ~np.isnan(scale.chance(visitors, np.zeros(len(days))))
        self._window = Corridor(
            np.full(len(days), -DECISIVE_SCORE),
            (hurdles + 0.5).clip(_HARMLESS_SCORE, _HIGHEST_SCORE),
        )
        self._walk = ScoreWalk(scale.design.information(visitors), self._window)
        self._backwards = [bridge.T for bridge in self._walk.bridges]

        lifts, weights = self._walk.true_lifts(scale.design, truth)
        sign = scale.criterion.gain_sign
        gains = sign * lifts
        columns = np.zeros((len(lifts) + 1, 5))
        columns[:-1, _ANY], columns[:-1, _HARM] = weights, weights * (gains < 0)
        columns[:-1, _GAIN] = weights * gains
        columns[:-1, _VALUED_GAIN] = weights * (np.minimum(gains, CAP) if capped else gains)
        columns[-1, _NO_LIFT] = 1
        effect_sizes = sign * scale.design.effect_size(np.r_[lifts, 0.0])
        self._masses = self._walk.masses(effect_sizes, columns)
        # The part of a very heavy tail that lies past the last node, and is sure to ship.
        wins = (gains > 0).astype(float)
        whole_gain = sign * shipped_mean(truth, lifts, weights, wins)
        self._far_gain = whole_gain - weights @ (gains * wins)

    def best_corridor(self, day_price: float, harm_price: float) -> Corridor:
        """The corridor with the highest expected payoff at these prices."""
        walk, last = self._walk, len(self._days) - 1
        corridor = Corridor(*np.empty((2, last + 1)))
        prices = np.zeros(5)
        prices[[_VALUED_GAIN, _HARM]] = 1, -harm_price
        # Values are per cell, times the chance of that cell, which the bridges carry backwards.
        value = np.empty(0)
        for look in range(last, -1, -1):
            grid, mass = walk.grids[look], self._masses[look]
            shipping = mass @ prices
            break_even = max(self.hurdles[look], _last_rise(grid, shipping))
            stop_below = ship_above = break_even
            waiting = np.zeros(len(grid))
            if look < last:
                wait = self._days[look + 1] - self._days[look]
                waiting = self._backwards[look] @ value - day_price * wait * mass[:, _ANY]
                stop_below = min(_first_rise(grid, waiting), break_even, _HIGHEST_SCORE)
                ship_above = max(_last_rise(grid, shipping - waiting), break_even)
                if not self._can_end[look]:
                    stop_below = -np.inf
            corridor.stop_below[look], corridor.ship_above[look] = stop_below, ship_above
            ships = walk.share_above(look, ship_above)
            value = shipping * ships + waiting * (walk.share_above(look, stop_below) - ships)
        return corridor

    def performance(self, corridor: Corridor) -> Performance:
        """What following a corridor delivers."""
        ships, _, continues = self._walk.exits(corridor, self._masses)
        shipped = ships.sum(axis=0).tolist()
        days = (self._days[0] + np.diff(self._days) @ continues[:-1]).tolist()
        ends = -np.diff(np.r_[1.0, continues[:-1, _ANY], 0.0])
        impact = shipped[_GAIN] + float(self._far_gain)
        return Performance(
            expected_days=days[_ANY],
            expected_impact=impact,
            capped_impact=shipped[_VALUED_GAIN] if self._capped else impact,
            ship_probability=min(shipped[_ANY], 1.0),
            harm_probability=shipped[_HARM],
            null_ship_probability=min(shipped[_NO_LIFT], 1.0),
            null_expected_days=days[_NO_LIFT],
            ships=tuple(ships[:, _ANY].tolist()),
            stops=tuple(np.maximum(ends - ships[:, _ANY], 0.0).tolist()),
        )

    def quickest_corridor(self, impact: float, harm: float) -> Corridor:
        """The fewest expected days with at least this impact and at most this chance of harm.

        The two prices are the Lagrange multipliers of those constraints. If the looks cannot
        deliver the impact, the corridor comes as close as it can.
        """
        usual_day_price = 0.5 * impact / self._days[-1]
        usual_harm_price = 0.05 * impact / harm
        latest = [0.0]  # the last harm price found, from which the next search starts

        @cache
        def solved(log_day_price: float, log_harm_price: float) -> tuple[Corridor, Performance]:
            corridor = self.best_corridor(
                usual_day_price * math.exp(log_day_price),
                usual_harm_price * math.exp(log_harm_price),
            )
            return corridor, self.performance(corridor)

        @cache
        def safe(log_day_price: float) -> tuple[Corridor, Performance]:
            def excess_harm(log_harm_price: float) -> float:
                share = solved(log_day_price, log_harm_price)[1].harm_probability / harm
                return math.log(max(share, 1e-9)) + _HARM_SLACK

            latest[0] = _falls_to_zero(excess_harm, latest[0], (-12.0, 12.0), _HARM_SLACK)
            return solved(log_day_price, latest[0])

        def excess_impact(log_day_price: float) -> float:
            return safe(log_day_price)[1].capped_impact / impact - 1 - _IMPACT_SLACK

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
