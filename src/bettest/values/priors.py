"""The three priors, the families that they are made of, and the files that hold them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar, cast, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bettest.values.distribution import Array
from bettest.values.errors import BettestError, finite, one_of, positive
from bettest.values.files import FilePath, load_toml, replacing

FORMAT = 1  # of a prior file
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
    """A distribution whose parameters are its fields, each checked against its limits."""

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
        """The family in the layout of a prior file."""
        return {"family": self.family, **vars(self)}

    def pdf(self, x: ArrayLike) -> Array:
        """The density at `x`."""
        return np.exp(self.logpdf(x))

    @abstractmethod
    def logpdf(self, x: ArrayLike) -> Array:
        """The log of the density at `x`."""

    @abstractmethod
    def cdf(self, x: ArrayLike) -> Array:
        """The chance to be at most `x`."""

    @abstractmethod
    def quantile(self, q: ArrayLike) -> Array:
        """The value with the share `q` below it."""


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
        """The expected rate."""
        return self.alpha / (self.alpha + self.beta)

    @property
    def informative(self) -> bool:
        """Whether it says more than the uniform distribution does."""
        return max(self.alpha, self.beta) > 1

    def logpdf(self, x: ArrayLike) -> Array:
        rate = np.clip(x, 0.0, 1.0)
        kernel = special.xlogy(self.alpha - 1, rate) + special.xlog1py(self.beta - 1, -rate)
        return np.where(rate == x, kernel - special.betaln(self.alpha, self.beta), -np.inf)[()]

    def cdf(self, x: ArrayLike) -> Array:
        return cast(
            Array, special.betainc(self.alpha, self.beta, np.minimum(np.maximum(x, 0.0), 1.0))
        )

    def quantile(self, q: ArrayLike) -> Array:
        return cast(Array, special.betaincinv(self.alpha, self.beta, q))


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

    def logpdf(self, x: ArrayLike) -> Array:
        offset = np.subtract(x, self.mu)
        return cast(
            Array, offset * offset * (-0.5 / self.sigma**2) - math.log(self.sigma * math.tau**0.5)
        )

    def cdf(self, x: ArrayLike) -> Array:
        return cast(Array, special.ndtr(np.subtract(x, self.mu) / self.sigma))

    def quantile(self, q: ArrayLike) -> Array:
        return cast(Array, self.mu + self.sigma * special.ndtri(q))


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

    def logpdf(self, x: ArrayLike) -> Array:
        width = self.sigma * math.sqrt(self.nu)
        offset = np.subtract(x, self.mu) / width
        constant = math.log(width) + special.betaln(self.nu / 2, 0.5)
        return cast(Array, np.log1p(offset * offset) * (-(self.nu + 1) / 2) - constant)

    def cdf(self, x: ArrayLike) -> Array:
        return cast(Array, special.stdtr(self.nu, np.subtract(x, self.mu) / self.sigma))

    def quantile(self, q: ArrayLike) -> Array:
        return cast(Array, self.mu + self.sigma * special.stdtrit(self.nu, q))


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


UNIFORM = Beta(1, 1)


@dataclass(frozen=True)
class _Prior:
    """What the three priors share: their file."""

    kind: ClassVar[str]

    def to_dict(self) -> dict[str, Any]:
        """The prior in the layout of a prior file."""
        parts = {name: part.to_dict() for name, part in vars(self).items()}
        return {"format": FORMAT, "kind": self.kind, **parts}

    def to_toml(self) -> str:
        """The text of the prior's file."""
        import tomlkit

        return tomlkit.dumps(self.to_dict())

    def save(self, path: FilePath) -> None:
        """Write the prior as a TOML file that `load_prior` and `--prior` read."""
        with replacing(path) as scratch:
            scratch.write_text(self.to_toml(), encoding="utf-8")


@dataclass(frozen=True)
class FlatPrior(_Prior):
    """Every pair of rates is as likely as any other. It fails the Bet Test.

    Examples:
        >>> import bettest as bt
        >>> print(f"{bt.check(bt.FlatPrior()).share(0.5):.0%} of tests move conversion by half")
        58% of tests move conversion by half
    """

    kind = "flat"

    @property
    def control_rate(self) -> Beta:
        """The prior of the control's conversion rate."""
        return UNIFORM

    def __str__(self) -> str:
        return "flat: each rate Uniform(0, 1)"


@dataclass(frozen=True)
class IndependentPrior(_Prior):
    """Each arm's rate is drawn from the same Beta, on its own, as in most other tools.

    Args:
        rate: The prior of either arm's conversion rate.

    Examples:
        >>> import bettest as bt
        >>> bt.check(bt.IndependentPrior(bt.Beta(15, 600))).passed
        False
    """

    rate: Beta
    kind = "independent"

    def __post_init__(self) -> None:
        object.__setattr__(self, "rate", as_family(self.rate, "rate", (Beta,)))

    @property
    def control_rate(self) -> Beta:
        """The prior of the control's conversion rate."""
        return self.rate

    def __str__(self) -> str:
        return f"independent: each rate {self.rate}"


@dataclass(frozen=True)
class CorrelatedPrior(_Prior):
    """A prior on the lift: the treatment's rate is the control's times 1 + lift.

    For conversions the lift is truncated so that the treatment's rate stays between 0 and 1. For
    a continuous metric it has no bounds, and `control_rate` plays no part.

    Args:
        control_rate: The prior of the control's conversion rate.
        lift: The prior of the relative lift.

    Examples:
        >>> import bettest as bt
        >>> prior = bt.CorrelatedPrior(bt.Beta(15, 600), bt.Normal(0, 0.1))
        >>> bt.check(prior).passed
        True
    """

    control_rate: Beta = UNIFORM
    lift: LiftFamily = StudentT(3, 0, 0.05)
    kind = "correlated"

    def __post_init__(self) -> None:
        control_rate = as_family(self.control_rate, "control_rate", (Beta,))
        object.__setattr__(self, "control_rate", control_rate)
        object.__setattr__(self, "lift", as_family(self.lift, "lift", (Normal, StudentT)))

    def __str__(self) -> str:
        return f"lift {self.lift}, control rate {self.control_rate}"


Prior = FlatPrior | IndependentPrior | CorrelatedPrior
# A prior, a prior file, "flat", or "default" or `None` for the default prior.
PriorLike = Prior | FilePath | None
DEFAULT_PRIOR = CorrelatedPrior()
Built = TypeVar("Built", bound=Prior | Family)

_KINDS: dict[str, type[Prior]] = {prior.kind: prior for prior in get_args(Prior)}
_FAMILIES = {family.family: family for family in (Beta, Normal, StudentT)}
_NAMED: dict[str, Prior] = {"default": DEFAULT_PRIOR, "flat": FlatPrior()}


def as_prior(value: object) -> Prior:
    """Take a prior, `None` or "default" for the default one, "flat", or a prior file's path."""
    if isinstance(value, Prior):
        return value
    if value is None:
        return DEFAULT_PRIOR
    if isinstance(value, str | PathLike):
        return _NAMED[value] if value in _NAMED else load_prior(value)
    raise BettestError(
        f"{value!r} is not a prior: give a CorrelatedPrior(control_rate=..., lift=...), "
        "an IndependentPrior(rate=...), a FlatPrior() or the path of a prior file."
    )


def prior_files(*values: object) -> tuple[Path, ...]:
    """The files among values that `as_prior` takes."""
    paths = (value for value in values if isinstance(value, str | PathLike))
    return tuple(Path(path).expanduser().absolute() for path in paths if path not in _NAMED)


def lift_prior(prior: Prior) -> LiftFamily:
    """The part of a prior that applies to data without conversion rates."""
    if not isinstance(prior, CorrelatedPrior):
        raise BettestError(
            f"The {prior.kind} prior is about conversion rates. A continuous metric or a lift "
            "estimate needs a prior on the lift, without which the posterior is improper: "
            "use the default prior or another correlated one."
        )
    return prior.lift


def load_prior(path: FilePath) -> Prior:
    """Read a prior file.

    Args:
        path: A TOML file, as `prior.save`, `bettest elicit` and `bettest learn` write.

    Returns:
        The prior that it holds.

    Examples:
        >>> import tempfile
        >>> import bettest as bt
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     bt.DEFAULT_PRIOR.save(f"{folder}/prior.toml")
        ...     print(bt.load_prior(f"{folder}/prior.toml"))
        lift StudentT(3, 0, 0.05), control rate Beta(1, 1)
    """
    return load_toml(path, "prior file", prior_from_dict)


def prior_from_dict(table: Mapping[str, Any]) -> Prior:
    """Make a prior from the layout of a prior file, whose `format` may be left out."""
    layout = dict(table)
    version = layout.pop("format", FORMAT)
    if version != FORMAT:
        raise BettestError(f"its format is {version!r}, and this bettest reads {FORMAT}.")
    return _build(layout, "kind", _KINDS)


def _build(table: Mapping[str, Any], selector: str, classes: Mapping[str, type[Built]]) -> Built:
    """Make the class that `table[selector]` names from exactly the keys that it takes."""
    if selector not in table:
        raise BettestError(
            f"the key {selector!r} is missing beside {', '.join(table) or 'nothing'}: "
            f"set it to one of {', '.join(classes)}."
        )
    chosen = classes[one_of(str(table[selector]).lower(), selector, classes)]
    names = [field.name for field in fields(chosen)]
    for key in table:
        one_of(key, "key", [selector, *names])
    if missing := [name for name in names if name not in table]:
        raise BettestError(f"{selector} {table[selector]!r} needs the key {missing[0]!r}.")
    values = (table[name] for name in names)
    parts: list[Any] = [
        _build(value, "family", _FAMILIES) if isinstance(value, dict) else value for value in values
    ]
    return chosen(*parts)
