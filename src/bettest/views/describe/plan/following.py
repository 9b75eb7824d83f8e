"""A running test under its stopping policy, in words."""

import math

from bettest import plots
from bettest.lookahead.following import PolicyStatus
from bettest.values import words
from bettest.views.describe.plan.phrases import threshold_text
from bettest.views.document import Block, Chart, Fact, Facts, Section


def headline(status: PolicyStatus) -> str:
    """The policy's verdict and its reason, in one sentence or two."""
    today, looks = status.today, status.policy.looks
    chance = f"the chance to beat the control is {threshold_text(today.prob_beats_control)}"
    above, below = threshold_text(today.ship_above), threshold_text(today.stop_below)
    if status.verdict == "ship":
        return f"Stop and ship: {chance}, above the policy's {above}."
    if status.verdict == "keep_control" and today.visitors >= looks[-1].visitors:
        return f"Stop and keep the control: the test has reached its last look, and {chance}."
    if status.verdict == "keep_control":
        return f"Stop and keep the control: {chance}, below the policy's {below}."
    left = f"About {_days(status.days_left, ' more')} to go."
    if today.visitors < looks[0].visitors:
        seen = f"the test has {today.visitors:,}"
        return f"Continue: the first look is at {looks[0].visitors:,} visitors, and {seen}. {left}"
    if today.prob_beats_control is None:
        return f"Continue: there are too few data to analyze. {left}"
    if today.stop_below is not None and today.prob_beats_control < today.stop_below:
        return f"Continue until the next look, though {chance}, below the policy's {below}. {left}"
    if today.ship_above is not None and today.prob_beats_control > today.ship_above:
        return f"Continue: {chance}, but it ships only at a look where the rule holds. {left}"
    return f"Continue: {chance}, inside the policy's corridor. {left}"


def section(status: PolicyStatus) -> Section:
    """Today's thresholds, the days left, and the test's path in the corridor."""
    today, policy = status.today, status.policy
    proviso = "" if today.ship_above is None else f"if {policy.rule} holds too"
    facts = [
        Fact(
            "Visitors", f"{today.visitors:,}", f"the last look is at {policy.looks[-1].visitors:,}"
        ),
        Fact("Chance to beat the control", threshold_text(today.prob_beats_control)),
        Fact("Ships above", threshold_text(today.ship_above), proviso),
        Fact("Stops below", threshold_text(today.stop_below)),
    ]
    if status.verdict == "continue":
        detail = (
            f"at {words.amount(status.per_day)} visitors a day; 9 in 10 such tests end within "
            f"{_days(status.days_left_upper)}, and all within {_days(status.most_days_left)}"
        )
        facts.append(Fact("Days probably left", f"{max(round(status.days_left), 1):,}", detail))
    blocks: list[Block] = [
        Facts(facts),
        Chart("The test's path in the corridor", lambda ax: plots.corridor(status, ax=ax)),
    ]
    return Section("The stopping policy", blocks)


def _days(days: float, adjective: str = "") -> str:
    whole = max(round(days) if adjective else math.ceil(days - 1e-9), 1)
    return words.counted(whole, f"{adjective} day".strip())
