"""`backtest`: how well priors estimate and decide on half of each past test, by its other half."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
from scipy import special

from bettest.decision.archives import groups_of
from bettest.decision.case import Case, solve
from bettest.decision.criterion import Criterion
from bettest.decision.review import decide
from bettest.decision.verdicts import SHIP
from bettest.evidence.pairs import Pairs, rows_of
from bettest.inference import exact
from bettest.readers.options import Source
from bettest.tasks.learn.learning import FOLDS, Learner, LearnOptions, LearntPrior
from bettest.tasks.learn.sampling import sampling_of
from bettest.tasks.learn.selection import Comparisons, share_of
from bettest.tasks.result import Result
from bettest.values.distribution import Array, Distribution, Index, Mask
from bettest.values.errors import BettestError, flag
from bettest.values.findings import Check, Finding, findings_of
from bettest.values.frozen import FrozenMapping
from bettest.values.priors import (
    DEFAULT_PRIOR,
    CorrelatedPrior,
    Normal,
    Prior,
    PriorLike,
    as_prior,
    prior_files,
)
from bettest.values.progress import track
from bettest.values.rules import DEFAULT_RULE, ChanceRule, MeanRule, Rule, RuleLike, as_rule

# The defaults of Eppo and of GrowthBook.
_PLATFORM_LIFTS = (Normal(0, 0.05), Normal(0, 0.3))
# A small archive is split many times, to average out the luck of one split.
_SPLIT_COMPARISONS, _MOST_SPLITS = 2500, 20
# The joint posterior of several treatments costs some thirty pairs, but pairs ship other arms.
# So such experiments are decided on only as many of the splits as make up this number, or on one.
_JOINTLY_DECIDED = 100
# Gauss-Hermite quadrature, to average a smooth function over a posterior by its quantiles.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)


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
    priors: dict[str, Prior] = {} if prior is None else {"yours": as_prior(prior)}
    rules = tuple(dict.fromkeys([as_rule(rule), DEFAULT_RULE, ChanceRule(0.95), MeanRule()]))
    lower_is_better = flag(lower_is_better, "lower_is_better")
    learner = Learner(archive, options)
    selected, metric = learner.selected, learner.screening.table.archive.metric
    lower_is_better |= learner.lower_is_better or (metric is not None and metric.lower_is_better)
    criteria = [Criterion(DEFAULT_PRIOR, each, lower_is_better) for each in rules]
    scored = _large_enough(selected)
    learnt = learner.learnt_prior()

    folds = learner.random_folds(np.ones(len(selected), dtype=bool))
    halves = _Halves(selected[scored], criteria, learner.rng)
    priors["default"] = DEFAULT_PRIOR
    priors |= {str(lift): CorrelatedPrior(lift=lift) for lift in _PLATFORM_LIFTS}
    priors["flat"] = halves.sampling.flat_prior
    outcomes: dict[str, list[_Outcomes]] = {name: [] for name in ("learnt", *priors)}
    for fold in track(np.unique(folds[scored]).tolist(), "Backtesting", learner.progressbar):
        priors["learnt"] = learner.prior_from(folds != fold)
        for name, each in priors.items():
            outcomes[name].append(halves.outcomes(each, folds[scored] == fold))
    scores = [halves.score(name, by_fold) for name, by_fold in outcomes.items()]
    flat = scores[-1].log_score
    return Backtest(
        learnt=learnt,
        scores=FrozenMapping({s.name: s._replace(log_score=s.log_score - flat) for s in scores}),
        observed_squared_error=float(halves.sampling.estimate(halves.seen)[1].mean()),
        rules=rules,
        lower_is_better=lower_is_better,
        comparisons=len(halves.whole),
        experiments=halves.whole.experiments,
        splits=halves.splits,
        _needed_to_halve=halves.sampling.needed_to_halve,
        notes=learnt.notes,
        inputs=learnt.inputs + prior_files(prior),
    )


def _large_enough(selected: Comparisons) -> Mask:
    if selected.experiments < FOLDS:
        raise BettestError(
            f"A backtest needs at least {FOLDS} experiments, to hold some out, and this archive "
            f"has {selected.experiments}. Learn the prior without one."
        )
    sampling = sampling_of(selected.pairs)
    large = sampling.can_be_halved(selected.pairs)
    if not large.any():
        raise BettestError(
            f"No comparison is large enough to backtest: {sampling.needed_to_halve}. Learn the "
            "prior without a backtest."
        )
    return large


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


class _Outcomes(NamedTuple):
    """What one prior made of some halves, which are the last axis."""

    rows: Index  # their places among all halves
    squared_error: Array
    covered: Mask
    log_score: Array
    claimed: Array  # the estimate that it was decided on
    shipped: Array  # by rule: the number of halves that it stands for if it ships, and else zero


class _Halves:
    """Comparisons split in half, a few times over, to be decided by the rules of `criteria`.

    Each split makes two rounds, with its halves in either role: `seen` by a prior, or `held_out`.
    The arrays hold one round after another.
    """

    def __init__(
        self, whole: Comparisons, criteria: Sequence[Criterion], rng: np.random.Generator
    ) -> None:
        pairs, experiment = whole.pairs, whole.experiment
        self.whole, self.criteria, self.sampling = whole, criteria, sampling_of(pairs)
        self.splits = min(math.ceil(_SPLIT_COMPARISONS / len(whole)), _MOST_SPLITS)
        self.rounds = 2 * self.splits
        splits = [self.sampling.halves(pairs, experiment, rng) for _ in range(self.splits)]
        one, other = zip(*splits, strict=True)
        self.seen = type(pairs)(*np.hstack(one + other))
        self.held_out = type(pairs)(*np.hstack(other + one))

        rounds = np.arange(self.rounds)[:, None]
        self._half_experiment = (experiment + rounds * whole.experiments).ravel()
        joint = np.bincount(experiment) > 1
        joint_splits = min(math.ceil(_JOINTLY_DECIDED / max(joint.sum(), 1)), self.splits)
        decided_on = np.where(joint[experiment], joint_splits, self.splits)
        # A half that is decided stands for those like it that are not.
        self._weight = ((rounds % self.splits < decided_on) * self.splits / decided_on).ravel()

    def outcomes(self, prior: Prior, chosen: Mask) -> _Outcomes:
        """Estimate and decide under `prior` on every half of the `chosen` comparisons."""
        rows = np.tile(chosen, self.rounds).nonzero()[0]
        seen, held_out = (exact.batches(rows_of(half, rows)) for half in (self.seen, self.held_out))
        accuracy = [self._accuracy(prior, *both) for both in zip(seen, held_out, strict=True)]
        squared_error, covered, log_evidence = map(np.hstack, zip(*accuracy, strict=True))
        # P(held-out half | seen half) = P(both) / P(seen half)
        wholes = exact.batches(self.whole[chosen].pairs)
        both = np.hstack([exact.posterior(prior, batch).log_evidence for batch in wholes])
        log_score = np.tile(both, self.rounds) - log_evidence
        return _Outcomes(rows, squared_error, covered, log_score, *self._decide(prior, rows))

    def _accuracy(self, prior: Prior, seen: Pairs, held_out: Pairs) -> tuple[Array, Mask, Array]:
        """Each comparison is taken on its own, so that this judges the stated prior alone."""
        posterior, link = exact.posterior(prior, seen), self.sampling.link
        observed, noise = self.sampling.estimate(held_out)
        squared_error = (link(_point_estimate(posterior.lift)) - observed) ** 2 - noise
        possible = link(posterior.lift.quantile(special.ndtr(_NODES)[:, None]))
        below = special.ndtr((observed - possible) / np.sqrt(noise))
        rank = np.average(below, axis=0, weights=_WEIGHTS)
        return squared_error, np.abs(rank - 0.5) < 0.95 / 2, posterior.log_evidence

    def _decide(self, prior: Prior, rows: Index) -> tuple[Array, Array]:
        """Decide as an analysis does, with one posterior serving every rule."""
        criteria = [replace(criterion, prior=prior) for criterion in self.criteria]
        claimed, shipped = np.zeros(len(rows)), np.zeros((len(criteria), len(rows)))
        decided = self._weight[rows].nonzero()[0]
        experiment = np.unique(self._half_experiment[rows[decided]], return_inverse=True)[1]
        likelihood = self.sampling.likelihood(rows_of(self.seen, rows[decided]), experiment)
        for group in groups_of(likelihood):
            places, lifts = decided[group.comparisons], solve(criteria[0], group.pairs)
            claimed[places.ravel()] = _point_estimate(lifts)
            for criterion, ships in zip(criteria, shipped, strict=True):
                found = decide(Case(criterion, group.pairs, group, [lifts]))
                candidates = places[np.arange(len(places)), found.result.candidate]
                ships[candidates] = found.verdict == SHIP
        return claimed, shipped * self._weight[rows]

    def score(self, name: str, by_fold: Sequence[_Outcomes]) -> Score:
        """Sum up one prior's outcomes on every half."""
        outcomes = _Outcomes(*map(np.hstack, zip(*by_fold, strict=True)))
        seen, noise = self.sampling.estimate(rows_of(self.seen, outcomes.rows))
        held_out, held_out_noise = self.sampling.estimate(rows_of(self.held_out, outcomes.rows))
        # A control variate: how far the halves fell apart beyond expectation, which averages zero.
        luck = (seen - held_out) ** 2 - noise - held_out_noise
        errors = outcomes.squared_error - luck * (outcomes.squared_error @ luck) / (luck @ luck)
        # The squared error of an observed lift is its sampling variance.
        experiment = self._half_experiment[outcomes.rows] % self.whole.experiments
        own, observed = np.bincount(experiment, errors), np.bincount(experiment, noise)
        ratio = own.sum() / observed.sum()
        return Score(
            name,
            # Taking off the noise can leave less than nothing, by chance.
            max(float(errors.mean()), 0.0),
            max(float(ratio), 0.0),
            float(np.linalg.norm(own - ratio * observed) / observed.sum()),
            float(outcomes.covered.mean()),
            float(outcomes.log_score.mean()),
            self._shipping(outcomes),
        )

    def _shipping(self, outcomes: _Outcomes) -> tuple[Shipping, ...]:
        held_out = self.sampling.unbiased_lift(rows_of(self.held_out, outcomes.rows))
        lifts, by_rule = np.array([outcomes.claimed, held_out]), []
        for criterion, shipped in zip(self.criteria, outcomes.shipped, strict=True):
            count = float(shipped.sum())
            claimed, delivered = (criterion.gain_sign * lifts @ shipped).tolist()
            means = claimed / (count or math.nan), delivered / (count or math.nan)
            rule = str(criterion.rule)
            by_rule.append(Shipping(rule, count / self.rounds, *means, delivered / self.rounds))
        return tuple(by_rule)


def _point_estimate(lift: Distribution) -> Array:
    """The mean. A flat prior has none when the control has no conversions: the median stands in."""
    mean: Array = lift.mean()
    return mean if np.isfinite(mean).all() else np.where(np.isfinite(mean), mean, lift.median())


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
        notes: What the reader read as what.
        inputs: The files that it was read from.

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
    _needed_to_halve: str
    notes: tuple[str, ...] = ()
    inputs: tuple[Path, ...] = ()

    @property
    def prior(self) -> CorrelatedPrior:
        """The prior learnt from the whole archive."""
        return self.learnt.prior

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What to know before trusting it."""
        return self.learnt.findings + findings_of(self, CHECKS)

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


def _too_small_to_score(result: Backtest) -> dict[str, str] | None:
    unscored = result.learnt.comparisons - result.comparisons
    share = share_of(unscored, result.learnt.comparisons)
    return {"share": share, "needed": result._needed_to_halve} if unscored else None


CHECKS = (
    Check(
        "too_small_to_score",
        "comparisons are too small to be split in half for a backtest",
        _too_small_to_score,
        "{share} were learnt from but not scored: {needed}.",
    ),
)
