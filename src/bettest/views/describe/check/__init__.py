"""Prior checks, comparisons of priors and elicited priors, in words."""

from dataclasses import replace

from bettest import plots
from bettest.tasks.check.calibration import Calibration
from bettest.tasks.check.comparison import PriorComparison
from bettest.tasks.check.elicitation import Elicitation
from bettest.tasks.check.result import PriorCheck
from bettest.values import words
from bettest.views.describe import description
from bettest.views.describe.check.parts import (
    driver_blocks,
    high_baseline_notice,
    lift_blocks,
    overview_table,
    predictive_section,
    prior_blocks,
    rate_blocks,
    setting_facts,
    subject,
)
from bettest.views.document import (
    Block,
    Bullets,
    Chart,
    Document,
    Fact,
    Facts,
    Notice,
    Section,
    Tone,
)


def _headline(check: PriorCheck) -> str:
    test = check.bet_test
    if test.faults == ("too sure of the sign",):
        sign = "positive" if test.prob_positive > test.prob_negative else "negative"
        sure = words.chance(max(test.prob_positive, test.prob_negative))
        claim = f"it is {sure} sure, before any data, that the lift is {sign}"
    else:
        claim = (
            f"it says that {words.chance(1 - test.probability)} of tests move {check.metric} by "
            f"{words.stated(check.belief.within)} or more"
        )
    verdict = f"This {'model' if check.prior is None else 'prior'} "
    verdict += f"{'passes' if check.passed else 'fails'} the Bet Test"
    if not check.coordinates:
        return f"{verdict}: {claim}."
    failed = sum(not one.passed for one in check.coordinates.values())
    count = f"{failed} of its" if 0 < failed < len(check.coordinates) else "each of its"
    worst = words.quoted(str(check.coordinate))
    return f"{verdict} for {count} {len(check.coordinates)} lifts. Of {worst}, {claim}."


@description.register
def _check(check: PriorCheck) -> Document:
    advice = "If you would refuse one, change the prior: elicit one from your beliefs."
    if check.prior is None:
        advice = "If you would refuse one, change the model's prior: calibrate finds its scale."
    lead: list[Block] = [check.bet_test.reason, *high_baseline_notice(check)]
    if check.close_call:
        lead.append(Notice("That is within Monte Carlo error of changing: take more draws."))
    lead.append(Facts([Fact("Prior", subject(check)), *setting_facts(check)]))
    if check.coordinates:
        worst = words.quoted(str(check.coordinate))
        lead += [
            overview_table("Lift", check.coordinates),
            f"The rest is of {worst}, which fits worst.",
        ]
    sections = [
        Section("The prior as bets", [Bullets([bet.statement for bet in check.bets]), advice]),
        *([Section("What drives the lift", driver_blocks(check))] if check.drivers else []),
        Section("How large it says lifts are", lift_blocks(check)),
        Section("What it expects", rate_blocks(check)),
    ]
    if check.predictive is not None:
        sections.append(predictive_section(check.predictive))
    tone: Tone = "good" if check.passed else "bad"
    return Document("Prior check", _headline(check), lead, sections, tone)


@description.register
def _calibration(found: Calibration) -> Document:
    checked = _check(found.check)
    headline = (
        f"Use a scale of {found.scale:g}: with it, the model meets the belief that "
        f"{found.check.belief}."
    )
    return replace(checked, title="Calibrated prior", headline=headline)


@description.register
def _comparison(comparison: PriorComparison) -> Document:
    first = next(iter(comparison.checks.values()))
    passed = sum(one.passed for one in comparison.checks.values())
    headline = (
        f"{passed} of {len(comparison.checks)} priors {'passes' if passed == 1 else 'pass'} the "
        f"Bet Test against the belief that {first.belief}."
    )
    lead: list[Block] = [
        overview_table("Prior", comparison.checks),
        *([Facts(setting)] if (setting := setting_facts(first)) else []),
        Chart("The density of the lift under each prior", lambda ax: plots.lift(comparison, ax=ax)),
        Chart("Each prior's share of large lifts", lambda ax: plots.shares(comparison, ax=ax)),
    ]
    sections = []
    for name, one in comparison.checks.items():
        expected = predictive_section(one.predictive).blocks if one.predictive else []
        sections.append(
            Section(
                name, [f"Prior: {subject(one)}.", *prior_blocks(one.bets, one.bet_test), *expected]
            )
        )
    return Document("Priors compared", headline, lead, sections)


@description.register
def _elicitation(made: Elicitation) -> Document:
    check = made.check
    facts = [
        Fact(
            name.capitalize(),
            f"{words.chance(held)} between {words.stated(lower, signed=name == 'lift')} and "
            f"{words.stated(upper, signed=name == 'lift')}",
            "after truncation" if name == "lift" else "",
        )
        for name, lower, upper, held in made.statements
    ]
    notices = high_baseline_notice(check)
    if any(abs(statement.held - made.mass) > 0.001 for statement in made.statements):
        notices.append(
            Notice(
                "The flat control prior allows baselines near 100%, which leave no room for such "
                f"lifts. At a low baseline the range holds {words.stated(made.mass)}, as you "
                "asked. Give --control-rate to rule the high ones out."
            )
        )
    checked = _check(check)
    charts = checked.charts[:2]
    if made.control_rate is not None:
        rate = {"control rate": made.prior.control_rate}
        alt = "The elicited prior of the control rate, with the stated range"
        charts.insert(0, Chart(alt, lambda ax: plots.betas(rate, between=made.control_rate, ax=ax)))
    return replace(
        checked,
        title="Elicited prior",
        headline=f"Your prior is: {made.prior}."
        + ("" if check.passed else " It fails the Bet Test."),
        lead=[Facts(facts), *notices, *charts],
        sections=[Section("The Bet Test", prior_blocks(check.bets, check.bet_test))],
    )
