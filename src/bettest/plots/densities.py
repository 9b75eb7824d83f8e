"""The arms' rates: each on its own, and the two together."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.patches import Rectangle

from bettest.evidence.experiment import Experiment
from bettest.inference.draws import Draws
from bettest.plots import style
from bettest.plots.curves import draw_density, finish_density, window, wrong_result
from bettest.plots.intervals import draw_rows
from bettest.tasks.analyze.result import Analysis
from bettest.tasks.check.prior_check import PriorCheck
from bettest.values import words
from bettest.values.distribution import Array
from bettest.values.errors import BettestError
from bettest.values.families import Beta, as_family
from bettest.values.priors import CorrelatedPrior

_MOST_CURVES = 4
_MASSES = {0.5: "#2B86BD", 0.8: "#7FB8D9", 0.95: "#CCE3F0"}


def _observed(result: PriorCheck | Analysis) -> dict[str, float]:
    if not isinstance(result, PriorCheck | Analysis):
        raise wrong_result(result, "check or analyze")
    if isinstance(result, Analysis) and isinstance(result.data, Experiment):
        return {name: arm.mean for name, arm in result.data.items()}
    return {}


def _noun(result: PriorCheck | Analysis) -> str:
    return "mean" if isinstance(result, Analysis) and result.kind == "continuous" else "rate"


def _label_axis(axis: Axis, result: PriorCheck | Analysis) -> None:
    if _noun(result) == "rate":
        style.percent_axis(axis)
    else:
        axis.set_major_formatter(lambda value, _: f"{value:,.8g}")


@style.literal_text
def rates(result: PriorCheck | Analysis, *, ax: Axes | None = None) -> Axes:
    """Each arm's rate or mean, under the prior or the posterior, with the observed ones marked."""
    observed, noun = _observed(result), _noun(result)
    if isinstance(result, Analysis):
        title = f"Each arm's true {noun}"
        exact = dict(zip(observed, result.exact_posterior.levels, strict=True))
        own = result.rates if result.method == "pymc" else exact
    else:
        title, exact, own = "What the prior says about each rate", result.exact.rates, result.rates
    ax = style.canvas(ax, title, "Conversion rate" if noun == "rate" else "Mean for a visitor")
    _label_axis(ax.xaxis, result)
    if len(exact) > _MOST_CURVES:
        rows = {name: (rate.mean(), *rate.interval()) for name, rate in exact.items()}
        draw_rows(ax, rows, observed, "95% interval")
        return ax

    ends = [*window(exact.values()), *observed.values()]
    spare = (max(ends) - min(ends)) / 40 if observed else 0
    within = min(ends) - spare, max(ends) + spare
    labels = style.distinct(exact)
    for (name, rate), look in zip(exact.items(), style.looks(), strict=False):
        if isinstance(rate, Draws):
            ax.axvline(rate.mean(), linewidth=2, label=f"{name} (known)", **look)
        else:
            draw_density(ax, rate, within, own[name], label=labels[name], **look)
        if name in observed:
            ax.axvline(observed[name], color=look["color"], linewidth=1.6, linestyle=":")
    if observed:
        ax.plot([], [], color=style.INK, linestyle=":", linewidth=1.6, label="observed")
    finish_density(ax, within)
    style.legend(ax)
    return ax


@style.literal_text
def joint(result: PriorCheck | Analysis, *, ax: Axes | None = None) -> Axes:
    """The joint density of the control's rate and the treatment's, by the mass that it encloses."""
    observed, noun = _observed(result), _noun(result)
    if isinstance(result, Analysis):
        arm, solved = result.decision.candidate + 1, result.exact_posterior
        model, lift, levels = solved.joint, solved.lifts[arm - 1], solved.levels
        names, when = [next(iter(observed)), result.candidate], "after the data"
    elif result.baseline is None:
        arm, model, lift, levels = (
            1,
            result.joint,
            result.exact.lift,
            [*result.exact.rates.values()],
        )
        names, when = ["control", "treatment"], "under the prior"
    else:
        raise BettestError("With a known baseline only one rate is uncertain: plot the rates.")
    across, up = window([levels[0]]), window([levels[arm]])
    control = np.linspace(*across, 241)[:, None]
    treatment = np.linspace(*up, 241)[None, :]
    if isinstance(result.prior, CorrelatedPrior):
        # Along lines of equal lift, so that the grid follows a ridge however thin it is.
        first, last = lift.quantile([0.001, 0.999])
        lifts = np.r_[lift.quantile(np.linspace(0.001, 0.999, 200)), np.linspace(first, last, 100)]
        treatment = control * (1 + np.unique(lifts))
    control, treatment = np.broadcast_arrays(control, treatment)
    if noun == "rate":
        treatment = np.minimum(treatment, 1 - 1e-9)
    density = model.pdf(arm, control, treatment)

    labels = [f"{noun.capitalize()} of {style.short(name)}" for name in names]
    ax = style.canvas(ax, f"Both {noun}s together, {when}", *labels)
    _draw_regions(ax, control, treatment, density)
    ax.axline((0, 0), slope=1, color=style.INK, linewidth=1, label="no lift")
    if observed:
        point = observed[names[0]], observed[names[1]]
        ax.plot(*point, "X", color=style.RED, markersize=9, label="observed", clip_on=False)
        across, up = (
            _including(span, value) for span, value in zip((across, up), point, strict=True)
        )
    ax.set(xlim=across, ylim=up)
    _label_axis(ax.xaxis, result)
    _label_axis(ax.yaxis, result)
    style.legend(ax, 5)
    return ax


def _including(span: tuple[float, float], value: float) -> tuple[float, float]:
    spare = (span[1] - span[0]) / 20
    return min(span[0], value - spare), max(span[1], value + spare)


def _draw_regions(ax: Axes, control: Array, treatment: Array, density: Array) -> None:
    if density.min() > 0.999 * density.max():
        even = Rectangle((0, 0), 1, 1, color=_MASSES[0.8], label="every pair equally likely")
        ax.add_patch(even)
        return
    mass = (density * np.gradient(treatment, axis=1)).ravel()
    order = density.ravel().argsort()[::-1]
    enclosed = mass[order].cumsum() / mass.sum()
    for share, colour in reversed(_MASSES.items()):
        level = density.ravel()[order[enclosed.searchsorted(share)]]
        ax.contourf(control, treatment, density, [level, 2 * density.max()], colors=[colour])
    for share, colour in _MASSES.items():
        ax.add_patch(Rectangle((0, 0), 0, 0, color=colour, label=words.stated(share)))


@style.literal_text
def betas(
    distributions: Mapping[str, Any],
    *,
    between: Sequence[float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Beta distributions by name, such as an elicited one beside another, and a stated range."""
    named = {name: as_family(beta, name, (Beta,)) for name, beta in distributions.items()}
    ax = style.canvas(ax, "Priors for the control's rate", "Conversion rate")
    ends = [*window(named.values()), *(between or ())]
    within = min(ends), max(ends)
    for (name, beta), look in zip(named.items(), style.looks(), strict=False):
        alpha, misses = (words.amount(float(f"{value:.3g}")) for value in vars(beta).values())
        label = f"{style.short(name)}: Beta({alpha}, {misses})"
        if between:
            label += f", {words.chance(np.diff(beta.cdf(between))[0])} in range"
        draw_density(ax, beta, within, label=label, **look)
    if between:
        ax.axvspan(*between, color=style.GREY, alpha=0.12, linewidth=0, label="stated range")
    finish_density(ax, within)
    style.percent_axis(ax.xaxis)
    style.legend(ax, 1)
    return ax
