"""`analyze_many`: every comparison of an archive, as one table."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bettest.evidence.pairs import MeanPairs, rows_of
from bettest.inference import exact
from bettest.readers.archive import Archive, read_archive
from bettest.tasks.analyze.comparison import compare
from bettest.tasks.result import Result
from bettest.values.distribution import Index
from bettest.values.errors import BettestError, flag
from bettest.values.priors import Prior, as_prior, lift_prior, prior_files
from bettest.values.progress import track
from bettest.values.rules import Rule, RuleLike, as_rule
from bettest.values.split import Split, SplitLike, as_split

FIGURES = (
    "prob_beats_control",
    "lift_mean",
    "lift_median",
    "lift_lower",
    "lift_upper",
    "expected_loss",
)
VERDICTS = ("ship", "keep_control", "undecided", "withheld")
FINDINGS = ("sample_ratio_mismatch", "baseline_conflict", "lift_conflict", "two_modes")
_MOST_THREADS = 4


def analyze_many(
    archive: Any,
    prior: Any = None,
    *,
    rule: RuleLike = None,
    split: SplitLike = None,
    lower_is_better: bool = False,
    progressbar: bool = True,
    **columns: Any,
) -> Any:
    """Analyze each treatment of many experiments against its control, exactly as `analyze` does.

    Returns a table of the kind that was given (pandas for files) with a row a comparison: its
    own columns, then `prob_beats_control`, `lift_mean`, `lift_median`, `lift_lower`, `lift_upper`,
    `expected_loss`, `verdict`, `findings` and `problem`. A bad row has a `problem` and no figures.
    An input column with one of these names is kept as `<name>_input`.

    Args:
        archive: A dataframe or files. Wide, with a row a comparison, as `control_conversions`,
            `control_visitors`, `treatment_conversions` and `treatment_visitors`, or as `lift` and
            `standard_error`; or long, with a row an arm or a user.
        prior, rule, lower_is_better: As in `analyze`.
        split: The planned weights of a control and one treatment; even if left out, or "any".
        progressbar: Show one, if standard error is a terminal.
        columns: `by`, the column or columns that tell experiments apart, and whatever
            `read_experiment` takes.
    """
    batch = analyze_batch(archive, columns, prior, rule, split, lower_is_better, progressbar)
    return _like(archive, batch.table)


@dataclass(frozen=True, repr=False, eq=False)
class Batch(Result):
    """The table of an archive, with what the command says about it."""

    topic = "archive"

    table: Any  # an eager Narwhals frame
    archive: Archive
    prior: Prior
    rule: Rule
    lower_is_better: bool
    verdicts: dict[str, int]
    flagged: dict[str, int]  # by the code of the finding
    problems: list[str | None]
    _prior_files: tuple[Path, ...]

    @property
    def inputs(self) -> tuple[Path, ...]:
        return self.archive.files + self._prior_files

    @property
    def bad_rows(self) -> int:
        return len(self.archive) - sum(self.verdicts.values())

    def summary(self) -> dict[str, Any]:
        """All of `to_dict` but the rows."""
        return {
            "prior": self.prior.to_dict(),
            "rule": str(self.rule),
            "method": "exact",
            "lower_is_better": self.lower_is_better,
            "comparisons": len(self.archive),
            "verdicts": self.verdicts,
            "flagged": self.flagged,
            "bad_rows": self.bad_rows,
            "findings": [finding._asdict() for finding in self.archive.findings],
            "notes": list(self.archive.notes),
        }

    def _rows(self) -> list[dict[str, Any]]:
        return list(self.table.iter_rows(named=True))

    def _fields(self) -> dict[str, Any]:
        return self.summary() | {"rows": self._rows()}


def analyze_batch(
    source: Any,
    columns: Mapping[str, Any],
    prior: Any,
    rule: RuleLike,
    split: SplitLike,
    lower_is_better: bool,
    progressbar: bool = True,
) -> Batch:
    chosen, decider, lower = (
        as_prior(prior),
        as_rule(rule),
        flag(lower_is_better, "lower_is_better"),
    )
    planned = as_split(split, ["control", "treatment"])
    archive = read_archive(source, **columns)
    if isinstance(archive.pairs, MeanPairs):
        lift_prior(chosen)
    work = _Work(archive, chosen, decider, lower, planned)
    sound = np.flatnonzero(~np.isnan(archive.pairs[0]))
    chunks = np.split(sound, range(exact.BATCH, len(sound), exact.BATCH)) if len(sound) else []
    # NumPy lets go of the interpreter for most of a chunk, and each chunk fills its own rows.
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        done = pool.map(work.analyze, chunks)
        for _ in zip(track(chunks, "Analyzing", progressbar), done, strict=True):
            pass
    verdicts = np.bincount(work.verdicts + 1, minlength=len(VERDICTS) + 1)[1:].tolist()
    flagged = {code: int(np.count_nonzero(work.flags & 1 << n)) for n, code in enumerate(FINDINGS)}
    return Batch(
        _joined(archive.table, work.columns()),
        archive,
        chosen,
        decider,
        lower,
        dict(zip(VERDICTS, verdicts, strict=True)),
        flagged,
        work.problems,
        prior_files(prior),
    )


class _Work:
    """The output columns as they fill. Words are held as small numbers until the end."""

    def __init__(
        self, archive: Archive, prior: Prior, rule: Rule, lower: bool, split: Split | None
    ) -> None:
        self.archive, self.prior, self.settings = archive, prior, (rule, lower, split)
        self.figures = np.full((len(FIGURES), len(archive)), np.nan)
        self.verdicts = np.full(len(archive), -1, dtype=np.int8)
        self.flags = np.zeros(len(archive), dtype=np.uint8)
        self.problems = list(archive.problems)

    def analyze(self, rows: Index) -> None:
        sizes = self.archive.visitors
        visitors = None if sizes is None else (sizes[0][rows], sizes[1][rows])
        try:
            _, figures, flags, verdict = compare(
                self.prior, rows_of(self.archive.pairs, rows), *self.settings, visitors
            )
        except (BettestError, ArithmeticError):
            refused = dict(self.refusals(rows))
            if not refused:
                raise
            for row, reason in refused.items():
                self.problems[row] = reason
            if len(refused) < len(rows):
                self.analyze(np.setdiff1d(rows, list(refused)))
            return
        self.figures[:, rows] = [figures[name] for name in FIGURES]
        self.verdicts[rows] = sum(n * (verdict == name) for n, name in enumerate(VERDICTS))
        self.flags[rows] = sum(flags[code] << n for n, code in enumerate(FINDINGS))

    def refusals(self, rows: Index) -> Iterator[tuple[int, str]]:
        """The rows that have no posterior under this prior, found by halving."""
        try:
            exact.posterior(self.prior, rows_of(self.archive.pairs, rows))
        except (BettestError, ArithmeticError) as error:
            if len(rows) == 1:
                yield rows[0], str(error)
            else:
                for half in np.array_split(rows, 2):
                    yield from self.refusals(half)

    def columns(self) -> dict[str, Any]:
        import pyarrow as pa

        bad = self.verdicts < 0
        codes = [
            ", ".join(code for n, code in enumerate(FINDINGS) if flags & 1 << n)
            for flags in range(1 << len(FINDINGS))
        ]
        figures = (pa.array(column, mask=bad) for column in self.figures)
        return dict(zip(FIGURES, figures, strict=True)) | {
            "verdict": pa.array(VERDICTS).take(pa.array(self.verdicts, mask=bad)),
            "findings": pa.array(codes).take(self.flags),
            "problem": pa.array(self.problems, pa.string()),
        }


def _joined(table: Any, columns: dict[str, Any]) -> Any:
    import narwhals as nw
    import pyarrow as pa

    for name in columns.keys() & set(table.columns):
        spare = f"{name}_input"
        while spare in table.columns:
            spare += "_input"
        table = table.rename({name: spare})
    added = nw.from_arrow(pa.table(columns), backend=table.implementation)
    return table.with_columns(*added.iter_columns())


def _like(source: Any, table: Any) -> Any:
    """The table in the library of `source`."""
    import narwhals as nw

    frame = nw.from_native(source, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return table.to_native()
    if not isinstance(frame, nw.LazyFrame):
        return table.to_pandas()
    session = source.sparkSession if frame.implementation.is_spark_like() else None
    return table.lazy(frame.implementation, session=session).to_native()
