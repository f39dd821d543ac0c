"""Links that drop or translate bytes, add debug text or disappear: survived or named as rig errors."""

import contextlib
import socket
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import serial
import serial.rfc2217

from rig.bench.connection import DeviceSection
from rig.bench.emulators.microcontroller import Microcontroller
from rig.bench.interface import DeviceFaultError
from rig.bench.streamed import StreamedBench
from rig.bench.toolchain.images import find_shipped_image
from rig.bench.wire import frames
from rig.bench.wire.frames import Frame
from rig.bench.wire.link_check import verify_link
from rig.errors import RigError
from tests.bench.wiring import FilteredBoard, assert_equals_reference, build_level_table, generate_noise


def create_port_bench(filtered_board):
    """Return a bench that treats `cable` as a serial port."""
    bench = StreamedBench("test", DeviceSection(port="COM5", emulated=True), filtered_board.device)
    bench.load(build_level_table(0))
    return bench


def test_link_test_sends_and_receives_every_byte_value_and_moves_no_pin():
    filtered_board, sent, received = FilteredBoard(), bytearray(), bytearray()
    filtered_board.to_board = lambda content: sent.extend(content) or content
    filtered_board.to_host = lambda content: received.extend(content) or content
    verify_link(filtered_board.device.link)
    assert set(sent) == set(received) == set(range(256))
    assert filtered_board.board.take_edges() == []


@pytest.mark.parametrize("direction", ["to_board", "to_host"])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"\xff", b"", "byte 0xFF"),
        (b"\xff", b"\xff\xff", "byte 0xFF"),
        (b"\x11", b"", "byte 0x11"),
        (b"\r", b"\n", "byte 0x0D"),
        (b"\n", b"\r\n", "byte 0x0A"),
        (b"\x7f", b"\x08", "byte 0x7F"),
    ],
)
def test_dropped_or_translated_byte_value_is_named(direction, old, new, message):
    filtered_board = FilteredBoard()
    setattr(filtered_board, direction, lambda content: content.replace(old, new))
    with pytest.raises(RigError, match=f"link test failed.*{message}") as error:
        create_port_bench(filtered_board)
    assert not isinstance(error.value, DeviceFaultError)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda content: content.replace(b"\r\n", b"\n"), "short frames pass"),
        (lambda content: content[:128], "short frames pass"),
        (lambda content: bytes(value & 0x7F for value in content), "all 256 byte values"),
    ],
)
def test_link_that_translates_sequences_truncates_or_strips_bit_7_is_named(corrupt, message):
    filtered_board = FilteredBoard()
    filtered_board.to_board = corrupt
    with pytest.raises(RigError, match=message):
        create_port_bench(filtered_board)


def test_link_that_stalls_on_xoff_is_named():
    filtered_board = FilteredBoard()

    def stall_on_xoff(content):
        if b"\x13" in content:
            filtered_board.to_host = lambda _: b""
        return content

    filtered_board.to_board = stall_on_xoff
    with pytest.raises(RigError, match="XOFF or with a loose cable"):
        create_port_bench(filtered_board)


def test_link_that_loses_only_one_shots_data_fails_recovery():
    filtered_board = FilteredBoard()
    filtered_board.to_board = lambda content: content.replace(b"ATZ!", b"")
    bench = create_port_bench(filtered_board)
    with pytest.raises(DeviceFaultError):
        bench.play_samples(np.frombuffer(b"ATZ!" * 50, "<i2").reshape(-1, 1))
    for _ in range(2):
        with pytest.raises(RigError, match="lost even while the relay is stopped"):
            bench.recover_connection()


def test_link_test_passes_despite_random_frame_loss():
    filtered_board, random = FilteredBoard(), np.random.default_rng(0)
    filtered_board.to_host = lambda content: b"" if random.random() < 0.1 else content
    assert create_port_bench(filtered_board).play_samples(np.ones((5, 1), np.int16)).trip_sample == 0


@pytest.mark.parametrize("text", [b"x", b"boot ok\r\n", b"long line " * 100])
@pytest.mark.parametrize("body_length", [0, frames.MAX_BODY_BYTES])
def test_debug_text_before_a_frame_without_leading_delimiter_is_skipped(text, body_length):
    frame, decoder = Frame(0x85, 9, b"\x01" * body_length), frames.Decoder()
    stream = text + frames.encode(frame)
    assert decoder.feed(stream[:-1]) + decoder.feed(stream[-1:]) == [frame]


@contextlib.contextmanager
def serve_board(board, scheme="socket", rejected_connections=()):
    """Yield the loopback URL of `board`. Connections with an index in `rejected_connections` are closed."""

    def serve_connection(connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        telnet = scheme == "rfc2217" and serial.rfc2217.PortManager(
            serial.serial_for_url("loop://"), SimpleNamespace(write=connection.sendall)
        )
        while request := connection.recv(4096):
            board.write(b"".join(telnet.filter(request)) if telnet else request)
            reply = b"".join(iter(board.read, b""))
            connection.sendall(b"".join(telnet.escape(reply)) if telnet else reply)

    def serve():
        connection_index = 0
        while not is_finished.is_set():
            with contextlib.suppress(OSError), server.accept()[0] as connection:
                connection_index += 1
                if connection_index - 1 not in rejected_connections:
                    serve_connection(connection)

    is_finished = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(0.05)
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield f"{scheme}://127.0.0.1:{server.getsockname()[1]}"
        finally:
            is_finished.set()
            thread.join()


@pytest.mark.parametrize(("scheme", "rejected_connections"), [("socket", (1, 2)), ("rfc2217", ())])
def test_recovery_reconnects_to_a_port_that_returns(scheme, rejected_connections):
    board, table, codes = (
        Microcontroller(find_shipped_image("nucleo").read_bytes()),
        build_level_table(0),
        generate_noise(50, 1),
    )
    with (
        serve_board(board, scheme, rejected_connections) as url,
        contextlib.closing(StreamedBench("test", DeviceSection(port=url, emulated=True))) as bench,
    ):
        bench.load(table)
        bench.recover_connection()
        assert_equals_reference(bench.play_samples(codes, to_end=True), table, codes)


def test_recovery_ends_at_the_reconnect_timeout(monkeypatch):
    monkeypatch.setattr("rig.bench.streamed.RECONNECT_TIMEOUT_S", 0.1)
    with (
        serve_board(
            Microcontroller(find_shipped_image("nucleo").read_bytes()), "socket", range(1, 99)
        ) as url,
        contextlib.closing(StreamedBench("test", DeviceSection(port=url, emulated=True))) as bench,
        pytest.raises(RigError, match=r"tried for 0\.1 s"),
    ):
        bench.recover_connection()
