"""A metric of a planned scorecard, and the scores at which an analysis would change its status.

A posterior for every simulated test, metric and day would take minutes. So the analysis's own
decision is asked at a few sizes where a metric loses and where it wins, and tests are simulated as
Gaussian scores between those bounds.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bettest.decision.case import Case
from bettest.decision.criterion import Criterion
from bettest.decision.findings import GUARDRAIL_ON_PRIOR
from bettest.decision.multiplicity import Multiplicity
from bettest.decision.review import WITHHOLDING_ON_PAIRS, decide
from bettest.decision.verdicts import KEEP_CONTROL, SHIP
from bettest.evidence.arms import CLEARLY_NONZERO
from bettest.evidence.pairs import rows_of
from bettest.lookahead.delay import Timing
from bettest.lookahead.design import Design
from bettest.lookahead.looks import ScoreScale
from bettest.values.distribution import Array
from bettest.values.metric import Role

FARTHEST_SCORE = 40.0  # where a bound is put if no score reaches it
_HALVINGS = 11  # which find a bound to 0.01 standard errors
_FEWEST_IN_AN_ARM = 4


@dataclass(frozen=True, eq=False)
class PlannedMetric:
    """A goal or a guardrail before the test. Sizes are the test's visitors in all arms.

    Attributes:
        name: What it is called.
        role: "goal" or "guardrail".
        design: Its level and noise, and the split.
        criterion: Its prior, rule, direction and margin.
        timing: When its outcomes come, if it has a window.
        coverage: Its users for each visitor. A mean over orders, say, leaves out the rest.
    """

    name: str
    role: Role
    design: Design
    criterion: Criterion
    timing: Timing | None = None
    coverage: float = 1.0
    _known: dict[tuple[Multiplicity, int], Array] = field(default_factory=dict, repr=False)

    @cached_property
    def _pair_share(self) -> float:
        """The share of the traffic that the control and an average treatment have."""
        control, *treatments = self.design.split
        return control + (1 - control) / len(treatments)

    @cached_property
    def scale(self) -> ScoreScale:
        """One comparison of a treatment with the control."""
        control = self.design.split[0] / self._pair_share
        return ScoreScale(
            replace(self.design, split=(control, 1 - control)),
            replace(self.criterion, method="exact"),
        )

    def information(self, visitors: ArrayLike) -> Array:
        """That of one comparison. A mean score is `scale.drift` times its square root."""
        users = np.multiply(visitors, self._pair_share * self.coverage)
        return self.scale.design.information(users)

    def bounds(self, among: Multiplicity, visitors: ArrayLike) -> Array:
        """Two rows: the scores below which it loses or is breached, and above which it passes."""
        users = np.multiply(visitors, self._pair_share * self.coverage)
        fewest = _FEWEST_IN_AN_ARM / min(self.scale.design.split)
        # A lift is a share of the control's mean, which must first be clear of zero.
        clear = (CLEARLY_NONZERO * self.design.relative_sd) ** 2 * (self.design.sd is not None)
        clear /= self.design.effective(self.scale.design.split[0])
        is_clear, users = users > clear, users.clip(max(fewest, 4 * clear))
        powers = range(math.floor(math.log2(users.min())), math.ceil(math.log2(users.max())) + 1)
        if new := [power for power in powers if (among, power) not in self._known]:
            found = self._search(among, np.exp2(new))
            self._known.update(zip([(among, power) for power in new], found.T, strict=True))
        table = np.array([self._known[among, power] for power in powers])
        roots = np.exp2(np.divide(powers, 2))
        loses, passes = (np.interp(np.sqrt(users), roots, column) for column in table.T)
        return np.array([loses, np.where(is_clear, passes, FARTHEST_SCORE)])

    def _search(self, among: Multiplicity, users: Array) -> Array:
        """Bisect for both bounds at once, on a scale that is finest near zero."""
        is_guardrail = self.role == "guardrail"
        findings = (*WITHHOLDING_ON_PAIRS, *[GUARDRAIL_ON_PRIOR] * is_guardrail)
        sizes, for_passing = np.tile(users, 2), np.repeat([False, True], len(users))
        middle, step = np.zeros(len(sizes)), math.asinh(FARTHEST_SCORE)
        for _ in range(_HALVINGS):
            pairs = rows_of(self.scale.pairs_with(sizes, np.sinh(middle)), np.s_[:, None])
            case = Case(self.scale.criterion, pairs, is_guardrail=is_guardrail, among=among)
            verdicts = decide(case, findings).by_treatment[:, 0]
            is_above = np.where(for_passing, verdicts == SHIP, verdicts != KEEP_CONTROL)
            step /= 2
            middle += np.where(is_above, -step, step)
        return np.sinh(middle).reshape(2, -1)
