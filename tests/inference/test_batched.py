"""Batches of prior draws, against PyMC's own forward sampler."""

import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from bettest.models.batched import BatchSampler

ROWS = np.random.default_rng(0).normal(size=(30, 3))


def tau():
    return pm.HalfNormal("tau", 1)


def vector():
    return pm.Normal("vector", [0, 1, 2])


def named_dimensions():
    with warnings.catch_warnings(action="ignore"):
        import pymc.dims as pmd
    pm.modelcontext(None).add_coord("arm", ["a", "b"])
    return (2 * pmd.Normal("x", 1, pmd.HalfNormal("tau"), dims="arm")).values


def correlated():
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    return pm.MvNormal("x", np.zeros(2), chol=chol)


VARIABLES = {
    "hierarchy": lambda: pm.Normal("x", vector(), tau(), shape=(2, 3)),
    "truncated": lambda: pm.Truncated("x", pm.Gamma.dist(2, 1), upper=1 + tau(), shape=2),
    "rejection": lambda: pm.Truncated("x", pm.Poisson.dist(2), lower=1, upper=4),
    "zero sum": lambda: pm.ZeroSumNormal("x", sigma=tau(), shape=4),
    "mixture": lambda: pm.NormalMixture("x", pm.Dirichlet("w", [1, 2]), [0, 3], tau()),
    "correlated": correlated,
    "regression": lambda: pm.math.invlogit(pm.Data("rows", ROWS) @ vector()).mean(),
    "indexed": lambda: vector()[[0, 2, 2]][1:] * pm.Bernoulli("switch", 0.5),
    "random index": lambda: vector()[pm.Categorical("which", [0.2, 0.3, 0.5])],
    "filled in": lambda: pt.set_subtensor(pt.zeros(4)[1:], vector()).cumsum(),
    "custom": lambda: pm.CustomDist("x", tau(), random=lambda s, rng, size: rng.normal(1, s, size)),
    "named dimensions": named_dimensions,
}


@pytest.mark.parametrize("name", VARIABLES)
def test_draws_agree_with_pymc(name):
    with pm.Model():
        variable = VARIABLES[name]()
    ours = BatchSampler(1500, [0], {}).sample(variable)
    theirs = pm.draw(variable, 400, random_seed=1, mode="FAST_COMPILE")
    assert ours.shape[1:] == theirs.shape[1:]
    for one, other in zip(ours.reshape(1500, -1).T, theirs.reshape(400, -1).T, strict=True):
        assert stats.ks_2samp(one, other, method="asymp").pvalue > 0.001


def test_a_child_is_drawn_from_its_own_draw_of_the_parent():
    with pm.Model():
        parent = pm.Normal("parent", shape=3)
        child = pm.Normal("child", parent, 1e-9, shape=(3, 3))
    sampler = BatchSampler(3, [0], {})
    np.testing.assert_allclose(sampler.sample(child)[:, 1], sampler.sample(parent), atol=1e-7)
    held = BatchSampler(3, [0], {parent: [1, 2, 3]}).sample(child)
    np.testing.assert_allclose(held, np.broadcast_to([1, 2, 3], (3, 3, 3)), atol=1e-7)
