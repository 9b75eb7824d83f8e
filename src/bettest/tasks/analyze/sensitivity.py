"""Whether the result depends on the width of the lift prior, or on the method."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from bettest.decision.verdicts import Verdict
from bettest.evidence.experiment import Experiment
from bettest.inference.posterior import Sampling
from bettest.tasks.analyze.decision import Decision
from bettest.tasks.result import Result
from bettest.values.errors import BettestError
from bettest.values.frozen import FrozenMapping
from bettest.values.priors import CorrelatedPrior, FlatPrior

# Multiples of the prior's scale, as powers of two.
_SHOWN = (-3, -2, -1, 0, 1, 2, 3)
_SEARCHED = (1, 2, 3, 4.5, 6)
_HALVINGS = 9


class PriorCase(NamedTuple):
    """The candidate's lift under one prior. `scale` is that of the lift prior, if there is one."""

    label: str
    scale: float | None
    used: bool
    verdict: Verdict
    figures: Mapping[str, float]


class Flip(NamedTuple):
    """Past this scale, narrower or wider than the centre of the search, the verdict is another."""

    scale: float
    direction: Literal["wider", "narrower"]
    verdict: Verdict


@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity(Result):
    """The candidate's lift under other priors, and the scales at which the verdict flips."""

    topic = "analysis"

    arm: str
    cases: tuple[PriorCase, ...]
    flips: tuple[Flip, ...]  # the nearest first
    searched: tuple[float, float]

    @property
    def flip_scale(self) -> float | None:
        """The nearest scale of the lift prior at which the verdict changes."""
        return self.flips[0].scale if self.flips else None

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {"prior": label, "scale": scale, "used": used, "verdict": verdict, **numbers}
            for label, scale, used, verdict, numbers in self.cases
        ]

    def _fields(self) -> dict[str, Any]:
        return {
            "arm": self.arm,
            "cases": self._rows(),
            "flip_scale": self.flip_scale,
            "flips": [flip._asdict() for flip in self.flips],
        }


def sensitivity_of(decision: Decision) -> Sensitivity:
    """Scale the lift prior by powers of two, and bisect wherever the rule's answer changes."""
    posterior = decision.posterior
    used = posterior.prior
    # A prior on the two rates has no scale of its own, so it is set beside the default's.
    centre = used if isinstance(used, CorrelatedPrior) else CorrelatedPrior(used.control_rate)
    known = {0.0: decision} if centre is used else {}

    def scale_at(power: float) -> float:
        return centre.lift.sigma * math.pow(2, power)

    def at(power: float) -> Decision | None:
        if power not in known:
            try:
                lift = replace(centre.lift, sigma=scale_at(power))
            except BettestError:
                return None  # past the limits of a scale
            known[power] = decision.under(replace(centre, lift=lift))
        return known[power]

    def flip(sign: int) -> Flip | None:
        same, start = 0.0, known[0.0].action
        for other in (sign * power for power in _SEARCHED):
            if (found := at(other)) and found.action != start:
                for _ in range(_HALVINGS):
                    middle = (same + other) / 2
                    if (halfway := at(middle)) and halfway.action != start:
                        other, found = middle, halfway
                    else:
                        same = middle
                scale = scale_at((same + other) / 2)
                return Flip(scale, "wider" if sign > 0 else "narrower", found.verdict)
            same = other
        return None

    def case(label: str, scale: float | None, other: Decision) -> PriorCase:
        return PriorCase(label, scale, other is decision, other.verdict, _figures(decision, other))

    cases = [
        case(f"scale {100 * scale_at(power):.3g}%", scale_at(power), other)
        for power in _SHOWN
        if (other := at(power))
    ]
    if centre is not used and not isinstance(used, FlatPrior):
        cases.append(case("independent", None, decision))
    if isinstance(posterior.data, Experiment) and posterior.data.kind == "conversions":
        flat = decision if isinstance(used, FlatPrior) else decision.under(FlatPrior())
        cases.append(case("flat", None, flat))
    flips = sorted(
        filter(None, map(flip, (-1, 1))), key=lambda one: abs(math.log(one.scale / scale_at(0)))
    )
    searched = scale_at(-_SEARCHED[-1]), scale_at(_SEARCHED[-1])
    return Sensitivity(decision.name, tuple(cases), tuple(flips), searched)


class Answer(NamedTuple):
    """One method's verdict by the rule alone, or why it has none."""

    method: str
    verdict: Verdict | None
    figures: Mapping[str, float]
    problem: str | None = None


@dataclass(frozen=True, repr=False, eq=False)
class CrossCheck(Result):
    """The candidate's lift and the rule's verdict by each method."""

    topic = "analysis"

    arm: str
    answers: tuple[Answer, ...]
    approximation_changes_decision: bool | None  # None where the approximation is undefined

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {"method": method, "verdict": verdict, **numbers, "problem": problem}
            for method, verdict, numbers, problem in self.answers
        ]

    def _fields(self) -> dict[str, Any]:
        return {
            "arm": self.arm,
            "approximation_changes_decision": self.approximation_changes_decision,
            "methods": self._rows(),
        }


def cross_check_of(decision: Decision, methods: Iterable[str], how: Sampling) -> CrossCheck:
    """Fit the same prior and data by each method. One that fails gives its reason instead."""
    own = decision.posterior
    answers, actions = [], {}
    for method in methods:
        try:
            other = decision
            if method != own.method:
                other = Decision.fit(decision.criterion, own.data, decision.names, method, how)
        except BettestError as error:
            answers.append(Answer(method, None, FrozenMapping(), str(error)))
            continue
        answers.append(Answer(method, other.verdict, _figures(decision, other)))
        actions[method] = other.action
    changes = actions["normal"] != actions.get("exact") if "normal" in actions else None
    return CrossCheck(decision.name, tuple(answers), changes)


def _figures(decision: Decision, other: Decision) -> Mapping[str, float]:
    """The figures of the decision's candidate in another posterior."""
    figures = decision.criterion.figures(other.posterior.lifts[decision.candidate])
    return FrozenMapping({name: float(figure) for name, figure in figures.items()})
