"""A serial port with fault injection (dropped, repeated, flipped and cut bytes) and a byte log."""

from collections.abc import Sequence
from typing import Any, Literal

from hypothesis import strategies as st
from pydantic import Field

from rig.files import Section


class LinkFault(Section):
    """One injected fault, at byte offset `at` in the direction `towards`.

    A cut lasts until faults are cleared.
    """

    kind: Literal["flip", "drop", "repeat", "cut"]
    towards: Literal["device", "host"]
    at: int = Field(ge=0)
    #: The bit that is flipped, or else how many bytes are dropped or repeated.
    size: int = Field(1, ge=0, le=1024)

    def __str__(self) -> str:
        description = {
            "flip": f"bit {self.size % 8} flipped in",
            "drop": f"{self.size} dropped from",
            "repeat": f"{self.size} repeated from",
            "cut": "the cable cut at",
        }[self.kind]
        return f"{description} byte {self.at} to the {self.towards}"


def link_faults(max_faults: int = 3, within_bytes: int = 600) -> st.SearchStrategy[list[LinkFault]]:
    """Return a strategy for lists of up to `max_faults` faults, at offsets up to `within_bytes`."""
    fault = st.builds(
        LinkFault,
        kind=st.sampled_from(["flip", "drop", "repeat", "cut"]),
        towards=st.sampled_from(["device", "host", "device"]),
        at=st.just(0) | st.integers(0, 24) | st.integers(0, within_bytes),
        size=st.integers(1, 8) | st.just(1024),
    )
    return st.lists(fault, max_size=max_faults)


class FaultyPort:
    """A wrapper around any pyserial port, physical or virtual, that injects faults."""

    def __init__(self, port: Any, log: list[tuple[str, bytes]] | None = None) -> None:
        self.port, self.baudrate = port, port.baudrate
        #: The bytes that reached the device (">") and the host ("<").
        self.log = [] if log is None else log
        self._receive_buffer = bytearray()
        self.inject_faults(())

    def inject_faults(self, faults: Sequence[LinkFault]) -> None:
        """Replace the injected faults by `faults`, and restart the byte offsets at 0."""
        self._faults, self._is_cut = faults, False
        self._byte_counts = {"device": 0, "host": 0}

    @property
    def in_waiting(self) -> int:
        return len(self._receive_buffer)

    def write(self, content: bytes) -> None:
        self.port.write(self._apply_faults("device", content))

    def read(self, size: int = 1) -> bytes:
        while size and not self._receive_buffer and (first_byte := self.port.read(1)):
            self._receive_buffer += self._apply_faults(
                "host", first_byte + self.port.read(self.port.in_waiting)
            )
        content = bytes(self._receive_buffer[:size])
        del self._receive_buffer[:size]
        return content

    def _apply_faults(self, towards: str, content: bytes) -> bytes:
        """Return and log `content` as it arrives in the direction `towards`."""
        start_offset, delivered = self._byte_counts[towards], bytearray(b"" if self._is_cut else content)
        self._byte_counts[towards] += len(content)
        for fault in sorted(self._faults, key=lambda fault: -fault.at):
            offset = fault.at - start_offset
            if fault.towards != towards or not 0 <= offset < len(delivered):
                continue
            if fault.kind == "flip":
                delivered[offset] ^= 1 << fault.size % 8
            elif fault.kind == "repeat":
                delivered[offset:offset] = delivered[offset : offset + fault.size]
            else:
                self._is_cut |= fault.kind == "cut"
                del delivered[offset : len(delivered) if self._is_cut else offset + fault.size]
        if delivered:
            self.log.append((">" if towards == "device" else "<", bytes(delivered)))
        return bytes(delivered)
