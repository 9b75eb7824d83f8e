"""A prior, a rule and a direction: all that it takes to turn a likelihood into a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np

from bettest.evidence.arms import is_clearly_nonzero
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs, rows_of
from bettest.inference import exact, normal
from bettest.inference.joint import lift_given
from bettest.values.distribution import Array, Distribution, Index, Mask, gain_of
from bettest.values.priors import DEFAULT_PRIOR, Beta, CorrelatedPrior, IndependentPrior, Prior
from bettest.values.rules import ChanceRule, RopeRule, Rule

AnalysisMethod = Literal["exact", "normal"]

_LEAST_SHAPE = 0.2


@dataclass(frozen=True)
class Criterion:
    """How an analysis decides. Plans apply it to the data that a test may yield.

    Data that an analysis would refuse neither ship nor keep the control. Nor do data whose verdict
    it would withhold because the prior alone gives it.
    """

    prior: Prior
    rule: Rule
    lower_is_better: bool
    method: AnalysisMethod = "exact"

    def reversed(self) -> "Criterion":
        """The criterion that ships where this one keeps the control."""
        return replace(self, lower_is_better=not self.lower_is_better)

    @property
    def gain_sign(self) -> int:
        """The factor that turns a lift into a gain."""
        return -1 if self.lower_is_better else 1

    def gain(self, lift: Distribution) -> Distribution:
        """The lift with the sign that makes more better."""
        return gain_of(lift, self.lower_is_better)

    @property
    def claims_evidence(self) -> bool:
        """Whether the rule says that the data have shown something, as `mean` and `loss` do not."""
        return isinstance(self.rule, ChanceRule | RopeRule)

    def ships_without_data(self, conversions: bool) -> bool:
        """Whether the prior alone meets the rule."""
        return _ships_without_data(self.prior, self.rule, self.lower_is_better, conversions)

    def margin(self, pairs: Pairs) -> Array:
        """Above zero exactly where each comparison of a batch ships, and continuous in the data."""
        margins = np.full(len(pairs[0]), -1.0)
        for rows, gain in self.gains(pairs):
            margins[rows] = self.rule.margin(gain)
        if sceptic := self._sceptic(pairs):
            margins = np.minimum(margins, sceptic.margin(pairs))
        return margins

    def verdicts(self, pairs: Pairs) -> tuple[Mask, Mask]:
        """Whether each comparison of a batch ships, and whether it keeps the control."""
        ships, keeps = np.zeros((2, len(pairs[0])), dtype=bool)
        for rows, gain in self.gains(pairs):
            ships[rows], keeps[rows] = self.rule.ships(gain), self.rule.ships(-gain)
        keeps &= ~ships
        for verdicts, side in ((ships, self), (keeps, self.reversed())):
            if verdicts.any() and (sceptic := side._sceptic(pairs)):
                verdicts[verdicts] = sceptic.margin(rows_of(pairs, verdicts)) > 0
        return ships, keeps

    def gains(self, pairs: Pairs) -> Iterator[tuple[Index, Distribution]]:
        """The rows that have a posterior, some at a time, with the posteriors of their gains."""
        usable = np.ones(len(pairs[0]), dtype=bool)
        if isinstance(pairs, MeanPairs):
            usable = is_clearly_nonzero(pairs.control_mean, pairs.control_variance)
        elif self.method == "normal":
            usable = normal.is_defined(self.prior, pairs)
        rows = usable.nonzero()[0]
        for batch in exact.batches(rows_of(pairs, rows)):
            if self.method == "normal":
                lift = normal.posterior(self.prior, batch)
            else:
                lift = exact.posterior(self.prior, batch).lift
            own, rows = np.split(rows, [len(batch[0])])
            yield own, self.gain(lift)

    def _sceptic(self, pairs: Pairs) -> "Criterion | None":
        """The default prior's criterion, where it must agree before this one may ship."""
        if self.prior == DEFAULT_PRIOR or not self.claims_evidence:
            return None
        if not self.ships_without_data(isinstance(pairs, CountPairs)):
            return None
        return replace(self, prior=DEFAULT_PRIOR)


def integrable(rate: Beta) -> Beta:
    """The Beta with its parameters raised to where a lift can be integrated with no data."""
    return Beta(max(rate.alpha, _LEAST_SHAPE), max(rate.beta, _LEAST_SHAPE))


def lift_before_data(prior: Prior, conversions: bool) -> Distribution:
    """The prior's lift: between two conversion rates, or with no bounds."""
    if conversions:
        return exact.posterior(prior, CountPairs(0.0, 0.0, 0.0, 0.0)).lift
    return lift_given(prior, None)


def lift_between_rates(rate: Beta) -> Distribution:
    """The lift, before any data, between two independent rates that have this prior."""
    return lift_before_data(IndependentPrior(integrable(rate)), True)


@lru_cache(maxsize=256)
def _ships_without_data(prior: Prior, rule: Rule, lower_is_better: bool, conversions: bool) -> bool:
    if not isinstance(prior, CorrelatedPrior):
        # Either arm is as likely to lead, but the mean of their ratio is above one.
        return bool(rule.ships(gain_of(lift_between_rates(prior.control_rate), lower_is_better)))
    if prior.lift.mu == 0:
        return False
    # A flat control prior reaches baselines near 100%, whose ceiling would hide the prior's lean.
    lift = lift_before_data(prior, conversions and prior.control_rate.informative)
    return bool(rule.ships(gain_of(lift, lower_is_better)))
