"""Conditions on rows, such as `platform!=web` or `spent>0`, and the filter that they make."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bettest.readers.cells import text_of
from bettest.readers.filters.condition import Condition
from bettest.readers.filters.predicates import condition_test
from bettest.readers.names import find_column, listing
from bettest.readers.request import Request
from bettest.readers.tables import Expression, SourceTable
from bettest.values.errors import BettestError, option

_OPERATOR = re.compile(r"==|!=|<>|<=|>=|[=<>≠≤≥]")
_SPELLINGS = {"==": "=", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">="}
_LISTED_VALUES = 13


def parse_condition(text: str, names: Sequence[str], role: str = "metric") -> Condition | None:
    """Read `text` as a condition on one of the columns `names`.

    It is None if `text` has no operator, or is itself the name of a column. `role` is the option
    that an error names.
    """
    operators = list(_OPERATOR.finditer(text))
    known = {_plain_name(name) for name in names}
    if not operators or _plain_name(text) in known:
        return None
    # A column's own name may hold an operator, as in `age>30=yes`.
    fitting = [found for found in operators if _plain_name(text[: found.start()]) in known]
    found = fitting[-1] if fitting else operators[0]
    value = text[found.end() :].strip()
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1]
    column = _find_column(names, text[: found.start()].strip(), role)
    return Condition(column, _SPELLINGS.get(found[0], found[0]), value)


def where_conditions(where: object, names: Sequence[str]) -> list[Condition]:
    """The conditions of `where`: values by column, the text of a condition, or a list of texts."""
    if isinstance(where, Mapping):
        return [_equality(names, str(column), value) for column, value in where.items()]
    conditions = []
    for text in _texts(where):
        condition = parse_condition(text, names, "where")
        if condition is None and not _OPERATOR.search(text):
            raise BettestError(
                f"{option('where')} takes a condition, such as country=DE, platform!=web or "
                f"date>=2024-03-01, not {text!r}."
            )
        # What is left is a column of flags with a name such as `spent>0`.
        conditions.append(condition or Condition(find_column(names, text, "where"), "=", "true"))
    return conditions


def where_columns(where: object) -> list[str]:
    """The columns that `where` seems to name, before the table's own are known."""
    if isinstance(where, Mapping):
        return [str(column) for column in where]
    return [_OPERATOR.split(text)[0] for text in _texts(where)]


def filtered(table: SourceTable, request: Request, conditions: Sequence[Condition]) -> SourceTable:
    """The rows that meet all of `conditions`."""
    for condition in conditions:
        test = condition_test(table, condition, request)
        if not _any_row(table, test):
            raise _no_row(table, condition)
        if condition.operator == "!=" and not _any_row(table, ~test):
            # As in `platform!=web and country=DE`, which is one condition on a strange value.
            if _OPERATOR.search(condition.value):
                raise _no_row(table, condition._replace(operator="="))
            table.notes.append(f"No row has {condition.value!r} in {condition.column!r}.")
            continue
        original = table.original
        if original is not None:
            original = original.filter(table.frame.select(kept=test)["kept"].to_list())
        table = replace(table, frame=table.frame.filter(test), original=original)
        table.notes.append(f"Kept the rows where {condition}.")
    return table


def _plain_name(name: str) -> str:
    return "".join(name.casefold().split())


def _texts(where: object) -> Sequence[str]:
    texts = [] if where is None else [where] if isinstance(where, str) else where
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise BettestError(
            "where= takes a condition such as 'platform!=web', a list of them, or values by "
            f"column, not {where!r}."
        )
    return texts


def _find_column(names: Sequence[str], wanted: str, role: str) -> str:
    """As `find_column`, which ignores punctuation and so would take `platform!` for `platform`."""
    column = find_column(names, wanted, role)
    if set(wanted) & set("!=<>~^≠≤≥") - set(column):
        raise BettestError(
            f"There is no column {wanted!r}. Write the condition as one text with =, !=, <, <=, > "
            f"or >=, as in {role}='{column}!=...'."
        )
    return column


def _equality(names: Sequence[str], wanted: str, value: object) -> Condition:
    column = _find_column(names, wanted, "where")
    if isinstance(value, list | tuple | set | frozenset | Mapping) or callable(value):
        raise BettestError(
            f"where= takes one value for {column!r}, not {value!r}. To keep several, leave out "
            f"the others, as in where=['{column}!=...', '{column}!=...']."
        )
    return Condition(column, "=", text_of(value))


def _any_row(table: SourceTable, test: Expression) -> bool:
    import narwhals as nw

    met = table.frame.select(met=test).filter(nw.col("met")).head(1)
    return bool(len(met.lazy().collect(backend="pyarrow")))


def _no_row(table: SourceTable, condition: Condition) -> BettestError:
    column = condition.column
    values = table.distinct(table.column(column)[0], most=_LISTED_VALUES).to_pylist()
    found = listing(sorted(map(text_of, values)))
    if not values:
        return BettestError("The table has a header but no rows of data.")
    kept = " of those kept" if any(note.startswith("Kept") for note in table.notes) else ""
    if condition.operator != "=":
        return BettestError(
            f"There is no row{kept} where {condition}: change {option('where')}. The column holds "
            f"{found}."
        )
    hint = ""
    if _OPERATOR.match(condition.value):
        hint = f" A comparison is one text, as in where='{column}{condition.value}'."
    elif _OPERATOR.search(condition.value):
        hint = " Give each condition on its own."
    return BettestError(
        f"No row{kept} has {condition.value!r} in the column {column!r}: set {option('where')} to "
        f"one of {found}.{hint}"
    )
