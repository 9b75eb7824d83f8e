"""Partial pooling of the lifts of an experiment's segments, by quadrature.

    overall lift ~ the lift prior
    spread       ~ HalfNormal(`spread_scale`)
    segment lift = overall lift + spread × StudentT(3), held at -100% for conversions

Given the overall lift and the spread, segments are independent. All lifts share one grid of cells,
on each of which a likelihood counts as constant and the Student-t is integrated exactly, so a
spread far below a cell's width is no trouble. The sums over segments are matrix products. Cells
are split until every posterior is resolved.

Each segment's baseline is integrated out, under a prior that must favour neither arm. A uniform
control rate would credit the control with one more conversion in every segment, which hundreds of
small segments add up to a false loss. So a rate is uniform in its logarithm, and a mean is flat in
a direction that treats the two arms alike.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bettest.evidence.adjustment import ArmMeans, LinearForm
from bettest.evidence.arms import is_clearly_nonzero
from bettest.evidence.experiment import Breakdown, Experiment
from bettest.evidence.likelihood import Likelihood, likelihood_of
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs, rows_of
from bettest.inference.likelihood_tables import LiftLikelihoods
from bettest.values.distribution import Array, Index, Mask
from bettest.values.priors import CorrelatedPrior, LiftFamily, Prior, StudentT

DEVIATION_DEGREES = 3  # `_student_tail` is the closed form for these

# The widest cell, in standard deviations of any posterior once it is transformed to a Gaussian.
_LIFT_STEP = 0.15
_RESOLVED_TAIL = 1e-4  # cells further out in a posterior than this are left as they are
_NEGLIGIBLE = 1e-9  # a cell's posterior mass
# No cell of the spread may hold more than this mass, as one of 0.9 standard deviations does.
_SPREAD_CELLS, _FULLEST_SPREAD_CELL = 24, 0.35
_MOST_PIECES, _MOST_ROUNDS = 8, 14  # enough to take any cell down to _FINEST
_PRIOR_REACH = 1e4  # in its scales
_FINEST = 1e-12  # a cell of lifts that rounding would spoil

# A few values may lie close together by chance, so the experiment's noise counts as this many.
_BORROWED_UNITS = 8
# The arms' own variances get half the weight when the smaller arm is worth this many conversions.
_ENOUGH_FOR_OWN_VARIANCE = 500
# Effective counts are fractions, and a segment with less than this has no conversion.
_FEWEST_CONVERSIONS = 0.5


class PooledLifts(NamedTuple):
    """Posteriors as the mass in each cell of a grid, and the likelihoods behind them."""

    edges: Array
    lifts: Array  # (segments, cells)
    overall: Array  # (cells,)
    has_data: Mask
    likelihoods: LiftLikelihoods  # of the segments that have data

    def mean(self, masses: Array) -> Array:
        """The mean of each row of `masses`."""
        return masses @ _middles(self.edges)

    def quantile(self, masses: Array, share: float) -> Array:
        """A quantile of each row of `masses`."""
        return np.array([np.interp(share, row, self.edges) for row in _cumulative(masses)])


def overall_lift_prior(prior: Prior) -> LiftFamily:
    """The lift prior, or for a prior on rates, one as wide as the lifts between two such rates."""
    if isinstance(prior, CorrelatedPrior):
        return prior.lift
    alpha, beta = prior.control_rate.alpha, prior.control_rate.beta
    # By the delta method, the lift's variance is twice a rate's squared coefficient of variation.
    return StudentT(DEVIATION_DEGREES, 0, (2 * beta / (alpha * (alpha + beta + 1))) ** 0.5)


def spread_scale(lift_prior: LiftFamily, visitors: Array) -> float:
    """The scale of the spread's prior, for segments of these sizes.

    Many segments show their own spread, and need a narrow prior to quieten the small ones. A few
    cannot, so such a prior would force them together. It is therefore wider where the second
    largest segment has much of the traffic: 25 points of lift for two halves, 5 for ten tenths.
    """
    second_share = np.sort(visitors)[-2] / visitors.sum() if len(visitors) > 1 else 0.0
    return float(max(lift_prior.sigma, second_share) / 2)


def pool(lift_prior: LiftFamily, scale: float, pairs: Pairs) -> PooledLifts:
    """The posterior of each segment's lift, from the spread's `scale` and its row of `pairs`."""
    has_data = informative(pairs)
    own = rows_of(pairs, has_data)
    if isinstance(own, CountPairs):
        floor, table = -1.0, LiftLikelihoods.of_counts(own, control_alpha=0.0)
    else:
        floor, table = -np.inf, LiftLikelihoods.of_means(own, _log_likelihood_of_means)
    edges, spread_edges = _first_grids(lift_prior, scale, table, floor)
    overall_range = floor, np.inf
    for rounds in range(_MOST_ROUNDS):
        likelihood = np.ones((len(has_data), len(edges) - 1))
        likelihood[has_data] = table.at(_middles(edges))
        lifts, overall, spread = _on_grid(
            lift_prior, scale, likelihood, edges, spread_edges, overall_range
        )
        found = PooledLifts(np.maximum(edges, floor), lifts, overall, has_data, table)
        finer = _split(edges, np.vstack([overall, lifts]), floor)
        if rounds and len(finer) == len(edges) and spread.max() < _FULLEST_SPREAD_CELL:
            break
        lowest, highest = _support(edges, overall)
        overall_range = max(lowest, floor), highest
        edges, spread_edges = finer, _zoomed(spread_edges, spread)
    return found


def informative(pairs: Pairs) -> Mask:
    """The segments that say anything about a lift. An infinite variance is an empty arm."""
    if isinstance(pairs, MeanPairs):
        return np.asarray(np.isfinite(pairs.control_variance + pairs.treatment_variance))
    conversions = pairs.control_conversions + pairs.treatment_conversions
    both_arms = np.minimum(pairs.control_visitors, pairs.treatment_visitors) > 0
    return np.asarray(both_arms & (conversions >= _FEWEST_CONVERSIONS))


def control_signs(pairs: MeanPairs) -> Array:
    """The sign of each control's mean: as observed if that is clear, else that of both arms.

    A sign that is mere noise in the control alone would be correlated with the observed lift.
    """
    control, control_variance, treatment, treatment_variance = pairs
    together = control / control_variance + treatment / treatment_variance
    clear = is_clearly_nonzero(control, control_variance)
    return np.where(np.where(clear, control, together) < 0, -1.0, 1.0)


def _log_likelihood_of_means(pairs: MeanPairs, lifts: Array) -> Array:
    """In standard errors, a lift and the control's sign put the two true means on a ray.

    With a flat prior on the distance along it, the likelihood is Gaussian in the data's distance
    across the ray (Fieller's statistic), times the share of that Gaussian on the ray's side of 0.
    """
    control, control_variance, treatment, treatment_variance = pairs
    sign = control_signs(pairs)
    slope = sign + lifts  # the treatment's mean, over the size of the control's
    across = (sign * treatment - slope * control) / np.sqrt(
        treatment_variance + slope**2 * control_variance
    )
    along = sign * control / control_variance + slope * treatment / treatment_variance
    along /= np.sqrt(1 / control_variance + slope**2 / treatment_variance)
    logs: Array = special.log_ndtr(along) - across**2 / 2
    return logs


def _first_grids(
    lift_prior: LiftFamily, scale: float, table: LiftLikelihoods, floor: float
) -> tuple[Array, Array]:
    """Edges of lifts and of spreads, coarse but with a few cells on every peak."""
    of_data = table.edges_of_peaks()
    # These grow geometrically to past every peak, so that no cell is too wide for a heavy tail.
    furthest = np.abs(of_data - lift_prior.mu).max(initial=1.0) / lift_prior.sigma
    steps = np.ceil(2 * np.arcsinh(max(2 * furthest, _PRIOR_REACH)))
    of_prior = lift_prior.mu + lift_prior.sigma * np.sinh(np.arange(-steps, steps + 1) / 2)
    narrowest = max(np.diff(of_data).min(initial=lift_prior.sigma / 2), _FINEST) / 2
    edges = np.r_[of_data, of_prior, -1.0, 0.0, 1.0]
    # Below the floor the likelihood is constant, so one cell serves.
    edges = np.unique(np.r_[edges[edges >= floor], of_prior[0] - 2])

    # A segment's likelihood grows at most as the cube of the spread, which bounds the posterior.
    widest = scale * (np.sqrt(DEVIATION_DEGREES * len(table.starts)) + 7)
    doublings = int(np.log2(widest / narrowest)) + 1
    return edges, np.r_[0.0, np.geomspace(narrowest, widest, doublings)]


def _on_grid(
    lift_prior: LiftFamily,
    scale: float,
    likelihood: Array,
    edges: Array,
    spread_edges: Array,
    overall_range: tuple[float, float],
) -> tuple[Array, Array, Array]:
    """The midpoint rule over the spread, and over the overall lift within its range.

    `likelihood` is by (segment, cell). Gives the masses of the lifts, overall lift and spread.
    """
    middles = _middles(edges)
    cells = np.arange(*middles.searchsorted(overall_range))
    offsets = edges - middles[cells, None]
    is_own = np.arange(len(middles)) == cells[:, None]
    log_prior = lift_prior.logpdf(middles[cells]) + np.log(np.diff(edges)[cells])

    spreads = _middles(spread_edges)
    log_spread = np.log(np.diff(spread_edges)) - (spreads / scale) ** 2 / 2
    overall = np.zeros((len(spreads), len(middles)))
    lifts = np.zeros_like(likelihood)
    log_total = -np.inf
    for place, spread in enumerate(spreads):
        # The prior mass of a segment's lift, by (overall lift, cell), and then its evidence.
        mass = is_own - np.diff(_student_tail(offsets / spread))
        evidence = np.maximum(mass @ likelihood.T, np.finfo(float).tiny ** 0.5)
        log_joint = log_prior + np.log(evidence).sum(axis=1)
        log_sum = np.logaddexp.reduce(log_joint)
        overall[place, cells] = np.exp(log_joint - log_sum)
        weight = overall[place, cells] / evidence.T

        # Running means over the spreads so far keep the memory flat.
        log_spread[place] += log_sum
        log_total = np.logaddexp(log_total, log_spread[place])
        share = np.exp(log_spread[place] - log_total)
        lifts += share * (weight @ mass - lifts)
    of_spread = np.exp(log_spread - log_total)
    return lifts * likelihood, of_spread @ overall, of_spread


def _student_tail(x: Array) -> Array:
    """The mass of Student's t(3) beyond `x`, with the sign of `x`. Far tails keep their digits."""
    y = np.sqrt(3) / x
    square = y * y
    series = y * square * (2 / 3 - 4 / 5 * square)
    tail: Array = np.where(square < 1e-5, series, np.arctan(y) - y / (1 + square)) / np.pi
    return tail


def _split(edges: Array, masses: Array, floor: float) -> Array:
    """Split each cell above `floor` that spans over a step in some row's normal scores."""
    scores = special.ndtri(_cumulative(masses).clip(_RESOLVED_TAIL, 1 - _RESOLVED_TAIL))
    span = np.diff(scores).max(axis=0) / _LIFT_STEP
    # Aiming well under the step saves a further round for the cells that would just miss it.
    pieces = np.minimum(np.ceil(1.4 * span), _MOST_PIECES)
    pieces[(span <= 1) | (edges[:-1] < floor) | (np.diff(edges) < _FINEST)] = 1
    places = np.r_[0, pieces.cumsum()]
    finer: Array = np.interp(np.arange(places[-1] + 1), places, edges)
    return finer


def _zoomed(edges: Array, masses: Array) -> Array:
    """New edges over the spread's support: even below its mean, and geometric above."""
    mean = masses @ _middles(edges)
    first, last = np.arcsinh(np.array(_support(edges, masses)) / mean)
    zoomed: Array = mean * np.sinh(np.linspace(first, last, _SPREAD_CELLS + 1))
    return zoomed


def _support(edges: Array, masses: Array) -> tuple[float, float]:
    """The range that holds all the mass, with a cell to spare on each side."""
    held = (masses > _NEGLIGIBLE).nonzero()[0]
    return edges[max(held[0] - 1, 0)], edges[min(held[-1] + 2, len(masses))]


def _middles(edges: Array) -> Array:
    return (edges[:-1] + edges[1:]) / 2


def _cumulative(masses: Array) -> Array:
    return np.pad(np.atleast_2d(masses).cumsum(axis=1), ((0, 0), (1, 0)))


def is_stratified(data: Experiment) -> bool:
    """Whether the split changed, so that the whole experiment was compared within days."""
    stratified = data.likelihood.stratified
    return stratified is not None and bool(stratified[0])


def arm_sizes(breakdown: Breakdown) -> Array:
    """By (segment, arm)."""
    return breakdown.archive.arms.count.reshape(len(breakdown.values), -1)


def segment_visitors(breakdown: Breakdown, treatment: int) -> Array:
    """In the control and one treatment together."""
    visitors: Array = arm_sizes(breakdown)[:, [0, 1 + treatment]].sum(axis=1)
    return visitors


def segment_pairs(data: Experiment, breakdown: Breakdown, treatment: int) -> Pairs:
    """A row a segment, adjusted as the whole experiment is. An infinite variance says nothing.

    An arm of skewed data that misses the large values has a low mean and a low variance. Weighed
    by such variances, many small segments add up to a false lift. So a small segment's arms share
    the variance of all its units, which does not depend on who was in which arm.
    """
    archive, rows = breakdown.archive, slice(treatment, None, len(data) - 1)
    found = likelihood_of(archive, whole=data.likelihood)
    pairs = rows_of(found.pairs, rows)
    if isinstance(pairs, CountPairs):
        return pairs
    assert found.compared is not None
    arms = np.array([archive.controls, archive.controls + 1 + treatment])
    units = found.compared[arms]
    if archive.is_ratio:
        units = units * (archive.arms.total[arms, 1] != 0)

    mean, shared = _of_both_arms(data, found, arms, rows)
    known = (units > 0).all(axis=0) & (shared > 0)
    units, shared = np.where(known, units, 1), np.where(known, shared, 1)
    # For outcomes of 0 and 1, `worth` is the conversions expected in the smaller arm.
    smaller = units.min(axis=0) / units.sum(axis=0)
    worth = smaller * np.maximum(units.sum(axis=0) * mean**2 / (mean**2 + shared), 1)
    # Where that is below one and the arms are unequal, one buyer would count as 3 standard errors.
    shared *= 1 + (1 - 2 * smaller) ** 2 / worth
    own = worth / (worth + _ENOUGH_FOR_OWN_VARIANCE)
    variance = np.where(known, own * np.array(pairs[1::2]) + (1 - own) * shared / units, np.inf)
    return MeanPairs(pairs.control_mean, variance[0], pairs.treatment_mean, variance[1])


def _of_both_arms(
    data: Experiment, found: Likelihood, arms: Index, rows: slice
) -> tuple[Array, Array]:
    """Each segment's mean and the variance of a unit, with its two `arms` taken as one."""
    archive = found.archive
    both = archive.arms[arms.ravel()].pool(archive.experiment[arms.ravel()], len(archive))
    means = ArmMeans.of(both)
    form = LinearForm.of_metric(means, archive.is_ratio)
    mean, variance = form.value(means), form.variance(means) * both.count
    if found.variance_removed is not None:
        variance *= 1 - np.nan_to_num(found.variance_removed[rows])
    if found.dispersion is not None:
        variance *= found.dispersion

    # Noise is borrowed as a share of the mean square, so that a segment keeps its own scale.
    whole_mean, whole_variance = rows_of(data.likelihood.pairs, 0)[:2]
    whole_variance *= data.archive.arms.count[0]
    borrowed = (mean**2 + variance) * whole_variance / (whole_mean**2 + whole_variance)
    share = _BORROWED_UNITS / (_BORROWED_UNITS + both.count)
    return mean, variance + share * np.maximum(borrowed - variance, 0)
