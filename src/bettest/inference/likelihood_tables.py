"""Many comparisons' likelihoods of the lift, tabulated once so that priors are cheap to try.

A comparison's likelihood, with its baseline integrated out, is held as polynomials on panels. The
panels' widths are powers of two and their ends are multiples of their widths, so comparisons of
like precision share them. Learning a prior and pooling segments both work from this table.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial import legendre

from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs, rows_of
from bettest.inference import exact, gaussian
from bettest.inference.binomial import BinomialKernel, Exponents
from bettest.inference.quadrature import NODES, ORDER, TO_LEGENDRE, last_at_or_below, rate_ratio
from bettest.inference.tabulated import LOG_RATIO, Link
from bettest.values.distribution import Array, Floats, Index
from bettest.values.priors import LiftFamily

# The lift of a mean has no floor. Like that of rates, its axis is logarithmic far from zero.
_MEANS_LINK = Link(np.sinh, np.arcsinh, np.cosh)
_AXIS_END = 16.0  # on either axis, a lift of some millions
_REACH = 7.5  # standard errors, past which a Gaussian likelihood is under 1e-12 of its peak
# A narrow prior draws an outlier's posterior towards zero, this many standard errors at most.
_REACH_TO_ZERO = 20.0
_PANEL_WIDTH = 5.0  # standard errors, over which 16 nodes resolve a Gaussian
_TOLERANCE = 1e-5  # on a polynomial's last coefficients
_SMALLEST_ERROR = 1e-8  # of a lift; no prior is narrower
_NEGLIGIBLE = 1e-90  # of the peak, which is the likelihood `_REACH_TO_ZERO` away
_FOOT_OF_PEAK = -12.0  # in nats
_MOST_FIRST_PANELS, _MAX_HALVINGS = 64, 30
# A row with more rough panels than this shows rounding noise, which halving would only multiply.
_MOST_ROUGH = 32
_OUTLIER_SQUARE = 9.0  # a lift counts as at most three standard deviations out

_GAUSS_NODES, _GAUSS_WEIGHTS = legendre.leggauss(ORDER)
# In units of sigma from mu: fine in a prior's core, and out to ten billion in its tails.
_PRIOR_MESH = np.sinh(np.arange(-32, 33) * 0.75)
_HEADROOM_STEP = 0.02  # in log odds of the control rate
# Only a Normal's tail, thousands of sigmas out, differs by this log factor between nearby priors.
_LARGEST_LOG_RATIO = 200.0

# Log likelihoods, from places on the axis by (panel, node) and each panel's comparison.
_Curves = Callable[[Array, Index], Array]


class LiftLikelihoods(NamedTuple):
    """Likelihoods that peak near one, as pieces in order of comparison and then of position."""

    link: Link  # from the axis of the pieces to the lift
    row: Index  # each piece's comparison
    left: Array
    width: Array
    logs: Array  # the log likelihood, by (piece, node)

    @classmethod
    def of_counts(cls, pairs: CountPairs, control_alpha: Floats) -> Self:
        """With a Beta(`control_alpha`, 1) prior on the control's rate.

        Both arms need visitors, and one of them a conversion.
        """
        x0, n0, x1, n1 = pairs
        a, b, c, d = exponents = Exponents(x0 + control_alpha, n0 - x0 + 1.0, x1, n1 - x1 + 1.0)
        kernel = BinomialKernel(exponents, None)
        # An arm with no conversions has no log rate to guess from, so it gets a fraction of one.
        guess = rate_ratio(np.maximum(a, 0.3), b, np.maximum(c, 0.3), d)
        low, high = _towards_zero(guess.low, guess.high, guess.centre, guess.sd)
        return cls._of(
            LOG_RATIO, lambda t, row: kernel.log_integrals(t, row)[0], low, high, guess.sd
        )

    @classmethod
    def of_means(
        cls, pairs: MeanPairs, log_likelihood: Callable[[MeanPairs, Array], Array]
    ) -> Self:
        """With the control's mean integrated out as `log_likelihood(pairs, lift)` does it."""
        control, control_variance, treatment, variance = pairs
        finest = _SMALLEST_ERROR * np.maximum(np.abs(control), np.abs(treatment))
        variance = np.maximum(variance, finest**2)
        pairs = pairs._replace(treatment_variance=variance)
        size = np.maximum(np.abs(control), np.sqrt(control_variance))
        observed = (treatment - control) / size
        error = np.sqrt(variance + (treatment / size) ** 2 * control_variance) / size
        # A noisy control makes the tails heavier than a Gaussian's, as in Fieller's interval.
        reach = _REACH * error * np.exp(10 * np.sqrt(control_variance) / size)
        low, high = np.arcsinh(_towards_zero(observed - reach, observed + reach, observed, error))
        return cls._of(
            _MEANS_LINK,
            lambda t, row: log_likelihood(rows_of(pairs, (row, None)), np.sinh(t)),
            low,
            high,
            error / np.hypot(1, observed),
        )

    @classmethod
    def _of(cls, link: Link, function: _Curves, low: Array, high: Array, error: Floats) -> Self:
        """Tabulate each row of `function` over its range, on panels some standard errors wide."""
        low, high = low.clip(-_AXIS_END, _AXIS_END - 1), high.clip(1 - _AXIS_END, _AXIS_END)
        width = np.clip(_PANEL_WIDTH * error, (high - low) / _MOST_FIRST_PANELS, 2.0)
        width = 2 ** np.floor(np.log2(width))
        batches = np.split(np.arange(len(low)), range(exact.BATCH, len(low), exact.BATCH))
        parts = [_pieces(function, rows, low[rows], high[rows], width[rows]) for rows in batches]
        return cls(link, *map(np.concatenate, zip(*parts, strict=True)))

    @property
    def starts(self) -> Index:
        """Each comparison's first piece."""
        return np.diff(self.row, prepend=-1).nonzero()[0]

    def edges_of_peaks(self) -> Array:
        """Rising lifts, about a standard error apart wherever some likelihood is not negligible."""
        high = self.logs.max(axis=1) > _FOOT_OF_PEAK
        places = self.left[high, None] + self.width[high, None] * np.linspace(0, 1, 5)
        return self.link.value(np.unique(places))

    def at(self, lifts: Array) -> Array:
        """By (comparison, lift). Beyond its pieces, a likelihood keeps its last value."""
        with np.errstate(divide="ignore"):
            t = self.link.axis(lifts).clip(-2 * _AXIS_END)  # a lift of -100% is at -inf
        piece = last_at_or_below(self.row, self.left, self.row[self.starts, None], t)
        place = (2 * (t - self.left[piece]) / self.width[piece] - 1).clip(-1, 1)
        # A polynomial for the logarithm keeps its digits where the likelihood is far from its peak.
        logs = legendre.legval(place, (self.logs @ TO_LEGENDRE).T[:, piece], tensor=False)
        return np.asarray(np.exp(np.minimum(logs, self.logs.max(axis=1)[piece])))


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
    """The evidence and posteriors of an archive's comparisons, under any prior on the lift.

    A prior is integrated against the polynomials of each distinct panel, on a mesh of its own,
    which keeps it right however narrow or wide it is beside an experiment's noise. The evidence of
    the whole archive is then one sparse product.

    Args:
        pairs: Valid pairs. Counts need visitors in both arms, and a conversion in at least one.
        control_alpha: The control's rate has the prior Beta(this, 1). By default it is the one
            that leaves a learnt prior unbiased.
    """

    def __init__(self, pairs: Pairs, control_alpha: float | None = None) -> None:
        from scipy import sparse

        if isinstance(pairs, CountPairs):
            alpha = _share_of_signal(pairs) if control_alpha is None else control_alpha
            pieces, self._floor = LiftLikelihoods.of_counts(pairs, alpha), -1.0
            headroom = _headroom(pairs)
        else:
            pieces, self._floor = LiftLikelihoods.of_means(pairs, _as_in_analysis), -np.inf
            headroom = np.full(len(pairs[0]), np.inf)
        self._row, self._link, self._starts = pieces.row, pieces.link, pieces.starts
        self._coefficients = np.exp(pieces.logs) @ TO_LEGENDRE
        self._stops = np.r_[self._starts[1:], len(pieces.row)]
        # As complex numbers, panels can be told apart by `np.unique`.
        distinct, self._panel = np.unique(pieces.left + 1j * pieces.width, return_inverse=True)
        self._left, self._width = distinct.real, distinct.imag
        self._matrix = sparse.bsr_array(
            (self._coefficients[:, None], self._panel, np.arange(len(self._panel) + 1)),
            shape=(len(self._panel), ORDER * len(distinct)),
        )
        self._headrooms, self._headroom_of_row = np.unique(headroom, return_inverse=True)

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
        by_piece *= np.exp(log_scale - peak[self._row])[:, None]
        total = np.maximum(np.add.reduceat(by_piece, self._starts), 1e-300)
        log_kept = np.log([self._share_kept(prior) for prior in priors]).T
        evidence: Array = np.log(total) + peak[:, None] - log_kept[self._headroom_of_row]
        return evidence

    def quantiles(self, prior: LiftFamily, rows: Index, levels: Array) -> Array:
        """The posterior quantiles of the lifts of `rows`, at `levels` of shape (any, rows).

        Each node's mass is spread evenly over its stretch, which is close enough for drawing.
        """
        cells = self._cells(prior)
        piece, row, _ = _concatenated_ranges(self._starts[rows], self._stops[rows])
        panel, stops = self._panel[piece], np.r_[cells.starts[1:], len(cells.panel)]
        cell, owner, _ = _concatenated_ranges(cells.starts[panel], stops[panel])
        piece, row = piece[owner], row[owner]
        starts = row.searchsorted(np.arange(len(rows)))

        likelihood = np.einsum("cnd,cd->cn", cells.basis[cell], self._coefficients[piece])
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
        return self._link.value(ends[cell].take(node) - beyond * cells.length[cell].take(node))

    def _cells(self, prior: LiftFamily) -> _Cells:
        link, right = self._link, self._left + self._width
        mesh = prior.mu + prior.sigma * _PRIOR_MESH
        mesh = np.r_[-np.inf, link.axis(mesh[mesh > self._floor]), np.inf]
        gap, panel, starts = _concatenated_ranges(
            mesh.searchsorted(self._left, "right") - 1, mesh.searchsorted(right)
        )
        left = np.maximum(mesh[gap], self._left[panel])[:, None]
        half = (np.minimum(mesh[gap + 1], right[panel])[:, None] - left) / 2
        t, length = left + half * (_GAUSS_NODES + 1), half * _GAUSS_WEIGHTS
        place = (t - self._left[panel, None]) * (2 / self._width[panel, None]) - 1
        basis = legendre.legvander(place, ORDER - 1)
        return _Cells(panel, starts, left, link.value(t), length, length * link.slope(t), basis)

    def _share_kept(self, prior: LiftFamily) -> Array:
        """The prior's mass on the lifts that are possible, for each distinct headroom."""
        # The ceiling is only estimated: a prior wholly past it must not gain by keeping nothing.
        ceiling = np.maximum(self._headrooms, prior.mu - prior.sigma)
        kept: Array = prior.cdf(ceiling) - prior.cdf(self._floor)
        return kept


def _pieces(
    function: _Curves, rows: Index, low: Array, high: Array, width: Array
) -> tuple[Index, Array, Array, Array]:
    """Cover each row's range with panels, and halve those on which no polynomial fits."""
    first, last = np.floor(np.array([low, high]) / width).astype(np.intp)
    place, row, starts = _concatenated_ranges(first, last + 1)
    width = width[row]
    left = place * width

    finished = []
    for halvings in range(_MAX_HALVINGS + 1):
        with np.errstate(all="ignore"):
            logs = function(left[:, None] + width[:, None] * (NODES + 1) / 2, rows[row])
        if not halvings:
            peak = np.maximum.reduceat(logs.max(axis=1), starts)
        logs = np.minimum(logs - peak[row, None], 500.0)
        # The kernel's own rounding grows with the size of its logarithms.
        rough = _roughness(logs) > _TOLERANCE + 1e-14 * np.abs(peak[row])
        rough &= (np.bincount(row, rough)[row] <= _MOST_ROUGH) & (halvings < _MAX_HALVINGS)
        finished.append((row[~rough], left[~rough], width[~rough], logs[~rough]))
        if not rough.any():
            break
        row, width = row[rough].repeat(2), width[rough].repeat(2) / 2
        left = left[rough].repeat(2) + width * (np.arange(len(row)) % 2)
    row, left, width, logs = map(np.concatenate, zip(*finished, strict=True))
    order = np.lexsort((left, row))
    return rows[row[order]], left[order], width[order], logs[order]


def _roughness(logs: Array) -> Array:
    """The relative error of each panel's polynomials, for the likelihood and for its logarithm."""
    values = np.exp(logs)
    of_values, of_logs = np.abs(np.array([values, logs]) @ TO_LEGENDRE[:, -2:]).sum(axis=-1)
    height = values.max(axis=1)
    return np.asarray(np.maximum(of_values, of_logs * height) / (height + _NEGLIGIBLE))


def _towards_zero(low: Floats, high: Floats, centre: Floats, error: Floats) -> Array:
    """The ends of a range, with room for a prior to draw the posterior from `centre` to zero."""
    drawn = np.clip(0.0, centre - _REACH_TO_ZERO * error, centre + _REACH_TO_ZERO * error)
    return np.array([np.minimum(low, drawn) - error, np.maximum(high, drawn) + error])


def _as_in_analysis(pairs: MeanPairs, lift: Array) -> Array:
    return gaussian.log_likelihood(gaussian.standardised(pairs), lift)[0]


def _share_of_signal(pairs: CountPairs) -> Array:
    """The share of each observed lift's variance that is real, as the control prior's alpha.

    A uniform rate credits each control with one more conversion, which many small tests add up
    to a false loss. With none, winners weigh more, having more conversions. This share cancels
    both biases to first order, however the rates are distributed.
    """
    # The pooled rate gives a lift and a variance that hold for a few conversions too.
    x0, n0, x1, n1 = pairs
    rate = (x0 + x1) / (n0 + n1)
    lift: Array = (x1 / n1 - x0 / n0) / rate
    noise: Array = (1 / n0 + 1 / n1) * (1 - rate + 1 / (n0 + n1)) / rate
    # The variance of the true lifts, roughly: by the method of moments, with outliers capped.
    squares = (lift - np.average(lift, weights=1 / (noise + np.median(noise)))) ** 2
    for variance in np.geomspace(1e-8, 1, 80):
        total = variance + noise
        if (np.minimum(squares / total, _OUTLIER_SQUARE) - 1) @ (1 / total) < 0:
            break
    return np.asarray(variance / total)


def _headroom(pairs: CountPairs) -> Array:
    """The highest lift that the control's rate allows, rounded so that many share it.

    The rate is taken a standard error low. Where luck made it high, a ceiling set by it would
    credit a prior for the mass that it cuts off, and draw the fit far past every real lift.
    """
    hits = pairs.control_conversions
    misses = pairs.control_visitors - hits
    log_odds = np.log((misses + np.sqrt(misses + 1) + 0.5) / (hits + 0.5))
    # Far from the ceiling next to nothing is cut off, and coarser steps do.
    step = np.where(log_odds > 1, 10 * _HEADROOM_STEP, _HEADROOM_STEP)
    headroom: Array = np.exp(np.round(log_odds / step) * step)
    return headroom


def _concatenated_ranges(first: Index, stop: Index) -> tuple[Index, Index, Index]:
    """Many ranges end to end: their members, the range of each, and where each range starts."""
    lengths = stop - first
    starts = lengths.cumsum() - lengths
    owner = np.arange(len(first)).repeat(lengths)
    return np.arange(len(owner)) + (first - starts)[owner], owner, starts
