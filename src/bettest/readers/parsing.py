"""A table's columns as labels and numbers, however they are written.

A column's style is inferred from examples, at first those of its first rows, and the engine then
reads every cell in that style. A cell that does not fit is flagged as a misfit. The misfits join
the examples and the query runs again, so that nothing depends on how far down a cell stands.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import pandas as pd

from bettest.readers.options import ReadOptions
from bettest.readers.tables import SAMPLE, Query, Table, computed_once, fetch
from bettest.values.errors import BettestError, option

# What stands for no label. "None" and "-" are left out, since an arm may be called that.
BLANK_LABELS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n")
# What stands for no value among numbers and dates.
BLANK_VALUES = {*BLANK_LABELS, "none", "-", "–", "—"}
FLAGS = dict.fromkeys(["1", "true", "t", "yes", "y", "wahr", "ja", "vrai", "oui"], 1)
FLAGS |= dict.fromkeys(["0", "false", "f", "no", "n", "falsch", "nein", "faux", "non"], 0)
PLAIN_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?"
MOST_PASSES = 3  # of a query, each of which learns from the misfits of the last

_MOST_NESTED = 8
_BLANK_IDS = ["", "NA", "N/A", "NaN", "nan", "null", "NULL", "None", "\\N"]
_SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0|REF|VALUE|NUM|NULL|SPILL|CALC)!|#NAME\?")
_SPACE = "[ \t\u00a0\u202f]"
_UNIT = "[$€£¥₹]|[Dd]ay|[Ww]eek"  # which may stand before a number or after it
# Either a thousand times larger or not, depending on the writer's country.
_TWO_WAYS = re.compile(r"\D*[1-9]\d{0,2}[.,]\d{3}\D*")


class Misfit(NamedTuple):
    """The rows whose cell in a column cannot be read as what it should be."""

    column: str
    expected: str  # the end of "... is not"
    rows: nw.Expr


class Columns:
    """Expressions for the typed columns of one table, and the query that they may be used on."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table, self.options = table, options
        self.misfits: list[Misfit] = []
        self._used: list[str] = []
        self._parsed: dict[str, nw.Expr] = {}
        self._steps: dict[str, Callable[[Query], Query]] = {}

    def select(self, kept: nw.Expr | None, figures: Mapping[str, nw.Expr]) -> Query:
        """Some figures of all rows, or of those that are `kept`."""
        rows = self.table.select(self._used)
        rows = rows.with_columns(**self._parsed) if self._parsed else rows
        for step in self._steps.values():
            rows = step(rows)
        rows = (rows if kept is None else rows.filter(kept)).select(**figures)
        return computed_once(rows) if self._steps else rows

    def parse(self, name: str, cells: nw.Expr) -> nw.Expr:
        """A column that is worked out once from the table's own. All such are added in one step."""
        self._parsed[name] = cells
        return nw.col(name)

    def add(self, name: str, step: nw.Expr | Callable[[Query], Query]) -> nw.Expr:
        """A column that may need earlier ones, from an expression or by a step that adds it."""
        if isinstance(step, nw.Expr):
            self._steps.setdefault(name, lambda rows: rows.with_columns(step.alias(name)))
        else:
            self._steps.setdefault(name, step)
        return nw.col(name)

    def as_written(self, name: str) -> nw.Expr:
        """A column of any type."""
        self._used.append(name)
        return nw.col(self.table.alias(name))

    def raw(self, name: str) -> nw.Expr:
        """A column of text, numbers or times, with null for NaN."""
        table = self.table
        if table.kind(name) == "other":
            raise BettestError(
                f"The column {name!r} is of the type {table.dtype(name)}: give text or numbers."
            )
        column = self.as_written(name)
        has_nan = table.dtype(name).is_float() and table.may_be_blank(name)
        return column.fill_nan(None) if has_nan else column

    def label(self, name: str) -> nw.Expr:
        """A column to group by. Some engines cannot order true and false, so those become text."""
        column = self.raw(name)
        if self.table.kind(name) != "flag":
            return column
        return (
            nw.when(column).then(nw.lit("True")).otherwise(nw.when(~column).then(nw.lit("False")))
        )

    def ids(self, name: str) -> nw.Expr:
        """Ids as integers, or as text with no padding and no `.0`. A blank is null."""
        column, kind = self.raw(name), self.table.kind(name)
        if kind != "text":
            return column
        # Looking for padding is far quicker than removing it from every row.
        is_padded = column.str.starts_with(" ") | column.str.ends_with(" ")
        trimmed = column.str.strip_chars().str.replace_all(r"\.0$", "")
        tidy = nw.when(is_padded | column.str.ends_with(".0")).then(trimmed).otherwise(column)
        tidy = self.parse(f"{self.table.alias(name)}_id", tidy)
        return nw.when(~tidy.is_in(_BLANK_IDS)).then(tidy)

    def number(self, name: str, *, whole: bool = False, beside: Iterable[str] = ()) -> nw.Expr:
        """A column as floats, with null for a blank.

        Args:
            name: The column.
            whole: Whether it holds counts, so that 10.000 can only be ten thousand.
            beside: Other columns in the same style, which may show the decimal mark.
        """
        column, table = self.raw(name), self.table
        if table.kind(name) in ("date", "timestamp"):
            raise BettestError(f"The column {name!r} holds times: give numbers.")
        if table.kind(name) == "flag":
            return as_count(column).cast(nw.Float64)
        if table.kind(name) != "text":
            return column.cast(nw.Float64)
        others = (other for other in beside if table.kind(other) == "text")
        evidence = [cell for one in (name, *others) for cell in table.examples(one)]
        mark = self.options.get("decimal") or _decimal_mark(evidence, whole, table, name)
        number = _parsed_number(column, table.examples(name), mark, whole)
        number = self.parse(f"{table.alias(name)}_number", number)
        self.expect(name, "a number", ~number.is_null())
        return number

    def expect(self, name: str, expected: str, is_read: nw.Expr) -> None:
        """Flag the cells of a column of text that are neither read nor blank."""
        column = self.raw(name)
        blanks = [cell for cell in self.table.examples(name) if is_blank(cell)]
        is_filled = ~(column.is_null() | among(column, blanks))
        if (name, expected) not in [misfit[:2] for misfit in self.misfits]:
            self.misfits.append(Misfit(name, expected, ~is_read & is_filled))

    def any_misfit(self, first: int = 0) -> nw.Expr:
        """The rows that have a misfit in any column that was handed out, from the `first` on."""
        tests = [misfit.rows for misfit in self.misfits[first:]] or [nw.lit(False)]
        return nw.any_horizontal(tests, ignore_nulls=False)

    def learn_from_misfits(self) -> bool:
        """Add the misfits to their columns' examples, and say whether any was new."""
        learnt = False
        for misfit in self.misfits:
            examples = self.table.examples(misfit.column)
            known = set(examples)
            cells = self.distinct(self.label(misfit.column), misfit.rows, most=SAMPLE)
            examples += [cell for cell in cells if cell not in known]
            learnt |= len(examples) > len(known)
        return learnt

    def complaint(self) -> str | None:
        """What is wrong with a misfit, if there is one."""
        for name, expected, rows in self.misfits:
            if cells := self.distinct(self.label(name), rows, most=SAMPLE):
                cell = min(map(str, cells))
                return f"{cell!r} in the column {name!r} is not {expected}. Correct or remove it."
        return None

    def distinct(self, cells: nw.Expr, rows: nw.Expr | None = None, *, most: int) -> list[object]:
        """Up to `most` distinct values of an expression, in all rows or those that meet `rows`."""
        found = self.select(rows, {"cell": cells}).drop_nulls().group_by("cell").agg(rows=nw.len())
        return list(fetch(found.head(most))["cell"].tolist())

    def any_row(self, test: nw.Expr) -> bool:
        """Whether a row meets the test. The engine stops at the first."""
        return not fetch(self.select(test, {"met": one_if(test)}).head(1)).empty


def as_count(test: nw.Expr) -> nw.Expr:
    """1 where a test holds, 0 where not, and null where it is. Warehouses cannot cast one."""
    return nw.when(test).then(1).otherwise(nw.when(~test).then(0))


def one_if(test: nw.Expr) -> nw.Expr:
    """1 where a test holds, and else 0. An engine makes the test once, and `as_count`'s twice."""
    return nw.when(test).then(1).otherwise(0)


def fits(text: nw.Expr, pattern: str) -> nw.Expr:
    """Whether the whole of each text fits a regular expression that all engines know."""
    return text.str.contains(f"^({pattern})$").fill_null(False)


def among(text: nw.Expr, cells: Sequence[object]) -> nw.Expr:
    """Whether each text is one of these, of which there may be none."""
    return text.is_in(cells).fill_null(False) if cells else text.is_null() & ~text.is_null()


def looked_up(
    cells: nw.Expr, values: Iterable[tuple[Any, Any]], otherwise: nw.Expr | None = None
) -> nw.Expr:
    """The value for each cell, or null. Unlike a join, it needs no right to make a table."""
    cases = [] if otherwise is None else [otherwise]
    for count, (cell, value) in enumerate(reversed(list(values))):
        case = nw.when(cells == nw.lit(cell)).then(nw.lit(value))
        # Cases within cases are the quickest to run, but engines limit their depth.
        is_within = cases and count < _MOST_NESTED
        cases = [case.otherwise(cases[0])] if is_within else [case, *cases]
    return nw.coalesce(cases) if cases[1:] else cases[0]


def is_blank(cell: object) -> bool:
    """Whether a cell among numbers or dates stands for no value."""
    return str(cell).strip().casefold() in BLANK_VALUES


def is_true_or_false(table: Table, name: str) -> bool:
    """Whether a column is of that type or, as text, is written in words such as TRUE and no."""
    if table.kind(name) != "text":
        return table.kind(name) == "flag"
    cells = {text_of(cell).casefold() for cell in table.examples(name) if not is_blank(cell)}
    return bool(cells) and cells <= FLAGS.keys() - {"0", "1"}


def text_of(cell: object) -> str:
    """Any cell as text with single spaces: "" for a blank, and 3 for 3.0."""
    if cell is None or cell is pd.NA or cell != cell:
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return f"{cell:.0f}"
    return unicodedata.normalize("NFC", " ".join(str(cell).split())).strip("\0\ufeff\u200b")


def tidy_labels(cells: pd.Series, *, keep_na: bool = False) -> pd.Series:
    """Labels under the commonest of their spellings in case and spaces. A blank is "".

    With `keep_na`, "NA" is a label, as it is for North America or Namibia.
    """
    codes, values = pd.factorize(cells, use_na_sentinel=False)
    blanks = set(BLANK_LABELS) - ({"na"} if keep_na else set())
    texts = ["" if text.casefold() in blanks else text for text in map(text_of, values.tolist())]
    if error := next(filter(_SPREADSHEET_ERROR.fullmatch, texts), None):
        raise BettestError(f"A label is the spreadsheet error {error!r}: correct its formula.")
    # Arms numbered from 0 turn into floats beside a blank.
    if "0.0" in texts and all(re.fullmatch(r"(\d+\.0)?", text) for text in texts):
        texts = [text.removesuffix(".0") for text in texts]
    keys = [unicodedata.normalize("NFKC", text).casefold() for text in texts]
    uses = pd.Series(codes).value_counts().sort_index()
    names = {key: text for _, text, key in sorted(zip(uses, texts, keys, strict=True))}
    return pd.Series(pd.Categorical([names[key] for key in keys])[codes], cells.index)


def natural_order(text: str) -> list[tuple[str, int, str]]:
    """A key under which exp-9 comes before exp-10, and version 1.9.2 before 1.10.0."""
    parts = re.findall(r"(\D*)0*(\d*)", text.casefold())
    return [(letters, len(digits), digits) for letters, digits in parts]


def _number_pattern(mark: str | None, unit: str = _UNIT) -> str:
    """A number with this decimal mark, whose digits may be grouped as 1,234,567 or 12,34,567."""
    group = f"([{'.,'.replace(mark or '', '')}'\u2019]|{_SPACE})"
    digits = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})"
    if mark:
        digits = rf"({digits}([{mark}]\d*)?|[{mark}]\d+)"
    around = f"({_SPACE}|{unit})*"
    return rf"{around}[-+−]?{around}{digits}([eE][-+]?\d{{1,3}})?{around}%?{_SPACE}*"


def _decimal_mark(cells: Sequence[str], whole: bool, table: Table, name: str) -> str | None:
    """The mark under which more of the cells are numbers, if they show one."""
    marked = [cell for cell in cells if "." in cell or "," in cell]
    fitting = {
        mark: sum(
            (mark in cell or not whole) and not _TWO_WAYS.fullmatch(cell)
            for cell in filter(re.compile(_number_pattern(mark), re.ASCII).fullmatch, marked)
        )
        for mark in ".,"
    }
    if any(fitting.values()):
        return max(fitting, key=fitting.__getitem__)
    doubtful = list(filter(_TWO_WAYS.fullmatch, marked))
    if whole or not doubtful:
        return None
    # Beside 250 and 980, or in a file from a country of decimal commas, 1.250 may be thousands.
    may_be_thousands = table.semicolons or any(re.fullmatch(r"-?\d{2,3}", cell) for cell in cells)
    if may_be_thousands or "," in "".join(doubtful) or all(cell[-1] == "0" for cell in doubtful):
        raise BettestError(
            f"Cannot tell whether {doubtful[0]!r} in {name!r} has decimals or thousands: set "
            f"{option('decimal')} to the decimal mark, '.' or ','."
        )
    return "."


def _parsed_number(
    text: nw.Expr, examples: Sequence[str], mark: str | None, whole: bool
) -> nw.Expr:
    """The cells that are written as the examples are, as floats."""
    flags = {
        cell: FLAGS[cell.strip().lower()] for cell in examples if cell.strip().lower() in FLAGS
    }
    plain = PLAIN_NUMBER if mark == "." else r"[-+]?\d+"
    is_plain = re.compile(plain, re.ASCII).fullmatch
    styled = [cell for cell in examples if re.search(r"\d", cell) and not is_plain(cell)]
    # The quickest tests come first, and only those that the examples call for are made.
    readings = [looked_up(text, flags.items()).cast(nw.Float64)] if flags else []
    readings.append(nw.when(fits(text, plain)).then(text).cast(nw.Float64))
    if styled:
        # Amounts in two currencies cannot be added, so the rarer is a misfit.
        units = Counter(re.findall(_UNIT, "".join(styled))).most_common(1)
        unit = re.escape(units[0][0]) if units else _SPACE
        is_number = fits(text, _number_pattern(mark, unit))
        if mark is None and not whole:
            is_number &= ~text.str.contains("[.,]")
        digits = text.str.replace_all("−", "-", literal=True)
        digits = digits.str.replace_all(f"{_UNIT}|[^-+0-9eE{mark or ''}]", "")
        number = nw.when(is_number).then(digits.str.replace_all(",", ".")).cast(nw.Float64)
        readings.append(number / nw.when(text.str.contains("%")).then(100).otherwise(1))
    return nw.coalesce(readings) if readings[1:] else readings[0]
