"""The thread that runs a shot: it sets each sample's instant, and updates the vote counts and the status."""

from rig.bench.wire.protocol import ANALOG_LEAD_SAMPLES, NEVER, Mode
from rig.relay.boards.fpga import LEAD_CYCLES, Fpga
from rig.relay.layout import MAX_GROUPS

from ..sequencer import COMMAND, INSTRUCTION_CYCLES, Flag
from .assembler import SIGN_BIT, Assembler, Register
from .edges import emit_edge_logger, emit_output_update
from .state import DIRECTORY_ROW_SIZE, ArrayAddresses

_CLOCKED_MODES = Mode.TIMED | Mode.ANALOG
#: From an edge on the sync pin until its age begins to count.
_SYNC_CYCLES = 2
#: From reading an operand for DELAY until the pins show the instant, if the delay is 0.
_TRIGGER_CYCLES = 6


def _get_command_mask(field: str) -> int:
    return 1 << COMMAND[field].offset


def emit_pacer(code: Assembler, board: Fpga, arrays: ArrayAddresses) -> None:
    reg = code.reg
    code.declare("instant delay_ticks ticks vote_count no_vote_count confirm release")
    code.declare("loaded_group group_byte command temporary is_late")
    # The command bits that persist between samples.
    code.declare("persistent_bits")

    code.label("idle")
    reg.idle = 1
    with code.repeat(until=reg.idle == 0):
        reg.IDLE_CYCLES = NEVER
    reg.vote_count = reg.no_vote_count = reg.persistent_bits = 0
    reg.loaded_group = NEVER
    _emit_clock_start(code, board)

    code.label("wait for sample")
    reg.IDLE_CYCLES = NEVER
    code.label("next sample")
    code.goto("idle", reg.stop_requested != 0)
    code.goto("wait for sample", reg.ended != 0)
    _emit_sample_wait(code)
    _emit_group_switch(code, board, arrays)
    _emit_command(code, board)
    _emit_trigger(code)
    _emit_status_update(code, arrays)
    reg.instant += reg.period
    code.goto("next sample")

    emit_edge_logger(code)
    with code.subroutine("update worst ticks"):
        with code.when(reg.ticks > reg.worst_ticks):
            reg.worst_ticks = reg.ticks
        with code.when(reg.ticks > reg.period):
            reg.is_late = 1


def _emit_saturating_increment(code: Assembler, counter: Register) -> None:
    with code.when(counter != 0xFFFF):
        code.assign(counter, counter + 1)


def _emit_clock_start(code: Assembler, board: Fpga) -> None:
    reg = code.reg
    with code.when(reg.mode.has_bits(Mode.ANALOG)):
        with code.repeat(until=reg.temporary != 0):
            reg.IDLE_CYCLES = NEVER
            code.goto("idle", reg.stop_requested != 0)
            reg.temporary = reg.SYNC_AGE
            reg.instant = reg.NOW - reg.temporary
        reg.instant -= INSTRUCTION_CYCLES + _SYNC_CYCLES
        reg.sync_sample = 0
        reg.persistent_bits = _get_command_mask("convert")
        reg.temporary = ANALOG_LEAD_SAMPLES
        with code.repeat(until=reg.temporary == 0):
            reg.instant += reg.period
            reg.temporary -= 1
        code.goto("next sample")
    code.goto("next sample", ~reg.mode.has_bits(Mode.TIMED))
    with code.repeat(until=reg.finishing != 0):
        reg.IDLE_CYCLES = NEVER
        code.goto("idle", reg.stop_requested != 0)
        code.goto("start clock", reg.received == board.queue_samples)
    code.label("start clock")
    reg.instant = reg.NOW + LEAD_CYCLES
    code.goto("next sample")


def _emit_sample_wait(code: Assembler) -> None:
    reg = code.reg
    with code.when(reg.mode.has_bits(_CLOCKED_MODES)):
        reg.temporary = reg.NOW + LEAD_CYCLES
        reg.temporary = reg.instant - reg.temporary
        with code.when(~reg.temporary.has_bits(SIGN_BIT)):
            reg.IDLE_CYCLES = reg.temporary
            code.goto("next sample")
    with code.when(reg.taken == reg.received, ~reg.mode.has_bits(Mode.ANALOG)):
        code.goto("wait for sample", ~reg.mode.has_bits(Mode.TIMED))
        code.goto("wait for sample", reg.finishing != 0)
        code.label("underrun")
        _emit_saturating_increment(code, reg.underruns)
        reg.instant += reg.period
        code.goto("next sample")


def _emit_group_switch(code: Assembler, board: Fpga, arrays: ArrayAddresses) -> None:
    reg = code.reg
    # The link thread sets `switch_sample` to NEVER two instructions before it changes `next_group`.
    with code.when(reg.taken >= reg.switch_sample):
        reg.group = reg.next_group
    with code.when(reg.group != reg.loaded_group):
        reg.loaded_group = reg.group
        for row, name in enumerate(("TRIP_MASK", "confirm", "release")):
            reg.POINTER = reg.group + (arrays.trip_logic + row * MAX_GROUPS)
            setattr(reg, name, reg.INDIRECT)
        # The group is the command's second byte.
        reg.group_byte = reg.group.rotate_byte().rotate_byte().rotate_byte()
        reg.temporary = reg.group + arrays.directories
        with code.repeat(until=reg.temporary >= arrays.directories + board.lanes * DIRECTORY_ROW_SIZE):
            reg.POINTER = reg.temporary
            reg.TOP = reg.INDIRECT
            reg.POINTER = reg.temporary + 1
            reg.BOTTOM = reg.INDIRECT
            reg.temporary += DIRECTORY_ROW_SIZE


def _emit_command(code: Assembler, board: Fpga) -> None:
    """Emit code that precomputes the trip output for both outcomes of the next sample's vote."""
    reg = code.reg
    with code.when(reg.taken == reg.settle):
        reg.persistent_bits |= _get_command_mask("classify")
    reg.command = reg.taken & board.queue_samples - 1 | reg.group_byte | reg.persistent_bits
    with code.when(reg.taken == reg.marker_sample):
        reg.command |= _get_command_mask("marker")
    with code.when(
        reg.vote_count >= reg.confirm, reg.persistent_bits.has_bits(_get_command_mask("classify"))
    ):
        reg.command |= _get_command_mask("trip_if_vote")
    with code.when(reg.FLAGS.has_bits(Flag.TRIP)):
        reg.command |= _get_command_mask("trip_if_vote")
        with code.when(reg.no_vote_count < reg.release):
            reg.command |= _get_command_mask("trip_if_no_vote")
    reg.COMMAND = reg.command


def _emit_trigger(code: Assembler) -> None:
    """Emit code that starts the sample at its instant. Constant instruction timing makes it exact."""
    reg = code.reg
    reg.delay_ticks = reg.temporary = 0
    with code.when(reg.mode.has_bits(_CLOCKED_MODES)):
        reg.temporary = reg.NOW + (3 * INSTRUCTION_CYCLES + _TRIGGER_CYCLES)
        reg.temporary = reg.instant - reg.temporary
        with code.when(reg.temporary.has_bits(SIGN_BIT)):
            reg.delay_ticks = 2 * INSTRUCTION_CYCLES - reg.temporary
            reg.temporary = 0
    reg.DELAY = reg.temporary
    with code.when(~reg.mode.has_bits(_CLOCKED_MODES)):
        reg.instant = reg.NOW + (_TRIGGER_CYCLES - 2 * INSTRUCTION_CYCLES)
    code.wait_until(~reg.FLAGS.has_bits(Flag.BUSY))
    code.goto("underrun", reg.FLAGS.has_bits(Flag.ADC_FAILED))


def _emit_status_update(code: Assembler, arrays: ArrayAddresses) -> None:
    reg = code.reg
    reg.ticks = reg.ELAPSED + reg.delay_ticks
    reg.is_late = 0
    code.call("update worst ticks")
    with code.when(reg.FLAGS.has_bits(Flag.TRIP), reg.trip_sample == NEVER):
        reg.trip_ticks = reg.ticks
        reg.trip_sample = reg.taken
    with code.when(reg.trip_sample != NEVER, ~reg.FLAGS.has_bits(Flag.TRIP), reg.release_sample == NEVER):
        reg.release_sample = reg.taken
    reg.last_class = reg.CLASS
    reg.digest = reg.DIGEST
    with code.when(reg.persistent_bits.has_bits(_get_command_mask("classify"))):
        emit_output_update(code)
        reg.POINTER = reg.CLASS + arrays.class_counts
        _emit_saturating_increment(code, reg.INDIRECT)
        reg.vote_count += 1
        reg.no_vote_count += 1
        reg.POINTER = reg.no_vote_count.address
        with code.when(~reg.FLAGS.has_bits(Flag.VOTED)):
            reg.POINTER = reg.vote_count.address
        reg.INDIRECT = 0
    with code.when(reg.is_late != 0):
        _emit_saturating_increment(code, reg.overruns)
    reg.taken += 1
    with code.when(reg.trip_sample != NEVER):
        reg.ended = reg.mode & Mode.END_AT_TRIP
