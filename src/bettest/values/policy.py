"""A stopping policy: the thresholds at which a sequential test ends, and what they assume."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

from bettest.values.errors import BettestError, finite, flag, fraction, one_of, positive, whole
from bettest.values.metric import Metric
from bettest.values.priors import Prior, prior_from_dict
from bettest.values.rules import FunctionRule, Rule, as_rule
from bettest.values.split import Split, SplitLike, as_split, split_weights
from bettest.values.window import Window, as_window

MOST_LOOKS = 730
_MOST = 10**12  # days or visitors: only a bound on typing errors
_MOST_GROWTH = 1000  # of the visitors, from one look to the next
_REQUIRED = ("per_day", "rule", "lower_is_better", "split", "looks", "prior")
_OPTIONAL = ("goal", "baseline", "mean", "sd", "variance_reduction", "margin", "window")


class Look(NamedTuple):
    """One look at a running test. The thresholds are chances to beat the control.

    With a margin, they are chances to be within it. With several treatments, they are each one's
    chance by the data alone.

    Attributes:
        day: The days of planned traffic that it takes, with no arm dropped and no outcome to come.
        visitors: The visitors of those days, in all arms. The look is due at their information.
        ship_above: Ship if the chance is above this. `None` if the test cannot ship yet.
        stop_below: Drop the treatment if the chance is below this. `None` if it cannot stop yet.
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
        per_day: The planned visitors a day, in all arms.
        prior: The prior under which the chances are computed.
        rule: It must hold as well for the test to ship.
        lower_is_better: Whether a fall is the gain.
        split: The planned shares of the arms, the control first.
        variance_reduction: The share of the variance that covariates are expected to remove.
        goal: The name of the metric that it is for, where a protocol has several.
        margin: The harm that is accepted, in a test that only needs to do no harm.
        window: For how long each user is followed.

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
    margin: float = 0.0
    window: Window | None = None

    @property
    def arms(self) -> int:
        """How many arms the test starts with, counting the control."""
        return len(self.split)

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
            "margin": self.margin or None,
            "window": self.window and str(self.window),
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
        goal, split = table.get("goal"), planned_split(table["split"])
        if not isinstance(goal, str | None):
            raise BettestError(f"The goal of [sequential] must be a metric's name, not {goal!r}.")
        if len(split) > 2 and table.get("margin"):
            raise BettestError("A margin in [sequential] is for two arms: plan again.")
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
            margin=checked_margin(table.get("margin")),
            window=checked_window(table.get("window")),
        )


def planned_split(split: SplitLike, arms: int | None = None) -> Split:
    """Each arm's share, the control first. Unless given, the number of arms is the split's."""
    if arms is None:
        weights = None if split is None else split_weights(split)
        arms = max(len(weights or ()), 2)
    names = ["control", "treatment"]
    if arms > 2:
        names[1:] = [f"treatment {number}" for number in range(1, arms)]
    if (shares := as_split(split, names)) is None:
        raise BettestError("A plan needs a definite split, such as 90/10, not 'any'.")
    return shares


def checked_margin(margin: float | None) -> float:
    """The harm that is accepted, or zero."""
    return Metric("planned", margin=margin).margin or 0.0


def checked_window(text: object) -> Window | None:
    """A window that ends, if there is one."""
    window = as_window(text)
    if window is not None and window.is_open:
        raise BettestError(
            "An open window cannot be planned: what it measures changes as the test goes on. Give "
            "one that ends, such as 14d."
        )
    return window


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
