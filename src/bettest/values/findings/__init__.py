"""The one table of findings: each code with its test, its effect on a verdict and its wording."""

from typing import NamedTuple

from bettest.values.findings import analysis, learning, planning, reading

TABLE = {**reading.ROWS, **analysis.ROWS, **planning.ROWS, **learning.ROWS}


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


def code_of(name: str) -> str:
    """A name in the table such as `"baseline_conflict.plan"` is another wording of its code."""
    return name.partition(".")[0]


def finding(name: str, /, **details: object) -> Finding:
    """Word a finding from the table."""
    return Finding(code_of(name), TABLE[name].wording.format(**details))
