"""A table of many experiments as it was read: a row for each treatment against its control."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bettest.evidence.archive import Archive
from bettest.evidence.faults import Fault
from bettest.values.distribution import Index
from bettest.values.findings import Finding


@dataclass(frozen=True, eq=False)
class ComparisonTable:
    """What `read_archive` returns.

    Attributes:
        table: An eager Narwhals frame with the user's own columns and a row a comparison.
        archive: The moments of the experiments that could be read.
        comparison: For each row of the table, its place in `archive.treatments`; -1 if none.
        problems: For each row of the table, why it has no comparison; `None` if it has one.
        names: The name of each of the archive's arms.
        notes: What was read as what.
        findings: Rows and users that were left out, and why.
        concerns: For a finding that is about only some experiments, those, by its code.
        files: The files that it was read from.
        keys: The columns of the table that name a comparison.
        carried: For each row, the distinct values of the carried column on its control's rows
            and on its treatment's. A row that is itself a comparison has only the latter.
        by: The columns of the table that tell experiments apart, whether given or found.
    """

    table: Any
    archive: Archive
    comparison: Index
    problems: list[str | None]
    names: list[str]
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    files: tuple[Path, ...] = ()
    concerns: Mapping[str, Index] = field(default_factory=dict)
    keys: tuple[str, ...] = ()
    carried: Sequence[tuple[tuple[str, ...], tuple[str, ...]]] = ()
    by: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.problems)

    def worded(self, experiment: int, fault: Fault) -> str:
        """The message of one of the archive's faults, with its arm's name."""
        control = self.archive.controls[experiment]
        return fault.worded(self.names[control : control + fault.arm + 1])
