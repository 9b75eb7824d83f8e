import json
import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from segmented import of_counts, of_means

import bettest as bt
from bettest.views.describe.segments import harm_beside_verdict


def differing(data, *arguments, **options):
    return [one.value for one in bt.analyze(data, *arguments, **options).segments.differing]


def off_split(data, **options):
    segments = bt.analyze(data, **options).segments.segments
    return [one.value for one in segments if one.split_mismatch]


def simulated(rng, lifts):
    rates = 0.03 * np.c_[np.ones(len(lifts)), 1 + np.array(lifts)]
    return of_counts(rng.binomial(10_000, rates), 10_000)


def test_one_true_lift_rarely_raises_an_alarm():
    rng = np.random.default_rng(0)
    assert sum(bool(differing(simulated(rng, [0.03] * 20))) for _ in range(40)) <= 2


def test_a_broken_segment_is_found_alone():
    rng = np.random.default_rng(0)
    assert sum(differing(simulated(rng, [-0.5] + [0] * 9)) == ["s0"] for _ in range(30)) >= 27


def test_the_interval_of_a_lone_outlier_reaches_that_of_its_own_data():
    for hits, end in ((2700, 0), (3600, 1)):
        first, *rest = bt.analyze(
            of_counts([[3000, hits]] + [[3000, 3150]] * 9, 30_000)
        ).segments.segments
        error = (1 / 3000 + 1 / hits - 2 / 30_000) ** 0.5
        own = hits / 3000 * np.exp(np.array([-1.96, 1.96]) * error) - 1
        assert first.differs and not any(one.differs for one in rest)
        assert (first.lift_lower, first.lift_upper)[end] == pytest.approx(own[end], abs=0.003)
        assert abs(first.lift_mean - 0.05) < abs(first.observed_lift - 0.05) - 0.01


@pytest.mark.parametrize(("hits", "under_policy"), [(2815, False), (2700, True)])
def test_the_daily_looks_of_a_policy_share_the_budget(tmp_path, hits, under_policy):
    # The first segment is 2.6 or 4.2 standard errors below its control, and the other as far above.
    data = of_counts([[3000, hits], [3000, 6000 - hits]], 30_000)
    plan = bt.plan(baseline=0.1, per_day=20_000, days=14, sequential=True)
    plan.save(tmp_path / "protocol.toml")
    assert bt.scorecard(data, ["orders"])["orders"].segments.harmed
    (line,) = bt.scorecard(data, tmp_path / "protocol.toml").metrics
    assert bool(line.analysis.segments.harmed) == under_policy


def test_pooling_beats_the_observed_lifts():
    rng, errors = np.random.default_rng(0), np.zeros(2)
    for _ in range(30):
        lifts = rng.normal(0, 0.03, 12)
        table = bt.analyze(simulated(rng, lifts)).segments.to_frame()
        errors += ((table[["lift_mean", "observed_lift"]].to_numpy().T - lifts) ** 2).sum(axis=1)
    assert errors[0] < errors[1] / 4


@pytest.mark.parametrize("prior", [None, "flat", bt.IndependentPrior(bt.Beta(15, 600))])
def test_two_segments_that_plainly_disagree_differ(prior):
    data = of_counts([[50_000, 51_500], [50_000, 48_500]], 1_000_000)
    assert differing(data, prior) == ["s0", "s1"]


def two_halves(lifts, tests):
    rng, rates = np.random.default_rng(0), 0.1 * np.c_[[1, 1], 1 + np.array(lifts)]
    return [
        bt.analyze(of_counts(rng.binomial(30_000, rates), 30_000)).segments for _ in range(tests)
    ]


@pytest.mark.slow
@pytest.mark.study
def test_two_large_segments_are_told_apart_and_covered():
    apart, alike = two_halves([0, 0.12], 1000), two_halves([0, 0], 1000)
    found = [one.comparison("country") for one in apart]
    assert found.count("differs") > 700 and "about_the_same" not in found
    assert sum(bool(one.differing) for one in alike) <= 50
    assert sum(bool(one.harmed) for one in alike) <= 50
    for place, lift in enumerate([0, 0.12]):
        own = [one.segments[place] for one in apart]
        assert sum(one.lift_lower < lift < one.lift_upper for one in own) > 920


@pytest.mark.parametrize("prior", [None, "flat", bt.CorrelatedPrior(lift=bt.Normal(0, 0.005))])
def test_no_prior_forces_two_large_segments_together(prior):
    found = bt.analyze(of_counts([[3000, 3000], [3000, 3360]], 30_000), prior)
    assert [one.code for one in found.segments.findings] == ["segment_differs"]
    for segment, lift in zip(found.segments.segments, [0, 0.12], strict=True):
        assert segment.differs
        assert segment.lift_mean == pytest.approx(lift, abs=0.012)


@pytest.mark.parametrize(
    ("conversions", "comparison", "sentence"),
    [
        ([[3000, 3000], [3000, 3030]], "cannot_tell", "The data cannot tell whether"),
        ([[90_000, 90_000], [90_000, 90_900]], "about_the_same", "The lift is about the same"),
        ([[90_000, 90_000], [90_000, 90_900], [9, 9]], "cannot_tell", 'by country in "s2". In'),
        ([[90_000, 90_000]], "cannot_tell", "differs by country."),
    ],
)
def test_about_the_same_needs_data_that_bound_the_difference(conversions, comparison, sentence):
    found = bt.analyze(of_counts(conversions, 10 * np.array(conversions)[:, :1])).segments
    assert found.comparison("country") == comparison
    assert sentence in " ".join(str(found).split("\n\n")[0].split())
    assert not found.findings


def test_a_narrow_prior_does_not_make_segments_about_the_same():
    prior = bt.CorrelatedPrior(lift=bt.Normal(0, 0.001))
    found = bt.analyze(of_counts([[300, 300]] * 30, 3000), prior).segments
    assert {one.comparison for one in found.segments} == {"cannot_tell"}


def test_the_interval_of_a_difference_is_that_of_the_delta_method():
    conversions = np.array([[30_000, 30_900], [20_000, 20_200]])
    first = bt.analyze(of_counts(conversions, 300_000)).segments.segments[0]
    ratios = conversions[:, 1] / conversions[:, 0]
    reach = 1.96 * np.sqrt(ratios**2 @ (1 / conversions - 1 / 300_000).sum(axis=1))
    ends = [first.difference_lower, first.difference_upper]
    assert ends == pytest.approx([0.02 - reach, 0.02 + reach], abs=0.05 * reach)


@pytest.mark.parametrize(("lower_is_better", "harmed"), [(False, "s2"), (True, "s0")])
def test_harm_has_a_direction(lower_is_better, harmed):
    data = of_counts([[3000, 3600], [3000, 3000], [1000, 800]], 30_000)
    found = bt.analyze(data, lower_is_better=lower_is_better)
    assert [one.value for one in found.segments.harmed] == [harmed]
    assert found.findings[0].code == "segment_harmed"
    assert f'But it harms country = "{harmed}"' in harm_beside_verdict("ship", [found.segments])
    assert harm_beside_verdict("withheld", [found.segments]) == ""


SEGMENT = st.tuples(
    st.sampled_from([0, 3, 1e3, 1e6]), st.sampled_from([0, 0.1, 1]), st.sampled_from([0, 0.1, 0.12])
)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(SEGMENT, max_size=3))
def test_what_is_said_of_a_segment_agrees_with_its_figures(rows):
    rows = np.array([(1e4, 0.1, 0.1), *rows])
    found = bt.analyze(of_counts((rows[:, :1] * rows[:, 1:]).round(), rows[:, :1])).segments
    for one in found.segments:
        assert one.difference_lower < one.difference_upper
        assert not one.harmed or one.lift_upper < 0
        if one.comparison == "about_the_same":
            assert one.difference_lower > -0.05 and one.difference_upper < 0.05
    assert "nan" not in str(found)


def test_a_prior_on_the_control_rate_does_not_bend_a_segment_with_another_rate():
    prior = bt.CorrelatedPrior(control_rate=bt.Beta(1500, 60_000))
    data = of_counts([[2400, 2400], [300, 300]], [[100_000] * 2, [1000] * 2])
    assert bt.analyze(data, prior).segments.segments[1].lift_mean == pytest.approx(0, abs=0.002)


def test_the_verdict_and_the_lift_do_not_depend_on_segments():
    data = of_counts([[1000, 1200], [1000, 1100]], [[20_000, 21_000], [21_000, 20_000]])
    found, plain = bt.analyze(data), bt.analyze(dict(data))
    assert [one.code for one in found.findings] == ["segment_split_mismatch"]
    assert (found.verdict, found.lift.mean()) == (plain.verdict, plain.lift.mean())
    assert plain.segments is None


def test_the_candidate_is_pooled_and_lower_may_be_better():
    data = of_counts([[1000, 1000, 800], [500, 500, 400]], 20_000)
    found = bt.analyze(data, lower_is_better=True).segments
    assert found.treatment == "C"
    assert found.segments[0].observed_lift == pytest.approx(-0.2)
    assert found.segments[0].lift_upper < 0 < 0.99 < found.segments[0].prob_beats_control


def test_means_of_either_sign_share_a_lift_and_faulty_segments_do_no_harm():
    data = of_means(
        [[9000, 9000], [9000, 9000], [500, 500], [1, 1], [0, 6], [400, 400]],
        [[20, 22], [-5, -4.5], [0, 0.01], [3, 900], [0, 2], [0, 0]],
        [[9, 9], [2, 2], [4, 4], [0, 0], [0, 1], [0, 0]],
    )
    found = bt.analyze(data).segments
    lifts, typical = [one.lift_median for one in found.segments], found.segments[0].typical_lift
    assert lifts == pytest.approx([0.1] * 2 + [typical] * 4, abs=0.01)
    assert not found.differing


def test_a_segment_whose_treatment_earned_nothing_differs():
    data = of_means(3000, [[5, 5.1], [4, 4], [5, 0]], [[9, 9], [9, 9], [9, 0]])
    assert differing(data) == ["s2"]


def test_a_few_values_that_happen_to_be_close_do_not_differ():
    data = of_means([[9000, 9000], [3, 3]], [[10, 10], [8, 14]], [[6, 6], [0.01, 0.01]])
    assert differing(data) == []


@pytest.mark.parametrize("sizes", [(360, 40), (40, 360)])
def test_many_small_segments_of_sparse_revenue_do_not_bias_the_lift(sizes):
    rng = np.random.default_rng(0)
    arms = [(rng.random((200, n)) < 0.05) * rng.lognormal(3, 1, (200, n)) for n in sizes]
    means, sds = np.array([[arm.mean(axis=1), arm.std(axis=1, ddof=1)] for arm in arms]).T.swapaxes(
        0, 1
    )
    prior = bt.CorrelatedPrior(lift=bt.Normal(0, 0.3))
    found = bt.analyze(of_means(sizes, means, sds), prior, split=sizes)
    assert found.segments.segments[0].typical_lift == pytest.approx(found.lift.mean(), abs=0.05)


def test_a_large_segment_keeps_its_arms_own_variances():
    data = of_means([[9e5, 1e5]], [[10, 10]], [[5, 20]])
    (found,), whole = (result := bt.analyze(data, split="90/10")).segments.segments, result.lift
    assert found.lift_upper == pytest.approx(whole.quantile(0.975), rel=0.02)


def test_the_split_is_tested_within_segments():
    visitors = [[50_000, 50_300], [30_000, 30_400], [5000, 4400], [9, 0]]
    found = bt.analyze(of_counts(np.array(visitors) // 20, visitors))
    assert [one.code for one in found.findings] == ["segment_split_mismatch"]
    assert '"s2" (5,000 to 4,400 visitors)' in found.findings[0].message


def test_with_no_planned_split_only_the_faulty_segment_is_named():
    visitors = [[9e5, 1e5], [9e5, 1e5], [9e5, 1e5], [9e5, 0.5e5]]
    assert off_split(of_counts(100, visitors), split="any") == ["s3"]


def test_tiny_segments_under_a_lopsided_split_raise_no_alarm():
    small = np.random.default_rng(0).binomial(4, 0.02, 250)
    data = of_counts(0, np.c_[4 - small, small])
    assert off_split(data, split="98/2") == []


def test_a_ramp_is_compared_within_days_in_each_segment():
    # The rate doubles as the treatment's share grows, and the tablets come late.
    days = {1: (0.1, 0.02), 2: (0.1, 0.02), 3: (0.5, 0.04), 4: (0.5, 0.04)}
    rows = [
        (f"2024-05-0{day}", device, arm, round(size * share), round(size * share * rate))
        for day, (treated, rate) in days.items()
        for device, size in (("phone", 60_000 - 7000 * (day % 2)), ("tablet", 5000 * day))
        for arm, share in (("control", 1 - treated), ("new", treated))
    ]
    names = ["date", "device", "variant", "visitors", "conversions"]
    data = bt.read_experiment(
        pl.DataFrame(rows, names, orient="row"), segments="device", cumulative=False
    )
    found = bt.analyze(data).segments
    assert [one.observed_lift for one in found.segments] == pytest.approx([0, 0], abs=0.002)
    assert not found.findings


def test_segments_are_no_surer_than_a_whole_whose_days_disagree():
    rows = [
        (day, platform, arm, 300 + day % 3, 60 + (arm == "new") * (30 if day % 2 else -12))
        for day in range(1, 15)
        for platform in "abcd"
        for arm in ("control", "new")
    ]
    names = ["day", "platform", "variant", "visitors", "conversions"]
    table = pl.DataFrame(rows, names, orient="row")
    data = bt.read_experiment(table, cumulative=False, add_over="platform", segments="platform")
    found = bt.analyze(data).to_dict()
    assert "days_disagree" in [finding["code"] for finding in found["findings"]]
    whole = found["arms"][1]["lift_upper"] - found["arms"][1]["lift_lower"]
    assert all(one["lift_upper"] - one["lift_lower"] > 0.95 * whole for one in found["segments"])


def test_the_outcome_is_no_segment():
    rows = {"variant": [0, 1] * 50, "ordered": [0, 0, 1, 1, 0] * 20}
    with pytest.raises(bt.BettestError, match="is the outcome"):
        bt.analyze(bt.read_experiment(pl.DataFrame(rows), metric="ordered", segments="ordered"))


def test_a_covariate_that_is_constant_in_a_segment_costs_it_only_the_adjustment():
    rng = np.random.default_rng(0)
    returning, treated = rng.random((2, 8000)) < 0.5
    before = returning * rng.normal(10, 5, 8000)
    table = pl.DataFrame(
        {
            "variant": np.where(treated, "new", "control"),
            "kind": np.where(returning, "returning", ""),
            "before": before,
            "spent": 10 + before + rng.normal(0, 1, 8000) - 2 * (treated & ~returning),
        }
    )
    metric = bt.Metric("spent", covariates=["before"])
    found = bt.analyze(bt.read_experiment(table, metric=metric, segments="kind")).segments
    by_label = {one.label: one for one in found.segments}
    assert by_label["(blank)"].lift_mean == pytest.approx(-0.2, abs=0.01)
    assert by_label["returning"].lift_upper - by_label["returning"].lift_lower < 0.01


def test_the_result_is_plain_and_leads_with_one_sentence():
    found = bt.analyze(of_counts([[900, 910], [900, 450], [800, 820], [0, 3]], 20_000))
    rows = json.loads(json.dumps(found.to_dict(), allow_nan=False))["segments"]
    assert [row["differs"] for row in rows] == [False, True, False, False]
    assert rows[3]["observed_lift"] is None
    assert pickle.loads(pickle.dumps(found.segments)).segments[:3] == found.segments.segments[:3]
    assert [row["harmed"] for row in rows] == [False, True, False, False]
    assert {row["column_comparison"] for row in rows} == {"differs"}
    assert str(found.segments).startswith("The lift differs by country: -49.")


@pytest.mark.parametrize("count", [3, 40])
def test_the_plot_shows_observed_and_pooled_lifts(count):
    found = bt.analyze(simulated(np.random.default_rng(0), [-0.5] + [0] * (count - 1)))
    ax = bt.plots.segments(found, ax=Figure().subplots())
    lifts = {line.get_label(): line.get_data()[count > 30] for line in ax.lines}
    assert list(lifts["pooled, and differs"]) == [found.segments.segments[0].lift_mean]
    assert list(lifts["harmed"]) == [found.segments.segments[0].lift_mean]
    assert sorted(lifts["observed"]) == sorted(one.observed_lift for one in found.segments.segments)
    with pytest.raises(bt.BettestError, match="country"):
        bt.plots.segments(found, column="city")
    with pytest.raises(bt.BettestError, match="segments="):
        bt.plots.segments(bt.analyze(dict(found.data)))
