import datetime

import pandas as pd
import pytest

import bettest as bt

DATA = {"control": (1000, 10_000), "treatment": (1095, 10_000)}


def test_the_verdict_flips_at_the_scale_given():
    result = bt.analyze(DATA, sensitivity=True)
    flip = result.to_dict()["sensitivity"]["flip_scale"]
    priors = (bt.CorrelatedPrior(lift=bt.StudentT(3, 0, flip * f)) for f in (0.99, 1.01))
    assert [bt.analyze(DATA, prior).verdict for prior in priors] == ["undecided", "ship"]
    flat = result.sensitivity.cases[-1]
    assert flat.figures["lift_mean"] == bt.analyze(DATA, "flat").lift.mean()


def test_overwhelming_data_flip_at_no_scale():
    result = bt.analyze({0: (10_000, 100_000), 1: (13_000, 100_000)}, "flat", sensitivity=True)
    assert result.sensitivity.flip_scale is None
    assert [case.label for case in result.sensitivity.cases if case.used] == ["flat"]


def test_a_continuous_metric_has_no_flat_case():
    arms = {0: bt.Measurements(900, 5, 9), 1: bt.Measurements(900, 6, 9)}
    assert all(case.scale for case in bt.analyze(arms, sensitivity=True).sensitivity.cases)


def daily(treatment_visitors, *more_rows):
    rows = [
        (datetime.date(2026, 3, day), arm, visitors, visitors // one_in)
        for day, count in enumerate(treatment_visitors, 1)
        for arm, visitors, one_in in (("a", 1000, 10), ("b", count, 9))
    ]
    table = pd.DataFrame(
        [*rows, *more_rows], columns=["date", "variant", "visitors", "conversions"]
    )
    return bt.read_experiment(table, cumulative=False)


def test_each_day_is_the_analysis_as_it_stood():
    data = daily([1000] * 9)
    course = bt.analyze(data).to_dict()["course"]
    assert course["split_failed_on"] is None
    for day, snapshot in zip(course["days"], data.history, strict=True):
        assert day["day"] == snapshot.day.isoformat()
        assert day["lift_upper"] == pytest.approx(bt.analyze(snapshot.arms).lift.interval()[1])


@pytest.mark.parametrize(
    ("treatment", "day"),
    [([1000] * 5 + [800] * 4, 6), ([900] * 9, 1), ([1000] * 3 + [700] + [1000] * 20, 4)],
)
def test_the_day_on_which_the_split_went_wrong(treatment, day):
    result = bt.analyze(daily(treatment))
    assert result.course.split_failed_on == datetime.date(2026, 3, day)
    said = f"changed on 2026-03-0{day}" if day > 1 else "missed the plan from the first day"
    assert said in " ".join(repr(result).split())


def test_a_day_with_an_empty_arm_is_listed_without_figures():
    days = bt.analyze(daily([0, 1000, 1000])).course.days
    assert [bool(day.figures) for day in days] == [False, True, True]


def test_keep_running_takes_its_traffic_from_the_option_or_the_dates():
    asked = bt.analyze(DATA, per_day=2000).to_dict()["keep_running"]["horizons"]
    assert [row["added_visitors"] for row in asked] == [14_000, 28_000, 56_000, 112_000]
    assert bt.analyze(daily([1000] * 9)).in_full().keep_running.per_day == 2000
    with pytest.raises(bt.BettestError, match="how many visitors"):
        bt.analyze(bt.LiftEstimate(0.02, 0.01), per_day=100)


def test_a_split_that_fails_both_ways_is_a_finding_though_the_totals_pass():
    result = bt.analyze(daily([700] * 4 + [1300] * 4))
    assert [finding.code for finding in result.findings] == ["split_changed", "dates_in_doubt"]


def test_a_stray_late_row_does_not_set_the_traffic():
    data = daily([1000] * 9, (datetime.date(2026, 6, 1), "a", 1, 0))
    assert bt.analyze(data).course.recent_per_day == 2000


def test_keep_running_does_not_count_a_withheld_verdict_as_shipped():
    optimist = bt.CorrelatedPrior(lift=bt.Normal(0.06, 0.015))
    result = bt.analyze({"a": (630, 21_000), "b": (630, 21_000)}, optimist, per_day=3000)
    assert result.verdict == "withheld"
    assert all(horizon.added_impact > 0 for horizon in result.keep_running.horizons)
