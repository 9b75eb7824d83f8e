"""The `bettest` command: its subcommands, and how it ends.

It exits with 0 on success, 2 on bad input or output that cannot be written, and 130 when it is
interrupted. A subcommand may exit with a code of its own.
"""

import io
import os
import sys
import traceback
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

import click

import bettest
from bettest.cli.warehouse import without_secrets
from bettest.values.errors import BettestError
from bettest.values.words import printable

# Each subcommand, in the order of the help, and the module that has the function of its name.
_MODULES = {
    "elicit": "check",
    "learn": "learn",
    "check": "check",
    "plan": "plan",
    "power": "plan",
    "analyze": "analyze",
    "overview": "overview",
    "impact": "learn",
}
# Python itself exits with 1 on a crash.
BAD_INPUT, CHOSEN_VERDICT, _INTERRUPTED = 2, 3, 130


class _Commands(click.Group):
    """Imports only the subcommand that was asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f"{__name__}.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None and not ctx.resilient_parsing:
            _refuse_repeated_options(command, rest, ctx)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError as error:
            # Click would exit with 1 and no word, as after a crash.
            _fail_to_write(error)


def _refuse_repeated_options(
    command: click.Command, arguments: list[str], parent: click.Context
) -> None:
    """Click would keep the last of an option's values and drop the others."""
    context = click.Context(command, parent, command.name, **command.context_settings)
    *_, given = command.make_parser(context).parse_args(list(arguments))
    counts = Counter(parameter.name for parameter in given)
    for parameter in given:
        if counts[parameter.name] > 1 and not parameter.multiple:
            if parameter.secondary_opts:
                opposites = f"{parameter.opts[0]} and {parameter.secondary_opts[0]}"
                raise BettestError(f"Give only one of {opposites}, and only once.")
            raise BettestError(f"{parameter.opts[-1]} is given more than once: keep one.")


@click.group("bettest", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(bettest.__version__, prog_name="bettest")
def commands() -> None:
    """Bayesian A/B tests with the prior on the lift.

    Elicit or learn a prior, check what it implies, plan with it, then analyze.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command on `arguments`, or else on those of the process."""
    if sys.stdout is None:
        _fail("Cannot write the result: standard output is closed.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        code = commands.main(words or ["--help"], "bettest", standalone_mode=False, obj=words)
    except click.ClickException as error:
        _fail(error.format_message())
    except BettestError as error:
        _fail(str(error))
    except OSError as error:
        if error.filename is not None:
            _fail(f"Cannot use {error.filename}: {error.strerror}.")
        _fail_to_write(error)
    except click.Abort:
        sys.exit(_INTERRUPTED)
    except Exception:
        # A driver's own error may quote the URL of a warehouse.
        crash = traceback.format_exc()
        if without_secrets(crash) == crash:
            raise
        sys.exit(without_secrets(crash))
    if code:
        sys.exit(code)


def _fail_to_write(error: OSError) -> NoReturn:
    # Python flushes standard output on exit, which would fail again with a traceback.
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    _fail(f"Cannot write the result to standard output: {error.strerror or error}.")


def _fail(message: str) -> NoReturn:
    with suppress(OSError):
        click.echo(f"bettest: error: {printable(without_secrets(message))}", err=True)
    sys.exit(BAD_INPUT)
