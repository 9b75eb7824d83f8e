"""The methods side by side, to see whether the normal approximation changes the decision."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from bettest.decision.verdicts import Verdict, lift_figures
from bettest.evidence.experiment import Data
from bettest.inference.posterior import ExactPosterior, NormalPosterior, Posterior, Sampling
from bettest.tasks.analyze.decision import Decision
from bettest.tasks.analyze.options import Method
from bettest.tasks.result import Result
from bettest.values.errors import BettestError, one_of
from bettest.values.frozen import FrozenMapping
from bettest.values.priors import Prior

METHODS = get_args(Method)


def fit(method: str, prior: Prior, data: Data, lower_is_better: bool, how: Sampling) -> Posterior:
    """The posterior by the method of this name."""
    if one_of(method, "method", METHODS) == "pymc":
        from bettest.inference.mcmc import SampledPosterior

        return SampledPosterior(prior, data, lower_is_better, how)
    solved = ExactPosterior if method == "exact" else NormalPosterior
    return solved(prior, data, lower_is_better)


class Answer(NamedTuple):
    """One method's verdict by the rule alone, or why it has none."""

    method: str
    verdict: Verdict | None
    figures: Mapping[str, float]
    problem: str | None = None


@dataclass(frozen=True, repr=False, eq=False)
class CrossCheck(Result):
    """The candidate's lift and the rule's verdict by each method."""

    topic = "analyze"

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
                posterior = fit(method, own.prior, own.data, own.lower_is_better, how)
                other = Decision(posterior, decision.rule, decision.names)
        except BettestError as error:
            answers.append(Answer(method, None, FrozenMapping(), str(error)))
            continue
        numbers = lift_figures(other.posterior.lifts[decision.candidate], own.lower_is_better)
        answers.append(Answer(method, other.verdict, FrozenMapping(numbers)))
        actions[method] = other.action
    changes = actions["normal"] != actions.get("exact") if "normal" in actions else None
    return CrossCheck(decision.name, tuple(answers), changes)
