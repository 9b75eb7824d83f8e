"""Each comparison's likelihood of its lift, with no prior, as polynomials on panels.

The kernels are those of the exact posterior. Here the panels' widths are powers of two and their
ends are multiples of their widths, so that comparisons of like precision share their panels.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs, lift_with_error, rows_of
from bettest.inference import exact, gaussian
from bettest.inference.binomial import BinomialKernel, Exponents
from bettest.inference.guesses import rate_ratio
from bettest.inference.quadrature import NODES, TO_LEGENDRE
from bettest.values.distribution import Array, Index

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
