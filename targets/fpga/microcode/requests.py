"""The link thread: the host timeout, and one handler for each request of docs/protocol.md."""

import struct

from rig.bench.wire import frames, protocol
from rig.bench.wire.protocol import (
    ANALOG_LEAD_SAMPLES,
    BODIES,
    NEVER,
    Capability,
    Mode,
    Request,
    Result,
    State,
)
from rig.relay import layout
from rig.relay.boards.fpga import Fpga

from ..link import WINDOW
from ..sequencer import Flag
from .assembler import SIGN_BIT, Assembler
from .edges import emit_edges_reply
from .replies import reject_request
from .state import FIELDS_INITIALLY_NEVER, IDENTITY_ADDRESS, ArrayAddresses

#: The assumed tolerance of a board's oscillator.
_CLOCK_PPM = 100
#: Instants are compared by the sign of their difference.
_MAX_PERIOD_TICKS = (SIGN_BIT - 1) // (ANALOG_LEAD_SAMPLES + 1)
_SUPPORTED_REQUESTS = tuple(request for request in Request if request <= Request.EDGES)
_ERROR_RESULTS = (
    Result.UNSUPPORTED,
    Result.MALFORMED,
    Result.OUT_OF_ORDER,
    Result.NO_TABLE,
    Result.NOT_RUNNING,
)


def _begin_handler(code: Assembler, request: Request) -> None:
    """Emit the label of `request`, and a check of its body length."""
    code.label(request.name)
    body = frames.LAYOUTS.get(request.name.lower()) if request != Request.STATUS else None
    reject_request(code, Result.MALFORMED, code.reg.length != (body.size if body else 0))


def emit_requests(code: Assembler, board: Fpga, identity_words: int, arrays: ArrayAddresses) -> None:
    reg = code.reg
    # `first_word` is the first word of the request body, and `index` selects the word being read.
    code.declare("length first_word index word counter idle_since")

    code.label("link")
    reg.idle_since = reg.NOW
    has_timed_out = reg.NOW - reg.idle_since >= protocol.HOST_TIMEOUT_S * board.clock_hz
    with code.repeat(until=reg.FLAGS.has_bits(Flag.FRAME_READY)), code.when(has_timed_out):
        code.call("stop")
    reg.POINTER = reg.result = reg.count = 0
    reg.header = reg.FRAME
    reg.POINTER = reg.index = 1
    reg.first_word = reg.FRAME
    reg.length = reg.header & 0xFF
    reg.word = reg.header.extract_field(2, 1)
    for request in _SUPPORTED_REQUESTS:
        code.goto(request.name, reg.word == request)
    for result in (*_ERROR_RESULTS, Result.TOO_LARGE):
        code.label(result.name)
        reg.result = result
        code.goto("reply")

    with code.subroutine("read body word"):
        reg.index += 1
        reg.POINTER = reg.index
        reg.word = reg.FRAME

    with code.subroutine("stop"):
        reg.stop_requested = 1
        code.wait_until(reg.idle != 0)
        reg.OUTPUTS = reg.stop_requested = 0
        reg.state &= ~int(State.RUNNING)

    _begin_handler(code, Request.STOP)
    code.call("stop")
    code.goto("reply")

    _begin_handler(code, Request.KEEP_ALIVE)
    code.goto("reply")

    _emit_hello(code, identity_words)
    _emit_start(code, arrays)
    _emit_samples(code, board)
    _emit_finish_and_status(code, arrays)
    _emit_group(code)
    _emit_probe(code)
    _begin_handler(code, Request.EDGES)
    emit_edges_reply(code)


def encode_identity(board: Fpga, build: str) -> list[int]:
    """Return the identity of `board` with the identifier `build`, as 16-bit words."""
    identity = frames.pack(
        "identity",
        version=protocol.VERSION,
        capabilities=Capability.TABLES | Capability.TIMED | Capability.ANALOG | Capability.EDGES,
        tick_hz=board.clock_hz,
        clock_ppm=_CLOCK_PPM,
        table_bytes=board.table_bytes,
        window=WINDOW,
        queue_samples=board.queue_samples,
    )
    identity += f"name={board.name} build={build} analog_inputs={layout.MAX_INPUTS} adc_bits=16".encode()
    identity += f" outputs={','.join(protocol.TABLE_DEVICE_OUTPUTS)}".encode()
    return [word for (word,) in struct.iter_unpack("<H", identity + b" " * (len(identity) % 2))]


def _emit_hello(code: Assembler, identity_words: int) -> None:
    reg = code.reg
    _begin_handler(code, Request.HELLO)
    reg.state &= ~int(State.FRESH)
    reg.source_address = IDENTITY_ADDRESS
    reg.source_end = IDENTITY_ADDRESS + identity_words
    code.label("reply with data")
    code.call("ack")
    code.call("put data")
    code.goto("end reply")


def _emit_start(code: Assembler, arrays: ArrayAddresses) -> None:
    reg = code.reg
    _begin_handler(code, Request.START)
    reject_request(code, Result.UNSUPPORTED, reg.first_word.has_bits(0xFFFF & ~sum(Mode)))
    reject_request(code, Result.NO_TABLE, ~reg.state.has_bits(State.TABLE))
    reg.counter = reg.first_word.extract_field(2, 2)
    reject_request(code, Result.MALFORMED, reg.counter >= reg.groups)
    code.call("read body word")
    with code.when(reg.first_word.has_bits(Mode.TIMED | Mode.ANALOG)):
        reject_request(code, Result.MALFORMED, reg.word - 1 >= _MAX_PERIOD_TICKS)
    code.call("stop")
    reg.CLEAR = reg.received = reg.finishing = reg.ended = 0
    reg.mode = reg.first_word
    reg.period = reg.word
    code.call("read body word")
    reg.marker_sample = reg.word

    reg.word = reg.table_crc
    reg.source_address = reg.taken.address
    with code.repeat(until=reg.source_address == reg.edge_overflow.address + 1):
        reg.POINTER = reg.source_address
        reg.INDIRECT = 0
        reg.source_address += 1
    reg.table_crc = reg.word
    reg.group = reg.counter
    for name in (*FIELDS_INITIALLY_NEVER, "switch_sample"):
        setattr(reg, name, NEVER)
    code.wait_until(~reg.FLAGS.has_bits(Flag.BUSY))
    reg.state |= State.RUNNING
    reg.idle = 0
    code.goto("reply")


def _emit_samples(code: Assembler, board: Fpga) -> None:
    reg = code.reg
    code.label(Request.SAMPLES.name)
    reject_request(code, Result.NOT_RUNNING, ~reg.state.has_bits(State.RUNNING))
    reject_request(code, Result.UNSUPPORTED, reg.mode.has_bits(Mode.ANALOG))
    reg.word = reg.inputs + reg.inputs
    reg.length -= frames.LAYOUTS["samples"].size
    reg.counter = reg.length
    with code.repeat_while(reg.counter != 0):
        reject_request(code, Result.MALFORMED, reg.counter.has_bits(SIGN_BIT))
        reg.counter -= reg.word
    reg.count = reg.received
    reject_request(code, Result.OUT_OF_ORDER, reg.first_word > reg.received)
    code.goto("reply", reg.first_word < reg.received)

    # `byte_count` is reused to count 16-bit values: each even one starts a new body word.
    reg.byte_count = 0
    with code.repeat_while(reg.length != 0):
        with code.repeat(until=reg.ended != 0):
            code.goto("enqueue sample", reg.received - reg.taken < board.queue_samples)
        code.label("enqueue sample")
        reg.counter = reg.received + reg.received
        for _ in range(layout.MAX_INPUTS.bit_length() - 2):
            reg.counter += reg.counter
        reg.ADDRESS = reg.counter
        reg.counter = reg.inputs
        with code.repeat(until=reg.counter == 0):
            reg.word = reg.word.rotate_byte().rotate_byte()
            with code.when(~reg.byte_count.has_bits(1)):
                code.call("read body word")
            reg.INPUT = reg.word
            reg.byte_count += 1
            reg.length -= 2
            reg.counter -= 1
        reg.received += 1
    reg.count = reg.received
    with code.when(~reg.mode.has_bits(Mode.TIMED)):
        code.call("await samples")
    code.goto("reply")

    with code.subroutine("await samples"):
        with code.repeat(until=reg.ended != 0):
            code.goto("queue empty", reg.taken >= reg.received)
        code.label("queue empty")


def _emit_finish_and_status(code: Assembler, arrays: ArrayAddresses) -> None:
    reg = code.reg
    _begin_handler(code, Request.FINISH)
    reject_request(code, Result.NOT_RUNNING, ~reg.state.has_bits(State.RUNNING))
    reg.finishing = 1
    code.call("await samples")

    _begin_handler(code, Request.STATUS)
    reg.count = reg.received
    code.call("ack")
    reg.source_address = reg.taken.address
    reg.source_end = reg.taken.address + sum(kind == "I" for _, kind in BODIES["status"])
    reg.field_bytes = 4
    code.call("put registers")
    reg.source_end = arrays.class_counts
    with code.when(reg.state.has_bits(State.TABLE)):
        reg.source_end += reg.classes
    reg.field_bytes = 2
    code.call("put registers")
    code.goto("end reply")


def _emit_group(code: Assembler) -> None:
    reg = code.reg
    _begin_handler(code, Request.GROUP)
    reject_request(code, Result.NOT_RUNNING, ~reg.state.has_bits(State.RUNNING))
    code.call("read body word")
    reject_request(code, Result.MALFORMED, reg.word & 0xFFFF >= reg.groups)
    reg.switch_sample = NEVER
    reg.word &= 0xFFFF
    reg.next_group = reg.word
    reg.switch_sample = reg.first_word
    code.goto("reply")


def _emit_probe(code: Assembler) -> None:
    reg = code.reg
    _begin_handler(code, Request.PROBE)
    reg.source_address = reg.first_word & 0xFFFF
    reject_request(code, Result.MALFORMED, reg.source_address.has_bits(~protocol.PROBE_FEATURES))
    reg.source_end = reg.source_address + protocol.PROBE_FEATURES
    code.goto("reply with data")
