"""The Beta of greatest entropy that holds a stated mass between two rates."""

import numpy as np
from scipy import special

from bettest.values.distribution import Numbers

# A Beta's weight is alpha + beta. These are tried in turn, from U-shaped to nearly a point.
_LOG_WEIGHTS = np.linspace(np.log(1e-3), np.log(1e16), 100)
_TRIAL_MEANS = 33
_IMPOSSIBLE = 1e6  # more negative entropy than any Beta has


def maxent_beta(lower: float, upper: float, mass: float) -> tuple[float, float] | None:
    """Its alpha and beta, among Betas whose mean is between the bounds; `None` if there is none.

    At each mean one weight holds the mass, which leaves a search over the mean alone.
    """
    from scipy.optimize import brentq, minimize_scalar

    def parameters(position: float) -> tuple[float, float] | None:
        mean = lower + position * (upper - lower)

        def excess(log_weight: Numbers) -> Numbers:
            alpha, beta = mean * np.exp(log_weight), (1 - mean) * np.exp(log_weight)
            return special.betainc(alpha, beta, upper) - special.betainc(alpha, beta, lower) - mass

        # Where a bound is 0 or 1, a U shape holds the mass too. The last crossing is the hump.
        short = np.flatnonzero(excess(_LOG_WEIGHTS) < 0)
        if not short.size or short[-1] == len(_LOG_WEIGHTS) - 1:
            return None
        weight = np.exp(brentq(excess, *_LOG_WEIGHTS[short[-1] : short[-1] + 2]))
        return mean * weight, (1 - mean) * weight

    def negative_entropy(position: float) -> float:
        found = parameters(position)
        return _IMPOSSIBLE if found is None else -_entropy(*found)

    step = 1 / (_TRIAL_MEANS + 1)
    best = min(step * np.arange(1, _TRIAL_MEANS + 1), key=negative_entropy)
    near = minimize_scalar(negative_entropy, bounds=(best - step, best + step), method="bounded")
    return parameters(near.x) or parameters(best)


def _entropy(alpha: float, beta: float) -> float:
    both = special.digamma(alpha + beta)
    tilts = sum((shape - 1) * (both - special.digamma(shape)) for shape in (alpha, beta))
    return float(special.betaln(alpha, beta) + tilts)
