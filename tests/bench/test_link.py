"""Frames, and requests to the shipped image over a link that loses, repeats and corrupts bytes."""

import contextlib
import itertools
import socket
import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.bench.connection import DeviceSection, connect
from rig.bench.interface import DeviceFaultError
from rig.bench.wire import frames
from rig.bench.wire.frames import Decoder, Frame
from rig.bench.wire.protocol import REPLY_FLAG, Request, Result
from rig.errors import InputError, RigError
from rig.relay.interface import BuiltInRelay
from rig.relay.registry import load_table
from rig.simulation.study import load_study
from tests.bench.wiring import FilteredBoard, assert_equals_reference, build_level_table, generate_noise

byte_values = st.integers(0, 255)
arbitrary_frames = st.builds(Frame, byte_values, byte_values, st.binary(max_size=frames.MAX_BODY_BYTES))


def test_hello_encoding_matches_protocol_document():
    assert frames.encode(Frame(Request.HELLO, 1, b"")).hex(" ") == "07 01 01 28 13 c5 2f 00"


@given(st.lists(st.tuples(st.binary(max_size=600), arbitrary_frames)), st.integers(1, 300))
def test_decoder_extracts_frames_from_noise_at_any_chunk_size(parts, size):
    # Remove zeros from the noise: with delimiters it could contain a valid frame.
    stream = b"".join(
        b"\xff" + noise_bytes.replace(b"\0", b"?") + b"\0" + frames.encode(f) for noise_bytes, f in parts
    )
    decoder = Decoder()
    decoded_frames = [
        frame
        for offset in range(0, len(stream), size)
        for frame in decoder.feed(stream[offset : offset + size])
    ]
    assert decoded_frames == [frame for _, frame in parts]


@pytest.mark.parametrize("extra", [0, 1])
def test_host_and_device_accept_max_frame_length_and_drop_longer_frames(extra):
    filtered_board, encoded_frame = (
        FilteredBoard(),
        frames.encode(Frame(99, 7, b"x" * (frames.MAX_BODY_BYTES + extra))),
    )
    filtered_board.write(encoded_frame)
    assert len(Decoder().feed(encoded_frame)) == len(Decoder().feed(filtered_board.read())) == 1 - extra


@pytest.mark.parametrize(
    ("request_", "body", "result"),
    [
        (0, b"", Result.UNSUPPORTED),
        (99, b"", Result.UNSUPPORTED),
        (Request.STOP, b"x", Result.MALFORMED),
        (Request.LOAD, bytes(6), Result.MALFORMED),
        (Request.LOAD, b"\4\0\0\0", Result.OUT_OF_ORDER),
        (
            Request.START,
            frames.pack("start", mode=0, group=1, period_ticks=1, marker_sample=0),
            Result.MALFORMED,
        ),
        (
            Request.START,
            frames.pack("start", mode=1, group=0, period_ticks=0, marker_sample=0),
            Result.MALFORMED,
        ),
        (Request.SAMPLES, bytes(6), Result.NOT_RUNNING),
        (Request.FINISH, b"", Result.NOT_RUNNING),
        (Request.PROBE, b"\1\0", Result.MALFORMED),
        (Request.COMMIT, b"", Result.OK),
    ],
)
def test_invalid_or_repeated_request_is_answered_and_keeps_table_active(request_, body, result):
    bench = FilteredBoard().create_bench(build_level_table(0))
    assert bench.device.link.send_request(request_, body).result == result
    bench.verify_trip_path()


def create_fault_filter(fault, probability, random):
    def inject_fault(content):
        if not content or random.random() > probability:
            return content
        offset = random.integers(len(content))
        return {
            "drop": b"",
            "repeat": content * 2,
            "cut": content[:offset],
            "flip": content[:offset]
            + bytes([content[offset] ^ 1 << random.integers(8)])
            + content[offset + 1 :],
            "noise": content[:offset] + random.bytes(300) + content[offset:],
        }[fault]

    return inject_fault


@pytest.mark.parametrize("fault", ["drop", "repeat", "cut", "flip", "noise"])
@pytest.mark.parametrize("direction", ["to_board", "to_host"])
def test_random_link_faults_do_not_change_results(fault, direction):
    table, codes, filtered_board = load_table("mho"), generate_noise(400, 6), FilteredBoard()
    expected_status = filtered_board.create_bench(table).play_samples(codes, to_end=True)
    assert_equals_reference(expected_status, table, codes)
    setattr(filtered_board, direction, create_fault_filter(fault, 0.15, np.random.default_rng(0)))
    for _ in range(4):
        assert filtered_board.create_bench(table).play_samples(codes, to_end=True) == expected_status
    assert filtered_board.device.link.retry_count > 0 or fault == "repeat"


def test_late_replies_do_not_cause_further_retransmissions():
    table, codes, filtered_board = build_level_table(0, inputs=6), generate_noise(400, 6), FilteredBoard()
    device, backlog, reads = filtered_board.create_bench(table).device, bytearray(), itertools.count()

    def delay_replies(content):
        backlog.extend(content)
        if (read := next(reads)) < 15 or read % 8 or not backlog:
            return b""
        reply = bytes(backlog[: backlog.find(0, 1) + 1])
        del backlog[: len(reply)]
        return reply

    device.start()
    filtered_board.to_host = delay_replies
    device.send_samples(codes)
    assert_equals_reference(device.finish(), table, codes)
    assert device.link.retry_count == 1


def test_reset_during_shot_is_reported_and_recovery_reloads_table():
    filtered_board, codes = FilteredBoard(), generate_noise(2000, 1)
    bench = filtered_board.create_bench(build_level_table(0))

    def reset_after_start(reply):
        filtered_board.board.reset()
        filtered_board.to_host = bytes
        return reply

    filtered_board.to_host = reset_after_start
    with pytest.raises(DeviceFaultError) as error:
        bench.play_samples(codes)
    assert error.value.fault == "reset"
    with pytest.raises(RigError):
        bench.verify_trip_path()
    bench.recover_connection()
    assert_equals_reference(bench.play_samples(codes, to_end=True), bench.table, codes)


def test_closing_bench_during_shot_opens_trip_output():
    filtered_board = FilteredBoard()
    bench = filtered_board.create_bench(build_level_table(-1))
    bench.device.start()
    bench.device.send_samples(np.zeros((5, 1), np.int16))
    bench.close()
    filtered_board.board.wait(0.01)
    assert [edge.level for edge in filtered_board.board.take_edges()] == [True, False]


def create_board_without_tables(attributes):
    """Return a board with a level detector, whose identity has `attributes` and no TABLES capability."""
    filtered_board, decoder = FilteredBoard(), Decoder()
    filtered_board.device.load(build_level_table(1000))

    def rewrite_identity(frame):
        if frame.type != Request.HELLO | REPLY_FLAG:
            return frame
        identity, _ = frames.unpack("identity", frame.body[6:])
        fixed = frames.pack("identity", **identity | {"capabilities": 0})
        return frame._replace(body=frame.body[:6] + fixed + b"name=mine build=7 " + attributes)

    filtered_board.to_host = lambda content: b"".join(
        frames.encode(rewrite_identity(f)) for f in decoder.feed(content)
    )
    filtered_board.device.hello()
    return filtered_board


def test_device_without_tables_uses_its_declared_acquisition_chain():
    filtered_board = create_board_without_tables(b"rate_hz=2000 frequency_hz=50 cutoff_hz=500 va=327670")
    events = next(load_study("line-tap").events("test", 1, 1).batches([0]))
    waveforms = np.full_like(events.waveforms, 9_000)
    waveforms[:, :, round(0.05 * events.rate_hz) :] = 90_000
    (response,) = filtered_board.create_bench(BuiltInRelay()).play(
        replace(events, waveforms=waveforms, noise_rms=0 * events.noise_rms)
    )
    assert response.trip.sample in (100, 101)
    with pytest.raises(InputError, match="takes no table"):
        filtered_board.create_bench(build_level_table(0))
    with pytest.raises(InputError, match="cutoff_hz"):
        create_board_without_tables(b"rate_hz=2000 frequency_hz=50 va=1").create_bench(BuiltInRelay())


@contextlib.contextmanager
def serve_port(serve_peer):
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            with server.accept()[0] as peer, contextlib.suppress(OSError):
                serve_peer(peer)

        thread = threading.Thread(target=serve)
        thread.start()
        yield f"socket://127.0.0.1:{server.getsockname()[1]}"
        thread.join()


def discard_requests(peer):
    while peer.recv(999):
        pass


def send_noise(peer):
    while True:
        peer.sendall(b"\x05nonsense\0" * 100)


def echo_requests(peer):
    while received := peer.recv(999):
        peer.sendall(received)


@pytest.mark.parametrize(
    ("serve_peer", "message"),
    [
        (discard_requests, "no answer"),
        (send_noise, "baud rate"),
        (echo_requests, "baud rate"),
        (id, "link failed"),
    ],
)
def test_silent_noisy_or_closed_port_raises_rig_error_with_its_name(serve_peer, message, monkeypatch):
    monkeypatch.setattr("rig.bench.wire.link.REPLY_TIMEOUT_S", 0.05)
    with (
        serve_port(serve_peer) as url,
        pytest.raises(RigError, match=f"{url}.*{message}"),
        connect(DeviceSection(port=url)),
    ):
        pass
