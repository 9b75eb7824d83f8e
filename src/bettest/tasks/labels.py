"""What reports and messages call the rows of a table of comparisons."""

from bettest.evidence.experiment import ComparisonTable
from bettest.values.distribution import Index


def comparison_labels(table: ComparisonTable, rows: Index) -> list[str]:
    """Each row's experiment and arm, with its number if the table does not name it uniquely."""
    if not table.keys:
        return [f"row {row + 1:,}" for row in rows]
    keys = table.table.select(table.keys)
    chosen = keys[rows].iter_rows()
    labels = [" / ".join("" if key is None else str(key) for key in row) for row in chosen]
    if table.by:
        return labels
    repeated = keys.is_duplicated().to_numpy()
    numbered = zip(rows, labels, strict=True)
    return [f"row {row + 1:,} / {label}" if repeated[row] else label for row, label in numbered]
