"""`backtest`: what a prior would have been worth on a team's own history."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bettest.evidence.pairs import CountPairs, rows_of
from bettest.tasks.learn.fitting import FOLDS, deal
from bettest.tasks.learn.halves import (
    FEWEST_CONVERSIONS,
    MOST_NOISE,
    can_be_halved,
    first_with_control,
    halve,
)
from bettest.tasks.learn.history import History, read_history
from bettest.tasks.learn.learning import Learning, LearntPrior
from bettest.tasks.learn.scoring import Score, Trial
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.distribution import Numbers
from bettest.values.errors import BettestError, flag, seeded
from bettest.values.families import Normal
from bettest.values.findings import Finding
from bettest.values.priors import (
    DEFAULT_PRIOR,
    CorrelatedPrior,
    FlatPrior,
    Prior,
    as_prior,
    prior_files,
)
from bettest.values.progress import track
from bettest.values.rules import DEFAULT_RULE, ChanceRule, MeanRule, Rule, RuleLike, as_rule
from bettest.values.split import SplitLike

# The defaults of Eppo and of GrowthBook.
_PLATFORM_LIFTS = (Normal(0, 0.05), Normal(0, 0.3))
# A lift with no rates behind it has no flat prior: this one is as good as flat.
_VAGUE = CorrelatedPrior(lift=Normal(0, 10))
# A small archive is split many times, to average out the luck of one split.
_SPLIT_COMPARISONS, _MOST_SPLITS = 2500, 20


def backtest(
    archive: Any,
    prior: Any = None,
    *,
    rule: RuleLike = None,
    lower_is_better: bool = False,
    family: str | None = None,
    mu: float | None = None,
    control_rate: bool = False,
    split: SplitLike = None,
    random_seed: Any = 0,
    progressbar: bool = True,
    **columns: Any,
) -> "Backtest":
    """Compare the learnt prior with others on experiments that it was not learnt from.

    Each experiment's visitors are split at random. A prior estimates the lift and decides on one
    half, and the other half shows how right it was.

    Args:
        archive: What `learn_prior` takes.
        prior: A prior of your own, or its file, to compare too.
        rule: The rule that the winner's curse is shown for, ahead of the standard ones.
        lower_is_better: Whether a fall is the gain, as for churn.
        family, mu, control_rate, split, random_seed, progressbar, columns: As in `learn_prior`.
    """
    given = {} if prior is None else {"yours": as_prior(prior)}
    rules = list(dict.fromkeys([as_rule(rule), DEFAULT_RULE, ChanceRule(0.95), MeanRule()]))
    learning = Learning(family, mu, control_rate)
    rng = seeded(random_seed)
    history = read_history(archive, split, columns, rng)
    scored = _scored_rows(history)
    learner = learning.learner(history)
    learnt = learning.result(learner, rng, progressbar)

    flat = FlatPrior() if isinstance(history.pairs, CountPairs) else _VAGUE
    others: dict[str, Prior] = {**given, "default": DEFAULT_PRIOR}
    others |= {str(lift): CorrelatedPrior(lift=lift) for lift in _PLATFORM_LIFTS} | {"flat": flat}
    folds = deal(history.experiments, rng)
    fold_of_row = folds[history.experiment[scored]]
    trial = _trial(history, scored, rules, flag(lower_is_better, "lower_is_better"), rng)
    by_fold = []
    for fold in track(np.unique(fold_of_row).tolist(), "Backtesting", progressbar):
        trained = 1.0 * (folds != fold)
        held_out = learning.prior(history, learner.choose(trained, rng).fit.lift, trained)
        by_fold.append([trial.judge(p, fold_of_row == fold) for p in (held_out, *others.values())])
    back_in_order = fold_of_row.argsort(kind="stable").argsort()
    scores = [
        trial.score(name, np.concatenate(parts, axis=-1)[..., back_in_order])
        for name, *parts in zip(["learnt", *others], *by_fold, strict=True)
    ]
    return Backtest(
        learnt,
        {one.name: one._replace(log_score=one.log_score - scores[-1].log_score) for one in scores},
        trial.observed_errors.mean(),
        rules,
        flag(lower_is_better, "lower_is_better"),
        len(scored),
        len(np.unique(history.experiment[scored])),
        trial.rounds // 2,
        prior_files(prior),
    )


def _scored_rows(history: History) -> Numbers:
    if history.experiments < FOLDS:
        raise BettestError(
            f"A backtest needs at least {FOLDS} experiments, to hold some out, and this archive "
            f"has {history.experiments}. Learn the prior without one."
        )
    rows = can_be_halved(history.pairs).nonzero()[0]
    if not len(rows):
        raise BettestError(
            f"No comparison is large enough to backtest: {_size_needed(history)}. Learn the "
            "prior without a backtest."
        )
    return rows


def _size_needed(history: History) -> str:
    if isinstance(history.pairs, CountPairs):
        return f"half an arm must expect {FEWEST_CONVERSIONS} conversions"
    return f"half an arm's standard error must be within {words.stated(MOST_NOISE)} of the control"


def _trial(
    history: History, scored: Numbers, rules: list[Rule], lower: bool, rng: np.random.Generator
) -> Trial:
    pairs, experiment = rows_of(history.pairs, scored), history.experiment[scored]
    splits = min(math.ceil(_SPLIT_COMPARISONS / len(scored)), _MOST_SPLITS)
    offsets = np.arange(splits)[:, None] * len(scored)
    control = (first_with_control(pairs, experiment) + offsets).ravel()
    one, other = halve(rows_of(pairs, np.tile(np.arange(len(scored)), splits)), control, rng)
    # Each split makes two rounds, with the halves in either role.
    first, second = (type(pairs)(*np.hstack(both)) for both in ([one, other], [other, one]))
    return Trial(pairs, experiment, first, second, rules, lower)


@dataclass(frozen=True, repr=False, eq=False)
class Backtest(Result):
    topic = "learn"

    learnt: LearntPrior  # from the whole archive
    scores: dict[str, Score]  # by name, "learnt" first; log scores are above that of "flat"
    observed_squared_error: float
    rules: Sequence[Rule]
    lower_is_better: bool
    comparisons: int  # that were scored
    experiments: int
    splits: int
    _prior_files: tuple[Path, ...]

    @property
    def prior(self) -> CorrelatedPrior:
        """The prior learnt from the whole archive."""
        return self.learnt.prior

    @property
    def inputs(self) -> tuple[Path, ...]:
        return self.learnt.inputs + self._prior_files

    @property
    def findings(self) -> tuple[Finding, ...]:
        history = self.learnt.history
        if self.comparisons == history.comparisons:
            return self.learnt.findings
        message = (
            f"{history.comparisons - self.comparisons:,} of {history.comparisons:,} comparisons "
            f"were learnt from but not scored: {_size_needed(history)}."
        )
        return *self.learnt.findings, Finding("too_small_to_score", message)

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {"prior": one.name, **dict(zip(one._fields[1:-1], one[1:-1], strict=True))}
            | shipping._asdict()
            for one in self.scores.values()
            for shipping in one.rules
        ]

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
                    one._asdict() | {"rules": [shipping._asdict() for shipping in one.rules]}
                    for one in self.scores.values()
                ],
            },
        }
