"""What a decision is made on: a criterion, and experiments that have the same number of arms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from bettest.decision.checks import lift_without_prior
from bettest.decision.multiplicity import ONE_COMPARISON, Multiplicity
from bettest.decision.verdicts import KEEP_CONTROL, SHIP, UNDECIDED, RuleResult, best_of, merits
from bettest.evidence.likelihood import Likelihood
from bettest.evidence.pairs import CountPairs, Pairs, rows_of
from bettest.inference import exact, normal
from bettest.values.distribution import Array, Distribution, Index, Mask
from bettest.values.priors import Prior
from bettest.values.rules import DEFAULT_RULE, EvidenceRule, MeanRule, Rule

if TYPE_CHECKING:
    from bettest.decision.criterion import Criterion


class Selection(NamedTuple):
    """Experiments of one archive that have the same number of arms, a row each."""

    likelihood: Likelihood
    experiments: Index
    arms: Index  # their places among the archive's arms, the control first

    @classmethod
    def of(cls, likelihood: Likelihood, experiments: Index, size: int) -> Self:
        """These experiments, each of `size` arms."""
        controls = likelihood.archive.controls[experiments]
        return cls(likelihood, experiments, controls[:, None] + np.arange(size))

    @property
    def comparisons(self) -> Index:
        """The treatments' places among the archive's comparisons."""
        return self.arms[:, 1:] - self.experiments[:, None] - 1

    @property
    def pairs(self) -> Pairs:
        """The likelihoods, with a column a treatment."""
        return rows_of(self.likelihood.pairs, self.comparisons)

    @property
    def visitors(self) -> Array:
        """The units in each arm."""
        return self.likelihood.archive.arms.count[self.arms]

    @property
    def comparable(self) -> Mask:
        """For each experiment, whether any units are left to compare within its strata."""
        compared = self.likelihood.compared
        return (self.visitors if compared is None else compared[self.arms])[:, 0] > 0


def solve(criterion: "Criterion", pairs: Pairs) -> Distribution:
    """The lifts of experiments with a row each and a column a treatment, as one flat batch."""
    if pairs[0].shape[1] > 1:
        method = normal if criterion.method == "normal" else exact
        lifts: Distribution = method.joint_lifts(criterion.prior, pairs)
        return lifts
    single = rows_of(pairs, np.s_[:, 0])
    if criterion.method == "normal":
        return normal.posterior(criterion.prior, single)
    return exact.posterior(criterion.prior, single).lift


@dataclass(frozen=True, eq=False)
class Case:
    """Experiments to decide. Arrays have a row an experiment and a column a treatment.

    Attributes:
        criterion: The prior, rule, direction and margin.
        pairs: The likelihoods.
        source: The experiments that they come from. A plan's are imagined, and have none.
        solved: Their posterior lifts, singly or in batches, if those are known already.
        shares: Each arm's planned share, the control first; `None` takes any split.
        names: For one experiment whose findings are to be worded, its arms' names.
        is_guardrail: Whether a treatment wins by doing no harm. With no margin, it holds unless
            the rule shows harm.
        among: The guardrails, looks and any further arms that share its budget for luck.
    """

    criterion: "Criterion"
    pairs: Pairs
    source: Selection | None = None
    solved: Sequence[Distribution] | None = None
    shares: Array | None = None
    names: tuple[str, ...] = ()
    is_guardrail: bool = False
    among: Multiplicity = ONE_COMPARISON

    @property
    def multiplicity(self) -> Multiplicity:
        """All the chances that luck gets."""
        return replace(self.among, treatments=max(self.among.treatments, self.shape[1]))

    @property
    def rule(self) -> Rule:
        """The bound to win: the criterion's rule, made stricter for many arms or looks."""
        return self.multiplicity.to_win(self.criterion.rule)

    @property
    def rule_to_lose(self) -> Rule:
        """The bound to lose. In one look a goal must lose in every arm, which luck cannot help."""
        if self.is_guardrail or self.among.last_day > 1:
            return self.multiplicity.to_breach(self.criterion.rule)
        return self.criterion.rule

    @property
    def bounds(self) -> dict[str, object]:
        """For JSON: the chance that a bound asks for, if stricter than the rule, and why."""
        luck, bounds = self.multiplicity, {"to_win": self.rule, "to_lose": self.rule_to_lose}
        if self.holds_by_default:
            bounds["to_win"] = self.criterion.rule
        chances = {
            name: round(1 - bound.tail, 15)
            if isinstance(bound, EvidenceRule) and bound != self.criterion.rule
            else None
            for name, bound in bounds.items()
        }
        sources = {
            "treatments": luck.treatments,
            "guardrails": luck.guardrails,
            "looks": luck.last_day,
        }
        return {**chances, **sources}

    @property
    def holds_by_default(self) -> bool:
        """Whether it is a guardrail with no margin, which claims nothing by holding."""
        return self.is_guardrail and not self.criterion.accepted_harm

    @property
    def needs_data_alone(self) -> bool:
        """Whether a treatment must be within the margin with no prior too.

        A prior pulls harm at the margin towards zero, and so into safety. A guardrail's wide prior
        does so little that only repeated looks make it count.
        """
        pulls = not self.is_guardrail or self.among.last_day > 1
        return self.criterion.accepted_harm > 0 and self.criterion.claims_evidence and pulls

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of experiments and of treatments in each."""
        experiments, treatments = self.pairs[0].shape
        return experiments, treatments

    @property
    def data(self) -> Selection:
        """The source, for the findings that need more than the pairs."""
        assert self.source is not None
        return self.source

    @cached_property
    def informative(self) -> Mask:
        """Where the data say anything about the lift."""
        if self.source is None:
            return np.ones(self.shape, dtype=bool)
        return self.source.likelihood.informative[self.source.comparisons]

    @cached_property
    def lifts(self) -> Sequence[Distribution]:
        """The posterior lifts, singly or in batches."""
        return self.solved or [solve(self.criterion, self.pairs)]

    def apply(self, lifts: Sequence[Distribution], rule: Rule | None = None) -> RuleResult:
        """What the case's bounds, or else this rule, say of these lifts."""
        leads = [self.criterion.lead(lift) for lift in lifts]
        return RuleResult.of(rule or self.rule, rule or self.rule_to_lose, leads, self.shape[1])

    @cached_property
    def by_posterior(self) -> RuleResult:
        """What the bounds say of the posterior."""
        return self.apply(self.lifts)

    @cached_property
    def by_rule(self) -> RuleResult:
        """What the rule would say of the posterior, with no allowance for luck."""
        if self.rule == self.rule_to_lose == self.criterion.rule:
            return self.by_posterior
        return self.apply(self.lifts, self.criterion.rule)

    @cached_property
    def by_data_alone(self) -> Index:
        """The verdict on each treatment that a guardrail's data give beyond doubt, with no prior.

        A prior outweighs rare events, and a control near zero has no relative lift, however gross
        the change. To overrule the posterior, a bold rule needs the default rule's evidence too.
        """
        if not self.is_guardrail:
            return np.full(self.shape, UNDECIDED)
        bare = self.without_prior()
        own = bare.by_posterior.by_treatment
        usual = bare.under_rule(DEFAULT_RULE).by_posterior.by_treatment
        shown = np.where((own == usual) & ~self._awaits_window, own, UNDECIDED)
        trimmed = self.source and self.source.likelihood.without_outliers
        if not trimmed:
            return shown
        # One huge value blunts any test. Where there is no posterior, the other units may then
        # settle it, if all the data point the same way.
        of_the_rest = self.read_as(trimmed.likelihood).by_data_alone
        agreed = of_the_rest == self.apply(bare.lifts, MeanRule()).by_treatment
        blunted = trimmed.dominant[self.data.experiments, None] & (shown == UNDECIDED)
        return np.where(
            blunted & agreed & ~self.informative & ~self._awaits_window, of_the_rest, shown
        )

    @property
    def _awaits_window(self) -> Mask:
        """Where outcomes so far would show a change that only hurries people as a lift."""
        windows = None if self.source is None else self.source.likelihood.open_windows
        if windows is None:
            return np.zeros(self.shape, dtype=bool)
        waiting = windows.waiting[self.data.arms]
        return waiting[:, :1] | waiting[:, 1:]

    @cached_property
    def result(self) -> RuleResult:
        """Who wins and who loses, before any finding."""
        wins, loses, candidate = self.by_posterior
        if self.holds_by_default:
            # Harm that meets the rule, but not the stricter bound, leaves it undecided.
            bare = self.without_prior()
            usual = bare.under_rule(DEFAULT_RULE)
            wins = ~(loses | self.by_rule.loses | bare.by_rule.loses & usual.by_rule.loses)
        elif self.needs_data_alone:
            wins = wins & self.without_prior().by_posterior.wins
            if self.shape[1] > 1:
                gains = [self.criterion.gain(lift) for lift in self.lifts]
                candidate = best_of(merits(gains, self.shape[1]), wins)
        if self.is_guardrail:
            shown = self.by_data_alone
            wins = np.where(shown == UNDECIDED, wins, shown == SHIP)
            loses = np.where(shown == UNDECIDED, loses, shown == KEEP_CONTROL)
        return RuleResult(wins, loses, candidate)

    def with_no_data(self) -> tuple[Mask | bool, Mask | bool]:
        """Where the prior alone makes a treatment win, and where it makes it lose."""
        return self.criterion.verdicts_without_data(isinstance(self.pairs, CountPairs))

    def select(self, rows: Mask) -> Self:
        """Some of the experiments."""
        if rows.all():
            return self
        source = self.source
        if source is not None:
            source = Selection(source.likelihood, source.experiments[rows], source.arms[rows])
        pairs, shares = (
            rows_of(self.pairs, rows),
            None if self.shares is None else self.shares[rows],
        )
        return replace(self, pairs=pairs, source=source, solved=None, shares=shares)

    def under(self, prior: Prior) -> Self:
        """The same data under another prior."""
        return replace(self, criterion=replace(self.criterion, prior=prior), solved=None)

    def under_rule(self, rule: Rule) -> Self:
        """The same posterior under another rule."""
        if rule == self.criterion.rule:
            return self
        return replace(self, criterion=replace(self.criterion, rule=rule), solved=self.lifts)

    def read_as(self, likelihood: Likelihood) -> Self:
        """The same experiments with another likelihood of their archive."""
        source = self.data._replace(likelihood=likelihood)
        return replace(self, pairs=source.pairs, source=source, solved=None)

    def without_prior(self) -> Self:
        """The same data with no prior, fit to tell on which side of the margin each gain is."""
        pairs = self.pairs
        if self.source is not None:
            pairs = rows_of(self.source.likelihood.for_testing, self.source.comparisons)
        accepted_lift = -self.criterion.gain_sign * self.criterion.accepted_harm
        return replace(self, solved=[lift_without_prior(pairs, accepted_lift)])
