"""A plan whose rows carry a response that was measured elsewhere. See docs/test-sets.md."""

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from rig.errors import InputError
from rig.events import LINE_INPUTS, TRANSFORMER_INPUTS, TRIP, Events, Expectation
from rig.progress import track_progress
from rig.records.frequency import round_to_nominal
from rig.records.plan import Plan, PlanRow, load_plan, raise_row_errors
from rig.records.plan_columns import COLUMNS
from rig.records.plan_source import PlanReference, open_plan_source
from rig.records.prepared import PreparedRecord, ReplayRequest
from rig.records.proposal import propose_inputs
from rig.records.record import Record
from rig.records.recorded_outputs import OutputColumns, RecordedOutput, read_recorded_output
from rig.records.replay import FINE_SAMPLES_PER_CYCLE, MAX_PLAYED_SAMPLES, Replay, prepare_replay
from rig.records.rows import CsvTable, parse_rows
from rig.records.signals import Signals
from rig.records.stores import RecordStore
from rig.records.survey import survey_record

_DEFAULT_FREQUENCY_HZ = 50.0
#: The shortest observation of an open output, in a row without a limit.
_MIN_OBSERVED_S = 0.04
#: The end of a record may precede a limit by its last sample period.
_END_TOLERANCE_S = 1e-3
#: If every operate time is below this, the column holds seconds.
_MIN_OPERATE_S = 1e-3

type _Responses = Mapping[str, RecordedOutput]


@dataclass(frozen=True)
class _UnplayedStore:
    """Prepares whole records that no relay receives. Waveforms serve only plots and the evidence checks."""

    store: RecordStore
    #: By record, the input columns that its row fills in.
    references: Mapping[str, Mapping[str, str]]

    def read_record(self, name: str, encoding: str | None) -> tuple[Record, tuple[str, ...]]:
        return self.store.read_record(name, encoding)

    def select_records(self, names: Iterable[str]) -> Self:
        return replace(self, store=self.store.select_records(names))

    def prepare_record(self, name: str, request: ReplayRequest) -> tuple[PreparedRecord, tuple[str, ...]]:
        record, sha256s = self.read_record(name, request.encoding)
        if request.inception_s >= record.time[-1]:
            raise InputError(
                f"ends at {1e3 * record.time[-1]:,.1f} ms, before the inception at "
                f"{1e3 * request.inception_s:,.1f} ms."
            )
        frequency_hz = record.frequency_hz
        with suppress(InputError):
            frequency_hz = frequency_hz or survey_record(record).frequency_hz
        frequency_hz = round_to_nominal(frequency_hz or _DEFAULT_FREQUENCY_HZ)
        replay = self._prepare_waveforms(name, record, request, frequency_hz)
        replay = replay or _build_empty_replay(record, request.inception_s, frequency_hz)
        return PreparedRecord(replay, math.nan, record.station, record.triggered), sha256s

    def _prepare_waveforms(
        self, name: str, record: Record, request: ReplayRequest, frequency_hz: float
    ) -> Replay | None:
        """Return the waveforms of `record`, or None unless they are continuous and identified."""
        with suppress(InputError):
            references = self.references.get(name) or propose_inputs(record, frequency_hz).inputs
            # A transformer's record offers one side as a line's inputs too. The later name of each is kept.
            name_by_channel = {channel: input_name for input_name, channel in references.items()}
            references = {input_name: channel for channel, input_name in name_by_channel.items()}
            if references:
                replay = prepare_replay(
                    record, references, frequency_hz, request.inception_s, request.must_trip
                )
                if len(replay.signals.time) == len(record.time):
                    return replace(replay, description="not played", defect=None)
        return None


def _build_empty_replay(record: Record, inception_s: float, frequency_hz: float) -> Replay:
    """Return a replay with the duration of `record` and no channel."""
    rate_hz, empty = FINE_SAMPLES_PER_CYCLE * frequency_hz, np.empty(0)
    sample_count = math.floor(record.time[-1] * rate_hz + 1e-6) + 1
    if sample_count > MAX_PLAYED_SAMPLES:
        raise InputError(
            f"lasts {record.time[-1]:,.0f} s, above the limit of {MAX_PLAYED_SAMPLES / rate_hz:,.0f} s."
        )
    signals = Signals((), record.time, np.empty((0, len(record.time))), empty, empty, empty)
    description = "not played; no continuous waveforms were identified to check inception_ms against"
    return Replay(signals, inception_s, frequency_hz, rate_hz, range(sample_count), description, None)


@dataclass(frozen=True)
class RecordedPlan:
    """An event source of the records of `plan`, each with its `recorded_edges`."""

    plan: Plan
    #: For each row, the outputs that it states.
    responses: tuple[_Responses, ...]

    random = False
    to_end = False

    def __len__(self) -> int:
        return len(self.plan)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([TRIP, *self.plan.rows[0].outputs]))

    def batches(self, numbers: Sequence[int]) -> Iterator[Events]:
        for number, events in zip(numbers, self.plan.batches(numbers), strict=True):
            lead_in_s = float(events.parameters["lead_in_ms"][0]) / 1e3
            responses = self.responses[number]
            edges = {
                name: tuple(replace(edge, at_s=edge.at_s + lead_in_s) for edge in response.edges)
                for name, response in responses.items()
            }
            trip_ms = 1e3 * responses[TRIP].edges[0].at_s if responses[TRIP].edges else math.nan
            parameters = {**events.parameters, "recorded_trip_ms": np.array([round(trip_ms, 4)])}
            yield replace(events, recorded_edges=np.array([edges], object), parameters=parameters)

    def get_provenance(self) -> dict[str, Any]:
        edges_s = [
            {name: [edge.at_s for edge in response.edges] for name, response in responses.items()}
            for responses in self.responses
        ]
        return self.plan.get_provenance() | {"recorded_edges_s": edges_s}


def load_recorded_plan(
    source: PlanReference, channels: Sequence[str], frequency_hz: float | None, encoding: str | None
) -> RecordedPlan:
    """Read the plan `source` with its recorded responses. Raise one InputError that lists every invalid row.

    `channels` and `frequency_hz` are those of a baseline that is to play the records, if there is one.
    """
    source = open_plan_source(source)
    table = parse_rows(source.content, source.path, expected_columns=(*COLUMNS, *channels))
    _validate_output_columns(table, TRIP)
    fields_by_line = {line: dict(zip(table.names, values, strict=True)) for line, values in table}
    if channels and frequency_hz:
        plan = load_plan(source, channels, frequency_hz, encoding)
    else:
        references = {
            fields.get("record", ""): {
                name: fields[name] for name in (*LINE_INPUTS, *TRANSFORMER_INPUTS) if fields.get(name)
            }
            for fields in fields_by_line.values()
        }
        unplayed = replace(source, store=_UnplayedStore(source.store, references))
        plan = load_plan(unplayed, (), _DEFAULT_FREQUENCY_HZ, encoding, prefault_s=0.0)
        first_replay = plan.prepare_row(plan.rows[0]).replay
        plan = replace(plan, frequency_hz=round_to_nominal(first_replay.frequency_hz))
    for output in plan.rows[0].outputs:
        _validate_output_columns(table, output)

    responses: dict[int, _Responses] = {}
    observed_s: dict[int, float] = {}
    causes: dict[int, str] = {}
    with track_progress("Reading recorded trips", len(plan)) as advance:
        for row in plan.rows:
            record, _ = plan.store.read_record(row.record, row.encoding)
            try:
                responses[row.line] = _read_responses(table, fields_by_line[row.line], row, record)
                observed_s[row.line] = _compute_observed_s(row, record, responses[row.line])
            except InputError as error:
                causes[row.line] = str(error).removeprefix(f"{table.path}: ")
            advance(1)
    valid_rows = [row for row in plan.rows if row.line not in causes]
    operate_times_s = _list_operate_times_s(table, valid_rows, responses)
    default_required_s = max(statistics.median(operate_times_s or [0]), _MIN_OBSERVED_S)
    for row in valid_rows:
        if cause := _check_observation(row, responses[row.line], observed_s[row.line], default_required_s):
            causes[row.line] = cause
    errors = [(row.line, row.record, causes[row.line]) for row in plan.rows if row.line in causes]
    raise_row_errors(table.path, errors, len(plan), "evaluated")
    return RecordedPlan(plan, tuple(responses[row.line] for row in plan.rows))


def _validate_output_columns(table: CsvTable, output: str) -> None:
    columns = OutputColumns.from_output(output)
    if duplicates := [name for name in columns if table.names.count(name) > 1]:
        raise InputError(f"{table.path}: has more than one column {', '.join(duplicates)}.")
    if not set(columns) & set(table.names):
        raise InputError(
            f"{table.path}: has no column with the recorded response of {output}. Add "
            f"{columns.from_first_sample} for times from each record's first sample, "
            f"{columns.from_inception} for times from inception_ms, or {columns.channel} for a digital "
            "channel of each record."
        )


def _list_expectations(row: PlanRow) -> dict[str, Expectation]:
    """Return the outputs that `row` evaluates, with an empty expectation for a `trip` without a window."""
    return {TRIP: Expectation()} | {name: item for name, item in row.outputs.items() if item}


def _read_responses(table: CsvTable, fields: Mapping[str, str], row: PlanRow, record: Record) -> _Responses:
    """Return the response of each output that `row` evaluates."""
    expectations, responses = _list_expectations(row), {}
    references = [window.after for item in expectations.values() for window in item.windows if window.after]
    for output, expectation in expectations.items():
        columns = OutputColumns.from_output(output)
        response = read_recorded_output(table, fields, output, record, row.inception_ms / 1e3)
        if response is None:
            raise InputError(
                f"fill in {' or '.join(name for name in columns if name in fields)}. A blank is no evidence: "
                'if the output stayed open, write "no trip" as its time.'
            )
        needs_later_edges = expectation.is_sequence or any(
            edge.output == output and (edge.number > 1 or not edge.is_rising) for edge in references
        )
        if needs_later_edges and not response.is_complete:
            raise InputError(
                f"evaluates later edges of {output}, but a time gives only the first. Give {columns.channel}."
            )
        responses[output] = response
    return responses


def _compute_observed_s(row: PlanRow, record: Record, responses: _Responses) -> float:
    """Return how long `record` continues after the inception. Raise InputError if a splice hides a time."""
    inception_s = np.nan_to_num(row.inception_ms) / 1e3
    last_times_s = record.time[[*(index - 1 for index in record.splices), -1]]
    end_s = float(last_times_s[last_times_s >= inception_s].min())
    for name, response in responses.items():
        if end_s < record.time[-1] and any(edge.at_s > end_s for edge in response.edges[:1]):
            raise InputError(
                f"{name} closes after a splice of unknown duration at {1e3 * end_s:,.1f} ms, so its time is "
                "unknown."
            )
    return end_s - inception_s


def _list_operate_times_s(
    table: CsvTable, rows: Sequence[PlanRow], responses: Mapping[int, _Responses]
) -> list[float]:
    """Return the operate times of the must-trip `rows`. Raise InputError for another origin or unit."""
    columns = OutputColumns.from_output(TRIP)
    times_s: dict[str, list[float]] = {column: [] for column in columns}
    for row in rows:
        if row.must_trip and (trip := responses[row.line][TRIP]).edges:
            times_s[trip.column].append(trip.edges[0].at_s - row.inception_ms / 1e3)
    if len(stated_s := times_s[columns.from_first_sample]) > 1 and max(stated_s) < 0:
        raise InputError(
            f"{table.path}: {columns.from_first_sample} counts from each record's first sample, so all "
            f"{len(stated_s):,} trips would precede their inception. If the times count from the inception, "
            f"which is the trigger of an exported record, name the column {columns.from_inception}."
        )
    if (stated_s := times_s[columns.from_inception]) and 0 < max(stated_s) < _MIN_OPERATE_S:
        raise InputError(
            f"{table.path}: every time in {columns.from_inception} is below 1 ms. If they are seconds, "
            "convert them, or write the unit as in 0.025 s."
        )
    return [time_s for column_times_s in times_s.values() for time_s in column_times_s]


def _check_observation(
    row: PlanRow, responses: _Responses, observed_s: float, default_required_s: float
) -> str | None:
    """Return why the record of `row` ends too early to show that an output stayed open, or None."""
    open_outputs = [name for name, response in responses.items() if not response.edges]
    has_limit = not math.isnan(row.limit_ms)
    required_s = row.limit_ms / 1e3 if has_limit else default_required_s
    # The window of a listed output has been checked against the record's duration.
    if not any(name == TRIP or not _list_expectations(row)[name].windows for name in open_outputs):
        return None
    if observed_s >= required_s - _END_TOLERANCE_S:
        return None
    basis = "limit_ms" if has_limit else "the plan's median operate time, or 40 ms, as limit_ms is blank"
    return (
        f"ends or is spliced {1e3 * observed_s:,.1f} ms after its inception or start, too early to show that "
        f"{open_outputs[0]} stayed open for {1e3 * required_s:,.1f} ms ({basis})."
    )
