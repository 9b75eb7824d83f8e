"""One budget for luck: the stricter bounds that several arms, guardrails and daily looks need.

A rule that luck meets 2.5% of the time in each direction has a budget of 5%. That is shared evenly
among the comparisons (Bonferroni), and each share is spent over the looks at a constant bound
(Pocock). No bound is laxer than the rule, so two arms with one look keep the rule as it is.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from bettest.values import words
from bettest.values.distribution import Index
from bettest.values.rules import DEFAULT_RULE, EvidenceRule, Rule

# By how many of its steps' standard deviations a random walk overshoots a bound (Siegmund, 1985).
_OVERSHOOT = 0.583
# The rest is a reserve: for that approximation, for skewed counts, and for the further looks that
# slow traffic brings.
_SPENT_OVER_LOOKS = 0.8
_HIGHEST_BOUND = 40.0  # standard errors


@dataclass(frozen=True)
class Multiplicity:
    """How many chances luck gets in one test. The defaults are two arms with one look.

    Attributes:
        treatments: The arms besides the control.
        guardrails: The metrics that can end the test by showing harm.
        first_day: The first day on which the test can ship. It is looked at daily.
        last_day: The day of its last look. Harm can end it on any day up to then.
    """

    treatments: int = 1
    guardrails: int = 1
    first_day: int = 1
    last_day: int = 1

    def to_win(self, rule: Rule) -> Rule:
        """The bound at which a treatment wins a goal, or shows that it is within a margin.

        An arm must pass on every metric, so more metrics give luck no more chances to ship it.
        """
        return _stricter(rule, self.treatments, self.first_day, self.last_day)

    def to_breach(self, rule: Rule) -> Rule:
        """The bound at which a treatment breaches a guardrail."""
        if self.last_day > 1 and not isinstance(rule, EvidenceRule):
            # A rule that goes by the sign of the mean would find harm on one day or another.
            rule = DEFAULT_RULE
        return _stricter(rule, self.treatments * self.guardrails, 1, self.last_day)

    @property
    def ways_to_win(self) -> str:
        """What `to_win` allows for, as in "3 treatments and 50 daily looks"."""
        return _ways(self.treatments, 1, self.last_day - self.first_day + 1)

    @property
    def ways_to_breach(self) -> str:
        """What `to_breach` allows for."""
        return _ways(self.treatments, self.guardrails, self.last_day)


ONE_COMPARISON = Multiplicity()


def _ways(treatments: int, guardrails: int, looks: int) -> str:
    counts = {"treatments": treatments, "guardrails": guardrails, "daily looks": looks}
    ways = [f"{count:,} {what}" for what, count in counts.items() if count > 1]
    return words.listed(ways or ["one look"], len(counts))


@lru_cache(maxsize=256)
def _stricter(rule: Rule, comparisons: int, first_day: int, last_day: int) -> Rule:
    """A rule that claims no evidence, such as `mean`, has no budget to keep."""
    if not isinstance(rule, EvidenceRule):
        return rule
    share = 2 * rule.tail / comparisons
    tail = tail_at_each_look(share, first_day, last_day, laxest=rule.tail)
    return rule if tail == rule.tail else rule.with_tail(tail)


def tail_at_each_look(share: float, first_day: int, last_day: int, laxest: float) -> float:
    """The one-sided level, at most `laxest`, that luck meets on some day in this share of tests."""
    if first_day == last_day:
        return min(share, laxest)
    share *= _SPENT_OVER_LOOKS
    days, lowest = np.arange(first_day, last_day + 1), -special.ndtri(laxest)
    if _chance_to_cross(lowest, days) <= share:
        return laxest
    from scipy.optimize import brentq

    bound = brentq(lambda z: _chance_to_cross(z, days) - share, lowest, _HIGHEST_BOUND)
    return float(special.ndtr(-bound))


def _chance_to_cross(bound: float, days: Index) -> float:
    """The chance that a z statistic with no true effect is above the bound on any of the days.

    This is Siegmund's approximation for repeated significance tests, good to about a tenth.
    """
    steps = np.log(days[1:] / days[:-1])
    density = math.exp(-(bound**2) / 2) / math.sqrt(math.tau)
    later = bound * density * (steps / 2) @ np.exp(-_OVERSHOOT * bound * np.sqrt(steps))
    return float(special.ndtr(-bound) + later)
