"""An archive that an overview wrote, which says what shipped and which way is better."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bettest.evidence.archive import Archive
from bettest.evidence.experiment import ComparisonTable
from bettest.evidence.likelihood import likelihood_of
from bettest.evidence.pairs import lift_with_error
from bettest.readers.archive import read_archive
from bettest.readers.options import Source
from bettest.readers.parsing import text_of

SHIPPED = "shipped"
_COLUMNS = {"scorecard_verdict", "lower_is_better", SHIPPED}


class Recorded(NamedTuple):
    """An archive, with what an overview noted in it, if one did."""

    table: ComparisonTable
    lower_is_better: bool = False
    says_what_shipped: bool = False  # then its column of that is the one carried, unless another is


def read_recorded(source: Source, **reading: Any) -> Recorded:
    """As `read_archive`. Where goals differ in direction, a gain becomes a positive lift in all."""
    table = read_archive(source, **reading)
    if table.archive.kind != "estimate" or not set(table.table.columns) >= _COLUMNS:
        return Recorded(table)
    if reading.get("carry") is None:
        cells = map(text_of, table.table[SHIPPED].to_list())
        table = replace(table, carried=[((), (cell,) if cell else ()) for cell in cells])
    directions = map(text_of, table.table["lower_is_better"].to_list())
    is_lower = np.array([cell.casefold() in ("true", "1", "yes") for cell in directions])
    if is_lower.all() or not is_lower.any():
        return Recorded(table, bool(is_lower.all()), True)

    lifts, errors = lift_with_error(likelihood_of(table.archive).pairs)
    lifts[table.comparison[is_lower & (table.comparison >= 0)]] *= -1
    note = (
        f"Lower is better in {is_lower.sum():,} of {len(table):,} comparisons. Their lifts have "
        "changed sign, so that every gain is positive."
    )
    gains = replace(table, archive=Archive.of_estimates(lifts, errors), notes=(*table.notes, note))
    return Recorded(gains, False, True)
