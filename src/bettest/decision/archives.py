"""Every experiment of an archive, decided as `analyze` decides one."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from bettest.decision.case import Case, Selection, solve
from bettest.decision.criterion import Criterion
from bettest.decision.findings import FINDINGS, Row
from bettest.decision.review import decide
from bettest.decision.verdicts import SHIP, WITHHELD
from bettest.evidence.archive import Archive
from bettest.evidence.likelihood import Fault, Likelihood
from bettest.evidence.moments import sum_by
from bettest.evidence.pairs import MeanPairs
from bettest.inference import exact
from bettest.values.distribution import Array, Index, Mask
from bettest.values.errors import BettestError
from bettest.values.priors import lift_prior
from bettest.values.progress import track
from bettest.values.split import SplitLike, split_weights

FIGURES = (
    "prob_beats_control",
    "lift_mean",
    "lift_median",
    "lift_lower",
    "lift_upper",
    "expected_loss",
)
NO_VERDICT = -1
_MOST_THREADS = 4
# Larger groups of pairs spend less of their time in the interpreter and in getting fresh memory.
_LARGEST_GROUP = 8192
# A joint posterior costs about as much as this many pairs for each of its treatments.
_JOINT_COST = 8


@dataclass(frozen=True, eq=False)
class ArchiveDecisions:
    """Arrays with an entry for each comparison, in the order of `archive.treatments`.

    Attributes:
        figures: The figures of each lift by name; NaN in an experiment with a fault.
        verdict: A place in `VERDICTS`, or `NO_VERDICT` in an experiment with a fault. Each
            treatment that meets the rule has `SHIP`, unless its experiment is withheld.
        candidate: Whether it is the treatment that its experiment's verdict is about.
        flags: Which have each finding, by its row in the table.
        faults: Why an experiment has no verdict, by experiment.
    """

    figures: dict[str, Array]
    verdict: Index
    candidate: Mask
    flags: dict[Row[Case], Mask]
    faults: dict[int, Fault]

    @property
    def shipped(self) -> Mask:
        """The one treatment, if any, that each experiment ships."""
        shipped: Mask = self.candidate & (self.verdict == SHIP)
        return shipped


def decide_archive(
    criterion: Criterion,
    likelihood: Likelihood,
    split: SplitLike,
    names: Sequence[str] | None = None,
    progressbar: bool = False,
) -> ArchiveDecisions:
    """Decide every experiment. `names`, of the archive's arms, serve a split that is by name."""
    archive, size = likelihood.archive, len(likelihood.archive.treatments)
    if isinstance(likelihood.pairs, MeanPairs):
        lift_prior(criterion.prior)
    shares, misfits = planned_shares(archive, split, names)
    decided = ArchiveDecisions(
        {name: np.full(size, np.nan) for name in FIGURES},
        np.full(size, NO_VERDICT),
        np.zeros(size, dtype=bool),
        {row: np.zeros(size, dtype=bool) for row in FINDINGS},
        {**misfits, **likelihood.faults},
    )
    groups = list(groups_of(likelihood, list(decided.faults)))
    # NumPy lets go of the interpreter for most of a group, and each group fills its own rows.
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        done = pool.map(lambda group: _decide(criterion, group, shares, decided), groups)
        for _ in zip(track(groups, "Analyzing", progressbar), done, strict=True):
            pass
    raised = {row: where for row, where in decided.flags.items() if where.any()}
    return replace(decided, flags=raised)


def planned_shares(
    archive: Archive, split: SplitLike, names: Sequence[str] | None = None
) -> tuple[Array | None, dict[int, Fault]]:
    """Each arm's planned share of its experiment, and the experiments that the split does not fit.

    Two weights fit any experiment, as those of the control and of each treatment.
    """
    experiment, sizes = archive.experiment, np.bincount(archive.experiment)
    stated = (1.0, 1.0) if split is None else split_weights(split)
    if stated is None:
        return None, {}
    if isinstance(stated, Mapping) and set(stated) == {"control", "treatment"}:
        stated = stated["control"], stated["treatment"]
    if isinstance(stated, Mapping):
        weights = np.array([stated.get(name, np.nan) for name in names or [""] * len(experiment)])
    else:
        place = np.arange(len(experiment)) - archive.controls[experiment]
        weights = np.array(stated)[np.minimum(place, len(stated) - 1)]
        if len(stated) != 2:
            weights[sizes[experiment] != len(stated)] = np.nan
    totals = sum_by(experiment, weights, len(archive))
    fault = Fault(0, f"The split {split!r} does not have a weight for each arm of this experiment.")
    misfits = np.isnan(totals).nonzero()[0].tolist()
    if misfits and len(misfits) == len(archive):
        raise BettestError(f"The split {split!r} does not have a weight for each arm of any test.")
    return weights / totals[experiment], dict.fromkeys(misfits, fault)


def groups_of(likelihood: Likelihood, faulty: Sequence[int] = ()) -> Iterator[Selection]:
    """The sound experiments, in groups of the size that is quickest and keeps memory flat."""
    sizes = np.bincount(likelihood.archive.experiment)
    sizes[list(faulty)] = 0
    for size in np.unique(sizes[sizes > 0]).tolist():
        alike = (sizes == size).nonzero()[0]
        step = max(exact.BATCH // (_JOINT_COST * (size - 1)), 1)
        if size == 2:
            step = min(max(len(alike) // (2 * _MOST_THREADS), exact.BATCH), _LARGEST_GROUP)
        for start in range(0, len(alike), step):
            yield Selection.of(likelihood, alike[start : start + step], size)


def _decide(
    criterion: Criterion, group: Selection, shares: Array | None, decided: ArchiveDecisions
) -> None:
    try:
        lifts = solve(criterion, group.pairs)
    except (BettestError, ArithmeticError) as error:
        # Halving finds the few experiments that have no posterior under this prior.
        if len(group.experiments) == 1:
            decided.faults[int(group.experiments[0])] = Fault(0, str(error))
        else:
            for half in np.array_split(group.experiments, 2):
                part = Selection.of(group.likelihood, half, group.arms.shape[1])
                _decide(criterion, part, shares, decided)
        return
    planned = None if shares is None else shares[group.arms]
    reviewed = decide(Case(criterion, group.pairs, group, [lifts], planned))
    rows, withheld = group.comparisons, reviewed.verdict == WITHHELD
    for name, figure in criterion.figures(lifts).items():
        decided.figures[name][rows.ravel()] = figure
    decided.verdict[rows] = np.where(withheld[:, None], WITHHELD, reviewed.result.by_treatment)
    decided.candidate[rows[:, 0] + reviewed.result.candidate] = True
    for found in reviewed.found:
        decided.flags[found.row][rows] = found.where
