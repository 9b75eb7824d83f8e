"""What must be known of a unit's rows to give a variable: its parts, each a sum or an extreme."""

from collections.abc import Mapping, Sequence
from typing import Literal

import narwhals as nw

from bettest.readers.conditions import meets
from bettest.readers.measures import Variable
from bettest.readers.parsing import Columns, as_count, one_if
from bettest.readers.tables import Query
from bettest.readers.times import DAY

# Figures of each row by name, each with the way in which a unit's rows give one.
Parts = dict[str, tuple[nw.Expr, Literal["min", "max", "sum", "count"]]]


def parts_of(variable: Variable, name: str, columns: Columns) -> Parts:
    """Those that give a variable, under `name`, and those that may cast doubt on it."""
    combine = variable.combine
    if variable.column is not None:
        value = columns.number(variable.column)
    else:
        met = meets(columns, variable.condition) if variable.condition else None
        value = (nw.lit(1) if met is None else as_count(met)).cast(nw.Float64)
    if combine == "count" and variable.column and columns.options.get("blank_as_zero"):
        value = value.fill_null(0.0)
    if combine == "any" and variable.column:
        value = as_count(value != 0).cast(nw.Float64)
    if variable.where:
        value = nw.when(meets(columns, variable.where)).then(value)
    if combine == "first":
        return {name: (value, "min")}
    if combine == "count":
        return {name: (value, "sum" if variable.condition else "count")}
    parts: Parts = {name: (value, "sum" if combine in ("sum", "mean") else "max")}
    parts[f"{name}_rows"] = value, "count"
    if combine == "flag":
        parts[f"{name}_stray"] = nw.when((value != 0) & (value != 1)).then(1), "count"
    return parts


def time_of_outcome(variable: Variable, name: str, parts: Parts, time: nw.Expr) -> Parts:
    """When a unit's value was settled: by its first conversion, or else by its last event."""
    value, how = parts[name]
    adds = ~value.is_null() if how == "count" else value != 0
    is_first = variable.combine in ("any", "flag")
    return {f"{name}_time": (nw.when(adds).then(time), "min" if is_first else "max")}


def parts_by_age(variable: Variable, name: str, parts: Parts, age: nw.Expr) -> Parts:
    """Those that give a variable as it stood at each age of its window but the last."""
    if variable.combine == "any":
        return time_of_outcome(variable, name, parts, age)
    value, how = parts[name]
    return {
        f"{name}_by{place}": (nw.when(age < end).then(value), how)
        for place, end in enumerate(_earlier_ages(variable))
    }


def values_by_age(variable: Variable, name: str) -> list[nw.Expr]:
    """The variable at each of those ages, from a unit's parts and its whole value."""
    ends = _earlier_ages(variable)
    if variable.combine == "any":
        first = nw.col(f"{name}_time")
        return [nw.when(first < end).then(nw.col(name)).otherwise(0.0) for end in ends]
    return [nw.col(f"{name}_by{at}").cast(nw.Float64).fill_null(0.0) for at in range(len(ends))]


def _earlier_ages(variable: Variable) -> list[int]:
    assert variable.window is not None
    return list(map(ticks, variable.window.ages[:-1]))


def ticks(days: float) -> int:
    """The microseconds in some days."""
    return round(days * DAY)


def of_single_rows(parts: Parts) -> Mapping[str, nw.Expr]:
    """What `combined` would give if no two rows shared their keys."""
    return {
        name: one_if(~figure.is_null()) if how == "count" else figure
        for name, (figure, how) in parts.items()
    }


def figures_of(parts: Parts) -> dict[str, nw.Expr]:
    """Each part's figure in a row."""
    return {name: figure for name, (figure, _) in parts.items()}


def combined(rows: Query, keys: Sequence[str], parts: Parts) -> Query:
    """One row for all those that share `keys`. They have each part under its own name."""
    return rows.group_by(keys).agg(getattr(nw.col(name), how)() for name, (_, how) in parts.items())
