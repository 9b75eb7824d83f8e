"""How long to run a test, by its expected impact."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from bettest.evidence.arms import MAX_VISITORS
from bettest.tasks.plan import findings
from bettest.tasks.plan.planner import Planner, Point
from bettest.tasks.plan.setting import Setting, make_setting, sizes_of
from bettest.tasks.result import Result
from bettest.values.distribution import Array, gain_of
from bettest.values.errors import BettestError, fraction, option, positive, whole
from bettest.values.findings import Finding
from bettest.values.progress import track
from bettest.values.rules import RuleLike
from bettest.values.split import SplitLike

_SHARE = 0.8
_HORIZON = 365.0
_WEEKS = (1, 2, 3, 4, 6, 8, 12)
_AROUND = (0.1, 0.25, 0.5, 2, 4)
_CROSS_CHECKS = [("exact", "exact"), ("simulate", "exact"), ("normal",) * 2, ("simulate", "normal")]
_HEADLINE = ("visitors", "expected_impact", "ship_probability", "harm_probability")


class CrossCheck(NamedTuple):
    method: str
    analysis_method: str
    point: Point


class _Figure:
    """A figure of the plan's answer, as an attribute of the plan."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, plan: "Plan | None", owner: type) -> Any:
        return None if plan is None or plan.answer is None else getattr(plan.answer, self._name)


@dataclass(frozen=True, repr=False)
class Plan(Result):
    topic = "plan"

    """`answer` is the one size asked for, or else the best or the needed one.

    Its figures are attributes of the plan too. A curve of given sizes has no single answer.
    """

    planner: Planner
    answer: Point | None
    curve: tuple[Point, ...]
    target_share: float | None
    needed: Point | None  # from where the target stays met; `None` if nowhere
    best: Point | None  # for the population
    cross_check: tuple[CrossCheck, ...]
    findings: tuple[Finding, ...]

    visitors, days, weeks = _Figure(), _Figure(), _Figure()
    expected_impact, share, winners_shipped = _Figure(), _Figure(), _Figure()
    ship_probability, harm_probability = _Figure(), _Figure()

    @property
    def setting(self) -> Setting:
        return self.planner.setting

    @property
    def clairvoyant_impact(self) -> float:
        return self.planner.ceiling.impact

    @property
    def inputs(self) -> tuple[Path, ...]:
        return self.setting.files

    def impacts(self, visitors: int | None = None) -> Array:
        """The impact of each simulated test: its true gain if it ships, and zero if not."""
        size = self.visitors if visitors is None else visitors
        if size is None:
            raise BettestError("This plan has no single size: say for how many visitors.")
        simulator = (
            self.planner if self.setting.method == "simulate" else self.planner.by("simulate")
        )
        return simulator.impacts(whole(size, "The number of visitors", 2, MAX_VISITORS))

    @cached_property
    def with_true_prior(self) -> Point | None:
        """The answer's size, analyzed under the true prior, where the analysis uses another."""
        if self.answer is None or self.setting.decision.prior == self.setting.prior:
            return None
        return self.planner.with_true_prior().at(self.answer.visitors)

    def _fields(self) -> dict[str, Any]:
        planner = self.planner
        return {
            **self.setting.to_dict(),
            **(_row(self.answer) or dict.fromkeys(_HEADLINE)),
            "clairvoyant_impact": self.clairvoyant_impact,
            "capped_clairvoyant_impact": planner.ceiling.capped,
            "capped": planner.capped,
            "target_share": self.target_share,
            "needed": _row(self.needed),
            "population": planner.population,
            "best": _row(self.best),
            "with_true_prior": _row(self.with_true_prior),
            "value": planner.value,
            "horizon": planner.horizon,
            "curve": self._rows(),
            "cross_check": [
                {"method": method, "analysis_method": analysis, **(_row(point) or {})}
                for method, analysis, point in self.cross_check
            ],
            "findings": [finding._asdict() for finding in self.findings],
        }

    def _rows(self) -> list[Any]:
        return [_row(point) for point in self.curve]


def _row(point: Point | None) -> dict[str, Any] | None:
    return None if point is None else {k: v for k, v in point._asdict().items() if v is not None}


def plan(
    prior: Any = None,
    *,
    baseline: float | None = None,
    visitors: float | Iterable[float] | None = None,
    per_day: float | None = None,
    days: float | Iterable[float] | None = None,
    share: float | None = None,
    population: int | None = None,
    rule: RuleLike = None,
    lower_is_better: bool = False,
    split: SplitLike = None,
    mean: float | None = None,
    sd: float | None = None,
    value: float | None = None,
    horizon: float | None = None,
    analysis_prior: Any = None,
    method: str | None = None,
    analysis_method: str | None = None,
    cross_check: bool = False,
    draws: int = 10_000,
    random_seed: Any = 0,
    progressbar: bool = True,
) -> Plan:
    """Plan a two-arm test by its expected impact, E[gain × shipped], with lifts from `prior`.

    Give the control's rate as `baseline`, or the `mean` and `sd` of a continuous metric. Then:

    - `visitors` (both arms together), or `days` and `per_day`: what those sizes deliver;
    - `share`: the size from which that share of the clairvoyant impact stays met. This is the
      question, at 80%, when no other is asked;
    - `population`: the size that gains most over that many visitors, test phase included.

    `value` is the worth of a conversion, counted over `horizon` days (365) or the population.
    `method` is "exact" (the default for conversions), "normal" (for a continuous metric) or
    "simulate" (for a rule that is a function), which analyzes `draws` tests by
    `analysis_method`, "exact" or "normal". The analysis uses `analysis_prior`, if given.
    """
    setting = make_setting(
        prior=prior,
        analysis_prior=analysis_prior,
        baseline=baseline,
        mean=mean,
        sd=sd,
        split=split,
        per_day=per_day,
        rule=rule,
        lower_is_better=lower_is_better,
        method=method,
        analysis_method=analysis_method,
        draws=draws,
        random_seed=random_seed,
    )
    asked, planner = (
        sizes_of(setting, visitors, days),
        _planner(setting, population, value, horizon),
    )
    if asked and planner.population is not None and asked[-1] > planner.population:
        raise BettestError(
            f"A test of {asked[-1]:,} visitors is larger than the population of "
            f"{planner.population:,}: raise the one or lower the other."
        )
    target = None if share is None else fraction(share, "The share")
    if target is None and not asked and population is None:
        target = _SHARE
    needed = None if target is None else planner.size_for(target, progressbar)
    best = None if planner.population is None else planner.best(planner.population, progressbar)
    answer = planner.at(asked[0]) if len(asked) == 1 else best or needed
    sizes = asked or _sizes_to_show(planner, answer)
    curve = tuple(planner.at(size) for size in track(sizes, "Planning", progressbar))

    checked = [answer] if answer else curve
    others = [(*how, planner.by(*how)) for how in _CROSS_CHECKS] if cross_check else []
    checks = tuple(
        CrossCheck(name, analysis, other.at(point.visitors))
        for point in track(checked, "Cross-checking", progressbar and cross_check)
        for name, analysis, other in others
    )
    found = (
        *findings.of_setting(setting),
        *findings.of_tail(planner),
        *(() if target is None else findings.of_target(planner, target, needed)),
        *findings.of_sampling(setting, checked),
    )
    return Plan(planner, answer, curve, target, needed, best, checks, found)


def _planner(
    setting: Setting, population: int | None, value: float | None, horizon: float | None
) -> Planner:
    if gain_of(setting.truth, setting.decision.lower_is_better).prob_above(0.0) < 1e-6:
        raise BettestError(
            f"The prior ({setting.prior}) gives a gain next to no chance, so no test can have an "
            f"impact. Check its sign, the baseline and {option('lower_is_better')}."
        )
    if population is not None:
        population = whole(population, "The population", 2, MAX_VISITORS)
    if value is None:
        if horizon is not None:
            raise BettestError(f"A horizon is for money: add {option('value')}, or drop it.")
        return Planner(setting, population)
    value = positive(value, "The value of a conversion")
    if horizon is None and population is not None:
        return Planner(setting, population, value)
    if setting.per_day is None:
        raise BettestError(f"Money over a horizon needs the traffic: add {option('per_day')}.")
    days = _HORIZON if horizon is None else positive(horizon, "The horizon in days")
    return Planner(setting, population, value, days)


def _sizes_to_show(planner: Planner, answer: Point | None) -> list[int]:
    per_day = planner.setting.per_day
    if per_day is not None and planner.population is None:
        weeks = {*_WEEKS, *([answer.weeks] if answer and answer.weeks else [])}
        sizes = [7 * count * per_day for count in weeks]
    elif answer is not None:
        others = (float(f"{answer.visitors * multiple:.2g}") for multiple in _AROUND)
        sizes = [answer.visitors, *others]
    else:
        sizes = [10**power for power in range(3, 11)]
    largest = planner.population or MAX_VISITORS
    return sorted({min(max(round(size), 2), largest) for size in sizes})
