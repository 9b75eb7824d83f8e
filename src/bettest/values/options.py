"""Options that are declared once, for Python, the command and protocols; and those of an analysis.

A group of options is a `TypedDict` whose types are `Annotated` with an `Option`. A function takes
the group as `**options: Unpack[Group]`, and `documented` lists them in its docstring. The command
makes its flags from the same group, and a protocol's keys are checked against it.
"""

import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import (
    Annotated,
    Literal,
    TypedDict,
    TypeVar,
    cast,
    get_args,
    get_type_hints,
)

from bettest.values.distribution import IntervalKind
from bettest.values.errors import (
    BettestError,
    RandomSeed,
    finite,
    flag,
    one_of,
    option,
    seeded,
)
from bettest.values.rules import RuleLike
from bettest.values.split import SplitLike
from bettest.values.words import read_proportion

Method = Literal["exact", "normal", "pymc"]
METHODS = get_args(Method)

Group = TypeVar("Group")
Function = TypeVar("Function", bound=Callable[..., object])


@dataclass(frozen=True)
class Option:
    """One option.

    Attributes:
        help: What it does, in words that suit both Python and the command. The command leaves out
            a last sentence that starts with "In Python".
        kind: "text"; a list of "texts", of which one may stand alone; a "switch"; a "proportion",
            which may be written as "5%"; a "count"; a "number"; a "seed"; or "other". Whatever uses
            an option checks its range, and all of one of the kind "other".
        metavar: What the command's help calls its value, unless that is a number.
        flag: Its name in the command, if that is not its own with dashes.
    """

    help: str
    kind: Literal["text", "texts", "switch", "proportion", "count", "number", "seed", "other"] = (
        "text"
    )
    metavar: str = "COLUMN"
    flag: str | None = None

    def check(self, value: object, name: str) -> object:
        """The value in its usual form, or an error."""
        match self.kind:
            case "text":
                return _text(value, name)
            case "texts":
                values = value if isinstance(value, list | tuple) else [value]
                return tuple(dict.fromkeys(_text(one, name) for one in values))
            case "switch":
                return flag(value, name)
            case "proportion" if isinstance(value, str):
                try:
                    return read_proportion(value)
                except BettestError as error:
                    raise BettestError(f"For {name}, {error}") from None
            case "count" | "number":
                finite(value, name)
            case "seed":
                seeded(value)
        return value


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
    """Put a group's options in place of `**options` in a function's signature and docstring.

    A function that names them in its own signature gets only the docstring's entries.
    """

    def document(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [one for one in signature.parameters.values() if one.kind != one.VAR_KEYWORD]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
            for name in options_of(group)
            if name not in signature.parameters
        ]
        entries = (
            textwrap.fill(f"{name}: {one.help}", 92, subsequent_indent="    ")
            for name, one in options_of(group).items()
        )
        listed = textwrap.indent("\n".join(entries), "    ")
        function.__doc__ = (inspect.getdoc(function) or "").replace("    **options:", listed)
        vars(function)["__signature__"] = signature.replace(parameters=own + added)
        return function

    return document


def _text(value: object, name: str) -> str:
    # A column or a sheet may be called by a number.
    if isinstance(value, bool) or not isinstance(value, str | int) or "\0" in str(value):
        raise BettestError(f"{option(name)} must be text, not {value!r:.60}.")
    return str(value)


class AnalysisOptions(TypedDict, total=False):
    """The keywords of `analyze` that apply to every metric of a scorecard."""

    rule: Annotated[
        RuleLike,
        Option(
            "When to ship: interval:0.95 (the default), prob:0.95, mean, loss:0.001 or rope:0.01. "
            "In Python it may also be a function of the gain's distribution.",
            "other",
            "RULE",
        ),
    ]
    method: Annotated[
        Method,
        Option("exact (the default), normal (the delta method) or pymc (NUTS).", metavar="NAME"),
    ]
    split: Annotated[
        SplitLike,
        Option(
            "The planned weights of the arms, control first, as 90/10. Even unless given; 'any' "
            "skips the test for a sample ratio mismatch.",
            "other",
            "WEIGHTS",
        ),
    ]
    lower_is_better: Annotated[
        bool, Option("A fall is the gain, as for churn. The lift keeps its sign.", "switch")
    ]
    ci_prob: Annotated[
        float | None,
        Option("The mass of the interval shown: the rule's own, or else 95%.", "proportion"),
    ]
    ci_kind: Annotated[
        IntervalKind | None,
        Option("eti for equal tails, or hdi for the shortest interval.", metavar="KIND"),
    ]
    worthwhile: Annotated[
        float | None,
        Option("The smallest gain worth having, to show the chance of more.", "proportion"),
    ]
    rope: Annotated[
        float | Sequence[float] | None,
        Option(
            "Show the chance of a lift within ± this, a region of practical equivalence. In "
            "Python it may also be two bounds.",
            "proportion",
        ),
    ]
    per_day: Annotated[
        float | None,
        Option("Visitors a day in all arms, to show what running longer would add.", "count"),
    ]
    sensitivity: Annotated[bool, Option("Also analyze under narrower and wider priors.", "switch")]
    cross_check: Annotated[bool, Option("Also set the three methods side by side.", "switch")]
    draws: Annotated[int, Option("For NUTS, the draws of each chain: 1000.", "count")]
    tune: Annotated[int, Option("For NUTS, the tuning steps of each chain: 1000.", "count")]
    chains: Annotated[int, Option("For NUTS, the number of chains: 4.", "count")]
    random_seed: Annotated[RandomSeed, Option("Seeds any sampling.", "seed")]
    progressbar: Annotated[bool, Option("Whether NUTS shows its progress.", "switch")]
