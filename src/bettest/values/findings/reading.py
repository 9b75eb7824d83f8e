"""The findings of the readers."""

from bettest.values.findings.row import Row

ROWS: dict[str, Row] = {}
