"""The optional parts of an analysis. Each is a document of its own, and a section of the whole."""

import numpy as np

from bettest.decision.verdicts import VERDICT_WORDS
from bettest.tasks.analyze.course import Course
from bettest.tasks.analyze.cross_check import CrossCheck
from bettest.tasks.analyze.keep_running import KeepRunning
from bettest.tasks.analyze.sensitivity import Sensitivity
from bettest.values import words
from bettest.views.describe.cells import LIFT_HEADER, lift_cells
from bettest.views.document import Block, Document, Table

_DAYS_LISTED = 8
_UNLIKELY = 0.1
_SLIGHT_GAIN = 0.001


def sensitivity(found: Sensitivity) -> Document:
    rows = [
        [case.label + " (used)" * case.used, *lift_cells(case.figures), VERDICT_WORDS[case.verdict]]
        for case in found.cases
    ]
    flips = [
        f"{'below' if flip.direction == 'narrower' else 'above'} {words.percent(flip.scale)}, to "
        f"{words.quoted(VERDICT_WORDS[flip.verdict])}"
        for flip in found.flips
    ]
    narrowest, widest = (words.stated(float(f"{end:.2g}")) for end in found.searched)
    headline = f"The rule gives one answer for every prior scale from {narrowest} to {widest}."
    if flips:
        headline = f"The rule's answer flips when the prior's scale is {'; and '.join(flips)}."
    table = Table(["Prior", *LIFT_HEADER, "Rule says"], rows)
    return Document("Does the prior matter?", headline, [table])


def keep_running(found: KeepRunning) -> Document:
    rows = [
        [
            words.counted(horizon.weeks, "more week"),
            words.chance(horizon.change_probability),
            words.chance(horizon.ship_probability),
            _gain(horizon.added_impact),
        ]
        for horizon in found.horizons
    ]
    last = found.horizons[-1]
    # The shortest wait that brings most of what the longest would.
    enough = next(
        h for h in found.horizons if h.change_probability >= 0.6 * last.change_probability
    )
    if max(last.added_impact, last.information_value) >= _SLIGHT_GAIN:
        advice = "It may pay to keep running"
    elif last.change_probability < _UNLIKELY:
        advice, enough = "More weeks are unlikely to change the verdict", last
    else:
        advice = "More weeks may change the verdict, but there is little to gain"
    headline = (
        f"{advice}. With {words.counted(enough.weeks, 'more week')} at "
        f"{words.amount(found.per_day)} visitors a day, "
        f"the chance of another verdict is {words.chance(enough.change_probability)}, and the "
        f"expected gain over deciding now is {_gain(enough.added_impact)}."
    )
    note = (
        "The added gain is in points of lift, averaged over all that may happen, and does not "
        "count the cost of waiting."
    )
    if any(horizon.added_impact <= -5e-6 for horizon in found.horizons):
        note += " It is negative where the rule may later hold back a true winner."
    if found.pairwise:
        note += f" It is for {words.quoted(found.arm)} against the control, on their two arms."
    table = Table(["Run for", "Verdict changes", "Ships then", "Added gain"], rows)
    return Document("Should we keep running?", headline, [table, note])


def _gain(value: float) -> str:
    return "about 0" if abs(value) < 5e-6 else words.lift(value, max(abs(value), 1e-4))


def course(found: Course) -> Document:
    listed = np.unique(np.linspace(0, len(found.days) - 1, _DAYS_LISTED).round().astype(int))
    rows = [
        [words.day(day), f"{visitors:,}", *lift_cells(figures)]
        for day, visitors, figures in (found.days[index] for index in listed)
    ]
    headline = f"The lift of {words.quoted(found.arm)} from {rows[0][0]} to {rows[-1][0]}"
    headline += ", on its own two arms." if found.pairwise else ", as it stood each day."
    blocks: list[Block] = [Table(["Up to", "Visitors", *LIFT_HEADER], rows)]
    if found.split_failed_on == found.days[0].day:
        headline += " The split missed the plan from the first day."
    elif found.split_failed_on is not None:
        headline += f" The split changed on {words.day(found.split_failed_on)}."
    return Document("The course of the test", headline, blocks)


def cross_check(found: CrossCheck) -> Document:
    rows = [
        [
            answer.method,
            *lift_cells(answer.figures),
            VERDICT_WORDS.get(answer.verdict or "", "no answer"),
        ]
        for answer in found.answers
    ]
    says = {row[0]: words.quoted(row[-1]) for row in rows}
    headline = "The normal approximation, which most platforms use, "
    if found.approximation_changes_decision is None:
        headline += "is undefined for these data."
    elif not found.approximation_changes_decision:
        headline += "does not change the decision."
    elif says["normal"] == says["exact"]:
        headline += "changes the decision: it would ship another arm."
    else:
        headline += f"changes the decision: it says {says['normal']}, not {says['exact']}."
    problems = [answer.problem for answer in found.answers if answer.problem]
    table = Table(["Method", *LIFT_HEADER, "Rule says"], rows)
    return Document("Cross-check", headline, [table, *problems])
