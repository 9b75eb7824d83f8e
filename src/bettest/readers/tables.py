"""Any source as a Narwhals frame that stays in its own engine."""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bettest.readers import files
from bettest.readers.cells import Column, Floats, as_column
from bettest.readers.columns import Request
from bettest.readers.conditions import filtered
from bettest.readers.names import listing
from bettest.values.errors import BettestError

Read = TypeVar("Read")
SAMPLE = 2000  # the first rows, which show how a table is written


@dataclass(frozen=True)
class Table:
    # Its columns are c0, c1, ..., since each engine reads dots, stars or quotes in a name as code.
    frame: Any
    names: list[str]
    original: Any = None  # the caller's frame, if it is in memory
    files: tuple[Path, ...] = ()
    semicolons: bool = False
    notes: list[str] = field(default_factory=list)
    numbers: dict[str, Floats] = field(default_factory=dict)  # the columns read as numbers so far

    def alias(self, name: str) -> str:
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
        # A pandas column of objects may be text at the top and anything further down.
        mixed = alone.implementation.is_pandas() and alone.to_native().dtypes[alias] == "object"
        if mixed or dtype in (nw.Object, nw.Unknown, nw.Categorical, nw.Enum):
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

    def fetch_others(self, used: Sequence[str], most: int | None = None) -> dict[str, Column]:
        """The other columns that hold text, numbers or dates."""
        import narwhals as nw

        schema = self.frame.collect_schema()
        plain = (nw.String, nw.Categorical, nw.Enum, nw.Boolean, nw.Date, nw.Datetime)
        numbers = (nw.Int8, nw.Int16, nw.Int32, nw.Int64, nw.UInt32, nw.Float32, nw.Float64)
        names = [
            name
            for name in self.names
            if name not in used and schema[self.alias(name)] in (*plain, *numbers)
        ]
        return self.fetch(names, most) if names else {}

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


def wall_clock(column: Any, dtype: Any) -> Any:
    """Timestamps as a clock in their own zone shows them."""
    return column.dt.replace_time_zone(None) if dtype.time_zone else column


def collect(frame: Any) -> dict[str, Column]:
    import narwhals as nw

    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect(backend="pyarrow")
    table = frame.to_arrow()
    return {name: table[name].combine_chunks() for name in frame.columns}


@np.errstate(all="ignore")  # bad cells flow through as NaN or infinity until they are named
def read_source(source: Any, request: Request, read: Callable[[Table], Read]) -> Read:
    """Call `read` on the rows of `source` that were asked for, while its files are open."""
    sources = [source] if isinstance(source, str | os.PathLike) else source
    if not isinstance(sources, list | tuple) or not all(
        isinstance(item, str | os.PathLike) for item in sources
    ):
        try:
            return read(filtered(_from_frame(source), request))
        except (BettestError, MemoryError):
            raise
        except Exception as error:  # each engine has its own, for a type that it cannot convert
            reason = str(error).strip().partition("\n")[0]
            raise BettestError(
                f"Cannot read this {type(source).__name__} ({type(error).__name__}: {reason}). "
                "If a column has a rare type, cast it to text, 64-bit numbers or dates."
            ) from error
    import duckdb
    import narwhals as nw

    paths = files.find_paths(sources)
    with tempfile.TemporaryDirectory(prefix="bettest-") as folder:
        scratch = Path(folder)
        named = {
            files.settle(path, scratch / f"pipe{number}"): (
                "Standard input" if path == files.STANDARD_INPUT else str(path)
            )
            for number, path in enumerate(paths)
        }
        real = tuple(path for path in paths if path != files.STANDARD_INPUT)

        def attempt(tidy: bool) -> Read:
            with files.connect(scratch) as connection:
                scan = files.scan_files(named, connection, scratch, request, tidy=tidy)
                frame = nw.from_native(connection.sql(scan.query))
                notes = [f"Joined {len(paths)} files."] * (len(paths) > 1)
                notes += ["Skipped the lines above the header."] * scan.titled
                table = Table(frame, scan.names, None, real, scan.semicolons, notes)
                return read(filtered(table, request))

        # DuckDB reads only regular text, and may meet an irregular line anywhere in the file.
        with suppress(duckdb.Error):
            return attempt(tidy=False)
        try:
            return attempt(tidy=True)
        except duckdb.Error as error:
            reason = str(error).splitlines()[0]
            raise BettestError(
                f"Cannot read {listing(list(named.values()), 3)}: {reason}"
            ) from None


def _from_frame(source: Any) -> Table:
    import narwhals as nw

    if nw.dependencies.is_pandas_dataframe(source):
        # A groupby leaves the variant in the index.
        levels = [name for name in source.index.names if name and name not in source.columns]
        flat = source.reset_index(levels) if levels else source
        names = [str(name) for name in flat.columns]
        native = flat.set_axis([f"c{n}" for n in range(len(names))], axis=1)
        original = nw.from_native(source) if source.columns.is_unique else None
        return Table(nw.from_native(native.reset_index(drop=True)), names, original)
    frame = nw.from_native(source, pass_through=True)
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        raise BettestError(
            f"Cannot read a {type(source).__name__}: give a path, a list of paths, or a pandas, "
            "Polars, PyArrow, DuckDB, Ibis or PySpark table."
        )
    native = frame.to_native()
    names = list(native.columns if frame.implementation.is_spark_like() else frame.collect_schema())
    aliases = [f"c{n}" for n in range(len(names))]
    if frame.implementation.is_duckdb():
        renamed = native.project(", ".join(f"#{n + 1} AS c{n}" for n in range(len(names))))
    elif frame.implementation.is_spark_like():
        renamed = native.toDF(*aliases)
    else:
        renamed = frame.rename(dict(zip(names, aliases, strict=True)))
    return Table(nw.from_native(renamed), names, frame if isinstance(frame, nw.DataFrame) else None)
