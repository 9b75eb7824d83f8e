"""A test with many looks, which ends at the first where one of two decisions says so.

There are two ways to find how such tests end. `ScoreWalk` is quick and has no noise, but takes the
test's score to be Gaussian, and to be all that the decisions depend on. `simulate_looks` runs the
analysis itself. `score_suffices` says which to use.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from bettest.decision.criterion import Criterion
from bettest.evidence.pairs import Pairs
from bettest.lookahead.boundary import Decision, decide_by_boundary
from bettest.lookahead.design import Design, SmallMeanTrial, Trial
from bettest.lookahead.impact import CAP, as_lift_prior, exact_chance, lift_nodes
from bettest.values.distribution import Array, Distribution, Index, Mask
from bettest.values.progress import track
from bettest.values.rules import FunctionRule

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The posterior is accurate to about this, so a chance nearer to 0 or 1 says no more.
SMALLEST_CHANCE = 1e-9
# The columns of `Truths.weights` for each distribution: the chance of a lift, and that chance
# times its gain, its capped gain and whether it is harmful.
COLUMNS = 4
CHANCE, GAIN, CAPPED_GAIN, HARM = range(COLUMNS)

# The scores between which a crossing is sought. Past the ends, there is taken to be none.
_SCAN = np.array([-40.0, -12, -6, -2, 1, 3, 6, 12, 40])
_TOLERANCE = 1e-6
# The grid's step, in standard deviations of the bridge. A third of it moves figures by under 0.5%.
_STEP = 0.35
_WIDEST_STEP = 0.1
_REACH = 5.5  # standard deviations, past which a Gaussian is taken to be zero
# The lifts are integrated in panels, each this many times as far from zero as the last.
_PANEL_GROWTH = 1.5
_LOOKS_CHECKED = 4
# The score suffices within this `ShipChance.gap_from`, which is 2 points of an even chance. An A/A
# test is held more closely, since its chance to ship stands for harm.
_GAP, _GAP_AT_NO_LIFT = 0.04, 0.02


class Corridor(NamedTuple):
    """The scores at which a test ends, for each look. A closed exit is infinite."""

    stop_below: Array
    ship_above: Array


class Exits(NamedTuple):
    """The decisions that end a test at one look. Shipping comes first."""

    stop: Decision
    ship: Decision


class Truths(NamedTuple):
    """Several distributions of the true lift, as weights on one list of lifts."""

    lifts: Array
    weights: "csr_array"  # a row for each lift, and four columns for each distribution

    @classmethod
    def of(
        cls, distributions: Sequence[tuple[Array, Array]], gain_sign: int, margin: float = 0.0
    ) -> "Truths":
        """From each distribution's lifts and their chances. Harm counts from the margin."""
        from scipy import sparse

        blocks = []
        for lifts, chances in distributions:
            gains = gain_sign * lifts
            figures = np.c_[np.ones(len(gains)), gains, np.minimum(gains, CAP), gains < -margin]
            blocks.append(sparse.csr_array(chances[:, None] * figures))
        every_lift = np.concatenate([lifts for lifts, _ in distributions])
        return cls(every_lift, sparse.block_diag(blocks, format="csr"))


class Endings(NamedTuple):
    """How tests end, under one distribution of the true lift. Arrays hold a chance a look."""

    ships: Array
    stops: Array
    continues: Array
    expected_impact: float
    capped_impact: float
    harm_probability: float

    @property
    def ship_probability(self) -> float:
        """The chance to ship at any look."""
        return min(float(self.ships.sum()), 1.0)

    def mean_length(self, lengths: Array) -> float:
        """The expected days or visitors, given those of each look."""
        return float(lengths[0] + np.diff(lengths) @ self.continues[:-1])


def _endings(sums: Array) -> list[Endings]:
    """From the summed weights of tests that ship, stop and continue: (3, looks, columns)."""
    found = []
    for own in np.split(sums, sums.shape[2] // COLUMNS, axis=2):
        ships, stops, continues = own[:, :, CHANCE]
        shipped = own[0].sum(axis=0)[[GAIN, CAPPED_GAIN, HARM]]
        found.append(Endings(ships, stops, continues, *shipped.tolist()))
    return found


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
    """A design as a criterion sees it. Scores here are signed so that higher is better.

    With a margin, they count from the lift that does exactly that much harm.
    """

    design: Design
    criterion: Criterion

    @property
    def lift_at_margin(self) -> float:
        """The true lift at which scores are zero on average."""
        return -self.criterion.gain_sign * self.criterion.accepted_harm

    def drift(self, lifts: Array) -> Array:
        """The mean score at each true lift, over the square root of the information."""
        origin, unit = self._origin_and_unit
        return (self.design.effect_size(lifts) - origin) / unit

    def lift_with(self, drift: Array) -> Array:
        """The inverse of `drift`."""
        origin, unit = self._origin_and_unit
        return self.design.lift_of(origin + unit * drift)

    @cached_property
    def _origin_and_unit(self) -> tuple[float, float]:
        design, lift = self.design, np.array(self.lift_at_margin)
        # The margin is a share of the control's level, so it scales the control's noise too.
        level = float(design.level_at(lift))
        slope = level / design.level
        if design.sd is None:
            slope = math.sqrt(slope * (1 - design.level) / (1 - level))
        noise = math.sqrt(1 + design.split[1] * (slope**2 - 1))
        return float(design.effect_size(lift)), self.criterion.gain_sign * noise

    def chance(self, visitors: Array, score: Array) -> Array:
        """The chance to beat the control at each score."""
        return chance_to_beat(self.criterion, self.pairs_with(visitors, score))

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
        return self.criterion.margin(self.pairs_with(visitors, score))

    def pairs_with(self, visitors: Array, score: Array) -> Pairs:
        """Typical data that have each score."""
        if self.criterion.accepted_harm:
            origin, unit = self._origin_and_unit
            from_zero = origin * np.sqrt(self.design.information(visitors)) + unit * score
            return self.design.pairs_at(visitors, from_zero, np.ones(1))
        spread = as_lift_prior(self.criterion.prior, self.design.level).sigma
        real_share = 1 / (1 + (self.design.lift_error(visitors) / spread) ** 2)
        return self.design.pairs_at(visitors, self.criterion.gain_sign * score, real_share)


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


class ScoreWalk:
    """The score from look to look, on grids, for a test that goes on only within `window`.

    Given the score z' at one look, the score at the look before is Normal(r z', 1 − r²), where r²
    is the ratio of their information. That Brownian bridge does not depend on the true lift. So one
    set of matrices carries the chance to be still running forwards, and the value of running on
    backwards, for every prior and every true lift.
    """

    def __init__(self, scale: ScoreScale, visitors: Array, window: Corridor) -> None:
        self._scale = scale
        self._information = information = scale.design.information(visitors)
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

    def true_lifts(self, lift: Distribution) -> tuple[Array, Array]:
        """Lifts and weights that integrate over `lift` finely enough for every look."""
        nearest = 2 / math.sqrt(self._information[-1])
        farthest = (np.abs(self.grids[0]).max() + _REACH) / math.sqrt(self._information[0])
        panels = math.ceil(math.log(farthest / nearest, _PANEL_GROWTH))
        edges = np.geomspace(nearest, farthest, panels + 1)
        return lift_nodes(lift, self._scale.lift_with(np.r_[-edges, 0, edges]))

    def masses(self, truths: Truths) -> list[Array]:
        """For each look, the chance of each cell in a test that never stops, times the weights."""
        drifts, weights = self._scale.drift(truths.lifts), truths.weights.toarray()
        masses = []
        for grid, step, information in zip(self.grids, self.steps, self._information, strict=True):
            means = drifts * math.sqrt(information)
            near = (means > grid[0] - 2 * _REACH) & (means < grid[-1] + 2 * _REACH)
            density = np.exp(-0.5 * (grid[:, None] - means[near]) ** 2)
            masses.append(density @ weights[near] * (step / math.sqrt(math.tau)))
        # Large effects are off the grid at the first look, where its end cells take them.
        grid, half = self.grids[0], self.steps[0] / 2
        means = drifts * math.sqrt(self._information[0])
        masses[0][0] += special.ndtr(grid[0] - half - means) @ weights
        masses[0][-1] += special.ndtr(means - grid[-1] - half) @ weights
        return masses

    def share_above(self, look: int, score: float) -> Array:
        """How much of each cell lies above a score. Parts of cells keep the figures continuous."""
        shares: Array = (self.grids[look] - score) / self.steps[look] + 0.5
        return np.minimum(np.maximum(shares, 0.0), 1.0)

    def endings(self, corridor: Corridor, masses: list[Array]) -> list[Endings]:
        """Follow a corridor from the first look to the last, under each distribution."""
        sums = np.empty((3, len(masses), masses[0].shape[1]))
        running = np.ones(len(self.grids[0]))  # given the score, the chance not to have ended
        for look, mass in enumerate(masses):
            ships = running * self.share_above(look, corridor.ship_above[look])
            stays = running * self.share_above(look, corridor.stop_below[look])
            continues = stays - ships
            sums[:, look] = np.array([ships, running - stays, continues]) @ mass
            if look < len(self.bridges):
                running = self.bridges[look] @ continues
        return _endings(sums)


def _bridge(earlier: Array, later: Array, rho: float, noise: float) -> "csr_array":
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


def score_suffices(
    scale: ScoreScale,
    visitors: Array,
    corridor: Corridor,
    exits: Sequence[Exits],
    truth: Distribution,
    lifts: Sequence[float],
) -> bool:
    """Whether a Gaussian score leaves the corridor as often as the analysis takes the exits.

    It does not if conversions are rare, if arms are small, or if the prior on the control's rate
    still counts. A few looks are tried, each on its own, under `truth` and at each of `lifts`.
    """
    design = scale.design

    def agrees(size: float, decision: Decision, score: float, side: int) -> bool:
        def gaussian(lift: Array) -> Array:
            mean = scale.drift(lift) * math.sqrt(design.information(size))
            return np.asarray(special.ndtr(side * (mean - score)))

        exact = exact_chance(design, decision, size)
        return (
            exact.gap_from(gaussian, None, [scale.lift_at_margin]) < _GAP_AT_NO_LIFT
            and exact.gap_from(gaussian, truth, lifts) < _GAP
        )

    looks = np.unique(np.geomspace(1, len(visitors), _LOOKS_CHECKED).round().astype(int)) - 1
    return all(
        agrees(visitors[look], decision, scores[look], side)
        for look in looks
        for decision, scores, side in zip(exits[look], corridor, (-1, 1), strict=True)
    )


class SimulatedTests:
    """Two-arm tests with given true lifts, whose data grow. Continuous units are Gaussian."""

    def __init__(self, design: Design, lifts: Array, rng: np.random.Generator) -> None:
        self._design, self._rng = design, rng
        self._levels = design.level_at(np.array([np.zeros(len(lifts)), lifts]))
        self._units = np.zeros((2, 1), dtype=np.int64)
        # Each arm's sum, and its squared deviations from its mean over the variance of one unit.
        self._totals, self._squares = np.zeros((2, *self._levels.shape))

    def grow(self, visitors: float, tests: Index) -> tuple[Trial, Array, Array]:
        """Bring some tests to this size: their trial, and the outcomes of their two arms."""
        design, trial, levels = self._design, self._design.trial(visitors), self._levels[:, tests]
        size = design.effective(visitors) if design.sd is None else visitors
        old, self._units = self._units, np.reshape(design.arms(size), (2, 1))
        new = self._units - old
        if design.sd is None:
            self._totals[:, tests] += self._rng.binomial(new, levels.clip(0, 1))
            return trial, self._totals[0, tests], self._totals[1, tests]
        sd = design.sd * math.sqrt(1 - design.variance_reduction)
        earlier, added = self._totals[:, tests], self._rng.normal(new * levels, sd * new**0.5)
        self._totals[:, tests] += added
        control, treatment = self._totals[:, tests] / self._units
        if isinstance(trial, SmallMeanTrial):
            within = 2 * self._rng.gamma(np.maximum(new - 1, 0) / 2, size=levels.shape)
            between = (new * earlier - old * added) ** 2 / np.maximum(1.0 * old * new, 1)
            self._squares[:, tests] += within + between / self._units / sd**2
            variances = self._squares[:, tests] / np.maximum(self._units - 1, 1)
            control = np.c_[control, variances.T]
        return trial, control, treatment


def simulate_looks(
    scale: ScoreScale,
    visitors: Array,
    exits: Sequence[Exits],
    truths: Truths,
    rng: np.random.Generator,
    progressbar: bool = False,
) -> list[Endings]:
    """Run a test for each true lift and analyze it at every look, until it ends."""
    tests, running = SimulatedTests(scale.design, truths.lifts, rng), np.arange(len(truths.lifts))
    sums = np.zeros((3, len(visitors), truths.weights.shape[1]))
    for look in track(range(len(visitors)), "Simulating looks", progressbar):
        outcomes = tests.grow(visitors[look], running)
        stops, ships = (_decided(scale.criterion, exit, *outcomes) for exit in exits[look])
        continues = ~(ships | stops)
        sums[:, look] = np.array([ships, stops & ~ships, continues]) @ truths.weights[running]
        if not len(running := running[continues]):
            break
    return _endings(sums)


def _decided(
    criterion: Criterion, decision: Decision, trial: Trial, control: Array, treatment: Array
) -> Mask:
    # A boundary can miss a narrow band of a function, or the data that the delta method refuses.
    irregular = criterion.method == "normal" or isinstance(criterion.rule, FunctionRule)
    if irregular or isinstance(trial, SmallMeanTrial):
        pairs, rows = trial.distinct_pairs(control, treatment)
        return (decision.margin(pairs) > 0)[rows]
    return decide_by_boundary(trial, decision, control, treatment)
