"""The caller's own table, of any library, as a `SourceTable` that stays in its engine."""

from typing import Any

import numpy as np

from bettest.readers.names import is_id
from bettest.readers.tables import SourceTable
from bettest.values.errors import BettestError

# Where the digits of a UUID stand among its 36 letters. The others are dashes.
_UUID_DIGITS = [place for place in range(36) if place not in (8, 13, 18, 23)]


def from_frame(source: Any) -> SourceTable:
    import narwhals as nw

    if nw.dependencies.is_pandas_dataframe(source):
        return _from_pandas(source)
    if nw.dependencies.is_pyarrow_table(source):
        readable = type(source).from_arrays([*map(_readable, source.columns)], source.column_names)
        renamed = nw.from_native(readable.rename_columns(_aliases(source.column_names)))
        unique = len(set(source.column_names)) == source.num_columns
        return SourceTable(
            renamed, source.column_names, nw.from_native(readable) if unique else None
        )
    frame = nw.from_native(source, pass_through=True)
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        raise BettestError(
            f"Cannot read a {type(source).__name__}: give a path, a list of paths, or a pandas, "
            "Polars, PyArrow, DuckDB, Ibis or PySpark table."
        )
    native = frame.to_native()
    names = list(native.columns if frame.implementation.is_spark_like() else frame.collect_schema())
    # DuckDB and Spark are given places, since they would read a name as code.
    if frame.implementation.is_duckdb():
        renamed = native.project(", ".join(f"#{n + 1} AS c{n}" for n in range(len(names))))
    elif frame.implementation.is_spark_like():
        renamed = native.toDF(*_aliases(names))
    else:
        renamed = frame.rename(dict(zip(names, _aliases(names), strict=True)))
    return SourceTable(
        nw.from_native(renamed), names, frame if isinstance(frame, nw.DataFrame) else None
    )


def _aliases(names: list[str]) -> list[str]:
    return [f"c{place}" for place in range(len(names))]


def _from_pandas(source: Any) -> SourceTable:
    import narwhals as nw
    import pandas as pd
    import pyarrow as pa

    for place, dtype in enumerate(source.dtypes):
        if isinstance(dtype, pd.ArrowDtype):
            column = _readable(pa.array(source.iloc[:, place].array))
            source = source.copy(deep=False)
            source.isetitem(place, pd.arrays.ArrowExtensionArray(column))
    if source.columns.nlevels > 1:
        source = source.set_axis(_flat_names(source), axis=1)
    # A groupby leaves the variant in the index.
    levels = [name for name in source.index.names if name and name not in source.columns]
    flat = source.reset_index(levels) if levels else source
    names = [str(name) for name in flat.columns]
    native = flat.set_axis(_aliases(names), axis=1).reset_index(drop=True)
    original = nw.from_native(source) if source.columns.is_unique else None
    return SourceTable(nw.from_native(native), names, original)


def _flat_names(frame: Any) -> list[str]:
    """One name for each column of a `groupby().agg()`, as in a table of totals.

    The mean of revenue is `revenue_mean`, and its sum is `revenue`. A count is `count` if it is
    the number of users behind every figure, which a count of the non-blank revenues need not be.
    """
    levels = [[str(level) for level in column if str(level)] or [""] for column in frame.columns]
    names = ["_".join(parts) for parts in levels]
    figures = {place: parts for place, parts in enumerate(levels) if len(parts) == 2}
    counts = [place for place, (_, kind) in figures.items() if kind in ("count", "size", "nunique")]
    counted = {figures[place][0] for place in counts}
    of_all_users = (
        counted == {column for column, _ in figures.values()}
        or any(map(is_id, counted))
        or any(figures[place][1] == "size" for place in counts)
    )
    if counts and of_all_users and frame.iloc[:, counts].nunique(axis=1).eq(1).all():
        names[counts[0]] = "count"
    for place, (column, kind) in figures.items():
        if kind == "sum" and column not in names:
            names[place] = column
    return names


def _readable(column: Any) -> Any:
    """A PyArrow column, as ordinary text if it is of a type that PyArrow cannot compute on."""
    import pyarrow as pa

    kind = column.type
    if pa.types.is_dictionary(kind) and kind.value_type == pa.string_view():
        return column.cast(pa.dictionary(kind.index_type, pa.large_string()))
    if kind == pa.string_view():
        return column.cast(pa.large_string())
    if kind != pa.uuid():
        return column
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    return pa.chunked_array([_uuid_text(chunk.storage) for chunk in chunks], pa.large_string())


def _uuid_text(storage: Any) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    size, width = len(storage), storage.type.byte_width
    data = memoryview(storage.buffers()[1] or b"")[storage.offset * width :][: size * width]
    letters = np.full((size, 36), ord("-"), np.uint8)
    letters[:, _UUID_DIGITS] = np.frombuffer(data.hex().encode(), np.uint8).reshape(size, 2 * width)
    text = pa.Array.from_buffers(pa.binary(36), size, [None, pa.py_buffer(letters)])
    return pc.if_else(
        storage.is_valid(), text.cast(pa.large_binary()).cast(pa.large_string()), None
    )
