"""`learn_prior`: the prior that a team's past experiments imply.

What `learn_prior` returns.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack, cast

import numpy as np

from bettest.decision.bets import Belief, Bet, BetTest, bet_test, prior_bets
from bettest.evidence.likelihood import likelihood_of
from bettest.evidence.pairs import CountPairs, rows_of
from bettest.inference import exact
from bettest.inference.joint import lift_given
from bettest.readers.archive import read_archive
from bettest.readers.options import ArchiveOptions, Source
from bettest.tasks.learn.fitting import (
    FAMILIES,
    FARTHEST_CENTRE,
    FEW_EXPERIMENTS,
    NARROW_SCALE,
    Learner,
    fit_control_rate,
    refuse_implausible,
)
from bettest.tasks.learn.history import History, history_of, lift_of_score, score_of_data
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.distribution import Array, Distribution, Mask
from bettest.values.errors import BettestError, RandomSeed, finite, flag, one_of, option, seeded
from bettest.values.findings import Finding, finding
from bettest.values.frozen import FrozenMapping
from bettest.values.metric import MetricLike
from bettest.values.priors import CorrelatedPrior, FamilyName, LiftFamily, Normal
from bettest.values.split import SplitLike

_MOST_PLOTTED = 3000


class Shrinkage(NamedTuple):
    """Comparisons' lifts before and after the prior."""

    observed: Array
    error: Array  # the standard error of log(1 + observed) if `of_rates`, or else of `observed`
    shrunk: Array
    of_rates: bool


@dataclass(frozen=True, repr=False, eq=False)
class LearntPrior(Result):
    """A prior that was learnt from an archive, and how well it is known.

    Attributes:
        prior: An ordinary prior, for `check`, `plan` and `analyze`.
        intervals: The 95% interval of each parameter of the lift that was fitted.
        held_out: Each family's held-out log likelihood, less the best; empty if not compared.
        findings: What to know before trusting it.

    Examples:
        >>> import bettest as bt
        >>> learnt = bt.learn_prior("examples/archive.csv", by="experiment")
        >>> lower, upper = learnt.intervals["sigma"]
        >>> learnt.experiments, lower < learnt.prior.lift.sigma < upper
        (200, True)
    """

    topic = "learn"

    prior: CorrelatedPrior
    intervals: Mapping[str, tuple[float, float]]
    held_out: Mapping[str, float]
    findings: tuple[Finding, ...]
    _history: History

    @property
    def experiments(self) -> int:
        """How many it was learnt from."""
        return self._history.experiments

    @property
    def comparisons(self) -> int:
        """How many it was learnt from."""
        return self._history.comparisons

    @property
    def inputs(self) -> tuple[Path, ...]:
        """The files that it was read from."""
        return self._history.files

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader read as what."""
        return self._history.notes

    @property
    def lift(self) -> Distribution:
        """The prior's lift, at the archive's median control rate if it has rates."""
        pairs = self._history.pairs
        if not isinstance(pairs, CountPairs):
            return lift_given(self.prior, None)
        rates = (pairs.control_conversions + 0.5) / (pairs.control_visitors + 1)
        return lift_given(self.prior, float(np.median(rates)))

    @property
    def bets(self) -> tuple[Bet, ...]:
        """What someone who holds the prior must be ready to bet on."""
        of_rates = isinstance(self._history.pairs, CountPairs)
        return prior_bets(self.lift, "conversion" if of_rates else "the metric")

    @property
    def bet_test(self) -> BetTest:
        """The Bet Test against the default belief."""
        return bet_test(self.lift, Belief(), self.prior)

    @property
    def shrinkage(self) -> Shrinkage:
        """Of every comparison, or of an even sample of a large archive."""
        rows = np.linspace(0, self.comparisons - 1, min(self.comparisons, _MOST_PLOTTED))
        pairs = rows_of(self._history.pairs, rows.round().astype(np.intp))
        score, variance = score_of_data(pairs)
        shrunk = exact.posterior(self.prior, pairs).lift.mean()
        of_rates = isinstance(pairs, CountPairs)
        return Shrinkage(lift_of_score(pairs, score), np.sqrt(variance), shrunk, of_rates)

    def _rows(self) -> list[dict[str, Any]]:
        rows = []
        for name, value in vars(self.prior.lift).items():
            lower, upper = self.intervals.get(name, (None, None))
            rows.append({"parameter": name, "estimate": value, "lower": lower, "upper": upper})
        return rows

    def _fields(self) -> dict[str, Any]:
        return {
            "prior": self.prior.to_dict(),
            "family": self.prior.lift.family,
            "experiments": self.experiments,
            "comparisons": self.comparisons,
            "parameters": {row.pop("parameter"): row for row in self._rows()},
            "held_out_log_likelihood": self.held_out,
            "bets": [bet._asdict() for bet in self.bets],
            "findings": [finding._asdict() for finding in self.findings],
        }


class LearnOptions(ArchiveOptions, total=False):
    """The keywords that `learn_prior` documents, and that `backtest` takes too."""

    metric: MetricLike | None
    family: FamilyName | None
    mu: float | None
    control_rate: bool
    split: SplitLike
    random_seed: RandomSeed
    progressbar: bool


def learn_prior(archive: Source, **options: Unpack[LearnOptions]) -> LearntPrior:
    """Fit the distribution of true lifts behind past experiments, net of their sampling noise.

    Args:
        archive: A dataframe or files, as `analyze_many` takes them.
        **options: Those below, and what `analyze_many` takes to read the table, such as `by`.

    Keyword Args:
        metric: A column, a condition or a `Metric`, which may be a ratio or have covariates.
        family: "student_t" or "normal". By default, the one that predicts held-out tests better.
        mu: Fixes the centre of the lifts, as `mu=0`.
        control_rate: Also learn a Beta prior for the control's rate, which is otherwise flat.
        split: The planned split, as "50/50" or "50/25/25". Experiments that miss it are left out.
        random_seed: Seeds the folds that choose the family; 0 by default.
        progressbar: Show one, if standard error is a terminal.

    Returns:
        The prior, with an interval for each of its parameters.

    Examples:
        >>> import bettest as bt
        >>> learnt = bt.learn_prior("examples/archive.csv", by="experiment")
        >>> round(learnt.prior.lift.sigma, 3)
        0.024
        >>> bt.analyze({"control": (200, 10_000), "new": (230, 10_000)}, learnt.prior).verdict
        'undecided'
    """
    return Learning(archive, options).result()


class Learning:
    """An archive, and what the user asked to be learnt from it."""

    def __init__(self, archive: Source, options: LearnOptions) -> None:
        reading: dict[str, Any] = dict(options)
        for name in options:
            one_of(name, "argument", LearnOptions.__annotations__)
        family, mu = reading.pop("family", None), reading.pop("mu", None)
        if family is not None:
            family = cast(FamilyName, one_of(family, "family", FAMILIES))
        if mu is not None and abs(mu := finite(mu, "mu")) >= FARTHEST_CENTRE:
            raise BettestError(
                f"mu must lie between {-FARTHEST_CENTRE} and {FARTHEST_CENTRE}, not {mu:g}: "
                "1% is 0.01."
            )
        self.control_rate = flag(reading.pop("control_rate", False), "control_rate")
        self.progressbar = flag(reading.pop("progressbar", True), "progressbar")
        self.rng = seeded(reading.pop("random_seed", 0))
        split = reading.pop("split", None)

        table = read_archive(archive, **reading)
        self.history = history_of(table, likelihood_of(table.archive), split).sampled(self.rng)
        if self.control_rate and not isinstance(self.history.pairs, CountPairs):
            raise BettestError(
                "This archive has no counts of conversions to learn a control rate from: drop "
                f"{option('control_rate')}."
            )
        self._learner = Learner(self.history, family, mu)

    def prior_from(self, used: Mask) -> CorrelatedPrior:
        """The prior that these experiments alone give."""
        return self._with_control_rate(self._learner.choose(used, self.rng).fit.lift, used)

    def result(self) -> LearntPrior:
        """The prior that every experiment gives, with its intervals and findings."""
        history = self.history
        everything = np.ones(history.experiments, dtype=bool)
        fit, shows_spread, held_out = self._learner.choose(everything, self.rng, self.progressbar)
        refuse_implausible(fit.lift, history.kind)
        intervals = fit.intervals()
        if not shows_spread:
            intervals["sigma"] = 0.0, intervals["sigma"][1]
        lift = _widened(fit.lift, history.experiments, shows_spread)
        findings = _findings(lift, history.experiments, shows_spread, intervals)
        # Digits past these are noise, and would clutter the prior's file.
        rounded = {name: float(f"{getattr(lift, name):.5g}") for name in intervals}
        lift = type(lift)(**vars(lift) | rounded)
        return LearntPrior(
            self._with_control_rate(lift, everything),
            FrozenMapping(intervals),
            FrozenMapping(held_out),
            (*findings, *history.findings),
            history,
        )

    def _with_control_rate(self, lift: LiftFamily, used: Mask) -> CorrelatedPrior:
        if not self.control_rate:
            return CorrelatedPrior(lift=lift)
        first_comparisons = self.history.experiment.searchsorted(used.nonzero()[0])
        controls = rows_of(self.history.pairs, first_comparisons)
        return CorrelatedPrior(fit_control_rate(controls[0], controls[1]), lift)


def _widened(lift: LiftFamily, experiments: int, shows_spread: bool) -> LiftFamily:
    """Wider where the best fit would be too sure for later data to move."""
    sigma = lift.sigma
    if experiments < FEW_EXPERIMENTS:
        # As if one more experiment had changed nothing: a few lucky wins are no law.
        sigma = math.hypot(sigma, lift.mu / math.sqrt(experiments))
    if isinstance(lift, Normal) and not shows_spread:
        sigma = max(sigma, NARROW_SCALE)
    return replace(lift, sigma=sigma)


def _findings(
    lift: LiftFamily,
    experiments: int,
    shows_spread: bool,
    intervals: dict[str, tuple[float, float]],
) -> list[Finding]:
    names = ["few_experiments"] if experiments < FEW_EXPERIMENTS else []
    normal = isinstance(lift, Normal)
    if not shows_spread:
        names.append("no_spread.normal" if normal else "no_spread")
    elif normal and lift.sigma < NARROW_SCALE:
        names.append("narrow_spread.normal")
    elif not normal and "nu" not in intervals:
        names.append("narrow_spread")
    lower, upper = map(words.percent, intervals["sigma"])
    details = {
        "count": words.counted(experiments, "experiment"),
        "enough": FEW_EXPERIMENTS,
        "lower": lower,
        "upper": upper,
        "least": words.stated(NARROW_SCALE),
    }
    return [finding(name, **details) for name in names]
