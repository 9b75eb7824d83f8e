"""Gauss-Legendre rules, and the ranges over which to apply them. Nodes are on the first axis."""

from functools import cache

import numpy as np
from numpy.polynomial import legendre

from bettest.values.distribution import Array, Mask, Numbers

# In nats below the peak. A range should end at about the first depth, and must end past the second.
_NEGLIGIBLE, _SHALLOWEST_END = 12.0, 8.0
# What weighs this many nats less than the heaviest is not worth a better range.
_HOPELESS = 25.0


@cache
def gauss_legendre(count: int) -> tuple[Array, Array]:
    """Nodes and weights for the range from 0 to 1."""
    nodes, weights = legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def log_sum(weights: Array, logs: Array) -> tuple[Array, Array]:
    """The log of the weighted sum of exp(logs), and exp(logs) over that sum."""
    peak = logs.max(axis=0)
    density = np.exp(logs - peak)
    total = (weights @ density.reshape(len(weights), -1)).reshape(peak.shape)
    density /= total
    return np.log(total) + peak, density


def cut_short(density: Array, low: Numbers, high: Numbers, bounds: Numbers, depth: Numbers) -> Mask:
    """Where a density is within `depth` of its peak at an end of its range that is not a bound."""
    least = density.max(axis=0) * np.exp(-depth)
    return np.asarray(
        (density[0] >= least) & (low > bounds[0]) | (density[-1] >= least) & (high < bounds[1])
    )


def misfit(density: Array, low: Array, high: Array, bounds: Numbers, log_weight: Array) -> Mask:
    """Where a range cuts a density short, or leaves it to too few nodes.

    The less a density weighs beside the heaviest, the less is asked of its range.
    """
    lightness = log_weight.max() - log_weight
    short = cut_short(density, low, high, bounds, np.maximum(_SHALLOWEST_END - lightness, 0.0))
    used = (density > density.max(axis=0) * np.exp(-_NEGLIGIBLE)).sum(axis=0)
    needed = len(density) / np.where(lightness < _SHALLOWEST_END, 2, 5)
    return np.asarray((short | (used < needed)) & (lightness < _HOPELESS))


def refocused(nodes: Array, logs: Array, bounds: Numbers) -> tuple[Array, Array]:
    """A range from the node before the first that counts to the node after the last.

    Where an outermost node counts, the range grows: fourfold if the peak may lie beyond it.
    """
    # A peak between two nodes may be higher than either: a parabola's by up to an eighth of the
    # fall to the lower neighbour. Twice that is allowed for, so that no second mode is lost.
    middle, sides = logs[1:-1], np.array([logs[:-2], logs[2:]])
    highest = logs.copy()
    highest[1:-1] += np.where(middle >= sides.max(axis=0), (middle - sides.min(axis=0)) / 4, 0)
    counts = highest >= logs.max(axis=0) - _NEGLIGIBLE
    outside = np.maximum(logs[0], logs[-1]) >= logs.max(axis=0)
    growth = (nodes[-1] - nodes[0]) * np.where(outside, 4.0, 0.5)
    padded = np.concatenate([[nodes[0] - growth], nodes, [nodes[-1] + growth]])
    ends = np.array([counts.argmax(axis=0), len(nodes) + 1 - counts[::-1].argmax(axis=0)])
    low, high = np.take_along_axis(padded, ends, axis=0)
    return np.maximum(low, bounds[0]), np.minimum(high, bounds[1])
