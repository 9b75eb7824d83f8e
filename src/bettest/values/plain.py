"""Results as strict JSON can hold them."""

import datetime
import math
from collections.abc import Mapping
from typing import Any


def plain(value: Any) -> Any:
    """Lists, dicts, text and numbers: dates become text, and infinities and NaN `None`."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, (dict, Mapping)):  # the first spares most the slow abstract check
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, datetime.date):
        return value.isoformat()
    return plain(value.tolist()) if hasattr(value, "tolist") else value
