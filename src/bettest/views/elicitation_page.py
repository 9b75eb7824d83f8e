"""One HTML file in which someone chooses a prior with two sliders.

Every answer is worked out here, for each position of the sliders. The page only looks them up,
so no formula is written twice.
"""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bettest.decision.bets import Belief, as_belief, is_off_centre
from bettest.tasks.check.elicitation import (
    control_prior,
    lift_around,
    lift_bounds,
    unit_lift,
)
from bettest.tasks.check.prior_check import PriorCheck, check
from bettest.values import words
from bettest.values.distribution import Array, Mask
from bettest.values.errors import BettestError
from bettest.values.files import FilePath, refuse_overwrite, replacing
from bettest.values.priors import CorrelatedPrior, FamilyName, PriorLike, prior_files
from bettest.values.progress import track
from bettest.values.version import VERSION
from bettest.views.report import templates
from bettest.views.run_time import SHARE, Traffic, run_time

# The sliders' stops: from a mature shop's lifts to those of headlines.
_REACHES = (0.005, 0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1.0)
_CENTRES = (-0.1, -0.05, -0.03, -0.02, -0.01, -0.005, 0.0, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1)
_START = 0.0, 0.15  # nearest to the default prior
# The chart's axis is logarithmic and fixed, so that a slider moves the curve and not the scale.
_SIZES = np.geomspace(0.001, 1, 61)
_SIZE_TICKS, _SHARE_TICKS = (0.001, 0.01, 0.1, 1), (0, 0.25, 0.5, 0.75, 1)
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 380, 10, 190  # of the plot, in the SVG's own units


class _Slider(NamedTuple):
    name: str
    stops: list[str]


def write_elicitation_page(
    path: FilePath,
    *,
    control_rate: Sequence[float] | None = None,
    lift: Sequence[float] | None = None,
    mass: float = 0.94,
    family: FamilyName = "student_t",
    nu: float | None = None,
    belief: Belief | None = None,
    compare: PriorLike = None,
    baseline: float | None = None,
    per_day: float | None = None,
) -> None:
    """Write a page on which a colleague chooses a prior, with no Python and no network.

    Sliders set the centre and the size of lifts. The page shows the bets, the share curve and the
    Bet Test of each choice, and downloads it as a prior file.

    Args:
        path: The HTML file to write.
        control_rate: Bounds of the baseline, as in `elicit`, for the prior that is downloaded.
        lift: Bounds of the lift, at which the sliders start.
        mass: The share of lifts that the size slider speaks of.
        family: The family of the lift, as in `elicit`.
        nu: The degrees of freedom of a Student-t lift; 3 unless given.
        belief: What the Bet Test holds each choice to, as in `check`.
        compare: A prior or a prior file to show alongside, such as the team's learnt one.
        baseline: The control's rate, for run times. By default the mean of `control_rate`'s prior.
        per_day: Visitors a day, in both arms together. With it the page shows run times, and for
            long tests those under a stopping policy.

    Examples:
        >>> import pathlib, tempfile
        >>> import bettest as bt
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     page = pathlib.Path(folder) / "elicit.html"
        ...     bt.write_elicitation_page(page, control_rate=(0.01, 0.04), compare="default")
        ...     page.read_text(encoding="utf-8").count('type="range"')
        2
    """
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise BettestError(f"The page is HTML, and a browser needs {path} to end in .html.")
    refuse_overwrite(path, prior_files(compare))
    belief, unit = as_belief(belief), unit_lift(mass, family, nu)
    rate = control_prior(control_rate, mass)
    if baseline is None and control_rate is not None and per_day is not None:
        baseline = float(f"{rate.mean():.3g}")
    traffic = Traffic.checked(baseline, per_day)
    centre, reach = _START
    if lift is not None:
        lower, upper = lift_bounds(lift)
        centre, reach = round((lower + upper) / 2, 12), round((upper - lower) / 2, 12)
    centres, reaches = sorted({*_CENTRES, centre}), sorted({*_REACHES, reach})
    other = None if compare is None else check(compare, belief=belief)

    priors = [CorrelatedPrior(rate, lift_around(unit, *at)) for at in product(centres, reaches)]
    checks = [check(prior, belief=belief) for prior in priors]
    passes = np.reshape([one.passed for one in checks], (len(centres), len(reaches)))
    sliders = (
        _Slider("Centre of lifts", [words.stated(value, signed=True) for value in centres]),
        _Slider("Size of lifts", [f"±{words.stated(value)}" for value in reaches]),
    )
    places = product(range(len(centres)), range(len(reaches)))
    page = (
        templates()
        .get_template("elicitation.html")
        .render(
            centre=sliders[0],
            size=sliders[1],
            start=(centres.index(centre), reaches.index(reach)),
            answers=[
                _answer(one, traffic, _step(passes, at, sliders))
                for one, at in zip(track(checks, "Tabulating"), places, strict=True)
            ],
            other=other and _answer(other, traffic, ""),
            other_name=words.printable(next((file.name for file in prior_files(compare)), "")),
            mass=words.stated(mass),
            belief=str(belief),
            sure_of_sign=words.stated(belief.sure_of_sign),
            traffic=traffic and (f"{traffic.per_day:,.15g}", words.stated(traffic.baseline)),
            share=words.stated(SHARE),
            chart=_axes(belief),
            version=VERSION,
        )
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _answer(checked: PriorCheck, traffic: Traffic | None, step: str) -> dict[str, Any]:
    """All that the page shows of one prior."""
    prior = checked.prior
    assert prior is not None
    points = zip(_across(_SIZES), _up(checked.share(_SIZES)), strict=True)
    time, sooner = run_time(prior, traffic, checked.passed) if traffic else ("", "")
    return {
        "passed": checked.passed,
        "verdict": f"{'Passes' if checked.passed else 'Fails'} the Bet Test",
        "reason": _reason(checked),
        "step": step,
        "key": _key(checked),
        "bets": [bet.statement for bet in checked.bets],
        "curve": " ".join(f"{x:.0f},{y:.1f}" for x, y in points),
        "time": time,
        "sooner": sooner,
        "prior": str(prior),
        "file": prior.to_toml(),
    }


def _reason(checked: PriorCheck) -> str:
    """The Bet Test's reason, for a reader who has sliders and no options."""
    test, belief = checked.bet_test, checked.belief
    sign = "win" if test.prob_positive > test.prob_negative else "lose"
    sure = words.chance(max(test.prob_positive, test.prob_negative), [belief.sure_of_sign])
    share = words.chance(test.probability, [belief.mass or 0.5])
    held = f"{share} of lifts are within ±{words.stated(belief.within)}"
    wanted = f"about {words.stated(belief.mass)}" if belief.mass else "over half"
    wide = "Too far from zero" if is_off_centre(checked.lift, belief) else "Too wide"
    faults = {
        "too wide": f"{wide}: only {held}, and {wanted} should be.",
        "much too narrow": f"Much too narrow: {held}, and {wanted} should be.",
        "too sure of the sign": f"Too sure: it gives the next change a {sure} chance to {sign}, "
        f"and the limit is {words.stated(belief.sure_of_sign)}.",
    }
    return " ".join(faults[fault] for fault in test.faults) or f"It says that {held}."


def _key(checked: PriorCheck) -> str:
    """What the chart's mark says of this curve. The chart shows sizes, and not directions."""
    faults = checked.bet_test.faults
    if "too wide" in faults:
        return "your curve is too far above it" if checked.belief.mass else "your curve is over it"
    if "much too narrow" in faults:
        return "your curve is too far under it"
    fine = "your curve is near enough" if checked.belief.mass else "your curve is under it"
    return fine + ". It fails on the direction of lifts, which the chart leaves out" * bool(faults)


def _step(passes: Mask, at: tuple[int, int], sliders: Sequence[_Slider]) -> str:
    """The shortest way to pass with each slider alone, or else with both.

    `passes` has an axis for each slider, and `at` is where they stand.
    """
    if passes[at]:
        return "If you would take either side of every bet, download this prior and send it back."
    if not passes.any():
        return "No position of the sliders passes: ask whoever sent this page about its belief."
    targets = np.argwhere(passes)
    targets = targets[np.abs(targets - at).sum(axis=1).argsort(kind="stable")]
    alone = [targets[targets[:, 1 - axis] == at[1 - axis]][:1] for axis in (0, 1)]
    ways = [
        " and ".join(
            f"{words.quoted(slider.name)} {'right' if end > start else 'left'} to "
            f"{slider.stops[end]}"
            for slider, start, end in zip(sliders, at, target, strict=True)
            if end != start
        )
        for target in (np.vstack(alone) if any(map(len, alone)) else targets[:1])
    ]
    return f"To pass, move {', or '.join(ways)}."


def _axes(belief: Belief) -> dict[str, object]:
    marked = np.clip(belief.within, _SIZES[0], _SIZES[-1])
    return {
        "box": (_LEFT, _RIGHT, _TOP, _BOTTOM),
        "sizes": [(_across(size), f"±{words.stated(size)}") for size in _SIZE_TICKS],
        "shares": [(_up(share), words.stated(share)) for share in _SHARE_TICKS],
        "belief": (_across(marked), _up(1 - (belief.mass or 0.5))),
        "belief_label": "the belief about size" if belief.mass else "the limit on size",
    }


def _across(sizes: ArrayLike) -> Array:
    """Where sizes of lift lie on the chart."""
    return np.interp(np.log(sizes), np.log(_SIZES[[0, -1]]), [_LEFT, _RIGHT]).round(1)


def _up(shares: ArrayLike) -> Array:
    """Where shares lie on the chart, whose coordinates run downwards."""
    return np.round(_BOTTOM + (_TOP - _BOTTOM) * np.asarray(shares, dtype=np.float64), 1)
