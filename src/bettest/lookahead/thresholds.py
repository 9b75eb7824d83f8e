"""A stopping policy's thresholds as decisions, at its looks and between them."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bettest.decision.criterion import Criterion
from bettest.evidence.pairs import Pairs
from bettest.lookahead.design import Design
from bettest.lookahead.looks import Exits, ScoreScale, chance_to_beat, probit
from bettest.values.distribution import Array
from bettest.values.policy import StoppingPolicy
from bettest.values.rules import Rule


def scale_of(policy: StoppingPolicy) -> ScoreScale:
    """The design and the criterion that a policy was made for."""
    return ScoreScale(
        Design(policy.baseline, policy.sd, policy.split, policy.variance_reduction),
        Criterion(policy.prior, policy.rule, policy.lower_is_better, accepted_harm=policy.margin),
    )


def thresholds_at(policy: StoppingPolicy, visitors: Array) -> tuple[Array, Array]:
    """`ship_above` and `stop_below` between the looks too: NaN where the exit is closed."""
    _, sizes, *columns = np.array(policy.looks, dtype=float).T
    nearest = sizes.searchsorted(visitors).clip(max=len(sizes) - 1)
    at_a_look = visitors >= sizes[nearest]
    ship_above, stop_below = (
        np.where(
            at_a_look,
            column[nearest],
            special.ndtr(np.interp(visitors, sizes, probit(column), left=np.nan)),
        )
        for column in columns
    )
    return ship_above, stop_below


@dataclass(frozen=True)
class PastThreshold:
    """An exit of a policy: the chance to beat the control is past a threshold, NaN if closed."""

    criterion: Criterion
    threshold: float | Array
    ships: bool  # above the threshold and by the rule, or else stops below the threshold

    @property
    def rule(self) -> Rule:
        return self.criterion.rule

    def margin(self, pairs: Pairs) -> Array:
        """Above zero exactly where the exit is taken."""
        chance = chance_to_beat(self.criterion, pairs).clip(0, 1)
        lead: Array = (special.ndtri(chance) - special.ndtri(self.threshold)).clip(-10, 10)
        if not self.ships:
            return np.nan_to_num(-lead, nan=-1.0)
        return np.minimum(np.nan_to_num(lead, nan=-1.0), self.criterion.margin(pairs))


def exits_of(policy: StoppingPolicy) -> list[Exits]:
    """The decisions of each look at two arms, for a plan to try on the data that may come."""
    criterion = scale_of(policy).criterion
    _, _, ship_above, stop_below = np.array(policy.looks, dtype=float).T
    return [
        Exits(PastThreshold(criterion, below, False), PastThreshold(criterion, above, True))
        for below, above in zip(stop_below, ship_above, strict=True)
    ]
