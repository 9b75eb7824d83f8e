import numpy as np
import pytest
from scipy import stats

from bettest.inference.draws import Draws


@pytest.mark.parametrize("family", [stats.t(3, 0.1, 0.05), stats.uniform(), stats.expon()])
def test_the_density_and_quantiles_are_those_drawn_from(family):
    values = family.rvs(100_000, random_state=0)
    levels = np.array([0, 0.02, 0.3, 0.5, 0.9, 1])
    assert Draws(values).quantile(levels) == pytest.approx(np.quantile(values, levels))
    points = family.ppf(levels[1:-1])
    assert Draws(values).pdf(points) == pytest.approx(family.pdf(points), rel=0.1)
