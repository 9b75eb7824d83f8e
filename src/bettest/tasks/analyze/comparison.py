"""The figures and verdict of a treatment against its control, for one or for a batch."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bettest.decision import checks
from bettest.evidence.pairs import Pairs, rows_of
from bettest.inference import exact
from bettest.inference.tabulated import Tabulated
from bettest.values.distribution import Distribution, Numbers, gain_of
from bettest.values.families import StudentT
from bettest.values.priors import UNIFORM, CorrelatedPrior, FlatPrior, Prior
from bettest.values.rules import Rule
from bettest.values.split import Split

_VERDICTS = np.array(["undecided", "keep_control", "ship", "ship"])
_QUANTILES = np.array([0.5, 0.025, 0.975])


class Comparison(NamedTuple):
    posterior: exact.PairPosterior
    figures: dict[str, Numbers]
    flags: dict[str, Numbers]  # by the code of the finding
    verdict: Numbers


def figures(lift: Distribution, lower_is_better: bool) -> dict[str, Numbers]:
    gain = gain_of(lift, lower_is_better)
    median, lower, upper = lift.quantile(_QUANTILES[:, None] if lift.shape else _QUANTILES)
    return {
        "prob_beats_control": gain.prob_above(0.0),
        "lift_mean": lift.mean(),
        "lift_median": median,
        "lift_lower": lower,
        "lift_upper": upper,
        "expected_loss": gain.expected_loss(),
    }


def verdict_of(rule: Rule, gain: Distribution) -> Numbers:
    """What the rule says, before any finding."""
    return _VERDICTS[2 * rule.ships(gain) + rule.ships(-gain)]


def has_two_modes(prior: Prior, lift: Distribution) -> Numbers:
    # Only a heavy-tailed prior lets the data keep a mode apart from its own.
    heavy = isinstance(prior, CorrelatedPrior) and isinstance(prior.lift, StudentT)
    if heavy and isinstance(lift, Tabulated):
        return lift.has_two_modes()
    return np.zeros(lift.shape, dtype=bool)


def with_flat_control(prior: Prior) -> Prior:
    if isinstance(prior, CorrelatedPrior):
        return replace(prior, control_rate=UNIFORM)
    return FlatPrior()


def compare(
    prior: Prior,
    pairs: Pairs,
    rule: Rule,
    lower_is_better: bool,
    split: Split | None,
    visitors: tuple[Numbers, Numbers] | None,
) -> Comparison:
    """Analyze a batch of valid pairs exactly. Without `split` or `visitors`, any split passes."""
    posterior = exact.posterior(prior, pairs)
    verdict = verdict_of(rule, gain_of(posterior.lift, lower_is_better))
    mismatch = np.zeros(posterior.lift.shape, dtype=bool)
    if split is not None and visitors is not None:
        mismatch = checks.split_p_value(visitors, split) < checks.MISMATCH_BELOW
    conflict, withheld = checks.baseline_conflicts(prior, pairs), mismatch.copy()
    if conflict.any():
        lift = exact.posterior(with_flat_control(prior), rows_of(pairs, conflict)).lift
        withheld[conflict] |= verdict_of(rule, gain_of(lift, lower_is_better)) != verdict[conflict]
    flags = {
        "sample_ratio_mismatch": mismatch,
        "baseline_conflict": conflict,
        "lift_conflict": checks.lift_conflicts(prior, pairs),
        "two_modes": has_two_modes(prior, posterior.lift),
    }
    verdict = np.where(withheld, "withheld", verdict)
    return Comparison(posterior, figures(posterior.lift, lower_is_better), flags, verdict)
