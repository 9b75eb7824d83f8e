"""The comparisons of an archive that a prior can be learnt from, and what was left out.

Splitting comparisons into independent halves, and what one half alone says of the lift.

Estimates are scored where their noise is nearest to Gaussian. That scale, the `score` of a lift,
is log(1 + lift) for conversions. For means, whose lift may be below -100%, it is the lift itself.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import special

from bettest.decision import checks
from bettest.decision.archives import planned_shares
from bettest.evidence.archive import Archive, Kind
from bettest.evidence.arms import is_clearly_nonzero
from bettest.evidence.experiment import ComparisonTable
from bettest.evidence.likelihood import Fault, Likelihood
from bettest.evidence.moments import Moments
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs, observed_lift, rows_of
from bettest.values import words
from bettest.values.distribution import Array, Index, Mask
from bettest.values.errors import BettestError
from bettest.values.findings import Finding, finding
from bettest.values.metric import Metric
from bettest.values.split import SplitLike

# These take half a gigabyte and fix the scale to about 1%. More would buy nothing of use.
MOST_COMPARISONS = 100_000
# With fewer misses in the control, too little is known of the ceiling that cuts the prior off.
_FEWEST_MISSES = 10
_TOLERATED_AT_CEILING = 0.1  # of the comparisons
_HUGE_LIFT = 0.5  # as the typical size of a programme's lifts
_MISMATCHES_BY_CHANCE = 0.02  # the p-value of their number


@dataclass(frozen=True, eq=False)
class History:
    """Sound comparisons. Those of one experiment are adjacent, and share their control."""

    pairs: Pairs
    experiment: Index  # of each comparison, numbered from zero without gaps
    places: Index  # of each comparison among the archive's treatments
    kind: Kind
    metric: Metric | None
    notes: tuple[str, ...]
    findings: tuple[Finding, ...]
    files: tuple[Path, ...]

    @property
    def comparisons(self) -> int:
        """How many there are."""
        return len(self.experiment)

    @property
    def experiments(self) -> int:
        """How many there are."""
        return int(self.experiment[-1]) + 1

    def select(self, kept: Mask) -> "History":
        """Some of the comparisons, with their experiments numbered anew."""
        experiment = np.unique(self.experiment[kept], return_inverse=True)[1]
        pairs = rows_of(self.pairs, kept)
        return replace(self, pairs=pairs, experiment=experiment, places=self.places[kept])

    def sampled(self, rng: np.random.Generator) -> "History":
        """Whole experiments at random, if there are over `MOST_COMPARISONS` comparisons."""
        if self.comparisons <= MOST_COMPARISONS:
            return self
        chosen = rng.random(self.experiments) < MOST_COMPARISONS / self.comparisons
        chosen[0] = True
        sample = self.select(chosen[self.experiment])
        found = finding("sampled", share=share_of(sample.comparisons, self.comparisons))
        return replace(sample, findings=(*self.findings, found))


def share_of(some: int, total: int) -> str:
    """As "3 of 60 comparisons"."""
    return f"{some:,} of {total:,} comparisons"


def history_of(table: ComparisonTable, likelihood: Likelihood, split: SplitLike) -> History:
    """Leave out the comparisons that are faulty, miss a stated split or say nothing of a lift."""
    archive, pairs = table.archive, likelihood.pairs
    findings, notes = list(table.findings), list(table.notes)
    experiment = archive.experiment[archive.treatments]

    def share(rows: Mask) -> str:
        return share_of(int(rows.sum()), len(table))

    shares, misfits = planned_shares(archive, split, table.names)
    faults = {**misfits, **likelihood.faults}
    problems = [problem for problem in table.problems if problem]
    unread = len(problems)
    problems += [table.worded(faulty, fault) for faulty, fault in faults.items()]
    kept = ~np.isin(experiment, list(faults))
    if not kept.any():
        raise BettestError(f"No comparison can be learnt from. The first fault: {problems[0]}")
    if problems:
        bad = share_of(unread + int((~kept).sum()), len(table))
        findings.append(finding("bad_rows", share=bad, problem=problems[0]))

    mismatched = _mismatched(archive, shares)
    if split is not None and (missed := kept & mismatched[experiment]).any():
        findings.append(finding("sample_ratio_mismatch.left_out", share=share(missed)))
        kept &= ~missed
        if not kept.any():
            raise BettestError(f"No comparison is left to learn from. {findings[-1].message}")
    elif _beyond_chance(mismatched):
        missed = mismatched[experiment]
        findings.append(finding("sample_ratio_mismatch.learnt_from", share=share(missed)))

    for reason, silent in _without_a_lift(likelihood).items():
        if (silent := kept & silent).any():
            notes.append(f"Left out {share(silent)} with {reason}: they show no lift.")
            kept &= ~silent
    if not kept.any():
        raise BettestError(f"No comparison is left to learn from. {notes[-1]}")
    if isinstance(pairs, CountPairs):
        hits, visitors = pairs.control_conversions, pairs.control_visitors
        crowded = kept & (visitors - hits < np.minimum(hits / 4, _FEWEST_MISSES))
        if crowded.sum() > _TOLERATED_AT_CEILING * kept.sum():
            findings.append(finding("near_ceiling", share=share(crowded)))
    elif archive.kind == "estimate" and np.median(np.abs(observed_lift(pairs)[kept])) > _HUGE_LIFT:
        findings.append(finding("huge_lifts", size=words.stated(_HUGE_LIFT)))

    whole = History(
        pairs,
        experiment,
        np.arange(len(experiment)),
        archive.kind,
        archive.metric,
        tuple(notes),
        tuple(findings),
        table.files,
    )
    return whole.select(kept)


def _mismatched(archive: Archive, shares: Array | None) -> Mask:
    """The experiments whose arms' sizes do not match their planned shares."""
    mismatched = np.zeros(len(archive), dtype=bool)
    if shares is None or archive.kind == "estimate":
        return mismatched
    sizes = np.bincount(archive.experiment)
    for size in np.unique(sizes):
        arms = archive.controls[sizes == size] + np.arange(size)[:, None]
        p_values = checks.split_p_value(archive.arms.count[arms], shares[arms])
        mismatched[sizes == size] = p_values < checks.MISMATCH_BELOW
    return mismatched


def _beyond_chance(mismatched: Mask) -> bool:
    false_alarms = len(mismatched) * checks.MISMATCH_BELOW
    return bool(special.pdtrc(mismatched.sum() - 1, false_alarms) < _MISMATCHES_BY_CHANCE)


def _without_a_lift(likelihood: Likelihood) -> dict[str, Mask]:
    """The comparisons whose data fit every lift, by the reason."""
    archive, pairs = likelihood.archive, likelihood.pairs

    def either_empty(sizes: Array) -> Mask:
        empty: Mask = (sizes[archive.their_controls] == 0) | (sizes[archive.treatments] == 0)
        return empty

    silent = {"an arm that had no visitors": either_empty(archive.arms.count)}
    if likelihood.compared is not None:
        reason = "a split that changed, and no days within which to compare the arms"
        silent[reason] = either_empty(likelihood.compared)
    if isinstance(pairs, CountPairs):
        silent["no conversions"] = pairs.control_conversions + pairs.treatment_conversions == 0
    return silent


# Past these limits, half an arm gives too biased a lift to score an estimate on.
FEWEST_CONVERSIONS = 5
MOST_NOISE = 0.3


def can_be_halved(pairs: Pairs) -> Mask:
    """Judged on both arms together, so that it does not select on the lift."""
    if isinstance(pairs, MeanPairs):
        noise = np.sqrt(2 * np.maximum(pairs.control_variance, pairs.treatment_variance))
        large: Mask = noise <= MOST_NOISE * np.abs(pairs.control_mean)
    else:
        x0, n0, x1, n1 = pairs
        large = (x0 + x1) / (n0 + n1) * np.minimum(n0, n1) / 2 >= FEWEST_CONVERSIONS
    return large


def split_in_half(pairs: Pairs, experiment: Index, rng: np.random.Generator) -> tuple[Pairs, Pairs]:
    """Toss a coin for each visitor. The comparisons of an experiment share its control."""
    control = experiment.searchsorted(experiment)
    if isinstance(pairs, MeanPairs):
        # Given their average, the means of two halves lie one standard error from it, on average.
        m0, v0, m1, v1 = pairs
        gap0, gap1 = rng.standard_normal((2, len(m0))) * np.sqrt([v0, v1])
        # Half a control keeps the sign of the whole, and stays a standard error from zero.
        farthest = np.abs(m0) - np.sqrt(v0)
        gap0 = gap0[control].clip(-farthest, farthest)
        return (
            MeanPairs(m0 + gap0, 2 * v0, m1 + gap1, 2 * v1),
            MeanPairs(m0 - gap0, 2 * v0, m1 - gap1, 2 * v1),
        )
    x0, n0, x1, n1 = pairs
    # Effective counts are fractional: the whole ones are tossed for, and what is left is shared.
    fraction, whole = np.modf([x0, n0 - x0, x1, n1 - x1])
    first = rng.binomial(whole.astype(np.int64), 0.5) + fraction / 2
    first[:2] = first[:2, control]
    return _as_counts(first), _as_counts(whole + fraction - first)


def _as_counts(outcomes: Array) -> CountPairs:
    hits0, misses0, hits1, misses1 = outcomes
    return CountPairs(hits0, hits0 + misses0, hits1, hits1 + misses1)


def as_likelihood(pairs: Pairs, experiment: Index) -> Likelihood:
    """Halves as an archive of their own, to be decided. `experiment` rises, and may have gaps."""
    _, first, experiment = np.unique(experiment, return_index=True, return_inverse=True)
    of_arm = np.insert(experiment, first, experiment[first])
    level, size = (np.insert(pairs[at + 2], first, pairs[at][first]) for at in (0, 1))
    if isinstance(pairs, CountPairs):
        return Likelihood(Archive("conversions", Moments.of_counts(level, size), of_arm), pairs)
    arms = Moments(np.ones(len(level)), level[:, None], size[:, None, None])
    unclear = ~is_clearly_nonzero(pairs.control_mean, pairs.control_variance)
    fault = Fault(0, "Half of the control has a mean that is not clearly positive or negative.")
    faults = dict.fromkeys(experiment[unclear].tolist(), fault)
    return Likelihood(Archive("estimate", arms, of_arm), pairs, faults)


def score_of_lift(pairs: Pairs, lift: Array) -> Array:
    """A lift on the scale on which this kind of pairs is scored."""
    return np.log1p(np.maximum(lift, -1 + 1e-12)) if isinstance(pairs, CountPairs) else lift


def lift_of_score(pairs: Pairs, score: Array) -> Array:
    """The inverse of `score_of_lift`."""
    return np.expm1(score) if isinstance(pairs, CountPairs) else score


def score_of_data(pairs: Pairs) -> tuple[Array, Array]:
    """The score of the observed lift, nearly unbiased and always finite, and its variance."""
    if isinstance(pairs, CountPairs):
        x0, n0, x1, n1 = (column + 0.5 for column in pairs)
        variance = 1 / x0 - 1 / (n0 + 0.5) + 1 / x1 - 1 / (n1 + 0.5)
        return np.log(x1 * n0 / (x0 * n1)), variance
    m0, v0, _, v1 = pairs
    lift = unbiased_lift(pairs)
    return lift, (v1 + (np.sign(m0) + lift) ** 2 * v0) / (m0**2 + v0)


def unbiased_lift(pairs: Pairs) -> Array:
    """The observed lift, less the excess that dividing by a noisy control adds on average."""
    if isinstance(pairs, CountPairs):
        x0, n0, x1, n1 = pairs
        lift: Array = x1 / np.maximum(n1, 1) * (n0 + 1) / (x0 + 1) - 1
    else:
        m0, v0, m1, _ = pairs
        lift = m1 * np.abs(m0) / (m0**2 + v0) - np.sign(m0)
    return lift
