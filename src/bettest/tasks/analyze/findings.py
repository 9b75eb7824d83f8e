"""The findings of one experiment, worded with its own names and figures."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from bettest.decision import checks
from bettest.decision.criterion import Criterion
from bettest.decision.review import Group, Review, review
from bettest.decision.verdicts import VERDICT_WORDS, VERDICTS, central_lift
from bettest.evidence.experiment import Experiment, likelihood_for
from bettest.evidence.likelihood import Likelihood, likelihood_of
from bettest.evidence.pairs import lift_with_error, observed_lift, single_pairs
from bettest.tasks.analyze.course import day_of_split_change
from bettest.tasks.analyze.decision import Decision
from bettest.values import words
from bettest.values.distribution import gain_of
from bettest.values.findings import Finding, finding
from bettest.values.split import Split

_TREND_ERRORS = special.ndtri(0.975)


def review_of(decision: Decision, split: Split | None, margin: float = 0.0) -> Review:
    """Put one experiment through the review that an archive's experiments get."""
    posterior = decision.posterior
    criterion = Criterion(posterior.prior, decision.rule, posterior.lower_is_better)
    if posterior.method == "normal":
        criterion = replace(criterion, method="normal")
    arms = np.arange(len(decision.names))
    group = Group(likelihood_for(posterior.data), arms[:1], arms[None])
    shares = None if split is None else np.array([split])
    return review(criterion, group, posterior.lifts, shares, margin)


class _Case(NamedTuple):
    """What the wording of a finding draws on."""

    name: str  # of the finding, in the table
    decision: Decision
    split: Split | None
    found: Review

    @property
    def data(self) -> Experiment:
        data = self.decision.posterior.data
        assert isinstance(data, Experiment)
        return data

    @property
    def likelihood(self) -> Likelihood:
        return likelihood_for(self.decision.posterior.data)

    @property
    def treatments(self) -> list[int]:
        """The treatments that have the finding."""
        return list(self.found.flags[self.name][0].nonzero()[0])

    def quoted(self, arm: int) -> str:
        return words.quoted(self.decision.names[arm])


def worded(decision: Decision, split: Split | None, found: Review) -> tuple[Finding, ...]:
    """The findings of a review, and then the reader's."""
    own = (
        finding(name, **_DETAILS[name](_Case(name, decision, split, found))) for name in found.flags
    )
    data = decision.posterior.data
    return (*own, *(data.findings if isinstance(data, Experiment) else ()))


def _other_arm_changed(case: _Case) -> int | None:
    """A treatment that the second look judges otherwise, although the verdict is the same."""
    first, second = case.found.ruling, case.found.second_looks[case.name].ruling
    changed = ((first.wins != second.wins) | (first.loses != second.loses))[0]
    return int(changed.argmax()) if changed.any() and first.action == second.action else None


def _second_look(case: _Case) -> str:
    look = case.found.second_looks[case.name]
    treatment, outcome = int(look.ruling.candidate[0]), "the verdict the same"
    if case.name in case.found.withholding or case.name == "prior_decides.stands":
        outcome = f"the verdict {_quoted_verdict(look.ruling.verdict[0])} instead"
    elif (other := _other_arm_changed(case)) is not None:
        own = _quoted_verdict(look.ruling.by_treatment[0, other])
        treatment, outcome = other, f"the rule's answer for that arm {own} instead"
    lift = look.lifts[treatment]
    gain = gain_of(lift, case.decision.posterior.lower_is_better)
    return (
        f"the posterior lift of {case.quoted(treatment + 1)} is "
        f"{words.lift(central_lift(lift)[1])} ({words.lift_range(*lift.interval())}), its "
        f"chance to beat the control {words.chance(gain.prob_above())}, and {outcome}"
    )


def _quoted_verdict(place: int) -> str:
    return words.quoted(VERDICT_WORDS[VERDICTS[place]])


def _evidence(p_value: float) -> str:
    return f"p = {p_value:.5f}" if p_value > 1e-5 else "p < 0.00001"


def _mismatch(case: _Case) -> dict[str, object]:
    visitors, split = case.data.archive.arms.count, np.array(case.split)
    shares = visitors / visitors.sum()
    worst = 0 if len(split) == 2 else int(((shares - split) ** 2 / split).argmax())
    gap = abs(shares[worst] - split[worst])
    return {
        "arm": case.quoted(worst),
        "seen": words.percent(shares[worst], resolution=gap),
        "planned": words.percent(split[worst], resolution=gap),
        "evidence": _evidence(checks.split_p_value(visitors, split)),
    }


def _empty_arm(case: _Case) -> dict[str, object]:
    return {"arm": case.quoted(int(case.data.archive.arms.count.argmin()))}


def _split_changed(case: _Case) -> dict[str, object]:
    cells = case.data.archive.days
    assert cells is not None
    count, day = cells.moments.count, np.unique(cells.day, return_inverse=True)[1]
    unmatched = count[(np.bincount(day, count > 0) < len(case.data))[day]].sum()
    left_out = f", without the {unmatched:,.0f} visitors of days on which an arm had none"
    return {
        "day": words.day(day_of_split_change(case.data)),
        "left_out": left_out * bool(unmatched),
    }


def _split_by_label(case: _Case) -> dict[str, object]:
    parts = case.data.archive.parts
    assert parts is not None
    columns = " and ".join(map(words.quoted, parts.columns))
    return {"columns": columns, "second_look": _second_look(case)}


def _days_disagree(case: _Case) -> dict[str, object]:
    assert case.likelihood.dispersion is not None
    factor = math.sqrt(case.likelihood.dispersion[0])
    return {"factor": f"{factor:.1f}", "trend": _trend(case.data, case.decision.candidate)}


def _trend(data: Experiment, treatment: int) -> str:
    """Whether the lift of the later days is smaller than that of the earlier ones."""
    days, middle = data.days, len(data.days) // 2
    halves = (days[0], days[middle - 1]), (days[middle], days[-1])
    (early, early_error), (late, late_error) = (
        lift_with_error(single_pairs(likelihood_of(data.archive.between(*half)).pairs)[treatment])
        for half in halves
    )
    if not np.isfinite([early, late]).all():
        return "Look at the days that stand out."
    figures = (
        f"{words.lift(early)} in the first half of the days and {words.lift(late)} in the second"
    )
    if not abs(late - early) > _TREND_ERRORS * math.hypot(early_error, late_error):
        return (
            f"It shows no trend ({figures}), so it is not fading: look at the days that stand out."
        )
    if (late - early) * early < 0 and abs(late) < abs(early):
        return f"The lift is fading: {figures}. It may be a novelty effect, so trust the later one."
    change = "growing" if late * early > 0 else "changing sides"
    return f"The lift is {change}, and not fading: {figures}."


def _imbalance(case: _Case) -> dict[str, object]:
    assert case.likelihood.balance_p_value is not None
    p_values = case.likelihood.balance_p_value[0]
    name = case.data.archive.covariates[p_values.argmin()]
    return {"covariate": words.quoted(name), "evidence": _evidence(p_values.min())}


def _outliers(case: _Case) -> dict[str, object]:
    trimmed, treatment = case.likelihood.without_outliers, _other_arm_changed(case)
    if treatment is None:
        treatment = case.decision.candidate
    assert trimmed is not None
    return {
        "units": words.counted(trimmed.units[0], "extreme unit"),
        "them": "it" if trimmed.units[0] == 1 else "them",
        "trimmed": words.lift(observed_lift(trimmed.pairs)[treatment]),
        "observed": words.lift(observed_lift(case.likelihood.pairs)[treatment]),
        "second_look": _second_look(case),
    }


def _baseline_conflict(case: _Case) -> dict[str, object]:
    rate = case.decision.posterior.prior.control_rate
    lower, upper = map(words.percent, rate.quantile([0.025, 0.975]))
    return {
        "observed": words.percent(next(iter(case.data.values())).mean),
        "prior": rate,
        "lower": lower,
        "upper": upper,
        "second_look": _second_look(case),
        "advice": " Correct the control prior." * (case.name in case.found.withholding),
    }


def _prior_decides(case: _Case) -> dict[str, object]:
    verdict = words.quoted(VERDICT_WORDS[case.decision.verdict])
    return {"verdict": verdict, "second_look": _second_look(case)}


def _lift_conflict(case: _Case) -> dict[str, object]:
    lifts = observed_lift(case.likelihood.pairs)
    seen = (f"{case.quoted(arm + 1)} ({words.lift(lifts[arm])})" for arm in case.treatments)
    return {"seen": ", ".join(seen)}


def _two_modes(case: _Case) -> dict[str, object]:
    return {"arms": ", ".join(case.quoted(arm + 1) for arm in case.treatments)}


def _too_little_data(case: _Case) -> dict[str, object]:
    return {"problem": case.likelihood.faults[0].worded(case.decision.names)}


_DETAILS: dict[str, Callable[[_Case], dict[str, object]]] = {
    "sample_ratio_mismatch": _mismatch,
    "sample_ratio_mismatch.empty_arm": _empty_arm,
    "split_changed": _split_changed,
    "split_changed.incomparable": _split_changed,
    "dates_in_doubt": lambda case: {"second_look": _second_look(case)},
    "split_differs_by_label": _split_by_label,
    "days_disagree": _days_disagree,
    "covariate_imbalance": _imbalance,
    "outliers": _outliers,
    "baseline_conflict": _baseline_conflict,
    "prior_decides": _prior_decides,
    "prior_decides.stands": _prior_decides,
    "lift_conflict": _lift_conflict,
    "two_modes": _two_modes,
    "too_little_data": _too_little_data,
}
