"""Findings, and the rows that test for them and word them. Those of a verdict are in `decision`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

Subject = TypeVar("Subject")


class Finding(NamedTuple):
    """Something that a reader of a result should know before trusting it.

    Attributes:
        code: A stable name to test for, such as `"sample_ratio_mismatch"`.
        message: What was found and what to do about it.

    Examples:
        >>> import bettest as bt
        >>> result = bt.analyze({"control": (200, 10_000), "new": (230, 11_000)})
        >>> [finding.code for finding in result.findings]
        ['sample_ratio_mismatch']
    """

    code: str
    message: str


@dataclass(frozen=True)
class Check(Generic[Subject]):
    """One row of a table of findings.

    Attributes:
        code: The stable name of the finding. Two rows may word one code differently.
        when: When it is raised, in a few words, for the manual.
        test: Gives the fields of the wording if the subject has this finding, and else `None`.
        wording: The message, with `str.format` fields.
    """

    code: str
    when: str
    test: Callable[[Subject], Mapping[str, object] | None]
    wording: str


def findings_of(subject: Subject, checks: Iterable[Check[Subject]]) -> tuple[Finding, ...]:
    """The findings that a subject has, in the order of the table."""
    return tuple(
        Finding(check.code, check.wording.format(**fields))
        for check in checks
        if (fields := check.test(subject)) is not None
    )
