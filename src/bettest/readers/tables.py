"""Any source as a table that stays in its own engine, and the little that engines do differently.

Files and frames in memory are read by an embedded DuckDB. Every query is written in Narwhals.
"""

import datetime
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import duckdb
import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from bettest.readers.files import (
    STANDARD_INPUT,
    File,
    Part,
    Scanner,
    explain_csv_error,
    find_files,
)
from bettest.readers.names import is_id
from bettest.readers.options import ReadOptions, Source
from bettest.readers.text_files import IsName
from bettest.values.errors import BettestError

Query = nw.LazyFrame[Any]
Frame = nw.DataFrame[Any]
Kind = Literal["integer", "number", "flag", "text", "date", "timestamp", "other"]

ASSIGNMENTS, EVENTS = "assignments", "events"
SAMPLE = 2000  # the first rows, which show how a table is written
MICROSECONDS_A_DAY = 86_400_000_000
# The queries are tested or compiled for these. A table of any other is copied, up to a limit.
_IBIS_BACK_ENDS = ("duckdb", "postgres", "clickhouse", "bigquery", "snowflake")
_MOST_COPIED = 10_000_000
_ROWS_A_BATCH = 131_072
_ENGINES = ("duckdb", "_duckdb", "narwhals", "pandas", "polars", "pyarrow", "ibis", "py4j")
_SCRATCH_VIEW = "bettest_scratch_view"


@dataclass(eq=False)
class Table:
    """The rows of a source.

    Attributes:
        frame: The rows, under the names c0, c1, ..., since each engine reads dots, stars or
            quotes in a name as code.
        names: The columns' own names.
        connection: The embedded DuckDB, if that is what reads the rows.
        original: The caller's frame, unless it is a database's.
        recorded: The types that Parquet files record for Arrow.
        semicolons: Whether those separate a file's columns, which hints at a decimal comma.
        is_typed: False for a text file, whose every cell is text.
    """

    frame: Frame | Query
    names: list[str]
    connection: duckdb.DuckDBPyConnection | None = None
    original: Frame | Query | None = None
    recorded: Mapping[str, pa.DataType] = field(default_factory=dict)
    files: tuple[Path, ...] = ()
    semicolons: bool = False
    is_typed: bool = True
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self._examples: dict[str, list[Any]] = {}
        self._blanks: dict[str, bool] = {}

    def alias(self, name: str) -> str:
        """What `frame` calls a column."""
        return f"c{self.names.index(name)}"

    @cached_property
    def _dtypes(self) -> Mapping[str, nw.dtypes.DType]:
        return self.frame.collect_schema()

    def dtype(self, name: str) -> nw.dtypes.DType:
        """A column's type. pandas holds any mixture of text, numbers and dates as objects."""
        native = self._pandas_dtype(name)
        if isinstance(native, pd.DatetimeTZDtype):
            return nw.Datetime()
        if pa.types.is_duration(self.recorded.get(name, pa.null())):
            return nw.Duration()
        return nw.Object() if native == "object" else self._dtypes[self.alias(name)]

    def _pandas_dtype(self, name: str) -> object:
        is_pandas = self.frame.implementation.is_pandas()
        return self.frame.to_native().dtypes[self.alias(name)] if is_pandas else None

    def kind(self, name: str) -> Kind:
        """What a column holds, going by its type. Categories and UUIDs are text."""
        dtype, engine = self.dtype(name), self.frame.implementation
        if dtype in (nw.Int128, nw.UInt128) and engine.is_polars():
            return "other"
        if dtype.is_numeric():
            return "integer" if dtype.is_integer() else "number"
        is_untyped = dtype in (nw.Object, nw.Unknown) and (engine.is_pandas() or is_id(name))
        if is_untyped or dtype in (nw.String, nw.Categorical, nw.Enum):
            return "text"
        kinds: dict[object, Kind] = {nw.Boolean: "flag", nw.Date: "date", nw.Datetime: "timestamp"}
        return kinds.get(dtype.base_type(), "other")

    @property
    def plain_names(self) -> list[str]:
        """The columns of text, numbers and times."""
        return [name for name in dict.fromkeys(self.names) if self.kind(name) != "other"]

    def zone(self, name: str) -> datetime.tzinfo | None:
        """The time zone of a column of timestamps, if it has one."""
        zone = getattr(self._pandas_dtype(name) or self.recorded.get(name), "tz", None)
        zone = zone or getattr(self.dtype(name), "time_zone", None)
        found: datetime.tzinfo | None = pd.Timestamp(0, tz=zone).tzinfo
        return found

    def may_be_blank(self, name: str) -> bool:
        """False if a column of numbers is known to have no null and no NaN."""
        if not isinstance(self.frame, nw.DataFrame) or self.kind(name) == "text":
            return True
        if name not in self._blanks:
            column = self.frame[self.alias(name)]
            has_nan = column.dtype.is_float() and column.is_nan().any()
            self._blanks[name] = bool(has_nan or column.null_count())
        return self._blanks[name]

    def select(self, names: Iterable[str], most: int | None = None) -> Query:
        """A query of some columns, or of their first `most` rows. A frame's are not copied."""
        names = list(dict.fromkeys(names)) or self.plain_names[:1]
        aliases = list(map(self.alias, names))
        rows = self.frame if most is None else self.frame.head(most)
        if self.connection is not None and not self.files_are_streamed:
            rows = nw.from_native(self.connection.from_arrow(_to_arrow(rows, aliases)))
        else:
            rows = rows.select(aliases)
        texts = [self.alias(name) for name in names if self.kind(name) == "text"]
        return (rows.with_columns(nw.col(texts).cast(nw.String)) if texts else rows).lazy()

    def stored(self, query: Query) -> Query:
        """The rows of a query in this table's engine, for one that is run several times.

        The embedded DuckDB runs it now and holds them. Nothing is written to any other engine.
        """
        if self.connection is None:
            return query
        query.to_native().create(name := f"stored_{uuid.uuid4().hex}")
        return _wrap(self.connection.table(name))

    @property
    def files_are_streamed(self) -> bool:
        """Whether the rows are in files, which the embedded DuckDB reads for each query."""
        return self.connection is not None and self.frame.implementation.is_duckdb()

    @cached_property
    def sample(self) -> pd.DataFrame:
        """The first rows of the plain columns, under their own names."""
        rows = fetch(self.select(self.plain_names, SAMPLE))
        return rows.set_axis(self.plain_names, axis=1)

    def examples(self, name: str) -> list[Any]:
        """The values that show how a column is written: those of the first rows, and any added."""
        if name not in self._examples:
            self._examples[name] = self.sample[name].dropna().unique().to_numpy(object).tolist()
        return self._examples[name]


@contextmanager
def open_tables(
    sources: Mapping[str, Source], options: ReadOptions, is_name: IsName
) -> Iterator[dict[str, Table]]:
    """A table for each source, for as long as their files are open."""
    files = {name: _files_of(source) for name, source in sources.items()}
    every = [file for some in files.values() for file in some]
    if sum(file.path == STANDARD_INPUT for file in every) > 1:
        raise BettestError("Standard input can be read only once: name a file for one table.")
    with (
        tempfile.TemporaryDirectory(prefix="bettest-") as scratch,
        _connect(scratch) as connection,
        _naming_engine_errors(every, only_files=all(files.values())),
        # The figures of a bad row are NaN or infinite until it is named.
        np.errstate(all="ignore"),
    ):
        scanner, tables = Scanner(Path(scratch), options, is_name), {}
        for name, source in sources.items():
            part: Part = "assignments" if name == ASSIGNMENTS else "events"
            if files[name]:
                part = part if len(sources) > 1 else "table"
                tables[name] = _from_files(files[name], scanner, part, connection)
            else:
                tables[name] = _from_frame(source, connection)
        scanner.refuse_idle_options()
        yield tables


def _files_of(source: Source) -> list[File]:
    items = source if isinstance(source, list | tuple) else [source]
    paths = [item for item in items if isinstance(item, str | os.PathLike)]
    return find_files(paths) if len(paths) == len(items) else []


def _connect(scratch: str) -> duckdb.DuckDBPyConnection:
    """A DuckDB of our own, which loads no extension and spills to the folder `scratch`."""
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": scratch,
    }
    connection = duckdb.connect(config=settings)
    # In a notebook without ipywidgets the bar is off, and setting it at all is an error.
    if connection.execute("SELECT current_setting('enable_progress_bar')").fetchall()[0][0]:
        connection.execute("SET enable_progress_bar = false")
    return connection.execute("SET TimeZone = 'UTC'")


@contextmanager
def _naming_engine_errors(files: Sequence[File], *, only_files: bool) -> Iterator[None]:
    """An engine meets a bad line, or a type that it cannot convert, only when a query runs."""
    try:
        yield
    except (BettestError, MemoryError):
        raise
    except Exception as error:  # each engine has its own kinds, and some raise Python's
        reason = str(error).strip().partition("\n")[0]
        if "different connections" in reason:
            raise BettestError(
                "The events and the assignments are on different connections, so they cannot be "
                "joined. Open both on one connection, or give the assignments as a dataframe."
            ) from error
        # DuckDB names the file among the details.
        named = [file for file in files if f"file = {file.path.absolute()}\n" in str(error)]
        label = str((named or files)[0]) if named or len(files) == 1 else "one of the files"
        if explained := explain_csv_error(str(error), label):
            raise BettestError(explained) from error
        if not only_files:
            raise BettestError(
                f"The table's engine failed ({type(error).__name__}: {reason}). If a column has a "
                "rare type, cast it to text, 64-bit numbers or timestamps. If the connection is "
                "read-only, put the events and the assignments in the same database."
            ) from error
        if isinstance(error, OSError) or type(error).__module__.startswith(_ENGINES):
            raise BettestError(f"Cannot read {label}: {reason}") from error
        raise


def _from_files(
    files: Sequence[File], scanner: Scanner, part: Part, connection: duckdb.DuckDBPyConnection
) -> Table:
    scan = scanner.scan(files, part)
    return Table(
        _from_duckdb(connection.sql(f"FROM {scan.query}")),
        scan.names,
        connection,
        recorded=scan.arrow_types,
        files=tuple(file.path for file in files if file.path != STANDARD_INPUT),
        semicolons=scan.semicolons,
        is_typed=bool(scan.arrow_types),
        notes=scan.notes,
    )


def _from_duckdb(relation: duckdb.DuckDBPyRelation) -> Query:
    """Columns go by their places, and types that Narwhals does not know become ones it does."""
    known = {"TIMESTAMPTZ_NS": "::TIMESTAMPTZ", "UUID": "::VARCHAR"}
    columns = (
        f"#{place + 1}{known.get(str(kind), '')} AS c{place}"
        for place, kind in enumerate(relation.types)
    )
    return nw.from_native(relation.project(", ".join(columns)))


def _from_frame(source: Any, connection: duckdb.DuckDBPyConnection) -> Table:
    if isinstance(source, pd.DataFrame):
        flat = _flattened(source)
        aliased = flat.set_axis(_aliases(flat.columns), axis=1).reset_index(drop=True)
        original = nw.from_native(source) if source.columns.is_unique else None
        return Table(nw.from_native(aliased), list(map(str, flat.columns)), connection, original)
    if isinstance(source, pa.Table):
        names = source.column_names
        original = nw.from_native(source) if len(set(names)) == len(names) else None
        aliased = nw.from_native(source.rename_columns(_aliases(names)))
        return Table(aliased, names, connection, original, {c.name: c.type for c in source.schema})
    if isinstance(source, duckdb.DuckDBPyRelation):
        return Table(_from_duckdb(source), source.columns)
    frame = nw.from_native(source, pass_through=True)
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        raise BettestError(
            f"Cannot read a {type(source).__name__}: give a path, a list of paths, or a pandas, "
            "Polars, PyArrow, DuckDB, Ibis or PySpark table."
        )
    if frame.implementation.is_spark_like():
        return Table(nw.from_native(source.toDF(*_aliases(source.columns))), source.columns)
    names = frame.collect_schema().names()
    aliased = frame.rename(dict(zip(names, _aliases(names), strict=True)))
    if not frame.implementation.is_ibis():
        return Table(aliased, names, connection, frame)
    if (back_end := source.get_backend().name) in _IBIS_BACK_ENDS:
        return Table(aliased, names)
    rows = source.head(_MOST_COPIED + 1).to_pyarrow()
    if len(rows) > _MOST_COPIED:
        raise BettestError(
            f"Only {', '.join(_IBIS_BACK_ENDS)} are queried in place. A table of {back_end} is "
            f"copied, and this one has over {_MOST_COPIED:,} rows: export it to Parquet."
        )
    return replace(_from_frame(rows, connection), notes=(f"Copied the rows from {back_end}.",))


def _aliases(names: Iterable[object]) -> list[str]:
    return [f"c{place}" for place, _ in enumerate(names)]


def _flattened(frame: pd.DataFrame) -> pd.DataFrame:
    """With one level of names, and with the named index that a `groupby` leaves as columns.

    After `groupby().agg()`, the mean of revenue is `revenue_mean`, and its sum is `revenue`. A
    count is `count` if it is of all users, which a count of the non-blank revenues need not be.
    """
    if frame.columns.nlevels > 1:
        levels = [[str(level) for level in column if str(level)] for column in frame.columns]
        names = ["_".join(parts) for parts in levels]
        figures = {place: parts for place, parts in enumerate(levels) if len(parts) == 2}
        counts = [at for at, (_, kind) in figures.items() if kind in ("count", "size", "nunique")]
        counted = {figures[place][0] for place in counts}
        are_of_all_users = (
            counted == {column for column, _ in figures.values()}
            or any(map(is_id, counted))
            or any(figures[place][1] == "size" for place in counts)
        )
        if counts and are_of_all_users and frame.iloc[:, counts].nunique(axis=1).eq(1).all():
            names[counts[0]] = "count"
        for place, (column, kind) in figures.items():
            if kind == "sum" and column not in names:
                names[place] = column
        frame = frame.set_axis(names, axis=1)
    index = [name for name in frame.index.names if name and name not in frame.columns]
    return frame.reset_index(index) if index else frame


def _to_arrow(rows: Frame | Query, names: Sequence[str]) -> pa.Table:
    """Some columns of rows in memory, in types that both DuckDB and PyArrow compute on."""
    if rows.implementation.is_pandas():
        # One by one, since pandas copies to select several.
        columns = [rows.to_native()[name] for name in names]
        columns = [one.astype("string[pyarrow]") if one.dtype == object else one for one in columns]
        table = pa.table(list(map(pa.array, columns)), names)
    else:
        table = rows.select(names).lazy().collect().to_arrow()
    fields = (
        column.with_type(pa.large_string()) if column.type == pa.string_view() else column
        for column in table.schema
    )
    # DuckDB gives each batch to one thread.
    table = table.cast(pa.schema(fields))
    return pa.Table.from_batches(table.to_batches(_ROWS_A_BATCH), table.schema)


def fetch(query: Query) -> pd.DataFrame:
    """Run a query. The columns keep their Arrow types, so that long ids stay whole."""
    return fetch_arrow(query).to_pandas(types_mapper=pd.ArrowDtype)


def fetch_arrow(query: Query) -> pa.Table:
    """Run a query."""
    return query.collect(backend="pyarrow").to_arrow()


def with_microseconds(query: Query, source: str, target: str) -> Query:
    """Add the microseconds from 1970 to each date, timestamp or ISO text of the column `source`.

    A time with no zone is counted as if it were in UTC.
    """
    native, dtype = query.to_native(), query.collect_schema()[source]
    is_zoned = bool(getattr(dtype, "time_zone", None))
    if query.implementation.is_duckdb():
        time = source if is_zoned else f"TRY_CAST({source} AS TIMESTAMP)"
        return _wrap(native.project(f"*, epoch_us({time}) AS {target}"))
    if query.implementation.is_spark_like():
        time = f"TRY_CAST({source} AS TIMESTAMP_NTZ)"
        elapsed = f"timestampdiff(MICROSECOND, TIMESTAMP_NTZ'1970-01-01 00:00:00', {time})"
        ticks = f"unix_micros({source})" if is_zoned else elapsed
        return _wrap(native.selectExpr("*", f"{ticks} AS {target}"))
    return _wrap(native.mutate(**{target: _ibis_microseconds(native[source], is_zoned)}))


_wrap: Callable[[Any], Query] = nw.from_native


def _ibis_microseconds(time: Any, is_zoned: bool) -> Any:
    """By the calendar, since warehouses disagree on the Unix time of a time with no zone."""
    if time.type().is_string():
        time = time.cast("timestamp(6)")
    engine = time.get_backend().name
    if engine == "postgres":
        import ibis

        # PostgreSQL's EXTRACT gives a decimal, and is far slower.
        @ibis.udf.scalar.builtin  # type: ignore[untyped-decorator]
        def date_part(field: str, time) -> float: ...  # type: ignore[empty-body, no-untyped-def]

        return (date_part("epoch", time) * 1e6).cast("int64")
    if is_zoned and engine != "clickhouse":
        # On DuckDB, `epoch_seconds` goes by the session's zone.
        return time.delta(datetime.datetime.fromtimestamp(0, datetime.UTC), unit="microsecond")
    if is_zoned:
        seconds = time.truncate("s").epoch_seconds().cast("int64")
    else:
        years = time.year().cast("int64") - 1970
        # Every fourth year is a leap year from 1901 to 2099.
        days = 365 * years + (years + 1) // 4 + time.day_of_year().cast("int64") - 1
        if time.type().is_date():
            return days * MICROSECONDS_A_DAY
        seconds = ((days * 24 + time.hour()) * 60 + time.minute()) * 60 + time.second()
    return (seconds * 1_000_000 + time.microsecond()).cast("int64")


def computed_once(query: Query) -> Query:
    """The same rows. PostgreSQL computes a column again at each use, unless a LIMIT hides how."""
    is_postgres = (
        query.implementation.is_ibis() and query.to_native().get_backend().name == "postgres"
    )
    return query.head(2**62) if is_postgres else query


def share_an_engine(first: Table, second: Table) -> bool:
    """Whether one query can read both tables."""
    if first.connection is not None or second.connection is not None:
        return first.connection is second.connection
    frames = first.frame, second.frame
    if all(frame.implementation.is_ibis() for frame in frames):
        # Ibis would look for both in one database, and might find another table of the same name.
        return frames[0].to_native().get_backend() is frames[1].to_native().get_backend()
    return frames[0].implementation == frames[1].implementation


def in_engine_of(host: Query, rows: pa.Table) -> Query:
    """A copy of some rows in the engine of `host`, on its connection or session."""
    engine, native = host.implementation, host.to_native()
    if engine.is_duckdb():
        # A relation does not give out its connection, but runs a query on it. That query finds
        # `rows` among the local variables, and leaves behind a view, which the second one drops.
        relation = native.query(_SCRATCH_VIEW, "FROM rows")
        native.query(_SCRATCH_VIEW, f"DROP VIEW {_SCRATCH_VIEW}")
        return _wrap(relation.set_alias(f"rows_{id(rows)}"))
    session = native.sparkSession if engine.is_spark_like() else None
    return nw.from_native(rows).lazy(engine, session=session)  # type: ignore[no-any-return]


def like(source: Any, table: Frame) -> Any:
    """A table in the library of `source`, or in pandas if that is a file.

    A DuckDB result is on the connection of `source`, and a Spark one in its session.
    """
    frame = nw.from_native(source, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        return in_engine_of(frame, table.to_arrow()).to_native()
    if not isinstance(frame, nw.DataFrame):
        return table.to_pandas()
    if table.implementation == frame.implementation:
        return table.to_native()
    return nw.from_arrow(table.to_arrow(), backend=frame.implementation).to_native()
