"""Playing a job's shots on one open bench. A row is final only once the trip path has been verified."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rig.bench.interface import Bench, BenchDescription, Response
from rig.campaign.closed_loop import play_events
from rig.campaign.evidence import RelayInputs, find_defects
from rig.campaign.log import Attempt, Entry
from rig.campaign.retries import RetryingBench, ShotFault
from rig.campaign.rows import Row, Shot, iter_shots
from rig.errors import RigError
from rig.events import Defect, EventSource, RecordSource
from rig.relay.interface import RelayUnderTest
from rig.relay.trace import RELAY_FAULTS, RelayFaultError


@dataclass(frozen=True)
class Job:
    """The events to play, and the bench, relay and setting group to play them on."""

    source: EventSource
    bench: BenchDescription
    relay: RelayUnderTest
    relay_inputs: RelayInputs
    #: The outputs that the bench observes.
    output_names: tuple[str, ...]
    group: int = 0
    to_end: bool = False


def is_last_row(row: Row) -> bool:
    """Return whether the run stops after the block of `row`: the rig is broken, or the relay's code is."""
    return row["outcome"] == "rig_error" or row.get("device_fault") in RELAY_FAULTS


class Player:
    """Plays a job on a bench that has its relay loaded."""

    def __init__(self, bench: Bench, job: Job) -> None:
        self._bench, self._job = bench, job
        self._retry_attempts: list[Attempt] = []
        self._retrying_bench = RetryingBench(bench, job.group, job.to_end, self._retry_attempts.append)
        self._is_trip_path_verified = False
        #: The first shot that has no final row, and the last one that was started.
        self._next_shot = self._current_shot = 0
        #: Whether a shot is playing. It is false during a trip path check or a recovery.
        self._is_playing = False

    def import_records(self, records: Mapping[int, Any]) -> None:
        """Play the next shots from `records`, which the job's source exported in another process."""
        assert isinstance(self._job.source, RecordSource)
        self._job = replace(self._job, source=self._job.source.import_records(records))

    def play_shots(self, shot_numbers: range) -> Iterator[Entry]:
        """Play `shot_numbers`. Yield each attempt, and the final rows in order, with any rig errors last."""
        self._next_shot = shot_numbers.start
        is_running = True
        while is_running and self._next_shot < shot_numbers.stop:
            try:
                is_running = yield from self._play_and_verify(range(self._next_shot, shot_numbers.stop))
            except RigError as error:
                is_running = yield from self._retry_unverified_shots(error)

    def _play_and_verify(self, shot_numbers: range) -> Generator[Entry, None, bool]:
        """Play `shot_numbers` between two trip path checks, and yield each row once it is verified.

        Return False if the relay's code failed.
        """
        self._current_shot, self._is_playing = shot_numbers.start, False
        if not (self._is_trip_path_verified or self._retrying_bench.needs_recovery):
            self._bench.verify_trip_path()
        self._retrying_bench.recover_if_needed()
        self._is_trip_path_verified = True
        pending_rows: list[Row] = []
        rows_through_last_trip, result = 0, None
        try:
            for shot, result, defects in self._iter_results(shot_numbers):
                pending_rows.append(self._build_row(shot, result, defects))
                yield (attempt := _describe_attempt(shot, result))
                if attempt.result == "trip" and self._job.bench.trip_verifies_inputs:
                    yield from self._commit_rows(pending_rows)
                    pending_rows = []
                elif attempt.result == "trip":
                    rows_through_last_trip = len(pending_rows)
        except RigError:
            yield from self._commit_rows(pending_rows[:rows_through_last_trip])
            raise
        self._is_playing = False
        if has_relay_fault := isinstance(result, ShotFault):
            self._bench.recover_connection()
        self._bench.verify_trip_path()
        yield Attempt(self._current_shot, "proof")
        yield from self._commit_rows(pending_rows)
        return not has_relay_fault

    def _iter_results(
        self, shot_numbers: range
    ) -> Iterator[tuple[Shot, Response | ShotFault, tuple[Defect, ...]]]:
        """Play `shot_numbers`, and yield each shot with its result and its event's defects."""
        job = self._job
        for events in job.source.batches(shot_numbers):
            responses = play_events(self._bench, events, job.group, job.to_end)
            for shot, defects in zip(
                iter_shots(events, self._job.output_names),
                find_defects(events, job.relay_inputs),
                strict=True,
            ):
                self._current_shot, self._is_playing = shot.number, True
                try:
                    response = next(responses)
                except RelayFaultError as error:
                    yield shot, ShotFault.from_error(error), defects
                    return
                yield shot, response, defects

    def _retry_unverified_shots(self, first_error: RigError) -> Generator[Entry, None, bool]:
        """Replay the shot that raised `first_error`, and those before it that no check has verified.

        Return whether the run can continue.
        """
        last_shot = self._current_shot
        fault = self._retrying_bench.record_failure(last_shot, first_error, self._is_playing)
        for shot_number in range(self._next_shot, last_shot + 1):
            event = next(self._job.source.batches([shot_number]))
            shot = next(iter_shots(event, self._job.output_names))
            try:
                result = self._retrying_bench.retry_shot(event, fault if shot_number == last_shot else None)
                row = self._build_row(shot, result, find_defects(event, self._job.relay_inputs)[0])
            except RigError as error:
                yield from self._take_retry_attempts()
                yield from self._build_rig_error_rows(range(shot_number, last_shot + 1), first_error, error)
                return False
            yield from self._take_retry_attempts()
            if not (yield from self._commit_retried_shot(shot, result, row)):
                return False
        return True

    def _commit_retried_shot(
        self, shot: Shot, result: Response | ShotFault, row: Row
    ) -> Generator[Entry, None, bool]:
        if isinstance(result, Response) or result.name in RELAY_FAULTS:
            yield _describe_attempt(shot, result)
            yield Attempt(shot.number, "proof")
        yield from self._commit_rows([row])
        return not is_last_row(row)

    def _take_retry_attempts(self) -> list[Attempt]:
        attempts = self._retry_attempts.copy()
        self._retry_attempts.clear()
        return attempts

    def _commit_rows(self, rows: list[Row]) -> list[Row]:
        """Mark `rows` as final, and return them."""
        self._next_shot += len(rows)
        return rows

    def _build_row(self, shot: Shot, result: Response | ShotFault, defects: tuple[Defect, ...]) -> Row:
        if isinstance(result, ShotFault):
            return shot.build_fault_row(result.name, result.message)
        condition = self._job.relay.get_reported_condition(
            result.class_counts, result.trip is not None, self._job.group
        )
        return shot.build_response_row(result, condition, defects)

    def _build_rig_error_rows(
        self, shot_numbers: range, first_error: RigError, last_error: RigError
    ) -> Iterator[Entry]:
        cause = " Then: ".join(dict.fromkeys((str(first_error), str(last_error))))
        for events in self._job.source.batches(shot_numbers):
            yield from (
                shot.build_rig_error_row(cause) for shot in iter_shots(events, self._job.output_names)
            )


def _describe_attempt(shot: Shot, result: Response | ShotFault) -> Attempt:
    if isinstance(result, ShotFault):
        return Attempt(shot.number, result.name, result.message)
    return Attempt(shot.number, "trip" if result.trip else "no_trip")
