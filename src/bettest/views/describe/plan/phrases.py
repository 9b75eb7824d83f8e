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
    decision = setting.decision
    facts = [Fact("Prior", str(setting.prior))]
    if decision.prior != setting.prior:
        facts.append(Fact("Analysis prior", str(decision.prior)))
    if setting.sd is None:
        facts.append(Fact("Baseline", words.stated(float(f"{setting.level:.4g}"))))
    else:
        facts.append(Fact("Metric", f"mean {setting.level:g}, sd {setting.sd:g}"))
    if setting.per_day is not None:
        facts.append(Fact("Traffic", f"{words.amount(setting.per_day)} visitors a day"))
    if setting.split[0] != setting.split[1]:
        shares = "/".join(f"{100 * share:.3g}" for share in setting.split)
        facts.append(Fact("Split", shares, "control first"))
    if decision.lower_is_better:
        facts.append(Fact("Direction", "lower is better", "a fall counts as a gain"))
    sampled = f"{setting.draws:,} tests, analyzed by the {ANALYSES[decision.method]}"
    return [
        *facts,
        Fact("Rule", str(decision.rule), f"ship when {decision.rule.condition}"),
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
