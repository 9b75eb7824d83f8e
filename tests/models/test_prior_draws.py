"""The prior draws of users' models, against closed forms."""

import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from pymc.pytensorf import find_rng_nodes
from scipy import stats

import bettest as bt

ROWS = np.random.default_rng(0).normal(size=(30, 3))


def model_of(define):
    with pm.Model() as model:
        pm.Deterministic("lift", define())
    return model


def vector():
    return pm.Normal("vector", [0, 1, 2])


def named_dimensions():
    with warnings.catch_warnings(action="ignore"):
        import pymc.dims as pmd
    pm.modelcontext(None).add_coord("arm", ["a", "b"])
    return (2 * pmd.HalfNormal("x", 1, dims="arm")).values[0]


def correlated():
    _, correlations, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    return correlations[0, 1]


def custom(random):
    return pm.CustomDist("x", pm.Normal("centre"), random=random)


def laplace():
    """A Normal whose variance is Exponential."""
    return pm.Normal("x", 0, pm.math.sqrt(pm.Exponential("tau", 2)))


CLOSED_FORMS = {
    "a whole-number rate": (laplace, stats.laplace(0, 0.5)),
    "a whole-number rate in data": (
        lambda: pm.Gamma("x", 3, pm.Data("rate", np.int32(2))),
        stats.gamma(3, scale=0.5),
    ),
    "custom, one value whatever the size": (
        lambda: custom(lambda centre, rng, size: centre + rng.normal()),
        stats.norm(0, 2**0.5),
    ),
    "custom, reducing its own draws": (
        lambda: custom(lambda centre, rng, size: np.mean(centre + rng.normal(size=4))),
        stats.norm(0, 1.25**0.5),
    ),
    "truncated": (
        lambda: pm.Truncated("x", pm.Exponential.dist(1), upper=2),
        stats.truncexpon(2),
    ),
    "zero sum": (lambda: pm.ZeroSumNormal("x", shape=4)[0], stats.norm(0, 0.75**0.5)),
    "correlated": (correlated, stats.beta(2, 2, -1, 2)),
    "regression": (
        lambda: (pm.Data("rows", ROWS) @ vector()).mean(),
        stats.norm(ROWS.mean(0) @ [0, 1, 2], np.linalg.norm(ROWS.mean(0))),
    ),
    "filled in": (
        lambda: pt.set_subtensor(pt.zeros(4)[1:], vector()).cumsum()[-1],
        stats.norm(3, 3**0.5),
    ),
    "named dimensions": (named_dimensions, stats.halfnorm(0, 2)),
}


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_draws_follow_the_closed_form(name):
    define, expected = CLOSED_FORMS[name]
    lifts = bt.check(model_of(define), lift="lift", draws=2000).lift.values
    assert stats.kstest(lifts, expected.cdf).pvalue > 0.001


def test_both_arms_come_from_one_draw_of_their_parent():
    with pm.Model() as model:
        pm.Normal("mean_new", 1.1 * pm.Normal("mean_old", 10), 1e-9)
    check = bt.check(model, control="mean_old", treatment="mean_new", draws=50)
    assert check.lift.values == pytest.approx(0.1)


def test_every_call_gives_the_same_answer_and_leaves_the_model_alone():
    model = model_of(laplace)

    def state():
        rngs = find_rng_nodes(model.basic_RVs)
        return [(rng, rng.get_value().bit_generator.state) for rng in rngs], dict(model.named_vars)

    before = state()
    first, second, other = (
        bt.check(model, lift="lift", draws=500, random_seed=seed).to_dict() for seed in (1, 1, 2)
    )
    assert state() == before
    pm.draw(model["lift"], 3)
    assert first == second == bt.check(model, lift="lift", draws=500, random_seed=1).to_dict()
    assert first != other


def random_length():
    return pm.Normal("steps", 0, 0.1, shape=(pm.DiscreteUniform("count", 1, 4),))


def test_a_sum_of_a_random_number_of_steps_is_a_mixture_of_normals():
    check = bt.check(model_of(lambda: random_length().sum()), lift="lift", draws=2000)
    scales = 0.1 * np.sqrt([[1], [2], [3], [4]])
    found = stats.kstest(check.lift.values, lambda x: stats.norm.cdf(x, 0, scales).mean(axis=0))
    assert found.pvalue > 0.001
    assert check.drivers[0].variable == "steps"
    assert check.drivers[0].share > 0.9


@pytest.mark.parametrize("lift", ["lift", "steps[0]", lambda draws: draws["steps"][..., 0]])
def test_a_lift_of_a_random_shape_is_refused(lift):
    with pytest.raises(bt.BettestError, match="shape that changes from draw to draw"):
        bt.check(model_of(random_length), lift=lift, draws=100)


def test_an_entry_that_some_draws_lack_is_refused():
    with pytest.raises(bt.BettestError, match="an index that can leave its range"):
        bt.check(model_of(lambda: random_length()[3]), lift="lift")


def test_a_random_shape_that_the_lift_does_not_need_is_no_fault():
    model = model_of(lambda: (random_length(), pm.Normal("gain"))[1])
    check = bt.check(model, lift=lambda draws: draws["gain"], draws=500)
    assert stats.kstest(check.lift.values, stats.norm.cdf).pvalue > 0.001


@pytest.mark.parametrize("alpha", [0.05, 0.002])
def test_a_sparse_dirichlet_has_its_beta_marginal(alpha):
    model = model_of(lambda: pm.Dirichlet("weights", np.full(3, alpha))[0])
    check, sizes = bt.check(model, lift="lift", draws=2000), np.array([0.01, 0.5, 0.99])
    missed = np.abs(check.share(sizes) - stats.beta.sf(sizes, alpha, 2 * alpha))
    assert (missed < 4 * check.share_error(sizes)).all()


@pytest.mark.parametrize(
    "define",
    [
        lambda: pm.Beta("x", 0.002, 0.002),
        lambda: pm.Gamma("x", 0.001, 1),
        lambda: pm.StickBreakingWeights("x", alpha=0.01, K=20)[0],
        lambda: pm.VonMises("x", 3, 1),
        lambda: pm.TruncatedNormal("x", 0, 1, lower=-1e12, upper=1e12),
    ],
)
def test_draws_on_the_edge_of_their_range_are_no_constraint(define):
    assert len(bt.check(model_of(define), lift="lift", draws=50).lift.values) == 50


@pytest.mark.parametrize(
    ("family", "transform"),
    [
        (pm.Normal, transforms.log),
        (pm.Normal, transforms.Interval(-1, 1)),
        (pm.Normal, transforms.ZeroSumTransform([-1])),
        (pm.HalfNormal, transforms.simplex),
    ],
)
def test_a_transform_that_narrows_the_prior_is_refused(family, transform):
    model = model_of(lambda: family("x", shape=3, default_transform=transform)[0])
    with pytest.raises(bt.BettestError, match="x is constrained by its transform"):
        bt.check(model, lift="lift")
