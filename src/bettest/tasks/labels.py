"""What reports and messages call the rows of a table of comparisons."""

from bettest.evidence.comparisons import ComparisonTable
from bettest.values.distribution import Index


def comparison_labels(table: ComparisonTable, rows: Index) -> list[str]:
    """Each row's experiment and arm, or its number if the table names neither."""
    if not table.keys:
        return [f"row {row + 1:,}" for row in rows]
    keys = table.table.select(table.keys)[rows].iter_rows()
    return [" / ".join("" if key is None else str(key) for key in row) for row in keys]
