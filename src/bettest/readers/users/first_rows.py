"""Each unit's first row, which gives it its segments: the earliest, or else the highest up."""

from collections.abc import Sequence
from typing import Any


def with_places(frame: Any) -> Any:
    """The frame with each row's `place`, which Narwhals gives only to rows that are sorted."""
    import narwhals as nw

    engine, native = frame.implementation, frame.to_native()
    if engine.is_duckdb():
        return nw.from_native(native.project("*, row_number() OVER () AS place"))
    if engine.is_polars():
        return nw.from_native(native.with_row_index("place"))
    if engine.is_ibis():
        return nw.from_native(native.mutate(place=nw.get_native_namespace(frame).row_number()))
    return nw.from_native(native.selectExpr("*", "monotonically_increasing_id() AS place"))


def from_first_rows(frame: Any, columns: Sequence[str], unit: Sequence[str]) -> Any:
    """Blank out `columns` but in each unit's earliest row."""
    import narwhals as nw

    order = ["place"]
    if "time" in frame.collect_schema():
        frame = frame.with_columns(untimed=nw.col("time").is_null())
        order = ["untimed", "time", "place"]
    frame = frame.with_columns(turn=nw.col("place").cum_count().over(*unit, order_by=order))
    return frame.with_columns(
        **{name: nw.when(nw.col("turn") == 1).then(nw.col(name)) for name in columns}
    )
