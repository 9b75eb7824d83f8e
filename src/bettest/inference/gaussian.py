"""The two-arm model of a continuous metric, with the control's mean integrated out.

The control's true mean c has a flat prior on the side of zero where it was observed, and the
treatment's is c + |c| * lift. The lift may be any number.
"""

import math

import numpy as np
from scipy import special

from bettest.evidence.pairs import MeanPairs
from bettest.values.distribution import Array

# This many standard errors above zero, under 1e-15 of a Gaussian is cut off.
_CLEAR_OF_ZERO = 8.0


def standardised(pairs: MeanPairs) -> Array:
    """Rows: the control's sign, then in units of its mean the treatment's and both variances."""
    control, control_variance, treatment, treatment_variance = pairs
    square = control * control
    return np.array(
        [
            np.sign(control),
            treatment / control,
            control_variance / square,
            treatment_variance / square,
        ]
    )


def log_likelihood(columns: Array, lift: Array) -> tuple[Array, Array]:
    """The log likelihood of each lift, and the mean of c / observed control given that lift.

    `columns` is what `standardised` returns, and each of its rows broadcasts against `lift`.
    With r the ratio of the true means, the likelihood is N(m_t; r m_c, v_t + r² v_c) times the
    chance that c, which is Gaussian given r, has the observed sign.
    """
    sign, observed, control_variance, treatment_variance = columns
    ratio = 1 + sign * lift
    leverage = ratio * control_variance
    variance = treatment_variance + ratio * leverage
    log_value: Array = ((ratio - observed) ** 2 / variance + np.log(variance)) / -2
    control = (treatment_variance + observed * leverage) / variance
    sd = np.sqrt(control_variance * treatment_variance / variance)
    cut = control < _CLEAR_OF_ZERO * sd
    if cut.any():
        score = control[cut] / sd[cut]
        log_value[cut] += special.log_ndtr(score)
        inverse_mills = math.sqrt(2 / math.pi) / special.erfcx(-score / math.sqrt(2))
        control[cut] = sd[cut] * np.maximum(score + inverse_mills, 0.0)
    return log_value, control
