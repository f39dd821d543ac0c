"""The name and unit of each column of a waveform CSV file, from its one or more header rows."""

from dataclasses import replace
from itertools import islice

from rig.records.number_parsing import is_number
from rig.records.rows import CsvTable
from rig.records.units import Heading, is_time_heading, parse_quantity, parse_unit, split_heading

_SETTINGS_ROW_COUNT = 30


def read_headings(rows: CsvTable) -> tuple[list[Heading], list[int]]:
    """Return the heading of each column of `rows`, and the indices of the columns headed as a time."""
    header, layout = list(rows.header), rows.layout
    titles = [row.fields for row in reversed(layout.title_rows)]
    subheaders = [row.fields for row in layout.subheader_rows]
    if _is_unit_row(header) and titles and len(titles[0]) == len(header):
        subheaders.insert(0, header)
        header = titles.pop(0)
    unit_rows = [
        fields
        for fields in subheaders + titles
        if len(fields) <= len(header) and (_is_unit_row(fields) or _starts_with_time_unit(fields, subheaders))
    ]
    row_units = [field.strip("()[]") for field in unit_rows[0]] if unit_rows else []
    row_units += [""] * (len(header) - len(row_units))
    label_rows = [
        fields
        for fields in subheaders + titles
        if len(fields) == len(header) and fields not in unit_rows and not any(map(is_number, fields[1:]))
    ]

    headings, time_columns = [], []
    for column, (text, row_unit) in enumerate(zip(header, row_units, strict=True)):
        row_quantity = parse_quantity(row_unit)
        is_time = row_quantity == "s" or (row_quantity is None and is_time_heading(text))
        heading = split_heading(text, is_time=is_time)
        if not (heading.unit or row_unit or is_time):
            # Names and variables can be on separate rows: `Ia` above `Current (kA)`.
            labels = (split_heading(fields[column]) for fields in label_rows[:1])
            heading = next(
                (replace(label, name=heading.name) for label in labels if parse_unit(label.unit)), heading
            )
        headings.append(replace(heading, unit=_merge_units(heading.unit, row_unit, is_time)))
        if is_time:
            time_columns.append(column)
    if not any(header):
        return _apply_inline_settings(rows, headings), time_columns
    return _disambiguate_names(headings, time_columns, label_rows), time_columns


def _is_unit_row(fields: list[str]) -> bool:
    labels = [field for field in fields[1:] if field and not is_number(field)]
    return 2 * sum(parse_quantity(label) in ("A", "V", "pu") for label in labels) > len(labels)


def _starts_with_time_unit(fields: list[str], subheaders: list[list[str]]) -> bool:
    """Return whether `fields` is a row of units below the header, even if its other units are unknown."""
    return fields in subheaders and parse_quantity(fields[0]) == "s"


def _merge_units(heading_unit: str, row_unit: str, is_time: bool) -> str:
    """Return the unit of a column. Two that conflict give a text that `parse_unit` does not recognise."""
    first, second = parse_unit(heading_unit), parse_unit(row_unit)
    if is_time and "unit" in row_unit.lower():  # The label of a settings row, such as `Vertical Units`.
        return heading_unit
    if first and second and (first.quantity, first.factor) != (second.quantity, second.factor):
        is_phase_letter = heading_unit == "A" and second.quantity == "V"
        return row_unit if is_phase_letter else f"{heading_unit} or {row_unit}"
    return row_unit if second else heading_unit or row_unit


def _disambiguate_names(
    headings: list[Heading], time_columns: list[int], label_rows: list[list[str]]
) -> list[Heading]:
    """Prefix repeated names with the first of `label_rows` that makes all of them unique."""
    columns = [i for i, heading in enumerate(headings) if heading.name and i not in time_columns]
    if len({headings[i].name for i in columns}) == len(columns):
        return headings
    for labels in label_rows:
        names = {i: f"{labels[i]} {headings[i].name}".strip() for i in columns}
        if len(set(names.values())) == len(columns):
            return [replace(heading, name=names.get(i, heading.name)) for i, heading in enumerate(headings)]
    return headings


def _apply_inline_settings(rows: CsvTable, headings: list[Heading]) -> list[Heading]:
    """Apply the settings that Tektronix oscilloscopes write in the two columns left of time and value."""
    for _, fields in islice(rows, _SETTINGS_ROW_COUNT):
        for column, label in enumerate(fields[:-4]):
            value, time_column, value_column = fields[column + 1], column + 3, column + 4
            if label.lower() == "source":
                headings[value_column] = replace(headings[value_column], name=value)
            elif label.lower() == "vertical units":
                headings[value_column] = replace(headings[value_column], unit=value)
            elif label.lower() == "horizontal units":
                headings[time_column] = replace(headings[time_column], unit=value)
    return headings
