"""Today's posterior of the control's true rate or mean, given the lift, on a short grid."""

import numpy as np
from scipy import special

from bettest.evidence.arms import Counts
from bettest.evidence.pairs import CountPairs, Pairs
from bettest.inference import exact
from bettest.inference.joint import Joint
from bettest.inference.outcomes import Rates
from bettest.inference.quadrature import FAR
from bettest.values.distribution import Array
from bettest.values.priors import Prior

_SCORES = np.linspace(-4.8, 4.8, 17)  # the grid, in standard deviations
_NEGLIGIBLE = 1e-7


class ControlGivenLift:
    """`levels` is the grid, and `chances` weighs it for each lift."""

    def __init__(self, prior: Prior, pairs: Pairs) -> None:
        self._pairs = pairs
        if isinstance(pairs, CountPairs):
            self._rates = Rates(prior, [Counts(*pairs[:2]), Counts(*pairs[2:])])
            self.levels = Joint(self._rates).level(0).quantile(special.ndtr(_SCORES))
        else:
            centre = exact.posterior(prior, pairs).control_mean
            levels = centre + pairs.control_variance**0.5 * _SCORES
            # The control's true mean has the sign that was observed.
            self.levels = levels[levels * centre > 0]

    def chances(self, lifts: Array) -> Array:
        """The chance of each level of the control (rows), given each lift (columns)."""
        counted = isinstance(self._pairs, CountPairs)
        log = self._log_of_rates(lifts) if counted else self._log_of_means(lifts)
        chances: Array = special.softmax(log, axis=0)
        chances[chances < _NEGLIGIBLE] = 0
        chances /= chances.sum(axis=0)
        return chances

    def _log_of_means(self, lifts: Array) -> Array:
        control, control_variance, treatment, treatment_variance = self._pairs
        levels = self.levels[:, None]
        misfit = (levels - control) ** 2 / control_variance
        misfit = misfit + (levels + abs(levels) * lifts - treatment) ** 2 / treatment_variance
        return np.asarray(-misfit / 2)

    def _log_of_rates(self, lifts: Array) -> Array:
        """On the log odds of the control's rate (y0) and of the treatment's (y)."""
        rates = self._rates
        y0 = rates.link.axis(self.levels)[:, None].clip(-FAR, FAR)
        y = rates.shifted(y0, np.log1p(np.maximum(lifts, 1e-15 - 1)))
        log: Array = rates.log_control_prior(y0) + rates.log_likelihood(0, y0)
        log = log + rates.log_treatment_prior(y0, y) + rates.log_likelihood(1, y)
        # The widths of the cells, and the change of variable from y to the lift.
        log += np.log((np.gradient(y0, axis=0) + 1e-300) / rates.relative_slope(y))
        # A lift that no level of the grid leaves room for goes to the lowest.
        log[y > FAR - 1] = -np.inf
        log[0] = np.maximum(log[0], -1e300)
        return np.asarray(log)
