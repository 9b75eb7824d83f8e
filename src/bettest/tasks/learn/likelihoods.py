"""Each comparison's likelihood of t = log(1 + lift), reduced once so that any prior is cheap.

A likelihood is held as polynomials on panels whose widths are powers of two, so comparisons of
like size share their panels. A prior is integrated against each distinct panel's polynomials on
a mesh of its own, which keeps it right however narrow or wide it is beside an experiment's
noise. The evidence of the whole archive is then one sparse product.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import legendre

from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs
from bettest.inference import exact
from bettest.inference.binomial import BinomialKernel, Shapes
from bettest.inference.guesses import Guess, rate_ratio
from bettest.inference.quadrature import NODES, ORDER, TO_LEGENDRE
from bettest.values.distribution import Array, Index
from bettest.values.families import LiftFamily

LogLikelihood = Callable[[Array, Index], Array]

_FARTHEST = 16.0  # in t: a lift of nine million
_REACH_TO_ZERO = 20.0  # standard errors
_TOLERANCE = 1e-5
_FINEST = 1e-8  # a relative standard error, below that of any prior
_NEGLIGIBLE = 1e-90
_MAX_HALVINGS, _MOST_ROUGH = 30, 32
_GAUSS_NODES, _GAUSS_WEIGHTS = legendre.leggauss(ORDER)
_PRIOR_MESH = np.sinh(np.arange(-32, 33) * 0.75)  # in units of sigma from mu
_HEADROOM_STEP = 0.02  # in log odds of the control rate


class Likelihoods:
    """Of valid pairs. Counts need a conversion in at least one of their arms."""

    def __init__(self, pairs: Pairs) -> None:
        from scipy import sparse

        if isinstance(pairs, CountPairs):
            spread = _rough_variance(pairs)
            parts = [_tabulate(*_of_counts(batch, spread)) for batch in exact.batches(pairs)]
        else:
            parts = [_tabulate(*_of_means(batch)) for batch in exact.batches(pairs)]
        self._pieces, panel, coefficients = map(np.concatenate, zip(*parts, strict=True))
        self._starts = self._pieces.cumsum() - self._pieces
        distinct, self._panel = np.unique(panel, return_inverse=True)
        self._left, self._width = distinct.real, distinct.imag
        self._matrix = sparse.bsr_array(
            (coefficients[:, None], self._panel, np.arange(len(panel) + 1)),
            shape=(len(panel), ORDER * len(distinct)),
        )
        steps, self._ceiling = np.unique(_headroom_steps(pairs), return_inverse=True)
        self._headroom = np.exp(steps * _HEADROOM_STEP)

    def log_evidence(self, lifts: Sequence[LiftFamily]) -> Array:
        """By (comparison, prior), up to a constant a comparison. The priors must be close kin."""
        moments, log_scale = self._moments(lifts)
        # Scaled by row, so that an outlier far in a Normal's tail does not underflow.
        log_scale = log_scale[self._panel]
        peak = np.maximum.reduceat(log_scale, self._starts)
        pieces = self._matrix @ moments
        pieces *= np.exp(log_scale - peak.repeat(self._pieces))[:, None]
        total = np.maximum(np.add.reduceat(pieces, self._starts), 1e-300)
        log_kept = np.log([self._kept(lift) for lift in lifts]).T
        evidence: Array = np.log(total) + peak[:, None] - log_kept[self._ceiling]
        return evidence

    def _kept(self, lift: LiftFamily) -> Array:
        # The ceiling is only estimated: a prior wholly past it must not gain by keeping nothing.
        kept: Array = lift.cdf(np.maximum(self._headroom, lift.mu - lift.sigma)) - lift.cdf(-1.0)
        return kept

    def _moments(self, lifts: Sequence[LiftFamily]) -> tuple[Array, Array]:
        """Each prior's integral of each panel's Legendre polynomials, and their log scale."""
        mesh = lifts[0].mu + lifts[0].sigma * _PRIOR_MESH
        mesh = np.r_[-np.inf, np.log1p(mesh[mesh > -1]), np.inf]
        right = self._left + self._width
        cell, panel, starts = _ranges(
            mesh.searchsorted(self._left, "right") - 1, mesh.searchsorted(right)
        )
        low = np.maximum(mesh[cell], self._left[panel])[:, None]
        half = (np.minimum(mesh[cell + 1], right[panel])[:, None] - low) / 2
        t = low + half * (_GAUSS_NODES + 1)
        size = np.expm1(t)
        density = np.array([lift.logpdf(size) for lift in lifts])
        log_scale = np.maximum.reduceat(density[0].max(axis=1), starts)
        density += t - log_scale[panel, None]
        # Only a Normal's tail, thousands of sigmas out, can differ so much between close kin.
        density = np.exp(np.minimum(density, 200.0)) * (half * _GAUSS_WEIGHTS)
        place = (t - self._left[panel, None]) * (2 / self._width[panel, None]) - 1
        basis = legendre.legvander(place, ORDER - 1)
        moments = np.add.reduceat(basis.transpose(0, 2, 1) @ density.transpose(1, 2, 0), starts)
        return moments.reshape(-1, len(lifts)), log_scale


def _tabulate(log_likelihood: LogLikelihood, guess: Guess) -> tuple[Index, Array, Array]:
    """Each row's number of panels, the panels as left + width * 1j, and their coefficients."""
    # A narrow prior draws an outlier's posterior towards zero, far down its likelihood.
    towards_zero = np.clip(0.0, *(guess.centre + np.outer([-1, 1], _REACH_TO_ZERO * guess.sd)))
    low = np.clip(np.minimum(guess.low, towards_zero) - guess.sd, -_FARTHEST, _FARTHEST - 1)
    high = np.clip(np.maximum(guess.high, towards_zero) + guess.sd, 1 - _FARTHEST, _FARTHEST)
    width = 2 ** np.floor(np.log2(np.clip(5 * guess.sd, 1e-9, 2.0)))
    first = np.floor(low / width).astype(np.intp)
    place, row, starts = _ranges(first, np.floor(high / width).astype(np.intp) + 1)
    width = width[row]
    left = place * width

    finished = []
    for halvings in range(_MAX_HALVINGS + 1):
        with np.errstate(all="ignore"):
            logs = log_likelihood(left[:, None] + width[:, None] * (NODES + 1) / 2, row)
        if not halvings:
            peak = np.maximum.reduceat(logs.max(axis=1), starts)
        values = np.exp(np.minimum(logs - peak[row, None], 500.0))
        coefficients = values @ TO_LEGENDRE
        # The kernel's own rounding grows with the size of its logarithms.
        allowed = (_TOLERANCE + 1e-14 * np.abs(peak[row])) * (values.max(axis=1) + _NEGLIGIBLE)
        rough = np.abs(coefficients[:, -2:]).sum(axis=1) > allowed
        # A row that is rough all over shows rounding noise, which halving would only multiply.
        rough &= (np.bincount(row, rough)[row] <= _MOST_ROUGH) & (halvings < _MAX_HALVINGS)
        finished.append((row[~rough], (left + 1j * width)[~rough], coefficients[~rough]))
        if not rough.any():
            break
        row, width = row[rough].repeat(2), width[rough].repeat(2) / 2
        left = left[rough].repeat(2) + width * (np.arange(len(row)) % 2)
    row, panel, coefficients = map(np.concatenate, zip(*finished, strict=True))
    order = row.argsort(kind="stable")
    return np.bincount(row), panel[order], coefficients[order]


def _of_counts(pairs: CountPairs, spread: float) -> tuple[LogLikelihood, Guess]:
    """The control rate is integrated out under Beta(share of signal in the observed lift, 1).

    A uniform rate credits each control with one more conversion, which many small tests add up
    to a false loss. With none, winners weigh more, having more conversions. This share cancels
    both biases to first order, however the rates are distributed.
    """
    x0, n0, x1, n1 = pairs
    signal = spread / (spread + _pooled_estimate(pairs)[1])
    a, b, c, d = x0 + signal, n0 - x0 + 1.0, x1, n1 - x1 + 1.0
    kernel = BinomialKernel(Shapes(a, b, c, d), None)
    guess = rate_ratio(np.maximum(a, 0.3), b, np.maximum(c, 0.3), d)
    return lambda t, row: kernel.log_integrals(t, row)[0], guess


def _pooled_estimate(pairs: CountPairs) -> tuple[Array, Array]:
    """A lift and its variance that hold for a few conversions too."""
    x0, n0, x1, n1 = pairs
    rate = (x0 + x1) / (n0 + n1)
    return (x1 / n1 - x0 / n0) / rate, (1 / n0 + 1 / n1) * (1 - rate + 1 / (n0 + n1)) / rate


def _rough_variance(pairs: CountPairs) -> float:
    """Of the true lifts, by the method of moments with outliers capped."""
    lift, noise = _pooled_estimate(pairs)
    squares = (lift - np.average(lift, weights=1 / (noise + np.median(noise)))) ** 2
    for spread in np.geomspace(1e-8, 1, 80):
        total = spread + noise
        if (np.minimum(squares / total, 9.0) - 1) @ (1 / total) < 0:
            break
    return float(spread)


def _of_means(pairs: MeanPairs) -> tuple[LogLikelihood, Guess]:
    control = pairs.control_mean
    ratio = pairs.treatment_mean / control
    control_noise, noise = np.array([pairs.control_variance, pairs.treatment_variance]) / control**2
    noise = np.maximum(noise, (_FINEST * ratio) ** 2)

    def log_likelihood(t: Array, row: Index) -> Array:
        r = np.exp(t)
        variance = noise[row, None] + r * r * control_noise[row, None]
        deviance: Array = (r - ratio[row, None]) ** 2 / variance + np.log(variance)
        return -deviance / 2

    centre = np.maximum(ratio, np.sqrt(noise))
    own = noise / centre**2
    return log_likelihood, Guess(
        np.log(centre), np.sqrt(own + control_noise), 80 * own, 80 * control_noise
    )


def _headroom_steps(pairs: Pairs) -> Array:
    """Where the lift prior is cut off: at the observed control rate, rounded to be shared."""
    if isinstance(pairs, MeanPairs):
        return np.full(len(pairs.control_mean), np.inf)
    hits, visitors = pairs.control_conversions, pairs.control_visitors
    log_odds = np.log((visitors - hits + 0.5) / (hits + 0.5))
    # Far from the ceiling next to nothing is cut off, and coarser steps do.
    steps: Array = np.round(log_odds / _HEADROOM_STEP)
    steps[log_odds > 1] = np.round(steps[log_odds > 1], -1)
    return steps


def _ranges(first: Index, stop: Index) -> tuple[Index, Index, Index]:
    """Many ranges end to end: their members, the range of each, and where each range starts."""
    lengths = stop - first
    starts = lengths.cumsum() - lengths
    owner = np.arange(len(first)).repeat(lengths)
    return np.arange(len(owner)) + (first - starts)[owner], owner, starts
