"""Records which blocks and branch outcomes of a flash image have run, and traps a stack overflow."""

import ctypes
from collections.abc import Iterator
from typing import Any

import llvmlite.binding
import numba
import numpy as np
import unicorn
from numba import types
from numpy.typing import NDArray
from unicorn.arm_const import UC_ARM_REG_SP
from unicorn.unicorn_py3.unicorn import uclib

from rig.bench.emulators.processor import Processor
from rig.relay.boards.nucleo import FLASH_BYTES, FLASH_START

#: The bits of a conditional branch's outcomes.
NOT_TAKEN, TAKEN = 1, 2
_HALFWORD_COUNT = FLASH_BYTES // 2 + 1

#: Positions are halfword indices into the flash.
_STATE = np.dtype(
    [
        # The number of blocks and branch outcomes that have been reached.
        ("reached_count", "i8"),
        ("previous_block", "i8"),
        # A stack pointer below this address is an overflow; 0 disables the check.
        ("stack_limit", "i8"),
        ("overflow_address", "i8"),
        ("stack_pointer", "u4"),
        ("stack_pointer_address", "u8"),
        ("halfwords", "u2", _HALFWORD_COUNT),
        # By a block's start: its end, and the target of the conditional branch that ends it, or 0.
        ("block_ends", "i4", _HALFWORD_COUNT),
        ("targets", "i4", _HALFWORD_COUNT),
        # By the position after a conditional branch.
        ("outcomes", "u1", _HALFWORD_COUNT),
        # Set for both halfwords of a watched instruction until its condition has been true.
        ("is_pending", "u1", _HALFWORD_COUNT),
    ],
    align=True,
)

llvmlite.binding.add_symbol("uc_reg_read", ctypes.cast(uclib.uc_reg_read, ctypes.c_void_p).value)
_read_register: Any = types.ExternalFunction(
    "uc_reg_read", types.int32(types.voidptr, types.int32, types.uintp)
)


@numba.njit(cache=True)
def _decode_instruction(halfwords: NDArray[np.uint16], index: int) -> tuple[int, int]:
    """Return the position after the instruction at `index`, and its target if it is a conditional branch.

    The encodings are B (T1 and T3), CBZ and CBNZ of the ARMv7-M Architecture Reference Manual.
    """
    first: Any = np.int64(halfwords[index])
    second: Any = np.int64(halfwords[index + 1])
    if first < 0xE800:
        if first >> 12 == 0xD and first >> 9 & 7 != 7:
            return index + 1, index + 2 + (first & 0x7F) - (first & 0x80)
        if first & 0xF500 == 0xB100:
            return index + 1, index + 2 + (first >> 4 & 0x20) + (first >> 3 & 0x1F)
        return index + 1, 0
    if first >> 11 == 0x1E and second & 0xD000 == 0x8000 and first >> 7 & 7 != 7:
        offset = (second >> 11 & 1) << 18 | (second >> 13 & 1) << 17 | (first & 0x3F) << 11 | second & 0x7FF
        return index + 2, index + 2 + offset - ((first >> 10 & 1) << 19)
    return index + 2, 0


@numba.cfunc(types.void(types.voidptr, types.uint64, types.uint32, numba.from_dtype(_STATE)), cache=True)
def _record_block(engine: Any, address: int, size: int, state: Any) -> None:
    block: Any = (np.int64(address) - FLASH_START) // 2
    if state.block_ends[block] == 0:
        end = block
        while end < block + size // 2:
            end, state.targets[block] = _decode_instruction(state.halfwords, end)
        state.block_ends[block] = end
        state.reached_count += 1
    # After an interrupt or a reset, `block` is neither successor.
    target = state.targets[state.previous_block]
    if target:
        end = state.block_ends[state.previous_block]
        outcome = (NOT_TAKEN if block == end else 0) | (TAKEN if block == target else 0)
        if outcome & ~state.outcomes[end]:
            state.outcomes[end] |= outcome
            state.reached_count += 1
    state.previous_block = block
    if state.stack_limit and not state.overflow_address:
        _read_register(engine, UC_ARM_REG_SP, state.stack_pointer_address)
        if state.stack_pointer < state.stack_limit:
            state.overflow_address = address


@numba.cfunc(types.void(types.voidptr, types.uint64, types.uint32, numba.from_dtype(_STATE)), cache=True)
def _record_instruction(engine: Any, address: int, size: int, state: Any) -> None:
    index: Any = (np.int64(address) - FLASH_START) // 2
    state.reached_count += state.is_pending[index]
    state.is_pending[index] = state.is_pending[index + size // 2 - 1] = 0


class CoverageMap:
    """The coverage of `image`, summed over the processors that it is attached to."""

    def __init__(self, image: bytes, stack_limit: int = 0) -> None:
        self._states = np.zeros(1, _STATE)
        self._state: Any = self._states[0]
        self._halfword_count = len(image) // 2
        self._state["halfwords"][: self._halfword_count] = np.frombuffer(image, "<u2", self._halfword_count)
        self._state["stack_limit"] = stack_limit
        self._state["stack_pointer_address"] = self._states["stack_pointer"].ctypes.data
        self._watched_addresses: list[int] = []

    @property
    def reached_count(self) -> int:
        """The number of blocks and branch outcomes so far. An input that raises it has reached new code."""
        return int(self._state["reached_count"])

    def attach_processor(self, processor: Processor) -> None:
        last_address = FLASH_START + 2 * self._halfword_count - 1
        processor.add_hook(unicorn.UC_HOOK_BLOCK, _record_block, self._states, FLASH_START, last_address)
        for address in self._watched_addresses:
            processor.add_hook(unicorn.UC_HOOK_CODE, _record_instruction, self._states, address, address)
        processor.engine.ctl_flush_tb()

    def list_conditional_instructions(self, start_address: int, end_address: int) -> Iterator[range]:
        """Yield the addresses of each instruction that an IT instruction governs in this range of code."""
        remaining_count = 0
        for addresses, _ in self._decode_range(start_address, end_address):
            halfword = int(self._state["halfwords"][(addresses.start - FLASH_START) // 2])
            if remaining_count:
                remaining_count -= 1
                yield addresses
            elif halfword >> 8 == 0xBF and halfword & 0xF:
                remaining_count = 5 - (halfword & -halfword).bit_length()

    def watch_instruction(self, addresses: range) -> None:
        """On processors attached from now on, count this instruction only once its condition is true."""
        self._watched_addresses.append(addresses.start)
        self._state["is_pending"][
            (addresses.start - FLASH_START) // 2 : (addresses.stop - FLASH_START) // 2
        ] = 1

    def take_stack_overflow(self) -> int:
        """Return and clear the address of the first block that began with a stack beyond its limit, or 0."""
        address, self._state["overflow_address"] = int(self._state["overflow_address"]), 0
        return address

    def compute_executed_mask(self) -> NDArray[np.bool_]:
        """Return, for each halfword of the image, whether it was executed."""
        ends = self._state["block_ends"][: self._halfword_count]
        is_in_block: NDArray[np.bool_] = np.maximum.accumulate(ends) > np.arange(len(ends))
        return is_in_block & np.equal(self._state["is_pending"][: len(ends)], 0)

    def list_branch_outcomes(self, start_address: int, end_address: int) -> dict[int, int]:
        """Return the outcome bits of each conditional branch in this range of code, by its address."""
        return {
            addresses.start: int(self._state["outcomes"][(addresses.stop - FLASH_START) // 2])
            for addresses, is_branch in self._decode_range(start_address, end_address)
            if is_branch
        }

    def _decode_range(self, start_address: int, end_address: int) -> Iterator[tuple[range, bool]]:
        """Yield the addresses of each instruction, and whether it is a conditional branch."""
        index, halfwords = (start_address - FLASH_START) // 2, self._state["halfwords"]
        while index < (end_address - FLASH_START) // 2:
            end, target = _decode_instruction(halfwords, index)
            yield range(FLASH_START + 2 * index, FLASH_START + 2 * end), bool(target)
            index = end
