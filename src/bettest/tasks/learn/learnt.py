"""What `learn_prior` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bettest.decision.bets import Belief, Bet, BetTest, bet_test, prior_bets
from bettest.evidence.pairs import CountPairs, rows_of
from bettest.inference import exact
from bettest.inference.outcomes import lift_given
from bettest.tasks.learn.history import History
from bettest.tasks.learn.split_half import lift_of_score, score_of_data
from bettest.tasks.result import Result
from bettest.values.distribution import Array, Distribution
from bettest.values.findings import Finding
from bettest.values.priors import CorrelatedPrior

_MOST_PLOTTED = 3000


class Shrinkage(NamedTuple):
    """Comparisons' lifts before and after the prior."""

    observed: Array
    error: Array  # the standard error of log(1 + observed) if `of_rates`, or else of `observed`
    shrunk: Array
    of_rates: bool


@dataclass(frozen=True, repr=False, eq=False)
class LearntPrior(Result):
    """A prior that was learnt from an archive, and how well it is known.

    Attributes:
        prior: An ordinary prior, for `check`, `plan` and `analyze`.
        intervals: The 95% interval of each parameter of the lift that was fitted.
        held_out: Each family's held-out log likelihood, less the best; empty if not compared.
        findings: What to know before trusting it.

    Examples:
        >>> import bettest as bt
        >>> learnt = bt.learn_prior("examples/archive.csv", by="experiment")
        >>> lower, upper = learnt.intervals["sigma"]
        >>> learnt.experiments, lower < learnt.prior.lift.sigma < upper
        (200, True)
    """

    topic = "learn"

    prior: CorrelatedPrior
    intervals: Mapping[str, tuple[float, float]]
    held_out: Mapping[str, float]
    findings: tuple[Finding, ...]
    _history: History

    @property
    def experiments(self) -> int:
        """How many it was learnt from."""
        return self._history.experiments

    @property
    def comparisons(self) -> int:
        """How many it was learnt from."""
        return self._history.comparisons

    @property
    def inputs(self) -> tuple[Path, ...]:
        """The files that it was read from."""
        return self._history.files

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader read as what."""
        return self._history.notes

    @property
    def lift(self) -> Distribution:
        """The prior's lift, at the archive's median control rate if it has rates."""
        pairs = self._history.pairs
        if not isinstance(pairs, CountPairs):
            return lift_given(self.prior, None)
        rates = (pairs.control_conversions + 0.5) / (pairs.control_visitors + 1)
        return lift_given(self.prior, float(np.median(rates)))

    @property
    def bets(self) -> tuple[Bet, ...]:
        """What someone who holds the prior must be ready to bet on."""
        of_rates = isinstance(self._history.pairs, CountPairs)
        return prior_bets(self.lift, "conversion" if of_rates else "the metric")

    @property
    def bet_test(self) -> BetTest:
        """The Bet Test against the default belief."""
        return bet_test(self.lift, Belief(), self.prior)

    @property
    def shrinkage(self) -> Shrinkage:
        """Of every comparison, or of an even sample of a large archive."""
        rows = np.linspace(0, self.comparisons - 1, min(self.comparisons, _MOST_PLOTTED))
        pairs = rows_of(self._history.pairs, rows.round().astype(np.intp))
        score, variance = score_of_data(pairs)
        shrunk = exact.posterior(self.prior, pairs).lift.mean()
        of_rates = isinstance(pairs, CountPairs)
        return Shrinkage(lift_of_score(pairs, score), np.sqrt(variance), shrunk, of_rates)

    def _rows(self) -> list[dict[str, Any]]:
        rows = []
        for name, value in vars(self.prior.lift).items():
            lower, upper = self.intervals.get(name, (None, None))
            rows.append({"parameter": name, "estimate": value, "lower": lower, "upper": upper})
        return rows

    def _fields(self) -> dict[str, Any]:
        return {
            "prior": self.prior.to_dict(),
            "family": self.prior.lift.family,
            "experiments": self.experiments,
            "comparisons": self.comparisons,
            "parameters": {row.pop("parameter"): row for row in self._rows()},
            "held_out_log_likelihood": self.held_out,
            "bets": [bet._asdict() for bet in self.bets],
            "findings": [finding._asdict() for finding in self.findings],
        }
