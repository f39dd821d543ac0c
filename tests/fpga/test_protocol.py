"""The gateware answers valid, invalid and corrupt requests as the firmware does."""

import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.bench.connection import DeviceSection
from rig.bench.emulators.gateware import create_emulator
from rig.bench.wire import frames
from rig.bench.wire.device import RequestRejectedError
from rig.bench.wire.frames import Frame
from rig.bench.wire.protocol import NEVER, Mode, Request, Result, State
from rig.properties.tables import build_full_tree, build_table
from rig.relay.ensemble import Ensemble, Leaf
from rig.relay.table import SettingGroup
from tests.bench.wiring import assert_equals_reference, build_level_table, generate_noise

pytestmark = pytest.mark.slow

TABLE = build_level_table(10, 100, inputs=3, confirm=2, release=2)

small_integers = st.integers(0, 3)
requests = st.one_of(
    st.tuples(st.integers(0, 12), st.binary(max_size=13).filter(lambda body: len(body) != 12)),
    st.tuples(st.sampled_from([Request.COMMIT, Request.FINISH, Request.STATUS, Request.STOP]), st.just(b"")),
    st.builds(
        lambda offset, size: (Request.LOAD, struct.pack("<I", offset) + TABLE.image[offset : offset + size]),
        st.sampled_from([0, 80, 160]),
        st.sampled_from([80, 240]),
    ),
    st.builds(
        lambda mode, group: (Request.START, struct.pack("<HHII", mode, group, NEVER, 1)),
        st.sampled_from([0, Mode.END_AT_TRIP, Mode.TIMED, 8]),
        small_integers,
    ),
    st.builds(
        lambda offset, group: (Request.GROUP, struct.pack("<IH", offset, group)),
        small_integers,
        small_integers,
    ),
    *[
        st.builds(
            lambda first, levels: (
                Request.SAMPLES,
                struct.pack("<I", first) + np.repeat(np.int16(levels), 3).tobytes(),
            ),
            st.sampled_from([0, 2, 4]),
            st.lists(st.sampled_from([0, 50, 500]), min_size=2, max_size=2),
        )
    ]
    * 3,
)


def normalize_reply(request, reply):
    """Return `reply` without its device-specific parts: identity, ticks and optional error fields."""
    if reply.result not in (Result.OK, Result.OUT_OF_ORDER):
        return reply.result, reply.state
    if request in (Request.STATUS, Request.FINISH):
        fields, class_counts = frames.unpack("status", reply.payload)
        return reply[1:4], fields | {"trip_ticks": 0, "worst_ticks": 0}, class_counts
    return reply[1:4]


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.lists(requests, min_size=4, max_size=14))
def test_replies_to_any_request_sequence_match_the_firmware(device, nucleo, sequence):
    for target in (device, nucleo):
        target.load(TABLE)
        target.start()
    for request, body in [*sequence, (Request.STATUS, b"")]:
        actual, expected = (
            normalize_reply(request, target.link.send_request(request, body)) for target in (device, nucleo)
        )
        assert actual == expected


def get_commit_result(device, image):
    try:
        return device.load_image(image)
    except RequestRejectedError as rejection:
        assert not device.status().state & State.TABLE
        return Result(rejection.result)


def test_the_commit_result_for_each_corrupt_byte_matches_the_firmware(icebreaker, nucleo):
    ensemble = Ensemble.from_nodes([build_full_tree(2, 2, 3, 0), Leaf({1: 1, 2: 2})], (0, 0, 0))
    ensemble_with_jump = Ensemble((np.array([0x1FE, 1], np.uint32),), (0, 0, 0))
    body = build_table(
        build_level_table(0, inputs=2).program, [SettingGroup(ensemble), SettingGroup(ensemble_with_jump)]
    ).image[:-4]
    accepted_count = 0
    for offset, byte in enumerate(body):
        for value in {0, 255, byte + 1 & 255, byte + 2 & 255}:
            corrupt_body = body[:offset] + bytes([value]) + body[offset + 1 :]
            image = corrupt_body + struct.pack("<I", zlib.crc32(corrupt_body))
            expected = get_commit_result(nucleo, image)
            assert get_commit_result(icebreaker, image) == expected, (offset, value)
            accepted_count += expected != Result.BAD_TABLE
    assert len(body) < accepted_count < 3 * len(body)


def test_a_truncated_or_corrupt_upload_never_becomes_active(icebreaker):
    image = TABLE.image
    flipped = [image[:k] + bytes([image[k] ^ 16]) + image[k + 1 :] for k in range(0, len(image), 7)]
    for invalid_image in [*flipped, *(image[:k] for k in range(4, len(image), 12)), image + bytes(4)]:
        icebreaker.load(TABLE)
        assert get_commit_result(icebreaker, invalid_image) in (Result.BAD_CRC, Result.BAD_TABLE)
        with pytest.raises(RequestRejectedError, match="NO_TABLE"):
            icebreaker.start()


def test_only_complete_frames_with_a_valid_crc_are_answered(icebreaker):
    def get_reply_sequences(wire):
        icebreaker.link.port.write(wire)
        return [frame.sequence for frame in frames.Decoder().feed(icebreaker.link.port.read(999))]

    valid_frame = frames.encode(Frame(Request.STATUS, 7, b""))
    for filler in (0, 1):
        assert get_reply_sequences(frames.encode(Frame(99, 8, bytes([filler]) * frames.MAX_BODY_BYTES))) == [
            8
        ]
        for extra in (1, 512):
            assert (
                get_reply_sequences(
                    frames.encode(Frame(99, 8, bytes([filler]) * (frames.MAX_BODY_BYTES + extra)))
                )
                == []
            )
    for k in range(len(valid_frame) - 1):
        assert get_reply_sequences(
            valid_frame[:k]
            + bytes([valid_frame[k] ^ 32])
            + valid_frame[k + 1 :]
            + valid_frame[:k]
            + b"\0"
            + valid_frame
        ) == [7]
    assert get_reply_sequences(generate_noise(600, 1).tobytes() + b"\0" + valid_frame) == [7]
    assert 3 <= len(get_reply_sequences(valid_frame * 40)) < 40
    assert get_reply_sequences(valid_frame) == [7]


def test_the_first_reply_after_power_up_has_the_fresh_bit(icebreaker):
    emulator = create_emulator(DeviceSection(emulator="gateware"))
    emulator.write(frames.encode(Frame(Request.STATUS, 0, b"")))
    (reply,) = frames.Decoder().feed(emulator.read())
    assert reply.body[1] == State.FRESH
    assert icebreaker.status().state == 0


def test_a_change_of_group_keeps_the_counts_and_the_output(device):
    codes, groups = np.full((12, 3), 50, np.int16), np.array([0] * 5 + [1] * 7)
    device.load(TABLE)
    device.start()
    device.switch_group(1, at_sample=5)
    device.send_samples(codes)
    status = device.finish()
    assert (status.trip_sample, status.release_sample, status.group) == (1, 6, 1)
    assert_equals_reference(status, TABLE, codes, groups)
