"""Detection of a CSV file's separator, header row and first data row."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path

from rig.errors import InputError
from rig.records.csv_syntax import CsvRow, split_rows
from rig.records.number_parsing import is_missing_value, is_number
from rig.records.units import is_time_heading, parse_unit

#: The header must lie within this many rows of the top.
MAX_TITLE_ROWS = 200

_SEPARATORS = "\t;,| "
_SAMPLE_CHARACTERS = 2_000_000
_SAMPLE_DATA_ROWS = 20
_UNGROUPED_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class CsvLayout:
    separator: str
    #: The column names as typed.
    header: tuple[str, ...]
    #: The rows above the header: titles and instrument settings.
    title_rows: tuple[CsvRow, ...]
    #: The rows between the header and the data: units and instrument settings.
    subheader_rows: tuple[CsvRow, ...]
    first_data_line: int


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case with `_` between words: `Inception (ms)` gives `inception_ms`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).lower()).strip("_")


def detect_named_layout(text: str, column_names: Iterable[str], path: Path) -> CsvLayout:
    """Return the layout whose header is the first row of `text` with the most of `column_names`."""
    expected_names = set(map(normalize_column_name, column_names))
    layout, best_count = None, 0
    for separator in _SEPARATORS:
        rows = _sample_rows(text, separator, path)
        for index, (line_number, fields) in enumerate(rows):
            match_count = len(expected_names.intersection(map(normalize_column_name, fields)))
            if match_count > best_count:
                best_count = match_count
                layout = CsvLayout(separator, tuple(fields), tuple(rows[:index]), (), line_number + 1)
    if layout is None:
        raise InputError(f"{path}: has no header row with the columns {', '.join(sorted(expected_names))}.")
    return layout


def detect_numeric_layout(text: str, path: Path) -> CsvLayout:
    """Return the layout whose data is the first block of numeric rows in `text`."""
    for separator in filter(text.__contains__, _SEPARATORS):
        rows = _sample_rows(text, separator, path)
        if block := _find_numeric_block(rows):
            break
    else:
        raise InputError(f"{path}: has no columns of numbers within its first {MAX_TITLE_ROWS} rows.")
    start, column_count = block
    preamble, first_data_line = rows[:start], rows[start].line_number
    index = _find_header_index(preamble, column_count)
    if index is not None:
        titles, subheaders = tuple(preamble[:index]), tuple(preamble[index + 1 :])
        return CsvLayout(separator, tuple(preamble[index].fields), titles, subheaders, first_data_line)
    if preamble and len(preamble[-1].fields) > 1:
        raise InputError(
            f"{path}: line {first_data_line} has {column_count} cells, but the header above it has "
            f"{len(preamble[-1].fields)}. Name every column, and do not use {separator!r} both in and "
            "between cells."
        )
    header = ("",) * max(len(row.fields) for row in rows[start:])
    return CsvLayout(separator, header, tuple(preamble), (), first_data_line)


def _sample_rows(text: str, separator: str, path: Path) -> list[CsvRow]:
    """Return the first rows of `text`. Of consecutive rows with a time and no values, keep the first."""
    rows = split_rows(text[:_SAMPLE_CHARACTERS], separator, path, validate_quotes=False)
    groups = groupby(rows, lambda row: len(row.fields) == 1 and _is_ungrouped_number(row.fields[0]))
    sampled = (row for is_blank, group in groups for row in islice(group, 1 if is_blank else None))
    sample: list[CsvRow] = []
    try:
        for row in islice(sampled, MAX_TITLE_ROWS + _SAMPLE_DATA_ROWS):
            sample.append(row)
    except InputError:
        # Quotes pair up only under the right separator, and there the full read reports the error.
        return sample
    return sample


def _is_ungrouped_number(field: str) -> bool:
    return _UNGROUPED_NUMBER.fullmatch(field) is not None


def _find_numeric_block(rows: list[CsvRow]) -> tuple[int, int] | None:
    """Return the index of the first data row in `rows` and the data's column count, or None."""
    numeric_columns = [frozenset(i for i, field in enumerate(row.fields) if is_number(field)) for row in rows]
    pattern_counts = Counter(
        columns
        for columns, row in list(zip(numeric_columns, rows, strict=True))[-_SAMPLE_DATA_ROWS:]
        if columns and len(row.fields) > 1
    )
    if not pattern_counts or 2 * pattern_counts.total() < min(len(rows), _SAMPLE_DATA_ROWS):
        return None
    data_columns = pattern_counts.most_common(1)[0][0]
    start = numeric_columns.index(data_columns)
    column_count = max(len(row.fields) for row in rows[start : start + 2])
    while start > 0 and _is_data_row(rows[start - 1].fields, rows[start].fields, data_columns):
        start -= 1
    return start, column_count


def _is_data_row(fields: list[str], next_fields: list[str], data_columns: frozenset[int]) -> bool:
    """Return whether `fields` is data with missing or mistyped values. A header like `x-axis,1,2` is not."""
    if len(fields) == 1:
        # A time without values precedes the next time. A sample count above the data does not.
        times = [fields[0], next_fields[0]]
        if not all(map(_is_ungrouped_number, times)):
            return False
        time, next_time = (float(text.replace(",", ".")) for text in times)
        return time <= next_time
    numeric = {i for i in data_columns if i < len(fields) and is_number(fields[i])}
    has_time = min(data_columns) in numeric
    if has_time and all(
        i in numeric or i >= len(fields) or is_missing_value(fields[i]) for i in data_columns
    ):
        return True
    has_measurements = len(numeric) > 1 and not all(fields[i].isdigit() for i in numeric)
    return 2 * len(numeric) >= len(data_columns) and (has_time or has_measurements)


def _find_header_index(preamble: list[CsvRow], column_count: int) -> int | None:
    """Return the index of the row of column names among the last three rows of `preamble`, or None."""
    indices = [i for i in range(len(preamble))[-3:] if len(preamble[i].fields) >= column_count]
    indices = [i for i in indices if len(preamble[i].fields) == len(preamble[indices[-1]].fields)]

    def rank_row(index: int) -> tuple[bool, int, int]:
        # The row that names the time is the header. Otherwise names differ most: units and settings repeat.
        fields = preamble[index].fields
        names = {field for field in fields if field[:1] not in "([" and not is_number(field)}
        names_time = is_time_heading(fields[0]) and not parse_unit(fields[0]) and not is_number(fields[-1])
        return names_time or fields[0].lower() == "x-axis", len(names), -index

    return max(indices, key=rank_row, default=None)
