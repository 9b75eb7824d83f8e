"""How long a test takes under each prior of the elicitation page, with a fifth of a plan's work."""

import math
from bisect import bisect_left
from typing import NamedTuple, Self

from bettest.tasks.plan.planner import Planner
from bettest.tasks.plan.planning import plan
from bettest.tasks.plan.sequential import WEEK, PolicyOptions, sequential_plan
from bettest.values import words
from bettest.values.errors import BettestError, fraction, option, positive
from bettest.values.priors import Prior

# The run time is that of `plan`: the whole weeks that get this share of the clairvoyant impact.
SHARE = 0.8
_YEAR = 52  # weeks
# A plan finds its size only so closely, so it is asked itself about a week this near the share.
_CLOSE_CALL = 5e-4
_LONG_WEEKS = 12  # a policy is slow to find, so it is offered only for longer tests
_MOST_DAYS = 8 * 365  # of the fixed test: a policy takes about a third of its time
_LOOKS = 35  # in the fixed test's length; more would save about 1% of the time
_FASTER = (
    "To finish sooner, test where there is more traffic, or on a step that more visitors reach, or "
    "keep tests for bolder changes. Do not widen the size just to shorten the test."
)


class Traffic(NamedTuple):
    """The control's rate, and the visitors a day in both arms."""

    baseline: float
    per_day: float

    @classmethod
    def checked(cls, baseline: float | None, per_day: float | None) -> Self | None:
        """Both figures, or `None` if neither was given."""
        if baseline is None and per_day is None:
            return None
        if baseline is None or per_day is None:
            missing = option("baseline" if baseline is None else "per_day")
            raise BettestError(f"A run time needs the baseline and the traffic: add {missing}.")
        traffic = cls(fraction(baseline, "The baseline"), positive(per_day, "Visitors a day"))
        # Traffic that no plan takes is refused here, and not read later as a prior with no winners.
        for weeks in (1, _YEAR):
            plan(**traffic._asdict(), days=WEEK * weeks)
        return traffic


def run_time(prior: Prior, traffic: Traffic, with_policy: bool) -> tuple[str, str]:
    """The length of a fixed test in words, and what to do if that is long."""
    try:
        planner = plan(prior, **traffic._asdict(), days=WEEK * _YEAR).planner
    except BettestError:
        return "no test would find a winner", ""
    weeks = _weeks(planner, traffic)
    advice = [_under_policy(planner, weeks)] if with_policy and weeks > _LONG_WEEKS else []
    if weeks > _YEAR:
        return "over a year", " ".join(filter(None, [*advice, _FASTER]))
    return words.counted(weeks, "week"), "".join(advice)


def _visitors(planner: Planner, days: float) -> int:
    return max(round(days * (planner.setting.per_day or 0)), 2)


def _excess(planner: Planner, days: float) -> float:
    """By how much a test of this length passes the share."""
    return planner.sizing_share(planner.at(_visitors(planner, days))) - SHARE


def _weeks(planner: Planner, traffic: Traffic) -> int:
    """The weeks that `plan` gives, or any number over a year's if those are."""
    weeks = _YEAR + 1
    if _excess(planner, WEEK * _YEAR) >= 0:
        weeks = 1 + bisect_left(range(1, _YEAR), 0.0, key=lambda at: _excess(planner, WEEK * at))
    either_side = (at for at in (weeks - 1, weeks) if 0 < at <= _YEAR)
    if any(abs(_excess(planner, WEEK * at)) < _CLOSE_CALL for at in either_side):
        planned = plan(planner.setting.prior, **traffic._asdict(), progressbar=False)
        return planned.weeks or _YEAR + 1
    return weeks


def _under_policy(planner: Planner, weeks: int) -> str:
    """The average time of the stopping policy that matches the fixed test, as a sentence."""
    from scipy.optimize import brentq

    def excess(log_days: float) -> float:
        return _excess(planner, math.exp(log_days))

    try:
        if _excess(planner, _MOST_DAYS) < 0:
            return "It takes over 8 years, which even a stopping policy is unlikely to cut to one."
        ends = math.log(WEEK * (min(weeks, _YEAR) - 2)), math.log(_MOST_DAYS)
        days = math.exp(ends[0] if excess(ends[0]) > 0 else brentq(excess, *ends, xtol=0.005))
        fixed, every = planner.at(_visitors(planner, days)), math.ceil(days / _LOOKS)
        found, _ = sequential_plan(planner, fixed, PolicyOptions(look_every=every))
    except BettestError:  # there is no policy, or the test is larger than any that can be planned
        return ""
    time = words.counted(round(found.expected_days / WEEK), "week")
    return (
        f"Under a stopping policy, which ends a test once its result is clear, it takes about "
        f"{time} on average, for the same gain."
    )
