"""The interface of every method's answer, and that answer mirrored, shifted or scaled."""

from abc import ABC, abstractmethod
from typing import Literal, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bettest.values.errors import BettestError, fraction, one_of

Array = NDArray[np.float64]
Index = NDArray[np.intp]
Mask = NDArray[np.bool_]
# For one experiment, or for each of a batch.
Floats = float | Array
# What picks some experiments of a batch.
Selection = int | slice | Index | Mask | list[int] | None

IntervalKind = Literal["eti", "hdi"]
INTERVAL_KINDS = {"eti": "credible interval", "hdi": "highest-density interval"}
# A bump in a density counts as a mode if it holds this much.
LEAST_MODE_MASS = 0.01
# A dip in a tabulated density that is shallower than this may be the table's own.
_VALLEY = 0.9
_HDI_SCAN = 8  # steps of the first, coarse search for the shortest interval
_LOSS_POINTS = 200  # of the midpoint rule for a shifted distribution's expected loss


class Distribution(ABC):
    """The distribution of a lift or a rate, in one experiment or in each of a batch.

    `shape` is `()` or `(experiments,)`, and arguments broadcast against it as in SciPy. One
    experiment and one argument give a float, as NumPy's functions do.

    Examples:
        >>> import bettest as bt
        >>> lift = bt.analyze({"control": (2000, 50_000), "new": (2130, 50_000)}).lift
        >>> round(lift.prob_above(0.02), 2)
        0.84
        >>> [round(end, 3) for end in lift.interval(0.9)]
        [0.003, 0.098]
    """

    @property
    def shape(self) -> tuple[int, ...]:
        """Empty for one experiment."""
        return ()

    def __getitem__(self, index: Selection) -> "Distribution":
        """Some experiments of a batch."""
        raise TypeError("This distribution is of one experiment, not of a batch.")

    @abstractmethod
    def pdf(self, x: ArrayLike) -> Array:
        """The density at `x`."""

    @abstractmethod
    def cdf(self, x: ArrayLike) -> Array:
        """The chance to be at most `x`."""

    @abstractmethod
    def quantile(self, q: ArrayLike) -> Array:
        """The value with the share `q` below it."""

    @abstractmethod
    def mean(self) -> Array:
        """The expected value."""

    @abstractmethod
    def expected_loss(self) -> Array:
        """E[max(−X, 0)]."""

    def expected_gain(self) -> Array:
        """E[max(X, 0)]."""
        return np.maximum(self.mean() + self.expected_loss(), 0.0)

    def median(self) -> Array:
        """The value with half of the mass on either side."""
        return self.quantile(0.5)

    def prob_above(self, x: ArrayLike = 0.0) -> Array:
        """The chance to exceed `x`, such as the smallest worthwhile lift."""
        return 1 - self.cdf(x)

    def prob_within(self, lower: ArrayLike, upper: ArrayLike) -> Array:
        """The share inside a range, such as a region of practical equivalence."""
        return np.maximum(self.cdf(upper) - self.cdf(lower), 0.0)

    def has_two_modes(self) -> Mask:
        """Whether the density is known to have a valley with 1% of the mass on either side."""
        return np.zeros(self.shape, dtype=bool)[()]

    def interval(self, ci_prob: float = 0.95, ci_kind: IntervalKind = "eti") -> tuple[Array, Array]:
        """The equal-tailed (`eti`) or the shortest (`hdi`) interval that holds `ci_prob`."""
        mass = fraction(ci_prob, "ci_prob")
        if one_of(ci_kind, "ci_kind", INTERVAL_KINDS) == "hdi":
            ends = self._shortest(mass)
        else:
            ends = self._holding(mass, np.full(self.shape, (1 - mass) / 2))
        lower, upper = ends if self.shape else ends.tolist()
        return lower, upper

    def _holding(self, mass: float, below: Array) -> Array:
        """The two ends of the interval that holds `mass`, and has `below` to its left."""
        return np.asarray(self.quantile(np.array([below, below + mass])))

    def _shortest(self, mass: float) -> Array:
        """The two ends of the shortest interval that holds `mass`."""
        return self._holding(mass, self._mass_below_shortest(mass))

    def _mass_below_shortest(self, mass: float) -> Array:
        """The mass to the left of that interval."""
        from scipy.optimize.elementwise import find_root

        def imbalance(below: Array, row: Index) -> Array:
            part = self[row] if self.shape else self
            left, right = part.pdf(part._holding(mass, below))
            return np.asarray(left - right)

        # A scan picks the basin, as two modes give two; then the ends' densities are matched.
        step = (1 - mass) / _HDI_SCAN
        scan = step * np.arange(_HDI_SCAN + 1).reshape(-1, *[1] * len(self.shape))
        best = (self.quantile(scan + mass) - self.quantile(scan)).argmin(axis=0)
        bracket = step * np.clip([best - 1, best + 1], 0, _HDI_SCAN)
        rows = np.arange(np.size(best)).reshape(self.shape)
        root = find_root(imbalance, tuple(bracket), args=(rows,), tolerances={"xatol": 1e-6 * step})
        # A density that is highest at an end of its range has no such match.
        return np.asarray(np.where(root.success, root.x, step * best))

    @staticmethod
    def _checked_shares(q: ArrayLike) -> Array:
        """The argument of `quantile`, kept just inside 0 and 1."""
        given = np.asarray(q, dtype=float)
        shares: Array = np.minimum(np.maximum(given, 1e-10), 1 - 1e-10)
        if np.abs(shares - given).max(initial=0) > 1e-9:
            raise BettestError(f"A quantile is taken between 0 and 1, not at {given}.")
        return shares

    def __neg__(self) -> "Distribution":
        return _Mirrored(self)

    def __repr__(self) -> str:
        if self.shape:
            return f"<distributions of {self.shape[0]:,} experiments>"
        lower, median, upper = self.quantile([0.025, 0.5, 0.975])
        return f"<distribution: median {median:.4g}, 95% between {lower:.4g} and {upper:.4g}>"


class _Mirrored(Distribution):
    def __init__(self, original: Distribution) -> None:
        self._original = original

    @property
    def shape(self) -> tuple[int, ...]:
        return self._original.shape

    def __getitem__(self, index: Selection) -> Distribution:
        return -self._original[index]

    def pdf(self, x: ArrayLike) -> Array:
        return self._original.pdf(np.negative(x))

    def cdf(self, x: ArrayLike) -> Array:
        return self._original.prob_above(np.negative(x))

    def prob_above(self, x: ArrayLike = 0.0) -> Array:
        return self._original.cdf(-x if isinstance(x, float) else np.negative(x))

    def quantile(self, q: ArrayLike) -> Array:
        return -self._original.quantile(np.subtract(1, q))

    def mean(self) -> Array:
        return -self._original.mean()

    def expected_loss(self) -> Array:
        return self._original.expected_gain()

    def expected_gain(self) -> Array:
        return self._original.expected_loss()

    def has_two_modes(self) -> Mask:
        return self._original.has_two_modes()

    def _shortest(self, mass: float) -> Array:
        return -self._original._shortest(mass)[::-1]

    def __neg__(self) -> Distribution:
        return self._original


class Shifted(Distribution):
    """The distribution of `scale * original + shift`, such as a guardrail's gain plus its margin.

    The scale is positive.
    """

    def __init__(self, original: Distribution, shift: float, scale: float = 1.0) -> None:
        self._original, self._shift, self._scale = original, shift, scale

    @property
    def shape(self) -> tuple[int, ...]:
        return self._original.shape

    def __getitem__(self, index: Selection) -> Distribution:
        return Shifted(self._original[index], self._shift, self._scale)

    def pdf(self, x: ArrayLike) -> Array:
        return self._original.pdf(np.subtract(x, self._shift) / self._scale) / self._scale

    def cdf(self, x: ArrayLike) -> Array:
        return self._original.cdf(np.subtract(x, self._shift) / self._scale)

    def quantile(self, q: ArrayLike) -> Array:
        return self._scale * self._original.quantile(q) + self._shift

    def mean(self) -> Array:
        return self._scale * self._original.mean() + self._shift

    def expected_loss(self) -> Array:
        # −∫ quantile(u) du up to the chance of a loss. Cubing u crowds the points into the tail.
        below = self.cdf(0.0)
        root = ((np.arange(_LOSS_POINTS) + 0.5) / _LOSS_POINTS).reshape(-1, *[1] * len(self.shape))
        losses = np.maximum(-self.quantile(below * root**3), 0.0)
        return cast(Array, below * (3 * root**2 * losses).mean(axis=0))

    def _shortest(self, mass: float) -> Array:
        return self._scale * self._original._shortest(mass) + self._shift


def has_valley(density: Array, below: Array) -> Mask:
    """Whether a density at rising points, the last axis, dips between two modes that count.

    `below` is the mass below each point.
    """
    before = np.maximum.accumulate(density, axis=-1)
    after = np.maximum.accumulate(density[..., ::-1], axis=-1)[..., ::-1]
    dips = density < _VALLEY * np.minimum(before, after)
    return np.asarray((dips & (np.minimum(below, 1 - below) > LEAST_MODE_MASS)).any(axis=-1))
