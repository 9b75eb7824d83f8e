"""The figures of a planned test at any size, and the searches for the size to recommend."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bettest.decision.criterion import AnalysisMethod, Criterion
from bettest.evidence.arms import MAX_VISITORS
from bettest.lookahead.impact import CAP, Ceiling, Impact, ceiling_of, impact_of
from bettest.tasks.plan.setting import PlanMethod, Setting
from bettest.values.distribution import Array, Mask
from bettest.values.progress import track

# When more of the ceiling than this comes from gains above the cap, sizes go by capped impact.
_HEAVY_TAIL = 0.25
# How closely a size is found, as a share of it. Simulated figures are too noisy for more.
_PRECISION = {"normal": 0.0, "exact": 0.001, "simulate": 0.02}
_SMALLEST = 2
# Whole counts make the impact jagged, so a size must also hold at these multiples of itself.
_PROBES = (1.01, 1.02, 1.04, 1.07, 1.1, 1.15, 1.2, 1.3, 1.5)
_NEAR_MISS = 0.05  # a dip this close to the target may cross it between two sizes of the ladder
# While the shortfall from the ceiling is under this share of what the target allows, the ladder
# may skip sizes within this factor, since the shortfall only about doubles as the size halves.
_TINY_SHORTFALL, _LONGEST_SKIP = 1 / 20, 6
# Tests of several arms are slow to simulate, so a pilot of this many finds about where the size is.
_PILOT_DRAWS = 600
_MOST_STEPS = 8  # from the pilot's size, before it is given up for the full search


class Point(NamedTuple):
    """A test of one size. Figures that do not apply to the plan are `None`."""

    visitors: int
    days: int | None  # until the verdict, with any wait for the last users' windows
    weeks: int | None  # whole weeks
    expected_impact: float
    share: float  # of the clairvoyant impact
    ship_probability: float
    harm_probability: float
    winners_shipped: float
    capped_impact: float  # with every gain capped at +100%
    capped_share: float
    expected_impact_mcse: float | None
    ship_probability_mcse: float | None
    harm_probability_mcse: float | None
    expected_total: float | None  # conversions in the population, or the metric's sum
    total_gain: float | None  # how much better that is than the control alone would do
    expected_value: float | None  # money
    enrolment_days: int | None = None  # with a window
    null_ship_probability: float | None = None  # with a margin: of a change that does nothing
    margin_ship_probability: float | None = None  # and of one whose harm is exactly the margin


@dataclass(frozen=True)
class Planner:
    """A setting with what its gains are worth. It remembers the sizes that it has worked out."""

    setting: Setting
    population: int | None = None
    value: float | None = None
    horizon: float | None = None  # days; without it, money is over the population
    _points: dict[int, Point] = field(default_factory=dict, init=False, compare=False, repr=False)

    @cached_property
    def ceiling(self) -> Ceiling:
        """What someone who knew every true lift would get, by choosing the best arm."""
        one = self._ceiling_of_one
        if self.setting.arms == 2:
            return one
        # The first treatment's gain is known exactly, which leaves less to simulate.
        gains = self._drawn_gains.clip(min=0)
        whole, capped = (
            float((values.max(axis=1) - values.mean(axis=1)).mean())
            for values in (gains, gains.clip(max=CAP))
        )
        return one._replace(impact=one.impact + whole, capped=one.capped + capped)

    @property
    def capped(self) -> bool:
        """Whether the prior's tail is so heavy that sizes go by capped impact."""
        return self.ceiling.share_above_cap > _HEAVY_TAIL

    def sizing_share(self, point: Point) -> float:
        """What sizes go by: a share of the ceiling, or with a margin the A/A chance to ship."""
        if point.null_ship_probability is not None:
            return point.null_ship_probability
        return point.capped_share if self.capped else point.share

    def sizing_impact(self, point: Point) -> float:
        """The impact by which sizes go."""
        return point.capped_impact if self.capped else point.expected_impact

    def untested_impact(self, capped: bool) -> float:
        """The mean gain of a treatment."""
        gain = self.setting.true_gain
        if capped:
            losses = (
                ceiling_of(-gain).capped if np.isinf(gain.expected_loss()) else gain.expected_loss()
            )
            return float(self._ceiling_of_one.capped - losses)
        return float(gain.mean())

    def worth_of_impact(self) -> float:
        """The money that a gain of +100% would bring, over the horizon or the population."""
        visitors = (self.setting.per_day or 0) * (self.horizon or 0) or self.population or 0
        return (self.value or 0) * abs(self.setting.design.level) * visitors

    def by(self, method: PlanMethod, analysis_method: AnalysisMethod = "exact") -> "Planner":
        """The same plan by another method."""
        criterion = replace(self.setting.criterion, method=analysis_method)
        return replace(self, setting=replace(self.setting, method=method, criterion=criterion))

    def deciding_with(self, criterion: Criterion) -> "Planner":
        """The same plan, analyzed under another prior or rule."""
        return replace(self, setting=replace(self.setting, criterion=criterion))

    def pilot(self, draws: int) -> "Planner":
        """A rough, quick copy for a search over several arms, or else the planner itself."""
        if self.setting.arms > 2 and self.setting.draws > 2 * draws:
            return Planner(replace(self.setting, draws=draws))
        return self

    def at(self, visitors: int) -> Point:
        """The figures of a test with this many visitors in all arms."""
        if visitors not in self._points:
            self._points[visitors] = self._point(visitors)
        return self._points[visitors]

    def impacts(self, visitors: int) -> Array:
        """Each simulated test's true gain if it ships, and zero if not."""
        ships, _, candidate = self.setting.simulate(visitors, self.setting.drawn_lifts)
        return np.where(ships, self._drawn_gains[np.arange(len(ships)), candidate], 0.0)

    def size_for(self, share: float, progressbar: bool) -> Point | None:
        """The size from which this share of the ceiling stays met, if there is one."""
        method = self.setting.method
        search = SizeSearch(
            lambda size: self.sizing_share(self.at(size)),
            _PRECISION[method],
            progressbar,
            jagged=method == "exact" and self.setting.design.sd is None,
        )
        size = None
        if (pilot := self.pilot(_PILOT_DRAWS)) is not self:
            rough = search._replace(score=lambda size: self.sizing_share(pilot.at(size)))
            start = rough.size_that_stays(share)
            size = start and search.crossing_near(start, share)
        size = size or search.size_that_stays(share)
        return None if size is None else self.at(size)

    def best(self, population: int, progressbar: bool) -> Point:
        """Feit and Berman's Test & Roll: the size that gains most, test phase included."""
        untested = self.untested_impact(self.capped)

        def gain(size: int) -> float:
            return self._gain_in_all(population, size, self.sizing_impact(self.at(size)), untested)

        search = SizeSearch(gain, _PRECISION[self.setting.method], progressbar)
        return self.at(search.best_size(population))

    @cached_property
    def _ceiling_of_one(self) -> Ceiling:
        return ceiling_of(self.setting.true_gain)

    @property
    def _drawn_gains(self) -> Array:
        return self.setting.criterion.gain_sign * self.setting.drawn_lifts

    def _gain_in_all(self, population: int, visitors: int, impact: float, untested: float) -> float:
        design = self.setting.design
        treated = design.arms(visitors)[1]
        return abs(design.level) * (treated * untested + (population - visitors) * impact)

    def _point(self, visitors: int) -> Point:
        setting, lifts = self.setting, [0.0, self.setting.lift_at_margin]
        if setting.method == "simulate":
            point = self._simulated_point(visitors)
            chances = setting.ships_at(visitors, lifts) if setting.margin else []
        else:
            chance = setting.chance(visitors)
            point = self.point_of(visitors, impact_of(setting.truth, chance, setting.criterion))
            chances = chance(np.array(lifts)).tolist()
        if not setting.margin:
            return point
        return point._replace(null_ship_probability=chances[0], margin_ship_probability=chances[1])

    def _simulated_point(self, visitors: int) -> Point:
        best, impacts = self._drawn_gains.max(axis=1), self.impacts(visitors)
        margin = self.setting.margin
        found = _counted(impacts, best, margin)
        # Against the ceiling of the same draws, most of the noise cancels.
        ceiling, capped_ceiling = (float(best.clip(0, top).mean()) for top in (None, CAP))
        return self.point_of(visitors, found)._replace(
            share=_share(found.expected_impact, ceiling),
            capped_share=_share(found.capped_impact, capped_ceiling),
            expected_impact_mcse=_standard_error(impacts),
            ship_probability_mcse=_standard_error(impacts != 0),
            harm_probability_mcse=_standard_error(impacts < -margin),
        )

    def point_of(self, visitors: int, found: Impact) -> Point:
        """A test that delivers this, with its length and its worth."""
        setting = self.setting
        total = gain = money = None
        if self.population is not None and visitors <= self.population:
            untested = self.untested_impact(False)
            gain = self._gain_in_all(self.population, visitors, found.expected_impact, untested)
            total = setting.design.level * self.population + setting.criterion.gain_sign * gain
        if self.horizon is not None:
            money = self.worth_of_impact() * found.expected_impact
        elif self.value is not None and gain is not None:
            money = self.value * gain
        enrolment = setting.days(visitors)
        days = None if enrolment is None else enrolment + setting.wait
        return Point(
            visitors=visitors,
            days=days,
            weeks=None if days is None else math.ceil(days / 7),
            share=_share(found.expected_impact, self.ceiling.impact),
            capped_share=_share(found.capped_impact, self.ceiling.capped),
            expected_impact_mcse=None,
            ship_probability_mcse=None,
            harm_probability_mcse=None,
            expected_total=total,
            total_gain=gain,
            expected_value=money,
            enrolment_days=enrolment if setting.window else None,
            **found._asdict(),
        )


def _share(impact: float, ceiling: float) -> float:
    return impact / ceiling if ceiling else math.nan


def _counted(impacts: Array, best_gains: Array, margin: float) -> Impact:
    """The figures of simulated tests, from what each delivered and the most that it could have."""
    has_winner, harms = best_gains > -margin, impacts < -margin
    wins = (impacts != 0) & ~harms
    return Impact(
        expected_impact=float(impacts.mean()),
        capped_impact=float(impacts.clip(max=CAP).mean()),
        ship_probability=float((impacts != 0).mean()),
        harm_probability=float(harms.mean()),
        winners_shipped=float(wins[has_winner].mean()) if has_winner.any() else math.nan,
    )


def _standard_error(draws: Array | Mask) -> float:
    return float(draws.std(ddof=1) / math.sqrt(len(draws)))


class SizeSearch(NamedTuple):
    """Searches over even sizes, none of which assumes that more visitors are always better.

    Attributes:
        score: A cached function of the size.
        precision: How closely a size is found, as a share of it.
        progressbar: Whether to show progress on a terminal.
        jagged: Whether whole counts make the score rise and fall between near sizes.
    """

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
            _SMALLEST
            if self.score(_SMALLEST) >= target
            else self._crossing(_SMALLEST, passed[-1], target)
        )

    def crossing_near(self, size: int, target: float) -> int | None:
        """The size near this one at which a share rises to `target`, if a few steps find one."""
        for _ in range(_MOST_STEPS):
            # The shortfall from the ceiling falls about in proportion to the size.
            ratio = (1 - self.score(size)) / (1 - target)
            is_short, least = self.score(size) < target, 1 + 0.9 * self.precision
            factor = np.clip(ratio, least, 2) if is_short else np.clip(ratio, 0.5, 1 / least)
            other = _even(size * factor)
            if other == size or not _SMALLEST <= other <= MAX_VISITORS:
                break
            if (self.score(other) < target) != is_short:
                return self._crossing(min(size, other), max(size, other), target)
            size = other
        return None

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
    steps = math.ceil(math.log2(largest / _SMALLEST)) + 1
    return sorted({_even(size) for size in np.geomspace(_SMALLEST, largest - largest % 2, steps)})


def _even(size: float) -> int:
    return 2 * round(size / 2)
