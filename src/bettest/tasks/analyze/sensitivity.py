"""Whether the result depends on the width of the lift prior, or on the method."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, NamedTuple

from bettest.decision.case import Case
from bettest.decision.verdicts import VERDICTS, Verdict
from bettest.evidence.experiment import Experiment
from bettest.inference.posterior import Sampling
from bettest.tasks.analyze.decision import Decision
from bettest.tasks.result import Result
from bettest.values.errors import BettestError
from bettest.values.frozen import FrozenMapping
from bettest.values.priors import CorrelatedPrior, FlatPrior

# Of the prior's scale: those that are shown, and those between which a flip is looked for.
DOUBLINGS = (-3, -2, -1, 0, 1, 2, 3)
_SEARCHED = (1, 2, 3, 4.5, 6)
_HALVINGS = 9


class PriorCase(NamedTuple):
    """The candidate's lift under one prior. `scale` is that of the lift prior, if there is one."""

    label: str
    scale: float | None
    used: bool
    verdict: Verdict
    figures: Mapping[str, float]

    @classmethod
    def of(cls, label: str, scale: float | None, decision: Decision, other: Case) -> "PriorCase":
        """What another case makes of the decision's candidate."""
        return cls(label, scale, other is decision.case, _verdict(other), _figures(decision, other))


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

    @property
    def scale_name(self) -> str:
        """What the scales measure."""
        return "Scale of the lift prior"

    def in_words(self, scale: float) -> str:
        """A scale, with its unit."""
        return f"{100 * scale:.3g}%"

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
    """Analyze the data again with the lift prior's scale halved and doubled, and a flat prior."""
    posterior = decision.posterior
    used = posterior.prior
    # A prior on the two rates has no scale of its own, so it is set beside the default's.
    centre = used if isinstance(used, CorrelatedPrior) else CorrelatedPrior(used.control_rate)

    @cache
    def at(doublings: float) -> Case | None:
        if centre is used and not doublings:
            return decision.case
        try:
            lift = replace(centre.lift, sigma=centre.lift.sigma * 2**doublings)
        except BettestError:
            return None  # past the limits of a scale
        return decision.under(replace(centre, lift=lift)).case

    scales = {doublings: centre.lift.sigma * 2.0**doublings for doublings in DOUBLINGS}
    cases = [
        PriorCase.of(f"scale {100 * scale:.3g}%", scale, decision, other)
        for doublings, scale in scales.items()
        if (other := at(doublings))
    ]
    if centre is not used and not isinstance(used, FlatPrior):
        cases.append(PriorCase.of("independent", None, decision, decision.case))
    if isinstance(posterior.data, Experiment) and posterior.data.kind == "conversions":
        flat = decision if isinstance(used, FlatPrior) else decision.under(FlatPrior())
        cases.append(PriorCase.of("flat", None, decision, flat.case))
    return Sensitivity(decision.name, tuple(cases), *find_flips(at, centre.lift.sigma, _SEARCHED))


def find_flips(
    at: Callable[[float], Case | None], scale: float, steps: Sequence[float]
) -> tuple[tuple[Flip, ...], tuple[float, float]]:
    """Where the rule's answer first changes on each side of a scale, and the range searched.

    Args:
        at: The case after so many doublings of the scale, or `None` where there is none to be had.
        scale: The centre of the search.
        steps: Rising numbers of doublings, which are tried each way before bisection.
    """
    start = at(0)
    assert start is not None

    def agrees(doublings: float) -> bool:
        other = at(doublings)
        return other is not None and other.result.action[0] == start.result.action[0]

    flips, ends = [], []
    for sign in (-1, 1):
        same, end = 0.0, sign * steps[-1]
        for other in (sign * step for step in steps):
            if agrees(other):
                same = other
                continue
            for _ in range(_HALVINGS):
                middle = (same + other) / 2
                same, other = (middle, other) if agrees(middle) else (same, middle)
            if found := at(other):
                flipped = scale * 2 ** ((same + other) / 2)
                flips.append(Flip(flipped, "wider" if sign > 0 else "narrower", _verdict(found)))
            else:
                end = same
            break
        ends.append(scale * 2.0**end)
    flips.sort(key=lambda flip: abs(math.log(flip.scale / scale)))
    return tuple(flips), (ends[0], ends[1])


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
        answers.append(Answer(method, other.verdict, _figures(decision, other.case)))
        actions[method] = other.action
    changes = actions["normal"] != actions.get("exact") if "normal" in actions else None
    return CrossCheck(decision.name, tuple(answers), changes)


def _verdict(case: Case) -> Verdict:
    return VERDICTS[int(case.result.verdict[0])]


def _figures(decision: Decision, other: Case) -> Mapping[str, float]:
    """The figures of the decision's candidate in another posterior."""
    figures = decision.criterion.figures(other.lifts[decision.candidate])
    return FrozenMapping({name: float(figure) for name, figure in figures.items()})
