"""The words that plans and power studies share."""

import math

from bettest.tasks.plan.planner import Point
from bettest.tasks.plan.setting import Setting
from bettest.values import words
from bettest.views.document import Fact

ANALYSES = {"exact": "exact posterior", "normal": "delta method"}
_SMALLEST_TAIL = 1e-5


def impact_text(value: float) -> str:
    return "0.00%" if abs(value) < 5e-9 else words.lift(value, min(abs(value), 0.005))


def share_text(value: float) -> str:
    if math.isnan(value):
        return "undefined"
    return words.chance(value) if value > -0.001 else words.percent(value)


def size_text(point: Point) -> str:
    size = words.counted(point.visitors, "visitor")
    return size if point.days is None else f"{size} ({words.counted(point.days, 'day')})"


def assumptions(setting: Setting) -> list[Fact]:
    criterion, design = setting.criterion, setting.design
    facts = [Fact("Prior", str(setting.prior))]
    if criterion.prior != setting.prior:
        facts.append(Fact("Analysis prior", str(criterion.prior)))
    if design.sd is None:
        facts.append(Fact("Baseline", words.stated(float(f"{design.level:.4g}"))))
    else:
        facts.append(Fact("Metric", f"mean {design.level:g}, sd {design.sd:g}"))
    if design.variance_reduction:
        facts.append(
            Fact("Covariates", f"remove {words.stated(design.variance_reduction)} of the variance")
        )
    if setting.arms > 2:
        facts.append(Fact("Arms", str(setting.arms), "with the control"))
    if setting.per_day is not None:
        facts.append(Fact("Traffic", f"{words.amount(setting.per_day)} visitors a day"))
    if len(set(design.split)) > 1:
        shares = "/".join(f"{100 * share:.3g}" for share in design.split)
        facts.append(Fact("Split", shares, "control first"))
    if criterion.lower_is_better:
        facts.append(Fact("Direction", "lower is better", "a fall counts as a gain"))
    approximate = setting.arms > 2 and criterion.method == "normal"
    analysis = "normal approximation" if approximate else ANALYSES[criterion.method]
    sampled = f"{setting.draws:,} tests, analyzed by the {analysis}"
    return [
        *facts,
        Fact("Rule", str(criterion.rule), f"ship when {criterion.rule.condition}"),
        Fact("Method", setting.method, sampled if setting.method == "simulate" else ""),
    ]


def threshold_text(chance: float | None) -> str:
    """A chance with enough digits to tell 99.98% from 99.95%."""
    if chance is None or math.isnan(chance):
        return "none yet"
    tail = min(chance, 1 - chance)
    if tail < _SMALLEST_TAIL:
        return "<0.001%" if chance < 0.5 else ">99.999%"
    return words.percent(chance, resolution=tail)


def harm_text(chance: float) -> str:
    """With more digits than other chances, since ways to decide are compared by it."""
    return "<0.001%" if chance < 1e-5 else words.percent(chance)
