"""Validation of a plan's required columns, and detection of misnamed limit columns."""

import re
from collections.abc import Collection
from difflib import SequenceMatcher

from rig.errors import InputError
from rig.records.plan_expectations import OUTPUT_COLUMN
from rig.records.rows import CsvTable
from rig.records.units import parse_quantity, split_heading

#: The columns with a meaning, besides one for each input. Any other is user-defined.
COLUMNS = (
    "record",
    "expect",
    "inception_ms",
    "limit_ms",
    "min_operate_ms",
    "closings",
    "recorded_trip_ms",
    "kind",
    "condition",
    "encoding",
    "split",
    "split_group",
)
BLANK_VALUES = ("", "-", "none", "na", "n/a", "#n/a", "nan", "null")
#: In place of a recorded time: the output was observed, and stayed open.
NO_TRIP = re.compile(r"no[\s_-]*trip", re.IGNORECASE)

EXPECTATION_BY_SPELLING = {"trip": "trip", "1": "trip", "restrain": "restrain", "0": "restrain"}
SPLIT_BY_SPELLING = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}

_BOUND = r"lim(it)?|max(imum)?|allowed|allowable|permitted|required|within|deadline|timeout"
_OPERATE_TIME = r"t|time|trip(ping)?|op|operat(e|ing|ion)|clear(ing|ance)?|response|delay"
_TIME_UNIT = r"in|ms|msecs?|s|secs?|(milli)?seconds?|cyc(les)?"
_LIMIT_NAME = re.compile(rf"({_OPERATE_TIME})*({_BOUND})+({_OPERATE_TIME}|{_BOUND})*({_TIME_UNIT})*")
_MINIMUM_NAME = re.compile(
    rf"({_OPERATE_TIME})*(min(imum)?|earliest)(({_OPERATE_TIME})+({_TIME_UNIT})*|ms)"
    rf"|({_OPERATE_TIME})+(minimum|earliest)"
)
_MAX_NAME_LENGTH = 40


def validate_columns(table: CsvTable, input_columns: Collection[str]) -> None:
    """Raise InputError if `table` lacks or repeats a required column, such as one of `input_columns`."""
    if missing := [name for name in ("record", "expect", *input_columns) if name not in table.names]:
        raise InputError(
            f"{table.path}: has no column {', '.join(missing)}. It has {', '.join(table.header[:30])}."
        )
    if duplicates := [name for name in (*COLUMNS, *input_columns) if table.names.count(name) > 1]:
        raise InputError(f"{table.path}: has more than one column {', '.join(duplicates)}.")


def validate_window_columns(table: CsvTable) -> None:
    """Raise InputError if a column of `table` reads as part of a time window, but would not be applied."""
    prefixes = ["", *(name.removesuffix("expect") for name in table.names if name.endswith("_expect"))]
    for name, heading in zip(table.names, table.header, strict=True):
        letters = name.replace("_", "")[:_MAX_NAME_LENGTH]
        if name in COLUMNS or _is_output_column(table, name) or _LIMIT_NAME.fullmatch(letters):
            continue
        if (match := OUTPUT_COLUMN.fullmatch(name)) and match["key"] != "after":
            raise InputError(
                f"{table.path}: the column {heading!r} reads as a window of the output {match['output']}, "
                f"but there is no column {match['output']}_expect. Add that, or rename the column."
            )
        for prefix in filter(name.startswith, prefixes):
            suffix = name.removeprefix(prefix)
            is_minimum = _MINIMUM_NAME.fullmatch(suffix.replace("_", "")[:_MAX_NAME_LENGTH])
            column = f"{prefix}min_operate_ms" if is_minimum else f"{prefix}limit_ms"
            if (is_minimum or (prefix and _is_limit_name(suffix, heading))) and column not in table.names:
                raise InputError(
                    f"{table.path}: the column {heading!r} reads as a time limit, but only {column} is "
                    f"applied. Name it {column}, or give it another name if it is no limit."
                )


def list_output_columns(table: CsvTable) -> list[str]:
    """Return the columns of `table` that belong to an output other than `trip`."""
    return [name for name in table.names if _is_output_column(table, name)]


def _is_output_column(table: CsvTable, name: str) -> bool:
    match = OUTPUT_COLUMN.fullmatch(name)
    return match is not None and f"{match['output']}_expect" in table.names


def find_misnamed_limits(table: CsvTable) -> dict[str, str]:
    """Return the user-defined columns of `table` that read as a time limit, as {name: heading}."""
    return {
        name: heading
        for name, heading in zip(table.names, table.header, strict=True)
        if name not in COLUMNS and not _is_output_column(table, name) and _is_limit_name(name, heading)
    }


def _is_limit_name(name: str, heading: str) -> bool:
    if parse_quantity(split_heading(heading).unit) in ("A", "V", "pu"):
        return False
    words, letters = name.split("_"), name.replace("_", "")[:_MAX_NAME_LENGTH]
    if words[0] == "limit" or _LIMIT_NAME.fullmatch(letters):
        return True
    has_time_unit = words[-1] in ("ms", "s")
    if has_time_unit and any(SequenceMatcher(None, word, "limit").ratio() >= 0.8 for word in words):
        return True
    return SequenceMatcher(None, letters, "limitms").ratio() >= 0.8
