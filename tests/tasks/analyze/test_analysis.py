import pickle

import numpy as np
import pytest
from forward import true_rates
from scipy import stats

import bettest as bt
from bettest.decision import checks
from bettest.evidence.pairs import CountPairs

ARTICLE = bt.CorrelatedPrior(bt.Beta(15, 600), bt.Normal(0, 0.1))


def analyze(*conversions, visitors=10_000, **options):
    return bt.analyze({arm: (count, visitors) for arm, count in enumerate(conversions)}, **options)


def codes(result):
    return [finding["code"] for finding in result.to_dict()["findings"]]


@pytest.mark.parametrize(
    ("treatment", "verdict", "mirrored"),
    [
        (1150, "ship", "keep_control"),
        (860, "keep_control", "ship"),
        (1020, "undecided", "undecided"),
    ],
)
def test_lower_is_better_mirrors_the_verdict_but_not_the_lift(treatment, verdict, mirrored):
    higher, lower = analyze(1000, treatment), analyze(1000, treatment, lower_is_better=True)
    assert (higher.verdict, lower.verdict, codes(higher)) == (verdict, mirrored, [])
    assert lower.lift.interval() == higher.lift.interval()
    assert lower.prob_beats_control == pytest.approx(1 - higher.prob_beats_control)
    assert lower.expected_loss - higher.expected_loss == pytest.approx(higher.lift.mean())


@pytest.mark.parametrize("rule", ["interval:0.95", "interval:0.8", "rope:0.01"])
def test_the_interval_shown_never_disagrees_with_the_verdict(rule):
    results = [analyze(1000, count, rule=rule) for count in range(1040, 1160, 3)]
    ships = [result.verdict == "ship" for result in results]
    assert ships == [result.arms[1]["ci_lower"] > 0.01 * ("rope" in rule) for result in results]
    assert 0 < sum(ships) < len(ships)


def test_the_articles_example_stands_with_a_lift_conflict():
    result = analyze(200, 350, prior=ARTICLE)
    assert (result.verdict, codes(result)) == ("ship", ["lift_conflict"])
    assert "+75.0%" in repr(result)
    assert "+30.7%" in repr(result)


@pytest.mark.parametrize("visitors", [2_000, 1_000_000])
@pytest.mark.parametrize(
    "prior", [ARTICLE, bt.DEFAULT_PRIOR, bt.IndependentPrior(bt.Beta(15, 600))]
)
def test_one_test_in_a_hundred_from_the_prior_has_a_lift_conflict(prior, visitors):
    rng = np.random.default_rng(0)
    control, treatment = rng.binomial(visitors, true_rates(prior, 40_000, rng)) * 1.0
    sizes = np.full_like(control, visitors)
    flagged = checks.lift_conflicts(prior, CountPairs(control, sizes, treatment, sizes))
    assert flagged.mean() == pytest.approx(0.01, abs=0.003)


@pytest.mark.parametrize("rate", [bt.Beta(15, 600), bt.Beta(1, 30), bt.Beta(90, 10)])
@pytest.mark.parametrize("visitors", [12, 700])
def test_a_baseline_conflict_is_a_beta_binomial_tail(rate, visitors):
    counts = np.arange(visitors + 1.0)
    predicted = stats.betabinom(visitors, rate.alpha, rate.beta)
    expected = np.minimum(predicted.cdf(counts), predicted.sf(counts - 1)) < 0.025
    pairs = CountPairs(*np.broadcast_arrays(counts, visitors, counts, visitors))
    assert list(checks.baseline_conflicts(bt.CorrelatedPrior(rate), pairs)) == list(expected)


def test_a_wrong_baseline_withholds_only_a_verdict_that_it_changes():
    made_up = analyze(100, 100, visitors=1000, prior=ARTICLE, rule="prob:0.9")
    assert (made_up.verdict, codes(made_up)) == ("withheld", ["baseline_conflict"])
    assert made_up.to_dict()["flat_control_prior"]["prob_beats_control"] == pytest.approx(0.5, 0.05)
    harmless = analyze(100, 100, visitors=1000, prior=ARTICLE)
    assert (harmless.verdict, codes(harmless)) == ("undecided", ["baseline_conflict"])


@pytest.mark.parametrize(
    ("split", "verdict"),
    [
        (None, "withheld"),
        ("90/10", "withheld"),
        ("10/90", "ship"),
        ((1, 9), "ship"),
        ({"new": 0.9, "control": 0.1}, "ship"),
        ("any", "ship"),
    ],
)
def test_a_sample_ratio_mismatch_withholds_the_verdict(split, verdict):
    result = bt.analyze({"control": (1000, 10_000), "new": (10_000, 90_000)}, split=split)
    assert result.verdict == verdict
    assert ("sample_ratio_mismatch" in codes(result)) == (verdict == "withheld")
    assert result.prob_beats_control > 0.99


def test_two_modes_are_found_only_where_there_are_two():
    prior = bt.CorrelatedPrior(bt.Beta(15, 600), bt.StudentT(4, 0, 0.01))
    assert "two_modes" in codes(analyze(200, 310, prior=prior))
    assert "two_modes" not in codes(analyze(200, 220, prior=prior))
    assert "two_modes" not in codes(analyze(200, 350))


def test_five_conversions_against_none_are_no_surprise():
    assert codes(analyze(5, 0, visitors=200)) == []


def test_other_arms_cannot_make_a_winner():
    result = analyze(1000, 1030, *[880] * 6, visitors=50_000)
    assert result.prob_beats_control == pytest.approx(0.70, abs=0.01)
    assert (result.verdict, result.candidate) == ("undecided", "1")


def test_a_small_noisy_arm_does_not_hide_a_clear_winner():
    arms = {"control": (10_000, 200_000), "big": (10_500, 200_000), "small": (125, 2000)}
    result = bt.analyze(arms, split="100/100/1")
    assert result.lifts["small"].mean() > result.lifts["big"].mean()
    assert (result.verdict, result.candidate) == ("ship", "big")


def test_an_arm_is_not_called_the_best_on_a_slim_chance():
    assert "may be better" in repr(analyze(1000, 1200, 1205, visitors=50_000))
    assert "very likely" in repr(analyze(1000, 1000, 1250, visitors=50_000))


@pytest.mark.parametrize(
    ("conversions", "verdict", "candidate"),
    [
        ((1010, 1200), "ship", "2"),
        ((820, 800), "keep_control", "1"),
        ((990, 800), "undecided", "1"),
    ],
)
def test_one_verdict_names_the_arm(conversions, verdict, candidate):
    result = analyze(1000, *conversions)
    assert (result.verdict, result.candidate) == (verdict, candidate)
    assert f'"{candidate}"' in repr(result).split("\n\n")[0]


@pytest.mark.slow
@pytest.mark.parametrize("arms", [2, 5, 14])
def test_many_identical_arms_rarely_ship(arms):
    """`pytest -m slow -s` prints the figures in the docs."""
    rng, tests = np.random.default_rng(arms), 600
    results = (analyze(*rng.binomial(50_000, 0.04, arms), visitors=50_000) for _ in range(tests))
    ships = sum(result.verdict == "ship" for result in results) / tests
    print(f"\n{arms} identical arms ship in {ships:.1%} of {tests} tests")
    assert ships < 1 - 0.975 ** (arms - 1)


def test_worthwhile_and_rope_are_shares_of_the_posterior():
    result = analyze(1000, 950, lower_is_better=True, worthwhile=0.02, rope=(-0.01, 0.03))
    assert result.arms[1]["prob_worthwhile"] == pytest.approx(result.lift.cdf(-0.02))
    assert result.arms[1]["prob_in_rope"] == pytest.approx(np.diff(result.lift.cdf([-0.01, 0.03])))
    assert list(result.to_frame()["name"]) == ["0", "1"]


@pytest.mark.parametrize(
    ("conversions", "options", "said"),
    [
        ((420, 500), {"rule": "prob:0.999"}, "the rule needs 99.9% to ship it"),
        ((200, 200), {"rule": "mean"}, "is expected to"),
        ((0, 0), {"rule": "mean", "prior": "flat"}, "Nobody has converted"),
        ((5000, 5010), {"rule": "rope:0.1"}, "too small to matter"),
        ((200, 275), {"ci_kind": "hdi"}, "The rule's interval +"),
    ],
)
def test_the_words_give_the_real_reason(conversions, options, said):
    assert said in " ".join(repr(analyze(*conversions, **options)).split())


def test_results_can_be_pickled():
    plan = bt.plan(baseline=0.1, visitors=1000)
    for result in (analyze(200, 230, 245), bt.check(baseline=0.1), plan):
        assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


def test_a_flag_must_be_true_or_false():
    with pytest.raises(bt.BettestError, match="True or False"):
        analyze(200, 230, lower_is_better="False")
