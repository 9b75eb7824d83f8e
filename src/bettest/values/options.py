"""Options that are declared once, for Python, the command and protocols.

A group of options is a `TypedDict` whose types are `Annotated` with an `Option`. A function takes
the group as `**options: Unpack[Group]`, and `documented` lists them in its signature and docstring.
"""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeVar, cast, get_type_hints

from bettest.values.errors import BettestError, flag, one_of, option

Group = TypeVar("Group")
Function = TypeVar("Function", bound=Callable[..., object])


@dataclass(frozen=True)
class Option:
    """One option.

    Attributes:
        help: What it does, in words that suit both Python and the command.
        kind: "text", a list of "texts" (of which one may stand alone), a "switch", or "other",
            which whatever uses it checks.
        metavar: What the command's help calls its value.
        flag: Its name in the command, if that is not its own with dashes.
    """

    help: str
    kind: Literal["text", "texts", "switch", "other"] = "text"
    metavar: str = "COLUMN"
    flag: str | None = None

    def check(self, value: object, name: str) -> object:
        """The value in its usual form, or an error."""
        if self.kind == "switch":
            return flag(value, name)
        if self.kind == "texts":
            values = value if isinstance(value, list | tuple) else [value]
            return tuple(dict.fromkeys(_text(one, name) for one in values))
        return _text(value, name) if self.kind == "text" else value


@cache
def options_of(group: type) -> dict[str, Option]:
    """The options of a group, by name."""
    hints = get_type_hints(group, include_extras=True)
    return {name: hint.__metadata__[0] for name, hint in hints.items()}


def checked(group: type[Group], given: Mapping[str, object]) -> Group:
    """The options that were given, each checked. One that is `None` was not given."""
    known = options_of(cast(type, group))
    values = {
        name: known[one_of(name, "argument", known)].check(value, name)
        for name, value in given.items()
        if value is not None
    }
    return cast(Group, values)


def documented(group: type) -> Callable[[Function], Function]:
    """Put a group's options in place of `**options` in a function's signature and docstring."""

    def document(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [one for one in signature.parameters.values() if one.kind != one.VAR_KEYWORD]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
            for name in options_of(group)
        ]
        entries = (
            textwrap.fill(f"{name}: {one.help}", 92, subsequent_indent="    ")
            for name, one in options_of(group).items()
        )
        listed = textwrap.indent("\n".join(entries), "    ")
        function.__doc__ = (inspect.getdoc(function) or "").replace("    **options:", listed)
        cast(Any, function).__signature__ = signature.replace(parameters=own + added)
        return function

    return document


def _text(value: object, name: str) -> str:
    # A column or a sheet may be called by a number.
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise BettestError(f"{option(name)} must be text, not {value!r:.60}.")
    return str(value)
