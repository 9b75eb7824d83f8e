"""The plan of a protocol in words: any plan's description, and what each metric does to it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from bettest.tasks.plan.planning import Plan
from bettest.tasks.plan.scorecard import MetricPlan, ScorecardPlan
from bettest.values import words
from bettest.views.describe import description
from bettest.views.describe import plan as _registers_plans  # noqa: F401
from bettest.views.describe.sequential import size_text
from bettest.views.document import Block, Bullets, Document, Fact, Facts, Notice, Section, Table


@description.register
def _scorecard_plan(plan: ScorecardPlan) -> Document:
    usual = description.dispatch(Plan)(plan)
    *sections, assumptions = usual.sections
    if plan.planner.is_one_goal:
        measured = [_figures(plan)] if plan.figures.coverage else []
        return replace(usual, sections=[*sections, *measured, assumptions])
    lead, headline = list(usual.lead), usual.headline
    if not plan.planner.has_goal:
        lead = [*(block for block in lead if isinstance(block, Notice)), *_without_goal(plan)]
    if plan.answer is not None:
        headline = f"{_outcome(plan)} {_bottleneck(plan)}"
        lead += _by_metric(plan)
    else:
        names = [words.quoted(member.metric.name) for member in plan.planner.members]
        headline += f" That is for the scorecard of {words.listed(names, most=5)}."
    sections += [_figures(plan), replace(assumptions, blocks=[*assumptions.blocks, _assumed(plan)])]
    return replace(usual, title="Scorecard plan", headline=headline, lead=lead, sections=sections)


def _outcome(plan: ScorecardPlan) -> str:
    card, point = plan.scorecard, plan.answer
    assert point is not None
    tests = "of harmless changes" if plan.setting.margin else "of the time"
    ships = f"ships {words.chance(card.ship_probability or 0)} {tests}"
    alone = words.chance(card.ship_probability_alone or 0)
    if plan.sequential is not None:
        start = f"Under its policy, the scorecard takes {_days(card.days)} on average and"
        alone = f"{_days(card.days_alone)} and {alone}"
    else:
        start = f"With {size_text(point)}, the scorecard"
        if point is plan.needed and point.weeks is not None:
            start = f"Run for {words.counted(point.weeks, 'week')}. {start}"
    if not plan.planner.has_goal:
        return f"{start} {ships}."
    return f"{start} {ships}, against {alone} for {words.quoted(card.followed)} alone."


def _bottleneck(plan: ScorecardPlan) -> str:
    card = plan.scorecard
    if card.bottleneck == card.followed and plan.planner.has_goal:
        return "No other metric holds it up much."
    row, reasons = next(row for row in card.metrics if row.name == card.bottleneck), []
    if (needed := card.bottleneck_visitors) is not None:
        days = plan.setting.days(needed)
        size = f"{needed:,} visitors" if days is None else f"{_days(days)} of users"
        reasons.append(f"needs {size} to hold 4 times in 5")
    if (
        row.window
        and max(member.setting.wait for member in plan.planner.members) > plan.setting.wait
    ):
        reasons.append(f"has a window of {row.window}")
    why = f", which {' and '.join(reasons)}" if reasons else ""
    return f"It is held up most by {words.quoted(row.name)}{why}."


def _without_goal(plan: ScorecardPlan) -> list[Block]:
    if (point := plan.answer) is None:
        return []
    facts, found = [Fact("Visitors", f"{point.visitors:,}")], plan.sequential
    if found is not None:
        spread = f"9 in 10 end by day {found.days_until(0.9)}, and all by day {found.max_days}"
        fixed = f"and ships {words.chance(point.ship_probability)} of harmless changes"
        facts = [
            Fact("Expected days", f"{found.expected_days:,.1f}", spread),
            Fact("A fixed test takes", _days(found.fixed_days), fixed),
        ]
    chance = words.chance((found or point).ship_probability)
    return [Facts([*facts, Fact("A harmless change ships", chance)])]


def _by_metric(plan: ScorecardPlan) -> list[Block]:
    card = plan.scorecard
    rows = [row for row in card.metrics if row.source]
    columns: dict[str, Callable[[MetricPlan], str]] = {
        "Metric": lambda row: f"{row.name} ({row.role})",
        "Margin": lambda row: words.stated(row.margin) if row.margin else "",
        "Holds up": lambda row: _chance(row.holds_up),
        "False breach": lambda row: _chance(row.breach_probability),
        "Catches harm of": _harm_caught,
    }
    notes = []
    if len(rows) > 1:
        notes.append(
            f"A metric holds up a test that {words.quoted(card.followed)} would ship if it has not "
            "passed by then."
        )
    if any(row.role == "guardrail" for row in rows):
        notes.append(
            "A guardrail catches the harm that it keeps from shipping in 4 of 5 tests that would "
            "otherwise ship."
        )
    if card.ship_probability_in_step is not None:
        notes.append(
            "The goals' true lifts are taken to be unrelated. If they rise and fall together, the "
            f"scorecard ships {words.chance(card.ship_probability_in_step)} of the time."
        )
    # The followed goal is what the others are measured by, and has no figures of its own here.
    filled = [row for row in rows if any(cell(row) for cell in [*columns.values()][1:])]
    return [_table(columns, filled or rows), " ".join(notes)]


def _harm_caught(row: MetricPlan) -> str:
    if row.role != "guardrail":
        return ""
    return "unknown" if row.harm_caught is None else words.percent(row.harm_caught)


def _figures(plan: ScorecardPlan) -> Section:
    columns: dict[str, Callable[[MetricPlan], str]] = {
        "Metric": lambda row: row.name,
        "Level": lambda row: (
            words.amount(row.mean or 0) if row.baseline is None else words.percent(row.baseline)
        ),
        "SD": lambda row: words.amount(row.sd) if row.sd else "",
        "Variance removed": lambda row: _chance(row.variance_reduction or None),
        "Window": lambda row: row.window or "",
        "Delay": lambda row: "" if row.delay_days is None else _time(row.delay_days),
        "Correlation": lambda row: "" if row.correlation is None else f"{row.correlation:z.2f}",
        "Source": lambda row: row.source or "",
    }
    table = _table(columns, [row for row in plan.scorecard.metrics if row.source])
    return Section("The metrics", [table, *([Bullets(plan.notes)] if plan.notes else [])])


def _assumed(plan: ScorecardPlan) -> str:
    followed = words.quoted(plan.scorecard.followed)
    noise = "Each metric's noise is taken to be independent of the others'."
    if any(row.correlation is not None for row in plan.scorecard.metrics):
        noise = f"Noise is correlated as it was in the past: the table shows how with {followed}."
    return (
        f"These are for {followed}. Guardrails are taken to be unharmed, and any further goal's "
        f"lifts to come from its own prior. {noise}"
    )


def _table(columns: Mapping[str, Callable[[MetricPlan], str]], rows: Sequence[MetricPlan]) -> Table:
    """Without the columns that would be empty."""
    cells = {title: list(map(cell, rows)) for title, cell in columns.items()}
    filled = {title: column for title, column in cells.items() if any(column)}
    return Table(list(filled), list(zip(*filled.values(), strict=True)))


def _chance(chance: float | None) -> str:
    return "" if chance is None else words.chance(chance)


def _days(days: float | None) -> str:
    return words.counted(round(days or 0), "day")


def _time(days: float) -> str:
    return f"{days:.1f} days" if days >= 1 else f"{24 * days:.1f} hours"
