"""The three priors, and the files that hold them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

from bettest.values.errors import BettestError, one_of
from bettest.values.families import Beta, LiftFamily, Normal, StudentT, as_family
from bettest.values.files import FilePath, load_toml, replacing

FORMAT = 1
UNIFORM = Beta(1, 1)


@dataclass(frozen=True)
class _Prior:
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
    lift: LiftFamily = StudentT(3, 0, 0.05)  # noqa: RUF009 (frozen, so safe to share)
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

_KINDS = {prior.kind: prior for prior in (FlatPrior, IndependentPrior, CorrelatedPrior)}
_FAMILIES = {family.family: family for family in (Beta, Normal, StudentT)}
_NAMED: dict[str, Prior] = {"default": DEFAULT_PRIOR, "flat": FlatPrior()}


def as_prior(value: object) -> Prior:
    """Take a prior, `None` or "default" for the default one, "flat", or a prior file's path."""
    if isinstance(value, FlatPrior | IndependentPrior | CorrelatedPrior):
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
    prior: Prior = _build(layout, "kind", _KINDS)
    return prior


def _build(table: Mapping[str, Any], selector: str, classes: Mapping[str, Any]) -> Any:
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
    return chosen(*(_build(v, "family", _FAMILIES) if isinstance(v, dict) else v for v in values))
