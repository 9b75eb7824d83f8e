"""The joint posterior of any number of rates under an independent or flat prior: a Beta each."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bettest.evidence.pairs import CountPairs
from bettest.inference.quadrature import FAR, tabulate
from bettest.values.distribution import Array, Distribution, Index, Numbers
from bettest.values.families import Beta

# Each arm puts an edge of the quadrature at these quantiles of its rate.
_EDGES = 1e-9, 0.5, 1 - 1e-9


class BetaRate(Distribution):
    """The posterior of one rate. Unlike a prior's, its parameters have no upper limit."""

    def __init__(self, alpha: float, beta: float) -> None:
        self._alpha, self._beta = alpha, beta

    def pdf(self, x: ArrayLike) -> Numbers:
        from scipy.stats import beta

        return beta.pdf(x, self._alpha, self._beta)

    def cdf(self, x: ArrayLike) -> Numbers:
        return special.betainc(self._alpha, self._beta, np.clip(x, 0.0, 1.0))

    def quantile(self, q: ArrayLike) -> Numbers:
        return special.betaincinv(self._alpha, self._beta, self._checked_shares(q))

    def mean(self) -> Numbers:
        return self._alpha / (self._alpha + self._beta)

    def expected_loss(self) -> Numbers:
        return 0.0


class IndependentRates:
    """One experiment, whose `pairs` have an entry for each treatment. The control is arm 0."""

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

    def ranking(self, lower_is_better: bool) -> tuple[Array, float]:
        """Each arm's chance to be best, and the mean gain of the best over the control."""
        alpha, beta = self._alpha.copy(), self._beta
        chances, _ = _best_of(alpha, beta, lower_is_better)
        if alpha[0] <= 1:  # the mean of 1 / control is infinite, and so is that of every lift
            return chances, np.inf
        # Dividing a Beta(a, b) density by its rate leaves a Beta(a - 1, b) one, up to a constant.
        alpha[0] -= 1
        best = _best_of(alpha, beta, lower_is_better)[1] * (alpha[0] + beta[0]) / alpha[0]
        return chances, 1 - best if lower_is_better else best - 1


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
