"""Conditions on rows, such as `event=pay and value>50`: their text, and their tests."""

import datetime
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import narwhals as nw
import numpy as np

from bettest.readers.names import find_column, listing, matching_columns
from bettest.readers.options import Where
from bettest.readers.parsing import (
    BLANK_LABELS,
    FLAGS,
    PLAIN_NUMBER,
    Columns,
    among,
    fits,
    is_blank,
    looked_up,
    natural_order,
    text_of,
)
from bettest.readers.times import (
    DAY,
    ISO_DAY,
    holds_dates,
    holds_numbers,
    microseconds_of,
    read_time,
)
from bettest.values.errors import BettestError, option

OPERATOR = re.compile(r"==|!=|<>|<=|>=|[=<>≠≤≥]")
_SPELLINGS = {"==": "=", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">="}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_JOINING_WORD = re.compile(r"\s+(and|or)\s+", re.IGNORECASE)
# The labels that meet a comparison go back to the engine as a list in the query.
_MOST_LABELS = 10_000
_LISTED_VALUES = 13
_FEW_LABELS = 8
_VERSION = r"v?\d{1,3}(\.\d{1,3})+"  # which 10.11.12 may be, though it looks like a date


class Condition(NamedTuple):
    """A column, one of the operators =, !=, <, <=, > and >=, and a value as it was typed."""

    column: str
    operator: str
    value: str

    def __str__(self) -> str:
        relation = {"=": "is", "!=": "is not"}.get(self.operator, self.operator)
        return f"{self.column!r} {relation} {self.value!r}"

    @property
    def number(self) -> float | None:
        """The value, if it is a plain number."""
        if not re.fullmatch(PLAIN_NUMBER, self.value, re.ASCII) or math.isinf(float(self.value)):
            return None
        # Long ids are exact as 64-bit integers, and not as floats.
        is_whole = re.fullmatch(r"[-+]?\d{1,19}", self.value) and abs(int(self.value)) < 2**63
        return int(self.value) if is_whole else float(self.value)

    @property
    def moment(self) -> datetime.datetime | None:
        """The value, if it is a date or a time as in ISO 8601."""
        if not re.match(rf"{ISO_DAY}($|[T ]\d\d:)", self.value):
            return None
        try:
            return datetime.datetime.fromisoformat(re.sub(" ?UTC$", "Z", self.value))
        except ValueError as error:
            raise BettestError(f"{self.value!r} is not a date: {error}.") from None


Conditions = tuple[Condition, ...]  # all of which a row must meet


def parse(text: str, names: Sequence[str], role: str) -> Conditions:
    """Read conditions on the columns `names`, joined by `and`. `role` is the option that gave them.

    There are none if `text` has no operator, or is itself the name of a column.
    """
    known = set(map(_without_spaces, names))
    if not OPERATOR.search(text) or _without_spaces(text) in known:
        return ()
    conditions, start = [], 0
    for word in _JOINING_WORD.finditer(text):
        first, rest = text[start : word.start()], _JOINING_WORD.split(text[word.end() :])[0]
        # In `country=Trinidad and Tobago`, or between quotes, it joins nothing.
        is_quoted = re.search(r"""[=<>]\s*('[^']*|"[^"]*)$""", first)
        if OPERATOR.search(first) and OPERATOR.search(rest) and not is_quoted:
            if word[1].lower() == "or":
                raise BettestError(
                    f"Conditions take 'and', but not 'or' as in {text!r}. Leave the other values "
                    "out with !=, or add a column that says which rows count."
                )
            conditions.append(_condition(first, names, role))
            start = word.end()
    return (*conditions, _condition(text[start:], names, role))


def parse_where(where: Where, names: Sequence[str]) -> Conditions:
    """The conditions of `where`: values by column, a text, or a list of texts."""
    if isinstance(where, Mapping):
        return tuple(_equality(str(column), value, names) for column, value in where.items())
    conditions: list[Condition] = []
    for text in where_texts(where):
        if not OPERATOR.search(text):
            raise BettestError(
                f"{option('where')} takes a condition, such as country=DE, platform!=web or "
                f"date>=2024-03-01, not {text!r}."
            )
        # With no condition in it, it is a column of flags with a name such as `spent>0`.
        found = parse(text, names, "where")
        conditions += found or [Condition(find_column(names, text, "where"), "=", "true")]
    return tuple(conditions)


def where_texts(where: object) -> Sequence[str]:
    """The texts in which `where` names its columns."""
    if isinstance(where, Mapping):
        return list(map(str, where))
    texts = [] if where is None else [where] if isinstance(where, str) else where
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise BettestError(
            "where= takes a condition such as 'platform!=web', a list of them, or values by "
            f"column, not {where!r:.60}."
        )
    return texts


def _without_spaces(name: str) -> str:
    return "".join(name.casefold().split())


def _condition(text: str, names: Sequence[str], role: str) -> Condition:
    operators, known = list(OPERATOR.finditer(text)), set(map(_without_spaces, names))
    # A column's own name may hold an operator, as in `age>30=yes`.
    fitting = [found for found in operators if _without_spaces(text[: found.start()]) in known]
    found = fitting[-1] if fitting else operators[0]
    value = text[found.end() :].strip()
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1]
    column = _column(text[: found.start()].strip(), names, role)
    return Condition(column, _SPELLINGS.get(found[0], found[0]), value)


def _column(wanted: str, names: Sequence[str], role: str) -> str:
    """As `find_column`, which ignores punctuation and so would take `platform!` for `platform`."""
    column = next(iter(matching_columns(names, wanted)), wanted)
    if set(wanted) & set("!=<>~^≠≤≥") - set(column):
        raise BettestError(
            f"There is no column {wanted!r}. Write the condition as one text with =, !=, <, <=, > "
            f"or >=, as in {role}='{column}!=...'."
        )
    return find_column(names, wanted, role)


def _equality(wanted: str, value: object, names: Sequence[str]) -> Condition:
    column = _column(wanted, names, "where")
    if isinstance(value, list | tuple | set | frozenset | Mapping) or callable(value):
        raise BettestError(
            f"where= takes one value for {column!r}, not {value!r:.60}. To keep several, leave out "
            f"the others, as in where=['{column}!=...', '{column}!=...']."
        )
    return Condition(column, "=", text_of(value))


def meets(columns: Columns, conditions: Conditions) -> nw.Expr:
    """Which rows meet all the conditions. A blank meets `!=` and no comparison."""
    return nw.all_horizontal((_test(columns, one) for one in conditions), ignore_nulls=False)


def kept_by(columns: Columns, conditions: Conditions) -> nw.Expr | None:
    """The filter, if any. A row that cannot be judged stays, so that its misfit is reported."""
    earlier = len(columns.misfits)
    return meets(columns, conditions) | columns.any_misfit(earlier) if conditions else None


def notes_on(columns: Columns, conditions: Conditions) -> list[str]:
    """What a filter did. A `!=` that leaves out nothing may be misspelt."""
    return [
        f"No row has {one.value!r} in {one.column!r}."
        if one.operator == "!=" and not columns.any_row(~_test(columns, one))
        else f"Kept the rows where {one}."
        for one in conditions
    ]


def refuse_if_none_is_kept(columns: Columns, conditions: Conditions) -> None:
    """If no row meets the conditions, name the one that leaves none and its column's values."""
    for place, condition in enumerate(conditions):
        if columns.any_row(meets(columns, conditions[: place + 1])):
            continue
        column, earlier = condition.column, meets(columns, conditions[:place]) if place else None
        values = columns.distinct(columns.label(column), earlier, most=_LISTED_VALUES)
        found, kept = listing(sorted(map(text_of, values))), " of those kept" * bool(place)
        hint = ""
        if OPERATOR.match(condition.value):
            hint = f" A comparison is one text, as in where='{column}{condition.value}'."
        raise BettestError(
            f"There is no row{kept} where {condition}: change {option('where')}. The column holds "
            f"{found or 'no values'}.{hint}"
        )


def _test(columns: Columns, condition: Condition) -> nw.Expr:
    """Never null."""
    name, sign, value = condition
    if sign == "!=":
        return ~_test(columns, condition._replace(operator="="))
    column, kind = columns.raw(name), columns.table.kind(name)
    if not value:
        if sign != "=":
            raise BettestError(f"Give a value after {name}{sign}.")
        is_null = column.is_null()
        return is_null | _is_any_of(column, BLANK_LABELS) if kind == "text" else is_null
    if (moment := condition.moment) is not None:
        test = _time_test(columns, condition, moment)
    elif kind in ("date", "timestamp"):
        raise _mismatch(condition, "dates")
    elif kind == "text" and sign == "=":
        test = _equality_test(columns, condition)
    elif kind == "text" and condition.number is None:
        test = _order_test(columns, condition)
    else:
        test = _number_test(columns, condition)
    return test.fill_null(False)


def _mismatch(condition: Condition, kind: Literal["numbers", "dates"]) -> BettestError:
    example = "1200 or 12.5" if kind == "numbers" else "2024-01-31 or 2024-01-31 18:00"
    return BettestError(
        f"The column {condition.column!r} holds {kind}, so it cannot be compared with "
        f"{condition.value!r}: write the value like {example}."
    )


def _time_test(columns: Columns, condition: Condition, moment: datetime.datetime) -> nw.Expr:
    """A date covers its whole day. A time with no zone goes by the data's own clock."""
    time = read_time(columns, condition.column).sure()
    if not time.dated:
        raise _mismatch(condition, "numbers")
    times = time.in_utc(repr(condition.value)) if moment.tzinfo else time.clock
    first = microseconds_of(moment)
    last = first + DAY - 1 if re.fullmatch(ISO_DAY, condition.value) else first
    if condition.operator == "=":
        return times.is_between(first, last)
    bound = first if condition.operator in ("<", ">=") else last
    test: nw.Expr = _COMPARISONS[condition.operator](times, bound)
    return test


def _number_test(columns: Columns, condition: Condition) -> nw.Expr:
    name, table = condition.column, columns.table
    number = FLAGS.get(condition.value.casefold(), condition.number)
    if number is None:
        raise _mismatch(condition, "numbers")
    if table.dtype(name) == nw.Float32:
        number = float(np.float32(number))
    is_exact = table.kind(name) == "integer" and isinstance(number, int)
    cells = columns.raw(name) if is_exact else columns.number(name)
    test: nw.Expr = _COMPARISONS[condition.operator](cells, number)
    return test


def _equality_test(columns: Columns, condition: Condition) -> nw.Expr:
    """Text is compared as text, so that the id 058875 is not 58875, nor the version 1.10 1.1."""
    column, value = columns.raw(condition.column), condition.value.lower()
    if value in FLAGS:
        # 1 is also TRUE and yes, unless the column has other labels, as one of M and F does.
        cells = (cell for cell in columns.table.examples(condition.column) if not is_blank(cell))
        if all(cell.strip().lower() in FLAGS for cell in cells):
            spellings = [word for word, flag in FLAGS.items() if flag == FLAGS[value]]
            return _is_any_of(column, [*spellings, f"{FLAGS[value]}.0"])
    if re.fullmatch(r"-?(0|[1-9][0-9]*)", value):
        # 5.0 and 5,00 are 5, but 5.000 may be five thousand.
        zeros = "0+" if value == "0" else "(00?|0{4,})"
        return fits(column, rf"\s*{value}([.,]{zeros})?\s*")
    matches, is_embedded = _is_any_of(column, [value]), columns.table.connection is not None
    examples = columns.table.examples(condition.column) if is_embedded else []
    plain = [cell for cell in examples if cell.isascii() and cell.isprintable()]
    if plain and len(examples) <= _FEW_LABELS and value.isascii():
        # To compare with the labels that are known is several times quicker than any pattern.
        known = looked_up(column, ((cell, cell.strip().lower() == value) for cell in plain))
        return nw.coalesce(known, matches)
    return matches


def _is_any_of(text: nw.Expr, words: Sequence[str]) -> nw.Expr:
    """In any letter case. Engines differ in which letters they can lower, so each is spelt out."""

    def spelt(letter: str) -> str:
        cases = {letter, letter.upper()} if len(letter.upper()) == 1 else {letter}
        return f"[{''.join(sorted(cases))}]" if letter.isalnum() else re.escape(letter)

    choices = "|".join("".join(map(spelt, word)) for word in words if word)
    return fits(text, rf"\s*({choices}){'?' if '' in words else ''}\s*")


def _order_test(columns: Columns, condition: Condition) -> nw.Expr:
    """Labels in their natural order, where 1.9.2 comes before 1.10.0."""
    name, table = condition.column, columns.table
    if holds_numbers(table, name):
        raise _mismatch(condition, "numbers")
    if holds_dates(table, name) and not re.fullmatch(_VERSION, condition.value):
        raise _mismatch(condition, "dates")
    labels = columns.distinct(columns.raw(name), most=_MOST_LABELS + 1)
    if len(labels) > _MOST_LABELS:
        raise BettestError(
            f"Cannot tell where {condition}: the column has over {_MOST_LABELS:,} labels."
        )
    compare, bound = _COMPARISONS[condition.operator], natural_order(condition.value)
    filled = (label for label in labels if not is_blank(label))
    return among(
        columns.raw(name), [x for x in filled if compare(natural_order(text_of(x)), bound)]
    )
