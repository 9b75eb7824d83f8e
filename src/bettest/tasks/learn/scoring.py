"""How well a prior estimates and decides on one half of a test, as judged by the other half."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e
from scipy import special

from bettest.evidence.pairs import Pairs, rows_of
from bettest.inference import exact
from bettest.tasks.learn.halves import log_lift, unbiased_lift
from bettest.values.distribution import Array, Index, Numbers, gain_of
from bettest.values.priors import Prior
from bettest.values.rules import Rule

# Quantiles of a posterior, with the weights that average a smooth function over it.
_NODES, _WEIGHTS = hermite_e.hermegauss(7)
_LEVELS, _WEIGHTS = special.ndtr(_NODES)[:, None], _WEIGHTS / _WEIGHTS.sum()


class Shipping(NamedTuple):
    """What a rule shipped. All lifts are gains, and counts and totals are averaged over rounds."""

    rule: str
    shipped: float
    claimed: float  # the mean estimate of what shipped
    delivered: float  # its mean in the other half
    total_impact: float


class Score(NamedTuple):
    name: str
    squared_error: float  # of log(1 + lift), net of the scoring half's noise
    error_ratio: float  # to that of the observed lift
    error_ratio_se: float  # its standard error, from the differences between experiments
    coverage: float  # of the other half's lift, by the 95% predictive interval
    log_score: float  # of the other half's data, a comparison
    rules: list[Shipping]


@dataclass(frozen=True, eq=False)
class Trial:
    """Comparisons, and their halves: all of one round, then all of the next, and so on."""

    whole: Pairs
    experiment: Index  # of each whole comparison
    first: Pairs
    second: Pairs
    rules: Sequence[Rule]
    lower_is_better: bool

    @property
    def rounds(self) -> int:
        return len(self.first[0]) // len(self.experiment)

    def judge(self, prior: Prior, chosen: Numbers) -> Array:
        """What `_judge` finds for the `chosen` comparisons, by (figure, round, comparison)."""
        rows = np.tile(chosen, self.rounds)
        parts = (exact.batches(rows_of(half, rows)) for half in (self.first, self.second))
        judged = np.hstack([self._judge(prior, *part) for part in zip(*parts, strict=True)])
        judged = judged.reshape(len(judged), self.rounds, -1)
        # The second half's chance given the first is that of both over that of the first.
        wholes = exact.batches(rows_of(self.whole, chosen))
        judged[0] += np.hstack([exact.posterior(prior, part).log_evidence for part in wholes])
        return judged

    def _judge(self, prior: Prior, first: Pairs, second: Pairs) -> Array:
        posterior = exact.posterior(prior, first)
        lift = posterior.lift
        quantiles = lift.quantile(_LEVELS)
        # A flat prior has no mean when the control has no conversions: the median stands in.
        claim = np.where(np.isfinite(lift.mean()), lift.mean(), quantiles[len(_LEVELS) // 2])
        true, (seen, noise) = np.log1p(np.maximum(quantiles, -1 + 1e-12)), log_lift(second)
        rank = _WEIGHTS @ special.ndtr((seen - true) / np.sqrt(noise))
        error = (np.log1p(claim) - seen) ** 2 - noise
        ships = [rule.ships(gain_of(lift, self.lower_is_better)) for rule in self.rules]
        return np.array([-posterior.log_evidence, error, np.abs(rank - 0.5) < 0.475, claim, *ships])

    @cached_property
    def observed_errors(self) -> Array:
        """The observed lift's squared error is its sampling variance."""
        return log_lift(self.first)[1].reshape(self.rounds, -1)

    def _without_luck(self, errors: Array) -> Array:
        """Regress out how far the halves fell apart beyond what was expected, which averages 0."""
        (first, noise), (second, other_noise) = log_lift(self.first), log_lift(self.second)
        luck = ((first - second) ** 2 - noise - other_noise).reshape(errors.shape)
        return errors - luck * float(np.vdot(errors, luck) / np.vdot(luck, luck))

    def score(self, name: str, judged: Array) -> Score:
        """Sum up what `judge` gave for every comparison."""
        log_score, errors, covered, claim, *ships = judged
        errors = self._without_luck(errors)
        own, observed = (
            np.bincount(self.experiment, each.sum(axis=0))
            for each in (errors, self.observed_errors)
        )
        ratio = own.sum() / observed.sum()
        # Taking off the noise can leave less than nothing, by chance.
        return Score(
            name,
            max(errors.mean(), 0.0),
            max(ratio, 0.0),
            np.linalg.norm(own - ratio * observed) / observed.sum(),
            covered.mean(),
            log_score.mean(),
            self._shipping(claim.ravel(), [passes.ravel() > 0 for passes in ships]),
        )

    def _shipping(self, claim: Array, ships: list[Numbers]) -> list[Shipping]:
        gains = np.array([claim, unbiased_lift(self.second)]) * (-1 if self.lower_is_better else 1)
        # An experiment ships one arm at most: the one that looks best.
        test = (self.experiment * self.rounds + np.arange(self.rounds)[:, None]).ravel()
        order = np.lexsort((-gains[0], test))
        best = order[np.unique(test[order], return_index=True)[1]]
        shipping = []
        for rule, passes in zip(self.rules, ships, strict=True):
            count = int(passes[best].sum())
            totals = gains[:, best[passes[best]]].sum(axis=1)
            claimed, delivered = totals / (count or np.nan)
            shipped, impact = count / self.rounds, totals[1] / self.rounds
            shipping.append(Shipping(str(rule), shipped, claimed, delivered, impact))
        return shipping
