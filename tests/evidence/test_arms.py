import math

import numpy as np
import pytest

import bettest as bt

GOOD = (20, 100)


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ((-1, 100), "at least 0, not -1"),
        ((2.5, 100), "whole number, not 2.5"),
        ((101, 100), r"more conversions \(101\) than visitors"),
        ((math.nan, 100), "finite"),
        ((1, 10**10 + 1), "limit of 10,000,000,000"),
        (("20", 100), "must be a number"),
        (20, r"give \(conversions, visitors\)"),
        (bt.Measurements(100, 5, 1), "one kind"),
    ],
)
def test_bad_counts_are_named(arm, message):
    with pytest.raises(ValueError, match=message):
        bt.analyze({"control": GOOD, "new": arm})


@pytest.mark.parametrize(
    ("control", "prior", "message"),
    [
        (bt.Measurements(100, 0.2, 1), None, "not clearly positive"),
        (bt.Measurements(100, -0.2, 1), None, "not clearly positive or negative"),
        (bt.Measurements(1, 5, 1), None, "at least 2"),
        (bt.Measurements(100, 1e200, 1), None, "past the limits"),
        (bt.Measurements(100, 5, 0), None, "no variance"),
        (bt.Measurements(100, 5, 1), "flat", "needs a prior on the lift"),
    ],
)
def test_bad_means_are_named(control, prior, message):
    with pytest.raises(bt.BettestError, match=message):
        bt.analyze({"control": control, "new": bt.Measurements(100, 5, 1)}, prior)


@pytest.mark.parametrize(("count", "message"), [(1, "only one"), (65, "limit of 64")])
def test_the_number_of_arms_is_bounded(count, message):
    with pytest.raises(bt.BettestError, match=message):
        bt.analyze(dict.fromkeys(range(count), GOOD))


@pytest.mark.parametrize(
    ("names", "control"),
    [
        (["new", "Control"], "Control"),
        (["B", "A"], "A"),
        ([1, 0], "0"),
        (["old", "new"], "old"),
        (["Original", "A"], "Original"),
        (["A", "B (Control)"], "B (Control)"),
    ],
)
def test_the_control_is_the_one_so_named_or_the_first(names, control):
    assert bt.analyze(dict.fromkeys(names, GOOD)).arms[0]["name"] == control


def test_numpy_counts_are_taken():
    arms = {"a": np.array([20, 100], dtype=np.int8), "b": (np.float32(30), np.uint64(100))}
    assert bt.analyze(arms).to_dict() == bt.analyze({"a": GOOD, "b": (30, 100)}).to_dict()
