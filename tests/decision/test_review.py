"""The findings that change a verdict, and that every task reaches the same one."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated import daily_archive, experiment, two_arm_archive

import bettest as bt
from bettest.decision.archives import decide_archive
from bettest.decision.criterion import Criterion
from bettest.decision.findings import FINDINGS
from bettest.decision.verdicts import KEEP_CONTROL, SHIP, WITHHELD
from bettest.evidence.archive import Parts
from bettest.evidence.likelihood import likelihood_of
from bettest.evidence.pairs import CountPairs
from bettest.values.rules import as_rule

OPTIMIST = bt.CorrelatedPrior(bt.Beta(30, 970), bt.StudentT(3, 0.06, 0.013))
PESSIMIST = bt.CorrelatedPrior(lift=bt.Normal(-0.06, 0.02))
SAME = {"control": (630, 21_000), "new": (630, 21_000)}


def codes(result):
    return [finding.code for finding in result.findings]


def text(result):
    return " ".join(repr(result).split())


@pytest.mark.parametrize("rule", ["interval:0.95", "prob:0.9", "rope:0.01"])
@pytest.mark.parametrize("prior", [OPTIMIST, PESSIMIST])
def test_a_verdict_that_the_prior_gives_alone_is_withheld(prior, rule):
    result = bt.analyze(SAME, prior, rule=rule)
    assert (result.verdict, codes(result)) == ("withheld", ["prior_decides"])
    counts = CountPairs(*np.array([[630.0], [21_000], [630], [21_000]]))
    assert not np.any(Criterion(prior, as_rule(rule), False).verdicts(counts))


def test_under_a_rule_that_claims_no_evidence_it_stands_with_the_finding():
    result = bt.analyze({**SAME, "new": (620, 21_000)}, OPTIMIST, rule="mean")
    assert (result.verdict, codes(result)) == ("ship", ["prior_decides"])
    assert "shrunk" not in text(result.in_full())


@pytest.mark.parametrize("prior", ["flat", bt.IndependentPrior(bt.Beta(2, 40))])
def test_independent_rates_lean_to_a_gain_under_the_rule_mean(prior):
    arms = {"control": (5, 100), "new": (5, 101)}
    assert codes(bt.analyze(arms, prior, rule="mean")) == ["prior_decides"]
    assert codes(bt.analyze(arms, prior)) == []


def test_an_optimist_may_ship_what_the_data_bear_out():
    result = bt.analyze({**SAME, "new": (790, 21_000)}, OPTIMIST)
    assert result.verdict == "ship"
    assert "prior_decides" not in codes(result)


@pytest.mark.parametrize("split", [None, "any"])
@pytest.mark.parametrize(
    "arms",
    [
        [(500, 5000), (600, 5000), (0, 0)],
        [(0, 0), (600, 5000)],
        [bt.Measurements(900, 5, 2), bt.Measurements(900, 6, 2), bt.Measurements(0, 0, 0)],
        [bt.Measurements(0, 0, 0), bt.Measurements(900, 6, 2)],
    ],
)
def test_an_empty_arm_withholds_the_verdict(arms, split):
    result = bt.analyze(dict(enumerate(arms)), split=split)
    assert (result.verdict, codes(result)) == ("withheld", ["sample_ratio_mismatch"])
    assert "got no visitors" in text(result.in_full())
    last = result.to_dict()["arms"][-1]
    assert (last["lift_mean"], last["prob_best"]) == (None, None)
    assert "has no visitors" in last["problem"]


def test_a_ramp_over_a_drifting_baseline_does_not_ship_a_null_effect():
    visitors = np.array([[9000] * 7 + [5000] * 7, [1000] * 7 + [5000] * 7])
    data = experiment(daily_archive([visitors * np.repeat([0.04, 0.06], 7)], [visitors]))
    result = bt.analyze(data, split="any")
    assert data["1"].mean / data["control"].mean > 1.15
    assert (result.verdict, codes(result)) == ("undecided", ["split_changed"])
    assert result.observed_lift == pytest.approx(0, abs=1e-9)
    assert result.course.days[-1].figures["lift_mean"] == pytest.approx(result.lift.mean())
    assert "changed on day 7" in text(result)


@pytest.mark.parametrize(("lift", "verdict"), [(1.0, "withheld"), (1.3, "ship")])
def test_totals_added_over_labels_with_other_splits_cannot_make_up_a_winner(lift, verdict):
    visitors = np.array([7000, 3000, 3000, 7000])
    table = pd.DataFrame(
        {
            "platform": ["ios", "ios", "web", "web"],
            "variant": ["control", "new"] * 2,
            "visitors": visitors,
            "conversions": (visitors * [0.05, 0.05 * lift, 0.1, 0.1 * lift]).round(),
        }
    )
    for labels in ({"add_over": "platform"}, {"segments": "platform"}):
        result = bt.analyze(bt.read_experiment(table, **labels))
        assert (result.verdict, codes(result)[0]) == (verdict, "split_differs_by_label")
        trusted = bt.analyze(bt.read_experiment(table, **labels), split="any")
        assert trusted.verdict == ("undecided" if lift == 1 else "ship")
        assert trusted.observed_lift == pytest.approx(lift - 1, abs=1e-9)


def labelled(conversions, visitors):
    """An archive from counts of shape (experiments, arms, labels, days)."""
    by_day = daily_archive(conversions.sum(axis=2), visitors.sum(axis=2))
    flat = (*visitors.shape[:2], -1)
    cells = daily_archive(conversions.reshape(flat), visitors.reshape(flat)).days
    days = by_day.days if visitors.shape[3] > 1 else None
    return replace(
        by_day, days=days, parts=Parts(("town",), cells, np.full(len(cells.arm), np.nan))
    )


def towns(share, users, lift=0.0, tests=2000):
    """Towns that convert at 10% and 30% in turn, with the treatment's share by town and day."""
    rng = np.random.default_rng(0)
    treated = rng.binomial(users, share, (tests, *np.shape(share)))
    visitors = np.stack([users - treated, treated], axis=1)
    rates = np.resize([0.1, 0.3], len(share))[:, None] * np.array([1, 1 + lift])[:, None, None]
    return labelled(rng.binomial(visitors, rates), visitors)


def decided(archive, split="any"):
    wide = bt.CorrelatedPrior(lift=bt.Normal(0, 10))
    return decide_archive(Criterion(wide, as_rule(None), False), likelihood_of(archive), split)


RAMP = np.repeat([0.1, 0.5], 5)


@pytest.mark.parametrize(
    "share",
    [[[0.25], [0.75]], [[0.25] * 10, [0.75] * 10], [[0.5] * 10, RAMP]],
    ids=["no days", "steady", "a ramp in one town"],
)
def test_intervals_cover_where_towns_have_different_splits(share):
    figures = decided(towns(share, 3000, lift=0.1)).figures
    covered = (figures["lift_lower"] < 0.1) & (figures["lift_upper"] > 0.1)
    assert covered.mean() == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize(
    ("share", "users"),
    [([[0.5]] * 2, 3000), ([RAMP] * 2, 3000), *(([[0.5]] * 300, users) for users in (1, 3, 10))],
)
def test_labels_that_share_each_days_split_are_left_alone(share, users):
    assert likelihood_of(towns(share, users)).differs_by_label.mean() <= 0.003


def test_a_label_that_the_treatment_changes_neither_hides_nor_invents_an_effect():
    # Buyers count as active, and so do 30% of the others in the control, or 40% in the treatment.
    rng, tests = np.random.default_rng(1), 500
    for rates, active, wrong in (([0.1, 0.1], [0.3, 0.4], KEEP_CONTROL), ([0.1, 0.13], 0.01, None)):
        buyers = rng.binomial(20_000, rates, (tests, 2))
        browsers = rng.binomial(20_000 - buyers, active)
        visitors = np.stack([buyers + browsers, 20_000 - buyers - browsers], axis=2)
        archive = labelled(np.stack([buyers, 0 * buyers], axis=2)[..., None], visitors[..., None])
        verdicts = decided(archive, None).verdict
        assert (verdicts == wrong).mean() < 0.04
        assert np.isin(verdicts, [WITHHELD, SHIP]).mean() > 0.95


def test_arms_that_share_no_label_get_no_verdict():
    result = bt.analyze(experiment(towns([[0.0], [1.0]], 3000, tests=1)), split="any")
    assert (result.verdict, codes(result)[0]) == ("withheld", "split_differs_by_label")


def test_the_manuals_table_of_findings_is_that_of_the_rows():
    rows = [f"| `{row.code}` | {row.when} | {row.consequence} |" for row in FINDINGS]
    table = "\n".join(["| code | raised when | the verdict |", "|---|---|---|", *rows])
    manual = (Path(__file__).parents[2] / "docs" / "analysis.md").read_text(encoding="utf-8")
    assert f"\n{table}\n\n" in manual, f"Put this table into docs/analysis.md:\n{table}"


def test_dates_that_follow_from_the_outcome_do_not_erase_an_effect():
    # Converters are last seen late, and the treatment has more of them.
    visitors, conversions = np.array([[9000, 1000], [8700, 1300]]), [[0, 1000], [0, 1300]]
    data = experiment(daily_archive([conversions], [visitors]))
    assert bt.analyze(data).verdict == "withheld"
    assert "--date ''" in text(bt.analyze(data))
    assert "dates_in_doubt" not in codes(bt.analyze(data, split="any"))


def test_a_whale_in_the_control_is_a_finding_and_not_a_refusal():
    spent = np.random.default_rng(2).exponential(1, 8000)
    spent[0] = 25_000
    table = pd.DataFrame({"variant": ["control", "new"] * 4000, "revenue": spent})
    result = bt.analyze(bt.read_experiment(table, metric="revenue"))
    assert (result.verdict, codes(result)[0]) == ("undecided", "outliers")
    with pytest.raises(bt.BettestError, match="did you mean 99%"):
        bt.Metric("revenue", cap=0.01)


def test_arms_that_never_ran_together_get_no_verdict():
    visitors = np.array([[5000, 5000, 0, 0], [0, 0, 5000, 5000]])
    result = bt.analyze(
        experiment(daily_archive([visitors * [0.04, 0.04, 0.06, 0.06]], [visitors]))
    )
    assert (result.verdict, codes(result)[0]) == ("withheld", "split_changed")


@pytest.mark.parametrize(
    ("lifts", "said"),
    [
        (np.linspace(0.5, 0, 12), "is fading"),
        (np.linspace(0, 0.5, 12), "is growing"),
        (np.tile([0.4, -0.3], 6), "no trend"),
    ],
)
def test_days_that_disagree_widen_the_interval_and_name_the_trend(lifts, said):
    visitors = np.full((2, 12), 10_000)
    data = experiment(daily_archive([np.round(1000 * (1 + [[0], [1]] * lifts))], [visitors]))
    result, pooled = bt.analyze(data), bt.analyze(dict(data))
    assert "days_disagree" in codes(result)
    assert said in text(result)
    assert result.arms[1]["standard_error"] > 2 * pooled.arms[1]["standard_error"]


def test_a_covariate_measured_after_assignment_withholds_the_verdict():
    rng = np.random.default_rng(0)
    visits = rng.poisson([[5], [5.5]], (2, 4000))
    arms = np.dstack([visits + rng.normal(10, 1, visits.shape), visits])
    metric = bt.Metric("spent", covariates=["visits"])
    result = bt.analyze(experiment(two_arm_archive("continuous", [arms], metric)))
    assert (result.verdict, codes(result)) == ("withheld", ["covariate_imbalance"])


@pytest.mark.parametrize(("lift", "verdict"), [(0.0, "undecided"), (0.1, "withheld")])
def test_an_outlier_is_shown_and_withholds_a_verdict_that_it_changes(lift, verdict):
    rng = np.random.default_rng(1)
    control, treatment = rng.exponential([[10], [10 * (1 + lift)]], (2, 10_000))
    trimmed = two_arm_archive("continuous", [(control, treatment)])
    whole = two_arm_archive("continuous", [(np.r_[control, 9000], treatment)])
    result = bt.analyze(experiment(replace(whole, without_outliers=trimmed)))
    assert (result.verdict, codes(result)) == (verdict, ["outliers"])
    expected = bt.analyze(experiment(trimmed)).lift.mean()
    assert result.to_dict()["without_outliers"]["lift_mean"] == pytest.approx(expected)


@st.composite
def archives(draw):
    """Experiments of two to four arms, with real effects, broken splits and odd baselines."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    rows = []
    for test in range(6):
        size, rate = 10 ** rng.uniform(2.5, 5), rng.choice([0.03, 0.03, 0.05])
        for arm in ["control", "b", "c", "d"][: rng.integers(2, 5)]:
            visitors = rng.poisson(size * rng.choice([1, 1, 1, 1, 1, 1, 0.8]))
            rows.append(
                (f"t{test}", arm, visitors, rng.binomial(visitors, rate * rng.normal(1, 0.1)))
            )
    return pd.DataFrame(rows, columns=["experiment", "variant", "visitors", "conversions"])


@settings(max_examples=8)
@given(archives(), st.sampled_from([None, OPTIMIST, "flat"]), st.booleans())
def test_an_archive_agrees_with_each_of_its_experiments(table, prior, lower_is_better):
    many = bt.analyze_many(table, prior, by="experiment", lower_is_better=lower_is_better)
    for name, rows in table.groupby("experiment"):
        arms = {row.variant: (row.conversions, row.visitors) for row in rows.itertuples()}
        one = bt.analyze(arms, prior, lower_is_better=lower_is_better)
        own = many[many["experiment"] == name]
        (candidate,) = own[own["candidate"]].itertuples()
        assert candidate.variant == one.candidate
        assert own["lift_mean"].tolist() == pytest.approx([a["lift_mean"] for a in one.arms[1:]])
        assert set(", ".join(own["findings"]).split(", ")) - {""} == set(codes(one))
        assert (own["verdict"] == "keep_control").all() == (one.verdict == "keep_control")
        for verdict in ("ship", "withheld"):
            assert (own["verdict"] == verdict).any() == (one.verdict == verdict)


def test_an_archive_takes_a_split_of_three_arms():
    table = pd.DataFrame(
        {
            "experiment": [1, 1, 1, 2, 2],
            "variant": ["control", "b", "c", "control", "b"],
            "visitors": [20_000, 10_000, 10_000, 500, 500],
            "conversions": [2000, 1200, 1000, 50, 50],
        }
    )
    many = bt.analyze_many(table, by="experiment", split="50/25/25")
    assert many["verdict"].tolist()[:2] == ["ship", "undecided"]
    assert "weight for each arm" in many["problem"][2]
    assert bt.analyze_many(table, by="experiment")["verdict"].tolist()[:2] == ["withheld"] * 2


@pytest.mark.parametrize("method", ["exact", "normal"])
@pytest.mark.parametrize("rule", ["interval:0.95", "mean"])
@pytest.mark.parametrize(
    ("prior", "lower_is_better"),
    [
        (bt.CorrelatedPrior(bt.Beta(150, 6000)), False),
        (bt.IndependentPrior(bt.Beta(150, 6000)), True),
        (OPTIMIST, False),
        (PESSIMIST, True),
    ],
)
def test_a_plan_gets_the_verdict_of_the_analysis(prior, lower_is_better, rule, method):
    rng, visitors = np.random.default_rng(0), np.full(40, 8000)
    rates = rng.choice([0.025, 0.04], 40) * np.array([np.ones(40), rng.normal(1, 0.15, 40)])
    control, treatment = rng.binomial(visitors, rates)
    options = {"rule": rule, "method": method, "lower_is_better": lower_is_better}
    verdicts = np.array(
        [
            bt.analyze({"control": (x, 8000), "new": (y, 8000)}, prior, **options).verdict
            for x, y in zip(control, treatment, strict=True)
        ]
    )
    criterion = Criterion(prior, as_rule(rule), lower_is_better, method)
    pairs = CountPairs(*np.array([control, visitors, treatment, visitors], dtype=float))
    ships, keeps = criterion.verdicts(pairs)
    assert list(ships) == list(criterion.margin(pairs) > 0) == list(verdicts == "ship")
    assert list(keeps) == list(criterion.reversed().margin(pairs) > 0)
    assert list(keeps) == list(verdicts == "keep_control")
