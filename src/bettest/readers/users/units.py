"""One table's rows, combined inside its engine into a row for each unit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bettest.readers.cells import BLANK
from bettest.readers.columns import Keys
from bettest.readers.filters.predicates import condition_test
from bettest.readers.names import matching_columns
from bettest.readers.request import Request
from bettest.readers.tables import Expression, Sample, SourceTable, collect, in_engine_of
from bettest.readers.totals.summaries import NOT_AN_ARM
from bettest.readers.users.arm_codes import ArmCodes
from bettest.readers.users.first_rows import from_first_rows, with_places
from bettest.readers.users.ids import Unit, are_plainly_distinct, tidy_ids
from bettest.readers.users.numbers import Numbers, Style, guess_numbers, survey_numbers
from bettest.readers.users.variables import Variable

# The share of rows that may repeat an id which is not known to be a user's.
_MOST_REPEATED = 0.01
# With so few values, a user may well pay the same each time.
_MOST_PRICES = 20
_ROUNDING = 1e-9


@dataclass
class UserRows:
    """The rows of one table, under the names that the queries use.

    The frame has `arm`, `unit`, `day` and `time` where the table has such columns, and the columns
    in `labels`. Each variable's result is under its name in `variables`.
    """

    table: SourceTable
    sample: Sample
    keys: Keys
    unit: Unit | None
    labels: Mapping[str, str]  # of the experiment, the segments and the like, by their column
    variables: Mapping[Variable, str]
    request: Request
    frame: Any = None
    repeats: bool = False  # whether some unit may have several rows
    never_null: set[str] = field(default_factory=set)  # the columns for which that is known
    numbers: dict[Variable, Numbers] = field(default_factory=dict)
    arm_codes: ArmCodes | None = None  # if the units are combined and their arms are text

    def select(self, times: Mapping[str, Expression], connection: Any) -> None:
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
                columns[self._source(variable)] = condition_test(
                    table, variable.condition, self.request
                )
        frame, are_distinct = table.frame.select(**columns), False
        if isinstance(frame, nw.DataFrame):
            rows = frame.to_arrow()
            are_distinct = self.unit is not None and are_plainly_distinct(rows["unit"])
            self.never_null = {name for name in rows.column_names if not rows[name].null_count}
            frame = nw.from_native(connection.from_arrow(rows))
        frame = frame.with_columns(nw.col(*categories).cast(nw.String)) if categories else frame
        schema = frame.collect_schema()
        if "arm" in schema and schema["arm"].is_float():
            frame = frame.with_columns(nw.col("arm").fill_nan(None))
        if self.unit is not None and not are_distinct:
            frame = frame.with_columns(unit=tidy_ids(schema["unit"], self.sample[self.unit.name]))
            self.repeats = self._may_repeat(frame, self.unit)
        self.frame = with_places(frame) if self.repeats and self.keys.segments else frame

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

    @property
    def _style(self) -> Style:
        return Style(self.request.decimal, self.table.semicolons)

    def guess(self) -> None:
        """Settle how the arms and the numbers are read, going by the first rows."""
        import narwhals as nw

        schema, style = self.frame.collect_schema(), self._style
        if self.repeats and self.keys.variant and schema["arm"] == nw.String:
            self.arm_codes = ArmCodes.of(self.sample[self.keys.variant])
            if len(self.arm_codes.spellings) < 2:  # as in a table that is sorted by arm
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

    def survey(self, variable: Variable) -> None:
        """Settle how a variable is read in the light of all rows, but for totals and footers."""
        frame, style = self.frame, self._style
        if self.keys.variant is not None:
            # A user's arm may be on one of their rows alone, as in a log of events.
            frame = frame.filter(
                _is_named("arm") | _is_named("unit") if self.repeats else _is_named("arm")
            )
        source = self._source(variable)
        self.numbers[variable] = survey_numbers(frame, source, variable.column, style)

    def has_blanks(self, variable: Variable) -> bool:
        """Whether some unit may have no value."""
        is_event = self.keys.variant is None
        zeroed = (self.request.blank_as_zero or is_event) and variable.combine != "max"
        return self.numbers[variable].has_blanks and not zeroed

    @property
    def amounts(self) -> list[Variable]:
        """The variables to check for one figure that is repeated on each of a unit's rows."""
        if not (self.repeats and self.keys.variant and self.unit):
            return []
        if any(matching_columns([self.unit.name], name) for name in self.request.add_over):
            return []
        return [
            variable
            for variable in self.variables
            if variable.combine in ("outcome", "sum") and variable.condition is None
            if len(self.sample[variable.column].unique()) > _MOST_PRICES
        ]

    def values(self) -> Any:
        """The rows, with each variable's number for the row."""
        import narwhals as nw

        frame, values = self.frame, {}
        for variable, alias in self.variables.items():
            numbers = self.numbers[variable]
            if numbers.lookup is not None:
                frame = frame.join(
                    in_engine_of(numbers.lookup, frame), self._source(variable), "left"
                )
            value = numbers.expression
            # A blank row is no part of a mean for each row, unless blanks are zeros.
            if variable.combine == "rows" and not self.request.blank_as_zero:
                value = value * 0 + 1
            is_filled = self._source(variable) in self.never_null and not numbers.has_blanks
            if not (self.has_blanks(variable) or is_filled or variable.condition):
                value = value.fill_null(0.0 if numbers.has_blanks else math.inf)
            is_trusted = numbers.are_flags and not (numbers.is_exact or numbers.is_surveyed)
            if variable.combine == "rows" and self.request.blank_as_zero:
                value = value * 0 + 1
            elif variable.combine == "outcome" and is_trusted:
                value = nw.when((value != 0) & (value != 1)).then(math.inf).otherwise(value)
            values[alias] = value
        frame = frame if self.arm_codes is None else self.arm_codes.encoded(frame)
        return frame.with_columns(**values) if values else frame

    def combined(self, frame: Any, by: Sequence[str], **others: Expression) -> Any:
        """`values` as a row for each unit, with its number of `rows` and its `other_arm`.

        `others` are further aggregates. Each must replace a column of its own name, which stands
        as it is if no unit has several rows.
        """
        import narwhals as nw

        present = frame.collect_schema().names()
        if not self.repeats:
            return frame.with_columns(rows=nw.lit(1))
        segments = [self.labels[name] for name in self.keys.segments]
        if segments:
            frame = from_first_rows(frame, segments, [*by, "unit"])
        sums = {"rows": nw.len(), **others}
        sums |= {name: nw.col(name).min() for name in ("arm", "day", "time") if name in present}
        sums |= {name: nw.col(name).max() for name in self.labels.values() if name not in by}
        if "arm" in present:
            sums["other_arm"] = nw.col("arm").max()
        derived: dict[str, Expression] = {}
        for variable, alias in self.variables.items():
            is_flag = variable.combine == "outcome" and self.numbers[variable].are_flags
            if is_flag or variable.combine == "max":
                sums[alias] = nw.col(alias).max()
                continue
            sums[alias] = nw.col(alias).sum()
            if self.has_blanks(variable):
                sums[f"{alias}_rows"] = nw.col(alias).count()
                derived[alias] = nw.when(nw.col(f"{alias}_rows") > 0).then(nw.col(alias))
        for alias in (self.variables[variable] for variable in self.amounts):
            sums[f"{alias}_most"] = nw.col(alias).max()
            total, rows = nw.col(alias), nw.col("rows")
            several = (rows > 1) & (total != 0)
            alike = (total - rows * nw.col(f"{alias}_most")).abs() < _ROUNDING * total.abs()
            derived[f"{alias}_repeated"] = several.cast(nw.Int32)
            derived[f"{alias}_copied"] = (several & alike).cast(nw.Int32)
        units = frame.group_by(*by, "unit").agg(**sums)
        return units.with_columns(**derived) if derived else units


def _is_named(column: str) -> Expression:
    """Whether a cell is neither blank nor the label of a total or a footer."""
    import narwhals as nw

    text = nw.col(column).cast(nw.String).str.strip_chars().str.to_lowercase()
    return ~text.str.contains(f"^(?:{BLANK}|{NOT_AN_ARM})$")
