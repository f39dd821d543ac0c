"""Encoding and decoding of frames and their bodies. See docs/protocol.md."""

import struct
import zlib
from typing import NamedTuple

from cobs import cobs

from rig.bench.wire.protocol import BODIES, MAX_FRAME_BYTES

DELIMITER = b"\0"
#: A frame's type, sequence number and CRC.
_OVERHEAD_BYTES = 6
MAX_BODY_BYTES = MAX_FRAME_BYTES - _OVERHEAD_BYTES
#: COBS adds at most two bytes to a frame.
_MAX_ENCODED_BYTES = MAX_FRAME_BYTES + 2

LAYOUTS = {name: struct.Struct("<" + "".join(code for _, code in body)) for name, body in BODIES.items()}


class Frame(NamedTuple):
    type: int
    sequence: int
    body: bytes


def encode(frame: Frame) -> bytes:
    """Return `frame` with its CRC, COBS-encoded and followed by the delimiter."""
    content = bytes((frame.type, frame.sequence)) + frame.body
    return cobs.encode(content + zlib.crc32(content).to_bytes(4, "little")) + DELIMITER


class Decoder:
    """Extracts the valid frames from a byte stream in chunks of any size, and discards all other bytes."""

    def __init__(self) -> None:
        self._partial_segment = b""

    def feed(self, received: bytes) -> list[Frame]:
        """Return the frames that `received` completes."""
        *segments, partial_segment = (self._partial_segment + received).split(DELIMITER)
        self._partial_segment = partial_segment[-_MAX_ENCODED_BYTES:]
        return [frame for segment in segments if (frame := _find_frame(segment[-_MAX_ENCODED_BYTES:]))]


def _find_frame(segment: bytes) -> Frame | None:
    """Return the frame at the end of `segment`. With no leading delimiter, debug text may precede it."""
    for start in range(len(segment) - _OVERHEAD_BYTES):
        if frame := _decode_frame(segment[start:]):
            return frame
    return None


def _decode_frame(encoded: bytes) -> Frame | None:
    try:
        content = cobs.decode(encoded)
    except cobs.DecodeError:
        return None
    if not _OVERHEAD_BYTES <= len(content) <= MAX_FRAME_BYTES:
        return None
    if zlib.crc32(content[:-4]) != int.from_bytes(content[-4:], "little"):
        return None
    return Frame(content[0], content[1], content[2:-4])


def pack(name: str, **fields: int) -> bytes:
    """Pack `fields` as the fixed part of the body `name` of `protocol.BODIES`."""
    return LAYOUTS[name].pack(*(fields[field] for field, _ in BODIES[name]))


def unpack(body_name: str, body: bytes) -> tuple[dict[str, int], bytes]:
    """Return the fixed fields of `body`, and the bytes after them. Raise struct.error if it is too short."""
    values = LAYOUTS[body_name].unpack_from(body)
    return dict(zip((field for field, _ in BODIES[body_name]), values, strict=True)), body[
        LAYOUTS[body_name].size :
    ]
