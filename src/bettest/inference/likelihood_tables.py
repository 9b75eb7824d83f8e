"""Many comparisons' likelihoods, reduced once so that trying a prior on all of them is cheap.

A prior is integrated against the polynomials of each distinct panel, on a mesh of its own, which
keeps it right however narrow or wide it is beside an experiment's noise. The evidence of a whole
archive is then one sparse product, where the exact posterior would evaluate every kernel again.

Each comparison's likelihood of its lift, with no prior, as polynomials on panels.

The kernels are those of the exact posterior. Here the panels' widths are powers of two and their
ends are multiples of their widths, so that comparisons of like precision share their panels.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs, lift_with_error, rows_of
from bettest.inference import exact, gaussian
from bettest.inference.binomial import BinomialKernel, Exponents
from bettest.inference.quadrature import NODES, ORDER, TO_LEGENDRE, rate_ratio
from bettest.values.distribution import Array, Index
from bettest.values.priors import LiftFamily

_AXIS_END = 16.0  # on either axis, a lift of some millions
_REACH = 7.5  # standard errors, past which a Gaussian likelihood is under 1e-12 of its peak
# A narrow prior draws an outlier's posterior towards zero, this many standard errors at most.
_REACH_TO_ZERO = 20.0
_PANEL_WIDTH = 5.0  # standard errors, over which 16 nodes resolve a Gaussian
_TOLERANCE = 1e-5  # on a polynomial's last coefficients, relative to its largest value
_SMALLEST_ERROR = 1e-8  # of a lift; no prior is narrower
_NEGLIGIBLE = 1e-90  # of the peak, which is the likelihood `_REACH_TO_ZERO` away
_MAX_HALVINGS = 30
# A row with more rough panels than this shows rounding noise, which halving would only multiply.
_MOST_ROUGH = 32
_OUTLIER_SQUARE = 9.0  # a lift counts as at most three standard deviations out


class Axis(NamedTuple):
    """The coordinate t on which a lift is tabulated: linear near zero, logarithmic far from it."""

    lift: Callable[[Array], Array]
    of_lift: Callable[[Array], Array]
    slope: Callable[[Array], Array]  # d lift / d t
    floor: float  # the lowest lift


_RATES_AXIS = Axis(np.expm1, np.log1p, np.exp, -1.0)
_MEANS_AXIS = Axis(np.sinh, np.arcsinh, np.cosh, -np.inf)


class Pieces(NamedTuple):
    """Likelihoods that peak near one, in order of comparison and then of position."""

    lengths: Index  # the number of each comparison's pieces
    panel: Array  # each piece's, as left + width * 1j, so that `np.unique` finds the shared ones
    coefficients: Array  # of the Legendre polynomials, by (piece, degree)


class _Curves(NamedTuple):
    """Log likelihoods on an axis, the range that matters for each, and its standard error."""

    log_values: Callable[[Array, Index], Array]  # from t by (panel, node), and each panel's row
    low: Array
    high: Array
    error: Array


def tabulate_likelihoods(pairs: Pairs) -> tuple[Axis, Pieces]:
    """The pairs must be valid, and counts need visitors in both arms and a conversion in one."""
    if isinstance(pairs, CountPairs):
        axis, variance = _RATES_AXIS, _variance_of_true_lifts(pairs)
        parts = [_resolve(_of_counts(batch, variance)) for batch in exact.batches(pairs)]
    else:
        axis, parts = _MEANS_AXIS, [_resolve(_of_means(batch)) for batch in exact.batches(pairs)]
    return axis, Pieces(*map(np.concatenate, zip(*parts, strict=True)))


def concatenated_ranges(first: Index, stop: Index) -> tuple[Index, Index, Index]:
    """Many ranges end to end: their members, the range of each, and where each range starts."""
    lengths = stop - first
    starts = lengths.cumsum() - lengths
    owner = np.arange(len(first)).repeat(lengths)
    return np.arange(len(owner)) + (first - starts)[owner], owner, starts


def _resolve(curves: _Curves) -> Pieces:
    """Cover each range with panels, and halve those on which no polynomial fits."""
    low = np.clip(curves.low, -_AXIS_END, _AXIS_END - 1)
    high = np.clip(curves.high, 1 - _AXIS_END, _AXIS_END)
    width = 2 ** np.floor(np.log2(np.minimum(_PANEL_WIDTH * curves.error, 2.0)))
    first, last = np.floor(np.array([low, high]) / width).astype(np.intp)
    place, row, starts = concatenated_ranges(first, last + 1)
    width = width[row]
    left = place * width

    finished = []
    for halvings in range(_MAX_HALVINGS + 1):
        with np.errstate(all="ignore"):
            logs = curves.log_values(left[:, None] + width[:, None] * (NODES + 1) / 2, row)
        if not halvings:
            peak = np.maximum.reduceat(logs.max(axis=1), starts)
        values = np.exp(np.minimum(logs - peak[row, None], 500.0))
        coefficients = values @ TO_LEGENDRE
        # The kernel's own rounding grows with the size of its logarithms.
        allowed = (_TOLERANCE + 1e-14 * np.abs(peak[row])) * (values.max(axis=1) + _NEGLIGIBLE)
        rough = np.abs(coefficients[:, -2:]).sum(axis=1) > allowed
        rough &= (np.bincount(row, rough)[row] <= _MOST_ROUGH) & (halvings < _MAX_HALVINGS)
        finished.append((row[~rough], (left + 1j * width)[~rough], coefficients[~rough]))
        if not rough.any():
            break
        row, width = row[rough].repeat(2), width[rough].repeat(2) / 2
        left = left[rough].repeat(2) + width * (np.arange(len(row)) % 2)
    row, panel, coefficients = map(np.concatenate, zip(*finished, strict=True))
    order = np.lexsort((panel.real, row))
    return Pieces(np.bincount(row), panel[order], coefficients[order])


def _of_counts(pairs: CountPairs, true_variance: float) -> _Curves:
    """The control rate is integrated out under Beta(share of signal in the observed lift, 1).

    A uniform rate credits each control with one more conversion, which many small tests add up
    to a false loss. With none, winners weigh more, having more conversions. This share cancels
    both biases to first order, however the rates are distributed.
    """
    x0, n0, x1, n1 = pairs
    signal = true_variance / (true_variance + _pooled_estimate(pairs)[1])
    control_misses, treatment_misses = n0 - x0 + 1.0, n1 - x1 + 1.0
    kernel = BinomialKernel(Exponents(x0 + signal, control_misses, x1, treatment_misses), None)
    # An arm with no conversions has no log rate to guess from, so it is given a fraction of one.
    control_hits, treatment_hits = np.maximum([x0 + signal, x1], 0.3)
    guess = rate_ratio(control_hits, control_misses, treatment_hits, treatment_misses)
    towards_zero = _towards_zero(guess.centre, guess.sd)
    return _Curves(
        lambda t, row: kernel.log_integrals(t, row)[0],
        np.minimum(guess.low, towards_zero) - guess.sd,
        np.maximum(guess.high, towards_zero) + guess.sd,
        guess.sd,
    )


def _of_means(pairs: MeanPairs) -> _Curves:
    control, control_variance, treatment, variance = pairs
    finest = _SMALLEST_ERROR * np.maximum(np.abs(control), np.abs(treatment))
    pairs = pairs._replace(treatment_variance=np.maximum(variance, finest**2))
    observed, error = lift_with_error(pairs)
    # A noisy control makes the tails heavier than a Gaussian's, as in Fieller's interval.
    reach = _REACH * error * np.exp(10 * np.sqrt(control_variance) / np.abs(control))
    towards_zero = _towards_zero(observed, error)
    return _Curves(
        lambda t, row: gaussian.log_likelihood(
            gaussian.standardised(rows_of(pairs, (row, None))), np.sinh(t)
        )[0],
        np.arcsinh(np.minimum(observed - reach, towards_zero - error)),
        np.arcsinh(np.maximum(observed + reach, towards_zero + error)),
        error / np.hypot(1, observed),
    )


def _towards_zero(centre: Array, error: Array) -> Array:
    reach = _REACH_TO_ZERO * error
    return np.clip(np.zeros_like(centre), centre - reach, centre + reach)


def _pooled_estimate(pairs: CountPairs) -> tuple[Array, Array]:
    """A lift and its variance that hold for a few conversions too."""
    x0, n0, x1, n1 = pairs
    rate = (x0 + x1) / (n0 + n1)
    return (x1 / n1 - x0 / n0) / rate, (1 / n0 + 1 / n1) * (1 - rate + 1 / (n0 + n1)) / rate


def _variance_of_true_lifts(pairs: CountPairs) -> float:
    """Roughly, by the method of moments with outliers capped."""
    lift, noise = _pooled_estimate(pairs)
    squares = (lift - np.average(lift, weights=1 / (noise + np.median(noise)))) ** 2
    for variance in np.geomspace(1e-8, 1, 80):
        total = variance + noise
        if (np.minimum(squares / total, _OUTLIER_SQUARE) - 1) @ (1 / total) < 0:
            break
    return float(variance)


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
