"""What is measured, which way is better, and what part it plays in a verdict."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, get_args

from bettest.values.errors import BettestError, flag, fraction, one_of, positive
from bettest.values.priors import PriorLike, as_prior
from bettest.values.window import Window, as_window, days_in
from bettest.values.words import percentile, stated

Role = Literal["goal", "guardrail", "watch"]
Aggregate = Literal["any", "sum", "count", "mean", "max"]
_LARGEST_MARGIN = 2
_CONDITION = re.compile("[=<>]")
_MEASURED = {
    "met": "the share of users with {}",
    "any": "the share of users with any {}",
    "sum": "total {} a user",
    "count": "the number of {} a user",
    "mean": "each user's mean {}",
    "max": "each user's highest {}",
}


@dataclass(frozen=True)
class Metric:
    """What to measure in a table, and how a scorecard treats it.

    Wherever a metric is taken, the text `"revenue"` is short for `Metric("revenue")`.

    Args:
        column: The column of outcomes; a condition on rows such as `"event=pay and value>50"`,
            under which a user converts if any of their rows meets it; or `"row"` for the number
            of their rows. A column whose whole name matches wins over a condition. In totals that
            have a column of metric names, it is one of those names.
        where: A condition on the rows that count for this metric. Users with no such row stay
            in the test, with zero.
        aggregate: How a user's rows are combined: "any", "sum", "count", "mean" or "max". It may
            be left out where the column's name or type says.
        table: The table that holds the column, if several were given by name.
        per: The denominator of a ratio of sums: a column such as `"orders"`, a condition, or
            `"row"` for the number of each user's rows.
        quantile: Compare this quantile, as 0.95, in place of the mean: over the rows with
            `per="row"`, and otherwise over the users.
        window: For how long each user is followed, from their assignment: `"72h"`, `"14d"`, or a
            span such as `"7d..8d"`. Its end does not count. `"open"` counts every event so far.
        after: A condition that an earlier event must meet, for a step of a funnel. The rate is
            still over all users.
        lookback: A length of time such as `"28d"`. The same figure for that long before each
            user's assignment is a covariate.
        covariates: Columns measured before assignment, whose noise is removed (CUPED).
        cap: The quantile of the non-zero values, over all arms, at which users are winsorised.
        lower_is_better: Whether a fall is the gain, as for churn.
        name: What results call it. By default it is made from `column`, `per` and `where`.
        role: In a scorecard, a `"goal"` must win, a `"guardrail"` must not be harmed, and a
            `"watch"` metric is shown and decides nothing.
        margin: The relative harm that would be accepted, as 0.05 for 5%. A goal with a margin
            need only do no more harm than that.
        prior: A prior or a prior file for this metric alone.

    Examples:
        >>> import bettest as bt
        >>> bt.Metric("refunds", per="orders", lower_is_better=True).label
        'refunds per orders'
        >>> bt.Metric("revenue", covariates=["pre_revenue"], cap=0.999).covariates
        ('pre_revenue',)
        >>> bt.Metric("revenue", aggregate="sum", window="14d").measured
        'total revenue a user within 14 days'
    """

    column: str
    _: KW_ONLY
    where: str | None = None
    aggregate: Aggregate | None = None
    table: str | None = None
    per: str | None = None
    quantile: float | None = None
    window: str | None = None
    after: str | None = None
    lookback: str | None = None
    covariates: Sequence[str] = ()
    cap: float | None = None
    lower_is_better: bool = False
    name: str | None = None
    role: Role = "goal"
    margin: float | None = None
    prior: PriorLike = None

    def __post_init__(self) -> None:
        covariates: Any = self.covariates
        if not isinstance(covariates, list | tuple):
            covariates = [] if covariates is None else [covariates]
        checked: dict[str, Any] = {
            "column": _column_name(self.column, "column"),
            "covariates": tuple(_column_name(name, "covariate") for name in covariates),
            "lower_is_better": flag(self.lower_is_better, "lower_is_better"),
            "role": one_of(self.role, "role", get_args(Role)),
        }
        for field in ("where", "after"):
            if (condition := getattr(self, field)) is not None:
                checked[field] = _column_name(_joined(condition), field)
        if self.window is not None:
            checked["window"] = str(as_window(self.window))
        if self.lookback is not None and not days_in(str(self.lookback), "lookback"):
            raise BettestError(f"A lookback of {self.lookback} holds no events: give a longer one.")
        if self.aggregate is not None:
            one_of(self.aggregate, "aggregate", get_args(Aggregate))
        for field in ("table", "per", "name"):
            if (text := getattr(self, field)) is not None:
                checked[field] = _column_name(text, field)
        if self.cap is not None:
            checked["cap"] = fraction(self.cap, "The cap, which is a quantile such as 99.9%,")
            if self.cap < 0.5:
                raise BettestError(
                    f"A cap at the {stated(self.cap)} quantile would flatten most values: did you "
                    f"mean {stated(1 - self.cap)}, which caps the top {stated(self.cap)}?"
                )
        if self.quantile is not None:
            checked["quantile"] = fraction(self.quantile, "The quantile")
            self._refuse_beside_a_quantile()
        if self.margin is not None:
            if self.role == "watch":
                raise BettestError(
                    f"{self.column!r} is only watched, so it takes no margin: set its role to "
                    "'guardrail', or drop the margin."
                )
            checked["margin"] = _checked_margin(self.margin)
        if self.aggregate == "mean" and self.per is not None:
            raise BettestError(
                f"A ratio divides totals, so {self.column!r} per {self.per!r} cannot take the "
                "aggregate 'mean': drop one of the two."
            )
        if self.prior is not None:
            as_prior(self.prior)
        for field, value in checked.items():
            object.__setattr__(self, field, value)
        if len({self.column, *self.covariates}) <= len(self.covariates):
            raise BettestError(
                f"The covariates {list(self.covariates)} of {self.column!r} must differ from it "
                "and from each other."
            )

    def _refuse_beside_a_quantile(self) -> None:
        for name in ("cap", "covariates", "lookback"):
            if getattr(self, name):
                raise BettestError(f"A quantile takes no {name}: drop one of the two.")
        if str(self.per or "row").casefold() != "row":
            raise BettestError(
                f"A quantile is over users, or over rows with per='row', and not per {self.per!r}."
            )

    @property
    def label(self) -> str:
        """What results call the metric."""
        if self.quantile is not None and not self.name:
            return f"{percentile(self.quantile)} of {replace(self, quantile=None, per=None).label}"
        per, where = self.per and f" per {self.per}", self.where and f" where {self.where}"
        what = f"rows of {self.table}" if self.column == "row" and self.table else self.column
        return self.name or f"{what}{per or ''}{where or ''}"

    @property
    def span(self) -> Window | None:
        """The window's ages, if it has one."""
        return as_window(self.window)

    @property
    def measured(self) -> str:
        """What was measured, in words for a headline, as in "total revenue a user"."""
        return self._figure.removesuffix(self.timing) + self.timing

    @property
    def phrase(self) -> str:
        """The label for use in a sentence, or what was measured if the label would not read."""
        is_awkward = _CONDITION.search(self.label) or (self.quantile and not self.name)
        return self.measured if is_awkward else self.label

    @property
    def timing(self) -> str:
        """When an event must happen, as in " after event=cart within 7 days"; "" if at any time."""
        after = f" after {self.after}" if self.after else ""
        return after + (f" {self.span.in_words}" if self.span else "")

    @property
    def _figure(self) -> str:
        if self.quantile is not None and not self.name:
            if self.per:
                return f"the {self.label}"
            return f"the {percentile(self.quantile)} of {replace(self, quantile=None)._figure}"
        if self.name:
            # `told_apart` names a metric by its condition and its timing.
            unnamed = replace(self, name=None)
            is_made_up = self.name == unnamed.label + self.timing and _CONDITION.search(self.name)
            return unnamed._figure if is_made_up else self.name
        if self.per:
            return self._ratio(self.per) + (f" where {self.where}" if self.where else "")
        if self.aggregate is None and not _CONDITION.search(self.column):
            return self.label
        what, how = self.column, str(self.aggregate or "any")
        if _CONDITION.search(what):
            what, how = (what, "met") if how in ("any", "max") else (f"rows with {what}", how)
        elif how == "count" or what == "row":
            rows = f"rows of {self.table}" if self.table else "rows"
            what, how = rows if what == "row" else f"{rows} with {what}", "count"
        return _MEASURED[how].format(what) + (f" where {self.where}" if self.where else "")

    def _ratio(self, per: str) -> str:
        what = replace(self, per=None, where=None).label
        unit = "row" if self.aggregate in ("sum", "count") else "user"
        if _CONDITION.search(what):
            if per.casefold() == "row" and self.aggregate not in ("any", "max"):
                return f"the share of rows with {what}"
            what = f"the number of {unit}s with {what}"
        return f"{what} per {unit} with {per}" if _CONDITION.search(per) else f"{what} per {per}"

    def to_dict(self) -> dict[str, Any]:
        """What is measured, under the keys that a protocol uses."""
        return {
            "column": self.column,
            "where": self.where,
            "aggregate": self.aggregate,
            "table": self.table,
            "per": self.per,
            "quantile": self.quantile,
            "window": self.window,
            "after": self.after,
            "lookback": self.lookback,
            "covariates": list(self.covariates),
            "cap": self.cap,
            "lower_is_better": self.lower_is_better,
        }


MetricLike = Metric | str


def as_metric(value: MetricLike) -> Metric:
    """Take a metric, or the column or condition that stands for one."""
    return value if isinstance(value, Metric) else Metric(value)


def told_apart(metric: Metric, among: Sequence[Metric]) -> Metric:
    """The metric, named by its timing if its label is shared, as the days of retention's are."""
    if metric.name or [other.label for other in among].count(metric.label) < 2:
        return metric
    return replace(metric, name=metric.label + metric.timing)


def _joined(where: object) -> object:
    """Values by column, or a list of conditions, as one text."""
    if isinstance(where, Mapping):
        where = [f"{column}={value}" for column, value in where.items()]
    return " and ".join(map(str, where)) if isinstance(where, list | tuple) else where


def _checked_margin(margin: float) -> float:
    number = 0.0 if margin == 0 else positive(margin, "The margin")
    # A margin of 5 that was meant as 5% would let any harm through.
    if number >= _LARGEST_MARGIN or (number and isinstance(margin, int)):
        raise BettestError(
            f"A margin of {number:g} would accept a harm of {number:.0%}: did you mean "
            f"{number / 100:g} ({number:g}%)? It must be under {_LARGEST_MARGIN:.0%}."
        )
    return number


def _column_name(value: object, what: str) -> str:
    # Tables of totals often number their metrics.
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise BettestError(f"A metric's {what} must be a name, not {value!r:.60}.")
    return str(value)
