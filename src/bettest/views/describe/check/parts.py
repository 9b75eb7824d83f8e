"""The blocks from which a check, a comparison and an elicited prior are described."""

from collections.abc import Mapping, Sequence

from bettest import plots
from bettest.decision.bets import Bet, BetTest
from bettest.inference.draws import Draws
from bettest.tasks.check.predictive import Predictive
from bettest.tasks.check.result import THRESHOLDS, PriorCheck
from bettest.values import words
from bettest.values.distribution import Distribution
from bettest.views.document import (
    Block,
    Bullets,
    Chart,
    Fact,
    Notice,
    Section,
    Table,
)

_RANGE_HEADER = ["", "Median", "95% between"]
# Above this rate, a lift of 10% is over a fifth of those who do not convert.
_HIGH_BASELINE = 0.7
_MOST_ROWS = 12


def prior_blocks(bets: Sequence[Bet], test: BetTest) -> list[Block]:
    """A prior as bets, and whether it passes the Bet Test."""
    return [
        "To hold this prior is to accept these bets:",
        Bullets([bet.statement for bet in bets]),
        f"It {'passes' if test.passed else 'fails'} the Bet Test. {test.reason}",
    ]


def high_baseline_notice(check: PriorCheck) -> list[Block]:
    """A warning where most visitors convert, and so a lift of conversion says little."""
    baseline = check.baseline
    if check.prior is None and check.kind == "conversions" and check.rates:
        baseline = check.rates["control"].median()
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


def setting_facts(check: PriorCheck) -> list[Fact]:
    """How the figures were found, where that is not the usual way."""
    facts = []
    if isinstance(check.lift, Draws):
        facts.append(Fact("Method", f"{len(check.lift.values):,} prior draws"))
    if check.baseline is not None:
        facts.append(Fact("Known baseline", words.stated(check.baseline)))
    return facts


def subject(check: PriorCheck) -> str:
    """What was checked."""
    return "your PyMC model" if check.prior is None else str(check.prior)


def driver_blocks(check: PriorCheck) -> list[Block]:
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


def lift_blocks(check: PriorCheck) -> list[Block]:
    """The lift's density, and the share of tests beyond each size."""
    columns = {"Share of tests": [words.chance(share) for share in check.share(THRESHOLDS)]}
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


def rate_blocks(check: PriorCheck) -> list[Block]:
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


def predictive_section(expected: Predictive) -> Section:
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


def overview_table(noun: str, checks: Mapping[str, PriorCheck]) -> Table:
    """A row for each of several checks, under the heading `noun`."""
    rows = []
    for name, one in checks.items():
        figures = one.overview()
        rows.append(
            [
                name,
                "pass" if one.passed else "fail",
                words.chance(figures["share_within_belief"]),
                f"±{words.percent(figures['typical_lift'])}",
                words.chance(figures["share_beyond_50"]),
                words.chance(one.bet_test.prob_positive),
            ]
        )
    within = f"Within ±{words.stated(one.belief.within)}"
    header = [noun, "Bet Test", within, "Even odds beyond", "Beyond ±50%", "Above zero"]
    return Table(header, rows, 2 * _MOST_ROWS)
