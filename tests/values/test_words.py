import pytest
from hypothesis import given
from hypothesis import strategies as st

import bettest as bt
from bettest.values import words


@given(st.floats(0, 1))
def test_a_chance_is_never_shown_as_certain(probability):
    assert words.chance(probability) not in ("0.0%", "100.0%")


def test_intervals_keep_their_ends_apart_and_their_signs():
    assert words.lift_range(0.00079065, 0.0032104) == "+0.08% to +0.32%"
    assert words.lift_range(-0.00004, 0.07) == "-0.004% to +7.0%"
    assert words.lift(-1e-17, 0.1) == "0.0%"


def test_proportions_read_alike():
    assert words.read_proportion("2.4%") == words.read_proportion("0.024") == 0.024
    assert words.read_proportion("−10%") == -0.1
    with pytest.raises(bt.BettestError, match=r"did you mean 5%\?"):
        words.read_proportion("5")


def number(shown):
    return float(shown.strip("<>%").replace(",", "")) / 100


@given(
    st.sampled_from([0.5, 0.8, 0.975, 0.025, 0.9917, 0.999, 0.9995, 0.0005, 0.99999985]),
    st.floats(-10, -1),
    st.sampled_from([-1, 1]),
)
def test_a_chance_is_shown_on_its_own_side_of_a_threshold(threshold, power, side):
    probability = min(max(threshold + side * 10**power, 0), 1)
    shown, needed = words.chance(probability, [threshold]), number(words.stated(threshold))
    gap = round(number(shown) - needed, 14)
    assert gap * side > 0 or (gap == 0 and shown[0] == "<>"[side > 0])
    assert number(shown) not in (0, 1)


@given(st.floats(-0.9, 2), st.floats(-9, -1))
def test_two_rounded_figures_keep_their_order(low, power):
    high = low + 10**power
    shown = words.percent(low, against=[high]), words.percent(high, against=[low])
    assert number(shown[0]) < number(shown[1])


def test_digits_are_added_only_where_a_threshold_needs_them():
    assert words.chance(0.97496, [0.975]) == "97.496%"
    assert words.chance(0.9712, [0.975]) == "97.1%"
    assert words.lift_range(-0.08004, 0.031, [-0.08]) == "-8.004% to +3.1%"
    assert words.loss(0.0010004, [0.001]) == "0.10004%"
    assert words.loss(3e-6, [1e-6]) == "0.0003%"
