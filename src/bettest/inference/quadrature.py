"""Adaptive quadrature for many densities at once, one to a row.

Each row's axis is stretched by x = centre + width * sinh(v), which is linear near the centre
and logarithmic far from it, so a narrow spike and a heavy tail both take few panels. A panel
holds the density at 16 nodes, which fix a polynomial. The panels whose highest coefficients
are not negligible are split, until no row has any.

The first panels come from a `Guess` at the density. A poor one costs time, never accuracy.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from bettest.values.distribution import Array, Floats, Index, Mask
from bettest.values.priors import LiftFamily, Normal, StudentT

# From x (panels, nodes) and each panel's row to values (1 + factors, panels, nodes).
Integrand = Callable[[Array, Index], Array]

ORDER = 16
# exp(FAR) can still be squared, and a tail as slow as exp(-0.05 x) has ended by then.
FAR = 340.0
REACH = 6.5  # of a guess, in standard deviations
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
# Past these degrees of freedom, a Student-t's tails begin too far out to shape the axis.
_NEARLY_NORMAL = 16
# The slowest tail of |lift| times its density, with nu = 0.5, has under 1e-10 left beyond this.
_LARGEST_LIFT = 1e30

# Lobatto nodes reach the ends of a panel, so they see mass that hugs one. The ends are nudged
# inwards, since a density may be infinite just there.
NODES = np.r_[-1, legendre.legroots(legendre.legder(np.eye(ORDER)[-1])).real, 1] * (1 - 1e-8)
TO_LEGENDRE = np.linalg.inv(legendre.legvander(NODES, ORDER - 1)).T
WEIGHTS = 2 * TO_LEGENDRE[:, 0]
_TO_MASS_AND_ERROR = np.c_[WEIGHTS, TO_LEGENDRE[:, -2:]]


class Panels(NamedTuple):
    """Resolved panels, in order of row and position. `left` and `half` are in v."""

    row: Index
    left: Array
    half: Array
    x: Array  # (panels, nodes)
    logs: Array  # the log density there, as the function gave it
    density: Array  # by a panel's own coordinate, so that a row sums to one
    mass: Array  # (1 + factors, panels): for a factor, its part of the expected value
    log_total: Array  # (rows,), as are the rest
    centre: Array
    width: Array

    def sum_by_row(self, values: Array) -> Array:
        """Sum over the last axis, which has an entry a panel."""
        starts = self.row.searchsorted(np.arange(len(self.centre)))
        sums: Array = np.add.reduceat(values, starts, axis=-1)
        return sums

    def locate(self, x: Array, row: Index) -> tuple[Index, Array]:
        """The panel that holds each x, and its place there, clipped to -1 to 1."""
        v = np.arcsinh((x - self.centre[row]) / self.width[row])
        panel = last_at_or_below(self.row, self.left, row, v.clip(-1e3, 1e3))
        return panel, ((v - self.left[panel]) / self.half[panel] - 1).clip(-1, 1)


def last_at_or_below(rows: Index, entries: Array, row: Index, x: Array) -> Index:
    """In sorted rows that lie end to end, the last entry of `row` up to x, or else its first."""
    # Complex numbers sort by their real part first, so one search serves every row.
    found = (rows + 1j * entries).searchsorted(row + 1j * x, "right") - 1
    return np.maximum(found, rows.searchsorted(row))


def to_integrals(nodes: Array, cells: int) -> Array:
    """The matrix from values at `nodes` to their polynomial's integrals, from -1 to even edges."""
    polynomials = np.linalg.inv(legendre.legvander(nodes, len(nodes) - 1))
    edges = np.linspace(-1, 1, cells + 1)
    return np.asarray(legendre.legval(edges, legendre.legint(polynomials, lbnd=-1)), float)


def tabulate(
    function: Integrand,
    edges: Array,
    centre: Floats,
    width: Floats,
    factors: int = 0,
    floor: float = -1e300,
    inner_first: bool = False,
) -> Panels:
    """Resolve a density in each row, between that row's first and last edge.

    Args:
        function: It gives the log density, and then the factors.
        edges: (rows, any), in any order. A good guess at them saves rounds of splitting.
        centre: Of each row's stretched axis.
        width: The distance from the centre at which the axis starts to stretch.
        factors: How many positive factors there are, whose expected values are resolved too.
        floor: A row whose log integral is below this is resolved no finer than that.
        inner_first: Lets a batch skip a row's two outermost panels if the density is negligible
            at their start. It must then have no mode in them.
    """
    rows = np.arange(len(edges))
    centres, widths = np.full(len(rows), centre), np.full(len(rows), width)
    work = _Tabulation(function, centres, widths, factors, floor, np.empty(len(rows)))
    with np.errstate(all="ignore"):
        v = np.arcsinh((edges - centres[:, None]) / widths[:, None])
        v.sort()
        if not inner_first or len(rows) < _LEAST_BATCH:
            return _joined(work.resolve(v, rows))
        inner = work.resolve(v[:, 1:-1], rows, skips_tails=True)
        finished = np.concatenate([panels.row[done] for panels, done in inner])
        rest = np.setdiff1d(rows, finished)
        return _joined(inner + work.resolve(v[rest], rest) if len(rest) else inner)


class _Tabulation(NamedTuple):
    function: Integrand
    centre: Array
    width: Array
    factors: int
    floor: float
    log_total: Array  # filled in as rows are resolved

    def resolve(
        self, edges: Array, live: Index, skips_tails: bool = False
    ) -> list[tuple[Panels, Mask]]:
        """Split the panels between the `edges` of the `live` rows, until none is rough.

        Returns the panels of each round, and which of them were finished in it. If it
        `skips_tails`, the rows that have mass beyond their edges are dropped.
        """
        lengths = edges[:, 1:] - edges[:, :-1]
        used = lengths > 0
        row, left, half = live[used.nonzero()[0]], edges[:, :-1][used], lengths[used] / 2
        x, stretch, values = self.evaluate(row, left, half)
        rounds: list[tuple[Panels, Mask]] = []
        for _ in range(_MAX_ROUNDS):
            starts, owner = row.searchsorted(live), live.searchsorted(row)
            density, mass, self.log_total[live], rough = self.weigh(values, stretch, starts, owner)
            by_row = self.log_total, self.centre, self.width
            panels = Panels(row, left, half, x, values[0], density, mass, *by_row)
            unfinished = np.logical_or.reduceat(rough, starts)
            done = ~unfinished[owner]
            if skips_tails and not rounds:
                dropped = _reaches_an_end(panels, values[1:], starts)
                done &= ~dropped[owner]
                unfinished &= ~dropped
            rounds.append((panels, done))
            if np.isnan(self.log_total[live]).any():
                break
            if not unfinished.any():
                return rounds

            live = live[unfinished]
            source = np.arange(len(row)).repeat(unfinished[owner] * np.where(rough, 3, 1))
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
        v = left[:, None] + half[:, None] * (NODES + 1)
        x = self.centre[row, None] + width * np.sinh(v)
        values = np.empty((1 + self.factors, *x.shape))
        for start in range(0, len(row), _PANELS_IN_CACHE):
            part = slice(start, start + _PANELS_IN_CACHE)
            values[:, part] = self.function(x[part], row[part])
        return x, np.cosh(v) * (width * half[:, None]), values

    def weigh(
        self, values: Array, stretch: Array, starts: Index, owner: Index
    ) -> tuple[Array, Array, Array, Mask]:
        """The normalised density and masses, each row's log integral, and the rough panels."""
        peak = np.maximum(np.maximum.reduceat(values[0].ravel(), starts * ORDER), self.floor)
        density = np.exp(values[0] - peak[owner, None]) * stretch
        weighed = values * density
        weighed[0] = density
        summary = weighed @ _TO_MASS_AND_ERROR
        mass, error = summary[..., 0], np.abs(summary[..., 1]) + np.abs(summary[..., 2])
        total = np.add.reduceat(mass, starts, axis=1) + 1e-300
        # Huge log values carry rounding noise that no splitting can remove.
        allowed = (_TOLERANCE + 1e-15 * np.abs(peak)) * (total + np.exp(self.floor - peak))
        rough = (error > allowed[:, owner]).any(axis=0)
        scale = 1 / total[0, owner]
        return density * scale[:, None], mass * scale, np.log(total[0]) + peak, rough


def _reaches_an_end(panels: Panels, factors: Array, starts: Index) -> Mask:
    """The rows whose density, or its product with a factor, counts at their first or last node."""
    means = np.add.reduceat(panels.mass[1:], starts, axis=1) + 1e-300
    panel, node = [starts, np.r_[starts[1:], len(panels.row)] - 1], [[0], [-1]]
    weight = 1 + (factors[:, panel, node] / means[:, None]).max(axis=0)
    reaches: Mask = (panels.density[panel, node] * weight > _NEGLIGIBLE_END).any(axis=0)
    return reaches


def _joined(rounds: list[tuple[Panels, Mask]]) -> Panels:
    """The panels that each round finished, back in the order of their rows."""
    if len(rounds) == 1:
        return rounds[0][0]
    each = [panels for panels, _ in rounds]
    kept = np.concatenate([done for _, done in rounds]).nonzero()[0]
    kept = kept[np.concatenate([panels.row for panels in each])[kept].argsort(kind="stable")]

    def gathered(field: str, axis: int = 0) -> Array:
        return np.concatenate([getattr(panels, field) for panels in each], axis).take(kept, axis)

    fields = {name: gathered(name) for name in ("left", "half", "x", "logs", "density")}
    return each[0]._replace(row=gathered("row").astype(np.intp), mass=gathered("mass", 1), **fields)


def spread(low: Floats, high: Floats, centre: Floats, width: Floats, panels: int) -> Array:
    """Edges (panels + 1, rows) from `low` to `high`, evenly spaced on the stretched axis."""
    first, last = np.arcsinh((low - centre) / width), np.arcsinh((high - centre) / width)
    steps = np.arange(panels + 1)[:, None] / panels
    edges: Array = centre + width * np.sinh(first + (last - first) * steps)
    return edges


def with_edges(edges: Array, *others: Floats, lowest: Floats, highest: Floats) -> Array:
    """What `spread` made and further edges, within the two ends, laid out for `tabulate`."""
    everything = np.empty((len(edges) + len(others) + 2, edges.shape[1]))
    everything[: len(edges)] = edges
    for index, edge in enumerate((*others, lowest, highest), len(edges)):
        everything[index] = edge
    within: Array = np.minimum(np.maximum(everything, lowest), highest)
    return within.T


class Guess(NamedTuple):
    """A rough Gaussian, and how much further than it the tails run on each side."""

    centre: Floats
    sd: Floats
    left_tail: Floats = 0.0
    right_tail: Floats = 0.0

    @property
    def low(self) -> Floats:
        return self.centre - REACH * self.sd - self.left_tail

    @property
    def high(self) -> Floats:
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


def rate_ratio(a: Floats, b: Floats, c: Floats, d: Floats) -> Guess:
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
    return min(float(prior_guess(lift).sd) * math.sqrt(nu), 1.0)


def lift_axis(likelihood: Guess, lift: LiftFamily | None) -> tuple[Array, float, Floats]:
    """The edges, centre and width with which to tabulate a posterior of log(1 + lift)."""
    width: Floats
    if isinstance(lift, StudentT):
        # Heavy tails let the data decide the range, and the prior may keep a mode of its own.
        guess, width, panels, others = likelihood, spike_width(lift), 6, [math.log1p(lift.mu)]
    else:
        guess = likelihood.times(prior_guess(lift)) if isinstance(lift, Normal) else likelihood
        width, panels, others = np.minimum(8 * guess.sd, 2.0), 5, []
    edges = spread(guess.low, guess.high, 0.0, width, panels)
    return with_edges(edges, 0.0, *others, lowest=-FAR, highest=FAR), 0.0, width


def unbounded_axis(likelihood: Guess, lift: LiftFamily) -> tuple[Array, float, Floats]:
    """As `lift_axis`, for a posterior of the lift itself, which has no floor."""
    width: Floats
    if isinstance(lift, StudentT):
        guess, panels, others = likelihood, 6, [lift.mu]
        width = lift.sigma * math.sqrt(min(lift.nu, _NEARLY_NORMAL))
    else:
        guess, panels, others = likelihood.times(Guess(lift.mu, lift.sigma)), 5, []
        width = 8 * guess.sd
    edges = spread(guess.low, guess.high, 0.0, width, panels)
    return with_edges(edges, 0.0, *others, lowest=-_LARGEST_LIFT, highest=_LARGEST_LIFT), 0.0, width
