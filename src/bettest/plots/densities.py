"""The arms' rates: each on its own, and the two together."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.patches import Rectangle

from bettest.evidence.experiment import Experiment
from bettest.inference.draws import Draws
from bettest.plots import style
from bettest.plots.intervals import draw_rows
from bettest.plots.style import Window, draw_density, finish_density, present, window, wrong_result
from bettest.tasks.analyze.analysis import Analysis
from bettest.tasks.analyze.own_draws import OwnPosterior
from bettest.tasks.check.prior_check import PriorCheck
from bettest.values import words
from bettest.values.distribution import Array, Distribution
from bettest.values.errors import BettestError
from bettest.values.priors import Beta, CorrelatedPrior, as_family

_MOST_CURVES = 4
_MOST_DOTS = 1500
_MASSES = {0.5: "#2B86BD", 0.8: "#7FB8D9", 0.95: "#CCE3F0"}


def _observed(result: PriorCheck | Analysis) -> dict[str, float]:
    if not isinstance(result, PriorCheck | Analysis):
        raise wrong_result(result, "check or analyze")
    if isinstance(result, Analysis) and isinstance(result.data, Experiment):
        data, windows = result.data, result.data.likelihood.open_windows
        if windows is not None and windows.use.any():
            # The totals so far are not of the whole window.
            return dict(zip(data, data.likelihood.by_age()[-1].mean.tolist(), strict=True))
        return {name: arm.mean for name, arm in data.items()}
    return {}


def _noun(result: PriorCheck | Analysis) -> str:
    kind: str | None = result.kind
    if isinstance(result, Analysis) and isinstance(result.posterior, OwnPosterior):
        kind = result.posterior.arm_kind
    if isinstance(result, Analysis) and result.definition and result.definition.quantile:
        return "quantile"
    return "mean" if kind == "continuous" else "rate"


def _arms(result: PriorCheck | Analysis) -> Mapping[str, Distribution]:
    """Each arm's rate or mean: exact where the model is bettest's, and otherwise draws."""
    if isinstance(result, Analysis):
        levels = result.posterior.levels if result.data is None else result.exact_posterior.levels
        return dict(zip(result.decision.names, levels, strict=True))
    return present(result.exact.rates or None, "name the two arms, as control= and treatment=")


def _label_axis(axis: Axis, result: PriorCheck | Analysis) -> None:
    if _noun(result) == "rate":
        style.percent_axis(axis)
    else:
        style.amount_axis(axis)


@style.literal_text
def rates(result: PriorCheck | Analysis, *, ax: Axes | None = None) -> Axes:
    """Draw each arm's rate or mean, under the prior or the posterior, beside what was observed.

    Args:
        result: What `check` or `analyze` returned.
        ax: The axes to draw on; new ones if left out.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> bt.plots.rates(bt.analyze({"a": (100, 1000), "b": (120, 1000)})).get_xlabel()
        'Conversion rate'
    """
    observed, noun, exact = _observed(result), _noun(result), _arms(result)
    own = result.rates if result.method == "pymc" else exact
    title = f"What the prior says about each {noun}"
    if isinstance(result, Analysis):
        title = f"Each arm's true {noun}"
    label = "Conversion rate" if noun == "rate" else "Mean for a visitor"
    if isinstance(result, Analysis) and result.definition and result.definition.per:
        label = style.short(result.metric)
    ax = style.canvas(ax, title, label)
    _label_axis(ax.xaxis, result)
    if len(exact) > _MOST_CURVES:
        rows = {
            name: np.array([rate.mean(), *rate.interval()]).tolist() for name, rate in exact.items()
        }
        draw_rows(ax, rows, observed, "95% interval")
        return ax

    ends = [*window(exact.values()), *observed.values()]
    spare = (max(ends) - min(ends)) / 40 if observed else 0
    within = min(ends) - spare, max(ends) + spare
    labels = style.distinct(exact)
    for (name, rate), look in zip(exact.items(), style.looks(), strict=False):
        if isinstance(rate, Draws) and np.ptp(rate.values) == 0:
            ax.axvline(float(rate.mean()), linewidth=2, label=f"{name} (known)", **look)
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
    """Draw the control's rate against the treatment's: regions by their mass, or a model's draws.

    Args:
        result: What `check` or `analyze` returned. Of several treatments, the candidate is drawn.
        ax: The axes to draw on; new ones if left out.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> bt.plots.joint(bt.check()).get_title("left")
        'Both rates together, under the prior'
    """
    observed, noun, arms = _observed(result), _noun(result), _arms(result)
    if isinstance(result, Analysis):
        names, when = [result.decision.names[0], result.candidate], "after the data"
    elif result.baseline is None:
        names, when = [*arms], "under the prior"
    else:
        raise BettestError("With a known baseline only one rate is uncertain: plot the rates.")
    control, treatment = (arms[name] for name in names)
    across, up = window([control]), window([treatment])
    labels = [f"{noun.capitalize()} of {style.distinct(arms)[name]}" for name in names]
    ax = style.canvas(ax, f"Both {noun}s together, {when}", *labels)
    if isinstance(control, Draws) and isinstance(treatment, Draws):
        shown = slice(None, None, math.ceil(len(control.values) / _MOST_DOTS))
        dots = control.values[shown], treatment.values[shown]
        ax.scatter(*dots, s=9, color=style.BLUE, alpha=0.3, linewidths=0, label="draws")
        if across[0] == across[1]:
            across = up[0] - abs(up[0]) / 20, up[1] + abs(up[1]) / 20
    else:
        _draw_regions(ax, *_exact_density(result, across, up))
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


def _exact_density(result: PriorCheck | Analysis, across: Window, up: Window) -> tuple[Array, ...]:
    """A grid of the control's rate and the treatment's, and their joint density on it."""
    if isinstance(result, Analysis):
        arm, solved = result.decision.candidate + 1, result.exact_posterior
        model, lift = solved.joint, solved.lifts[arm - 1]
    else:
        arm, model, lift = 1, result.joint, result.exact.lift
    control = np.linspace(*across, 241)[:, None]
    treatment = np.linspace(*up, 241)[None, :]
    if isinstance(result.prior, CorrelatedPrior):
        # Along lines of equal lift, so that the grid follows a ridge however thin it is.
        first, last = lift.quantile([0.001, 0.999])
        lifts = np.r_[lift.quantile(np.linspace(0.001, 0.999, 200)), np.linspace(first, last, 100)]
        treatment = control + np.abs(control) * np.unique(lifts)
    control, treatment = np.broadcast_arrays(control, treatment)
    if _noun(result) == "rate":
        treatment = np.minimum(treatment, 1 - 1e-9)
    return control, treatment, model.pdf(arm, control, treatment)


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
    distributions: Mapping[str, Beta],
    *,
    between: Sequence[float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw priors for the control's rate, such as an elicited one beside another.

    Args:
        distributions: Betas by name, bettest's or PreliZ's.
        between: A stated range to shade. The legend gives each prior's mass in it.
        ax: The axes to draw on; new ones if left out.

    Returns:
        The axes.

    Examples:
        >>> import bettest as bt
        >>> bt.plots.betas({"ours": bt.Beta(15, 600)}, between=(0.01, 0.04)).get_xlabel()
        'Conversion rate'
    """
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
