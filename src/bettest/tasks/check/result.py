"""The result of `check`: what a prior implies before any data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from bettest.decision import bets
from bettest.decision.bets import Belief, Bet, BetTest
from bettest.decision.criterion import lift_before_data
from bettest.evidence.arms import Counts
from bettest.inference.draws import Draws
from bettest.inference.joint import Joint
from bettest.inference.outcomes import Rates, lift_given
from bettest.inference.variables import MetricKind
from bettest.tasks.check.predictive import Predictive
from bettest.tasks.result import Result
from bettest.values.distribution import Distribution, Numbers, Rescaled
from bettest.values.errors import BettestError
from bettest.values.frozen import FrozenMapping
from bettest.values.priors import Prior

if TYPE_CHECKING:
    from bettest.inference.prior_draws import Driver

THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)


@dataclass(frozen=True, repr=False, eq=False)
class PriorCheck(Result):
    """What `check` returns: a prior as bets, and whether it passes the Bet Test.

    A model with a vector of lifts passes only if all of them do. The figures are then those of
    the lift that fits the belief worst, and `coordinates` has the check of each.

    Attributes:
        prior: The prior that was checked; `None` for your own model.
        belief: What it was held to.
        baseline: The control's rate, if it was taken as known.
        lift: The prior distribution of the lift.
        predictive: The data that a test would give, if its size was stated.
        drivers: A model's priors, in order of how much of the lift's spread each accounts for.
        coordinate: Which of a vector of lifts the figures are of.
        coordinates: The check of each lift of a vector, by its label.

    Examples:
        >>> import bettest as bt
        >>> result = bt.check(bt.IndependentPrior(bt.Beta(15, 600)))
        >>> result.passed, result.bets[0].statement
        (False, 'Even odds that the lift is beyond ±24%.')
    """

    topic = "check"

    prior: Prior | None
    belief: Belief
    baseline: float | None
    lift: Distribution
    predictive: Predictive | None = None
    sampled_arms: tuple[Draws, Draws] | None = None
    inputs: tuple[Path, ...] = field(default=())
    metric: str = "conversion"
    kind: MetricKind | None = "conversions"  # None where only a lift was named
    drivers: "tuple[Driver, ...]" = ()
    coordinate: str | None = None
    coordinates: Mapping[str, "PriorCheck"] = field(default_factory=FrozenMapping)

    @property
    def method(self) -> Literal["exact", "pymc"]:
        """Whether the figures are exact, or from prior draws of a PyMC model."""
        return "pymc" if isinstance(self.lift, Draws) else "exact"

    @cached_property
    def exact(self) -> "PriorCheck":
        """The same check by the exact method. For your own model there is none, so it is itself."""
        if self.prior is None or self.method == "exact":
            return self
        return replace(self, lift=exact_lift(self.prior, self.baseline), sampled_arms=None)

    @cached_property
    def joint(self) -> Joint:
        """The exact joint distribution of the two rates."""
        if self.prior is None:
            raise BettestError("Your own model has no exact density: use the draws in `rates`.")
        return Joint(Rates(self.prior, [Counts(0, 0)] * 2))

    @cached_property
    def rates(self) -> Mapping[str, Distribution]:
        """The control's rate or mean and the treatment's; empty if only a lift is known."""
        arms: tuple[Distribution, ...]
        if self.sampled_arms is not None:
            arms = self.sampled_arms
        elif self.prior is None:
            arms = ()
        elif self.baseline is None:
            arms = self.joint.level(0), self.joint.level(1)
        else:
            arms = Draws([self.baseline]), Rescaled(self.lift, self.baseline)
        return FrozenMapping(zip(("control", "treatment"), arms, strict=False))

    def share(self, thresholds: ArrayLike) -> Numbers:
        """The share of tests whose lift, up or down, is at least each threshold."""
        return bets.share_beyond(self.lift, thresholds)

    def share_error(self, thresholds: ArrayLike) -> Numbers:
        """The Monte Carlo standard error of `share`: zero for the exact method."""
        return self._error(self.share(thresholds))

    def _error(self, share: Numbers) -> Numbers:
        if not isinstance(self.lift, Draws):
            return np.zeros_like(share)
        # Shrunk towards a half, so that a share of none still has an error.
        count = len(self.lift.values)
        shrunk = (share * count + 1) / (count + 2)
        return np.sqrt(shrunk * (1 - shrunk) / count)

    @cached_property
    def bet_test(self) -> BetTest:
        """Whether the prior fits the belief, and why."""
        return bets.bet_test(self.lift, self.belief, self.prior)

    @property
    def passed(self) -> bool:
        """Whether the prior passes the Bet Test."""
        return self.bet_test.passed

    @property
    def close_call(self) -> bool:
        """Whether the Bet Test is within two Monte Carlo errors of going the other way."""
        spare = min(bets.slack(self.lift, self.belief).values())
        return bool(abs(spare) < 2 * self._error(self.belief.mass or 0.5))

    @cached_property
    def bets(self) -> tuple[Bet, ...]:
        """What someone who holds the prior must be ready to bet on."""
        return bets.prior_bets(self.lift, self.metric)

    def overview(self) -> dict[str, Any]:
        """The few figures by which priors are compared."""
        return {
            "passed": self.passed,
            "share_within_belief": self.bet_test.probability,
            "typical_lift": bets.size_within(self.lift, 0.5),
            "share_beyond_10": self.share(0.1),
            "share_beyond_50": self.share(0.5),
        }

    def _rows(self) -> list[dict[str, Any]]:
        shares = zip(THRESHOLDS, self.share(THRESHOLDS), self.share_error(THRESHOLDS), strict=True)
        return [{"threshold": t, "share": share, "error": error} for t, share, error in shares]

    def _fields(self) -> dict[str, Any]:
        level = "mean" if self.kind == "continuous" else "rate"
        fields = {
            "prior": self.prior and self.prior.to_dict(),
            "method": self.method,
            "baseline": self.baseline,
            "belief": vars(self.belief),
            **self.bet_test._asdict(),
            "bets": [bet._asdict() for bet in self.bets],
            "lift": _summary(self.lift),
            **{f"{arm}_{level}": _summary(rate) for arm, rate in self.rates.items()},
            "shares": self._rows(),
        }
        if isinstance(self.lift, Draws):
            fields |= {"draws": len(self.lift.values), "close_call": self.close_call}
        if self.prior is None:
            fields["drivers"] = [driver._asdict() for driver in self.drivers]
            fields["coordinate"] = self.coordinate
        if self.coordinates:
            fields["coordinates"] = [one._fields() for one in self.coordinates.values()]
        if self.predictive is not None:
            fields["predictive"] = {
                name: _summary(value) if isinstance(value, Distribution) else value
                for name, value in self.predictive._asdict().items()
            }
        return fields


def exact_lift(prior: Prior, baseline: float | None) -> Distribution:
    """The prior's lift between two conversion rates, of which the control's may be known."""
    return lift_before_data(prior, True) if baseline is None else lift_given(prior, baseline)


def _summary(distribution: Distribution) -> dict[str, float]:
    """The mean, the median and the equal-tailed 95% interval."""
    lower, median, upper = distribution.quantile([0.025, 0.5, 0.975])
    return {"mean": distribution.mean(), "median": median, "lower": lower, "upper": upper}
