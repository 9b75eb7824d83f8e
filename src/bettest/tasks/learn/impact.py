"""`total_impact`: what the shipped experiments of an archive delivered together.

Draws of true lifts from the full hierarchical posterior, in which the prior is uncertain too.

Choosing tests by their data does not bias a posterior, so the winners need no other correction.
The prior's three parameters are drawn by importance sampling around their mode, and then the
lifts from their posteriors under each draw.

What `total_impact` returns.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
from scipy import special

from bettest.decision.archives import decide_archive
from bettest.decision.criterion import Criterion
from bettest.evidence.likelihood import likelihood_of
from bettest.evidence.pairs import observed_lift, rows_of
from bettest.inference.likelihood_tables import LikelihoodTables
from bettest.readers.archive import read_archive
from bettest.readers.options import ArchiveOptions, Source
from bettest.tasks.labels import comparison_labels
from bettest.tasks.learn.fitting import (
    CENTRE,
    FEW_EXPERIMENTS,
    SCALE,
    TAILS,
    Model,
    refuse_implausible,
    starting_point,
)
from bettest.tasks.learn.history import MOST_COMPARISONS, History, history_of
from bettest.tasks.learn.shipped import shipped_by_column, shipped_by_verdicts
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.distribution import Array, Index, Mask
from bettest.values.errors import BettestError, RandomSeed, flag, one_of, option, positive, seeded
from bettest.values.findings import Finding, finding
from bettest.values.metric import Metric, MetricLike
from bettest.values.priors import PriorLike, StudentT, as_prior, prior_files
from bettest.values.progress import track
from bettest.values.rules import RuleLike, as_rule
from bettest.values.split import SplitLike

# The density of log sigma rises as this power of sigma. A flat prior on sigma (1) overstates
# winners where noise swamps the lifts, and one on log sigma (0) understates them and is improper.
# This and the priors below were tuned on simulated quarters; benchmarks/impact.py checks them.
_SCALE_POWER = 0.4
_LARGE_SCALE = 0.25  # past this the density falls, so that a handful of tests is enough
# log(nu - 1) is Normal, with room for both the heaviest tails and next to Normal ones.
_TAILS_CENTRE, _TAILS_SD = math.log(10), 2.0
_CENTRES = StudentT(3, 0, 0.025)  # the centre of many lifts is smaller than one lift is
# Two comparisons of one evenly split experiment have a correlation of 0.5. Their squares, which are
# what tells of the scale, have this one.
_SHARED_CONTROL = 0.25

_LOCAL_POINTS, _DEFENSIVE_POINTS = 250, 100
_STANDARD = StudentT(4, 0, 1)  # for proposals, whose tails must be above the posterior's
# Fewer draws are taken where so much shipped that they would pass 16 MB.
_MOST_DRAWS, _FEWEST_DRAWS, _MOST_VALUES = 20_000, 400, 2_000_000


class HierarchicalDraws(NamedTuple):
    """Equally likely draws, a row each."""

    points: Array  # of the model
    lifts: Array  # a column a chosen comparison


def _log_hyperprior(mu: Array, log_sigma: Array, log_tails: Array) -> Array:
    centre = _CENTRES.logpdf(mu)
    scale = _SCALE_POWER * log_sigma - np.log1p((np.exp(log_sigma) / _LARGE_SCALE) ** 2)
    density: Array = centre + scale - ((log_tails - _TAILS_CENTRE) / _TAILS_SD) ** 2 / 2
    return density


def draw_lifts(
    history: History, chosen: Index, rng: np.random.Generator, progressbar: bool
) -> HierarchicalDraws:
    """Learn from every comparison, and draw the true lifts of the `chosen` ones together."""
    tables = LikelihoodTables(history.pairs)
    model = Model(tables, "student_t", (CENTRE, SCALE, TAILS), _log_hyperprior)
    # Comparisons that share a control tell less than as many independent ones: a design effect.
    treatments = np.bincount(history.experiment)[history.experiment]
    weights = 1 / (1 + _SHARED_CONTROL * (treatments - 1))
    mode = model.mode(starting_point(history.pairs), weights)
    refuse_implausible(model.lift(mode), history.kind)
    points, chances = _weighted_points(model, mode, weights, rng, progressbar)

    draws = int(np.clip(_MOST_VALUES // max(len(chosen), 1), _FEWEST_DRAWS, _MOST_DRAWS))
    counts = np.diff(np.round(np.r_[0, chances.cumsum()] * draws)).astype(np.intp)
    lifts = np.empty((draws, len(chosen)))
    if len(chosen):
        blocks = np.split(lifts, counts.cumsum()[:-1])
        for at in track(counts.nonzero()[0].tolist(), "Totalling", progressbar):
            levels = _latin_hypercube(blocks[at].shape, rng)
            blocks[at][:] = tables.quantiles(model.lift(points[at]), chosen, levels)
    return HierarchicalDraws(points.repeat(counts, axis=0), lifts)


def _weighted_points(
    model: Model, mode: Array, weights: Array, rng: np.random.Generator, progressbar: bool
) -> tuple[Array, Array]:
    """Points around the mode, and their importance weights."""
    covariance = model.derivatives(mode, weights)[0].covariance
    steps, log_proposal = _propose(covariance, _TAILS_CENTRE - mode[TAILS], rng)
    power = 1 + _SCALE_POWER * steps[:, SCALE]
    steps, log_proposal, power = (each[power > 0] for each in (steps, log_proposal, power))
    steps[:, SCALE] = np.log(power) / _SCALE_POWER
    log_proposal += np.log(power)
    # The model cannot be computed past its bounds, where its evidence is as at them. The
    # hyperprior is not, so it is taken where the step really leads.
    points = model.moved(mode, steps)
    log_hyperprior = model.log_hyperprior(points[:, CENTRE], *(mode + steps)[:, [SCALE, TAILS]].T)
    log_evidence = [
        weights @ model.log_evidence(point) for point in track([*points], "Learning", progressbar)
    ]
    return points, special.softmax(log_evidence + log_hyperprior - log_proposal)


def _propose(
    covariance: Array, to_prior_tails: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Steps from the mode, and their log density under a mixture of two proposals.

    The scale's step is linear in the power of sigma on which the hyperprior is flat. One proposal
    follows the curvature at the mode. But where noise swamps the lifts, all smaller scales fit
    about as well, with any tails. So a defensive one spreads evenly from no scale to the mode's.
    """
    root = np.linalg.cholesky(covariance)
    uniform = _latin_hypercube((_LOCAL_POINTS, len(root)), rng)
    local = _STANDARD.quantile(uniform) @ root.T

    uniform = _latin_hypercube((_DEFENSIVE_POINTS, len(root)), rng)
    lowest, others = -1 / _SCALE_POWER, [CENTRE, TAILS]
    middle, width = np.array([0, to_prior_tails]), np.array([root[CENTRE, CENTRE], _TAILS_SD])
    defensive = lowest * uniform
    defensive[:, others] = middle + width * _STANDARD.quantile(uniform[:, others])

    steps = np.vstack([local, defensive])
    near = _STANDARD.pdf(np.linalg.solve(root, steps.T)).prod(axis=0) / root.diagonal().prod()
    far = (_STANDARD.pdf((steps[:, others] - middle) / width) / width).prod(axis=1)
    far *= (steps[:, SCALE] < 0) / -lowest
    return steps, np.log(_LOCAL_POINTS * near + _DEFENSIVE_POINTS * far)


def _latin_hypercube(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Uniform draws whose columns are independent, and each spread evenly over 0 to 1."""
    strata = rng.permuted(np.broadcast_to(np.arange(shape[0])[:, None], shape), axis=0)
    levels: Array = (strata + rng.random(shape)) / shape[0]
    return levels


class Estimate(NamedTuple):
    """A posterior mean, and the equal-tailed 95% interval."""

    mean: float
    lower: float
    upper: float


class ShippedTest(NamedTuple):
    """What one shipped treatment claimed, and its likely lift with the 95% interval."""

    name: str
    observed_lift: float
    lift_mean: float
    lift_lower: float
    lift_upper: float


@dataclass(frozen=True, repr=False, eq=False)
class TotalImpact(Result):
    """What the shipped experiments delivered together. Totals are lifts, so a fall is negative.

    Attributes:
        observed_total: The observed lifts, compounded: what the tests claim.
        total_mean: The posterior mean of the true lifts, compounded.
        total_lower: The lower end of its 95% interval, which includes the prior's uncertainty.
        total_upper: The upper end.
        prob_gain: The chance that the total is a change for the better.
        tests: What shipped, in the order of the table. `to_frame()` has a row for each.
        centre: Of the true lifts of all experiments.
        scale: Of the same.
        experiments: How many were learnt from.
        shipped_column: The column that said what shipped, if one did.
        criterion: Otherwise, the prior and rule of the verdicts.
        metric: What was measured, if it has a name.
        lower_is_better: Whether a fall is the gain.
        value: What the metric was worth before the changes, if that was given.
        findings: What to know before trusting it.

    Examples:
        >>> import bettest as bt
        >>> impact = bt.total_impact("examples/quarter.csv", "shipped", by="experiment", value=1e6)
        >>> impact.money.mean == 1e6 * impact.total_mean
        True
    """

    topic = "learn"

    observed_total: float
    total_mean: float
    total_lower: float
    total_upper: float
    prob_gain: float
    tests: tuple[ShippedTest, ...]
    centre: Estimate
    scale: Estimate
    experiments: int
    shipped_column: str | None
    criterion: Criterion | None
    metric: Metric | None
    lower_is_better: bool
    value: float | None
    findings: tuple[Finding, ...]
    _notes: tuple[str, ...]
    _inputs: tuple[Path, ...]

    @property
    def money(self) -> Estimate | None:
        """What the total is worth, if a value was given. A saving is positive."""
        if self.value is None:
            return None
        worth = -self.value if self.lower_is_better else self.value
        ends = sorted([worth * self.total_lower, worth * self.total_upper])
        return Estimate(worth * self.total_mean, *ends)

    @property
    def inputs(self) -> tuple[Path, ...]:
        """The files that it was read from."""
        return self._inputs

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader read as what."""
        return self._notes

    def _rows(self) -> list[dict[str, Any]]:
        return [test._asdict() for test in self.tests]

    def _fields(self) -> dict[str, Any]:
        criterion, money = self.criterion, self.money
        return {
            "observed_total": self.observed_total,
            "total_mean": self.total_mean,
            "total_lower": self.total_lower,
            "total_upper": self.total_upper,
            "prob_gain": self.prob_gain,
            "value": self.value,
            "money": money and money._asdict(),
            "experiments": self.experiments,
            "shipped": len(self.tests),
            "shipped_column": self.shipped_column,
            "prior": criterion and criterion.prior.to_dict(),
            "rule": criterion and str(criterion.rule),
            "metric": self.metric and self.metric.label,
            "lower_is_better": self.lower_is_better,
            "true_lifts": {"centre": self.centre._asdict(), "scale": self.scale._asdict()},
            "tests": self._rows(),
            "findings": [finding._asdict() for finding in self.findings],
        }


_HUGE_TOTAL = 10.0
_NEARLY_ALL = 0.9  # of the experiments; no honest programme wins this often


def total_impact(
    archive: Source,
    shipped: str | None = None,
    *,
    value: float | None = None,
    metric: MetricLike | None = None,
    lower_is_better: bool = False,
    prior: PriorLike = None,
    rule: RuleLike = None,
    split: SplitLike = None,
    random_seed: RandomSeed = 0,
    progressbar: bool = True,
    **reading: Unpack[ArchiveOptions],
) -> TotalImpact:
    """Compound the true lifts of what shipped, under the prior that all the experiments imply.

    Winners are partly the tests that got lucky, so their observed lifts claim too much. Give
    every experiment, the losers too: they are what shows how much of a win is luck.

    Args:
        archive: A dataframe or files, as `analyze_many` takes them.
        shipped: The column that says what shipped: yes or no on an arm's or an experiment's rows,
            or the name of the arm. Left out, it is what `analyze_many` would ship.
        value: What the metric was worth before the changes, such as a year's revenue.
        metric: A column, a condition or a `Metric`.
        lower_is_better: Whether a fall is the gain, as for churn. A `Metric` may say so too.
        prior: For the verdicts, if there is no `shipped` column. The total learns its own.
        rule: For those verdicts too.
        split: The planned split, as "50/50". Experiments that miss it are left out.
        random_seed: Seeds the draws.
        progressbar: Show one, if standard error is a terminal.
        **reading: What `analyze_many` takes to read the table, such as `by="experiment"`.

    Returns:
        The claimed and the likely total, with a 95% interval, and the same for each test.

    Examples:
        >>> import bettest as bt
        >>> impact = bt.total_impact("examples/quarter.csv", shipped="shipped", by="experiment")
        >>> impact.total_lower < impact.total_mean < impact.observed_total
        True
    """
    for name in reading:
        one_of(name, "argument", [*_KEYWORDS, *ArchiveOptions.__annotations__])
    if not isinstance(shipped, str | None):
        raise BettestError(f"shipped must be the name of a column, not a {type(shipped).__name__}.")
    for name, given in (("prior", prior), ("rule", rule)):
        if shipped is not None and given is not None:
            raise BettestError(
                f"{option(name)} is only for the verdicts, and the column {shipped!r} already says "
                "what shipped: drop one of them. The total always learns its own prior."
            )
    value = None if value is None else positive(value, "The value")
    lower_is_better, rng = flag(lower_is_better, "lower_is_better"), seeded(random_seed)
    table = read_archive(archive, metric=metric, carry=shipped, **reading)
    if len(table) > MOST_COMPARISONS:
        raise BettestError(
            f"A total takes at most {MOST_COMPARISONS:,} comparisons, and this table has "
            f"{len(table):,}: pick one metric and period with {option('where')}."
        )
    likelihood = likelihood_of(table.archive)
    labels = comparison_labels(table, np.arange(len(table)))
    history = history_of(table, likelihood, split)
    if history.metric is not None:
        lower_is_better |= history.metric.lower_is_better
        prior = history.metric.prior if prior is None else prior

    criterion = None
    if shipped is None:
        criterion = Criterion(as_prior(prior), as_rule(rule), lower_is_better)
        decided = decide_archive(criterion, likelihood, split, table.names, progressbar)
        marked = shipped_by_verdicts(table, decided, lower_is_better)
    else:
        marked = shipped_by_column(table, shipped, labels)
    counted = marked & np.isin(table.comparison, history.places)
    chosen = history.places.searchsorted(table.comparison[counted])

    draws = draw_lifts(history, chosen, rng, progressbar)
    pairs = rows_of(history.pairs, chosen)
    observed = observed_lift(pairs)
    # The first column is the control's conversions or mean.
    sign = -1.0 if (pairs[0] < 0).sum() > len(chosen) / 2 else 1.0
    each = zip(counted.nonzero()[0], observed.tolist(), map(_estimate, draws.lifts.T), strict=True)
    totals = compounded(draws.lifts, sign)
    total = _estimate(totals)
    return TotalImpact(
        observed_total=float(compounded(observed, sign)),
        total_mean=total.mean,
        total_lower=total.lower,
        total_upper=total.upper,
        prob_gain=float(np.mean(totals < 0 if lower_is_better else totals > 0)),
        tests=tuple(ShippedTest(labels[row], seen, *likely) for row, seen, likely in each),
        centre=_estimate(draws.points[:, CENTRE]),
        scale=_estimate(np.exp(draws.points[:, SCALE])),
        experiments=history.experiments,
        shipped_column=shipped,
        criterion=criterion,
        metric=history.metric,
        lower_is_better=lower_is_better,
        value=value,
        findings=(*_findings(history, chosen, marked & ~counted, labels, total), *history.findings),
        _notes=history.notes,
        _inputs=history.files + prior_files(prior),
    )


# So that a misspelt one is not taken for an unknown option of the reader.
_KEYWORDS = [
    name for name in signature(total_impact).parameters if name not in ("archive", "reading")
]


def compounded(lifts: Array, sign: float) -> Array:
    """The lift of all the changes on the last axis, made in turn to a metric of this sign.

    Each adds its lift times the size of the level so far. For a positive metric that is the
    product of 1 + lift. It also holds where the level is negative or crosses zero.
    """
    level = np.full(lifts.shape[:-1], sign)
    with np.errstate(over="ignore", invalid="ignore"):
        for lift in lifts.T:
            level += lift * np.abs(level)
    total: Array = level - sign
    return total


def _estimate(draws: Array) -> Estimate:
    # Thousands of winners can compound past the largest float.
    with np.errstate(over="ignore", invalid="ignore"):
        return Estimate(float(draws.mean()), *np.quantile(draws, [0.025, 0.975]).tolist())


def _findings(
    history: History, chosen: Index, left_out: Mask, labels: Sequence[str], total: Estimate
) -> list[Finding]:
    findings, count = [], words.counted(history.experiments, "experiment")
    if left_out.any():
        some, first = words.counted(left_out.sum(), "test"), labels[int(left_out.argmax())]
        findings.append(finding("shipped_left_out", count=some, first=first))
    if len(chosen) >= _NEARLY_ALL * history.experiments:
        findings.append(finding("only_winners", shipped=f"{len(chosen):,}", count=count))
    if abs(total.mean) > _HUGE_TOTAL:
        findings.append(finding("huge_total"))
    if history.experiments < FEW_EXPERIMENTS:
        findings.append(finding("few_experiments.impact", count=count))
    return findings
