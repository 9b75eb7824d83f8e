"""Options that mean the same in every command."""

import sys
from collections.abc import Callable
from typing import Any

import click

from bettest.values.errors import BettestError
from bettest.values.words import read_count, read_number, read_proportion


class _Typed(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """A kind of number, with the same reading and the same errors as in Python."""

    def __init__(self, name: str, read: Callable[[str], float]) -> None:
        self.name, self._read = name, read

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._read(value) if isinstance(value, str) else value
        except BettestError as error:
            self.fail(str(error), param, ctx)


PROPORTION = _Typed("percent", read_proportion)
COUNT = _Typed("n", read_count)
NUMBER = _Typed("number", read_number)

prior = click.option("--prior", metavar="FILE", help="A prior file, 'flat' or 'default'.")
rule = click.option(
    "--rule",
    metavar="RULE",
    help="When to ship: interval:0.95 (the default), prob:0.95, mean, loss:0.001 or rope:0.01.",
)
lower_is_better = click.option(
    "--lower-is-better", is_flag=True, help="A fall is the gain, as for churn."
)
split = click.option(
    "--split",
    metavar="WEIGHTS",
    help="The planned split, control first, as 90/10. Even unless given.",
)
baseline = click.option("--baseline", type=PROPORTION, help="The control's known rate, as 2.4%.")
per_day = click.option("--per-day", type=COUNT, help="Visitors a day, in all arms.")
random_seed = click.option(
    "--random-seed", type=click.IntRange(0), default=0, metavar="N", help="Seeds any sampling."
)
_within = click.option(
    "--within",
    type=PROPORTION,
    default=0.1,
    help="Your belief for the Bet Test: over half of true lifts are within ± this (10%).",
)
_within_mass = click.option(
    "--within-mass", type=PROPORTION, help="The share of them that you believe to be, as 80%."
)


def on_terminal() -> bool:
    """Whether someone is watching, so that long work should show its progress."""
    return sys.stderr is not None and sys.stderr.isatty() and sys.stdout.isatty()


def belief(command: Any) -> Any:
    """Add the two options that state the belief of the Bet Test."""
    return _within(_within_mass(command))
