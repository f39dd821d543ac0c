"""The conformance suite: docs/protocol.md as checks, for any device that implements it.

A check starts on a device with no table and no shot. Its docstring is the rule that a failure reports.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from rig.bench.wire import frames
from rig.bench.wire.device import EdgeOverflowError, RequestRejectedError
from rig.bench.wire.frames import Frame
from rig.bench.wire.link import MAX_WINDOW
from rig.bench.wire.protocol import (
    MIN_EDGE_LOG_RECORDS,
    NEVER,
    PROBE_FEATURES,
    REPLY_FLAG,
    Capability,
    Mode,
    Request,
    Result,
    State,
)
from rig.errors import InputError
from rig.properties import board_checks
from rig.properties.checker import Checker, build_test_table
from rig.properties.connection import FaultyConnection
from rig.properties.flaws import build_invalid_images, build_truncated_images
from rig.properties.programs import build_sign_table
from rig.properties.violations import assert_items_equal

_MAX_BODY_BYTES = frames.MAX_BODY_BYTES


def _pack_offset_body(offset: int, content: bytes) -> bytes:
    """Return the body of a LOAD or SAMPLES request with `content` at `offset`."""
    return frames.pack("load", offset=offset) + content


def check_identity(checker: Checker) -> None:
    """HELLO gives the same identity each time, with all that the device's capabilities call for"""
    checker.assert_true(checker.device.hello() == checker.identity, "a second HELLO gave another identity")
    checker.assert_true(
        checker.identity.capabilities <= sum(Capability), "it claims a capability that does not exist"
    )
    checker.assert_true(
        checker.accepts_tables == bool(checker.identity.table_bytes), "table_bytes and TABLES do not agree"
    )
    checker.assert_true(
        checker.identity.queue_samples or not checker.identity.capabilities & Capability.TIMED,
        "TIMED has no queue",
    )
    try:
        checker.load_relay()
    except InputError as error:
        checker.assert_true(False, str(error).rstrip("."))


def check_unknown_requests(checker: Checker) -> None:
    """An unknown type is UNSUPPORTED, as are table requests on a device without TABLES"""
    for request in (0, max(Request) + 1, 0x7F):
        checker.assert_reply(request, b"", Result.UNSUPPORTED)
    bodies = {Request.LOAD: 8, Request.COMMIT: 0, Request.GROUP: 6, Request.PROBE: 2}
    for request in () if checker.accepts_tables else bodies:
        checker.assert_reply(request, bytes(bodies[request]), Result.UNSUPPORTED)


def check_lengths(checker: Checker) -> None:
    """A request of the wrong length is MALFORMED and has no effect"""
    checker.load_relay()
    checker.start_shot()
    invalid_sizes = {
        request: [1, _MAX_BODY_BYTES] for request in (Request.HELLO, Request.STATUS, Request.STOP)
    }
    invalid_sizes |= {Request.FINISH: [1], Request.START: [0, 11, 13], Request.SAMPLES: [0, 3, 5]}
    if checker.accepts_tables:
        invalid_sizes |= {
            Request.LOAD: [0, 3, 6],
            Request.COMMIT: [1],
            Request.GROUP: [5, 7],
            Request.PROBE: [1, 3],
        }
    if checker.identity.capabilities & Capability.EDGES:
        invalid_sizes[Request.EDGES] = [0, 3, 5]
    for request, sizes in invalid_sizes.items():
        for size in sizes:
            reply = checker.assert_reply(request, bytes(size), Result.MALFORMED)
            checker.assert_true(reply.state & State.RUNNING, f"{request.name} of {size} bytes ended the shot")


def check_reply_sizes(checker: Checker) -> None:
    """A reply has its fields and nothing more, and a count of 0 unless it defines one"""
    status_bytes = frames.LAYOUTS["status"].size
    tally_bytes = 2 * build_test_table().class_count

    def assert_size(request: Request, body: bytes, size: int, count: int | None = 0) -> None:
        payload = checker.assert_reply(request, body, Result.OK, count).payload
        if checker.accepts_tables or request not in (Request.STATUS, Request.FINISH):
            checker.assert_equal(f"the size of {request.name}'s reply after its ack", len(payload), size)

    assert_size(Request.STATUS, b"", status_bytes, None)
    sample = bytes(2 * checker.load_relay())
    checker.assert_equal("START's reply", checker.start_shot().payload, b"")
    assert_size(Request.SAMPLES, _pack_offset_body(0, sample), 0, 1)
    if checker.accepts_tables:
        assert_size(Request.GROUP, frames.pack("group", at_sample=0, group=0), 0)
        assert_size(Request.COMMIT, b"", 0, build_test_table().crc)
        for first in (0, PROBE_FEATURES):
            assert_size(Request.PROBE, frames.pack("probe", first=first), 2 * PROBE_FEATURES)
    for request in (Request.STATUS, Request.FINISH):
        assert_size(request, b"", status_bytes + tally_bytes, 1)
    assert_size(Request.STOP, b"", 0)
    if checker.accepts_tables:
        assert_size(Request.LOAD, _pack_offset_body(0, b""), 0)
        assert_size(Request.STATUS, b"", status_bytes, None)


def check_bad_frames(checker: Checker) -> None:
    """A frame that is empty, short, too long or damaged is dropped in silence, and the shot goes on"""
    sample = bytes(2 * checker.load_relay())
    stop = frames.encode(Frame(Request.STOP, 1, b""))
    longest = frames.encode(Frame(Request.STOP, 1, b"\1" * _MAX_BODY_BYTES))
    for description, content in {
        "nothing between zeros": bytes(3),
        "a CRC of nothing": b"\1" * 5 + frames.DELIMITER,
        "a frame with a wrong CRC": stop[:2] + b"\2" + stop[3:],
        "a frame that is cut short": stop[:-2] + frames.DELIMITER,
        "a frame of 255 bytes": frames.encode(Frame(Request.STOP, 1, bytes(_MAX_BODY_BYTES + 1))),
        "a complete frame with trailing bytes": longest[:-1] + b"\2\1" + frames.DELIMITER,
        "600 bytes without a zero": b"\x55" * 600 + frames.DELIMITER,
    }.items():
        checker.start_shot()
        replies = checker.exchange_bytes(content + frames.encode(Frame(Request.STATUS, 2, b"")))
        types = [reply.type for reply in replies]
        quantity = f"after {description}, then STATUS, the list of reply types"
        checker.assert_equal(quantity, types, [Request.STATUS | REPLY_FLAG])
        checker.assert_reply(Request.SAMPLES, _pack_offset_body(0, sample), Result.OK, 1)


def check_window(checker: Checker) -> None:
    """A full window of the longest frames is answered once each, in order"""
    sample_bytes = 2 * checker.load_relay()
    checker.start_shot()
    samples_per_frame, frame_count = (
        (_MAX_BODY_BYTES - 4) // sample_bytes,
        min(checker.identity.window, MAX_WINDOW),
    )
    sent = [
        Frame(
            Request.SAMPLES,
            255 - k,
            _pack_offset_body(k * samples_per_frame, b"\1" * samples_per_frame * sample_bytes),
        )
        for k in range(frame_count)
    ]
    replies = checker.exchange_bytes(b"".join(map(frames.encode, sent)))
    actual = [(reply.sequence, int.from_bytes(reply.body[2:6], "little")) for reply in replies]
    expected = [(frame.sequence, (k + 1) * samples_per_frame) for k, frame in enumerate(sent)]
    checker.assert_equal("the list of (sequence number, count)", actual, expected)


def check_sample_order(checker: Checker) -> None:
    """SAMPLES needs a shot, ignores a repeat and rejects a gap"""
    sample = bytes(2 * checker.load_relay())
    checker.assert_reply(Request.SAMPLES, _pack_offset_body(0, sample), Result.NOT_RUNNING)
    checker.assert_reply(Request.FINISH, b"", Result.NOT_RUNNING)
    checker.start_shot()
    checker.assert_reply(Request.SAMPLES, _pack_offset_body(0, 2 * sample), Result.OK, 2)
    checker.assert_reply(Request.SAMPLES, _pack_offset_body(0, 2 * sample), Result.OK, 2)
    checker.assert_reply(Request.SAMPLES, _pack_offset_body(3, sample), Result.OUT_OF_ORDER, 2)
    checker.assert_reply(Request.SAMPLES, _pack_offset_body(2, sample), Result.OK, 3)
    checker.assert_equal("taken", checker.device.finish().taken, 3)


def check_status(checker: Checker) -> None:
    """FINISH can be repeated, STOP keeps the status and opens the output, and START clears the status"""
    codes = np.full((40, checker.load_relay()), 30_000, np.int16)
    checker.device.start()
    initial_status = checker.device.status()
    checker.assert_true(
        (initial_status.taken, initial_status.trip_sample) == (0, NEVER), "a new shot has samples or a trip"
    )
    checker.device.send_samples(codes)
    first = checker.device.finish()
    checker.assert_true(
        checker.device.finish() == checker.device.status() == first, "a second FINISH or STATUS differs"
    )
    checker.device.stop()
    stopped = checker.device.status()
    checker.assert_true(
        not stopped.state & (State.RUNNING | State.TRIP), "RUNNING or TRIP stays set after STOP"
    )
    checker.assert_true(replace(stopped, state=first.state) == first, "STOP changed the status")
    checker.device.start()
    checker.assert_true(
        (restarted_status := checker.device.status()) == initial_status,
        f"after START the status is {restarted_status}",
    )


def check_modes(checker: Checker) -> None:
    """START rejects a mode or a group that the device lacks"""
    checker.load_relay()
    checker.start_shot(Result.UNSUPPORTED, mode=sum(Mode) + 1)
    for mode in (Mode.TIMED, Mode.ANALOG):
        is_supported = checker.identity.capabilities & Capability[str(mode.name)]
        checker.start_shot(Result.OK if is_supported else Result.UNSUPPORTED, mode)
    checker.start_shot(Result.MALFORMED, group=1)
    if checker.accepts_tables:
        checker.start_shot()
        checker.assert_reply(Request.GROUP, frames.pack("group", at_sample=0, group=1), Result.MALFORMED)
        checker.assert_reply(Request.PROBE, frames.pack("probe", first=1), Result.MALFORMED)


def check_overruns(checker: Checker) -> None:
    """A decision that takes longer than the period is counted as an overrun"""
    codes = np.zeros((3, checker.load_relay()), np.int16)
    checker.device.start(period_ticks=1)
    checker.device.send_samples(codes)
    actual = checker.device.finish()
    checker.assert_true(
        bool(actual.overruns) == (actual.worst_ticks > 1),
        f"with a period of 1 tick, worst_ticks is {actual.worst_ticks} and overruns is {actual.overruns}",
    )


def check_timed_pacing(checker: Checker) -> None:
    """The clock starts when the queue is full, and an instant with an empty queue is an underrun"""
    if not checker.connection.can_time:
        return
    codes = np.zeros((checker.identity.queue_samples, checker.load_relay()), np.int16)
    checker.device.start(Mode.TIMED, period_ticks=checker.period_ticks)
    checker.device.send_samples(codes[:-1])
    checker.connection.wait_ticks(10 * checker.period_ticks)
    checker.assert_equal("before the queue is full, taken", checker.device.status().taken, 0)
    checker.device.send_samples(codes[-1:])
    checker.connection.wait_ticks((1.1 * len(codes) + 10) * checker.period_ticks)
    actual = checker.device.status()
    checker.assert_equal("with an empty queue, the presence of underruns", actual.underruns > 0, True)
    checker.assert_equal("taken", actual.taken, len(codes))


def check_long_periods(checker: Checker) -> None:
    """A period is kept however long it is, or else it is MALFORMED"""
    connection = checker.connection
    codes = np.zeros((checker.identity.queue_samples, checker.load_relay()), np.int16)
    modes = [Mode.TIMED] * connection.can_time
    if connection.emulator and codes.shape[1] <= checker.identity.analog_input_count:
        modes.append(Mode.ANALOG)
    # These exceed half the timer's range, or all of it, either alone or as an analog shot's lead.
    for mode, period_ticks in product(modes, (2**26 + 2**20, 2**27, 2**31 + 2**25, NEVER)):
        try:
            checker.device.start(mode, period_ticks=period_ticks)
        except RequestRejectedError as error:
            checker.assert_equal("the result of START", error.result, Result.MALFORMED)
            continue
        if mode == Mode.TIMED:
            checker.device.send_samples(codes)
        else:
            connection.pulse_sync()
        connection.wait_ticks(checker.identity.tick_hz / 100)
        quantity = f"10 ms after the start of a {mode.name} clock of {period_ticks:,} ticks, taken"
        checker.assert_equal(quantity, checker.device.status().taken, int(mode == Mode.TIMED))


def check_upload(checker: Checker) -> None:
    """LOAD stops the relay, ignores a repeat and rejects a gap, and only COMMIT makes a table active"""
    if not checker.accepts_tables:
        return
    image, crc = build_test_table().image, build_test_table().crc
    checker.load_relay()
    checker.start_shot()
    checker.assert_true(
        checker.assert_reply(Request.SAMPLES, _pack_offset_body(0, b"\x7f" * 4), Result.OK).state
        & State.TRIP,
        "it did not trip",
    )
    state = checker.assert_reply(Request.LOAD, _pack_offset_body(0, image[:16]), Result.OK, 16).state
    checker.assert_true(not state, f"the state during an upload is {State(state).name}")
    checker.start_shot(Result.NO_TABLE)
    checker.assert_reply(Request.LOAD, _pack_offset_body(20, image[20:]), Result.OUT_OF_ORDER, 16)
    for _ in range(2):
        reply = checker.assert_reply(Request.LOAD, _pack_offset_body(16, image[16:]), Result.OK, len(image))
    checker.assert_true(not reply.state & State.TABLE, "the table is active before COMMIT")
    for _ in range(2):
        checker.assert_true(
            checker.assert_reply(Request.COMMIT, b"", Result.OK, crc).state & State.TABLE,
            "COMMIT left TABLE clear",
        )
    checker.assert_reply(Request.LOAD, _pack_offset_body(len(image), bytes(4)), Result.OUT_OF_ORDER)
    checker.assert_reply(Request.LOAD, _pack_offset_body(0, image[:-1] + bytes([image[-1] ^ 1])), Result.OK)
    for _ in range(2):
        checker.assert_reply(Request.COMMIT, b"", Result.BAD_CRC, crc)
    checker.start_shot(Result.NO_TABLE)


def check_invalid_tables(checker: Checker) -> None:
    """An image that the table format forbids is BAD_TABLE, although its CRC is true"""
    if not checker.accepts_tables:
        return
    images = build_invalid_images(build_test_table())
    images |= build_truncated_images(
        build_sign_table(2, min(2, len(checker.identity.output_names)), group_count=2)
    )
    # A parser that reads beyond an image finds these words, which are huge as counts and as distances.
    checker.device.link.stream_content(Request.LOAD, b"\1\xff\xff\0" * 200, window=checker.identity.window)
    for defect, image in images.items():
        try:
            checker.device.load_image(image)
        except RequestRejectedError as error:
            checker.assert_true(
                error.result == Result.BAD_TABLE, f"an image with {defect} gave {error.result}"
            )
        else:
            checker.assert_true(False, f"it accepted an image with {defect}")


def check_capacity(checker: Checker) -> None:
    """An upload beyond table_bytes is TOO_LARGE"""
    if checker.accepts_tables:
        content = bytes(checker.identity.table_bytes // 4 * 4 + 4)
        reply = checker.device.link.stream_content(Request.LOAD, content, window=checker.identity.window)
        checker.assert_true(reply and reply.result == Result.TOO_LARGE, f"it took {len(content):,} bytes")


def check_edges(checker: Checker) -> None:
    """EDGES gives every change of the outputs, can be repeated, and is cleared by START and not by STOP"""
    if not checker.identity.capabilities & Capability.EDGES:
        return
    device, output_count = checker.device, len(checker.identity.output_names)
    checker.load_relay()
    checker.start_shot()
    checker.assert_reply(Request.EDGES, frames.pack("edges", first=0), Result.OK, 0)
    checker.assert_reply(Request.EDGES, frames.pack("edges", first=1), Result.OUT_OF_ORDER, 0)
    if not checker.accepts_tables or output_count == 1:
        return
    device.load(build_test_table(output_count))
    device.start()
    # The auxiliary outputs change on every sample, and the trip stays open.
    codes = np.resize(np.array([[1, 0], [0, 0]], np.int16), (MIN_EDGE_LOG_RECORDS, 2))
    for _ in range(3):
        device.send_samples(codes)
        records = device.read_edges()
    actual = [(record.sample, record.outputs) for record in records]
    expected = [(sample, 0 if sample % 2 else 2**output_count - 2) for sample in range(3 * len(codes))]
    assert_items_equal(checker.rule, "the (sample, outputs) of record {}", actual, expected)
    checker.assert_reply(Request.EDGES, frames.pack("edges", first=0), Result.OUT_OF_ORDER, len(records))
    device.send_samples(codes[:1])
    device.stop()
    for _ in range(2):
        body = frames.pack("edges", first=len(records))
        reply = checker.assert_reply(Request.EDGES, body, Result.OK, len(records) + 1)
        checker.assert_true(len(reply.payload) == 8, f"one record had {len(reply.payload)} bytes")

    device.start()
    for _ in range(8):
        device.send_samples(codes)
    with suppress(EdgeOverflowError):
        record_count = len(device.read_edges())
        checker.assert_true(record_count == 8 * len(codes), "it dropped records without EDGE_OVERFLOW")
    checker.assert_true(not checker.start_shot().state & State.EDGE_OVERFLOW, "START kept EDGE_OVERFLOW")
    checker.assert_reply(Request.EDGES, frames.pack("edges", first=0), Result.OK, 0)


def check_edge_count(checker: Checker) -> None:
    """The edge log numbers more records than 16 bits count"""
    # A gateware simulator would take half a minute to send them.
    if not (checker.accepts_tables and checker.connection.microcontroller and checker.identity.version > 1):
        return
    checker.device.load(build_test_table(2))
    checker.device.start()
    codes = np.resize(np.array([[1, 0], [0, 0]], np.int16), (MIN_EDGE_LOG_RECORDS, 2))
    for _ in range(2**16 // len(codes) + 2):
        checker.device.send_samples(codes)
        records = checker.device.read_edges()
    actual = [record.sample for record in records]
    assert_items_equal(checker.rule, "the sample of record {}", actual, list(range(2**16 + 2 * len(codes))))


#: The keys are stored in saved cases.
CHECKS: dict[str, Callable[[Checker], None]] = {
    "identity": check_identity,
    "unknown_requests": check_unknown_requests,
    "lengths": check_lengths,
    "reply_sizes": check_reply_sizes,
    "bad_frames": check_bad_frames,
    "window": check_window,
    "sample_order": check_sample_order,
    "status": check_status,
    "modes": check_modes,
    "overruns": check_overruns,
    "upload": check_upload,
    "invalid_tables": check_invalid_tables,
    "timed_pacing": check_timed_pacing,
    "long_periods": check_long_periods,
    "capacity": check_capacity,
    "edges": check_edges,
    "edge_count": check_edge_count,
    "start_up": board_checks.check_start_up,
    "watchdog": board_checks.check_watchdog,
    "fault_handler": board_checks.check_fault_handler,
    "converter_failure": board_checks.check_converter_failure,
}


def run_check(name: str, connection: FaultyConnection) -> None:
    """Run the check `name`. Raise ViolationError if the device violates it, or RigError on a timeout."""
    CHECKS[name](Checker(connection, CHECKS[name].__doc__ or name))
