"""Writing a stopping policy into a protocol, and keeping all else that is there."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bettest.decision.scorecards import GUARDRAIL_PRIOR
from bettest.evidence.arms import control_of_listed
from bettest.values.errors import BettestError, flag, one_of, option
from bettest.values.files import FilePath, load_toml, replacing
from bettest.values.metric import Metric, Role
from bettest.values.policy import StoppingPolicy, planned_split
from bettest.values.priors import as_prior
from bettest.values.protocol import FORMAT, Protocol, load_protocol
from bettest.values.rules import as_rule
from bettest.values.split import SplitLike, split_weights
from bettest.values.window import as_window

_EXPLANATION = (
    "Written by bettest plan. Thresholds are chances to beat the control, less any margin."
)
_ASSUMED = ("prior", "rule", "lower_is_better", "split", "margin", "window")


def stated_in(path: FilePath, goal: str | None) -> dict[str, Any]:
    """What a protocol states of the metric that a policy is for, as keywords of `plan`."""
    if (protocol := existing_protocol(path)) is None:
        return {}
    metric = followed_metric(protocol, goal)
    stated = _stated(protocol, metric)
    if metric is not None and metric.role == "guardrail" and metric.prior is None:
        # That prior is wide so as to hide no harm. It is no forecast of what changes do.
        stated["analysis_prior"] = GUARDRAIL_PRIOR
    return stated


def save_policy(policy: StoppingPolicy, path: FilePath, goal: str | None) -> None:
    """Write the `[sequential]` table, and what it assumes wherever the protocol is silent."""
    import tomlkit

    protocol = existing_protocol(path)
    document, stated, metric, newline = tomlkit.document(), {}, None, "\n"
    if protocol is None:
        document.update(format=FORMAT, kind="protocol")
    else:
        metric = followed_metric(protocol, goal)
        stated = _stated(protocol, metric)
        _refuse_differences(policy, stated, path)
        document = tomlkit.parse(protocol.path.read_text(encoding="utf-8-sig"))
        newline = "\r\n" if b"\r\n" in protocol.path.read_bytes() else "\n"
    table = replace(policy, goal=goal if metric is None else metric.label).to_dict()
    unstated = {key: table[key] for key in _ASSUMED if key in table and key not in stated}

    # Metrics that are already there keep their meaning: a prior or a direction at the top would
    # become the default of each goal, so with several goals the policy alone holds them.
    at_top = ["rule", "split"]
    if protocol is None or metric is None or _named(protocol, "goal").keys() == {metric.label}:
        at_top += ["lower_is_better", "prior"]
    document.update({key: unstated[key] for key in at_top if key in unstated})
    if protocol is not None and metric is not None:
        own = ["margin", "window"]
        if metric.role == "guardrail":
            if metric.margin is None and not policy.margin:
                raise BettestError(
                    f"The protocol {path} has no goal, so nothing could show that an arm should "
                    f"ship: give {metric.label!r} a margin there, or with {option('margin')}."
                )
            own += ["prior"] * (policy.prior != GUARDRAIL_PRIOR)
        if added := {key: unstated[key] for key in own if key in unstated}:
            _add_to_metric(document, _own_place(protocol, metric, added), added)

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


def _own_place(protocol: Protocol, metric: Metric, keys: Mapping[str, Any]) -> int:
    """A metric's place in the protocol's own file. One that other tests share is not changed."""
    files, place = [origin.file for origin in protocol.origins], protocol.metrics.index(metric)
    if files[place] != protocol.path:
        raise BettestError(
            f"This plan gives {metric.label!r} a {' and a '.join(keys)}, and the metric is written "
            f"in {files[place].name}, which other protocols may extend too. State that there, or "
            f"move the metric to {protocol.path.name}."
        )
    return place - files.index(protocol.path)


def _add_to_metric(document: Any, place: int, keys: Mapping[str, Any]) -> None:
    """A metric may be written as a table or as its column alone, in a list or not."""
    is_list = isinstance(document["metric"], list)
    holder, at = (document["metric"], place) if is_list else (document, "metric")
    if isinstance(holder[at], Mapping):
        holder[at].update(_inline(keys))
    else:
        holder[at] = _inline({"column": holder[at], **keys})


def _inline(values: Mapping[str, Any]) -> Any:
    import tomlkit

    table = tomlkit.inline_table()
    table.update({k: _inline(v) if isinstance(v, Mapping) else v for k, v in values.items()})
    return table


def existing_protocol(path: FilePath) -> Protocol | None:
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


def _named(protocol: Protocol, role: Role) -> dict[str, Metric]:
    return {metric.label: metric for metric in protocol.metrics if metric.role == role}


def followed_metric(protocol: Protocol, name: str | None) -> Metric | None:
    """The goal so named, or the only one, or that of the policy that is there.

    Where there is no goal, a guardrail with a margin takes its place.
    """
    if not protocol.metrics:
        return None
    guardrails = _named(protocol, "guardrail")
    choices = _named(protocol, "goal") or guardrails
    if not choices:
        raise BettestError(
            "The protocol only watches its metrics, so there is nothing for a policy to decide: "
            "add a goal, or a guardrail with a margin."
        )
    if name is not None:
        return choices[one_of(name, "goal", choices)]
    if choices is guardrails:
        choices = {
            label: one for label, one in choices.items() if one.margin is not None
        } or choices
    if len(choices) == 1:
        return next(iter(choices.values()))
    if protocol.policy is not None and protocol.policy.goal in choices:
        return choices[protocol.policy.goal]
    raise BettestError(
        f"A stopping policy is for one metric, and the protocol has {', '.join(map(repr, choices))}"
        f": choose one with {option('goal')}."
    )


def _stated(protocol: Protocol, metric: Metric | None) -> dict[str, Any]:
    is_guardrail = metric is not None and metric.role == "guardrail"
    keys = ["rule", "split", "window", *([] if is_guardrail else ["prior", "lower_is_better"])]
    stated = {key: protocol.options[key] for key in keys if key in protocol.options}
    if metric is not None:
        own = {"prior": metric.prior, "margin": metric.margin, "window": metric.window}
        stated |= {key: value for key, value in own.items() if value is not None}
        is_said = "lower_is_better" in protocol.origins[protocol.metrics.index(metric)].keys
        if is_said or len(_named(protocol, "goal")) != 1:
            stated["lower_is_better"] = metric.lower_is_better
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
        "split": planned_split(stated.get("split") or policy.split),
        "margin": stated.get("margin", policy.margin),
        "window": as_window(stated.get("window", policy.window)),
    }
    for key, value in theirs.items():
        ours = getattr(policy, key)
        if key == "split":
            agree = len(ours) == len(value) and np.allclose(ours, value)
        else:
            agree = ours[:2] == value[:2] if key == "window" and ours else ours == value
        if not agree:
            raise BettestError(
                f"The protocol {path} has {key} = {value}, and this plan has {ours}. The analysis "
                f"would not follow the plan: give {option(key)} the protocol's value, or change "
                "the protocol."
            )
