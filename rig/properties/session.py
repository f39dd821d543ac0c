"""Executes steps on a device, and after each one compares its state with a model."""

import math
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

import numpy as np

from rig.bench.interface import DeviceFaultError
from rig.bench.wire import frames
from rig.bench.wire.device import Device, RequestRejectedError, Status
from rig.bench.wire.protocol import (
    ANALOG_LEAD_SAMPLES,
    HOST_TIMEOUT_S,
    Capability,
    Mode,
    Request,
    Result,
    State,
)
from rig.errors import InputError, RigError
from rig.properties import conformance
from rig.properties.connection import FaultyConnection
from rig.properties.inert_requests import InertRequest, list_inert_requests
from rig.properties.shot_checker import ShotChecker
from rig.properties.shot_clock import MAX_COUNT, Interval, ShotClock
from rig.properties.shot_model import ShotModel
from rig.properties.steps import Step
from rig.properties.violations import (
    CLOCK_PROPERTY,
    HOST_TIMEOUT_PROPERTY,
    LIVENESS_PROPERTY,
    OUTPUT_PROPERTY,
    REPEATABILITY_PROPERTY,
    REQUEST_PROPERTY,
    TABLE_VALIDITY_PROPERTY,
    ViolationError,
    assert_equal,
    assert_fields_equal,
    assert_items_equal,
    assert_within,
    create_violation,
)
from rig.relay.boards import BoardFit, list_boards
from rig.relay.table import Table
from rig.simulation.acquisition import Acquisition

_REJECTION_RESULTS = (Result.BAD_CRC, Result.BAD_TABLE, Result.TOO_LARGE)
_STATUS_FIELDS = ("taken", "trip_sample", "release_sample", "last_class", "tallies", "digest")
#: A device notices the host timeout within this time, or within a sample period.
_TIMEOUT_POLL_S = 0.1
#: On an emulator the link fills the queue within this time, and refills it in a quarter of it.
_QUEUE_FILL_S = 0.04
#: The shortest period at which the link delivers samples faster than the device takes them.
_LINK_PERIOD_S = 0.5e-3
#: With a longer period, retransmissions on a faulty link could outlast the host timeout.
_MAX_FAULTY_PERIOD_S = 2e-3


@lru_cache(16)
def _evaluate_fit(board_name: str, table: Table) -> BoardFit | None:
    board = list_boards().get(board_name)
    return board.evaluate_fit(table) if board else None


class Session:
    """A sequence of steps on a device that starts with no table and no shot. `steps` lists those executed."""

    def __init__(self, connection: FaultyConnection) -> None:
        self.connection = connection
        self.steps: list[Step] = []
        self.table: Table | None = None
        self.shot: ShotChecker | None = None
        #: The status after the last step.
        self.status: Status | None = None
        self.accepts_tables = bool(self.device.identity.capabilities & Capability.TABLES)
        self._declared_chain = None if self.accepts_tables else self.device.identity.parse_acquisition()[0]
        connection.restart_device()
        self._clear_device()
        connection.take_pin_edges()
        connection.log.clear()

    @property
    def device(self) -> Device:
        return self.connection.device

    @property
    def chain(self) -> Acquisition | None:
        """The acquisition chain of the relay that can run now, if there is one."""
        return self.table.acquisition if self.table else self._declared_chain

    @property
    def nominal_period_ticks(self) -> int:
        assert self.chain
        return round(self.device.identity.tick_hz / self.chain.rate_hz)

    @property
    def min_period_ticks(self) -> int:
        """The shortest period that the device must keep with the current relay."""
        fit = self._get_fit()
        # The bound for a board of rig's is only known to hold for the emulator that rig models.
        if fit and self.connection.emulator:
            return math.ceil(fit.busy_s * self.device.identity.tick_hz)
        return self.nominal_period_ticks

    def convert_to_ticks(self, seconds: float) -> int:
        return round(seconds * self.device.identity.tick_hz)

    def list_inert_requests(self) -> dict[str, InertRequest]:
        return list_inert_requests(self.device.identity, self.table, self.shot.model if self.shot else None)

    def can_load(self, table: Table) -> bool:
        try:
            self.device.validate_table_fit(table)
        except InputError:
            return False
        return True

    def can_execute(self, step: Step) -> bool:
        connection, shot = self.connection, self.shot
        if step.table:
            return self.can_load(step.table)
        period_ticks = shot.clock.period_ticks if shot and shot.clock.is_clocked else 0
        if step.faults and period_ticks > self.convert_to_ticks(_MAX_FAULTY_PERIOD_S):
            return False
        match step.action:
            case "start":
                return self._can_start(step)
            case "send":
                return bool(shot and not shot.model.start.analog and self._fits_inputs(step))
            case "convert":
                return connection.emulator is not None and self._can_convert(step)
            case "switch":
                # Once samples wait in the queue, the model cannot know which is taken next.
                is_predictable = shot and not (shot.clock.is_clocked and len(shot.model.codes))
                return bool(is_predictable and self.table and step.group < len(self.table.groups))
            case "wait" if step.keep_alive:
                # A later KEEP_ALIVE could find the shot ended.
                max_ticks = 2 * (self.convert_to_ticks(HOST_TIMEOUT_S) - connection.latency_ticks)
                return connection.has_clock and not step.faults and step.ticks <= max_ticks
            case "request":
                return step.label in self.list_inert_requests()
        return {
            "corrupt": self.accepts_tables,
            "abandon": self.accepts_tables,
            "finish": shot is not None,
            "reset": connection.section.emulator is not None,
            "wait": connection.has_clock and not step.faults,
            "wrap": connection.emulator is not None and shot is None,
            "conform": step.label in conformance.CHECKS,
            "shot": False,
        }.get(step.action, True)

    def execute_steps(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self.execute_step(step)

    def execute_step(self, step: Step) -> None:
        if not self.can_execute(step):
            raise InputError(f"{self.device.identity.name} cannot take this step here: {step}.")
        self.steps.append(step)
        self.connection.log.append(("#", str(step).encode()))
        try:
            self._execute_action(step)
            self._check_state()
        except RigError as error:
            is_timeout = not isinstance(error, RequestRejectedError)
            raise ViolationError(LIVENESS_PROPERTY, str(error), is_timeout) from None
        finally:
            # A processor fault is the cause of whatever else went wrong.
            self.connection.check_faults()

    def _get_fit(self) -> BoardFit | None:
        identity = self.device.identity
        # Firmware of an earlier release is slower than today's bounds.
        is_current = identity.capabilities & Capability.EDGES
        return _evaluate_fit(identity.name, self.table) if self.table and is_current else None

    def _can_start(self, step: Step) -> bool:
        if self.chain is None or step.group >= (len(self.table.groups) if self.table else 1):
            return False
        if step.analog:
            analog_input_count = self.device.identity.analog_input_count
            return self.connection.emulator is not None and len(self.chain.channels) <= analog_input_count
        return self.connection.can_time or not step.timed

    def _fits_inputs(self, step: Step) -> bool:
        return self.shot is not None and step.codes.shape[1] == self.shot.model.codes.shape[1]

    def _awaits_sync(self) -> bool:
        return bool(self.shot and self.shot.model.start.analog and not self.shot.clock.origin)

    def _can_convert(self, step: Step) -> bool:
        if not (self.shot and self._awaits_sync()):
            return True
        clock, sample_count = self.shot.clock, len(step.codes) * step.repeat
        duration_ticks = (ANALOG_LEAD_SAMPLES + sample_count + 1) * clock.period_ticks
        return (
            self._fits_inputs(step)
            and duration_ticks < self.convert_to_ticks(HOST_TIMEOUT_S - 1)
            # A late device samples at unknown times, so its input must be constant.
            and (clock.is_sustainable or sample_count == 1)
        )

    def _clear_device(self) -> None:
        self.device.stop()
        if self.accepts_tables:
            self.device.link.send_request(Request.LOAD, frames.pack("load", offset=0))
        self.table = self.shot = None

    def _execute_action(self, step: Step) -> None:
        self.connection.port.inject_faults(step.faults)
        try:
            getattr(self, f"_execute_{step.action}")(step)
        except RigError as error:
            if not step.faults or isinstance(error, DeviceFaultError):
                raise
            self._resynchronise(step)
        if step.faults:
            self.connection.drain_input()

    def _resynchronise(self, step: Step) -> None:
        """Reconnect after `step` failed under injected faults. A part of it may have been executed."""
        self.connection.reconnect()
        status = self.device.status()
        if step.action == "send" and self.shot and not self.shot.clock.is_clocked:
            model = self.shot.model
            model.codes = model.codes[
                : max(status.received, len(model.codes) - len(step.codes) * step.repeat)
            ]
            self._check_state()
        elif step.action in ("upload", "corrupt", "abandon"):
            tables = (table for table in (self.table, step.table) if table and table.crc == status.table_crc)
            self.table = next(tables, None)
        self.device.stop()
        self._discard_shot()

    def _discard_shot(self) -> None:
        """Forget the shot, which the device has ended, and check that its outputs are open."""
        edges = self.connection.take_pin_edges()
        # A shot on a clock goes on until the request that ends it arrives.
        if not (self.shot and self.shot.clock.is_clocked):
            for edge in edges or ():
                assert_equal(OUTPUT_PROPERTY, f"with no sample, the {edge.pin} pin", edge.level, False)
        for pin in sorted(self.connection.closed_pins):
            raise create_violation(OUTPUT_PROPERTY, f"with no sample in the shot, the {pin} pin", True, False)
        self.shot = None

    def _execute_upload(self, step: Step) -> None:
        assert step.table
        self.connection.use_line_rate(False)
        self.device.load(step.table)
        self.table = step.table
        self._discard_shot()

    def _execute_corrupt(self, step: Step) -> None:
        try:
            self.device.load_image(step.content)
        except RequestRejectedError as error:
            if error.result not in _REJECTION_RESULTS:
                raise
        else:
            raise create_violation(
                TABLE_VALIDITY_PROPERTY, f"an image with {step.label}", "accepted", "rejected"
            )
        self.table = None
        self._discard_shot()

    def _execute_abandon(self, step: Step) -> None:
        self.device.link.send_request(Request.LOAD, frames.pack("load", offset=0))
        self.device.link.stream_content(Request.LOAD, step.content, window=self.device.identity.window)
        self.table = None
        self._discard_shot()

    def _execute_start(self, step: Step) -> None:
        assert self.chain
        identity, is_clocked = self.device.identity, step.timed or step.analog
        period_ticks = step.period_ticks or self.nominal_period_ticks
        mode = Mode.TIMED * step.timed | Mode.END_AT_TRIP * step.end_at_trip | Mode.ANALOG * step.analog
        self.connection.use_line_rate(is_clocked)
        try:
            self.device.start(mode, step.group, period_ticks, step.sample)
        except RequestRejectedError as error:
            # A device may reject a period that it cannot keep, but every relay's own rate must work.
            is_unusual = not self.min_period_ticks <= period_ticks <= 2 * self.nominal_period_ticks
            if not (is_clocked and is_unusual and error.result == Result.MALFORMED and not self._get_fit()):
                raise
            self.device.stop()
            self._discard_shot()
            return
        self._discard_shot()
        model = ShotModel(step, self.table, np.empty((0, len(self.chain.channels)), np.int16))
        is_sustainable = period_ticks >= self.min_period_ticks
        clock = ShotClock(
            identity.tick_hz, period_ticks, is_clocked, is_sustainable, self.connection.clock_drift
        )
        self.shot = ShotChecker(self.connection, model, clock, self._get_fit())

    def _execute_send(self, step: Step) -> None:
        assert self.shot
        model, clock, codes = self.shot.model, self.shot.clock, np.tile(step.codes, (step.repeat, 1))
        model.codes = np.vstack([model.codes, codes])
        start_ticks, previous = self.connection.read_ticks(), clock.last_status
        self.device.send_samples(codes)
        excess_count = len(model.codes) - self.device.identity.queue_samples
        if not (model.start.timed and previous and excess_count >= 0):
            return
        queued_ticks = (previous.received - previous.taken) * clock.period_ticks if clock.origin else math.inf
        self._start_clock(step, start_ticks, 0 if model.start.end_at_trip else excess_count)
        keeps_up = clock.is_sustainable and clock.period_ticks >= self.convert_to_ticks(_LINK_PERIOD_S)
        has_reserve = queued_ticks > self.convert_to_ticks(_QUEUE_FILL_S / 4)
        if self.connection.emulator and keeps_up and has_reserve and not step.faults:
            quantity = "although samples came in time, underruns"
            assert_equal(CLOCK_PROPERTY, quantity, self.device.status().underruns, previous.underruns)

    def _start_clock(self, step: Step, start_ticks: float, taken_count: int) -> None:
        """Note that `step` has started the sample clock since `start_ticks`, and `taken_count` samples."""
        assert self.shot
        clock = self.shot.clock
        if clock.origin is None:
            latest_ticks = self.connection.read_ticks() - max(taken_count - 1, 0) * clock.period_ticks * (
                1 - clock.drift
            )
            if self.connection.emulator and not step.faults:
                latest_ticks = min(latest_ticks, start_ticks + self.convert_to_ticks(_QUEUE_FILL_S))
            clock.origin = Interval(start_ticks, max(start_ticks, latest_ticks))

    def _execute_convert(self, step: Step) -> None:
        if not (self.shot and self._awaits_sync()):
            self.connection.pulse_sync()
            return
        model, clock = self.shot.model, self.shot.clock
        code_step = 1 << 16 - int(self.device.identity.attributes.get("adc_bits", 16))
        model.codes = (np.tile(step.codes, (step.repeat, 1)).astype(int) // code_step * code_step).astype(
            np.int16
        )
        instant_ticks = self.connection.apply_codes(model.codes, clock.period_ticks)
        instant_ticks += self.device.status().sync_ticks
        clock.origin = Interval(instant_ticks, instant_ticks)

    def _execute_switch(self, step: Step) -> None:
        assert self.shot
        self.device.switch_group(step.group, step.sample)
        self.shot.model.switch_group(step.group, step.sample)

    def _execute_finish(self, step: Step) -> None:
        shot = self.shot
        assert shot
        model = shot.model
        if not model.start.analog:
            start_ticks = self.connection.read_ticks()
            status = self.device.finish()
            if model.start.timed and len(model.codes):
                self._start_clock(step, start_ticks, status.taken)
            model.is_finished = True
            observed = Interval(start_ticks, self.connection.read_ticks())
            self.connection.drain_input()
            shot.add_pin_edges(self.connection.take_pin_edges())
            shot.check_status(status, observed)
            assert_fields_equal(CLOCK_PROPERTY, vars(self.device.status()), vars(status), "after FINISH, ")
        self._execute_stop(step)
        if not self.table:
            self._check_repeatability(shot)

    def _check_repeatability(self, shot: ShotChecker) -> None:
        """Play the samples of `shot` again, stepped and over a clean link, and compare the results."""
        status = shot.clock.last_status
        assert status
        self._execute_start(Step(action="start", end_at_trip=shot.model.start.end_at_trip))
        if status.taken:
            self._execute_send(Step(action="send", codes=shot.model.get_codes(status.taken)))
        repeated, prefix = self.shot, "played again, "
        assert repeated
        self._execute_stop(self.steps[-1])
        expected = {name: getattr(status, name) for name in _STATUS_FIELDS}
        assert_fields_equal(REPEATABILITY_PROPERTY, vars(repeated.clock.last_status), expected, prefix)
        if shot.is_log_complete and repeated.is_log_complete:
            names, changes = self.device.identity.output_names, repeated.list_logged_changes()
            for name, actual, first in zip(names, changes, shot.list_logged_changes(), strict=False):
                item = f"{prefix}the sample of edge {{}} of {name}"
                assert_items_equal(REPEATABILITY_PROPERTY, item, actual, first)

    def _execute_stop(self, step: Step) -> None:
        start_ticks = self.connection.read_ticks()
        self.device.stop()
        observed = Interval(start_ticks, self.connection.read_ticks())
        if step.faults:
            self.connection.drain_input()
        self._check_stopped_shot(observed)

    def _check_stopped_shot(self, observed: Interval) -> None:
        """Check the status and the edge log that remain of a shot that ended within `observed`."""
        if shot := self.shot:
            status = self.device.status()
            shot.add_pin_edges(self.connection.take_pin_edges())
            shot.check_status(status, observed, is_stopped=True)
        self._discard_shot()

    def _execute_wait(self, step: Step) -> None:
        connection, shot = self.connection, self.shot
        silence_start_ticks = connection.read_ticks()
        connection.wait_ticks(step.ticks / 2)
        if step.keep_alive:
            self.device.link.send_request(Request.KEEP_ALIVE)
            silence_start_ticks = connection.read_ticks()
        connection.port.write(step.content)
        connection.wait_ticks(step.ticks / 2)
        if shot is None:
            return
        timeout_ticks, margin_ticks = self.convert_to_ticks(HOST_TIMEOUT_S), connection.latency_ticks
        poll_ticks = max(
            self.convert_to_ticks(_TIMEOUT_POLL_S), shot.clock.period_ticks * shot.clock.is_clocked
        )
        earliest = timeout_ticks * (1 - shot.clock.drift) - margin_ticks
        latest = timeout_ticks * (1 + shot.clock.drift) + poll_ticks + margin_ticks
        silent_ticks, status = connection.read_ticks() - silence_start_ticks, self.device.status()
        is_running = bool(status.state & State.RUNNING)
        # Version 1 of the protocol has no timeout, and a noise that is a valid frame restarts it.
        has_timeout = self.device.identity.version > 1 and not frames.Decoder().feed(step.content)
        if silent_ticks < earliest or (silent_ticks > latest and has_timeout):
            quantity = (
                f"after {silent_ticks / self.device.identity.tick_hz:.2f} s of silence, the RUNNING bit"
            )
            assert_equal(HOST_TIMEOUT_PROPERTY, quantity, is_running, silent_ticks < earliest)
        if not is_running:
            self._check_stopped_shot(Interval(silence_start_ticks + earliest, silence_start_ticks + latest))
            for ticks in shot.list_opening_ticks():
                quantity = "the silence before the outputs opened, in ticks,"
                assert_within(HOST_TIMEOUT_PROPERTY, quantity, ticks - silence_start_ticks, earliest, latest)
        elif (previous := shot.clock.last_status) and previous.underruns < status.underruns < MAX_COUNT:
            # Reading the status takes time, so the queue may have run empty after `taken` was read.
            quantity = "after an underrun, samples in the queue"
            assert_equal(CLOCK_PROPERTY, quantity, status.received - self.device.status().taken, 0)

    def _execute_wrap(self, step: Step) -> None:
        self.connection.wait_for_timer(step.ticks)

    def _execute_request(self, step: Step) -> None:
        request = self.list_inert_requests()[step.label]
        reply = self.device.link.send_request(request.type, request.body)
        if reply.result not in request.results:
            actual = next((result.name for result in Result if result == reply.result), reply.result)
            expected = " or ".join(result.name for result in request.results)
            raise create_violation(REQUEST_PROPERTY, f"the result of {step.label}", actual, expected)
        if request.ack_count is not None:
            quantity = f"the count in the reply to {step.label}"
            assert_equal(REQUEST_PROPERTY, quantity, reply.ack_count, request.ack_count)

    def _execute_reset(self, _: Step) -> None:
        self.table = None
        if self.connection.reset_device():
            with suppress(DeviceFaultError):
                self.device.status()
                raise create_violation(LIVENESS_PROPERTY, "after a reset, the FRESH bit", False, True)
        self.connection.reconnect()
        self._discard_shot()
        if self.accepts_tables:
            result = self.device.link.send_request(Request.COMMIT).result
            assert_equal(
                TABLE_VALIDITY_PROPERTY, "after a reset, COMMIT's result", result, Result.NO_TABLE.value
            )

    def _execute_reconnect(self, step: Step) -> None:
        self.connection.reconnect()
        # A new host does not know the previous host's sample count, so it never resumes a shot.
        self._check_state()
        self._execute_stop(step)

    def _execute_noise(self, step: Step) -> None:
        self.connection.port.write(step.content)
        self.connection.drain_input()

    def _execute_conform(self, step: Step) -> None:
        conformance.run_check(step.label, self.connection)
        self._clear_device()
        self.connection.take_pin_edges()

    def _check_state(self) -> None:
        start_ticks = self.connection.read_ticks()
        status = self.status = self.device.status()
        observed = Interval(start_ticks, self.connection.read_ticks())
        table, shot = self.table, self.shot
        assert_equal(TABLE_VALIDITY_PROPERTY, "the TABLE bit", bool(status.state & State.TABLE), bool(table))
        expected_crc = table.crc if table else 0
        assert_equal(TABLE_VALIDITY_PROPERTY, "table_crc", f"{status.table_crc:08x}", f"{expected_crc:08x}")
        if self.accepts_tables:
            expected_count = table.class_count if table else 0
            assert_equal(
                TABLE_VALIDITY_PROPERTY, "the number of tallies", len(status.tallies), expected_count
            )
        assert_equal(OUTPUT_PROPERTY, "the RUNNING bit", bool(status.state & State.RUNNING), bool(shot))
        assert_equal(OUTPUT_PROPERTY, "the undefined part of the state", status.state & ~sum(State), 0)
        if shot:
            shot.add_pin_edges(self.connection.take_pin_edges())
            shot.check_status(status, observed)
        else:
            assert_equal(
                OUTPUT_PROPERTY, "with no shot, the TRIP bit", bool(status.state & State.TRIP), False
            )
            self._discard_shot()
