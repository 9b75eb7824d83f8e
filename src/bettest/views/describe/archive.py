"""The analysis of an archive, in words."""

import re
from typing import Any

from bettest.decision.verdicts import VERDICT_WORDS
from bettest.tasks.analyze.many import Batch
from bettest.values import words
from bettest.views.describe import description
from bettest.views.describe.cells import LIFT_HEADER, lift_cells
from bettest.views.document import Block, Bullets, Document, Fact, Facts, Notice, Section, Table

_SHOWN = 25
_NUMBERED = re.compile(r"id$|^(experiment|test|variant)$", re.IGNORECASE)
_FLAGS = {
    "sample_ratio_mismatch": "the arms' sizes do not match the planned split, so the verdict is "
    "withheld. State a planned split with --split 90/10, or skip the check with --split any.",
    "baseline_conflict": "the control's rate is not what its prior expects. The verdict is "
    "withheld where a flat control prior would change it.",
    "lift_conflict": "the lift is in the outer 1% of what the prior predicts. If that is far over "
    "1 in 100, the prior is too narrow: bettest learn fits one to the archive.",
    "two_modes": "the lift has two peaks, so its mean misleads: read the interval.",
}


@description.register
def _batch(batch: Batch) -> Document:
    total, verdicts = len(batch.read), batch.verdicts
    counts = [
        (verdicts["ship"], "to ship"),
        (verdicts["keep_control"], "to keep the control"),
        (verdicts["undecided"], "undecided"),
        (verdicts["withheld"], "withheld"),
        (batch.bad_rows, "not analyzed"),
    ]
    tally = ", ".join(f"{count:,} {outcome}" for count, outcome in counts if count)
    headline = f"{words.counted(total, 'comparison')}: {tally}."

    lead: list[Block] = [Notice(finding.message) for finding in batch.read.findings]
    lead += [
        Notice(f"In {count:,} ({code}), {_FLAGS.get(code, code)}")
        for code, count in batch.flagged.items()
        if count
    ]
    rows = list(batch.table.head(_SHOWN).iter_rows(named=True))
    labels = _labels(batch)
    cells = [[_name(row, labels, n), *_figures(row)] for n, row in enumerate(rows)]
    header = [" / ".join(labels) or "Row", *LIFT_HEADER, "Verdict"]
    lead.append(Table(header, cells))
    if total > _SHOWN:
        lead.append(f"These are the first {_SHOWN}. --output table.csv saves them all.")
    better = "; lower is better" if batch.criterion.lower_is_better else ""
    rule = f"ship when {batch.criterion.rule.condition}{better}"
    lead.append(Facts([Fact("Prior", str(batch.criterion.prior)), Fact("Rule", rule)]))

    sections = [Section("How the data were read", [Bullets(batch.read.notes)])]
    if batch.bad_rows:
        bad = [n for n, problem in enumerate(batch.problems) if problem][:5]
        reasons = [
            f"{_name(row, labels, n)}: {row['problem']}"
            for n, row in zip(bad, batch.table[bad].iter_rows(named=True), strict=True)
        ]
        more = [f"And {batch.bad_rows - len(bad):,} more."] * (batch.bad_rows > len(bad))
        sections.insert(0, Section("Not analyzed", [Bullets(reasons), *more]))
    return Document("Archive", headline, lead, sections, "warning" if batch.bad_rows else "neutral")


def _labels(batch: Batch) -> tuple[str, ...]:
    """The first few columns of names or ids that tell the comparisons apart."""
    table, labels = batch.table, []
    for name in table.columns[: len(batch.read.table.columns)]:
        kind = table.schema[name]
        naming = not kind.is_numeric() or _NUMBERED.search(name)
        if naming and not kind.is_nested() and (len(table) == 1 or table[name].n_unique() > 1):
            labels.append(name)
            if len(labels) == 3 or len(table.select(labels).unique()) == len(table):
                break
    return tuple(labels)


def _name(row: dict[str, Any], labels: tuple[str, ...], place: int) -> str:
    return (
        " / ".join("" if row[label] is None else str(row[label]) for label in labels)
        or f"{place + 1:,}"
    )


def _figures(row: dict[str, Any]) -> list[str]:
    if row["problem"]:
        return [*lift_cells({}), "not analyzed"]
    return [*lift_cells(row), VERDICT_WORDS[row["verdict"]]]
