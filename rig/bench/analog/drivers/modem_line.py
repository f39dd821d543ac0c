"""Dry contacts between RTS and the status lines of a serial port.

The edges have no timestamps, so each is bounded by two consecutive polls plus the adapter's latency. That
suffices to detect a trip and to time delayed elements, but not instantaneous ones.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from rig.bench.analog.clock import Clock
from rig.bench.analog.drivers.interface import Closing, MultiContactSensor, Terminal
from rig.errors import RigError

_POLL_S = 0.5e-3
#: The maximum uncertainty from the start and poll intervals. A longer host stall is a rig error.
_MAX_POLL_UNCERTAINTY_S = 10e-3


class Port(Protocol):
    """A pyserial port: the status lines are read by name."""

    def close(self) -> None: ...


class ModemLine(MultiContactSensor):
    method = (
        "bounds from polling a serial port's modem line on the host, "
        "which is no instrument and too coarse for instantaneous elements"
    )
    clock_ppm = 100.0
    terminals = ("cts", "dsr", "cd")

    def __init__(
        self,
        name: str,
        open_port: Callable[[], Port],
        line: str,
        closed_is_high: bool,
        latency_s: float,
        clock: Clock,
    ) -> None:
        self._name, self._open_port, self._latency_s, self._clock = name, open_port, latency_s, clock
        self._closed_level_by_line = {line: closed_is_high}
        self._port: Port | None = None
        self.resolution_s = latency_s + _MAX_POLL_UNCERTAINTY_S

    def prepare(self) -> None:
        self.close()
        try:
            self._port = self._open_port()
        except (OSError, ValueError) as error:
            raise RigError(f"{self._name}: cannot be opened: {error}.") from None

    def add_contact(self, terminal: Terminal, level_v: float, closed_is_high: bool) -> None:
        self._closed_level_by_line[str(terminal)] = closed_is_high

    def read_contacts(self) -> list[bool]:
        try:
            return [
                bool(getattr(self._port, line)) == level for line, level in self._closed_level_by_line.items()
            ]
        except OSError as error:
            raise RigError(f"{self._name}: cannot be read: {error}.") from None

    def arm(self, window_s: float) -> None:
        self._armed_s = self._clock.now()

    def watch_contacts(self, window_s: float) -> list[Closing | None]:
        fired_s, previous_poll_s = self._clock.now(), self._armed_s
        start_s, start_uncertainty_s = (self._armed_s + fired_s) / 2, (fired_s - self._armed_s) / 2
        edge_lists: list[list[float]] = [[] for _ in self._closed_level_by_line]
        max_uncertainty_s = 0.0
        while previous_poll_s < fired_s + window_s + self._latency_s:
            poll_start_s = self._clock.now()
            changed_lists = [
                edges_s
                for edges_s, is_closed in zip(edge_lists, self.read_contacts(), strict=True)
                if is_closed != len(edges_s) % 2
            ]
            poll_end_s = self._clock.now()
            uncertainty_s = (poll_end_s - previous_poll_s) / 2 + start_uncertainty_s * bool(changed_lists)
            # A stall without a level change also counts: it could hide a complete trip pulse.
            if uncertainty_s > _MAX_POLL_UNCERTAINTY_S:
                raise RigError(
                    f"{self._name}: the host stalled for {2000 * uncertainty_s:.0f} ms while polling."
                )
            for edges_s in changed_lists:
                # The latency is not subtracted: that could make a relay look faster than it is.
                edges_s.append((previous_poll_s + poll_end_s) / 2 - start_s)
                max_uncertainty_s = max(max_uncertainty_s, uncertainty_s + self._latency_s)
            previous_poll_s = poll_start_s
            self._clock.sleep(_POLL_S)
        closings = (
            Closing.from_edges(np.array(edges_s), previous_poll_s - start_s, max_uncertainty_s)
            for edges_s in edge_lists
        )
        return [
            closing and replace(closing, bounce_s=None) for closing in closings
        ]  # Polling is too slow to show it.

    def close(self) -> None:
        if self._port is not None:
            self._port.close()
            self._port = None
