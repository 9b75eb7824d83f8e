"""One metric of a scorecard: whether a goal wins, and whether a guardrail holds."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from bettest.decision.criterion import lift_before_data
from bettest.decision.review import Review
from bettest.decision.verdicts import Ruling, apply_rule
from bettest.evidence.experiment import pairs_of
from bettest.evidence.pairs import lift_with_error
from bettest.inference.normal import Gaussian
from bettest.tasks.analyze.result import Analysis
from bettest.values import words
from bettest.values.distribution import Distribution, Mask
from bettest.values.families import StudentT
from bettest.values.findings import TABLE, Finding, finding
from bettest.values.metric import Metric, Role
from bettest.values.priors import CorrelatedPrior

# A narrow prior hides harm, so a guardrail with no prior of its own gets this wide one.
GUARDRAIL_PRIOR = CorrelatedPrior(lift=StudentT(3, 0, 0.3))

Status = Literal["wins", "loses", "holds", "breached", "undecided", "withheld"]


@dataclass(frozen=True, eq=False)
class Line:
    """One metric of a scorecard.

    Attributes:
        name: What the metric is called.
        role: "goal", "guardrail" or "watch".
        margin: The harm that a guardrail accepts, if it states one.
        analysis: Its analysis, with every treatment's posterior.
        statuses: For each treatment: a goal or a watched metric "wins" or "loses", a guardrail
            "holds" or is "breached", and any may be "undecided" or "withheld".
        findings: Reasons to doubt them.
        withheld_by: The name of the finding that withholds any of them, if one does.
    """

    name: str
    role: Role
    margin: float | None
    analysis: Analysis
    statuses: tuple[Status, ...]
    findings: tuple[Finding, ...]
    withheld_by: str | None

    @property
    def part(self) -> str:
        """The role, with the direction wherever a reader might assume the other one."""
        if self.analysis.lower_is_better:
            return f"{self.role}, lower is better"
        return "guardrail, higher is better" if self.role == "guardrail" else self.role

    def with_segments_of(self, treatment: int) -> "Line":
        """The line with the segments of this treatment, which need not be the metric's best."""
        if treatment == self.analysis.decision.candidate:
            return self
        return replace(self, analysis=replace(self.analysis, segments_of_treatment=treatment))


def line_of(analysis: Analysis) -> Line:
    """Judge a metric by its role, which is that of a goal unless its `Metric` says otherwise."""
    metric = analysis.definition or Metric(analysis.metric)
    review, findings = analysis.reviewed(metric.margin or 0.0)
    statuses = _statuses(review.ruling, metric)
    if metric.role == "guardrail":
        on_prior = (statuses == "holds") & ~_borne_out(analysis, metric.margin)
        if on_prior.any():
            statuses = np.where(on_prior, "undecided", statuses)
            findings += (finding("guardrail_on_prior", metric=words.quoted(metric.label)),)
    withholding = _withholding(review, metric)
    withheld_by = next(iter(withholding), None)
    if withheld_by == "too_little_data":
        # More data will come, so the scorecard waits for them.
        statuses, withheld_by = np.full(len(statuses), "undecided"), None
    elif withheld_by:
        statuses = np.where(np.any([*withholding.values()], axis=0), "withheld", statuses)
    return Line(
        metric.label,
        metric.role,
        metric.margin,
        analysis,
        tuple(statuses.tolist()),
        findings,
        withheld_by,
    )


def _statuses(ruling: Ruling, metric: Metric) -> NDArray[np.str_]:
    """What the rule alone says of each treatment."""
    if metric.role == "guardrail":
        good = _holds(ruling, metric.margin)
        return np.select([good, ruling.loses[0]], ["holds", "breached"], "undecided")
    return np.select([ruling.wins[0], ruling.loses[0]], ["wins", "loses"], "undecided")


def _withholding(review: Review, metric: Metric) -> dict[str, Mask]:
    """The treatments whose status each finding withholds, the gravest finding first.

    An analysis asks whether a second look changes what it would do on this metric alone. A
    scorecard may ship another arm, so here it withholds each status that it changes.
    """
    own = _statuses(review.ruling, metric)
    withheld = {name: np.ones(len(own), dtype=bool) for name in review.withholding}
    for name, look in review.second_looks.items():
        # Where it changes a goal's verdict or its best arm, every treatment is withheld.
        settled = name in withheld and metric.role != "guardrail"
        if TABLE[name].effect == "withholds if the verdict differs" and not settled:
            withheld[name] = _statuses(look.ruling, metric) != own
    return {name: where for name, where in withheld.items() if where.any()}


def _holds(ruling: Ruling, margin: float | None) -> Mask:
    holds: Mask = ~ruling.loses[0] if margin is None else ruling.wins[0]
    return holds


def _borne_out(analysis: Analysis, margin: float | None) -> Mask:
    """For each treatment, whether a guardrail that holds does not owe that to its prior alone."""
    treatments = len(analysis.lifts)

    def holds(lifts: list[Distribution]) -> Mask:
        rule, lower = analysis.rule, analysis.lower_is_better
        return _holds(apply_rule(rule, lifts, len(lifts), lower, margin or 0.0), margin)

    before = analysis.prior_lift
    if before is None or not holds([before]).all():
        return np.ones(treatments, dtype=bool)
    if analysis.data is None:
        # Another prior cannot be put into draws, so nothing can show that the data agree.
        return np.full(treatments, margin is None)
    borne_out = holds(list(analysis.decision.under(GUARDRAIL_PRIOR).posterior.lifts))
    wide = lift_before_data(GUARDRAIL_PRIOR, analysis.kind == "conversions")
    if margin is not None and holds([wide]).all():
        # The margin is so wide, or the rule so bold, that only the bare data can tell.
        for treatment, pair in enumerate(pairs_of(analysis.data)):
            lift, error = lift_with_error(pair)
            borne_out[treatment] &= bool(error > 0 and holds([Gaussian(lift, error)]).all())
    return borne_out
