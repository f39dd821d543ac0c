"""CSV text to fields and back, with quoting and with the escaping of spreadsheet formulas."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rig.errors import InputError
from rig.records.number_parsing import is_number

_FORMULA = re.compile(r"'*\s*[-=+@]|'*[\t\r]")


class CsvRow(NamedTuple):
    #: The line on which the row starts, from 1.
    line_number: int
    fields: list[str]


def escape_formula(text: str) -> str:
    """Escape `text` so that no spreadsheet evaluates it as a formula. `split_rows` reverses this."""
    return "'" + text if _FORMULA.match(text) and not is_number(text) else text


def encode_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """Encode `rows` as a CSV file that spreadsheets open with the right encoding and without formulas."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows([escape_formula(str(field)) for field in row] for row in rows)
    text = buffer.getvalue()
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def split_lines(text: str) -> Iterator[str]:
    """Yield the lines of `text` lazily, with their CR, LF or CRLF terminators."""
    return (match[0] for match in re.finditer(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n", text))


def split_rows(text: str, separator: str, path: Path, *, validate_quotes: bool = True) -> Iterator[CsvRow]:
    """Yield the non-empty rows of `text`, without their trailing empty fields. `path` prefixes errors."""
    row_lines: list[str] = []

    def feed_lines() -> Iterator[str]:
        for line in split_lines(text):
            row_lines.append(line)
            yield line
        row_lines.append("")  # The reader requests this within a row only if a quote is still open.

    reader = csv.reader(feed_lines(), delimiter=separator, skipinitialspace=True)
    line_number = 1
    try:
        for raw_fields in reader:
            if validate_quotes and len(row_lines) > 1 and not _has_closed_quotes(row_lines, separator):
                raise InputError(
                    f"{path}: line {line_number} opens a quote that is not closed at the end of its field. "
                    "Close or remove the quote."
                )
            fields = [_unescape_formula(field) for field in raw_fields]
            while fields and not fields[-1]:
                fields.pop()
            if fields:
                yield CsvRow(line_number, fields)
            line_number = reader.line_num + 1
            row_lines.clear()
    except csv.Error as error:
        raise InputError(f"{path}: line {line_number} is not CSV: {error}. Check its quotes.") from None


def _has_closed_quotes(row_lines: list[str], separator: str) -> bool:
    lines = (re.sub(r'" +', '"', line) if separator != " " else line for line in row_lines)
    try:
        list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _unescape_formula(field: str) -> str:
    field = field.strip()
    return field[1:].strip() if field[:1] == "'" and _FORMULA.match(field) else field
