"""A Cortex-M4 in unicorn that counts its instructions exactly."""

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np
import unicorn
from numpy.typing import NDArray
from unicorn import arm_const
from unicorn.unicorn_py3.unicorn import uclib

from rig.bench.emulators import hooks
from rig.errors import RigError
from rig.relay.boards.nucleo import FLASH_BYTES, FLASH_START, RAM_BYTES, RAM_START

_WFI = b"\x30\xbf"
_IT_STATE_BITS = 0x0600_FC00
_TRANSLATION_BUFFER_BYTES = 32 << 20


class ProcessorFault(NamedTuple):
    cause: str
    #: The address of the instruction.
    address: int


class Processor:
    """A core with flash, RAM and the peripherals of `hooks`. `state` is the record shared with the hooks."""

    def __init__(self, image: bytes, ram_bytes: int = RAM_BYTES) -> None:
        self._states = np.zeros(1, hooks.STATE)
        self.state: Any = self._states[0]
        self._ram_bytes = ram_bytes
        padded_image = image.ljust(FLASH_BYTES * math.ceil(len(image) / FLASH_BYTES), b"\xff")
        self.state["halfwords"][: len(padded_image) // 2] = np.frombuffer(padded_image, "<u2")
        self.vectors: list[int] = np.frombuffer(padded_image, "<u4", 128).tolist()

        # UC_MODE_MCLASS would override the model with a Cortex-M33, which is also slower to emulate.
        engine: Any = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        self.engine = engine
        engine.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M4)
        engine.ctl_set_tcg_buffer_size(_TRANSLATION_BUFFER_BYTES)
        engine.ctl_set_tlb_mode(unicorn.UC_TLB_VIRTUAL)
        engine.ctl_exits_enabled(True)
        for start, content in (
            (FLASH_START, padded_image),
            (hooks.RETURN_ADDRESS, _WFI.ljust(hooks.PAGE_BYTES, b"\0")),
        ):
            engine.mem_map(start, len(content), unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
            engine.mem_write(start, content)
        ram = self.state["halfwords"][hooks.MAX_FLASH_BYTES // 2 :][: ram_bytes // 2]
        engine.mem_map_ptr(RAM_START, ram.nbytes, unicorn.UC_PROT_ALL, ram.ctypes.data)

        # A memory hook of any type whose range includes RAM sends every store through unicorn's slow path.
        for first, last in ((0, RAM_START - 1), (RAM_START + ram_bytes, 0xFFFF_FFFF)):
            engine.hook_add(unicorn.UC_HOOK_MEM_INVALID, self._record_invalid_access, None, first, last)
        self._invalid_access = ""
        # unicorn calls a single block hook directly from the translated code, and several through a list.
        self.add_hook(unicorn.UC_HOOK_BLOCK, hooks.count_block_instructions, self._states, 1, 0)
        self.add_hook(unicorn.UC_HOOK_TLB_FILL, hooks.map_page, self._states, 1, 0)
        handle, state = engine._uch, self._states.ctypes.data
        read, write = hooks.read_register.address, hooks.write_register.address
        _check_unicorn_status(
            uclib.uc_mmio_map(handle, hooks.APB1_START, hooks.APB1_BYTES, read, state, write, state)
        )
        self._reset_context = engine.context_save()
        self._interrupted_context: Any = None
        self.reset()

    @property
    def instruction_count(self) -> int:
        return int(self.state["instructions"])

    @property
    def is_in_handler(self) -> bool:
        return self._interrupted_context is not None

    @property
    def are_interrupts_masked(self) -> bool:
        return bool(self.engine.reg_read(arm_const.UC_ARM_REG_PRIMASK))

    def add_hook(
        self, hook_type: int, callback: Any, states: NDArray[np.void], first_address: int, last_address: int
    ) -> None:
        """Add the compiled `callback`, with the record in `states` as its last argument."""
        # unicorn's own method would wrap the callback in Python.
        hook_handle, state = ctypes.byref(ctypes.c_size_t()), states.ctypes.data
        _check_unicorn_status(
            uclib.uc_hook_add(
                self.engine._uch, hook_handle, hook_type, callback.address, state, first_address, last_address
            )
        )

    def describe_fault(self, error: unicorn.UcError) -> ProcessorFault:
        """Return the fault that made `run_instructions` raise `error`."""
        cause, self._invalid_access = self._invalid_access, ""
        if self.state["denied_page_end"]:
            page_start = self.state["denied_page_end"] - hooks.PAGE_BYTES
            cause = f"a write outside RAM, to the {hooks.PAGE_BYTES:,} bytes from {page_start:#010x}"
        self.state["denied_page_end"] = 0
        return ProcessorFault(cause or str(error), self.engine.reg_read(arm_const.UC_ARM_REG_PC))

    def _record_invalid_access(self, engine: unicorn.Uc, access: int, address: int, *_: object) -> bool:
        is_write = access in (unicorn.UC_MEM_WRITE_UNMAPPED, unicorn.UC_MEM_WRITE_PROT)
        self._invalid_access = f"a {'write to' if is_write else 'read of'} {address:#010x}, outside RAM"
        return False

    def reset(self) -> None:
        self.engine.context_restore(self._reset_context)
        self.engine.reg_write(arm_const.UC_ARM_REG_SP, self.vectors[0])
        self._pc, self._interrupted_context = self.vectors[1], None

    def enter_handler(self, handler: int) -> None:
        """Save the context and jump to the address `handler`. Handlers do not nest."""
        self._interrupted_context = self.engine.context_save(), self._pc
        stack_pointer = self.engine.reg_read(arm_const.UC_ARM_REG_SP)
        self.engine.reg_write(arm_const.UC_ARM_REG_SP, stack_pointer - 32 & ~7)
        self.engine.reg_write(arm_const.UC_ARM_REG_LR, hooks.RETURN_ADDRESS | 1)
        # An IT block that a page boundary divides can be interrupted, and must not govern the handler.
        status = self.engine.reg_read(arm_const.UC_ARM_REG_CPSR)
        self.engine.reg_write(arm_const.UC_ARM_REG_CPSR, status & ~_IT_STATE_BITS)
        self._pc = handler

    def run_instructions(self, max_instructions: int) -> bool:
        """Run about `max_instructions`, or until a handler returns. Return whether the core went to sleep.

        Raise unicorn.UcError on a processor fault.
        """
        if self.state["has_stale_code"]:
            self._discard_translations()
        self.state["limit"] = self.instruction_count + max_instructions
        self.state["stopped"] = 0
        self.engine.emu_start(self._pc | 1, 0)
        self._pc = self.engine.reg_read(arm_const.UC_ARM_REG_PC)
        if self._pc == hooks.RETURN_ADDRESS + len(_WFI) and self._interrupted_context:
            (context, self._pc), self._interrupted_context = self._interrupted_context, None
            self.engine.context_restore(context)
            return False
        return not self.state["stopped"]

    def _discard_translations(self) -> None:
        self.engine.ctl_remove_cache(RAM_START, RAM_START + self._ram_bytes)
        # That call fetches from the first page, which holds the stack and would then count as code.
        self.engine.ctl(unicorn.UC_CTL_TLB_FLUSH, unicorn.UC_CTL_IO_WRITE)
        self.state["has_stale_code"] = self.state["is_code_page"] = 0
        self.state["block_instructions"][hooks.MAX_FLASH_BYTES // 2 :] = 0

    def write_ram(self, content: bytes) -> None:
        self.engine.mem_write(RAM_START, content)
        self._discard_translations()

    def call_function(self, function: int, argument: int = 0) -> int:
        """Call the C function at the address `function` with `argument`, and return its result."""
        self.engine.reg_write(arm_const.UC_ARM_REG_R0, argument)
        self.engine.reg_write(arm_const.UC_ARM_REG_LR, hooks.RETURN_ADDRESS | 1)
        self._pc = function
        self.run_instructions(hooks.NEVER_TICKS)
        return int(self.engine.reg_read(arm_const.UC_ARM_REG_R0))


def _check_unicorn_status(status: int) -> None:
    if status != unicorn.UC_ERR_OK:
        raise RigError(f"unicorn {unicorn.__version__} refused a callback: {unicorn.UcError(status)}.")
