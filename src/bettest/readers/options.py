"""The options that say how to read a table, under the same names everywhere."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

# A path, a glob, a list of paths, "-", or a pandas, Polars, PyArrow, DuckDB, Ibis or Spark table.
# The libraries are optional, so their types cannot be named.
Source = Any


class ReadOptions(TypedDict, total=False):
    """The keywords of `read_experiment` other than the metric, which documents them."""

    variant: str | None
    control: object
    first_is_control: bool | None
    visitors: str | None
    conversions: str | None
    mean: str | None
    sd: str | None
    variance: str | None
    unit: str | None
    date: str | None
    assignments: Source
    segments: str | Sequence[str] | None
    where: Mapping[str, object] | str | Sequence[str] | None
    cumulative: bool | None
    add_over: str | Sequence[str] | None
    blank_as_zero: bool | None
    day_first: bool | None
    decimal: str | None
    encoding: str | None
    sheet: str | None


class ArchiveOptions(ReadOptions, total=False):
    """What the tasks on many experiments take besides."""

    by: str | Sequence[str] | None
    lift: str | None
    standard_error: str | None
