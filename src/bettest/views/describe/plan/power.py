"""A power study in words."""

from collections.abc import Sequence

from bettest import plots
from bettest.tasks.plan.power_study import Power
from bettest.values import words
from bettest.views.describe import description
from bettest.views.describe.plan.phrases import assumptions, impact_text
from bettest.views.document import Block, Chart, Document, Facts, Notice, Section, Table


def _true_lift(lift: float | None) -> str:
    return (
        "from the prior"
        if lift is None
        else words.stated(lift, signed=True)
        if lift
        else "0% (A/A)"
    )


@description.register
def _power(power: Power) -> Document:
    setting, size = power.setting, power.sizes[-1]
    largest = [row for row in power.curve if row.visitors == size]
    null = next(row for row in largest if row.lift == 0)
    gains = [row for row in largest if setting.gain_sign * row.lift > 0]
    false_wins = words.chance(null.ship_probability)
    headline = f"With {size:,} visitors, an A/A test ships {false_wins} of the time"
    if changed := gains or [row for row in largest if row.lift]:
        row = min(changed, key=lambda row: abs(row.ship_probability - 0.8))
        headline = (
            f"With {size:,} visitors, a true lift of {_true_lift(row.lift)} ships "
            f"{words.chance(row.ship_probability)} of the time, and an A/A test {false_wins}"
        )
    header = ["Visitors", "True lift", "Ship", "Keep control", "Undecided"]
    rows = [
        [f"{row.visitors:,}", _true_lift(row.lift), *map(words.chance, row[2:5])]
        for row in power.curve
    ]
    blocks: list[Block] = [
        Table(header, rows),
        *_error([row.mcse for row in power.curve if row.mcse is not None]),
        Chart("The chance to ship at each true lift", lambda ax: plots.power(power, ax=ax)),
    ]
    sections = [Section("The chance of each verdict", blocks)]
    if power.daily_looks:
        sections.append(Section("Looking every day", _daily_looks(power)))
    sections.append(Section("Assumptions", [Facts(assumptions(setting))]))
    lead = [Notice(finding.message) for finding in power.findings]
    return Document("Power", f"{headline}.", lead, sections, "warning" if lead else "neutral")


def _error(errors: Sequence[float]) -> list[Block]:
    return [f"The Monte Carlo error of a chance is at most {max(errors):.2%}."] if errors else []


def _daily_looks(power: Power) -> list[Block]:
    pairs = list(zip(power.daily_looks[::2], power.daily_looks[1::2], strict=True))
    last = {once.lift: (once, daily) for once, daily in pairs}
    (null_once, null_daily), (once, daily) = last[0.0], last[None]
    chance = words.chance
    summary = (
        f"Stopping at the first verdict within {words.counted(once.days, 'day')} takes A/A wins "
        f"from {chance(null_once.ship_probability)} to {chance(null_daily.ship_probability)}. "
        "With lifts from the prior, it takes the chance to ship harm from "
        f"{chance(once.harm_probability)} to {chance(daily.harm_probability)}, and the impact from "
        f"{impact_text(once.expected_impact)} to {impact_text(daily.expected_impact)}."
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
