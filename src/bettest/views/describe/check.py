"""Prior checks, comparisons of priors and elicited priors, in words."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from bettest import plots
from bettest.decision.bets import Bet, BetTest, remedy
from bettest.inference.draws import Draws
from bettest.tasks.check.calibration import Calibration
from bettest.tasks.check.elicitation import Elicitation
from bettest.tasks.check.prior_check import THRESHOLDS, Predictive, PriorCheck, PriorComparison
from bettest.values import words
from bettest.values.distribution import Distribution
from bettest.values.priors import CorrelatedPrior
from bettest.views.describe import description
from bettest.views.document import (
    Block,
    Bullets,
    Chart,
    Document,
    Fact,
    Facts,
    Notice,
    Section,
    Table,
    Tone,
)

_RANGE_HEADER = ["", "Median", "95% between"]
# Above this rate, a lift of 10% is over a fifth of those who do not convert.
_HIGH_BASELINE = 0.7
_MOST_ROWS = 12


@description.register
def _check(check: PriorCheck) -> Document:
    advice = "If you would refuse one, change the prior: elicit one from your beliefs."
    if check.prior is None:
        advice = "If you would refuse one, change the model's prior: calibrate finds its scale."
    lead: list[Block] = [check.bet_test.reason, *_remedy(check), *_high_baseline_notice(check)]
    if check.close_call:
        lead.append(Notice("That is within Monte Carlo error of changing: take more draws."))
    lead.append(Facts([Fact("Prior", _subject(check)), *_setting_facts(check)]))
    if check.coordinates:
        worst = words.quoted(str(check.coordinate))
        lead += [
            _overview_table("Lift", check.coordinates),
            f"The rest is of {worst}, which fits worst.",
        ]
    sections = [
        Section("The prior as bets", [Bullets([bet.statement for bet in check.bets]), advice]),
        *([Section("What drives the lift", _driver_blocks(check))] if check.drivers else []),
        Section("How large it says lifts are", _lift_blocks(check)),
        Section("What it expects", _rate_blocks(check)),
    ]
    if check.predictive is not None:
        sections.append(_predictive_section(check.predictive))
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
        _overview_table("Prior", comparison.checks),
        *([Facts(setting)] if (setting := _setting_facts(first)) else []),
        Chart("The density of the lift under each prior", lambda ax: plots.lift(comparison, ax=ax)),
        Chart("Each prior's share of large lifts", lambda ax: plots.shares(comparison, ax=ax)),
    ]
    sections = []
    for name, one in comparison.checks.items():
        expected = _predictive_section(one.predictive).blocks if one.predictive else []
        sections.append(
            Section(
                name, [f"Prior: {_subject(one)}.", *prior_blocks(one.bets, one.bet_test), *expected]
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
    notices = _high_baseline_notice(check)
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
        sections=[
            Section("The Bet Test", prior_blocks(check.bets, check.bet_test) + _remedy(check))
        ],
    )


def prior_blocks(bets: Sequence[Bet], test: BetTest) -> list[Block]:
    """A prior as bets, and whether it passes the Bet Test."""
    return [
        "To hold this prior is to accept these bets:",
        Bullets([bet.statement for bet in bets]),
        f"It {'passes' if test.passed else 'fails'} the Bet Test. {test.reason}",
    ]


def _remedy(check: PriorCheck) -> list[Block]:
    """How to make a failing prior pass, unless a rate near 100% is what makes it lean."""
    prior = check.prior
    is_centred = isinstance(prior, CorrelatedPrior) and prior.lift.mu == 0
    if check.passed or (is_centred and "too sure of the sign" in check.bet_test.faults):
        return []
    if prior is not None and not isinstance(prior, CorrelatedPrior):
        return ["To pass, put the prior on the lift: use the default, or make one with elicit."]
    return [remedy(check.exact.lift, check.belief, check.bet_test)]


def _high_baseline_notice(check: PriorCheck) -> list[Block]:
    """A warning where most visitors convert, and so a lift of conversion says little."""
    baseline = check.baseline
    if check.prior is None and check.kind == "conversions" and check.rates:
        baseline = float(check.rates["control"].median())
    elif baseline is None and check.prior and check.prior.control_rate.informative:
        baseline = check.prior.control_rate.mean()
    if baseline is None or not _HIGH_BASELINE < baseline < 1:
        return []
    within = check.belief.within
    moved = within * baseline / (1 - baseline)
    return [
        Notice(
            f"At a baseline of {baseline:.0%}, a lift of {words.stated(within)} changes the number "
            f"who do not convert by {moved:,.0%}, so a prior on this lift says little. Count the "
            "rarer outcome, such as churn, and set lower-is-better."
        )
    ]


def _setting_facts(check: PriorCheck) -> list[Fact]:
    """How the figures were found, where that is not the usual way."""
    facts = []
    if isinstance(check.lift, Draws):
        facts.append(Fact("Method", f"{len(check.lift.values):,} prior draws"))
    if check.baseline is not None:
        facts.append(Fact("Known baseline", words.stated(check.baseline)))
    return facts


def _subject(check: PriorCheck) -> str:
    """What was checked."""
    return "your PyMC model" if check.prior is None else str(check.prior)


def _driver_blocks(check: PriorCheck) -> list[Block]:
    """Which of a model's priors make the lift as wide as it is."""
    first = check.drivers[0]
    chief = [driver for driver in check.drivers if driver.share > first.share / 2] or [first]
    named = " and ".join(f"{driver.variable} ~ {driver.prior}" for driver in chief[:3])
    rows = [
        [driver.variable, driver.prior, f"{round(20 * driver.share) / 20:.0%}"]
        for driver in check.drivers
    ]
    return [
        f"The spread of the lift comes most from {named}. The last column is how much of the "
        "spread goes when that variable is held at its centre (or, if it is a scale, near zero).",
        Table(["Variable", "Prior", "Spread removed"], rows, _MOST_ROWS),
    ]


def _lift_blocks(check: PriorCheck) -> list[Block]:
    """The lift's density, and the share of tests beyond each size."""
    limit = [1 - (check.belief.mass or 0.5)]
    columns = {"Share of tests": [words.chance(share, limit) for share in check.share(THRESHOLDS)]}
    if check.method == "pymc":
        errors = check.share_error(THRESHOLDS)
        columns["Monte Carlo error"] = [f"±{words.percent(error)}" for error in errors]
    if check.exact is not check:
        columns["Exact"] = [words.chance(share) for share in check.exact.share(THRESHOLDS)]
    sizes = [f"±{words.stated(size)}" for size in THRESHOLDS]
    return [
        Chart("The prior density of the lift, with quantiles", lambda ax: plots.lift(check, ax=ax)),
        Chart("The share of tests beyond each size of lift", lambda ax: plots.shares(check, ax=ax)),
        Table(["Lift beyond", *columns], list(zip(sizes, *columns.values(), strict=True))),
    ]


def _rate_blocks(check: PriorCheck) -> list[Block]:
    """Each arm's rate or mean, alone and together."""
    noun, row = ("mean", _mean_row) if check.kind == "continuous" else ("rate", _range_row)
    rows = [row(f"{name.capitalize()} {noun}", arm) for name, arm in check.rates.items()]
    blocks: list[Block] = [
        Table(_RANGE_HEADER, [*rows, _range_row("Lift", check.lift, signed=True)])
    ]
    if check.rates:
        alt = f"The prior density of each arm's {noun}"
        blocks.append(Chart(alt, lambda ax: plots.rates(check, ax=ax)))
    if check.rates and check.baseline is None:
        alt = f"The joint prior of the two {noun}s"
        blocks.append(Chart(alt, lambda ax: plots.joint(check, ax=ax), 4.6))
    return blocks


def _mean_row(name: str, distribution: Distribution) -> list[str]:
    lower, median, upper = map(words.amount, distribution.quantile([0.025, 0.5, 0.975]))
    return [name, median, f"{lower} and {upper}"]


def _range_row(name: str, distribution: Distribution, signed: bool = False) -> list[str]:
    ends = distribution.quantile([0.025, 0.5, 0.975])
    width = min(ends[2] - ends[0], abs(ends).max()) or None
    lower, median, upper = (words.percent(end, signed=signed, resolution=width) for end in ends)
    return [name, median, f"{lower} and {upper}"]


def _predictive_section(expected: Predictive) -> Section:
    """The data that simulated tests gave."""
    rows = []
    for name, counts in zip(("Control", "Treatment"), expected[1:3], strict=True):
        lower, median, upper = counts.quantile([0.025, 0.5, 0.975])
        rows.append([f"{name} conversions", f"{median:,.0f}", f"{lower:,.0f} and {upper:,.0f}"])
    rows.append(_range_row("Observed lift", expected.observed_lift, signed=True))
    note = (
        f"From {len(expected.control_conversions.values):,} simulated tests. Noise makes observed "
        "lifts larger than true ones."
    )
    if expected.undefined_share:
        share = words.chance(expected.undefined_share)
        note += f" In {share} of them the control has no conversions, and so no observed lift."
    title = f"What a test of {expected.visitors:,} visitors would show"
    return Section(title, [Table(_RANGE_HEADER, rows), note])


def _overview_table(noun: str, checks: Mapping[str, PriorCheck]) -> Table:
    """A row for each of several checks, under the heading `noun`."""
    rows = []
    for name, one in checks.items():
        figures, belief = one.overview(), one.belief
        sure = [belief.sure_of_sign, 1 - belief.sure_of_sign]
        rows.append(
            [
                name,
                "pass" if one.passed else "fail",
                words.chance(figures["share_within_belief"], [belief.mass or 0.5]),
                f"±{words.percent(figures['typical_lift'], against=[belief.within])}",
                words.chance(figures["share_beyond_50"]),
                words.chance(one.bet_test.prob_positive, sure),
            ]
        )
    within = f"Within ±{words.stated(one.belief.within)}"
    header = [noun, "Bet Test", within, "Even odds beyond", "Beyond ±50%", "Above zero"]
    return Table(header, rows, 2 * _MOST_ROWS)


def _headline(check: PriorCheck) -> str:
    test = check.bet_test
    if test.faults == ("too sure of the sign",):
        sign = "positive" if test.prob_positive > test.prob_negative else "negative"
        sure = words.chance(
            max(test.prob_positive, test.prob_negative), [check.belief.sure_of_sign]
        )
        claim = f"it is {sure} sure, before any data, that the lift is {sign}"
    else:
        beyond = words.chance(1 - test.probability, [1 - (check.belief.mass or 0.5)])
        claim = (
            f"it says that {beyond} of tests move {check.metric} by "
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
