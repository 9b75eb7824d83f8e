import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import bettest as bt
from bettest.decision.case import Case
from bettest.decision.criterion import Criterion
from bettest.decision.multiplicity import Multiplicity
from bettest.decision.scorecards import GUARDRAIL_PRIOR
from bettest.evidence.pairs import CountPairs
from bettest.values.priors import DEFAULT_PRIOR
from bettest.values.rules import DEFAULT_RULE, as_rule

RULES = st.sampled_from(["interval:0.95", "prob:0.5", "prob:0.9", "prob:0.999999", "rope:0.01"])


@pytest.mark.parametrize(
    "written", ["interval:0.95", "prob:0.9", "mean", "loss:0.001", "rope:0.01"]
)
def test_two_arms_with_one_look_keep_the_rule(written):
    rule = as_rule(written)
    assert Multiplicity().to_win(rule) == Multiplicity().to_breach(rule) == rule


@given(RULES, st.integers(1, 63), st.integers(1, 100), st.integers(1, 30), st.integers(0, 700))
def test_more_chances_never_make_a_bound_laxer(written, treatments, guardrails, first, more):
    rule, luck = as_rule(written), Multiplicity(treatments, guardrails, first, first + more)
    assert 0 < luck.to_breach(rule).tail <= luck.to_win(rule).tail <= rule.tail


@pytest.mark.parametrize(("first", "last"), [(7, 14), (7, 56), (1, 120)])
def test_random_walks_spend_most_of_the_budget_and_no_more(first, last):
    steps = np.random.default_rng(0).standard_normal((30_000, last))
    scores = steps.cumsum(axis=1) / np.sqrt(np.arange(1, last + 1))
    luck = Multiplicity(1, 5, first, last)
    to_win, to_breach = special.ndtri(
        [luck.to_win(DEFAULT_RULE).level, luck.to_breach(DEFAULT_RULE).level]
    )
    assert 0.03 < (scores[:, first - 1 :].max(axis=1) > to_win).mean() < 0.05
    assert 0.03 < (scores.reshape(-1, 5 * last).max(axis=1) > to_breach).mean() < 0.05


@pytest.mark.parametrize("arms", [4, 14])
def test_identical_arms_seldom_ship_however_large(arms):
    hits = np.random.default_rng(0).binomial(10**7, 0.1, (2000, arms)).astype(float)
    pairs = CountPairs(*np.broadcast_arrays(hits[:, :1], 1e7, hits[:, 1:], 1e7))
    case = Case(Criterion(DEFAULT_PRIOR, DEFAULT_RULE, False, "normal"), pairs)
    assert 0.02 < case.result.wins.any(axis=1).mean() < 0.05 < case.by_rule.wins.any(axis=1).mean()


def test_an_analysis_says_when_the_bound_is_stricter_and_why():
    arms = {"control": (100_000, 10**6), "best": (100_930, 10**6)}
    assert bt.analyze(arms).verdict == "ship"
    result = bt.analyze(arms | dict.fromkeys("abcdefgh", (100000, 10**6)))
    assert (result.verdict, [found.code for found in result.findings]) == (
        "undecided",
        ["stricter_bound"],
    )
    assert "with 9 treatments" in result.findings[0].message
    assert "a chance of 99.45%" in result.findings[0].message


def test_one_of_many_guardrails_is_undecided_between_the_rule_and_the_bound():
    def guardrail(name, count):
        arms = {"control": (30_000, 100_000), "new": (count, 100_000)}
        return bt.analyze(arms, metric=bt.Metric(name, role="guardrail"))

    goal = bt.analyze({"control": (10_000, 100_000), "new": (11_000, 100_000)})
    others = [guardrail(name, 30_000) for name in "abcd"]
    alone = bt.scorecard(None, [goal, guardrail("kept", 29_570)])
    assert alone.verdict == "keep_control"
    assert "holds for one look" in repr(alone)
    assert "one look" not in repr(bt.scorecard(None, [goal, guardrail("kept", 29_000)]))
    card = bt.scorecard(None, [goal, guardrail("kept", 29_570), *others])
    assert (card.verdict, card.waiting_for) == ("undecided", ("kept",))
    assert card.to_dict()["metrics"][1]["bounds"]["to_lose"] == 0.99
    assert bt.scorecard(None, [goal, guardrail("kept", 29_400), *others]).verdict == "keep_control"


@pytest.mark.parametrize(("visitors", "margin"), [(2000, 0.1), (20_000, 0.05), (500_000, 0.01)])
def test_a_narrow_prior_does_not_ship_harm_at_a_goals_margin(visitors, margin):
    rng, size = np.random.default_rng(0), np.full(3000, float(visitors))
    control, treated = (
        rng.binomial(visitors, rate, len(size)) * 1.0 for rate in (0.1, 0.1 * (1 - margin))
    )
    criterion = Criterion(DEFAULT_PRIOR, DEFAULT_RULE, False, accepted_harm=margin)
    pairs = CountPairs(control, size, treated, size)
    ships = criterion.verdicts(pairs)[0]
    assert 0.01 < ships.mean() < 0.033
    assert (ships == (criterion.margin(pairs) > 0)).all()


@pytest.mark.parametrize(
    ("count", "verdict"), [(9950, "ship"), (9800, "undecided"), (9200, "keep_control")]
)
def test_a_goal_with_a_margin_need_only_do_no_harm(count, verdict):
    arms = {"control": (10_000, 100_000), "new": (count, 100_000)}
    metric = bt.Metric("paid", margin=0.04)
    assert bt.scorecard(arms, [metric]).verdict == verdict
    assert bt.analyze(arms, metric=metric).verdict == verdict


def test_an_analysis_of_a_guardrail_gets_the_guardrails_prior():
    goal = bt.analyze({"control": (1000, 10_000), "new": (1200, 10_000)})
    arms = {"control": (100, 10_000), "new": (140, 10_000)}
    refunds = bt.Metric("refunds", role="guardrail", lower_is_better=True)
    card = bt.scorecard(None, [goal, bt.analyze(arms, metric=refunds)])
    assert card["refunds"].prior == GUARDRAIL_PRIOR
    assert card["refunds"].lift.mean() > 0.25
    narrow = bt.CorrelatedPrior(lift=bt.Normal(0, 0.01))
    with pytest.raises(bt.BettestError, match="a prior that is not its own"):
        bt.scorecard(None, [goal, bt.analyze(arms, narrow, metric=refunds)])
