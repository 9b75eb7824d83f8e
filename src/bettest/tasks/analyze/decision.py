"""One experiment's posterior with what the rule says of it, before any finding."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bettest.decision.case import Case, Selection
from bettest.decision.criterion import AnalysisMethod, Criterion
from bettest.decision.findings import GUARDRAIL_ON_PRIOR, STRICTER_BOUND
from bettest.decision.review import Review, decide
from bettest.decision.verdicts import VERDICTS, Verdict
from bettest.evidence.experiment import Data, likelihood_for
from bettest.inference.posterior import ExactPosterior, NormalPosterior, Posterior, Sampling
from bettest.tasks.analyze.own_draws import CHECKS as OF_THE_SAMPLER
from bettest.tasks.analyze.own_draws import OwnPosterior
from bettest.values.distribution import Distribution
from bettest.values.errors import one_of
from bettest.values.options import METHODS
from bettest.values.priors import Prior
from bettest.values.split import Split

_DEFAULT_SAMPLING = Sampling()


@dataclass(frozen=True, eq=False)
class Decision:
    """A posterior under a criterion. `names` are the arms', the control first."""

    posterior: Posterior
    criterion: Criterion
    names: tuple[str, ...]

    @classmethod
    def fit(
        cls,
        criterion: Criterion,
        data: Data,
        names: tuple[str, ...],
        method: str,
        sampling: Sampling = _DEFAULT_SAMPLING,
    ) -> "Decision":
        """Find the posterior by the method of this name. Second looks never sample."""
        posterior: Posterior
        if one_of(method, "method", METHODS) == "pymc":
            from bettest.models.nuts import SampledPosterior

            posterior = SampledPosterior(criterion.prior, data, sampling)
        else:
            solved = NormalPosterior if method == "normal" else ExactPosterior
            posterior = solved(criterion.prior, data)
        without_sampling: AnalysisMethod = "normal" if method == "normal" else "exact"
        if criterion.method != without_sampling:
            criterion = replace(criterion, method=without_sampling)
        return cls(posterior, criterion, names)

    def under(self, prior: Prior) -> "Decision":
        """The decision on the same data with another prior. Sampling is not repeated."""
        criterion = replace(self.criterion, prior=prior)
        return Decision.fit(criterion, self.posterior.data, self.names, criterion.method)

    @cached_property
    def case(self) -> Case:
        """The experiment as the only goal of a test with one look."""
        posterior = self.posterior
        if isinstance(posterior, OwnPosterior):
            return posterior.case(self.criterion)
        arms = np.arange(len(self.names))
        source = Selection(likelihood_for(posterior.data), arms[:1], arms[None])
        return Case(self.criterion, source.pairs, source, posterior.lifts, names=self.names)

    def review(self, split: Split | None) -> Review:
        """The verdict with the findings that may hold it back."""
        return self.review_as(
            replace(self.case, shares=None if split is None else np.array([split]))
        )

    def review_as(self, case: Case) -> Review:
        """That of a variant of `case`, such as the one that a guardrail of a scorecard is."""
        if isinstance(self.posterior, OwnPosterior):
            return decide(case, (*OF_THE_SAMPLER, GUARDRAIL_ON_PRIOR, STRICTER_BOUND))
        return decide(case)

    @property
    def gains(self) -> list[Distribution]:
        """Each treatment's gain."""
        return [self.criterion.gain(lift) for lift in self.posterior.lifts]

    @property
    def candidate(self) -> int:
        """The candidate's place among the treatments."""
        return int(self.case.result.candidate[0]) if len(self.names) > 2 else 0

    @property
    def verdict(self) -> Verdict:
        """The rule's verdict."""
        return VERDICTS[int(self.case.result.verdict[0])]

    @property
    def action(self) -> int:
        """What would be done: two decisions agree if this is equal."""
        return int(self.case.result.action[0])

    @property
    def name(self) -> str:
        """The candidate's name."""
        return self.names[self.candidate + 1]

    @property
    def lift(self) -> Distribution:
        """The candidate's lift."""
        return self.posterior.lifts[self.candidate]

    @property
    def gain(self) -> Distribution:
        """The candidate's gain."""
        return self.criterion.gain(self.lift)
