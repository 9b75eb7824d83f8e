"""Should we keep running? What more weeks are expected to add over deciding now."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bettest.evidence.arms import LiftEstimate
from bettest.evidence.experiment import pairs_of
from bettest.tasks.analyze.decision import Decision
from bettest.tasks.result import Result
from bettest.values.errors import BettestError, option

if TYPE_CHECKING:
    from bettest.lookahead.more_data import Horizon


@dataclass(frozen=True, repr=False, eq=False)
class KeepRunning(Result):
    """What more weeks would add, for the candidate against the control on their two arms.

    Attributes:
        arm: The candidate.
        per_day: The visitors a day, in all arms.
        horizons: Deciding after 1, 2, 4 and 8 more weeks. Impacts are expected relative gains.
        perfect_information_value: What knowing the true lift would add to deciding by the mean.
        pairwise: Whether other arms were left out.
    """

    topic = "analyze"

    arm: str
    per_day: float
    horizons: tuple["Horizon", ...]
    perfect_information_value: float
    pairwise: bool

    def _rows(self) -> list[dict[str, Any]]:
        return [horizon._asdict() for horizon in self.horizons]

    def _fields(self) -> dict[str, Any]:
        return {
            "arm": self.arm,
            "per_day": self.per_day,
            "perfect_information_value": self.perfect_information_value,
            "horizons": self._rows(),
        }


def keep_running_of(decision: Decision, per_day: float) -> KeepRunning:
    """Value more weeks at `per_day` visitors in all arms."""
    from bettest.lookahead.more_data import value_of_more_data

    posterior = decision.posterior
    data = posterior.data
    if isinstance(data, LiftEstimate):
        raise BettestError(
            "A lift with its standard error does not say how many visitors it took, so more "
            f"days cannot be valued: drop {option('per_day')}."
        )
    control, treatment = next(iter(data.values())), data[decision.name]
    visitors = control.visitors + treatment.visitors
    own_share = visitors / sum(arm.visitors for arm in data.values())
    value = value_of_more_data(
        posterior.prior,
        pairs_of(data)[decision.candidate],
        visitors=visitors,
        per_day=per_day * own_share,
        rule=decision.rule,
        lower_is_better=posterior.lower_is_better,
    )
    return KeepRunning(
        decision.name, per_day, value.horizons, value.perfect_information_value, len(data) > 2
    )
