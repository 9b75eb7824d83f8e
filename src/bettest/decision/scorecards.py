"""From the verdicts on several metrics to one verdict, for a scorecard or for a batch of them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bettest.decision.multiplicity import Multiplicity
from bettest.decision.verdicts import KEEP_CONTROL, SHIP, UNDECIDED
from bettest.values.distribution import Index, Mask
from bettest.values.metric import Metric, Role
from bettest.values.priors import CorrelatedPrior, PriorLike, StudentT

# A narrow prior hides harm, so a guardrail with no prior of its own gets this wide one.
GUARDRAIL_PRIOR = CorrelatedPrior(lift=StudentT(3, 0, 0.3))


def prior_of(metric: Metric | None, of_goals: PriorLike) -> PriorLike:
    """A metric's own prior, or else that of its role."""
    if metric is not None and metric.prior is not None:
        return metric.prior
    return GUARDRAIL_PRIOR if metric and metric.role == "guardrail" else of_goals


def multiplicity_of(
    roles: Sequence[Role], treatments: int, days: tuple[int, int] | None = None
) -> Multiplicity:
    """The chances that luck gets in a scorecard. `days` are a policy's first and last looks.

    Under a policy, a further goal ends the test when it loses, as a guardrail does.
    """
    guardrails = roles.count("guardrail")
    if days is None:
        return Multiplicity(treatments, max(guardrails, 1))
    further_goals = max(roles.count("goal") - 1, 0)
    return Multiplicity(treatments, max(guardrails + further_goals, 1), *days)


class Outcome(NamedTuple):
    """Where each treatment stands over all the metrics. Treatments are the last axis.

    The methods take verdicts with the shape (..., metrics, treatments), and each metric's role.
    """

    shippable: Mask  # it wins every goal, and every guardrail holds
    rejected: Mask  # it is out, and more data are not worth waiting for

    @classmethod
    def of_one_look(cls, verdicts: Index, roles: Sequence[Role]) -> Self:
        """A treatment is out if it breaches a guardrail, or loses a goal and wins none."""
        goals, guardrails = (verdicts[..., np.equal(roles, r), :] for r in ("goal", "guardrail"))
        lost = (goals == KEEP_CONTROL).any(axis=-2) & ~(goals == SHIP).any(axis=-2)
        shippable = (goals == SHIP).all(axis=-2) & (guardrails == SHIP).all(axis=-2)
        return cls(shippable, lost | (guardrails == KEEP_CONTROL).any(axis=-2))

    @classmethod
    def under_policy(cls, verdicts: Index, roles: Sequence[Role], is_last_look: bool) -> Self:
        """A treatment is out if any metric is against it, or if it cannot ship at the last look.

        The verdicts of the policy's own metric are those of the policy.
        """
        deciding = verdicts[..., np.not_equal(roles, "watch"), :]
        shippable = np.asarray((deciding == SHIP).all(axis=-2))
        against = np.asarray((deciding == KEEP_CONTROL).any(axis=-2))
        return cls(shippable, ~shippable if is_last_look else against)

    @property
    def verdict(self) -> Index:
        """Ship if any treatment can, keep the control if all are out, and else undecided."""
        otherwise = np.where(self.rejected.all(axis=-1), KEEP_CONTROL, UNDECIDED)
        return np.where(self.shippable.any(axis=-1), SHIP, otherwise)
