"""The one way to a verdict: the rule, then every finding that may hold it back.

An analysis, a scorecard's metrics, an archive, a backtest and a plan all come to `decide`.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bettest.decision.case import Case
from bettest.decision.findings import FINDINGS, OF_THE_PRIOR, Effect, Found, Row
from bettest.decision.verdicts import UNDECIDED, WITHHELD, RuleResult
from bettest.evidence.pairs import Pairs
from bettest.values.distribution import Array, Index, Mask
from bettest.values.findings import Finding

if TYPE_CHECKING:
    from bettest.decision.criterion import Criterion


# All that can change the verdict on likelihoods that come from no data, as a plan's do.
WITHHOLDING_ON_PAIRS = tuple(row for row in OF_THE_PRIOR if row.effect == "withholds")


class Review(NamedTuple):
    """What the rule says of a case, and the findings that any of its experiments has."""

    result: RuleResult
    found: tuple[Found[Any], ...]

    @property
    def by_treatment(self) -> Index:
        """The verdict on each treatment, with a row an experiment."""
        verdicts = np.where(self._affected("delays"), UNDECIDED, self.result.by_treatment)
        return np.where(self._affected("withholds"), WITHHELD, verdicts)

    @property
    def verdict(self) -> Index:
        """Each experiment's verdict, which is withheld if that on every treatment is."""
        if not self.found:
            return self.result.verdict
        wins, loses, candidate = self.result
        ready = ~self._affected("delays")
        verdict = RuleResult(wins & ready, loses & ready, candidate).verdict
        return np.where(self._affected("withholds").all(axis=1), WITHHELD, verdict)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The findings of one experiment, in words."""
        return tuple(found.worded() for found in self.found)

    def withheld_by(self, treatment: int) -> Row[Any] | None:
        """The gravest finding that withholds the verdict on a treatment of one experiment."""
        rows = (found.row for found in self.found if found.affected[0, treatment])
        return next((row for row in rows if row.effect == "withholds"), None)

    def _affected(self, effect: Effect) -> Mask:
        affected = np.zeros(self.result.wins.shape, dtype=bool)
        for found in self.found:
            if found.row.effect == effect:
                affected |= found.affected
        return affected


def decide(case: Case, rows: Iterable[Row[Any]] = FINDINGS) -> Review:
    """Apply the rule to every experiment of a case, and look for these findings."""
    found = (row.find(case) for row in rows)
    return Review(case.result, tuple(one for one in found if one is not None))


def ship_margin(criterion: "Criterion", pairs: Pairs) -> Array:
    """Above zero exactly where `decide` ships a treatment, for pairs of one column.

    It is the least of the rule's margins in the first look, and in every second look that a
    verdict to ship would have to pass.
    """
    case = _SupposedToShip(criterion, pairs)
    margin = _rule_margin(case)
    for row in WITHHOLDING_ON_PAIRS:
        if np.any(due := row.test(case)):
            assert row.second_look is not None
            due = np.ravel(due)
            second = row.second_look(case.select(due))
            margin[due] = np.minimum(margin[due], _rule_margin(second))
    return margin


def _rule_margin(case: Case) -> Array:
    margin = np.array(case.rule.margin(case.criterion.lead(case.lifts[0])))
    if case.needs_data_alone:
        bare = case.without_prior().lifts[0]
        margin = np.minimum(margin, case.rule.margin(case.criterion.lead(bare)))
    return margin


class _SupposedToShip(Case):
    """Second looks on one side of the rule's threshold alone would make the margin jump there."""

    @cached_property
    def result(self) -> RuleResult:
        wins = np.ones(self.shape, dtype=bool)
        return RuleResult(wins, ~wins, np.zeros(len(wins), dtype=np.intp))
