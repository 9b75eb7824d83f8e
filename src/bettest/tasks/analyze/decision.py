"""One experiment's posterior with what the rule says of it, before any finding."""

from dataclasses import dataclass
from functools import cached_property

from bettest.decision.verdicts import VERDICTS, Ruling, Verdict, apply_rule
from bettest.inference.posterior import ExactPosterior, NormalPosterior, Posterior
from bettest.values.distribution import Distribution, gain_of
from bettest.values.priors import Prior
from bettest.values.rules import Rule


@dataclass(frozen=True, eq=False)
class Decision:
    """`names` are the arms', the control first. `lift` and `gain` are the candidate's."""

    posterior: Posterior
    rule: Rule
    names: tuple[str, ...]

    @cached_property
    def ruling(self) -> Ruling:
        lifts, lower_is_better = self.posterior.lifts, self.posterior.lower_is_better
        return apply_rule(self.rule, lifts, len(lifts), lower_is_better)

    @property
    def candidate(self) -> int:
        """The candidate's place among the treatments."""
        return int(self.ruling.candidate[0]) if len(self.names) > 2 else 0

    @property
    def verdict(self) -> Verdict:
        return VERDICTS[int(self.ruling.verdict[0])]

    @property
    def action(self) -> int:
        """What would be done: two decisions agree if this is equal."""
        return int(self.ruling.action[0])

    @property
    def name(self) -> str:
        return self.names[self.candidate + 1]

    @property
    def lift(self) -> Distribution:
        return self.posterior.lifts[self.candidate]

    @property
    def gain(self) -> Distribution:
        return gain_of(self.lift, self.posterior.lower_is_better)

    def under(self, prior: Prior) -> "Decision":
        """The decision on the same data with another prior. Sampling is not repeated."""
        posterior = self.posterior
        method = NormalPosterior if isinstance(posterior, NormalPosterior) else ExactPosterior
        other = method(prior, posterior.data, posterior.lower_is_better)
        return Decision(other, self.rule, self.names)
