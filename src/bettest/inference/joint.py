"""The exact joint posterior of any number of arms, the control's mean outermost."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from bettest.inference.guesses import REACH, Guess, lift_axis, prior_guess
from bettest.inference.outcomes import Outcome
from bettest.inference.quadrature import (
    FAR,
    NODES,
    TO_POWERS,
    WEIGHTS,
    Panels,
    spread,
    tabulate,
    to_integrals,
    with_edges,
)
from bettest.inference.tabulated import IDENTITY, LOG_RATIO, Link, Tabulated
from bettest.values.distribution import Array, Index, Numbers
from bettest.values.errors import BettestError
from bettest.values.families import Normal

_TO_RUNNING_MASS = to_integrals(NODES)
# Of a normalised density: what lies below needs no resolving.
_LOG_NEGLIGIBLE = -40.0


class Joint:
    """Arms are indexed with the control at 0. `y0` is the control's place on the outcome's axis."""

    def __init__(self, outcome: Outcome, lower_is_better: bool) -> None:
        self._outcome, self._lower_is_better = outcome, lower_is_better
        self._count = count = len(outcome.guess.centre)
        self._control = tabulate(self._of_control, *self._control_axis(), factors=2 * count + 1)
        expected = self._control.mass[count:].sum(axis=1)
        self.means: Array = expected[:count]
        self.prob_best: Array = np.clip(expected[count:-1] - 1, 0, 1)
        self.best_lift = float(expected[-1] - 1)

    @property
    def _log_evidence(self) -> float:
        return float(self._control.log_total[0, 0])

    def _own(self, arm: int) -> Guess:
        return Guess._make(field[arm] for field in self._outcome.guess)

    def _control_axis(self) -> tuple[Array, Numbers, Numbers]:
        outcome, own = self._outcome, self._own(0)
        # The treatments can pull the control no further than to where they would put it.
        shift = prior_guess(outcome.lift).centre if outcome.lift else 0.0
        pulled = np.minimum(outcome.shifted(outcome.guess.centre, -shift), 30)
        margin = 2 * own.sd
        lowest = max(min(pulled.min(), own.centre) + (own.low - own.centre) * 1.5 - margin, -FAR)
        highest = min(max(pulled.max(), own.centre) + (own.high - own.centre) * 1.5 + margin, FAR)
        width = min(4 * own.sd, 2.0)
        edges = spread(
            own.centre - REACH * own.sd, own.centre + REACH * own.sd, own.centre, width, 6
        )
        return (
            with_edges(edges, pulled[1:].mean(), lowest=lowest, highest=highest),
            own.centre,
            width,
        )

    def _given(self, control: Array) -> Iterator[Panels]:
        """The treatments' posteriors, a density each, with a row for each place of the control."""
        outcome, arms = self._outcome, np.arange(1, self._count)[:, None, None]
        step = max(16, 1024 // self._count)
        for y0 in np.split(control, range(step, len(control), step)):

            def log_density(y: Array, row: Index, y0: Array = y0) -> Array:
                values: Array = outcome.log_likelihood(arms, y)
                values += outcome.log_treatment_prior(y0[row, None], y)
                return values

            spike = outcome.spike(y0)
            guess = Guess._make(field[1:, None] for field in outcome.guess)
            if isinstance(outcome.lift, Normal):
                guess = guess.times(spike._replace(sd=spike.sd / 2**0.5))
            low, high = guess.low.min(axis=0), guess.high.max(axis=0)
            wanted = np.median((high - low) / guess.sd.min(axis=0)) / 3
            edges = spread(low, high, y0, spike.sd, int(np.clip(wanted, 6, 4 + 2 * self._count)))
            edges = with_edges(edges, y0, spike.centre, lowest=-FAR - 50, highest=FAR + 50)
            yield tabulate(log_density, edges, y0, spike.sd)

    def _of_control(self, y0: Array, row: Index) -> Array:
        """The control's log density, that without each treatment, then the figures given it."""
        parts = zip(*map(self._figures_given, self._given(y0.ravel())), strict=True)
        log_factors, figures = (np.hstack(part).reshape(-1, *y0.shape) for part in parts)
        density = self._log_control_alone(y0) + log_factors.sum(axis=0)
        return np.concatenate([density[None], density - log_factors, figures])

    def _log_control_alone(self, y0: Array) -> Numbers:
        return self._outcome.log_control_prior(y0) + self._outcome.log_likelihood(0, y0)

    def _figures_given(self, panels: Panels) -> tuple[Array, Array]:
        """Each treatment's log evidence; then means, 1 + chances to be best, and the best ratio."""
        control, values = map(self._outcome.link.value, (panels.centre, panels.x))
        values = np.minimum(values, 1e150) * WEIGHTS
        means = panels.sum_by_row(np.einsum("apn,pn->ap", panels.density, values))

        beaten = panels.density @ _TO_RUNNING_MASS
        beaten += (panels.mass.cumsum(axis=1) - panels.mass - panels.row)[..., None]
        better = panels.left >= 0
        if self._lower_is_better:
            beaten, better = 1 - beaten, ~better
        np.maximum(beaten, 1e-30, out=beaten)
        all_beaten = beaten.prod(axis=0) * better[:, None]
        wins = np.divide(panels.density, beaten, out=beaten)
        treatment_best = panels.sum_by_row(np.einsum("apn,pn->ap", wins, all_beaten * WEIGHTS))
        control_best = panels.sum_by_row(panels.mass * ~better).prod(axis=0)
        best = panels.sum_by_row((wins.sum(axis=0) * all_beaten * values).sum(axis=1))
        # The chances are raised by one, so that each is resolved absolutely, however small.
        chances = 1 + np.vstack([control_best, treatment_best])
        return panels.log_total, np.vstack([control, means, chances, control_best + best / control])

    def _log_cavity(self, arm: int, y0: Array) -> Numbers:
        """The control's posterior without the factor of `arm`, on the scale of the full one."""
        if self._count == 2:
            return self._log_control_alone(y0) - self._log_evidence
        panel, place = self._control.locate(y0, np.intp(0))
        value = np.zeros_like(y0)
        for coefficient in self._cavity_powers[arm - 1]:
            value *= place
            value += coefficient.take(panel)
        # Over a long panel in the far tail the polynomial may swing up, where the density cannot.
        highest = self._control.logs[arm].max(axis=1) - self._log_evidence
        return np.minimum(value, highest.take(panel) + 0.2)

    @cached_property
    def _cavity_powers(self) -> Array:
        logs = self._control.logs[1 : self._count] - self._log_evidence
        return np.ascontiguousarray((logs @ TO_POWERS).transpose(0, 2, 1)[:, ::-1])

    @cached_property
    def _support(self) -> tuple[float, float]:
        """The range of the control that holds all that counts of its density and of the lift."""
        control = self._control
        weight = np.array([control.logs[0], control.logs[0] - self._outcome.log_mean(control.x)])
        weight -= weight.max(axis=(1, 2), keepdims=True)
        x, kept = control.x.ravel(), (weight.max(axis=0).ravel() > -30).nonzero()[0]
        return x[max(kept[0] - 1, 0)], x[min(kept[-1] + 1, len(x) - 1)]

    def _cavity_guess(self, arm: int) -> Guess:
        control = self._control
        weights = control.density[arm] * WEIGHTS
        centre = (weights * control.x).sum()
        return Guess(centre, np.sqrt((weights * (control.x - centre) ** 2).sum()))

    def _over_control(
        self,
        log_density: Callable[[Array, Index], Array],
        guess: Guess,
        ceiling: Numbers = FAR,
        spike: Guess | None = None,
    ) -> Array:
        """The log integral over the control's support, up to `ceiling`, for each row of `guess`."""
        lowest, highest = self._support
        highest = np.clip(ceiling, lowest + 1e-9, highest)
        centre = np.clip(guess.centre, lowest, highest)
        middle, width = centre, 4 * guess.sd
        if spike is not None:
            middle, width = np.clip(spike.centre, lowest, highest), np.minimum(spike.sd, width)
        edges = spread(centre - 7 * guess.sd, centre + 7 * guess.sd, middle, width, 4)
        edges = with_edges(edges, middle, lowest=lowest, highest=highest)
        panels = tabulate(log_density, edges, middle, width, floor=_LOG_NEGLIGIBLE)
        return np.where(ceiling > lowest, panels.log_total[0], -np.inf)

    def lift(self, arm: int) -> Tabulated:
        """The marginal lift of a treatment, under a correlated prior."""
        outcome, own, cavity = self._outcome, self._own(arm), self._cavity_guess(arm)
        prior = outcome.lift
        assert prior is not None

        def log_density(t: Array, row: Index) -> Array:
            size = np.expm1(t)
            shifts, log_prior = t.reshape(-1, 1), (prior.logpdf(size) + t).reshape(-1, 1)

            def integrand(y0: Array, row: Index) -> Array:
                value = self._log_cavity(arm, y0) - outcome.log_kept(y0) + log_prior[row]
                value += outcome.log_likelihood(arm, outcome.shifted(y0, shifts[row]))
                return np.asarray(value[None])

            implied = np.minimum(outcome.shifted(own.centre, -t.ravel()), 30)
            sd = own.sd * outcome.relative_slope(own.centre) / outcome.relative_slope(implied)
            guess = cavity.times(Guess(implied, np.nan_to_num(sd, nan=own.sd)))
            ceiling = outcome.shifted(FAR, -t.ravel()) if outcome.bounded else FAR
            density = self._over_control(integrand, guess, ceiling).reshape(t.shape)
            return np.array([density, np.abs(size)])

        centre = outcome.log_mean(own.centre) - outcome.log_mean(cavity.centre)
        sds = (guess.sd * outcome.relative_slope(guess.centre) for guess in (own, cavity))
        sd = np.hypot(*sds)
        likelihood = Guess(centre, sd, min(10 * sd**2, 10), min(10 * sd**2, 10))
        edges, _, width = lift_axis(likelihood, prior)
        # Where prior and data are far apart, only the means say where the posterior went.
        edges = np.c_[edges, np.log(self.means[arm] / self.means[0])]
        return _marginal(tabulate(log_density, edges, 0.0, width, factors=1), LOG_RATIO)

    def level(self, arm: int) -> Tabulated:
        """The marginal of an arm's rate or mean."""
        outcome = self._outcome
        if arm == 0:
            return Tabulated(self._control.select(0, self._count), outcome.link)
        own, cavity = self._own(arm), self._cavity_guess(arm)
        shift = prior_guess(outcome.lift).centre if outcome.lift else 0.0

        def log_density(y: Array, row: Index) -> Array:
            places = y.ravel()

            def integrand(y0: Array, row: Index) -> Array:
                return np.asarray(self._log_joint(arm, y0, places[row, None])[None])

            spike = outcome.spike(places)._replace(centre=outcome.shifted(places, -shift))
            guess = cavity._replace(centre=np.full(y.size, cavity.centre))
            density = self._over_control(integrand, guess, spike=spike).reshape(y.shape)
            return np.array([density, outcome.link.value(y)])

        centre, width = outcome.link.axis(self.means[arm]), min(4 * own.sd, 4 * cavity.sd, 2.0)
        edges = spread(centre - REACH * own.sd, centre + REACH * own.sd, centre, width, 6)
        edges = with_edges(edges, lowest=-FAR, highest=FAR)
        return _marginal(tabulate(log_density, edges, centre, width, factors=1), outcome.link)

    def _log_joint(self, arm: int, y0: Array, y: Array) -> Numbers:
        outcome = self._outcome
        given = outcome.log_treatment_prior(y0, y) + outcome.log_likelihood(arm, y)
        return self._log_cavity(arm, y0) + given

    def pdf(self, arm: int, control: Array, treatment: Array) -> Array:
        """The joint density of the control's mean and one treatment's."""
        link = self._outcome.link
        with np.errstate(all="ignore"):
            y0, y = (
                link.axis(mean).clip(-FAR, FAR) for mean in np.broadcast_arrays(control, treatment)
            )
            density = np.exp(self._log_joint(arm, y0, y)) / (link.slope(y0) * link.slope(y))
        lowest, highest = self._support
        return np.where((y0 >= lowest) & (y0 <= highest), density, 0.0)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """Independent draws of every arm's mean, (arms, count)."""
        y0 = Tabulated(self._control.select(0, 0), IDENTITY).quantile(rng.random(count))
        with np.errstate(all="ignore"):
            treatments = [
                [
                    Tabulated(panels.select(arm, arm), IDENTITY, panels.centre.shape).quantile(
                        rng.random(len(panels.centre))
                    )
                    for arm in range(self._count - 1)
                ]
                for panels in self._given(y0)
            ]
        return np.asarray(self._outcome.link.value(np.vstack([y0, np.hstack(treatments)])))


def _marginal(panels: Panels, link: Link) -> Tabulated:
    """A marginal is the joint density integrated in another order, so its total is known."""
    if abs(panels.log_total[0, 0]) > 1e-3:
        raise BettestError(
            "The data are so far from what the prior allows that the joint posterior cannot be "
            "resolved. Widen the prior on the lift, or use a Student-t."
        )
    return Tabulated(panels, link)
