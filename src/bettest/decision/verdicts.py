"""What a rule says of the lifts of experiments that have the same number of arms."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from bettest.values.distribution import Array, Distribution, Index, Mask, Numbers, Shifted, gain_of
from bettest.values.rules import Rule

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
_QUANTILES = np.array([0.5, 0.025, 0.975])


class Ruling(NamedTuple):
    """What the rule says before any finding. Arrays have a row an experiment."""

    wins: Mask  # a column a treatment: the rule holds for it
    loses: Mask  # the rule holds in the control's favour
    candidate: Index  # the best of the treatments that win, or of all if none does
    verdict: Index  # ship the candidate, keep the control if every treatment loses, or neither

    @property
    def by_treatment(self) -> Index:
        """The verdict that each treatment would get on its own."""
        return np.where(self.wins, SHIP, np.where(self.loses, KEEP_CONTROL, UNDECIDED))

    @property
    def action(self) -> Index:
        """What would be done, as a number: two rulings agree where this is equal."""
        return np.where(self.verdict == SHIP, len(VERDICTS) + self.candidate, self.verdict)


def apply_rule(
    rule: Rule,
    lifts: Sequence[Distribution],
    treatments: int,
    lower_is_better: bool,
    margin: float = 0.0,
) -> Ruling:
    """Decide each experiment.

    Args:
        rule: When to ship.
        lifts: Single lifts or batches of them, which in turn hold each experiment's treatments.
        treatments: How many each experiment has.
        lower_is_better: Whether a fall is the gain.
        margin: Harm that is accepted, so that the rule is applied to gain + margin.
    """
    gains = [gain_of(lift, lower_is_better) for lift in lifts]
    if margin:
        gains = [Shifted(gain, margin) for gain in gains]
    wins = by_experiment([rule.ships(gain) for gain in gains], treatments)
    loses = by_experiment([rule.ships(-gain) for gain in gains], treatments) & ~wins
    candidate = np.zeros(len(wins), dtype=np.intp)
    if treatments > 1:
        candidate = best_of(merits(gains, treatments), wins)
    verdict = np.where(wins.any(axis=1), SHIP, np.where(loses.all(axis=1), KEEP_CONTROL, UNDECIDED))
    return Ruling(wins, loses, candidate, verdict)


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


def by_experiment(values: Sequence[Numbers], treatments: int) -> Numbers:
    """Single figures or batches of them, as a row an experiment and a column a treatment."""
    flat = np.asarray(values[0]) if len(values) == 1 else np.hstack(values)
    return flat.reshape(-1, treatments)


def lift_figures(lift: Distribution, lower_is_better: bool) -> dict[str, Numbers]:
    """The figures that every result gives of a lift, under the names of `to_dict`."""
    gain = gain_of(lift, lower_is_better)
    median, lower, upper = lift.quantile(_QUANTILES[:, None] if lift.shape else _QUANTILES)
    return {
        "prob_beats_control": gain.prob_above(0.0),
        "lift_mean": lift.mean(),
        "lift_median": median,
        "lift_lower": lower,
        "lift_upper": upper,
        "expected_loss": gain.expected_loss(),
    }


def central_lift(lift: Distribution) -> tuple[str, float]:
    """The one figure to quote: the mean, or the median where a long tail carries the mean off."""
    mean = float(lift.mean())
    low, median, high = lift.quantile([0.2, 0.5, 0.8])
    return ("mean", mean) if low <= mean <= high else ("median", float(median))
