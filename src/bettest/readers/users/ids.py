"""Which column tells users apart."""

import re
from typing import Any, NamedTuple

import numpy as np

from bettest.readers.cells import BLANK, FLAGS, Codes, Column, as_array, encode, matching
from bettest.readers.columns import ColumnFinder, Keys
from bettest.readers.groups import Labels, number_groups
from bettest.readers.names import is_id, is_order_id, is_usual, person_ids
from bettest.readers.tables import Expression, Sample
from bettest.values.errors import BettestError, option

# An id has at least this many distinct values for each of the first rows.
_LEAST_VARIED = 0.02
# So many repeated values would not all stay in their arm by chance.
_FEWEST_REPEATS = 20
_FEWEST_CLUSTERS = 8
_BLANK_IDS = ["", "NA", "N/A", "NaN", "nan", "null", "NULL", "None", "\\N"]
_PADDING = r"^\s+|(\.0)?\s+$|\.0$"
# Whole ids are ticked off in a table if it needs no more than this many places a row.
_SPARSEST_IDS = 16


class Unit(NamedTuple):
    """A column of ids."""

    name: str
    is_named: bool = False  # by the caller
    # Its name says only that it is an id, so rows that share one are a reason to ask.
    is_doubtful: bool = False

    def question(self, doubt: str) -> BettestError:
        """The error that asks whether this is the unit."""
        return BettestError(
            f"Does {self.name!r} hold the ids that were assigned to arms? {doubt}. Name the "
            f"column of ids with {option('unit')}, or give --unit '' if each row is a user."
        )


def find_unit(finder: ColumnFinder, sample: Sample, variant: str | None) -> Unit | None:
    """The column that was named, or else one that is named like a person's id, or any id."""
    if "unit" in finder.named:
        name = finder.one("unit")
        return None if name is None else Unit(name, is_named=True)
    free = [name for name in finder.free if name in sample]
    if people := [name for name in person_ids(free) if not are_flags(sample[name]) or is_id(name)]:
        # Visitors who have not logged in have only the second id, if there are two.
        filled = [name for name in people if not matching(sample[name], BLANK, null=True).any()]
        return Unit((filled or people)[0])
    arms = None if variant is None else encode(sample[variant])[0]
    for name in sorted(free, key=is_id, reverse=True):
        if not (is_usual(name) or is_order_id(name)) and _may_hold_ids(name, sample[name], arms):
            return Unit(name, is_doubtful=True)
    return None


def refuse_clusters(finder: ColumnFinder, sample: Sample, keys: Keys, unit: Unit | None) -> None:
    """Ask about a column of groups of users, such as schools, each of which is in one arm."""
    if "unit" in finder.named or keys.variant is None:
        return
    arms = encode(sample[keys.variant])[0]
    users = np.arange(len(arms)) if unit is None else encode(sample[unit.name])[0]
    used = {*keys.names, *finder.request.columns} - set(keys.segments)
    for name, column in sample.items():
        codes, values = encode(column)
        if name in used or is_usual(name) or not _FEWEST_CLUSTERS <= len(values) <= len(codes) / 2:
            continue
        first = number_groups(codes, arms)[1]
        is_nested = len(first) == len(values) and (np.bincount(arms[first]) > 2).sum() > 1
        if is_nested and len(number_groups(codes, users)[1]) >= 2 * len(values):
            raise Unit(name).question("Each of its values has several users, all in one arm")


def _may_hold_ids(name: str, column: Column, arms: Codes | None) -> bool:
    """Whether a column has many values, each in one arm, and its name or its repeats say why."""
    codes, values = encode(column)
    if len(values) <= max(_LEAST_VARIED * len(codes), 2):
        return False
    if arms is None:
        return is_id(name)
    repeats = len(codes) - len(values)
    is_telling = bool(arms.any()) and repeats >= _FEWEST_REPEATS and len(values) >= _FEWEST_REPEATS
    return (is_id(name) or is_telling) and len(number_groups(codes, arms)[1]) == len(values)


def are_flags(column: Column) -> bool:
    """Whether the cells are of both of two kinds, such as 0 and 1 or yes and no, and no other."""
    values = encode(column)[1]
    if len(values) > 10:
        return False
    texts = {text.casefold().removesuffix(".0") for text in Labels.of(values).names}
    return {FLAGS.get(text) for text in texts - {""}} == {0, 1}


def tidy_ids(dtype: Any, sample: Column) -> Expression:
    """The ids with null for a blank and, if the first ones have them, no padding and no `.0`."""
    import narwhals as nw

    unit = nw.col("unit")
    if dtype != nw.String:
        return unit.fill_nan(None) if dtype.is_float() else unit
    if any(re.search(_PADDING, cell) for cell in sample.to_pylist() if cell):
        unit = unit.str.replace_all(_PADDING, "")
    return nw.when(~unit.is_in(_BLANK_IDS)).then(unit)


def are_plainly_distinct(ids: Any) -> bool:
    """Whether whole numbers in memory are all different, where that can be seen without hashing."""
    import pyarrow as pa

    if not pa.types.is_integer(ids.type) or ids.null_count:
        return False
    numbers = as_array(ids.chunk(0) if ids.num_chunks == 1 else ids.combine_chunks())
    if (numbers[1:] > numbers[:-1]).all():
        return True
    lowest, highest = int(numbers.min()), int(numbers.max())
    if not len(numbers) - 1 <= highest - lowest < _SPARSEST_IDS * len(numbers):
        return False
    seen = np.zeros(highest - lowest + 1, dtype=bool)
    seen[numbers.astype(np.int64, copy=False) - lowest if lowest else numbers] = True
    return bool(np.count_nonzero(seen) == len(numbers))
