"""`bettest plan` and `bettest power`: how long to run a test, and what it would conclude."""

import re
from pathlib import Path
from typing import Any

import click

import bettest
from bettest.cli import options
from bettest.cli.output import Output, with_output
from bettest.cli.warehouse import Warehouse
from bettest.tasks.plan.figures import ProtocolOptions
from bettest.tasks.plan.protocol_file import existing_protocol
from bettest.tasks.plan.setting import PlanOptions
from bettest.values.errors import BettestError
from bettest.values.files import same_file

_setting = options.together(
    options.prior,
    click.option(
        "--visitors", type=options.COUNT, multiple=True, help="In all arms. Repeat for a curve."
    ),
    click.option(
        "--days",
        type=options.COUNT,
        multiple=True,
        help="Of enrolment, with --per-day. Repeatable.",
    ),
    options.all_of(PlanOptions),
)


@click.command("plan")
@_setting
@click.option(
    "--share",
    type=options.PROPORTION,
    help="Of the clairvoyant impact to reach: 80%. With --margin, the chance to ship no change.",
)
@click.option(
    "--population", type=options.COUNT, help="Find the size that gains most over N visitors."
)
@click.option("--value", type=options.NUMBER, help="What a conversion is worth, to show money.")
@click.option(
    "--horizon", type=options.NUMBER, metavar="DAYS", help="How long a shipped change pays: 365."
)
@click.option("--sequential", is_flag=True, help="Find a stopping policy that decides sooner.")
@click.option("--min-days", type=options.COUNT, help="The policy's first look: day 7.")
@click.option("--max-days", type=options.COUNT, help="Its last look: twice the fixed length.")
@click.option("--look-every", type=options.COUNT, metavar="DAYS", help="1, or 7 for weekly looks.")
@click.option("--day-cost", type=options.NUMBER, help="What a day of testing costs, with --value.")
@click.option("--output", "saved", metavar="FILE", help="Write the policy into this protocol.")
@options.all_of(ProtocolOptions)
@click.option("--cross-check", is_flag=True, help="Show all three methods side by side.")
@with_output
def plan(output: Output, saved: str | None, **arguments: Any) -> None:
    """Find how long to run a test, or when to stop it, by its expected impact.

    \b
      bettest plan --prior prior.toml --baseline 2.4% --per-day 5000
      bettest plan --baseline 2.4% --per-day 5000 --days 28 --sequential --output test.toml
      bettest plan --baseline 2.4% --per-day 10000 --days 42 --arms 4 --sequential
      bettest plan --baseline 10% --per-day 10000 --margin 3% --window 14d
      bettest plan --protocol checkout.toml --past events.csv --assignments users.csv
      bettest plan --mean 31 --sd 80 --population 500000 --rule mean
    """
    given = options.given(arguments)
    if "past" in given:
        warehouse = Warehouse()
        given["past"] = _tables(given["past"], warehouse)
        given["assignments"] = warehouse.source(given.get("assignments"))
    if saved is None:
        output.emit(bettest.plan(**given))
        return
    if not given["sequential"]:
        raise BettestError("--output writes a stopping policy: add --sequential.")
    if existing_protocol(saved):
        given.setdefault("protocol", saved)
    protocol = given.get("protocol")
    goal = given.get("goal") if protocol else given.pop("goal", None)
    result = bettest.plan(**given)
    inputs = [path for path in result.inputs if not (protocol and same_file(path, protocol))]
    output.guard(inputs, also=saved)
    result.save(saved, goal=goal)
    output.emit(result, saved=saved)


def _tables(texts: tuple[str, ...], warehouse: Warehouse) -> object:
    """The files of one table, or of several if each is written NAME=FILE."""
    if not all(re.match(r"[\w -]+=", text) and not Path(text).exists() for text in texts):
        return warehouse.source(list(texts))
    tables: dict[str, list[str]] = {}
    for name, _, path in (text.partition("=") for text in texts):
        tables.setdefault(name, []).append(path)
    return {name: warehouse.source(paths) for name, paths in tables.items()}


@click.command("power")
@click.option(
    "--lift", type=options.PROPORTION, multiple=True, help="A true lift, as 5%. Repeatable."
)
@_setting
@click.option("--daily-looks", is_flag=True, help="Also show what stopping at any verdict does.")
@with_output
def power(output: Output, **arguments: Any) -> None:
    """Find the chance of each verdict at a true lift, A/A included.

    \b
      bettest power --baseline 2.4% --visitors 200000 --lift 5% --lift 10%
      bettest power --baseline 2.4% --per-day 5000 --days 28 --daily-looks
      bettest power --baseline 2.4% --visitors 1e6 --arms 4
      bettest power --baseline 10% --visitors 200000 --margin 3%
    """
    output.emit(bettest.power(**options.given(arguments)))
