"""A device under stress: its link with injected faults and a byte log, its clock, and its emulated pins."""

import time
from contextlib import ExitStack
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from rig.bench.connection import DeviceSection, connect
from rig.bench.emulators.microcontroller import MAX_EDGES, Microcontroller
from rig.bench.emulators.virtual_port import Edge
from rig.bench.wire.device import Device
from rig.bench.wire.link import Link
from rig.bench.wire.protocol import ANALOG_LEAD_SAMPLES, Capability
from rig.errors import RigError
from rig.properties.cable import FaultyPort
from rig.properties.monitor import ImageMonitor

_LOG_ROW_BYTES = 32
#: An emulated input takes each code for this many points a period, from one point before its instant.
_POINTS_PER_PERIOD = 4
#: The tolerance of the host's clock.
_HOST_CLOCK_PPM = 500
#: The time between a device's action and the host's knowing of it: on an emulator, and on a port.
_EMULATOR_LATENCY_S, _PORT_LATENCY_S = 0.01, 0.3


class PinEdge(NamedTuple):
    pin: str
    ticks: float
    level: bool


class FaultyConnection:
    """A device behind a `FaultyPort`. `emulator` is set if the device is emulated in this process.

    Times are in the ticks that the device declares, and are measured outside it.
    """

    def __init__(self, section: DeviceSection, monitor: ImageMonitor | None = None) -> None:
        self.section, self.monitor = section, monitor
        #: The port's log, with a ("#", remark) before each step.
        self.log: list[tuple[str, bytes]] = []
        self._connection = ExitStack()
        self._open_connection()

    def _open_connection(self) -> None:
        self._connection.close()
        self.device = self._connection.enter_context(connect(self.section))
        self.emulator: Any = getattr(self.device.link.port, "emulator", None)
        self.microcontroller = self.emulator if isinstance(self.emulator, Microcontroller) else None
        if self.monitor and self.microcontroller:
            self.monitor.attach_emulator(self.microcontroller)
        self.port: Any = FaultyPort(self.device.link.port, self.log)
        self.device.link.port = cast(Any, self.port)
        #: The emulator's output pins that are high, as of the last `take_pin_edges`.
        self.closed_pins: set[str] = set()
        self._applied_edges: list[Edge] = []
        self._held_volts = np.full((1, 1), self.emulator.zero_v if self.emulator else 0.0)

    @property
    def can_time(self) -> bool:
        """Whether timed pacing can be tested.

        An external emulator is not real time, unless its bench says so.
        """
        default_pacing = "stepped" if self.section.simulated and not self.emulator else "timed"
        has_timed_capability = self.device.identity.capabilities & Capability.TIMED
        return bool(has_timed_capability) and (self.section.pacing or default_pacing) == "timed"

    @property
    def has_clock(self) -> bool:
        """Whether `read_ticks` advances with the device's timer."""
        return self.emulator is not None or not self.section.simulated

    @property
    def has_slow_link(self) -> bool:
        """Whether this is an external emulator, which takes seconds for a large table or a long shot."""
        return not self.has_clock

    @property
    def clock_drift(self) -> float:
        return 0.0 if self.emulator else 1e-6 * (self.device.identity.clock_ppm + _HOST_CLOCK_PPM)

    @property
    def latency_ticks(self) -> float:
        return self.device.identity.tick_hz * (_EMULATOR_LATENCY_S if self.emulator else _PORT_LATENCY_S)

    def close(self) -> None:
        self._connection.close()

    def restart_device(self) -> None:
        """Connect as a new host, to an emulator that has just been powered, so that a session repeats."""
        if self.microcontroller:
            self.use_line_rate(False)
            self.microcontroller.cycle_power()
            self.microcontroller.fault = None
        elif self.emulator:
            self._open_connection()
        try:
            self.reconnect()
        except RigError:
            if self.section.emulator is None or self.emulator:
                raise
            self._open_connection()

    def reset_device(self) -> bool:
        """Reset the emulator, or restart one that has no reset. Return whether the host must send HELLO."""
        if not self.microcontroller:
            self._open_connection()
            return False
        self.drain_input()
        self.microcontroller.reset()
        return True

    def reconnect(self) -> None:
        """Create a new link to the device, as a restarted host does."""
        self.drain_input()
        previous_device = self.device
        self.device = Device(
            Link(self.port, previous_device.link.name),
            previous_device.clock,
            previous_device.identity.tick_hz,
        )

    def drain_input(self) -> bytes:
        """Clear the injected faults, and return the bytes received until one read times out."""
        self.port.inject_faults(())
        received = bytearray()
        # The limit ends the loop if the device transmits continuously.
        while len(received) < 100_000 and (chunk := self.port.read(4096)):
            received += chunk
        return bytes(received)

    def use_line_rate(self, is_needed: bool) -> None:
        """Let an emulated microcontroller's bytes take their true time, or none, which is faster."""
        if self.microcontroller:
            self.microcontroller.set_baud(
                self.section.baud if is_needed or self.section.pacing == "timed" else None
            )

    def check_faults(self) -> None:
        if self.monitor and self.microcontroller:
            self.monitor.check_faults(self.microcontroller)

    def read_ticks(self) -> float:
        now_s = self.emulator.ticks / self.emulator.tick_hz if self.emulator else time.perf_counter()
        return float(now_s * self.device.identity.tick_hz)

    def wait_ticks(self, ticks: float) -> None:
        (self.emulator.wait if self.emulator else time.sleep)(ticks / self.device.identity.tick_hz)

    def wait_for_timer(self, value: int) -> None:
        """Wait until the emulator's 32-bit timer next reads `value`."""
        self.emulator.wait((value - self.emulator.ticks) % 2**32 / self.emulator.tick_hz)

    def apply_codes(self, codes: NDArray[np.int16], period_ticks: int) -> float:
        """Give a sync edge, then put each row of `codes` on the analog inputs around its sample's instant.

        Return the instant of sample 0. The last row stays on the inputs.
        """
        # Before the first instant the inputs have other values, so that sampling too early shows.
        lead_rows = np.tile(~codes[0], (_POINTS_PER_PERIOD * (ANALOG_LEAD_SAMPLES + 1) - 1, 1))
        rows = np.vstack([lead_rows, codes.repeat(_POINTS_PER_PERIOD, axis=0)])
        volts = self.emulator.zero_v + rows.T / 32768 * self.emulator.full_scale_v
        start_ticks = self.read_ticks()
        self._apply_volts(volts, period_ticks / self.device.identity.tick_hz)
        return start_ticks + (ANALOG_LEAD_SAMPLES + 1) * period_ticks

    def pulse_sync(self) -> None:
        """Give a sync edge, and leave the analog inputs as they are."""
        self._apply_volts(self._held_volts.repeat(2 * _POINTS_PER_PERIOD, axis=1), 1e-4)

    def _apply_volts(self, volts: NDArray[np.float64], period_s: float) -> None:
        """Apply `volts`, shaped (input, point), with a sync edge one period after the first point."""
        self._applied_edges += self.emulator.take_edges()
        start_s = self.emulator.ticks / self.emulator.tick_hz
        edges = self.emulator.apply(volts, _POINTS_PER_PERIOD / period_s, period_s)
        self._applied_edges += (edge._replace(at_s=start_s + edge.at_s) for edge in edges)
        self._held_volts = volts[:, -1:]

    def take_pin_edges(self) -> list[PinEdge] | None:
        """Return and clear the edges at an emulator's pins; None if it has dropped some for their number."""
        edges, self._applied_edges = self._applied_edges, []
        edges += self.emulator.take_edges() if self.emulator else []
        for edge in edges:
            (self.closed_pins.add if edge.level else self.closed_pins.discard)(edge.pin)
        tick_hz = self.device.identity.tick_hz
        return (
            [PinEdge(pin, at_s * tick_hz, level) for pin, at_s, level in edges]
            if len(edges) < MAX_EDGES
            else None
        )

    def format_log(self) -> str:
        lines = ["# rig byte log, version 1. > reached the device, < reached the host."]
        for direction, content in self.log:
            rows = (
                content[offset : offset + _LOG_ROW_BYTES].hex(" ")
                for offset in range(0, len(content), _LOG_ROW_BYTES)
            )
            lines += (f"{direction} {row}" for row in ([content.decode()] if direction == "#" else rows))
        return "\n".join([*lines, ""])
