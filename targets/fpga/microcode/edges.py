"""The auxiliary outputs and the edge log: the pacer's part, and the EDGES request."""

from rig.bench.wire.protocol import EDGE_TICK_BITS, MAX_REPLY_EDGES, Result, State

from ..sequencer import Flag
from .assembler import Assembler, Operand
from .replies import reject_request
from .state import EDGE_LOG_ADDRESS, EDGE_LOG_RECORDS, OUTPUT_FEATURES_ADDRESS

_TRIP_OUTPUT = 1


def _emit_record_address(code: Assembler, record_index: Operand, variable: str) -> None:
    """Emit code that sets `variable` to the address of a record, modulo the size of the data memory."""
    address = getattr(code.reg, variable)
    code.assign(address, record_index + record_index)
    code.assign(address, address + address | EDGE_LOG_ADDRESS)


def emit_edge_logger(code: Assembler) -> None:
    """Emit the subroutine "log edge", which appends a record of `outputs` and `ticks`."""
    reg = code.reg
    with code.subroutine("log edge"):
        with code.when(reg.logged_edges - reg.released_edges == EDGE_LOG_RECORDS):
            reg.edge_overflow = State.EDGE_OVERFLOW
        with code.when(reg.edge_overflow == 0):
            _emit_record_address(code, reg.logged_edges, "temporary")
            reg.ticks &= (1 << EDGE_TICK_BITS) - 1
            reg.ticks = reg.outputs.rotate_byte() | reg.ticks
            for offset, word in ((0, reg.taken), (2, reg.ticks)):
                reg.POINTER = reg.temporary + offset
                reg.DATA = word
                reg.POINTER = reg.temporary + (offset + 1)
                reg.DATA = word.rotate_byte().rotate_byte()
            reg.logged_edges += 1


def emit_output_update(code: Assembler) -> None:
    """Emit code that logs an edge of the trip pin, then drives the auxiliary pins and logs their edges."""
    reg = code.reg
    code.declare("next_outputs output_index")
    reg.next_outputs = reg.outputs & ~_TRIP_OUTPUT
    with code.when(reg.FLAGS.has_bits(Flag.TRIP)):
        reg.next_outputs |= _TRIP_OUTPUT
    with code.when(reg.next_outputs != reg.outputs):
        reg.outputs = reg.next_outputs
        code.call("log edge")

    with code.when(reg.auxiliary_count != 0):
        reg.next_outputs = 0
        reg.output_index = reg.auxiliary_count
        with code.repeat(until=reg.output_index == 0):
            reg.POINTER = reg.output_index + OUTPUT_FEATURES_ADDRESS
            reg.POINTER = reg.DATA
            # DATA is unsigned: a positive feature is 1 to 0x7FFF.
            with code.when(reg.DATA - 1 < 0x7FFF):
                reg.next_outputs += 1
            reg.next_outputs += reg.next_outputs
            reg.output_index -= 1
        reg.OUTPUTS = reg.next_outputs | _TRIP_OUTPUT
        # The pins change in the cycle in which this instruction reads NOW.
        reg.ticks = reg.NOW - reg.instant
        code.call("update worst ticks")
        reg.next_outputs = reg.outputs & _TRIP_OUTPUT | reg.next_outputs
        with code.when(reg.next_outputs != reg.outputs):
            reg.outputs = reg.next_outputs
            code.call("log edge")


def emit_edges_reply(code: Assembler) -> None:
    reg = code.reg
    reg.count = reg.logged_edges
    reject_request(code, Result.OUT_OF_ORDER, reg.first_word < reg.released_edges)
    reject_request(code, Result.OUT_OF_ORDER, reg.first_word > reg.count)
    reg.released_edges = reg.index = reg.first_word
    code.call("ack")
    code.label("next edge")
    code.goto("end reply", reg.index == reg.count)
    code.goto("end reply", reg.index - reg.first_word == MAX_REPLY_EDGES)
    _emit_record_address(code, reg.index, "source_address")
    reg.source_end = reg.source_address + 4
    code.call("put data")
    reg.index += 1
    code.goto("next edge")
