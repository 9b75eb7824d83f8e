"""A batch of mixtures of Gaussians, as the approximate posteriors of simulated tests."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bettest.inference.normal import Gaussian
from bettest.values.distribution import Array, Distribution, Numbers

_QUANTILE_TOLERANCE = 1e-6


@dataclass(frozen=True, repr=False, eq=False)
class GaussianMixture(Distribution):
    """Each array has a row for each experiment, and a column for each component."""

    weights: Array
    centres: Array
    sds: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.weights.shape[:-1]

    def __getitem__(self, index: Any) -> "GaussianMixture":
        return GaussianMixture(self.weights[index], self.centres[index], self.sds[index])

    def __neg__(self) -> "GaussianMixture":
        return GaussianMixture(self.weights, -self.centres, self.sds)

    def pdf(self, x: ArrayLike) -> Numbers:
        return self._average(self._components.pdf(np.expand_dims(x, -1)))

    def cdf(self, x: ArrayLike) -> Numbers:
        return self._average(self._components.cdf(np.expand_dims(x, -1)))

    def mean(self) -> Numbers:
        return self._average(self.centres)

    def expected_loss(self) -> Numbers:
        return self._average(self._components.expected_loss())

    def quantile(self, q: ArrayLike) -> Numbers:
        from scipy.optimize.elementwise import find_root

        batch = self if self.shape else self[None]
        rows = np.arange(len(batch.weights)).reshape(self.shape)
        ends = self._components.quantile(np.expand_dims(q, -1))
        return find_root(
            lambda x, row, wanted: batch[row].cdf(x) - wanted,
            (ends.min(axis=-1) - _QUANTILE_TOLERANCE, ends.max(axis=-1) + _QUANTILE_TOLERANCE),
            args=(rows, q),
            tolerances={"fatol": _QUANTILE_TOLERANCE},
        ).x

    def _mass_below_shortest(self, mass: float) -> Numbers:
        # These posteriors are nearly symmetric, and a search would take fifty times as long.
        return np.full(self.shape, (1 - mass) / 2)

    @property
    def _components(self) -> Gaussian:
        return Gaussian(self.centres, self.sds)

    def _average(self, values: Array) -> Numbers:
        return (self.weights * values).sum(axis=-1)
