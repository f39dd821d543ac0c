"""The interface to the process bus, which an Ethernet port and the simulated relay both implement."""

import io
from collections.abc import Generator, Iterable
from typing import Protocol

from open61850.capture import CapturedFrame
from open61850.pcap import PcapWriter

from rig.bench.iec61850.sampled_values import Schedule


class Port(Protocol):
    """Times are seconds since the epoch, on the clock that timestamps frames."""

    def get_time_s(self) -> float: ...

    def receive_frames(self) -> list[CapturedFrame]:
        """Return the frames since the last call, in both directions. Wait briefly if there is none."""

    def publish_frames(self, schedule: Schedule, start_s: float) -> Generator[list[CapturedFrame]]:
        """Send `schedule` from `start_s`, and yield the captured frames until it has been sent.

        Closing the iterator stops the sending.
        """


def encode_pcap(frames: Iterable[CapturedFrame]) -> bytes:
    file = io.BytesIO()
    with PcapWriter(file) as writer:
        for frame in sorted(frames, key=lambda frame: frame.timestamp):
            writer.write(frame)
    return file.getvalue()
