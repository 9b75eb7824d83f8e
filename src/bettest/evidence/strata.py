"""Days or labels as strata: whether the split or the lift differs, and comparing within them."""

from typing import NamedTuple

import numpy as np
from scipy import special

from bettest.evidence.adjustment import ArmMeans, LinearForm
from bettest.evidence.archive import Archive, Days
from bettest.evidence.moments import TINY, sum_by
from bettest.values.distribution import Array, Index, Mask

_BEYOND_CHANCE = 0.001
# The usual conditions for a chi-square test: expected events, and units behind a cell's mean.
_FEWEST_EXPECTED, _FEWEST_UNITS = 5, 30
# With more units undated, the dates may be those of an outcome, on which nothing may be matched.
_MOST_UNDATED = 0.1
_FITTING_ROUNDS = 3
_FAR_OFF = 4  # standard errors
# The most by which a stratum of few units raises the mean of the G statistic, for each degree.
_MOST_EXCESS = 0.4


class Dispersion(NamedTuple):
    """Cochran's Q of each experiment's daily lifts."""

    statistic: Array
    degrees: Array

    @property
    def beyond_chance(self) -> Mask:
        """Where the daily lifts disagree."""
        return _beyond_chance(self.statistic, self.degrees)


class Strata:
    """The days of every experiment of an archive. A cell is one arm on one day.

    Combinations of labels are numbered as days are, and serve in their place.
    """

    def __init__(self, archive: Archive, days: Days) -> None:
        self._archive, self._days = archive, days
        self._arm, self._count = days.arm, np.maximum(days.moments.count, 0)
        self._dated = ~np.isnan(days.day)
        day_names, day = np.unique(days.day, return_inverse=True)
        keys = archive.experiment[self._arm] * len(day_names) + day
        distinct, self._stratum = np.unique(keys, return_inverse=True)
        self._experiment: Index = distinct // max(len(day_names), 1)  # of each stratum

    @classmethod
    def of(cls, archive: Archive, days: Days) -> "Strata":
        """The strata, without any snapshot of running totals that caught the arms out of step."""
        strata = cls(archive, days)
        if not days.from_running_totals or not (skipped := strata._out_of_step()).any():
            return strata
        stratum = strata._stratum + skipped[strata._stratum]
        keys, cell = np.unique(stratum * len(archive.arms) + days.arm, return_inverse=True)
        day = np.empty(len(skipped))
        day[strata._stratum] = days.day
        stratum, arm = np.divmod(keys, len(archive.arms))
        moments = days.moments.pool(cell, len(keys))
        return cls(archive, days._replace(arm=arm, day=day[stratum], moments=moments))

    def _out_of_step(self) -> Mask:
        """The days whose split is far off, amid ordinary days, and is made good by the next."""
        count, stratum = self._days.moments.count, self._stratum
        share = self._shares(count)[self._arm]
        excess = count - self._by_stratum(count)[stratum] * share
        variance = self._by_stratum(np.abs(count))[stratum] * share * (1 - share) + 1
        off = self._by_stratum(excess**2 > _FAR_OFF**2 * variance) > 0
        # Each arm's excess over two days in a row, filed under the first of them.
        keys = np.r_[stratum, stratum - 1] * len(self._archive.arms) + np.tile(self._arm, 2)
        pair = np.unique(keys, return_inverse=True)[1]
        both, noise = (np.bincount(pair, np.tile(values, 2)) for values in (excess, variance))
        stays_off = self._by_stratum((both**2 > _FAR_OFF**2 * noise)[pair[: len(count)]]) > 0
        skipped = np.zeros(len(off), dtype=bool)
        before, day, after_next = np.s_[:-3], np.s_[1:-2], np.s_[3:]
        amid_ordinary = ~off[before] & ~off[after_next]
        amid_ordinary &= self._experiment[before] == self._experiment[after_next]
        skipped[day] = off[day] & ~stays_off[day] & amid_ordinary
        return skipped

    def _by_stratum(self, cells: Array | Mask) -> Array:
        return sum_by(self._stratum, cells, len(self._experiment))

    def _by_arm(self, cells: Array | Mask) -> Array:
        return sum_by(self._arm, cells, len(self._archive.arms))

    def _by_experiment(self, cells: Array | Mask) -> Array:
        return sum_by(self._experiment[self._stratum], cells, len(self._archive))

    def _days_and_arms(self, used: Mask) -> tuple[Array, Array]:
        """How many of each these cells span, in each experiment."""
        archive = self._archive
        days = sum_by(self._experiment, self._by_stratum(used) > 0, len(archive))
        return days, sum_by(archive.experiment, self._by_arm(used) > 0, len(archive))

    def split_changed(self) -> Mask:
        """Where the arms' shares differ between days beyond chance, by Pearson's test."""
        archive = self._archive
        count = self._count * self._dated
        share = self._shares(count)
        smallest = np.minimum.reduceat(np.where(share > 0, share, 1), archive.controls)
        large = self._by_stratum(count) * smallest[self._experiment] >= _FEWEST_EXPECTED
        count = count * large[self._stratum]
        expected = self._by_stratum(count)[self._stratum] * self._shares(count)[self._arm]
        # Σ O²/E − N needs no cells for the days on which an arm had nobody.
        statistic = self._by_experiment(count**2 / np.where(count > 0, expected, 1) - count)
        days, arms = self._days_and_arms(count > 0)
        return _beyond_chance(statistic, np.maximum(days - 1, 0) * (arms - 1))

    def split_differs_within_days(self) -> Mask:
        """Where the arms' shares differ between these strata by more than the days explain.

        The strata subdivide the archive's days, if it has any. This is the G-test of the one
        division against the other.
        """
        archive = self._archive
        days = archive.days
        if days is None:
            every_arm = np.arange(len(archive.arms))
            days = Days(every_arm, np.zeros(len(every_arm)), archive.arms, dated=False)
        coarse = Strata(archive, days)
        strata, arms = self._days_and_arms(self._count > 0)
        degrees = (strata - coarse._days_and_arms(coarse._count > 0)[0]) * (arms - 1)
        statistic = coarse._deviance() - self._deviance() - self._excess_of_small_strata(arms)
        return _beyond_chance(statistic, degrees)

    def _deviance(self) -> Array:
        """That of the units' arms in each experiment, if each stratum has a split of its own."""
        share = self._count / np.maximum(self._by_stratum(self._count), TINY)[self._stratum]
        return -2 * self._by_experiment(special.xlogy(self._count, share))

    def _excess_of_small_strata(self, arms: Array) -> Array:
        """Williams's term for the mean of the G statistic, doubled as it is short for few units."""
        archive, share = self._archive, self._shares(self._count)
        rarity = sum_by(archive.experiment, 1 / np.where(share > 0, share, np.inf), len(archive))
        units = self._by_stratum(self._count)
        excess = (rarity[self._experiment] - 1) / (3 * np.where(units > 0, units, np.inf))
        excess = np.minimum(excess, _MOST_EXCESS * (arms[self._experiment] - 1))
        return sum_by(self._experiment, excess, len(archive))

    def _shares(self, count: Array) -> Array:
        units = self._by_experiment(count)[self._archive.experiment]
        return self._by_arm(count) / np.maximum(units, 1)

    def standardised(self, parts: Array | None = None, observed: Mask | None = None) -> ArmMeans:
        """Each treatment's means beside the control's, over the days that the two shared.

        A day weighs 1 / (1/n + 1/m) for their sizes, which gives Mantel and Haenszel's ratio. A
        size of zero says that they shared none.

        Args:
            parts: Matrices that give parts of the archive's variables from the cells' own. Each
                part is averaged on its own, and the averages are added.
            observed: For each cell and part, whether that part of its units is known.
        """
        archive, arm, stratum, count = self._archive, self._arm, self._stratum, self._count
        cells = self._days.moments
        whole = archive.arms if parts is None else cells.pool(arm, len(archive.arms))
        if parts is None or observed is None:
            parts, observed = np.eye(cells.total.shape[1])[None], np.ones((len(arm), 1), bool)
        # A single unit has no spread, and a difference of running totals none to trust.
        borrowed = (count < 2) | self._days.from_running_totals
        covariance = np.where(borrowed[:, None, None], whole.covariance[arm], cells.covariance)
        per_unit = 1 / np.where(count > 0, count, np.inf)

        def averaged(weight: Array, source: Index) -> ArmMeans:
            """For each arm, the means of the cells `source` under the weights of its own cells."""
            share = weight[:, None] * observed
            share /= np.maximum(self._by_arm(share), TINY)[arm]
            loadings = np.einsum("cp,pvw->cvw", share, parts)
            noise = loadings @ covariance[source] @ loadings.transpose(0, 2, 1)
            inverse_size = self._by_arm(share[:, -1] ** 2 * per_unit[source])
            return ArmMeans(
                self._by_arm(np.einsum("cvw,cw->cv", loadings, cells.mean[source])),
                self._by_arm(noise * per_unit[source, None, None]),
                1 / np.where(inverse_size > 0, inverse_size, np.inf),
            )

        is_control = arm == archive.controls[archive.experiment[arm]]
        control_cell = np.zeros(len(self._experiment), dtype=np.intp)
        control_cell[stratum[is_control]] = is_control.nonzero()[0]
        beside = self._by_stratum(count * is_control)[stratum]
        weight = count * beside / np.maximum(count + beside, TINY)
        weight *= self._usable()[stratum] & ~is_control
        heaviest = np.zeros(len(self._experiment))
        np.maximum.at(heaviest, stratum, weight)
        weight = np.where(is_control, heaviest[stratum], weight)
        own = averaged(weight, np.arange(len(arm)))
        if len(archive.arms) == 2 * len(archive):
            return own
        return _against_one_control(archive, own, averaged(weight, control_cell[stratum]))

    def _usable(self) -> Mask:
        """For each stratum, whether its experiment's days are groups of units at all."""
        cells = self._days.moments
        undated = self._by_experiment(self._count * ~self._dated)
        usable = undated <= _MOST_UNDATED * self._by_experiment(self._count)
        if self._archive.kind == "conversions":
            impossible = (cells.total[:, 0] < 0) | (cells.total[:, 0] > cells.count)
            usable &= self._by_experiment(impossible) == 0
        return usable[self._experiment]

    def dispersion(self, form: LinearForm, level: Array) -> Dispersion:
        """How badly one lift for each arm, times a baseline for each day, fits the cells."""
        archive, arm, stratum = self._archive, self._arm, self._stratum
        cells = self._days.moments.combine(form.weights[arm])
        value = form.offset[arm] + cells.mean[:, 0]
        used = self._dated & (self._count >= _FEWEST_UNITS)
        squares = cells.comoment[:, 0, 0]
        if self._days.from_running_totals:
            # A day's conversions include those of earlier visitors, so they and its visitors vary
            # as two Poisson counts. Running means are restated too freely to give a day's own.
            squares = self._count * value * (1 + value)
            used &= archive.kind == "conversions"
        used &= squares >= 0

        # A day's own spread is pooled over the arms, as one arm's is too noisy to divide by.
        squares, freedom = squares * used, (self._count - 1) * used
        of_day = self._by_stratum(squares) / np.maximum(self._by_stratum(freedom), 1)
        as_if_alike = self._by_arm(freedom * of_day[stratum])
        of_arm = self._by_arm(squares) / np.where(as_if_alike > 0, as_if_alike, np.inf)
        variance = of_day[stratum] * of_arm[arm]
        used &= variance > 0
        if archive.kind == "conversions":
            used &= self._count * variance >= _FEWEST_EXPECTED
        used &= self._by_stratum(used)[stratum] > 1
        precision = used * self._count / np.where(used, variance, 1)

        baseline = np.zeros(len(self._experiment))
        for _ in range(_FITTING_ROUNDS):
            baseline = _slopes(stratum, len(baseline), level[arm], value, precision)
            level = _slopes(arm, len(level), baseline[stratum], value, precision)
        statistic = self._by_experiment(precision * (value - baseline[stratum] * level[arm]) ** 2)
        days, arms = self._days_and_arms(used)
        degrees = np.where(days > 0, self._by_experiment(used) - days - arms + 1, 0)
        return Dispersion(statistic, degrees)


def _against_one_control(archive: Archive, own: ArmMeans, beside: ArmMeans) -> ArmMeans:
    """Restate each treatment against the control's means over all days.

    `beside` has the control's means over each treatment's days. The treatment keeps its lift over
    those, and takes on the noise that they have beyond that of all days.
    """
    control = archive.controls[archive.experiment]
    is_scaled = (beside.mean != 0) & (own.mean[control] * beside.mean > 0)
    is_scaled[:, 2 if archive.is_ratio else 1 :] = False  # a covariate has no lift, and is shifted
    divisor = np.where(is_scaled, beside.mean, 1)
    scale, ratio = (np.where(is_scaled, x / divisor, 1) for x in (own.mean[control], own.mean))

    def scaled(factor: Array, covariance: Array) -> Array:
        return factor[:, :, None] * covariance * factor[:, None, :]

    covariance = scaled(scale, own.covariance)
    excess = scaled(ratio, scaled(scale, beside.covariance) - own.covariance[control])
    is_sound = (np.einsum("avv->av", covariance + 2 * excess) >= 0).all(axis=1)
    sizes = np.maximum([own.size, beside.size, own.size[control]], TINY)
    size = 1 / (1 / sizes[0] + np.maximum(1 / sizes[1] - 1 / sizes[2], 0))
    shared = own.size > 0
    return ArmMeans(
        (own.mean[control] + scale * (own.mean - beside.mean)) * shared[:, None],
        (covariance + excess * is_sound[:, None, None]) * shared[:, None, None],
        size * shared,
    )


def day_of_split_change(cells: Days, arms: int) -> float:
    """Where the run of days begins, or else ends, whose split differs most from the others'.

    The cells are those of one experiment.
    """
    dated = ~np.isnan(cells.day)
    days, day = np.unique(cells.day[dated], return_inverse=True)
    running = np.zeros((len(days) + 1, arms))
    running[day + 1, cells.arm[dated]] = cells.moments.count[dated]
    running = running.cumsum(axis=0)
    units = running[-1].sum()
    shares = np.maximum(running[-1], 1) / units

    strongest, change = -1.0, 1
    for start in range(len(days)):
        runs = running[start + 1 :] - running[start]
        sizes = runs.sum(axis=1)
        # Pearson's statistic for the run against all other days.
        squares = ((runs - sizes[:, None] * shares) ** 2 / shares).sum(axis=1)
        statistics = squares / np.maximum(sizes * (1 - sizes / units), 1)
        if statistics.max() > strongest:
            strongest, change = statistics.max(), start or int(statistics.argmax()) + 1
    return float(days[min(change, len(days) - 1)])


def _beyond_chance(statistic: Array, degrees: Array) -> Mask:
    p_value = special.chdtrc(np.maximum(degrees, 1), np.maximum(statistic, 0))
    beyond: Mask = (degrees > 0) & (p_value < _BEYOND_CHANCE)
    return beyond


def _slopes(group: Index, groups: int, x: Array, y: Array, weight: Array) -> Array:
    """Each group's weighted least-squares line through the origin."""
    squares = sum_by(group, weight * x * x, groups)
    return sum_by(group, weight * x * y, groups) / np.where(squares > 0, squares, np.inf)
