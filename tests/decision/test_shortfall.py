"""Finding the days and segments in which an arm lost visitors."""

import numpy as np
import pytest

from bettest.decision.shortfall import Shortfall


def located(kept, rng, in_order=True, each=3000, split=(0.5, 0.5)):
    visitors = rng.poisson(2 * each * np.array(split) * np.c_[np.ones(len(kept)), kept]) * 1.0
    rows = Shortfall.of(visitors.sum(axis=0), split).by(visitors, in_order)
    return rows.stands_out.nonzero()[0].tolist()


@pytest.mark.parametrize("split", [(0.5, 0.5), (0.8, 0.2)])
@pytest.mark.parametrize("bad", [[0], [13], [4, 5, 6], [3, 5], [1, 9, 10], list(range(2, 14))])
@pytest.mark.parametrize("in_order", [True, False])
def test_the_rows_that_lost_visitors_are_found(bad, split, in_order):
    kept = np.ones(14)
    kept[bad] = 0.6
    if in_order or len(bad) < 7:
        assert located(kept, np.random.default_rng(0), in_order, split=split) == bad
    else:
        assert set(located(kept, np.random.default_rng(0), in_order, split=split)) <= set(bad)


@pytest.mark.parametrize(("in_order", "each"), [(True, 3000), (False, 3000), (True, 8)])
def test_an_even_loss_is_seldom_put_down_to_some_rows(in_order, each):
    rng = np.random.default_rng(0)
    leads = sum(bool(located(np.full(14, 0.9), rng, in_order, each)) for _ in range(500))
    assert leads <= 10


def test_what_is_missing_is_counted_from_the_fullest_arm():
    found = Shortfall.of(np.array([6000.0, 2400, 3000]), (0.5, 0.25, 0.25))
    assert (found.short, found.missing.tolist()) == (1, [600])
