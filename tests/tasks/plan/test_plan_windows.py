"""Plans for outcomes that take time, against tests whose open windows are weighted."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from policies import true_lifts
from scipy import stats

import bettest as bt
from bettest.evidence.pairs import CountPairs
from bettest.lookahead.delay import Timing
from bettest.lookahead.looks import chance_to_beat
from bettest.lookahead.thresholds import scale_of, thresholds_at
from bettest.values.protocol import load_protocol
from bettest.values.window import as_window

TRIAL = {"baseline": 0.1, "per_day": 2000, "days": 28, "window": "14d"}
AGES = np.arange(2, 15, 2)  # the ends of the window's parts
EARLY = np.diff(stats.expon(scale=3).cdf(np.r_[0, AGES])) / stats.expon(scale=3).cdf(14)


def follow_weighted(policy, lifts, shares, rng):
    """Daily cohorts, whose conversions fall into the window's parts in these shares."""
    rates = policy.baseline * np.c_[np.ones(len(lifts)), 1 + lifts][..., None] * shares
    chances = np.concatenate([rates, 1 - rates.sum(axis=-1, keepdims=True)], axis=-1)
    cohorts, seen, users = [], np.zeros(rates.shape), round(policy.per_day / 2)
    shipped, days, live = np.zeros(len(lifts), bool), np.zeros(len(lifts)), np.arange(len(lifts))
    while len(live):
        cohorts.append(np.zeros(chances.shape, dtype=np.int16))
        cohorts[-1][live] = rng.multinomial(users, chances[live])
        days[live] = day = len(cohorts)
        for part in (day > AGES).nonzero()[0]:
            seen[..., part] += cohorts[day - AGES[part] - 1][..., part]
        if day <= AGES[-1]:
            continue
        followed = users * (day - AGES)
        parts = seen[live] / followed
        overlap = 1 / np.maximum.outer(followed, followed)
        variance = parts @ (1 / followed) - ((parts @ overlap) * parts).sum(axis=-1)
        rate = parts.sum(axis=-1).clip(1e-9, 1 - 1e-9)
        size = rate * (1 - rate) / np.maximum(variance, 1e-15)
        pairs = CountPairs((rate * size)[:, 0], size[:, 0], (rate * size)[:, 1], size[:, 1])
        chance = chance_to_beat(scale_of(policy).criterion, pairs)
        ship_above, stop_below = thresholds_at(policy, (2 * size[:, 0]).round())
        shipped[live] = chance > ship_above
        live = live[~shipped[live] & ~(chance <= stop_below)]
    return shipped, days


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize("timing", ["early", "at once", "at the end"])
def test_the_policy_keeps_its_promises_whenever_outcomes_come(timing):
    plan = bt.plan(**TRIAL, delay="3d", sequential=True)
    found, lifts = plan.sequential, true_lifts(plan.sequential.policy, 30_000)
    shares, expected_days = {
        "early": (EARLY, found.expected_days),
        "at once": (np.eye(7)[0], found.expected_days_range[0]),
        "at the end": (np.eye(7)[-1], found.expected_days_range[1]),
    }[timing]
    shipped, days = follow_weighted(found.policy, lifts, shares, np.random.default_rng(0))
    assert days.mean() == pytest.approx(expected_days, rel=0.03)
    assert timing == "at the end" or days.mean() < 19
    assert (lifts * shipped).mean() > 0.99 * plan.expected_impact
    harm = plan.harm_probability
    assert (shipped & (lifts < 0)).mean() < harm + 3 * (harm / len(lifts)) ** 0.5


def test_a_plan_adds_the_wait_and_saves_the_window(cli, tmp_path):
    file = tmp_path / "test.toml"
    file.write_text('[[metric]]\ncolumn = "event=pay"\nwindow = "2w"\n')
    arguments = ["--baseline", "10%", "--per-day", 2000, "--days", 28, "--sequential"]
    found = cli("plan", *arguments, "--output", file, "--json").json
    assert [found[key] for key in ("visitors", "enrolment_days", "days")] == [56_000, 28, 42]
    policy = found["sequential"]
    assert [policy[key] for key in ("min_days", "fixed_days", "max_days")] == [15, 42, 70]
    soonest, latest = policy["expected_days_range"]
    assert 15 < soonest < policy["expected_days"] < 19 < latest
    assert policy["expected_impact"] >= found["expected_impact"]
    assert policy["harm_probability"] <= found["harm_probability"]
    assert load_protocol(file).policy.window.end == 14


def test_the_command_takes_one_window(cli):
    arguments = ["power", "--baseline", "10%", "--per-day", 2000, "--days", 28, "--window", "14d"]
    assert "(28 days to join, 42 in all)" in cli(*arguments).text
    assert "--window is given more than once" in cli(*arguments, "--window", "7d").error


def test_open_windows_leave_fewer_daily_looks_to_luck():
    def by_luck(**window):
        study = bt.power(baseline=0.1, per_day=2000, days=14, lift=0, daily_looks=True, **window)
        return study.daily_looks[-1]

    waiting, at_once = by_luck(window="14d"), by_luck()
    assert (waiting.days, at_once.days) == (28, 14)
    assert waiting.mean_visitors == pytest.approx(28_000)
    assert waiting.ship_probability < at_once.ship_probability


def test_information_is_that_of_the_parts_together():
    timing = Timing(as_window("14d"), 3 - 14 / np.expm1(14 / 3))
    assert timing.days_of_data(21) == pytest.approx(1 / (EARLY / (21 - AGES)).sum())
    assert [own.days_of_data(21) for own in timing.extremes] == pytest.approx([19, 7])
    assert timing.days_of_data(42, enrolment_days=28) == pytest.approx(28)


@given(st.sampled_from(["1h", "72h", "14d", "7d..8d", "90d"]), st.floats(0, 1), st.floats(1, 99))
def test_information_lies_between_the_extremes_and_inverts(text, place, days_after):
    window = as_window(text)
    timing = Timing(window, window.start + place * (window.end - window.start))
    day = np.array([window.end + days_after])
    most, least = (own.days_of_data(day) for own in timing.extremes)
    assert least - 1e-9 <= timing.days_of_data(day) <= most + 1e-9
    assert timing.day_with(timing.days_of_data(day)) == pytest.approx(day, abs=0.05)


@pytest.mark.parametrize("task", [bt.plan, bt.power])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"window": "open"}, "cannot be planned"),
        ({"window": 14}, "with its unit"),
        ({"window": None, "delay": "3d"}, "add --window"),
        ({"delay": "3w"}, "cannot take 21 days"),
    ],
)
def test_bad_input(task, changes, message):
    with pytest.raises(bt.BettestError, match=message):
        task(**TRIAL | changes)
