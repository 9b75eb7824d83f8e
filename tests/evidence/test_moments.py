import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulated import moments

from bettest.evidence.moments import Moments


@st.composite
def cells(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    sizes = draw(st.lists(st.integers(1, 20), min_size=2, max_size=6))
    offset = draw(st.sampled_from([0.0, -5.0, 1e6]))
    return [rng.normal(offset, 1, (size, 3)) for size in sizes]


def assert_same(found, expected):
    assert found.count == pytest.approx(expected.count)
    assert found.total == pytest.approx(expected.total, rel=1e-12, abs=1e-6)
    assert found.comoment == pytest.approx(expected.comoment, abs=1e-5)


@given(cells())
def test_pooling_gives_the_moments_of_the_union(parts):
    group = np.arange(len(parts)) % 2
    assert_same(moments(*parts).pool(group, 2), moments(*map(np.vstack, (parts[::2], parts[1::2]))))


@given(cells())
def test_a_part_can_be_taken_out_again(parts):
    rest = moments(np.vstack(parts)).without(moments(parts[0]))
    assert_same(rest, moments(np.vstack(parts[1:])))


@given(cells())
def test_a_combination_has_the_moments_of_the_combined_rows(parts):
    weights = np.array([1.0, -2.0, 1.0])
    combined = moments(*parts).combine(np.tile(weights, (len(parts), 1)))
    assert_same(combined, moments(*(part @ weights for part in parts)))


def test_each_way_in_gives_the_same_moments():
    flags = np.r_[np.ones(3), np.zeros(7)]
    shifted = flags[:, None] - 5
    for found in (
        Moments.of_counts([3], [10]),
        Moments.of_means([10], [0.3], [flags.std(ddof=1)]),
        Moments.of_sums(np.array([10.0]), shifted.sum(0)[None], (shifted.T @ shifted)[None], 5),
    ):
        assert_same(found, moments(flags))
