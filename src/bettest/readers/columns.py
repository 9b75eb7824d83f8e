"""Which column is which, from the names that were given and the usual ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from bettest.readers.names import (
    SIDES,
    USUAL,
    find_column,
    is_percent,
    is_running,
    is_usual,
    key,
    listing,
    split_arm,
    stem,
    words,
)
from bettest.values.errors import BettestError, option

Shape = Literal["users", "arms", "wide", "lifts"]
Figures = dict[str, str]  # columns by role
_SHAPES = {
    "users": "a row a user",
    "arms": "totals",
    "wide": "control and treatment side by side",
    "lifts": "lift estimates",
}


@dataclass(frozen=True)
class Request:
    """What the caller said about the table."""

    named: Mapping[str, str | None]  # columns by role
    by: Sequence[str] = ()
    where: Mapping[str, object] | str | Sequence[str] = ()
    cumulative: bool | None = None
    day_first: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise BettestError(f"{option('decimal')} must be '.' or ',', not {self.decimal!r}.")

    def row_name(self, place: int) -> str:
        return f"data row {place + 1:,}" + " of those kept" * bool(self.where)

    def knows(self, cell: str) -> bool:
        """Whether a cell reads as the name of a column."""
        given = [*filter(None, self.named.values()), *self.by]
        return is_usual(cell) or key(cell) in map(key, given)


@dataclass(frozen=True)
class Layout:
    shape: Shape
    sides: tuple[Figures, ...]  # when wide, the control's and the treatment's
    variant: str | None
    date: str | None
    unit: str | None
    by: tuple[str, ...]
    mixers: tuple[str, ...]  # other columns that would tell experiments or metrics apart
    tallied: bool = False  # a row counts the visitors who had one outcome, 0 or 1

    @property
    def is_long(self) -> bool:
        """Whether a row belongs to one arm, and not to a comparison."""
        return self.shape in ("users", "arms")

    @property
    def figures(self) -> list[str]:
        return [name for side in self.sides for name in side.values()]

    @property
    def keys(self) -> list[str]:
        names = [*self.by, *self.mixers, self.variant, self.date]
        return list(dict.fromkeys(name for name in names if name is not None))

    @property
    def arms(self) -> list[str]:
        """What the columns of a wide table call its two arms."""
        return [split_arm(side["visitors"])[0] for side in self.sides if self.shape == "wide"]

    def __str__(self) -> str:
        roles = {"experiment": self.by, "variant": [self.variant]}
        roles |= {role: [side[role] for side in self.sides] for role in self.sides[0]}
        roles["date"] = [self.date]
        listed = ", ".join(
            f"{' and '.join(map(repr, names))} as the {role.replace('_', ' ')}"
            for role, names in roles.items()
            if any(names)
        )
        shape = "a count for each outcome" if self.tallied else _SHAPES[self.shape]
        return f"Read {shape}, with {listed}."


class _Finder:
    def __init__(self, names: Sequence[str], request: Request) -> None:
        self.names = names
        self.named = {role: name for role, name in request.named.items() if name is not None}
        taken = {words(name) for name in self.named.values()}
        self.free = [name for name in names if words(name) not in taken]

    def usual(self, role: str) -> list[str]:
        return [name for name in self.free if key(name) in USUAL[role]]

    def one(self, role: str, matches: Sequence[str] | None = None) -> str | None:
        """The column named for the role, or else the only one of `matches` or the usual ones."""
        if role in self.named:
            return find_column(self.names, self.named[role], role)
        return self.only(role, self.usual(role) if matches is None else matches)

    def only(self, role: str, matches: Sequence[str]) -> str | None:
        matches = [name for name in matches if not is_running(name)] or matches
        if len(set(matches)) > 1:
            raise BettestError(
                f"Each of {listing(matches)} could be the {role}: name one with {option(role)}."
            )
        return find_column(self.names, matches[0], role) if matches else None

    def question(self, what: str, *roles: str) -> BettestError:
        return BettestError(
            f"Cannot tell which of the columns {listing(self.names, 30)} holds {what}: name it "
            f"with {' or '.join(map(option, roles))}."
        )

    def figure(self, role: str, side: str | None) -> str | None:
        """A column of totals, such as count_c, or revenue_mean for the metric revenue."""
        metric = self.named.get("metric")
        if side is not None:
            name = self.named.get(role, metric if role == "conversions" else None)
            stems = {key(name), *(stem(name, each) for each in SIDES)} if name else USUAL[role]
            return self.only(role, [n for n in self.names if stem(n, side) in stems - {None}])
        if role == "visitors":
            return self.one(role)
        if role == "conversions":
            same = [name for name in self.names if metric and words(name) == words(metric)]
            return self.one(role, same if metric else None)
        subjects = [metric] if metric else ["", *USUAL["amount"]]
        keys = {
            spelling
            for subject in map(key, subjects)
            for word in USUAL[role]
            for spelling in (subject + word, word + subject)
        }
        return self.one(role, [name for name in self.free if key(name) in keys])

    def totals(self, side: str | None) -> Figures | None:
        """The columns of one arm's totals, if there is a full set."""
        if not (visitors := self.figure("visitors", side)):
            return None
        spreads = ("variance", "sd") if "variance" in self.named else ("sd", "variance")
        kinds = [("conversions",), *(("mean", spread) for spread in spreads)]
        if "conversions" in self.named:
            kinds = kinds[:1]
        elif self.named.keys() & {"mean", "sd", "variance"}:
            kinds = kinds[1:]
        elif "metric" in self.named and side is None:
            kinds = [*kinds[1:], kinds[0]]
        for roles in kinds:
            found = {role: name for role in roles if (name := self.figure(role, side))}
            if len(found) == len(roles):
                return {"visitors": visitors, **found}
        # As from .agg(["count", "sum"]).
        if not side and "sum" in self.free and self.named.keys() <= {"variant", "visitors", "date"}:
            return {"visitors": visitors, "conversions": "sum"}
        return None

    def refuse_other_arms(self) -> None:
        """Side by side there is room for a control and one treatment."""
        stems = USUAL["visitors"] | {split_arm(self.named.get("visitors", "n"))[1]}
        found = {
            arm: n for n in self.names for arm, rest in [split_arm(n)] if arm and rest in stems
        }
        if len(found) > 2 or found.keys() == {"b", "c"}:
            raise BettestError(
                f"The columns {listing(list(found.values()))} are not those of one control and "
                "one treatment. Keep two arms, called control and treatment or A and B, or give "
                "each arm its own rows, with a column of variants."
            )


def find_layout(names: Sequence[str], request: Request, *, archive: bool) -> Layout:
    finder = _Finder(names, request)
    shape, sides = _find_figures(finder)
    figures = [name for side in sides for name in side.values()]
    finder.free = [name for name in finder.free if name not in figures]
    counts = [side.get(role, "") for side in sides for role in ("visitors", "conversions")]
    for name in filter(is_percent, counts):
        raise BettestError(f"The column {name!r} holds percentages: give the counts themselves.")
    long = shape in ("users", "arms")
    by = [find_column(names, name, "by") for name in request.by]
    variants = [name for name in finder.usual("variant") if name not in by]
    variant = finder.one("variant", (variants or finder.usual("variant"))[: None if long else 1])
    if variant is None and long:
        raise finder.question("the variant", "variant")
    if len({variant, *figures}) <= len(figures):
        raise BettestError(
            f"One column cannot play two parts, as in {listing([variant, *figures])}."
        )
    dates = sorted(finder.usual("date"), key=lambda name: key(name) != "date")
    date = None if request.named.get("date") == "" else finder.one("date", dates[:1])
    if archive and not by:
        by = finder.usual("by")
    by = [name for name in dict.fromkeys(by) if name != variant]
    if archive and long and not by:
        raise finder.question("the experiment", "by")
    mixers = [name for name in finder.usual("by") + finder.usual("metrics") if name not in by]
    unit = finder.one("unit", [])
    return Layout(shape, sides, variant, None if date in by else date, unit, (*by,), (*mixers,))


def _find_figures(finder: _Finder) -> tuple[Shape, tuple[Figures, ...]]:
    named = finder.named
    of_lifts = named.keys() & {"lift", "standard_error"}
    of_totals = named.keys() & {"visitors", "mean", "sd", "variance"}
    of_users = not of_totals and ("unit" in named or finder.usual("unit"))
    if not of_lifts:
        if not of_users:
            finder.refuse_other_arms()
        control, treatment = map(finder.totals, SIDES)
        if control and treatment and control.keys() == treatment.keys() and control != treatment:
            return "wide", (control, treatment)
        if not of_users and (totals := finder.totals(None)):
            return "arms", (totals,)
    if (lift := finder.one("lift")) and (error := finder.one("standard_error")):
        return "lifts", ({"lift": lift, "standard_error": error},)
    if of_lifts:
        raise finder.question("the lift or its standard error", "lift", "standard_error")
    if of_totals and not finder.one("visitors"):
        raise finder.question("the number of visitors", "visitors")
    if of_totals or not (of_users or "metric" in named or not finder.usual("visitors")):
        what = "the conversions, or the mean and its sd"
        raise finder.question(what, "conversions", "mean", "sd")
    if "metric" not in named and (conversions := finder.one("conversions")):
        return "users", ({"conversions": conversions},)
    others = [name for name in finder.free if not is_usual(name) and key(name) not in ("", "id")]
    if metric := finder.one("metric", finder.usual("metric") or others[: len(others) == 1]):
        return "users", ({"metric": metric},)
    raise finder.question("the outcome", "metric", "conversions")
