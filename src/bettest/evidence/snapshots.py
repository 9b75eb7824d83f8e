"""One metric of a test at several moments, each adjusted as an analysis on that day would be."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bettest.evidence.experiment import Day, Experiment
from bettest.evidence.likelihood import Likelihood, likelihood_of
from bettest.evidence.pairs import CountPairs, Pairs
from bettest.values.distribution import Array, Mask

# Each day is analyzed on all the days before it, so a longer test is thinned to this many.
_MOST_DAYS = 400


class Snapshots(NamedTuple):
    """Likelihoods with a row a moment. The last is today."""

    days: Sequence[Day | None]
    visitors: Array  # a column an arm
    pairs: Pairs  # a column a treatment
    informative: Mask  # where those say anything
    refused: Mask  # the moments whose data an analysis would not take

    @classmethod
    def today(cls, data: Experiment) -> Self:
        """All of the data."""
        return cls._of([data.day_named(data.days[-1]) if data.days else None], [data.likelihood])

    @classmethod
    def last_week(cls, data: Experiment) -> Self:
        """The users who joined in the last seven days of data that have dates."""
        joined = data.archive.between(data.days[-1] - 6, np.inf)
        return cls._of(cls.today(data).days, [likelihood_of(joined)])

    @classmethod
    def daily(cls, data: Experiment, *, with_undated: bool = True) -> Self:
        """The users who had joined by each day. Those with no date may count in the last."""
        places = np.unique(np.linspace(0, len(data.days) - 1, _MOST_DAYS).round().astype(int))
        days = np.array(data.days)[places]
        dated = map(likelihood_of, data.archive.by_day(days[:-1] if with_undated else days))
        named = [*map(data.day_named, days.tolist())]
        return cls._of(named, [*dated, *[data.likelihood] * with_undated])

    @classmethod
    def _of(cls, days: Sequence[Day | None], likelihoods: Sequence[Likelihood]) -> Self:
        """Each of the likelihoods' experiments is a day."""
        shape = len(days), -1
        columns = np.concatenate([one.pairs for one in likelihoods], axis=1)
        pairs = type(likelihoods[0].pairs)(*(column.reshape(shape) for column in columns))
        informative = np.concatenate([one.informative for one in likelihoods]).reshape(shape)
        if isinstance(pairs, CountPairs):
            # Restated running totals can leave a day with fewer than no conversions, or too many.
            x0, n0, x1, n1 = pairs
            informative &= (x0 >= 0) & (x0 <= n0) & (x1 >= 0) & (x1 <= n1)
        visitors = np.concatenate([one.archive.arms.count for one in likelihoods]).reshape(shape)
        refused = [day in one.faults for one in likelihoods for day in range(len(one.archive))]
        return cls(days, visitors, pairs, informative, np.array(refused))
