import datetime
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bettest as bt
from bettest.decision.scorecards import GUARDRAIL_PRIOR
from bettest.tasks.scorecard import under_policy
from bettest.values.rules import as_rule
from bettest.values.window import as_window

PLAN = {"baseline": 0.024, "per_day": 5000, "days": 28, "sequential": True}
START = datetime.date(2026, 3, 1)


@pytest.fixture(scope="module")
def policy():
    return bt.plan(**PLAN).sequential.policy


def totals(policy, control, treatment, each, *others):
    arms = {"control": (control, each), "new": (treatment, each)}
    goal = bt.analyze(arms, rule=policy.rule, lower_is_better=policy.lower_is_better)
    return under_policy([goal, *others], policy)


def other(control, treatment, each, **metric):
    metric.setdefault("role", "guardrail")
    prior = GUARDRAIL_PRIOR if metric["role"] == "guardrail" else None
    arms = {"control": (control, each), "new": (treatment, each)}
    return bt.analyze(arms, prior, metric=bt.Metric("other", **metric))


def by_day(lifts, per_day=5000, rate=0.024):
    """A test without noise, with this observed lift on each day."""
    rows = [
        (START + datetime.timedelta(day), arm, per_day // 2, round(rate * per_day / 2 * (1 + size)))
        for day, lift in enumerate(lifts)
        for arm, size in (("control", 0), ("new", lift))
    ]
    table = pd.DataFrame(rows, columns=["date", "variant", "new_users", "conversions"])
    return bt.read_experiment(table)


def daily(policy, *args):
    return under_policy([bt.analyze(by_day(*args))], policy)


def codes(card):
    return [finding.code for finding in card.sequential.findings]


def text(card):
    return " ".join(repr(card).split())


@pytest.mark.parametrize(
    ("control", "treatment", "each", "verdict", "words"),
    [
        (240, 400, 10_000, "continue", "needs 35,000 visitors"),
        (840, 1000, 35_000, "ship", 'Ship "new"'),
        (840, 900, 35_000, "continue", "and stops below"),
        (840, 840, 35_000, "keep_control", "needed to go on"),
        (3600, 3740, 150_000, "keep_control", "its planned end"),
        (3600, 3800, 150_000, "ship", 'Ship "new"'),
    ],
)
def test_verdicts(policy, control, treatment, each, verdict, words):
    card = totals(policy, control, treatment, each)
    found = json.loads(json.dumps(card.to_dict(), allow_nan=False))["sequential"]
    assert found["verdict"] == card.verdict == verdict
    assert found["prob_beats_control"] == pytest.approx(card["conversion"].prob_beats_control)
    assert (found["days_left"] > 0) == (verdict == "continue")
    assert found["drop"] == ["new"] * (verdict == "keep_control")
    assert words in text(card)
    assert not codes(card)


def test_it_does_not_go_by_the_calendar(policy):
    slow, fast = (daily(policy, [1 / 15] * days, 70_000 // days).sequential for days in (28, 7))
    assert slow.today[4:] == fast.today[4:] == (*policy.looks[7][2:], "continue")
    assert slow.days_left == pytest.approx(4 * fast.days_left, rel=0.1)
    between = totals(policy, 870, 930, 36_250).sequential.today
    assert policy.looks[7].stop_below < between.stop_below < policy.looks[8].stop_below
    assert codes(daily(policy, [0.3] * 4, 10_000)) == ["ahead_of_the_calendar"]


def test_it_goes_by_the_inverse_variance_of_the_lift(policy):
    card = totals(policy, 1750, 1800, 35_000)
    odds = 0.05 / 0.95 / (0.024 / 0.976)
    assert card.sequential.today.effective_visitors == pytest.approx(70_000 * odds, abs=1)
    assert codes(card) == ["baseline_far_off"]

    of_means = bt.plan(mean=10, sd=30, per_day=1000, days=28, sequential=True).sequential.policy
    for sd, effective in [(60, 2500), (15, 40_000), (30.5, 10_000)]:
        arms = {"a": bt.Measurements(5000, 10.0, sd), "b": bt.Measurements(5000, 10.5, sd)}
        card = under_policy([bt.analyze(arms)], of_means)
        assert card.sequential.today.effective_visitors == effective
        assert codes(card) == ["noise_far_off"] * (effective != 10_000)
    with pytest.raises(bt.BettestError, match="policy is for conversions"):
        under_policy([bt.analyze(arms)], policy)


@settings(max_examples=8)
@given(st.integers(1, 2500), st.floats(0, 1), st.floats(0, 1))
def test_no_first_day_is_the_last_look(policy, each, control, treatment):
    status = totals(policy, round(control * each), round(treatment * each), each).sequential
    assert not status.is_last_look
    assert 0 <= status.days_left <= status.most_days_left + 1e-9 < np.inf


def test_a_control_far_below_the_plan_may_be_late_outcomes(policy):
    card = totals(policy, 400, 600, 35_000)
    assert (card.verdict, codes(card)) == ("withheld", ["outcomes_may_be_late"])
    assert card.status("conversion") == "withheld"
    assert "outcomes may be late" in text(card)
    assert codes(totals(policy, 0, 5, 100)) == []


@pytest.mark.parametrize("running_totals", [True, False])
def test_late_outcomes_do_not_ship_once_the_control_nears_the_plan(policy, running_totals):
    # The control pays after 6 days. The treatment pays at once, and 5% less.
    rows = [
        (START + datetime.timedelta(day), arm, 2500, paid)
        for day in range(40)
        for arm, paid in (("control", 60 * (day >= 6 if running_totals else day < 34)), ("new", 57))
    ]
    table = pd.DataFrame(rows, columns=["date", "variant", "visitors", "conversions"])
    if running_totals:
        table[["visitors", "conversions"]] = table.groupby("variant")[
            ["visitors", "conversions"]
        ].cumsum()
    data = bt.read_experiment(table, cumulative=running_totals)
    assert data["control"].mean == pytest.approx(0.85 * policy.baseline)
    card = under_policy([bt.analyze(data)], policy)
    assert (card.verdict, codes(card)) == ("withheld", ["outcomes_may_be_late"])


def test_a_withheld_result_does_not_say_what_the_policy_would_do(policy):
    card = under_policy([bt.analyze(by_day([0.3] * 9), split="60/40")], policy)
    found = card.to_dict()["sequential"]
    assert (card.verdict, found["verdict"], found["drop"]) == ("withheld", "withheld", [])
    assert {point["verdict"] for point in found["path"]} == {"withheld"}
    assert "said to ship" not in text(card)
    assert "Ships above" not in text(card)


def test_it_never_ships_unless_the_rule_holds(policy):
    bolder = replace(policy, rule=as_rule("rope:0.1"))
    assert totals(bolder, 840, 1000, 35_000).verdict == "continue"


def test_lower_is_better():
    policy = bt.plan(**PLAN, lower_is_better=True).sequential.policy
    assert totals(policy, 840, 690, 35_000).verdict == "ship"
    assert totals(policy, 840, 1000, 35_000).verdict == "keep_control"


def test_an_earlier_crossing_is_reported(policy):
    recovered = daily(policy, [-0.05] * 8 + [0.25] * 6)
    assert (recovered.verdict, codes(recovered)) == ("continue", ["crossed_earlier"])
    assert "on 2026-03-07" in text(recovered)
    assert "said to keep the control" in text(recovered)
    assert "still does" in text(daily(policy, [0.3] * 9))
    assert not codes(daily(policy, [0.3] * 7))


def test_earlier_days_are_judged_only_on_data_as_they_stood(policy):
    of_users = replace(by_day([-0.05] * 8 + [0.25] * 6), has_history=False)
    card = under_policy([bt.analyze(of_users)], policy)
    assert (card.verdict, codes(card), len(card.sequential.path)) == ("continue", [], 1)


def test_a_weekly_policy_waits_for_its_next_look():
    weekly = bt.plan(**PLAN, look_every=7).sequential.policy
    lifts = [0.1] * 7 + [0.6] * 8
    verdicts = [point.verdict for point in daily(weekly, lifts).sequential.path]
    assert verdicts == ["continue"] * 13 + ["ship"] * 2
    assert "only on a day planned" in text(daily(weekly, lifts[:12]))
    for days, verdict in [(13, "continue"), (14, "ship")]:
        of_users = replace(by_day(lifts[:days]), has_history=False)
        assert under_policy([bt.analyze(of_users)], weekly).verdict == verdict


def test_the_days_left_are_those_of_tests_that_stand_there():
    prior = bt.CorrelatedPrior(lift=bt.Normal(0, 0.05))
    policy = bt.plan(
        prior, mean=100, sd=250, per_day=1000, days=28, sequential=True
    ).sequential.policy
    arms = {"a": bt.Measurements(5000, 100.0, 250.0), "b": bt.Measurements(5000, 108.0, 250.0)}
    status, rng = (
        under_policy([bt.analyze(arms, prior)], policy).sequential,
        np.random.default_rng(0),
    )

    # Gaussian throughout: the estimate of the lift, its posterior and the thresholds.
    precision = 0.05**-2 + 100**2 / (2 * 250**2 / 5000)
    lifts = rng.normal(0.08 * (1 - 0.05**-2 / precision), precision**-0.5, 20_000)
    total, left = np.full(len(lifts), 0.08 * 10), np.zeros(len(lifts))
    for look in policy.looks[4:]:
        total += rng.normal(lifts, 5 / 1000**0.5)
        chance = stats.norm.cdf(total * 40 / (0.05**-2 + 40 * look.day) ** 0.5)
        left[(left == 0) & ((chance > look.ship_above) | (chance < look.stop_below))] = (
            look.day - 10
        )
    assert status.days_left == pytest.approx(left.mean(), rel=0.05)
    assert status.days_left_upper == pytest.approx(np.quantile(left, 0.9), abs=2)
    assert status.most_days_left == 46


def test_before_any_data_the_days_left_are_the_planned_ones():
    found = bt.plan(**PLAN).sequential
    left = totals(found.policy, 0, 0, 1).sequential.days_left
    assert left == pytest.approx(found.expected_days, rel=0.05)


def test_it_says_how_long_a_guardrail_will_take(policy):
    cards = [
        totals(policy, 840, 1100, 35_000, other(3500, 3500, 35_000, margin=margin))
        for margin in (0.05, 0.02)
    ]
    assert [(card.verdict, card.waiting_for) for card in cards] == [("continue", ("other",))] * 2
    near, far = (card.sequential for card in cards)
    assert 1 < near.days_left < far.days_left < far.most_days_left == 42
    assert "waiting to rule out a fall of over 5% in other. About" in text(cards[0])


@pytest.mark.parametrize(
    ("treatment", "metric"), [(15_000, {"margin": 0.01}), (14_640, {}), (15_000, {"role": "goal"})]
)
def test_a_test_that_is_still_waiting_ends_at_its_last_look(policy, treatment, metric):
    card = totals(policy, 3600, 4400, 150_000, other(15_000, treatment, 150_000, **metric))
    assert (card.verdict, card.status("other")) == ("keep_control", "undecided")
    assert "reached its planned end" in text(card)


def test_a_second_goal_that_has_lost_ends_the_test(policy):
    card = totals(policy, 840, 1100, 35_000, other(3500, 3200, 35_000, role="goal"))
    assert (card.verdict, card.status("other")) == ("keep_control", "loses")
    assert "lowers other" in text(card)


def test_a_doubtful_guardrail_delays_and_only_a_clear_one_stops(policy):
    doubtful, clear = (
        totals(policy, 840, 1100, 35_000, other(3500, count, 35_000)) for count in (3320, 3200)
    )
    assert (doubtful.verdict, doubtful.status("other")) == ("continue", "undecided")
    assert "with 56 daily looks luck does that too often" in text(doubtful)
    assert (clear.verdict, clear.status("other")) == ("keep_control", "breached")


@pytest.mark.parametrize(
    ("count", "verdict", "status"),
    [
        (3200, "ship", "holds"),
        (3020, "continue", "undecided"),
        (2700, "keep_control", "undecided"),
        (2400, "keep_control", "breached"),
    ],
)
def test_a_policy_can_follow_a_guardrail_alone(policy, count, verdict, status):
    planned = replace(policy, baseline=0.1, margin=0.05, prior=GUARDRAIL_PRIOR)
    card = under_policy([other(3000, count, 30_000, margin=0.05)], planned)
    assert (card.verdict, card.status("other"), card.followed) == (verdict, status, "other")
    with pytest.raises(bt.BettestError, match=r"planned with margin = 0\.05"):
        under_policy([other(3000, count, 30_000, margin=0.1)], planned)


def test_it_waits_for_a_window_and_says_how_long(policy):
    planned, metric = replace(policy, baseline=0.5), bt.Metric("event=pay", window="14d")
    joined = pd.Timestamp(START) + pd.to_timedelta(np.arange(20_000) / 1000, "D")
    users = pd.DataFrame(
        {"user_id": range(20_000), "variant": ["a", "b"] * 10_000, "assigned_at": joined}
    )
    # A tenth pay: at once in the treatment, and after 12 days in the control.
    payers = users[users.user_id % 20 < 2]
    paid = payers.assigned_at + pd.to_timedelta(np.where(payers.variant == "a", 12, 0.5), "D")
    events = pd.DataFrame({"user_id": payers.user_id, "timestamp": paid, "event": "pay"})

    def on(day):
        data = bt.read_experiment(events, assignments=users, metric=metric, as_of=f"2026-03-{day}")
        harmed = replace(
            data,
            archive=replace(
                data.archive,
                metric=replace(metric, name="cost", role="guardrail", lower_is_better=True),
            ),
        )
        return under_policy([bt.analyze(data), bt.analyze(harmed, GUARDRAIL_PRIOR)], planned)

    early, later = on(10), on(20)
    assert (early.verdict, early.status("cost")) == ("continue", "undecided")
    assert "a verdict can first come in 5 days" in text(early)
    assert early.sequential.days_left >= 5
    # The window allows for late outcomes, so a control far below the plan's only slows the test.
    assert (later.verdict, codes(later)) == ("continue", ["baseline_far_off"])


def test_a_window_must_end_and_be_the_planned_one(policy):
    arms = {"control": (840, 35_000), "new": (900, 35_000)}
    with pytest.raises(bt.BettestError, match="window is open"):
        under_policy([bt.analyze(arms, metric=bt.Metric("paid", window="open"))], policy)
    planned = replace(policy, window=as_window("14d"))
    for window in ("7d", None):
        with pytest.raises(bt.BettestError, match="planned with window = 14d"):
            under_policy([bt.analyze(arms, metric=bt.Metric("paid", window=window))], planned)


def test_the_path_is_drawn_in_the_corridor(policy):
    ax = bt.plots.corridor(daily(policy, [0.1] * 10))
    (path,) = (line for line in ax.lines if line.get_label() == "This test")
    assert path.get_xdata() == pytest.approx(np.arange(1, 11) / 7)
    with pytest.raises(bt.BettestError, match="no stopping policy"):
        bt.plots.corridor(bt.plan(baseline=0.1, visitors=1000))
