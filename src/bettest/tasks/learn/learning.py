"""`learn_prior`: the prior that a team's past experiments imply."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack, get_args

import numpy as np

from bettest.decision.bets import Belief, Bet, BetTest, bet_test, prior_bets
from bettest.evidence.pairs import CountPairs, Pairs, rows_of
from bettest.inference import exact
from bettest.inference.joint import lift_given
from bettest.inference.likelihood_tables import LikelihoodTables
from bettest.readers.options import ArchiveOptions, Source
from bettest.tasks.learn import fitting
from bettest.tasks.learn.fitting import FARTHEST_CENTRE, Model
from bettest.tasks.learn.recorded import read_recorded
from bettest.tasks.learn.sampling import sampling_of
from bettest.tasks.learn.selection import Screening
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.distribution import Array, Distribution, Index, Mask
from bettest.values.errors import BettestError, RandomSeed, finite, flag, one_of, option, seeded
from bettest.values.findings import Check, Finding, findings_of
from bettest.values.frozen import FrozenMapping
from bettest.values.metric import MetricLike
from bettest.values.priors import CorrelatedPrior, FamilyName, LiftFamily, Normal, StudentT
from bettest.values.progress import track
from bettest.values.split import SplitLike

FOLDS = 5
FEW_EXPERIMENTS = 20  # too few to choose a family, or to trust the centre
_FAMILIES: tuple[FamilyName, ...] = get_args(FamilyName)
_NARROW_SCALE = 0.01  # under this, thin tails would rule out an ordinary real effect
_THIN_TAILS = 5.0  # nu
_HALF_DEFAULT_SCALE = 0.025  # puts the peak of the penalty at the default prior's scale
_MOST_PLOTTED = 3000


class LearnOptions(ArchiveOptions, total=False):
    """The keywords that `learn_prior` documents, and that `backtest` takes too."""

    metric: MetricLike | None
    family: FamilyName | None
    mu: float | None
    control_rate: bool
    split: SplitLike
    random_seed: RandomSeed
    progressbar: bool


def learn_prior(archive: Source, **options: Unpack[LearnOptions]) -> "LearntPrior":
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
    return Learner(archive, options).learnt_prior()


class Learner:
    """Reads an archive once, and learns from all of it or from some of its experiments."""

    def __init__(self, archive: Source, options: LearnOptions) -> None:
        reading: dict[str, Any] = dict(options)
        for name in options:
            one_of(name, "argument", LearnOptions.__annotations__)
        family, mu = reading.pop("family", None), reading.pop("mu", None)
        if family is not None:
            one_of(family, "family", _FAMILIES)
        if mu is not None and abs(mu := finite(mu, "mu")) >= FARTHEST_CENTRE:
            raise BettestError(
                f"mu must lie between {-FARTHEST_CENTRE} and {FARTHEST_CENTRE}, not {mu:g}: "
                "1% is 0.01."
            )
        self.control_rate = flag(reading.pop("control_rate", False), "control_rate")
        self.progressbar = flag(reading.pop("progressbar", True), "progressbar")
        self.rng = seeded(reading.pop("random_seed", 0))
        split = reading.pop("split", None)

        table, self.lower_is_better, _ = read_recorded(archive, **reading)
        self.screening = Screening(table, split, self.rng)
        self.selected = self.screening.selected
        pairs = self.selected.pairs
        if self.control_rate and not isinstance(pairs, CountPairs):
            raise BettestError(
                "This archive has no counts of conversions to learn a control rate from: drop "
                f"{option('control_rate')}."
            )
        tables, start = LikelihoodTables(pairs), fitting.starting_point(pairs, mu)
        fixed = () if mu is None else (fitting.CENTRE,)
        families = _FAMILIES if family is None else [family]
        self._models = [Model(tables, _log_penalty, start, name, fixed) for name in families]

    def learnt_prior(self) -> "LearntPrior":
        """The prior that every experiment gives, with its intervals."""
        selected, table = self.selected, self.screening.table
        everything = np.ones(len(selected), dtype=bool)
        model, shows_spread, held_out = self._choose(everything, self.progressbar)
        fitting.refuse_implausible(model.lift, table.archive.kind)
        intervals = model.intervals(selected.experiment)
        if not shows_spread:
            intervals["sigma"] = 0.0, intervals["sigma"][1]
        lift = _widened(model.lift, selected.experiments, shows_spread)
        # Digits past these are noise, and would clutter the prior's file.
        rounded = {name: float(f"{getattr(lift, name):.5g}") for name in intervals}
        return LearntPrior(
            prior=self._with_control_rate(type(lift)(**vars(lift) | rounded), everything),
            intervals=FrozenMapping(intervals),
            held_out=FrozenMapping(held_out),
            experiments=selected.experiments,
            comparisons=len(selected),
            _pairs=selected.pairs,
            _screening_findings=self.screening.findings,
            notes=self.screening.notes,
            inputs=table.files,
        )

    def prior_from(self, used: Mask) -> CorrelatedPrior:
        """The prior that these comparisons alone give."""
        return self._with_control_rate(self._choose(used, progressbar=False)[0].lift, used)

    def random_folds(self, used: Mask) -> Index:
        """The cross-validation fold of each of the `used` comparisons, by whole experiments."""
        chosen = self.selected[used]
        return (self.rng.permutation(chosen.experiments) % FOLDS)[chosen.experiment]

    def _choose(self, used: Mask, progressbar: bool) -> tuple[Model, bool, dict[str, float]]:
        """The best family's fit, whether it shows any spread, and the families' held-out scores.

        Without evidence on the tails they stay heavy, so that later data can overrule them.
        """
        first = self._models[0].fitted(used)
        shows_spread, lift = first.shows_spread(used), first.lift
        # Tails seen among tiny lifts say nothing of real effects, which thin ones would rule out.
        narrow = lift.sigma < _NARROW_SCALE
        if not shows_spread or (narrow and isinstance(lift, StudentT) and lift.nu > _THIN_TAILS):
            return first.with_default_tails().fitted(used), shows_spread, {}
        if narrow or len(self._models) == 1 or self.selected[used].experiments < FEW_EXPERIMENTS:
            return first, True, {}

        fits = first, self._models[1].fitted(used)
        folds, scores = self.random_folds(used), np.zeros(len(fits))
        for fold in track(range(FOLDS), "Choosing the family", progressbar):
            training = used.copy()
            training[used] = folds != fold
            scores += [fit.fitted(training).log_evidence()[used & ~training].sum() for fit in fits]
        held_out = dict(zip(map(str, _FAMILIES), (scores - scores.max()).tolist(), strict=True))
        return fits[scores.argmax()], True, held_out

    def _with_control_rate(self, lift: LiftFamily, used: Mask) -> CorrelatedPrior:
        if not self.control_rate:
            return CorrelatedPrior(lift=lift)
        chosen = self.selected[used]
        one_an_experiment = np.unique(chosen.experiment, return_index=True)[1]
        conversions, visitors, _, _ = rows_of(chosen.pairs, one_an_experiment)
        return CorrelatedPrior(fitting.fit_control_rate(conversions, visitors), lift)


def _log_penalty(mu: Array, log_sigma: Array, log_tails: Array) -> Array:
    """A pull towards the default prior that is worth two or three experiments.

    It vanishes as sigma squared, so the estimate never reaches zero.
    """
    sigma = np.exp(log_sigma)
    scale = 2 * log_sigma - 3 * np.log1p(sigma / _HALF_DEFAULT_SCALE)
    tails = -((log_tails - fitting.DEFAULT_TAILS) ** 2) / 2
    pull: Array = scale - np.log1p((mu / sigma) ** 2) + tails
    return pull


def _widened(lift: LiftFamily, experiments: int, shows_spread: bool) -> LiftFamily:
    """Wider where the best fit would be too sure for later data to move."""
    sigma = lift.sigma
    if experiments < FEW_EXPERIMENTS:
        # As if one more experiment had changed nothing: a few lucky wins are no law.
        sigma = math.hypot(sigma, lift.mu / math.sqrt(experiments))
    if isinstance(lift, Normal) and not shows_spread:
        sigma = max(sigma, _NARROW_SCALE)
    return replace(lift, sigma=sigma)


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
        experiments: How many it was learnt from.
        comparisons: How many those have.
        notes: What the reader read as what.
        inputs: The files that it was read from.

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
    experiments: int
    comparisons: int
    _pairs: Pairs
    _screening_findings: tuple[Finding, ...]
    notes: tuple[str, ...] = ()
    inputs: tuple[Path, ...] = ()

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What to know before trusting it."""
        return findings_of(self, CHECKS) + self._screening_findings

    @property
    def lift(self) -> Distribution:
        """The prior's lift, at the archive's median control rate if it has rates."""
        pairs = self._pairs
        if not isinstance(pairs, CountPairs):
            return lift_given(self.prior, None)
        rates = (pairs.control_conversions + 0.5) / (pairs.control_visitors + 1)
        return lift_given(self.prior, float(np.median(rates)))

    @property
    def bets(self) -> tuple[Bet, ...]:
        """What someone who holds the prior must be ready to bet on."""
        return prior_bets(self.lift, sampling_of(self._pairs).outcome)

    @property
    def bet_test(self) -> BetTest:
        """The Bet Test against the default belief."""
        return bet_test(self.lift, Belief(), self.prior)

    @property
    def shrinkage(self) -> Shrinkage:
        """Of every comparison, or of an even sample of a large archive."""
        rows = np.linspace(0, self.comparisons - 1, min(self.comparisons, _MOST_PLOTTED))
        pairs = rows_of(self._pairs, rows.round().astype(np.intp))
        sampling = sampling_of(pairs)
        estimate, variance = sampling.estimate(pairs)
        shrunk = exact.posterior(self.prior, pairs).lift.mean()
        of_rates = isinstance(pairs, CountPairs)
        return Shrinkage(sampling.inverse_link(estimate), np.sqrt(variance), shrunk, of_rates)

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


def _few_experiments(learnt: LearntPrior) -> dict[str, str] | None:
    lower, upper = map(words.percent, learnt.intervals["sigma"])
    count = words.counted(learnt.experiments, "experiment")
    few = learnt.experiments < FEW_EXPERIMENTS
    return {"count": count, "lower": lower, "upper": upper} if few else None


def _no_spread(learnt: LearntPrior) -> dict[str, str] | None:
    lower, upper = learnt.intervals["sigma"]
    if lower > 0:
        return None
    remedy = "The prior keeps heavy tails, so that a clear effect can overrule it."
    if isinstance(learnt.prior.lift, Normal):
        remedy = (
            f"A Normal's scale is held at {words.stated(_NARROW_SCALE)} or more, so that a real "
            "effect can move it. The Student-t family does that better."
        )
    return {"upper": words.percent(upper), "remedy": remedy}


def _tails_were_kept(learnt: LearntPrior) -> dict[str, str] | None:
    kept = isinstance(learnt.prior.lift, StudentT) and "nu" not in learnt.intervals
    return {} if kept and not _no_spread(learnt) else None


def _narrow_normal(learnt: LearntPrior) -> dict[str, str] | None:
    lift = learnt.prior.lift
    return {} if isinstance(lift, Normal) and lift.sigma < _NARROW_SCALE else None


CHECKS: tuple[Check[LearntPrior], ...] = (
    Check(
        "few_experiments",
        "a prior is learnt from under 20 experiments",
        _few_experiments,
        "Little is known from only {count}: the scale of true lifts may be anywhere from {lower} "
        "to {upper}. The scale leans on the default prior's, and is widened so that no change "
        f"stays plausible. Learn again when you have {FEW_EXPERIMENTS} or more.",
    ),
    Check(
        "no_spread",
        "noise explains every difference between an archive's lifts",
        _no_spread,
        "Sampling noise explains all the differences between these lifts, as it would in A/A "
        "tests, so all that is known of their true scale is that it is below about {upper}. "
        "{remedy}",
    ),
    Check(
        "narrow_spread",
        "the learnt scale is under 1% and the tails look thin",
        _tails_were_kept,
        "These lifts are all tiny, and show no heavy tails. The prior keeps them anyway, so that a "
        "clear effect can overrule it.",
    ),
    Check(
        "narrow_spread",
        "a learnt Normal has a scale of under 1%",
        _narrow_normal,
        "So narrow a Normal will resist any real effect: prefer the Student-t family.",
    ),
)
