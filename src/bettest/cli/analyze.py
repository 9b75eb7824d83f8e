"""`bettest analyze`: one experiment, a scorecard of several metrics, or an archive."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

import bettest
from bettest.cli import CHOSEN_VERDICT, options
from bettest.cli.output import (
    Output,
    check_table_path,
    print_table_as_json,
    with_output,
    write_table,
)
from bettest.cli.warehouse import Warehouse
from bettest.decision.verdicts import VERDICT_WORDS
from bettest.evidence.arms import LiftEstimate, Measurements
from bettest.evidence.experiment import Data, Experiment
from bettest.values.errors import BettestError, one_of
from bettest.values.metric import Metric
from bettest.values.words import read_count, read_number, read_proportion

_FOR_SCORECARDS = ("protocol", "guardrails", "margins", "lower")
# The only options of an analysis that an archive takes, as they are when left out.
_FOR_ARCHIVES: dict[str, Any] = {
    "prior": None,
    "rule": None,
    "lower_is_better": False,
    "split": None,
}

# A typed arm: 200/10000, new=230/10000 or mean+-sd/visitors.
_NUMBER = r"[-+−]?(?:\.?\d[\d.,_]*(?:e[-+]?\d+)?|nan|inf)"
_ARM = re.compile(
    rf"(?:(?P<name>.+)=)?(?P<value>{_NUMBER})(?:(?:\+-|\+/-|±)(?P<sd>{_NUMBER}))?/(?P<size>{_NUMBER})",
    re.IGNORECASE | re.DOTALL,
)
# Meant as an arm, though not readable as one, such as 200/10k.
_NEARLY = re.compile(r"(.+=)?\d[\d.,%a-z]*/\d[\d.,]*[%a-z]?", re.IGNORECASE)


# Unknown options are let through so that -5/100 is refused as a count, not as an option.
@click.command("analyze", context_settings={"ignore_unknown_options": True})
@click.argument("sources", nargs=-1, metavar="ARMS_OR_FILES...")
@options.prior
@options.declared("rule", "lower_is_better", "split")
@click.option("--lift", help="A lift from another tool, as 3.1%; or an archive's column of them.")
@click.option("--standard-error", help="The standard error of --lift, or their column.")
@options.declared("method", "ci_prob", "ci_kind", "worthwhile", "rope", "per_day")
@options.declared("sensitivity", "cross_check", "draws", "random_seed")
@click.option("--protocol", metavar="FILE", help="Follow the analysis that this file lays down.")
@click.option(
    "--guardrail",
    "guardrails",
    metavar="COLUMN",
    multiple=True,
    help="A metric that must not be harmed, beside the goals of --metric. Repeatable.",
)
@click.option(
    "--margin",
    "margins",
    metavar="[METRIC=]HARM",
    multiple=True,
    help="The harm that one metric accepts, as refunds=10%, or that all guardrails do. With no "
    "guardrails, that the goals do. Repeatable.",
)
@click.option(
    "--lower",
    metavar="METRIC",
    multiple=True,
    help="One of several metrics for which lower is better. Repeatable.",
)
@options.with_reading
@click.option("--output", "table_path", metavar="FILE", help="Save an archive's table of results.")
@click.option(
    "--fail-on",
    type=click.Choice(list(VERDICT_WORDS)),
    multiple=True,
    help=f"Exit with {CHOSEN_VERDICT} on this verdict, for pipelines. Repeatable.",
)
@with_output
def analyze(
    sources: tuple[str, ...],
    reading: dict[str, Any],
    lift: str | None,
    standard_error: str | None,
    table_path: str | None,
    fail_on: tuple[str, ...],
    output: Output,
    **arguments: Any,
) -> None:
    """Analyze an experiment on one metric or several, or an archive of experiments.

    Type each arm as conversions/visitors or mean+-sd/visitors, the control first. Or give CSV,
    Parquet or xlsx files ('-' is standard input) with a row an event, a user, an arm or a day.

    \b
      bettest analyze 200/10000 350/10000
      bettest analyze old=200/10000 new=230/10000 --prior prior.toml --report report.html
      bettest analyze users.csv --variant version --metric converted --control gate_30
      bettest analyze users.csv --metric converted --guardrail revenue --margin 2%
      bettest analyze users.csv --protocol checkout.toml
      bettest analyze archive.csv --by experiment --output results.csv
    """
    _refuse_unknown_options(sources)
    card = options.given({name: arguments.pop(name) for name in _FOR_SCORECARDS})
    # An option that was left out must not contradict a protocol.
    analysis = options.given(arguments)
    estimate = options.given({"lift": lift, "standard_error": standard_error})
    several = bool(card.keys() - {"margins"}) or isinstance(reading.get("metric"), tuple)

    if table_path == "":
        raise BettestError("--output needs the name of a file.")
    if "by" in reading or table_path:
        if several:
            raise BettestError("An archive is analyzed a metric at a time: give one --metric.")
        _refuse(list(card), "an archive")
        verdicts = _analyze_archive(sources, reading | estimate, analysis, table_path, output)
    else:
        result: bettest.Analysis | bettest.Scorecard
        if several:
            _refuse(list(estimate), "a scorecard")
            result = _scorecard(sources, reading, analysis, **card)
        else:
            data = _data(sources, reading, lift, standard_error)
            if card:
                data, analysis["metric"] = _with_a_margin(data, card["margins"])
            result = bettest.analyze(data, **analysis, progressbar=_on_terminal())
        # The JSON holds all that the report shows, so that the two can be held against each other.
        output.emit(result.in_full() if output.report and output.as_json else result)
        verdicts = [result.verdict]
    if any(verdict in fail_on for verdict in verdicts):
        sys.exit(CHOSEN_VERDICT)


def _refuse_unknown_options(sources: tuple[str, ...]) -> None:
    for source in sources:
        if source.startswith("--") and not _is_typed(source):
            known = [flag for parameter in analyze.params for flag in parameter.opts]
            raise click.NoSuchOption(source.partition("=")[0], possibilities=known)


def _refuse(names: list[str], what: str) -> None:
    if names:
        flag = next(option.opts[0] for option in analyze.params if option.name == names[0])
        raise BettestError(f"{flag} does not apply to {what}: drop it.")


def _on_terminal() -> bool:
    """Whether someone is watching, so that long work should show its progress."""
    return sys.stderr is not None and sys.stderr.isatty() and sys.stdout.isatty()


def _data(
    sources: tuple[str, ...], reading: dict[str, Any], lift: str | None, error: str | None
) -> Data:
    """What to analyze: a lift with its standard error, typed arms, or the table in the files."""
    if lift is not None or error is not None:
        if lift is None or error is None or sources:
            raise BettestError(
                "Give --lift and --standard-error together, and no arms. For the columns of an "
                "archive, add --by or --output."
            )
        _refuse(list(reading), "a lift with its standard error")
        return LiftEstimate(read_proportion(lift), read_proportion(error))
    source = _source(sources, reading)
    return source if isinstance(source, Experiment) else bettest.read_experiment(source, **reading)


def _source(sources: tuple[str, ...], reading: dict[str, Any]) -> Experiment | str | list[str]:
    """Typed arms, or the files to read."""
    if not sources:
        raise BettestError("Give the arms, as in 'bettest analyze 200/10000 350/10000', or a file.")
    if any(map(_is_typed, sources)):
        _refuse([name for name in reading if name != "control"], "typed arms")
        return _typed_experiment(sources, reading.get("control"))
    return sources[0] if len(sources) == 1 else list(sources)


def _is_typed(text: str) -> bool:
    """Whether an argument is meant as an arm, and not as a file."""
    # Path.exists would raise on a name that is too long for a file.
    return bool(_ARM.fullmatch(text) or _NEARLY.fullmatch(text)) and not os.path.exists(text)  # noqa: PTH110


def _typed_experiment(texts: Sequence[str], control: str | None) -> Experiment:
    """Unnamed arms are the control and then the treatments, in the order typed."""
    arms: dict[str, Measurements | tuple[float, float]] = {}
    for index, text in enumerate(texts):
        if not (parts := _ARM.fullmatch(text)):
            raise BettestError(
                f"Cannot read {text!r} as an arm: write conversions/visitors, as 200/10000, and "
                "do not mix typed arms with files."
            )
        unnamed = "treatment" if len(texts) == 2 else f"treatment {index}"
        name = parts["name"] or (unnamed if index else "control")
        if name in arms:
            raise BettestError(f"Two arms are called {name!r}: name each, as new=230/10000.")
        size = read_count(parts["size"])
        if parts["sd"]:
            arms[name] = Measurements._make(
                (size, read_number(parts["value"]), read_number(parts["sd"]))
            )
        else:
            arms[name] = read_count(parts["value"]), size
    return Experiment.of_arms(arms, control)


def _scorecard(
    sources: tuple[str, ...],
    reading: dict[str, Any],
    analysis: dict[str, Any],
    protocol: str | None = None,
    guardrails: Sequence[str] = (),
    margins: Sequence[str] = (),
    lower: Sequence[str] = (),
) -> "bettest.Scorecard":
    """Score the goals of --metric and the guardrails, or else the metrics of the protocol."""
    from bettest.tasks.scoring import scorecard_of
    from bettest.values.protocol import load_protocol

    # A protocol may name its own tables.
    source = _source(sources, reading) if sources or not protocol else None
    if guardrails and analysis.get("lower_is_better"):
        raise BettestError("Lower is better for which metric? Name each with --lower METRIC.")
    keywords = reading | analysis
    goals, own = keywords.pop("metric", ()), keywords.pop("of_guardrails", {})
    metrics = list(goals) if isinstance(goals, tuple) else [goals]
    metrics += [Metric(name, role="guardrail", **own.get(name, {})) for name in guardrails]
    metrics = _with_margins(metrics, margins)
    for name in lower:
        one_of(name, "metric for --lower", [metric.column for metric in metrics])
    metrics = [replace(metric, lower_is_better=metric.column in lower) for metric in metrics]
    if protocol is None:
        return scorecard_of(source, metrics, None, keywords)
    warehouse = Warehouse()
    keywords["assignments"] = warehouse.source(keywords.get("assignments"))
    agreed = load_protocol(protocol, warehouse.table)
    return scorecard_of(warehouse.source(source), metrics, agreed, keywords)


def _with_a_margin(data: Data, texts: Sequence[str]) -> tuple[Data, Metric]:
    """The data of one metric, which typed arms need not name, and that metric with its margin."""
    if not isinstance(data, Experiment):
        return data, _with_margins([Metric("the metric")], texts)[0]
    unnamed = Metric("conversion" if data.kind == "conversions" else "the metric")
    (metric,) = _with_margins([data.metric or unnamed], texts)
    return replace(data, archive=replace(data.archive, metric=metric)), metric


def _with_margins(metrics: Sequence[Metric], texts: Sequence[str]) -> list[Metric]:
    """Each metric with the harm that it accepts, from what was typed after --margin."""
    columns = [metric.column for metric in metrics]
    if texts and not columns:
        raise BettestError("The protocol lists its metrics and their margins: drop --margin.")
    by_default = [metric.column for metric in metrics if metric.role == "guardrail"] or columns
    margins: dict[str, float] = {}
    for text in texts:
        name, _, harm = text.rpartition("=")
        for column in [one_of(name, "metric for --margin", columns)] if name else by_default:
            if column in margins:
                raise BettestError(f"--margin is given twice for {column!r}: keep one.")
            margins[column] = read_proportion(harm)
    return [replace(metric, margin=margins.get(metric.column)) for metric in metrics]


def _analyze_archive(
    sources: tuple[str, ...],
    reading: dict[str, Any],
    analysis: dict[str, Any],
    table_path: str | None,
    output: Output,
) -> list[str]:
    """Analyze and show an archive, and return the verdicts that occur in it."""
    from bettest.tasks.analyze.many import analyze_batch

    if any(map(_is_typed, sources)):
        raise BettestError("--by and --output are for files of many experiments: try --json.")
    _refuse([name for name in analysis if name not in _FOR_ARCHIVES], "an archive")
    if output.plot:
        raise BettestError(
            "The table of an archive has no plot: drop --plot, or plot its lifts with "
            "bettest learn."
        )
    if table_path:
        check_table_path(table_path)
    output.guard(sources, also=table_path)
    batch = analyze_batch(list(sources), **_FOR_ARCHIVES | analysis, **reading)
    output.guard(batch.inputs, also=table_path)
    if table_path:
        write_table(batch.table.to_arrow(), table_path)
    if not output.as_json:
        output.emit(batch, saved=table_path)
    else:
        if output.report:
            bettest.write_report(batch, output.report)
        print_table_as_json(batch.summary(), batch.table.to_arrow())
    return [verdict for verdict, count in batch.verdicts.items() if count]
