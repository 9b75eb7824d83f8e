"""A column of users' figures as numbers inside the engine.

The first rows suggest how the column is written, and the query takes that on trust. A cell that
does not fit becomes infinite, so that no sum can hide it. Only then is the whole column surveyed.
"""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from bettest.readers.cells import FLAGS, MISSING, TWO_WAYS, Column, as_floats, read_numbers, text_of
from bettest.readers.tables import Expression, collect
from bettest.values.errors import BettestError

_INTEGER = r"^-?\d+$"
_DECIMAL = r"^-?\d+\.?\d*([eE][-+]?\d+)?$"
# Squares of values this many sds from zero would round away a millionth of their variance.
_FAR_FROM_ZERO = 1000


class Style(NamedTuple):
    """What the caller and the file say about how numbers are written."""

    decimal: str | None
    semicolons: bool


class Numbers(NamedTuple):
    """How to read one column."""

    expression: Expression  # null where blank, and infinite where unexpected
    are_flags: bool  # all 0 or 1
    has_blanks: bool
    origin: float = 0.0  # to subtract before squaring
    is_surveyed: bool = False
    lookup: Any = None  # a PyArrow table to join on the column, which the expression then reads
    unreadable: tuple[str, str] | None = None  # a cell that is no number, and the complaint
    is_exact: bool = False  # whether flags can give no finite number but 0 and 1


def guess_numbers(
    frame: Any, alias: str, dtype: Any, name: str, sample: Column, style: Style
) -> Numbers:
    """Read the column `alias` as its first cells are written, or survey it if that is not plain."""
    import narwhals as nw

    column = nw.col(alias)
    if _is_numeric(dtype):
        values = as_floats(sample, np.nan)
        filled, number = values[~np.isnan(values)], column.cast(nw.Float64)
        has_blanks, is_exact = len(filled) < len(values), dtype == nw.Boolean
        number = number.fill_nan(None) if has_blanks and dtype.is_float() else number
        return Numbers(number, _are_flags(filled), has_blanks, _origin(filled), is_exact=is_exact)
    if dtype != nw.String:
        raise BettestError(f"The column {name!r} is of the type {dtype}: give numbers.")
    cells = sample.unique().to_pylist()
    blanks = [cell for cell in cells if text_of(cell).casefold() in MISSING]
    texts = [cell for cell in cells if cell not in blanks]
    if are_words := all(cell.casefold() in FLAGS for cell in texts):
        ones = [cell for cell in texts if FLAGS[cell.casefold()]] or ["1"]
        zeros = [cell for cell in texts if not FLAGS[cell.casefold()]] or ["0"]
        number = nw.when(column.is_in(ones)).then(1.0).otherwise(math.inf)
        number, values = nw.when(column.is_in(zeros)).then(0.0).otherwise(number), np.zeros(1)
    else:
        # Among whole amounts, a 1.250 further down may be over a thousand.
        decimals = any("." in cell and not re.match(TWO_WAYS, cell) for cell in texts)
        plain = _DECIMAL if style.decimal == "." or (decimals and not style.decimal) else _INTEGER
        if not all(re.match(plain, cell, re.ASCII) for cell in texts):
            return survey_numbers(frame, alias, name, style)
        number = nw.when(column.str.contains(plain)).then(column).cast(nw.Float64)
        number, values = number.fill_null(math.inf), np.array(texts, dtype=float)
    if blanks:
        is_blank = column.is_null() | column.is_in([cell or "" for cell in blanks])
        number = nw.when(~is_blank).then(number)
    return Numbers(number, _are_flags(values), bool(blanks), _origin(values), is_exact=are_words)


def survey_numbers(frame: Any, alias: str, name: str, style: Style) -> Numbers:
    """Read the column `alias` in the light of all its cells."""
    import narwhals as nw
    import pyarrow as pa

    dtype = frame.collect_schema()[alias]
    if _is_numeric(dtype):
        number = nw.col(alias).cast(nw.Float64).fill_nan(None)
        x = nw.col("x")
        found = collect(
            frame.select(x=number, other=((number != 0) & (number != 1)).cast(nw.Int32)).select(
                blanks=x.null_count(), others=nw.col("other").sum(), low=x.min(), high=x.max()
            )
        )
        blanks, others, *ends = (column[0].as_py() or 0 for column in found.values())
        return Numbers(number, not others, bool(blanks), _origin(np.array(ends)), True)
    cells = collect(frame.select(alias).unique())[alias]
    values, unreadable = read_numbers({name: cells}, False, *style)[name]
    filled = values[~np.isnan(values)]
    has_blanks = len(filled) + len(unreadable) < len(values)
    values[list(unreadable)] = np.inf
    parsed = f"{alias}_as_number"
    lookup = pa.table({alias: cells, parsed: pa.array(values, mask=np.isnan(values))})
    first = next(((cells[row].as_py(), why) for row, why in unreadable.items()), None)
    flags, origin = _are_flags(filled), _origin(filled)
    return Numbers(nw.col(parsed), flags, has_blanks, origin, True, lookup, first)


def _is_numeric(dtype: Any) -> bool:
    import narwhals as nw

    return bool(dtype.is_numeric() or dtype == nw.Boolean)


def _are_flags(values: Any) -> bool:
    return bool(np.isin(values, (0, 1)).all())


def _origin(values: Any) -> float:
    finite = values[np.isfinite(values)]
    is_far = len(finite) > 1 and abs(finite.mean()) > _FAR_FROM_ZERO * finite.std()
    return float(finite[0]) if is_far else 0.0
