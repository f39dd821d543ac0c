"""The bench that streams samples to a device over its serial link and reads back the device's own times."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
from numpy.typing import NDArray

from rig.bench.connection import MICROCONTROLLER_EMULATORS, RECONNECT_TIMEOUT_S, DeviceSection, connect
from rig.bench.interface import (
    BenchInfo,
    DeviceFaultError,
    Response,
    reject_relay,
    requires_whole_shot,
    validate_group_index,
)
from rig.bench.relay_device import find_firmware, install_relay, measure_stack, raise_relay_fault
from rig.bench.toolchain.relay_firmware import RelayFirmware
from rig.bench.wire.device import Device, Status
from rig.bench.wire.edges import DeviceEdge, read_shot_edges
from rig.bench.wire.link import ReplyTimeoutError
from rig.bench.wire.link_check import verify_link
from rig.bench.wire.protocol import MIN_EDGE_LOG_RECORDS, NEVER, Capability, Mode, Request, State
from rig.errors import InputError, RigError
from rig.events import Events, OutputEdge
from rig.relay.interface import BuiltInRelay, RelayUnderTest
from rig.relay.table import Table
from rig.relay.trace import RelayFaultError
from rig.shutdown import defer_suspend
from rig.simulation.acquisition import Acquisition

#: The relative error of assuming 2 cycles for each instruction, if the core takes 1 or 3.
_CYCLE_COUNT_UNCERTAINTY = 0.5
#: This many samples cannot overflow an empty edge log.
_EDGE_POLL_SAMPLES = MIN_EDGE_LOG_RECORDS // 2


class StreamedBench:
    """A bench that connects as `section` describes. If `device` is passed, the caller owns its connection."""

    acquisition: Acquisition

    def __init__(self, name: str, section: DeviceSection, device: Device | None = None) -> None:
        self.name = name
        self.section = section
        self.relay: RelayUnderTest = BuiltInRelay(name)
        #: The firmware that contains `relay`, if that is C source.
        self.firmware: RelayFirmware | None = None
        self._owns_device = device is None
        self._connection = ExitStack()
        self._is_loaded = False
        self._is_link_verified = False
        #: Set once a shot has overflowed the edge log, which is then read during each shot.
        self._polls_edges = False
        #: The SAMPLES bodies that preceded the last failure.
        self._suspect_bodies: tuple[bytes, ...] = ()
        self.device = device or self._connection.enter_context(connect(section))
        self._identities = self._collect_identities()
        supports_timed_pacing = bool(self.device.identity.capabilities & Capability.TIMED)
        self._is_timed = (
            section.pacing == "timed" if section.pacing else supports_timed_pacing and not section.simulated
        )
        if self._is_timed and not supports_timed_pacing:
            self.close()
            raise InputError(
                f'{name}: {self.device.identity.name} has no timed pacing. Set pacing = "stepped".'
            )

    @property
    def table(self) -> Table | None:
        """The table that the device holds, if the relay is one."""
        return self.relay if isinstance(self.relay, Table) else None

    @property
    def output_names(self) -> tuple[str, ...]:
        """The observed outputs, in the order of the device's output bits."""
        return self.table.output_names if self.table else self.device.identity.output_names

    def close(self) -> None:
        self._abort_shot()
        self._connection.close()

    def verify_link(self) -> None:
        """Run the link test once for each connection to a port. An emulator's own link needs none."""
        if self.section.port and not self._is_link_verified:
            verify_link(self.device.link, self._suspect_bodies)
            self._is_link_verified, self._suspect_bodies = True, ()

    def load(self, relay: RelayUnderTest) -> BenchInfo:
        firmware = find_firmware(relay)
        self._select_image(firmware)
        identity, identities = self.device.identity, dict(self._identities)
        if isinstance(relay, Table):
            lacks_outputs = len(identity.output_names) < len(relay.output_names)
            if lacks_outputs and relay.description.auxiliary_outputs_optional:
                relay = relay.remove_auxiliary_outputs()
            self.device.validate_table_fit(relay)
            self.verify_link()
            self._is_loaded = False
            identities["table_crc"] = f"{self.device.load(relay):08x}"
            self.acquisition, frequency_hz = relay.acquisition, relay.frequency_hz
        elif firmware and identity.name == firmware.board:
            self.verify_link()
            self._is_loaded = False
            identities |= install_relay(self.device, firmware)
            self.acquisition, frequency_hz = firmware.acquisition, firmware.configuration.frequency_hz
        elif identity.capabilities & Capability.TABLES or not isinstance(relay, BuiltInRelay):
            reject_relay(self.name, relay)
        else:
            self.acquisition, frequency_hz = identity.parse_acquisition()
        self.relay, self.firmware, self._is_loaded = relay, firmware, True
        return BenchInfo(
            name=self.name,
            simulated=self.section.simulated,
            deterministic=self.section.emulator in ("unicorn", "gateware") and not self._is_timed,
            clock="The time of the tripping sample plus the time from that sample to the trip output, "
            f"measured by {self.device.clock.rstrip('.')}.",
            pacing="timed" if self._is_timed else "stepped",
            identities=identities,
            uncertainty_s={"timer resolution": 1 / identity.tick_hz},
            channels=self.acquisition.channels,
            frequency_hz=frequency_hz,
            outputs=self.output_names,
        )

    def play(self, events: Events, *, group: int = 0, to_end: bool = False) -> Iterator[Response]:
        if not self._is_loaded:
            raise InputError(f"{self.name}: load a relay before playing.")
        validate_group_index(self.relay, group)
        to_end = to_end or requires_whole_shot(self.output_names, events)
        samples = self.acquisition.sample_events(events)
        for codes, clipped, inception_s in zip(
            samples.codes, samples.clipped, events.inception_s, strict=True
        ):
            marker_sample = (
                int(inception_s * self.acquisition.rate_hz + 1e-9) if 0 <= inception_s < math.inf else NEVER
            )
            yield self._build_response(
                self.play_samples(codes, group=group, to_end=to_end, marker_sample=marker_sample), clipped
            )

    def play_samples(
        self, codes: NDArray[np.int16], *, group: int = 0, to_end: bool = False, marker_sample: int = NEVER
    ) -> Status:
        """Play `codes`, shaped (sample, input), as one shot and return the device's status.

        Raise RigError unless every sample was processed, with no overrun or underrun.
        """
        self.verify_link()
        device = self.device
        mode = (Mode.TIMED if self._is_timed else 0) | (0 if to_end else Mode.END_AT_TRIP)
        period_ticks = min(round(device.identity.tick_hz / self.acquisition.rate_hz), NEVER)
        with defer_suspend(), self.detect_relay_fault():
            try:
                device.start(mode, group, period_ticks, marker_sample)
                status = self._stream_samples(codes)
                if status.state & State.EDGE_OVERFLOW and not self._polls_edges:
                    self._polls_edges = True
                    device.start(mode, group, period_ticks, marker_sample)
                    status = self._stream_samples(codes)
                device.stop()
            except BaseException:
                self._abort_shot()
                raise
        self._verify_table_crc(status)
        if status.overruns:
            message = (
                f"{device.link.name}: {status.overruns} decisions came late. The slowest took "
                f"{status.worst_ticks / device.identity.tick_hz * 1e6:,.0f} us and the sample period is "
                f"{1e6 / self.acquisition.rate_hz:,.0f} us."
            )
            # In stepped pacing the link takes none of that time, so the relay's code is the cause.
            if self.firmware and not self._is_timed:
                raise RelayFaultError("timeout", message)
            raise DeviceFaultError("overrun", message)
        if status.underruns:
            raise RigError(
                f"{device.link.name}: the device ran out of samples {status.underruns} times: the host or "
                "the link is too slow for timed pacing. Close other programs, set an FTDI bridge's latency "
                'timer to 1 ms, or set pacing = "stepped".'
            )
        expected_count = len(codes) if to_end else min(len(codes), status.trip_sample + 1)
        if status.taken != expected_count or expected_count <= status.trip_sample != NEVER:
            raise RigError(
                f"{device.link.name}: the device took {status.taken:,} samples of {expected_count:,}."
            )
        return status

    def recover_connection(self) -> None:
        self._is_link_verified = False
        self._suspect_bodies = tuple(self.device.link.recent_sample_bodies) or self._suspect_bodies
        if self._owns_device:
            self._connection.close()
            self.device = self._connection.enter_context(connect(self.section, RECONNECT_TIMEOUT_S))
        self.device.hello()
        for key, actual in self._collect_identities().items():
            if actual != self._identities[key]:
                raise RigError(
                    f"{self.device.link.name}: its {key} was {self._identities[key]} and is now {actual}."
                )
        self.verify_link()
        if self.table:
            self.device.load(self.table)
        elif self.firmware:
            install_relay(self.device, self.firmware)

    def verify_trip_path(self) -> None:
        self.verify_link()
        # Trips are reported in the same CRC-checked status frames.
        self._verify_table_crc(self.device.status())

    @contextmanager
    def detect_relay_fault(self) -> Iterator[None]:
        """Turn a reset of the device into a RelayFaultError, if the firmware attributes it to the relay."""
        try:
            yield
        except DeviceFaultError as error:
            if self.firmware and error.fault == "reset":
                raise_relay_fault(self.device)
            raise

    def _select_image(self, firmware: RelayFirmware | None) -> None:
        """Restart an emulator with the image of `firmware`, or the shipped one, if it runs another."""
        section = self.section.with_firmware(firmware)
        if self._owns_device and section.find_image() != self.section.find_image():
            self._is_loaded = False
            self._connection.close()
            self.section = section
            self.device = self._connection.enter_context(connect(section))
            self._identities = self._collect_identities()

    def _stream_samples(self, codes: NDArray[np.int16]) -> Status:
        try:
            if self._polls_edges:
                for start in range(0, len(codes), _EDGE_POLL_SAMPLES):
                    self.device.send_samples(codes[start : start + _EDGE_POLL_SAMPLES])
                    self.device.read_edges()
            else:
                self.device.send_samples(codes)
            return self.device.finish()
        except ReplyTimeoutError as error:
            raise DeviceFaultError("hang", str(error)) from None

    def _abort_shot(self) -> None:
        """Send STOP without waiting: an interrupted shot would leave the outputs closed."""
        with suppress(RigError):
            self.device.link.send_without_reply(Request.STOP)

    def _collect_identities(self) -> dict[str, str]:
        identities = {"device": self.device.identity.name, "build": self.device.identity.build}
        # A user's firmware may change without changing its `build` attribute.
        if image_path := self.section.find_image():
            identities["image_sha256"] = hashlib.sha256(image_path.read_bytes()).hexdigest()
        return identities

    def _verify_table_crc(self, status: Status) -> None:
        if self.table and status.table_crc != self.table.crc:
            raise RigError(
                f"{self.device.link.name}: the device holds table {status.table_crc:08x}, "
                f"not {self.table.crc:08x}."
            )

    def _convert_edge(self, edge: DeviceEdge) -> OutputEdge:
        identity = self.device.identity
        sample_at_s, compute_s = edge.sample / self.acquisition.rate_hz, edge.ticks / identity.tick_hz
        counts_instructions = self.section.emulator in MICROCONTROLLER_EMULATORS
        relative_uncertainty = _CYCLE_COUNT_UNCERTAINTY if counts_instructions else identity.clock_ppm * 1e-6
        uncertainty_s = 1 / identity.tick_hz + relative_uncertainty * compute_s
        return OutputEdge(
            sample_at_s + compute_s, uncertainty_s, edge.sample, sample_at_s, is_rising=edge.is_rising
        )

    def _build_response(self, status: Status, clipped: bool) -> Response:
        """Read the edges of the device's last shot, whose status is `status`, and return the response."""
        output_names = self.output_names
        edges, observed_sample_count = read_shot_edges(self.device, status, len(output_names))
        return Response(
            {
                name: tuple(self._convert_edge(edge) for edge in edges if edge.output_index == index)
                for index, name in enumerate(output_names)
            },
            observed_s=observed_sample_count / self.acquisition.rate_hz,
            class_counts=status.tallies,
            clipped=bool(clipped),
            worst_compute_s=status.worst_ticks / self.device.identity.tick_hz,
            stack_bytes=measure_stack(self.device, self.firmware) if self.firmware else None,
        )
