"""`overview` and its result: the scorecard of every protocol in a folder, from one read."""

import math
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, get_args

from bettest.evidence.experiment import Experiment
from bettest.readers.options import Source
from bettest.tasks.result import Result
from bettest.tasks.scorecard import Line, Scorecard
from bettest.tasks.scoring import Request, ScorecardOptions, are_totals, check_option_names
from bettest.values import words
from bettest.values.errors import BettestError, one_of
from bettest.values.files import FilePath, expanded, load_toml
from bettest.values.priors import PriorLike, load_prior
from bettest.values.progress import track
from bettest.values.protocol import FindTable, load_protocol
from bettest.values.version import VERSION

if TYPE_CHECKING:
    import pandas

# What a person has to see to, the most pressing first.
Action = Literal["breach", "stop", "drop", "ship", "withheld", "error"]
ACTIONS: tuple[Action, ...] = get_args(Action)
_OF_VERDICT: dict[str, Action] = {"keep_control": "stop", "ship": "ship", "withheld": "withheld"}
_NO_SCORECARD: dict[str, Any] = {
    **dict.fromkeys(["verdict", "candidate", "sequential"]),
    **dict.fromkeys(["waiting_for", "findings", "metrics", "notes"], ()),
    "version": VERSION,
}


@dataclass(frozen=True, eq=False)
class Entry:
    """One protocol of an overview, named for its file, with its scorecard or else its error."""

    name: str
    scorecard: Scorecard | None = None
    error: str | None = None

    @property
    def breaches(self) -> list[tuple[str, Line]]:
        """Each arm that still runs, with each guardrail that it breaches."""
        if (card := self.scorecard) is None:
            return []
        stopped = card.sequential.stopped if card.sequential else ()
        return [
            (arm, line)
            for line in card.metrics
            for arm, status in zip(card.arms[1:], line.statuses, strict=True)
            if status == "breached" and arm not in stopped
        ]

    @property
    def signals(self) -> set[str]:
        """Its verdict, with "drop" if there is an arm to drop, and "breach" if there is any."""
        if (card := self.scorecard) is None:
            return {"error"}
        others = {"drop": card.sequential and card.sequential.drop, "breach": self.breaches}
        return {card.verdict, *(name for name, found in others.items() if found)}

    @property
    def action(self) -> Action | None:
        """What it needs a person for today, if anything. To ship one arm ends the others."""
        actions = {_OF_VERDICT.get(signal, signal) for signal in self.signals}
        return "ship" if "ship" in actions else next((x for x in ACTIONS if x in actions), None)

    @property
    def _data(self) -> list[Experiment]:
        found = (line.analysis.data for line in self.scorecard.metrics) if self.scorecard else ()
        return [data for data in found if isinstance(data, Experiment)]

    @property
    def day(self) -> int | None:
        """Which day the test is on, if the data have dates. Windows go on after the last joins."""
        if not (days := [day for data in self._data for day in data.days]):
            return None
        ends = [data.archive.cohorts.as_of for data in self._data if data.archive.cohorts]
        return math.ceil(max([max(days) + 1, *ends]) - min(days) - 1e-9)

    @property
    def as_of(self) -> str | None:
        """When its data end, if that is known."""
        ends = [data.as_of for data in self._data if data.as_of]
        last_days = [words.day(data.day_named(data.days[-1])) for data in self._data if data.days]
        return max(ends or last_days, default=None)

    @property
    def days_left(self) -> float | None:
        """What a policy expects. With none, the days until enough have completed their windows."""
        if (card := self.scorecard) is None or card.verdict == "withheld":
            return None
        if card.sequential is not None:
            return card.sequential.days_left
        if card.verdict != "undecided":
            return 0.0
        known = (line.analysis.follow_up for line in card.metrics if line.role != "watch")
        return max((one.days_to_verdict for one in known if one), default=0.0) or None

    @property
    def goal(self) -> Line | None:
        """The goal that a policy follows, or else the first."""
        if (card := self.scorecard) is None:
            return None
        goals = [line for line in card.metrics if line.role == "goal"]
        return min(goals, key=lambda line: line.name != card.followed, default=None)

    def summary(self) -> dict[str, Any]:
        """What an overview says of it, beside its scorecard."""
        keys = ("name", "error", "action", "day", "as_of", "days_left")
        return {key: getattr(self, key) for key in keys}

    def comparisons(self) -> Iterator[dict[str, Any]]:
        """Rows of an archive: each arm's lift on the goal, adjusted, and before any prior."""
        card, goal = self.scorecard, self.goal
        if card is None or goal is None or card.verdict == "withheld":
            return
        for arm, status in zip(goal.analysis.arms[1:], goal.statuses, strict=True):
            lift, error = arm["observed_lift"], arm["standard_error"]
            if status == "withheld" or "problem" in arm or not 0 < error < math.inf:
                continue
            yield {
                "experiment": self.name,
                "variant": arm["name"],
                "metric": goal.name,
                "lower_is_better": goal.analysis.lower_is_better,
                "lift": lift,
                "standard_error": error,
                "scorecard_verdict": card.verdict,
                "shipped": card.verdict == "ship" and arm["name"] == card.candidate,
            }


@dataclass(frozen=True, repr=False, eq=False)
class Overview(Result):
    """What `overview` returns. `result["one-page"]` is the scorecard of `one-page.toml`.

    Attributes:
        folder: Where the protocols are.
        experiments: One for each protocol, by name: its `name`, `scorecard`, `error`, `action`,
            `day` and `days_left`.
        notes: The files of the folder that are not experiments.
        inputs: The files that it was read from.

    Examples:
        >>> import bettest as bt
        >>> result = bt.overview("examples/live")
        >>> result["one-page"].verdict
        'ship'
        >>> [test.name for test in result.experiments if test.action == "breach"]
        ['upsell']
    """

    topic = "overview"

    folder: Path
    experiments: tuple[Entry, ...]
    notes: tuple[str, ...] = field(default=())
    inputs: tuple[Path, ...] = field(default=())

    def __getitem__(self, name: str) -> Scorecard:
        tests = {test.name: test for test in self.experiments}
        test = tests[one_of(name, "experiment", tests)]
        if test.scorecard is None:
            raise BettestError(test.error)
        return test.scorecard

    def __iter__(self) -> Iterator[str]:
        return (test.name for test in self.experiments)

    def to_archive(self) -> "pandas.DataFrame":
        """A row for each treatment of each test, for `learn_prior` and `total_impact`.

        Tests that still run are in it, since those that end early have the largest lifts. Those
        that are broken or withheld are not.
        """
        import pandas

        return pandas.DataFrame([row for test in self.experiments for row in test.comparisons()])

    def _rows(self) -> list[dict[str, Any]]:
        return [
            test.summary()
            | {key: getattr(test.scorecard, key, None) for key in ("verdict", "candidate")}
            for test in self.experiments
        ]

    def _fields(self) -> dict[str, Any]:
        return {
            "experiments": [
                test.summary() | (test.scorecard.to_dict() if test.scorecard else _NO_SCORECARD)
                for test in self.experiments
            ]
        }


def overview(
    folder: FilePath,
    source: Source = None,
    prior: PriorLike = None,
    **options: Unpack[ScorecardOptions],
) -> Overview:
    """Give the scorecard of every protocol in a folder, reading shared tables once.

    A broken protocol is an entry with its error, and stops no other. A file that others extend is
    no experiment unless it names one, and nor is a prior file.

    Args:
        folder: It holds the protocols, as `.toml` files. Folders within it are not searched.
        source: The events, as `scorecard` takes them, unless the protocols name their tables.
        prior: That of each goal, where the protocols state none.
        **options: Those of `scorecard`, such as `assignments` and `as_of`, for every protocol.

    Returns:
        Each test's scorecard, and what it needs a person for. `write_report` makes it a page.

    Examples:
        >>> import bettest as bt
        >>> result = bt.overview("examples/live", as_of="2026-03-20")
        >>> test = result.experiments[0]
        >>> test.name, test.day, test.scorecard.verdict
        ('free-shipping', 19, 'continue')
    """
    return overview_of(folder, source, {"prior": prior, **options})


def overview_of(
    folder: FilePath,
    source: Source,
    options: Mapping[str, Any],
    find_table: FindTable | None = None,
) -> Overview:
    """`overview`, where protocols may name the tables of a warehouse."""
    check_option_names(options, "argument")
    files, others = protocols_in(folder)
    requests: dict[str, Request] = {}
    cards: dict[str, Scorecard] = {}
    errors: dict[str, str] = {}
    for file in files:
        with _noting(errors, file.stem):
            requests[file.stem] = Request.of(source, (), load_protocol(file, find_table), options)
    for names in track(_by_tables(requests), "Reading the tables"):
        found = _read([requests[name] for name in names])
        for name, data in zip(names, found, strict=True):
            with _noting(errors, name):
                if isinstance(data, Exception):
                    raise data
                card = requests[name].judge(data)
                # These are worked out when first asked for, and may fail.
                _ = card.verdict, card.findings
                cards[name] = card
        unpicked = {name for name in names if "experiment" not in requests[name].options}
        for name in unpicked & errors.keys() if len(unpicked) < len(names) else ():
            errors[name] += ' Unlike others on these tables, it has no key experiment = "...".'

    inputs = [*files, *others, *(path for card in cards.values() for path in card.inputs)]
    inputs += [
        path for one in requests.values() for x in _tables(one).values() for path in _paths(x)
    ]
    skipped = words.listed([file.name for file in others] or [""], most=8)
    return Overview(
        expanded(folder),
        tuple(Entry(file.stem, cards.get(file.stem), errors.get(file.stem)) for file in files),
        (f"Shared files, which are not experiments: {skipped}.",) * bool(others),
        tuple(dict.fromkeys(inputs)),
    )


@contextmanager
def _noting(errors: dict[str, str], name: str) -> Iterator[None]:
    """Keep one protocol's failure from the others, even where the fault is bettest's own."""
    try:
        yield
    except BettestError as error:
        errors[name] = str(error)
    except Exception as error:
        errors[name] = (
            f"bettest itself failed on this protocol ({type(error).__name__}: {error}). Run it "
            "alone, with bettest analyze --protocol, to see where."
        )


def protocols_in(folder: FilePath) -> tuple[list[Path], list[Path]]:
    """The folder's protocols of experiments, and its other TOML files, by name."""
    try:
        paths = sorted(expanded(folder).iterdir(), key=lambda path: path.stem)
    except OSError as error:
        raise BettestError(
            f"Cannot read {folder} as a folder of protocols: {error.strerror}."
        ) from None
    files = [path for path in paths if path.suffix == ".toml" and not path.name.startswith(".")]
    layouts = {file: _layout(file) for file in files}
    parents = {
        _real(file): _real(file.parent / expanded(layout["extends"]))
        for file, layout in layouts.items()
        if isinstance(layout.get("extends"), str)
    }
    others = [
        file
        for file, layout in layouts.items()
        if _is_prior(file) or ("experiment" not in layout and _is_shared(_real(file), parents))
    ]
    if len(others) == len(files):
        raise BettestError(
            f"The folder {folder} holds no protocols: add a .toml file for each test."
        )
    return [file for file in files if file not in others], others


def _layout(file: Path) -> dict[str, Any]:
    with suppress(BettestError):  # it comes again when the file is read as a protocol
        return load_toml(file, "protocol", dict)
    return {}


def _is_prior(file: Path) -> bool:
    with suppress(BettestError):
        return bool(load_prior(file))
    return False


def _is_shared(file: Path, parents: Mapping[Path, Path]) -> bool:
    """Whether another file extends it. Those of a cycle must still show their error."""
    ancestor: Path | None = file
    for _ in parents:
        if (ancestor := ancestor and parents.get(ancestor)) == file:
            return False
    return file in parents.values()


def _real(path: FilePath) -> Path:
    return Path(os.path.realpath(path))  # which, unlike Path.resolve, allows a loop of links


def _tables(request: Request) -> dict[str, Source]:
    """All its tables by name, or none if it must be read on its own."""
    source, assignments = request.source, request.options.get("assignments")
    if source is None or are_totals(source):
        return {}
    tables = dict(source) if isinstance(source, Mapping) else {"events": source}
    if assignments is None:
        return tables
    return {} if "assignments" in tables else tables | {"assignments": assignments}


def _paths(table: Source) -> tuple[Path, ...]:
    items = table if isinstance(table, list | tuple) else [table]
    return tuple(_real(expanded(item)) for item in items if isinstance(item, str | os.PathLike))


def _by_tables(requests: Mapping[str, Request]) -> list[list[str]]:
    """The names of the requests, in groups that have the same tables."""
    groups: dict[Hashable, list[str]] = {}
    for name, request in requests.items():
        tables = frozenset((key, _paths(x) or id(x)) for key, x in _tables(request).items())
        groups.setdefault(tables or name, []).append(name)
    return list(groups.values())


def _read(requests: Sequence[Request]) -> Sequence[list[Experiment] | Exception]:
    """The data of one group's requests, or what stopped each."""
    from bettest.readers.experiment import read_together

    try:
        if len(requests) == 1:
            return [requests[0].read()]
        asked = [
            (one.metrics, {k: v for k, v in one.reading.items() if k != "assignments"})
            for one in requests
        ]
        return read_together(_tables(requests[0]), asked)
    except Exception as error:
        return [error] if len(requests) == 1 else [_read([one])[0] for one in requests]
