"""The figures of a planned test at any size."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bettest.inference.normal import Gaussian
from bettest.lookahead.impact import CAP, Ceiling, Impact, ceiling_of, impact_of, tally
from bettest.tasks.plan.closed_form import in_closed_form
from bettest.tasks.plan.setting import Setting
from bettest.tasks.plan.sizing import Search
from bettest.values.distribution import Array, Numbers, gain_of

# When more of the ceiling than this comes from gains above the cap, sizes go by capped impact.
HEAVY_TAIL = 0.25
_PRECISION = {"normal": 0.0, "exact": 0.001, "simulate": 0.02}


class Point(NamedTuple):
    """A test of one size. Figures that do not apply to the plan are `None`."""

    visitors: int
    days: int | None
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


@dataclass(frozen=True)
class Planner:
    setting: Setting
    population: int | None = None
    value: float | None = None
    horizon: float | None = None  # days; without it, money is over the population
    _points: dict[int, Point] = field(default_factory=dict, init=False, compare=False, repr=False)

    @cached_property
    def ceiling(self) -> Ceiling:
        return ceiling_of(self.setting.truth, self.setting.decision.lower_is_better)

    @property
    def capped(self) -> bool:
        return self.ceiling.share_above_cap > HEAVY_TAIL

    def sizing_share(self, point: Point) -> float:
        return point.capped_share if self.capped else point.share

    def by(self, method: str, analysis_method: str = "exact") -> "Planner":
        decision = replace(self.setting.decision, method=analysis_method)
        return replace(self, setting=replace(self.setting, method=method, decision=decision))

    def with_true_prior(self) -> "Planner":
        decision = replace(self.setting.decision, prior=self.setting.prior)
        return replace(self, setting=replace(self.setting, decision=decision))

    def at(self, visitors: int) -> Point:
        if visitors not in self._points:
            self._points[visitors] = self._point(visitors)
        return self._points[visitors]

    def impacts(self, visitors: int) -> Array:
        """Each simulated test's true gain if it ships, and zero if not."""
        lifts = self.setting.drawn_lifts
        ships, _ = self.setting.simulate(visitors, lifts)
        return np.where(ships, self.setting.gain_sign * lifts, 0.0)

    def size_for(self, share: float, progressbar: bool) -> Point | None:
        method = self.setting.method
        search = Search(
            lambda size: self.sizing_share(self.at(size)),
            _PRECISION[method],
            progressbar,
            jagged=method == "exact",
        )
        size = search.size_that_stays(share)
        return None if size is None else self.at(size)

    def best(self, population: int, progressbar: bool) -> Point:
        """Feit and Berman's Test & Roll: the size that gains most, test phase included."""

        def gain(size: int) -> float:
            point = self.at(size)
            impact = point.capped_impact if self.capped else point.expected_impact
            return self._gain_in_all(population, size, impact, self.capped)

        search = Search(gain, _PRECISION[self.setting.method], progressbar)
        return self.at(search.best_size(population))

    def _gain_in_all(self, population: int, visitors: int, impact: float, capped: bool) -> float:
        setting = self.setting
        gain = gain_of(setting.truth, setting.decision.lower_is_better)
        untested = self.ceiling.capped - gain.expected_loss() if capped else gain.mean()
        treated = setting.arms(visitors)[1]
        return float(setting.level * (treated * untested + (population - visitors) * impact))

    def _point(self, visitors: int) -> Point:
        setting = self.setting
        errors: list[float | None] = [None] * 3
        ceiling, capped_ceiling = self.ceiling.impact, self.ceiling.capped
        if setting.method == "simulate":
            gains, impacts = setting.gain_sign * setting.drawn_lifts, self.impacts(visitors)
            found = tally(gains, np.full(len(gains), 1 / len(gains)), 1.0 * (impacts != 0))
            errors = [_standard_error(draws) for draws in (impacts, impacts != 0, impacts < 0)]
            # Against the ceiling of the same draws, most of the noise cancels.
            ceiling, capped_ceiling = (float(gains.clip(0, top).mean()) for top in (None, CAP))
        else:
            found = self._computed(visitors)

        total = gain = money = None
        if self.population is not None and visitors <= self.population:
            gain = self._gain_in_all(self.population, visitors, found.expected_impact, False)
            total = setting.level * self.population + setting.gain_sign * gain
        if self.value is not None and self.horizon is not None and setting.per_day is not None:
            untreated = setting.level * setting.per_day * self.horizon
            money = self.value * untreated * found.expected_impact
        elif self.value is not None and gain is not None:
            money = self.value * gain
        days = setting.days(visitors)
        return Point(
            visitors=visitors,
            days=days,
            weeks=None if days is None else math.ceil(days / 7),
            share=found.expected_impact / ceiling if ceiling else math.nan,
            capped_share=found.capped_impact / capped_ceiling if capped_ceiling else math.nan,
            expected_impact_mcse=errors[0],
            ship_probability_mcse=errors[1],
            harm_probability_mcse=errors[2],
            expected_total=total,
            total_gain=gain,
            expected_value=money,
            **found._asdict(),
        )

    def _computed(self, visitors: int) -> Impact:
        truth, decision = self.setting.truth, self.setting.decision
        chance = self.setting.chance(visitors, decision)
        found = impact_of(truth, chance, decision.lower_is_better)
        if isinstance(truth, Gaussian):
            return in_closed_form(found, truth, chance, decision.lower_is_better)
        return found


def _standard_error(draws: Numbers) -> float:
    return float(draws.std(ddof=1) / math.sqrt(len(draws)))
