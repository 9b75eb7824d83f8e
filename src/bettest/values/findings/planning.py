"""The findings of plans are rows of `CHECKS`, beside the code that raises them."""

from bettest.values.findings.row import Row

ROWS: dict[str, Row] = {}
