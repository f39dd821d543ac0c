"""Compiled callbacks for unicorn, so that no Python runs for each block of code or byte of the link.

They count instructions and model TIM2, USART2 and the watchdog. All share one `STATE` record.
"""

import ctypes
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba import types
from unicorn import UC_MEM_FETCH, UC_MEM_WRITE, UC_PROT_EXEC, UC_PROT_READ, UC_PROT_WRITE
from unicorn.unicorn_py3.unicorn import uclib

from rig.relay.boards.nucleo import CYCLES_PER_INSTRUCTION, FLASH_START, RAM_START

APB1_START, APB1_BYTES = 0x4000_0000, 0x8000
TIM2_DIER, TIM2_SR, TIM2_CCER, TIM2_CNT, TIM2_CCR1, TIM2_CCR3 = 0x0C, 0x10, 0x20, 0x24, 0x34, 0x3C
IWDG_KR = 0x3000
USART2_SR, USART2_DR, USART2_CR1 = 0x4400, 0x4404, 0x440C
CC1, CC3 = 1 << 1, 1 << 3
RXNE, TC, TXE = 1 << 5, 1 << 6, 1 << 7
UART_BUFFER_BYTES = 1 << 16
#: The flash size of the largest STM32F4 parts.
MAX_FLASH_BYTES = 1 << 21
MAX_RAM_BYTES = 1 << 20
PAGE_BYTES = 1024
NEVER_TICKS = 1 << 62
#: A called function returns to a `wfi` here, in the part's system memory, which ends the run.
RETURN_ADDRESS = 0x1FFF_0000

STATE = np.dtype(
    [
        ("instructions", "i8"),
        # The run stops before the first block that starts at or beyond this many instructions.
        ("limit", "i8"),
        ("stopped", "i8"),
        ("idle_ticks", "i8"),
        ("compare_match_ticks", "i8"),
        ("captured", "i8"),
        ("watchdog_enabled", "i8"),
        ("watchdog_reload_ticks", "i8"),
        ("rx_index", "i8"),
        ("rx_end", "i8"),
        ("tx_end", "i8"),
        # The time of one byte on the line, or 0 for none; and when the last byte written has been sent.
        ("byte_ticks", "i8"),
        ("tx_complete_ticks", "i8"),
        ("registers", "u4", APB1_BYTES // 4),
        ("rx", "u1", UART_BUFFER_BYTES),
        ("tx", "u1", UART_BUFFER_BYTES),
        # Set by a write to a RAM page that holds translated code.
        ("has_stale_code", "i8"),
        # The end of the page below RAM that a write was denied, or 0.
        ("denied_page_end", "i8"),
        ("is_code_page", "u1", MAX_RAM_BYTES // PAGE_BYTES),
        # The flash, then the RAM.
        ("halfwords", "u2", (MAX_FLASH_BYTES + MAX_RAM_BYTES) // 2),
        ("block_instructions", "u2", (MAX_FLASH_BYTES + MAX_RAM_BYTES) // 2),
    ],
    align=True,
)

# Link by symbol name: numba cannot cache a callback that contains an address.
llvmlite.binding.add_symbol("uc_emu_stop", ctypes.cast(uclib.uc_emu_stop, ctypes.c_void_p).value)
_stop_emulation = types.ExternalFunction("uc_emu_stop", types.int32(types.voidptr))
_State = numba.from_dtype(STATE)  # A record is passed by its address.
_Engine, _u32, _u64 = types.voidptr, types.uint32, types.uint64


@numba.cfunc(types.void(_Engine, _u64, _u32, _State), cache=True, error_model="numpy", forceinline=True)
def count_block_instructions(engine: Any, address: int, size: int, state: Any) -> None:
    if address == RETURN_ADDRESS:
        return
    if state.instructions >= state.limit:
        state.stopped = 1
        _stop_emulation(engine)
        return
    if address < RAM_START:
        block_index = (np.int64(address) - FLASH_START) % MAX_FLASH_BYTES // 2
    else:
        block_index = (MAX_FLASH_BYTES + (np.int64(address) - RAM_START) % MAX_RAM_BYTES) // 2
    if state.block_instructions[block_index] == 0:
        halfword_index = block_index
        while halfword_index < block_index + size // 2:
            # A halfword from 0xE800 on is the first of a 32-bit Thumb instruction.
            halfword_index += 2 if state.halfwords[halfword_index] >= 0xE800 else 1
            state.block_instructions[block_index] += 1
    state.instructions += state.block_instructions[block_index]


@numba.cfunc(types.boolean(_Engine, _u64, _u32, types.CPointer(_u64), _State), cache=True)
def map_page(engine: Any, address: int, access: int, entry: Any, state: Any) -> bool:
    """Map the page at `address`. RAM is writable or executable, not both, which makes stores much faster.

    A write to an executable page ends the run, so that the processor can discard its translations.
    """
    entry[0] = address
    is_executable = address < RAM_START
    if is_executable and access == UC_MEM_WRITE:
        state.denied_page_end = address + PAGE_BYTES
    if RAM_START <= address < RAM_START + MAX_RAM_BYTES:
        page_index = (np.int64(address) - RAM_START) // PAGE_BYTES
        if access == UC_MEM_FETCH:
            state.is_code_page[page_index] = 1
        elif access == UC_MEM_WRITE and state.is_code_page[page_index]:
            state.is_code_page[page_index] = state.limit = 0
            state.has_stale_code = 1
        is_executable = state.is_code_page[page_index] != 0
    entry[1] = UC_PROT_READ | (UC_PROT_EXEC if is_executable else UC_PROT_WRITE)
    return True


@numba.cfunc(_u64(_Engine, _u64, _u32, _State), cache=True, error_model="numpy")
def read_register(engine: Any, offset: int, size: int, state: Any) -> int:
    ticks = state.instructions * CYCLES_PER_INSTRUCTION + state.idle_ticks
    if offset == USART2_SR:
        return (
            (TXE if ticks >= state.tx_complete_ticks - state.byte_ticks else 0)
            | (TC if ticks >= state.tx_complete_ticks else 0)
            | (RXNE if state.rx_index < state.rx_end else 0)
        )
    if offset == USART2_DR and state.rx_index < state.rx_end:
        state.rx_index += 1
        return state.rx[state.rx_index - 1]
    if offset == TIM2_CNT:
        return ticks & 0xFFFF_FFFF
    if offset == TIM2_SR:
        return (CC1 if ticks >= state.compare_match_ticks else 0) | (CC3 if state.captured else 0)
    if offset == TIM2_CCR3:
        state.captured = 0
    return state.registers[np.int64(offset) >> 2]


@numba.cfunc(types.void(_Engine, _u64, _u32, _u64, _State), cache=True, error_model="numpy")
def write_register(engine: Any, offset: int, size: int, raw_value: int, state: Any) -> None:
    value = np.int64(raw_value)
    ticks = state.instructions * CYCLES_PER_INSTRUCTION + state.idle_ticks
    state.registers[np.int64(offset) >> 2] = value
    if offset == IWDG_KR and value in (0xAAAA, 0xCCCC):
        state.watchdog_enabled |= value == 0xCCCC
        state.watchdog_reload_ticks = ticks
    elif offset == USART2_DR and state.tx_end < UART_BUFFER_BYTES:
        # Beside the byte on the line the transmitter holds one, and it loses any more.
        if ticks >= state.tx_complete_ticks - state.byte_ticks:
            state.tx_complete_ticks = max(ticks, state.tx_complete_ticks) + state.byte_ticks
            state.tx[state.tx_end] = value
            state.tx_end += 1
    elif offset == TIM2_CCR1:
        state.compare_match_ticks = ticks + (value - ticks & 0xFFFF_FFFF)
    elif offset == TIM2_SR:
        if not value & CC1 and ticks >= state.compare_match_ticks:
            state.compare_match_ticks += 1 << 32
        if not value & CC3:
            state.captured = 0
