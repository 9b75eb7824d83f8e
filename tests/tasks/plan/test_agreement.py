"""Plans against the public analysis, run on simulated data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from policies import true_lifts
from scipy import stats

import bettest as bt

WIDE = bt.Normal(0, 0.3)
VAGUE = bt.CorrelatedPrior(lift=WIDE)
OPTIMIST = bt.CorrelatedPrior(lift=bt.Normal(0.1, 0.05))
EXPECTS_LESS = bt.CorrelatedPrior(bt.Beta(150, 6000), bt.Normal(0, 0.1))  # a rate of 2.4%
INDEPENDENT = bt.IndependentPrior(bt.Beta(150, 6000))
RULES = ["interval:0.95", "prob:0.8", "mean", "loss:0.01", "rope:0.01"]
ANALYSIS = ("prior", "rule", "lower_is_better", "split")


def analyses(setting, lifts, looks):
    """For each look, what `analyze_many` says of a test at each true lift."""
    rng, weights = np.random.default_rng(0), np.array(setting.get("split", (1, 1)))
    control = np.round(np.multiply(looks, weights[0] / weights.sum())).astype(int)
    sizes = np.c_[control, looks - control]
    level = setting.get("baseline") or setting["mean"]
    levels = level + abs(level) * np.c_[0 * lifts, lifts]
    if "sd" in setting:
        units = rng.normal(levels[..., None], setting["sd"], (*levels.shape, sizes.max()))
    conversions = 0
    for size, new in zip(sizes, np.diff(sizes, axis=0, prepend=0), strict=True):
        table = {
            "experiment": np.arange(len(lifts)).repeat(2),
            "variant": ["control", "treatment"] * len(lifts),
            "visitors": np.tile(size, len(lifts)),
        }
        if "sd" in setting:
            arms = [units[:, arm, :count] for arm, count in enumerate(size)]
            table["mean"] = np.ravel([arm.mean(axis=1) for arm in arms], order="F")
            table["sd"] = np.ravel([arm.std(axis=1, ddof=1) for arm in arms], order="F")
        else:
            conversions = conversions + rng.binomial(new, levels)
            table["conversions"] = conversions.ravel()
        yield analyzed(pd.DataFrame(table), setting)


def analyzed(table, setting, **options):
    options |= {name: setting[name] for name in ANALYSIS if name in setting}
    found = bt.analyze_many(table, by="experiment", progressbar=False, **options)
    return found.sort_values("experiment", key=lambda names: names.astype(int))


def first_verdicts(setting, lifts, looks):
    verdicts = np.full(len(lifts), "", dtype=object)
    for found in analyses(setting, lifts, np.array(looks)):
        ends = (verdicts == "") & found["verdict"].isin(["ship", "keep_control"]).to_numpy()
        verdicts[ends] = found["verdict"][ends]
    return verdicts


def assert_share(chance, happened, draws=np.inf):
    """Within four standard errors, of these tests and of any that the plan drew."""
    variance = max(chance * (1 - chance), 2 / len(happened))
    assert abs(happened.mean() - chance) < 4 * (variance * (1 / len(happened) + 1 / draws)) ** 0.5


def assert_power(setting, visitors, lift, tests=2000, **how):
    study = bt.power(**setting, visitors=visitors, lift=lift, draws=tests, **how)
    (row,) = (row for row in study.curve if row.lift == lift)
    verdicts = first_verdicts(setting, np.full(tests, lift), [visitors])
    draws = np.inf if row.mcse is None else tests
    assert_share(row.ship_probability, verdicts == "ship", draws)
    assert_share(row.keep_control_probability, verdicts == "keep_control", draws)


@pytest.mark.parametrize("method", [None, "simulate"])
@pytest.mark.parametrize(
    ("setting", "visitors", "lift"),
    [
        ({"prior": EXPECTS_LESS, "baseline": 0.04}, 20_000, 0.0),
        ({"prior": EXPECTS_LESS, "baseline": 0.029, "rule": "prob:0.8"}, 20_000, 0.05),
        ({"prior": EXPECTS_LESS, "baseline": 0.018, "lower_is_better": True}, 30_000, -0.1),
        ({"prior": INDEPENDENT, "baseline": 0.032, "split": (1, 4), "rule": "mean"}, 9000, -0.1),
        ({"prior": OPTIMIST, "baseline": 0.002, "rule": "prob:0.8"}, 9000, 0.5),
        ({"prior": VAGUE, "mean": 10, "sd": 2}, 12, 0.35),
        ({"prior": VAGUE, "mean": -10, "sd": 6, "rule": "mean"}, 10, 0.2),  # often refused
        ({"prior": VAGUE, "mean": 10, "sd": 3, "split": (9, 1), "rule": "prob:0.9"}, 40, 0.2),
        ({"prior": VAGUE, "mean": 1, "sd": 9, "rule": "loss:0.05"}, 1600, 0.5),
    ],
)
def test_power_has_the_verdicts_of_the_analysis(setting, visitors, lift, method):
    assert_power(setting, visitors, lift, method=method)


@st.composite
def any_test(draw):
    setting = {
        "rule": draw(st.sampled_from(RULES)),
        "lower_is_better": draw(st.booleans()),
        "split": draw(st.sampled_from([(1, 1), (3, 1), (1, 4)])),
    }
    if draw(st.booleans()):
        priors = [EXPECTS_LESS, INDEPENDENT, OPTIMIST, bt.FlatPrior(), bt.DEFAULT_PRIOR]
        setting |= {"prior": draw(st.sampled_from(priors)), "baseline": draw(st.floats(0.01, 0.05))}
        return setting, 20 * draw(st.integers(5, 2000))
    prior = draw(st.sampled_from([VAGUE, OPTIMIST, bt.DEFAULT_PRIOR]))
    setting |= {
        "prior": prior,
        "mean": draw(st.sampled_from([-5, 5])),
        "sd": draw(st.floats(0.2, 4)),
    }
    return setting, 20 * draw(st.integers(1, 8))


@settings(max_examples=12, derandomize=True, deadline=None)
@given(any_test(), st.sampled_from([0.0, -0.15, 0.2]), st.sampled_from(["exact", "normal"]))
def test_any_setting_is_reproduced_or_refused(test, lift, method):
    try:
        assert_power(*test, lift, tests=600, method=method)
    except bt.BettestError as error:
        if "the method 'normal'" not in str(error):
            raise
        assert_power(*test, lift, tests=600)


def test_small_arms_with_a_covariate():
    tests, each, rng = 1500, 25, np.random.default_rng(0)
    treated = np.tile(np.arange(2).repeat(each), tests)
    before, noise = rng.normal(0, 2**0.5, (2, len(treated)))
    users = {
        "experiment": np.arange(tests).repeat(2 * each),
        "variant": np.array(["control", "treatment"])[treated],
        "before": before,
        "spend": 10 + treated + before + noise,
    }
    metric = bt.Metric("spend", covariates=["before"])
    found = analyzed(pd.DataFrame(users), {"prior": VAGUE}, metric=metric)
    study = bt.power(VAGUE, mean=10, sd=2, variance_reduction=0.5, visitors=2 * each, lift=0.1)
    assert_share(study.curve[1].ship_probability, found["verdict"] == "ship")


def test_a_plan_has_the_impact_of_the_analysis():
    setting, lifts = (
        {"prior": VAGUE, "mean": 10, "sd": 2},
        WIDE.quantile(np.arange(0.5, 3000) / 3000),
    )
    ships = first_verdicts(setting, lifts, [12]) == "ship"
    plan = bt.plan(**setting, visitors=12)
    assert_share(plan.ship_probability, ships)
    assert plan.expected_impact == pytest.approx((lifts * ships).mean(), rel=0.05)


@pytest.mark.parametrize(
    "setting",
    [
        {"prior": EXPECTS_LESS, "baseline": 0.015, "visitors": 20_000},
        {"prior": VAGUE, "mean": 10, "sd": 2, "visitors": 12},
    ],
)
def test_the_normal_method_is_refused_where_it_would_mislead(setting):
    for task in (bt.plan, bt.power):
        with pytest.raises(bt.BettestError, match="drop --method"):
            task(**setting, method="normal")


def test_a_search_is_not_refused_for_the_tiny_sizes_that_it_tries():
    arguments = {"mean": 10, "sd": 3, "population": 200_000, "rule": "mean"}
    normal, exact = (bt.plan(**arguments, method=method) for method in ("normal", "exact"))
    assert normal.visitors == pytest.approx(exact.visitors, rel=0.05)


@pytest.mark.parametrize(
    ("setting", "per_day", "lift"),
    [
        ({"prior": EXPECTS_LESS, "baseline": 0.031, "rule": "prob:0.9"}, 4000, 0.0),
        ({"prior": EXPECTS_LESS, "baseline": 0.024, "rule": "prob:0.8"}, 2000, 0.1),
        ({"prior": VAGUE, "mean": 10, "sd": 3}, 6, 0.2),
    ],
)
def test_daily_looks_have_the_first_verdicts_of_the_analysis(setting, per_day, lift):
    study = bt.power(**setting, per_day=per_day, days=5, lift=lift, daily_looks=True, draws=2000)
    (row,) = (row for row in study.daily_looks if (row.lift, row.looks) == (lift, "daily"))
    verdicts = first_verdicts(setting, np.full(2000, lift), per_day * np.arange(1, 6))
    assert_share(row.ship_probability, verdicts == "ship", 2000)
    assert_share(row.keep_control_probability, verdicts == "keep_control", 2000)


@pytest.mark.parametrize(
    ("setting", "per_day"),
    [
        ({"prior": EXPECTS_LESS, "baseline": 0.0275, "rule": "prob:0.8"}, 1000),
        ({"prior": EXPECTS_LESS, "baseline": 0.04}, 2000),
        ({"prior": VAGUE, "mean": 10, "sd": 2}, 2),
    ],
)
def test_a_policy_has_the_figures_of_tests_that_follow_it(setting, per_day):
    found = bt.plan(**setting, per_day=per_day, days=14, sequential=True, look_every=7).sequential
    lifts = true_lifts(found.policy, 3000)
    running = np.ones(len(lifts), dtype=bool)
    looks = analyses(setting, lifts, np.array([look.visitors for look in found.looks]))
    for look, time, table in zip(found.looks, found.run_times, looks, strict=True):
        chance = table["prob_beats_control"].to_numpy(dtype=float)
        ships = running & (chance > look.ship_above) & (table["verdict"] == "ship").to_numpy()
        stops = running & ~ships & ((chance < look.stop_below) | (look is found.looks[-1]))
        assert_share(time.ship_probability, ships)
        assert_share(time.keep_control_probability, stops)
        running &= ~(ships | stops)


@pytest.mark.parametrize(
    ("prior", "arms"),
    [
        (EXPECTS_LESS, {"control": (30, 1000), "treatment": (33, 1000)}),
        (VAGUE, {"control": bt.Measurements(6, 10, 2), "treatment": bt.Measurements(6, 11.5, 2)}),
    ],
)
def test_keep_running_has_the_verdicts_of_later_analyses(prior, arms):
    tests, rng, (control, treatment) = 3000, np.random.default_rng(0), arms.values()
    counted = not isinstance(control, bt.Measurements)
    today, added = (1000, 7000) if counted else (6, 14)
    result = bt.analyze(arms, prior, rule="prob:0.9", per_day=2 * added / 7)
    week = result.to_dict()["keep_running"]["horizons"][0]

    # Today's posterior: draws from the likelihood, weighed by the prior on the lift.
    if counted:
        p = rng.beta(150 + control[0], 6000 + today - control[0], 300_000)
        q = rng.beta(1 + treatment[0], 1 + today - treatment[0], 300_000)
    else:
        error = 2 / today**0.5 * stats.t.ppf(0.975, today - 1) / stats.norm.ppf(0.975)
        p, q = rng.normal([control.mean, treatment.mean], error, (300_000, 2)).T
    weights = prior.lift.pdf(q / p - 1) / p
    levels = np.c_[p, q][rng.choice(len(p), tests, p=weights / weights.sum())]
    table = {
        "experiment": np.arange(tests).repeat(2),
        "variant": list(arms) * tests,
        "visitors": today + added,
    }
    if counted:
        table["conversions"] = (
            rng.binomial(added, levels) + np.c_[control[0], treatment[0]]
        ).ravel()
    else:
        old = np.c_[[control.mean, treatment.mean]] + 2 * stats.zscore(np.arange(today), ddof=1)
        new = rng.normal(levels[..., None], 2, (tests, 2, added))
        units = np.concatenate([np.broadcast_to(old, (tests, 2, today)), new], axis=2)
        table |= {"mean": units.mean(axis=2).ravel(), "sd": units.std(axis=2, ddof=1).ravel()}
    verdicts = analyzed(pd.DataFrame(table), {"prior": prior, "rule": "prob:0.9"})["verdict"]
    assert_share(week["ship_probability"], verdicts == "ship")
    assert_share(week["keep_control_probability"], verdicts == "keep_control")


def test_a_policy_that_would_break_its_promise_is_refused():
    arguments = {"mean": 10, "sd": 2, "per_day": 1, "days": 6, "min_days": 4, "look_every": 2}
    with pytest.raises(bt.BettestError, match=r"times the harm.*Raise --min-days"):
        bt.plan(bt.CorrelatedPrior(lift=bt.Normal(0, 0.5)), **arguments, sequential=True)
