"""The hierarchical model of an archive: true lifts from one Normal or Student-t, plus noise.

A `point` holds its parameters as (mu, log sigma, log(nu - 1)). With nu above 1 there is a mean.
A learnt prior is the point's posterior mode, and a total impact integrates over the point.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special

from bettest.evidence.archive import Kind
from bettest.evidence.moments import sum_by
from bettest.evidence.pairs import Pairs
from bettest.inference.likelihood_tables import LikelihoodTables
from bettest.tasks.learn.sampling import sampling_of
from bettest.tasks.learn.selection import Comparisons
from bettest.values import words
from bettest.values.distribution import Array, Index, Mask
from bettest.values.errors import BettestError
from bettest.values.priors import Beta, FamilyName, LiftFamily, Normal, StudentT
from bettest.values.progress import track

CENTRE, SCALE, TAILS = range(3)  # the places in a point
DEFAULT_TAILS = math.log(3 - 1)  # the default prior's
_LOWEST = np.array([-0.99, math.log(1e-7), math.log(1e-3)])
_HIGHEST = np.array([100.0, math.log(100.0), math.log(1e3)])
FARTHEST_CENTRE, _WIDEST_SCALE = 0.9, 5.0  # of any real programme's lifts

_SPACING = 1e-3  # of finite differences, in sigmas for the centre
_TOLERANCE = 1e-4  # of a mode, in standard errors
_FLATTEST = 1e-3  # the least curvature, so that a flat direction has a finite variance
_EVIDENCE_OF_SPREAD = 3.0  # in log likelihood, over every lift being the same
_WEIGHT_PENALTY = 1.5  # on log(alpha + beta), which alike controls would send to infinity
_SUREST_SHAPE = 400.0  # baselines drift, so none is known to better than 5% of itself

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


class Derivatives(NamedTuple):
    """A log posterior, and its derivatives by the free parameters. The centre's are in sigmas."""

    value: float
    gradient: Array
    hessian: Array
    scores: Array  # the gradient of each comparison's own log likelihood, a row each

    @property
    def covariance(self) -> Array:
        """The inverse of the curvature, made positive where it is not."""
        curvatures, axes = np.linalg.eigh(self.hessian)
        inverse: Array = (axes / np.maximum(np.abs(curvatures), _FLATTEST)) @ axes.T
        return inverse


@dataclass(frozen=True, eq=False)
class Model:
    """A distribution of true lifts for an archive. Its methods take a weight for each comparison.

    Attributes:
        tables: The likelihood of each comparison.
        log_hyperprior: The log density of points, or a penalty on them, from their three columns.
        point: The parameters.
        family: Of the true lifts.
        fixed: The places in the point that are not fitted.
    """

    tables: LikelihoodTables
    log_hyperprior: Callable[[Array, Array, Array], Array]
    point: Array
    family: FamilyName = "student_t"
    fixed: tuple[int, ...] = ()

    @property
    def free(self) -> list[int]:
        """The places in the point that are fitted."""
        places = [CENTRE, SCALE] if self.family == "normal" else [CENTRE, SCALE, TAILS]
        return [place for place in places if place not in self.fixed]

    @property
    def lift(self) -> LiftFamily:
        """The distribution of true lifts."""
        mu, sigma, nu = _parameters(self.point)
        return Normal(mu, sigma) if self.family == "normal" else StudentT(nu, mu, sigma)

    def at(self, point: Array) -> "Model":
        """The same model with other parameters."""
        return replace(self, point=point)

    def with_default_tails(self) -> "Model":
        """The same model with nu fixed at the default prior's."""
        point = np.r_[self.point[:TAILS], DEFAULT_TAILS]
        return replace(self, point=point, fixed=(*self.fixed, TAILS))

    def log_evidence(self) -> Array:
        """The log marginal likelihood of each comparison."""
        return self.tables.log_evidence([self.lift])[:, 0]

    def point_after(self, step: Array) -> Array:
        """Where a step in the free parameters leads, or each of many. The centre's is in sigmas."""
        whole = np.zeros((*step.shape[:-1], len(self.point)))
        whole[..., self.free] = step
        whole[..., CENTRE] *= math.exp(self.point[SCALE])
        moved: Array = np.clip(self.point + whole, _LOWEST, _HIGHEST)
        return moved

    def derivatives(self, weights: Array | Mask) -> Derivatives:
        """By finite differences, all in one call so that they share a mesh and are smooth."""
        size = len(self.free)
        unit, crossed = np.eye(size), list(combinations(range(size), 2))
        steps = [np.zeros(size), *unit, *-unit, *(unit[i] + unit[j] for i, j in crossed)]
        points = self.point_after(_SPACING * np.array(steps))
        evidence = self.tables.log_evidence([self.at(point).lift for point in points])
        values = weights @ evidence + self.log_hyperprior(*points.T)
        up, down, mixed = np.split(values[1:] - values[0], [size, 2 * size])
        hessian = np.diag(up + down)
        for rise, (i, j) in zip(mixed, crossed, strict=True):
            hessian[i, j] = hessian[j, i] = rise - up[i] - up[j]
        scores = evidence[:, 1 : size + 1] - evidence[:, size + 1 : 2 * size + 1]
        span = 2 * _SPACING
        return Derivatives(values[0], (up - down) / span, hessian / _SPACING**2, scores / span)

    def fitted(self, weights: Array | Mask) -> "Model":
        """The model at its posterior mode."""
        from scipy import optimize

        @cache
        def loss(*step: float) -> tuple[float, Array, Array]:
            moved = self.at(self.point_after(np.array(step)))
            value, gradient, hessian, _ = moved.derivatives(weights)
            # The optimiser's centre moves in the start's sigmas, not in this point's.
            unit = np.where(np.equal(self.free, CENTRE), self.lift.sigma / moved.lift.sigma, 1)
            return -value, -gradient * unit, -hessian * np.outer(unit, unit)

        # A gradient of the root of the sample's size is about one standard error from the mode.
        gradient = _TOLERANCE * math.sqrt(weights.sum())
        found = optimize.minimize(
            lambda step: loss(*step)[:2],
            np.zeros(len(self.free)),
            method="trust-exact",
            jac=True,
            hess=lambda step: loss(*step)[2],
            options={"gtol": gradient, "max_trust_radius": 2.0, "maxiter": 100},
        )
        return self.at(self.point_after(found.x))

    def shows_spread(self, used: Mask) -> bool:
        """Whether the true lifts differ by more than sampling noise would explain."""
        no_spread = np.array([self.point[CENTRE], _LOWEST[SCALE], DEFAULT_TAILS])
        all_the_same = replace(self, family="normal", point=no_spread).log_evidence()
        return bool((self.log_evidence() - all_the_same)[used].sum() > _EVIDENCE_OF_SPREAD)

    def intervals(self, experiment: Index) -> dict[str, tuple[float, float]]:
        """95% intervals of the free parameters, for a fit to every comparison.

        The variances are cluster-robust (sandwich) ones, since an experiment's arms share a
        control. Those run low for a few experiments, so none is below what the curvature gives.
        """
        derivatives = self.derivatives(np.ones(len(experiment)))
        scores = sum_by(experiment, derivatives.scores, experiment.max() + 1)
        influence = (scores - scores.mean(axis=0)) @ derivatives.covariance
        variance = np.maximum((influence**2).sum(axis=0), derivatives.covariance.diagonal())
        reach = special.ndtri(0.975) * np.sqrt(variance)
        lower, upper = (_parameters(self.point_after(step)) for step in (-reach, reach))
        return {("mu", "sigma", "nu")[place]: (lower[place], upper[place]) for place in self.free}


def _parameters(point: Array) -> tuple[float, float, float]:
    """mu, sigma and nu."""
    return float(point[CENTRE]), math.exp(point[SCALE]), 1 + math.exp(point[TAILS])


def starting_point(pairs: Pairs, mu: float | None = None) -> Array:
    """A point on the wide side, where every comparison pulls on the fit."""
    sampling = sampling_of(pairs)
    estimate, variance = sampling.estimate(pairs)
    lifts = sampling.inverse_link(estimate)
    centre = np.median(lifts) if mu is None else mu
    scale = np.quantile(np.hypot(lifts - centre, np.sqrt(variance)), 0.9)
    return np.array([centre, math.log(scale), DEFAULT_TAILS]).clip(_LOWEST, _HIGHEST)


def refuse_implausible(lift: LiftFamily, kind: Kind) -> None:
    """Huge lifts are nearly always a slip in the table, but for those of means near zero."""
    huge = abs(lift.mu) >= FARTHEST_CENTRE or lift.sigma > _WIDEST_SCALE
    if huge and kind != "continuous":
        raise BettestError(
            f"These lifts would centre on {words.lift(lift.mu)} with a scale of "
            f"{words.percent(lift.sigma)}, which makes no usable prior. Check the columns: a lift "
            "of 2.5% is written 0.025 or 2.5%, and controls need conversions. One extreme lift "
            "can also do this to a Normal: try the Student-t family."
        )


def fit_control_rate(conversions: Array, visitors: Array) -> Beta:
    """The Beta behind the controls' rates, by their Beta-Binomial likelihood.

    A penalty on its weight in visitors keeps a few alike controls from pinning the rate.
    """
    from scipy import optimize

    def loss(log_shapes: Array) -> float:
        alpha, beta = np.exp(log_shapes)
        after = special.betaln(alpha + conversions, beta + visitors - conversions)
        fit = float((after - special.betaln(alpha, beta)).sum())
        return _WEIGHT_PENALTY * math.log(alpha + beta) - fit

    rate = np.mean((conversions + 0.5) / (visitors + 1))
    start = np.log(np.array([rate, 1 - rate]) / min(rate, 1 - rate))
    bounds = [(math.log(0.5), math.log(1e8))] * 2
    # Its tolerances are absolute. Relative ones stop early, since the loss grows with the visitors.
    shapes = np.exp(optimize.minimize(loss, start, method="Nelder-Mead", bounds=bounds).x)
    return Beta(*(shapes * min(1.0, _SUREST_SHAPE / shapes.min())).round(3))


def draw_lifts(
    selected: Comparisons, chosen: Index, rng: np.random.Generator, progressbar: bool
) -> tuple[Array, Array]:
    """Learn from every comparison, and draw the true lifts of the `chosen` ones together.

    Choosing tests by their data does not bias a posterior, so the winners need no other correction.
    Points are drawn by importance sampling, and then the lifts from their posteriors under each.

    Returns:
        Equally likely draws, a row each: of the model's point, and of the lifts.
    """
    pairs, experiment = selected.pairs, selected.experiment
    # Comparisons that share a control tell less than as many independent ones: a design effect.
    weights = 1 / (1 + _SHARED_CONTROL * (np.bincount(experiment)[experiment] - 1))
    tables = LikelihoodTables(pairs)
    mode = Model(tables, _log_hyperprior, starting_point(pairs)).fitted(weights)
    refuse_implausible(mode.lift, selected.likelihood.archive.kind)
    points, chances = _importance_sample(mode, weights, rng, progressbar)

    draws = int(np.clip(_MOST_VALUES // max(len(chosen), 1), _FEWEST_DRAWS, _MOST_DRAWS))
    point_of_draw = chances.cumsum().searchsorted((np.arange(draws) + 0.5) / draws)
    levels, lifts = _latin_hypercube(draws, len(chosen), rng), np.empty((draws, len(chosen)))
    if len(chosen):
        for point in track(np.unique(point_of_draw).tolist(), "Totalling", progressbar):
            rows = point_of_draw == point
            lifts[rows] = tables.quantiles(mode.at(points[point]).lift, chosen, levels[rows])
    return points[point_of_draw], lifts


def _log_hyperprior(mu: Array, log_sigma: Array, log_tails: Array) -> Array:
    centre = _CENTRES.logpdf(mu)
    scale = _SCALE_POWER * log_sigma - np.log1p((np.exp(log_sigma) / _LARGE_SCALE) ** 2)
    density: Array = centre + scale - ((log_tails - _TAILS_CENTRE) / _TAILS_SD) ** 2 / 2
    return density


def _importance_sample(
    mode: Model, weights: Array, rng: np.random.Generator, progressbar: bool
) -> tuple[Array, Array]:
    """Points around the mode, and their importance weights."""
    covariance = mode.derivatives(weights).covariance
    steps, log_proposal = _propose(covariance, _TAILS_CENTRE - mode.point[TAILS], rng)
    # From steps in a power of sigma to steps in its log, with the Jacobian.
    power = 1 + _SCALE_POWER * steps[:, SCALE]
    steps, log_proposal, power = (each[power > 0] for each in (steps, log_proposal, power))
    steps[:, SCALE] = np.log(power) / _SCALE_POWER
    log_proposal += np.log(power)
    # The model cannot be computed past its bounds, where its evidence is as at them. The
    # hyperprior is not, so it is taken where the step really leads.
    points, unbounded = mode.point_after(steps), mode.point + steps
    log_hyperprior = _log_hyperprior(points[:, CENTRE], unbounded[:, SCALE], unbounded[:, TAILS])
    models = track([mode.at(point) for point in points], "Learning", progressbar)
    log_evidence = [weights @ model.log_evidence() for model in models]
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
    uniform = _latin_hypercube(_LOCAL_POINTS, len(root), rng)
    local = _STANDARD.quantile(uniform) @ root.T

    uniform = _latin_hypercube(_DEFENSIVE_POINTS, len(root), rng)
    lowest, others = -1 / _SCALE_POWER, [CENTRE, TAILS]
    middle, width = np.array([0, to_prior_tails]), np.array([root[CENTRE, CENTRE], _TAILS_SD])
    defensive = lowest * uniform
    defensive[:, others] = middle + width * _STANDARD.quantile(uniform[:, others])

    steps = np.vstack([local, defensive])
    near = _STANDARD.pdf(np.linalg.solve(root, steps.T)).prod(axis=0) / root.diagonal().prod()
    far = (_STANDARD.pdf((steps[:, others] - middle) / width) / width).prod(axis=1)
    far *= (steps[:, SCALE] < 0) / -lowest
    return steps, np.log(_LOCAL_POINTS * near + _DEFENSIVE_POINTS * far)


def _latin_hypercube(draws: int, columns: int, rng: np.random.Generator) -> Array:
    """Uniform draws whose columns are independent, and each spread evenly over 0 to 1."""
    from scipy.stats import qmc

    levels: Array = qmc.LatinHypercube(columns, rng=rng).random(draws)
    return levels
