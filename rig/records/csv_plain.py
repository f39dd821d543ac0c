"""Fast parsing of the common CSV file in which every row below the header holds only plain numbers."""

from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.records.csv_layout import CsvLayout, detect_numeric_layout
from rig.records.csv_syntax import split_lines

_PLAIN_CHARACTERS = "0123456789eE+-.,; \t\r\n"
#: Enough data rows for the detection of the layout to give the same result as on the whole file.
_SAMPLE_ROW_COUNT = 24


class PlainRows(NamedTuple):
    #: (row, column). An infinite value is NaN.
    values: NDArray[np.float64]
    separator: str
    decimal_mark: str
    #: The text above the rows.
    header_text: str
    #: The first rows, to determine the decimal mark.
    sample_text: str


def parse_plain_rows(text: str) -> PlainRows | None:
    """Return the rows of numbers that end `text`, or None unless they are all complete and unquoted."""
    header_length = len(text.rstrip(_PLAIN_CHARACTERS))
    start = text.find("\n", header_length) + 1 if header_length else 0
    body = text[start:]
    sample_lines = list(islice(split_lines(body), _SAMPLE_ROW_COUNT))
    if (header_length and not start) or len(sample_lines) < _SAMPLE_ROW_COUNT or sample_lines[0].isspace():
        return None
    separator = next((separator for separator in "\t;," if separator in sample_lines[0]), " ")
    decimal_mark = "," if separator != "," and "," in body else "."
    if decimal_mark == ",":
        if "." in body:
            return None
        body = body.replace(",", ".")
    try:
        values = np.loadtxt(body.splitlines(), delimiter=separator.strip(" ") or None, comments=None, ndmin=2)
    except ValueError:
        return None
    values[np.isinf(values)] = np.nan
    return PlainRows(values, separator, decimal_mark, text[:start], "".join(sample_lines))


@lru_cache(16)
def detect_plain_layout(header_text: str, separator: str, column_count: int) -> CsvLayout | None:
    """Return the layout of `header_text` above rows of `column_count` numbers, or None if it has other data.

    The layout does not depend on the numbers, so the records of a data set share one detection.
    """
    rows = (separator.join(["0.5"] * column_count) + "\n") * _SAMPLE_ROW_COUNT
    try:
        layout = detect_numeric_layout(header_text + rows, Path())
    except InputError:
        return None
    expected = (separator, sum(1 for _ in split_lines(header_text)) + 1, column_count)
    return layout if (layout.separator, layout.first_data_line, len(layout.header)) == expected else None
