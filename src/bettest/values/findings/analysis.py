"""The findings of an analysis."""

from bettest.values.findings.row import Row

ROWS: dict[str, Row] = {}
