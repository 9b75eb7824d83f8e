"""The findings of plans and of following one."""

from bettest.values.findings.row import Row

ROWS: dict[str, Row] = {}
