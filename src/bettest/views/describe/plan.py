"""Plans and power studies in words. Importing this module registers their descriptions."""

from collections.abc import Callable, Sequence

from bettest import plots
from bettest.tasks.plan.planner import Point
from bettest.tasks.plan.planning import Plan
from bettest.tasks.plan.power import Power
from bettest.values import words
from bettest.values.rules import MeanRule
from bettest.views.describe import description, sequential
from bettest.views.describe.sequential import (
    ANALYSES,
    assumptions,
    harm_text,
    impact_text,
    margin_facts,
    share_text,
    size_text,
)
from bettest.views.document import Block, Chart, Document, Fact, Facts, Notice, Section, Table

_USUAL_POWER = 0.8


@description.register
def _plan(plan: Plan) -> Document:
    lead: list[Block] = [Notice(finding.message) for finding in plan.findings]
    policy = plan.sequential
    lead.append(Facts(_answer(plan) if policy is None else sequential.facts(plan, policy)))
    if plan.best is not None and not isinstance(plan.setting.criterion.rule, MeanRule):
        lead.append("Over a fixed population the rule mean gains most, and often far more.")
    if _is_too_short(plan):
        lead.append(
            "Next: a test this short leaves much to be gained. For the length that is needed, plan "
            "again without --days or --visitors."
        )
    charts = [
        Chart("Expected impact by size, and its ceiling", lambda ax: plots.impact(plan, ax=ax)),
        Chart("The chances to ship, by size", lambda ax: plots.shipping(plan, ax=ax)),
    ]
    if plan.setting.margin:
        del charts[0]
    if plan.best is not None:
        charts.append(Chart("The total gain by size", lambda ax: plots.total_gain(plan, ax=ax)))
    if plan.answer is not None and plan.setting.method == "simulate" and not plan.setting.margin:
        charts.append(Chart("Simulated impacts", lambda ax: plots.impacts(plan, ax=ax)))
    table = [_curve(plan)] if len(plan.curve) > 1 else []
    sections = [sequential.choice_section(plan)] if plan.choices else []
    if policy is None:
        sections.append(Section("By size", [*table, *charts]))
    else:
        sections.append(sequential.policy_section(plan, policy))
    if plan.answer is not None and plan.with_true_prior is not None:
        both = [("the analysis prior", plan.answer), ("the true prior", plan.with_true_prior)]
        effect: list[Block] = [_compared("Analyzed under", both)]
        if plan.answer.expected_impact > plan.with_true_prior.expected_impact:
            effect.append(
                "A wider prior makes a strict rule easier to meet, so it can deliver more, while "
                "it ships more harm and overstates its winners. Under the rule mean, the true "
                "prior delivers most."
            )
        sections.append(Section("What the analysis prior changes", effect))
    if plan.cross_check:
        named = [
            (f"simulate, {ANALYSES[analysis]}" if method == "simulate" else method, point)
            for method, analysis, point in plan.cross_check
        ]
        sections.append(Section("Cross-check", [_compared("Method", named)]))
    sections.append(Section("Assumptions", [Facts(assumptions(plan.setting))]))
    headline = _headline(plan) if policy is None else sequential.headline(policy)
    return Document(
        "Test plan", headline, lead, sections, "warning" if plan.findings else "neutral"
    )


def _is_too_short(plan: Plan) -> bool:
    """Whether the one size that was asked about gets under half of what it could."""
    if plan.answer is None or plan.needed or plan.best or plan.sequential:
        return False
    return plan.target_share is None and plan.planner.sizing_share(plan.answer) < 0.5


def _headline(plan: Plan) -> str:
    if plan.setting.margin:
        return _margin_headline(plan)
    point, share_of = plan.answer, plan.planner.sizing_share
    ceiling = f"of the {'capped ' * plan.planner.capped}impact that perfect knowledge would give"
    target = words.stated(plan.target_share or 0)
    if point is None and plan.target_share is not None:
        return f"No test of any practical size delivers {target} {ceiling}."
    if point is None:
        first, last = plan.curve[0], plan.curve[-1]
        return (
            f"A test of {size_text(first)} delivers {share_text(share_of(first))} {ceiling}, "
            f"and one of {size_text(last)} delivers {share_text(share_of(last))}."
        )
    if point is plan.best and point.visitors == plan.planner.population:
        return f"No size leaves anything to roll out: all {size_text(point)} would be in the test."
    if point is plan.best:
        return (
            f"Test on {size_text(point)}, then roll out: that gains most over all "
            f"{plan.planner.population:,} visitors."
        )
    if point is not plan.needed:
        impact = plan.planner.sizing_impact(point)
        return (
            f"A test of {size_text(point)} has an expected impact of {impact_text(impact)}, "
            f"which is {share_text(share_of(point), plan.target_share)} {ceiling}."
        )
    if point.visitors == 2:
        return f"No test is needed: every size delivers at least {target} {ceiling}."
    if any(finding.code == "out_of_reach" for finding in plan.findings):
        return f"Out of practical reach: it takes {size_text(point)} to get {target} {ceiling}."
    if point.weeks is None:
        return f"Test on {size_text(point)} to get {target} {ceiling}."
    return (
        f"Run for {words.counted(point.weeks, 'week')}: {size_text(point)} get {target} {ceiling}."
    )


def _margin_headline(plan: Plan) -> str:
    point, harm = plan.answer or plan.curve[-1], words.stated(plan.setting.margin)
    if plan.answer is None and plan.target_share is not None:
        target = words.stated(plan.target_share)
        return f"No test of any practical size ships a harmless change {target} of the time."
    advice = ""
    if any(finding.code == "out_of_reach" for finding in plan.findings):
        advice = "Out of practical reach. "
    elif point is plan.needed and point.weeks is not None:
        advice = f"Run for {words.counted(point.weeks, 'week')}. "
    return (
        f"{advice}With {size_text(point)}, a change that does nothing ships "
        f"{share_text(point.null_ship_probability or 0, plan.target_share)} of the time, and one "
        f"that does {harm} harm {words.chance(point.margin_ship_probability or 0)}."
    )


def _answer(plan: Plan) -> list[Fact]:
    planner, point = plan.planner, plan.answer
    capped = f"{impact_text(planner.ceiling.capped)} with gains capped" if planner.capped else ""
    facts = [
        Fact(
            "Clairvoyant impact",
            impact_text(plan.clairvoyant_impact),
            capped or "if every true lift were known",
        )
    ]
    if point is not None:
        split = plan.setting.design.split
        sizes = [f"{round(share * point.visitors):,}" for share in split]
        arms = f"{sizes[0]} an arm" if len(set(split)) == 1 else " and ".join(sizes)
        detail = (
            f"{impact_text(point.capped_impact)} with gains capped"
            if capped
            else "the true gain if it ships and zero if not, on average"
        )
        facts = [
            Fact("Visitors", f"{point.visitors:,}", arms),
            Fact("Expected impact", _with_error(point), detail),
            *facts,
            Fact("Chance to ship", words.chance(point.ship_probability)),
            Fact("Chance to ship harm", harm_text(point.harm_probability)),
            Fact("True winners shipped", share_text(point.winners_shipped)),
            *_worth(plan, point),
        ]
    if plan.setting.margin:
        facts = [facts[0], *margin_facts(plan.setting, point)] if point else []
    if plan.target_share is not None and plan.needed is not None and plan.needed is not point:
        facts.append(Fact(f"Needed for {words.stated(plan.target_share)}", size_text(plan.needed)))
    if plan.best is not None and plan.best is not point:
        facts.append(Fact("Best for the population", size_text(plan.best)))
    return facts


def _with_error(point: Point) -> str:
    error = point.expected_impact_mcse
    return impact_text(point.expected_impact) + (
        "" if error is None else f" ± {impact_text(error).lstrip('+')}"
    )


def _worth(plan: Plan, point: Point) -> list[Fact]:
    facts, planner = [], plan.planner
    if point.expected_total is not None and point.total_gain is not None:
        label = "Conversions in all" if plan.setting.design.sd is None else "Metric in all"
        side = "better" if point.total_gain >= 0 else "worse"
        detail = f"{words.amount(abs(point.total_gain))} {side} than the control alone"
        facts.append(Fact(label, words.amount(point.expected_total), detail))
    if point.expected_value is not None:
        span = "the population" if planner.horizon is None else f"{planner.horizon:g} days"
        unit = "a conversion" if plan.setting.design.sd is None else "a unit"
        detail = f"over {span}, at {planner.value:g} {unit}"
        facts.append(Fact("Expected value", words.amount(point.expected_value), detail))
    return facts


def _curve(plan: Plan) -> Table:
    planner, points, target = plan.planner, plan.curve, plan.target_share
    columns: dict[str, Callable[[Point], str]] = {}
    setting, of_joining = plan.setting, " to join" * (plan.setting.window is not None)
    if setting.per_day is not None:
        days = {point: setting.days(point.visitors) or 0 for point in points}
        if all(at.visitors == round(7 * setting.per_day * (days[at] // 7)) for at in points):
            columns[f"Weeks{of_joining}"] = lambda point: f"{days[point] // 7:,}"
        else:
            columns[f"Days{of_joining}"] = lambda point: f"{days[point]:,}"
    columns["Visitors"] = lambda point: f"{point.visitors:,}"
    if setting.margin:
        columns["No change ships"] = lambda point: share_text(planner.sizing_share(point), target)
        at_margin = f"{words.stated(setting.margin)} harm ships"
        columns[at_margin] = lambda point: words.chance(point.margin_ship_probability or 0)
    else:
        if planner.capped:
            columns["Capped impact"] = lambda point: impact_text(point.capped_impact)
        else:
            columns["Impact"] = _with_error
        columns["Of ceiling"] = lambda point: share_text(planner.sizing_share(point), target)
        columns["Ships"] = lambda point: words.chance(point.ship_probability)
        columns["Ships harm"] = lambda point: words.chance(point.harm_probability)
        columns["Winners shipped"] = lambda point: share_text(point.winners_shipped)
    if planner.population is not None:
        columns["Total gain"] = lambda point: words.amount(point.total_gain or 0)
    if planner.value is not None:
        columns["Value"] = lambda point: words.amount(point.expected_value or 0)
    return Table(list(columns), [[cell(point) for cell in columns.values()] for point in points])


def _compared(title: str, named: Sequence[tuple[str, Point]]) -> Table:
    rows = [
        [
            name,
            f"{point.visitors:,}",
            _with_error(point),
            *map(words.chance, (point.ship_probability, point.harm_probability)),
        ]
        for name, point in named
    ]
    return Table([title, "Visitors", "Impact", "Ships", "Ships harm"], rows)


def _true_lift(lift: float | None) -> str:
    if lift is None:
        return "from the prior"
    return words.stated(lift, signed=True) if lift else "0% (A/A)"


@description.register
def _power(power: Power) -> Document:
    setting = power.setting
    shown = sorted({*power.curve, *power.at_margin})
    header = ["Visitors", "True lift", "Ship", "Keep control", "Undecided"]
    rows = [
        [f"{row.visitors:,}", _true_lift(row.lift), *map(words.chance, row[2:5])] for row in shown
    ]
    notes: list[Block] = []
    if setting.arms > 2:
        header[2:3] = ["Ships it", "Ships any"]
        for cells, row in zip(rows, shown, strict=True):
            cells.insert(2, words.chance(row.lifted_arm_probability or 0))
        others = (
            "do harm of exactly the margin" if setting.margin else "are the same as the control"
        )
        notes.append(f"One treatment has the true lift, and the others {others}.")
    blocks: list[Block] = [
        Table(header, rows),
        *notes,
        *_error([row.mcse or 0 for row in power.curve]),
        Chart("The chance to ship at each true lift", lambda ax: plots.power(power, ax=ax)),
    ]
    sections = [Section("The chance of each verdict", blocks)]
    if power.daily_looks:
        sections.append(Section("Looking every day", _daily_looks(power)))
    sections.append(Section("Assumptions", [Facts(assumptions(setting))]))
    lead = [Notice(finding.message) for finding in power.findings]
    return Document(
        "Power", _power_headline(power), lead, sections, "warning" if lead else "neutral"
    )


def _power_headline(power: Power) -> str:
    """At the largest size: the A/A test, and the lift whose chance to ship is nearest the usual."""
    setting, size = power.setting, power.sizes[-1]
    largest = [row for row in power.curve if row.visitors == size]
    null = next(row for row in largest if row.lift == 0)
    days = setting.days(size)
    test = f"With {size:,} visitors"
    if days is not None and setting.wait:
        test += f" ({words.counted(days, 'day')} to join, {days + setting.wait:,} in all)"
    if setting.margin:
        harmless = null.lifted_arm_probability if setting.arms > 2 else null.ship_probability
        return (
            f"{test}, a change that does nothing ships {words.chance(harmless or 0)} of the time, "
            f"and one that does {words.stated(setting.margin)} harm "
            f"{words.chance(power.at_margin[-1].ship_probability)}."
        )
    gains = [row for row in largest if setting.criterion.gain_sign * row.lift > 0]
    false_wins = words.chance(null.ship_probability)
    identical = "an A/A test" if setting.arms == 2 else f"one of {setting.arms} identical arms"
    changed = gains or [row for row in largest if row.lift]
    if not changed:
        return f"{test}, {identical} ships {false_wins} of the time."
    chances = {
        row.lift: row.lifted_arm_probability if setting.arms > 2 else row.ship_probability
        for row in changed
    }
    lift = min(chances, key=lambda lift: abs((chances[lift] or 0) - _USUAL_POWER))
    return (
        f"{test}, a true lift of {_true_lift(lift)} ships "
        f"{words.chance(chances[lift] or 0)} of the time, and {identical} {false_wins}."
    )


def _error(errors: Sequence[float]) -> list[Block]:
    return (
        [f"The Monte Carlo error of a chance is at most {max(errors):.2%}."] if any(errors) else []
    )


def _daily_looks(power: Power) -> list[Block]:
    pairs = list(zip(power.daily_looks[::2], power.daily_looks[1::2], strict=True))
    last = {once.lift: (once, daily) for once, daily in pairs}
    (null_once, null_daily), (once, daily) = last[power.setting.lift_at_margin], last[None]
    by_luck = "wins at the margin" if power.setting.margin else "A/A wins"
    chance = words.chance
    summary = (
        f"Stopping at the first verdict within {words.counted(once.days, 'day')} takes {by_luck} "
        f"from {chance(null_once.ship_probability)} to {chance(null_daily.ship_probability)}. "
        "With lifts from the prior, it takes the chance to ship harm from "
        f"{harm_text(once.harm_probability)} to {harm_text(daily.harm_probability)}, and the "
        f"impact from {impact_text(once.expected_impact)} to {impact_text(daily.expected_impact)}."
    )
    header = ["Days", "True lift", "Ships, one look", "Ships, daily looks", "Visitors used"]
    rows = [
        [
            f"{once.days:,}",
            _true_lift(once.lift),
            chance(once.ship_probability),
            chance(daily.ship_probability),
            f"{daily.mean_visitors:,.0f}",
        ]
        for once, daily in pairs
    ]
    errors = [row.ship_probability_mcse for row in power.daily_looks]
    return [summary, Table(header, rows), *_error(errors)]
