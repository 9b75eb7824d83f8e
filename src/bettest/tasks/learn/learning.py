"""`learn_prior`: the prior that a team's past experiments imply."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bettest.evidence.pairs import CountPairs, rows_of
from bettest.inference import exact
from bettest.tasks.check.prior_check import PriorCheck, check, check_without_rates
from bettest.tasks.learn.fitting import (
    FAMILIES,
    FEW_EXPERIMENTS,
    NARROW_SCALE,
    Learner,
    fit_control_rate,
)
from bettest.tasks.learn.halves import first_with_control, log_lift
from bettest.tasks.learn.history import History, read_history
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.distribution import Array
from bettest.values.errors import BettestError, finite, flag, one_of, option, seeded
from bettest.values.families import LiftFamily, Normal
from bettest.values.findings import Finding
from bettest.values.priors import CorrelatedPrior
from bettest.values.split import SplitLike

_MOST_PLOTTED = 3000
_FARTHEST_CENTRE, _WIDEST_SCALE = 0.9, 5.0


def learn_prior(
    archive: Any,
    *,
    family: str | None = None,
    mu: float | None = None,
    control_rate: bool = False,
    split: SplitLike = None,
    random_seed: Any = 0,
    progressbar: bool = True,
    **columns: Any,
) -> "LearntPrior":
    """Fit the distribution of true lifts behind past experiments, net of their sampling noise.

    Args:
        archive: A dataframe or files, as `analyze_many` takes them.
        family: "student_t" or "normal". By default, the one that predicts held-out tests better.
        mu: Fixes the centre of the lifts, as `mu=0`.
        control_rate: Also learn a Beta prior for the control's rate, which is otherwise flat.
        split: The planned split, as "50/50". Comparisons that do not match it are left out.
        random_seed: Seeds the folds and the resampling.
        progressbar: Show one, if standard error is a terminal.
        columns: What `analyze_many` takes to read the table, such as `by="experiment"`.
    """
    learning = Learning(family, mu, control_rate)
    rng = seeded(random_seed)
    learner = learning.learner(read_history(archive, split, columns, rng))
    return learning.result(learner, rng, progressbar)


class Learning:
    """What the user asked to be learnt."""

    def __init__(self, family: str | None, mu: float | None, control_rate: bool) -> None:
        self.family = None if family is None else one_of(family, "family", FAMILIES)
        self.mu = None if mu is None else finite(mu, "mu")
        if self.mu is not None and abs(self.mu) >= _FARTHEST_CENTRE:
            raise BettestError(f"mu must lie between -0.9 and 0.9, not {self.mu:g}: 1% is 0.01.")
        self.control_rate = flag(control_rate, "control_rate")

    def learner(self, history: History) -> Learner:
        if self.control_rate and not isinstance(history.pairs, CountPairs):
            raise BettestError(
                "This archive has no counts of conversions to learn a control rate from: drop "
                f"{option('control_rate')}."
            )
        return Learner(history, self.family, self.mu)

    def prior(self, history: History, lift: LiftFamily, weights: Array) -> CorrelatedPrior:
        """With the control rate, if it was asked for, of the experiments that have weight."""
        if not self.control_rate:
            return CorrelatedPrior(lift=lift)
        controls = np.unique(first_with_control(history.pairs, history.experiment))
        pairs = rows_of(history.pairs, controls[weights[history.experiment[controls]] > 0])
        return CorrelatedPrior(fit_control_rate(pairs[0], pairs[1]), lift)

    def result(
        self, learner: Learner, rng: np.random.Generator, progressbar: bool
    ) -> "LearntPrior":
        history = learner.history
        everything = np.ones(history.experiments)
        fit, shows_spread, held_out = learner.choose(everything, rng)
        if abs(fit.lift.mu) >= _FARTHEST_CENTRE or fit.lift.sigma > _WIDEST_SCALE:
            raise BettestError(
                f"These lifts would centre on {words.lift(fit.lift.mu)} with a scale of "
                f"{words.percent(fit.lift.sigma)}, which makes no usable prior. Check the "
                "columns: a lift of 2.5% is written 0.025 or 2.5%, and controls need conversions. "
                "One extreme lift can also do this to a Normal: try the Student-t family."
            )
        intervals = fit.intervals(rng, progressbar)
        if not shows_spread:
            intervals["sigma"] = 0.0, intervals["sigma"][1]
        lift = _guarded(fit.lift, history, shows_spread)
        doubts = _doubts(history, lift, shows_spread, intervals)
        # Digits past these are noise, and would clutter the prior's file.
        rounded = {name: float(f"{getattr(lift, name):.5g}") for name in intervals}
        prior = self.prior(history, type(lift)(**vars(lift) | rounded), everything)
        return LearntPrior(prior, intervals, held_out, (*doubts, *history.findings), history)


def _guarded(lift: LiftFamily, history: History, shows_spread: bool) -> LiftFamily:
    """Widened where the best fit would be too sure for later data to move."""
    sigma = lift.sigma
    if history.experiments < FEW_EXPERIMENTS:
        # As if one more experiment had changed nothing: a few lucky wins are no law.
        sigma = math.hypot(sigma, lift.mu / math.sqrt(history.experiments))
    if isinstance(lift, Normal) and not shows_spread:
        sigma = max(sigma, NARROW_SCALE)
    return replace(lift, sigma=sigma)


def _doubts(
    history: History,
    lift: LiftFamily,
    shows_spread: bool,
    intervals: dict[str, tuple[float, float]],
) -> list[Finding]:
    doubts = []
    lower, upper = map(words.percent, intervals["sigma"])
    if history.experiments < FEW_EXPERIMENTS:
        count = (
            "one experiment" if history.experiments == 1 else f"{history.experiments} experiments"
        )
        message = (
            f"Little is known from only {count}: the scale of true lifts may be anywhere from "
            f"{lower} to {upper}. The scale leans on the default prior's, and is widened so that "
            f"no change stays plausible. Learn again when you have {FEW_EXPERIMENTS} or more."
        )
        doubts.append(Finding("few_experiments", message))
    if not shows_spread:
        message = (
            "Sampling noise explains all the differences between these lifts, as it would in A/A "
            f"tests, so all that is known of their true scale is that it is below about {upper}. "
        ) + (
            f"A Normal's scale is held at {words.stated(NARROW_SCALE)} or more, so that a real "
            "effect can move it. The Student-t family does that better."
            if isinstance(lift, Normal)
            else "The prior keeps heavy tails, so that a clear effect can overrule it."
        )
        doubts.append(Finding("no_spread", message))
    elif isinstance(lift, Normal) and lift.sigma < NARROW_SCALE:
        message = "So narrow a Normal will resist any real effect: prefer the Student-t family."
        doubts.append(Finding("narrow_spread", message))
    elif not isinstance(lift, Normal) and "nu" not in intervals:
        message = (
            "These lifts are all tiny, and show no heavy tails. The prior keeps them anyway, so "
            "that a clear effect can overrule it."
        )
        doubts.append(Finding("narrow_spread", message))
    return doubts


class Shrinkage(NamedTuple):
    """Comparisons before and after the prior. All but the error are lifts."""

    observed: Array
    log_error: Array  # the standard error of log(1 + observed)
    shrunk: Array


@dataclass(frozen=True, repr=False, eq=False)
class LearntPrior(Result):
    topic = "learn"

    prior: CorrelatedPrior
    intervals: dict[str, tuple[float, float]]  # 95%, of the lift's parameters that were fitted
    held_out: dict[str, float]  # log likelihood by family, less the best; empty if not compared
    findings: tuple[Finding, ...]
    history: History

    @property
    def experiments(self) -> int:
        return self.history.experiments

    @property
    def comparisons(self) -> int:
        return self.history.comparisons

    @property
    def inputs(self) -> tuple[Path, ...]:
        return self.history.files

    @cached_property
    def check(self) -> PriorCheck:
        """The prior as bets, at the archive's median control rate if it has rates."""
        pairs = self.history.pairs
        if not isinstance(pairs, CountPairs):
            return check_without_rates(self.prior)
        rates = (pairs.control_conversions + 0.5) / (pairs.control_visitors + 1)
        return check(self.prior, baseline=np.median(rates))

    @cached_property
    def shrinkage(self) -> Shrinkage:
        """Of every comparison, or of an even sample of a large archive."""
        rows = np.linspace(0, self.comparisons - 1, min(self.comparisons, _MOST_PLOTTED))
        pairs = rows_of(self.history.pairs, rows.round().astype(np.intp))
        observed, variance = log_lift(pairs)
        shrunk = exact.posterior(self.prior, pairs).lift.mean()
        return Shrinkage(np.expm1(observed), np.sqrt(variance), shrunk)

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
            "bets": [bet._asdict() for bet in self.check.bets],
            "findings": [finding._asdict() for finding in self.findings],
            "notes": self.history.notes,
        }
