"""`backtest`: what a prior would have been worth on a team's own history.

How well a prior estimates and decides on one half of a test, as judged by the other half.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.polynomial import hermite_e
from scipy import special

from bettest.decision.archives import groups_of
from bettest.decision.criterion import Criterion
from bettest.decision.review import Group, review, solve
from bettest.decision.verdicts import SHIP
from bettest.evidence.pairs import CountPairs, rows_of
from bettest.inference import exact
from bettest.readers.options import Source
from bettest.tasks.learn.fitting import FOLDS, random_folds
from bettest.tasks.learn.history import (
    FEWEST_CONVERSIONS,
    MOST_NOISE,
    History,
    as_likelihood,
    can_be_halved,
    score_of_data,
    score_of_lift,
    share_of,
    split_in_half,
    unbiased_lift,
)
from bettest.tasks.learn.learning import Learning, LearnOptions, LearntPrior
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.distribution import Array, Distribution, Index, Mask
from bettest.values.errors import BettestError, flag
from bettest.values.findings import Finding, finding
from bettest.values.frozen import FrozenMapping
from bettest.values.priors import (
    DEFAULT_PRIOR,
    CorrelatedPrior,
    FlatPrior,
    Normal,
    Prior,
    PriorLike,
    as_prior,
    prior_files,
)
from bettest.values.progress import track
from bettest.values.rules import DEFAULT_RULE, ChanceRule, MeanRule, Rule, RuleLike, as_rule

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


# The defaults of Eppo and of GrowthBook.
_PLATFORM_LIFTS = (Normal(0, 0.05), Normal(0, 0.3))
# A lift with no rates behind it has no flat prior: this one is as good as flat.
_VAGUE = CorrelatedPrior(lift=Normal(0, 10))


def backtest(
    archive: Source,
    prior: PriorLike = None,
    *,
    rule: RuleLike = None,
    lower_is_better: bool = False,
    **options: Unpack[LearnOptions],
) -> "Backtest":
    """Compare the learnt prior with others on experiments that it was not learnt from.

    Each experiment's visitors are split at random. A prior estimates the lift and decides on one
    half, as `analyze` would, and the other half shows how right it was.

    Args:
        archive: What `learn_prior` takes.
        prior: A prior of your own, or its file, to compare too.
        rule: The rule that the winner's curse is shown for, ahead of the standard ones.
        lower_is_better: Whether a fall is the gain, as for churn. A `Metric` may say so too.
        **options: Those of `learn_prior`.

    Returns:
        Each prior's accuracy, and what it would have shipped.

    Examples:
        >>> import bettest as bt
        >>> import pandas as pd
        >>> lifts = pd.DataFrame({"lift": [-0.02, 0.0, 0.01, 0.03] * 5, "standard_error": 0.02})
        >>> scores = bt.backtest(lifts).scores
        >>> scores["learnt"].error_ratio < scores["flat"].error_ratio
        True
    """
    given = {} if prior is None else {"yours": as_prior(prior)}
    rules = tuple(dict.fromkeys([as_rule(rule), DEFAULT_RULE, ChanceRule(0.95), MeanRule()]))
    lower_is_better = flag(lower_is_better, "lower_is_better")
    learning = Learning(archive, options)
    history = learning.history
    lower_is_better |= history.metric is not None and history.metric.lower_is_better
    scored = _large_enough(history)
    learnt = learning.result()

    others: dict[str, Prior] = {**given, "default": DEFAULT_PRIOR}
    others |= {str(lift): CorrelatedPrior(lift=lift) for lift in _PLATFORM_LIFTS}
    others["flat"] = FlatPrior() if isinstance(history.pairs, CountPairs) else _VAGUE
    folds = random_folds(history.experiments, learning.rng)
    fold_of_row = folds[history.experiment[scored]]
    trial = SplitHalfTrial(history.select(scored), rules, lower_is_better, learning.rng)
    marks = {name: trial.blank_marks() for name in ("learnt", *others)}
    for fold in track(np.unique(fold_of_row).tolist(), "Backtesting", learning.progressbar):
        for name, each in {"learnt": learning.prior_from(folds != fold), **others}.items():
            trial.mark(each, fold_of_row == fold, marks[name])
    scores = [trial.score(name, marks[name]) for name in marks]
    flat = scores[-1].log_score

    findings = learnt.findings
    if not scored.all():
        share = share_of(int((~scored).sum()), history.comparisons)
        findings += (finding("too_small_to_score", share=share, needed=_size_needed(history)),)
    return Backtest(
        learnt=learnt,
        scores=FrozenMapping({s.name: s._replace(log_score=s.log_score - flat) for s in scores}),
        observed_squared_error=float(trial.observed_squared_error.mean()),
        rules=rules,
        lower_is_better=lower_is_better,
        comparisons=trial.history.comparisons,
        experiments=trial.history.experiments,
        splits=trial.splits,
        findings=findings,
        _prior_files=prior_files(prior),
    )


def _large_enough(history: History) -> Mask:
    if history.experiments < FOLDS:
        raise BettestError(
            f"A backtest needs at least {FOLDS} experiments, to hold some out, and this archive "
            f"has {history.experiments}. Learn the prior without one."
        )
    large = can_be_halved(history.pairs)
    if not large.any():
        raise BettestError(
            f"No comparison is large enough to backtest: {_size_needed(history)}. Learn the "
            "prior without a backtest."
        )
    return large


def _size_needed(history: History) -> str:
    if isinstance(history.pairs, CountPairs):
        return f"half an arm must expect {FEWEST_CONVERSIONS} conversions"
    return f"half an arm's standard error must be within {words.stated(MOST_NOISE)} of the control"


@dataclass(frozen=True, repr=False, eq=False)
class Backtest(Result):
    """What several priors were worth on held-out halves of past experiments.

    Attributes:
        learnt: The result of learning from the whole archive.
        scores: By the prior's name, "learnt" first. Log scores are above that of "flat".
        observed_squared_error: That of the observed lift, which the error ratios divide by.
        rules: The rules that each score has a `Shipping` for.
        lower_is_better: Whether a fall was the gain.
        comparisons: How many were scored.
        experiments: How many those are of.
        splits: How many times each was split in half.
        findings: What to know before trusting it.

    Examples:
        >>> import bettest as bt
        >>> import pandas as pd
        >>> lifts = pd.DataFrame({"lift": [-0.02, 0.0, 0.01, 0.03] * 5, "standard_error": 0.02})
        >>> list(bt.backtest(lifts).scores)
        ['learnt', 'default', 'Normal(0, 0.05)', 'Normal(0, 0.3)', 'flat']
    """

    topic = "learn"

    learnt: LearntPrior
    scores: Mapping[str, Score]
    observed_squared_error: float
    rules: tuple[Rule, ...]
    lower_is_better: bool
    comparisons: int
    experiments: int
    splits: int
    findings: tuple[Finding, ...]
    _prior_files: tuple[Path, ...]

    @property
    def prior(self) -> CorrelatedPrior:
        """The prior learnt from the whole archive."""
        return self.learnt.prior

    @property
    def inputs(self) -> tuple[Path, ...]:
        """The files that it was read from."""
        return self.learnt.inputs + self._prior_files

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader read as what."""
        return self.learnt.notes

    def _rows(self) -> list[dict[str, Any]]:
        rows = []
        for score in self.scores.values():
            accuracy = score._asdict()
            del accuracy["name"], accuracy["rules"]
            rows += [{"prior": score.name} | accuracy | rule._asdict() for rule in score.rules]
        return rows

    def _fields(self) -> dict[str, Any]:
        return self.learnt._fields() | {
            "findings": [finding._asdict() for finding in self.findings],
            "backtest": {
                "experiments": self.experiments,
                "comparisons": self.comparisons,
                "folds": FOLDS,
                "splits": self.splits,
                "lower_is_better": self.lower_is_better,
                "observed_squared_error": self.observed_squared_error,
                "priors": [
                    score._asdict() | {"rules": [shipping._asdict() for shipping in score.rules]}
                    for score in self.scores.values()
                ],
            },
        }
