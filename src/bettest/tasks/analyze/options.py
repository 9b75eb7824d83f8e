"""The options of an analysis, which a scorecard and a protocol take under the same names."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypedDict, cast, get_args

import numpy as np

from bettest.values.distribution import INTERVAL_KINDS, IntervalKind
from bettest.values.errors import BettestError, RandomSeed, finite, fraction, one_of, positive
from bettest.values.rules import IntervalRule, RopeRule, Rule, RuleLike
from bettest.values.split import SplitLike

Method = Literal["exact", "normal", "pymc"]
METHODS = get_args(Method)


class Summaries(NamedTuple):
    """Which summaries of the lift to show."""

    ci_prob: float
    ci_kind: IntervalKind
    worthwhile: float | None
    rope: tuple[float, float] | None


def summaries_for(
    rule: Rule,
    ci_prob: float | None,
    ci_kind: IntervalKind | None,
    worthwhile: float | None,
    rope: float | Sequence[float] | None,
) -> Summaries:
    """Check the options. By default the interval shown is the one that the rule looks at."""
    if ci_prob is None:
        ci_prob = rule.mass if isinstance(rule, IntervalRule) else 0.95
    if ci_kind is None:
        ci_kind = "hdi" if isinstance(rule, RopeRule) else "eti"
    one_of(ci_kind, "ci_kind", INTERVAL_KINDS)
    return Summaries(
        fraction(ci_prob, "ci_prob"),
        ci_kind,
        None if worthwhile is None else finite(worthwhile, "The worthwhile lift"),
        None if rope is None else _rope_bounds(rope),
    )


def _rope_bounds(rope: float | Sequence[float]) -> tuple[float, float]:
    if np.shape(rope) == ():
        half_width = positive(cast(float, rope), "The half width of the ROPE")
        return -half_width, half_width
    bounds = [finite(bound, "The ROPE") for bound in cast(Sequence[float], rope)]
    if len(bounds) != 2 or bounds[0] >= bounds[1]:
        raise BettestError(f"The ROPE takes a half width, or two rising bounds, not {rope}.")
    return bounds[0], bounds[1]


class AnalysisOptions(TypedDict, total=False):
    """The keywords of `analyze` that apply to every metric of a scorecard."""

    rule: RuleLike
    method: Method
    split: SplitLike
    lower_is_better: bool
    ci_prob: float | None
    ci_kind: IntervalKind | None
    worthwhile: float | None
    rope: float | Sequence[float] | None
    per_day: float | None
    sensitivity: bool
    cross_check: bool
    draws: int
    tune: int
    chains: int
    random_seed: RandomSeed
    progressbar: bool
