"""`backtest`: what a prior would have been worth on a team's own history."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from bettest.evidence.pairs import CountPairs
from bettest.readers.options import Source
from bettest.tasks.learn.fitting import FOLDS, random_folds
from bettest.tasks.learn.history import History, share_of
from bettest.tasks.learn.learning import Learning, LearnOptions
from bettest.tasks.learn.learnt import LearntPrior
from bettest.tasks.learn.scoring import Score, SplitHalfTrial
from bettest.tasks.learn.split_half import FEWEST_CONVERSIONS, MOST_NOISE, can_be_halved
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.distribution import Mask
from bettest.values.errors import BettestError, flag
from bettest.values.families import Normal
from bettest.values.findings import Finding, finding
from bettest.values.frozen import FrozenMapping
from bettest.values.priors import (
    DEFAULT_PRIOR,
    CorrelatedPrior,
    FlatPrior,
    Prior,
    PriorLike,
    as_prior,
    prior_files,
)
from bettest.values.progress import track
from bettest.values.rules import DEFAULT_RULE, ChanceRule, MeanRule, Rule, RuleLike, as_rule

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
