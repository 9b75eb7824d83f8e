"""How well a prior estimates and decides on one half of a test, as judged by the other half."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e
from scipy import special

from bettest.decision.archives import groups_of
from bettest.decision.criterion import Criterion
from bettest.decision.review import Group, review, solve
from bettest.decision.verdicts import SHIP
from bettest.evidence.pairs import rows_of
from bettest.inference import exact
from bettest.tasks.learn.history import History
from bettest.tasks.learn.split_half import (
    as_likelihood,
    score_of_data,
    score_of_lift,
    split_in_half,
    unbiased_lift,
)
from bettest.values.distribution import Array, Distribution, Index, Mask
from bettest.values.priors import Prior
from bettest.values.rules import Rule

# A small archive is split many times, to average out the luck of one split.
_SPLIT_COMPARISONS, _MOST_SPLITS = 2500, 20
# The joint posterior of several treatments costs some thirty pairs, but pairs ship other arms.
# So such experiments are decided on only as many of the splits as make up this number, or on one.
_JOINTLY_DECIDED = 100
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
    """How one prior did."""

    name: str
    squared_error: float  # net of the scoring half's noise; of log(1 + lift) for conversions
    error_ratio: float  # to that of the observed lift
    error_ratio_se: float  # its standard error, from the differences between experiments
    coverage: float  # of the other half's lift, by the 95% predictive interval
    log_score: float  # of the other half's data, a comparison
    rules: tuple[Shipping, ...]


class Marks:
    """What one prior has made of each half so far."""

    def __init__(self, halves: int, rules: int) -> None:
        self.squared_error, self.log_score, self.claim = np.zeros((3, halves))
        self.covered = np.zeros(halves, dtype=bool)
        # By rule. A half that ships counts for those like it that were not decided, too.
        self.shipped = np.zeros((rules, halves))


class SplitHalfTrial:
    """Experiments split in half, a few times over. A round has one half of each comparison.

    Each split makes two rounds, with its halves in either role: `seen` by a prior, or `held_out`.
    """

    def __init__(
        self,
        history: History,
        rules: Sequence[Rule],
        lower_is_better: bool,
        rng: np.random.Generator,
    ) -> None:
        self.history, self.rules, self.lower_is_better = history, rules, lower_is_better
        self.splits = min(math.ceil(_SPLIT_COMPARISONS / history.comparisons), _MOST_SPLITS)
        self.rounds = 2 * self.splits
        many_arms = max(int((np.bincount(history.experiment) > 1).sum()), 1)
        self._joint_splits = min(math.ceil(_JOINTLY_DECIDED / many_arms), self.splits)
        halves = [split_in_half(history.pairs, history.experiment, rng) for _ in range(self.splits)]
        one, other = zip(*halves, strict=True)
        kind = type(history.pairs)
        self.seen, self.held_out = kind(*np.hstack(one + other)), kind(*np.hstack(other + one))
        offsets = np.arange(self.rounds)[:, None] * history.experiments
        self._experiment = (history.experiment + offsets).ravel()

    def blank_marks(self) -> Marks:
        """For `mark` to fill."""
        return Marks(len(self._experiment), len(self.rules))

    def mark(self, prior: Prior, chosen: Mask, marks: Marks) -> None:
        """Estimate and decide under `prior` on every half of the `chosen` comparisons."""
        halves = np.tile(chosen, self.rounds).nonzero()[0]
        likelihood = as_likelihood(rows_of(self.seen, halves), self._experiment[halves])
        for group in groups_of(likelihood):
            lifts = self._mark_accuracy(prior, halves[group.comparisons].ravel(), marks)
            if group.comparisons.shape[1] == 1:
                self._mark_shipping(prior, group, halves, marks, lifts)
                continue
            split = halves[group.comparisons[:, 0]] // self.history.comparisons % self.splits
            if len(decided := group.experiments[split < self._joint_splits]):
                part = Group.of(likelihood, decided, group.arms.shape[1])
                self._mark_shipping(prior, part, halves, marks)
        # P(held-out half | seen half) = P(both) / P(seen half)
        wholes = exact.batches(rows_of(self.history.pairs, chosen))
        both = np.hstack([exact.posterior(prior, batch).log_evidence for batch in wholes])
        marks.log_score[halves] += np.tile(both, self.rounds)

    def _mark_accuracy(self, prior: Prior, halves: Index, marks: Marks) -> Distribution:
        """Each comparison is taken on its own, so that this judges the stated prior alone."""
        posterior = exact.posterior(prior, rows_of(self.seen, halves))
        lift: Distribution = posterior.lift
        later, noise = score_of_data(rows_of(self.held_out, halves))
        possible = score_of_lift(self.seen, lift.quantile(_LEVELS))
        rank = _WEIGHTS @ special.ndtr((later - possible) / np.sqrt(noise))
        marks.covered[halves] = np.abs(rank - 0.5) < 0.95 / 2
        marks.squared_error[halves] = (
            score_of_lift(self.seen, _estimate(lift)) - later
        ) ** 2 - noise
        marks.log_score[halves] = -posterior.log_evidence
        return lift

    def _mark_shipping(
        self,
        prior: Prior,
        group: Group,
        halves: Index,
        marks: Marks,
        lifts: Distribution | None = None,
    ) -> None:
        """Two arms come with their `lifts`. Those of more arms are solved for jointly."""
        criteria = [Criterion(prior, rule, self.lower_is_better) for rule in self.rules]
        places, weight = halves[group.comparisons], 1.0
        if lifts is None:
            lifts, weight = solve(criteria[0], group.pairs), self.splits / self._joint_splits
        marks.claim[places.ravel()] = _estimate(lifts)
        for criterion, shipped in zip(criteria, marks.shipped, strict=True):
            found = review(criterion, group, [lifts], None)
            candidates = places[np.arange(len(places)), found.ruling.candidate]
            shipped[candidates] = weight * (found.verdict == SHIP)

    @property
    def observed_squared_error(self) -> Array:
        """That of each half's observed lift, which is its sampling variance."""
        return score_of_data(self.seen)[1]

    def score(self, name: str, marks: Marks) -> Score:
        """Sum up the marks of every half."""
        errors = self._without_luck(marks.squared_error)
        experiment = np.tile(self.history.experiment, self.rounds)
        own, observed = (
            np.bincount(experiment, each) for each in (errors, self.observed_squared_error)
        )
        ratio = own.sum() / observed.sum()
        # Taking off the noise can leave less than nothing, by chance.
        return Score(
            name,
            max(float(errors.mean()), 0.0),
            max(float(ratio), 0.0),
            float(np.linalg.norm(own - ratio * observed) / observed.sum()),
            float(marks.covered.mean()),
            float(marks.log_score.mean()),
            self._shipping(marks),
        )

    def _without_luck(self, errors: Array) -> Array:
        """A control variate: how far the halves fell apart beyond expectation, which averages 0."""
        (seen, noise), (later, later_noise) = map(score_of_data, (self.seen, self.held_out))
        luck: Array = (seen - later) ** 2 - noise - later_noise
        return errors - luck * float(errors @ luck / (luck @ luck))

    def _shipping(self, marks: Marks) -> tuple[Shipping, ...]:
        gains = np.array([marks.claim, unbiased_lift(self.held_out)])
        gains *= -1 if self.lower_is_better else 1
        shipping = []
        for rule, shipped in zip(self.rules, marks.shipped, strict=True):
            count, (claimed, delivered) = float(shipped.sum()), (gains @ shipped).tolist()
            means = claimed / (count or math.nan), delivered / (count or math.nan)
            shipping.append(
                Shipping(str(rule), count / self.rounds, *means, delivered / self.rounds)
            )
        return tuple(shipping)


def _estimate(lift: Distribution) -> Array:
    """The mean. A flat prior has none when the control has no conversions: the median stands in."""
    mean: Array = lift.mean()
    return mean if np.isfinite(mean).all() else np.where(np.isfinite(mean), mean, lift.median())
