import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bettest as bt
from bettest.decision.case import Case, Selection
from bettest.decision.criterion import Criterion
from bettest.decision.review import decide
from bettest.decision.scorecards import GUARDRAIL_PRIOR
from bettest.decision.verdicts import KEEP_CONTROL
from bettest.evidence.archive import Archive
from bettest.evidence.likelihood import likelihood_of
from bettest.evidence.moments import Moments
from bettest.inference.normal import Gaussian
from bettest.values.distribution import Shifted
from bettest.values.rules import DEFAULT_RULE

USERS = 20_000
WIN, FLAT, LOSS = (2000, 2400), (2000, 2000), (2000, 1600)


def users(**counts):
    """A row a user, with so many conversions of each metric in each arm."""
    arms = ["control", "b", "c"][: len(next(iter(counts.values())))]
    table = {"user_id": np.arange(USERS * len(arms)), "variant": np.repeat(arms, USERS)}
    for metric, totals in counts.items():
        table[metric] = np.concatenate([np.arange(USERS) < total for total in totals])
    return pd.DataFrame(table)


def guardrail(margin=None, **settings):
    return bt.Metric("safe", role="guardrail", margin=margin, **settings)


def text(result):
    return " ".join(repr(result).split())


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        (WIN, WIN, "ship"),
        (WIN, FLAT, "undecided"),
        (WIN, LOSS, "undecided"),
        (FLAT, LOSS, "keep_control"),
        (FLAT, FLAT, "undecided"),
    ],
)
def test_every_goal_must_win(first, second, verdict):
    card = bt.scorecard(users(first=first, second=second), ["first", "second"])
    assert card.verdict == verdict
    assert "second" in text(card).partition("Metric")[0]


@pytest.mark.parametrize(
    ("safe", "metric", "status", "verdict"),
    [
        (FLAT, guardrail(), "holds", "ship"),
        (LOSS, guardrail(), "breached", "keep_control"),
        (FLAT, guardrail(0.1), "holds", "ship"),
        (FLAT, guardrail(0.02), "undecided", "undecided"),
        (LOSS, guardrail(0.1), "breached", "keep_control"),
        (LOSS, guardrail(0.2), "undecided", "undecided"),
        (LOSS, guardrail(0.3), "holds", "ship"),
        (WIN, guardrail(0.1, lower_is_better=True), "breached", "keep_control"),
        (LOSS, bt.Metric("safe", role="watch"), "loses", "ship"),
    ],
)
def test_a_guardrail_is_judged_on_its_gain_plus_its_margin(safe, metric, status, verdict):
    card = bt.scorecard(users(goal=WIN, safe=safe), ["goal", metric])
    assert (card.status("safe"), card.verdict) == (status, verdict)
    assert card.to_dict()["waiting_for"] == ["safe"] * (verdict == "undecided")


def test_a_guardrail_gets_a_wide_prior_and_says_what_harm_is_possible():
    narrow = bt.CorrelatedPrior(lift=bt.Normal(0, 0.02))
    card = bt.scorecard(users(goal=WIN, safe=FLAT), ["goal", guardrail()], narrow)
    assert (card["goal"].prior, card["safe"].prior.lift) == (narrow, bt.StudentT(3, 0, 0.3))
    harm = card.to_dict()["metrics"][1]["possible_harm"]
    assert harm == pytest.approx(-card["safe"].lift.interval()[0])
    assert f"fall of up to {harm:.1%}" in text(card)


@pytest.mark.parametrize(
    ("safe", "metric", "rule"),
    [
        ((3, 3), guardrail(0.05, prior=bt.CorrelatedPrior(lift=bt.Normal(0, 0.01))), None),
        ((0, 0), guardrail(0.05), "mean"),
        ((0, 0), guardrail(1.9, lower_is_better=True), None),
    ],
)
def test_a_guardrail_never_holds_on_its_prior_alone(safe, metric, rule):
    card = bt.scorecard(users(goal=WIN, safe=safe), ["goal", metric], rule=rule)
    assert (card.status("safe"), card.verdict) == ("undecided", "undecided")
    assert "guardrail_on_prior" in [finding.code for finding in card.findings]


def test_the_arm_that_ships_is_the_best_one_that_is_safe():
    table = users(goal=(2000, 2600, 2400), safe=(2000, 1500, 2000))
    card = bt.scorecard(table, ["goal", guardrail()])
    assert (card.verdict, card.candidate, card["goal"].candidate) == ("ship", "c", "b")


def test_a_broken_split_withholds_the_scorecard_and_is_said_once():
    card = bt.scorecard(users(goal=WIN, safe=FLAT)[:-2000], ["goal", guardrail()])
    assert card.verdict == "withheld"
    assert [finding.code for finding in card.findings].count("sample_ratio_mismatch") == 1


def test_a_metric_with_too_little_data_is_waited_for(tmp_path):
    table = users(goal=WIN, safe=(2, 3)).assign(safe=lambda table: 2.5 * table["safe"])
    card = bt.scorecard(table, ["goal", guardrail()])
    assert (card.verdict, card.waiting_for) == ("undecided", ("safe",))
    bt.write_report(card, tmp_path / "report.html")
    assert "not clearly positive" in (tmp_path / "report.html").read_text()


def test_each_metric_is_the_analysis_that_it_would_be_alone():
    table = users(goal=WIN, safe=LOSS)
    card = pickle.loads(pickle.dumps(bt.scorecard(table, ["goal", "safe"])))
    alone = bt.analyze(bt.read_experiment(table, metric="safe")).to_dict()
    line = card.to_dict()["metrics"][1]
    assert (line["name"], line["role"], line["status"]) == ("safe", "goal", "loses")
    assert line["arms"][1] == alone["arms"][1] | {"status": "loses"}
    assert card.to_frame()["status"].tolist() == ["wins", "loses"]


@pytest.mark.parametrize(
    ("metrics", "message"),
    [(["goal", "goal"], "Two metrics"), ([guardrail()], "add a goal"), (7, "in a list")],
)
def test_a_scorecard_that_cannot_decide_is_refused(metrics, message):
    with pytest.raises(bt.BettestError, match=message):
        bt.scorecard(users(goal=WIN, safe=FLAT), metrics)


def test_a_shifted_distribution_has_the_closed_form_loss():
    shifted = Shifted(Gaussian(-0.03, 0.02), 0.05)
    loss = 0.02 * stats.norm.pdf(1) - 0.02 * stats.norm.cdf(-1)
    assert shifted.expected_loss() == pytest.approx(loss, rel=1e-4)
    assert shifted.interval() == pytest.approx(stats.norm.interval(0.95, 0.02, 0.02))


def test_the_command_takes_goals_guardrails_and_directions(cli, tmp_path):
    users(goal=WIN, safe=WIN).to_csv(path := tmp_path / "users.csv", index=False)
    arguments = ["analyze", path, "--metric", "goal", "--guardrail", "safe", "--json"]
    assert cli(*arguments).json["verdict"] == "ship"
    assert cli(*arguments, "--lower", "safe").json["verdict"] == "keep_control"
    assert cli(*arguments, "--lower", "safe", "--margin", "safe=40%").json["verdict"] == "ship"
    assert "--lower METRIC" in cli(*arguments, "--lower-is-better").error
    assert cli(*arguments, "--fail-on", "withheld").code == 0
    failed = cli(*arguments, "--fail-on", "withheld", "--fail-on", "ship")
    assert (failed.code, failed.out[0]) == (3, "{")


def with_one_huge_value(table, arm, means, size):
    """Add a continuous guardrail with these means, in which one user of `arm` has `size` more."""
    table = table.assign(safe=np.repeat(means, USERS) + np.resize([-1.0, 1.0], len(table)))
    table.loc[(table["variant"] == arm).idxmax(), "safe"] += size
    return table


def test_an_outlier_cannot_hide_the_harm_of_an_arm_that_is_not_the_guardrails_best():
    table = with_one_huge_value(users(won=(2000, 2000, 2400)), "c", [10, 11, 9], 20_000)
    card = bt.scorecard(table, ["won", guardrail()])
    assert card.metrics[1].statuses == ("holds", "withheld")
    assert (card.candidate, card.verdict) == ("c", "withheld")
    assert "extreme units" in text(card).partition("Metric")[0]
    assert 'the posterior lift of "c" is -10.0%' in text(card)


def test_a_guardrail_that_holds_with_and_without_an_outlier_is_not_withheld():
    table = with_one_huge_value(users(won=WIN), "control", [10, 10.5], 10_000)
    card = bt.scorecard(table, ["won", guardrail()])
    assert "outliers" in [found.code for found in card.findings]
    assert (card.status("safe"), card.verdict) == ("holds", "ship")


def test_a_scorecard_lists_the_names_of_its_metrics():
    card = bt.scorecard(users(first=WIN, second=FLAT), ["first", "second"])
    assert list(card) == ["first", "second"]
    assert "third" not in card


def with_values(*arms):
    """A winning goal, and a guardrail whose arms start with these values and are else zero."""
    table = users(goal=(2000, *[2400] * (len(arms) - 1)))
    return table.assign(
        safe=np.concatenate([np.r_[arm, np.zeros(USERS - len(arm))] for arm in arms])
    )


MANY = np.resize([1.0, 2, 3], 9000)
GROSS_RISES = {
    "a control near zero": ([2, 3], MANY),
    "a control of zero": ([], MANY),
    "rare conversions": ([], [1] * 14),
    "rare counts": ([], [2] * 14),
    "constant arms": ([2] * USERS, [5] * USERS),
}


@pytest.mark.parametrize("margin", [None, 0.1])
@pytest.mark.parametrize("lower_is_better", [True, False])
@pytest.mark.parametrize("rises", [True, False])
@pytest.mark.parametrize("name", GROSS_RISES)
def test_a_gross_change_settles_a_guardrail(name, rises, lower_is_better, margin):
    table = with_values(*GROSS_RISES[name][:: 1 if rises else -1])
    card = bt.scorecard(table, ["goal", guardrail(margin, lower_is_better=lower_is_better)])
    expected = ("breached", "keep_control") if rises == lower_is_better else ("holds", "ship")
    assert (card.status("safe"), card.verdict) == expected
    assert "more data" not in text(card)


@pytest.mark.parametrize(
    ("control", "treatment", "status"),
    [
        ([2, 3], np.r_[MANY, 1e6], "breached"),
        ([2, 3], [2, 1e6], "undecided"),
        (np.r_[MANY, 1e6], [2, 3], "withheld"),
    ],
)
def test_one_huge_value_neither_hides_nor_makes_a_breach(control, treatment, status):
    table = with_values(control, treatment)
    card = bt.scorecard(table, ["goal", guardrail(0.1, lower_is_better=True)])
    assert card.status("safe") == status


def test_a_narrow_prior_does_not_hide_a_breach():
    narrow = bt.CorrelatedPrior(lift=bt.Normal(0, 0.005))
    card = bt.scorecard(users(goal=WIN, safe=(300, 200)), ["goal", guardrail(prior=narrow)])
    assert card.status("safe") == "breached"
    assert "lowers safe from 1.5% to 1.0%" in text(card)


@pytest.mark.parametrize("control", [0, 1, 2, 4])
def test_rare_events_are_a_breach_where_fishers_test_says_so(control):
    def p_value(count):
        table = [[count, USERS - count], [control, USERS - control]]
        return stats.fisher_exact(table, alternative="greater").pvalue

    least = next(count for count in range(99) if p_value(count) < 0.025)
    for count, status in ((least - 1, "holds"), (least, "breached")):
        table = users(goal=WIN, safe=(control, count))
        card = bt.scorecard(table, ["goal", guardrail(lower_is_better=True)])
        assert card.status("safe") == status


def test_a_ratio_that_is_wiped_out_is_a_breach():
    table = with_values(MANY, []).assign(orders=lambda table: 1 + table["user_id"] % 3)
    card = bt.scorecard(table, ["goal", guardrail(0.05, per="orders", name="safe")])
    assert card.status("safe") == "breached"


def test_an_arm_that_wipes_out_a_guardrail_leaves_the_others_their_lifts():
    card = bt.scorecard(with_values(MANY, [], MANY), ["goal", guardrail()])
    assert card.metrics[1].statuses == ("breached", "holds")
    assert (card.verdict, card.candidate) == ("ship", "c")
    assert card.to_frame()["lift_mean"][1] == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("arms", [([2, 3], MANY), (MANY, []), ([2, 3], [3, 3]), ([], [])])
def test_a_metric_with_no_lift_shows_none_and_says_why(arms, tmp_path):
    card = bt.scorecard(with_values(*arms), ["goal", guardrail()], sensitivity=True)
    line = card.to_dict()["metrics"][1]
    figures = ["lift_mean", "lift_lower", "ci_upper", "prob_beats_control", "rate_mean"]
    assert [line["arms"][1][name] for name in figures] == [None] * len(figures)
    assert (line["possible_harm"], "sensitivity" in line) == (None, False)
    assert card.to_frame()["lift_mean"].isna().tolist() == [False, True]
    assert re.search(r"safe \(guardrail[a-z, )]* none ", text(card))
    assert line["problem"] in text(card)
    assert len(bt.plots.scorecard(card).collections) == 1
    assert "Lift none" in text(card["safe"].in_full())
    bt.write_report(card, tmp_path / "report.html")
    assert "nan" not in text(card.in_full()).split()


def test_a_metric_that_cannot_be_analyzed_refuses_its_lift():
    card = bt.scorecard(with_values(MANY, []), ["goal", guardrail()])
    with pytest.raises(bt.BettestError, match="no variance"):
        _ = card["safe"].lift


def harmless(kind, events, sizes, tests):
    """A/A tests in which about so many users of an even arm have an event, of a skewed size."""
    rng, units = np.random.default_rng(0), np.tile(sizes, tests).astype(float)
    counts, experiment = rng.poisson(events * units / units.mean()), np.arange(2 * tests) // 2
    if kind == "conversions":
        return Archive(kind, Moments.of_counts(counts, units), experiment)
    arm = np.arange(2 * tests).repeat(counts)
    values = rng.lognormal(0, 1.5 if kind == "skewed" else 0.3, len(arm))
    sums, squares = (np.bincount(arm, values**power, 2 * tests) for power in (1, 2))
    products = np.c_[squares, sums, sums, counts].reshape(-1, 2, 2)
    if kind == "ratio":
        arms = Moments.of_sums(units, np.c_[sums, counts], products)
        return Archive("continuous", arms, experiment, bt.Metric("spent", per="orders"))
    arms = Moments.of_sums(units, sums[:, None], products[:, :1, :1])
    return Archive("continuous", arms, experiment)


@pytest.mark.parametrize("sizes", [(50_000, 50_000), (90_000, 10_000)])
@pytest.mark.parametrize("events", [3, 12, 200])
@pytest.mark.parametrize("kind", ["conversions", "amounts", "skewed", "ratio"])
def test_a_harmless_guardrail_is_breached_no_more_often_than_the_rule_allows(kind, events, sizes):
    tests = 2000
    source = Selection.of(likelihood_of(harmless(kind, events, sizes, tests)), np.arange(tests), 2)
    for lower_is_better in (True, False):
        criterion = Criterion(GUARDRAIL_PRIOR, DEFAULT_RULE, lower_is_better)
        verdicts = decide(Case(criterion, source.pairs, source, is_guardrail=True)).verdict
        assert (verdicts == KEEP_CONTROL).sum() <= stats.binom.ppf(0.995, tests, 0.025)


def test_arms_may_be_lists_as_well_as_tuples():
    arms = {"control": (200, 10_000), "new": (290, 10_000)}
    as_lists = {name: list(arm) for name, arm in arms.items()}
    assert bt.scorecard(as_lists, ["paid"]).to_dict() == bt.scorecard(arms, ["paid"]).to_dict()
