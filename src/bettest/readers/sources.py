"""Any sources, opened as tables in one engine."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bettest.readers.files.paths import STANDARD_INPUT, describe_path, find_paths
from bettest.readers.files.scans import Origin, Scan, connect, explain_csv_error, scan_files
from bettest.readers.frames import from_frame
from bettest.readers.options import Source
from bettest.readers.request import Request
from bettest.readers.tables import SourceTable, in_engine_of, to_arrow
from bettest.values.errors import BettestError, option

_ENGINES = (
    "duckdb",
    "_duckdb",
    "narwhals",
    "pandas",
    "polars",
    "pyarrow",
    "ibis",
    "pyspark",
    "py4j",
)
_TWO_CONNECTIONS = (
    "The events and the assignments are on different connections, so they cannot be joined. Open "
    "both on one connection, or give the assignments as a dataframe or a file."
)


@contextmanager
def open_tables(
    request: Request, *sources: Source, origin: Origin | None = None
) -> Iterator[list[SourceTable]]:
    """Yield a `SourceTable` for each source, while their files are open.

    Tables that are all in memory stay as they are. Otherwise they all join the engine of the first
    that is not, so that they can be joined. `origin` adds a column to the first source, which
    names the file or the sheet of each row.
    """
    paths = [_paths(source) for source in sources]
    if sum(STANDARD_INPUT in some for some in paths) > 1:
        raise BettestError("Standard input can be read only once: name a file for one table.")
    labels = [describe_path(path) for some in paths for path in some]
    # Bad cells flow through as NaN or infinity until they are named.
    with _naming_engine_errors(sources[0], labels), np.errstate(all="ignore"), ExitStack() as stack:
        connection = stack.enter_context(connect()) if labels else None
        tables: list[SourceTable] = []
        formats: set[str] = set()
        for source, own in zip(sources, paths, strict=True):
            if own:
                scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="bettest-"))
                wanted = None if tables else origin
                scan = scan_files(own, connection, Path(scratch), request, wanted)
                formats |= scan.formats
                tables.append(_from_files(own, connection, scan))
            else:
                tables.append(from_frame(source))
        _refuse_idle_options(request, formats)
        yield _in_one_engine(tables, [bool(own) for own in paths])


def _paths(source: Source) -> list[Path]:
    """The files that a source names, or none if it is a table."""
    items = source if isinstance(source, list | tuple) else [source]
    return find_paths(items) if all(isinstance(item, str | os.PathLike) for item in items) else []


def _refuse_idle_options(request: Request, formats: set[str]) -> None:
    """An option for a format that no source has would be dropped, and may mean a wrong file."""
    if request.sheet is not None and "workbook" not in formats:
        raise BettestError(
            f"{option('sheet')} picks a sheet of a workbook, and these data are not in one: drop "
            "it, or give the workbook."
        )
    if request.encoding is not None and "text" not in formats:
        raise BettestError(
            f"{option('encoding')} is for a text file, and these data are not in one: drop it."
        )


def _from_files(paths: list[Path], connection: Any, scan: Scan) -> SourceTable:
    import narwhals as nw

    return SourceTable(
        nw.from_native(connection.sql(scan.query)),
        scan.names,
        files=tuple(path for path in paths if path != STANDARD_INPUT),
        semicolons=scan.semicolons,
        notes=list(scan.notes),
    )


def _in_one_engine(tables: list[SourceTable], from_files: list[bool]) -> list[SourceTable]:
    import narwhals as nw

    lazy = [place for place, table in enumerate(tables) if isinstance(table.frame, nw.LazyFrame)]
    if not lazy:
        return tables
    in_ibis = [table.frame for table in tables if table.frame.implementation.is_ibis()]
    # Ibis would look for both tables in one database, and might find another of the same name.
    if len({id(backend) for frame in in_ibis for backend in _backends(frame.to_native())}) > 1:
        raise BettestError(_TWO_CONNECTIONS)
    # Files are on a DuckDB connection of our own, which is not that of the caller's relation.
    engines = [(table.frame.implementation, from_files[n]) for n, table in enumerate(tables)]
    host = lazy[0]
    return [
        table if n in lazy and engines[n] == engines[host] else _moved(table, tables[host])
        for n, table in enumerate(tables)
    ]


def _moved(table: SourceTable, host: SourceTable) -> SourceTable:
    """A copy of `table` in the engine of `host`."""
    frame = table.frame
    if frame.implementation.is_pandas():
        # PyArrow cannot take a column of mixed objects, which `column` turns into text.
        kinds = zip(table.names, frame.to_native().dtypes, strict=True)
        mixed = dict.fromkeys(name for name, kind in kinds if kind == "object")
        frame = frame.with_columns(table.column(name)[0] for name in mixed)
    return replace(table, frame=in_engine_of(to_arrow(frame), host.frame), original=None)


def _backends(table: Any) -> list[Any]:
    """The connections that an Ibis table reads from: none if its rows are in memory."""
    import ibis.expr.operations as ops  # type: ignore[import-untyped]

    return [node.source for node in table.op().find((ops.DatabaseTable, ops.SQLQueryResult))]


@contextmanager
def _naming_engine_errors(source: Source, labels: Sequence[str]) -> Iterator[None]:
    """An engine meets a bad line, or a type that it cannot convert, only when a query runs."""
    try:
        yield
    except (BettestError, MemoryError):
        raise
    except Exception as error:  # each engine has its own kinds, and some raise Python's
        reason = str(error).strip().partition("\n")[0]
        if "different connections" in reason:
            raise BettestError(_TWO_CONNECTIONS) from error
        if not labels:
            raise BettestError(
                f"Cannot read this {type(source).__name__} ({type(error).__name__}: {reason}). "
                "If a column has a rare type, cast it to text, 64-bit numbers or dates."
            ) from error
        if not (isinstance(error, OSError) or type(error).__module__.startswith(_ENGINES)):
            raise
        # DuckDB names the file among the details.
        named = [label for label in labels if f"file = {Path(label).absolute()}\n" in str(error)]
        label = (named or labels)[0] if named or len(labels) == 1 else "one of the files"
        explained = explain_csv_error(str(error), label)
        raise BettestError(explained or f"Cannot read {label}: {reason}") from error
