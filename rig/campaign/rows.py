"""The columns of a shot log, and the conversion of one shot to a row of text fields."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from numpy.typing import NDArray

from rig.bench.interface import Response
from rig.campaign.closed_loop import format_schedule
from rig.campaign.output_columns import EARLIEST_COLUMN, EDGES_SUFFIX, ColumnType, get_output_columns
from rig.events import TRIP, Defect, Events, Expectation
from rig.expectations import describe_result, find_truncated_windows
from rig.outcome import CORRECT_OUTCOMES, Outcome, evaluate_outputs, find_output_name
from rig.records import escape_formula

#: One shot's text fields by column name. An absent column is blank.
type Row = dict[str, str]

#: The columns of the event's parameters and of the outputs are between the leading and the trailing columns.
LEADING_COLUMNS: dict[str, ColumnType] = {
    "shot": "number",
    "kind": "text",
    "expect": "text",
    "outcome": "text",
    "operate_ms": "number",
    "trip_sample": "number",
}
TRAILING_COLUMNS: dict[str, ColumnType] = {
    "condition": "text",
    "inception_at_ms": "number",
    "allowed_ms": "number",
    "end_at_ms": "number",
    "trip_at_ms": "number",
    "release_at_ms": "number",
    "clearing_time_ms": "number",
    "switching_ms": "text",
    "bounce_ms": "number",
    "uncertainty_us": "number",
    "compute_us": "number",
    "stack_bytes": "number",
    "reported_condition": "text",
    "clipped": "text",
    "device_fault": "text",
    "defects": "text",
    "remark": "text",
    "check": "text",
}
_LATER_COLUMNS = ("defects", "clearing_time_ms", "switching_ms", "stack_bytes")
#: Every format version has these columns. A later column must be read with a default.
REQUIRED_COLUMNS = tuple(name for name in LEADING_COLUMNS | TRAILING_COLUMNS if name not in _LATER_COLUMNS)

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def normalize_text(text: str) -> str:
    """Replace the control characters in `text` by spaces, as the shot log does."""
    return _CONTROL_CHARACTERS.sub(" ", text)


@lru_cache(maxsize=4096)
def escape_field(text: str) -> str:
    """Return `text` as a CSV field: on one line, and escaped so that no spreadsheet evaluates it."""
    return escape_formula(normalize_text(text))


@lru_cache(maxsize=4096)
def unescape_field(field: str) -> str:
    """Remove the apostrophe that escapes a spreadsheet formula in `field`."""
    return field[1:] if field.startswith("'") and escape_formula(field[1:]) == field else field


def get_parameter_columns(events: Events) -> dict[str, ColumnType]:
    """Return the column type of each parameter of `events`. A reserved name becomes `event_NAME`."""
    reserved_names = {*LEADING_COLUMNS, *TRAILING_COLUMNS, *get_output_columns((), events.listed_outputs)}
    return {
        escape_field(f"event_{name}" if name in reserved_names or name.endswith(EDGES_SUFFIX) else name): (
            "number" if values.dtype.kind in "biuf" else "text"
        )
        for name, values in events.parameters.items()
    }


def _format_fields(values: NDArray[Any]) -> list[str]:
    if values.dtype.kind == "f":
        return ["" if math.isnan(value) else f"{value:.7g}" for value in values.tolist()]
    if values.dtype.kind in "biu":
        return [f"{value:d}" for value in values.tolist()]
    return [escape_field(str(value)) for value in values.tolist()]


def _format_milliseconds(seconds: float | None) -> str:
    return f"{seconds * 1e3:.4f}" if seconds is not None and math.isfinite(seconds) else ""


def _format_microseconds(seconds: float | None) -> str:
    return "" if seconds is None or math.isnan(seconds) else f"{seconds * 1e6:.2f}"


@dataclass(frozen=True, slots=True)
class Shot:
    """The values of an event that its log row needs, without its waveforms."""

    number: int
    #: The expectation of each output that is evaluated, starting with `trip`.
    expected: Mapping[str, Expectation]
    #: Whether the event lists `trip`, so that its window has a stated start.
    is_trip_listed: bool
    inception_s: float
    duration_s: float
    kind: str
    condition: str
    #: The fields of the event's parameters, by column name.
    parameters: Row

    def build_response_row(
        self, response: Response, reported_condition: str, defects: Sequence[Defect]
    ) -> Row:
        """Return the row of a shot that gave `response`. Raise RigError if too little was observed."""
        results = evaluate_outputs(
            self.expected, response.edges, self.inception_s, self.duration_s - response.observed_s
        )
        defects = (
            *defects,
            *response.defects,
            *find_truncated_windows(self.expected, results, self.duration_s),
        )
        trip, remarks = response.trip, [defect.message for defect in defects]
        row = self._build_row({name: result.outcome for name, result in results.items()})
        for name, result in results.items():
            if name != TRIP:
                row[f"{name}_operate_ms"] = _format_milliseconds(result.operate_s)
            if result.outcome not in CORRECT_OUTCOMES and (name != TRIP or self.is_trip_listed):
                description = describe_result(name, self.expected[name], result)
                remarks.append(f"{description[0].upper()}{description[1:]}.")
        for name, edges in response.edges.items():
            times = " ".join([_format_milliseconds(edge.at_s) for edge in edges])
            row[f"{name}{EDGES_SUFFIX}"] = escape_formula(times) if times.startswith("-") else times
        row["release_at_ms"] = _format_milliseconds(response.release_s)
        row["compute_us"] = _format_microseconds(response.worst_compute_s)
        row["stack_bytes"] = str(response.stack_bytes or "")
        row["reported_condition"] = escape_field(reported_condition)
        row["clipped"] = "yes" if response.clipped else ""
        if trip:
            row["operate_ms"] = _format_milliseconds(trip.at_s - self.inception_s)
            row["trip_sample"] = "" if trip.sample is None else str(trip.sample)
            row["trip_at_ms"] = _format_milliseconds(trip.at_s)
            row["bounce_ms"] = _format_milliseconds(trip.bounce_s)
            row["uncertainty_us"] = _format_microseconds(trip.uncertainty_s)
        if response.switching:
            row["clearing_time_ms"] = _format_milliseconds(response.clearing_time_s)
            row["switching_ms"] = escape_field(format_schedule(response.switching))
        if defects:
            row["defects"] = " ".join(dict.fromkeys(defect.code for defect in defects))
        if remarks:
            row["remark"] = escape_field(" ".join(remarks))
        return row

    def build_fault_row(self, fault: str, message: str) -> Row:
        """Return the row of a shot that the relay did not finish. It counts as a misoperation."""
        row = self._build_row(
            {
                name: "missed" if expectation.windows else "false_trip"
                for name, expectation in self.expected.items()
            }
        )
        return row | {"device_fault": fault, "remark": escape_field(message)}

    def build_rig_error_row(self, cause: str) -> Row:
        """Return the row of a shot that has no outcome because of the rig error `cause`."""
        return self._build_row(dict.fromkeys(self.expected, "rig_error")) | {"remark": escape_field(cause)}

    def _build_row(self, outcomes: Mapping[str, Outcome]) -> Row:
        row = {
            "shot": str(self.number),
            "kind": self.kind,
            **self.parameters,
            "condition": self.condition,
            "inception_at_ms": _format_milliseconds(self.inception_s),
            "end_at_ms": _format_milliseconds(self.duration_s),
        }
        for name, expectation in self.expected.items():
            prefix = "" if name == TRIP else f"{name}_"
            row[f"{prefix}expect"] = "trip" if expectation.windows else "restrain"
            row[f"{prefix}outcome"] = outcomes[name]
            for window in expectation.windows[:1]:
                row[f"{prefix}allowed_ms"] = _format_milliseconds(window.limit_s)
                if prefix or self.is_trip_listed:
                    row[f"{prefix}{EARLIEST_COLUMN}"] = _format_milliseconds(window.min_operate_s)
        return row


def iter_shots(events: Events, output_names: Collection[str]) -> Iterator[Shot]:
    """Yield a `Shot` for each of `events`, evaluating only `output_names`: a baseline may lack others."""
    evaluated = {
        name: column for name, column in events.expected.items() if find_output_name(name, output_names)
    }
    listed_trips = events.listed_outputs.get(TRIP)
    parameter_names = list(get_parameter_columns(events))
    text_columns = map(_format_fields, (events.kind, events.condition, *events.parameters.values()))
    for index, (kind, condition, *parameters) in enumerate(zip(*text_columns, strict=True)):
        yield Shot(
            number=events.number.item(index),
            expected={name: item for name, column in evaluated.items() if (item := column[index])},
            is_trip_listed=listed_trips is not None and listed_trips[index] is not None,
            inception_s=events.inception_s.item(index),
            duration_s=events.duration_s,
            kind=kind,
            condition=condition,
            parameters=dict(zip(parameter_names, parameters, strict=True)),
        )
