"""One HTML file in which someone chooses a prior with two sliders.

Every answer is worked out here, for each position of the sliders. The page only looks them up,
so no formula is written twice.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bettest.decision.bets import Belief, as_belief
from bettest.tasks.check.elicitation import (
    control_prior,
    lift_around,
    lift_bounds,
    unit_lift,
)
from bettest.tasks.check.prior_check import PriorCheck, check
from bettest.tasks.plan.planning import plan
from bettest.values import words
from bettest.values.distribution import Array
from bettest.values.errors import BettestError, fraction, option, positive
from bettest.values.files import FilePath, refuse_overwrite, replacing
from bettest.values.priors import CorrelatedPrior, FamilyName, Prior, PriorLike, prior_files
from bettest.values.progress import track
from bettest.values.version import VERSION
from bettest.views.report import templates

# The sliders' stops: from a mature shop's lifts to those of headlines.
_REACHES = (0.005, 0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1.0)
_CENTRES = (-0.1, -0.05, -0.03, -0.02, -0.01, -0.005, 0.0, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1)
_START = 0.0, 0.15  # nearest to the default prior
# The chart's axis is logarithmic and fixed, so that a slider moves the curve and not the scale.
_SIZES = np.geomspace(0.001, 1, 61)
_SIZE_TICKS, _SHARE_TICKS = (0.001, 0.01, 0.1, 1), (0, 0.25, 0.5, 0.75, 1)
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 380, 10, 190  # of the plot, in the SVG's own units
# The run time is that of `plan`: the whole weeks that get this share of the clairvoyant impact.
_SHARE, _MOST_WEEKS = 0.8, 52


class _Traffic(NamedTuple):
    baseline: float
    per_day: float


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
        per_day: Visitors a day, in both arms together. With it the page shows run times.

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
    traffic = _traffic(baseline, per_day)
    centre, reach = _START
    if lift is not None:
        lower, upper = lift_bounds(lift)
        centre, reach = round((lower + upper) / 2, 12), round((upper - lower) / 2, 12)
    centres, reaches = sorted({*_CENTRES, centre}), sorted({*_REACHES, reach})
    other = None if compare is None else check(compare, belief=belief)

    priors = [CorrelatedPrior(rate, lift_around(unit, *at)) for at in product(centres, reaches)]
    page = (
        templates()
        .get_template("elicitation.html")
        .render(
            centres=[words.stated(value, signed=True) for value in centres],
            reaches=[f"±{words.stated(value)}" for value in reaches],
            start=(centres.index(centre), reaches.index(reach)),
            answers=[
                _answer(check(prior, belief=belief), traffic)
                for prior in track(priors, "Tabulating")
            ],
            other=other and _answer(other, traffic),
            other_name=words.printable(next((file.name for file in prior_files(compare)), "")),
            mass=words.stated(mass),
            belief=str(belief),
            sure_of_sign=words.stated(belief.sure_of_sign),
            traffic=traffic and (f"{traffic.per_day:,.15g}", words.stated(traffic.baseline)),
            share=words.stated(_SHARE),
            chart=_axes(belief),
            version=VERSION,
        )
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _traffic(baseline: float | None, per_day: float | None) -> _Traffic | None:
    if baseline is None and per_day is None:
        return None
    if baseline is None or per_day is None:
        missing = option("baseline" if baseline is None else "per_day")
        raise BettestError(f"A run time needs the baseline and the traffic: add {missing}.")
    traffic = _Traffic(fraction(baseline, "The baseline"), positive(per_day, "Visitors a day"))
    # Traffic that no plan takes is refused here, and not read below as a prior with no winners.
    for weeks in (1, _MOST_WEEKS):
        plan(**traffic._asdict(), days=7 * weeks)
    return traffic


def _answer(checked: PriorCheck, traffic: _Traffic | None) -> dict[str, Any]:
    """All that the page shows of one prior."""
    prior = checked.prior
    assert prior is not None
    points = zip(_across(_SIZES), _up(checked.share(_SIZES)), strict=True)
    return {
        "passed": checked.passed,
        "verdict": f"{'Passes' if checked.passed else 'Fails'} the Bet Test",
        "reason": _reason(checked),
        "bets": [bet.statement for bet in checked.bets],
        "curve": " ".join(f"{x:.0f},{y:.1f}" for x, y in points),
        "time": traffic and _run_time(prior, traffic),
        "prior": str(prior),
        "file": prior.to_toml(),
    }


def _reason(checked: PriorCheck) -> str:
    """The Bet Test's reason, for a reader who has sliders and no options."""
    test, within = checked.bet_test, words.stated(checked.belief.within)
    sign = "win" if test.prob_positive > test.prob_negative else "lose"
    sure = words.chance(max(test.prob_positive, test.prob_negative))
    held = f"{words.chance(test.probability)} of lifts are within ±{within}"
    faults = {
        "too wide": f"Too wide: only {held}.",
        "much too narrow": f"Much too narrow: {held}.",
        "too sure of the sign": f"Too sure: it gives the next change a {sure} chance to {sign}.",
    }
    return " ".join(faults[fault] for fault in test.faults) or f"It says that {held}."


def _run_time(prior: Prior, traffic: _Traffic) -> str:
    def enough(weeks: int) -> bool:
        planned = plan(prior, **traffic._asdict(), days=7 * weeks)
        return planned.planner.sizing_share(planned.curve[0]) >= _SHARE

    try:
        if not enough(_MOST_WEEKS):
            return "over a year"
    except BettestError:
        return "no test would find a winner"
    # Searching whole weeks takes a fifth of the work of a plan's own search, to the visitor.
    return words.counted(1 + bisect_left(range(1, _MOST_WEEKS), True, key=enough), "week")


def _axes(belief: Belief) -> dict[str, object]:
    marked = np.clip(belief.within, _SIZES[0], _SIZES[-1])
    return {
        "box": (_LEFT, _RIGHT, _TOP, _BOTTOM),
        "sizes": [(_across(size), f"±{words.stated(size)}") for size in _SIZE_TICKS],
        "shares": [(_up(share), words.stated(share)) for share in _SHARE_TICKS],
        "belief": (_across(marked), _up(1 - (belief.mass or 0.5))),
        "belief_label": "the belief: pass near this"
        if belief.mass
        else "the belief: pass below this",
    }


def _across(sizes: ArrayLike) -> Array:
    """Where sizes of lift lie on the chart."""
    return np.interp(np.log(sizes), np.log(_SIZES[[0, -1]]), [_LEFT, _RIGHT]).round(1)


def _up(shares: ArrayLike) -> Array:
    """Where shares lie on the chart, whose coordinates run downwards."""
    return np.round(_BOTTOM + (_TOP - _BOTTOM) * np.asarray(shares, dtype=np.float64), 1)
