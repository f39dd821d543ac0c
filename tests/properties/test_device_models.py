"""The models and tools behind the device properties, each against values that follow from its definition."""

import struct
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from unicorn.arm_const import UC_ARM_REG_PC, UC_ARM_REG_R0, UC_ARM_REG_R1, UC_ARM_REG_R5

from rig.bench.connection import DeviceSection
from rig.bench.emulators.coverage import NOT_TAKEN, TAKEN, CoverageMap
from rig.bench.emulators.microcontroller import Microcontroller
from rig.bench.emulators.processor import Processor
from rig.bench.wire.protocol import Request
from rig.properties.connection import FaultyConnection
from rig.properties.programs import ProgramBuilder, build_sign_table
from rig.properties.pruning import Pruner
from rig.properties.session import Session
from rig.properties.shot_clock import Interval, PinEvent, ShotClock
from rig.properties.shot_model import ShotModel
from rig.properties.steps import Step
from rig.properties.tables import build_table
from rig.properties.violations import ViolationError
from rig.relay.layout import Op

CODE_ADDRESS = 0x0800_0200
#: At this rate a tick is a microsecond, so the tolerance is 2 ticks.
TICK_HZ = 1_000_000


def assemble_image(*halfwords):
    vectors = struct.pack("<II", 0x2000_0800, CODE_ADDRESS | 1).ljust(0x200, b"\0")
    return vectors + struct.pack(f"<{len(halfwords)}H", *halfwords)


def create_status(taken, received=0, underruns=0, overruns=0, worst_ticks=0):
    return SimpleNamespace(**locals())


def start_clock(*observations):
    """Return a clock of 1,000 ticks that started at tick 5,000, after (status, time) `observations`."""
    clock = ShotClock(TICK_HZ, 1000, True, True, 0.0, Interval(5000, 5000))
    for status, ticks in observations:
        clock.check_instant_count(status, Interval(ticks, ticks), has_ended=False)
    return clock


def test_coverage_has_each_outcome_of_narrow_and_wide_branches():
    # cbz r0, +2; movs r1, #1; movs r1, #2; cmp r0, #5; beq.w +2; movs r1, #3; bx lr
    image = assemble_image(0xB108, 0x2101, 0x2102, 0x2805, 0xF000, 0x8001, 0x2103, 0x4770)
    processor, coverage = Processor(image), CoverageMap(image)
    coverage.attach_processor(processor)
    processor.call_function(CODE_ADDRESS, 0)
    code_range = CODE_ADDRESS, CODE_ADDRESS + 16
    assert coverage.list_branch_outcomes(*code_range) == {CODE_ADDRESS: TAKEN, CODE_ADDRESS + 8: NOT_TAKEN}
    assert coverage.compute_executed_mask()[0x100:].tolist() == [1, 0, 0, 1, 1, 1, 1, 1]

    previous_count = coverage.reached_count
    processor.call_function(CODE_ADDRESS, 0)
    assert coverage.reached_count == previous_count
    processor.call_function(CODE_ADDRESS, 5)
    assert set(coverage.list_branch_outcomes(*code_range).values()) == {TAKEN | NOT_TAKEN}
    assert coverage.reached_count > previous_count


def test_conditional_instruction_counts_once_its_condition_is_true():
    # cmp r0, #0; ite eq; moveq r1, #1; movne.w r1, #2; bx lr
    image = assemble_image(0x2800, 0xBF0C, 0x2101, 0xF04F, 0x0102, 0x4770)
    processor, coverage = Processor(image), CoverageMap(image)
    for addresses in coverage.list_conditional_instructions(CODE_ADDRESS, CODE_ADDRESS + 12):
        coverage.watch_instruction(addresses)
    coverage.attach_processor(processor)
    processor.call_function(CODE_ADDRESS, 0)
    assert coverage.compute_executed_mask()[0x100:].tolist() == [1, 1, 1, 0, 0, 1]
    processor.call_function(CODE_ADDRESS, 1)
    assert coverage.compute_executed_mask()[0x100:].all()


def test_handler_that_interrupts_an_it_block_runs_unconditionally():
    """A block of code ends with its page, so a run can stop between IT and its instruction."""
    # Handler: movs r4, #7; str r4, [r5]; bx lr. Before the page's end: cmp r0, #1; it eq; moveq r1, #1; wfi
    padding = [0xBF00] * 251
    processor = Processor(assemble_image(0x2407, 0x602C, 0x4770, *padding, 0x2801, 0xBF08, 0x2101, 0xBF30))
    for register, value in ((UC_ARM_REG_R0, 0), (UC_ARM_REG_R1, 0), (UC_ARM_REG_R5, 0x2000_1000)):
        processor.engine.reg_write(register, value)
    processor.enter_handler(CODE_ADDRESS + 0x1FC)
    processor.run_instructions(1)
    assert processor.engine.reg_read(UC_ARM_REG_PC) == CODE_ADDRESS + 0x200
    processor.enter_handler(CODE_ADDRESS)
    processor.run_instructions(100)
    assert processor.engine.mem_read(0x2000_1000, 1) == b"\7"
    assert processor.run_instructions(100)
    assert processor.engine.reg_read(UC_ARM_REG_R1) == 0


@pytest.mark.parametrize(("stack_limit", "has_overflowed"), [(0x2000_0700, False), (0x2000_0704, True)])
def test_stack_pointer_below_the_variables_is_an_overflow(stack_limit, has_overflowed):
    # sub sp, #256; b next; next: add sp, #256; bx lr
    image = assemble_image(0xB0C0, 0xE7FF, 0xB040, 0x4770)
    processor, coverage = Processor(image), CoverageMap(image, stack_limit)
    coverage.attach_processor(processor)
    processor.call_function(CODE_ADDRESS)
    assert coverage.take_stack_overflow() == (CODE_ADDRESS + 4) * has_overflowed


@pytest.mark.parametrize("address", [0, 0x0800_0000, 0x1FFF_FFFC, 0x2001_8000])
def test_write_outside_ram_is_a_fault_at_its_instruction(address):
    # ldr r0, [pc, #4]; str r0, [r0]; wfi; nop; .word address
    board = Microcontroller(assemble_image(0x4801, 0x6000, 0xBF30, 0xBF00, address & 0xFFFF, address >> 16))
    board.wait(1e-3)
    assert board.fault.address == CODE_ADDRESS + 2
    assert "write" in board.fault.cause


@pytest.mark.parametrize(("taken", "is_correct"), [(9, False), (10, True), (11, True), (12, False)])
def test_samples_taken_follow_the_clock(taken, is_correct):
    """At tick 15,500 the instants 0 to 10 have passed, and the last may still be in progress."""
    if is_correct:
        start_clock((create_status(taken), 15_500))
    else:
        with pytest.raises(ViolationError, match=f"is {taken} and should be from 10 to 11"):
            start_clock((create_status(taken), 15_500))


@pytest.mark.parametrize(
    ("pin_ticks", "reported_ticks", "expected_range"),
    [(13_100, 100, None), (13_100, 103, "from 98 to 102"), (13_108, 100, "from 106 to 110")],
)
def test_reported_time_counts_from_the_instant_that_underruns_have_delayed(
    pin_ticks, reported_ticks, expected_range
):
    """Sample 5 follows 3 underruns, so its instant is at 5,000 + 8 periods."""
    clock = start_clock(
        (create_status(5, 5, underruns=2), 11_500), (create_status(6, 6, underruns=3), 13_500)
    )
    events = [PinEvent(5, "the trip", pin_ticks, reported_ticks)]
    if expected_range is None:
        clock.check_timestamps(events, 0)
    else:
        with pytest.raises(ViolationError) as error:
            clock.check_timestamps(events, 0)
        assert error.value.difference[1:] == (str(reported_ticks), expected_range)


def test_marker_on_the_tripping_sample_exposes_a_time_that_is_too_short():
    clock = ShotClock(TICK_HZ, 1000, False, True, 0.0)
    marker = PinEvent(7, "the marker", 400, None)
    clock.check_timestamps([marker, PinEvent(7, "the trip", 700, 300)], 0)
    with pytest.raises(ViolationError, match="is 150 and should be from 296 to 307"):
        clock.check_timestamps([marker, PinEvent(7, "the trip", 700, 150)], 0)


def test_model_replaces_a_pending_switch_and_keeps_an_applied_one():
    """Group 0 trips on a positive input, and group 1 on a negative one."""
    model = ShotModel(Step(action="start"), build_sign_table(1, group_count=2), np.full((4, 1), 9, np.int16))
    model.switch_group(1, 9)
    model.switch_group(1, 0)
    model.codes = np.full((6, 1), 9, np.int16)
    model.switch_group(0, 8)
    model.codes = np.full((12, 1), 9, np.int16)
    assert model.predict_shot(12).changes == [[0, 4, 8]]


def test_pruning_leaves_only_what_the_failure_needs():
    """The session fails at the send that brings a 7 to a timed shot."""
    smallest = []

    def find_failing_prefix(steps):
        is_timed = False
        for count, step in enumerate(steps, 1):
            is_timed = step.timed if step.action == "start" else is_timed
            if is_timed and step.action == "send" and 7 in step.codes:
                smallest[:] = steps[:count]
                return steps[:count]
        return None

    codes = np.arange(-30, 30).reshape(-1, 2)
    start = Step(action="start", timed=True, end_at_trip=True, period_ticks=99, sample=3)
    steps = [
        Step(action="stop"),
        start,
        Step(action="wait", ticks=5),
        Step(action="send", codes=codes, repeat=9),
    ]
    Pruner(steps, find_failing_prefix).prune_session()
    assert list(map(str, smallest)) == ["Start a shot in group 0, timed", "Send 1 sample: [[0, 7]]"]


def test_conversions_lose_no_received_byte():
    """The emulator skips their time at once, during which a real core takes the receive interrupt."""
    with closing(FaultyConnection(DeviceSection(emulator="unicorn"))) as connection:
        builder = ProgramBuilder(6)
        builder.add_output(0, [builder.add_operation(Op.ADD, 0, 0) for _ in range(300)][-1])
        table = build_table(builder.build_program(), build_sign_table(1).groups[:1])
        steps = [Step(action="upload", table=table), Step(action="start", analog=True, period_ticks=14_001)]
        Session(connection).execute_steps([*steps, Step(action="convert", codes=np.zeros((1, 6), int))])
        for index in range(20):
            connection.wait_ticks(29 * index)
            connection.device.link.send_request(Request.STATUS, b"\1" * 240)
        assert connection.device.link.retry_count == 0
