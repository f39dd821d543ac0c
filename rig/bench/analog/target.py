"""A device on its serial link while instruments feed or time it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace

from rig.bench.analog.clock import Clock
from rig.bench.analog.wiring import METER_FIELDS
from rig.bench.interface import DeviceFaultError, Response
from rig.bench.relay_device import select_meter
from rig.bench.streamed import StreamedBench
from rig.bench.wire.link import ReplyTimeoutError
from rig.bench.wire.protocol import (
    ANALOG_LEAD_SAMPLES,
    HOST_TIMEOUT_S,
    NEVER,
    Capability,
    Mode,
    Request,
    State,
)
from rig.errors import InputError, RigError
from rig.events import OutputEdge
from rig.relay.table import Table

#: With a larger clock error, device samples cannot be assigned to the event's time range.
_MAX_CLOCK_PPM = 1000
_KEEP_ALIVE_INTERVAL_S = 1.0


class Target(StreamedBench):
    @property
    def period_ticks(self) -> int:
        return round(self.device.identity.tick_hz / self.acquisition.rate_hz)

    @property
    def period_s(self) -> float:
        return self.period_ticks / self.device.identity.tick_hz

    @property
    def clock_ppm(self) -> float:
        """The maximum deviation of the sample instants from the nominal ones."""
        return self.device.identity.clock_ppm + abs(self.period_s * self.acquisition.rate_hz - 1) * 1e6

    def validate_analog_inputs(self) -> None:
        identity, required_count = self.device.identity, len(self.acquisition.channels)
        available_count = identity.attributes.get("analog_inputs", "")
        if not identity.capabilities & Capability.ANALOG or (
            available_count.isdecimal() and int(available_count) < required_count
        ):
            raise InputError(
                f"{self.name}: the relay needs {required_count} analog inputs, "
                f"and {identity.name} has {available_count or 'none'}."
            )
        if self.clock_ppm > _MAX_CLOCK_PPM:
            raise InputError(
                f"{self.name}: the sample clock of {identity.name} may be off by {self.clock_ppm:,.0f} ppm, "
                f"and an analog bench needs {_MAX_CLOCK_PPM:,} or better. Run it from a crystal."
            )

    def start_analog_shot(self, group: int, to_end: bool) -> None:
        """Make the device wait for the sync edge, and then run setting group `group`."""
        mode = Mode.ANALOG if to_end else Mode.ANALOG | Mode.END_AT_TRIP
        with self.detect_relay_fault():
            self.device.start(mode, group, self.period_ticks)

    def keep_alive(self, clock: Clock) -> AbstractContextManager[None]:
        """Prevent the device's host timeout within the context, in which the caller must not use the link."""
        return clock.call_periodically(self._send_keep_alive, _KEEP_ALIVE_INTERVAL_S)

    def _send_keep_alive(self) -> None:
        # A link failure is reported after the shot. Awaiting a reply would advance an emulator's time.
        with suppress(RigError):
            self.device.link.send_without_reply(Request.KEEP_ALIVE)

    def finish_analog_shot(self, duration_s: float) -> Response:
        """Stop the shot after a burst of `duration_s`, and return the response, timed from the sync edge."""
        device = self.device
        try:
            with self.detect_relay_fault():
                status = device.status()
        except ReplyTimeoutError as error:
            raise DeviceFaultError("hang", str(error)) from None
        device.stop()
        self._verify_table_crc(status)
        if not status.state & State.RUNNING:
            raise RigError(
                f"{device.link.name}: the device ended the shot because it received no request for "
                f"{HOST_TIMEOUT_S} s. The host was suspended or overloaded, or the link dropped."
            )
        if status.sync_sample == NEVER:
            raise RigError(f"{device.link.name}: saw no edge on its sync input. Check the trigger cable.")
        if status.underruns:
            raise RigError(f"{device.link.name}: its converter gave no sample {status.underruns} times.")
        if status.overruns:
            raise DeviceFaultError("overrun", f"{device.link.name}: {status.overruns} decisions came late.")
        first_sample_s = ANALOG_LEAD_SAMPLES * self.period_s + status.sync_ticks / device.identity.tick_hz
        expected_count = int((duration_s * (1 - self.clock_ppm * 1e-6) - first_sample_s) / self.period_s)
        if status.taken < min(expected_count, status.trip_sample + 1):
            raise DeviceFaultError(
                "hang", f"{device.link.name}: took {status.taken:,} samples of {expected_count:,}."
            )

        response = self._build_response(status, clipped=False)

        def retime_edge(edge: OutputEdge) -> OutputEdge:
            assert edge.sample is not None
            assert edge.sample_at_s is not None
            sample_at_s = first_sample_s + edge.sample * self.period_s
            return replace(edge, at_s=edge.at_s - edge.sample_at_s + sample_at_s, sample_at_s=sample_at_s)

        return replace(
            response,
            edges={name: tuple(map(retime_edge, edges)) for name, edges in response.edges.items()},
            observed_s=first_sample_s + response.observed_s * self.acquisition.rate_hz * self.period_s,
            # The device ran past the end of the burst, so its class counts include zero-signal samples.
            class_counts=(),
        )

    @property
    def has_meter(self) -> bool:
        """Whether the device can measure its inputs for the wiring test."""
        return bool(self.table or self.firmware)

    @contextmanager
    def use_meter(self, table: Table) -> Iterator[None]:
        """Run the meter `table` for one shot. After an error, recovery reloads the relay."""
        original_relay, acquisition = self.relay, self.acquisition
        try:
            if self.firmware:
                select_meter(self.device, **METER_FIELDS)
                self.acquisition = table.acquisition
            else:
                self.load(table)
            yield
        finally:
            self.relay, self.acquisition, self._is_loaded = original_relay, acquisition, True
        self.load(original_relay)
