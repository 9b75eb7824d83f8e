"""The comparisons of an archive that can be learnt from, and why the others were left out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bettest.decision import checks
from bettest.decision.archives import planned_shares
from bettest.evidence.archive import Archive
from bettest.evidence.experiment import ComparisonTable
from bettest.evidence.likelihood import Likelihood, likelihood_of
from bettest.evidence.pairs import CountPairs, Pairs, observed_lift, rows_of
from bettest.values import words
from bettest.values.distribution import Array, Index, Mask
from bettest.values.errors import BettestError
from bettest.values.findings import Check, Finding, findings_of
from bettest.values.split import SplitLike

# These take half a gigabyte and fix the scale to about 1%. More would buy nothing of use.
MOST_COMPARISONS = 100_000
# With fewer misses in the control, too little is known of the ceiling that cuts the prior off.
_FEWEST_MISSES = 10
_TOLERATED_AT_CEILING = 0.5  # of the comparisons
_HUGE_LIFT = 0.5  # as the typical size of a programme's lifts
_MISMATCHES_BY_CHANCE = 0.02  # the p-value of their number


@dataclass(frozen=True, eq=False)
class Comparisons:
    """Some of an archive's comparisons, by their places in its likelihood, in rising order."""

    likelihood: Likelihood
    rows: Index

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, kept: Mask) -> "Comparisons":
        return Comparisons(self.likelihood, self.rows[kept])

    @property
    def pairs(self) -> Pairs:
        """The likelihood of each comparison."""
        return rows_of(self.likelihood.pairs, self.rows)

    @cached_property
    def experiment(self) -> Index:
        """That of each comparison, numbered from zero without gaps."""
        archive = self.likelihood.archive
        return np.unique(archive.experiment[archive.treatments[self.rows]], return_inverse=True)[1]

    @property
    def experiments(self) -> int:
        """How many there are."""
        return int(self.experiment[-1]) + 1


class Screening:
    """Leaves out the comparisons that are faulty, miss a stated split or say nothing of a lift.

    Attributes:
        sound: The comparisons that remain.
        selected: The same or, past `MOST_COMPARISONS`, a random sample of their experiments.
        problems: What is wrong with the faulty ones.
        faulty: How many rows of the table those are.
        mismatched: The experiments whose arms' sizes do not match their planned shares.
        missed_split: The comparisons that were left out for that.
        notes: The reader's, and one for each reason for which comparisons show no lift.
    """

    def __init__(self, table: ComparisonTable, split: SplitLike, rng: np.random.Generator) -> None:
        archive, likelihood = table.archive, likelihood_of(table.archive)
        self.table, self.notes = table, table.notes
        experiment = archive.experiment[archive.treatments]
        shares, misfits = planned_shares(archive, split, table.names)
        faults = {**misfits, **likelihood.faults}
        self.problems = [problem for problem in table.problems if problem]
        self.problems += [table.worded(faulty, fault) for faulty, fault in faults.items()]
        kept = ~np.isin(experiment, list(faults))
        self.faulty = len(table) - int(kept.sum())
        if not kept.any():
            raise BettestError(
                f"No comparison can be learnt from. The first fault: {self.problems[0]}"
            )

        self.mismatched = _mismatched(archive, shares)
        self.missed_split = kept & self.mismatched[experiment] & (split is not None)
        kept &= ~self.missed_split
        if not kept.any():
            (missed,) = findings_of(self, [_MISSED_SPLIT])
            raise BettestError(f"No comparison is left to learn from. {missed.message}")

        for reason, silent in _without_a_lift(likelihood).items():
            if count := np.count_nonzero(kept & silent):
                self.notes += (f"Left out {self.share(count)} with {reason}: they show no lift.",)
                kept &= ~silent
        if not kept.any():
            raise BettestError(f"No comparison is left to learn from. {self.notes[-1]}")
        self.sound = Comparisons(likelihood, kept.nonzero()[0])
        _refuse_near_ceiling(self.sound.pairs)
        self.selected = _sampled(self.sound, rng)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The reader's, and those of `CHECKS`."""
        return self.table.findings + findings_of(self, CHECKS)

    def share(self, count: int | np.integer) -> str:
        """So many of the table's comparisons, in words."""
        return share_of(int(count), len(self.table))


def share_of(some: int, total: int) -> str:
    """As "3 of 60 comparisons"."""
    return f"{some:,} of {total:,} comparisons"


def _mismatched(archive: Archive, shares: Array | None) -> Mask:
    mismatched = np.zeros(len(archive), dtype=bool)
    if shares is None or archive.kind == "estimate":
        return mismatched
    sizes = np.bincount(archive.experiment)
    for size in np.unique(sizes):
        arms = archive.controls[sizes == size] + np.arange(size)[:, None]
        p_values = checks.split_p_value(archive.arms.count[arms], shares[arms])
        mismatched[sizes == size] = p_values < checks.MISMATCH_BELOW
    return mismatched


def _without_a_lift(likelihood: Likelihood) -> dict[str, Mask]:
    """The comparisons whose data fit every lift, by the reason. The first that applies is given."""
    archive, pairs = likelihood.archive, likelihood.pairs
    empty = archive.arms.count == 0
    silent = {
        "an arm that had no visitors": empty[archive.their_controls] | empty[archive.treatments],
        "a split that changed, and no days within which to compare the arms": (
            ~likelihood.informative
        ),
    }
    if isinstance(pairs, CountPairs):
        silent["no conversions"] = pairs.control_conversions + pairs.treatment_conversions == 0
    return silent


def _refuse_near_ceiling(pairs: Pairs) -> None:
    if not isinstance(pairs, CountPairs):
        return
    hits, visitors = pairs.control_conversions, pairs.control_visitors
    near = visitors - hits < np.minimum(hits / 4, _FEWEST_MISSES)
    if near.mean() > _TOLERATED_AT_CEILING:
        raise BettestError(
            f"In {share_of(int(near.sum()), len(near))}, under {_FEWEST_MISSES} of the control's "
            "visitors did not convert, so too little is known of the room for a lift. Count the "
            "rarer outcome instead, as churn for retention."
        )


def _sampled(sound: Comparisons, rng: np.random.Generator) -> Comparisons:
    if len(sound) <= MOST_COMPARISONS:
        return sound
    chosen = rng.random(sound.experiments) < MOST_COMPARISONS / len(sound)
    chosen[0] = True
    return sound[chosen[sound.experiment]]


def _uneven_beyond_chance(screening: Screening) -> dict[str, str] | None:
    mismatched, archive = screening.mismatched, screening.table.archive
    p_value = special.pdtrc(mismatched.sum() - 1, len(mismatched) * checks.MISMATCH_BELOW)
    if p_value < _MISMATCHES_BY_CHANCE and not screening.missed_split.any():
        return {"share": screening.share(mismatched[archive.experiment[archive.treatments]].sum())}
    return None


def _huge_lifts(screening: Screening) -> dict[str, str] | None:
    if screening.table.archive.kind != "estimate":
        return None
    typical = np.median(np.abs(observed_lift(screening.sound.pairs)))
    return {"size": words.stated(_HUGE_LIFT)} if typical > _HUGE_LIFT else None


def _was_sampled(screening: Screening) -> dict[str, str] | None:
    sample, whole = len(screening.selected), len(screening.sound)
    return {"share": share_of(sample, whole)} if sample < whole else None


_MISSED_SPLIT = Check[Screening](
    "sample_ratio_mismatch",
    "comparisons that miss the stated split were left out of the learning",
    lambda it: {"share": it.share(it.missed_split.sum())} if it.missed_split.any() else None,
    "Left out {share} whose arms do not match the planned split.",
)
CHECKS: tuple[Check[Screening], ...] = (
    Check(
        "bad_rows",
        "faulty comparisons were left out of the learning",
        lambda it: {"share": it.share(it.faulty), "first": it.problems[0]} if it.faulty else None,
        "Left out {share} as faulty; analyzing the archive lists each. The first: {first}",
    ),
    _MISSED_SPLIT,
    Check(
        "sample_ratio_mismatch",
        "more experiments miss an even split than chance explains",
        _uneven_beyond_chance,
        "The arms differ in size by more than chance in {share}, which were learnt from all the "
        "same. If they should be even, leave them out by setting --split (split= in Python) to "
        "50/50; --split any skips this check.",
    ),
    Check(
        "huge_lifts",
        "most of an archive's lift estimates are beyond ±50%",
        _huge_lifts,
        "Most of these lifts are beyond ±{size}. If they are percentages, write 2.5% as 0.025 or "
        "with its sign: as they stand, 2.5 is +250%.",
    ),
    Check(
        "sampled",
        "an archive of over 100,000 comparisons was sampled",
        _was_sampled,
        "Learnt from a random sample of whole experiments, with {share}.",
    ),
)
