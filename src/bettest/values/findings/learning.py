"""The findings of learning from an archive."""

from bettest.values.findings.row import Row

ROWS: dict[str, Row] = {}
