"""Reply transmission: field serialisation, CRC and COBS encoding."""

from rig.bench.wire.protocol import PROBE_FEATURES, REPLY_FLAG, Result, State

from ..link import CRC_POLYNOMIAL
from ..sequencer import Flag
from .assembler import ALL_ONES, Assembler, Condition

#: Type, sequence number, ack, features and CRC. That is below 254, so every COBS block ends at a zero.
_MAX_REPLY_BYTES = 2 + 6 + 2 * PROBE_FEATURES + 4


def reject_request(code: Assembler, result: Result, when: Condition) -> None:
    """Emit a jump that replies with `result` if the condition `when` is true."""
    code.goto(result.name, when)


def emit_replies(code: Assembler) -> None:
    """Emit the reply routines. A reply calls "ack", then any "put" routines, and jumps to "end reply"."""
    reg = code.reg
    block_buffer = code.allocate_array([0] * _MAX_REPLY_BYTES)
    code.declare(
        "header result count value byte_count source_address field_bytes source_end crc byte block_pointer"
    )
    code.declare("block_end", block_buffer)
    code.declare("state", State.FRESH)

    with code.subroutine("update crc"):
        for _ in range(8):
            reg.crc = reg.crc.shift_right(CRC_POLYNOMIAL)

    with code.subroutine("send delimiter"):
        code.wait_until(~reg.FLAGS.has_bits(Flag.SENDING))
        reg.SEND = 0

    with code.subroutine("send block"):
        reg.byte = reg.block_end - (block_buffer - 1)
        reg.block_pointer = block_buffer
        with code.repeat(until=reg.block_pointer > reg.block_end):
            code.wait_until(~reg.FLAGS.has_bits(Flag.SENDING))
            reg.SEND = reg.byte
            reg.POINTER = reg.block_pointer
            reg.byte = reg.INDIRECT
            reg.block_pointer += 1
        reg.block_end = block_buffer

    # Append the low `byte_count` bytes of `value`.
    with code.subroutine("put"), code.repeat(until=reg.byte_count == 0):
        reg.byte = reg.value & 0xFF
        reg.crc ^= reg.byte
        code.call("update crc")
        reg.POINTER = reg.block_end
        reg.INDIRECT = reg.byte
        reg.block_end += 1
        with code.when(reg.byte == 0):
            reg.block_end -= 1
            code.call("send block")
        reg.value = reg.value.rotate_byte()
        reg.byte_count -= 1

    with code.subroutine("put word"):
        reg.byte_count = 4
        code.call("put")

    # Append the low `field_bytes` bytes of each register from `source_address` up to `source_end`.
    with code.subroutine("put registers"), code.repeat_while(reg.source_address != reg.source_end):
        reg.POINTER = reg.source_address
        reg.value = reg.INDIRECT
        reg.byte_count = reg.field_bytes
        code.call("put")
        reg.source_address += 1

    # Append the words of the data memory from `source_address` up to `source_end`.
    with code.subroutine("put data"), code.repeat(until=reg.source_address == reg.source_end):
        reg.POINTER = reg.source_address
        reg.value = reg.DATA
        reg.byte_count = 2
        code.call("put")
        reg.source_address += 1

    with code.subroutine("ack"):
        # The leading delimiter separates the reply from any noise before it.
        code.call("send delimiter")
        reg.crc = ALL_ONES
        reg.value = reg.header.extract_field(2, 2) | REPLY_FLAG
        reg.byte_count = 2
        code.call("put")
        reg.value = reg.FLAGS & Flag.TRIP | reg.state | reg.edge_overflow
        reg.value = reg.value.rotate_byte().rotate_byte().rotate_byte() | reg.result
        reg.byte_count = 2
        code.call("put")
        reg.value = reg.count
        code.call("put word")

    code.label("reply")
    code.call("ack")
    code.label("end reply")
    reg.value = reg.crc ^ ALL_ONES
    code.call("put word")
    code.call("send block")
    code.call("send delimiter")
    reg.RELEASE_FRAME = 0
    code.goto("link")
