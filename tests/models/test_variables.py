"""Finding the lift among a user's draws."""

import numpy as np
import pytest
import xarray

import bettest as bt
from bettest.models.variables import named_draws

SHAPE = (2, 50)
OLD = np.random.default_rng(0).uniform(0.1, 0.2, SHAPE)


def container(coords=None, **variables):
    """Each variable is an array, or its own dimensions and an array."""
    split = {k: v if isinstance(v, tuple) else ((), v) for k, v in variables.items()}
    arrays = {name: (("chain", "draw", *dims), values) for name, (dims, values) in split.items()}
    return xarray.DataTree.from_dict({"posterior": xarray.Dataset(arrays, coords)})


def find(draws, **names):
    return named_draws(draws, "posterior", **names)


def test_every_way_of_naming_gives_the_same_lift():
    both = (["arm"], np.stack([OLD, 1.1 * OLD], axis=-1))
    draws = container({"arm": ["A", "B"]}, old=OLD, new=1.1 * OLD, gain=0 * OLD + 0.1, p=both)
    for names in (
        {"control": "old", "treatment": "new"},
        {"control": "p[A]", "treatment": lambda d: d["p"].sel(arm="B")},
        {"lift": "gain"},
        {"lift": lambda d: d["new"] / d["old"] - 1},
        {"lift": lambda d: d["new"].values / d["old"].values - 1},
    ):
        found = find(draws, **names)
        assert found.labels == ("treatment",)
        np.testing.assert_allclose(found.lifts, np.full((1, *SHAPE), 0.1))
        assert (found.control is None) == ("lift" in names)
        assert not found.lifts.flags.writeable


def test_a_vector_has_a_label_for_each_lift():
    new = (["arm"], OLD[..., None] * [1.1, 0.8])
    found = find(container({"arm": ["B", "C"]}, old=OLD, new=new), control="old", treatment="new")
    assert found.labels == ("B", "C")
    np.testing.assert_allclose(found.lifts.mean(axis=(1, 2)), [0.1, -0.2])
    np.testing.assert_array_equal(found.control[1], OLD)


def test_vectors_with_made_up_dimensions_pair_by_position():
    old = OLD[..., None] * [1, 2]
    draws = container(old=(["old_dim_0"], old), new=(["new_dim_0"], old * [1.1, 1.2]))
    found = find(draws, control="old", treatment="new")
    assert found.labels == ("new[0]", "new[1]")
    np.testing.assert_allclose(found.lifts.mean(axis=(1, 2)), [0.1, 0.2])


def test_means_say_so_and_may_be_negative():
    draws = container(old=-10 * OLD, new=-5 * OLD, mu_old=-10 * OLD, mu_new=-5 * OLD)
    with pytest.raises(bt.BettestError, match=r"cannot be a conversion rate.*kind='continuous'"):
        find(draws, control="old", treatment="new")
    for found in (
        find(draws, control="old", treatment="new", kind="continuous"),
        find(draws, control="mu_old", treatment="mu_new"),
    ):
        assert found.kind == "continuous"
        np.testing.assert_allclose(found.lifts, 0.5)


def test_the_builders_names_need_not_be_given():
    found = find(bt.analyze({"a": (100, 1000), "b": (120, 1000), "c": (90, 1000)}).to_arviz())
    assert (found.labels, found.kind) == (("b", "c"), "conversions")
    np.testing.assert_allclose(found.lifts, found.treatment / found.control - 1)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({}, "Say where the lift is.*old, new"),
        ({"lift": "nwe"}, "choose from old, new.*Did you mean 'new'"),
        ({"lift": lambda d: d["absent"]}, "The variables are old, new"),
        ({"lift": lambda d: d["old"].mean()}, "each chain and draw"),
        ({"lift": 0.1}, "name or a function"),
        ({"lift": "gaps"}, "NaN or infinite"),
        ({"lift": "rows"}, "average over them"),
        ({"lift": "old[A]"}, "has no entry"),
        ({"control": "old"}, "Name both arms"),
        ({"control": "old", "treatment": "old"}, "name two arms"),
        ({"control": "zero", "treatment": "new"}, "undefined"),
        ({"control": "old", "treatment": "new", "kind": "means"}, "Unknown kind"),
    ],
)
def test_bad_names_and_draws_are_refused(names, message):
    rows = (["row"], np.zeros((*SHAPE, 501)))
    gaps = np.where(OLD > 0.19, np.nan, OLD)
    with pytest.raises(bt.BettestError, match=message):
        find(container(old=OLD, new=OLD, gaps=gaps, zero=0 * OLD, rows=rows), **names)


def test_a_missing_group_is_named():
    with pytest.raises(bt.BettestError, match="no prior group"):
        named_draws(container(old=OLD), "prior", lift="old")


@pytest.mark.parametrize(
    ("coords", "control", "labels"),
    [
        ({"arm": ["A", "B", "C"]}, "p[B]", ("A", "C")),
        ({"arm": ["A", "B", "C"]}, "p[1]", ("A", "C")),
        ({"arm": [1, 2, 3]}, "p[2]", ("p[1]", "p[3]")),
        (None, "p[1]", ("p[0]", "p[2]")),
    ],
)
def test_the_control_is_not_among_the_treatments_of_its_own_vector(coords, control, labels):
    draws = container(coords, p=(["arm"], OLD[..., None] * [0.9, 1, 1.2]))
    found = find(draws, control=control, treatment="p")
    assert found.labels == labels
    np.testing.assert_allclose(found.lifts.mean(axis=(1, 2)), [-0.1, 0.2])
