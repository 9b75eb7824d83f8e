"""The two-arm Binomial model with the rates integrated out, as a function of t = log(1 + lift).

Under every prior the integrand is p^a (1-p)^(b-1) q^c (1-q)^(d-1) by log p, where q = p e^t,
divided for a correlated prior by the share of the lift prior that leaves q between 0 and 1. It is
taken over the log odds of the larger rate, where it is smooth, unbounded on both sides, and has one
mode that a quadratic gives.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e
from scipy import special

from bettest.inference.quadrature import FAR, spread, tabulate, with_edges
from bettest.values.distribution import Array, Floats, Index, Mask
from bettest.values.errors import BettestError
from bettest.values.priors import LiftFamily, Normal

_NORMAL_ENDS = 6.5  # standard deviations, past which lies under 1e-10
# The integrand nears a Gaussian as the conversions of both arms, and the misses of each, grow.
# Rules 1 to 6 need these many, and then err by under a fifth of the stated tolerances.
_HITS_NEEDED = np.array([1.0, 2.0, 6.0, 10.0, 45.0, 300.0])
_MISSES_NEEDED = np.array([1.0, 2.0, 9.0, 25.0, 90.0, 400.0])
# By rule: the step, the distance at which the axis starts to stretch, and the nodes on each side.
_TRAPEZOID_STEPS = {1: (0.17, 2.0, 42), 2: (0.45, 3.0, 16)}
_HERMITE_NODES = {3: 16, 4: 9, 5: 6, 6: 4}
_ADAPTIVE = 0


class Exponents(NamedTuple):
    """The a, b, c and d of the integrand above: floats for one comparison, or arrays.

    With x conversions of n visitors in each arm and a Beta(α, β) prior on the control's rate:
    """

    control_hits: Floats  # a = α + x_c
    control_misses: Floats  # b = β + n_c - x_c
    treatment_hits: Floats  # c = x_t, and α more if the treatment has that prior too
    treatment_misses: Floats  # d = 1 + n_t - x_t, with β for the 1 in that case


class BinomialKernel:
    """The integral over the rates, by the cheapest rule that each comparison's counts allow."""

    def __init__(self, exponents: Exponents, lift: LiftFamily | None) -> None:
        a, b, c, d = exponents
        self._lift = lift
        self._exponents = np.array([a, b, c, d, a + c, b + d - 1]).reshape(6, -1)
        self._rule = np.minimum(
            _HITS_NEEDED.searchsorted(self._exponents[4], "right"),
            _MISSES_NEEDED.searchsorted(np.minimum(b, d), "right"),
        )
        if lift is not None and lift.mu > lift.sigma / 2:
            # Near the ceiling, truncation cuts into the bulk of such a prior and moves the mode.
            reach = np.maximum(_highest_rate(a, b), _highest_rate(c, d))
            self._rule[np.ravel(reach * (1 + lift.mu + 6 * lift.sigma) > 1)] = _ADAPTIVE

    def log_integrals(self, t: Array, row: Index) -> tuple[Array, Array]:
        """The log integral at each t, and the mean of the larger rate there.

        No line of `t` may cross zero, where the arms change roles.
        """
        up = t[:, t.shape[1] // 2] > 0
        if len(self._rule) == 1:
            return self._integrate(t, up[:, None], self._exponents[:, 0].tolist(), self._rule[0])
        rules = self._rule[row]
        log_integral, rate = np.empty((2, *t.shape))
        for rule in np.bincount(rules).nonzero()[0].tolist():
            own = (rules == rule).nonzero()[0]
            # NumPy is quickest with the long axis last.
            exponents = self._exponents.take(row[own], axis=1)
            found = self._integrate(t[own].T.copy(), up[own], exponents, rule)
            log_integral[own], rate[own] = found[0].T, found[1].T
        return log_integral, rate

    def _integrate(
        self, t: Array, up: Mask, exponents: Array | list[float], rule: int
    ) -> tuple[Array, Array]:
        a, b, c, d, hits, misses = exponents
        gap = -np.expm1(-np.abs(t))
        larger_misses = np.where(up, d, b)
        integrand = _Integrand(hits, misses, misses - larger_misses, gap, t, self._lift)

        # The mode's odds solve a quadratic, here in the form that avoids cancellation.
        linear = misses - (hits + integrand.smaller_misses) * gap
        root = np.sqrt(linear * linear + (4 * hits * larger_misses) * gap)
        stable = np.abs(linear) + root
        odds = (2 * hits) / stable
        np.divide(stable, (2 * larger_misses) * gap, out=odds, where=linear < 0)
        sd = np.sqrt((1 + 1 / odds) * (1 + gap * odds) / root)

        if rule == _ADAPTIVE:
            log_integral, rate = integrand.adaptive(np.log(odds), np.minimum(sd, 1.0))
        else:
            log_integral, rate = integrand.fixed(odds, sd, *_nodes_of(rule))
        log_integral += t * np.where(up, -a, c)
        return log_integral, rate


class _Integrand(NamedTuple):
    """The integrand as a function of the odds of the larger rate."""

    hits: Floats  # of both arms
    misses: Floats
    smaller_misses: Array  # of the arm with the smaller rate
    gap: Array  # 1 - smaller rate / larger rate
    t: Array
    lift: LiftFamily | None

    def log_values(self, odds: Array) -> tuple[Array, Array]:
        """The log integrand at these odds of the larger rate, and the odds against it."""
        against = 1 / odds
        value = self.smaller_misses * np.log1p(odds * self.gap)
        value -= self.hits * np.log1p(against)
        value -= self.misses * np.log1p(odds)
        if self.lift is not None:
            rise = np.expm1(np.maximum(self.t, 0.0))
            value -= log_kept(self.lift, against * (rise + 1) + rise)
        return value, against

    def fixed(self, mode: Array, sd: Array, nodes: Array, weights: Array) -> tuple[Array, Array]:
        """The log integral and the mean of the larger rate, by one rule about the mode's odds."""
        logs, against = self.log_values(mode * np.exp(nodes * sd))
        peak = logs[len(logs) // 2]  # at or beside the mode
        value = np.exp(logs - peak)
        total = np.einsum("n,n...->...", weights, value)
        rate = np.einsum("n,n...->...", weights, value / (1 + against)) / total
        return np.log(total * sd) + peak, rate

    def adaptive(self, mode: Array, sd: Array) -> tuple[Array, Array]:
        """The same by adaptive quadrature, about the mode's log odds."""
        shape, mode, sd = mode.shape, mode.ravel(), sd.ravel()
        columns = np.array(np.broadcast_arrays(*self[:-1])).reshape(5, -1)

        def log_density(z: Array, row: Index) -> Array:
            integrand = _Integrand._make((*columns[:, row, None], self.lift))
            value, against = integrand.log_values(np.exp(z))
            return np.array([value, 1 / (1 + against)])

        edges = spread(mode - 8 * sd, mode + 8 * sd, mode, 4 * sd, 4)
        edges = with_edges(edges, lowest=-FAR, highest=FAR)
        panels = tabulate(log_density, edges, mode, 4 * sd, factors=1)
        return panels.log_total.reshape(shape), panels.sum_by_row(panels.mass[1]).reshape(shape)


def log_kept(lift: LiftFamily, headroom: Array) -> Floats:
    """log P(-1 < lift < headroom), where headroom = 1 / control rate - 1."""
    if isinstance(lift, Normal):
        lowest = (-1 - lift.mu) / lift.sigma
        if headroom.min() > lift.mu + _NORMAL_ENDS * lift.sigma:
            return float(special.log_ndtr(-lowest))
        return log_normal_share(lowest, (headroom - lift.mu) / lift.sigma)
    if lift.nu == 3 and abs(lift.mu) < lift.sigma < 1:
        # Most of an analysis under the default prior would go on the general cdf. This closed form
        # loses digits only where little is kept, which these bounds rule out.
        x = np.minimum((headroom - lift.mu) / (lift.sigma * 3**0.5), 1e100)
        kept: Array = (np.arctan(x) + x / (1 + x * x)) / np.pi + (0.5 - lift.cdf(-1.0))
    else:
        kept = lift.cdf(headroom) - lift.cdf(-1.0)
    if kept.min() < 1e-300:
        raise BettestError(f"{lift} is too close to a Normal to compute: use a Normal prior.")
    return np.log(kept)


def log_normal_share(lower: Floats, upper: Array) -> Array:
    """The log of a standard Normal's mass between two ends, even far out in its lower tail."""
    below = special.log_ndtr(upper)
    share: Array = below + np.log(-np.expm1(special.log_ndtr(lower) - below))
    return share


@cache
def _nodes_of(rule: int) -> tuple[Array, Array]:
    """Nodes in standard deviations from the mode, and weights for the bare integrand."""
    if rule in _HERMITE_NODES:
        nodes, weights = hermite_e.hermegauss(_HERMITE_NODES[rule])
        return nodes[:, None, None], weights * np.exp(nodes**2 / 2)
    # Small exponents leave an exponential tail: trapezoids on a stretched axis reach it.
    step, bend, reach = _TRAPEZOID_STEPS[rule]
    even = np.arange(-reach, reach + 1) * step / bend
    return bend * np.sinh(even)[:, None, None], step * np.cosh(even)


def _highest_rate(hits: Floats, misses: Floats) -> Floats:
    """Eight standard deviations up, and 25 conversions more for the long tail of a small count."""
    return (hits + 8 * (hits * misses / (hits + misses)) ** 0.5 + 25) / (hits + misses)
