"""How much longer a test under a stopping policy is likely to run."""

import numpy as np

from bettest.decision.criterion import Criterion
from bettest.inference.outcomes import lift_given
from bettest.lookahead.design import Design
from bettest.lookahead.scores import ScoreScale
from bettest.lookahead.walk import Corridor, ScoreWalk
from bettest.values.policy import StoppingPolicy

UPPER_SHARE = 0.9
_WIDEST_SCORE = 8.0  # where a closed exit, or an extreme score, is put on the grid
_NARROW = 0.01  # half the width of the band of scores that stands for today's
# A step of under this share of the visitors so far would need a very fine grid, and adds little.
_SHORTEST_STEP = 0.002


def visitors_left(
    policy: StoppingPolicy, criterion: Criterion, visitors: float, chance: float
) -> tuple[float, float, float]:
    """The further visitors: on average, for `UPPER_SHARE` of such tests, and at most.

    Today counts as a first look, which only tests with today's chance to beat the control pass.
    Their true lifts then have today's posterior.
    """
    _, sizes, ship_above, stop_below = np.array(policy.looks, dtype=float).T
    most = float(sizes[-1] - visitors)
    start = max(visitors, sizes[0] / 20)
    ahead = sizes > start * (1 + _SHORTEST_STEP)
    if not ahead.any():
        return most, most, most
    sizes, design = np.r_[start, sizes[ahead]], Design.of_policy(policy)
    scale, scores = ScoreScale(design, criterion), []
    for chances, closed in ((stop_below, -_WIDEST_SCORE), (ship_above, _WIDEST_SCORE)):
        chances = np.r_[chance, chances[ahead]]
        found = np.where(np.isnan(chances), closed, scale.score_with(sizes, np.nan_to_num(chances)))
        found[0] = found[0] if np.isfinite(found[0]) else 0.0
        scores.append(found.clip(-_WIDEST_SCORE, _WIDEST_SCORE))
    corridor = Corridor(*scores)
    corridor.stop_below[0] -= _NARROW
    corridor.ship_above[0] += _NARROW

    walk = ScoreWalk(design.information(sizes), corridor)
    truth = lift_given(policy.prior, policy.baseline if policy.sd is None else None)
    lifts, weights = walk.true_lifts(design, truth)
    masses = walk.masses(criterion.gain_sign * design.effect_size(lifts), weights[:, None])
    running = walk.exits(corridor, masses).continues[:, 0]
    running /= max(running[0], np.finfo(float).tiny)
    sizes[0] = visitors
    mean = sizes[1] - visitors + np.diff(sizes)[1:] @ running[1:-1]
    upper = sizes[1 + np.argmax(running[1:] <= 1 - UPPER_SHARE)] - visitors
    return float(mean), float(upper), most
