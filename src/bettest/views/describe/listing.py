"""A long table of tests: its head in a terminal, and all of it in a report."""

from collections.abc import Sequence

from bettest.views.document import Block, Table

TERMINAL_ROWS = 25
# A page of this many rows is 3 MB, which can still be sent by email.
PAGE_ROWS = 10_000


def listing(
    header: Sequence[str], rows: Sequence[Sequence[str]], total: int, way_out: str
) -> list[Block]:
    """The first `PAGE_ROWS` of `total` rows, and the `way_out` to any that a page cannot hold."""
    blocks: list[Block] = [Table(header, rows[:PAGE_ROWS], TERMINAL_ROWS)]
    if total > PAGE_ROWS:
        blocks.append(f"A report holds the first {PAGE_ROWS:,} of the {total:,} rows. {way_out}")
    return blocks
