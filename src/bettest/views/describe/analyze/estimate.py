"""What the data say: the lift before and after them, and the arms."""

import math
from collections.abc import Mapping
from typing import Any

from bettest import plots
from bettest.decision.verdicts import central_lift
from bettest.evidence.experiment import Experiment
from bettest.tasks.analyze.result import Analysis
from bettest.values import words
from bettest.values.priors import CorrelatedPrior
from bettest.views.describe.analyze.verdict import interval_label, is_adjusted
from bettest.views.document import Block, Chart, Section, Table

_TWO_LOSSES = (
    '"Loss if chosen" is the lift that you expect to miss by choosing that arm and not the truly '
    'best one. "Expected loss" compares an arm with the control alone, so it is never the larger.'
)


def section(result: Analysis) -> Section:
    """The charts and tables of the posterior."""
    treatments = len(result.lifts)
    alt = "The lift under the prior and the posterior, with zero and the observed lift marked"
    blocks: list[Block] = [Chart(alt, lambda ax: plots.lift(result, ax=ax))]
    tall = max(3.2, 1.7 + 0.24 * treatments)
    if treatments > 1:
        alt = "Each treatment's posterior lift and interval against its observed lift"
        by_arm = Chart(alt, lambda ax: plots.arms(result, ax=ax), tall)
        blocks = [by_arm, _lifts(result), _TWO_LOSSES, *blocks]
    if result.for_report and result.data is not None:
        blocks.append(_why_it_differs(result))
    if result.arms[0]["rate_mean"] is not None and result.withheld_by != "too_little_data":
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
    lower, upper = result.lift.interval()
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


def _lifts(result: Analysis) -> Table:
    header = ["Arm", "Lift", interval_label(result), "Beats control", "Is best", "Loss if chosen"]
    rows = []
    for arm in result.arms:
        cells = ["", "", ""]
        if lift := result.lifts.get(arm["name"]):
            lower, upper = arm["ci_lower"], arm["ci_upper"]
            cells = [
                words.lift(central_lift(lift)[1], upper - lower),
                words.lift_range(lower, upper),
                words.chance(arm["prob_beats_control"]),
            ]
        cells += [words.chance(arm["prob_best"]), words.loss(arm["expected_loss_if_chosen"])]
        rows.append([_name(result, arm), *cells])
    return Table(header, rows)


def _name(result: Analysis, arm: Mapping[str, Any]) -> str:
    name = str(arm["name"])
    return name if name in result.lifts or name.casefold() == "control" else f"{name} (control)"


def totals(result: Analysis) -> Table:
    """Each arm as observed, beside its posterior mean."""
    rows = []
    for arm in result.arms:
        if not arm["visitors"]:
            cells = ["", "", ""]
        elif result.kind == "conversions":
            rates = arm["conversions"] / arm["visitors"], arm["rate_mean"]
            noise = math.sqrt(abs(rates[1] * (1 - rates[1])) / arm["visitors"])
            shown = [words.percent(rate, resolution=4 * noise) for rate in rates]
            cells = [f"{arm['conversions']:,}", *shown]
        else:
            known = math.isfinite(result.observed_lift)
            cells = [words.amount(arm["sd"]), words.amount(arm["mean"])]
            cells.append(words.amount(arm["rate_mean"]) if known else "")
        rows.append([_name(result, arm), f"{arm['visitors']:,}", *cells])
    first, noun = ("Conversions", "rate") if result.kind == "conversions" else ("SD", "mean")
    if result.definition is not None and result.definition.per:
        noun = "ratio"
    posterior = f"Posterior {noun}" + ", adjusted" * is_adjusted(result)
    return Table(["Arm", "Visitors", first, f"Observed {noun}", posterior], rows)
