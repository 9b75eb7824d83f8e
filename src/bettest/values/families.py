"""The families that priors are made of: Beta for a rate, Normal and Student-t for a lift."""

import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, fields
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bettest.values.distribution import Numbers
from bettest.values.errors import BettestError, finite, positive

FamilyName = Literal["student_t", "normal"]  # of a lift

# The ranges over which the exact method is tested. The centre stays above -100% even though the
# lift of a mean may fall below that, so that every prior also serves a conversion rate.
_LIMITS = {
    "alpha": (1e-6, 1e10),
    "beta": (1e-6, 1e10),
    "nu": (0.5, 1e6),
    "sigma": (1e-8, 1e4),
    "mu": (-1.0, 1e3),
}


@dataclass(frozen=True, repr=False)
class Family(ABC):
    family: ClassVar[str]

    def __post_init__(self) -> None:
        for field in fields(self):
            name = f"{type(self).__name__}'s {field.name}"
            value = (finite if field.name == "mu" else positive)(getattr(self, field.name), name)
            lowest, highest = _LIMITS[field.name]
            if not lowest <= value <= highest or value == -1:
                raise BettestError(
                    f"{name} must lie between {lowest:g} and {highest:g}, not {value:g}."
                )
            object.__setattr__(self, field.name, value)

    def __repr__(self) -> str:
        values = ", ".join(f"{value:.6g}" for value in asdict(self).values())
        return f"{type(self).__name__}({values})"

    def to_dict(self) -> dict[str, Any]:
        return {"family": self.family, **vars(self)}

    def pdf(self, x: ArrayLike) -> Numbers:
        return np.exp(self.logpdf(x))

    @abstractmethod
    def logpdf(self, x: ArrayLike) -> Numbers: ...

    @abstractmethod
    def cdf(self, x: ArrayLike) -> Numbers: ...

    @abstractmethod
    def quantile(self, q: ArrayLike) -> Numbers: ...


@dataclass(frozen=True, repr=False)
class Beta(Family):
    """A belief about a conversion rate.

    Args:
        alpha: The number of conversions that the belief is worth.
        beta: The number of visitors who did not convert that it is worth.

    Examples:
        >>> import bettest as bt
        >>> bt.Beta(15, 600).quantile([0.03, 0.97]).round(3).tolist()
        [0.014, 0.037]
    """

    alpha: float
    beta: float
    family = "beta"

    def mean(self) -> float:
        return self.alpha / (self.alpha + self.beta)

    @property
    def informative(self) -> bool:
        """Whether it says more than the uniform distribution does."""
        return max(self.alpha, self.beta) > 1

    def logpdf(self, x: ArrayLike) -> Numbers:
        rate = np.clip(x, 0.0, 1.0)
        kernel = special.xlogy(self.alpha - 1, rate) + special.xlog1py(self.beta - 1, -rate)
        return np.where(rate == x, kernel - special.betaln(self.alpha, self.beta), -np.inf)[()]

    def cdf(self, x: ArrayLike) -> Numbers:
        return special.betainc(self.alpha, self.beta, np.minimum(np.maximum(x, 0.0), 1.0))

    def quantile(self, q: ArrayLike) -> Numbers:
        return special.betaincinv(self.alpha, self.beta, q)


@dataclass(frozen=True, repr=False)
class Normal(Family):
    """A belief about the relative lift, with light tails.

    Args:
        mu: The centre: 0.01 is a lift of 1%.
        sigma: The standard deviation.

    Examples:
        >>> import bettest as bt
        >>> print(f"{bt.Normal(0, 0.1).quantile(0.975):.1%}")
        19.6%
    """

    mu: float
    sigma: float
    family = "normal"

    def logpdf(self, x: ArrayLike) -> Numbers:
        offset = np.subtract(x, self.mu)
        return offset * offset * (-0.5 / self.sigma**2) - math.log(self.sigma * math.tau**0.5)

    def cdf(self, x: ArrayLike) -> Numbers:
        return special.ndtr(np.subtract(x, self.mu) / self.sigma)

    def quantile(self, q: ArrayLike) -> Numbers:
        return self.mu + self.sigma * special.ndtri(q)


@dataclass(frozen=True, repr=False)
class StudentT(Family):
    """A belief about the relative lift with heavy tails, which strong data can overrule.

    Args:
        nu: The degrees of freedom: the lower, the heavier the tails.
        mu: The centre: 0.01 is a lift of 1%.
        sigma: The scale, which is less than the standard deviation.

    Examples:
        >>> import bettest as bt
        >>> print(f"{bt.StudentT(3, 0, 0.05).quantile(0.975):.1%}")
        15.9%
    """

    nu: float
    mu: float
    sigma: float
    family = "student_t"

    def logpdf(self, x: ArrayLike) -> Numbers:
        width = self.sigma * math.sqrt(self.nu)
        offset = np.subtract(x, self.mu) / width
        constant = math.log(width) + special.betaln(self.nu / 2, 0.5)
        return np.log1p(offset * offset) * (-(self.nu + 1) / 2) - constant

    def cdf(self, x: ArrayLike) -> Numbers:
        return special.stdtr(self.nu, np.subtract(x, self.mu) / self.sigma)

    def quantile(self, q: ArrayLike) -> Numbers:
        return self.mu + self.sigma * special.stdtrit(self.nu, q)


LiftFamily = Normal | StudentT
Chosen = TypeVar("Chosen", bound=Family)


def as_family(value: object, name: str, allowed: tuple[type[Chosen], ...]) -> Chosen:
    """Take one of our families, or PreliZ's of the same name."""
    for family in allowed:
        if isinstance(value, family):
            return value
        if type(value).__name__ == family.__name__ and type(value).__module__.startswith("preliz"):
            return family(*(getattr(value, field.name, None) for field in fields(family)))
    choices = " or ".join(f"bettest.{family.__name__}" for family in allowed)
    raise BettestError(f"{name} must be a {choices} (or PreliZ's), not {value!r}.")
