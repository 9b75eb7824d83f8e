"""Draws of true lifts from the full hierarchical posterior, in which the prior is uncertain too.

Choosing tests by their data does not bias a posterior, so the winners need no other correction.
The prior's three parameters are drawn by importance sampling around their mode, and then the
lifts from their posteriors under each draw.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from bettest.inference.likelihood_tables import LikelihoodTables
from bettest.tasks.learn.history import History
from bettest.tasks.learn.model import (
    CENTRE,
    SCALE,
    TAILS,
    Model,
    refuse_implausible,
    starting_point,
)
from bettest.values.distribution import Array, Index
from bettest.values.families import StudentT
from bettest.values.progress import track

# The density of log sigma rises as this power of sigma. A flat prior on sigma (1) overstates
# winners where noise swamps the lifts, and one on log sigma (0) understates them and is improper.
# This and the priors below were tuned on simulated quarters; benchmarks/impact.py checks them.
_SCALE_POWER = 0.4
_LARGE_SCALE = 0.25  # past this the density falls, so that a handful of tests is enough
# log(nu - 1) is Normal, with room for both the heaviest tails and next to Normal ones.
_TAILS_CENTRE, _TAILS_SD = math.log(10), 2.0
_CENTRES = StudentT(3, 0, 0.025)  # the centre of many lifts is smaller than one lift is
# Two comparisons of one evenly split experiment have a correlation of 0.5. Their squares, which are
# what tells of the scale, have this one.
_SHARED_CONTROL = 0.25

_LOCAL_POINTS, _DEFENSIVE_POINTS = 250, 100
_STANDARD = StudentT(4, 0, 1)  # for proposals, whose tails must be above the posterior's
# Fewer draws are taken where so much shipped that they would pass 16 MB.
_MOST_DRAWS, _FEWEST_DRAWS, _MOST_VALUES = 20_000, 400, 2_000_000


class HierarchicalDraws(NamedTuple):
    """Equally likely draws, a row each."""

    points: Array  # of the model
    lifts: Array  # a column a chosen comparison


def _log_hyperprior(mu: Array, log_sigma: Array, log_tails: Array) -> Array:
    centre = _CENTRES.logpdf(mu)
    scale = _SCALE_POWER * log_sigma - np.log1p((np.exp(log_sigma) / _LARGE_SCALE) ** 2)
    density: Array = centre + scale - ((log_tails - _TAILS_CENTRE) / _TAILS_SD) ** 2 / 2
    return density


def draw_lifts(
    history: History, chosen: Index, rng: np.random.Generator, progressbar: bool
) -> HierarchicalDraws:
    """Learn from every comparison, and draw the true lifts of the `chosen` ones together."""
    tables = LikelihoodTables(history.pairs)
    model = Model(tables, "student_t", (CENTRE, SCALE, TAILS), _log_hyperprior)
    # Comparisons that share a control tell less than as many independent ones: a design effect.
    treatments = np.bincount(history.experiment)[history.experiment]
    weights = 1 / (1 + _SHARED_CONTROL * (treatments - 1))
    mode = model.mode(starting_point(history.pairs), weights)
    refuse_implausible(model.lift(mode), history.kind)
    points, chances = _weighted_points(model, mode, weights, rng, progressbar)

    draws = int(np.clip(_MOST_VALUES // max(len(chosen), 1), _FEWEST_DRAWS, _MOST_DRAWS))
    counts = np.diff(np.round(np.r_[0, chances.cumsum()] * draws)).astype(np.intp)
    lifts = np.empty((draws, len(chosen)))
    if len(chosen):
        blocks = np.split(lifts, counts.cumsum()[:-1])
        for at in track(counts.nonzero()[0].tolist(), "Totalling", progressbar):
            levels = _latin_hypercube(blocks[at].shape, rng)
            blocks[at][:] = tables.quantiles(model.lift(points[at]), chosen, levels)
    return HierarchicalDraws(points.repeat(counts, axis=0), lifts)


def _weighted_points(
    model: Model, mode: Array, weights: Array, rng: np.random.Generator, progressbar: bool
) -> tuple[Array, Array]:
    """Points around the mode, and their importance weights."""
    covariance = model.derivatives(mode, weights)[0].covariance
    steps, log_proposal = _propose(covariance, _TAILS_CENTRE - mode[TAILS], rng)
    power = 1 + _SCALE_POWER * steps[:, SCALE]
    steps, log_proposal, power = (each[power > 0] for each in (steps, log_proposal, power))
    steps[:, SCALE] = np.log(power) / _SCALE_POWER
    log_proposal += np.log(power)
    # The model cannot be computed past its bounds, where its evidence is as at them. The
    # hyperprior is not, so it is taken where the step really leads.
    points = model.moved(mode, steps)
    log_hyperprior = model.log_hyperprior(points[:, CENTRE], *(mode + steps)[:, [SCALE, TAILS]].T)
    log_evidence = [
        weights @ model.log_evidence(point) for point in track([*points], "Learning", progressbar)
    ]
    return points, special.softmax(log_evidence + log_hyperprior - log_proposal)


def _propose(
    covariance: Array, to_prior_tails: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Steps from the mode, and their log density under a mixture of two proposals.

    The scale's step is linear in the power of sigma on which the hyperprior is flat. One proposal
    follows the curvature at the mode. But where noise swamps the lifts, all smaller scales fit
    about as well, with any tails. So a defensive one spreads evenly from no scale to the mode's.
    """
    root = np.linalg.cholesky(covariance)
    uniform = _latin_hypercube((_LOCAL_POINTS, len(root)), rng)
    local = _STANDARD.quantile(uniform) @ root.T

    uniform = _latin_hypercube((_DEFENSIVE_POINTS, len(root)), rng)
    lowest, others = -1 / _SCALE_POWER, [CENTRE, TAILS]
    middle, width = np.array([0, to_prior_tails]), np.array([root[CENTRE, CENTRE], _TAILS_SD])
    defensive = lowest * uniform
    defensive[:, others] = middle + width * _STANDARD.quantile(uniform[:, others])

    steps = np.vstack([local, defensive])
    near = _STANDARD.pdf(np.linalg.solve(root, steps.T)).prod(axis=0) / root.diagonal().prod()
    far = (_STANDARD.pdf((steps[:, others] - middle) / width) / width).prod(axis=1)
    far *= (steps[:, SCALE] < 0) / -lowest
    return steps, np.log(_LOCAL_POINTS * near + _DEFENSIVE_POINTS * far)


def _latin_hypercube(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Uniform draws whose columns are independent, and each spread evenly over 0 to 1."""
    strata = rng.permuted(np.broadcast_to(np.arange(shape[0])[:, None], shape), axis=0)
    levels: Array = (strata + rng.random(shape)) / shape[0]
    return levels
