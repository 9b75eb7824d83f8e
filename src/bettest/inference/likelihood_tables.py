"""Many comparisons' likelihoods, reduced once so that trying a prior on all of them is cheap.

A prior is integrated against the polynomials of each distinct panel, on a mesh of its own, which
keeps it right however narrow or wide it is beside an experiment's noise. The evidence of a whole
archive is then one sparse product, where the exact posterior would evaluate every kernel again.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from bettest.evidence.pairs import MeanPairs, Pairs
from bettest.inference.likelihood_panels import concatenated_ranges, tabulate_likelihoods
from bettest.inference.quadrature import ORDER
from bettest.values.distribution import Array, Index
from bettest.values.families import LiftFamily

_GAUSS_NODES, _GAUSS_WEIGHTS = legendre.leggauss(ORDER)
# In units of sigma from mu: fine in a prior's core, and out to ten billion in its tails.
_PRIOR_MESH = np.sinh(np.arange(-32, 33) * 0.75)
_HEADROOM_STEP = 0.02  # in log odds of the control rate
# Only a Normal's tail, thousands of sigmas out, differs by this log factor between nearby priors.
_LARGEST_LOG_RATIO = 200.0


class _Cells(NamedTuple):
    """The distinct panels, cut where a prior's mesh crosses them, with Gauss's nodes in each."""

    panel: Index
    starts: Index  # each panel's first cell
    left: Array
    lift: Array  # by (cell, node)
    length: Array  # the stretch of the axis that each node stands for
    weight: Array  # and that of the lift
    basis: Array  # the panel's Legendre polynomials, by (cell, node, degree)


class LikelihoodTables:
    """Of valid pairs. Counts need visitors in both arms, and a conversion in at least one."""

    def __init__(self, pairs: Pairs) -> None:
        from scipy import sparse

        self._axis, self._pieces = tabulate_likelihoods(pairs)
        self._starts = self._pieces.lengths.cumsum() - self._pieces.lengths
        distinct, self._panel = np.unique(self._pieces.panel, return_inverse=True)
        self._left, self._width = distinct.real, distinct.imag
        self._matrix = sparse.bsr_array(
            (self._pieces.coefficients[:, None], self._panel, np.arange(len(self._panel) + 1)),
            shape=(len(self._panel), ORDER * len(distinct)),
        )
        self._headrooms, self._headroom_of_row = np.unique(_headroom(pairs), return_inverse=True)

    def log_evidence(self, priors: Sequence[LiftFamily]) -> Array:
        """The log marginal likelihood by (comparison, prior), up to a constant a comparison.

        All priors are integrated on the first one's mesh. So the others' `mu` must be within about
        a `sigma` of its own, and their `sigma` within a factor of two, or their cores are missed.
        """
        cells = self._cells(priors[0])
        log_density = np.array([prior.logpdf(cells.lift) for prior in priors])
        # Scaled by panel and then by row, so that an outlier in a Normal's tail does not underflow.
        log_scale = np.maximum.reduceat(log_density[0].max(axis=1), cells.starts)
        log_density -= log_scale[cells.panel, None]
        mass = np.exp(np.minimum(log_density, _LARGEST_LOG_RATIO)) * cells.weight
        moments = cells.basis.transpose(0, 2, 1) @ mass.transpose(1, 2, 0)
        by_piece = self._matrix @ np.add.reduceat(moments, cells.starts).reshape(-1, len(priors))

        log_scale = log_scale[self._panel]
        peak = np.maximum.reduceat(log_scale, self._starts)
        by_piece *= np.exp(log_scale - peak.repeat(self._pieces.lengths))[:, None]
        total = np.maximum(np.add.reduceat(by_piece, self._starts), 1e-300)
        log_kept = np.log([self._share_kept(prior) for prior in priors]).T
        evidence: Array = np.log(total) + peak[:, None] - log_kept[self._headroom_of_row]
        return evidence

    def quantiles(self, prior: LiftFamily, rows: Index, levels: Array) -> Array:
        """The posterior quantiles of the lifts of `rows`, at `levels` of shape (any, rows).

        Each node's mass is spread evenly over its stretch, which is close enough for drawing.
        """
        cells = self._cells(prior)
        first = self._starts[rows]
        piece, row, _ = concatenated_ranges(first, first + self._pieces.lengths[rows])
        panel, stops = self._panel[piece], np.r_[cells.starts[1:], len(cells.panel)]
        cell, owner, _ = concatenated_ranges(cells.starts[panel], stops[panel])
        piece, row = piece[owner], row[owner]
        starts = row.searchsorted(np.arange(len(rows)))

        likelihood = np.einsum("cnd,cd->cn", cells.basis[cell], self._pieces.coefficients[piece])
        log_mass = (prior.logpdf(cells.lift) + np.log(cells.weight))[cell]
        log_mass += np.log(np.maximum(likelihood, 1e-300))
        mass = np.exp(log_mass - np.maximum.reduceat(log_mass.max(axis=1), starts)[row, None])
        mass /= np.add.reduceat(mass.sum(axis=1), starts)[row, None]

        # Each row's masses sum to one, so one search of their running sum serves every row.
        running, wanted = mass.cumsum(), levels + np.arange(len(rows))
        node = running.searchsorted(wanted)
        node = node.clip(starts * ORDER, np.r_[starts[1:], len(row)] * ORDER - 1)
        beyond = np.clip((running[node] - wanted) / np.maximum(mass.take(node), 1e-300), 0, 1)
        ends = cells.left + cells.length.cumsum(axis=1)
        return self._axis.lift(ends[cell].take(node) - beyond * cells.length[cell].take(node))

    def _cells(self, prior: LiftFamily) -> _Cells:
        axis, right = self._axis, self._left + self._width
        mesh = prior.mu + prior.sigma * _PRIOR_MESH
        mesh = np.r_[-np.inf, axis.of_lift(mesh[mesh > axis.floor]), np.inf]
        gap, panel, starts = concatenated_ranges(
            mesh.searchsorted(self._left, "right") - 1, mesh.searchsorted(right)
        )
        left = np.maximum(mesh[gap], self._left[panel])[:, None]
        half = (np.minimum(mesh[gap + 1], right[panel])[:, None] - left) / 2
        t, length = left + half * (_GAUSS_NODES + 1), half * _GAUSS_WEIGHTS
        place = (t - self._left[panel, None]) * (2 / self._width[panel, None]) - 1
        basis = legendre.legvander(place, ORDER - 1)
        return _Cells(panel, starts, left, axis.lift(t), length, length * axis.slope(t), basis)

    def _share_kept(self, prior: LiftFamily) -> Array:
        """The prior's mass on the lifts that are possible, for each distinct headroom."""
        # The ceiling is only estimated: a prior wholly past it must not gain by keeping nothing.
        ceiling = np.maximum(self._headrooms, prior.mu - prior.sigma)
        kept: Array = prior.cdf(ceiling) - prior.cdf(self._axis.floor)
        return kept


def _headroom(pairs: Pairs) -> Array:
    """The highest possible lift at the observed control rate, rounded so that many share it."""
    if isinstance(pairs, MeanPairs):
        return np.full(len(pairs.control_mean), np.inf)
    hits, visitors = pairs.control_conversions, pairs.control_visitors
    log_odds = np.log((visitors - hits + 0.5) / (hits + 0.5))
    # Far from the ceiling next to nothing is cut off, and coarser steps do.
    step = np.where(log_odds > 1, 10 * _HEADROOM_STEP, _HEADROOM_STEP)
    headroom: Array = np.exp(np.round(log_odds / step) * step)
    return headroom
