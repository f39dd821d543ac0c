"""Requests and replies over a serial port that may lose, repeat or corrupt bytes."""

import logging
import time
from collections import deque
from collections.abc import Collection
from typing import NamedTuple

import serial

from rig.bench.emulators.virtual_port import VirtualPort
from rig.bench.interface import DeviceFaultError
from rig.bench.wire import frames
from rig.bench.wire.frames import Frame
from rig.bench.wire.protocol import MAX_FRAME_BYTES, REPLY_FLAG, UART_BITS_PER_BYTE, Request, Result, State
from rig.errors import RigError

_logger = logging.getLogger(__name__)

#: The port's read timeout. Longer timeouts count reads, so that a virtual port needs no wall clock.
READ_TIMEOUT_S = 0.05
REPLY_TIMEOUT_S = 0.5
MAX_ATTEMPTS = 6
#: Sequence numbers have 8 bits, and a late reply must not match a new request.
MAX_WINDOW = 32

_ACK = frames.LAYOUTS["ack"]
_OFFSET = frames.LAYOUTS["load"]


class ReplyTimeoutError(RigError):
    """No byte was received: the cable is disconnected, or the device has hung."""


class Reply(NamedTuple):
    sequence: int
    result: int
    state: int
    #: The ack's count field.
    ack_count: int
    #: The bytes after the ack.
    payload: bytes


class Link:
    """Sends requests on `port` and retransmits lost ones. `name` prefixes error messages."""

    def __init__(self, port: serial.Serial | VirtualPort, name: str, extra_timeout_s: float = 0.0) -> None:
        self.port = port
        self.name = name
        #: The number of retransmissions.
        self.retry_count = 0
        #: The latest SAMPLES bodies, which the link test repeats after a failure.
        self.recent_sample_bodies: deque[bytes] = deque(maxlen=MAX_WINDOW)
        self._extra_timeout_s = extra_timeout_s
        self._decoder = frames.Decoder()
        self._received_frames: deque[Frame] = deque()
        self._sequence = 0
        self._timed_out_sequences: set[int] = set()
        self._received_byte_count = 0

    def send_request(self, request: int, body: bytes = b"", *, busy_s: float = 0.0) -> Reply:
        """Send `request` until it is answered. `busy_s` is added to the reply timeout."""
        sequence, encoded = self._encode_request(request, body)
        self._received_byte_count = 0
        for _ in range(MAX_ATTEMPTS):
            # The leading delimiter discards any noise that the device has received since the last frame.
            self._write_bytes(frames.DELIMITER + encoded)
            if frame := self._wait_for_reply(request, (sequence,), busy_s):
                return _parse_reply(frame)
            self.retry_count += 1
        raise self._create_timeout_error(request)

    def send_without_reply(self, request: Request) -> None:
        """Send `request` once, and do not wait for its reply."""
        self._write_bytes(frames.DELIMITER + self._encode_request(request, b"")[1])

    def exchange_frame(
        self, request: Request, body: bytes = b"", sequence: int | None = None
    ) -> Frame | None:
        """Send `request` once, and return its reply or None. `sequence` sets its sequence number."""
        if sequence is not None:
            self._sequence = sequence - 1
        sequence, encoded = self._encode_request(request, body)
        self._write_bytes(frames.DELIMITER + encoded)
        return self._wait_for_reply(request, (sequence,), 0.0)

    def stream_content(
        self,
        request: Request,
        content: bytes,
        *,
        window: int,
        unit_bytes: int = 1,
        first: int = 0,
        until_state: int = 0,
        busy_s: float = 0.0,
    ) -> Reply | None:
        """Send `content` in LOAD or SAMPLES frames, at most `window` unanswered, and return the last reply.

        Offsets count units of `unit_bytes`, starting at `first`. Sending ends early if the device rejects a
        frame, or reports a state bit of `until_state`.
        """
        units_per_frame = (frames.MAX_BODY_BYTES - _OFFSET.size) // unit_bytes
        end_offset = first + len(content) // unit_bytes
        sent_offset = acknowledged_offset = max_acknowledged_offset = first
        pending_sequences: deque[int] = deque()
        last_reply = None
        failure_count = 0
        is_in_order, has_ended = True, False
        self._received_byte_count = 0
        while pending_sequences or not (has_ended or acknowledged_offset >= end_offset):
            if not pending_sequences and sent_offset != acknowledged_offset:
                self.retry_count += 1
                failure_count += 1
                if failure_count >= MAX_ATTEMPTS or acknowledged_offset < first:
                    raise self._create_timeout_error(request)
                self._write_bytes(frames.DELIMITER)
                sent_offset, is_in_order = acknowledged_offset, True
            encoded_frames = []
            max_pending = min(window, MAX_WINDOW) if is_in_order and not has_ended else 0
            while sent_offset < end_offset and len(pending_sequences) < max_pending:
                start = (sent_offset - first) * unit_bytes
                chunk = content[start : start + units_per_frame * unit_bytes]
                body = _OFFSET.pack(sent_offset) + chunk
                if request == Request.SAMPLES:
                    self.recent_sample_bodies.append(body)
                sequence, encoded = self._encode_request(request, body)
                pending_sequences.append(sequence)
                encoded_frames.append(encoded)
                sent_offset += len(chunk) // unit_bytes
            if encoded_frames:
                self._write_bytes(b"".join(encoded_frames))
            frame = self._wait_for_reply(request, pending_sequences, busy_s)
            if frame is None:
                pending_sequences.clear()
                is_in_order = False
                continue
            while pending_sequences.popleft() != frame.sequence:
                pass
            if has_ended:
                continue
            last_reply = reply = _parse_reply(frame)
            acknowledged_offset = reply.ack_count
            is_in_order &= reply.result == Result.OK
            has_ended = reply.result not in (Result.OK, Result.OUT_OF_ORDER) or bool(
                reply.state & until_state
            )
            if acknowledged_offset > max_acknowledged_offset:
                max_acknowledged_offset = acknowledged_offset
                failure_count = self._received_byte_count = 0
        return last_reply

    def _encode_request(self, request: int, body: bytes) -> tuple[int, bytes]:
        self._sequence = (self._sequence + 1) % 256
        _logger.debug("%s: request %d, sequence %d, %d bytes", self.name, request, self._sequence, len(body))
        return self._sequence, frames.encode(Frame(request, self._sequence, body))

    def _wait_for_reply(self, request: int, sequences: Collection[int], busy_s: float) -> Frame | None:
        """Return the first reply to `request` with one of `sequences`, or None on timeout."""
        transmission_s = 2 * MAX_FRAME_BYTES * UART_BITS_PER_BYTE / self.port.baudrate
        timeout_s = REPLY_TIMEOUT_S + self._extra_timeout_s + busy_s + transmission_s
        elapsed_s = 0.0
        while True:
            while self._received_frames:
                frame = self._received_frames.popleft()
                is_match = frame.type == request | REPLY_FLAG and frame.sequence in sequences
                if is_match and len(frame.body) >= _ACK.size:
                    _, state, _ = _ACK.unpack_from(frame.body)
                    if state & State.FRESH and request != Request.HELLO:
                        raise DeviceFaultError("reset", f"{self.name}: the device has reset.")
                    return frame
                if frame.sequence in self._timed_out_sequences and frame.type & REPLY_FLAG:
                    # The device is still processing earlier requests. Do not add to its backlog yet.
                    self._timed_out_sequences.remove(frame.sequence)
                    elapsed_s = 0.0
            if elapsed_s >= timeout_s:
                self._timed_out_sequences.update(sequences)
                return None
            start_s = time.monotonic()
            received = self._read_bytes()
            elapsed_s += min(time.monotonic() - start_s, READ_TIMEOUT_S) if received else READ_TIMEOUT_S
            self._received_byte_count += len(received)
            self._received_frames += self._decoder.feed(received)

    def _read_bytes(self) -> bytes:
        try:
            received = self.port.read(1)
            return received + self.port.read(self.port.in_waiting) if received else b""
        except OSError as error:
            raise RigError(f"{self.name}: the link failed: {error}.") from None

    def _write_bytes(self, content: bytes) -> None:
        try:
            self.port.write(content)
        except OSError as error:
            raise RigError(f"{self.name}: the link failed: {error}.") from None

    def _create_timeout_error(self, request: int) -> RigError:
        request_name = next((member.name for member in Request if member == request), f"request {request}")
        link_requirement = "and that the link passes all 256 byte values (8N1, raw mode, no XON/XOFF)"
        if not self._received_byte_count:
            return ReplyTimeoutError(
                f"{self.name}: no answer to {request_name} in {MAX_ATTEMPTS} attempts. "
                f"Check the cable, the power, the firmware, {link_requirement}."
            )
        return RigError(
            f"{self.name}: {self._received_byte_count:,} bytes were received, but {request_name} failed in "
            f"{MAX_ATTEMPTS} attempts. Check the cable, the baud rate ({self.port.baudrate:,}), "
            f"{link_requirement}."
        )


def _parse_reply(frame: Frame) -> Reply:
    result, state, count = _ACK.unpack_from(frame.body)
    return Reply(frame.sequence, result, state, count, frame.body[_ACK.size :])
