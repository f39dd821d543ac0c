"""The relays of a virtual bench: a black box, or the pins of an emulated device."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rig.bench.analog.sections import VirtualElementSection, VirtualRelaySection
from rig.bench.analog.target import Target
from rig.bench.analog.virtual.wires import ContactWire, Edge, Wires
from rig.bench.wire.protocol import TABLE_DEVICE_OUTPUTS
from rig.events import TRIP

#: The time step of every signal.
RATE_HZ = 100_000


class SimulatedRelay(Protocol):
    def process_inputs(self, primary_values: NDArray[np.float64]) -> None:
        """Apply `primary_values`, shaped (input, step), from the current time, and update the trip
        contact.
        """


class BlackBox:
    """A relay with one overcurrent element for each output."""

    def __init__(self, section: VirtualRelaySection, names: Sequence[str], wires: Wires) -> None:
        self._elements = [
            _OvercurrentElement(element, names, wires, wires.contacts[output])
            for output, element in {TRIP: section, **section.outputs}.items()
        ]

    def process_inputs(self, primary_values: NDArray[np.float64]) -> None:
        for element in self._elements:
            element.process_inputs(primary_values)


class _OvercurrentElement:
    """An overcurrent element whose delay is known exactly."""

    def __init__(
        self, section: VirtualElementSection, names: Sequence[str], wires: Wires, contact: ContactWire
    ) -> None:
        self._section, self._wires, self._contact = section, wires, contact
        self._input_indices = [names.index(name) for name in section.inputs]
        #: When the current was last above the pickup, while it is picked up.
        self._last_above_s: float | None = None

    def process_inputs(self, primary_values: NDArray[np.float64]) -> None:
        section, now_s = self._section, self._wires.now_s
        is_above_pickup = (np.abs(primary_values[self._input_indices]) > math.sqrt(2) * section.pickup_a).any(
            axis=0
        )
        above_pickup_times_s = now_s + np.flatnonzero(is_above_pickup) / RATE_HZ
        for run_s in np.split(
            above_pickup_times_s, np.flatnonzero(np.diff(above_pickup_times_s) > section.hold_s) + 1
        ):
            if len(run_s):
                self._update_dropout(run_s[0])
                if self._last_above_s is None:
                    self._close_contact(run_s[0] + section.delay_s)
                self._last_above_s = run_s[-1]
        self._update_dropout(now_s + primary_values.shape[1] / RATE_HZ)

    def _close_contact(self, at_s: float) -> None:
        bounce_s = self._section.bounce_s
        for step, fraction in enumerate((0.0, 0.2, 0.5, 0.8, 1.0) if bounce_s else (0.0,)):
            self._contact.add_edge(Edge(at_s + fraction * bounce_s, step % 2 == 0))

    def _update_dropout(self, time_s: float) -> None:
        if self._last_above_s is not None and time_s > self._last_above_s + self._section.hold_s:
            self._contact.add_edge(
                Edge(self._last_above_s + self._section.hold_s + self._section.delay_s, False)
            )
            self._last_above_s = None


class _EmulatedPins:
    def __init__(self, target: Target, wires: Wires) -> None:
        self._target, self._wires = target, wires
        pins = zip(TABLE_DEVICE_OUTPUTS, target.output_names, strict=False)
        self._contacts_by_pin = {pin: wires.contacts[name] for pin, name in pins if name in wires.contacts}

    @property
    def _board(self) -> Any:
        # Looked up each time: recovery powers up a new one.
        return self._target.device.link.port.emulator  # type: ignore[union-attr]


class AnalogInputs(_EmulatedPins):
    """The anti-alias filter and scaling of the loaded table, ahead of the emulated converter."""

    def __init__(self, target: Target, wires: Wires) -> None:
        from scipy import signal

        super().__init__(target, wires)
        acquisition = target.acquisition
        self._full_scale = np.array(list(acquisition.full_scale.values()))[:, None]
        analog_filter = signal.butter(2, 2 * np.pi * acquisition.cutoff_hz, analog=True)
        numerator, self._denominator, _ = signal.cont2discrete(analog_filter, 1 / RATE_HZ, "zoh")
        self._numerator, self._filter = numerator[0], signal.lfilter
        self._filter_state = np.zeros((len(self._full_scale), 2))
        self._is_sync_pending = False
        wires.listeners["device"] = self._handle_trigger

    def process_inputs(self, primary_values: NDArray[np.float64]) -> None:
        board, wires = self._board, self._wires
        # Serial requests take no simulated time, so the edges that they caused occur now.
        edges = [(0.0, edge) for edge in board.take_edges()]
        if primary_values.shape[1]:
            fractions, self._filter_state = self._filter(
                self._numerator, self._denominator, primary_values / self._full_scale, zi=self._filter_state
            )
            volts = board.zero_v + board.full_scale_v * fractions.clip(-1, 1)
            edges += [
                (edge.at_s, edge)
                for edge in board.apply(volts, RATE_HZ, 0.0 if self._is_sync_pending else None)
            ]
            self._is_sync_pending = False
        for at_s, edge in edges:
            if contact := self._contacts_by_pin.get(edge.pin):
                contact.add_edge(Edge(wires.now_s + at_s, bool(edge.level)))

    def _handle_trigger(self, at_s: float) -> None:
        self._is_sync_pending = True


class StreamedPins(_EmulatedPins):
    """The marker and trip pins of a device that was fed over its serial link."""

    def process_inputs(self, primary_values: NDArray[np.float64]) -> None:
        wires = self._wires
        if edges := self._board.take_edges():
            offset_s = wires.now_s - edges[0].at_s
            for edge in edges:
                wires.now_s = edge.at_s + offset_s
                if edge.pin == "trip":
                    wires.contacts[TRIP].add_edge(Edge(wires.now_s, bool(edge.level)))
                elif edge.level and edge.pin not in TABLE_DEVICE_OUTPUTS:
                    wires.send_trigger(wires.now_s)
