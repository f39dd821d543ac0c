"""Waveforms in CSV, as oscilloscopes, simulators and spreadsheets save them: a time column and channels."""

import re
from collections import Counter
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.records.csv_headings import read_headings
from rig.records.csv_layout import normalize_column_name
from rig.records.decoding import format_encoding_hint
from rig.records.formats.columns import build_record
from rig.records.number_parsing import is_missing_value, is_number
from rig.records.record import MAX_CHANNELS, Channel, Record
from rig.records.rows import CsvTable, read_rows
from rig.records.units import Heading, parse_unit, split_heading

SUFFIXES: tuple[str, ...] = (".csv", ".tsv", ".txt", ".out")

_COUNTER_NAME = re.compile(r"n|no|nr|x|index|row|point|samples?(_no|_number)?|sequence")
_INTERVAL_NAME = re.compile(r"(x_?)?increment|sampl(e|ing)_(interval|period)|delta_?t|dt")
_SAMPLE_ROW_COUNT = 100


def find_files(path: Path) -> tuple[Path, ...]:
    return (path,)


def read_files(files: tuple[Path, ...], encoding: str | None) -> Record:
    (path,) = files
    rows = read_rows(path, encoding)
    if {"record", "expect"} <= set(rows.names):
        raise InputError(f"{path}: is a plan, not a record.")
    if len(rows.header) > MAX_CHANNELS:
        raise InputError(f"{path}: has {len(rows.header):,} columns, above the limit of {MAX_CHANNELS:,}.")
    headings, time_columns = read_headings(rows)
    columns, text_columns = _classify_columns(rows, headings)
    time_column = next((i for i in time_columns if i in columns), None)
    if time_column is None:
        if time_columns:
            index = time_columns[0]
            field = next(iter(rows)).fields[index]
            raise InputError(f"{path}: {headings[index].name} must hold seconds, not {field[:40]!r}.")
        time_column = columns[0]
        if rows.header[time_column] and not headings[time_column].unit:
            headings[time_column] = split_heading(rows.header[time_column], is_time=True)

    values = dict(zip(columns, rows.parse_columns(columns).T, strict=True))
    stated_time = values.pop(time_column)
    for column in list(values):
        if _is_axis_column(rows, column, values[column], time_columns):
            if (
                rows.header[column] == rows.header[time_column] != ""
                and (values[column] != stated_time).any()
            ):
                raise InputError(
                    f"{path}: columns {time_column + 1} and {column + 1} hold different times. "
                    "All channels must share one time column."
                )
            del values[column]
    if not values:
        raise InputError(f"{path}: has no column of numbers besides the time.")

    scale_s = _get_time_scale_s(rows, headings[time_column], time_column in time_columns, stated_time)
    text_names = ", ".join(headings[column].name for column in text_columns)
    return build_record(
        files,
        "CSV",
        [_build_channel(headings[column], column) for column in values],
        stated_time,
        list(values.values()),
        lambda index: f"{path}: line {next(islice(rows, index, None)).line_number}",
        scale_s,
        notes=(f"columns of text are not channels: {text_names}",) if text_names else (),
    )


def _build_channel(heading: Heading, column: int) -> Channel:
    unit = parse_unit(heading.unit)
    is_secondary = heading.secondary or (unit is not None and unit.secondary)
    return Channel(
        heading.name or f"column {column + 1}",
        heading.unit,
        secondary=is_secondary or None,
        needs_factor=is_secondary,
    )


def _classify_columns(rows: CsvTable, headings: list[Heading]) -> tuple[list[int], list[int]]:
    """Return the indices of the numeric columns of `rows`, and those of its named text columns."""
    if rows.plain_values is not None:
        return list(range(len(headings))), []
    sample = [row.fields for row in islice(rows, _SAMPLE_ROW_COUNT)]
    numeric_columns: list[int] = []
    undecided_columns: list[int] = []
    for column, heading in enumerate(headings):
        number_count = sum(is_number(fields[column]) for fields in sample)
        is_numeric = number_count > (0 if heading.name else len(sample) / 2)
        (numeric_columns if is_numeric else undecided_columns).append(column)

    # A channel can start late, so these columns are classified from all rows.
    number_counts, text_counts = Counter[int](), Counter[int]()
    for _, fields in rows if undecided_columns else ():
        for column in undecided_columns:
            if not is_missing_value(fields[column]):
                (number_counts if is_number(fields[column]) else text_counts)[column] += 1
    last_numeric_column = max(numeric_columns, default=-1)
    text_columns = []
    for column in undecided_columns:
        heading = headings[column]
        if not heading.name:
            # Some oscilloscopes write labels and settings beside the first samples, under no heading.
            is_numeric = number_counts[column] > text_counts[column] and not text_counts[column - 1]
        elif number_counts[column] or text_counts[column]:
            is_numeric = number_counts[column] > text_counts[column]
            if not is_numeric:
                text_columns.append(column)
        else:  # An empty channel keeps its number, and so do the channels after it.
            is_numeric = column < last_numeric_column or parse_unit(heading.unit) is not None
        if is_numeric:
            numeric_columns.append(column)
    if not numeric_columns:
        raise InputError(f"{rows.path}: has no columns of numbers.")
    return sorted(numeric_columns), text_columns


def _is_axis_column(
    rows: CsvTable, column: int, values: NDArray[np.float64], time_columns: list[int]
) -> bool:
    """Return whether `column` is a row counter or a second time, by both its name and its `values`."""
    name = rows.names[column]
    is_unnamed_index = column == 0 and not name  # As data frames write it.
    has_axis_name = column in time_columns or _COUNTER_NAME.fullmatch(name) or is_unnamed_index
    return bool(has_axis_name and not (np.diff(values) < 0).any())


def _get_time_scale_s(
    rows: CsvTable, heading: Heading, is_named_time: bool, values: NDArray[np.float64]
) -> float:
    """Return the seconds that a step of 1 stands for in the time column with this `heading`."""
    unit = parse_unit(heading.unit)
    if unit and unit.quantity == "s":
        return unit.factor
    if not is_named_time and (np.diff(values) == 1).all():
        return _find_stated_interval_s(rows)
    if heading.unit:
        raise InputError(
            f"{rows.path}: the time must be in s, ms, us or ns, not {heading.unit!r}."
            + format_encoding_hint([heading.unit])
        )
    return 1.0


def _find_stated_interval_s(rows: CsvTable) -> float:
    """Return the sample interval that stands beside or below its label above the data."""
    for _, fields in rows.layout.title_rows + rows.layout.subheader_rows:
        for label, field in (*pairwise(fields), *zip(rows.header, fields, strict=False)):
            if _INTERVAL_NAME.fullmatch(normalize_column_name(label)) and is_number(field):
                return rows.parse_field(field, label)
    raise InputError(f"{rows.path}: its first column counts samples. Add a column 'time' in seconds.")
