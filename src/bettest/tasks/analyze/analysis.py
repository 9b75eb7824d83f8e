"""`analyze`: from the data of one experiment to its posterior and verdict."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bettest.evidence.arms import LiftEstimate
from bettest.evidence.experiment import Experiment, arm_names, as_data
from bettest.inference.posterior import Sampling
from bettest.tasks.analyze.course import course_of
from bettest.tasks.analyze.cross_check import METHODS, cross_check_of, fit
from bettest.tasks.analyze.decision import decide
from bettest.tasks.analyze.keep_running import keep_running_of
from bettest.tasks.analyze.result import Analysis, Summaries
from bettest.tasks.analyze.sensitivity import sensitivity_of
from bettest.values.distribution import INTERVAL_KINDS
from bettest.values.errors import BettestError, finite, flag, fraction, one_of, positive
from bettest.values.priors import as_prior, prior_files
from bettest.values.rules import IntervalRule, RopeRule, Rule, RuleLike, as_rule
from bettest.values.split import SplitLike, as_split


def analyze(
    data: Mapping[Any, Any] | LiftEstimate,
    prior: Any = None,
    *,
    rule: RuleLike = None,
    method: str = "exact",
    split: SplitLike = None,
    lower_is_better: bool = False,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
    worthwhile: float | None = None,
    rope: float | Sequence[float] | None = None,
    per_day: float | None = None,
    sensitivity: bool = False,
    cross_check: bool = False,
    draws: int = 1000,
    tune: int = 1000,
    chains: int = 4,
    random_seed: Any = 0,
    progressbar: bool = False,
) -> Analysis:
    """Learn how large the lift probably is, and whether to ship.

    Args:
        data: Arms by name, each `(conversions, visitors)` or `Measurements`, of which the control
            is the one so named or else the first; what `read_experiment` gave; or a `LiftEstimate`.
        prior: A prior or a prior file; `DEFAULT_PRIOR` if left out.
        rule: When to ship: "interval:0.95" (the default), "prob:0.95", "mean", "loss:0.001",
            "rope:0.01", or a function of the gain's distribution.
        method: "exact", "normal" (the delta method) or "pymc" (NUTS).
        split: The planned weights of the arms, control first; even if left out. "any" skips the
            test for a sample ratio mismatch.
        lower_is_better: Whether a fall is the gain, as for churn. The lift keeps its sign.
        ci_prob, ci_kind: The interval to show, "eti" or "hdi". By default the rule's, else 95% eti.
        worthwhile: The smallest gain worth having, to get the chance of exceeding it.
        rope: A region of practical equivalence, as a half width or two bounds of the lift.
        per_day: Visitors a day in all arms, to learn what running longer would add.
        sensitivity: Also analyze under narrower and wider priors.
        cross_check: Also set the three methods side by side.
        draws, tune, chains, random_seed, progressbar: For NUTS, as in `pm.sample`.
    """
    checked, chosen, decider = as_data(data), as_prior(prior), as_rule(rule)
    planned = as_split(split, arm_names(checked))
    summaries = _summaries(decider, ci_prob, ci_kind, worthwhile, rope)
    if per_day is not None:
        per_day = positive(per_day, "The number of visitors a day")
    how = Sampling(draws, tune, chains, random_seed, progressbar)
    decision = decide(
        fit(method, chosen, checked, flag(lower_is_better, "lower_is_better"), how), decider
    )

    files, course = prior_files(prior), None
    if isinstance(checked, Experiment):
        files += checked.files
        course = course_of(checked, decision, planned) if len(checked.history) > 1 else None
    return Analysis(
        decision,
        planned,
        summaries,
        files,
        course=course,
        sensitivity=sensitivity_of(decision) if sensitivity else None,
        keep_running=keep_running_of(decision, per_day) if per_day else None,
        cross_check=cross_check_of(decision, METHODS, how) if cross_check else None,
    )


def _summaries(rule: Rule, ci_prob: Any, ci_kind: Any, worthwhile: Any, rope: Any) -> Summaries:
    # By default the interval shown is the one that the rule looks at.
    if ci_prob is None:
        ci_prob = rule.mass if isinstance(rule, IntervalRule) else 0.95
    if ci_kind is None:
        ci_kind = "hdi" if isinstance(rule, RopeRule) else "eti"
    if rope is not None:
        if np.shape(rope) == ():
            rope = -positive(rope, "The half width of the ROPE"), rope
        if len(rope) != 2 or finite(rope[0], "The ROPE") >= finite(rope[1], "The ROPE"):
            raise BettestError(f"The ROPE takes a half width, or two rising bounds, not {rope}.")
        rope = float(rope[0]), float(rope[1])
    return Summaries(
        fraction(ci_prob, "ci_prob"),
        one_of(ci_kind, "ci_kind", INTERVAL_KINDS),
        None if worthwhile is None else finite(worthwhile, "The worthwhile lift"),
        rope,
    )
