"""The comparisons of an archive that a prior can be learnt from, and what was left out."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from bettest.decision import checks
from bettest.evidence.pairs import CountPairs, Pairs, rows_of
from bettest.readers.archive import Archive, read_archive
from bettest.values.distribution import Index, Numbers
from bettest.values.errors import BettestError, option
from bettest.values.findings import Finding
from bettest.values.split import Split, SplitLike, as_split

# With fewer misses in the control, too little is known of the ceiling that cuts the prior off.
_FEWEST_MISSES = 10
# These take half a gigabyte and fix the scale to about 1%. More would buy nothing of use.
_MOST_COMPARISONS = 100_000


@dataclass(frozen=True, eq=False)
class History:
    pairs: Pairs
    experiment: Index  # of each comparison, numbered from zero without gaps
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    files: tuple[Path, ...] = ()

    @property
    def comparisons(self) -> int:
        return len(self.experiment)

    @cached_property
    def experiments(self) -> int:
        return int(self.experiment.max()) + 1


def read_history(
    source: Any, split: SplitLike, columns: Mapping[str, Any], rng: np.random.Generator
) -> History:
    planned = as_split(split, ["control", "treatment"])
    archive = read_archive(source, **columns)
    findings, notes = list(archive.findings), list(archive.notes)

    def share(rows: Numbers) -> str:
        return f"{rows.sum():,} of {len(archive):,} comparisons"

    bad = np.array(archive.problems, dtype=bool)
    if bad.any():
        first = archive.problems[bad.argmax()]
        if bad.all():
            raise BettestError(f"No comparison can be learnt from. The first one's fault: {first}")
        message = f"Left out {share(bad)} as faulty; analyzing the archive lists each. The first:"
        findings.append(Finding("bad_rows", f"{message} {first}"))
    kept = ~bad

    mismatched, false_alarms = _mismatched(archive, planned), len(archive) * checks.MISMATCH_BELOW
    if split is not None and mismatched.any():
        message = f"Left out {share(mismatched)} whose arms do not match the planned split."
        findings.append(Finding("sample_ratio_mismatch", message))
        kept &= ~mismatched
    elif special.pdtrc(mismatched.sum() - 1, false_alarms) < 0.02:
        message = (
            f"The arms differ in size by more than chance in {share(mismatched)}, which were "
            "learnt from all the same. If they should be even, leave them out by setting "
            f"{option('split')} to 50/50; --split any skips this check."
        )
        findings.append(Finding("sample_ratio_mismatch", message))

    if isinstance(archive.pairs, CountPairs):
        x0, n0, x1, _ = archive.pairs
        if (silent := kept & (x0 + x1 == 0)).any():
            notes.append(f"Left out {share(silent)} with no conversions: they show no lift.")
            kept &= ~silent
        crowded = kept & (n0 - x0 < np.minimum(x0 / 4, _FEWEST_MISSES))
        if crowded.sum() > kept.sum() / 10:
            message = (
                f"Nearly every visitor converts in {share(crowded)}, where a lift has no room and "
                "the fit is biased. Count the rarer outcome instead, as churn for retention."
            )
            findings.append(Finding("near_ceiling", message))
    if not kept.any():
        reason = findings[-1].message if mismatched.any() and split else notes[-1]
        raise BettestError(f"No comparison is left to learn from. {reason}")
    if kept.sum() > _MOST_COMPARISONS:
        chosen = rng.random(archive.experiment.max() + 1) < _MOST_COMPARISONS / kept.sum()
        chosen[archive.experiment[kept.argmax()]] = True
        kept &= chosen[archive.experiment]
        message = f"Learnt from a random sample of whole experiments, with {share(kept)}."
        findings.append(Finding("sampled", message))
    experiment = np.unique(archive.experiment[kept], return_inverse=True)[1]
    return History(rows_of(archive.pairs, kept), experiment, (*notes,), (*findings,), archive.files)


def _mismatched(archive: Archive, planned: Split | None) -> Numbers:
    if planned is None or archive.visitors is None:
        return np.zeros(len(archive), dtype=bool)
    return checks.split_p_value(archive.visitors, planned) < checks.MISMATCH_BELOW
