"""The result of analyzing one experiment."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from bettest.evidence.arms import Counts, LiftEstimate
from bettest.evidence.experiment import Data, arm_names, pairs_of
from bettest.evidence.pairs import observed_lift
from bettest.inference.posterior import ExactPosterior, Posterior, Sampling
from bettest.tasks.analyze.comparison import figures
from bettest.tasks.analyze.course import Course
from bettest.tasks.analyze.cross_check import CrossCheck, cross_check_of
from bettest.tasks.analyze.decision import Decision
from bettest.tasks.analyze.findings import Review, review
from bettest.tasks.analyze.keep_running import KeepRunning, keep_running_of
from bettest.tasks.analyze.sensitivity import Sensitivity, sensitivity_of
from bettest.tasks.check.bets import Bet, posterior_bets
from bettest.tasks.check.prior_check import PriorCheck, check, check_without_rates
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.distribution import Distribution, gain_of
from bettest.values.errors import whole
from bettest.values.findings import Finding
from bettest.values.priors import Prior
from bettest.values.rules import Rule
from bettest.values.split import Split

_PARTS = ("sensitivity", "keep_running", "course", "cross_check")


class Summaries(NamedTuple):
    """Which summaries of the lift to show."""

    ci_prob: float
    ci_kind: str
    worthwhile: float | None
    rope: tuple[float, float] | None


@dataclass(frozen=True, repr=False, eq=False)
class Analysis(Result):
    """With several treatments, `lift`, `prob_beats_control` and so on are the candidate's."""

    topic = "analyze"

    decision: Decision
    split: Split | None
    summaries: Summaries
    inputs: tuple[Path, ...] = field(default=())
    sensitivity: Sensitivity | None = None
    keep_running: KeepRunning | None = None
    course: Course | None = None
    cross_check: CrossCheck | None = None
    for_report: bool = False

    @property
    def posterior(self) -> Posterior:
        return self.decision.posterior

    @property
    def data(self) -> Data:
        return self.posterior.data

    @property
    def kind(self) -> str:
        return "estimate" if isinstance(self.data, LiftEstimate) else self.data.kind

    @property
    def metric(self) -> str:
        """What was measured, in words that fit a sentence."""
        metric = None if isinstance(self.data, LiftEstimate) else self.data.metric
        return (metric and metric.label) or (
            "conversion" if self.kind == "conversions" else "the metric"
        )

    @property
    def prior(self) -> Prior:
        return self.posterior.prior

    @property
    def rule(self) -> Rule:
        return self.decision.rule

    @property
    def method(self) -> str:
        return self.posterior.method

    @property
    def lower_is_better(self) -> bool:
        return self.posterior.lower_is_better

    @cached_property
    def review(self) -> Review:
        return review(self.decision, self.split, self.course)

    @property
    def verdict(self) -> str:
        """One of "ship", "keep_control", "undecided" and "withheld"."""
        return "withheld" if self.review.withheld_by else self.decision.verdict

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.review.findings

    @property
    def candidate(self) -> str:
        """The treatment with the best posterior mean: the one that a verdict of "ship" means."""
        return self.decision.name

    @property
    def lift(self) -> Distribution:
        return self.decision.lift

    @property
    def prob_beats_control(self) -> float:
        return float(self.decision.gain.prob_above(0.0))

    @property
    def expected_loss(self) -> float:
        """The lift that shipping is expected to lose, counting any gain as no loss."""
        return float(self.decision.gain.expected_loss())

    @property
    def observed_lift(self) -> float:
        return observed_lift(pairs_of(self.data)[self.decision.candidate])

    @property
    def lifts(self) -> dict[str, Distribution]:
        """Each treatment's lift over the control."""
        return dict(zip(arm_names(self.data)[1:], self.posterior.lifts, strict=True))

    @property
    def rates(self) -> dict[str, Distribution]:
        """Each arm's conversion rate, or its mean for a continuous metric."""
        return dict(zip(arm_names(self.data), self.posterior.levels, strict=True))

    @property
    def bets(self) -> list[Bet]:
        return posterior_bets(self.lift, words.quoted(self.candidate), self.lower_is_better)

    @cached_property
    def prior_check(self) -> PriorCheck:
        """The Bet Test of the prior that was used."""
        if self.kind == "conversions":
            return replace(check(self.prior), metric=self.metric)
        return check_without_rates(self.prior, self.metric)

    @cached_property
    def exact_posterior(self) -> ExactPosterior:
        if isinstance(self.posterior, ExactPosterior):
            return self.posterior
        return ExactPosterior(self.prior, self.data, self.lower_is_better)

    def to_arviz(self, draws: int = 1000, chains: int = 4, random_seed: Any = 0) -> Any:
        """Joint draws in ArviZ's container: independent ones, or the NUTS run's own."""
        draws, chains = whole(draws, "draws", 1, 10**6), whole(chains, "chains", 1, 256)
        return self.posterior.to_arviz(draws, chains, random_seed)

    def in_full(self) -> "Analysis":
        keep_running = self.keep_running
        if keep_running is None and self.course and (per_day := self.course.recent_per_day):
            keep_running = keep_running_of(self.decision, round(per_day) or per_day)
        quick_methods = dict.fromkeys(["exact", "normal", self.method])
        return replace(
            self,
            sensitivity=self.sensitivity or sensitivity_of(self.decision),
            keep_running=keep_running,
            cross_check=self.cross_check
            or cross_check_of(self.decision, quick_methods, Sampling()),
            for_report=True,
        )

    def _rows(self) -> list[dict[str, Any]]:
        return self.arms

    @cached_property
    def arms(self) -> list[dict[str, Any]]:
        """Each arm's totals and figures, the control first."""
        posterior, pairs = self.posterior, pairs_of(self.data)
        rows = [
            {"name": name, **self._totals(name), "rate_mean": mean}
            | {"prob_best": best, "expected_loss_if_chosen": loss}
            for name, mean, best, loss in zip(
                arm_names(self.data), posterior.means, *posterior.ranking(), strict=True
            )
        ]
        for row, pair, lift in zip(rows[1:], pairs, posterior.lifts, strict=True):
            row |= {"observed_lift": observed_lift(pair), **self._lift_figures(lift)}
        return rows

    def _totals(self, name: str) -> dict[str, Any]:
        if isinstance(self.data, LiftEstimate):
            return {"conversions": None, "visitors": None}
        arm = self.data[name]
        return arm._asdict() if isinstance(arm, Counts) else {"conversions": None, **arm._asdict()}

    def _lift_figures(self, lift: Distribution) -> dict[str, Any]:
        ci_prob, ci_kind, worthwhile, rope = self.summaries
        numbers = figures(lift, self.lower_is_better)
        shown = numbers["lift_lower"], numbers["lift_upper"]
        if (ci_prob, ci_kind) != (0.95, "eti"):
            shown = lift.interval(ci_prob, ci_kind)
        numbers["ci_lower"], numbers["ci_upper"] = shown
        if worthwhile is not None:
            numbers["prob_worthwhile"] = gain_of(lift, self.lower_is_better).prob_above(worthwhile)
        if rope is not None:
            numbers["prob_in_rope"] = lift.prob_within(*rope)
        return numbers

    def _fields(self) -> dict[str, Any]:
        fields = {
            "verdict": self.verdict,
            "candidate": self.candidate,
            "findings": [finding._asdict() for finding in self.findings],
            "arms": self._rows(),
            "prior": self.prior.to_dict(),
            "rule": str(self.rule),
            "method": self.method,
            "lower_is_better": self.lower_is_better,
            "split": self.split,
            **self.summaries._asdict(),
        }
        if isinstance(self.data, LiftEstimate):
            fields["standard_error"] = self.data.standard_error
        if flat := self.review.flat_control:
            numbers = figures(flat.lift, self.lower_is_better)
            fields["flat_control_prior"] = {"verdict": flat.verdict, "arm": flat.name, **numbers}
        if self.posterior.diagnostics:
            fields["diagnostics"] = self.posterior.diagnostics._asdict()
        return fields | {name: part._fields() for name in _PARTS if (part := getattr(self, name))}
