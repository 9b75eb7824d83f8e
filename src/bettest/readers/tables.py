"""Any source as a Narwhals frame that stays in its own engine."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bettest.readers.cells import Column, Columns, Floats, as_column
from bettest.values.errors import BettestError

Expression = Any  # of Narwhals, which is imported only when a table is read
Sample = Columns  # the first rows
SAMPLE = 2000  # the first rows, which show how a table is written
_SCRATCH_VIEW = "bettest_scratch_view"


@dataclass(frozen=True)
class SourceTable:
    """The rows of a source, with what is known of how they were written."""

    # Its columns are c0, c1, ..., since each engine reads dots, stars or quotes in a name as code.
    frame: Any
    names: list[str]
    original: Any = None  # the caller's frame, if it is in memory
    files: tuple[Path, ...] = ()
    semicolons: bool = False  # as separators, which hint at a decimal comma
    notes: list[str] = field(default_factory=list)
    numbers: dict[str, Floats] = field(default_factory=dict)  # the columns read as numbers so far

    def alias(self, name: str) -> str:
        """What `frame` calls the column."""
        return f"c{self.names.index(name)}"

    def column(self, name: str) -> tuple[Any, Any]:
        """An expression for the column and its type, with categories and objects as text."""
        import narwhals as nw

        alias = self.alias(name)
        column = nw.col(alias)
        alone = self.frame.select(column)
        dtype = alone.collect_schema()[alias]
        if dtype.is_nested() or dtype in (nw.Binary, nw.Duration, nw.Time):
            raise BettestError(f"The column {name!r} is of the type {dtype}: give text or numbers.")
        in_pandas = alone.to_native().dtypes[alias] if alone.implementation.is_pandas() else None
        if zone := getattr(in_pandas, "tz", None):
            # Older versions of Narwhals do not know a zone with a name like America/New_York.
            return column, nw.Datetime(time_zone=str(zone))
        # A pandas column of objects may be text at the top and anything further down.
        if str(in_pandas) == "object" or dtype in (nw.Object, nw.Unknown, nw.Categorical, nw.Enum):
            return nw.when(~column.is_null()).then(column.cast(nw.String)).alias(alias), nw.String()
        return column, dtype

    def wall_clock(self, name: str) -> Any:
        """The column, with any timestamps as a clock in their own zone shows them."""
        column, dtype = self.column(name)
        return column.dt.replace_time_zone(None) if getattr(dtype, "time_zone", None) else column

    def day(self, name: str) -> Any:
        """The calendar day of each timestamp in the column, in its own zone."""
        # pandas has no type for dates, so its days are timestamps at midnight.
        if self.frame.implementation.is_pandas_like():
            return self.wall_clock(name).dt.truncate("1d")
        return self.column(name)[0].dt.date()

    def fetch(self, names: Sequence[str], most: int | None = None) -> dict[str, Column]:
        """The columns in memory, or their first `most` rows. Timestamps are wall-clock times."""
        frame = self.frame if most is None else self.frame.head(most)
        columns = collect(frame.select(self.wall_clock(name) for name in dict.fromkeys(names)))
        return {name: columns[self.alias(name)] for name in names}

    def sample(self, expression: Any) -> list[Any]:
        """The distinct values of an expression in the first rows, without nulls."""
        cells = collect(self.frame.head(SAMPLE).select(cell=expression))["cell"]
        return list(cells.unique().drop_null().to_pylist())

    def distinct(self, expression: Any, rows: Any = None, *, most: int) -> Column:
        """Up to `most` distinct values of an expression, in all rows or those that meet `rows`."""
        frame = self.frame if rows is None else self.frame.filter(rows)
        return collect(frame.select(cell=expression).unique().head(most))["cell"]

    @property
    def backend(self) -> Any:
        """The library that holds this table once it is in memory."""
        own = self.original is not None or self.frame.implementation.is_polars()
        return self.frame.implementation if own else "pyarrow"

    def in_memory(self) -> Any:
        """Every column. A file's figures are numbers, and its other text stays text."""
        import narwhals as nw

        if self.original is not None:
            return self.original
        frame = self.frame.lazy().collect(backend=self.backend)
        if self.backend == "pyarrow":
            frame = frame.with_columns(
                nw.new_series(self.alias(name), as_column(numbers), backend="pyarrow")
                for name, numbers in self.numbers.items()
                if frame.schema[self.alias(name)] == nw.String
            )
        return frame.rename(
            {
                f"c{n}": name if name and self.names.index(name) == n else f"column_{n + 1}"
                for n, name in enumerate(self.names)
            }
        )


def to_arrow(frame: Any) -> Any:
    """Run a Narwhals frame's query, and give the result as a PyArrow table."""
    import narwhals as nw

    return (
        frame.collect(backend="pyarrow") if isinstance(frame, nw.LazyFrame) else frame
    ).to_arrow()


def collect(frame: Any) -> dict[str, Column]:
    """Run a Narwhals frame's query, and give its columns by name."""
    table = to_arrow(frame)
    return {name: table[name].combine_chunks() for name in frame.columns}


def in_engine_of(rows: Any, frame: Any) -> Any:
    """The PyArrow table `rows` in the engine of the lazy `frame`, on its connection or session."""
    import narwhals as nw

    engine, native = frame.implementation, frame.to_native()
    if engine.is_duckdb():
        # A relation does not give out its connection, but runs a query on it. That query finds
        # `rows` among the local variables, and leaves behind a view, which the second one drops.
        relation = native.query(_SCRATCH_VIEW, "FROM rows")
        native.query(_SCRATCH_VIEW, f"DROP VIEW {_SCRATCH_VIEW}")
        return nw.from_native(relation.set_alias(f"rows_{id(rows)}"))
    session = native.sparkSession if engine.is_spark_like() else None
    return nw.from_native(rows).lazy(engine, session=session)


def like(source: Any, table: Any) -> Any:
    """The eager Narwhals frame `table` in the library of `source`, or in pandas if that is a file.

    A DuckDB result is on the connection of `source`, and a Spark one in its session.
    """
    import narwhals as nw

    frame = nw.from_native(source, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        return in_engine_of(table.to_arrow(), frame).to_native()
    if not isinstance(frame, nw.DataFrame):
        return table.to_pandas()
    if table.implementation == frame.implementation:
        return table.to_native()
    return nw.from_arrow(table.to_arrow(), backend=frame.implementation).to_native()
