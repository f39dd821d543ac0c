"""Compares a device's status, edge log and pins with the models of a shot."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from rig.bench.wire import frames
from rig.bench.wire.device import EdgeRecord, Status, parse_edge_records
from rig.bench.wire.protocol import (
    EDGE_TICK_BITS,
    MAX_REPLY_EDGES,
    MIN_EDGE_LOG_RECORDS,
    NEVER,
    TABLE_DEVICE_OUTPUTS,
    Capability,
    Request,
    Result,
    State,
)
from rig.properties.connection import FaultyConnection, PinEdge
from rig.properties.shot_clock import TIMESTAMP_TOLERANCE_S, Interval, PinEvent, ShotClock
from rig.properties.shot_model import Changes, ShotModel
from rig.properties.violations import (
    CLOCK_PROPERTY,
    DEADLINE_PROPERTY,
    EQUIVALENCE_PROPERTY,
    OUTPUT_PROPERTY,
    TIMESTAMP_PROPERTY,
    assert_equal,
    assert_fields_equal,
    assert_items_equal,
    assert_within,
)
from rig.relay.boards import BoardFit
from rig.relay.boards.nucleo import CYCLES_PER_INSTRUCTION, count_decision_instructions
from rig.relay.table import Table
from rig.reporting.formatting import pluralize_count

_DIGEST_LABEL = "digest, the checksum of all features and classes so far,"
#: A changed firmware may add this many instructions to a decision.
_SPARE_INSTRUCTIONS = 900


@lru_cache(16)
def _compute_uninterrupted_ticks(table: Table) -> int:
    return CYCLES_PER_INSTRUCTION * (count_decision_instructions(table) + _SPARE_INSTRUCTIONS)


class ShotChecker:
    """One shot on `connection`. `fit` has the time bounds of its table, if the board is a known one."""

    def __init__(
        self, connection: FaultyConnection, model: ShotModel, clock: ShotClock, fit: BoardFit | None
    ) -> None:
        self.connection, self.model, self.clock, self._fit = connection, model, clock, fit
        self._identity = connection.device.identity
        self._start_ticks = connection.read_ticks()
        #: The edge records that were read, up to any overflow of the log.
        self.records: list[EdgeRecord] = []
        self._has_edge_log = bool(self._identity.capabilities & Capability.EDGES)
        #: The number of records that had been freed when the log overflowed.
        self._overflow_index: int | None = None
        self._pin_ticks: defaultdict[str, list[float]] = defaultdict(list)
        self._has_all_pin_edges = connection.emulator is not None

    @property
    def is_log_complete(self) -> bool:
        return self._has_edge_log and self._overflow_index is None

    def add_pin_edges(self, edges: list[PinEdge] | None) -> None:
        """Add the shot's next `edges`; None if there were too many to record."""
        self._has_all_pin_edges &= edges is not None
        for edge in edges or ():
            self._pin_ticks[edge.pin].append(edge.ticks)

    def list_opening_ticks(self) -> list[float]:
        """Return when the end of the shot opened the marker, if that had closed."""
        return self._pin_ticks["marker"][1:] if self._has_all_pin_edges else []

    def check_status(self, status: Status, observed: Interval, is_stopped: bool = False) -> None:
        """Check `status`, which was current at some time within `observed`.

        While the sample clock runs the device changes meanwhile, so only the counters are checked.
        """
        model, clock, start = self.model, self.clock, self.model.start
        has_ended_at_trip = start.end_at_trip and status.trip_sample != NEVER
        # A host stops sending at the trip.
        low_count = status.taken if has_ended_at_trip and not start.analog else model.received_count
        assert_within(OUTPUT_PROPERTY, "samples received", status.received, low_count, model.received_count)
        is_synchronised = start.analog and clock.origin is not None
        assert_equal(CLOCK_PROPERTY, "sync_sample", status.sync_sample, 0 if is_synchronised else NEVER)
        has_ended = model.is_finished or has_ended_at_trip
        clock.check_instant_count(status, observed, has_ended)
        if start.timed and not (start.analog or has_ended_at_trip):
            queue_length = status.received - status.taken
            max_length = 0 if model.is_finished else self._identity.queue_samples
            assert_within(CLOCK_PROPERTY, "samples in the queue", queue_length, 0, max_length)
        self._read_records()
        if clock.origin and not (model.is_finished or is_stopped):
            return

        is_complete = not clock.is_clocked or model.is_finished
        changes = self._check_values(status, len(model.codes) if is_complete else status.taken)
        if changes is not None:
            is_closed = len(changes[0]) % 2 == 1 and not is_stopped
            assert_equal(OUTPUT_PROPERTY, "the TRIP bit", bool(status.state & State.TRIP), is_closed)
        self._check_decision_times(status)
        if self._has_all_pin_edges:
            self._check_pins(status, changes, is_stopped)

    def list_logged_changes(self) -> Changes:
        return [[record.sample for record in records] for records in self._split_records()]

    def _read_records(self) -> None:
        """Read and free the records that the device has logged so far."""
        link, end_index = self.connection.device.link, math.inf
        while self.is_log_complete:
            first = len(self.records)
            reply = link.send_request(Request.EDGES, frames.pack("edges", first=first))
            assert_equal(OUTPUT_PROPERTY, f"the result of EDGES from {first}", reply.result, Result.OK.value)
            expected_bytes = frames.LAYOUTS["edge"].size * min(reply.ack_count - first, MAX_REPLY_EDGES)
            quantity = f"the size of the records from {first} of {reply.ack_count}, in bytes,"
            # A device may log a record between its ack and the end of the reply.
            max_bytes = math.inf if self.clock.origin else expected_bytes
            assert_within(OUTPUT_PROPERTY, quantity, len(reply.payload), expected_bytes, max_bytes)
            if reply.state & State.EDGE_OVERFLOW:
                self._overflow_index = first
            self.records += parse_edge_records(reply.payload[:expected_bytes])
            end_index = min(end_index, reply.ack_count)
            if first >= end_index:
                break

    def _split_records(self) -> list[list[EdgeRecord]]:
        """Return the records that change each output."""
        split: list[list[EdgeRecord]] = [[] for _ in TABLE_DEVICE_OUTPUTS]
        previous_outputs = 0
        for record in self.records:
            for index, records in enumerate(split):
                if (record.outputs ^ previous_outputs) >> index & 1:
                    records.append(record)
            previous_outputs = record.outputs
        return split

    def _get_output_name(self, index: int) -> str:
        names = (self.model.table or self._identity).output_names
        return names[index] if index < len(names) else TABLE_DEVICE_OUTPUTS[index]

    def _check_values(self, status: Status, due_count: int) -> Changes | None:
        """Check the status and the edge log after `due_count` samples. Return the true changes, if known."""
        logged_changes, actual = self.list_logged_changes(), vars(status)
        prefix = f"after {pluralize_count(due_count, 'sample')}, "
        if not self.model.table:
            taken = min(due_count, status.trip_sample + 1) if self.model.start.end_at_trip else due_count
            expected = {"taken": taken}
            if self.is_log_complete or not taken:
                trip_changes = [*logged_changes[0], NEVER, NEVER]
                expected |= zip(("trip_sample", "release_sample"), trip_changes, strict=False)
            assert_fields_equal(OUTPUT_PROPERTY, actual, expected, prefix)
            return logged_changes if self.is_log_complete else None

        expected, features, changes = self.model.predict_shot(due_count)
        is_digest_wrong = status.digest != expected["digest"]
        if features and status.taken == expected["taken"] and (self.model.is_finished or is_digest_wrong):
            probed = dict(zip(features, self.connection.device.probe(len(features)).tolist(), strict=True))
            assert_fields_equal(EQUIVALENCE_PROPERTY, probed, features, prefix)
        expected_digest = expected.pop("digest")
        assert_fields_equal(EQUIVALENCE_PROPERTY, actual, expected, prefix)
        assert_equal(EQUIVALENCE_PROPERTY, prefix + _DIGEST_LABEL, status.digest, expected_digest)
        changes += ([] for _ in TABLE_DEVICE_OUTPUTS[len(changes) :])
        if self._has_edge_log:
            self._check_records(logged_changes, changes)
        return changes

    def _check_records(self, logged_changes: Changes, changes: Changes) -> None:
        for index, (actual, expected) in enumerate(zip(logged_changes, changes, strict=True)):
            item = f"the logged sample of edge {{}} of {self._get_output_name(index)}"
            expected_count = len(expected) if self._overflow_index is None else len(actual)
            assert_items_equal(EQUIVALENCE_PROPERTY, item, actual, expected[:expected_count])
        # The trip and the auxiliary outputs may each add a record.
        max_record_count = len(changes[0]) + len(set().union(*changes[1:]))
        assert_within(OUTPUT_PROPERTY, "the number of edge records", len(self.records), 0, max_record_count)
        if self._overflow_index is not None and max_record_count <= MIN_EDGE_LOG_RECORDS:
            assert_equal(OUTPUT_PROPERTY, f"with {max_record_count} records, EDGE_OVERFLOW", True, False)

    def _check_decision_times(self, status: Status) -> None:
        tick_hz, table = self._identity.tick_hz, self.model.table
        records = self.records if status.worst_ticks >> EDGE_TICK_BITS == 0 else []
        decision_ticks = {record.sample: record.ticks for record in records}
        # On rig's own boards a decision ends with its last pin, which an auxiliary output's record shows.
        last_outputs = self._split_records()[1:] if table and table.output_features else [records]
        timed_samples = {record.sample for output_records in last_outputs for record in output_records}
        has_all_decisions = bool(self._fit and records and len(timed_samples) == status.taken)
        self.clock.check_overruns(status, list(decision_ticks.values()), has_all_decisions)
        if status.trip_sample != NEVER:
            assert_within(TIMESTAMP_PROPERTY, "trip_ticks", status.trip_ticks, 0, status.worst_ticks)
            if trip_ticks := [record.ticks for record in records if record.outputs & 1][:1]:
                tolerance = TIMESTAMP_TOLERANCE_S * tick_hz
                bounds = trip_ticks[0] - tolerance, trip_ticks[0] + tolerance
                assert_within(TIMESTAMP_PROPERTY, "trip_ticks, by the edge log,", status.trip_ticks, *bounds)
        self._check_time_bound(status)

    def _check_time_bound(self, status: Status) -> None:
        connection, clock = self.connection, self.clock
        if not (self._fit and connection.emulator and (clock.is_sustainable or not clock.is_clocked)):
            return
        bound_ticks = self._fit.busy_s * self._identity.tick_hz
        if connection.microcontroller and not clock.is_clocked and connection.section.pacing != "timed":
            # Its bytes then arrive between decisions, so no interrupt lengthens one.
            bound_ticks = _compute_uninterrupted_ticks(self.model.table)
        quantity = "worst_ticks, for which rig computes a bound before it loads a table,"
        assert_within(DEADLINE_PROPERTY, quantity, status.worst_ticks, 0, bound_ticks)

    def _check_pins(self, status: Status, changes: Changes | None, is_stopped: bool) -> None:
        marker_sample = self.model.start.sample
        pin_changes = {"marker": [marker_sample] if marker_sample < status.taken else []}
        # Another firmware with its own algorithm may have its auxiliary outputs on any pins.
        has_auxiliary_pins = self.model.table or self._identity.name == self.connection.section.board_name
        pin_changes |= zip(
            TABLE_DEVICE_OUTPUTS[: None if has_auxiliary_pins else 1], changes or (), strict=False
        )
        for pin, samples in pin_changes.items():
            expected_count = len(samples) + (is_stopped and len(samples) % 2)
            quantity = (
                f"after {pluralize_count(status.taken, 'sample')}, the number of edges at the {pin} pin"
            )
            assert_equal(OUTPUT_PROPERTY, quantity, len(self._pin_ticks[pin]), expected_count)
        if changes is None:
            trip_ticks = self._pin_ticks["trip"]
            assert_equal(
                OUTPUT_PROPERTY, "the trip pin", len(trip_ticks) % 2 == 1, bool(status.state & State.TRIP)
            )
            assert_equal(
                OUTPUT_PROPERTY, "a trip in the status", status.trip_sample != NEVER, bool(trip_ticks)
            )
        self.clock.check_timestamps(list(self._list_pin_events(status, set(pin_changes))), self._start_ticks)

    def _list_pin_events(self, status: Status, pins: set[str]) -> Iterator[PinEvent]:
        marker_sample = self.model.start.sample
        for ticks in self._pin_ticks["marker"][:1]:
            yield PinEvent(marker_sample, f"the marker of sample {marker_sample:,}", ticks, None)
        for ticks in self._pin_ticks["trip"][:1]:
            yield PinEvent(
                status.trip_sample, f"the trip at sample {status.trip_sample:,}", ticks, status.trip_ticks
            )
        if status.worst_ticks >> EDGE_TICK_BITS:
            return
        for index, (pin, records) in enumerate(zip(TABLE_DEVICE_OUTPUTS, self._split_records(), strict=True)):
            for record, ticks in zip(records, self._pin_ticks[pin] if pin in pins else (), strict=False):
                label = f"the edge of {self._get_output_name(index)} at sample {record.sample:,}"
                yield PinEvent(record.sample, label, ticks, record.ticks)
