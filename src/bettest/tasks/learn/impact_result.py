"""What `total_impact` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from bettest.decision.criterion import Criterion
from bettest.tasks.result import Result
from bettest.values.findings import Finding
from bettest.values.metric import Metric


class Estimate(NamedTuple):
    """A posterior mean, and the equal-tailed 95% interval."""

    mean: float
    lower: float
    upper: float


class ShippedTest(NamedTuple):
    """What one shipped treatment claimed, and its likely lift with the 95% interval."""

    name: str
    observed_lift: float
    lift_mean: float
    lift_lower: float
    lift_upper: float


@dataclass(frozen=True, repr=False, eq=False)
class TotalImpact(Result):
    """What the shipped experiments delivered together. Totals are lifts, so a fall is negative.

    Attributes:
        observed_total: The observed lifts, compounded: what the tests claim.
        total_mean: The posterior mean of the true lifts, compounded.
        total_lower: The lower end of its 95% interval, which includes the prior's uncertainty.
        total_upper: The upper end.
        prob_gain: The chance that the total is a change for the better.
        tests: What shipped, in the order of the table. `to_frame()` has a row for each.
        centre: Of the true lifts of all experiments.
        scale: Of the same.
        experiments: How many were learnt from.
        shipped_column: The column that said what shipped, if one did.
        criterion: Otherwise, the prior and rule of the verdicts.
        metric: What was measured, if it has a name.
        lower_is_better: Whether a fall is the gain.
        value: What the metric was worth before the changes, if that was given.
        findings: What to know before trusting it.

    Examples:
        >>> import bettest as bt
        >>> impact = bt.total_impact("examples/quarter.csv", "shipped", by="experiment", value=1e6)
        >>> impact.money.mean == 1e6 * impact.total_mean
        True
    """

    topic = "impact"

    observed_total: float
    total_mean: float
    total_lower: float
    total_upper: float
    prob_gain: float
    tests: tuple[ShippedTest, ...]
    centre: Estimate
    scale: Estimate
    experiments: int
    shipped_column: str | None
    criterion: Criterion | None
    metric: Metric | None
    lower_is_better: bool
    value: float | None
    findings: tuple[Finding, ...]
    _notes: tuple[str, ...]
    _inputs: tuple[Path, ...]

    @property
    def money(self) -> Estimate | None:
        """What the total is worth, if a value was given. A saving is positive."""
        if self.value is None:
            return None
        worth = -self.value if self.lower_is_better else self.value
        ends = sorted([worth * self.total_lower, worth * self.total_upper])
        return Estimate(worth * self.total_mean, *ends)

    @property
    def inputs(self) -> tuple[Path, ...]:
        """The files that it was read from."""
        return self._inputs

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader read as what."""
        return self._notes

    def _rows(self) -> list[dict[str, Any]]:
        return [test._asdict() for test in self.tests]

    def _fields(self) -> dict[str, Any]:
        criterion, money = self.criterion, self.money
        return {
            "observed_total": self.observed_total,
            "total_mean": self.total_mean,
            "total_lower": self.total_lower,
            "total_upper": self.total_upper,
            "prob_gain": self.prob_gain,
            "value": self.value,
            "money": money and money._asdict(),
            "experiments": self.experiments,
            "shipped": len(self.tests),
            "shipped_column": self.shipped_column,
            "prior": criterion and criterion.prior.to_dict(),
            "rule": criterion and str(criterion.rule),
            "metric": self.metric and self.metric.label,
            "lower_is_better": self.lower_is_better,
            "true_lifts": {"centre": self.centre._asdict(), "scale": self.scale._asdict()},
            "tests": self._rows(),
            "findings": [finding._asdict() for finding in self.findings],
        }
