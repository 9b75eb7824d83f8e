"""The columns that hold the figures of a table of totals."""

from collections.abc import Mapping
from typing import NamedTuple

from bettest.readers.columns import ColumnFinder
from bettest.readers.names import (
    SIDES,
    USUAL,
    counts_people,
    is_amount,
    is_per_event,
    is_percent,
    key,
    listing,
    matching_columns,
    split_arm,
    stem,
    words,
)
from bettest.values.errors import BettestError, option

_COUNTS: list[tuple[str, ...]] = [("conversions",)]
_MEANS: list[tuple[str, ...]] = [("mean", "sd"), ("mean", "variance")]


class Figures(NamedTuple):
    """Columns by role: one set for a row an arm, or the control's and the treatment's."""

    sides: tuple[Mapping[str, str], ...]
    tallied: bool = False  # a row counts the visitors who had one outcome, as from a group-by

    @property
    def names(self) -> list[str]:
        """All the columns."""
        return [name for side in self.sides for name in side.values()]

    @property
    def are_lifts(self) -> bool:
        """Whether a row is a lift with its standard error."""
        return "lift" in self.sides[0]

    @property
    def is_long(self) -> bool:
        """Whether a row belongs to one arm, and not to a comparison."""
        return len(self.sides) == 1 and not self.are_lifts

    @property
    def arms(self) -> list[str]:
        """What the columns call two arms that are side by side."""
        return [split_arm(side["visitors"])[0] for side in self.sides if len(self.sides) == 2]

    @property
    def shape(self) -> str:
        """The shape of the table, for a note."""
        if self.is_long:
            return "a count for each outcome" if self.tallied else "totals"
        return "lift estimates" if self.are_lifts else "control and treatment side by side"


def find_figures(finder: ColumnFinder, metric: str | None) -> list[Figures]:
    """Each full set of columns that could hold the totals of `metric`, the likeliest first."""
    named = finder.named
    found: list[Figures] = []
    if not named.keys() & {"lift", "standard_error"}:
        _refuse_a_third_arm(finder)
        kinds = _COUNTS + _MEANS if metric is None else _MEANS + _COUNTS
        if "conversions" in named:
            kinds = _COUNTS
        elif named.keys() & {"mean", "sd", "variance"}:
            kinds = _MEANS[::-1] if "variance" in named else _MEANS
        for arms in (SIDES, (None,)):
            for roles in kinds if not found else ():
                sides = [_side(finder, ("visitors", *roles), metric, arm) for arm in arms]
                if all(sides) and sides[0] not in sides[1:]:
                    found.append(Figures(tuple(sides)))
    if not found and (lift := finder.one("lift")) and (error := finder.one("standard_error")):
        found.append(Figures(({"lift": lift, "standard_error": error},)))
    return found


def check_figures(figures: Figures, finder: ColumnFinder) -> None:
    """Refuse columns that are not known to hold what their role needs."""
    if len(set(figures.names)) < len(figures.names):
        raise BettestError(f"One column cannot play two parts, as in {listing(figures.names)}.")
    for side in figures.sides:
        for role, name in side.items():
            if role in ("visitors", "conversions") and is_percent(name):
                raise BettestError(
                    f"The column {name!r} holds percentages: give the counts themselves."
                )
    visitors, mean = (figures.sides[0].get(role, "") for role in ("visitors", "mean"))
    if (
        "visitors" not in finder.named
        and is_per_event(mean)
        and key(visitors) not in USUAL["activity"]
    ):
        raise BettestError(
            f"{mean!r} may be a mean of orders or sessions, and not of {visitors!r}. Name the "
            f"column that counts its values with {option('visitors')}, or give rows of users."
        )
    name = figures.sides[0].get("conversions", "")
    if not name or figures.tallied or "conversions" in finder.named:
        return
    stems = [name, *filter(None, (stem(name, side) for side in SIDES))]
    is_count = any(key(one) in USUAL["conversions"] or counts_people(one) for one in stems)
    if is_amount(name) or not is_count:
        raise BettestError(
            f"If {name!r} counts the visitors who converted, name it with {option('conversions')}. "
            "If it is an amount, its total says nothing of its spread: give a row a user, or each "
            f"arm's {option('mean')} and {option('sd')}. If each row is a user, give --unit ''."
        )


def missing_figures(finder: ColumnFinder) -> BettestError:
    """The question to ask about a table of totals that has no full set of figures."""
    if finder.named.keys() & {"lift", "standard_error"}:
        return finder.question("the lift or its standard error", "lift", "standard_error")
    if not finder.one("visitors"):
        return finder.question("the number of visitors", "visitors")
    return finder.question("the conversions, or the mean and its sd", "conversions", "mean", "sd")


def _side(
    finder: ColumnFinder, roles: tuple[str, ...], metric: str | None, arm: str | None
) -> dict[str, str]:
    """The columns for all of `roles`, or none."""
    columns = {}
    for role in roles:
        if (name := _figure(finder, role, metric, arm)) is None:
            return {}
        columns[role] = name
    return columns


def _figure(finder: ColumnFinder, role: str, metric: str | None, arm: str | None) -> str | None:
    """A column such as count_c for the control's visitors, or revenue_mean for that metric's."""
    if role == "visitors":
        spellings = USUAL[role]
    elif role == "conversions":
        spellings = {key(metric)} if metric else USUAL[role]
    else:
        subjects = [key(metric)] if metric else ["", *USUAL["amount"]]
        spellings = {
            s for one in subjects for word in USUAL[role] for s in (one + word, word + one)
        }
    if arm is not None:
        if name := finder.named.get(role):
            spellings = {key(name), *filter(None, (stem(name, side) for side in SIDES))}
        return finder.only(role, [name for name in finder.names if stem(name, arm) in spellings])
    if role == "conversions" and metric:
        return finder.one(role, matching_columns(finder.free, metric))
    free = [name for name in finder.free if not metric or words(name) != words(metric)]
    return finder.one(role, [name for name in free if key(name) in spellings])


def _refuse_a_third_arm(finder: ColumnFinder) -> None:
    """Side by side there is room for a control and one treatment."""
    stems = USUAL["visitors"] | {split_arm(finder.named.get("visitors", "n"))[1]}
    found = {
        arm: name
        for name in finder.names
        for arm, rest in [split_arm(name)]
        if arm and rest in stems
    }
    if len(found) > 2 or found.keys() == {"b", "c"}:
        raise BettestError(
            f"The columns {listing(list(found.values()))} are not those of one control and "
            "one treatment. Keep two arms, called control and treatment or A and B, or give "
            "each arm its own rows, with a column of variants."
        )
