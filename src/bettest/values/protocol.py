"""Protocols: an analysis written down before the test, as a TOML file."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bettest.values.errors import BettestError, one_of
from bettest.values.files import FilePath, expanded, load_toml
from bettest.values.frozen import FrozenMapping
from bettest.values.metric import Metric
from bettest.values.options import AnalysisOptions, options_of
from bettest.values.priors import PriorLike, prior_from_dict
from bettest.values.rules import RuleLike
from bettest.values.split import SplitLike
from bettest.values.words import read_proportion

if TYPE_CHECKING:
    from bettest.values.policy import StoppingPolicy

FORMAT = 1
# TOML has no percent sign, so these keys of a metric may be text such as "10%".
_PROPORTIONS = ("cap", "margin")


@dataclass(frozen=True, eq=False)
class Protocol:
    """A protocol as it was read.

    Attributes:
        path: Its file.
        metrics: The `[[metric]]` tables.
        policy: The `[sequential]` table, if there is one.
        tables: The `[tables]` table: the files of each table of events, and of the assignments.
        options: The other keys, with priors built and paths taken from the protocol's folder.
            The task that uses them checks their names and values.
    """

    path: Path
    metrics: tuple[Metric, ...]
    policy: "StoppingPolicy | None"
    tables: Mapping[str, list[Path]]
    options: Mapping[str, Any]

    @property
    def prior(self) -> PriorLike:
        """The prior of each goal that has none of its own, if it states one."""
        return self.options.get("prior")

    @property
    def rule(self) -> RuleLike:
        """When to ship, if it says."""
        return self.options.get("rule")

    @property
    def split(self) -> SplitLike:
        """The planned split, if it states one."""
        return self.options.get("split")


def load_protocol(path: FilePath) -> Protocol:
    """Read a protocol file."""
    file = expanded(path).absolute()
    return load_toml(path, "protocol", lambda layout: _protocol(file, layout))


def _protocol(file: Path, layout: dict[str, Any]) -> Protocol:
    if (version := layout.pop("format", FORMAT)) != FORMAT:
        raise BettestError(f"its format is {version!r}, and this bettest reads {FORMAT}.")
    if (kind := layout.pop("kind", "protocol")) != "protocol":
        raise BettestError(f"its kind is {kind!r}, not 'protocol'. Is it a prior file?")
    if not layout:
        raise BettestError("there is nothing: list a metric, as [[metric]] with column = '...'.")
    for name, declared in options_of(AnalysisOptions).items():
        if name in layout:
            layout[name] = declared.check(layout[name], name)
    files = _files(layout.pop("tables", {}), file.parent)
    tables = layout.pop("metric", [])
    tables = tables if isinstance(tables, list) else [tables]
    tables = [table if isinstance(table, dict) else {"column": table} for table in tables]
    metrics = [_metric(table, file.parent) for table in tables]
    policy = None
    if "sequential" in layout:
        from bettest.values.policy import StoppingPolicy

        policy = StoppingPolicy.from_dict(layout.pop("sequential"))

    # A goal that states no direction or prior takes those at the top, or else its policy's.
    goals = [place for place, metric in enumerate(metrics) if metric.role == "goal"]
    for place in goals:
        defaults = {"lower_is_better": layout.get("lower_is_better", False)}
        if policy and (policy.goal or metrics[goals[0]].label) == metrics[place].label:
            defaults["lower_is_better"] = layout.get("lower_is_better", policy.lower_is_better)
            defaults["prior"] = None if "prior" in layout else policy.prior
        unstated = {key: value for key, value in defaults.items() if key not in tables[place]}
        metrics[place] = replace(metrics[place], **unstated)
    options = FrozenMapping(_values(layout, file.parent))
    return Protocol(file, tuple(metrics), policy, files, options)


def _files(tables: object, folder: Path) -> Mapping[str, list[Path]]:
    wrong = BettestError(
        '[tables] takes a path or a list of paths for each name, as log = "a.csv".'
    )
    if not isinstance(tables, dict):
        raise wrong
    listed = {name: paths if isinstance(paths, list) else [paths] for name, paths in tables.items()}
    if not all(isinstance(path, str) for paths in listed.values() for path in paths):
        raise wrong
    return FrozenMapping(
        (name, [folder / expanded(path) for path in paths]) for name, paths in listed.items()
    )


def _metric(table: Mapping[str, Any], folder: Path) -> Metric:
    for key in table:
        one_of(key, "key of a metric", [field.name for field in fields(Metric)])
    if "column" not in table:
        raise BettestError(f"a metric needs the key 'column', and has only {', '.join(table)}.")
    return Metric(**_values(table, folder))


def _values(table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    values = dict(table)
    for key, value in table.items():
        if key in _PROPORTIONS and isinstance(value, str):
            values[key] = read_proportion(value)
        elif key == "prior" and isinstance(value, dict):
            values[key] = prior_from_dict(value)
        elif (
            key in ("prior", "assignments")
            and isinstance(value, str)
            and value not in ("flat", "default")
        ):
            values[key] = folder / expanded(value)
    return values
