import datetime

import numpy as np
import pandas as pd
import pytest

import bettest as bt
from bettest.decision.scorecards import GUARDRAIL_PRIOR
from bettest.tasks.scorecard import under_policy
from bettest.values.policy import Look, StoppingPolicy
from bettest.values.priors import DEFAULT_PRIOR
from bettest.values.rules import DEFAULT_RULE

ARMS = ["control", "A", "B", "C"]
LOOKS = (
    *(Look(day, 12_000 * day, 0.9999, 0.5) for day in range(7, 20)),
    Look(20, 240_000, 0.99, 0.99),
)
POLICY = StoppingPolicy(LOOKS, 0.1, None, 12_000, DEFAULT_PRIOR, DEFAULT_RULE, False, (0.25,) * 4)


def by_day(days, lifts, last_days=()):
    """Totals without noise. An arm's traffic goes to the others after its last day."""
    rows, last_days = [], dict(last_days)
    for day in range(1, days + 1):
        running = np.array([day <= last_days.get(arm, days) for arm in ARMS])
        for arm, users, lift in zip(
            ARMS, running * 12_000 // running.sum(), (0, *lifts), strict=True
        ):
            rows.append((datetime.date(2026, 3, day), arm, users, round(users * 0.1 * (1 + lift))))
    return pd.DataFrame(rows, columns=["date", "variant", "new_users", "conversions"])


def undated(table):
    totals = table.groupby("variant", sort=False)[["conversions", "new_users"]].sum()
    return {arm: tuple(row) for arm, row in totals.iterrows()}


def follow(data, *others):
    if isinstance(data, pd.DataFrame):
        data = bt.read_experiment(data)
    return under_policy([bt.analyze(data), *others], POLICY)


def test_it_names_the_arms_to_drop_and_ships_the_best():
    assert follow(undated(by_day(6, (-0.1, 0.05, 0.06)))).sequential.drop == ()
    card = follow(undated(by_day(7, (-0.1, 0.05, 0.06))))
    assert (card.verdict, card.to_dict()["sequential"]["drop"]) == ("continue", ["A"])
    assert repr(card).startswith('Drop "A", and continue')
    card = follow(undated(by_day(7, (-0.1, 0.2, 0.15))))
    assert (card.verdict, card.candidate, card.sequential.drop) == ("ship", "B", ("A", "C"))
    assert follow(undated(by_day(7, (-0.1, -0.02, -0.05)))).verdict == "keep_control"


@pytest.mark.parametrize(
    "layout",
    [
        lambda table: table,
        lambda table: table[table.new_users > 0],
        undated,
        lambda table: undated(table[table.variant != "A"]),
    ],
    ids=["zeros", "missing rows", "undated", "left out"],
)
def test_later_days_allow_for_a_drop_that_was_advised(layout):
    card = follow(layout(by_day(10, (-0.1, 0.05, 0.06), {"A": 7})))
    assert (card.verdict, card.sequential.drop, card.candidate) == ("continue", (), "C")
    # Each running arm has 3,000 a day for a week, and then 4,000.
    assert card.sequential.today.effective_visitors == pytest.approx(4 * 33_000, rel=0.001)
    assert {finding.code for finding in card.findings} <= {"stopped_undated"}


@pytest.mark.parametrize("layout", [lambda table: table, undated], ids=["dated", "undated"])
@pytest.mark.parametrize("last_days", [{"A": 3}, {"C": 8}], ids=["too early", "the leader"])
def test_a_stop_that_was_not_advised_is_a_mismatch(layout, last_days):
    card = follow(layout(by_day(12, (-0.1, 0.05, 0.1), last_days)))
    assert card.verdict == "withheld"
    assert "sample_ratio_mismatch" in [finding.code for finding in card.findings]


def test_undated_totals_allow_for_a_first_look_that_luck_brought_forward():
    card = follow(undated(by_day(10, (-0.1, 0.05, 0.06), {"A": 6})))
    assert (card.verdict, card.sequential.stopped) == ("continue", ("A",))


def test_an_arm_that_loses_users_every_day_is_a_mismatch():
    table = by_day(10, (-0.1, 0.05, 0.06))
    table.loc[table.variant == "A", "new_users"] -= 300
    assert follow(table).verdict == "withheld"


def test_an_arm_that_breaches_a_guardrail_is_dropped_and_cannot_lead():
    def guarded(table):
        users = table.groupby("variant").new_users.sum()
        arms = {
            arm: (round(users[arm] * (0.24 if arm == "C" else 0.3)), users[arm]) for arm in ARMS
        }
        guardrail = bt.analyze(arms, GUARDRAIL_PRIOR, metric=bt.Metric("kept", role="guardrail"))
        return follow(table, guardrail)

    lifts = (0.02, 0.15, 0.3)
    assert guarded(by_day(2, lifts)).sequential.drop == ("C",)
    card = guarded(by_day(7, lifts, {"C": 2}))
    assert (card.verdict, card.candidate, card.sequential.stopped) == ("ship", "B", ("C",))


def test_more_arms_than_were_planned_are_refused(tmp_path):
    bt.plan(baseline=0.1, per_day=2000, days=14, sequential=True).save(tmp_path / "two.toml")
    with pytest.raises(bt.BettestError, match="is for 2 arms, and these data have 4"):
        bt.scorecard(undated(by_day(2, (0, 0, 0))), tmp_path / "two.toml")
