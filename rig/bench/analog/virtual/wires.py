"""The logic signals of a virtual bench, and its time."""

import bisect
import threading
from collections.abc import Callable, Mapping
from time import monotonic
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rig.bench.analog.sections import ContactSection, VirtualSection
from rig.events import TRIP

LOGIC_HIGH_V = 3.3


class Edge(NamedTuple):
    at_s: float
    closed: bool


class ContactWire:
    """The wire from the relay's contact `output` to a sensor."""

    def __init__(self, wires: Wires, output: str, section: ContactSection) -> None:
        self._wires, self._output = wires, output
        self._closed_is_high, self.isolator_s = section.closed == "high", section.delay_s
        self._edges = [Edge(-np.inf, False)]

    def add_edge(self, edge: Edge) -> None:
        bisect.insort(
            self._edges, Edge(edge.at_s + self.isolator_s, edge.closed), key=lambda other: other.at_s
        )

    def discard_edges(self, before_s: float) -> None:
        del self._edges[: max(0, bisect.bisect(self._edges, (before_s,)) - 1)]

    def compute_volts(self, time_s: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the voltage at the sensor's end at `time_s`."""
        faults = self._wires.wiring_faults
        state = faults.trip_wire if self._output == TRIP else faults.output_wires.get(self._output, "whole")
        if state == "whole":
            edges = np.array(self._edges)
            closed = edges[np.searchsorted(edges[:, 0], time_s, "right") - 1, 1] > 0
        else:
            closed = np.full(len(time_s), state == "stuck")
        return (closed == self._closed_is_high) * LOGIC_HIGH_V

    def read_volts(self) -> float:
        self._wires.advance_time(0.0)
        return float(self.compute_volts(np.array([self._wires.now_s]))[0])

    def find_first_crossing_s(self, since_s: float, level_v: float, rising: bool) -> float | None:
        times_s = np.array(
            [since_s, *(edge.at_s for edge in self._edges if since_s < edge.at_s <= self._wires.now_s)]
        )
        steps = np.diff((self.compute_volts(times_s) > level_v).astype(int))
        crossing_indices = np.flatnonzero(steps == (1 if rising else -1))
        return float(times_s[crossing_indices[0] + 1]) if len(crossing_indices) else None


class Wires:
    """The trigger cable and each output's wire. `wiring_faults` may be replaced during a run."""

    def __init__(self, wiring_faults: VirtualSection, contacts: Mapping[str, ContactSection]) -> None:
        self.wiring_faults = wiring_faults
        self.now_s = 0.0
        self.lock = threading.RLock()
        #: Advances simulated time for a blocking query. With 0 it only updates the contacts.
        self.advance_time: Callable[[float], None] = lambda seconds: None
        #: The receivers on the trigger cable, by their name in `wiring_faults.untriggered`.
        self.listeners: dict[str, Callable[[float], None]] = {}
        self.contacts = {name: ContactWire(self, name, section) for name, section in contacts.items()}

    def send_trigger(self, at_s: float) -> None:
        """Send a rising edge on the trigger cable at `at_s`."""
        for contact in self.contacts.values():
            contact.discard_edges(at_s - 60)  # The longest pre-trigger record of an oscilloscope.
        for name, listener in self.listeners.items():
            if name not in self.wiring_faults.untriggered:
                listener(at_s)


class Stopwatch:
    """Measures a driver's pause. A driver that reaches the instrument by address pauses in host time."""

    def __init__(self, wires: Wires) -> None:
        self._wires = wires
        self._simulated_start_s, self._host_start_s = wires.now_s, monotonic()

    @property
    def elapsed_s(self) -> float:
        return max(self._wires.now_s - self._simulated_start_s, monotonic() - self._host_start_s)
