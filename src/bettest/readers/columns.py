"""Which column is which, from the names that were given and the usual ones."""

from collections.abc import Sequence
from typing import NamedTuple

from bettest.readers.names import (
    USUAL,
    find_column,
    is_running,
    key,
    listing,
    matching_columns,
    words,
)
from bettest.readers.request import Request
from bettest.values.errors import BettestError, option


class Keys(NamedTuple):
    """The columns that say whose figures a row holds."""

    variant: str | None = None
    date: str | None = None
    by: tuple[str, ...] = ()
    # Others that would tell experiments or metrics apart, and so must not be pooled over.
    subjects: tuple[str, ...] = ()
    segments: tuple[str, ...] = ()
    carry: str | None = None

    @property
    def names(self) -> list[str]:
        """All of them, each once."""
        names = [*self.by, *self.subjects, self.variant, self.date, *self.segments, self.carry]
        return list(dict.fromkeys(name for name in names if name is not None))


class ColumnFinder:
    """Finds the column for each role in a table with these names."""

    def __init__(self, names: Sequence[str], request: Request) -> None:
        self.names, self.request, self.named = names, request, request.named
        taken = {words(name) for name in [*request.named.values(), *request.by, request.carry]}
        self.free = [name for name in names if words(name) not in taken]

    def has(self, name: str) -> bool:
        """Whether a column is called so."""
        return bool(matching_columns(self.names, name))

    def usual(self, role: str) -> list[str]:
        """The columns with a usual name for the role, unless they were named for another."""
        return [name for name in self.free if key(name) in USUAL[role]]

    def one(self, role: str, matches: Sequence[str] | None = None) -> str | None:
        """The column named for the role, or else the only one of `matches` or the usual ones."""
        if role not in self.named:
            return self.only(role, self.usual(role) if matches is None else matches)
        return find_column(self.names, self.named[role], role) if self.named[role] else None

    def only(self, role: str, matches: Sequence[str]) -> str | None:
        """The one column among `matches`, if any. A day's own figure wins over a running total."""
        matches = [name for name in matches if not is_running(name)] or matches
        if len(set(matches)) > 1:
            raise BettestError(
                f"Each of {listing(matches)} could be the {role}: name one with {option(role)}."
            )
        return find_column(self.names, matches[0], role) if matches else None

    def question(self, what: str, *roles: str) -> BettestError:
        """The error that asks which column holds `what`."""
        return BettestError(
            f"Cannot tell which of the columns {listing(self.names, 30)} holds {what}: name it "
            f"with {' or '.join(map(option, roles))}."
        )

    def dates(self) -> list[str]:
        """The columns with a usual name for dates, the plainest first."""
        return sorted(self.usual("date"), key=lambda name: key(name) != "date")

    def keys(self, figures: Sequence[str], *, long: bool) -> Keys:
        """The keys beside these `figures`. A row of a `long` table belongs to one arm."""
        request = self.request
        segments = [find_column(self.names, name, "segments") for name in request.segments]
        variants = [name for name in self.usual("variant") if name not in (*figures, *segments)]
        variants = variants or [name for name in self.usual("variant") if long]
        variant = self.one("variant", variants if long else variants[:1])
        if variant is None and long:
            hint = " If each file or sheet is an arm, give --variant file or --variant sheet."
            raise BettestError(f"{self.question('the variant', 'variant')}{hint}")
        if variant in (*figures, *segments):
            raise BettestError(
                f"The column {variant!r} holds the arms, and can play no other part."
            )
        by = [find_column(self.names, name, "by") for name in request.by]
        if request.archive:
            by = [name for name in by or self.usual("by") if name != variant]
            if long and not by:
                raise self.question("the experiment", "by")
        parts = (*by, *figures, *segments, *map(self._add_over, request.add_over))
        subjects = [name for name in self.usual("by") + self.usual("metrics") if name not in parts]
        date = self.one("date", [name for name in self.dates() if name not in figures][:1])
        carry = request.carry and find_column(self.names, request.carry, "shipped")
        return Keys(
            variant, None if date in by else date, (*by,), (*subjects,), (*segments,), carry
        )

    def _add_over(self, name: str) -> str:
        return find_column(self.names, name, "add_over")


def describe_roles(shape: str, roles: dict[str, Sequence[str | None]]) -> str:
    """The note that says what was read as what."""
    listed = ", ".join(
        f"{_all_of(names)} as the {role.replace('_', ' ')}"
        for role, names in roles.items()
        if any(names)
    )
    return f"Read {shape}, with {listed}."


def _all_of(names: Sequence[str | None]) -> str:
    *others, last = map(repr, names)
    return f"{', '.join(others)} and {last}" if others else last
