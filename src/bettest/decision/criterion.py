"""A prior, a rule and a direction: all that it takes to turn a likelihood into a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np

from bettest.decision.case import Case, solve
from bettest.decision.checks import lift_between_rates
from bettest.decision.review import WITHHOLDING_ON_PAIRS, decide, ship_margin
from bettest.decision.verdicts import KEEP_CONTROL, SHIP, WITHHELD
from bettest.evidence.pairs import NO_COUNTS, MeanPairs, Pairs, rows_of
from bettest.inference import exact, normal
from bettest.inference.joint import lift_given
from bettest.values.distribution import Array, Distribution, Index, Mask, Shifted
from bettest.values.priors import CorrelatedPrior, Prior
from bettest.values.rules import EvidenceRule, Rule

AnalysisMethod = Literal["exact", "normal"]

_QUANTILES = np.array([0.5, 0.025, 0.975])


@dataclass(frozen=True)
class Criterion:
    """How an analysis decides. Plans apply it to the data that a test may yield.

    Data that an analysis would refuse, or whose verdict it would withhold, neither ship nor keep
    the control.

    With `accepted_harm`, a metric's margin, the rule is applied to the gain plus that margin.
    """

    prior: Prior
    rule: Rule
    lower_is_better: bool
    method: AnalysisMethod = "exact"
    accepted_harm: float = 0.0

    def reversed(self) -> "Criterion":
        """The criterion that ships where this one keeps the control."""
        return replace(
            self, lower_is_better=not self.lower_is_better, accepted_harm=-self.accepted_harm
        )

    @property
    def gain_sign(self) -> int:
        """The factor that turns a lift into a gain."""
        return -1 if self.lower_is_better else 1

    def gain(self, lift: Distribution) -> Distribution:
        """The lift with the sign that makes more better."""
        return -lift if self.lower_is_better else lift

    def lead(self, lift: Distribution) -> Distribution:
        """What the rule is applied to: the gain, plus any harm that is accepted."""
        gain = self.gain(lift)
        return Shifted(gain, self.accepted_harm) if self.accepted_harm else gain

    def figures(self, lift: Distribution) -> dict[str, Array]:
        """The figures that every result gives of a lift or a batch, under their names in JSON."""
        gain = self.gain(lift)
        median, lower, upper = lift.quantile(_QUANTILES[:, None] if lift.shape else _QUANTILES)
        return {
            "prob_beats_control": gain.prob_above(0.0),
            "lift_mean": lift.mean(),
            "lift_median": median,
            "lift_lower": lower,
            "lift_upper": upper,
            "expected_loss": gain.expected_loss(),
        }

    @property
    def claims_evidence(self) -> bool:
        """Whether the rule says that the data have shown something, as `mean` and `loss` do not."""
        return isinstance(self.rule, EvidenceRule)

    def ships_without_data(self, conversions: bool) -> bool:
        """Whether the prior alone meets the rule."""
        return self.verdicts_without_data(conversions)[0]

    def verdicts_without_data(self, conversions: bool) -> tuple[bool, bool]:
        """Whether the prior alone ships, and whether it keeps the control."""
        return _verdicts_without_data(self, conversions)

    def verdicts(self, pairs: Pairs) -> tuple[Mask, Mask]:
        """Whether each comparison of a batch ships, and whether it keeps the control."""
        verdicts = np.full(len(pairs[0]), WITHHELD)
        for rows, batch in self._batches(pairs):
            verdicts[rows] = decide(Case(self, batch), WITHHOLDING_ON_PAIRS).verdict
        return verdicts == SHIP, verdicts == KEEP_CONTROL

    def margin(self, pairs: Pairs) -> Array:
        """Above zero exactly where each comparison of a batch ships.

        It is continuous in the data, except where the control comes into conflict with its prior.
        """
        margins = np.full(len(pairs[0]), -1.0)
        for rows, batch in self._batches(pairs):
            margins[rows] = ship_margin(self, batch)
        return margins

    def gains(self, pairs: Pairs) -> Iterator[tuple[Index, Distribution]]:
        """The rows that have a posterior, some at a time, with the posteriors of their leads."""
        for rows, batch in self._batches(pairs):
            yield rows, self.lead(solve(self, batch))

    def _batches(self, pairs: Pairs) -> Iterator[tuple[Index, Pairs]]:
        """The rows that an analysis could decide, some at a time, as experiments of two arms."""
        if isinstance(pairs, MeanPairs):
            # Refused data have an infinite variance. Whether the control is clear of zero is asked
            # before small arms' variances are widened, so it cannot be asked again of these.
            usable = np.isfinite(pairs.control_variance) & (pairs.control_mean != 0)
        else:
            usable = (pairs.control_visitors > 0) & (pairs.treatment_visitors > 0)
            if self.method == "normal":
                usable &= normal.is_defined(self.prior, pairs)
        places = usable.nonzero()[0]
        for start in range(0, len(places), exact.BATCH):
            rows = places[start : start + exact.BATCH]
            yield rows, rows_of(pairs, rows[:, None])


def lift_before_data(prior: Prior, conversions: bool) -> Distribution:
    """The prior's lift: between two conversion rates, or with no bounds."""
    if conversions:
        return exact.posterior(prior, NO_COUNTS).lift
    return lift_given(prior, None)


@lru_cache(maxsize=256)
def _verdicts_without_data(criterion: Criterion, conversions: bool) -> tuple[bool, bool]:
    prior = criterion.prior
    if not isinstance(prior, CorrelatedPrior):
        # Either arm is as likely to lead, but the mean of their ratio is above one.
        lift = lift_between_rates(prior.control_rate)
    elif criterion.accepted_harm:
        lift = lift_before_data(prior, conversions)
    elif prior.lift.mu:
        # A flat control prior reaches baselines near 100%, whose ceiling would hide the lean.
        lift = lift_before_data(prior, conversions and prior.control_rate.informative)
    else:
        return False, False
    lead = criterion.lead(lift)
    return bool(criterion.rule.ships(lead)), bool(criterion.rule.ships(-lead))
