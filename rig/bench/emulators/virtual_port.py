"""A pyserial port that connects to an emulator in this process, on every operating system."""

from typing import Any, NamedTuple, Protocol

import serial

from rig.bench.wire.protocol import BAUD


class Edge(NamedTuple):
    """A change of a pin of an emulated device: "marker", or one of `protocol.TABLE_DEVICE_OUTPUTS`."""

    pin: str
    at_s: float
    level: bool


class Emulator(Protocol):
    #: What the device's timer counts. Reports print it after "measured by".
    clock: str

    def write(self, content: bytes) -> None:
        """Receive `content` from the host."""

    def read(self) -> bytes:
        """Run until the device has sent bytes, and return them. An empty result is a read timeout."""

    def close(self) -> None: ...


class VirtualPort(serial.SerialBase):
    def __init__(self, emulator: Emulator, baudrate: int = BAUD) -> None:
        super().__init__(baudrate=baudrate)
        self.emulator = emulator
        self._receive_buffer = bytearray()
        self.is_open = True

    @property
    def in_waiting(self) -> int:
        return len(self._receive_buffer)

    def write(self, content: Any) -> int:
        if not self.is_open:
            raise serial.PortNotOpenError
        self.emulator.write(bytes(content))
        return len(content)

    def read(self, size: int = 1) -> bytes:
        if not self.is_open:
            raise serial.PortNotOpenError
        while len(self._receive_buffer) < size and (chunk := self.emulator.read()):
            self._receive_buffer += chunk
        content = bytes(self._receive_buffer[:size])
        del self._receive_buffer[:size]
        return content

    def reset_input_buffer(self) -> None:
        self._receive_buffer.clear()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.emulator.close()

    def _reconfigure_port(self) -> None:
        """Do nothing: pyserial calls this when a setting changes, and none applies here."""
