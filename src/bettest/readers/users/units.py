"""One table's rows, combined inside its engine into a row for each unit."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bettest.readers.bounds import Expression
from bettest.readers.cells import BLANK, Column, as_array
from bettest.readers.columns import Keys
from bettest.readers.conditions import condition_test
from bettest.readers.request import Request
from bettest.readers.tables import Table, beside, collect
from bettest.readers.totals.summaries import NOT_AN_ARM
from bettest.readers.users.arm_codes import ArmCodes
from bettest.readers.users.ids import Sample, Unit
from bettest.readers.users.numbers import Numbers, Style, guess_numbers, survey_numbers
from bettest.readers.users.variables import Variable

_BLANK_IDS = ["", "NA", "N/A", "NaN", "nan", "null", "NULL", "None", "\\N"]
_PADDING = r"^\s+|(\.0)?\s+$|\.0$"
# The share of rows that may repeat an id which is not known to be a user's.
_MOST_REPEATED = 0.01
# Whole ids are ticked off in a table if it needs no more than this many places a row.
_SPARSEST_IDS = 16


@dataclass
class UserRows:
    """The rows of one table, under the names that the queries use.

    The frame has `arm`, `unit`, `day` and `time` where the table has such columns, and the columns
    in `labels`. Each variable's result is under its name in `variables`.
    """

    table: Table
    sample: Sample
    keys: Keys
    unit: Unit | None
    labels: Mapping[str, str]  # of the experiment, the segments and the like, by their column
    variables: Mapping[Variable, str]
    blank_as_zero: bool
    frame: Any = None
    repeats: bool = False  # whether some unit may have several rows
    never_null: set[str] = field(default_factory=set)  # the columns for which that is known
    numbers: dict[Variable, Numbers] = field(default_factory=dict)
    arm_codes: ArmCodes | None = None  # if the units are combined and their arms are text

    def select(self, times: Mapping[str, Expression], request: Request, connection: Any) -> None:
        """Take the columns that are needed. Those of a table in memory go to DuckDB, uncopied."""
        import narwhals as nw

        table, schema = self.table, self.table.frame.collect_schema()
        names = {**{alias: name for name, alias in self.labels.items()}, "arm": self.keys.variant}
        names["unit"] = self.unit and self.unit.name
        names |= {self._source(v): v.column for v in self.variables if v.condition is None}
        columns, categories = dict(times), []
        for alias, name in names.items():
            if name is not None and schema[table.alias(name)] in (nw.Categorical, nw.Enum):
                columns[alias] = nw.col(table.alias(name))
                categories.append(alias)
            elif name is not None:
                columns[alias] = table.column(name)[0]
        for variable in self.variables:
            if variable.condition is not None:
                columns[self._source(variable)] = condition_test(table, variable.condition, request)
        frame, are_distinct = table.frame.select(**columns), False
        if isinstance(frame, nw.DataFrame):
            rows = frame.to_arrow()
            are_distinct = self.unit is not None and _are_plainly_distinct(rows["unit"])
            self.never_null = {name for name in rows.column_names if not rows[name].null_count}
            frame = nw.from_native(connection.from_arrow(rows))
        frame = frame.with_columns(nw.col(*categories).cast(nw.String)) if categories else frame
        schema = frame.collect_schema()
        if "arm" in schema and schema["arm"].is_float():
            frame = frame.with_columns(nw.col("arm").fill_nan(None))
        if self.unit is not None and not are_distinct:
            frame = frame.with_columns(unit=_tidy_ids(schema["unit"], self.sample[self.unit.name]))
            self.repeats = self._may_repeat(frame, self.unit)
        self.frame = _numbered(frame) if self.repeats and self.keys.segments else frame

    def _source(self, variable: Variable) -> str:
        return f"{self.variables[variable]}_cell"

    def _may_repeat(self, frame: Any, unit: Unit) -> bool:
        """Counting the ids is far cheaper than combining rows, unless a file is parsed for it."""
        import narwhals as nw

        first = self.sample[unit.name]
        is_likely = self.keys.variant is None or len(first.unique()) < len(first)
        if not unit.is_doubtful and (is_likely or self.is_text_file):
            return True
        column = nw.col("unit")
        found = collect(frame.select(ids=column.n_unique(), filled=column.count(), rows=nw.len()))
        ids, filled, rows = (count[0].as_py() for count in found.values())
        if unit.is_doubtful and filled - ids > _MOST_REPEATED * filled:
            raise unit.question("Its ids are on several rows")
        return not unit.is_doubtful and not ids == filled == rows

    @property
    def is_text_file(self) -> bool:
        """Whether the table has no types of its own."""
        import narwhals as nw

        schema = self.table.frame.collect_schema()
        return self.table.original is None and all(kind == nw.String for kind in schema.values())

    def guess(self, request: Request) -> None:
        """Settle how the arms and the numbers are read, going by the first rows."""
        import narwhals as nw

        schema, style = self.frame.collect_schema(), Style(request.decimal, self.table.semicolons)
        if self.repeats and self.keys.variant and schema["arm"] == nw.String:
            self.arm_codes = ArmCodes.of(self.sample[self.keys.variant])
            if len(self.arm_codes.written) < 2:  # as in a table that is sorted by arm
                self.survey_arms()
        for variable in self.variables:
            source, name = self._source(variable), variable.column
            if variable.condition is None:
                found = guess_numbers(
                    self.frame, source, schema[source], name, self.sample[name], style
                )
            else:
                found = Numbers(nw.col(source).cast(nw.Float64), True, False, is_surveyed=True)
            self.numbers[variable] = found

    def survey_arms(self) -> None:
        """Learn every spelling of the arms. Those of the first rows stay the usual ones."""
        import pyarrow as pa

        cells = collect(self.frame.select("arm").unique())["arm"]
        first = self.sample[self.keys.variant or ""].cast(cells.type)
        self.arm_codes = ArmCodes.of(pa.concat_arrays([first, cells]))

    def survey(self, variable: Variable, request: Request) -> None:
        """Settle how a variable is read in the light of all rows, but for totals and footers."""
        import narwhals as nw

        frame, style = self.frame, Style(request.decimal, self.table.semicolons)
        if self.keys.variant is not None:
            arm = nw.col("arm").cast(nw.String).str.strip_chars().str.to_lowercase()
            frame = frame.filter(~arm.str.contains(f"^(?:{BLANK}|{NOT_AN_ARM})$"))
        source = self._source(variable)
        self.numbers[variable] = survey_numbers(frame, source, variable.column, style)

    def has_blanks(self, variable: Variable) -> bool:
        """Whether some unit may have no value."""
        zeroed = self.blank_as_zero and variable.combine != "max"
        return self.numbers[variable].has_blanks and not zeroed

    def values(self) -> Any:
        """The rows, with each variable's number for the row."""
        import narwhals as nw

        frame, values = self.frame, {}
        for variable, alias in self.variables.items():
            numbers = self.numbers[variable]
            if numbers.lookup is not None:
                frame = frame.join(beside(numbers.lookup, frame), self._source(variable), "left")
            value = numbers.expression
            is_filled = self._source(variable) in self.never_null and not numbers.has_blanks
            if not (self.has_blanks(variable) or is_filled or variable.condition):
                value = value.fill_null(0.0 if numbers.has_blanks else math.inf)
            is_trusted = numbers.are_flags and not (numbers.is_exact or numbers.is_surveyed)
            if variable.combine == "rows":
                value = value * 0 + 1
            elif variable.combine == "outcome" and is_trusted:
                value = nw.when((value != 0) & (value != 1)).then(math.inf).otherwise(value)
            values[alias] = value
        frame = frame if self.arm_codes is None else self.arm_codes.encoded(frame)
        return frame.with_columns(**values) if values else frame

    def combined(self, frame: Any, by: Sequence[str], **others: Expression) -> Any:
        """`values` as a row for each unit, with its number of `rows` and its `other_arm`."""
        import narwhals as nw

        present = frame.collect_schema().names()
        if not self.repeats:
            return frame.with_columns(rows=nw.lit(1))
        segments = [self.labels[name] for name in self.keys.segments]
        if segments:
            frame = _from_first_rows(frame, segments, [*by, "unit"])
        sums = {"rows": nw.len(), **others}
        sums |= {name: nw.col(name).min() for name in ("arm", "day", "time") if name in present}
        sums |= {name: nw.col(name).max() for name in self.labels.values() if name not in by}
        if "arm" in present:
            sums["other_arm"] = nw.col("arm").max()
        unless_blank = {}
        for variable, alias in self.variables.items():
            is_flag = variable.combine == "outcome" and self.numbers[variable].are_flags
            if is_flag or variable.combine == "max":
                sums[alias] = nw.col(alias).max()
                continue
            sums[alias] = nw.col(alias).sum()
            if self.has_blanks(variable):
                sums[f"{alias}_rows"] = nw.col(alias).count()
                unless_blank[alias] = nw.when(nw.col(f"{alias}_rows") > 0).then(nw.col(alias))
        units = frame.group_by(*by, "unit").agg(**sums)
        return units.with_columns(**unless_blank) if unless_blank else units


def _tidy_ids(dtype: Any, sample: Column) -> Expression:
    """The ids with null for a blank and, if the first ones have them, no padding and no `.0`."""
    import narwhals as nw

    unit = nw.col("unit")
    if dtype != nw.String:
        return unit.fill_nan(None) if dtype.is_float() else unit
    if any(re.search(_PADDING, cell) for cell in sample.to_pylist() if cell):
        unit = unit.str.replace_all(_PADDING, "")
    return nw.when(~unit.is_in(_BLANK_IDS)).then(unit)


def _are_plainly_distinct(ids: Any) -> bool:
    """Whether whole numbers in memory are all different, where that can be seen without hashing."""
    import pyarrow as pa

    if not pa.types.is_integer(ids.type) or ids.null_count:
        return False
    numbers = as_array(ids.chunk(0) if ids.num_chunks == 1 else ids.combine_chunks())
    if (numbers[1:] > numbers[:-1]).all():
        return True
    lowest, highest = int(numbers.min()), int(numbers.max())
    if not len(numbers) - 1 <= highest - lowest < _SPARSEST_IDS * len(numbers):
        return False
    seen = np.zeros(highest - lowest + 1, dtype=bool)
    seen[numbers.astype(np.int64, copy=False) - lowest if lowest else numbers] = True
    return bool(np.count_nonzero(seen) == len(numbers))


def _numbered(frame: Any) -> Any:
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


def _from_first_rows(frame: Any, columns: Sequence[str], unit: Sequence[str]) -> Any:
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
