"""From a posterior and a rule to one verdict that names an arm."""

from typing import NamedTuple

from bettest.evidence.experiment import arm_names, pairs_of
from bettest.inference import exact
from bettest.inference.posterior import ExactPosterior, NormalPosterior, Posterior
from bettest.tasks.analyze.comparison import verdict_of
from bettest.values.distribution import Distribution, gain_of
from bettest.values.priors import Prior
from bettest.values.rules import Rule


class Decision(NamedTuple):
    """What the rule says, before any finding can withhold it."""

    posterior: Posterior
    rule: Rule
    candidate: int  # among the treatments
    verdict: str
    alone: Distribution | None = None  # the candidate's lift on its two arms, if that disagrees

    @property
    def name(self) -> str:
        return arm_names(self.posterior.data)[self.candidate + 1]

    @property
    def lift(self) -> Distribution:
        return self.posterior.lifts[self.candidate]

    @property
    def gain(self) -> Distribution:
        return gain_of(self.lift, self.posterior.lower_is_better)

    @property
    def outcome(self) -> tuple[str, int | None]:
        """What would be done: two decisions agree if this is equal."""
        return self.verdict, self.candidate if self.verdict == "ship" else None

    def under(self, prior: Prior) -> "Decision":
        """The decision on the same data with another prior. Sampling is not repeated."""
        posterior = self.posterior
        method = NormalPosterior if isinstance(posterior, NormalPosterior) else ExactPosterior
        return decide(method(prior, posterior.data, posterior.lower_is_better), self.rule)


def decide(posterior: Posterior, rule: Rule) -> Decision:
    gains = posterior.gains
    if len(gains) == 1:
        return Decision(posterior, rule, 0, str(verdict_of(rule, gains[0])))

    # Medians settle a tie between infinite means.
    means = [gain.mean() for gain in gains]
    tied = [index for index, mean in enumerate(means) if mean == max(means)]
    candidate = max(tied, key=lambda index: gains[index].median())
    jointly = bool(rule.ships(gains[candidate]))
    if not isinstance(posterior, NormalPosterior):
        # The other arms inform the control's rate, which misleads when they share a change.
        alone = exact.posterior(posterior.prior, pairs_of(posterior.data)[candidate]).lift
        if rule.ships(gain_of(alone, posterior.lower_is_better)) != jointly:
            return Decision(posterior, rule, candidate, "undecided", alone)
    if jointly:
        return Decision(posterior, rule, candidate, "ship")
    beaten = all(rule.ships(-gain) for gain in gains)
    return Decision(posterior, rule, candidate, "keep_control" if beaten else "undecided")


def central_lift(lift: Distribution) -> tuple[str, float]:
    """The one figure to quote: the mean, or the median where a long tail carries the mean off."""
    mean = float(lift.mean())
    low, median, high = lift.quantile([0.2, 0.5, 0.8])
    return ("mean", mean) if low <= mean <= high else ("median", float(median))
