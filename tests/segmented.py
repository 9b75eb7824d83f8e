"""Experiments with segments, made from totals by (segment, arm) with no reader in between."""

import numpy as np

from bettest.evidence.archive import Archive
from bettest.evidence.experiment import Breakdown, Experiment
from bettest.evidence.moments import Moments


def of_counts(conversions, visitors):
    conversions, visitors = np.broadcast_arrays(conversions, visitors)
    moments = Moments.of_counts(conversions.ravel(), visitors.ravel())
    return _experiment("conversions", moments, visitors.shape)


def of_means(visitors, mean, sd):
    columns = np.broadcast_arrays(visitors, mean, sd)
    moments = Moments.of_means(*(column.ravel() for column in columns))
    return _experiment("continuous", moments, columns[0].shape)


def _experiment(kind, moments, shape):
    segments, arms = shape
    segment, arm = np.divmod(np.arange(segments * arms), arms)
    values = tuple(f"s{place}" for place in range(segments))
    return Experiment(
        ("control", *"BCDE"[: arms - 1]),
        Archive(kind, moments.pool(arm, arms), np.zeros(arms, np.intp)),
        breakdowns=(Breakdown("country", values, Archive(kind, moments, segment)),),
    )
