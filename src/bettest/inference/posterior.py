"""The posterior of one experiment of any number of arms, in the form that every method gives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bettest.evidence.arms import LiftEstimate
from bettest.evidence.experiment import Data, likelihood_for
from bettest.evidence.pairs import CountPairs, rows_of, single_pairs
from bettest.inference import exact, normal
from bettest.inference.draws import posterior_container
from bettest.inference.joint import Joint, Rates
from bettest.inference.many_arms import RelatedArms
from bettest.inference.quadrature import FAR, tabulate
from bettest.values.distribution import Array, Distribution, Index
from bettest.values.errors import BettestError, RandomSeed, seeded
from bettest.values.priors import Beta, CorrelatedPrior, Prior

if TYPE_CHECKING:
    from arviz import InferenceData

# Each arm puts an edge of the quadrature at these quantiles of its rate.
_EDGES = 1e-9, 0.5, 1 - 1e-9
# Each arm's chance to be best, and the expected loss of choosing it.
Ranking = tuple[Sequence[float], Sequence[float]]
NO_LEVELS = "A lift with its standard error says nothing of the arms' means."


class Sampling(NamedTuple):
    """The options of NUTS, as `pm.sample` names them."""

    draws: int = 1000
    tune: int = 1000
    chains: int = 4
    random_seed: RandomSeed = 0
    progressbar: bool = False


class Diagnostics(NamedTuple):
    """How far a set of draws can be trusted."""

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

    def __init__(self, prior: Prior, data: Data) -> None:
        self.prior, self.data = prior, data

    @property
    @abstractmethod
    def means(self) -> Sequence[float | None]:
        """The posterior mean of each arm's rate, or of its mean for a continuous metric."""

    @property
    def levels(self) -> Sequence[Distribution]:
        """The distribution of each arm's rate, or of its mean for a continuous metric."""
        raise BettestError("The normal method gives the lift alone: use the exact method.")

    def to_arviz(self, draws: int, chains: int, random_seed: RandomSeed) -> "InferenceData":
        """Joint draws in ArviZ's container."""
        raise BettestError("The normal method gives no joint draws: use the exact method.")

    def ranking(self, gain_sign: int) -> Ranking:
        """Each arm's chance to be best, and the expected loss of choosing it.

        `gain_sign` is the factor that turns a lift into a gain.
        """
        if len(self.lifts) > 1:
            return self._ranking_of_many(gain_sign)
        gain = self.lifts[0] if gain_sign > 0 else -self.lifts[0]
        chances = float(gain.cdf(0.0)), float(gain.prob_above(0.0))
        return chances, (float(gain.expected_gain()), float(gain.expected_loss()))

    @abstractmethod
    def _ranking_of_many(self, gain_sign: int) -> Ranking: ...


def ranking_of_draws(gains: Array) -> Ranking:
    """The ranking from joint draws of the gains, (treatments, draws)."""
    gains = np.vstack([np.zeros(gains.shape[1]), gains])
    regrets = gains.max(axis=0) - gains
    return tuple((regrets == 0).mean(axis=1).tolist()), tuple(regrets.mean(axis=1).tolist())


class ExactPosterior(Posterior):
    """By quadrature."""

    method = "exact"

    def __init__(self, prior: Prior, data: Data) -> None:
        super().__init__(prior, data)
        self._pairs = likelihood_for(data).pairs
        if exact.are_related(prior, len(self._pairs[0])):
            assert isinstance(self.joint, RelatedArms)
            self.lifts = tuple(self.joint.lifts[arm] for arm in range(len(self._pairs[0])))
        else:
            self._alone = [exact.posterior(prior, pair) for pair in single_pairs(self._pairs)]
            self.lifts = tuple(posterior.lift for posterior in self._alone)

    @cached_property
    def joint(self) -> "Joint | IndependentRates | RelatedArms":
        """The arms' rates or means together: their `level`, `pdf` and `draws`."""
        prior, pairs = self.prior, self._pairs
        if isinstance(self.data, LiftEstimate):
            raise BettestError(NO_LEVELS)
        if isinstance(pairs, CountPairs) and not isinstance(prior, CorrelatedPrior):
            return IndependentRates(prior.control_rate, pairs)
        if isinstance(pairs, CountPairs) and len(pairs[0]) == 1:
            (pair,) = single_pairs(pairs)
            return Joint(Rates(prior, [pair[:2], pair[2:]]))
        return RelatedArms(prior, pairs)

    @property
    def means(self) -> Sequence[float | None]:
        if isinstance(self.data, LiftEstimate):
            return None, None
        if len(self.lifts) == 1:
            return float(self._alone[0].control_mean), float(self._alone[0].treatment_mean)
        assert not isinstance(self.joint, Joint)
        return tuple(self.joint.means.tolist())

    @cached_property
    def levels(self) -> Sequence[Distribution]:
        return tuple(self.joint.level(arm) for arm in range(len(self.lifts) + 1))

    def _ranking_of_many(self, gain_sign: int) -> Ranking:
        assert not isinstance(self.joint, Joint)
        chances, best = self.joint.ranking(gain_sign)
        gains = gain_sign * np.array([0.0, *(lift.mean() for lift in self.lifts)])
        losses = np.maximum(best - gains, 0.0) if best < np.inf else np.full(len(gains), np.inf)
        return tuple(chances.tolist()), tuple(losses.tolist())

    def to_arviz(self, draws: int, chains: int, random_seed: RandomSeed) -> "InferenceData":
        rng = seeded(random_seed)
        if isinstance(self.data, LiftEstimate):
            lifts = self.lifts[0].quantile(rng.random((1, chains, draws)))
            return posterior_container(self.data, lifts, None)
        levels = self.joint.draws(chains * draws, rng).reshape(-1, chains, draws)
        return posterior_container(self.data, (levels[1:] - levels[0]) / np.abs(levels[0]), levels)


class NormalPosterior(Posterior):
    """By the delta method, as the platforms do."""

    method = "normal"

    def __init__(self, prior: Prior, data: Data) -> None:
        super().__init__(prior, data)
        pairs = likelihood_for(data).pairs
        self._as_batch = rows_of(pairs, None)
        if len(pairs[0]) == 1:
            self.lifts = (normal.posterior(prior, *single_pairs(pairs)),)
        else:
            lifts = normal.joint_lifts(prior, self._as_batch)
            self.lifts = tuple(lifts[arm] for arm in range(len(pairs[0])))

    @property
    def means(self) -> Sequence[float | None]:
        if isinstance(self.data, LiftEstimate):
            return None, None
        return tuple(normal.fitted_levels(self.prior, self._as_batch).tolist())

    def _ranking_of_many(self, gain_sign: int) -> Ranking:
        return ranking_of_draws(gain_sign * normal.joint_draws(self.prior, self._as_batch))


class BetaRate(Distribution):
    """The posterior of one rate. Unlike a prior's, its parameters have no upper limit."""

    def __init__(self, alpha: float, beta: float) -> None:
        self._alpha, self._beta = alpha, beta

    def pdf(self, x: ArrayLike) -> Array:
        from scipy.stats import beta

        return cast(Array, beta.pdf(x, self._alpha, self._beta))

    def cdf(self, x: ArrayLike) -> Array:
        return cast(Array, special.betainc(self._alpha, self._beta, np.clip(x, 0.0, 1.0)))

    def quantile(self, q: ArrayLike) -> Array:
        return cast(Array, special.betaincinv(self._alpha, self._beta, self._checked_shares(q)))

    def mean(self) -> Array:
        return cast(Array, self._alpha / (self._alpha + self._beta))

    def expected_loss(self) -> Array:
        return cast(Array, 0.0)


class IndependentRates:
    """The rates of one experiment under an independent or flat prior: a Beta each.

    The `pairs` have an entry for each treatment. The control is arm 0.
    """

    def __init__(self, prior: Beta, pairs: CountPairs) -> None:
        hits = np.append(pairs.control_conversions[0], pairs.treatment_conversions)
        visitors = np.append(pairs.control_visitors[0], pairs.treatment_visitors)
        self._alpha, self._beta = prior.alpha + hits, prior.beta + (visitors - hits)
        self.means: Array = self._alpha / (self._alpha + self._beta)

    def level(self, arm: int) -> Distribution:
        """The marginal of an arm's rate."""
        return BetaRate(float(self._alpha[arm]), float(self._beta[arm]))

    def pdf(self, arm: int, control: Array, treatment: Array) -> Array:
        """The joint density of the control's rate and one treatment's."""
        return np.asarray(self.level(0).pdf(control) * self.level(arm).pdf(treatment))

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """Independent draws of every arm's rate, (arms, count)."""
        return rng.beta(self._alpha, self._beta, (count, len(self._alpha))).T

    def ranking(self, gain_sign: int) -> tuple[Array, float]:
        """Each arm's chance to be best, and the mean gain of the best over the control."""
        alpha, beta = self._alpha.copy(), self._beta
        chances, _ = _best_of(alpha, beta, gain_sign < 0)
        if alpha[0] <= 1:  # the mean of 1 / control is infinite, and so is that of every lift
            return chances, np.inf
        # Dividing a Beta(a, b) density by its rate leaves a Beta(a - 1, b) one, up to a constant.
        alpha[0] -= 1
        best = _best_of(alpha, beta, gain_sign < 0)[1] * (alpha[0] + beta[0]) / alpha[0]
        return chances, gain_sign * (best - 1)


def _best_of(alpha: Array, beta: Array, lowest: bool) -> tuple[Array, float]:
    """Each rate's chance to be the highest or the lowest, and the mean of that extreme."""
    a, b = alpha[:, None, None], beta[:, None, None]

    def log_density(y: Array, row: Index) -> Array:
        """Of the extreme's log odds. The factors are its rate, and 1 + each arm's share."""
        rate = special.expit(y)
        own = a * special.log_expit(y) + b * special.log_expit(-y) - special.betaln(a, b)
        beaten = special.betainc(b, a, special.expit(-y)) if lowest else special.betainc(a, b, rate)
        beaten = np.log(np.maximum(beaten, 1e-300))
        wins = own - beaten + beaten.sum(axis=0)
        total = special.logsumexp(wins, axis=0)
        return np.concatenate([[total, rate], 1 + np.exp(wins - total)])

    edges = special.logit(special.betaincinv(alpha[:, None], beta[:, None], _EDGES))
    edges = np.append(edges, [-FAR, FAR]).clip(-FAR, FAR)
    panels = tabulate(log_density, edges[None], np.median(edges), 1.0, factors=1 + len(alpha))
    mean, *chances = panels.mass[1:].sum(axis=1)
    return np.clip(np.subtract(chances, 1), 0, 1), float(mean)
