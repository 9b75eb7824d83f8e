"""Outcomes that take time, in words: who has completed a window, ages, triggers and funnels."""

import math
from typing import TYPE_CHECKING

from bettest import plots
from bettest.decision.verdicts import central_lift
from bettest.evidence.experiment import Experiment
from bettest.evidence.open_windows import Use
from bettest.tasks.analyze.ages import ByAge
from bettest.tasks.analyze.analysis import Analysis
from bettest.values import words
from bettest.values.window import duration
from bettest.views.describe import description
from bettest.views.document import Block, Chart, Document, Fact, Section, Table

if TYPE_CHECKING:
    from bettest.tasks.funnel import Step
    from bettest.tasks.scorecard import Scorecard

_OF_THE_OTHERS = {
    Use.NONE_IS_OPEN: "the others are left out until they have",
    Use.WEIGHTED: "the others count for the ages that they have reached",
    Use.TOO_FEW_OUTCOMES: "the others are left out, as outcomes are still too few to weight them",
    Use.SCHEDULES_DIFFER: "the others are left out, as they convert differently",
}


def completion_facts(result: Analysis) -> list[Fact]:
    """How many users have completed the window, and when a verdict can come."""
    found = []
    if (follow_up := result.follow_up) is not None:
        closed, still_open = sum(follow_up.closed), sum(follow_up.still_open)
        detail = f"as of {follow_up.as_of}"
        if still_open and not follow_up.days_to_verdict:
            detail += f"; {_OF_THE_OTHERS[_use(result)]}"
        found.append(Fact("Completed the window", f"{closed:,} of {closed + still_open:,}", detail))
        if follow_up.days_to_verdict:
            wait = f"in {words.counted(follow_up.days_to_verdict, 'day')}"
            found.append(Fact("First verdict", words.day(follow_up.first_verdict), wait))
    return found


def facts(result: Analysis) -> list[Fact]:
    """Those, and what a triggered lift is worth overall."""
    found = completion_facts(result)
    if (overall := result.over_all_users) is not None:
        share = f"{words.percent(overall.share_triggered)} of them met the trigger"
        if math.isnan(overall.lift_mean):
            return [*found, Fact("Lift over all users", "none", share)]
        lower, upper = overall.lift_lower, overall.lift_upper
        centre = overall.lift_mean if lower < overall.lift_mean < upper else overall.lift_median
        lift = words.lift(centre, upper - lower)
        found.append(
            Fact("Lift over all users", lift, f"{words.lift_range(lower, upper)}; {share}")
        )
    return found


def _use(result: Analysis) -> Use:
    assert isinstance(result.data, Experiment) and result.data.likelihood.open_windows is not None
    return Use(result.data.likelihood.open_windows.use[0])


def remarks(card: "Scorecard") -> list[str]:
    """The same facts for a scorecard, each once, after the names of its metrics."""
    owners: dict[Fact, list[str]] = {}
    for line in card.metrics:
        for fact in facts(line.analysis):
            owners.setdefault(fact, []).append(words.quoted(line.name))
    return [
        f"{label}, for {words.listed(names, 3)}: {value} ({detail})."
        for (label, value, detail, _), names in owners.items()
    ]


@description.register
def _by_age(found: ByAge) -> Document:
    control, show = (
        next(iter(found.ages[0].levels)),
        words.percent if found.is_rate else words.amount,
    )
    rows = [
        [duration(age), show(levels[control]), show(levels[found.arm]), *_lift_cells(*lift)]
        for age, levels, *lift in found.ages
    ]
    table = Table(["Within", control, found.arm, "Observed lift", "95% interval"], rows)
    return Document("Sooner, or more?", _sooner_or_more(found), [table])


def _lift_cells(lift: float, lower: float, upper: float) -> list[str]:
    if math.isnan(lift):
        return ["", ""]
    return [words.lift(lift, upper - lower), words.lift_range(lower, upper)]


def _sooner_or_more(found: ByAge) -> str:
    """Compare the last lift with the earlier one that is furthest from it."""
    known, name = (
        [one for one in found.ages if not math.isnan(one.observed_lift)],
        words.quoted(found.arm),
    )
    if len(known) < 2:
        return f"It is too early to see how the lift of {name} changes with age."
    last = known[-1]
    early = max(known[:-1], key=lambda one: max(one.lower - last.upper, last.lower - one.upper))
    if early.lower <= last.upper and last.lower <= early.upper:
        return f"The lift of {name} does not clearly change with the time since joining."
    lifts = (f"{words.lift(one.observed_lift)} within {duration(one.age)}" for one in (early, last))
    sooner = "sooner" if early.observed_lift > last.observed_lift else "later"
    return f"With {name}, outcomes come {sooner}: its lift is {', but '.join(lifts)}."


def charts_by_age(result: Analysis) -> list[Chart]:
    """The two pictures of a windowed metric."""
    return [
        Chart("Each arm's cumulative outcome by age", lambda ax: plots.by_age(result, ax=ax)),
        Chart("The lift and its interval by age", lambda ax: plots.lift_by_age(result, ax=ax), 3.2),
    ]


def funnel_sections(card: "Scorecard") -> list[Section]:
    """A section for each funnel among the metrics."""
    from bettest.tasks.funnel import funnels_of

    return [_funnel(card, number, steps) for number, steps in enumerate(funnels_of(card))]


def _funnel(card: "Scorecard", number: int, steps: "list[Step]") -> Section:
    rows = []
    for step in steps:
        cells = ["", "", "none", ""]
        if not math.isnan(step.control):
            lift = step.line.analysis.posterior.lifts[card.treatment]
            figures = _lift_cells(central_lift(lift)[1], *map(float, lift.interval()))
            cells = [words.percent(step.control), words.percent(step.treatment), *figures]
        rows.append([step.name, *cells])
    alt, height = "The share of all users at each step", 1.7 + 0.6 * len(steps)
    blocks: list[Block] = [
        Chart(alt, lambda ax: plots.funnel(card, ax=ax, number=number), height),
        Table(["Step", card.arms[0], card.candidate, "Lift", "95% interval"], rows),
        "Each rate is over all users, since those who reach a step differ between the arms.",
    ]
    return Section("The funnel", blocks)
