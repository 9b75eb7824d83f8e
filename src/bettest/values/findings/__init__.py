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


def finding(name: str, /, **details: object) -> Finding:
    """Word a finding from the table.

    A `name` such as `"baseline_conflict.plan"` is another wording of the code before the dot.
    """
    return Finding(name.partition(".")[0], TABLE[name].wording.format(**details))
