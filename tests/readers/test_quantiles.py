"""Quantile metrics: against NumPy, a bootstrap of users, and simulated tests."""

import numpy as np
import pandas as pd
import pytest
from frames import arrow
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bettest import BettestError, Metric, analyze, read_experiment, scorecard
from bettest.evidence.likelihood import likelihood_of
from bettest.evidence.pairs import MeanPairs, lift_with_error
from bettest.evidence.quantiles import Curve
from bettest.readers.archive import read_archive
from bettest.readers.experiment import read_experiments

START = pd.Timestamp("2026-03-02")


def requests(rng, users=600, slower=1.0):
    """About ten rows a user, whose log has an sd of 0.4 between users and 0.3 within."""
    user = np.arange(users).repeat(1 + rng.poisson(9, users))
    log = 5.3 + rng.normal(0, 0.4, users)[user] + rng.normal(0, 0.3, len(user))
    arm = np.where(user % 2, "new", "control")
    latency = np.exp(log) * slower ** (user % 2)
    return pd.DataFrame({"user_id": user, "variant": arm, "latency": latency})


ROWS = requests(np.random.default_rng(0))
P95 = Metric("latency", per="row", quantile=0.95)


def levels(archive):
    return likelihood_of(archive).estimates.mean


def test_quantiles_over_rows_and_users_with_windows_and_segments(sql_engine):
    rng = np.random.default_rng(1)
    users = ROWS.drop_duplicates("user_id")[["user_id", "variant"]].assign(
        assigned_at=lambda x: (START + pd.to_timedelta(x.user_id * 20, "min")).dt.as_unit("us"),
        platform=lambda x: np.array(["web", "iOS", "iOS", "ios", None])[x.user_id % 5],
    )
    rows = ROWS.drop(columns="variant").merge(users)
    age = pd.to_timedelta(rng.integers(-600, 3 * 1440, len(rows)), "min")
    rows["timestamp"] = (rows.assigned_at + age).dt.as_unit("us")
    rows["latency"] = (rows.latency * (1 + (rows.platform == "web"))).round(6)
    over_rows, over_users = read_experiments(
        sql_engine(arrow(rows[["user_id", "timestamp", "latency"]])),
        [
            Metric("latency", per="row", quantile=0.9),
            Metric("latency", aggregate="mean", quantile=0.5),
        ],
        assignments=sql_engine(arrow(users)),
        segments="platform",
        window="2d",
        as_of="2026-03-10",
    )
    is_closed = rows.assigned_at <= "2026-03-09"
    counted = rows[is_closed & (age >= pd.Timedelta(0)) & (age < pd.Timedelta(days=2))]
    by_arm = counted.groupby("variant").latency.quantile(0.9)
    np.testing.assert_allclose([arm.mean for arm in over_rows.values()], by_arm)
    means = counted.groupby(["variant", "user_id"]).latency.mean()
    np.testing.assert_allclose(
        [arm.mean for arm in over_users.values()], means.groupby("variant").median()
    )
    by_segment = counted.groupby([counted.platform.str.lower(), "variant"], dropna=False).latency
    np.testing.assert_allclose(levels(over_rows.breakdowns[0].archive), by_segment.quantile(0.9))


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.floats(0.02, 0.98), st.integers(0, 100))
def test_with_no_ties_it_is_numpys_quantile(level, seed):
    rows = requests(np.random.default_rng(seed), 300)
    data = read_experiment(rows, metric=Metric("latency", per="row", quantile=level))
    expected = rows.groupby("variant").latency.quantile(level)
    np.testing.assert_allclose([arm.mean for arm in data.values()], expected)


def test_the_noise_is_that_of_users():
    rng = np.random.default_rng(2)
    rows = requests(rng, 4000)
    data = read_experiment(rows, metric=Metric("latency", per="row", quantile=0.75))
    control = rows[rows.variant == "control"]
    weights = rng.poisson(1, (400, 4000))[:, control.user_id]
    draws = [np.quantile(control.latency.to_numpy().repeat(one), 0.75) for one in weights]
    assert data.likelihood.pairs.control_variance[0] ** 0.5 == pytest.approx(
        np.std(draws), rel=0.15
    )


def test_a_slower_tail_breaches_a_guardrail_that_the_mean_holds():
    rows = requests(np.random.default_rng(3), 8000)
    is_new, is_slow = rows.variant == "new", rows.latency > rows.latency.quantile(0.9)
    rows["latency"] *= np.where(is_new, np.where(is_slow, 1.16, 0.93), 1)
    metrics = [Metric("latency", per="row", lower_is_better=True)]
    metrics += [Metric("latency", per="row", quantile=0.95, lower_is_better=True, role="guardrail")]
    card = scorecard(rows, metrics)
    assert (card.verdict, card.status("95th percentile of latency")) == ("keep_control", "breached")
    assert card["latency per row"].observed_lift < 0


def test_a_ramp_does_not_pass_for_a_slower_arm():
    rng = np.random.default_rng(4)
    rows = requests(rng, 12_000)
    day = rows.user_id // 1200
    is_new = rng.random(12_000)[rows.user_id] < np.where(day < 5, 0.1, 0.5)
    rows["variant"], rows["date"] = (
        np.where(is_new, "new", "control"),
        START + day * pd.Timedelta(days=1),
    )
    rows["latency"] *= np.where(day < 5, 1, 1.3)
    data = read_experiment(rows, metric=Metric("latency", per="row", quantile=0.5))
    lift, error = lift_with_error(data.likelihood.pairs)
    assert abs(lift[0]) < 2.5 * error[0] < data["new"].mean / data["control"].mean - 1


@pytest.mark.parametrize(
    ("rows", "level", "message"),
    [
        (ROWS, 0.999, "Too few rows of the arm 'control' lie beyond its 99.9th percentile"),
        (ROWS.assign(latency=ROWS.latency.clip(upper=300)), 0.95, "too many ties"),
        (ROWS.assign(latency=ROWS.latency.where(ROWS.index % 5 == 0, 0)), 0.5, "too many ties"),
    ],
)
def test_what_cannot_be_judged_is_said(rows, level, message):
    metric = Metric("latency", per="row", quantile=level)
    with pytest.raises(BettestError, match=message):
        analyze(read_experiment(rows, metric=metric))
    guardrail = Metric("latency", per="row", quantile=level, role="guardrail", margin=0.5)
    card = scorecard(rows, [guardrail])
    assert card.verdict == "undecided"
    assert message in " ".join(repr(card).split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantile": 95}, "Did you mean 0.95"),
        ({"quantile": 0.5, "cap": 0.99}, "takes no cap"),
        ({"quantile": 0.5, "covariates": ["x"]}, "takes no covariates"),
        ({"quantile": 0.5, "per": "orders"}, "over users, or over rows"),
    ],
)
def test_bad_quantiles_are_refused(options, message):
    with pytest.raises(BettestError, match=message):
        Metric("latency", **options)


def estimate(rows, level):
    """An arm's quantile and its variance, with no engine, so that many tests are quick."""
    values, counts = np.unique(rows.latency, return_counts=True)
    curve = Curve(values, counts.cumsum() - (counts - 1) / 2, counts, len(rows))
    (low, high, between), (offset, slope) = curve.around(level), curve.linear_form(level)
    x, user = rows.latency.to_numpy(), rows.user_id.to_numpy() // 2
    below = (1 - between) * np.heaviside(low - x, 0.5) + between * np.heaviside(high - x, 0.5)
    totals, sizes = np.bincount(user, offset + slope * below), np.bincount(user)
    quantile = totals.sum() / len(x)
    return quantile, np.var(totals - quantile * sizes, ddof=1) / len(sizes) / sizes.mean() ** 2


def pair_of(rows, level):
    arms = (rows[rows.user_id % 2 == arm] for arm in (0, 1))
    return MeanPairs(*(figure for own in arms for figure in estimate(own, level)))


@pytest.mark.parametrize("step", [1e-9, 10, 50])
def test_the_engine_finds_what_the_whole_sample_gives(step):
    rows = ROWS.assign(latency=(ROWS.latency / step).round() * step)
    found = read_experiment(rows, metric=P95).likelihood.pairs
    np.testing.assert_allclose(np.ravel(found), pair_of(rows, 0.95))


def test_an_archive_has_quantiles_for_each_experiment():
    rows = ROWS.assign(test=ROWS.user_id // 300)
    metric = Metric("latency", per="row", quantile=0.5)
    found = levels(read_archive(rows, metric=metric, by="test").archive)
    np.testing.assert_allclose(found, rows.groupby(["test", "variant"]).latency.median())


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize(("slower", "step"), [(1.1, None), (1.0, 10)], ids=["lift", "rounded"])
def test_intervals_cover(slower, step):
    rng, pairs = np.random.default_rng(5), {0.5: [], 0.95: [], 0.99: []}
    for _ in range(2000):
        rows = requests(rng, 2000, slower).drop(columns="variant")
        rows["latency"] = (rows.latency / step).round() * step if step else rows.latency
        for level, found in pairs.items():
            found.append(pair_of(rows, level))
    for level, found in pairs.items():
        lift, error = lift_with_error(MeanPairs(*np.transpose(found)))
        covered = np.mean(np.abs(lift - (slower - 1)) < stats.norm.ppf(0.975) * error)
        print(f"{level}, {slower}, {step}: {covered:.3f}")
        assert (0.94 if step else 0.93) <= covered <= 0.97
