"""Policies for several treatments, against Binomial tests that follow their advice."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bettest as bt
from bettest.decision.case import Case
from bettest.decision.criterion import Criterion
from bettest.evidence.pairs import CountPairs, rows_of
from bettest.lookahead.dropping import advise
from bettest.values.policy import Look, StoppingPolicy
from bettest.values.priors import as_prior
from bettest.values.rules import DEFAULT_RULE

LOOKS = (Look(7, 40_000, 0.9999, 0.3), Look(14, 80_000, 0.999, 0.7), Look(21, 120_000, 0.99, 0.99))
POLICY = StoppingPolicy(
    LOOKS, 0.1, None, 40_000 / 7, as_prior(None), DEFAULT_RULE, False, (0.25,) * 4
)


def as_pairs(hits, users):
    return CountPairs(*np.broadcast_arrays(hits[:, :1], users[:, :1], hits[:, 1:], users[:, 1:]))


def advice_on(hits, visitors=40_000, running=(True,) * 3, policy=POLICY):
    pairs = as_pairs(np.array([hits], dtype=float), np.full((1, 4), visitors / 4))
    return advise(policy, pairs, np.array([visitors]), np.array([running]))


def by_the_rule(policy, pairs):
    """Which treatments win in an analysis, and the best of them."""
    criterion = Criterion(policy.prior, policy.rule, policy.lower_is_better, "normal")
    starts = range(0, len(pairs[0]), 2000)
    results = [Case(criterion, rows_of(pairs, slice(at, at + 2000))).result for at in starts]
    return np.vstack([one.wins for one in results]), np.hstack([one.candidate for one in results])


def related_lifts(policy, tests, rng):
    lift, treatments = policy.prior.lift, policy.arms - 1
    scores = (rng.normal(size=(tests, 1)) + rng.normal(size=(tests, treatments))) / 2**0.5
    lifts = lift.sigma * scores * np.sqrt(lift.nu / rng.chisquare(lift.nu, (tests, 1)))
    lifts = lifts[((lifts > -1) & (lifts < 1 / policy.baseline - 1)).all(axis=1)]
    return lifts[np.abs(lifts).max(axis=1).argsort()]


def follow_daily(policy, lifts, rng):
    """Each test's shipped lift, NaN if there is none, and its days."""
    rates = policy.baseline * (1 + np.pad(lifts, [(0, 0), (1, 0)]))
    hits, users = np.zeros((2, *rates.shape))
    served, live = np.ones(rates.shape, dtype=bool), np.arange(len(lifts))
    shipped, days = np.full(len(lifts), np.nan), np.zeros(len(lifts))
    while len(live):
        days[live] += 1
        new = (served[live] * policy.per_day / served[live].sum(axis=1, keepdims=True)).round()
        hits[live] += rng.binomial(new.astype(int), rates[live])
        users[live] += new
        pairs = as_pairs(hits[live], users[live])
        advice = advise(policy, pairs, users[live, 0] * policy.arms, served[live, 1:])
        if len(ready := advice.ships.nonzero()[0]):
            wins = by_the_rule(policy, rows_of(pairs, ready))[0]
            ships = ready[wins[np.arange(len(ready)), advice.leader[ready]]]
            shipped[live[ships]] = lifts[live[ships], advice.leader[ships]]
        served[live, 1:] &= ~advice.drop
        live = live[served[live, 1:].any(axis=1) & ~advice.is_last & np.isnan(shipped[live])]
    return shipped, days


def test_an_arm_is_dropped_for_losing_to_the_control_or_trailing_the_leader():
    assert advice_on([1000, 950, 1010, 1030]).drop.tolist() == [[True, False, False]]
    assert advice_on([1000, 1030, 1100, 1120]).drop.tolist() == [[True, False, False]]
    assert not advice_on([1000, 500, 1000, 1500], visitors=39_000).drop.any()


def test_the_leader_ships_once_it_is_clear_of_the_rest_or_at_the_last_look():
    close, clear = advice_on([1000, 1000, 1300, 1310]), advice_on([1000, 1000, 1200, 1310])
    assert (close.leader[0], close.ships[0], clear.ships[0]) == (2, False, True)
    assert advice_on([1000, 1000, 1300, 1310], running=(True, False, True)).ships[0]
    last = advice_on([3000, 3000, 3300, 3301], visitors=120_000)
    assert (last.ships[0], last.drop.tolist()) == (True, [[True, True, False]])


@given(
    st.lists(st.integers(0, 10_000), min_size=4, max_size=4, unique=True),
    st.sampled_from([40_000, 60_000, 200_000]),
    st.lists(st.booleans(), min_size=3, max_size=3).filter(any),
)
def test_advice_is_consistent_and_mirrors_with_the_direction(hits, visitors, running):
    advice = advice_on(hits, visitors, running)
    assert running[advice.leader[0]]
    assert not (advice.drop[0] & ~np.array(running)).any()
    assert not (advice.ships[0] and advice.drop[0, advice.leader[0]])
    misses = [visitors / 4 - count for count in hits]
    mirrored = advice_on(misses, visitors, running, replace(POLICY, lower_is_better=True))
    assert (mirrored.drop == advice.drop).all()
    assert (mirrored.leader, mirrored.ships) == (advice.leader, advice.ships)


def test_the_command_plans_a_policy_that_an_analysis_follows(cli, tmp_path):
    file = tmp_path / "test.toml"
    arguments = ["--baseline", "10%", "--per-day", 2000, "--days", 14, "--look-every", 7]
    found = cli("plan", *arguments, "--arms", 4, "--sequential", "--output", file, "--json").json
    policy = found["sequential"]
    assert policy["expected_days"] < 10
    assert policy["expected_impact"] >= found["expected_impact"]
    assert policy["harm_probability"] <= found["harm_probability"]
    ends = [
        time["ship_probability"] + time["keep_control_probability"] for time in policy["run_times"]
    ]
    assert np.dot(ends, [7, 14, 21, 28]) == pytest.approx(policy["expected_days"])
    arms = {"control": (350, 3500), "b": (300, 3500), "c": (425, 3500), "d": (430, 3500)}
    assert bt.scorecard(arms, file).to_dict()["sequential"]["drop"] == ["b"]


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize(
    ("baseline", "per_day", "days", "arms", "most_days"),
    [(0.024, 10_000, 42, 4, 17.5), (0.3, 6000, 21, 6, 11)],
)
def test_it_keeps_its_promises_on_binomial_data(baseline, per_day, days, arms, most_days):
    plan = bt.plan(baseline=baseline, per_day=per_day, days=days, arms=arms, sequential=True)
    json.dumps(plan.to_dict(), allow_nan=False)
    policy, rng = plan.sequential.policy, np.random.default_rng(1)
    lifts = related_lifts(policy, 200_000, rng)
    users = np.full((len(lifts), arms), plan.visitors // arms)
    hits = rng.binomial(users, baseline * (1 + np.pad(lifts, [(0, 0), (1, 0)])))
    wins, best = by_the_rule(policy, as_pairs(1.0 * hits, 1.0 * users))
    fixed = lifts[np.arange(len(lifts)), best] * wins.any(axis=1)

    shipped, taken = follow_daily(policy, lifts, rng)
    assert taken.mean() < most_days
    assert taken.mean() == pytest.approx(plan.sequential.expected_days, rel=0.02)
    assert np.nan_to_num(shipped).mean() > 0.997 * fixed.mean()
    assert np.nan_to_num(shipped).mean() == pytest.approx(plan.sequential.expected_impact, rel=0.03)
    assert (shipped < 0).sum() < (fixed < 0).sum() + 3 * (2 * (fixed < 0).sum()) ** 0.5


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize("arms", [3, 5, 14])
@pytest.mark.parametrize("per_arm", [5000, 5_000_000])
def test_identical_arms_keep_to_the_budget(arms, per_arm):
    plan = bt.plan(baseline=0.1, per_day=arms * per_arm, days=28, arms=arms, sequential=True)
    rng = np.random.default_rng(1)
    shipped, _ = follow_daily(plan.sequential.policy, np.zeros((30_000, arms - 1)), rng)
    assert (shipped == 0).mean() < 0.05
    assert (shipped == 0).mean() == pytest.approx(plan.sequential.null_ship_probability, abs=0.012)
