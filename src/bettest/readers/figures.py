"""Which columns hold the figures of a table of totals, going by their names."""

from collections.abc import Mapping
from typing import NamedTuple

from bettest.readers.names import (
    SIDES,
    USUAL,
    Roles,
    counts_people,
    is_amount,
    is_per_event,
    is_percent,
    is_tally,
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
    """Columns by role: one set for a row an arm, or the control's and then the treatment's."""

    sides: tuple[Mapping[str, str], ...]

    @property
    def names(self) -> list[str]:
        """All the columns."""
        return [name for side in self.sides for name in side.values()]

    @property
    def counts(self) -> list[str]:
        """The columns of visitors and conversions."""
        return [
            side[role] for side in self.sides for role in side.keys() & {"visitors", "conversions"}
        ]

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


def find_figures(roles: Roles, metric: str | None) -> list[Figures]:
    """Each full set of columns that could hold the totals of `metric`, the likeliest first."""
    named, found = roles.named, list[Figures]()
    if not named.keys() & {"lift", "standard_error"}:
        _refuse_a_third_arm(roles)
        kinds = _COUNTS + _MEANS if metric is None else _MEANS + _COUNTS
        if "conversions" in named:
            kinds = _COUNTS
        elif named.keys() & {"mean", "sd", "variance"}:
            kinds = _MEANS[::-1] if "variance" in named else _MEANS
        for arms in (SIDES, (None,)):
            for kind in kinds if not found else ():
                sides = [_side(roles, ("visitors", *kind), metric, arm) for arm in arms]
                if all(sides) and sides[0] not in sides[1:]:
                    found.append(Figures(tuple(sides)))
    if not found and (lift := roles.one("lift")) and (error := roles.one("standard_error")):
        found.append(Figures(({"lift": lift, "standard_error": error},)))
    return found


def counts_conversions(name: str) -> bool:
    """Whether a total of this name is of people who did something, and not an amount."""
    stems = [name, *filter(None, (stem(name, side) for side in SIDES))]
    is_count = any(key(one) in USUAL["conversions"] or counts_people(one) for one in stems)
    return is_count and not is_amount(name)


def check_figures(figures: Figures, roles: Roles) -> None:
    """Refuse columns that are not known to hold what their role needs."""
    if len(set(figures.names)) < len(figures.names):
        raise BettestError(f"One column cannot play two parts, as in {listing(figures.names)}.")
    for name in filter(is_percent, figures.counts):
        raise BettestError(f"The column {name!r} holds percentages: give the counts themselves.")
    visitors, mean, conversions = (
        figures.sides[0].get(role, "") for role in ("visitors", "mean", "conversions")
    )
    counts_events = "visitors" in roles.named or key(visitors) in USUAL["activity"]
    if is_per_event(mean) and not counts_events:
        raise BettestError(
            f"{mean!r} may be a mean of orders or sessions, and not of {visitors!r}. Name the "
            f"column that counts its values with {option('visitors')}, or give rows of users."
        )
    if conversions and "conversions" not in roles.named and not counts_conversions(conversions):
        raise BettestError(
            f"If {conversions!r} counts the visitors who converted, name it with "
            f"{option('conversions')}. If it is an amount, its total says nothing of its spread: "
            f"give a row a user, or each arm's {option('mean')} and {option('sd')}. If each row "
            f"counts the users with one value of it, add --add-over {conversions}. If each row is "
            "a user, give --unit ''."
        )


def missing_figures(roles: Roles) -> BettestError:
    """The question to ask about a table of totals that has no full set of figures."""
    if roles.named.keys() & {"lift", "standard_error"}:
        return roles.question("the lift or its standard error", "lift", "standard_error")
    if not roles.one("visitors"):
        return roles.question("the number of visitors", "visitors")
    return roles.question("the conversions, or the mean and its sd", "conversions", "mean", "sd")


def _side(
    roles: Roles, wanted: tuple[str, ...], metric: str | None, arm: str | None
) -> dict[str, str]:
    """The columns for all the `wanted` roles, or none."""
    columns = {}
    # The visitors come last, so that a doubt about them is raised only beside the other figures.
    for role in reversed(wanted):
        if (name := _figure(roles, role, metric, arm)) is None:
            return {}
        columns[role] = name
    return {role: columns[role] for role in wanted}


def _figure(roles: Roles, role: str, metric: str | None, arm: str | None) -> str | None:
    """A column such as count_c for the control's visitors, or revenue_mean for that metric's."""
    if role == "visitors":
        spellings = USUAL[role]
    elif role == "conversions":
        spellings = {key(metric)} if metric else USUAL[role]
    else:
        subjects = [key(metric)] if metric else ["", *USUAL["amount"]]
        pairs = [(subject, word) for subject in subjects for word in USUAL[role]]
        spellings = {a + b for a, b in pairs} | {b + a for a, b in pairs}
    if arm is not None:
        if name := roles.named.get(role):
            spellings = {key(name), *filter(None, (stem(name, side) for side in SIDES))}
        return roles.only(role, [name for name in roles.names if stem(name, arm) in spellings])
    if role == "conversions" and metric:
        return roles.one(role, matching_columns(roles.free, metric))
    free = [name for name in roles.free if not metric or words(name) != words(metric)]
    tallies = list(filter(is_tally, free)) if role == "visitors" else []
    return roles.one(role, [name for name in free if key(name) in spellings] or tallies)


def _refuse_a_third_arm(roles: Roles) -> None:
    """Side by side there is room for a control and one treatment."""
    stems = USUAL["visitors"] | {split_arm(roles.named.get("visitors", "n"))[1]}
    parts = {name: split_arm(name) for name in roles.names}
    found = {arm: name for name, (arm, rest) in parts.items() if arm and rest in stems}
    if len(found) > 2 or found.keys() == {"b", "c"}:
        raise BettestError(
            f"The columns {listing(list(found.values()))} are not those of one control and "
            "one treatment. Keep two arms, called control and treatment or A and B, or give "
            "each arm its own rows, with a column of variants."
        )
