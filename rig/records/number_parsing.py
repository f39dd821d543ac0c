"""Numbers as spreadsheets and instruments write them, with either decimal mark and with digit grouping."""

import math
import re
import unicodedata
from collections.abc import Iterable

from rig.errors import InputError

_NUMBER = re.compile(r"[-+]?(\d[\d.,'\N{RIGHT SINGLE QUOTATION MARK}\s]*|[.,]\d+)([eE][-+]?\d+)?")
_MISSING_VALUE = re.compile(r"|[-+]?(nan|inf|∞)|#?n/a", re.I)
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED_NUMBER = re.compile(
    r"[-+]?[1-9]\d{0,2}([.,'\N{RIGHT SINGLE QUOTATION MARK}\s])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?"
)


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(_normalize_number(text)) is not None


def is_missing_value(text: str) -> bool:
    return _MISSING_VALUE.fullmatch(text) is not None


def is_ambiguous_number(text: str) -> bool:
    """Return whether the mark in `text` can be a decimal mark or a thousands separator, as in 1,250."""
    return _AMBIGUOUS_NUMBER.fullmatch(text) is not None


def format_ambiguity(text: str) -> str:
    """Return an error message with both readings of the ambiguous number `text`."""
    decimal, integer = text.replace(",", "."), text[:-4] + text[-3:]
    return f"{text} may be {decimal} or {integer}. Write {decimal}0 or {integer}."


def infer_decimal_marks(fields: Iterable[str], separator: str) -> set[str]:
    """Return the decimal marks of the unambiguous numbers in `fields`, or the default for `separator`."""
    decimal_marks = set()
    for field in map(_normalize_number, filter(is_number, fields)):
        marks = re.findall("[.,]", field)
        if marks and marks.count(marks[-1]) == 1 and not is_ambiguous_number(field):
            decimal_marks.add(marks[-1])
    return decimal_marks or {";": {","}, ",": set()}.get(separator, {"."})


def parse_number(field: str, separator: str, decimal_marks: set[str], location: str) -> float:
    """Return the finite number in `field` of a file with this `separator` and these `decimal_marks`.

    `location` prefixes any error.
    """
    text = _normalize_number(field)
    if is_ambiguous_number(text):
        if text[-4] == "," and separator == "," and decimal_marks == {"."}:
            text = text.replace(",", "")
        elif decimal_marks != {text[-4]} and (text[-4], separator) != (".", ","):
            raise InputError(f"{location}: {format_ambiguity(text)}")
    elif match := _GROUPED_NUMBER.fullmatch(text):
        text = text.replace(match[1], "")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{location}: must be a number, not {field[:40]!r}.")
    return value


def _normalize_number(text: str) -> str:
    """Return `text` with full-width characters and the Unicode minus sign in their ASCII forms."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
