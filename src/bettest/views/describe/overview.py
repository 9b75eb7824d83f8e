"""An overview in words: a card for each test, first those that need a person."""

from collections import Counter
from dataclasses import replace

import numpy as np

from bettest.decision.verdicts import central_lift
from bettest.tasks.overview import ACTIONS, Action, Entry, Overview
from bettest.tasks.scorecard import Line, Scorecard, Status
from bettest.values import words
from bettest.views.describe import describe, description
from bettest.views.describe.analysis import phrase
from bettest.views.describe.scorecard import headline, is_unsafe, lift_figures
from bettest.views.document import Block, Bullets, Card, Document, Interval, Section, Tone

# For each action: the badge, its tone, and how the headline counts it.
_SHOWN: dict[Action | None, tuple[str, Tone, str]] = {
    "breach": ("guardrail breached", "bad", "with a guardrail breached"),
    "stop": ("stop", "bad", "to stop"),
    "drop": ("drop an arm", "warning", "with an arm to drop"),
    "ship": ("ship", "good", "to ship"),
    "withheld": ("verdict withheld", "warning", "withheld"),
    "error": ("error", "warning", "broken"),
    None: ("running", "neutral", ""),
}
# An overview is read every day, and a test with no policy has the budget for one look.
_ONE_LOOK = (
    "It has no stopping policy, so this holds only if today is its planned end: with daily looks, "
    "luck gives such a verdict more often."
)
_TONES: dict[Status, Tone] = {
    "wins": "good",
    "holds": "good",
    "loses": "bad",
    "breached": "bad",
    "withheld": "warning",
    "undecided": "neutral",
}


@description.register
def _overview(overview: Overview) -> Document:
    tests = overview.experiments
    ends = [test.as_of for test in tests if test.as_of]
    title = f"Overview of {overview.folder.resolve().name}"
    title += f", with data up to {max(ends)}" if ends else ""
    pressing = [test for action in ACTIONS for test in tests if test.action == action]
    running = [test for test in tests if test.action is None]
    sections = [
        Section(heading, [_card(test) for test in group])
        for heading, group in (("For a person today", pressing), ("Still running", running))
        if group
    ]
    notes: list[Block] = [Bullets(overview.notes)] if overview.notes else []
    return Document(
        title,
        _headline(pressing, len(tests)),
        sections=sections + [Section("Notes", notes)] * bool(notes),
        tone="warning" if pressing else "neutral",
    )


def _headline(pressing: list[Entry], total: int) -> str:
    tests = words.counted(total, "test")
    if not pressing:
        return f"Nothing needs a person today: {tests} {'is' if total == 1 else 'are'} running."
    counts = Counter(test.action for test in pressing)
    kinds = [f"{count:,} {_SHOWN[action][2]}" for action, count in counts.items()]
    need = "needs" if len(pressing) == 1 else "need"
    return f"{len(pressing):,} of {tests} {need} a person today: {words.listed(kinds, len(kinds))}."


def _card(test: Entry) -> Card:
    badge, tone, _ = _SHOWN[test.action]
    if (card := test.scorecard) is None:
        # It has a page too, so that yesterday's verdict does not stay at that address.
        page = Document(test.name, "This protocol is broken.", [str(test.error)], tone=tone)
        return Card(test.name, badge, "", str(test.error), (), tone, lambda: page)
    detail = [
        f"day {test.day:,}" if test.day else "",
        _time_left(test, card),
        words.counted(len(card.findings), "warning") if card.findings else "",
    ]
    return Card(
        test.name,
        badge,
        ", ".join(filter(None, detail)),
        _text(test, card),
        _intervals(card, test.goal),
        tone,
        lambda: _page(test, card),
    )


def _text(test: Entry, card: Scorecard) -> str:
    """The scorecard's headline speaks of its candidate, and another arm may be doing harm."""
    others = [
        f"{words.quoted(arm)} breaches the guardrail on {phrase(line.analysis)}."
        for arm, line in test.breaches
        if arm != card.candidate
    ]
    has_ended = test.action in ("ship", "stop")  # a breach has its own word on daily looks
    return " ".join([headline(card), *others, *[_ONE_LOOK] * (has_ended and not card.sequential)])


def _page(test: Entry, card: Scorecard) -> Document:
    """Its report, with the charts of the metric that matters most today."""
    goals = (line for line in card.metrics if line.role == "goal")
    harmed = [line for _, line in test.breaches]
    harmed += [line for line in goals if line.statuses[card.treatment] == "loses"]
    charted = next(filter(None, [card.withheld, *harmed, test.goal, *card.metrics])).name
    report = describe(replace(card.in_full(), charted=charted))
    more = Section(
        "More charts",
        [
            f"This page follows {charted} over time. For every metric's charts, give the protocol "
            "to bettest analyze, with --protocol and --report."
        ],
    )
    sections = [*report.sections, *[more] * (len(card.metrics) > 1)]
    return replace(report, title=f"Scorecard of {test.name}", sections=sections)


def _time_left(test: Entry, card: Scorecard) -> str:
    if card.verdict not in ("continue", "undecided"):
        return ""
    if test.days_left is None:
        return "no planned end"
    days = words.counted(max(round(test.days_left), 1), "day")
    return f"about {days} left" if card.sequential else f"a first verdict in {days}"


def _intervals(card: Scorecard, goal: Line | None) -> list[Interval]:
    """The candidate's on every metric, and then the other arms' on the goal and where breached."""
    shown = [(line, card.treatment) for line in card.metrics]
    shown += [
        (line, treatment)
        for treatment in range(len(card.arms) - 1)
        for line in card.metrics
        if treatment != card.treatment and (line is goal or line.statuses[treatment] == "breached")
    ]
    return [_interval(card, line, treatment) for line, treatment in shown]


def _interval(card: Scorecard, line: Line, treatment: int) -> Interval:
    analysis, status = line.analysis, line.statuses[treatment]
    named = _name(card, line, treatment), _part(line)
    standing = ("", _TONES["undecided"]) if line.role == "watch" else (status, _TONES[status])
    if analysis.problems[treatment]:
        return Interval(*named, "no lift yet", "", *standing, None, None)
    ends = np.nan_to_num([[arm["ci_lower"], arm["ci_upper"]] for arm in analysis.arms[1:]])
    centre = central_lift(analysis.posterior.lifts[treatment])[1]
    harm = (line.margin or 0.0) * (1 if analysis.lower_is_better else -1)
    reach = max(np.abs(ends).max(), abs(harm))
    places = 50 + 48 * (np.array([*ends[treatment], centre, harm]) / reach)
    lower, upper, middle, margin = places.round(1).tolist()
    lift, shown, _ = lift_figures(card, line, treatment)
    bar = lower, middle, upper
    unsafe = is_unsafe(line, treatment)
    return Interval(*named, lift, shown, *standing, bar, margin if harm else None, unsafe)


def _name(card: Scorecard, line: Line, treatment: int) -> str:
    if len(card.arms) == 2:
        return line.name
    arm = card.arms[treatment + 1]
    is_stopped = card.sequential is not None and arm in card.sequential.stopped
    return f"{words.quoted(arm)}{' (stopped)' * is_stopped}: {line.name}"


def _part(line: Line) -> str:
    """What is asked of a metric."""
    direction = ", lower is better" * line.analysis.lower_is_better
    return line.role + direction + (f", margin {words.stated(line.margin)}" if line.margin else "")
