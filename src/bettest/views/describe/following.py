"""A running test under its stopping policy, in words."""

import math

from bettest import plots
from bettest.lookahead.following import PolicyStatus
from bettest.lookahead.standing import PathPoint
from bettest.values import words
from bettest.views.describe.sequential import chance_text, threshold_text
from bettest.views.document import Block, Chart, Fact, Facts, Section

_MOST_NAMED = 5


def _chance_of(status: PolicyStatus) -> str:
    return "to be within the margin" if status.policy.margin else "to beat the control"


def thresholds_of(today: PathPoint) -> list[float]:
    """Those of the policy's two thresholds that are in force."""
    both = today.stop_below, today.ship_above
    return [threshold for threshold in both if threshold is not None and 0 < threshold < 1]


def _figures(today: PathPoint) -> tuple[str, str, str]:
    """The chance and the thresholds to stop and to ship, with the digits that keep their order."""
    chance, below, above = today.prob_beats_control, today.stop_below, today.ship_above
    known = [figure for figure in (chance, below, above) if figure is not None]
    shown = chance_text(chance, thresholds_of(today))
    return shown, threshold_text(below, known), threshold_text(above, known)


def reason(status: PolicyStatus, candidate: str, metric: str) -> str:
    """Why the policy says what it does of its own metric."""
    today, policy = status.today, status.policy
    whose = "the chance" if policy.arms == 2 else f"the chance of {words.quoted(candidate)}"
    figure, below, above = _figures(today)
    chance = f"{whose} {_chance_of(status)} on {metric} is {figure}"
    chance += " by the data alone" * (policy.arms > 2)
    too_low = f"{chance}, below the {below} needed to go on"
    if today.verdict == "keep_control" and today.effective_visitors >= policy.looks[-1].visitors:
        return f"the test has reached its planned end, and {chance}"
    if today.verdict == "keep_control":
        return too_low
    if wait := status.outlook.waits[0]:
        days = words.counted(math.ceil(wait), "day")
        return f"it is too early to measure {metric}, and a verdict can first come in {days}"
    if today.effective_visitors < policy.looks[0].visitors:
        first, seen = policy.looks[0].visitors, f"{today.effective_visitors:,}"
        if today.effective_visitors != today.visitors:
            seen = f"data worth {seen}"
        return f"a verdict on {metric} needs {first:,} visitors, and the test has {seen}"
    if today.prob_beats_control is None:
        return f"there are too few data to analyze {metric}"
    if today.stop_below is not None and today.prob_beats_control < today.stop_below:
        return f"{too_low}, but the test ends only on a day planned for a decision"
    if today.ship_above is not None and today.prob_beats_control > today.ship_above:
        lead = " and it is clear of the other arms" * (policy.arms > 2)
        return f"{chance}, but it ships only on a day planned for that, if the rule holds{lead}"
    ends = [f"ships above {above}"] * (today.ship_above is not None)
    ends += [f"stops below {below}"] * (today.stop_below is not None)
    return chance + f". The test {' and '.join(ends)}" * bool(ends)


def time_left(status: PolicyStatus) -> str:
    """About how long the test has to go, as a sentence."""
    return f"About {words.counted(max(round(status.days_left), 1), 'more day')} to go."


def arms_named(names: tuple[str, ...]) -> str:
    """Some arms, for a sentence."""
    return words.listed([*map(words.quoted, names)], _MOST_NAMED)


def section(status: PolicyStatus) -> Section:
    """Today's thresholds, the days left, and the test's path in the corridor."""
    today, policy = status.today, status.policy
    last = f"the last look is at {policy.looks[-1].visitors:,}"
    facts = [Fact("Visitors", f"{today.visitors:,}", last)]
    if today.effective_visitors != today.visitors:
        information = f"{today.effective_visitors:,}"
        facts = [
            Fact("Visitors", f"{today.visitors:,}"),
            Fact("Information", information, f"in visitors of the test as planned; {last}"),
        ]
    if status.stopped:
        facts.append(Fact("Stopped earlier", arms_named(status.stopped), "they cannot ship"))
    if status.verdict == "withheld":
        facts.append(Fact("Advice", "none", "the verdict is withheld"))
        return Section("The stopping policy", [Facts(facts)])

    proviso = "" if today.ship_above is None else f"if {policy.rule} holds too"
    whose = "the leader's, by the data alone" * (policy.arms > 2)
    chance, below, above = _figures(today)
    facts += [
        Fact(f"Chance {_chance_of(status)}", chance, whose),
        Fact("Ships above", above, proviso),
        Fact("Stops below", below),
    ]
    if status.verdict == "continue":
        upper, most = (
            words.counted(max(math.ceil(days - 1e-9), 1), "day")
            for days in (status.days_left_upper, status.most_days_left)
        )
        detail = (
            f"at {words.amount(status.per_day)} visitors a day; 9 in 10 such tests end within "
            f"{upper}, and all within {most}"
        )
        facts.append(Fact("Days probably left", f"{max(round(status.days_left), 1):,}", detail))
    blocks: list[Block] = [
        Facts(facts),
        Chart("The test between its two thresholds", lambda ax: plots.corridor(status, ax=ax)),
    ]
    return Section("The stopping policy", blocks)
