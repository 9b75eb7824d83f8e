"""A stopping policy: the thresholds at which a sequential test ends, and what they assume."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

from bettest.values.errors import BettestError, finite, flag, fraction, one_of, positive, whole
from bettest.values.priors import Prior, prior_from_dict
from bettest.values.rules import FunctionRule, Rule, as_rule
from bettest.values.split import Split, as_split

MOST_LOOKS = 730
_MOST = 10**12  # days or visitors: only a bound on typing errors
_MOST_GROWTH = 1000  # of the visitors, from one look to the next
_REQUIRED = ("per_day", "rule", "lower_is_better", "split", "looks", "prior")
_OPTIONAL = ("goal", "baseline", "mean", "sd", "variance_reduction")


class Look(NamedTuple):
    """One look at a running test. The thresholds are chances to beat the control.

    Attributes:
        day: When it falls, if traffic is as planned.
        visitors: How many both arms have seen by then.
        ship_above: Ship if the chance is above this. `None` if the test cannot ship yet.
        stop_below: Keep the control if the chance is below this. `None` if it cannot stop yet.
    """

    day: int
    visitors: int
    ship_above: float | None
    stop_below: float | None


@dataclass(frozen=True)
class StoppingPolicy:
    """All that it takes to follow a sequential plan.

    Attributes:
        looks: In order. The two thresholds of the last are equal, so every test ends there.
        baseline: The control's planned rate, or its mean for a continuous metric.
        sd: One visitor's standard deviation for a continuous metric, and `None` for conversions.
        per_day: The planned visitors a day, in both arms.
        prior: The prior under which the chances are computed.
        rule: It must hold as well for the test to ship.
        lower_is_better: Whether a fall is the gain.
        split: The planned shares of the control and the treatment.
        variance_reduction: The share of the variance that covariates are expected to remove.
        goal: The name of the metric that it is for, where a protocol has several.

    Examples:
        >>> import bettest as bt
        >>> plan = bt.plan(baseline=0.024, per_day=5000, days=28, sequential=True)
        >>> first = plan.sequential.policy.looks[0]
        >>> first.day, first.visitors, round(first.stop_below, 1), round(first.ship_above, 3)
        (7, 35000, 0.6, 0.996)
    """

    looks: tuple[Look, ...]
    baseline: float
    sd: float | None
    per_day: float
    prior: Prior
    rule: Rule
    lower_is_better: bool
    split: Split
    variance_reduction: float = 0.0
    goal: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The `[sequential]` table of a protocol. TOML has no null, so `None` is left out."""
        if isinstance(self.rule, FunctionRule):
            raise BettestError(
                f"The rule {self.rule} is a function, which a file cannot hold: plan with a "
                "written rule, such as prob:0.95."
            )
        table = {
            "goal": self.goal,
            "baseline" if self.sd is None else "mean": self.baseline,
            "sd": self.sd,
            "variance_reduction": self.variance_reduction or None,
            "per_day": self.per_day,
            "rule": str(self.rule),
            "lower_is_better": self.lower_is_better,
            "split": list(self.split),
            "prior": self.prior.to_dict(),
            "looks": [_without_none(look._asdict()) for look in self.looks],
        }
        return _without_none(table)

    @classmethod
    def from_dict(cls, table: Mapping[str, Any]) -> Self:
        """Check and read what `to_dict` gave."""
        _checked_table(table, "[sequential]", _REQUIRED, _OPTIONAL)
        baseline, sd = _metric(table)
        goal, split = table.get("goal"), as_split(table["split"], ["control", "treatment"])
        if not isinstance(goal, str | None):
            raise BettestError(f"The goal of [sequential] must be a metric's name, not {goal!r}.")
        if split is None:
            raise BettestError("[sequential] needs a definite split, such as [1, 1], not 'any'.")
        if not isinstance(table["prior"], Mapping):
            raise BettestError("The prior of [sequential] must be a table, as in a prior file.")
        return cls(
            looks=_looks(table["looks"]),
            baseline=baseline,
            sd=sd,
            per_day=checked_traffic(table["per_day"]),
            prior=prior_from_dict(table["prior"]),
            rule=as_rule(table["rule"]),
            lower_is_better=flag(table["lower_is_better"], "lower_is_better in [sequential]"),
            split=split,
            variance_reduction=checked_variance_reduction(table.get("variance_reduction", 0.0)),
            goal=goal,
        )


def checked_baseline(baseline: float) -> float:
    """A control's rate that a plan can compute with."""
    return _within(fraction(baseline, "The baseline"), "The baseline", 1e-15, 1)


def checked_mean_and_sd(mean: float, sd: float) -> tuple[float, float]:
    """A control's mean, of either sign, and one visitor's standard deviation."""
    mean, sd = finite(mean, "The mean"), positive(sd, "The sd")
    size = _within(abs(mean), "A lift is a share of the mean, so the size of the mean", 1e-50, 1e50)
    _within(sd / size, "The sd divided by the mean", 1e-6, 1e6)
    return mean, sd


def checked_traffic(per_day: float) -> float:
    """The visitors a day."""
    return _within(per_day, "The number of visitors a day", 0.01, _MOST)


def checked_variance_reduction(share: float) -> float:
    """A share of the variance: none of it, or some, but never all."""
    name = "The variance reduction"
    return 0.0 if finite(share, name) == 0 else _within(fraction(share, name), name, 0, 0.9999)


def _within(value: float, name: str, lowest: float, highest: float) -> float:
    if not lowest <= (number := positive(value, name)) <= highest:
        raise BettestError(f"{name} must lie between {lowest:g} and {highest:g}, not {number}.")
    return number


def _without_none(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value is not None}


def _checked_table(
    table: object, name: str, required: tuple[str, ...], optional: tuple[str, ...]
) -> Mapping[str, Any]:
    if not isinstance(table, Mapping):
        raise BettestError(f"{name} must be a table, not {table!r}.")
    for key in table:
        one_of(key, f"key in {name}", [*required, *optional])
    if missing := [key for key in required if key not in table]:
        raise BettestError(
            f"{name} needs the key {missing[0]!r}: write the policy again with bettest plan "
            "--sequential --output."
        )
    return table


def _metric(table: Mapping[str, Any]) -> tuple[float, float | None]:
    given = {"baseline", "mean", "sd"} & set(table)
    if given == {"baseline"}:
        return checked_baseline(table["baseline"]), None
    if given != {"mean", "sd"}:
        raise BettestError("[sequential] needs either a baseline, or a mean and an sd.")
    return checked_mean_and_sd(table["mean"], table["sd"])


def _looks(rows: object) -> tuple[Look, ...]:
    if not isinstance(rows, list | tuple) or not 1 <= len(rows) <= MOST_LOOKS:
        raise BettestError(f"The looks of [sequential] must be a list of 1 to {MOST_LOOKS} tables.")
    looks = tuple(map(_look, rows))
    for earlier, later in pairwise(looks):
        if later.day <= earlier.day or later.visitors <= earlier.visitors:
            raise BettestError(
                f"The looks of [sequential] must rise in days and in visitors, which that of day "
                f"{later.day} does not."
            )
        if later.visitors > _MOST_GROWTH * earlier.visitors:
            raise BettestError(
                f"The look of day {later.day} in [sequential] has over {_MOST_GROWTH:,} times the "
                "visitors of the one before: check them for a typing error."
            )
    if looks[-1].ship_above is None or looks[-1].ship_above != looks[-1].stop_below:
        raise BettestError(
            "The last look of [sequential] must have equal ship_above and stop_below, or a test "
            "could never end."
        )
    return looks


def _look(table: object) -> Look:
    row = _checked_table(table, "a look of [sequential]", Look._fields[:2], Look._fields[2:])
    day = whole(row["day"], "The day of a look", 1, _MOST)
    ship_above, stop_below = (
        None if row.get(key) is None else fraction(row[key], f"{key} on day {day}")
        for key in Look._fields[2:]
    )
    if ship_above is not None and stop_below is not None and stop_below > ship_above:
        raise BettestError(f"On day {day} of [sequential], stop_below is above ship_above.")
    visitors = whole(row["visitors"], f"The number of visitors on day {day}", 2, _MOST)
    return Look(day, visitors, ship_above, stop_below)
