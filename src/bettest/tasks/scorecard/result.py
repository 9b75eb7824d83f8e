"""The result of a scorecard: one verdict over its metrics."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from bettest.decision.verdicts import Verdict, best_of, merits
from bettest.tasks.analyze.result import Analysis
from bettest.tasks.result import Result
from bettest.tasks.scorecard.lines import Line, Status
from bettest.values import words
from bettest.values.distribution import Mask
from bettest.values.errors import one_of
from bettest.values.findings import Finding
from bettest.values.metric import Role

if TYPE_CHECKING:
    from bettest.lookahead.following import PolicyStatus

ScorecardVerdict = Literal[Verdict, "continue"]
_COLUMNS = ("lift_mean", "lift_lower", "lift_upper", "prob_beats_control", "observed_lift")


@dataclass(frozen=True, repr=False, eq=False)
class Scorecard(Result):
    """What `scorecard` returns. `card["revenue"]` is the analysis of the metric of that name.

    Attributes:
        metrics: A line for each metric, with its `name`, `role`, `margin` and `analysis`.
        sequential: Where the test stands in its stopping policy, if the protocol has one.
        followed: The name of the goal that the policy is for.

    Examples:
        >>> import bettest as bt
        >>> card = bt.scorecard("examples/users.csv", ["converted", "revenue"])
        >>> card.verdict, card.status("revenue"), card["revenue"].kind
        ('undecided', 'undecided', 'continuous')
    """

    topic = "scorecard"

    metrics: tuple[Line, ...]
    sequential: "PolicyStatus | None" = None
    followed: str | None = None
    inputs: tuple[Path, ...] = field(default=())
    for_report: bool = False

    def __getitem__(self, name: str) -> Analysis:
        return self._line(name).analysis

    def __iter__(self) -> Iterator[str]:
        return (line.name for line in self.metrics)

    def status(self, name: str) -> Status:
        """Whether the candidate wins or loses a metric, or holds or breaches a guardrail."""
        return self._line(name).statuses[self.treatment]

    def _line(self, name: str) -> Line:
        lines = {line.name: line for line in self.metrics}
        return lines[one_of(name, "metric", lines)]

    @property
    def arms(self) -> tuple[str, ...]:
        """The arms' names, the control first. Data name them, where draws may not."""
        named = min(self.metrics, key=lambda line: line.analysis.data is None)
        return named.analysis.decision.names

    def _have(self, role: Role, status: Status) -> Mask:
        """A row for each metric of this role, and a column for each treatment."""
        statuses = [line.statuses for line in self.metrics if line.role == role]
        have: Mask = np.array(statuses, dtype=str).reshape(-1, len(self.arms) - 1) == status
        return have

    @cached_property
    def _shippable(self) -> Mask:
        needed = np.vstack([self._have("goal", "wins"), self._have("guardrail", "holds")])
        return np.asarray(needed.all(axis=0))

    @cached_property
    def _breached(self) -> Mask:
        return np.asarray(self._have("guardrail", "breached").any(axis=0))

    @cached_property
    def _rejected(self) -> Mask:
        lost = self._have("goal", "loses").any(axis=0) & ~self._have("goal", "wins").any(axis=0)
        rejected: Mask = self._breached | lost
        return rejected

    @cached_property
    def treatment(self) -> int:
        """The candidate's place among the treatments."""
        first = min(self.metrics, key=lambda line: get_args(Role).index(line.role))
        eligible = self._shippable if self._shippable.any() else ~self._rejected
        return int(best_of(merits(first.analysis.posterior.gains, len(eligible))[0], eligible))

    @property
    def candidate(self) -> str:
        """The best treatment on the first goal, among those that can ship or else are still in."""
        return self.arms[self.treatment + 1]

    @property
    def withheld(self) -> Line | None:
        """The first goal or guardrail on which the candidate's figures are unsafe to act on."""
        deciding = (line for line in self.metrics if line.role != "watch")
        return next(
            (line for line in deciding if line.statuses[self.treatment] == "withheld"), None
        )

    @property
    def verdict(self) -> ScorecardVerdict:
        """One of the verdicts of an analysis. Under a policy, "continue" replaces "undecided"."""
        # A sound guardrail that is breached settles it, whatever is wrong with another metric.
        if self._breached.all():
            return "keep_control"
        if self.withheld:
            return "withheld"
        if self.sequential is not None:
            if self.sequential.verdict == "ship":
                return "continue" if self.waiting_for else "ship"
            return self.sequential.verdict
        if self._shippable.any():
            return "ship"
        return "keep_control" if self._rejected.all() else "undecided"

    @property
    def waiting_for(self) -> tuple[str, ...]:
        """The goals that the candidate has not won, and the guardrails not yet shown to hold."""
        met = {"goal": "wins", "guardrail": "holds"}
        return tuple(
            line.name
            for line in self.metrics
            if line.role in met and line.statuses[self.treatment] != met[line.role]
        )

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """Each finding once, after the names of its metrics unless all have it."""
        owners: dict[Finding, list[str]] = {}
        for line in self.metrics:
            segments = line.analysis.segments
            for found in line.findings + (segments.findings if segments else ()):
                owners.setdefault(found, []).append(words.quoted(line.name))
        findings = [
            found
            if len(names) == len(self.metrics)
            else found._replace(message=f"{', '.join(names)}: {found.message}")
            for found, names in owners.items()
        ]
        return (*findings, *(self.sequential.findings if self.sequential else ()))

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader read as what."""
        return tuple(dict.fromkeys(note for line in self.metrics for note in line.analysis.notes))

    def possible_harm(self, line: Line) -> float:
        """The most harm to a metric that the candidate's 95% interval allows; zero if none."""
        return max(-float(line.analysis.posterior.gains[self.treatment].quantile(0.025)), 0.0)

    def in_full(self) -> "Scorecard":
        """The result with all that a report shows."""
        return replace(self, for_report=True)

    def _standing(self, line: Line) -> dict[str, Any]:
        return {
            "name": line.name,
            "role": line.role,
            "status": line.statuses[self.treatment],
            "margin": line.margin,
            "possible_harm": self.possible_harm(line),
        }

    def _rows(self) -> list[dict[str, Any]]:
        return [
            self._standing(line)
            | {column: line.analysis.arms[self.treatment + 1][column] for column in _COLUMNS}
            for line in self.metrics
        ]

    def _fields(self) -> dict[str, Any]:
        metrics = []
        for line in self.metrics:
            analysis = line.analysis.to_dict()
            for arm, status in zip(analysis["arms"][1:], line.statuses, strict=True):
                arm["status"] = status
            metrics.append(self._standing(line) | analysis)
        open_ended = self.verdict in ("undecided", "continue")
        return {
            "verdict": self.verdict,
            "candidate": self.candidate,
            "waiting_for": self.waiting_for if open_ended else (),
            "findings": [found._asdict() for found in self.findings],
            "metrics": metrics,
            "sequential": self.sequential and self.sequential.to_dict(),
        }
