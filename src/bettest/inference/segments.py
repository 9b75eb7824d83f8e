"""Partial pooling of the lifts of an experiment's segments, by quadrature.

    overall lift ~ the lift prior
    spread       ~ HalfNormal(half the lift prior's scale)
    segment lift = overall lift + spread × StudentT(3), held at -100% for conversions

Given the overall lift and the spread, segments are independent. All lifts share one grid of cells,
on each of which a likelihood counts as constant and the Student-t is integrated exactly, so a
spread far below a cell's width is no trouble. The sums over segments are matrix products. Cells
are split until every posterior is resolved.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bettest.evidence.pairs import CountPairs, Pairs
from bettest.inference.segment_likelihoods import landmarks, likelihoods
from bettest.values.distribution import Array
from bettest.values.families import LiftFamily, StudentT
from bettest.values.priors import CorrelatedPrior, Prior

DEVIATION_DEGREES = 3  # `_student_tail` is the closed form for these
SPREAD_SHARE = 0.5  # of the lift prior's scale

# The widest cell, in standard deviations of any posterior once it is transformed to a Gaussian.
_LIFT_STEP = 0.15
_RESOLVED_TAIL = 1e-4  # cells further out in a posterior than this are left as they are
_NEGLIGIBLE = 1e-9  # a cell's posterior mass
# No cell of the spread may hold more than this mass, as one of 0.9 standard deviations does.
_SPREAD_CELLS, _FULLEST_SPREAD_CELL = 24, 0.35
_MOST_PIECES, _MOST_ROUNDS = 8, 14  # enough to take any cell down to _FINEST
_PRIOR_REACH = 1e4  # in its scales
_FINEST = 1e-12  # a cell of lifts that rounding would spoil


class PooledLifts(NamedTuple):
    """Posteriors as the mass in each cell of a grid."""

    edges: Array
    lifts: Array  # (segments, cells)
    overall: Array  # (cells,)
    prob_above_overall: Array  # (segments,)
    spread_edges: Array
    spread: Array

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


def pool(lift_prior: LiftFamily, pairs: Pairs) -> PooledLifts:
    """The posterior of each segment's lift, from a row of `pairs` for each."""
    floor = -1.0 if isinstance(pairs, CountPairs) else -np.inf
    edges, spread_edges = _first_grids(lift_prior, pairs, floor)
    overall_range = floor, np.inf
    for rounds in range(_MOST_ROUNDS):
        found = _on_grid(lift_prior, pairs, edges, spread_edges, overall_range)
        finer = _split(edges, np.vstack([found.overall, found.lifts]), floor)
        if rounds and len(finer) == len(edges) and found.spread.max() < _FULLEST_SPREAD_CELL:
            break
        lowest, highest = _support(edges, found.overall)
        overall_range = max(lowest, floor), highest
        edges, spread_edges = finer, _zoomed(spread_edges, found.spread)
    return found._replace(edges=np.maximum(found.edges, floor))


def _first_grids(lift_prior: LiftFamily, pairs: Pairs, floor: float) -> tuple[Array, Array]:
    """Edges of lifts and of spreads, coarse but with a few cells on every peak."""
    peaks = landmarks(pairs)
    # These grow geometrically to past every peak, so that no cell is too wide for a heavy tail.
    furthest = np.abs(peaks - lift_prior.mu).max(initial=1.0) / lift_prior.sigma
    steps = np.ceil(2 * np.arcsinh(max(2 * furthest, _PRIOR_REACH)))
    of_prior = lift_prior.mu + lift_prior.sigma * np.sinh(np.arange(-steps, steps + 1) / 2)
    gaps = np.r_[np.gradient(peaks, axis=1).ravel(), np.gradient(of_prior)]
    # Rounded to a power of two near their own spacing, the landmarks of like segments coincide.
    pitch = 2 ** np.floor(np.log2(np.maximum(gaps, _FINEST)))
    edges = np.r_[np.round(np.r_[peaks.ravel(), of_prior] / pitch) * pitch, -1.0, 0.0, 1.0]
    # Below the floor the likelihood is constant, so one cell serves.
    edges = np.unique(np.r_[edges[edges >= floor], of_prior[0] - 2])

    # A segment's likelihood grows at most as the cube of the spread, which bounds the posterior.
    scale = SPREAD_SHARE * lift_prior.sigma
    widest = scale * (np.sqrt(DEVIATION_DEGREES * len(peaks)) + 7)
    narrowest = np.abs(gaps).min().clip(_FINEST) / 2
    doublings = int(np.log2(widest / narrowest)) + 1
    return edges, np.r_[0.0, np.geomspace(narrowest, widest, doublings)]


def _on_grid(
    lift_prior: LiftFamily,
    pairs: Pairs,
    edges: Array,
    spread_edges: Array,
    overall_range: tuple[float, float],
) -> PooledLifts:
    """The midpoint rule over the spread, and over the overall lift within its range."""
    middles = _middles(edges)
    likelihood = likelihoods(pairs, middles)
    cells = np.arange(*middles.searchsorted(overall_range))
    offsets = edges - middles[cells, None]
    is_own = np.arange(len(middles)) == cells[:, None]
    share_above = (offsets[:, :-1] > 0) + is_own / 2
    log_prior = lift_prior.logpdf(middles[cells]) + np.log(np.diff(edges)[cells])

    spreads = _middles(spread_edges)
    log_spread = (
        np.log(np.diff(spread_edges)) - (spreads / SPREAD_SHARE / lift_prior.sigma) ** 2 / 2
    )
    overall = np.zeros((len(spreads), len(middles)))
    lifts, above = np.zeros_like(likelihood), np.zeros(len(likelihood))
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
        above += share * ((weight * (likelihood @ (mass * share_above).T)).sum(axis=1) - above)
    of_spread = np.exp(log_spread - log_total)
    return PooledLifts(
        edges, lifts * likelihood, of_spread @ overall, above, spread_edges, of_spread
    )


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
