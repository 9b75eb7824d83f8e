"""Writing a stopping policy into a protocol, and keeping all else that is there."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bettest.evidence.arms import control_of_listed
from bettest.values.errors import BettestError, flag, one_of, option
from bettest.values.files import FilePath, load_toml, replacing
from bettest.values.metric import Metric
from bettest.values.policy import StoppingPolicy
from bettest.values.priors import as_prior
from bettest.values.protocol import FORMAT, Protocol, load_protocol
from bettest.values.rules import as_rule
from bettest.values.split import SplitLike, as_split, split_weights

_EXPLANATION = "Written by bettest plan. Thresholds are chances to beat the control."


def stated_in(path: FilePath, goal: str | None) -> dict[str, Any]:
    """What a protocol states of a goal's `prior`, `rule`, `lower_is_better` and `split`."""
    protocol = _existing(path)
    return {} if protocol is None else _stated(protocol, _goal_of(protocol, goal))


def save_policy(policy: StoppingPolicy, path: FilePath, goal: str | None) -> None:
    """Write the `[sequential]` table, and what it assumes wherever the protocol is silent."""
    import tomlkit

    protocol = _existing(path)
    document, stated, metric, newline = tomlkit.document(), {}, None, "\n"
    if protocol is None:
        document.update(format=FORMAT, kind="protocol")
    else:
        metric = _goal_of(protocol, goal)
        stated = _stated(protocol, metric)
        _refuse_differences(policy, stated, path)
        document = tomlkit.parse(protocol.path.read_text(encoding="utf-8-sig"))
        newline = "\r\n" if b"\r\n" in protocol.path.read_bytes() else "\n"
    table = replace(policy, goal=goal if metric is None else metric.label).to_dict()

    # Goals that are already there keep their meaning: a prior or a direction at the top would
    # become the default of each, so with several goals the policy alone holds them.
    several_goals = protocol is not None and len(_goals(protocol)) > 1
    for key in ("rule", "split", *(() if several_goals else ("lower_is_better", "prior"))):
        if key not in stated:
            document[key] = table[key]

    looks = tomlkit.array().multiline(True)
    for look in table.pop("looks"):
        looks.append(_inline(look))
    table |= {"prior": _inline(table["prior"]), "looks": looks}
    if "sequential" not in document:
        document["sequential"] = tomlkit.table().add(tomlkit.comment(_EXPLANATION))
    # Changed in place, since the comments above the next table belong to this one.
    sequential: Any = document["sequential"]
    for key in set(sequential) - set(table):
        del sequential[key]
    sequential.update(table)
    with replacing(path) as scratch:
        scratch.write_text(tomlkit.dumps(document), encoding="utf-8", newline=newline)


def _inline(values: Mapping[str, Any]) -> Any:
    import tomlkit

    table = tomlkit.inline_table()
    table.update({k: _inline(v) if isinstance(v, Mapping) else v for k, v in values.items()})
    return table


def _existing(path: FilePath) -> Protocol | None:
    """The protocol at `path`, if there is a file. Any other file is refused."""
    file = Path(path).expanduser()
    if not file.is_file() or not file.stat().st_size:
        return None
    try:
        protocol = load_protocol(file)
    except BettestError as error:
        raise BettestError(
            f"{error} It is not overwritten: correct it, or choose another name."
        ) from None
    if not (protocol.metrics or protocol.policy or "kind" in _top_level(file)):
        raise BettestError(
            f'{path} is not a protocol, so it is not overwritten: add kind = "protocol" at its '
            "top, or choose another name."
        )
    return protocol


def _top_level(file: Path) -> dict[str, Any]:
    return load_toml(file, "protocol", dict)


def _goals(protocol: Protocol) -> dict[str, Metric]:
    return {metric.label: metric for metric in protocol.metrics if metric.role == "goal"}


def _goal_of(protocol: Protocol, name: str | None) -> Metric | None:
    """The goal so named, or the only one, or that of the policy that is there."""
    goals = _goals(protocol)
    if not goals:
        return None
    if name is not None:
        return goals[one_of(name, "goal", goals)]
    if len(goals) == 1:
        return next(iter(goals.values()))
    if protocol.policy is not None and protocol.policy.goal in goals:
        return goals[protocol.policy.goal]
    raise BettestError(
        f"A stopping policy is for one goal, and the protocol has {', '.join(map(repr, goals))}: "
        f"choose one with {option('goal')}."
    )


def _stated(protocol: Protocol, goal: Metric | None) -> dict[str, Any]:
    keys = ("prior", "rule", "lower_is_better", "split")
    stated = {key: protocol.options[key] for key in keys if key in protocol.options}
    if goal is not None:
        if goal.prior is not None:
            stated["prior"] = goal.prior
        tables = _top_level(protocol.path)["metric"]
        table = (tables if isinstance(tables, list) else [tables])[protocol.metrics.index(goal)]
        is_said = isinstance(table, dict) and "lower_is_better" in table
        if is_said or len(_goals(protocol)) > 1:
            stated["lower_is_better"] = goal.lower_is_better
    if "split" in stated:
        stated["split"] = _control_first(stated["split"], protocol.options.get("control"))
    return stated


def _control_first(split: SplitLike, control: object) -> tuple[float, ...] | None:
    """A protocol's split as weights in order. "any" leaves the plan free, and gives `None`."""
    weights = split_weights(split)
    if not isinstance(weights, Mapping):
        return weights
    first = control_of_listed(list(weights), control)
    return (weights[first], *(weight for name, weight in weights.items() if name != first))


def _refuse_differences(policy: StoppingPolicy, stated: Mapping[str, Any], path: FilePath) -> None:
    theirs: dict[str, Any] = {
        "prior": as_prior(stated.get("prior", policy.prior)),
        "rule": as_rule(stated.get("rule", policy.rule)),
        "lower_is_better": flag(
            stated.get("lower_is_better", policy.lower_is_better), "lower_is_better"
        ),
        "split": as_split(stated.get("split") or policy.split, ["control", "treatment"]),
    }
    for key, value in theirs.items():
        ours = getattr(policy, key)
        if not (np.allclose(ours, value) if key == "split" else ours == value):
            raise BettestError(
                f"The protocol {path} has {key} = {value}, and this plan has {ours}. The analysis "
                f"would not follow the plan: drop {option(key)}, or change the protocol."
            )
