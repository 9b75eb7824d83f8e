"""A scorecard in words: the verdict and its reason, one chart, then each metric."""

from collections.abc import Sequence
from dataclasses import replace

from bettest import plots
from bettest.decision.thresholds import Thresholds
from bettest.decision.verdicts import central_lift
from bettest.evidence.experiment import Experiment
from bettest.lookahead.following import PolicyStatus
from bettest.tasks.scorecard import Line, Scorecard
from bettest.values import words
from bettest.views.describe import describe, description, split, windows
from bettest.views.describe.analysis import (
    TONES,
    UNTIL_THE_END,
    as_sections,
    effect,
    interval_label,
    keep_the_control,
    key_figures,
    optional_sections,
    phrase,
    prior_text,
    totals,
    variance_removed,
)
from bettest.views.describe.bounds import bound_facts, harm_beyond
from bettest.views.describe.segments import harm_beside_verdict
from bettest.views.document import (
    UNSAFE,
    Block,
    Bullets,
    Chart,
    Document,
    Fact,
    Facts,
    Notice,
    Section,
    Table,
    marked_unsafe,
)

_NAMED_IN_A_SENTENCE = 3
_USUAL_DAYS = 28


@description.register
def _scorecard(card: Scorecard) -> Document:
    alt = "Each metric's lift and interval, with the guardrails' margins"
    height = max(2.6, 1.6 + 0.62 * len(card.metrics))
    lead: list[Block] = [
        Chart(alt, lambda ax: plots.scorecard(card, ax=ax), height),
        _table(card),
        *(Notice(found.message) for found in card.findings),
    ]
    lead += _weak_breaches(card)
    if card.verdict == "undecided" and not _having(card, "goal", "loses"):
        lead.append(UNTIL_THE_END)
    if remarks := _remarks(card):
        lead.append(Bullets(remarks))
    sections = split.sections((card.withheld or card.metrics[0]).analysis, card.findings)
    if card.sequential is not None:
        from bettest.views.describe import following

        sections.append(following.section(card.sequential))
    if len(card.arms) > 2:
        sections.append(_by_arm(card))
    funnels = windows.funnel_sections(card)
    sections += map(marked_unsafe, funnels) if card.withheld else funnels
    for line in card.metrics:
        sections += _details(card, line)
    sections.append(_setting(card))
    return Document("Scorecard", headline(card), lead, sections, TONES[card.verdict])


def headline(card: Scorecard) -> str:
    """The verdict and its reason, with any segment that is harmed."""
    deciding = (line.analysis.segments for line in card.metrics if line.role != "watch")
    return _headline(card) + harm_beside_verdict(card.verdict, deciding)


def _having(card: Scorecard, role: str, *statuses: str) -> list[Line]:
    lines = (line for line in card.metrics if line.role == role)
    return [line for line in lines if line.statuses[card.treatment] in statuses]


def _joined(phrases: Sequence[str]) -> str:
    return words.listed(phrases, _NAMED_IN_A_SENTENCE)


def _effects(card: Scorecard, lines: Sequence[Line]) -> str:
    return _joined([_effect(line, card.treatment) for line in lines])


def _effect(line: Line, treatment: int) -> str:
    """What a treatment does to a metric: as observed, if that and not a lift settled its status."""
    analysis = line.analysis
    if line.margin and line.statuses[treatment] == "wins":
        return f"keeps {analysis.measured} within its margin of {words.stated(line.margin)}"
    on_data = any(found.code == "guardrail_on_data" for found in line.findings)
    if not (on_data and isinstance(analysis.data, Experiment)):
        return effect(analysis.posterior.lifts[treatment], analysis.measured)
    arms = list(analysis.data.values())
    before, after = arms[0].mean, arms[treatment + 1].mean
    shown = words.percent if analysis.kind == "conversions" else words.amount
    verb = "raises" if after > before else "lowers"
    return f"{verb} {analysis.measured} from {shown(before)} to {shown(after)}"


def _headline(card: Scorecard) -> str:
    name = words.quoted(card.candidate)
    subject = name if len(card.arms) == 2 else f"even the leading treatment, {name},"
    keep = keep_the_control(card.arms[0])
    if card.verdict == "withheld" and (line := card.withheld):
        row = line.review.withheld_by(card.treatment)
        reason = row.reason if row else "outcomes may be late"
        step = split.next_step(line.analysis, row)
        return (
            f"Verdict withheld on {phrase(line.analysis)}: {reason}, so do not act on this yet."
            f"{step}"
        )
    if card.verdict == "keep_control" and (breached := _having(card, "guardrail", "breached")):
        what = "a guardrail" if len(breached) == 1 else f"{len(breached)} guardrails"
        return f"{keep}: {subject} breaches {what}. It {_effects(card, breached)}."
    if card.verdict == "ship":
        return _ship(card, name)
    if card.sequential is not None:
        return _under_policy(card, card.sequential, subject)
    if card.verdict == "keep_control":
        return f"{keep}: {subject} {_effects(card, _having(card, 'goal', 'loses'))}."
    return f"Undecided: {_waiting(card, name)}.{_first_verdict(card)}"


def _first_verdict(card: Scorecard) -> str:
    """When every goal and guardrail will have enough completed windows, if some have not."""
    known = (line.analysis.follow_up for line in card.metrics if line.role != "watch")
    if not (waiting := [one for one in known if one and one.days_to_verdict]):
        return ""
    last = max(waiting, key=lambda one: one.days_to_verdict)
    return f" A verdict can come on {words.day(last.first_verdict)}."


def _under_policy(card: Scorecard, status: PolicyStatus, subject: str) -> str:
    """Why a test stops with no winner, or what it is waiting for and for about how long."""
    from bettest.views.describe import following

    followed = next(line for line in card.metrics if line.name == card.followed)
    own_reason = following.reason(status, card.candidate, phrase(followed.analysis))
    if card.verdict == "keep_control":
        lost = [line for line in _having(card, "goal", "loses") if line.name != card.followed]
        if lost:
            return f"Stop and keep the control: {subject} {_effects(card, lost)}, which is a goal."
        if status.today.verdict == "keep_control":
            return f"Stop and keep the control: {own_reason}."
        return (
            "Stop and keep the control: the test has reached its planned end, and "
            f"{words.quoted(card.candidate)} is still waiting {_awaited(card)}."
        )
    start = f"Drop {following.arms_named(status.drop)}, and continue" if status.drop else "Continue"
    left = following.time_left(status)
    if status.today.verdict == "ship":
        return f"{start}: {_waiting(card, words.quoted(card.candidate))}. {left}"
    others = _awaited(card, but=card.followed)
    also = f" It is also waiting {others}." * bool(others)
    return f"{start}: {own_reason}. {left}{also}"


def _ship(card: Scorecard, name: str) -> str:
    guardrails = len(_having(card, "guardrail", "holds"))
    held = {0: "", 1: "the guardrail holds", 2: "both guardrails hold"}.get(
        guardrails, f"all {guardrails} guardrails hold"
    )
    goals = _having(card, "goal", "wins")
    if not goals:
        names = _joined([phrase(line.analysis) for line in _having(card, "guardrail", "holds")])
        return f"Ship {name}: {held} ({names})."
    return f"Ship {name}: it {_effects(card, goals)}{f', and {held}' * bool(held)}."


def _waiting(card: Scorecard, name: str) -> str:
    won, lost = _having(card, "goal", "wins"), _having(card, "goal", "loses")
    if lost:
        return f"{name} {_effects(card, won + lost)}, so someone must weigh the goals"
    so_far = f"{name} {_effects(card, won)}, but the test" if won else f"the test of {name}"
    return f"{so_far} is waiting {_awaited(card)}"


def _awaited(card: Scorecard, but: str | None = None) -> str:
    """The metrics that are still open, as the end of "It is waiting ..."."""
    lines = _having(card, "goal", "undecided") + _having(card, "guardrail", "undecided")
    lines = [line for line in lines if line.name != but]
    goals = [line for line in lines if line.role == "goal" and not line.margin]
    awaited = []
    if goals:
        awaited.append(f"for a clear result on {_joined([phrase(x.analysis) for x in goals])}")
    if harms := [
        harm_beyond(one.analysis, one.margin, phrase(one.analysis))
        for one in lines
        if one not in goals
    ]:
        awaited.append(f"to rule out {_joined(harms)}")
    return ", and ".join(awaited)


def _worsening(line: Line) -> str:
    return "rise" if line.analysis.lower_is_better else "fall"


def _thresholds(card: Scorecard, line: Line) -> Thresholds:
    """Those of a metric's bounds, and today's of a policy that follows it."""
    own = Thresholds.of_case(line.case)
    if card.sequential is None or line.name != card.followed:
        return own
    from bettest.views.describe import following

    return own._replace(chances=(*own.chances, *following.thresholds_of(card.sequential.today)))


def lift_figures(card: Scorecard, line: Line, treatment: int) -> list[str]:
    """A treatment's lift, its interval and its chance to beat the control."""
    if line.analysis.problems[treatment]:
        return ["none", "", ""]
    arm = line.analysis.arms[treatment + 1]
    lower, upper = arm["ci_lower"], arm["ci_upper"]
    centre = central_lift(line.analysis.posterior.lifts[treatment])[1]
    thresholds = _thresholds(card, line)
    return [
        words.lift(centre, upper - lower),
        thresholds.interval(lower, upper),
        thresholds.chance(arm["prob_beats_control"]),
    ]


def is_unsafe(line: Line, treatment: int) -> bool:
    """Whether a treatment has figures on a metric, and they are withheld."""
    return line.statuses[treatment] == "withheld" and not line.analysis.problems[treatment]


def _cells(card: Scorecard, line: Line, treatment: int) -> list[str]:
    lift, *others = lift_figures(card, line, treatment)
    return [lift + UNSAFE * is_unsafe(line, treatment), *others]


def _table(card: Scorecard) -> Table:
    treatment = card.treatment
    rows = [
        [f"{line.name} ({line.part})", *_cells(card, line, treatment), line.statuses[treatment]]
        for line in card.metrics
    ]
    interval = interval_label(card.metrics[0].analysis).replace("credible ", "")
    return Table(["Metric", "Lift", interval, "Beats control", "Status"], rows)


def _weak_breaches(card: Scorecard) -> list[Notice]:
    """With no policy a test has one look, and some breaches would be luck to a daily reader."""
    weak = []
    for line in _having(card, "guardrail", "breached") if card.sequential is None else ():
        daily = replace(line.case, among=replace(line.among, last_day=_USUAL_DAYS))
        if not daily.result.loses[0, card.treatment]:
            weak.append(words.quoted(line.name))
    message = (
        f"The breach of {_joined(weak or [''])} holds for one look, at the test's planned end. If "
        "you look every day, luck could explain it: keep going until that end, or follow a policy "
        "from bettest plan --sequential."
    )
    return [Notice(message)] if weak else []


def _remarks(card: Scorecard) -> list[str]:
    """How much harm each guardrail still allows, and what covariates bought."""
    remarks = windows.remarks(card)
    for line in card.metrics:
        status, name = line.statuses[card.treatment], words.quoted(line.name)
        if problem := line.analysis.problems[card.treatment]:
            if not any(problem in found.message for found in line.findings):
                remarks.append(f"{name} has no lift. {problem}")
            continue
        if (line.role == "guardrail" or line.margin) and status in ("holds", "wins", "undecided"):
            harm = card.possible_harm(line)
            most = words.percent(harm, against=[line.margin or 0])
            possible = f"A {_worsening(line)} of up to {most} is still possible."
            terms = "no margin, so it holds unless the rule shows harm"
            if line.margin is not None:
                terms = f"a margin of {words.stated(line.margin)}"
            remarks.append(f"{name} has {terms}. {possible if harm else 'It shows no harm.'}")
        arm = line.analysis.arms[card.treatment + 1]
        if "variance_removed" in arm:
            _, share, worth, _ = variance_removed(arm)
            remarks.append(f"Covariates removed {share} of the variance of {name}: {worth}.")
    return remarks


def _by_arm(card: Scorecard) -> Section:
    out: dict[str, str] = {}
    if status := card.sequential:
        out = dict.fromkeys(status.stopped, " (stopped)") | dict.fromkeys(status.drop, " (drop)")
    rows = [
        [
            arm + out.get(arm, ""),
            line.name,
            _cells(card, line, treatment)[0],
            line.statuses[treatment],
        ]
        for treatment, arm in enumerate(card.arms[1:])
        for line in card.metrics
    ]
    return Section("Every treatment", [Table(["Arm", "Metric", "Lift", "Status"], rows)])


def _details(card: Scorecard, line: Line) -> list[Section]:
    """A report has every metric's own figures; a terminal only the parts that were asked for."""
    analysis, sections = line.analysis, []
    thresholds, unsafe = _thresholds(card, line), is_unsafe(line, card.treatment)
    is_charted = card.for_report and card.charted in (None, line.name)
    if card.for_report:
        alt = f"The lift of {line.name} under the prior and the posterior"
        draw = plots.lift if len(card.arms) == 2 else plots.arms
        blocks: list[Block] = []
        if is_charted and not all(analysis.problems):
            blocks.append(Chart(alt, lambda ax: draw(analysis, ax=ax), 3.2))
        if len(card.arms) == 2:
            blocks.insert(0, key_figures(analysis, thresholds, unsafe))
        if analysis.kind in ("conversions", "continuous"):
            blocks.append(totals(analysis))
        sections.append(Section(f"{line.role.capitalize()}: {line.name}", blocks))
    parts = as_sections(describe(analysis.segments)) if analysis.segments else []
    over_time = line.role == "goal" or (line.role == "guardrail" and analysis.follow_up is not None)
    parts += optional_sections(analysis, thresholds, course=is_charted and over_time)
    sections += [Section(f"{part.title} ({line.name})", part.blocks) for part in parts]
    return [replace(section, unsafe=unsafe) for section in sections]


def _setting(card: Scorecard) -> Section:
    rules = dict.fromkeys(line.analysis.rule for line in card.metrics)
    priors: dict[str, list[str]] = {}
    for line in card.metrics:
        priors.setdefault(prior_text(line.analysis), []).append(line.name)
    facts = [
        *(Fact("Rule", str(rule), f"a goal wins when {rule.condition}") for rule in rules),
        *dict.fromkeys(fact for line in card.metrics for fact in bound_facts(line.case)),
        *(Fact("Prior", prior, f"for {_joined(names)}") for prior, names in priors.items()),
    ]
    return Section("How it was analyzed", [Facts(facts), *[Bullets(card.notes)] * bool(card.notes)])
