"""Adaptive quadrature for many densities at once, one to a row.

Each row's axis is stretched by x = centre + width * sinh(v), which is linear near the centre
and logarithmic far from it, so a narrow spike and a heavy tail both take few panels. A panel
holds the density at 16 nodes, which fix a polynomial. The panels whose highest coefficients
are not negligible are split, until no row has any.

Where a posterior probably lies. A poor guess costs the quadrature time, never accuracy.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from bettest.values.distribution import Array, Index, Numbers
from bettest.values.priors import LiftFamily, Normal, StudentT

# From x (panels, nodes) and each panel's row to values (densities + factors, panels, nodes).
Integrand = Callable[[Array, Index], Array]

ORDER = 16
# exp(FAR) can still be squared, and a tail as slow as exp(-0.05 x) has ended by then.
FAR = 340.0
# A panel is rough if its two highest coefficients exceed this share of its row's integral.
_TOLERANCE = 1e-6
# A density this low at the start of an outermost panel leaves that panel under the tolerance.
_NEGLIGIBLE_END = 3e-8
# In fewer rows, skipping the outermost panels saves less than a second pass costs.
_LEAST_BATCH = 32
# Each round cuts a panel in three, so this is far past the resolution of floating point.
_MAX_ROUNDS = 120
# So many panels at a time keep the integrand's temporary arrays in the processor's cache.
_PANELS_IN_CACHE = 2048
_AXIS_OF_PANELS = {"row": 0, "left": 0, "half": 0, "x": 0, "density": 1, "mass": 1, "logs": 1}

# Lobatto nodes reach the ends of a panel, so they see mass that hugs one. The ends are nudged
# inwards, since a density may be infinite just there.
NODES = np.r_[-1, legendre.legroots(legendre.legder(np.eye(ORDER)[-1])).real, 1] * (1 - 1e-8)
TO_LEGENDRE = np.linalg.inv(legendre.legvander(NODES, ORDER - 1)).T
TO_POWERS = TO_LEGENDRE @ [
    np.pad(legendre.leg2poly(np.eye(ORDER)[degree]), (0, ORDER - 1 - degree))
    for degree in range(ORDER)
]
WEIGHTS = 2 * TO_LEGENDRE[:, 0]
_TO_MASS_AND_ERROR = np.c_[WEIGHTS, TO_LEGENDRE[:, -2:]]
_FROM_LEFT = NODES + 1


def to_integrals(points: Array) -> Array:
    """The matrix from a panel's values to its integrals from -1 up to each of `points`."""
    return np.asarray(legendre.legval(points, legendre.legint(TO_LEGENDRE.T, lbnd=-1)), float)


class Panels(NamedTuple):
    """Resolved panels, in order of row and position. `left` and `half` are in v."""

    row: Index
    left: Array
    half: Array
    x: Array  # (panels, nodes)
    density: Array  # (densities, panels, nodes), by a panel's own coordinate; a row sums to one
    mass: Array  # (densities + factors, panels): for a factor, its part of the expected value
    log_total: Array  # (densities, rows)
    centre: Array
    width: Array
    logs: Array  # (densities, panels, nodes), as the function gave them

    def sum_by_row(self, values: Array) -> Array:
        """Sum over the last axis, which has an entry a panel."""
        starts = self.row.searchsorted(np.arange(len(self.centre)))
        sums: Array = np.add.reduceat(values, starts, axis=-1)
        return sums

    def select(self, density: int, factor: int) -> "Panels":
        """One density and one factor, by their places among the function's values."""
        return self._replace(density=self.density[[density]], mass=self.mass[[density, factor]])

    def locate(self, x: Array, row: Numbers) -> tuple[Index, Array]:
        """The panel that holds each x, and its place there, clipped to -1 to 1."""
        v = np.arcsinh((x - self.centre[row]) / self.width[row])
        # Complex numbers sort by their real part first, so one search serves every row.
        panel = (self.row + 1j * self.left).searchsorted(row + 1j * v.clip(-1e3, 1e3), "right")
        panel = np.maximum(panel - 1, self.row.searchsorted(row))
        return panel, ((v - self.left[panel]) / self.half[panel] - 1).clip(-1, 1)


def tabulate(
    function: Integrand,
    edges: Array,
    centre: Numbers,
    width: Numbers,
    factors: int = 0,
    floor: float = -1e300,
    inner_first: bool = False,
) -> Panels:
    """Resolve the densities of `function` between each row's first and last edge.

    Its last `factors` values are not log densities but positive factors, whose expected values
    under the first density are resolved too. `edges` is (rows, any), in any order; a good guess
    at them saves rounds of splitting. A row whose log integral is below `floor` is of no
    interest, and is resolved no finer than that. `inner_first` lets a batch skip each row's
    two outermost panels where the density is negligible at their start. It takes one density,
    which must have no mode in those panels in that case.
    """
    centre, width = (np.full(len(edges), value) for value in (centre, width))
    with np.errstate(all="ignore"):
        v = np.arcsinh((edges - centre[:, None]) / width[:, None])
        v.sort(axis=1)
        work = _Tabulation(function, centre, width, factors, floor)
        live, rounds = np.arange(len(edges)), list[tuple[Panels, Index]]()
        if inner_first and len(edges) >= _LEAST_BATCH:
            # Most rows of a batch need neither their outermost panels nor any splitting.
            panels, live = work.attempt(v[:, 1:-1])
            if not len(live):
                return panels
            rounds.append((panels, np.isin(panels.row, live, invert=True).nonzero()[0]))
        return work.resolve(v, live, [one for one in rounds if len(one[1])])


def _between(edges: Array, rows: Index) -> tuple[Index, Array, Array]:
    """The row, left end and half width of each panel."""
    lengths = edges[:, 1:] - edges[:, :-1]
    used = lengths > 0
    return rows[used.nonzero()[0]], edges[:, :-1][used], lengths[used] / 2


class _Tabulation(NamedTuple):
    function: Integrand
    centre: Array
    width: Array
    factors: int
    floor: float

    def attempt(self, edges: Array) -> tuple[Panels, Index]:
        """One pass over every row, and the rows that are rough or have mass beyond their ends."""
        rows = np.arange(len(edges))
        row, left, half = _between(edges, rows)
        x, stretch, values = self.evaluate(row, left, half)
        starts = row.searchsorted(rows)
        density, mass, log_total, rough = self.weigh(values, stretch, starts, row)
        failed = np.logical_or.reduceat(rough, starts) | np.isnan(log_total[0])
        means = np.add.reduceat(mass[1:], starts, axis=1)
        for panel, node in ((starts, 0), (np.r_[starts[1:], len(row)] - 1, -1)):
            weight = 1 + (values[1:, panel, node] / (means + 1e-300)).max(axis=0)
            failed |= density[0, panel, node] * weight > _NEGLIGIBLE_END
        fields = density, mass, log_total, self.centre, self.width, values[:1]
        return Panels(row, left, half, x, *fields), failed.nonzero()[0]

    def resolve(self, edges: Array, live: Index, rounds: list[tuple[Panels, Index]]) -> Panels:
        """Split the panels of the `live` rows until none is rough."""
        row, left, half = _between(edges[live], live)
        x, stretch, values = self.evaluate(row, left, half)
        count = len(values) - self.factors
        log_total = rounds[0][0].log_total if rounds else np.empty((count, len(edges)))
        for _ in range(_MAX_ROUNDS):
            starts, owner = row.searchsorted(live), live.searchsorted(row)
            density, mass, log_total[:, live], rough = self.weigh(values, stretch, starts, owner)
            fields = density, mass, log_total, self.centre, self.width, values[:count]
            panels = Panels(row, left, half, x, *fields)
            if not rough.any():
                if np.isnan(log_total).any():
                    break
                return _merge(rounds, panels) if rounds else panels
            unfinished = np.logical_or.reduceat(rough, starts)
            done = ~unfinished[owner]
            if done.any():
                rounds.append((panels, done.nonzero()[0]))
            live = live[unfinished]
            source = np.arange(len(row)).repeat(np.where(rough, 3, ~done))
            new = rough[source]
            row, left, half = row[source], left[source], half[source]
            x, stretch, values = x[source], stretch[source], values.take(source, axis=1)
            half[new] /= 3
            left[new] += 2 * half[new] * (np.arange(new.sum()) % 3)
            x[new], stretch[new], values[:, new] = self.evaluate(row[new], left[new], half[new])
        raise ArithmeticError("The quadrature did not converge. Please report the input.")

    def evaluate(self, row: Index, left: Array, half: Array) -> tuple[Array, Array, Array]:
        """x, dx by the panel's coordinate, and the function, at the nodes of these panels."""
        width = self.width[row, None]
        v = left[:, None] + half[:, None] * _FROM_LEFT
        x = self.centre[row, None] + width * np.sinh(v)
        pieces = [
            self.function(x[at : at + _PANELS_IN_CACHE], row[at : at + _PANELS_IN_CACHE])
            for at in range(0, len(row), _PANELS_IN_CACHE)
        ]
        values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)
        return x, np.cosh(v) * (width * half[:, None]), values

    def weigh(self, values: Array, stretch: Array, starts: Index, owner: Index) -> Numbers:
        """Normalised densities and masses, each row's log integral, and which panels are rough."""
        count = len(values) - self.factors
        logs = values[:count]
        peak = np.maximum.reduceat(logs.reshape(count, -1), starts * ORDER, axis=1)
        peak = np.maximum(peak, self.floor)
        weighed = np.empty_like(values)
        density = np.subtract(logs, peak[:, owner, None], out=weighed[:count])
        np.exp(density, out=density)
        density *= stretch
        np.multiply(values[count:], density[0], out=weighed[count:])
        summary = weighed @ _TO_MASS_AND_ERROR
        mass = summary[..., 0]
        total = np.add.reduceat(mass, starts, axis=1) + 1e-300
        # Huge log values carry rounding noise that no splitting can remove.
        tolerance = _TOLERANCE + 1e-15 * np.abs(peak).max(axis=0)
        allowed = tolerance * (total + np.exp(self.floor - peak[0]))
        rough = (np.abs(summary[..., 1]) + np.abs(summary[..., 2]) > allowed[:, owner]).any(axis=0)
        log_total = np.log(total[:count]) + peak
        total[count:] = total[0]
        scale = (1 / total)[:, owner]
        density *= scale[:count, :, None]
        return density, mass * scale, log_total, rough


def _merge(rounds: list[tuple[Panels, Index]], last: Panels) -> Panels:
    """Put the panels that each round finished back in the order of their rows."""
    (first, kept), *later = rounds = [*rounds, (last, np.arange(len(last.row)))]
    order = np.concatenate([panels.row[done] for panels, done in rounds]).argsort(kind="stable")
    places = np.split(order.argsort(), np.cumsum([len(done) for _, done in rounds[:-1]]))
    # The first round finishes nearly all, so it is copied once and the others are written over it.
    source = kept[np.minimum(order, len(kept) - 1)]
    merged = {}
    for name, axis in _AXIS_OF_PANELS.items():
        merged[name] = getattr(first, name).take(source, axis)
        for (panels, done), place in zip(later, places[1:], strict=True):
            merged[name][(slice(None),) * axis + (place,)] = getattr(panels, name).take(done, axis)
    return last._replace(**merged)


def spread(low: Numbers, high: Numbers, centre: Numbers, width: Numbers, panels: int) -> Array:
    """Edges (panels + 1, rows) from `low` to `high`, evenly spaced on the stretched axis."""
    first, last = np.arcsinh((low - centre) / width), np.arcsinh((high - centre) / width)
    steps = np.arange(panels + 1)[:, None] / panels
    edges: Array = centre + width * np.sinh(first + (last - first) * steps)
    return edges


def with_edges(edges: Array, *others: Numbers, lowest: Numbers, highest: Numbers) -> Array:
    """What `spread` made and further edges, within the two ends, laid out for `tabulate`."""
    everything = np.empty((len(edges) + len(others) + 2, edges.shape[1]))
    everything[: len(edges)] = edges
    for index, edge in enumerate((*others, lowest, highest), len(edges)):
        everything[index] = edge
    within: Array = np.minimum(np.maximum(everything, lowest), highest)
    return within.T


REACH = 6.5  # standard deviations
# Past these degrees of freedom, a Student-t's tails begin too far out to shape the axis.
_NEARLY_NORMAL = 16
# The slowest tail of |lift| times its density, with nu = 0.5, has under 1e-10 left beyond this.
_LARGEST_LIFT = 1e30


class Guess(NamedTuple):
    """A rough Gaussian, and how much further than it the tails run on each side."""

    centre: Numbers
    sd: Numbers
    left_tail: Numbers = 0.0
    right_tail: Numbers = 0.0

    @property
    def low(self) -> Numbers:
        return self.centre - REACH * self.sd - self.left_tail

    @property
    def high(self) -> Numbers:
        return self.centre + REACH * self.sd + self.right_tail

    def times(self, other: "Guess") -> "Guess":
        """The product of the two densities."""
        own = other.sd**2 / (self.sd**2 + other.sd**2)
        rest = 1 - own
        return Guess(
            own * self.centre + rest * other.centre,
            self.sd * own**0.5,
            own**2 * self.left_tail + rest**2 * other.left_tail,
            own**2 * self.right_tail + rest**2 * other.right_tail,
        )


def rate_ratio(a: Numbers, b: Numbers, c: Numbers, d: Numbers) -> Guess:
    """The log ratio of a Beta(c, d) rate to a Beta(a, b) one."""
    variance = b / (a * (a + b)) + d / (c * (c + d))
    centre = np.log(c * (a + b) / (a * (c + d)))
    # The log of a Beta rate has an exponential tail, of length about 1 / its first parameter.
    left = 10 * (d / (c * (c + d)) + 1 / (a + b))
    right = 10 * (b / (a * (a + b)) + 1 / (c + d))
    return Guess(centre, variance**0.5, left, right)


def prior_guess(lift: LiftFamily) -> Guess:
    """The core of a lift prior, as log(1 + lift)."""
    sd = min(lift.sigma / (1 + lift.mu), 2.0)
    # The logarithm stretches the left tail and shortens the right, by terms in sd².
    return Guess(math.log1p(lift.mu), sd, 25 * sd**2, -min(8 * sd**2, 2 * sd))


def spike_width(lift: LiftFamily) -> float:
    """The distance over which a prior turns from its core to its tails."""
    nu = min(lift.nu, _NEARLY_NORMAL) if isinstance(lift, StudentT) else 2
    return min(prior_guess(lift).sd * math.sqrt(nu), 1.0)


def lift_axis(likelihood: Guess, lift: LiftFamily | None) -> tuple[Array, float, Numbers]:
    """The edges, centre and width with which to tabulate a posterior of log(1 + lift)."""
    if isinstance(lift, StudentT):
        # Heavy tails let the data decide the range, and the prior may keep a mode of its own.
        guess, width, panels, others = likelihood, spike_width(lift), 6, [math.log1p(lift.mu)]
    else:
        guess = likelihood.times(prior_guess(lift)) if isinstance(lift, Normal) else likelihood
        width, panels, others = np.minimum(8 * guess.sd, 2.0), 5, []
    edges = spread(guess.low, guess.high, 0.0, width, panels)
    return with_edges(edges, 0.0, *others, lowest=-FAR, highest=FAR), 0.0, width


def unbounded_axis(likelihood: Guess, lift: LiftFamily) -> tuple[Array, float, Numbers]:
    """As `lift_axis`, for a posterior of the lift itself, which has no floor."""
    if isinstance(lift, StudentT):
        guess, panels, others = likelihood, 6, [lift.mu]
        width = lift.sigma * math.sqrt(min(lift.nu, _NEARLY_NORMAL))
    else:
        guess, panels, others = likelihood.times(Guess(lift.mu, lift.sigma)), 5, []
        width = 8 * guess.sd
    edges = spread(guess.low, guess.high, 0.0, width, panels)
    return with_edges(edges, 0.0, *others, lowest=-_LARGEST_LIFT, highest=_LARGEST_LIFT), 0.0, width
