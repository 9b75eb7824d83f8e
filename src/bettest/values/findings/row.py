"""A row of the table of findings."""

from typing import NamedTuple


class Row(NamedTuple):
    """One kind of finding.

    Attributes:
        test: When it is raised, in a few words.
        wording: Its message, with the details of one case as `str.format` fields.
    """

    test: str
    wording: str
