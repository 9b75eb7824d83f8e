"""An analysis in words: the verdict and its figures, what the data say, and how it was analyzed.

Each optional part of an analysis is a document of its own, and a section of the whole.
"""

import math
import shlex
from collections.abc import Mapping
from typing import Any

import numpy as np

from bettest import plots
from bettest.decision.bets import Belief, bet_test, prior_bets
from bettest.decision.thresholds import USUAL, Thresholds
from bettest.decision.verdicts import VERDICT_WORDS, WITHHELD, central_lift
from bettest.evidence.arms import Counts, LiftEstimate
from bettest.evidence.experiment import Data, Experiment
from bettest.tasks.analyze.analysis import Analysis
from bettest.tasks.analyze.course import Course, KeepRunning
from bettest.tasks.analyze.sensitivity import CrossCheck, Sensitivity
from bettest.values import words
from bettest.values.distribution import INTERVAL_KINDS, Distribution
from bettest.values.priors import DEFAULT_PRIOR, CorrelatedPrior, Prior
from bettest.values.rules import ChanceRule, FunctionRule, IntervalRule, RopeRule
from bettest.views.describe import describe, description, split, windows
from bettest.views.describe.bounds import bound_facts, margin_facts, margin_headline
from bettest.views.describe.segments import harm_beside_verdict
from bettest.views.document import (
    LIFT_HEADER,
    UNSAFE,
    Block,
    Bullets,
    Chart,
    Code,
    Document,
    Fact,
    Facts,
    Notice,
    Section,
    Table,
    Tone,
    lift_cells,
    marked_unsafe,
)

TONES: dict[str, Tone] = {
    "ship": "good",
    "keep_control": "bad",
    "undecided": "neutral",
    "continue": "neutral",
    "withheld": "warning",
}
# The chances at which an arm is called the best, and at which an effect is called probable.
_SURELY_BEST, _PROBABLE = 0.9, 0.75
_DAYS_LISTED = 8
# Waiting is not advised below this chance of another verdict, or this expected gain.
_UNLIKELY, _SLIGHT_GAIN = 0.1, 0.001
_NEGLIGIBLE_GAIN = 5e-6
_TWO_LOSSES = (
    '"Loss if chosen" is the lift that you expect to miss by choosing that arm and not the truly '
    'best one. "Expected loss" compares an arm with the control alone, so it is never the larger.'
)
UNTIL_THE_END = (
    "Next: do not ship yet. Let the test run to its planned end, and keep the control if it is "
    "still undecided then."
)
_ASK_FOR_MORE = " To see whether more weeks would settle it, analyze with --per-day."
_HOW_TO_READ_TAILS = (
    "The verdict is about one point of each arm's curve. A change may move other parts of it."
)
_METHODS = {
    "exact": "deterministic quadrature, no sampling",
    "normal": "the delta method, an approximation",
}


@description.register
def _analysis(result: Analysis) -> Document:
    thresholds, is_withheld = Thresholds.of_case(result.decision.case), result.verdict == "withheld"
    lead: list[Block] = [
        key_figures(result, thresholds, is_withheld),
        *(Notice(found.message) for found in result.findings),
    ]
    if _nobody_converted(result) and result.verdict != "undecided":
        lead.append(Notice("Nobody has converted in any arm, so this rests on the prior alone."))
    if result.verdict == "undecided" and not (result.problem or _nobody_converted(result)):
        lead.append(_next_step(result))
    sections = [_data_section(result, thresholds)]
    if result.segments:
        sections += as_sections(describe(result.segments))
    if result.for_report and not result.problem:
        sections.append(_bets(result))
    sections += optional_sections(result, thresholds)
    if is_withheld:
        sections = [*map(marked_unsafe, sections)]
    sections = [*split.sections(result, result.findings), *sections, _setting(result)]
    title = "A/B test" if result.metric == "the metric" else f"A/B test of {phrase(result)}"
    title += ", where lower is better" * result.lower_is_better
    headline = _headline(result) + harm_beside_verdict(result.verdict, [result.segments])
    return Document(title, headline, lead, sections, TONES[result.verdict])


def _next_step(result: Analysis) -> str:
    """What to do about a test that is undecided."""
    if _is_too_small_to_matter(result):
        return "Next: stop the test, and choose the arm that is simpler to keep."
    if found := result.keep_running:
        action = "do not ship yet" if _may_pay(found) else "you can stop here"
        return f"Next: {action}. {_keep_running(found).headline}"
    is_counted = isinstance(result.data, Experiment)
    return UNTIL_THE_END + _ASK_FOR_MORE * is_counted


def _is_too_small_to_matter(result: Analysis) -> bool:
    if not isinstance(rule := result.rule, RopeRule):
        return False
    return bool(max(map(abs, result.lift.interval(0.95, "hdi"))) < rule.half_width)


def _may_pay(found: KeepRunning) -> bool:
    last = found.horizons[-1]
    return max(last.added_impact, last.information_value) >= _SLIGHT_GAIN


def optional_sections(
    result: Analysis, thresholds: Thresholds, course: bool = True
) -> list[Section]:
    """A section for each part that the analysis has."""
    sections = []
    if isinstance(result.data, Experiment) and result.data.tails:
        chart = Chart(
            "The share of each arm beyond each value", lambda ax: plots.tails(result, ax=ax)
        )
        sections.append(Section("The tails", [*[_HOW_TO_READ_TAILS] * result.for_report, chart]))
    if course and result.by_age:
        sections += as_sections(describe(result.by_age), *windows.charts_by_age(result))
    if result.sensitivity:
        alt = "The lift and the verdict under narrower and wider priors"
        chart = Chart(alt, lambda ax: plots.sensitivity(result, ax=ax))
        sections += as_sections(describe(result.sensitivity, thresholds), chart)
    if result.keep_running:
        doubt = Notice("This holds only if the cause of the withheld verdict proves harmless.")
        doubts = [doubt] * (result.verdict == "withheld")
        sections += as_sections(describe(result.keep_running), *doubts)
    if course and result.course:
        chart = Chart("The lift and its interval by day", lambda ax: plots.course(result, ax=ax))
        sections += as_sections(describe(result.course, thresholds), chart)
    if result.cross_check:
        sections += as_sections(describe(result.cross_check, thresholds))
    return sections


def _headline(result: Analysis) -> str:
    """The verdict in one sentence, which names the metric."""
    name, several = words.quoted(result.candidate), len(result.arms) > 2
    if result.verdict == "withheld" and (row := result.review.withheld_by(0)):
        advice = f"do not act on the figures for {result.measured} yet"
        return f"Verdict withheld: {row.reason}, so {advice}.{split.next_step(result, row)}"
    if result.follow_up and result.follow_up.days_to_verdict:
        day = words.day(result.follow_up.first_verdict)
        return (
            f"Undecided: it is too early to measure {result.measured}. A verdict can come on {day}."
        )
    if result.problem:
        return f"Undecided: the lift of {result.measured} cannot be estimated."
    if result.decision.criterion.accepted_harm:
        subject = f"the leading treatment, {name}," if several else name
        return margin_headline(result, subject, keep_the_control(result.decision.names[0]))
    change = effect(result.lift, result.measured)
    if result.verdict == "ship":
        standing = _standing_among_arms(result) if several and not any(result.problems) else ""
        return f"Ship {name}: it {change}.{standing}"
    if result.verdict == "keep_control":
        subject = f"even the leading treatment, {name}," if several else name
        return f"{keep_the_control(result.decision.names[0])}: {subject} {change}."
    subject = f"the leading treatment, {name}," if several else name
    return f"Undecided: {_why_undecided(result, subject)}."


def keep_the_control(name: str) -> str:
    """The verdict, with the control's name if that says anything."""
    return "Keep the control" + ("" if name.casefold() == "control" else f", {words.quoted(name)}")


def _standing_among_arms(result: Analysis) -> str:
    chance = result.arms[result.decision.candidate + 1]["prob_best"]
    arms = f"{len(result.arms)} arms"
    if chance >= _SURELY_BEST:
        return f" It is very likely the best of the {arms} ({words.chance(chance)})."
    return (
        f" Another may be better, though: this one has a {words.chance(chance)} chance to be best."
    )


def _why_undecided(result: Analysis, subject: str) -> str:
    rule, metric = result.rule, result.measured
    if _nobody_converted(result):
        return f"{_nobody(result)} yet, so check the tracking or wait for data"
    if isinstance(rule, RopeRule) and _is_too_small_to_matter(result):
        region = words.stated(rule.half_width)
        return f"{subject} moves {metric} by under {region}, too small to matter"
    why = "which is not enough for the rule to pick either"
    if isinstance(rule, ChanceRule):
        bound = result.decision.case.rule
        assert isinstance(bound, ChanceRule)
        arms = f"with {len(result.arms)} arms " * (bound != rule)
        why = f"and {arms}the rule needs {words.stated(bound.level)} to ship it"
        if result.prob_beats_control < 0.5:
            why = f"and the rule drops it only below {words.stated(1 - rule.level)}"
    chance = Thresholds.of_case(result.decision.case).chance(result.prob_beats_control)
    return f"the chance that {subject} beats the control on {metric} is {chance}, {why}"


def _nobody(result: Analysis) -> str:
    if phrase(result) == result.metric:
        return f"no arm has any {result.metric}"
    return f"{result.measured} is not above zero in any arm"


def phrase(result: Analysis) -> str:
    """What a sentence calls the metric."""
    return result.metric if result.definition is None else result.definition.phrase


def _nobody_converted(result: Analysis) -> bool:
    """Whether the data are conversions, and hold none."""
    return all(arm["conversions"] == 0 for arm in result.arms)


def effect(lift: Distribution, metric: str) -> str:
    """What a treatment does to a metric, as the predicate of a sentence."""
    _, size = central_lift(lift)
    lower, upper = map(float, lift.interval())
    if abs(size) < min(upper - lower, 1) / 1000:
        return f"is expected to leave {metric} about the same"
    verb = "raise" if size > 0 else "lower"
    likely = (lift.prob_above(0.0) if size > 0 else lift.cdf(0.0)) >= _PROBABLE
    how = f"probably {verb}s" if likely else f"is expected to {verb}"
    return f"{how} {metric} by about {words.percent(abs(size))}"


def interval_label(result: Analysis) -> str:
    """The name of the interval that is shown."""
    return f"{words.stated(result.summaries.ci_prob)} {INTERVAL_KINDS[result.summaries.ci_kind]}"


def key_figures(result: Analysis, thresholds: Thresholds, unsafe: bool) -> Facts:
    """The candidate's figures, the posterior lift first. Those of a withheld verdict are unsafe."""
    if result.problem:
        waits = result.follow_up and result.follow_up.days_to_verdict
        return Facts(
            [Fact("Lift", "none", "so far" if waits else result.problem), *windows.facts(result)]
        )
    arm = result.arms[result.decision.candidate + 1]
    lower, upper = arm["ci_lower"], arm["ci_upper"]
    kind, lift = central_lift(result.lift)
    facts = [
        Fact(
            "Posterior lift" if kind == "mean" else "Posterior lift (median)",
            words.lift(lift, upper - lower),
            f"{interval_label(result)} {thresholds.interval(lower, upper)}",
        ),
        Fact(
            "Chance to beat the control",
            thresholds.chance(result.prob_beats_control),
            "by being lower" if result.lower_is_better else "",
        ),
        *margin_facts(result, thresholds),
        Fact(
            "Expected loss",
            thresholds.loss(result.expected_loss),
            "the average harm from shipping, against keeping the control",
        ),
    ]
    if math.isfinite(result.observed_lift):
        observed = words.lift(result.observed_lift, upper - lower)
        adjusted = "adjusted, but " * _is_adjusted(result)
        facts.append(Fact("Observed lift", observed, f"{adjusted}before allowing for noise"))
    elif result.arms[0]["conversions"] == 0:
        facts.append(Fact("Observed lift", "none", "the control has no conversions"))
    sound = [variance_removed(arm)] if "variance_removed" in arm else []
    facts += sound + windows.facts(result)
    sound += windows.completion_facts(result)

    ci_prob, ci_kind, worthwhile, rope = result.summaries
    if isinstance(result.rule, IntervalRule) and (ci_prob, ci_kind) != (result.rule.mass, "eti"):
        ends = thresholds.interval(*map(float, result.lift.interval(result.rule.mass)))
        facts.append(
            Fact("The rule's interval", ends, f"{words.stated(result.rule.mass)}, equal tails")
        )
    if worthwhile is not None:
        label = f"Chance to gain over {words.stated(worthwhile)}"
        facts.append(Fact(label, words.chance(arm["prob_worthwhile"])))
    if rope is not None:
        region = " to ".join(words.stated(bound, signed=True) for bound in rope)
        facts.append(Fact("Chance of no real change", words.chance(arm["prob_in_rope"]), region))
    return Facts([fact._replace(unsafe=unsafe and fact not in sound) for fact in facts])


def _is_adjusted(result: Analysis) -> bool:
    """Whether the lift is another than the one that the arms' totals give."""
    return isinstance(result.data, Experiment) and result.data.likelihood.is_adjusted


def variance_removed(arm: Mapping[str, Any]) -> Fact:
    """What the covariates did for one treatment's comparison."""
    share, traffic = arm["variance_removed"], arm["traffic_multiple"]
    label = "Variance removed by covariates"
    if not share:
        return Fact(label, "none", "there are too few users or conversions to fit them")
    if not share > 0.005:
        return Fact(label, "none", "they do not predict the metric")
    worth = f"{traffic - 1:.0%} more" if traffic < 2 else f"{traffic:,.1f} times the"
    return Fact(label, f"{share:.0%}", f"worth {worth} traffic")


def _data_section(result: Analysis, thresholds: Thresholds) -> Section:
    """The charts and tables of the posterior."""
    if result.problem:
        return Section("What the data say", [totals(result)])
    treatments = len(result.arms) - 1
    alt = "The lift under the prior and the posterior, with zero and the observed lift marked"
    blocks: list[Block] = [Chart(alt, lambda ax: plots.lift(result, ax=ax))]
    tall = max(3.2, 1.7 + 0.24 * treatments)
    if treatments > 1:
        alt = "Each treatment's posterior lift and interval against its observed lift"
        by_arm = Chart(alt, lambda ax: plots.arms(result, ax=ax), tall)
        blocks = [by_arm, _lifts(result, thresholds), _TWO_LOSSES, *blocks]
    if result.for_report and result.data is not None:
        blocks.append(_why_it_differs(result))
    if result.arms[0]["rate_mean"] is not None and not any(result.problems):
        alt = "Each arm's posterior, with what was observed marked"
        blocks.append(Chart(alt, lambda ax: plots.rates(result, ax=ax), tall))
    if isinstance(result.data, Experiment):
        blocks.append(totals(result))
        if treatments == 1 and not result.for_report:
            alt = "The joint posterior of the two arms"
            blocks.append(Chart(alt, lambda ax: plots.joint(result, ax=ax), 4.2))
    return Section("What the data say", blocks)


def _why_it_differs(result: Analysis) -> str:
    observed, (_, lift) = result.observed_lift, central_lift(result.lift)
    if not math.isfinite(observed):
        return "These data give no observed lift, so the estimate rests largely on the prior."
    lower, upper = map(float, result.lift.interval())
    seen, estimated = (words.lift(value, upper - lower) for value in (observed, lift))
    if abs(observed - lift) < (upper - lower) / 100:
        return f"The estimate, {estimated}, is close to the observed {seen}."
    centre = result.prior.lift.mu if isinstance(result.prior, CorrelatedPrior) else math.nan
    if not (lift - observed) * (centre - observed) > 0:
        return (
            f"The test observed {seen}, and the estimate is {estimated}, since it also weighs what "
            "the prior and any other arms say about the baseline."
        )
    if 0 <= lift * observed < observed**2:
        return (
            f"The test observed {seen}, and the estimate is shrunk to {estimated}. An observed "
            "lift is the true lift plus luck, and the prior holds large true lifts to be rare, "
            "so part of it is put down to luck. With more data it would shrink less."
        )
    expected = words.lift(centre, upper - lower)
    return (
        f"The test observed {seen}, but the estimate is {estimated}, because the prior expected "
        f"about {expected} before any data, and the data are too few to overrule it."
    )


def _lifts(result: Analysis, thresholds: Thresholds) -> Table:
    header = ["Arm", "Lift", interval_label(result), "Beats control", "Is best", "Loss if chosen"]
    rows, withheld = [], [False, *(result.review.by_treatment[0] == WITHHELD).tolist()]
    for arm, is_withheld in zip(result.arms, withheld, strict=True):
        cells = ["", "", ""]
        if "problem" not in arm and (lift := result.lifts.get(arm["name"])):
            lower, upper = arm["ci_lower"], arm["ci_upper"]
            cells = [
                words.lift(central_lift(lift)[1], upper - lower) + UNSAFE * is_withheld,
                thresholds.interval(lower, upper),
                thresholds.chance(arm["prob_beats_control"]),
            ]
        ranking = [words.chance(arm["prob_best"]), words.loss(arm["expected_loss_if_chosen"])]
        rows.append([_name(result, arm), *cells, *(["", ""] if any(result.problems) else ranking)])
    return Table(header, rows)


def _name(result: Analysis, arm: Mapping[str, Any]) -> str:
    name = str(arm["name"])
    unmarked = name == result.decision.names[0] and name.casefold() != "control"
    return f"{name} (control)" if unmarked else name


def totals(result: Analysis) -> Table:
    """Each arm as observed, beside its posterior mean."""
    rows = []
    for arm in result.arms:
        if not arm["visitors"]:
            cells = ["", "", ""]
        elif result.kind == "conversions":
            observed = arm["conversions"] / arm["visitors"]
            rate = observed if math.isnan(arm["rate_mean"]) else arm["rate_mean"]
            noise = math.sqrt(abs(rate * (1 - rate)) / arm["visitors"])
            shown = [words.percent(value, resolution=4 * noise) for value in (observed, rate)]
            cells = [f"{arm['conversions']:,}", *shown]
        else:
            cells = [words.amount(arm[figure]) for figure in ("sd", "mean", "rate_mean")]
        if math.isnan(arm["rate_mean"]):
            cells[-1] = ""
        rows.append([_name(result, arm), f"{arm['visitors']:,}", *cells])
    first, noun = ("Conversions", "rate") if result.kind == "conversions" else ("SD", "mean")
    if result.definition is not None and result.definition.per:
        noun = "ratio"
    if result.definition is not None and result.definition.quantile:
        noun = words.percentile(result.definition.quantile)
    posterior = f"Posterior {noun}" + ", adjusted" * _is_adjusted(result)
    is_unfinished = any(arm["visitors"] > arm.get("window_closed", math.inf) for arm in result.arms)
    seen = f"{noun.capitalize()} so far" if is_unfinished else f"Observed {noun}"
    header = ["Arm", "Visitors", first, seen, posterior]
    if result.definition is not None and result.definition.quantile:
        # Its sd is that of a first-order value, which nobody would recognise.
        header, *rows = ([*cells[:2], *cells[3:]] for cells in (header, *rows))
    return Table(header, rows)


@description.register
def _sensitivity(found: Sensitivity, thresholds: Thresholds = USUAL) -> Document:
    rows = [
        [
            case.label + " (used)" * case.used,
            *lift_cells(case.figures, thresholds),
            VERDICT_WORDS[case.verdict],
        ]
        for case in found.cases
    ]
    scales = [case.scale for case in found.cases if case.scale]
    flips = [
        f"{'below' if flip.direction == 'narrower' else 'above'} "
        f"{words.percent(flip.scale, against=scales)}, to "
        f"{words.quoted(VERDICT_WORDS[flip.verdict])}"
        for flip in found.flips
    ]
    narrowest, widest = (words.stated(float(f"{end:.2g}")) for end in found.searched)
    headline = f"The rule gives one answer for every prior scale from {narrowest} to {widest}."
    if flips:
        headline = f"The rule's answer flips when the prior's scale is {'; and '.join(flips)}."
    table = Table(["Prior", *LIFT_HEADER, "Rule says"], rows)
    return Document("Does the prior matter?", headline, [table])


@description.register
def _keep_running(found: KeepRunning) -> Document:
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
    if _may_pay(found):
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
    if any(horizon.added_impact <= -_NEGLIGIBLE_GAIN for horizon in found.horizons):
        note += " It is negative where the rule may later hold back a true winner."
    if found.pairwise:
        note += f" It is for {words.quoted(found.arm)} against the control, on their two arms."
    table = Table(["Run for", "Verdict changes", "Ships then", "Added gain"], rows)
    return Document("Should we keep running?", headline, [table, note])


def _gain(value: float) -> str:
    return "about 0" if abs(value) < _NEGLIGIBLE_GAIN else words.lift(value, max(abs(value), 1e-4))


@description.register
def _course(found: Course, thresholds: Thresholds = USUAL) -> Document:
    listed = np.unique(np.linspace(0, len(found.days) - 1, _DAYS_LISTED).round().astype(int))
    rows = [
        [words.day(day), f"{visitors:,}", *lift_cells(figures, thresholds)]
        for day, visitors, figures in (found.days[index] for index in listed)
    ]
    headline = f"The lift of {words.quoted(found.arm)} from {rows[0][0]} to {rows[-1][0]}"
    headline += ", on its own two arms" * found.pairwise
    headline += (
        ", as it stood each day." if found.as_it_stood else ", for those who had joined by then."
    )
    blocks: list[Block] = [Table(["Up to", "Visitors", *LIFT_HEADER], rows)]
    if found.split_failed_on == found.days[0].day:
        headline += " The split missed the plan from the first day."
    elif found.split_failed_on is not None:
        headline += f" The split changed on {words.day(found.split_failed_on)}."
    return Document("The course of the test", headline, blocks)


@description.register
def _cross_check(found: CrossCheck, thresholds: Thresholds = USUAL) -> Document:
    rows = [
        [
            answer.method,
            *lift_cells(answer.figures, thresholds),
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


def _bets(result: Analysis) -> Section:
    """The prior and the posterior as bets."""
    from bettest.views.describe.check import prior_blocks

    blocks: list[Block] = []
    if (before := result.prior_lift) is not None:
        test = bet_test(before, Belief(), result.prior)
        blocks += prior_blocks(prior_bets(before, phrase(result)), test)
    after = Bullets([bet.statement for bet in result.bets])
    return Section("The Bet Test", [*blocks, "After the data, the fair bets are these:", after])


def prior_text(result: Analysis) -> str:
    """The part of the prior that the analysis used."""
    if result.prior is None:
        return "your model's own"
    if result.kind != "conversions" and isinstance(result.prior, CorrelatedPrior):
        return f"lift {result.prior.lift}"
    return str(result.prior)


def _setting(result: Analysis) -> Section:
    """How it was analyzed."""
    method = _METHODS.get(result.method, "")
    if run := result.posterior.diagnostics:
        divergences = words.counted(run.divergences, "divergence")
        method = (
            f"{run.draws:,} draws, {divergences if run.divergences else 'no divergences'}, R-hat "
            f"{run.r_hat:.3f}, effective sample size {run.ess:,.0f}"
        )
    facts = [
        Fact("Prior", prior_text(result), "the default" if result.prior == DEFAULT_PRIOR else ""),
        Fact("Rule", str(result.rule), f"ship when {result.rule.condition}"),
        *bound_facts(result.decision.case),
        Fact("Method", result.method, method),
    ]
    if isinstance(result.data, LiftEstimate):
        facts.append(Fact("Standard error", words.percent(result.data.standard_error)))
    blocks: list[Block] = [Facts(facts)]
    if result.notes:
        blocks.append(Bullets(result.notes))
    if result.for_report and result.data is not None and not _is_adjusted(result):
        blocks += _reproduction(result, result.data, result.posterior.prior)
    return Section("How it was analyzed", blocks)


def _reproduction(result: Analysis, data: Data, prior: Prior) -> list[Block]:
    options = [] if isinstance(result.rule, FunctionRule) else ["--rule", str(result.rule)]
    prior_file: list[Block] = []
    if prior != DEFAULT_PRIOR:
        options += ["--prior", "prior.toml"]
        prior_file = ["with this as prior.toml:", Code(prior.to_toml().strip())]
    if result.split is None:
        options += ["--split", "any"]
    elif len(set(result.split)) > 1:
        options += ["--split", "/".join(f"{100 * share:.10g}" for share in result.split)]
    options += ["--method", result.method] * (result.method != "exact")
    options += ["--lower-is-better"] * result.lower_is_better
    if margin := result.decision.criterion.accepted_harm:
        options += ["--margin", f"{100 * margin:.12g}%"]
    if isinstance(data, LiftEstimate):
        lift, error = (f"{100 * value:.12g}%" for value in data)
        options += ["--lift", lift, "--standard-error", error]
    else:
        options += ["--control", data.names[0]]
        options += ["--"] * any(name.startswith("-") for name in data)
        for name, arm in data.items():
            total = arm.conversions if isinstance(arm, Counts) else f"{arm.mean!r}+-{arm.sd!r}"
            options.append(f"{name}={total}/{arm.visitors}")
    command = Code(shlex.join(["bettest", "analyze", *options]))
    return ["The totals alone give the same posterior:", command, *prior_file]


def as_sections(part: Document, *blocks: Block) -> list[Section]:
    """A part's own document as sections of a larger one, whose lead has its findings already."""
    lead = [block for block in part.lead if not isinstance(block, Notice)]
    return [Section(part.title, [part.headline, *blocks, *lead]), *part.sections]
