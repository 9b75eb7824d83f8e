"""What the caller said about a table, checked and in one form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from bettest.readers.names import is_usual, key
from bettest.readers.options import ArchiveOptions, ReadOptions
from bettest.values.errors import BettestError, flag, one_of, option
from bettest.values.metric import Metric

# The options that name one column each.
_ROLES = ("variant", "visitors", "conversions", "mean", "sd", "variance", "unit", "date")
_ARCHIVE_ROLES = ("lift", "standard_error")
_LISTS = ("by", "segments", "add_over")
_SWITCHES = ("first_is_control", "cumulative", "blank_as_zero", "day_first")


@dataclass(frozen=True)
class Request:
    """The options of `read_experiment` and `read_archive`, but for their tables."""

    named: Mapping[str, str] = field(default_factory=dict)  # columns by role; "" for none
    metrics: tuple[Metric, ...] = ()
    archive: bool = False  # whether the table may hold many experiments
    by: tuple[str, ...] = ()
    segments: tuple[str, ...] = ()
    add_over: tuple[str, ...] = ()
    carry: str | None = None
    control: object = None
    first_is_control: bool = False
    where: Mapping[str, object] | str | Sequence[str] = ()
    cumulative: bool | None = None
    blank_as_zero: bool | None = None
    day_first: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise BettestError(f"{option('decimal')} must be '.' or ',', not {self.decimal!r}.")
        if self.first_is_control and self.control is not None:
            raise BettestError(f"Give {option('control')} or --first-is-control, not both.")

    @classmethod
    def of(
        cls,
        options: Mapping[str, Any],
        metrics: Sequence[Metric],
        *,
        archive: bool,
        carry: str | None = None,
    ) -> Self:
        """Check the keywords of a call. One that is `None` was not given."""
        known = (ArchiveOptions if archive else ReadOptions).__annotations__
        given = {
            one_of(name, "argument", known): value
            for name, value in options.items()
            if value is not None and name != "assignments"
        }
        roles = [role for role in (*_ROLES, *_ARCHIVE_ROLES) if role in given]
        named = {role: str(given.pop(role)) for role in roles}
        for name in given.keys() & _LISTS:
            columns = given[name] if isinstance(given[name], list | tuple) else [given[name]]
            given[name] = tuple(dict.fromkeys(map(str, columns)))
        for name in given.keys() & _SWITCHES:
            given[name] = flag(given[name], name)
        return cls(named, tuple(metrics), archive, carry=carry, **given)

    @property
    def columns(self) -> list[str]:
        """Every name that was given for a column, but for those of filters."""
        names = [*self.named.values(), *self.by, *self.segments, *self.add_over, self.carry]
        for metric in self.metrics:
            names += [metric.column, metric.per, *metric.covariates]
        return [name for name in names if name]

    def knows(self, cell: str) -> bool:
        """Whether a cell reads as the name of a column."""
        return is_usual(cell) or key(cell) in map(key, self.columns)

    def row_name(self, place: int) -> str:
        """A row by its place from zero, for a message."""
        return f"data row {place + 1:,}" + (" of those kept" if self.where else "")
