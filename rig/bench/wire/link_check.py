"""The link test: does the link carry every byte value unchanged, in both directions?

A link that drops or translates a byte value loses only those frames that contain it. Without this test, that
looks like a device that hangs on certain signals. The test needs only protocol version 1, and moves no pin: a
stopped device answers each frame whose CRC is valid, and its reply repeats the sequence number.
"""

from collections.abc import Sequence

from rig.bench.wire import frames
from rig.bench.wire.frames import Frame
from rig.bench.wire.link import MAX_ATTEMPTS, Link
from rig.bench.wire.protocol import Request
from rig.errors import RigError

_ALL_VALUES = bytes(range(256))
#: What terminal drivers, telnet bridges and modems act on, though they pass each byte alone.
_CONTROL_SEQUENCES = b"\r\n.\n\r.\r\r\n\n.\xff\xff.\xff\xf1.+++.\r~.\n~.\x1b[A.\x10\x10."
_LONG_BODIES = (
    _ALL_VALUES[: frames.MAX_BODY_BYTES],
    _ALL_VALUES[::-1][: frames.MAX_BODY_BYTES],
    (_CONTROL_SEQUENCES * frames.MAX_BODY_BYTES)[: frames.MAX_BODY_BYTES],
)
#: Their frames share little but the sequence number, so only that value can make all of them fail.
_SHORT_REQUESTS = (Request.STOP, Request.FINISH, Request.SAMPLES)
_REMEDY = (
    "The link must pass all 256 byte values unchanged: use 8N1 and raw mode, with no XON/XOFF, "
    "CR/LF translation or telnet. This says nothing about the relay."
)


def verify_link(link: Link, sample_bodies: Sequence[bytes] = ()) -> None:
    """Stop the device, and raise RigError unless `link` carries every byte value and full-length frames.

    `sample_bodies` are SAMPLES bodies that preceded a failure. They must reach the stopped device too.
    """
    link.send_request(Request.STOP)
    carries_long_frames = all(_is_body_delivered(link, body) for body in _LONG_BODIES)
    # Long frames cover every value towards the device. Replies cover it in their sequence numbers and CRCs.
    verified_values = {0}
    for value in range(256):
        if value in verified_values:
            continue
        reply = _echo_value(link, value)
        if reply is None:
            raise _create_error(link, f"frames that contain byte 0x{value:02X} are lost")
        if carries_long_frames:
            verified_values.update(frames.encode(reply))
    if not carries_long_frames:
        raise _create_error(
            link, "short frames pass, but full-length frames with sequences such as CR LF are lost"
        )
    if not all(_is_body_delivered(link, body) for body in sample_bodies):
        raise _create_error(link, "the last shot's frames are lost even while the relay is stopped")


def _is_body_delivered(link: Link, body: bytes) -> bool:
    return any(link.exchange_frame(Request.SAMPLES, body) for _ in range(MAX_ATTEMPTS))


def _echo_value(link: Link, value: int) -> Frame | None:
    """Return the reply to a short request whose sequence number is `value`, or None if none arrives."""
    for attempt in range(MAX_ATTEMPTS):
        if reply := link.exchange_frame(_SHORT_REQUESTS[attempt % len(_SHORT_REQUESTS)], sequence=value):
            return reply
    return None


def _create_error(link: Link, finding: str) -> RigError:
    if not any(link.exchange_frame(request) for request in _SHORT_REQUESTS):
        finding = "all replies stopped during the test, as they do after XOFF or with a loose cable"
    return RigError(f"{link.name}: the link test failed: {finding}. {_REMEDY}")
