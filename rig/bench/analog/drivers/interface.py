"""The driver interfaces.

A user's driver subclasses Generator or TimingInstrument; see docs/analog-bench.md.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from rig.bench.analog.link import Link
from rig.events import MAX_BOUNCE_GAP_S

#: The number of an instrument's input, or the name of a modem line.
type Terminal = int | str


@dataclass(frozen=True)
class Capacity:
    outputs: int
    #: The longest waveform of one output.
    points: int
    #: Into an open circuit.
    peak_v: float = 10.0
    clock_ppm: float = 3.0


@dataclass(frozen=True)
class Waveform:
    """The samples of one output, in open-circuit volts. The first and last are zero."""

    volts: NDArray[np.float64]
    #: The largest magnitude, rounded up to a step that every generator supports.
    peak_v: float
    rate_hz: float
    #: The DC level that the generator adds to `volts`.
    offset_v: float = 0.0


class Generator(ABC):
    """A generator whose outputs each play one burst on a trigger, and idle at their offset."""

    #: By the model field of *IDN?.
    models: ClassVar[Mapping[str, Capacity]]
    #: From `switch(True)` until the output relays have closed. A DG1000Z takes about 0.1 s.
    output_delay_s: ClassVar[float] = 0.15
    #: Whether `load` applies the waveform's `offset_v`.
    supports_offset: ClassVar[bool] = False

    @classmethod
    def list_trigger_connectors(cls, outputs: Sequence[int]) -> list[str]:
        """Return the connectors on the trigger cable if `outputs` are in use. A leader sends on the first."""
        return ["trigger"]

    def __init__(self, link: Link, outputs: Sequence[int], leads: bool) -> None:
        """`outputs` are the 1-based outputs in use. If `leads` is set, this unit sends the trigger edge."""
        self.link, self.outputs, self.leads = link, outputs, leads

    @abstractmethod
    def prepare(self) -> None:
        """Reset to a known state with all outputs off."""

    @abstractmethod
    def load(self, output: int, waveform: Waveform) -> None:
        """Upload `waveform` to `output` for one triggered burst, and leave the output off."""

    def switch(self, on: bool) -> None:
        self.link.set({f"OUTP{output}": "ON" if on else "OFF" for output in self.outputs})

    @abstractmethod
    def fire(self) -> None:
        """Send the trigger edge. Called on the leader only."""


@dataclass(frozen=True)
class Closing:
    """The first closing of a contact, counted from the start edge."""

    at_s: float
    uncertainty_s: float
    bounce_s: float | None = None
    opened_s: float | None = None
    #: The closings after this one, if the sensor records them.
    later_closings: tuple[Closing, ...] = ()

    @classmethod
    def from_edges(cls, edges_s: NDArray[np.float64], end_s: float, uncertainty_s: float) -> Self | None:
        """Return the closings in `edges_s`, captured until `end_s`. The contact was initially open."""
        if not len(edges_s):
            return None
        closings_s, openings_s = edges_s[::2], edges_s[1::2]
        open_durations_s = np.append(closings_s[1:], end_s)[: len(openings_s)] - openings_s
        release_indices = np.flatnonzero(open_durations_s > MAX_BOUNCE_GAP_S).tolist()
        closings = []
        for first, release in zip(
            [0, *(index + 1 for index in release_indices)], [*release_indices, None], strict=True
        ):
            if first < len(closings_s):
                at_s, settled_s = (
                    float(closings_s[first]),
                    float(closings_s[-1 if release is None else release]),
                )
                opened_s = None if release is None else float(openings_s[release])
                closings.append(cls(at_s, uncertainty_s, settled_s - at_s, opened_s))
        return replace(closings[0], later_closings=tuple(closings[1:]))

    def shift_times(self, offset_s: float) -> Self:
        return replace(
            self,
            at_s=self.at_s + offset_s,
            opened_s=None if self.opened_s is None else self.opened_s + offset_s,
            later_closings=tuple(closing.shift_times(offset_s) for closing in self.later_closings),
        )


class TripSensor(Protocol):
    #: How it times a trip, as the end of a sentence in the report.
    method: str
    #: Its maximum contribution to the uncertainty of a time, and the tolerance of its time base.
    resolution_s: float
    clock_ppm: float

    def prepare(self) -> None:
        """Reset to a known state."""

    def is_closed(self) -> bool:
        """Return whether the contact is closed now."""

    def arm(self, window_s: float) -> None:
        """Prepare a capture of `window_s`. The start edge follows immediately."""

    def watch(self, window_s: float) -> Closing | None:
        """Wait until at least `window_s` after the start edge, and return the first closing, if any."""


class MultiContactSensor(TripSensor):
    """A sensor that records every edge of several contacts. Lists are in the order of `add_contact`."""

    #: Every terminal that can take a contact. The constructor's contact comes first in each list.
    terminals: ClassVar[tuple[Terminal, ...]]

    @abstractmethod
    def add_contact(self, terminal: Terminal, level_v: float, closed_is_high: bool) -> None:
        """Observe one more contact. This is called before `prepare`, and sends nothing."""

    @abstractmethod
    def read_contacts(self) -> list[bool]:
        """Return whether each contact is closed now."""

    @abstractmethod
    def watch_contacts(self, window_s: float) -> list[Closing | None]:
        """Return the result of `watch` for each contact, with its later closings."""

    def is_closed(self) -> bool:
        return self.read_contacts()[0]

    def watch(self, window_s: float) -> Closing | None:
        return self.watch_contacts(window_s)[0]


@dataclass(frozen=True)
class Thresholds:
    """Threshold voltages at the instrument's inputs."""

    start_v: float
    trip_v: float
    #: Whether a closed contact gives the higher voltage.
    closed_is_high: bool


class TimingInstrument(TripSensor):
    """A sensor on VISA, with the start edge on input 1 and the trip contact on input 2."""

    #: The model fields of *IDN? that it supports.
    models: ClassVar[Sequence[str]]

    def __init__(self, link: Link, thresholds: Thresholds) -> None:
        self.link, self.thresholds = link, thresholds


class SingleEdgeInstrument(TimingInstrument):
    """An instrument that times one edge for each burst, so measuring the release needs a replay."""

    @abstractmethod
    def set_opening_holdoff(self, after_s: float | None) -> None:
        """Make `watch` return the first opening after `after_s` as `at_s`. None selects the closing again."""

    def extend_holdoff(self, shortfall_s: float) -> bool:
        """Compensate for an edge that was timed `shortfall_s` before the requested hold-off ended.

        Return False if the instrument's hold-off cannot explain that edge.
        """
        return False
