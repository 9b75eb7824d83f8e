"""A distribution moved along its axis, as a guardrail's gain is by its margin."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bettest.values.distribution import Distribution, IntervalKind, Numbers

_POINTS = 200  # of the midpoint rule for the expected loss


class Shifted(Distribution):
    """The distribution of `original + shift`."""

    def __init__(self, original: Distribution, shift: float) -> None:
        self._original, self._shift = original, shift

    @property
    def shape(self) -> tuple[int, ...]:
        return self._original.shape

    def __getitem__(self, index: Any) -> Distribution:
        return Shifted(self._original[index], self._shift)

    def pdf(self, x: ArrayLike) -> Numbers:
        return self._original.pdf(np.subtract(x, self._shift))

    def cdf(self, x: ArrayLike) -> Numbers:
        return self._original.cdf(np.subtract(x, self._shift))

    def quantile(self, q: ArrayLike) -> Numbers:
        return self._original.quantile(q) + self._shift

    def mean(self) -> Numbers:
        return self._original.mean() + self._shift

    def expected_loss(self) -> Numbers:
        # −∫ quantile(u) du up to the chance of a loss. Cubing u crowds the points into the tail.
        below = self.cdf(0.0)
        root = ((np.arange(_POINTS) + 0.5) / _POINTS).reshape(-1, *[1] * len(self.shape))
        losses = np.maximum(-self.quantile(below * root**3), 0.0)
        return below * (3 * root**2 * losses).mean(axis=0)

    def interval(
        self, ci_prob: float = 0.95, ci_kind: IntervalKind = "eti"
    ) -> tuple[Numbers, Numbers]:
        lower, upper = self._original.interval(ci_prob, ci_kind)
        return lower + self._shift, upper + self._shift
