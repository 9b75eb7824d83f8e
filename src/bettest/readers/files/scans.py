"""Files and standard input, as one DuckDB query that reads them on demand."""

import base64
import glob
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from bettest.readers.files.csv_rows import CsvFile
from bettest.readers.files.delimited import prepare_text
from bettest.readers.files.paths import describe_path, partitions, short_names
from bettest.readers.files.sheets import prepare_sheets
from bettest.readers.files.unpacking import DAMAGE, unpack
from bettest.readers.names import listing
from bettest.readers.request import Request
from bettest.values.errors import BettestError

# A column that says which file or sheet each row is from.
Origin = Literal["file", "sheet"]
# DuckDB knows zones only by name. These have kept their offsets all year for decades.
_HALF_HOUR_ZONES = {
    "+04:30": "Asia/Kabul",
    "+05:30": "Asia/Kolkata",
    "+05:45": "Asia/Kathmandu",
    "+06:30": "Asia/Yangon",
    "+09:30": "Australia/Darwin",
}
_TO_MICROSECONDS = {"s": "* 1000000", "ms": "* 1000", "us": "", "ns": "// 1000"}


class Scan(NamedTuple):
    """What follows FROM in a query, with the names of its columns."""

    query: str
    names: list[str]
    label: str  # what messages call it
    constants: dict[str, str | None]  # further columns, with one value in every row
    semicolons: bool = False
    notes: tuple[str, ...] = ()
    formats: frozenset[str] = frozenset()  # of its files, as `unpack` names them


@contextmanager
def connect() -> Iterator[Any]:
    """A DuckDB of our own, which loads no extension and spills to a temporary folder."""
    import duckdb

    with tempfile.TemporaryDirectory(prefix="bettest-") as spill:
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": spill,
        }
        with duckdb.connect(config=settings) as connection:
            # In a notebook without ipywidgets the bar is off, and setting it at all is an error.
            if connection.execute("SELECT current_setting('enable_progress_bar')").fetchall()[0][0]:
                connection.execute("SET enable_progress_bar = false")
            yield connection.execute("SET TimeZone = 'UTC'")


def scan_files(
    paths: Sequence[Path], connection: Any, scratch: Path, request: Request, origin: Origin | None
) -> Scan:
    """One query over all the files, whose columns are c0, c1, ... Copies go under `scratch`."""
    scans, formats = [], set()
    for number, (path, short_name) in enumerate(zip(paths, short_names(paths), strict=True)):
        try:
            copy = scratch / str(number)
            unpacked = unpack(path, copy)
            formats.add(unpacked[1])
            parts = _scan_file(path, unpacked, connection, copy, request, origin)
        except DAMAGE as error:
            reason = getattr(error, "strerror", None) or error
            raise BettestError(f"Cannot read {describe_path(path)}: {reason}.") from None
        for part in parts:
            if origin == "file":
                part.constants["file"] = short_name
            scans.append(_with_constants(part))
    first = scans[0]
    notes = [note for scan in scans for note in scan.notes]
    if len(scans) > 1:
        notes.insert(0, f"Joined {len(scans)} {'sheets' if origin == 'sheet' else 'files'}.")
    return first._replace(
        query=_union([_select_like(scan, first) for scan in scans]),
        semicolons=any(scan.semicolons for scan in scans),
        notes=tuple(dict.fromkeys(notes)),
        formats=frozenset(formats),
    )


def explain_csv_error(message: str, label: str) -> str | None:
    """DuckDB's report of a bad line, in the words used for lines that are found here."""
    if not (line := re.search(r"CSV Error on Line: (\d+)", message)):
        return None
    if widths := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
        return (
            f"Line {line[1]} of {label} has {widths[2]} fields, but the header has {widths[1]}: "
            "put quotes around any value with the separator in it."
        )
    return f"Check the quotes in line {line[1]} of {label}." if "quote found" in message else None


def _scan_file(
    path: Path,
    unpacked: tuple[Path, str],
    connection: Any,
    scratch: Path,
    request: Request,
    origin: Origin | None,
) -> list[Scan]:
    label = describe_path(path)
    local, kind = unpacked
    if kind == "workbook":
        sheets = prepare_sheets(local, scratch, request, label, every=origin == "sheet")
        if origin != "sheet":
            return [_scan_csv(sheet, label, {}) for sheet in sheets.values()]
        return [
            _scan_csv(sheet, f"The sheet {title!r}", {"sheet": title})
            for title, sheet in sheets.items()
        ]
    if kind == "parquet":
        return [_scan_parquet(local, connection, label, partitions(path))]
    return [_scan_csv(prepare_text(local, scratch.with_suffix(".csv"), request, label), label, {})]


def _scan_csv(file: CsvFile, label: str, constants: dict[str, str | None]) -> Scan:
    # All text, so that ids keep their zeros and no type is guessed from the first rows.
    columns = ", ".join(f"c{place}: 'VARCHAR'" for place in range(len(file.names)))
    query = (
        f"read_csv({_path_literal(file.path)}, auto_detect = false, header = true, "
        f"delim = '{file.separator}', quote = '\"', escape = '\"', columns = {{{columns}}}, "
        f"null_padding = {not file.multiline}, compression = 'none', hive_partitioning = false)"
    )
    return Scan(query, file.names, label, constants, file.separator == ";", file.notes)


def _scan_parquet(
    path: Path, connection: Any, label: str, constants: dict[str, str | None]
) -> Scan:
    import pyarrow as pa

    query = f"read_parquet({_path_literal(path)}, hive_partitioning = false)"
    names, types = connection.sql(f"FROM {query}").columns, _arrow_types(path, connection)
    zones = [kind.tz for kind in types if pa.types.is_timestamp(kind)]
    if zone := next((zone for zone in zones if zone not in (None, "UTC")), None):
        _set_time_zone(zone, connection)
    # Parquet holds a duration as a bare integer, which would be averaged in an unknown unit.
    if any(map(pa.types.is_duration, types)):
        columns = ", ".join(
            f"to_microseconds(#{place} {_TO_MICROSECONDS[kind.unit]})"
            if pa.types.is_duration(kind)
            else f"#{place}"
            for place, kind in enumerate(types, 1)
        )
        query = f"(SELECT {columns} FROM {query})"
    return Scan(query, names, label, constants)


def _arrow_types(path: Path, connection: Any) -> list[Any]:
    """The types that a Parquet file's writer recorded, if any, which DuckDB does not look at."""
    import pyarrow as pa

    query = (
        f"SELECT value FROM parquet_kv_metadata({_path_literal(path)}) WHERE key = 'ARROW:schema'"
    )
    found = connection.sql(query).fetchall()
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(found[0][0]))).types if found else []


def _set_time_zone(zone: str, connection: Any) -> None:
    """Cut days in this zone."""
    zone = _HALF_HOUR_ZONES.get(zone, zone)
    if offset := re.fullmatch(r"([-+]\d\d):00", zone):
        zone = f"Etc/GMT{-int(offset[1]):+d}"  # these names have the opposite sign
    connection.execute(f"SET TimeZone = {_literal(zone)}")


def _with_constants(scan: Scan) -> Scan:
    """Add the constant columns. A column that the file has itself always wins."""
    own = {name.casefold() for name in scan.names}
    added = {name: value for name, value in scan.constants.items() if name.casefold() not in own}
    if not added:
        return scan
    values = ", ".join(f"{_literal(value)}::VARCHAR" for value in added.values())
    query = f"(SELECT *, {values} FROM {scan.query})"
    return scan._replace(query=query, names=[*scan.names, *added], constants={})


def _select_like(scan: Scan, first: Scan) -> str:
    """Select the columns of `scan` in the order that `first` has them."""
    own, wanted = ([name.casefold() for name in each.names] for each in (scan, first))
    if sorted(own) != sorted(wanted):
        raise BettestError(
            f"{scan.label} has the columns {listing(scan.names)}, but the first has "
            f"{listing(first.names)}: give tables with the same columns."
        )
    places = range(len(own)) if own == wanted else map(own.index, wanted)
    picked = ", ".join(f"#{place + 1} AS c{number}" for number, place in enumerate(places))
    return f"SELECT {picked} FROM {scan.query}"


def _union(selects: list[str]) -> str:
    """Joined by halves, since a chain of thousands would pass DuckDB's limit on depth."""
    half = len(selects) // 2
    if not half:
        return selects[0]
    return f"({_union(selects[:half])}) UNION ALL ({_union(selects[half:])})"


def _literal(text: str | None) -> str:
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"


def _path_literal(path: Path) -> str:
    return _literal(glob.escape(str(path.absolute())))
