"""`analyze_many`: every comparison of an archive, as one table."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import narwhals as nw
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bettest.decision.archives import NO_VERDICT, ArchiveDecisions, decide_archive
from bettest.decision.case import Case
from bettest.decision.criterion import Criterion
from bettest.decision.findings import Row
from bettest.decision.verdicts import VERDICTS, Scalar
from bettest.evidence.experiment import ComparisonTable
from bettest.evidence.likelihood import likelihood_of
from bettest.readers.archive import read_archive
from bettest.readers.options import ArchiveOptions, Source
from bettest.readers.tables import Frame, like
from bettest.tasks.result import Result
from bettest.values.distribution import Index, Mask
from bettest.values.errors import flag
from bettest.values.findings import Finding
from bettest.values.frozen import FrozenMapping
from bettest.values.metric import MetricLike, as_metric
from bettest.values.priors import PriorLike, as_prior, prior_files
from bettest.values.rules import RuleLike, as_rule
from bettest.values.split import SplitLike

# These apply to every archive, so their counts are given even when they are zero.
_ALWAYS_COUNTED = ("sample_ratio_mismatch", "baseline_conflict", "lift_conflict", "two_modes")


def analyze_many(
    archive: Source,
    prior: PriorLike = None,
    *,
    metric: MetricLike | None = None,
    rule: RuleLike = None,
    split: SplitLike = None,
    lower_is_better: bool = False,
    progressbar: bool = True,
    **options: Unpack[ArchiveOptions],
) -> Any:
    """Analyze many experiments at once, each exactly as `analyze` would.

    Args:
        archive: A dataframe or files. Long, with a row an arm or a user; wide, with a row a
            comparison, as `control_conversions`, `control_visitors`, `treatment_conversions` and
            `treatment_visitors`; or lifts, as `lift` and `standard_error`.
        prior: A prior or a prior file. If left out, the metric's own or `DEFAULT_PRIOR`.
        metric: What to measure, as in `read_experiment`.
        rule: When to ship, as in `analyze`.
        split: The planned weights of the arms, control first; even if left out, or "any". Two
            weights are those of the control and of each treatment.
        lower_is_better: Whether a fall is the gain.
        progressbar: Show one, if standard error is a terminal.
        **options: `by`, the column or columns that tell experiments apart, and whatever
            `read_experiment` takes.

    Returns:
        A table of the kind that was given (pandas for files) with a row a comparison: its own
        columns, then `prob_beats_control`, `lift_mean`, `lift_median`, `lift_lower`,
        `lift_upper`, `expected_loss`, `verdict`, `candidate`, `findings` and `problem`. A bad row
        has a `problem` and no figures. An input column with one of these names is kept as
        `<name>_input`. The reader's findings are in `findings`, and are also issued as warnings.

    Examples:
        >>> import bettest as bt
        >>> table = bt.analyze_many("examples/archive.csv", by="experiment")
        >>> table.loc[0, ["experiment", "variant", "verdict"]].tolist()
        ['exp-001', 'treatment_1', 'undecided']
    """
    batch = analyze_batch(
        archive,
        prior,
        metric=metric,
        rule=rule,
        split=split,
        lower_is_better=lower_is_better,
        progressbar=progressbar,
        **options,
    )
    # A dataframe has no place for a message.
    for finding in batch.findings:
        warnings.warn(f"{finding.code}: {finding.message}", stacklevel=2)
    return like(archive, batch.table)


@dataclass(frozen=True, repr=False, eq=False)
class Batch(Result):
    """The table of an archive, with what the command says about it."""

    topic = "archive"

    table: Frame
    read: ComparisonTable
    criterion: Criterion
    verdicts: Mapping[str, int]
    flagged: Mapping[Row[Case], int]
    problems: tuple[str | None, ...]
    _prior_files: tuple[Path, ...]

    @property
    def inputs(self) -> tuple[Path, ...]:
        return self.read.files + self._prior_files

    @property
    def notes(self) -> tuple[str, ...]:
        return self.read.notes

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The reader's."""
        return self.read.findings

    @property
    def bad_rows(self) -> int:
        return len(self.problems) - sum(self.verdicts.values())

    def summary(self) -> dict[str, Any]:
        """All of `to_dict` but the rows."""
        return self._summary() | self._provenance()

    def _summary(self) -> dict[str, Any]:
        flagged = dict.fromkeys(_ALWAYS_COUNTED, 0)
        for row, count in self.flagged.items():
            flagged[row.code] = flagged.get(row.code, 0) + count
        metric = self.read.archive.metric
        return {
            "metric": metric and metric.label,
            "prior": self.criterion.prior.to_dict(),
            "rule": str(self.criterion.rule),
            "method": self.criterion.method,
            "lower_is_better": self.criterion.lower_is_better,
            "comparisons": len(self.problems),
            "verdicts": dict(self.verdicts),
            "flagged": flagged,
            "bad_rows": self.bad_rows,
            "findings": [finding._asdict() for finding in self.findings],
        }

    def _rows(self) -> list[dict[str, Any]]:
        return list(self.table.iter_rows(named=True))

    def _fields(self) -> dict[str, Any]:
        return self._summary() | {"rows": self._rows()}


def analyze_batch(
    source: Source,
    prior: PriorLike,
    *,
    metric: MetricLike | None = None,
    rule: RuleLike,
    split: SplitLike,
    lower_is_better: bool,
    progressbar: bool = True,
    **options: Unpack[ArchiveOptions],
) -> Batch:
    """`analyze_many`, with the counts and notes that the command shows."""
    lower = flag(lower_is_better, "lower_is_better")
    margin = None
    if metric is not None:
        metric = as_metric(metric)
        prior, lower = metric.prior if prior is None else prior, lower or metric.lower_is_better
        margin = metric.margin if metric.role == "goal" else None
    criterion = Criterion(as_prior(prior), as_rule(rule), lower, accepted_harm=margin or 0.0)
    read = read_archive(source, metric=metric, **options)
    decided = decide_archive(criterion, likelihood_of(read.archive), split, read.names, progressbar)

    experiment = _by_row(read, read.archive.experiment[read.archive.treatments], -1)
    verdict = _by_row(read, decided.verdict, NO_VERDICT)
    flags = {row: _by_row(read, where, False) for row, where in decided.flags.items()}
    problems = _problems(read, decided, experiment)
    counts = np.bincount(verdict[verdict != NO_VERDICT], minlength=len(VERDICTS)).tolist()
    by_code = [(row.code, where) for row, where in flags.items()] + _concerns(read, experiment)
    columns = _columns(read, decided, verdict, by_code, problems)
    return Batch(
        _joined(read.table, columns),
        read,
        criterion,
        FrozenMapping(zip(VERDICTS, counts, strict=True)),
        FrozenMapping({row: int(where.sum()) for row, where in flags.items()}),
        problems,
        prior_files(prior),
    )


def _by_row(read: ComparisonTable, values: NDArray[Scalar], missing: object) -> NDArray[Scalar]:
    """From an entry a comparison to an entry a row. A row with none has -1, the appended entry."""
    return np.append(values, np.array([missing], values.dtype))[read.comparison]


def _concerns(read: ComparisonTable, experiment: Index) -> list[tuple[str, Mask]]:
    """The rows that each of the reader's findings is about."""
    return [
        (
            code,
            np.isin(experiment, read.concerns[code]) if code in read.concerns else experiment >= 0,
        )
        for code in dict.fromkeys(finding.code for finding in read.findings)
    ]


def _problems(
    read: ComparisonTable, decided: ArchiveDecisions, experiment: Index
) -> tuple[str | None, ...]:
    problems = list(read.problems)
    for row in np.isin(experiment, list(decided.faults)).nonzero()[0].tolist():
        faulty = int(experiment[row])
        problems[row] = read.worded(faulty, decided.faults[faulty])
    return tuple(problems)


def _columns(
    read: ComparisonTable,
    decided: ArchiveDecisions,
    verdict: Index,
    flags: Sequence[tuple[str, Mask]],
    problems: tuple[str | None, ...],
) -> dict[str, pa.Array]:
    bad = verdict == NO_VERDICT
    # Rows share a few combinations of findings, so each is spelt out once.
    bits = sum((where << place for place, (_, where) in enumerate(flags)), 0 * verdict)
    combinations, which = np.unique(bits, return_inverse=True)
    spelt = [
        ", ".join(code for place, (code, _) in enumerate(flags) if combination >> place & 1)
        for combination in combinations.tolist()
    ]
    return {
        **{
            name: pa.array(_by_row(read, figure, np.nan), mask=bad)
            for name, figure in decided.figures.items()
        },
        "verdict": pa.array(VERDICTS).take(pa.array(verdict, mask=bad)),
        "candidate": pa.array(_by_row(read, decided.candidate, False)),
        "findings": pa.array(spelt, pa.string()).take(which),
        "problem": pa.array(problems, pa.string()),
    }


def _joined(table: Frame, columns: dict[str, pa.Array]) -> Frame:
    for name in columns.keys() & set(table.columns):
        spare = f"{name}_input"
        while spare in table.columns:
            spare += "_input"
        table = table.rename({name: spare})
    added = nw.from_arrow(pa.table(columns), backend=table.implementation)
    return table.with_columns(*added.iter_columns())
