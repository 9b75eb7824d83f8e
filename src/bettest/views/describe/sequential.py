"""Stopping policies in words, as planned and as followed, and the wording that plans share."""

import math
from collections.abc import Sequence

import numpy as np

from bettest import plots
from bettest.decision.multiplicity import Multiplicity
from bettest.tasks.plan.choices import WayToDecide
from bettest.tasks.plan.planner import Point
from bettest.tasks.plan.planning import Plan
from bettest.tasks.plan.sequential import WEEK, SequentialPlan
from bettest.tasks.plan.setting import Setting
from bettest.values import words
from bettest.values.policy import StoppingPolicy
from bettest.views.document import Block, Chart, Fact, Section, Table

ANALYSES = {"exact": "exact posterior", "normal": "delta method"}
_SMALLEST_TAIL = 1e-5
_LOOKS_LISTED = 9
_SAME_IMPACT = (0.98, 1.05)  # shares of the fixed test's impact that a headline need not mention


def impact_text(value: float) -> str:
    """An impact, with enough digits to show a small one."""
    return "0.00%" if abs(value) < 5e-9 else words.lift(value, min(abs(value), 0.005))


def share_text(value: float, target: float | None = None) -> str:
    """A share of the ceiling, which may be negative or undefined, or just short of a target."""
    if math.isnan(value):
        return "undefined"
    missed = [target] if target and value < target else []
    return words.chance(value, missed) if value > -0.001 else words.percent(value)


def size_text(point: Point) -> str:
    """The visitors, and the days if the traffic is known."""
    size = words.counted(point.visitors, "visitor")
    if point.enrolment_days is not None:
        return f"{size} ({_days(point.enrolment_days)} to join, {point.days:,} in all)"
    return size if point.days is None else f"{size} ({words.counted(point.days, 'day')})"


def assumptions(setting: Setting) -> list[Fact]:
    """All that a plan or a power study rests on."""
    criterion, design = setting.criterion, setting.design
    facts = [Fact("Prior", str(setting.prior))]
    if criterion.prior != setting.prior:
        facts.append(Fact("Analysis prior", str(criterion.prior)))
    if design.sd is None:
        facts.append(Fact("Baseline", words.stated(float(f"{design.level:.4g}"))))
    else:
        facts.append(Fact("Metric", f"mean {design.level:g}, sd {design.sd:g}"))
    if design.variance_reduction:
        facts.append(
            Fact("Covariates", f"remove {words.stated(design.variance_reduction)} of the variance")
        )
    if setting.window is not None:
        detail = f"outcomes count {setting.window.in_words}, and a fixed test waits for them all"
        facts.append(Fact("Window", str(setting.window), detail))
    if setting.arms > 2:
        facts.append(Fact("Arms", str(setting.arms), "with the control"))
    if setting.per_day is not None:
        facts.append(Fact("Traffic", f"{words.amount(setting.per_day)} visitors a day"))
    if len(set(design.split)) > 1:
        shares = "/".join(f"{100 * share:.3g}" for share in design.split)
        facts.append(Fact("Split", shares, "control first"))
    if criterion.lower_is_better:
        facts.append(Fact("Direction", "lower is better", "a fall counts as a gain"))
    approximate = setting.arms > 2 and criterion.method == "normal"
    analysis = "normal approximation" if approximate else ANALYSES[criterion.method]
    sampled = f"{setting.draws:,} tests, analyzed by the {analysis}"
    facts.append(Fact("Rule", str(criterion.rule), f"ship when {criterion.rule.condition}"))
    if setting.margin:
        detail = "the rule counts an improvement from this much harm, and not from zero"
        facts.append(Fact("Margin", words.stated(setting.margin), detail))
    if (bound := Multiplicity(setting.arms - 1).to_win(criterion.rule)) != criterion.rule:
        detail = (
            f"as in the analysis, since luck gets a try in each of {setting.arms - 1} treatments"
        )
        facts.append(Fact("Stricter bound", str(bound), detail))
    return [*facts, Fact("Method", setting.method, sampled if setting.method == "simulate" else "")]


def margin_facts(setting: Setting, found: Point | SequentialPlan, detail: str = "") -> list[Fact]:
    """What a test that only needs to do no harm is judged by."""
    harm = f"{words.stated(setting.margin)} harm"
    return [
        Fact("No change ships", words.chance(found.null_ship_probability or 0), detail),
        Fact(f"Exactly {harm} ships", words.chance(found.margin_ship_probability or 0)),
        Fact("Chance to ship", words.chance(found.ship_probability), "with lifts from the prior"),
        Fact(f"Chance to ship over {harm}", harm_text(found.harm_probability), "likewise"),
    ]


def threshold_text(chance: float | None, against: Sequence[float] = ()) -> str:
    """A chance with enough digits to tell 99.98% from 99.95%, and from those it is held against."""
    if chance is None or math.isnan(chance):
        return "none yet"
    tail = min(chance, 1 - chance)
    return words.percent(chance, resolution=max(tail, 10 * _SMALLEST_TAIL), against=(1, *against))


def chance_text(chance: float | None, thresholds: Sequence[float]) -> str:
    """A running test's chance, which may be as good as certain."""
    if chance is not None and min(chance, 1 - chance) < _SMALLEST_TAIL:
        return words.chance(chance, [*thresholds, _SMALLEST_TAIL, 1 - _SMALLEST_TAIL])
    return threshold_text(chance, thresholds)


def harm_text(chance: float) -> str:
    """With more digits than other chances, since ways to decide are compared by it."""
    return "<0.001%" if chance < _SMALLEST_TAIL else words.percent(chance)


def headline(found: SequentialPlan) -> str:
    """How long the policy takes, against the fixed test."""
    days, fixed = _days(found.expected_days), _days(found.fixed_days)
    looks = f"Look {_how_often(found.look_every)} from day {found.min_days}"
    if found.policy.margin:
        return (
            f"{looks}: a change that does nothing takes {_days(found.null_expected_days)} on "
            f"average, against {found.fixed_days:,} for a fixed test, and ships "
            f"{words.chance(found.null_ship_probability)} of the time."
        )
    if len(found.looks) == 1:
        return f"Look once, on day {found.min_days}, for an impact of {_impact(found)}."
    start = f"{looks}{', drop the arms that fall behind' * (found.policy.arms > 2)}"
    start += f" and decide in {days} on average"
    if found.expected_days_range and round(latest := found.expected_days_range[1]) > round(
        found.expected_days
    ):
        start += f" (up to {round(latest):,} if outcomes come late)"
    if found.day_cost is not None:
        return f"{start}: at {words.amount(found.day_cost)} a day, that pays most."
    # Simulated tests of two arms only check a policy, where those of more arms shape it.
    unmatched = found.simulated_tests and found.policy.arms == 2
    if unmatched or not _SAME_IMPACT[0] <= found.share_of_fixed <= _SAME_IMPACT[1]:
        share = words.percent(found.share_of_fixed, resolution=1)
        return f"{start}, with {share} of the impact of a fixed test of {fixed}."
    return f"{start}, with the impact of a fixed test of {fixed} and no more harm."


def facts(plan: Plan, found: SequentialPlan) -> list[Fact]:
    """The figures of the policy, for the first screen."""
    setting = plan.setting
    spread = (
        f"half end by day {found.days_until(0.5)}, 9 in 10 by day {found.days_until(0.9)}, and all "
        f"by day {found.max_days}"
    )
    null = f"and takes {_days(found.null_expected_days)} on average"
    label = "Days, over the prior" if setting.margin else "Expected days"
    listed = [Fact(label, f"{found.expected_days:,.1f}", spread)]
    if setting.timing and found.expected_days_range:
        soonest, latest = found.expected_days_range
        detail = (
            f"on average, which --delay sets. Tests take {soonest:,.1f} days if all outcomes come "
            f"at the window's start, and {latest:,.1f} if at its end"
        )
        listed.append(Fact("If outcomes take", f"{setting.timing.mean_age:.3g} days", detail))
    if setting.margin:
        listed += margin_facts(setting, found, null)
    else:
        identical = "An A/A test ships" if setting.arms == 2 else "An identical arm ships"
        listed += [
            Fact("Expected impact", _impact(found), "with gains capped" * plan.planner.capped),
            Fact("Chance to ship", words.chance(found.ship_probability)),
            Fact("Chance to ship harm", harm_text(found.harm_probability)),
            Fact(identical, words.chance(found.null_ship_probability), null),
        ]
    if plan.planner.value is not None:
        money = found.expected_impact * plan.planner.worth_of_impact()
        cost = (found.day_cost or 0) * found.expected_days
        detail = f"after {words.amount(cost)} for the days of testing" if cost else ""
        listed.append(Fact("Expected value", words.amount(money - cost), detail))
    if found.simulated_tests:
        error = harm_text(math.sqrt(found.harm_probability / found.simulated_tests))
        detail = f"the chance to ship harm has an error of {error}" * (setting.arms == 2)
        listed.append(Fact("Simulated tests", f"{found.simulated_tests:,}", detail))
    return listed


def policy_section(plan: Plan, found: SequentialPlan) -> Section:
    """The thresholds at some of the looks, and the two charts."""
    looks = found.looks
    weekly = [look for look in looks if look.day % WEEK == 0 or look in (looks[0], looks[-1])]
    shown = looks if len(looks) <= _LOOKS_LISTED else weekly
    places = np.unique(np.linspace(0, len(shown) - 1, _LOOKS_LISTED).round().astype(int))
    picked = [shown[place] for place in places]
    columns = {
        "Day": [f"{look.day:,}" for look in picked],
        "Visitors": [f"{look.visitors:,}" for look in picked],
        "Stop below": [threshold_text(look.stop_below) for look in picked],
        "Ship above": [threshold_text(look.ship_above) for look in picked],
    }
    if found.policy.arms == 2 and found.policy.window is None:
        ended = np.cumsum([ships + stops for _, ships, stops in found.run_times])
        shares = (ended[looks.index(look)] for look in picked)
        columns["Tests ended"] = [words.percent(share, resolution=1) for share in shares]
    else:
        columns = {"Days of data": columns.pop("Day"), **columns}
    blocks: list[Block] = [
        Table(list(columns), list(zip(*columns.values(), strict=True))),
        _how_to_read(found.policy),
        Chart("The chances between which a test continues", lambda ax: plots.corridor(plan, ax=ax)),
        Chart("The share of tests ended, by week", lambda ax: plots.run_times(plan, ax=ax)),
    ]
    return Section("When to stop", blocks)


def _how_to_read(policy: StoppingPolicy) -> str:
    meaning = "be within the margin" if policy.margin else "beat the control"
    sentences = [f"Thresholds are chances to {meaning}."]
    if policy.arms > 2:
        sentences = [
            "Thresholds are each treatment's chance to beat the control, by the data alone. An arm "
            "is dropped below the first, or when it trails the leader, and its traffic goes to the "
            "rest, who then gain over a day of data each day. The leader ships above the second, "
            "once it is clear of the others."
        ]
    if policy.window is not None:
        sentences.append(
            "Users whose window is open count in part, so days of data trail the calendar. Keep "
            "enrolling until the policy ends the test."
        )
    sentences.append(
        "To follow the policy, save it with --output (plan.save in Python) and analyze with that "
        "protocol."
    )
    return " ".join(sentences)


def choice_section(plan: Plan) -> Section:
    """The ways to decide, side by side."""
    rows = [
        [
            _label(plan, choice),
            _time(choice),
            impact_text(choice.expected_impact),
            "100%" if choice.name == "no_test" else words.chance(choice.ship_probability),
            harm_text(choice.harm_probability),
        ]
        for choice in plan.choices
    ]
    impact = "Capped impact" if plan.planner.capped else "Impact"
    header = ["Way to decide", "Time", impact, "Ships", harm_heading(plan.setting)]
    blocks: list[Block] = [Table(header, rows)]
    if plan.setting.margin:
        blocks.append("These figures are averages over the prior's lifts.")
    if plan.sequential is None and any(choice.name == "sequential" for choice in plan.choices):
        blocks.append(
            "The sequential test's time is an average. For its thresholds, add --sequential "
            "(sequential=True in Python)."
        )
    elif plan.sequential is None and plan.setting.arms > 2 and not plan.setting.margin:
        blocks.append(
            "A policy that drops the arms that fall behind is usually far quicker: add "
            "--sequential (sequential=True in Python)."
        )
    return Section("The choice", blocks)


def harm_heading(setting: Setting) -> str:
    """The name of the chance to ship harm, which counts from any margin."""
    return f"Ships over {words.stated(setting.margin)} harm" if setting.margin else "Ships harm"


def _label(plan: Plan, choice: WayToDecide) -> str:
    return {
        "no_test": "Ship untested" if plan.setting.arms == 2 else "Ship one untested",
        "fixed": "Fixed test",
        "sequential": f"Sequential, {_how_often(choice.look_every or 1)}",
        "boldest": "Boldest rule, mean",
    }[choice.name]


def _time(choice: WayToDecide) -> str:
    return _days(choice.days) if choice.days else "none"


def _how_often(days: int) -> str:
    return {1: "daily", WEEK: "weekly"}.get(days, f"every {days:,} days")


def _days(days: float) -> str:
    return words.counted(round(days), "day")


def _impact(found: SequentialPlan) -> str:
    return impact_text(found.capped_impact)
