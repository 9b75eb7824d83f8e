"""What results say, in a terminal and on a page alike."""

import re

import pandas as pd
import pytest
from scipy.optimize import brentq

import bettest as bt


def text(result):
    return " ".join(repr(result).split())


def by_day_and_platform(lost):
    """Two weeks of 1,000 visitors a day in each cell, less what `lost` takes from "new"."""
    cells = [
        (f"2026-03-{day:02}", platform, arm, 1000 - lost(day, platform) * (arm == "new"), 50)
        for day in range(1, 15)
        for platform in ("ios", "android", "web")
        for arm in ("control", "new")
    ]
    table = pd.DataFrame(cells, columns=["date", "platform", "arm", "new_users", "conversions"])
    return bt.read_experiment(table, segments="platform")


def test_a_broken_split_says_first_how_to_find_the_fault():
    said = text(bt.analyze({"control": (2000, 50_000), "new": (2185, 47_000)}))
    assert "lacks about 3,000 visitors" in said
    assert said.index("redirect") < said.index("bot filter") < said.index("--split")
    assert "--split any" not in said
    assert len(re.findall(r"% \[unsafe\]", said)) == 4
    assert "unsafe" not in text(bt.analyze({"control": (2000, 50_000), "new": (2185, 50_000)}))


def test_a_broken_split_names_its_days_and_segments():
    data = by_day_and_platform(lambda day, platform: 600 * (5 <= day <= 8 and platform == "ios"))
    for said in text(bt.analyze(data)), text(bt.scorecard(None, [bt.analyze(data)])):
        assert 'lacks 2,400 of 14,000 visitors in platform = "ios". In the other segments' in said
        assert "lacks 2,400 of 12,000 visitors from 2026-03-05 to 2026-03-08" in said
        assert "On the other days the split fits the plan" in said
        assert "[unsafe]" in said
        assert "--split any" not in said


def test_an_even_loss_blames_no_day_and_a_ramp_is_told_its_option():
    even = text(bt.analyze(by_day_and_platform(lambda day, platform: 60)))
    assert "No day stands out" in even
    assert "No segment by platform stands out" in even
    ramp = text(bt.analyze(by_day_and_platform(lambda day, platform: 890 * (day < 4))))
    assert "as in a ramp, --split any" in ramp
    outage = text(bt.analyze(by_day_and_platform(lambda day, platform: 890 * (day in (4, 8)))))
    assert "on 2026-03-04 and on 2026-03-08" in outage
    assert "--split any" not in outage


def at_chance(chance, **options):
    """The analysis whose chance to be within any margin is this one."""

    def analyzed(lift):
        return bt.analyze(bt.LiftEstimate(lift, 0.02), **options)

    margin = options["metric"].margin if "metric" in options else 0
    return analyzed(brentq(lambda x: analyzed(x).lift.prob_above(-margin) - chance, -0.3, 0.3))


@pytest.mark.parametrize(("rule", "level"), [("interval:0.95", 0.975), ("prob:0.9995", 0.9995)])
@pytest.mark.parametrize("side", [-1, 1])
def test_a_chance_never_seems_to_meet_a_rule_that_it_misses(rule, level, side):
    result = at_chance(level + side * 2e-5, rule=rule, sensitivity=True)
    assert (result.verdict == "ship") == (side > 0)
    for pattern in (r"Chance to beat the control ([\d.]+)%", r"\(used\) .*? to \S+ ([\d.]+)%"):
        assert side * (float(re.search(pattern, text(result))[1]) - 100 * level) > 0


def test_an_interval_never_seems_to_end_on_a_margin_that_it_crosses():
    result = at_chance(0.9749, metric=bt.Metric("revenue", margin=0.03))
    for said in text(result), text(bt.scorecard(None, [result])):
        assert float(re.search(r"(-3\.\d+)% to", said)[1]) < -3
    assert float(re.search(r"A fall of up to ([\d.]+)%", said)[1]) > 3


def test_a_prior_never_seems_to_meet_a_belief_that_it_misses():
    prior = bt.CorrelatedPrior(bt.Beta(15, 600), bt.Normal(0.03, 0.03))
    found = bt.check(prior).bet_test
    belief = bt.Belief(sure_of_sign=round(found.prob_positive, 3))
    shown = re.findall(r"([\d.]+)% sure", text(bt.check(prior, belief=belief)))
    assert shown == ["84.13"] * 2


@pytest.mark.parametrize(
    ("centre", "scale", "fault", "advice"),
    [
        (0.05, 0.02, "sure, before any data", "move its centre, +5.0%, towards zero."),
        (0.12, 0.005, "centred too far from zero", "move its centre, +12.0%, towards zero."),
        (0, 0.3, "too wide", "narrow it until over half of lifts are within ±10%."),
    ],
)
def test_a_failing_prior_is_told_what_to_change(centre, scale, fault, advice):
    said = text(bt.check(bt.CorrelatedPrior(bt.Beta(15, 600), bt.Normal(centre, scale))))
    assert fault in said
    assert f"To pass, {advice}" in said


def test_an_undecided_test_has_a_next_step():
    arms = {"a": (200, 9000), "b": (210, 9000)}
    assert "Next: do not ship yet. Let the test run" in text(bt.analyze(arms))
    assert "Next: do not ship yet. It may pay" in text(bt.analyze(arms, per_day=5000))
    alike = {"a": (2_000_000, 10**7), "b": (2_000_100, 10**7)}
    assert "Next: stop the test" in text(bt.analyze(alike, rule="rope:0.01"))
    assert "Next: you can stop here" in text(bt.analyze(alike, per_day=5000))


@pytest.mark.parametrize(
    ("metric", "phrase"),
    [
        (bt.Metric("spent>0"), "the share of users with spent>0"),
        (bt.Metric("spent>0", name="conversion"), "conversion"),
        (bt.Metric("spent>50", per="row"), "the share of rows with spent>50"),
        (bt.Metric("spent", per="spent>0"), "spent per user with spent>0"),
        (bt.Metric("x=1", per="y=1"), "the number of users with x=1 per user with y=1"),
        (
            bt.Metric("x=1", window="7d", name="x=1 within 7 days"),
            "the share of users with x=1 within 7 days",
        ),
    ],
)
def test_a_condition_reads_as_a_phrase(metric, phrase):
    won, open_ = (
        bt.analyze({"a": (200, 9000), "b": (count, 9000)}, metric=metric) for count in (300, 210)
    )
    assert f"raises {phrase} by" in text(won)
    assert f"raises {phrase} by" in text(bt.scorecard(None, [won]))
    assert f"a clear result on {phrase}." in text(bt.scorecard(None, [open_]))
