"""The figures that a verdict turns on, so that rounding never moves one across its threshold."""

from typing import TYPE_CHECKING, NamedTuple, Self

from bettest.decision.case import Case
from bettest.values import words
from bettest.values.rules import DEFAULT_RULE, ChanceRule, LossRule, RopeRule, Rule

if TYPE_CHECKING:
    from bettest.decision.criterion import Criterion


class Thresholds(NamedTuple):
    """What a reader will hold each kind of figure against."""

    chances: tuple[float, ...] = (DEFAULT_RULE.level, DEFAULT_RULE.tail)
    lifts: tuple[float, ...] = ()
    losses: tuple[float, ...] = ()

    @classmethod
    def of(cls, criterion: "Criterion", *bounds: Rule) -> Self:
        """Those of a criterion's rule and margin, and of any stricter bounds."""
        rules, margin = (criterion.rule, *bounds), -criterion.gain_sign * criterion.accepted_harm
        levels = [rule.level for rule in rules if isinstance(rule, ChanceRule)]
        reach = criterion.rule.half_width if isinstance(criterion.rule, RopeRule) else 0.0
        return cls(
            (*levels, *(1 - level for level in levels)),
            (margin - reach, margin + reach),
            tuple(rule.limit for rule in rules if isinstance(rule, LossRule)),
        )

    @classmethod
    def of_case(cls, case: Case) -> Self:
        """Those by which a case is decided."""
        return cls.of(case.criterion, case.rule, case.rule_to_lose)

    def chance(self, probability: float) -> str:
        """A chance to beat the control, or to be within the margin."""
        return words.chance(probability, self.chances)

    def interval(self, lower: float, upper: float) -> str:
        """An interval of lifts."""
        return words.lift_range(lower, upper, self.lifts)

    def loss(self, value: float) -> str:
        """An expected loss."""
        return words.loss(value, self.losses)


USUAL = Thresholds()  # for a part that is shown apart from its analysis
