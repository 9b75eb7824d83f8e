"""Users' models: `check` and `calibrate` against one NUTS fit of the same model."""

import logging

import numpy as np
from timing import report, seconds

import bettest as bt

NAMES = {"control": "p_old", "treatment": "p_new"}
BELIEF = bt.Belief(within=0.1, mass=0.8)


def logistic(scale, users=None):
    """Of two arms' totals, or with a row and a covariate for each of `users`."""
    from bettest.inference.stack import pm

    with pm.Model() as model:
        intercept, effect = pm.Normal("intercept", -3.7, 0.5), pm.Normal("effect", 0, scale)
        p_old = pm.Deterministic("p_old", pm.math.invlogit(intercept))
        p_new = pm.Deterministic("p_new", pm.math.invlogit(intercept + effect))
        if users is None:
            pm.Binomial("bought", 40_000, pm.math.stack([p_old, p_new]), observed=[950, 1100])
        else:
            treated, covariate, bought = users
            log_odds = intercept + effect * treated + pm.Normal("slope", 0, 1) * covariate
            pm.Bernoulli("bought", logit_p=log_odds, observed=bought)
    return model


def built_in(scale):
    return bt.pymc_model(bt.CorrelatedPrior(bt.Beta(15, 600), bt.StudentT(3, 0, scale)))


def run():
    from bettest.inference.stack import pm

    logging.getLogger("pymc").setLevel(logging.ERROR)
    rng, rows = np.random.default_rng(0), 1_000_000
    users = rng.integers(2, size=rows), rng.normal(size=rows), rng.binomial(1, 0.024, rows)
    model = logistic(0.08)
    (nuts,) = seconds(
        lambda: pm.sample(model=model, chains=4, random_seed=0, progressbar=False), rounds=2
    )
    work = {
        "check, logistic": lambda: bt.check(model, **NAMES),
        "calibrate, logistic": lambda: bt.calibrate(logistic, BELIEF, **NAMES),
        "calibrate, with a million rows": lambda: bt.calibrate(
            lambda scale: logistic(scale, users), BELIEF, **NAMES
        ),
        "calibrate, a truncated Student-t": lambda: bt.calibrate(built_in, BELIEF),
    }
    for name, call in work.items():
        (ours,) = seconds(call, rounds=2)
        report(name, ours, nuts, "one NUTS fit")
