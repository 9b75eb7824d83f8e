"""A row of the table of findings."""

from typing import Literal, NamedTuple


class Row(NamedTuple):
    """One kind of finding.

    Attributes:
        test: When it is raised, in a few words.
        wording: Its message, with the details of one case as `str.format` fields.
        effect: Whether the verdict stands, is withheld, or is withheld if a second look at the
            data gives another one.
        reason: Unless it stands, the end of the sentence "Verdict withheld: ...".
    """

    test: str
    wording: str
    effect: Literal["stands", "withholds", "withholds if the verdict differs"] = "stands"
    reason: str = ""
