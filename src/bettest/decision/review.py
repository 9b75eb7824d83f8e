"""The one way to a verdict: the rule, then every finding that may withhold it.

One analysis, an archive and a backtest all come here, with any number of experiments at once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from bettest.decision import checks
from bettest.decision.criterion import Criterion
from bettest.decision.verdicts import (
    KEEP_CONTROL,
    SHIP,
    WITHHELD,
    Ruling,
    apply_rule,
    by_experiment,
)
from bettest.evidence.likelihood import Likelihood
from bettest.evidence.pairs import CountPairs, Pairs, rows_of
from bettest.inference import exact, normal
from bettest.values.distribution import Array, Distribution, Index, Mask
from bettest.values.findings import TABLE
from bettest.values.priors import (
    DEFAULT_PRIOR,
    UNIFORM,
    CorrelatedPrior,
    FlatPrior,
    Prior,
    StudentT,
)

# Far beyond chance: a covariate that fails this costs a sound experiment its verdict.
IMBALANCE_BELOW = 1e-4


class Group(NamedTuple):
    """Experiments of one archive that have the same number of arms, a row each."""

    likelihood: Likelihood
    experiments: Index
    arms: Index  # their places among the archive's arms, the control first

    @classmethod
    def of(cls, likelihood: Likelihood, experiments: Index, size: int) -> Self:
        """These experiments, each of `size` arms."""
        controls = likelihood.archive.controls[experiments]
        return cls(likelihood, experiments, controls[:, None] + np.arange(size))

    @property
    def comparisons(self) -> Index:
        """The treatments' places among the archive's comparisons."""
        return self.arms[:, 1:] - self.experiments[:, None] - 1

    @property
    def pairs(self) -> Pairs:
        """The likelihoods, with a column a treatment."""
        return rows_of(self.likelihood.pairs, self.comparisons)


class SecondLook(NamedTuple):
    """The analysis of the flagged experiments again, with one thing changed."""

    lifts: Distribution
    ruling: Ruling


class Review(NamedTuple):
    """Findings are keyed by their names in the table, and are left out if nothing has them."""

    ruling: Ruling
    flags: dict[str, Mask]  # a row an experiment, and one column or a column a treatment
    withholding: dict[str, Mask]  # for each experiment
    second_looks: dict[str, SecondLook]

    @property
    def verdict(self) -> Index:
        """Each experiment's verdict."""
        verdict = self.ruling.verdict
        for withheld in self.withholding.values():
            verdict = np.where(withheld, WITHHELD, verdict)
        return verdict


def solve(criterion: Criterion, pairs: Pairs) -> Distribution:
    """The lifts of experiments with a row each and a column a treatment, as one flat batch."""
    if pairs[0].shape[1] > 1:
        method = normal if criterion.method == "normal" else exact
        lifts: Distribution = method.joint_lifts(criterion.prior, pairs)
        return lifts
    single = rows_of(pairs, np.s_[:, 0])
    if criterion.method == "normal":
        return normal.posterior(criterion.prior, single)
    return exact.posterior(criterion.prior, single).lift


def review(
    criterion: Criterion,
    group: Group,
    lifts: Sequence[Distribution],
    shares: Array | None,
    margin: float = 0.0,
) -> Review:
    """Decide a group of experiments.

    Args:
        criterion: The prior, rule and direction.
        group: The experiments.
        lifts: Their posterior lifts, as `apply_rule` takes them.
        shares: Each arm's planned share, laid out like `group.arms`; `None` takes any split.
        margin: Harm that is accepted, as for a guardrail.
    """
    prior, pairs, treatments = criterion.prior, group.pairs, group.arms.shape[1] - 1
    ruling = apply_rule(criterion.rule, lifts, treatments, criterion.lower_is_better, margin)
    found = Review(ruling, {}, {}, {})

    def flag(name: str, where: Mask) -> None:
        if np.count_nonzero(where):
            found.flags[name] = where.reshape(len(where), -1)
            if TABLE[name].effect == "withholds":
                found.withholding[name] = where

    def look_again(name: str, where: Mask, other_prior: Prior, other_pairs: Pairs) -> Ruling:
        again = solve(replace(criterion, prior=other_prior), rows_of(other_pairs, where))
        decided = apply_rule(criterion.rule, [again], treatments, criterion.lower_is_better, margin)
        found.second_looks[name] = SecondLook(again, decided)
        return decided

    for name, where in _faults_of_design(group, shares).items():
        flag(name, where)
    for name, where, other_prior, other_pairs in _doubts(prior, group, pairs, shares, found.flags):
        if where.any():
            flag(name, where)
            second, differs = look_again(name, where, other_prior, other_pairs), where.copy()
            differs[where] = second.action != ruling.action[where]
            if differs.any():
                found.withholding[name] = differs

    if not margin and np.count_nonzero(given := _given_without_data(criterion, ruling, pairs)):
        name = "prior_decides" if criterion.claims_evidence else "prior_decides.stands"
        second = look_again(name, given, DEFAULT_PRIOR, pairs)
        candidate_wins = second.wins[np.arange(given.sum()), ruling.candidate[given]]
        keeps = second.verdict == KEEP_CONTROL
        given[given] = ~np.where(ruling.verdict[given] == SHIP, candidate_wins, keeps)
        flag(name, given)

    # Plain numbers take a fraction of the time of arrays of one.
    one = type(pairs)(*(column.item() for column in pairs)) if pairs[0].size == 1 else pairs
    flag("lift_conflict", np.reshape(checks.lift_conflicts(prior, one), (-1, treatments)))
    # Only a heavy-tailed prior lets the data keep a mode apart from its own.
    if isinstance(prior, CorrelatedPrior) and isinstance(prior.lift, StudentT):
        flag("two_modes", by_experiment([lift.has_two_modes() for lift in lifts], treatments))
    return found


def with_flat_control(prior: Prior) -> Prior:
    """The prior with no opinion on the baseline."""
    if isinstance(prior, CorrelatedPrior):
        return replace(prior, control_rate=UNIFORM)
    return FlatPrior()


def _faults_of_design(group: Group, shares: Array | None) -> dict[str, Mask]:
    """The findings that need no prior, the gravest first."""
    likelihood, experiments = group.likelihood, group.experiments
    if likelihood.archive.kind == "estimate":
        return {}
    visitors = likelihood.archive.arms.count[group.arms]
    empty = visitors.min(axis=1) == 0
    flags = {"sample_ratio_mismatch.empty_arm": empty}
    if shares is not None:
        mismatch = checks.split_p_value(visitors.T, shares.T) < checks.MISMATCH_BELOW
        flags["sample_ratio_mismatch"] = mismatch & ~empty
    if likelihood.stratified is not None and likelihood.compared is not None:
        changed = likelihood.stratified[experiments]
        comparable = likelihood.compared[group.arms[:, 0]] > 0
        flags["split_changed.incomparable"] = changed & ~comparable
        flags["split_changed"] = changed & comparable
    if likelihood.balance_p_value is not None:
        lowest = likelihood.balance_p_value[experiments].min(axis=1)
        flags["covariate_imbalance"] = lowest < IMBALANCE_BELOW
    if likelihood.faults:
        flags["too_little_data"] = np.isin(experiments, list(likelihood.faults))
    if likelihood.dispersion is not None:
        flags["days_disagree"] = likelihood.dispersion[experiments] > 1
    return flags


def _doubts(
    prior: Prior, group: Group, pairs: Pairs, shares: Array | None, flags: dict[str, Mask]
) -> Iterator[tuple[str, Mask, Prior, Pairs]]:
    """Each finding that takes a second look: where it applies, and that look's prior and data."""
    likelihood, experiments, rows = group.likelihood, group.experiments, group.comparisons
    if prior.control_rate.informative:
        conflict = checks.baseline_conflicts(prior, rows_of(pairs, np.s_[:, 0]))
        yield "baseline_conflict", conflict, with_flat_control(prior), pairs

    by_day = flags["split_changed"][:, 0] if "split_changed" in flags else None
    if by_day is not None and shares is not None:
        # No ramp leaves the totals even, but a date that follows from the outcome does.
        visitors = likelihood.archive.arms.count[group.arms]
        even = checks.split_p_value(visitors.T, shares.T) >= checks.MISMATCH_BELOW
        even &= np.ptp(shares, axis=1) == 0
        yield "dates_in_doubt", by_day & even, prior, rows_of(likelihood.ignoring_days, rows)

    within_parts = likelihood.within_parts
    if within_parts is not None and within_parts.stratified is not None:
        uneven = within_parts.stratified[experiments]
        if by_day is not None:
            # Labels such as a phase follow the days, which are allowed for already.
            uneven &= ~by_day
        yield "split_differs_by_label", uneven, prior, rows_of(within_parts.pairs, rows)

    if (trimmed := likelihood.without_outliers) is not None:
        yield "outliers", trimmed.carried[experiments], prior, rows_of(trimmed.pairs, rows)


def _given_without_data(criterion: Criterion, ruling: Ruling, pairs: Pairs) -> Mask:
    """Where the verdict is the one that the prior would have given alone."""
    conversions = isinstance(pairs, CountPairs)
    given: Mask = np.zeros(len(ruling.verdict), dtype=bool)
    for verdict, side in ((SHIP, criterion), (KEEP_CONTROL, criterion.reversed())):
        if side.ships_without_data(conversions):
            given |= ruling.verdict == verdict
    return given
