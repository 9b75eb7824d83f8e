"""One condition, and what its value stands for: a number, a date or text."""

import datetime
import math
import operator
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from bettest.readers.cells import PLAIN_NUMBER
from bettest.readers.dates import ISO_DAY, days_since_epoch, numeric_time
from bettest.readers.tables import Expression
from bettest.values.errors import BettestError

_COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class Condition(NamedTuple):
    """A column, one of the operators =, !=, <, <=, > and >=, and a value as it was typed."""

    column: str
    operator: str
    value: str

    def __str__(self) -> str:
        relation = {"=": "is", "!=": "is not"}.get(self.operator, self.operator)
        return f"{self.column!r} {relation} {self.value!r}"

    @property
    def number(self) -> float | None:
        if not re.fullmatch(PLAIN_NUMBER, self.value) or math.isinf(float(self.value)):
            return None
        # Long ids are exact as 64-bit integers, and not as floats.
        exact = re.fullmatch(r"[-+]?\d{1,19}", self.value) and abs(int(self.value)) < 2**63
        return int(self.value) if exact else float(self.value)

    @property
    def moment(self) -> datetime.date | None:
        """The value as a date, or as a date and time, if it is written as in ISO 8601."""
        if not re.match(rf"{ISO_DAY}($|[T ]\d\d:)", self.value):
            return None
        kind = datetime.date if re.fullmatch(ISO_DAY, self.value) else datetime.datetime
        try:
            return kind.fromisoformat(self.value)
        except ValueError as error:
            raise BettestError(f"{self.value!r} is not a date: {error}.") from None

    def compare(self, cells: Any, bound: Any) -> Any:
        """Apply the operator to an expression, an array or a single value."""
        return _COMPARISONS[self.operator](cells, bound)

    def mismatch(self, kind: Literal["numbers", "dates"]) -> BettestError:
        example = "1200 or 12.5" if kind == "numbers" else "2024-01-31 or 2024-01-31 18:00"
        return BettestError(
            f"The column {self.column!r} holds {kind}, so it cannot be compared with "
            f"{self.value!r}: write the value like {example}."
        )


def compare_numeric_times(
    column: Expression, sample: Sequence[Any], condition: Condition
) -> Expression:
    """Compare Unix times, spreadsheet serial numbers or the likes of 20240131 with a date."""
    moment = condition.moment
    assert moment is not None
    example = max(map(float, sample), default=0.0)
    if isinstance(moment, datetime.datetime) and moment.tzinfo:
        moment = moment.astimezone(datetime.UTC)
    start, end = (numeric_time(days_since_epoch(moment) + days, example) for days in (0, 1))
    if start is None or end is None:
        raise condition.mismatch("numbers")
    if isinstance(moment, datetime.datetime):
        return condition.compare(column, start)
    # The date covers its whole day.
    return {
        "<": column < start,
        "<=": column < end,
        "=": (column >= start) & (column < end),
        ">=": column >= start,
        ">": column >= end,
    }[condition.operator]
