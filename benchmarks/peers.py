"""The other tools, each asked for a chance to win, an interval of the lift and an expected loss."""

import contextlib
import functools
import io
import logging
import shutil
import subprocess
import sys
import time
from pathlib import Path

import bettest as bt

FOLDER = Path(__file__).parent / ".peers" / sys.implementation.cache_tag
TEA_TASTING = "2.0.0" if sys.version_info >= (3, 12) else "1.14.0"  # the newest for each
NORMAL = bt.CorrelatedPrior(lift=bt.Normal(0, 0.1))


def install():
    """Put the peers in a folder of their own, without their old pins, and on the import path."""
    if not (FOLDER / f"tea_tasting-{TEA_TASTING}.dist-info").exists():
        shutil.rmtree(FOLDER, ignore_errors=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(FOLDER)]
        subprocess.run([*pip, "pydantic", "mpmath"], check=True)
        peers = [
            "bayesian-testing==0.10.0",
            "cprior==0.4.0",
            "gbstats==0.8.0",
            f"tea-tasting=={TEA_TASTING}",
        ]
        subprocess.run([*pip, "--no-deps", *peers], check=True)
    sys.path.append(str(FOLDER))


@functools.cache
def _gbstats():
    from gbstats.bayesian import tests
    from gbstats.models.statistics import ProportionStatistic

    prior = tests.GaussianPrior(NORMAL.lift.mu, NORMAL.lift.sigma**2, proper=True)
    return (
        tests.EffectBayesianABTest,
        ProportionStatistic,
        tests.EffectBayesianConfig(prior_effect=prior),
    )


def gbstats(*arms):
    test, statistic, config = _gbstats()
    found = test(*(statistic(n=n, sum=x) for x, n in arms), config).compute_result()
    return found.chance_to_win, found.ci, found.risk[1]


def bayesian_testing(*arms):
    from bayesian_testing.experiments import BinaryDataTest

    test = BinaryDataTest()
    for name, (x, n) in zip("ab", arms, strict=True):
        test.add_variant_data_agg(name, n, x, a_prior=1, b_prior=1)
    found = test.evaluate(seed=0)[1]
    return found["prob_being_best"], None, found["expected_loss"]  # it has no interval of the lift


def cprior(*arms):
    from cprior.models import BernoulliABTest, BernoulliModel

    models = (BernoulliModel(alpha=1 + x, beta=1 + n - x) for x, n in arms)
    # Unseeded, since it would give both arms the same seed and so correlate their draws.
    test = BernoulliABTest(*models, simulations=100_000)
    interval = test.expected_loss_relative_ci(variant="A", interval_length=0.95)
    return test.probability(variant="B"), interval, test.expected_loss(variant="B")


def nuts_trace(prior, arms):
    """PyMC's own defaults, with 4 chains of 1,000 draws."""
    import pymc as pm

    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    with bt.pymc_model(prior, dict(enumerate(arms))), contextlib.redirect_stderr(io.StringIO()):
        return pm.sample(1000, chains=4, random_seed=0, progressbar=False)


def nuts(*arms):
    lift = nuts_trace(NORMAL, arms)["posterior"]["relative_lift"]
    return float((lift > 0).mean()), lift.quantile([0.025, 0.975]).values, (-lift).clip(0).mean()


@functools.cache
def nuts_seconds(prior=NORMAL, arms=((200, 10_000), (230, 10_000))):
    """The time of one fit, once its code has been compiled."""
    nuts_trace(prior, arms)
    start = time.perf_counter()
    nuts_trace(prior, arms)
    return time.perf_counter() - start
