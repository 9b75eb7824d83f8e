"""Several priors under one Bet Test."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack

from bettest.decision.bets import Belief, as_belief
from bettest.models.variables import Names
from bettest.tasks.check.prior_check import PriorCheck, as_names, check, is_model
from bettest.tasks.result import Result
from bettest.values.errors import BettestError, RandomSeed
from bettest.values.frozen import FrozenMapping
from bettest.values.priors import PriorLike, as_prior

if TYPE_CHECKING:
    from pymc import Model

Comparable: TypeAlias = "PriorLike | Model | PriorCheck"


@dataclass(frozen=True, repr=False, eq=False)
class PriorComparison(Result):
    """What `compare_priors` returns: one table, and each prior's own check.

    Attributes:
        checks: Each prior's check, by its name.

    Examples:
        >>> import bettest as bt
        >>> bt.compare_priors(["flat", "default"]).checks["flat"].passed
        False
    """

    topic = "check"

    checks: Mapping[str, PriorCheck]

    @property
    def inputs(self) -> tuple[Path, ...]:
        return tuple(path for one in self.checks.values() for path in one.inputs)

    def _rows(self) -> list[dict[str, Any]]:
        return [{"name": name, **one.overview()} for name, one in self.checks.items()]

    def _fields(self) -> dict[str, Any]:
        checks = zip(self._rows(), self.checks.values(), strict=True)
        return {"priors": [row | one.to_dict() for row, one in checks]}


def compare_priors(
    priors: Mapping[str, Comparable] | Iterable[Comparable],
    *,
    belief: Belief | None = None,
    baseline: float | None = None,
    visitors: int | None = None,
    method: Literal["exact", "pymc"] | None = None,
    draws: int | None = None,
    random_seed: RandomSeed = 0,
    **names: Unpack[Names],
) -> PriorComparison:
    """Put several priors or models to the same Bet Test.

    Args:
        priors: Priors, prior files and PyMC models, by name or in a list. If models keep their
            lifts under different names, check each one first and give its result.
        belief: As in `check`. Left out, it is that of any result among `priors`.
        baseline: As in `check`.
        visitors: As in `check`.
        method: As in `check`.
        draws: As in `check`.
        random_seed: As in `check`.
        **names: As in `check`, for the models among `priors`.

    Returns:
        One table of them all, and each one's check.

    Examples:
        >>> import bettest as bt
        >>> table = bt.compare_priors({"flat": bt.FlatPrior(), "default": bt.DEFAULT_PRIOR})
        >>> table.to_frame()["passed"].tolist()
        [False, True]
    """
    if isinstance(priors, str) or not isinstance(priors, Iterable):
        raise BettestError(f"Give the priors to compare in a list or by name, not {priors!r}.")
    if not isinstance(priors, Mapping):
        priors = {_name(number, prior): prior for number, prior in enumerate(priors, 1)}
    if not priors:
        raise BettestError("There are no priors to compare: give at least one.")
    beliefs = [prior.belief for prior in priors.values() if isinstance(prior, PriorCheck)]
    shared = as_belief(belief or next(iter(beliefs), None))
    if any(other != shared for other in beliefs):
        raise BettestError("These were checked against different beliefs: give all the same one.")
    as_names(names)

    def checked(prior: Comparable) -> PriorCheck:
        if isinstance(prior, PriorCheck):
            return prior
        return check(
            prior,
            belief=shared,
            baseline=baseline,
            visitors=visitors,
            method=method,
            draws=draws,
            random_seed=random_seed,
            **(names if is_model(prior) else Names()),
        )

    return PriorComparison(FrozenMapping((str(name), checked(one)) for name, one in priors.items()))


def _name(number: int, prior: Comparable) -> str:
    if isinstance(prior, str | PathLike):
        return str(prior)
    if isinstance(prior, PriorCheck):
        return f"{number}. {prior.prior or 'PyMC model'}"
    return f"{number}. {'PyMC model' if is_model(prior) else as_prior(prior)}"
