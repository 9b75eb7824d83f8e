"""The findings of an analysis. Each row holds its test, its effect on the verdict and its wording.

The functions that a row names stand just above it. A test takes any number of experiments, and
only the findings of a single one are put into words.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, Literal, TypeVar

import numpy as np
from scipy import special

from bettest.decision import checks
from bettest.decision.case import Case
from bettest.decision.shortfall import Shortfall
from bettest.decision.thresholds import Thresholds
from bettest.decision.verdicts import (
    SHIP,
    UNDECIDED,
    VERDICT_WORDS,
    VERDICTS,
    by_experiment,
    central_lift,
)
from bettest.evidence.experiment import Experiment
from bettest.evidence.likelihood import likelihood_of
from bettest.evidence.open_windows import Use
from bettest.evidence.pairs import lift_with_error, observed_lift, rows_of
from bettest.evidence.strata import day_of_split_change
from bettest.values import words
from bettest.values.distribution import Mask
from bettest.values.findings import Finding
from bettest.values.priors import DEFAULT_PRIOR, UNIFORM, CorrelatedPrior, FlatPrior, StudentT

# Far beyond chance: a covariate that fails this costs a sound experiment its verdict.
_IMBALANCE_BELOW = 1e-4
_TREND_ERRORS = special.ndtri(0.975)
# A ramp, at 60/40 or beyond, leaves an arm short by over this share, on the first or last days.
_LEAST_RAMP = 0.3

Effect = Literal["stands", "withholds", "delays"]
Fields = Mapping[str, object]
AnyCase = TypeVar("AnyCase", bound=Case)


@dataclass(frozen=True)
class Row(Generic[AnyCase]):
    """One kind of finding.

    Attributes:
        code: Its stable name. Several rows may share one.
        when: When it is raised, in a few words, for the manual and for archives.
        test: Gives the experiments that have it, or with a column a treatment, the comparisons.
        wording: Its message, with `str.format` fields.
        fields: Gives those fields. `{second_look}` needs none.
        effect: Whether a verdict stands, is withheld, or stays undecided until more data come.
        reason: If it withholds, the end of the sentence "Verdict withheld: ...".
        second_look: Gives the case with one thing changed. The effect is then only on the
            verdicts that this changes.
        only_if_changed: Whether there is no finding unless the second look changes a verdict.
        for_archives: What to do when many experiments have it.
    """

    code: str
    when: str
    test: Callable[[AnyCase], Mask | bool]
    wording: str
    fields: "Callable[[Found[AnyCase]], Fields] | None" = None
    effect: Effect = "stands"
    reason: str = ""
    second_look: Callable[[AnyCase], Case] | None = None
    only_if_changed: bool = False
    for_archives: str = ""

    @property
    def consequence(self) -> str:
        """The end of the sentence "The verdict ..."."""
        if self.effect == "stands":
            return "stands"
        action = "is withheld" if self.effect == "withholds" else "stays undecided"
        conditional = self.second_look is not None and not self.only_if_changed
        return action + " where that would change it" * conditional

    def find(self, case: AnyCase) -> "Found[AnyCase] | None":
        """This finding in a case, if any of its experiments has it."""
        flagged = self.test(case)
        if not np.count_nonzero(flagged):
            return None
        where = np.broadcast_to(np.reshape(flagged, (case.shape[0], -1)), case.shape)
        if self.second_look is None:
            return Found(self, case, where, where)

        rows = np.asarray(where.any(axis=1))
        first, second = case.result, self.second_look(case.select(rows))
        changed, overturned = np.zeros(case.shape, dtype=bool), np.zeros(len(rows), dtype=bool)
        changed[rows] = where[rows] & (second.result.by_treatment != first.by_treatment[rows])
        if not case.is_guardrail:
            # Another verdict, or another arm to ship, casts doubt on the whole experiment.
            overturned[rows] = second.result.action != first.action[rows]
        if self.only_if_changed:
            where, overturned = changed, overturned & changed.any(axis=1)
        affected = changed | overturned[:, None]
        return Found(self, case, where, affected, second) if where.any() else None


@dataclass(frozen=True, eq=False)
class Found(Generic[AnyCase]):
    """A finding in a case. The methods are for the wording of one experiment.

    Attributes:
        row: The kind of finding.
        case: Where it was looked for.
        where: The comparisons that have it, with a row an experiment.
        affected: Those on which it has its effect.
        second: The second look at the experiments that have it.
    """

    row: Row[AnyCase]
    case: AnyCase
    where: Mask
    affected: Mask
    second: Case | None = None

    def worded(self) -> Finding:
        """The finding with the experiment's own names and figures."""
        fields = dict(self.row.fields(self)) if self.row.fields else {}
        if self.second is not None and "{second_look}" in self.row.wording:
            fields["second_look"] = self._second_look(self.second)
        return Finding(self.row.code, self.row.wording.format(**fields))

    @property
    def experiment(self) -> Experiment:
        """The data, by the arms' names."""
        return Experiment(self.case.names, self.case.data.likelihood.archive)

    @property
    def treatments(self) -> list[int]:
        """The treatments that have the finding."""
        return list(self.where[0].nonzero()[0])

    @property
    def subject(self) -> int:
        """The treatment to speak of: one that is affected alone, or else the candidate."""
        if self.affected.any() and not self.affected.all():
            return int(self.affected[0].argmax())
        return int((self.second or self.case).result.candidate[0])

    def quoted(self, arm: int) -> str:
        """The name of an arm, from 0 for the control."""
        return words.quoted(self.case.names[arm])

    def _second_look(self, second: Case) -> str:
        treatment, outcome = self.subject, "the verdict the same"
        if self.affected.all():
            outcome = f"the verdict {_quoted_verdict(second.result.verdict[0])} instead"
        elif self.affected.any():
            own = _quoted_verdict(second.result.by_treatment[0, treatment])
            outcome = f"the rule's answer for that arm {own} instead"
        if not second.informative[0, treatment]:
            return f"the lift of {self.quoted(treatment + 1)} is unknown, and {outcome}"
        lift = second.lifts[0][treatment]
        chance = float(second.criterion.gain(lift).prob_above())
        thresholds = Thresholds.of_case(second)
        interval = thresholds.interval(*map(float, lift.interval()))
        return (
            f"the posterior lift of {self.quoted(treatment + 1)} is "
            f"{words.lift(central_lift(lift)[1])} ({interval}), its "
            f"chance to beat the control {thresholds.chance(chance)}, "
            f"and {outcome}"
        )


def _quoted_verdict(place: int) -> str:
    return words.quoted(VERDICT_WORDS[VERDICTS[place]])


def _evidence(p_value: float) -> str:
    return f"p = {p_value:.5f}" if p_value > 1e-5 else "p < 0.00001"


def _triggers_unevenly(case: Case) -> Mask | bool:
    differs = case.data.likelihood.archive.trigger_differs
    return differs is not None and differs[case.data.experiments]


_UNEVEN_TRIGGER = Row(
    "sample_ratio_mismatch",
    "the arms met the trigger at different rates",
    _triggers_unevenly,
    "Users met the trigger more often in one arm than in another, beyond chance, so those who were "
    "kept are not alike. A trigger must come before the change can act, and be logged alike in "
    "every arm. Give an earlier one, or drop --trigger (trigger= in Python).",
    effect="withholds",
    reason="the change affects who meets the trigger",
)


def _has_empty_arm(case: Case) -> Mask:
    empty: Mask = case.data.visitors.min(axis=1) == 0
    return empty


def _empty_arm(found: Found[Case]) -> Fields:
    return {"arm": found.quoted(int(found.case.data.visitors.argmin()))}


_EMPTY_ARM = Row(
    "sample_ratio_mismatch",
    "an arm has no visitors",
    _has_empty_arm,
    "The arm {arm} got no visitors. If it was meant to run, the fault in assignment or logging "
    "may bias the other arms too. If not, leave it out, as with --where.",
    _empty_arm,
    effect="withholds",
    reason="an arm got no visitors",
)


def _fits_planned_split(case: Case) -> Mask:
    """False where no split was planned."""
    if case.shares is None:
        return np.zeros(case.shape[0], dtype=bool)
    return checks.split_p_value(case.data.visitors.T, case.shares.T) >= checks.MISMATCH_BELOW


def _misses_planned_split(case: Case) -> Mask | bool:
    if case.shares is None or case.data.likelihood.archive.kind == "estimate":
        return False
    return ~_fits_planned_split(case) & ~_has_empty_arm(case)


def _worst_share(found: Found[Case]) -> Fields:
    assert found.case.shares is not None
    visitors, split = found.case.data.visitors[0], found.case.shares[0]
    shares = visitors / visitors.sum()
    shortfall = Shortfall.of(visitors, split)
    gap = abs(shares - split)[shortfall.short]
    return {
        "arm": found.quoted(shortfall.short),
        "other": found.quoted(shortfall.full),
        "missing": words.counted(round(float(f"{shortfall.missing[0]:.3g}")), "visitor"),
        "seen": words.percent(shares[shortfall.short], resolution=gap),
        "planned": words.percent(split[shortfall.short], resolution=gap),
        "evidence": _evidence(float(checks.split_p_value(visitors, split))),
        "example": "90/10" if len(split) == 2 else "/".join("2" + "1" * (len(split) - 1)),
        **_days_of_fault(found.experiment, shortfall),
    }


def _days_of_fault(data: Experiment, shortfall: Shortfall) -> Fields:
    """Where to start looking. Only what may be a ramp is told how to have the split accepted."""
    if (daily := shortfall.by_day(data)) is None:
        start = "split the counts by day, and by platform or browser (--segment)"
        if data.archive.parts is not None:
            start = "see which segments lack them, and split the counts by day"
        return {"start": start, "ramp": ""}
    if not (days := daily.days_in_words(data)):
        return {
            "start": "look at what has been so from the start, as no day stands out",
            "ramp": "",
        }
    off = daily.stands_out
    is_large = daily.missing[off].sum() > _LEAST_RAMP * daily.due[off].sum()
    may_be_ramp = is_large and len(daily.periods) == 2
    return {
        "start": f"look at what was different {days}, when the gap is widest",
        "ramp": _IF_RAMPED * bool(may_be_ramp),
    }


_IF_RAMPED = (
    " If you changed the split yourself on those days, as in a ramp, --split any compares the arms "
    "within days. It cannot mend lost users."
)

MISMATCH = Row(
    "sample_ratio_mismatch",
    "the arms' sizes do not match the planned split",
    _misses_planned_split,
    "The arm {arm} got {seen} of the visitors, not the expected {planned} ({evidence}): beside "
    "{other} it lacks about {missing}, which may bias every figure. To find the fault, {start}. "
    "Then check what could treat the arms differently: assignment that is logged after the page "
    "loads, a redirect, a crash in one arm, a bot filter, or a join that drops or repeats users. "
    "Mend it, and analyze the corrected data or run the test again. Only if another split was "
    "planned, state it with --split (split= in Python), as {example} with the control first.{ramp}",
    _worst_share,
    effect="withholds",
    reason="visitors were not split between the arms as expected",
    for_archives="Analyze each on its own to see where its visitors went missing, and check its "
    "assignment logging, redirects and bot filters. If an uneven split was planned, state it, as "
    "with --split 90/10.",
)


def _is_compared_within_days(case: Case) -> Mask | bool:
    changed = case.data.likelihood.stratified
    return changed is not None and changed[case.data.experiments] & case.data.comparable


def _ran_on_different_days(case: Case) -> Mask | bool:
    changed = case.data.likelihood.stratified
    return changed is not None and changed[case.data.experiments] & ~case.data.comparable


def _split_change(found: Found[Case]) -> Fields:
    data = found.experiment
    cells = data.archive.days
    assert cells is not None
    count, day = cells.moments.count, np.unique(cells.day, return_inverse=True)[1]
    controls = np.bincount(day, count * (cells.arm == 0))
    unmatched = count[((controls == 0) | (controls == np.bincount(day, count)))[day]].sum()
    left_out = f", without the {unmatched:,.0f} visitors of days with no control or no treatment"
    return {
        "day": words.day(data.day_named(day_of_split_change(cells, len(data)))),
        "left_out": left_out if unmatched else "",
    }


_DIFFERENT_DAYS = Row(
    "split_changed",
    "the split differs between days, and the arms cannot be compared within days",
    _ran_on_different_days,
    "The split changed on {day}, and the arms cannot be compared within days: they share "
    "none, or the days are not those on which users joined. Give each user the date of their "
    "assignment, or analyze one period with --where.",
    _split_change,
    effect="withholds",
    reason="the arms ran on different days",
)
_WITHIN_DAYS = Row(
    "split_changed",
    "the split differs between days, so the arms were compared within days",
    _is_compared_within_days,
    "The split changed on {day}. Arms that ran on different days are not comparable, so every "
    "treatment is compared with the control within the days that they shared{left_out}. If the "
    "change was not planned, look at what happened then.",
    _split_change,
)


def _has_doubtful_dates(case: Case) -> Mask | bool:
    """No ramp leaves the totals even, but a date that follows from the outcome does."""
    if case.shares is None or not np.any(within_days := _is_compared_within_days(case)):
        return False
    doubtful: Mask = within_days & _fits_planned_split(case) & (np.ptp(case.shares, axis=1) == 0)
    return doubtful


def _ignoring_days(case: Case) -> Case:
    return case.read_as(case.data.likelihood.ignoring_days)


_DATES_IN_DOUBT = Row(
    "dates_in_doubt",
    "the split differs between days, yet the totals are even, so the dates may need ignoring",
    _has_doubtful_dates,
    "The totals are split evenly although the days are not. That happens when the dates are "
    "those of a later event, such as the last visit, and comparing within days then hides a "
    "real effect. With no dates, {second_look}. If the dates are not those of assignment, "
    "ignore them with --date ''. If they are, check the assignment and logging on the uneven days. "
    "Only if you changed the split yourself, say so with --split any.",
    effect="withholds",
    reason="it depends on whether the dates are those of assignment",
    second_look=_ignoring_days,
)


def _is_compared_within_labels(case: Case) -> Mask | bool:
    within = case.data.likelihood.within_labels
    return within is not None and within[case.data.experiments]


def _shares_no_label(case: Case) -> Mask | bool:
    differs = case.data.likelihood.differs_by_label
    if differs is None:
        return False
    return differs[case.data.experiments] & np.logical_not(_is_compared_within_labels(case))


def _has_doubtful_labels(case: Case) -> Mask | bool:
    """A label that the treatment changes leaves the totals as they were planned."""
    within = _is_compared_within_labels(case)
    return bool(np.any(within)) and within & _fits_planned_split(case)


def _has_trusted_labels(case: Case) -> Mask | bool:
    within = _is_compared_within_labels(case)
    return bool(np.any(within)) and within & ~_fits_planned_split(case)


def _ignoring_labels(case: Case) -> Case:
    return case.read_as(case.data.likelihood.ignoring_labels)


def _label_columns(found: Found[Case]) -> Fields:
    parts = found.experiment.archive.parts
    assert parts is not None
    return {"columns": " and ".join(map(words.quoted, parts.columns))}


_DIFFERENT_MIXES = (
    "The arms hold different mixes of {columns}, which can make up a lift that is in none of its "
    "values (Simpson's paradox). "
)
_DIFFERENT_LABELS = Row(
    "split_differs_by_label",
    "the split differs between segments or labels, and none of them has every arm",
    _shares_no_label,
    _DIFFERENT_MIXES + "They cannot be compared within those values, since none has them all. If "
    "that column only describes the arms, leave it out and add up its rows.",
    _label_columns,
    effect="withholds",
    reason="the arms hold different kinds of users",
)
_WITHIN_LABELS = Row(
    "split_differs_by_label",
    "the split differs between segments or labels, so the arms were compared within them",
    _has_trusted_labels,
    _DIFFERENT_MIXES + "So the lift compares the arms within each. That is right only if the "
    "treatment cannot change a user's value.",
    _label_columns,
)
_LABELS_IN_DOUBT = Row(
    "split_differs_by_label",
    "the arms were compared within labels, yet the totals fit the plan, so those may need ignoring",
    _has_doubtful_labels,
    _DIFFERENT_MIXES + "So the lift compares the arms within each. But the totals fit the planned "
    "split, as they do when the treatment changes a user's value, and then that hides or invents "
    "an effect. On the totals, {second_look}. If the treatment can change the values, leave that "
    "column out and add up its rows. If not, check whether an arm lost users in one of them. Only "
    "if each was given a split of its own, say so with --split any.",
    _label_columns,
    effect="withholds",
    reason="the arms hold different mixes of users, and that changes the answer",
    second_look=_ignoring_labels,
)


def _has_overdispersed_days(case: Case) -> Mask | bool:
    dispersion = case.data.likelihood.dispersion
    return dispersion is not None and dispersion[case.data.experiments] > 1


def _dispersion(found: Found[Case]) -> Fields:
    dispersion = found.case.data.likelihood.dispersion
    assert dispersion is not None
    return {"factor": math.sqrt(dispersion[0]), "trend": _trend(found)}


def _trend(found: Found[Case]) -> str:
    """Whether the lift of the later days is smaller than that of the earlier ones."""
    data, treatment = found.experiment, int(found.case.result.candidate[0])
    days, middle = data.days, len(data.days) // 2
    halves = (days[0], days[middle - 1]), (days[middle], days[-1])
    (early, early_error), (late, late_error) = (
        lift_with_error(rows_of(likelihood_of(data.archive.between(*half)).pairs, treatment))
        for half in halves
    )
    if not np.isfinite([early, late]).all():
        return "Look at the days that stand out."
    first, second = words.lift(float(early)), words.lift(float(late))
    figures = f"{first} in the first half of the days and {second} in the second"
    if not abs(late - early) > _TREND_ERRORS * math.hypot(early_error, late_error):
        return (
            f"It shows no trend ({figures}), so it is not fading: look at the days that stand out."
        )
    if (late - early) * early < 0 and abs(late) < abs(early):
        return f"The lift is fading: {figures}. It may be a novelty effect, so trust the later one."
    change = "growing" if late * early > 0 else "changing sides"
    return f"The lift is {change}, and not fading: {figures}."


_DAYS_DISAGREE = Row(
    "days_disagree",
    "the daily lifts disagree beyond chance, so the interval was widened",
    _has_overdispersed_days,
    "The lift differs between days by more than chance explains, so days are taken as the "
    "units of noise, which makes the standard error {factor:.1f} times as large. {trend}",
    _dispersion,
)


def _has_unlike_late_joiners(case: Case) -> Mask | bool:
    windows = case.data.likelihood.open_windows
    return windows is not None and np.equal(
        windows.use[case.data.experiments], Use.SCHEDULES_DIFFER
    )


_LATE_JOINERS = Row(
    "late_joiners_differ",
    "users with open windows convert otherwise than earlier ones, so only closed windows were used",
    _has_unlike_late_joiners,
    "Users who joined late do not convert as the early ones did, at the ages that both have "
    "reached. So their open windows cannot be completed from the others', and the figures rest on "
    "closed windows alone.",
)


def _has_imbalanced_covariate(case: Case) -> Mask | bool:
    p_values = case.data.likelihood.balance_p_value
    return p_values is not None and p_values[case.data.experiments].min(axis=1) < _IMBALANCE_BELOW


def _worst_covariate(found: Found[Case]) -> Fields:
    likelihood = found.case.data.likelihood
    assert likelihood.balance_p_value is not None
    p_values = likelihood.balance_p_value[0]
    name = likelihood.archive.covariates[p_values.argmin()]
    return {"covariate": words.quoted(name), "evidence": _evidence(p_values.min())}


_IMBALANCE = Row(
    "covariate_imbalance",
    "a covariate differs between the arms far beyond chance",
    _has_imbalanced_covariate,
    "The covariate {covariate} differs between the arms far beyond chance ({evidence}). It was "
    "probably measured after assignment, and adjusting for it would remove part of the real "
    "effect. Drop it, or use its value from before the test.",
    _worst_covariate,
    effect="withholds",
    reason="a covariate was probably measured after assignment",
)


def _has_outliers(case: Case) -> Mask | bool:
    trimmed = case.data.likelihood.without_outliers
    if trimmed is None:
        return False
    # Rare events all count as extreme, and the test of the data alone allows for them.
    undecided: Mask = case.informative & (case.by_data_alone == UNDECIDED)
    return trimmed.dominant[case.data.experiments, None] & undecided


def _without_outliers(case: Case) -> Case:
    trimmed = case.data.likelihood.without_outliers
    assert trimmed is not None
    return case.read_as(trimmed.likelihood)


def _outliers(found: Found[Case]) -> Fields:
    trimmed, at = found.case.data.likelihood.without_outliers, (0, found.subject)
    assert trimmed is not None and found.second is not None
    rest = observed_lift(found.second.pairs)[at] if found.second.informative[at] else math.nan
    return {
        "units": words.counted(trimmed.units[0], "extreme unit"),
        "them": "it" if trimmed.units[0] == 1 else "them",
        "trimmed": words.lift(rest),
        "observed": words.lift(observed_lift(found.case.pairs)[at]),
    }


_OUTLIERS = Row(
    "outliers",
    "a few units carry over half of the variance, and may need leaving out",
    _has_outliers,
    "Over half of the variance comes from {units}. Without {them}, the observed lift is "
    "{trimmed} and not {observed}, {second_look}. Check {them} for bots or errors. To "
    "limit the largest values, winsorise with --cap 99.9% (cap=0.999 in Python).",
    _outliers,
    effect="withholds",
    reason="it depends on a few extreme units",
    second_look=_without_outliers,
)


def _has_movers(case: Case) -> Mask | bool:
    archive = case.data.likelihood.archive
    if not archive.with_movers:
        return False
    moved = archive.with_movers[0].arms.count != archive.arms.count
    has_movers: Mask = moved[case.data.arms].any(axis=1)
    return has_movers


def _with_movers(end: int, case: Case) -> Case:
    return case.read_as(likelihood_of(case.data.likelihood.archive.with_movers[end]))


# Those who were seen in two arms are the most active users, so leaving them out is not neutral.
_MOVERS = tuple(
    Row(
        "units_in_two_arms",
        f"users seen in two arms, in no order, would change the verdict if all were in the {which}",
        _has_movers,
        f"If the users who were seen in two arms all counted in the {which} of those by name, "
        "{second_look}. Give the times of assignment, so that each counts in their first.",
        effect="withholds",
        reason="it depends on the users who were seen in two arms",
        second_look=partial(_with_movers, end),
        only_if_changed=True,
    )
    for end, which in enumerate(["first", "last"])
)


def _has_too_little_data(case: Case) -> Mask | bool:
    faults = case.data.likelihood.faults
    if not faults:
        return False
    undecided: Mask = ~case.informative & (case.by_data_alone == UNDECIDED)
    return np.isin(case.data.experiments, list(faults))[:, None] & undecided


def _fault(found: Found[Case]) -> Fields:
    return {"problem": found.case.data.likelihood.faults[0].worded(found.case.names)}


_TOO_LITTLE_DATA = Row(
    "too_little_data",
    "a metric of a scorecard, or one with a window, cannot be analyzed yet",
    _has_too_little_data,
    "{problem} No lift is shown.",
    _fault,
    effect="delays",
)


def _is_settled_by_data_alone(case: Case) -> Mask | bool:
    if not case.is_guardrail:
        return False
    by_posterior = case.by_posterior.by_treatment
    if case.holds_by_default:
        by_posterior = np.where(case.by_rule.loses, by_posterior, SHIP)
    by_posterior = np.where(case.informative, by_posterior, UNDECIDED)
    settled: Mask = (case.by_data_alone != UNDECIDED) & (case.by_data_alone != by_posterior)
    return settled


def _observed_levels(found: Found[Case]) -> Fields:
    case, data = found.case, found.experiment
    shown = words.percent if data.kind == "conversions" else words.amount
    control, *others = (shown(arm.mean) for arm in data.values())
    arms = (
        f"{others[arm]} in {found.quoted(arm + 1)}, "
        + ("which holds" if case.by_data_alone[0, arm] == SHIP else "a breach")
        for arm in found.treatments
    )
    caveat = "Its prior holds the lift that is shown closer to zero than the data do."
    if not case.informative[found.where].all():
        caveat = "They give no relative lift, so none is shown."
    return {"control": control, "arms": "; and ".join(arms), "caveat": caveat}


_GUARDRAIL_ON_DATA = Row(
    "guardrail_on_data",
    "a guardrail's data settle it with no prior, although its posterior does not",
    _is_settled_by_data_alone,
    "The data alone settle this guardrail beyond chance: it is {control} in the control against "
    "{arms}. {caveat}",
    _observed_levels,
)


def _conflicts_with_baseline(case: Case) -> Mask | bool:
    prior = case.criterion.prior
    if not prior.control_rate.informative:
        return False
    return checks.baseline_conflicts(prior, rows_of(case.pairs, np.s_[:, 0]))


def _with_flat_control(case: Case) -> Case:
    prior = case.criterion.prior
    if isinstance(prior, CorrelatedPrior):
        return case.under(replace(prior, control_rate=UNIFORM))
    return case.under(FlatPrior())


def _baseline(found: Found[Case]) -> Fields:
    rate = found.case.criterion.prior.control_rate
    ends, observed = rate.quantile([0.025, 0.975]), next(iter(found.experiment.values())).mean
    lower, upper = (words.percent(end, against=[observed]) for end in ends)
    return {
        "observed": words.percent(observed, against=ends.tolist()),
        "prior": rate,
        "lower": lower,
        "upper": upper,
        "advice": " Correct the control prior." if found.affected.any() else "",
    }


_BASELINE_CONFLICT = Row(
    "baseline_conflict",
    "the control's rate is not what its prior expects, so a flat control prior may be better",
    _conflicts_with_baseline,
    "The control converted at {observed}, but its prior, {prior}, expects {lower} to {upper}, "
    "and a wrong baseline distorts the lift. With a flat control prior, {second_look}.{advice}",
    _baseline,
    effect="withholds",
    reason="the prior is wrong about the baseline, and that changes the answer",
    second_look=_with_flat_control,
)


def _is_given_by_prior(case: Case) -> Mask | bool:
    """Where a treatment's verdict is the one that the prior gives with no data."""
    wins, loses = case.with_no_data()
    if case.holds_by_default or case.needs_data_alone:
        wins = False  # it claims nothing by holding, or the data alone have a say already
    if not np.any(wins | loses):
        return False
    return (wins & case.result.wins | loses & case.result.loses) & case.informative


def _claims_evidence_on_prior(case: Case) -> Mask | bool:
    return not case.is_guardrail and case.criterion.claims_evidence and _is_given_by_prior(case)


def _acts_on_prior(case: Case) -> Mask | bool:
    return not (case.is_guardrail or case.criterion.claims_evidence) and _is_given_by_prior(case)


def _is_guardrail_on_prior(case: Case) -> Mask | bool:
    return case.is_guardrail and _is_given_by_prior(case)


def _under_default_prior(case: Case) -> Case:
    return case.under(DEFAULT_PRIOR)


def _verdict_of_prior(found: Found[Case]) -> Fields:
    verdict = found.case.result.by_treatment[0, found.treatments[0]]
    status = "hold" if verdict == SHIP else "be breached"
    return {"verdict": _quoted_verdict(verdict), "status": status}


_PRIOR_ALONE = (
    "The prior alone would say {verdict}, and these data do not bear it out: under the default "
    "prior, {second_look}. "
)
_PRIOR_DECIDES = Row(
    "prior_decides",
    "the prior gives the verdict with no data, and the default prior does not give it",
    _claims_evidence_on_prior,
    _PRIOR_ALONE + "The rule claims evidence, so gather more data, or centre the prior on 0.",
    _verdict_of_prior,
    effect="withholds",
    reason="it comes from the prior and not from the data",
    second_look=_under_default_prior,
    only_if_changed=True,
)
_PRIOR_DECIDES_BOLDLY = Row(
    "prior_decides",
    "the prior decides under a rule that claims no evidence, such as mean or loss",
    _acts_on_prior,
    _PRIOR_ALONE + "Act on it only if you would have done so without a test.",
    _verdict_of_prior,
    second_look=_under_default_prior,
    only_if_changed=True,
)
GUARDRAIL_ON_PRIOR = Row(
    "guardrail_on_prior",
    "a guardrail's prior gives its status with no data, and the data alone do not give it",
    _is_guardrail_on_prior,
    "This guardrail would {status} on its prior alone, but the data do not show that yet.",
    _verdict_of_prior,
    effect="delays",
    second_look=Case.without_prior,
    only_if_changed=True,
)


def _arms_concerned(found: Found[Case]) -> Fields:
    return {"arms": ", ".join(found.quoted(arm + 1) for arm in found.treatments)}


def _is_within_margin_on_prior(case: Case) -> Mask | bool:
    if not case.needs_data_alone:
        return False
    undecided: Mask = (case.result.by_treatment == UNDECIDED) & case.informative
    return case.by_posterior.wins & undecided


_MARGIN_ON_PRIOR = Row(
    "margin_on_prior",
    "the posterior is within the margin, and the data alone are not, so it stays undecided",
    _is_within_margin_on_prior,
    "The posterior of {arms} is within the margin, but only with the help of the prior, which "
    "pulls any harm towards zero. The data alone must show it too.",
    _arms_concerned,
)


def _is_short_of_bound(case: Case) -> Mask | bool:
    if case.by_rule is case.by_posterior:
        return False
    short = case.by_rule.loses & ~case.by_posterior.loses
    if not case.holds_by_default:
        short |= case.by_rule.wins & ~case.by_posterior.wins
    undecided: Mask = (case.result.by_treatment == UNDECIDED) & case.informative
    return short & undecided


def _stricter_bound(found: Found[Case]) -> Fields:
    case, luck = found.case, found.case.multiplicity
    harm = case.by_rule.loses[found.where].all()
    return {
        **_arms_concerned(found),
        "shown": "harm" if harm else "a pass" if case.criterion.accepted_harm else "a win",
        "ways": luck.ways_to_breach if harm else luck.ways_to_win,
        "bound": (case.rule_to_lose if harm else case.rule).demand,
        "rule": case.criterion.rule.demand,
    }


STRICTER_BOUND = Row(
    "stricter_bound",
    "the rule is met, but not the stricter bound for several arms, guardrails or looks",
    _is_short_of_bound,
    "The rule alone would show {shown} for {arms}, but with {ways} luck does that too often. So "
    "the bound is stricter: it asks for {bound}, and not {rule}. Until then it is undecided.",
    _stricter_bound,
)


def _conflicts_with_lift_prior(case: Case) -> Mask:
    return checks.lift_conflicts(case.criterion.prior, case.pairs)


def _surprising_lifts(found: Found[Case]) -> Fields:
    lifts = observed_lift(found.case.pairs)[0]
    seen = (f"{found.quoted(arm + 1)} ({words.lift(lifts[arm])})" for arm in found.treatments)
    return {"seen": ", ".join(seen)}


_LIFT_CONFLICT = Row(
    "lift_conflict",
    "the observed lift is in the outer 1% of what the prior predicts",
    _conflicts_with_lift_prior,
    "The observed lift of {seen} is in the outer 1% of what the prior predicts. A figure this "
    "surprising is often a fault (Twyman's law): check the tracking, the assignment and bot "
    "traffic. If they are sound, the prior may be too narrow for this change.",
    _surprising_lifts,
    for_archives="If that is far over 1 in 100, the prior is too narrow: bettest learn fits one "
    "to the archive.",
)


def _has_two_modes(case: Case) -> Mask | bool:
    """Only a heavy-tailed prior lets the data keep a mode apart from its own."""
    prior = case.criterion.prior
    if not (isinstance(prior, CorrelatedPrior) and isinstance(prior.lift, StudentT)):
        return False
    return by_experiment([lift.has_two_modes() for lift in case.lifts], case.shape[1])


_TWO_MODES = Row(
    "two_modes",
    "the posterior has two peaks, so its mean misleads",
    _has_two_modes,
    "The lift of {arms} has two peaks: either it is small, as the prior says, or it is near "
    "what was observed. The mean lies between them and misleads, so read the whole interval. "
    "More data will settle it.",
    _arms_concerned,
)

# The gravest come first. The tests of the prior need only the pairs, so plans take them too.
OF_THE_DATA = (
    _UNEVEN_TRIGGER,
    _EMPTY_ARM,
    MISMATCH,
    _DIFFERENT_DAYS,
    _WITHIN_DAYS,
    _DATES_IN_DOUBT,
    _DIFFERENT_LABELS,
    _WITHIN_LABELS,
    _LABELS_IN_DOUBT,
    _IMBALANCE,
    _DAYS_DISAGREE,
    _LATE_JOINERS,
    _OUTLIERS,
    *_MOVERS,
    _TOO_LITTLE_DATA,
    _GUARDRAIL_ON_DATA,
)
OF_THE_PRIOR = (
    _BASELINE_CONFLICT,
    _PRIOR_DECIDES,
    _PRIOR_DECIDES_BOLDLY,
    GUARDRAIL_ON_PRIOR,
    _MARGIN_ON_PRIOR,
    STRICTER_BOUND,
    _LIFT_CONFLICT,
    _TWO_MODES,
)
FINDINGS = OF_THE_DATA + OF_THE_PRIOR
