"""A power study in words."""

from collections.abc import Sequence

from bettest import plots
from bettest.tasks.plan.power_study import Power
from bettest.values import words
from bettest.views.describe import description
from bettest.views.describe.plan.phrases import assumptions, harm_text, impact_text
from bettest.views.document import Block, Chart, Document, Facts, Notice, Section, Table

_USUAL_POWER = 0.8


def _true_lift(lift: float | None) -> str:
    if lift is None:
        return "from the prior"
    return words.stated(lift, signed=True) if lift else "0% (A/A)"


@description.register
def _power(power: Power) -> Document:
    setting = power.setting
    header = ["Visitors", "True lift", "Ship", "Keep control", "Undecided"]
    rows = [
        [f"{row.visitors:,}", _true_lift(row.lift), *map(words.chance, row[2:5])]
        for row in power.curve
    ]
    notes: list[Block] = []
    if setting.arms > 2:
        header[2:3] = ["Ships it", "Ships any"]
        for cells, row in zip(rows, power.curve, strict=True):
            cells.insert(2, words.chance(row.lifted_arm_probability or 0))
        notes.append("One treatment has the true lift, and the others are the same as the control.")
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
    return Document("Power", _headline(power), lead, sections, "warning" if lead else "neutral")


def _headline(power: Power) -> str:
    """At the largest size: the A/A test, and the lift whose chance to ship is nearest the usual."""
    setting, size = power.setting, power.sizes[-1]
    largest = [row for row in power.curve if row.visitors == size]
    null = next(row for row in largest if row.lift == 0)
    gains = [row for row in largest if setting.gain_sign * row.lift > 0]
    false_wins = words.chance(null.ship_probability)
    identical = "an A/A test" if setting.arms == 2 else f"one of {setting.arms} identical arms"
    changed = gains or [row for row in largest if row.lift]
    if not changed:
        return f"With {size:,} visitors, {identical} ships {false_wins} of the time."
    chances = {
        row.lift: row.lifted_arm_probability if setting.arms > 2 else row.ship_probability
        for row in changed
    }
    lift = min(chances, key=lambda lift: abs((chances[lift] or 0) - _USUAL_POWER))
    return (
        f"With {size:,} visitors, a true lift of {_true_lift(lift)} ships "
        f"{words.chance(chances[lift] or 0)} of the time, and {identical} {false_wins}."
    )


def _error(errors: Sequence[float]) -> list[Block]:
    return (
        [f"The Monte Carlo error of a chance is at most {max(errors):.2%}."] if any(errors) else []
    )


def _daily_looks(power: Power) -> list[Block]:
    pairs = list(zip(power.daily_looks[::2], power.daily_looks[1::2], strict=True))
    last = {once.lift: (once, daily) for once, daily in pairs}
    (null_once, null_daily), (once, daily) = last[0.0], last[None]
    chance = words.chance
    summary = (
        f"Stopping at the first verdict within {words.counted(once.days, 'day')} takes A/A wins "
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
