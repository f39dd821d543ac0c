"""The emulated core, on a few instructions whose encodings come from ARM's architecture manuals."""

import struct

import pytest
import unicorn

from rig.bench.emulators.processor import Processor
from rig.relay.boards.nucleo import FLASH_START, RAM_START

ENTRY_ADDRESS = FLASH_START + 0x200
BX_LR = 0x4770


def create_processor(*halfwords):
    vectors = struct.pack("<2I", RAM_START + 0x400, ENTRY_ADDRESS | 1).ljust(0x200, b"\0")
    return Processor(vectors + struct.pack(f"<{len(halfwords)}H", *halfwords))


def test_instructions_of_both_lengths_are_counted_once_each():
    # loop: subs r0, #1; add.w r1, r1, #1; bne loop; bx lr
    processor = create_processor(0x3801, 0xF101, 0x0101, 0xD1FB, BX_LR)
    assert processor.call_function(ENTRY_ADDRESS, 10) == 0
    assert processor.instruction_count == 3 * 10 + 1


def test_an_instruction_that_only_armv8_m_has_is_a_fault():
    # lda r0, [r0]
    processor = create_processor(0xE8D0, 0x0FAF, BX_LR)
    with pytest.raises(unicorn.UcError, match="Invalid instruction"):
        processor.call_function(ENTRY_ADDRESS, RAM_START)
