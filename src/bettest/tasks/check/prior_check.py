"""What a prior implies before any data."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bettest.decision import bets
from bettest.decision.bets import Belief, Bet, BetTest
from bettest.evidence.arms import MAX_VISITORS, Counts
from bettest.evidence.pairs import CountPairs
from bettest.inference import exact
from bettest.inference.draws import Draws
from bettest.inference.joint import Joint
from bettest.inference.outcomes import Rates, lift_given
from bettest.tasks.check.predictive import Predictive, draw_rates, predict
from bettest.tasks.result import Result
from bettest.values.distribution import Distribution, Numbers, Rescaled
from bettest.values.errors import BettestError, fraction, one_of, seeded, whole
from bettest.values.priors import Prior, as_prior, prior_files

THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)


def check(
    prior: Any = None,
    *,
    belief: Belief | None = None,
    baseline: float | None = None,
    visitors: int | None = None,
    method: str = "exact",
    draws: int = 20_000,
    random_seed: Any = 0,
) -> "PriorCheck":
    """See what a prior says about both rates and the lift, and put it to the Bet Test.

    Args:
        prior: A prior or a prior file; the default prior if left out.
        belief: What you believe of true lifts: by default, that over half are within ±10%.
        baseline: The control's rate, if it is known.
        visitors: A test's size, both arms together, to also see the data that it would give.
        method: "exact", or "pymc" for `draws` forward samples of the PyMC model.
    """
    chosen = as_prior(prior)
    if not isinstance(belief, Belief | None):
        raise BettestError(f"The belief must be a bettest.Belief(within, mass), not {belief!r}.")
    baseline = None if baseline is None else fraction(baseline, "The baseline")
    if visitors is not None:
        visitors = whole(visitors, "The number of visitors", 2, 2 * MAX_VISITORS)
    samples = None
    if one_of(method, "method", ("exact", "pymc")) == "pymc":
        from bettest.inference.mcmc import sample_prior

        samples = sample_prior(chosen, baseline, whole(draws, "draws", 10, 10**7), random_seed)
    expected = None
    if visitors is not None:
        rng = seeded(random_seed)
        if samples is None:
            rates = draw_rates(chosen, baseline, rng)
        else:
            rates = np.array([samples[0].values, samples[1].values])
        expected = predict(rates, visitors, rng)
    lift = exact_lift(chosen, baseline) if samples is None else samples[2]
    rate_samples = None if samples is None else samples[:2]
    return PriorCheck(
        chosen, belief or Belief(), baseline, lift, expected, rate_samples, prior_files(prior)
    )


def check_without_rates(prior: Prior, metric: str = "the metric") -> "PriorCheck":
    """The Bet Test for a continuous metric or a lift estimate, where no ceiling cuts the lift."""
    return PriorCheck(prior, Belief(), None, lift_given(prior, None), metric=metric)


def exact_lift(prior: Prior, baseline: float | None) -> Distribution:
    if baseline is None:
        return exact.posterior(prior, CountPairs(0.0, 0.0, 0.0, 0.0)).lift
    return lift_given(prior, baseline)


@dataclass(frozen=True, repr=False, eq=False)
class PriorCheck(Result):
    topic = "check"

    prior: Prior
    belief: Belief
    baseline: float | None
    lift: Distribution
    predictive: Predictive | None = None
    _rate_samples: tuple[Draws, Draws] | None = None
    inputs: tuple[Path, ...] = field(default=())
    metric: str = "conversion"

    @property
    def method(self) -> str:
        return "exact" if self._rate_samples is None else "pymc"

    @cached_property
    def exact(self) -> "PriorCheck":
        """The same check by the exact method."""
        if self._rate_samples is None:
            return self
        return replace(self, lift=exact_lift(self.prior, self.baseline), _rate_samples=None)

    @cached_property
    def joint(self) -> Joint:
        return Joint(Rates(self.prior, [Counts(0, 0)] * 2), False)

    @cached_property
    def rates(self) -> dict[str, Distribution]:
        """The distribution of the control's rate and of the treatment's."""
        rates: tuple[Distribution, ...]
        if self._rate_samples is not None:
            rates = self._rate_samples
        elif self.baseline is None:
            rates = self.joint.level(0), self.joint.level(1)
        else:
            rates = Draws([self.baseline]), Rescaled(self.lift, self.baseline)
        return dict(zip(("control", "treatment"), rates, strict=True))

    def share(self, thresholds: ArrayLike) -> Numbers:
        """P(|lift| >= threshold) for each threshold."""
        return bets.share_beyond(self.lift, thresholds)

    def share_error(self, thresholds: ArrayLike) -> Numbers:
        """The Monte Carlo standard error of `share`: zero for the exact method."""
        if not isinstance(self.lift, Draws):
            return np.zeros_like(self.share(thresholds))
        # Shrunk towards a half, so that a share of none still has an error.
        count = len(self.lift.values)
        share = (self.share(thresholds) * count + 1) / (count + 2)
        return np.sqrt(share * (1 - share) / count)

    @cached_property
    def bet_test(self) -> BetTest:
        return bets.bet_test(self.lift, self.belief, self.prior)

    @property
    def passed(self) -> bool:
        return self.bet_test.passed

    @cached_property
    def bets(self) -> tuple[Bet, ...]:
        return bets.prior_bets(self.lift, self.metric)

    def _rows(self) -> list[dict[str, Any]]:
        shares = zip(THRESHOLDS, self.share(THRESHOLDS), self.share_error(THRESHOLDS), strict=True)
        return [{"threshold": t, "share": share, "error": error} for t, share, error in shares]

    def _fields(self) -> dict[str, Any]:
        fields = {
            "prior": self.prior.to_dict(),
            "method": self.method,
            "baseline": self.baseline,
            "belief": vars(self.belief),
            **self.bet_test._asdict(),
            "bets": [bet._asdict() for bet in self.bets],
            "lift": summary(self.lift),
            **{f"{name}_rate": summary(rate) for name, rate in self.rates.items()},
            "shares": self._rows(),
        }
        if self.predictive is not None:
            fields["predictive"] = {
                name: summary(value) if isinstance(value, Distribution) else value
                for name, value in self.predictive._asdict().items()
            }
        return fields


def summary(distribution: Distribution) -> dict[str, float]:
    """The mean, the median and the equal-tailed 95% interval."""
    lower, median, upper = distribution.quantile([0.025, 0.5, 0.975])
    return {"mean": distribution.mean(), "median": median, "lower": lower, "upper": upper}
