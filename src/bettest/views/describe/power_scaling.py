"""The result of a user's own model under narrower and wider priors, in words."""

from bettest.decision.thresholds import USUAL, Thresholds
from bettest.decision.verdicts import VERDICT_WORDS
from bettest.tasks.analyze.power_scaling import HIGHEST_PARETO_K, LEAST_ESS, PowerScaling
from bettest.values import words
from bettest.views.describe import description
from bettest.views.document import LIFT_HEADER, Block, Document, Table, lift_cells

_MOST_NAMED = 4


@description.register
def _power_scaling(found: PowerScaling, thresholds: Thresholds = USUAL) -> Document:
    cases, rows = {case.scale: case for case in found.cases}, []
    for weights in found.weights:
        label, cells = found.in_words(weights.scale), [*lift_cells({}, thresholds), "unreliable"]
        if case := cases.get(weights.scale):
            label += " (used)" * case.used
            cells = [*lift_cells(case.figures, thresholds), VERDICT_WORDS[case.verdict]]
        pareto_k = "" if weights.pareto_k is None else f"{weights.pareto_k:.2f}"
        rows.append([label, *cells, pareto_k, f"{weights.ess:,.0f}"])
    blocks: list[Block] = [Table(["Width", *LIFT_HEADER, "Rule says", "Pareto k", "ESS"], rows)]
    if len(found.cases) < len(found.weights):
        blocks.append(
            'Where a row says "unreliable", too few draws carry the importance weights: Pareto k '
            f"is over {HIGHEST_PARETO_K}, or the effective sample size (ESS) is under "
            f"{LEAST_ESS}. To see the result under that prior, fit the model with it."
        )
    return Document("Does the prior matter?", _headline(found), [*blocks, _what_was_scaled(found)])


def _headline(found: PowerScaling) -> str:
    flips = [
        f"{'under' if flip.direction == 'narrower' else 'over'} about {flip.scale:.2g} times as "
        f"wide, to {words.quoted(VERDICT_WORDS[flip.verdict])}"
        for flip in found.flips
    ]
    if flips:
        return f"The rule's answer flips when the prior is {'; and '.join(flips)}."
    narrowest, widest = found.searched
    widths = f"from {narrowest:.2g} to {widest:.2g} times as wide"
    if narrowest <= 1 / 2 and widest >= 2:
        return f"The rule gives one answer for every prior {widths}."
    return (
        "These draws cannot tell whether the prior matters: they stand only for priors "
        f"{widths}, which all give one answer."
    )


def _what_was_scaled(found: PowerScaling) -> str:
    names = words.listed([words.quoted(name) for name in found.variables], _MOST_NAMED)
    how = "raised to the power 1 / width², which for a Normal multiplies the sd by the width."
    if len(found.variables) == 1:
        return f"The prior of {names} was {how}"
    return (
        f"The priors of {names} were all {how} To vary the lift's prior alone, name its variables "
        "in compute_log_prior's var_names."
    )
