"""The rows of a CSV file with any separator, either decimal mark, titles above the header and empty rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.files import read_bytes
from rig.records.csv_layout import (
    CsvLayout,
    detect_named_layout,
    detect_numeric_layout,
    normalize_column_name,
)
from rig.records.csv_plain import detect_plain_layout, parse_plain_rows
from rig.records.csv_syntax import CsvRow, split_lines, split_rows
from rig.records.decoding import decode_text
from rig.records.number_parsing import infer_decimal_marks, is_missing_value, parse_number

MAX_CSV_BYTES = 200_000_000
#: The values of the column `expect`.
EXPECTATIONS = ("trip", "restrain")

_DECIMAL_MARK_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class CsvTable:
    """A CSV file. Iteration yields each data row, padded to the width of the header."""

    path: Path
    layout: CsvLayout
    _text: str
    #: (row, column), if every field is a plain number.
    plain_values: NDArray[np.float64] | None = None

    @property
    def header(self) -> tuple[str, ...]:
        """The column names as typed."""
        return self.layout.header

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The column names in lower case, with `_` between words."""
        return tuple(map(normalize_column_name, self.header))

    def __iter__(self) -> Iterator[CsvRow]:
        header, separator = self.header, self.layout.separator
        for line_number, fields in split_rows(self._text, separator, self.path):
            if line_number < self.layout.first_data_line or tuple(fields) == header:
                continue
            if len(fields) > len(header):
                raise InputError(
                    f"{self.path}: line {line_number} has {len(fields)} cells, but the header has "
                    f"{len(header)}. Name every column, and quote any cell that holds {separator!r}."
                )
            yield CsvRow(line_number, fields + [""] * (len(header) - len(fields)))

    def parse_field(self, field: str, location: str) -> float:
        """Return the finite number in `field`. `location`, such as "line 4, ia", prefixes any error."""
        return parse_number(field, self.layout.separator, self._decimal_marks, f"{self.path}: {location}")

    def parse_columns(self, columns: Sequence[int]) -> NDArray[np.float64]:
        """Return `columns` as an array (row, column). An empty, NaN or infinite field gives NaN."""
        if self.plain_values is not None:
            return self.plain_values[:, columns]
        separator = self.layout.separator
        has_decimal_comma = self._decimal_marks == {","} and separator != ","
        if has_decimal_comma or self._decimal_marks == {"."}:
            lines: Iterable[str] = islice(split_lines(self._text), self.layout.first_data_line - 1, None)
            if has_decimal_comma:
                lines = (line.replace(".", "?").replace(",", ".") for line in lines)
            # numpy is twenty times faster, but needs regular rows and does not locate an invalid field.
            with suppress(ValueError):
                delimiter = None if separator == " " else separator
                values = np.loadtxt(lines, delimiter=delimiter, comments=None, ndmin=2)
                if values.shape[1] == len(self.header):
                    return np.where(np.isfinite(values), values, np.nan)[:, columns]
        labels = [name or f"column {number}" for number, name in enumerate(self.header, 1)]
        numbers = (
            np.nan
            if is_missing_value(fields[column])
            else self.parse_field(fields[column], f"line {line_number}, {labels[column]}")
            for line_number, fields in self
            for column in columns
        )
        return np.fromiter(numbers, np.float64).reshape(-1, len(columns))

    @cached_property
    def _decimal_marks(self) -> set[str]:
        fields = (field for row in islice(self, _DECIMAL_MARK_SAMPLE_ROWS) for field in row.fields)
        return infer_decimal_marks(fields, self.layout.separator)


def read_rows(
    path: str | Path, encoding: str | None = None, expected_columns: Iterable[str] = ()
) -> CsvTable:
    """Read a CSV file whose header has the `expected_columns` or, without any, precedes numeric rows."""
    return parse_rows(read_bytes(Path(path), MAX_CSV_BYTES), Path(path), encoding, expected_columns)


def parse_rows(
    content: bytes, path: Path, encoding: str | None = None, expected_columns: Iterable[str] = ()
) -> CsvTable:
    """Parse `content` as `read_rows` parses the file at `path`."""
    column_names = tuple(expected_columns)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path}: is a workbook or an archive, not text. Save it as CSV.")
    text = decode_text(content, encoding).rstrip("\x1a\0")
    if not column_names:
        return _read_plain_table(path, text) or CsvTable(path, detect_numeric_layout(text, path), text)
    rows = CsvTable(path, detect_named_layout(text, column_names, path), text)
    if "expect" in rows.names:
        _reject_hidden_rows(rows)
    return rows


def _read_plain_table(path: Path, text: str) -> CsvTable | None:
    """Return the table of `text` if its data are plain numbers with an unambiguous decimal mark."""
    plain = parse_plain_rows(text)
    if not (
        plain and (layout := detect_plain_layout(plain.header_text, plain.separator, plain.values.shape[1]))
    ):
        return None
    fields = plain.sample_text.replace(plain.separator, " ").split()
    is_unambiguous = plain.separator == "," or infer_decimal_marks(fields, plain.separator) == {
        plain.decimal_mark
    }
    return CsvTable(path, layout, text, plain.values) if is_unambiguous else None


def _reject_hidden_rows(rows: CsvTable) -> None:
    """Raise InputError for a row with an expectation that lies above the header or inside a quoted field."""
    expect_column, separator = rows.names.index("expect"), rows.layout.separator

    def is_data_row(fields: list[str]) -> bool:
        if len(fields) <= max(expect_column, 1):
            return False
        if fields[expect_column].strip().lower() in EXPECTATIONS:
            return True
        record = dict(zip(rows.names, fields, strict=False)).get("record", "")
        return sum(map(bool, fields)) > 3 and re.fullmatch(r".+\.[a-z]\w\w", record, re.I) is not None

    for line_number, fields in rows.layout.title_rows:
        if is_data_row(fields):
            raise InputError(
                f"{rows.path}: line {line_number} is a data row above the header. "
                "Move the header above all data rows."
            )
    for line_number, fields in rows:
        if any(is_data_row(line.split(separator)) for field in fields for line in field.splitlines()[1:]):
            raise InputError(
                f"{rows.path}: line {line_number} opens a quote that encloses the next rows. "
                "Close or remove the quote."
            )
