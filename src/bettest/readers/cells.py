"""Columns as people type them, turned into arrays of labels and numbers."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bettest.values.errors import BettestError, option

Column = Any  # a PyArrow array
Columns = Mapping[str, Column]
Floats = NDArray[np.float64]
Codes = NDArray[np.int64]

# What stands for no value among numbers and dates, in lower case.
MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-", "–", "—"}
FLAGS = dict.fromkeys(["1", "true", "t", "yes", "y", "wahr", "ja", "vrai", "oui"], 1.0)
FLAGS |= dict.fromkeys(["0", "false", "f", "no", "n", "falsch", "nein", "faux", "non"], 0.0)
# A pattern for no label. "None" and "-" are left out, since an arm may be called that.
BLANK = r"|na|n/a|#n/a|<na>|nan|null|\\n"
PLAIN_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# Either a thousand times larger or not, depending on the writer's country.
TWO_WAYS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0|REF|VALUE|NUM|NULL|SPILL|CALC)!|#NAME\?")
_CURRENCY = "[$€£¥₹]"
# A whole number with its thousands marked, in any country's way.
_GROUPED = re.compile(r"[1-9]\d{0,2}([., '\u2019])\d{3}(\1\d{3})*")
# By decimal mark: a sign, digits that may be grouped (as 12,34,567 too), decimals, exponent, %.
_STYLES = {
    point: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}([{other} '\u2019]\d{{2,3}})*[{other} '\u2019]\d{{3}})"
        rf"([{point}]\d*)?(?<=[\d{point}])(e[-+]?\d+)?( ?%)?"
    )
    for point, other in (".,", ",.")
}


def is_text(column: Column) -> bool:
    return "string" in str(column.type)


def as_array(column: Column) -> Any:
    """A column of numbers as a NumPy array, with NaN for null."""
    # PyArrow's own conversion imports pandas, which would double the command's start-up.
    if column.null_count or not len(column):
        return column.to_numpy(zero_copy_only=False)
    return np.from_dlpack(column)


def as_floats(column: Column, null: float = 0.0) -> Floats:
    """An engine's numbers, of whatever type. The sum of no values is null, and stands for zero."""
    floats = column.cast("float64", safe=False)
    values = np.frombuffer(floats.buffers()[1], float)[floats.offset :][: len(floats)]
    return np.where(as_array(floats.is_valid().cast("uint8")), values, null)


def take(column: Column, rows: Any) -> Column:
    """Some cells of a column, by a NumPy mask or by their places."""
    import pyarrow as pa

    # Built from buffers, since PyArrow would import pandas to convert the array.
    if rows.dtype == bool:
        bits = pa.py_buffer(np.packbits(rows, bitorder="little"))
        return column.filter(pa.Array.from_buffers(pa.bool_(), len(rows), [None, bits]))
    places = pa.py_buffer(np.ascontiguousarray(rows, np.int64))
    return column.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, places]))


def encode(column: Column) -> tuple[Codes, Column]:
    """A code for each row, and the distinct values in order of appearance."""
    import pyarrow.compute as pc

    trimmed = pc.utf8_trim_whitespace(column) if is_text(column) else column
    encoded = trimmed.dictionary_encode(null_encoding="encode")
    return as_array(encoded.indices).astype(np.int64), encoded.dictionary


def text_of(value: object) -> str:
    """Any cell as text with single spaces: "" for a blank, and 3 for 3.0."""
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.0f}" if value.is_integer() else str(value)
    return "" if value is None else unicodedata.normalize("NFC", " ".join(str(value).split()))


def matching(column: Column, pattern: str, *, null: bool = False) -> Any:
    """Which cells are text that fits `pattern` in any letter case or, if asked, are null."""
    import pyarrow.compute as pc

    nulls = as_array(pc.is_null(column, nan_is_null=True).cast("uint8")) > 0
    if not is_text(column):
        return nulls & null
    fits = pc.match_substring_regex(column, rf"^[\s\pZ]*({pattern})[\s\pZ]*$", ignore_case=True)
    return np.where(nulls, null, as_array(pc.coalesce(fits, pc.is_null(fits)).cast("uint8")) > 0)


def natural_order(text: str) -> list[tuple[str, int, str]]:
    """A key under which exp-9 comes before exp-10, and version 1.9.2 before 1.10.0."""
    parts = re.findall(r"(\D*)0*(\d*)", text.casefold())
    return [(letters, len(digits), digits) for letters, digits in parts]


def is_label(column: Column) -> bool:
    """Whether a column sorts rows into kinds, as a country does and a rate or an id does not."""
    values = encode(column)[1]
    figures = matching(values, rf"{BLANK}|[-+\d.,%$€£ ]+(e[-+]?\d+)?", null=True)
    return 2 * len(values) <= len(column) or (is_text(values) and not figures.all())


def label_of(value: object, names: list[str]) -> str | None:
    """A typed label, as `read_labels` spells it."""
    if value is None:
        return None
    text = text_of(value)
    whole = text.removesuffix(".0")
    return whole if whole in names else text


def read_labels(
    column: Column, weights: Floats | None = None, *, keep_na: bool = False
) -> tuple[Codes, list[str]]:
    """Codes and names of labels, whatever their spaces and letter case. A blank is "".

    Of several spellings, the one with most weight is the name. With `keep_na`, "NA" is a label,
    as it is for North America or Namibia.
    """
    codes, values = encode(column)
    texts = [text_of(value).strip("\0\ufeff\u200b") for value in values.to_pylist()]
    blanks = {text for text in texts if re.fullmatch(BLANK, text.casefold())}
    blanks -= {"NA", "na"} if keep_na else set()
    texts = ["" if text in blanks else text for text in texts]
    if error := next(filter(_SPREADSHEET_ERROR.fullmatch, texts), None):
        raise BettestError(f"A label is the spreadsheet error {error!r}: correct its formula.")
    # Arms numbered from 0 turn into floats beside a blank.
    if "0.0" in texts and all(re.fullmatch(r"(\d+\.0)?", text) for text in texts):
        texts = [text.removesuffix(".0") for text in texts]
    keys = [unicodedata.normalize("NFKC", text).casefold() for text in texts]
    places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    spellings = zip(np.bincount(codes, weights).tolist(), texts, keys, strict=True)
    names = {key: text for _, text, key in sorted(spellings)}
    merged = np.array([places[key] for key in keys], dtype=np.int64)
    return merged[codes], [names[key] for key in places]


def as_column(numbers: Floats) -> Column:
    """Numbers for a table: null for NaN, and integers if they are all whole."""
    import pyarrow as pa

    column = pa.array(numbers, mask=np.isnan(numbers))
    present = numbers[~np.isnan(numbers)]
    whole = np.all((present == np.trunc(present)) & (np.abs(present) < 2.0**63))
    return column.cast(pa.int64()) if whole else column


class Parsed(NamedTuple):
    """A column read as numbers."""

    numbers: Floats  # NaN where missing or unreadable
    unreadable: dict[int, str]  # the reason, by row


def read_numbers(
    columns: Columns, whole: bool, decimal: str | None, semicolons: bool
) -> dict[str, Parsed]:
    """Read columns that were written in one style. `whole` says that they hold counts."""
    plain = {name: _plain_numbers(column, whole, decimal) for name, column in columns.items()}
    typed = {name: encode(columns[name]) for name in columns if plain[name] is None}
    texts = {name: _normalised(values.to_pylist()) for name, (_, values) in typed.items()}
    all_texts = [text for some in texts.values() for text in some]
    point = decimal or _decimal_mark(all_texts, whole, semicolons, list(typed))
    # 200.000 is two hundred only beside the likes of 10000.000.
    grouped = whole and not any(re.fullmatch(r"(0|\d{4,})[.,]000", text) for text in all_texts)
    results = {}
    for name, numbers in plain.items():
        if numbers is not None:
            results[name] = Parsed(numbers, {})
            continue
        codes, values = typed[name]
        read = [_number(text, point, grouped and not decimal) for text in texts[name]]
        rows = np.flatnonzero(np.array([number is None for number in read], dtype=bool)[codes])
        unreadable = {
            int(row): f"{values[codes[row]].as_py()!r} in the column {name!r} is not a number"
            for row in rows
        }
        results[name] = Parsed(np.array(read, dtype=float)[codes], unreadable)
    return results


def _plain_numbers(column: Column, whole: bool, decimal: str | None) -> Floats | None:
    """The column, if it is numeric or its text can mean nothing else."""
    import pyarrow as pa

    if pa.types.is_temporal(column.type):
        return None
    if is_text(column) and not _are_plain_numbers(column, whole, decimal):
        return None
    return np.array(as_array(column.cast(pa.float64(), safe=False)))


def _are_plain_numbers(texts: Column, whole: bool, decimal: str | None) -> bool:
    import pyarrow.compute as pc

    # Digits, with or without a point, are far quicker to test for than a pattern.
    if pc.all(pc.ascii_is_decimal(texts), min_count=0).as_py():
        return True
    digits = pc.replace_substring(texts, ".", "", max_replacements=1)
    others = texts.filter(pc.invert(pc.ascii_is_decimal(digits)))
    if not pc.all(pc.match_substring_regex(others, f"^{PLAIN_NUMBER}$"), min_count=0).as_py():
        return False
    points = pc.sum(pc.match_substring(texts, ".")).as_py()
    doubtful = pc.sum(pc.match_substring_regex(texts, TWO_WAYS)).as_py()
    return not points or not (decimal == "," or (doubtful and (whole or doubtful == points)))


def _normalised(values: list[Any]) -> list[str]:
    """In lower case, with ordinary digits, spaces and minus signs, and no currency sign."""
    texts = [unicodedata.normalize("NFKC", text_of(value)).casefold() for value in values]
    # Amounts in two currencies cannot be added, so their signs stay and are refused.
    signs = set(re.findall(_CURRENCY, "".join(texts)))
    sign = signs.pop() if len(signs) == 1 else "\0"
    return [text.replace(sign, "").replace("−", "-").strip() for text in texts]


def _decimal_mark(texts: list[str], whole: bool, semicolons: bool, names: list[str]) -> str:
    """The mark under which more of the cells are numbers. If that leaves a doubt, ask."""
    marked = [text for text in texts if "." in text or "," in text]
    points, commas = (sum(bool(_STYLES[mark].fullmatch(text)) for text in marked) for mark in ".,")
    doubtful = [text for text in marked if re.match(TWO_WAYS, text)]
    if points != commas or whole or not doubtful:
        return "," if commas > points else "."
    # Beside 250 and 980, 1.250 is likely over a thousand.
    hinted = semicolons or any(re.fullmatch(r"-?\d{2,3}", text) for text in texts)
    if not hinted and "," not in "".join(doubtful) and any(t[-1] != "0" for t in doubtful):
        return "."
    raise BettestError(
        f"Cannot tell whether {doubtful[0]!r} in {' or '.join(map(repr, names))} has decimals or "
        f"thousands: set {option('decimal')} to the decimal mark, '.' or ','."
    )


def _number(text: str, point: str, grouped: bool) -> float | None:
    """NaN for a blank, and None for text. If `grouped`, any mark before 3 digits is thousands."""
    if text in MISSING:
        return np.nan
    if text in FLAGS:
        return FLAGS[text]
    if grouped and _GROUPED.fullmatch(text):
        return float(re.sub(r"\D", "", text))
    if not (re.match(r"[^e]*\d", text) and _STYLES[point].fullmatch(text)):
        return None
    digits = re.sub(rf"[^-+\de{point}]", "", text).replace(",", ".")
    return float(digits) / (100 if text.endswith("%") else 1)
