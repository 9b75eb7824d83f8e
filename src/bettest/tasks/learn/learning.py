"""`learn_prior`: the prior that a team's past experiments imply."""

import math
from dataclasses import replace
from typing import Any, Unpack, cast

import numpy as np

from bettest.evidence.likelihood import likelihood_of
from bettest.evidence.pairs import CountPairs, rows_of
from bettest.readers.archive import read_archive
from bettest.readers.options import ArchiveOptions, Source
from bettest.tasks.learn.fitting import (
    FAMILIES,
    FEW_EXPERIMENTS,
    NARROW_SCALE,
    Learner,
    fit_control_rate,
)
from bettest.tasks.learn.history import history_of
from bettest.tasks.learn.learnt import LearntPrior
from bettest.tasks.learn.model import FARTHEST_CENTRE, refuse_implausible
from bettest.values import words
from bettest.values.distribution import Mask
from bettest.values.errors import BettestError, RandomSeed, finite, flag, one_of, option, seeded
from bettest.values.families import FamilyName, LiftFamily, Normal
from bettest.values.findings import Finding, finding
from bettest.values.frozen import FrozenMapping
from bettest.values.metric import MetricLike
from bettest.values.priors import CorrelatedPrior
from bettest.values.split import SplitLike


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
