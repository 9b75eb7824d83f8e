"""A table of events, joined inside the engine to the table of who was in which arm."""

from collections.abc import Sequence
from typing import Any

from bettest.readers.cells import text_of
from bettest.readers.users.units import UserRows
from bettest.values.errors import BettestError


def match_id_types(events: UserRows, users: UserRows) -> None:
    """Give both tables' ids one type, unless they are plainly of different kinds."""
    import narwhals as nw

    kinds = [rows.frame.collect_schema()["unit"] for rows in (events, users)]
    if kinds[0] == kinds[1]:
        return
    numeric = [kind.is_numeric() for kind in kinds]
    # The ids of a text file have no type, so they are compared as the others would be written.
    typed_text = [
        not (is_numeric or _is_untyped(rows))
        for rows, is_numeric in zip((events, users), numeric, strict=True)
    ]
    if any(numeric) and any(typed_text):
        raise BettestError(
            f"The ids are of different types in the two tables: {describe_ids(events, users)}. "
            "Cast one column to the type of the other."
        )
    for rows, is_numeric in zip((events, users), numeric, strict=True):
        unit = nw.col("unit").cast(nw.Int64) if is_numeric else nw.col("unit")
        rows.frame = rows.frame.with_columns(unit=unit if all(numeric) else unit.cast(nw.String))


def _is_untyped(rows: UserRows) -> bool:
    import narwhals as nw

    assert rows.unit is not None
    dtype = rows.table.frame.collect_schema()[rows.table.alias(rows.unit.name)]
    return rows.is_text_file or dtype == nw.Object


def describe_ids(events: UserRows, users: UserRows) -> str:
    """Each table's column of ids, with its type and an example."""
    parts = []
    for rows, what in ((events, "events"), (users, "assignments")):
        assert rows.unit is not None
        name = rows.unit.name
        example = text_of(rows.sample[name][0].as_py()) if len(rows.sample[name]) else ""
        parts.append(
            f"{name!r} of the {what} holds {rows.table.column(name)[1]} such as {example!r}"
        )
    return " and ".join(parts)


def assigned_units(events: UserRows, users: UserRows, by: Sequence[str], *, timed: bool) -> Any:
    """A row for each assigned user with the sums of their events, and one for each unknown id.

    Besides the variables there are `is_assigned`, `events`, and the `early_events` that came before
    the assignment and count for nothing.
    """
    import narwhals as nw

    assigned = users.combined(users.values(), by)
    rows = events.values()
    shared = [name for name in by if name in events.labels.values()]
    early = {}
    if timed or len(shared) < len(by):
        start = {"start": nw.col("time")} if timed else {}
        starts = assigned.select(*by, "unit", **start)
        rows = rows.join(starts, on=[*shared, "unit"], how="left")
    if timed:
        is_early = (nw.col("time") < nw.col("start")).fill_null(False)
        values = {
            name: nw.when(is_early).then(0.0).otherwise(nw.col(name))
            for name in events.variables.values()
        }
        rows = rows.with_columns(early_events=nw.when(is_early).then(1), **values)
        early = {"early_events": nw.col("early_events").count()}
    rows = rows.select(*by, "unit", *events.variables.values(), *early)
    sums = events.combined(rows, by, **early).rename({"rows": "events"})
    joined = assigned.join(sums, on=[*by, "unit"], how="full", suffix="_of_events")
    zeros = ["events", *early, *events.variables.values()]
    return joined.with_columns(nw.col(*zeros).fill_null(0), is_assigned=~nw.col("rows").is_null())
