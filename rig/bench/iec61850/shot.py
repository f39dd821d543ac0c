"""One attempt at a shot on a port: publishing its frames, and validating both directions by timestamp."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

import numpy as np
from numpy.typing import NDArray
from open61850.capture import CapturedFrame

from rig.bench.iec61850.goose import DisturbedShotError, GooseMonitor
from rig.bench.iec61850.port import Port
from rig.bench.iec61850.sampled_values import Schedule, StreamFrames, encode_schedule
from rig.bench.iec61850.setup import BusSetup
from rig.bench.interface import Response
from rig.errors import RigError
from rig.events import TRIP, OutputEdge

#: The time for encoding a shot's frames before the first is due: a constant, and an amount for each frame.
_START_DELAY_S, _START_DELAY_PER_FRAME_S = 0.05, 10e-6
#: A relay decides on about two cycles, so the frames in this time before an edge must be punctual.
_RELAY_WINDOW_S = 0.04
_GOOSE_ETHERTYPE = b"\x88\xb8"


def measure_lateness(
    schedule: Schedule, start_s: float, frames: Iterable[CapturedFrame]
) -> NDArray[np.float64]:
    """Return the error of the timestamp of each frame of `schedule`; infinity if it was not captured."""
    timestamps = defaultdict[bytes, deque[float]](deque)
    for frame in frames:
        if frame.outgoing:
            timestamps[frame.data].append(frame.timestamp - start_s)
    sent_s = [queue.popleft() if (queue := timestamps[frame]) else math.inf for frame in schedule.frames]
    return np.abs(np.array(sent_s) - schedule.times_s)


class ShotPlayer:
    """Plays shots on `port`. `frames` has the traffic of the last attempt."""

    def __init__(self, setup: BusSetup, port: Port) -> None:
        self._setup, self._bus, self._port = setup, setup.file.process_bus, port
        self._monitors = [GooseMonitor(subscription) for subscription in setup.subscriptions]
        self.frames: list[CapturedFrame] = []

    def wait_for_publishers(self) -> None:
        """Read the waiting frames, until each control block has a message that has not expired."""
        self.frames = []
        self._read_waiting_frames()
        self._wait_until(lambda monitor: monitor.is_alive(self._port.get_time_s()), "before the shot")
        for monitor in self._monitors:
            monitor.discard_history()

    def play_streams(
        self, streams: Sequence[StreamFrames], lead_s: float, duration_s: float, to_end: bool
    ) -> Response:
        """Publish `streams`, in which an event of `duration_s` starts at `lead_s`, and return the response.

        Raise DisturbedShotError if a frame on which the response depends was late or lost.
        """
        self.wait_for_publishers()
        rate_hz, asdu_count = self._setup.rate_hz, self._setup.profile.asdu_count
        delay_s = _START_DELAY_S + _START_DELAY_PER_FRAME_S * sum(len(stream.times_s) for stream in streams)
        # smpCnt is 0 on each second of the port's clock.
        first_sample = math.ceil((self._port.get_time_s() + delay_s) * rate_hz / asdu_count) * asdu_count
        schedule, start_s = (
            encode_schedule(self._setup, streams, first_sample % rate_hz),
            first_sample / rate_hz,
        )
        with closing(self._port.publish_frames(schedule, start_s)) as batches:
            for frames in batches:
                self._record_frames(frames)
        # A later edge may be the relay's response to the end of the streams.
        end_s = start_s + lead_s + duration_s
        self._wait_until(lambda monitor: monitor.has_message_after(end_s), "after the shot")
        self._read_waiting_frames()

        changes_s = self._read_changes(start_s, start_s + lead_s, end_s)
        if changes_s[TRIP] and not to_end:
            changes_s, duration_s = {TRIP: changes_s[TRIP][:1]}, changes_s[TRIP][0]
        times_s, lateness_s = schedule.times_s - lead_s, measure_lateness(schedule, start_s, self.frames)
        first_edge_s = min((time_s for times in changes_s.values() for time_s in times), default=math.inf)
        is_critical = times_s >= min(0.0, first_edge_s - _RELAY_WINDOW_S)
        self._validate_lateness(times_s, lateness_s, is_critical, duration_s)

        latency_s = 0.0 if self._setup.file.virtual else self._bus.link_latency_s

        def create_edge(index: int, time_s: float) -> OutputEdge:
            worst_s = lateness_s.max(where=is_critical & (times_s <= time_s), initial=0.0)
            return OutputEdge(time_s, round(float(worst_s), 9) + latency_s, is_rising=index % 2 == 0)

        edges = {
            name: tuple(create_edge(*item) for item in enumerate(times)) for name, times in changes_s.items()
        }
        return Response(edges, duration_s)

    def _read_waiting_frames(self) -> None:
        now_s = self._port.get_time_s()
        while frames := self._port.receive_frames():
            self._record_frames(frames)
            if frames[-1].timestamp >= now_s:
                break

    def _record_frames(self, frames: Iterable[CapturedFrame]) -> None:
        for frame in frames:
            if frame.outgoing:
                self.frames.append(frame)
            elif _GOOSE_ETHERTYPE in (frame.data[12:14], frame.data[16:18]):
                self.frames.append(frame)
                for monitor in self._monitors:
                    monitor.receive_frame(frame.timestamp, frame.data)

    def _wait_until(self, predicate: Callable[[GooseMonitor], bool], phase: str) -> None:
        timeout_s = self._bus.goose_timeout_s
        deadline_s = self._port.get_time_s() + timeout_s
        while monitor := next((monitor for monitor in self._monitors if not predicate(monitor)), None):
            if self._port.get_time_s() > deadline_s:
                raise monitor.make_silence_error(f"no message in goose_timeout_s, {timeout_s:g} s, {phase}")
            self._record_frames(self._port.receive_frames())

    def _read_changes(self, start_s: float, event_start_s: float, end_s: float) -> dict[str, list[float]]:
        """Return the times of each output's edges, from `event_start_s`. The first edge is a closing."""
        changes_s = {}
        for monitor in self._monitors:
            states, changes = monitor.read_changes(start_s, end_s)
            for name, timestamps in changes.items():
                times_s = [round(timestamp - event_start_s, 9) for timestamp in timestamps]
                if states[name] and not (times_s and times_s.pop(0) <= 0):
                    raise RigError(
                        f"{monitor.subscription.gocb_ref}: the output {name} was true before the shot, and "
                        "did not reset before the event. Raise prefault_s, or turn the relay's latch off."
                    )
                changes_s[name] = times_s
        return {name: changes_s[name] for name in self._setup.output_names}

    def _validate_lateness(
        self,
        times_s: NDArray[np.float64],
        lateness_s: NDArray[np.float64],
        is_critical: NDArray[np.bool_],
        observed_s: float,
    ) -> None:
        limits_s = np.where(is_critical, self._bus.max_lateness_s, self._bus.max_prefault_lateness_s)
        for index in np.flatnonzero((lateness_s > limits_s) & (times_s <= observed_s))[:1]:
            key = "max_lateness_s" if is_critical[index] else "max_prefault_lateness_s"
            cause = (
                f"left {1e6 * lateness_s[index]:,.0f} us late, "
                f"where {key} allows {1e6 * limits_s[index]:,.0f}"
            )
            raise DisturbedShotError(
                f"the frame at {1e3 * times_s[index]:.2f} ms of the event "
                f"{cause if math.isfinite(lateness_s[index]) else 'was lost'}"
            )
