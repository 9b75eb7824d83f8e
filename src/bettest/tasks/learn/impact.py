"""`total_impact`: what the shipped experiments of an archive delivered together."""

from collections.abc import Sequence
from inspect import signature
from typing import Unpack

import numpy as np

from bettest.decision.archives import decide_archive
from bettest.decision.criterion import Criterion
from bettest.evidence.likelihood import likelihood_of
from bettest.evidence.pairs import observed_lift, rows_of
from bettest.readers.archive import read_archive
from bettest.readers.options import ArchiveOptions, Source
from bettest.tasks.labels import comparison_labels
from bettest.tasks.learn.fitting import FEW_EXPERIMENTS
from bettest.tasks.learn.hierarchy import draw_lifts
from bettest.tasks.learn.history import MOST_COMPARISONS, History, history_of
from bettest.tasks.learn.impact_result import Estimate, ShippedTest, TotalImpact
from bettest.tasks.learn.model import CENTRE, SCALE
from bettest.tasks.learn.shipped import shipped_by_column, shipped_by_verdicts
from bettest.values import words
from bettest.values.distribution import Array, Index, Mask
from bettest.values.errors import BettestError, RandomSeed, flag, one_of, option, positive, seeded
from bettest.values.findings import Finding, finding
from bettest.values.metric import MetricLike
from bettest.values.priors import PriorLike, as_prior, prior_files
from bettest.values.rules import RuleLike, as_rule
from bettest.values.split import SplitLike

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
