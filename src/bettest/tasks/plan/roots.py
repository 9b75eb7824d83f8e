"""Many bracketed roots at once, in few calls of a function that is costly to call."""

from collections.abc import Callable

import numpy as np

from bettest.values.distribution import Array, Index, Numbers


def find_roots(
    function: Callable[[Array, Index], Array], ends: Array, values: Array, tolerance: Numbers
) -> Array:
    """Where `function(x, row)` turns positive, by Chandrupatla's method.

    `ends` and the `values` there are (2, rows). A jump or an infinity is found by bisection.
    """
    (a, b), (fa, fb) = ends, values
    roots, row = np.empty(len(a)), np.arange(len(a))
    tolerance = np.broadcast_to(tolerance, a.shape)
    step = np.clip(_secant(fa, fb), 0.02, 0.98)
    while len(row):
        x = a + step * (b - a)
        fx = function(x, row)
        same = (fx > 0) == (fa > 0)
        c, fc = np.where(same, (a, fa), (b, fb))
        b, fb = np.where(same, (b, fb), (a, fa))
        a, fa = x, fx
        roots[row] = a + _secant(fa, fb) * (b - a)
        with np.errstate(all="ignore"):
            least = (tolerance[row] / 2 + 4 * np.spacing(np.abs(a))) / np.abs(b - a)
            place, height = (a - b) / (c - b), (fa - fb) / (fc - fb)
            parabola = fa / (fb - fa) * fc / (fb - fc)
            parabola += (c - a) / (b - a) * fa / (fc - fa) * fb / (fc - fb)
            smooth = (height**2 < place) & ((1 - height) ** 2 < 1 - place)
        step = np.clip(np.where(smooth, parabola, 0.5), least, 1 - least)
        row, a, b, fa, fb, step = (part[least < 0.5] for part in (row, a, b, fa, fb, step))
    return roots


def _secant(first: Array, second: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(first - second), first / (first - second), 0.5)
