"""What `plan` returns."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from bettest.decision.criterion import AnalysisMethod
from bettest.evidence.arms import MAX_VISITORS
from bettest.tasks.plan.choices import WayToDecide, choices_for
from bettest.tasks.plan.planner import Planner, Point
from bettest.tasks.plan.protocol_file import save_policy
from bettest.tasks.plan.sequential import SequentialPlan
from bettest.tasks.plan.setting import PlanMethod, Setting
from bettest.tasks.result import Result
from bettest.values.distribution import Array
from bettest.values.errors import BettestError, option, whole
from bettest.values.files import FilePath
from bettest.values.findings import Finding

# Keys that `to_dict` has even when the plan has no single answer.
_ALWAYS = ("visitors", "expected_impact", "ship_probability", "harm_probability")


class PointByMethod(NamedTuple):
    """One size, worked out by one of the methods of a cross-check."""

    method: PlanMethod
    analysis_method: AnalysisMethod
    point: Point


class _Figure:
    """A figure of the plan's answer, as an attribute of the plan."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, plan: "Plan | None", owner: type) -> Any:
        return None if plan is None or plan.answer is None else getattr(plan.answer, self._name)


@dataclass(frozen=True, repr=False)
class Plan(Result):
    """How long to run a test, and what that delivers.

    The answer's `visitors`, `days`, `weeks`, `expected_impact`, `share`, `ship_probability`,
    `harm_probability` and `winners_shipped` are attributes of the plan too. They are those of the
    fixed test, and `None` for a curve of given sizes, which has no single answer.

    Attributes:
        planner: The assumptions, and the figures of any other size.
        answer: The one size that was asked for, or else the best or the needed one.
        curve: The figures by size.
        target_share: The share of the clairvoyant impact that was asked for, if any.
        needed: The size from which that share stays met, if there is one.
        best: The size that gains most over the population, if that was given.
        cross_check: The answer by each method, if that was asked for.
        sequential: The stopping policy and what it delivers, if that was asked for.
        findings: What to know before acting on the plan.

    Examples:
        >>> import bettest as bt
        >>> plan = bt.plan(baseline=0.024, per_day=5000, days=28)
        >>> plan.visitors, round(plan.expected_impact, 4)
        (140000, 0.0153)
        >>> [(choice.name, round(choice.days)) for choice in plan.choices]
        [('no_test', 0), ('fixed', 28), ('sequential', 11), ('boldest', 3)]
    """

    topic = "plan"

    planner: Planner
    answer: Point | None
    curve: tuple[Point, ...]
    target_share: float | None
    needed: Point | None
    best: Point | None
    cross_check: tuple[PointByMethod, ...]
    sequential: SequentialPlan | None
    findings: tuple[Finding, ...]

    visitors, days, weeks = _Figure(), _Figure(), _Figure()
    expected_impact, share, winners_shipped = _Figure(), _Figure(), _Figure()
    ship_probability, harm_probability = _Figure(), _Figure()

    @property
    def setting(self) -> Setting:
        """The assumptions."""
        return self.planner.setting

    @property
    def clairvoyant_impact(self) -> float:
        """What knowing every true lift would deliver."""
        return self.planner.ceiling.impact

    @property
    def inputs(self) -> tuple[Path, ...]:
        return self.setting.files

    @cached_property
    def choices(self) -> tuple[WayToDecide, ...]:
        """Not testing, the fixed and the sequential test and the boldest rule, given traffic."""
        if self.answer is None or self.answer.days is None:
            return ()
        return tuple(choices_for(self.planner, self.answer, self.sequential))

    @cached_property
    def with_true_prior(self) -> Point | None:
        """The answer's size, analyzed under the true prior, where the analysis uses another."""
        if self.answer is None or self.setting.criterion.prior == self.setting.prior:
            return None
        return self.planner.deciding_with(prior=self.setting.prior).at(self.answer.visitors)

    def impacts(self, visitors: int | None = None) -> Array:
        """The impact of each simulated test: its true gain if it ships, and zero if not.

        Args:
            visitors: The size of the tests. By default, that of the answer.
        """
        size = self.visitors if visitors is None else visitors
        if size is None:
            raise BettestError("This plan has no single size: say for how many visitors.")
        simulator = (
            self.planner if self.setting.method == "simulate" else self.planner.by("simulate")
        )
        return simulator.impacts(whole(size, "The number of visitors", 2, MAX_VISITORS))

    def save(self, path: FilePath, *, goal: str | None = None) -> None:
        """Write the stopping policy into a protocol, for `analyze --protocol` to follow.

        A protocol that is there keeps all else that it holds, and must agree with the plan on the
        prior, the rule, the direction and the split. Any other file is left alone.

        Args:
            path: The protocol, which is made if there is none.
            goal: The name of the metric that the policy is for, if the protocol has several goals.
        """
        if self.sequential is None:
            raise BettestError(f"Only a stopping policy can be saved: add {option('sequential')}.")
        save_policy(self.sequential.policy, path, goal)

    def _fields(self) -> dict[str, Any]:
        planner = self.planner
        return {
            **self.setting.to_dict(),
            **(_row(self.answer) or dict.fromkeys(_ALWAYS)),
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
            "choices": [choice._asdict() for choice in self.choices],
            "sequential": self.sequential and self.sequential.to_dict(),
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
