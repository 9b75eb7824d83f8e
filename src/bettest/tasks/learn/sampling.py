"""What learning needs to know of a likelihood: its estimates of a lift, and how to halve it.

The two classes have the same members, and `sampling_of` picks between them. The `link` of each
takes a lift to the scale on which its sampling noise is nearest to Gaussian.
"""

import numpy as np

from bettest.evidence.archive import Archive
from bettest.evidence.arms import is_clearly_nonzero
from bettest.evidence.likelihood import Fault, Likelihood
from bettest.evidence.moments import Moments
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs
from bettest.values import words
from bettest.values.distribution import Array, Index, Mask
from bettest.values.priors import CorrelatedPrior, FlatPrior, Normal

# Past these limits, half an arm gives too biased a lift to score an estimate on.
_FEWEST_CONVERSIONS = 5
_MOST_NOISE = 0.3


class Binomial:
    """Conversions, whose link is log(1 + lift)."""

    outcome = "conversion"
    flat_prior = FlatPrior()
    needed_to_halve = f"half an arm must expect {_FEWEST_CONVERSIONS} conversions"
    inverse_link = np.expm1

    def link(self, lift: Array) -> Array:
        """Finite even for a lift of -100%."""
        return np.log1p(np.maximum(lift, -1 + 1e-12))

    def estimate(self, pairs: Pairs) -> tuple[Array, Array]:
        """The link of the observed lift, nearly unbiased and always finite, and its variance."""
        x0, n0, x1, n1 = (column + 0.5 for column in pairs)
        variance = 1 / x0 - 1 / (n0 + 0.5) + 1 / x1 - 1 / (n1 + 0.5)
        return np.log(x1 * n0 / (x0 * n1)), variance

    def unbiased_lift(self, pairs: Pairs) -> Array:
        """The observed lift, less the excess that dividing by a noisy control adds on average."""
        x0, n0, x1, n1 = pairs
        lift: Array = x1 / np.maximum(n1, 1) * (n0 + 1) / (x0 + 1) - 1
        return lift

    def can_be_halved(self, pairs: Pairs) -> Mask:
        """Judged on both arms together, so that it does not select on the lift."""
        x0, n0, x1, n1 = pairs
        large: Mask = (x0 + x1) / (n0 + n1) * np.minimum(n0, n1) / 2 >= _FEWEST_CONVERSIONS
        return large

    def halves(self, pairs: Pairs, experiment: Index, rng: np.random.Generator) -> list[Pairs]:
        """Toss a coin for each visitor. The comparisons of an experiment share its control."""
        x0, n0, x1, n1 = pairs
        # Effective counts are fractional: the whole ones are tossed for, and the rest is shared.
        fraction, whole = np.modf([x0, n0 - x0, x1, n1 - x1])
        first = rng.binomial(whole.astype(np.int64), 0.5) + fraction / 2
        first[:2] = first[:2, experiment.searchsorted(experiment)]
        return [
            CountPairs(hits0, hits0 + misses0, hits1, hits1 + misses1)
            for hits0, misses0, hits1, misses1 in (first, whole + fraction - first)
        ]

    def likelihood(self, pairs: Pairs, experiment: Index) -> Likelihood:
        """Halves as an archive of their own, to be decided. `experiment` rises from zero."""
        conversions, visitors, of_arm = _by_arm(pairs, experiment)
        archive = Archive("conversions", Moments.of_counts(conversions, visitors), of_arm)
        return Likelihood(archive, pairs)


class Gaussian:
    """Means and lift estimates. Their lift may be below -100%, so the link leaves it as it is."""

    outcome = "the metric"
    # A lift with no rates behind it has no flat prior: this one is as good as flat.
    flat_prior = CorrelatedPrior(lift=Normal(0, 10))
    needed_to_halve = (
        f"half an arm's standard error must be within {words.stated(_MOST_NOISE)} of the control"
    )
    link = inverse_link = np.positive

    def estimate(self, pairs: Pairs) -> tuple[Array, Array]:
        """The unbiased lift, and its variance by the delta method."""
        m0, v0, _, v1 = pairs
        lift = self.unbiased_lift(pairs)
        return lift, (v1 + (np.sign(m0) + lift) ** 2 * v0) / (m0**2 + v0)

    def unbiased_lift(self, pairs: Pairs) -> Array:
        """The observed lift, with the same correction for a noisy control as for conversions."""
        m0, v0, m1, _ = pairs
        lift: Array = m1 * np.abs(m0) / (m0**2 + v0) - np.sign(m0)
        return lift

    def can_be_halved(self, pairs: Pairs) -> Mask:
        """Whether half of the noisier arm is still precise beside the control's mean."""
        m0, v0, _, v1 = pairs
        large: Mask = np.sqrt(2 * np.maximum(v0, v1)) <= _MOST_NOISE * np.abs(m0)
        return large

    def halves(self, pairs: Pairs, experiment: Index, rng: np.random.Generator) -> list[Pairs]:
        """Given their average, the means of two halves lie about one standard error from it."""
        m0, v0, m1, v1 = pairs
        gap0, gap1 = rng.standard_normal((2, len(m0))) * np.sqrt([v0, v1])
        # Half a control keeps the sign of the whole, and stays a standard error from zero.
        farthest = np.abs(m0) - np.sqrt(v0)
        gap0 = gap0[experiment.searchsorted(experiment)].clip(-farthest, farthest)
        return [MeanPairs(m0 + side * gap0, 2 * v0, m1 + side * gap1, 2 * v1) for side in (1, -1)]

    def likelihood(self, pairs: Pairs, experiment: Index) -> Likelihood:
        """As for conversions, with the fault for which an analysis would refuse a half."""
        mean, variance, of_arm = _by_arm(pairs, experiment)
        arms = Moments(np.ones(len(mean)), mean[:, None], variance[:, None, None])
        unclear = ~is_clearly_nonzero(*pairs[:2])
        fault = Fault(0, "Half of the control has a mean that is not clearly positive or negative.")
        faults = dict.fromkeys(experiment[unclear].tolist(), fault)
        return Likelihood(Archive("estimate", arms, of_arm), pairs, faults)


def sampling_of(pairs: Pairs) -> Binomial | Gaussian:
    """The sampling model of these comparisons."""
    return Binomial() if isinstance(pairs, CountPairs) else Gaussian()


def _by_arm(pairs: Pairs, experiment: Index) -> tuple[Array, Array, Index]:
    """Each arm's two figures and its experiment, with each control ahead of its treatments."""
    first = np.unique(experiment, return_index=True)[1]
    level, size = (np.insert(pairs[at + 2], first, pairs[at][first]) for at in (0, 1))
    return level, size, np.insert(experiment, first, experiment[first])
