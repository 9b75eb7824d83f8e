"""What is measured, which way is better, and what part it plays in a verdict."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

from bettest.values.errors import BettestError, flag, fraction, one_of, positive
from bettest.values.priors import PriorLike, as_prior
from bettest.values.words import stated

Role = Literal["goal", "guardrail", "watch"]
_LARGEST_MARGIN = 2


@dataclass(frozen=True)
class Metric:
    """What to measure in a table, and how a scorecard treats it.

    Wherever a metric is taken, the text `"revenue"` is short for `Metric("revenue")`.

    Args:
        column: The column of outcomes, or a condition on rows such as `"action=click"` or
            `"spent>0"`, under which a user converts if any of their rows meets it. A column
            whose whole name matches wins over a condition. In totals that have a column of
            metric names, it is one of those names.
        per: The denominator of a ratio of sums, such as `"orders"`, or `"row"` for the number of
            each user's rows.
        covariates: Columns measured before assignment, whose noise is removed (CUPED).
        cap: The quantile of the non-zero values, over all arms, at which users are winsorised.
        lower_is_better: Whether a fall is the gain, as for churn.
        name: What results call it. By default it is made from `column` and `per`.
        role: In a scorecard, a `"goal"` must win, a `"guardrail"` must not be harmed, and a
            `"watch"` metric is shown and decides nothing.
        margin: For a guardrail, the relative harm that would be accepted, as 0.05 for 5%.
        prior: A prior or a prior file for this metric alone.

    Examples:
        >>> import bettest as bt
        >>> bt.Metric("refunds", per="orders", lower_is_better=True).label
        'refunds per orders'
        >>> bt.Metric("revenue", covariates=["pre_revenue"], cap=0.999).covariates
        ('pre_revenue',)
    """

    column: str
    _: KW_ONLY
    per: str | None = None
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
        for field in ("per", "name"):
            if (text := getattr(self, field)) is not None:
                checked[field] = _column_name(text, field)
        if self.cap is not None:
            checked["cap"] = fraction(self.cap, "The cap, which is a quantile such as 99.9%,")
            if self.cap < 0.5:
                raise BettestError(
                    f"A cap at the {stated(self.cap)} quantile would flatten most values: did you "
                    f"mean {stated(1 - self.cap)}, which caps the top {stated(self.cap)}?"
                )
        if self.margin is not None:
            if self.role != "guardrail":
                raise BettestError(
                    f"Only a guardrail takes a margin, and {self.column!r} is a {self.role}: "
                    "set its role to 'guardrail', or drop the margin."
                )
            checked["margin"] = _checked_margin(self.margin)
        if self.prior is not None:
            as_prior(self.prior)
        for field, value in checked.items():
            object.__setattr__(self, field, value)
        if len({self.column, *self.covariates}) <= len(self.covariates):
            raise BettestError(
                f"The covariates {list(self.covariates)} of {self.column!r} must differ from it "
                "and from each other."
            )

    @property
    def label(self) -> str:
        """What results call the metric."""
        return self.name or (f"{self.column} per {self.per}" if self.per else self.column)

    def to_dict(self) -> dict[str, Any]:
        """What is measured, under the keys that a protocol uses."""
        return {
            "column": self.column,
            "per": self.per,
            "covariates": list(self.covariates),
            "cap": self.cap,
            "lower_is_better": self.lower_is_better,
        }


MetricLike = Metric | str


def as_metric(value: MetricLike) -> Metric:
    """Take a metric, or the column or condition that stands for one."""
    return value if isinstance(value, Metric) else Metric(value)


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
        raise BettestError(f"A metric's {what} must be a name, not {value!r}.")
    return str(value)
