"""The one answer type of the three methods, for one experiment of any number of arms."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bettest.evidence.arms import Counts, LiftEstimate, Measurements
from bettest.evidence.experiment import Data, pairs_of
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs, as_means
from bettest.inference import exact, normal
from bettest.inference.containers import posterior_container
from bettest.inference.joint import Joint
from bettest.inference.outcomes import outcome_of
from bettest.values.distribution import Array, Distribution, gain_of
from bettest.values.errors import BettestError, seeded
from bettest.values.priors import CorrelatedPrior, Prior


class Sampling(NamedTuple):
    draws: int = 1000
    tune: int = 1000
    chains: int = 4
    random_seed: Any = 0
    progressbar: bool = False


class Diagnostics(NamedTuple):
    draws: int
    divergences: int
    r_hat: float
    ess: float
    prob_mcse: float  # the largest Monte Carlo error of a chance to beat the control


class Posterior(ABC):
    """Sequences by arm start with the control. `lifts` has the treatments alone."""

    method: ClassVar[str]
    lifts: Sequence[Distribution]
    diagnostics: Diagnostics | None = None

    def __init__(self, prior: Prior, data: Data, lower_is_better: bool) -> None:
        self.prior, self.data, self.lower_is_better = prior, data, lower_is_better

    @property
    def gains(self) -> list[Distribution]:
        return [gain_of(lift, self.lower_is_better) for lift in self.lifts]

    @property
    @abstractmethod
    def means(self) -> Sequence[float | None]:
        """The posterior mean of each arm's rate, or of its mean for a continuous metric."""

    @property
    def levels(self) -> Sequence[Distribution]:
        """The distribution of each arm's rate, or of its mean for a continuous metric."""
        raise BettestError("The normal method gives the lift alone: use the exact method.")

    def to_arviz(self, draws: int, chains: int, random_seed: Any) -> Any:
        raise BettestError("The normal method gives no joint draws: use the exact method.")

    def ranking(self) -> tuple[Sequence[float | None], Sequence[float | None]]:
        """Each arm's chance to be best, and the expected loss of choosing it."""
        if len(self.lifts) > 1:
            return self._ranking_of_many()
        (gain,) = self.gains
        return (gain.cdf(0.0), gain.prob_above(0.0)), (gain.expected_gain(), gain.expected_loss())

    def _ranking_of_many(self) -> tuple[Sequence[float | None], Sequence[float | None]]:
        unknown = [None] * (len(self.lifts) + 1)
        return unknown, unknown


class ExactPosterior(Posterior):
    method = "exact"

    def __init__(self, prior: Prior, data: Data, lower_is_better: bool) -> None:
        super().__init__(prior, data, lower_is_better)
        pairs = pairs_of(data)
        self._alone = [exact.posterior(prior, pair) for pair in pairs[:1]]
        if len(pairs) > 1 and isinstance(prior, CorrelatedPrior):
            self.lifts = [self.joint.lift(arm + 1) for arm in range(len(pairs))]
        else:
            # Independent rates leave each lift to its own two arms.
            self._alone += [exact.posterior(prior, pair) for pair in pairs[1:]]
            self.lifts = [posterior.lift for posterior in self._alone]

    @cached_property
    def joint(self) -> Joint:
        if isinstance(self.data, LiftEstimate):
            raise BettestError("A lift with its standard error says nothing of the arms' means.")
        return Joint(outcome_of(self.prior, _arms(pairs_of(self.data))), self.lower_is_better)

    @property
    def means(self) -> Sequence[float | None]:
        first = self._alone[0]
        if isinstance(self.data, LiftEstimate):
            return None, None
        if len(self.lifts) == 1:
            return float(first.control_mean), float(first.treatment_mean)
        return list(self.joint.means)

    @cached_property
    def levels(self) -> Sequence[Distribution]:
        return [self.joint.level(arm) for arm in range(len(self.lifts) + 1)]

    def _ranking_of_many(self) -> tuple[Sequence[float | None], Sequence[float | None]]:
        gains = np.array([0.0, *(gain.mean() for gain in self.gains)])
        best = -self.joint.best_lift if self.lower_is_better else self.joint.best_lift
        losses = np.full(len(gains), np.inf) if gains.max() == np.inf else best - gains
        return list(self.joint.prob_best), list(np.maximum(losses, 0.0))

    def to_arviz(self, draws: int, chains: int, random_seed: Any) -> Any:
        rng = seeded(random_seed)
        if isinstance(self.data, LiftEstimate):
            lifts = self.lifts[0].quantile(rng.random((1, chains, draws)))
            return posterior_container(self.data, lifts, None)
        levels: Array = self.joint.draws(chains * draws, rng).reshape(-1, chains, draws)
        return posterior_container(self.data, levels[1:] / levels[0] - 1, levels)


def _arms(pairs: Sequence[Pairs]) -> list[Any]:
    arms = [pairs[0][:2], *(pair[2:] for pair in pairs)]
    if isinstance(pairs[0], MeanPairs):
        return [Measurements(1, mean, variance**0.5) for mean, variance in arms]
    return [Counts(*arm) for arm in arms]


class NormalPosterior(Posterior):
    """Each treatment against the control on its own, as the platforms do."""

    method = "normal"

    def __init__(self, prior: Prior, data: Data, lower_is_better: bool) -> None:
        super().__init__(prior, data, lower_is_better)
        self.lifts = [normal.posterior(prior, pair) for pair in pairs_of(data)]

    @property
    def means(self) -> Sequence[float | None]:
        if isinstance(self.data, LiftEstimate):
            return None, None
        pair = pairs_of(self.data)[0]
        level = float(as_means(pair).control_mean)
        if isinstance(pair, CountPairs) and not isinstance(self.prior, CorrelatedPrior):
            rate, (conversions, visitors) = self.prior.control_rate, pair[:2]
            level = (rate.alpha + conversions) / (rate.alpha + rate.beta + visitors)
        return [level, *(level + abs(level) * lift.mean() for lift in self.lifts)]
