"""Archives built straight from simulated units, with no reader in between."""

import numpy as np

from bettest.evidence.archive import Archive, Days
from bettest.evidence.experiment import Experiment
from bettest.evidence.moments import Moments


def moments(*cells):
    """A cell for each array of (units, variables), by NumPy's own covariance."""
    cells = [np.asarray(cell, dtype=float).reshape(len(cell), -1) for cell in cells]
    return Moments(
        np.array([len(cell) for cell in cells], dtype=float),
        np.array([cell.sum(axis=0) for cell in cells]),
        np.array([np.atleast_2d(np.cov(cell.T, bias=True)) * len(cell) for cell in cells]),
    )


def two_arm_archive(kind, tests, metric=None):
    """`tests` yields each experiment's control and treatment."""
    arms = moments(*(arm for test in tests for arm in test))
    covariates = tuple(metric.covariates) if metric else ()
    return Archive(kind, arms, np.arange(len(arms)) // 2, metric, covariates)


def daily_archive(conversions, visitors, running=False):
    """From counts of shape (experiments, arms, days)."""
    experiments, arms, days = np.shape(visitors)
    cells = Moments.of_counts(np.ravel(conversions), np.ravel(visitors))
    arm = np.arange(len(cells)) // days
    by_day = Days(arm, (np.arange(len(cells)) % days).astype(float), cells, False, running)
    totals = cells.pool(arm, experiments * arms)
    return Archive("conversions", totals, np.arange(len(totals)) // arms, days=by_day)


def experiment(archive):
    return Experiment(("control", *map(str, range(1, len(archive.arms)))), archive)
