"""What a rule says of the gains of experiments that have the same number of arms."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from bettest.values.distribution import Array, Distribution, Index, Mask
from bettest.values.rules import Rule

Scalar = TypeVar("Scalar", bound=np.generic)
Verdict = Literal["ship", "keep_control", "undecided", "withheld"]
# Arrays hold a verdict as its place here.
VERDICTS: tuple[Verdict, ...] = ("ship", "keep_control", "undecided", "withheld")
SHIP, KEEP_CONTROL, UNDECIDED, WITHHELD = range(4)
VERDICT_WORDS = {
    "ship": "ship",
    "keep_control": "keep the control",
    "undecided": "undecided",
    "withheld": "withheld",
    "continue": "continue",
}


class RuleResult(NamedTuple):
    """What the rule says before any finding. Arrays have a row an experiment."""

    wins: Mask  # a column a treatment: the rule holds for it
    loses: Mask  # the rule holds in the control's favour
    candidate: Index  # the best of the treatments that win, or of all if none does

    @classmethod
    def of(
        cls, to_win: Rule, to_lose: Rule, gains: Sequence[Distribution], treatments: int
    ) -> "RuleResult":
        """Apply two bounds to single gains or batches, which in turn hold each experiment's."""
        wins = by_experiment([to_win.ships(gain) for gain in gains], treatments)
        loses = by_experiment([to_lose.ships(-gain) for gain in gains], treatments) & ~wins
        candidate = np.zeros(len(wins), dtype=np.intp)
        if treatments > 1:
            candidate = best_of(merits(gains, treatments), wins)
        return cls(wins, loses, candidate)

    @property
    def by_treatment(self) -> Index:
        """The verdict that each treatment would get on its own."""
        return np.where(self.wins, SHIP, np.where(self.loses, KEEP_CONTROL, UNDECIDED))

    @property
    def verdict(self) -> Index:
        """Ship the candidate, keep the control if every treatment loses, or neither."""
        otherwise = np.where(self.loses.all(axis=1), KEEP_CONTROL, UNDECIDED)
        return np.where(self.wins.any(axis=1), SHIP, otherwise)

    @property
    def action(self) -> Index:
        """What would be done, as a number: two results agree where this is equal."""
        verdict = self.verdict
        return np.where(verdict == SHIP, len(VERDICTS) + self.candidate, verdict)


def merits(gains: Sequence[Distribution], treatments: int) -> Array:
    """What treatments are ranked by, a row an experiment: the mean gain, or else the median."""
    merit: Array = by_experiment([gain.mean() for gain in gains], treatments)
    if np.isinf(merit).any():
        # A flat prior gives every mean as infinite when the control has no conversions.
        medians = by_experiment([gain.median() for gain in gains], treatments)
        merit = np.where(np.isinf(merit).any(axis=1, keepdims=True), medians, merit)
    return merit


def best_of(merit: Array, eligible: Mask) -> Index:
    """The place of each row's highest merit among the eligible, or among all if none is."""
    considered = eligible | ~eligible.any(axis=-1, keepdims=True)
    best: Index = np.where(considered, merit, -np.inf).argmax(axis=-1)
    return best


def by_experiment(values: Sequence[NDArray[Scalar]], treatments: int) -> NDArray[Scalar]:
    """Single figures or batches of them, as a row an experiment and a column a treatment."""
    flat = np.asarray(values[0]) if len(values) == 1 else np.hstack(values)
    return flat.reshape(-1, treatments)


def central_lift(lift: Distribution) -> tuple[str, float]:
    """The one figure to quote: the mean, or the median where a long tail carries the mean off."""
    mean = float(lift.mean())
    low, median, high = lift.quantile([0.2, 0.5, 0.8])
    return ("mean", mean) if low <= mean <= high else ("median", float(median))
