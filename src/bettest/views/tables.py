"""The table of an archive as a CSV, Parquet or JSON file."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from bettest.values.errors import BettestError
from bettest.values.files import FilePath, replacing
from bettest.values.plain import plain

if TYPE_CHECKING:
    import pyarrow as pa

_CHUNK = 20_000  # rows that are held as Python objects at a time
# What a spreadsheet would run as a formula, and the signed numbers among it, which it would not.
_FORMULA = r"^(\s*[-=+@＝＋－＠]|[\t\r\n])"  # noqa: RUF001
_NUMBER = r"^[-+]([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?%?$"


def check_table_path(path: FilePath) -> None:
    """Refuse a format that cannot be written, before the work is done."""
    if Path(path).suffix.lower() not in _WRITERS:
        raise BettestError(
            f"Cannot save the table as {path}: end its name in .csv, .parquet or .json."
        )


def write_table(table: "pa.Table", path: FilePath) -> None:
    """Write a PyArrow table whole or not at all, in the format that the name ends in."""
    check_table_path(path)
    with replacing(path) as scratch:
        _WRITERS[Path(path).suffix.lower()](table, scratch)


def json_rows(table: "pa.Table") -> Iterator[str]:
    """A strict JSON array with an object a line, in pieces, so that memory stays flat."""
    encoder = json.JSONEncoder(allow_nan=False, default=str)
    yield "["
    for start in range(0, len(table), _CHUNK):
        rows = plain(table.slice(start, _CHUNK).to_pylist())
        yield ("," if start else "") + "\n" + ",\n".join(map(encoder.encode, rows))
    yield "\n]"


def _write_json(table: "pa.Table", path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json_rows(table))
        file.write("\n")


def _write_parquet(table: "pa.Table", path: Path) -> None:
    from pyarrow import parquet

    parquet.write_table(table, path)


def _write_csv(table: "pa.Table", path: Path) -> None:
    import pyarrow as pa
    from pyarrow import csv

    names = _as_text(pa.array(table.column_names)).to_pylist()
    csv.write_csv(pa.table([*map(_as_text, table.columns)], names), path)


def _as_text(column: "pa.Array") -> "pa.Array":
    """With an apostrophe before any text that a spreadsheet would take for a formula."""
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = column.type
    if pa.types.is_nested(kind) or "binary" in str(kind) or "extension" in str(kind):
        column = pa.array([None if cell is None else str(cell) for cell in column.to_pylist()])
    if "string" not in str(column.type):
        return column
    column = column.cast(pa.string())
    formula, number = (pc.match_substring_regex(column, each) for each in (_FORMULA, _NUMBER))
    if not pc.any(unsafe := pc.and_not(formula, number)).as_py():
        return column
    return pc.if_else(unsafe, pc.binary_join_element_wise("'", column, ""), column)


_WRITERS: dict[str, Callable[["pa.Table", Path], None]] = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".json": _write_json,
}
