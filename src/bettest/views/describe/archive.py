"""The analysis of an archive, in words."""

from typing import Any

import numpy as np

from bettest.decision.case import Case
from bettest.decision.findings import Row
from bettest.decision.multiplicity import Multiplicity
from bettest.decision.thresholds import Thresholds
from bettest.decision.verdicts import VERDICT_WORDS
from bettest.tasks.analyze.many import Batch
from bettest.values import words
from bettest.values.distribution import Index
from bettest.views.describe import description
from bettest.views.document import (
    LIFT_HEADER,
    PAGE_ROWS,
    TERMINAL_ROWS,
    Block,
    Bullets,
    Document,
    Fact,
    Facts,
    Notice,
    Section,
    lift_cells,
    listing,
)

# Rows are shown in this order, so that a table which is cut short hides no winner.
_OUTCOMES = {
    "ship": "to ship",
    "keep_control": "to keep the control",
    "undecided": "undecided",
    "withheld": "withheld",
}
_PROBLEMS_QUOTED = 5


@description.register
def _batch(batch: Batch) -> Document:
    total, criterion = len(batch.problems), batch.criterion
    counts = {outcome: batch.verdicts[verdict] for verdict, outcome in _OUTCOMES.items()}
    counts["not analyzed"] = batch.bad_rows
    tally = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count)
    headline = f"{words.counted(total, 'comparison')}: {tally}."

    lead: list[Block] = [Notice(finding.message) for finding in batch.findings]
    lead += [Notice(_flag(row, count)) for row, count in batch.flagged.items() if count]
    places = _winners_first(batch)[:PAGE_ROWS]
    rows = zip(
        batch.read.labels(places),
        batch.table[places].iter_rows(named=True),
        strict=True,
    )
    sizes = np.unique(np.bincount(batch.read.archive.experiment)).tolist()
    bounds = (Multiplicity(arms - 1).to_win(criterion.rule) for arms in sizes)
    thresholds = Thresholds.of(criterion, *bounds)
    cells = [[label, *_figures(row, thresholds)] for label, row in rows]
    header = [" / ".join(batch.read.keys) or "Comparison", *LIFT_HEADER, "Verdict"]
    lead += listing(header, cells, total, "--output table.csv saves them all.")
    if total > TERMINAL_ROWS:
        lead.append("Winners come first, then losers, then the rest.")
    better = "; lower is better" if criterion.lower_is_better else ""
    rule = f"ship when {criterion.rule.condition}{better}"
    facts = [Fact("Prior", str(criterion.prior)), Fact("Rule", rule)]
    if criterion.accepted_harm:
        facts.append(
            Fact("Margin", words.stated(criterion.accepted_harm), "this much harm is accepted")
        )
    luck = Multiplicity(max(sizes, default=2) - 1)
    if (bound := luck.to_win(criterion.rule)) != criterion.rule:
        why = f"stricter than the rule, as luck has up to {luck.ways_to_win} to try"
        facts.append(Fact("Bound to win", f"up to {bound.demand}", why))
    lead.append(Facts(facts))

    sections = [_not_analyzed(batch)] if batch.bad_rows else []
    sections.append(Section("How the data were read", [Bullets(batch.notes)]))
    return Document("Archive", headline, lead, sections, "warning" if batch.bad_rows else "neutral")


def _flag(row: Row[Case], count: int) -> str:
    """A finding of many comparisons, with any advice for archives."""
    effect = "" if row.effect == "stands" else f" The verdict {row.consequence}."
    return f"In {count:,} ({row.code}), {row.when}.{effect} {row.for_archives}".rstrip()


def _winners_first(batch: Batch) -> Index:
    """By verdict, each experiment's candidate ahead of other arms, and then as in the table."""
    ranks = {verdict: rank for rank, verdict in enumerate(_OUTCOMES)}
    rank = np.array([ranks.get(verdict, len(ranks)) for verdict in batch.table["verdict"]])
    beaten = (rank == 0) & ~batch.table["candidate"].fill_null(False).to_numpy().astype(bool)
    return np.lexsort((beaten, rank))


def _figures(row: dict[str, Any], thresholds: Thresholds) -> list[str]:
    if row["problem"]:
        return [*lift_cells({}, thresholds), "not analyzed"]
    if row["verdict"] == "ship" and not row["candidate"]:
        return [*lift_cells(row, thresholds), "ship (runner-up)"]
    return [*lift_cells(row, thresholds), VERDICT_WORDS[row["verdict"]]]


def _not_analyzed(batch: Batch) -> Section:
    bad = np.flatnonzero([bool(problem) for problem in batch.problems])[:_PROBLEMS_QUOTED]
    labels = batch.read.labels(bad)
    reasons = [f"{label}: {batch.problems[row]}" for label, row in zip(labels, bad, strict=True)]
    blocks: list[Block] = [Bullets(reasons)]
    if more := batch.bad_rows - len(bad):
        blocks.append(f"And {more:,} more. --output table.csv saves the reason for each.")
    return Section("Not analyzed", blocks)
