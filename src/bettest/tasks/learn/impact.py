"""`total_impact`: what the shipped experiments of an archive delivered together.

Which treatments shipped is told by the verdicts, or by a column of yes and no or of arms' names.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np

from bettest.decision.archives import ArchiveDecisions, decide_archive
from bettest.decision.criterion import Criterion
from bettest.evidence.experiment import ComparisonTable
from bettest.evidence.pairs import observed_lift, rows_of
from bettest.readers.options import ArchiveOptions, Source
from bettest.tasks.learn.fitting import CENTRE, SCALE, draw_lifts
from bettest.tasks.learn.learning import FEW_EXPERIMENTS
from bettest.tasks.learn.recorded import SHIPPED, read_recorded
from bettest.tasks.learn.selection import MOST_COMPARISONS, Screening
from bettest.tasks.result import Result
from bettest.values import words
from bettest.values.distribution import Array, Index, Mask
from bettest.values.errors import BettestError, RandomSeed, flag, one_of, option, positive, seeded
from bettest.values.findings import Check, Finding, findings_of
from bettest.values.metric import Metric, MetricLike
from bettest.values.priors import PriorLike, as_prior, prior_files
from bettest.values.rules import RuleLike, as_rule
from bettest.values.split import SplitLike

_HUGE_TOTAL = 10.0
_NEARLY_ALL = 0.9  # of the experiments; no honest programme wins this often
# What a column may say of whether a treatment shipped.
_YES = {"1", "true", "t", "yes", "y", "wahr", "ja", "vrai", "oui", "x"}
_NO = {"0", "false", "f", "no", "n", "falsch", "nein", "faux", "non", "none", "-"}
# Verdicts are among these, so that a table that `analyze_many` wrote can be totalled.
_YES |= {"ship", "shipped", "launch", "launched", "rolled out"}
_NO |= {"keep_control", "undecided", "withheld", "continue", "not shipped"}
_HOW = "Write yes on the rows of the one arm that shipped and no on the others, or name that arm."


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
) -> "TotalImpact":
    """Compound the true lifts of what shipped, under the prior that all the experiments imply.

    Winners are partly the tests that got lucky, so their observed lifts claim too much. Give
    every experiment, the losers too: they are what shows how much of a win is luck.

    Args:
        archive: A dataframe or files, as `analyze_many` takes them.
        shipped: The column that says what shipped: yes or no on an arm's or an experiment's rows,
            or the name of the arm. Left out, it is what an overview's archive records, or else
            what `analyze_many` would ship.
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
    # Checked here, so that a misspelt one is not taken for an unknown option of the reader.
    _, *keywords, _ = signature(total_impact).parameters
    for name in reading:
        one_of(name, "argument", [*keywords, *ArchiveOptions.__annotations__])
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
    recorded = read_recorded(archive, metric=metric, carry=shipped, **reading)
    table, lower_is_better = recorded.table, lower_is_better or recorded.lower_is_better
    if recorded.says_what_shipped and shipped is None and prior is None and rule is None:
        shipped = SHIPPED
    if len(table) > MOST_COMPARISONS:
        raise BettestError(
            f"A total takes at most {MOST_COMPARISONS:,} comparisons, and this table has "
            f"{len(table):,}: pick one metric and period with {option('where')}."
        )
    screening, measured = Screening(table, split, rng), table.archive.metric
    selected, labels = screening.selected, table.labels(np.arange(len(table)))
    lower_is_better |= measured is not None and measured.lower_is_better
    if prior is None and measured is not None:
        prior = measured.prior
    criterion = Criterion(as_prior(prior), as_rule(rule), lower_is_better)
    if shipped is None:
        decided = decide_archive(criterion, selected.likelihood, split, table.names, progressbar)
        marked = shipped_by_verdicts(table, decided, criterion)
    else:
        marked = shipped_by_column(table, shipped, labels)
    usable = np.isin(table.comparison, selected.rows)
    rows = (marked & usable).nonzero()[0]
    chosen = selected.rows.searchsorted(table.comparison[rows])

    points, lifts = draw_lifts(selected, chosen, rng, progressbar)
    pairs = rows_of(selected.pairs, chosen)
    observed, control_level = observed_lift(pairs), pairs[0]
    sign = -1.0 if (control_level < 0).sum() > len(chosen) / 2 else 1.0
    totals = _compounded(lifts, sign)
    total = _estimate(totals)
    tests = zip(rows, observed.tolist(), map(_estimate, lifts.T), strict=True)
    return TotalImpact(
        observed_total=float(_compounded(observed, sign)),
        total_mean=likely_total(totals, sign),
        total_lower=total.lower,
        total_upper=total.upper,
        prob_gain=float(np.mean(criterion.gain_sign * totals > 0)),
        tests=tuple(ShippedTest(labels[row], seen, *likely) for row, seen, likely in tests),
        centre=_estimate(points[:, CENTRE]),
        scale=_estimate(np.exp(points[:, SCALE])),
        experiments=selected.experiments,
        shipped_column=shipped,
        metric=measured,
        value=value,
        _criterion=criterion,
        _left_out=tuple(labels[row] for row in (marked & ~usable).nonzero()[0]),
        _screening_findings=screening.findings,
        notes=screening.notes,
        inputs=table.files + prior_files(prior),
    )


def _compounded(lifts: Array, sign: float) -> Array:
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


def likely_total(totals: Array, sign: float) -> float:
    """The posterior mean of compounded lifts, taken in logarithms, where they add.

    Compounding turns any doubt into a gain, since errors upwards multiply to more than errors
    downwards take away. A plain mean would overstate the total, the more so the more shipped.
    """
    multiples = 1 + sign * totals
    if not (multiples > 0).all():  # a metric that may have crossed zero has no logarithm
        return _estimate(totals).mean
    return sign * float(np.expm1(np.log(multiples).mean()))


def _estimate(draws: Array) -> "Estimate":
    # Thousands of winners can compound past the largest float.
    with np.errstate(over="ignore", invalid="ignore"):
        return Estimate(float(draws.mean()), *np.quantile(draws, [0.025, 0.975]).tolist())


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
        total_mean: The true lifts, compounded: the geometric mean of their posterior.
        total_lower: The lower end of its 95% interval, which includes the prior's uncertainty.
        total_upper: The upper end.
        prob_gain: The chance that the total is a change for the better.
        tests: What shipped, in the order of the table. `to_frame()` has a row for each.
        centre: Of the true lifts of all experiments.
        scale: Of the same.
        experiments: How many were learnt from.
        shipped_column: The column that said what shipped, if one did.
        metric: What was measured, if it has a name.
        value: What the metric was worth before the changes, if that was given.
        notes: What the reader read as what.
        inputs: The files that it was read from.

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
    metric: Metric | None
    value: float | None
    _criterion: Criterion
    _left_out: tuple[str, ...]  # the names of what shipped with no usable data
    _screening_findings: tuple[Finding, ...]
    notes: tuple[str, ...] = ()
    inputs: tuple[Path, ...] = ()

    @property
    def criterion(self) -> Criterion | None:
        """The prior and rule of the verdicts, if they said what shipped."""
        return self._criterion if self.shipped_column is None else None

    @property
    def lower_is_better(self) -> bool:
        """Whether a fall is the gain."""
        return self._criterion.lower_is_better

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What to know before trusting it."""
        return findings_of(self, CHECKS) + self._screening_findings

    @property
    def money(self) -> Estimate | None:
        """What the total is worth, if a value was given. A saving is positive."""
        if self.value is None:
            return None
        worth = self._criterion.gain_sign * self.value
        ends = sorted([worth * self.total_lower, worth * self.total_upper])
        return Estimate(worth * self.total_mean, *ends)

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


def _shipped_left_out(impact: TotalImpact) -> dict[str, str] | None:
    names = impact._left_out
    return {"count": words.counted(len(names), "test"), "first": names[0]} if names else None


def _only_winners(impact: TotalImpact) -> dict[str, object] | None:
    shipped, count = len(impact.tests), words.counted(impact.experiments, "experiment")
    nearly_all = shipped >= _NEARLY_ALL * impact.experiments
    return {"shipped": shipped, "count": count} if nearly_all else None


def _few_experiments(impact: TotalImpact) -> dict[str, str] | None:
    few = impact.experiments < FEW_EXPERIMENTS
    return {"count": words.counted(impact.experiments, "experiment")} if few else None


CHECKS: tuple[Check[TotalImpact], ...] = (
    Check(
        "shipped_left_out",
        "something that shipped has no usable data, so the total leaves it out",
        _shipped_left_out,
        "The total leaves out {count} that shipped, for faulty data, no conversions or a missed "
        "split. The first is {first}.",
    ),
    Check(
        "only_winners",
        "nearly every experiment of the archive shipped",
        _only_winners,
        "{shipped:,} of {count} shipped. If the tests that lost are missing from this table, add "
        "them: without them nothing shows how much of a win is luck, and the total is too high.",
    ),
    Check(
        "huge_total",
        "a total impact is over tenfold",
        lambda impact: {} if abs(impact.total_mean) > _HUGE_TOTAL else None,
        "These changes compound to over ten times the metric. That holds only if they were all "
        "made to one product, on top of each other. If not, pick one with --where.",
    ),
    Check(
        "few_experiments",
        "a total impact rests on under 20 experiments",
        _few_experiments,
        "With only {count}, little is known of how much of a win is luck, so go by the interval. "
        "Older tests of the same metric would narrow it: add them, marked as not shipped.",
    ),
)


def shipped_by_verdicts(
    table: ComparisonTable, decided: ArchiveDecisions, criterion: Criterion
) -> Mask:
    """The rows of the table that ship, at most one an experiment."""
    rows = ((table.comparison >= 0) & decided.shipped[table.comparison]).nonzero()[0]
    gains = criterion.gain_sign * decided.figures["lift_mean"][table.comparison[rows]]
    best_first = rows[np.argsort(-gains, kind="stable")]
    shipped = np.zeros(len(table), dtype=bool)
    shipped[best_first[np.unique(_experiments(table)[best_first], return_index=True)[1]]] = True
    return shipped


def shipped_by_column(table: ComparisonTable, column: str, labels: Sequence[str]) -> Mask:
    """The rows of the table whose treatment shipped, at most one an experiment.

    Args:
        table: An archive that was read with `column` carried.
        column: Its name, for messages.
        labels: What messages call each row.
    """
    cells = _ShippedColumn(table, column, labels)
    values = {value for both in cells.values for side in both for value in side}
    if not values <= _YES | _NO:
        shipped = cells.as_names()
    else:
        shipped = cells.as_answers()
        cells.refuse_if_names_differ(shipped)
    cells.refuse_several_arms(shipped)
    return shipped


class _ShippedColumn:
    """The column's distinct values on each comparison's control and treatment, in lower case."""

    def __init__(self, table: ComparisonTable, name: str, labels: Sequence[str]) -> None:
        self.table, self.name, self.labels = table, name, labels
        self.values = [[set(map(_lower_case, side)) for side in both] for both in table.carried]
        archive, self.readable = table.archive, table.comparison >= 0
        self.arm = archive.treatments[table.comparison]
        self.experiment = archive.experiment[self.arm]
        self.names = [_lower_case(name) for name in table.names]
        self.first_arms = np.r_[archive.controls, len(self.names)]

    def as_answers(self) -> Mask:
        """Yes on a treatment's rows ships it, whether or not its control's rows say so too."""
        control, treatment = np.array(
            [[self._answer(row, side) for side in both] for row, both in enumerate(self.values)]
        ).T
        shipped: Mask = treatment == "yes"
        # Unless some treatment shows that arms are marked, this may be the experiment's first row.
        unclear = (control == "yes") & (treatment == "blank")
        if unclear.any() and not shipped.any():
            raise self._question(
                unclear.argmax(),
                "is yes for the control and blank for the treatment: did the experiment ship, or "
                "was the control kept?",
            )
        return shipped

    def as_names(self) -> Mask:
        """The arm that an experiment's rows name ships. Blank, no or the control ships nothing."""
        shipped = np.zeros(len(self.values), dtype=bool)
        for row, (control, treatment) in enumerate(self.values):
            values = control | treatment
            if not self.readable[row]:
                shipped[row] = _lower_case(self.labels[row].rpartition(" / ")[2]) in values
                continue
            arms = self._arms(row)
            for value in sorted(values - set(arms)):
                if value not in _NO:
                    raise self._question(
                        row,
                        f"is {value!r}, but its arms are {', '.join(map(repr, arms))}, and the "
                        "column is not all yes or no.",
                    )
            if len(named := sorted(values & set(arms))) > 1:
                raise self._question(row, f"names both {named[0]!r} and {named[1]!r}.")
            shipped[row] = self.names[self.arm[row]] in values
        return shipped

    def refuse_if_names_differ(self, shipped: Mask) -> None:
        """Arms may be called 0 and 1, so that an experiment's 1 is both a yes and a name."""
        if any(
            treatment and control and control != treatment for control, treatment in self.values
        ):
            return
        rows = self.readable.nonzero()[0].tolist()
        if all(set.union(*self.values[row]) & _YES <= set(self._arms(row)) for row in rows):
            differs = self.readable & (self.as_names() != shipped)
            if differs.any():
                raise self._question(differs.argmax(), "may be a yes or no, or an arm's name.")

    def refuse_several_arms(self, shipped: Mask) -> None:
        """An experiment's arms are alternatives, so their lifts cannot both be had."""
        rows = (shipped & self.readable).nonzero()[0]
        experiment = _experiments(self.table)[rows]
        counts = np.bincount(experiment)[experiment]
        if (counts > 1).any():
            row, count = rows[counts.argmax()], counts.max()
            raise self._question(row, f"marks {count} of its experiment's arms: which shipped?")

    def _answer(self, row: int, values: set[str]) -> str:
        answers = {"yes" if value in _YES else "no" for value in values}
        if len(answers) > 1:
            raise self._question(row, "is yes on some rows of one arm, and no on others.")
        return answers.pop() if answers else "blank"

    def _arms(self, row: int) -> list[str]:
        experiment = self.experiment[row]
        return self.names[self.first_arms[experiment] : self.first_arms[experiment + 1]]

    def _question(self, row: int | np.intp, doubt: str) -> BettestError:
        return BettestError(
            f"For {self.labels[int(row)]}, the column {self.name!r} {doubt} {_HOW} Without "
            f"{option('shipped')}, the verdicts say what shipped."
        )


def _experiments(table: ComparisonTable) -> Index:
    """A number for each readable row's experiment, as the user names it.

    Rows of one name that each have a control of their own are apart in the archive, but they are
    still alternatives to each other.
    """
    if not table.by:
        return table.archive.experiment[table.archive.treatments[table.comparison]]
    names = [repr(name) for name in table.table.select(table.by).iter_rows()]
    return np.unique(names, return_inverse=True)[1]


def _lower_case(text: str) -> str:
    return text.strip().casefold()
