"""Protocols: an analysis written down before the test, as a TOML file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bettest.values.errors import BettestError, one_of
from bettest.values.files import FilePath, expanded, load_toml
from bettest.values.frozen import FrozenMapping
from bettest.values.metric import Metric
from bettest.values.options import AnalysisOptions, Option, options_of
from bettest.values.priors import PriorLike, prior_from_dict
from bettest.values.rules import RuleLike
from bettest.values.split import SplitLike

if TYPE_CHECKING:
    from bettest.values.policy import StoppingPolicy

FORMAT = 1
MAX_METRICS = 100
NAMED_PRIORS = ("flat", "default")  # any other text is a path
# What a metric's table may say for a plan, under the names of its options. Analyses ignore them.
FIGURES = {
    "baseline": Option("The control's rate.", "proportion"),
    "mean": Option("The control's mean, or its ratio.", "number"),
    "sd": Option("One user's standard deviation.", "number"),
    "variance_reduction": Option("The share of the variance that covariates remove.", "proportion"),
    "delay": Option("How long after assignment the outcomes come.", "other"),
}
# The keys that are checked as the file is read. The reader and `Metric` check the others.
_DECLARED = options_of(AnalysisOptions) | {
    "segments": Option("Columns, to which the caller may add.", "texts"),
    "cap": Option("A metric's quantile.", "proportion"),
    "margin": Option("The accepted harm.", "proportion"),
}


@dataclass(frozen=True, eq=False)
class Protocol:
    """A protocol as it was read.

    Attributes:
        path: Its file.
        metrics: The `[[metric]]` tables.
        figures: What each of them says for a plan.
        policy: The `[sequential]` table, if there is one.
        tables: The `[tables]` table: the files of each table of events, and of the assignments.
        options: The other keys, with priors built and paths taken from the protocol's folder.
            The task that uses them checks their names and values.
    """

    path: Path
    metrics: tuple[Metric, ...]
    figures: tuple[Mapping[str, Any], ...]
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


def check_metric_names(names: Sequence[str]) -> None:
    """Refuse too many metrics for a scorecard, or two of one name."""
    if len(names) > MAX_METRICS:
        raise BettestError(f"There are {len(names):,} metrics, past the limit of {MAX_METRICS}.")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise BettestError(f"Two metrics are called {repeated[0]!r}: give one of them a name.")


def load_protocol(path: FilePath) -> Protocol:
    """Read a protocol file."""
    file = expanded(path).absolute()
    return load_toml(path, "protocol", lambda layout: _protocol(file, layout))


def _protocol(file: Path, layout: dict[str, Any]) -> Protocol:
    if (version := layout.pop("format", FORMAT)) != FORMAT:
        raise BettestError(f"its format is {version!r}, and this bettest reads {FORMAT}.")
    if (kind := layout.pop("kind", "protocol")) != "protocol":
        raise BettestError(f"its kind is {kind!r}, not 'protocol'. Is it a prior file?")
    if all(value in ([], {}) for value in layout.values()):
        raise BettestError("there is nothing: list a metric, as [[metric]] with column = '...'.")
    files = _files(layout.pop("tables", {}), file.parent)
    tables = _listed(layout.pop("metric", []))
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
    return Protocol(file, tuple(metrics), tuple(map(_figures, tables)), policy, files, options)


def _files(tables: object, folder: Path) -> Mapping[str, list[Path]]:
    if not (isinstance(tables, dict) and all(map(_is_texts, tables.values()))):
        raise BettestError(
            '[tables] takes a path or a list of paths for each name, as log = "a.csv".'
        )
    return FrozenMapping(
        (name, [folder / expanded(path) for path in _listed(paths)])
        for name, paths in tables.items()
    )


def _metric(table: Mapping[str, Any], folder: Path) -> Metric:
    for key in table:
        one_of(key, "key of a metric", [*(field.name for field in fields(Metric)), *FIGURES])
    if "column" not in table:
        raise BettestError(f"a metric needs the key 'column', and has only {', '.join(table)}.")
    return Metric(**_values({key: table[key] for key in table if key not in FIGURES}, folder))


def _figures(table: Mapping[str, Any]) -> Mapping[str, Any]:
    return FrozenMapping(
        (key, figure.check(table[key], key)) for key, figure in FIGURES.items() if key in table
    )


def _is_texts(value: object) -> bool:
    """Whether it is text, or a list of texts."""
    return all(isinstance(one, str) for one in _listed(value))


def _listed(value: Any) -> list[Any]:
    """Wherever a protocol takes a list, one entry may stand alone."""
    return value if isinstance(value, list) else [value]


def _values(table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The keys of the protocol or of a metric, as Python takes them."""
    values = dict(table)
    for key, value in table.items():
        if key == "split" and value == {}:
            raise BettestError("split names no arms: give a weight for each, as [1, 1].")
        if key in _DECLARED:
            values[key] = _DECLARED[key].check(value, key)
        elif key == "where" and not (isinstance(value, dict) or _is_texts(value)):
            raise BettestError(
                f"where takes a condition, a list of them or values by column, not {value!r:.60}."
            )
        elif key == "assignments" and not _is_texts(value):
            raise BettestError(f"assignments takes a path or a list of paths, not {value!r:.60}.")
        elif key == "prior" and isinstance(value, dict):
            values[key] = prior_from_dict(value)
        elif (
            key in ("prior", "assignments") and isinstance(value, str) and value not in NAMED_PRIORS
        ):
            values[key] = folder / expanded(value)
    return values
