"""Several priors under one Bet Test."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from bettest.decision.bets import size_within
from bettest.tasks.check.prior_check import PriorCheck, check
from bettest.tasks.result import Result
from bettest.values.errors import BettestError


def compare_priors(priors: Mapping[str, Any] | Iterable[Any], **options: Any) -> "PriorComparison":
    """Check each of several priors, by name or in a list, with the options of `check`."""
    if isinstance(priors, str) or not isinstance(priors, Iterable):
        raise BettestError(f"Give the priors to compare in a list or by name, not {priors!r}.")
    if not isinstance(priors, Mapping):
        priors = {
            str(prior) if isinstance(prior, str | PathLike) else f"{number}. {prior}": prior
            for number, prior in enumerate(priors, 1)
        }
    if not priors:
        raise BettestError("There are no priors to compare: give at least one.")
    return PriorComparison({str(name): check(prior, **options) for name, prior in priors.items()})


@dataclass(frozen=True, repr=False, eq=False)
class PriorComparison(Result):
    topic = "check"

    checks: Mapping[str, PriorCheck]

    @property
    def inputs(self) -> tuple[Path, ...]:
        return tuple(path for one in self.checks.values() for path in one.inputs)

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "passed": one.passed,
                "share_within_belief": one.bet_test.probability,
                "typical_lift": size_within(one.lift, 0.5),
                "share_beyond_10": one.share(0.1),
                "share_beyond_50": one.share(0.5),
            }
            for name, one in self.checks.items()
        ]

    def _fields(self) -> dict[str, Any]:
        checks = zip(self._rows(), self.checks.values(), strict=True)
        return {"priors": [row | one.to_dict() for row, one in checks]}
