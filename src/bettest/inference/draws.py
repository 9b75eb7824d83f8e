"""A distribution known only through draws, and ArviZ's container for a posterior's draws."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bettest.evidence.arms import LiftEstimate
from bettest.evidence.experiment import Data, arm_names
from bettest.values.distribution import Array, Distribution

if TYPE_CHECKING:
    from arviz import InferenceData

# The names of the lift and of its dimension, in every built-in model.
LIFT = "relative_lift"
TREATMENT_DIM = "treatment"
# The density is tabulated this many interquartile ranges past each quartile, on bins that are
# several times finer than its bandwidth.
_DENSITY_REACH, _DENSITY_BINS = 20, 8192
_NORMAL_QUARTILE = 0.6745


class Draws(Distribution):
    """`values` keeps the order of the draws, so that those of two variables stay paired."""

    def __init__(self, values: ArrayLike) -> None:
        self.values = np.array(values).ravel()
        self.values.flags.writeable = False
        self._sorted = np.sort(self.values)

    def pdf(self, x: ArrayLike) -> Array:
        return cast(Array, np.interp(np.asarray(x, dtype=float), *self._density, left=0, right=0))

    @cached_property
    def _density(self) -> tuple[Array, Array]:
        """A binned Gaussian kernel estimate, reflected at the ends since a rate has bounds."""
        from scipy.ndimage import gaussian_filter1d

        lower, median, upper = self.quantile([0.25, 0.5, 0.75])
        spread = upper - lower or self._sorted.std() or 1.0
        reach = lower - _DENSITY_REACH * spread, upper + _DENSITY_REACH * spread
        ends = np.clip(reach, self._sorted[0], self._sorted[-1])
        counts, edges = np.histogram(self._sorted, _DENSITY_BINS, tuple(ends))
        step, draws = edges[1] - edges[0], len(self._sorted)
        # Silverman's rule on the nearer quartile, as a long tail would flatten the whole curve.
        nearer = min(median - lower, upper - median) or spread / 2
        silverman = 0.9 * nearer / _NORMAL_QUARTILE * draws**-0.2
        smoothed = gaussian_filter1d(counts / (draws * step), silverman / step, mode="reflect")
        return np.linspace(edges[0], edges[-1], _DENSITY_BINS), smoothed

    def cdf(self, x: ArrayLike) -> Array:
        return self._sorted.searchsorted(np.asarray(x, dtype=float), "right") / len(self._sorted)

    def quantile(self, q: ArrayLike) -> Array:
        return cast(Array, np.quantile(self._sorted, np.clip(q, 0, 1)))

    def mean(self) -> Array:
        return cast(Array, float(self._sorted.mean()))

    def expected_loss(self) -> Array:
        return cast(Array, float(np.maximum(-self._sorted, 0).mean()))

    def _mass_below_shortest(self, mass: float) -> Array:
        below = np.linspace(0, 1 - mass, 201)[:-1]
        return cast(Array, below[(self.quantile(below + mass) - self.quantile(below)).argmin()])


@np.errstate(all="ignore")  # a few draws may hold all the weight, which k then shows
def smoothed_weights(log_ratios: Array) -> tuple[Array, float]:
    """Pareto-smoothed importance weights that add up to one, and their Pareto k.

    It is infinite where the largest weights are too few or too alike to fit a tail to.
    """
    from bettest.inference.stack import az

    if az.__version__.startswith("0."):
        log_weights, pareto_k = az.psislw(log_ratios)
    else:
        from arviz_stats.base import array_stats

        try:
            # This one negates what it is given, as leave-one-out needs.
            log_weights, pareto_k = array_stats.psislw(-log_ratios)
        except ValueError:
            log_weights, pareto_k = log_ratios, np.inf
    return special.softmax(log_weights), float(np.inf if np.isnan(pareto_k) else pareto_k)


def level_names(data: Data | None) -> tuple[str, str]:
    """The variables for the control's rate or mean, and for the treatments'."""
    continuous = data is not None and (isinstance(data, LiftEstimate) or data.kind == "continuous")
    stem = "mean" if continuous else "conversion_rate"
    return f"{stem}_control", f"{stem}_treatment"


def posterior_container(data: Data, lifts: Array, levels: Array | None) -> "InferenceData":
    """Draws by (arm, chain, draw), laid out as `pm.sample` lays out those of the PyMC model."""
    from bettest.inference.stack import az

    control, treatment = level_names(data)
    by_treatment = {LIFT: lifts} if levels is None else {LIFT: lifts, treatment: levels[1:]}
    variables = {} if levels is None else {control: levels[0]}
    labels: dict[str, Any] = {}
    if len(lifts) == 1:
        variables |= {name: draws[0] for name, draws in by_treatment.items()}
    else:
        variables |= {name: np.moveaxis(draws, 0, -1) for name, draws in by_treatment.items()}
        labels["coords"] = {TREATMENT_DIM: arm_names(data)[1:]}
        labels["dims"] = {name: [TREATMENT_DIM] for name in by_treatment}
    # Each form of the call silently builds something else on the other side of version 1.
    if az.__version__.startswith("0."):
        return az.from_dict(posterior=variables, **labels)
    return az.from_dict({"posterior": variables}, **labels)
