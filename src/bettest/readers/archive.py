"""Many experiments, from any table, with a row for each treatment against its control."""

from typing import Unpack

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from bettest.evidence.archive import Archive
from bettest.evidence.experiment import ComparisonTable
from bettest.evidence.likelihood import unit_values
from bettest.readers.assembly import Assembly
from bettest.readers.cells import CHECKS, number_column
from bettest.readers.names import is_id, is_usual
from bettest.readers.options import ArchiveOptions, Source
from bettest.readers.parsing import tidy_labels
from bettest.readers.schema import Keys
from bettest.readers.sources import read_cells
from bettest.readers.tables import Frame
from bettest.values.distribution import Index
from bettest.values.errors import BettestError
from bettest.values.findings import findings_of
from bettest.values.metric import MetricLike, as_metric
from bettest.values.options import checked

_MOST_KEYS = 3  # columns that name a comparison in a printed table


def read_archive(
    source: Source,
    *,
    metric: MetricLike | None = None,
    carry: str | None = None,
    **options: Unpack[ArchiveOptions],
) -> ComparisonTable:
    """Read a table of many experiments. A bad comparison gets its reason and stops no other.

    `carry` names a column whose values are only to be handed back.
    """
    if isinstance(source, ComparisonTable):
        return source
    if isinstance(metric, tuple):
        raise BettestError("An archive is read for one metric at a time: give --metric once.")
    given = checked(ArchiveOptions, options)
    if given.get("segments"):
        raise BettestError("An archive has no segments: add their column to --by (by= in Python).")
    metrics = [] if metric is None else [as_metric(metric)]
    (cells,), files = read_cells(source, metrics, given, many=True, carry=carry)
    assembly = Assembly(cells, given, many=True)
    archive, arms = assembly.archive(), assembly.arms
    is_control = arms["is_control"] if "is_control" in arms else arms["control"] == arms.index
    rows = (~is_control.to_numpy(bool)).nonzero()[0]
    comparison = np.full(len(arms), -1)
    comparison[assembly.usable[archive.treatments]] = np.arange(len(archive.treatments))
    # What is wrong with a row's control comes before what is wrong with its own arm.
    problem = (
        arms["problem"].reindex(arms["control"]).set_axis(arms.index).combine_first(arms["problem"])
    )
    problem = problem.astype(object).where(problem.notna() & (comparison < 0), None)
    if cells.comparisons is None:
        table = _side_by_side(assembly, rows)
        keys = (*cells.keys.by, *filter(None, [cells.keys.variant]))
    else:
        table, keys = cells.comparisons, _naming_columns(cells.comparisons, cells.keys)
    return ComparisonTable(
        table,
        archive,
        comparison[rows],
        problem.iloc[rows].tolist(),
        assembly.names,
        tuple(cells.notes),
        findings_of(cells, CHECKS),
        files,
        _concerns(assembly, archive),
        keys,
        _carried(assembly, rows),
        cells.keys.by,
    )


def _side_by_side(assembly: Assembly, rows: Index) -> Frame:
    """The totals of the treatments at `rows` beside those of their controls."""
    cells, arms, totals = assembly.cells, assembly.arms, assembly.totals
    controls, names = (
        arms["control"].to_numpy()[rows],
        pa.array(arms["arm"].astype("string[pyarrow]")),
    )
    first_cells = arms["cell"].to_numpy()[rows]
    columns = {name: pa.array(cells.labels[name].iloc[first_cells]) for name in cells.keys.by}
    if "is_control" not in arms:
        columns["control"] = names.take(pa.array(controls, mask=controls < 0))
    if cells.keys.variant is not None:
        columns[cells.keys.variant] = names.take(rows)
    figures = {"conversions": totals.total[:, 0], "visitors": totals.count}
    if cells.kind == "continuous":
        experiment = arms["experiment"].to_numpy()
        mean, variance = unit_values(Archive(cells.kind, totals, experiment, cells.metric))
        figures = {"visitors": totals.count, "mean": mean, "sd": np.sqrt(variance)}
    is_sound = arms["problem"].isna().to_numpy()
    for side, places in (("control", controls), ("treatment", rows)):
        is_known = is_sound[places] & (places >= 0)
        for role, numbers in figures.items():
            columns[f"{side}_{role}"] = number_column(np.where(is_known, numbers[places], np.nan))
    return nw.from_arrow(pa.table(columns), backend="pyarrow")


def _naming_columns(table: Frame, keys: Keys) -> tuple[str, ...]:
    """The keys of a table that came side by side or, if it has none, its first names and ids."""
    names = [*keys.by, keys.variant, *keys.subjects]
    if not keys.by:
        names += [
            name
            for name, kind in table.schema.items()
            if isinstance(name, str) and name != keys.carry
            if is_id(name) or not (kind.is_numeric() or kind.is_nested() or is_usual(name))
        ]
    return tuple(
        [name for name in dict.fromkeys(names) if name and name in table.columns][:_MOST_KEYS]
    )


def _concerns(assembly: Assembly, archive: Archive) -> dict[str, Index]:
    """For each finding about some rows or users, the archive's experiments that have any."""
    theirs = assembly.arms["experiment"].to_numpy()[assembly.usable[archive.controls]]
    concerns: dict[str, Index] = {}
    for name, count in assembly.cells.counted.items():
        # Events of no user are of no experiment either.
        if name != "unknown_units" and count.any():
            concerned = np.isin(theirs, count[count > 0].index.get_level_values("experiment"))
            code = name.partition(".")[0]
            concerns[code] = np.union1d(concerns.get(code, []), concerned.nonzero()[0]).astype(
                np.intp
            )
    return concerns


def _carried(assembly: Assembly, rows: Index) -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
    """For each row, the distinct values of the carried column for its control and its treatment."""
    cells, arms = assembly.cells, assembly.arms
    if cells.keys.carry is None:
        return []
    labels = tidy_labels(cells.labels[cells.keys.carry]).to_numpy()
    pairs = pd.DataFrame({"arm": assembly.of_cell, "label": labels}).drop_duplicates()
    values: dict[int, tuple[str, ...]] = {}
    for arm, label in pairs[pairs["label"] != ""].itertuples(index=False):
        values[arm] = (*values.get(arm, ()), label)
    controls = np.full(len(rows), -1) if "is_control" in arms else arms["control"].to_numpy()[rows]
    return [(values.get(a, ()), values.get(b, ())) for a, b in zip(controls, rows, strict=True)]
