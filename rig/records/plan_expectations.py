"""The columns of a plan that give outputs their time windows: reading and writing them."""

import math
import re
from collections.abc import Callable, Mapping

from rig.errors import InputError
from rig.events import TRIP, Expectation, TimeWindow
from rig.expectations import (
    MAX_CLOSINGS,
    MAX_LISTED_OUTPUTS,
    OUTPUT_NAME,
    format_edge_reference,
    parse_edge_reference,
    validate_windows,
)
from rig.records.rows import EXPECTATIONS, CsvTable

#: The columns of an output, each after the prefix `NAME_`. Those of `trip` have no prefix.
OUTPUT_COLUMN = re.compile(r"(?P<output>.+?)_(?P<key>expect|min_operate_ms|limit_ms|after|closings)")
#: Resampling shortens a record by up to this much, so a window may end this far beyond it.
_END_TOLERANCE_S = 1e-3
_CLOSING = re.compile(r"\s*(\S+)\s+to\s+(\S+?)(?:\s*ms)?(?:\s+after\s+(.+?))?\s*", re.IGNORECASE)


def _get_prefix(output: str) -> str:
    return "" if output == TRIP else f"{output}_"


def find_listed_outputs(table: CsvTable) -> tuple[str, ...]:
    """Return the outputs that the header of `table` lists: each with a `NAME_expect` column.

    `trip` is listed if it has a column besides `expect` and `limit_ms`.
    """
    matches = [match for name in table.names if (match := OUTPUT_COLUMN.fullmatch(name))]
    outputs = [match["output"] for match in matches if match["key"] == "expect"]
    if len(outputs) > MAX_LISTED_OUTPUTS:
        raise InputError(f"{table.path}: lists {len(outputs)} outputs, above {MAX_LISTED_OUTPUTS}.")
    for match in matches:
        column, output, key = match[0], match["output"], match["key"]
        if output == TRIP and key in ("expect", "min_operate_ms", "closings"):
            raise InputError(f"{table.path}: the columns of trip have no prefix. Rename {column} to {key}.")
        if output in outputs and table.names.count(column) > 1:
            raise InputError(f"{table.path}: has more than one column {column}.")
        if output in outputs and not OUTPUT_NAME.fullmatch(output):
            raise InputError(f"{table.path}: the column {column} names no output. Use letters, digits and _.")
    return (TRIP, *outputs) if {"min_operate_ms", "closings"} & set(table.names) else tuple(outputs)


def _parse_closings(text: str, column: str, table: CsvTable) -> tuple[TimeWindow, ...]:
    """Parse a sequence such as `0 to 40 | 300 to 350 after trip opening`."""
    windows: list[TimeWindow] = []
    for part in text.split("|", MAX_CLOSINGS):
        if len(part) > 200 or not (match := _CLOSING.fullmatch(part)) or len(windows) == MAX_CLOSINGS:
            raise ValueError(
                f"{column} must have up to {MAX_CLOSINGS} windows in milliseconds, such as "
                f"'0 to 40 | 300 to 350 after trip opening', not {text[:80]!r}"
            )
        min_operate_ms, limit_ms = (table.parse_field(match[group], column) for group in (1, 2))
        if min_operate_ms < 0:
            raise ValueError(f"{column} must have no negative time, but has {match[1]}")
        after = parse_edge_reference(match[3].lower()) if match[3] else None
        windows.append(TimeWindow(min_operate_ms / 1e3, limit_ms / 1e3, after))
    return tuple(windows)


def parse_expectations(
    table: CsvTable,
    fields: Mapping[str, str],
    outputs: tuple[str, ...],
    parse_milliseconds: Callable[[str], float],
    blank_values: tuple[str, ...],
) -> dict[str, Expectation | None]:
    """Return the expectation of each of `outputs` in the row `fields`, or None where the row states none.

    A blank limit is infinite until `resolve_expectations` knows the record's duration.
    """

    def get_text(column: str) -> str:
        return "" if (text := fields.get(column, "")).lower() in blank_values else text

    def parse_output(output: str) -> Expectation | None:
        prefix = _get_prefix(output)
        expect, closings = get_text(f"{prefix}expect").lower(), get_text(f"{prefix}closings")
        after = get_text(f"{prefix}after").lower() if prefix else ""
        min_ms, limit_ms = (parse_milliseconds(f"{prefix}{key}") for key in ("min_operate_ms", "limit_ms"))
        has_window = bool(after) or not (math.isnan(min_ms) and math.isnan(limit_ms))
        if not expect and (has_window or closings):
            raise ValueError(f"gives {output} a window, but {prefix}expect is blank")
        if not expect or (output == TRIP and not closings and math.isnan(min_ms)):
            return None
        if expect not in EXPECTATIONS:
            raise ValueError(f"{prefix}expect must be trip, restrain or blank, not {expect[:40]!r}")
        if expect == "restrain":
            return Expectation()
        if math.isnan(parse_milliseconds("inception_ms")):
            raise ValueError(f"fill in inception_ms, from which the time of {output} counts")
        if closings and has_window:
            raise ValueError(f"has both {prefix}closings and a single window for {output}. Give only one")
        if closings:
            return Expectation(_parse_closings(closings, f"{prefix}closings", table), is_sequence=True)
        if after and math.isnan(limit_ms):
            raise ValueError(f"fill in {prefix}limit_ms, since {prefix}after is given")
        min_s, limit_s = (
            default if math.isnan(time_ms) else time_ms / 1e3
            for time_ms, default in ((min_ms, 0.0), (limit_ms, math.inf))
        )
        return Expectation((TimeWindow(min_s, limit_s, parse_edge_reference(after) if after else None),))

    try:
        return {output: parse_output(output) for output in outputs}
    except ValueError as error:
        raise InputError(f"{error}.") from None


def resolve_expectations(
    listed: Mapping[str, Expectation | None], trip_limit_s: float | None, available_s: float
) -> dict[str, Expectation | None]:
    """Return `listed` with each blank limit set to `available_s`, the record's duration after inception.

    `trip_limit_s` is None if the row must restrain. Raise InputError for an invalid window.
    """
    resolved = dict(listed)
    for name, expectation in listed.items():
        if expectation and expectation.windows and math.isinf(expectation.windows[0].limit_s):
            resolved[name] = Expectation((expectation.windows[0]._replace(limit_s=available_s),))
    trip = Expectation(() if trip_limit_s is None else (TimeWindow(0.0, trip_limit_s),))
    try:
        validate_windows(
            {TRIP: trip} | {name: expectation for name, expectation in resolved.items() if expectation},
            available_s + _END_TOLERANCE_S,
        )
    except ValueError as error:
        raise InputError(f"{error}.") from None
    return resolved


def format_expectation(output: str, expectation: Expectation | None) -> dict[str, object]:
    """Return the fields of a plan's row that state `expectation` for `output`."""
    prefix = _get_prefix(output)
    windows = expectation.windows if expectation else ()
    fields: dict[str, object] = {}
    if output != TRIP:
        fields[f"{prefix}expect"] = expectation and ("trip" if windows else "restrain")
    if expectation and expectation.is_sequence:
        closings = (
            f"{1e3 * min_s:.6f} to {1e3 * limit_s:.6f}"
            + (f" after {format_edge_reference(after)}" if after else "")
            for min_s, limit_s, after in windows
        )
        text = re.sub(r"\.0{6}\b", "", " | ".join(closings))
        return fields | {f"{prefix}limit_ms": None, f"{prefix}closings": text}
    if windows:
        fields[f"{prefix}min_operate_ms"] = 1e3 * windows[0].min_operate_s
        fields[f"{prefix}limit_ms"] = 1e3 * windows[0].limit_s
        if windows[0].after:
            fields[f"{prefix}after"] = format_edge_reference(windows[0].after)
    return fields
