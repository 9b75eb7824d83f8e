"""The comparisons of an archive that a prior can be learnt from, and what was left out."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import special

from bettest.decision import checks
from bettest.decision.archives import planned_shares
from bettest.evidence.archive import Archive, Kind
from bettest.evidence.comparisons import ComparisonTable
from bettest.evidence.likelihood import Likelihood
from bettest.evidence.pairs import CountPairs, Pairs, observed_lift, rows_of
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
