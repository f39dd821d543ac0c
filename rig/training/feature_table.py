"""A user's table of features and labels, from a CSV file or a data frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.records.csv_layout import normalize_column_name
from rig.records.number_parsing import is_missing_value
from rig.records.rows import CsvTable, read_rows
from rig.relay.float_model import FloatModel

MAX_ROWS = 1_000_000

_LABEL_NAMES = ("expect", "label", "class", "target", "y")
_GROUP_NAMES = ("split_group", "record")


@dataclass(frozen=True)
class FeatureTable:
    #: (row, input of the model). A missing value is NaN, and a column that the model drops is 0.
    values: NDArray[np.float64]
    labels: list[str]
    #: Rows with the same value are not independent. None if the table has no such column.
    groups: list[str] | None
    #: How to find each row in its source, such as "line 7".
    row_names: Sequence[str]


@dataclass(frozen=True)
class _Columns:
    """The fields of a file or a data frame."""

    location: str
    header: list[str]
    rows: list[list[Any]]
    row_names: list[str]
    #: Parses the numbers of a file.
    csv: CsvTable | None = None

    def find_column(self, name: str) -> int | None:
        indices = [index for index, text in enumerate(self.header) if text == name] or [
            index
            for index, text in enumerate(self.header)
            if normalize_column_name(text) == normalize_column_name(name)
        ]
        if len(indices) > 1:
            raise InputError(f"{self.location}: has more than one column {name}.")
        return indices[0] if indices else None

    def require_column(self, name: str) -> int:
        if (index := self.find_column(name)) is None:
            raise InputError(f"{self.location}: has no column {name}. It has {', '.join(self.header[:40])}.")
        return index

    def read_numbers(self, index: int) -> list[float]:
        numbers = []
        for row_name, row in zip(self.row_names, self.rows, strict=True):
            location, field = f"{row_name}, {self.header[index]}", row[index]
            if self.csv and "inf" not in field.lower():
                numbers.append(math.nan if is_missing_value(field) else self.csv.parse_field(field, location))
            elif isinstance(field, int | float | np.number | np.bool_) and not np.isinf(field):
                numbers.append(float(field))
            else:
                raise InputError(f"{self.location}: {location}: must be a finite number, not {field!r:.40}.")
        return numbers


def format_label(value: Any) -> str:
    """Return a class label as text, in which 1.0 equals 1."""
    return f"{value:g}" if isinstance(value, float | np.floating) else str(value)


def read_feature_table(
    source: Any, model: FloatModel, label: str | None, features: Sequence[str] | None, encoding: str | None
) -> FeatureTable:
    """Read the inputs of `model` and the column `label` from the CSV file or data frame `source`.

    The inputs are the columns `features`, or those that the model names, or else all the other columns.
    """
    names = features or model.feature_names
    columns = _read_columns(source, [*(names or ()), *([label] if label else _LABEL_NAMES)], encoding)
    if not 0 < len(columns.rows) <= MAX_ROWS:
        raise InputError(f"{columns.location}: must have 1 to {MAX_ROWS:,} rows, not {len(columns.rows):,}.")
    if label is None:
        candidates = [
            name
            for name in _LABEL_NAMES
            if columns.find_column(name) is not None and name not in (names or ())
        ]
        candidates = [name for name in candidates if name != "y"] or candidates
        if len(candidates) != 1:
            raise InputError(
                f"{columns.location}: name the column of classes with --label. "
                f"It has {', '.join(columns.header[:40])}."
            )
        label = candidates[0]
    label_index = columns.require_column(label)
    group_indices = [index for index in map(columns.find_column, _GROUP_NAMES) if index is not None]
    if not names:
        names = [
            text
            for index, text in enumerate(columns.header)
            if text and index not in (label_index, *group_indices)
        ]
    if len(names) != model.feature_count:
        raise InputError(
            f"{columns.location}: the model takes {model.feature_count} features, not these {len(names)}: "
            f"{', '.join(names[:40])}. List its columns in order with --features."
        )
    values = np.zeros((len(columns.rows), model.feature_count))
    for position in model.used_inputs:
        if (index := columns.require_column(str(names[position]))) == label_index:
            raise InputError(f"{columns.location}: the model takes the label {label} as a feature.")
        values[:, position] = columns.read_numbers(index)
    labels = [format_label(row[label_index]) for row in columns.rows]
    groups = [str(row[group_indices[0]]) for row in columns.rows] if group_indices else None
    return FeatureTable(values, labels, groups, columns.row_names)


def _read_columns(source: Any, expected_columns: Sequence[str], encoding: str | None) -> _Columns:
    if isinstance(source, str | Path):
        csv = read_rows(source, encoding, expected_columns)
        lines = list(csv)
        row_names = [f"line {row.line_number}" for row in lines]
        return _Columns(str(source), list(csv.header), [row.fields for row in lines], row_names, csv)
    if not hasattr(source, "columns"):
        raise InputError(f"rows must be a CSV file or a data frame, not a {type(source).__name__}.")
    rows = np.asarray(source, object).tolist()
    return _Columns(
        "The data frame", list(map(str, source.columns)), rows, [f"row {index}" for index in range(len(rows))]
    )
