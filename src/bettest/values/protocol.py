"""Protocols: an analysis written down before the test, as a TOML file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from bettest.values.errors import BettestError, one_of
from bettest.values.files import FilePath, expanded, load_toml, same_file
from bettest.values.frozen import FrozenMapping
from bettest.values.metric import Metric, told_apart
from bettest.values.options import AnalysisOptions, Option, options_of
from bettest.values.priors import PriorLike, prior_from_dict
from bettest.values.rules import RuleLike
from bettest.values.split import SplitLike

if TYPE_CHECKING:
    from bettest.values.policy import StoppingPolicy

FORMAT = 1
MAX_METRICS = 100
NAMED_PRIORS = ("flat", "default")  # any other text is a path
# The keys to which a protocol, or its caller, adds. Any other has one value.
ADDITIVE = ("where", "segments")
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
    "cap": Option("The quantile at which a metric is capped.", "proportion"),
    "quantile": Option("The quantile that a metric measures.", "proportion"),
    "margin": Option("The accepted harm.", "proportion"),
}


# The table of a warehouse that a text names, or `None` if the text is a path.
FindTable = Callable[[str], object]


class Origin(NamedTuple):
    """The file in which a metric is written, and the keys that it has there."""

    file: Path
    keys: frozenset[str]


@dataclass(frozen=True, eq=False)
class Protocol:
    """A protocol as it was read.

    Attributes:
        files: Its file, and then those that it extends.
        metrics: The `[[metric]]` tables.
        origins: Where each of them is written.
        figures: What each of them says for a plan.
        policy: The `[sequential]` table, if there is one.
        tables: The `[tables]` table: the files of each table of events and of the assignments,
            or their tables in a warehouse.
        options: The other keys, with priors built and paths taken from the protocol's folder.
            The task that uses them checks their names and values.
    """

    files: tuple[Path, ...]
    metrics: tuple[Metric, ...]
    origins: tuple[Origin, ...]
    figures: tuple[Mapping[str, Any], ...]
    policy: "StoppingPolicy | None"
    tables: Mapping[str, object]
    options: Mapping[str, Any]

    @property
    def path(self) -> Path:
        """Its own file."""
        return self.files[0]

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


def load_protocol(path: FilePath, find_table: FindTable | None = None) -> Protocol:
    """Read a protocol file, after any that it extends."""
    return _with_defaults(_load(path, find_table, ()))


def _load(path: FilePath, find_table: FindTable | None, extending: tuple[Path, ...]) -> Protocol:
    """A protocol as it is written. `extending` are the files that led to it."""
    file = expanded(path).absolute()
    chain = (*extending, file)
    if any(same_file(file, earlier) for earlier in extending):
        cycle = " extends ".join(one.name for one in chain)
        raise BettestError(f"extends goes round in a cycle: {cycle}. Remove one of those keys.")

    def build(layout: dict[str, Any]) -> Protocol:
        if (version := layout.pop("format", FORMAT)) != FORMAT:
            raise BettestError(f"its format is {version!r}, and this bettest reads {FORMAT}.")
        if (kind := layout.pop("kind", "protocol")) != "protocol":
            raise BettestError(f"its kind is {kind!r}, not 'protocol'. Is it a prior file?")
        if all(value in ([], {}) for value in layout.values()):
            raise BettestError(
                "there is nothing: list a metric, as [[metric]] with column = '...'."
            )
        shared = layout.pop("extends", None)
        own = _protocol(file, layout, find_table)
        if shared is None:
            return own
        if not (isinstance(shared, str) and shared):
            raise BettestError(f"extends takes the path of one protocol, not {shared!r:.60}.")
        return _extended(_load(file.parent / expanded(shared), find_table, chain), own)

    return load_toml(path, "protocol", build)


def _protocol(file: Path, layout: dict[str, Any], find_table: FindTable | None) -> Protocol:
    """What one file says, with paths taken from its folder."""
    tables = _tables(layout, file.parent, find_table)
    written = _listed(layout.pop("metric", []))
    written = [table if isinstance(table, dict) else {"column": table} for table in written]
    metrics = tuple(_metric(table, file.parent) for table in written)
    origins = tuple(Origin(file, frozenset(table)) for table in written)
    policy = None
    if "sequential" in layout:
        from bettest.values.policy import StoppingPolicy

        policy = StoppingPolicy.from_dict(layout.pop("sequential"))
    options = FrozenMapping(_values(layout, file.parent))
    figures = tuple(map(_figures, written))
    return Protocol((file,), metrics, origins, figures, policy, tables, options)


def _extended(shared: Protocol, own: Protocol) -> Protocol:
    """The shared metrics come first. A key or a table of the protocol's own replaces theirs."""
    metrics = shared.metrics + own.metrics
    names = {told_apart(metric, metrics).label for metric in own.metrics}
    for metric, origin in zip(shared.metrics, shared.origins, strict=True):
        if told_apart(metric, metrics).label in names:
            raise BettestError(
                f"two metrics are called {metric.label!r}, one here and one in {origin.file.name}: "
                "remove one of them, or give it another name."
            )
    options = {**shared.options, **own.options}
    for key in ADDITIVE:
        if key in shared.options and key in own.options:
            options[key] = added(shared.options[key], own.options[key])
    return Protocol(
        own.files + shared.files,
        metrics,
        shared.origins + own.origins,
        shared.figures + own.figures,
        own.policy or shared.policy,
        FrozenMapping({**shared.tables, **own.tables}),
        FrozenMapping(options),
    )


def added(*values: Any) -> list[str]:
    """Several values of a key that is `ADDITIVE`, as one."""
    texts: list[str] = []
    for value in values:
        if isinstance(value, Mapping):
            texts += [f"{column}={wanted}" for column, wanted in value.items()]
        else:
            texts += [value] if isinstance(value, str) else value
    return list(dict.fromkeys(texts))


def _with_defaults(protocol: Protocol) -> Protocol:
    """A goal that states no direction or prior takes those at the top, or else its policy's."""
    policy, options = protocol.policy, protocol.options
    metrics = [told_apart(metric, protocol.metrics) for metric in protocol.metrics]
    goals = [place for place, metric in enumerate(metrics) if metric.role == "goal"]
    for place in goals:
        defaults = {"lower_is_better": options.get("lower_is_better", False)}
        if policy and (policy.goal or metrics[goals[0]].label) == metrics[place].label:
            defaults["lower_is_better"] = options.get("lower_is_better", policy.lower_is_better)
            defaults["prior"] = None if "prior" in options else policy.prior
        stated = protocol.origins[place].keys
        unstated = {key: value for key, value in defaults.items() if key not in stated}
        metrics[place] = replace(metrics[place], **unstated)
    return replace(protocol, metrics=tuple(metrics))


def _tables(
    layout: dict[str, Any], folder: Path, find_table: FindTable | None
) -> Mapping[str, object]:
    """Take the tables out of a layout. The assignments may also be a key at the top."""
    tables = layout.pop("tables", {})
    if not (isinstance(tables, dict) and all(map(_is_texts, tables.values()))):
        raise BettestError(
            '[tables] takes a path or a list of paths for each name, as log = "a.csv".'
        )
    if "assignments" in layout:
        tables["assignments"] = value = layout.pop("assignments")
        if not _is_texts(value):
            raise BettestError(f"assignments takes a path or a list of paths, not {value!r:.60}.")

    def table(texts: list[str]) -> object:
        found = find_table(texts[0]) if find_table and len(texts) == 1 else None
        return [folder / expanded(path) for path in texts] if found is None else found

    return FrozenMapping((name, table(_listed(texts))) for name, texts in tables.items())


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
        elif key == "prior" and isinstance(value, dict):
            values[key] = prior_from_dict(value)
        elif key == "prior" and isinstance(value, str) and value not in NAMED_PRIORS:
            values[key] = folder / expanded(value)
    return values
