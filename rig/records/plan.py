"""Plans: CSV files that list records, their channel for each input, and the expected response."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from rig.errors import InputError
from rig.events import GROUP_PARAMETER, INCEPTION_TOLERANCE_S, TRIP, Defect, Events, Expectation
from rig.files import hash_bytes
from rig.progress import track_progress
from rig.records.csv_layout import normalize_column_name
from rig.records.duplicates import compute_fingerprint
from rig.records.plan_columns import (
    BLANK_VALUES,
    COLUMNS,
    NO_TRIP,
    find_misnamed_limits,
    list_output_columns,
    validate_columns,
    validate_window_columns,
)
from rig.records.plan_expectations import (
    find_listed_outputs,
    format_expectation,
    parse_expectations,
    resolve_expectations,
)
from rig.records.plan_labels import LabelReader, RowLabels
from rig.records.plan_source import PlanReference, PlanSource, open_plan_source
from rig.records.prefault import prepend_prefault
from rig.records.prepared import PreparedRecord, ReplayRequest
from rig.records.reading import is_record, resolve_record_path
from rig.records.replay import Replay
from rig.records.rows import EXPECTATIONS, CsvTable, parse_rows
from rig.records.signals import SCALED_CHANNEL
from rig.records.stores import RecordStore

DEFAULT_PREFAULT_S = 0.3
MAX_PLAN_ROWS = 100_000

_MAX_REPORTED_ERRORS = 50
#: The fields of a row that its provenance omits, or states in another form.
_UNRECORDED_FIELDS = ("line", "outputs", "labels", "summary")
#: Matches the key of the simulated event in the station name of an exported record.
_EVENT_KEY = re.compile(r"\brig ([0-9a-f]{16})$")
#: The trigger stamp of such a record, which is its inception.
_EXPORTED_TRIGGER = re.compile(r"01/01/2000,00:(?P<minutes>\d\d):(?P<seconds>\d\d\.\d+)")


class RecordSummary(NamedTuple):
    """What is kept of a row's record after it has been checked."""

    fingerprint: tuple[float, ...] = ()
    #: The largest magnitude of each input.
    peaks: tuple[float, ...] = ()
    #: The key of the simulated event that the record was exported from, or 0.
    event_key: int = 0


@dataclass(frozen=True)
class PlanRow:
    line: int
    record: str
    must_trip: bool
    #: NaN where the cell is blank.
    inception_ms: float
    limit_ms: float
    #: None where the plan has no such column, so that the record's digital channels are used.
    recorded_trip_ms: float | None
    kind: str
    condition: str
    encoding: str | None
    cells: Mapping[str, str]
    #: The hashes of the record's files, with the data file last.
    sha256: tuple[str, ...] = ()
    #: The expectation of each output that the plan lists, or None where this row states none.
    outputs: Mapping[str, Expectation | None] = field(default_factory=dict)
    labels: RowLabels = field(default_factory=RowLabels)
    summary: RecordSummary = field(default_factory=RecordSummary)

    @property
    def data_sha256(self) -> str:
        return hash_record_data(self.sha256)


def hash_record_data(sha256s: Sequence[str]) -> str:
    """Return one hash of a record's samples, from the `sha256s` of its header and data files."""
    return sha256s[-1] if len(sha256s) <= 2 else hash_bytes("".join(sha256s[1:]).encode())


@dataclass(frozen=True)
class Plan:
    """An event source of the plan's records, numbered from 0 in row order, one for each batch."""

    path: Path
    rows: tuple[PlanRow, ...]
    frequency_hz: float
    prefault_s: float
    store: RecordStore
    #: The user's own columns.
    parameter_names: tuple[str, ...] = ()
    has_groups: bool = False
    #: On a cluster's worker, by row index: the records that it received, in place of `store`.
    received_records: Mapping[int, PreparedRecord] = field(default_factory=dict, repr=False)

    random = False
    to_end = False

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self, numbers: Sequence[int]) -> Iterator[Events]:
        for number in numbers:
            record = self.received_records.get(number) or self.prepare_row(self.rows[number])
            yield self._build_event(number, record)

    def export_records(self, numbers: Iterable[int]) -> dict[int, PreparedRecord]:
        return {number: self.prepare_row(self.rows[number]) for number in numbers}

    def import_records(self, records: Mapping[int, PreparedRecord]) -> Self:
        return replace(self, store=self.store.select_records(()), received_records=records)

    def get_provenance(self) -> dict[str, Any]:
        rows = [
            {
                name: None if value != value else value
                for name, value in vars(row).items()
                if name not in _UNRECORDED_FIELDS
            }
            | {"sha256": list(row.sha256)}
            | (
                {"outputs": [format_expectation(*item) for item in row.outputs.items()]}
                if row.outputs
                else {}
            )
            for row in self.rows
        ]
        return {"frequency_hz": self.frequency_hz, "prefault_s": self.prefault_s, "records": rows}

    def select_rows(self, indices: Iterable[int]) -> Self:
        rows = tuple(self.rows[index] for index in indices)
        return replace(self, rows=rows, store=self.store.select_records(row.record for row in rows))

    def prepare_row(self, row: PlanRow) -> PreparedRecord:
        """Return the replay of `row`. Raise InputError if its record changed after the plan was loaded."""
        prepared, sha256s = self.store.prepare_record(row.record, _build_request(row, self.frequency_hz))
        if sha256s != row.sha256:
            raise InputError(
                f"{self.path.parent / row.record}: has changed since {self.path.name} was loaded."
            )
        return prepared

    def _build_event(self, number: int, record: PreparedRecord) -> Events:
        replay = record.replay
        row, rate_hz, first_sample = self.rows[number], replay.rate_hz, replay.samples.start
        inception_s = replay.inception_s - first_sample / rate_hz
        # A shift by whole cycles preserves the phase of the relay's sampling instants in the record.
        samples_per_cycle = round(rate_hz / self.frequency_hz)
        required_samples = max(self.prefault_s - np.nan_to_num(inception_s), 0) * rate_hz
        lead_in_samples = (
            math.ceil((required_samples - first_sample) / samples_per_cycle - 1e-9) * samples_per_cycle
        )
        trip_ms = record.recorded_trip_ms if row.recorded_trip_ms is None else row.recorded_trip_ms
        parameters = {
            "record": row.record,
            "inception_ms": row.inception_ms,
            "recorded_trip_ms": round(trip_ms, 3),
            "lead_in_ms": round(lead_in_samples / rate_hz * 1e3, 6),
            "played": replay.description,
            **({GROUP_PARAMETER: row.labels.split_group} if self.has_groups else {}),
            **dict(zip(self.parameter_names, row.labels.parameters, strict=True)),
        }
        events = Events(
            channels=replay.signals.names,
            rate_hz=rate_hz,
            waveforms=replay.resample_waveforms()[None],
            number=np.array([number]),
            kind=np.array([row.kind]),
            condition=np.array([row.condition]),
            must_trip=np.array([row.must_trip]),
            inception_s=np.array([inception_s]),
            limit_s=np.array([_compute_limit_s(row, replay)]),
            listed_outputs={name: np.full(1, expectation) for name, expectation in row.outputs.items()},
            frequency_hz=np.array([replay.frequency_hz]),
            noise_rms=np.zeros((1, len(row.cells))),
            noise_seed=np.array([row.summary.event_key], np.uint64),
            parameters={name: np.array([value]) for name, value in parameters.items()},
            instrument_ratios=replay.signals.ratios[None],
            source_defects=np.fromiter([replay.defect or _check_exported_inception(record, row)], object),
        )
        return prepend_prefault(events, lead_in_samples + first_sample)


def _build_request(row: PlanRow, frequency_hz: float) -> ReplayRequest:
    lists_outputs = any(item and (name != TRIP or item.is_sequence) for name, item in row.outputs.items())
    return ReplayRequest(
        row.cells, frequency_hz, row.inception_ms / 1e3, row.must_trip, row.encoding, lists_outputs
    )


def _summarize_record(record: PreparedRecord) -> RecordSummary:
    signals, key_match = record.replay.signals, _EVENT_KEY.search(record.station)
    peaks = tuple(np.abs(signals.values).max(axis=1).tolist())
    return RecordSummary(compute_fingerprint(signals), peaks, int(key_match[1], 16) if key_match else 0)


def _compute_available_s(replay: Replay) -> float:
    """Return the duration of `replay` after its inception."""
    inception_s = replay.inception_s - replay.samples.start / replay.rate_hz
    return float(len(replay.samples) / replay.rate_hz - np.nan_to_num(inception_s))


def _compute_limit_s(row: PlanRow, replay: Replay) -> float:
    """Return the longest operate time of the first trip: the stated one, or the rest of the record."""
    trip = row.outputs.get(TRIP)
    stated_s = trip.windows[0].limit_s if trip and trip.windows else math.nan
    stated_s = stated_s if math.isfinite(stated_s) else row.limit_ms / 1e3
    return float(np.fmin(stated_s, _compute_available_s(replay)))


def _resolve_windows(row: PlanRow, replay: Replay) -> PlanRow:
    """Return `row` with its windows validated against `replay`, which also gives each blank limit."""
    if not row.outputs:
        return row
    trip_limit_s = _compute_limit_s(row, replay) if row.must_trip else None
    return replace(row, outputs=resolve_expectations(row.outputs, trip_limit_s, _compute_available_s(replay)))


def _drop_blank_outputs(rows: Sequence[PlanRow]) -> tuple[PlanRow, ...]:
    """Return `rows` without the outputs that none of them evaluates."""
    names = [name for name in rows[0].outputs if any(row.outputs[name] for row in rows)]
    return tuple(replace(row, outputs={name: row.outputs[name] for name in names}) for row in rows)


def _check_exported_inception(record: PreparedRecord, row: PlanRow) -> Defect | None:
    """Return a defect if `row` states a later inception than the simulated event that `record` holds."""
    stamp = _EXPORTED_TRIGGER.fullmatch(record.triggered)
    if not (row.must_trip and stamp and _EVENT_KEY.search(record.station)):
        return None
    actual_ms = 1e3 * (60 * int(stamp["minutes"]) + float(stamp["seconds"]))
    if row.inception_ms <= actual_ms + 1e3 * INCEPTION_TOLERANCE_S:
        return None
    message = f"The simulated event starts at {actual_ms:.1f} ms, but inception_ms is {row.inception_ms:.1f}."
    return Defect("inception_mismatch", message)


def load_plan(
    source: PlanReference,
    channels: Sequence[str],
    frequency_hz: float,
    encoding: str | None = None,
    prefault_s: float | None = None,
    default_limit_ms: float = math.nan,
) -> Plan:
    """Read the plan `source` and all its records. Raise one InputError that lists every invalid row.

    `channels` are the relay's inputs, and `frequency_hz` its nominal frequency. `encoding` applies to the
    records. `prefault_s` is the minimum duration before the inception. `default_limit_ms` applies to
    rows without a limit.
    """
    source = open_plan_source(source)
    path, table = source.path, parse_rows(source.content, source.path, expected_columns=(*COLUMNS, *channels))
    input_columns = {name: normalize_column_name(name) for name in channels}
    validate_columns(table, input_columns.values())
    validate_window_columns(table)
    misnamed_limits, outputs = find_misnamed_limits(table), find_listed_outputs(table)
    csv_rows = list(islice((row for row in table if not _is_comment(table, row.fields)), MAX_PLAN_ROWS + 1))
    if not 0 < len(csv_rows) <= MAX_PLAN_ROWS:
        raise InputError(f"{path}: must have 1 to {MAX_PLAN_ROWS:,} rows below its header.")

    label_reader = LabelReader(
        table, [row.fields for row in csv_rows], [*input_columns.values(), *list_output_columns(table)]
    )
    plan = Plan(
        path=path.absolute() if source.reload_path else path,
        rows=(),
        frequency_hz=frequency_hz,
        prefault_s=DEFAULT_PREFAULT_S if prefault_s is None else prefault_s,
        store=source.store,
        parameter_names=label_reader.parameter_names,
        has_groups="split_group" in table.names,
    )
    rows, errors = [], []
    with track_progress("Checking records", len(csv_rows)) as advance:
        for line_number, values in csv_rows:
            fields = dict(zip(table.names, values, strict=True))
            try:
                row = _parse_row(table, line_number, fields, input_columns, outputs, encoding)
                _reject_misnamed_limit(row, fields, misnamed_limits)
                row = replace(row, limit_ms=default_limit_ms) if math.isnan(row.limit_ms) else row
                labels = label_reader.read_labels(fields)
                record, sha256s = plan.store.prepare_record(row.record, _build_request(row, frequency_hz))
                row = _resolve_windows(row, record.replay)
                rows.append(replace(row, sha256=sha256s, labels=labels, summary=_summarize_record(record)))
            except InputError as error:
                cause = (
                    str(error)
                    .removeprefix(f"{path}: ")
                    .removeprefix(f"{plan.path.parent / fields['record']}: ")
                )
                errors.append((line_number, fields["record"], cause))
            advance(1)
    raise_row_errors(path, errors, len(csv_rows), "played" if channels else "evaluated")
    return replace(plan, rows=_drop_blank_outputs(rows))


def raise_row_errors(path: Path, errors: Sequence[tuple[int, str, str]], row_count: int, action: str) -> None:
    """Raise one InputError that lists each (line number, record, cause) of `errors`, if there is any."""
    if errors:
        lines = [f"{path}: {len(errors)} of {row_count} rows cannot be {action}."]
        lines += [
            f"  line {line_number} ({record or 'no record'}): {cause}"
            for line_number, record, cause in errors[:_MAX_REPORTED_ERRORS]
        ]
        raise InputError("\n".join([*lines, "  ..."] if len(errors) > _MAX_REPORTED_ERRORS else lines))


def list_stated_values(source: PlanSource, names: Sequence[str]) -> dict[str, set[str]]:
    """Return the distinct fields of each of the columns `names`. A column that is absent has only blanks."""
    table = parse_rows(source.content, source.path, expected_columns=(*COLUMNS, *names))
    validate_columns(table, ())
    values: dict[str, set[str]] = {name: set() if name in table.names else {""} for name in names}
    for _, fields in islice(table, MAX_PLAN_ROWS):
        if not _is_comment(table, fields):
            for name, text in zip(table.names, fields, strict=True):
                values.get(name, set()).add(text)
    return values


def _is_comment(table: CsvTable, fields: list[str]) -> bool:
    """Return whether `fields` starts with # and is not a row, as that of a record named #2.cfg is."""
    if not fields[0].startswith("#") or any(field.lower() in EXPECTATIONS for field in fields):
        return False
    record, expectation = (fields[table.names.index(name)] for name in ("record", "expect"))
    path = table.path.parent / record.replace("\\", "/")
    try:
        resolve_record_path(path)
    except InputError, OSError, ValueError:
        return not (expectation and sum(map(bool, fields)) > 3 and path.suffix and is_record(path))
    return False


def _reject_misnamed_limit(
    row: PlanRow, fields: Mapping[str, str], misnamed_limits: Mapping[str, str]
) -> None:
    """Raise InputError if `row` has no limit_ms but a number in one of the `misnamed_limits` columns."""
    for name, heading in misnamed_limits.items():
        if math.isnan(row.limit_ms) and re.search(r"\d", fields[name]):
            raise InputError(
                f"the column {heading!r} reads as a time limit, but only limit_ms is applied. "
                "Give the limit in limit_ms, or rename the column if it is no limit."
            )


def _parse_row(
    table: CsvTable,
    line_number: int,
    fields: Mapping[str, str],
    input_columns: Mapping[str, str],
    outputs: tuple[str, ...],
    encoding: str | None,
) -> PlanRow:
    """Parse and validate the `fields` of one row. `input_columns` maps each input to its column name."""
    expect = fields["expect"].lower()
    required_columns = ["record", "expect", *input_columns.values()]
    if expect == "trip":
        required_columns.insert(2, "inception_ms")
    if blank_columns := [name for name in required_columns if not fields.get(name)]:
        raise InputError(f"fill in {', '.join(blank_columns)}.")
    if expect not in EXPECTATIONS:
        raise InputError(f"expect must be trip or restrain, not {fields['expect'][:40]!r}.")

    for column in input_columns.values():
        if (scaled := SCALED_CHANNEL.fullmatch(fields[column])) and "." in scaled[2]:
            table.parse_field(scaled[2], column)  # Rejects a factor such as 1.250 among decimal commas.

    def parse_milliseconds(name: str) -> float:
        text = fields.get(name, "").removesuffix("ms").strip()
        is_blank = text.lower() in BLANK_VALUES or (name == "recorded_trip_ms" and NO_TRIP.fullmatch(text))
        value = math.nan if is_blank else table.parse_field(text, name)
        if value < 0 or (value == 0 and name.endswith("limit_ms")):
            raise InputError(f"{name} must be positive, not {text}.")
        return value

    if expect == "trip" and math.isnan(parse_milliseconds("inception_ms")):
        raise InputError("fill in inception_ms.")
    return PlanRow(
        line_number,
        fields["record"],
        must_trip=expect == "trip",
        inception_ms=parse_milliseconds("inception_ms"),
        limit_ms=parse_milliseconds("limit_ms"),
        recorded_trip_ms=parse_milliseconds("recorded_trip_ms") if "recorded_trip_ms" in fields else None,
        kind=fields.get("kind") or "record",
        condition=fields.get("condition", ""),
        encoding=encoding or fields.get("encoding") or None,
        cells={name: fields[column] for name, column in input_columns.items()},
        outputs=parse_expectations(table, fields, outputs, parse_milliseconds, BLANK_VALUES),
    )
