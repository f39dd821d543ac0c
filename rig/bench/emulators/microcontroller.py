"""The emulated Nucleo: a flash image in unicorn, its UART, and the pins that a bench connects to.

Emulated time advances only while the host waits. docs/firmware.md lists what is modelled.
"""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import unicorn
from numpy.typing import NDArray

from rig.bench.connection import DeviceSection
from rig.bench.emulators import hooks
from rig.bench.emulators.processor import Processor, ProcessorFault
from rig.bench.emulators.virtual_port import Edge
from rig.bench.firmware import read_image
from rig.bench.toolchain.images import find_shipped_image
from rig.bench.wire.link import READ_TIMEOUT_S
from rig.bench.wire.protocol import TABLE_DEVICE_OUTPUTS, UART_BITS_PER_BYTE
from rig.relay.boards.nucleo import (
    CONVERSION_TICKS,
    CYCLES_PER_INSTRUCTION,
    INTERRUPT_TICKS,
    RAM_BYTES,
    TICK_HZ,
)

#: The (start, size) of the rarely accessed register regions, which are modelled in Python.
_MMIO_REGIONS = ((0x4001_0000, 0x2_0000), (0xE000_0000, 0x1_0000))
_RCC_CR, _RCC_CFGR, _RCC_CSR = 0x4002_3800, 0x4002_3808, 0x4002_3874
_GPIOA, _GPIOC = 0x4002_0000, 0x4002_0800
#: Register offsets within a GPIO port.
_MODER, _ODR, _BSRR = 0x00, 0x14, 0x18
_ADC1_SR, _ADC1_CR2, _ADC1_SQR3, _ADC1_DR = 0x4001_2000, 0x4001_2008, 0x4001_2034, 0x4001_204C
_NVIC_ISER, _SCB_AIRCR = 0xE000_E100, 0xE000_ED0C
_HSION, _HSEON, _PLLON, _IWDGRSTF = 1 << 0, 1 << 16, 1 << 24, 1 << 29
_ADON, _EOC, _ALIGN_LEFT, _SWSTART = 1 << 0, 1 << 1, 1 << 11, 1 << 30
_CC3E, _SYSTEM_RESET = 1 << 8, 0x05FA_0004
_HARD_FAULT, _FIRST_IRQ, _TIM2_IRQ, _USART2_IRQ = 3, 16, 28, 38

#: For each GPIO port, the number of each output pin.
_PINS = {
    _GPIOA: {"trip": 5, "marker": 6},
    _GPIOC: {name: pin for pin, name in enumerate(TABLE_DEVICE_OUTPUTS[1:], 4)},
}
#: The ADC channel of each of the pins A0 to A5.
_ADC_CHANNELS = (0, 1, 4, 8, 11, 10)
_WATCHDOG_TICKS = round(0.512 * TICK_HZ)
#: Firmware that has been awake for this long is assumed to poll, and runs in short slices.
_POLLING_THRESHOLD_TICKS = round(0.4 * TICK_HZ)
_SLICE_TICKS = 20_000
MAX_EDGES = 10_000
#: The data sheet's longest lock time, 300 us, in cycles of the 16 MHz clock that runs meanwhile.
_PLL_LOCK_TICKS = 4800


class Microcontroller:
    """An emulated board that runs `image`.

    With `baud`, bytes arrive singly at that rate and interrupt the firmware. Without it, they arrive
    instantly.
    """

    clock = (
        f"instructions counted in the unicorn emulator and taken as {CYCLES_PER_INSTRUCTION} cycles each "
        f"at {TICK_HZ // 10**6} MHz; they are not cycles of a real part"
    )
    tick_hz = TICK_HZ
    zero_v = 1.65
    full_scale_v = 1.65

    def __init__(self, image: bytes, baud: int | None = None, crystal: bool = True) -> None:
        self.processor = Processor(image)
        #: The first processor fault since this was last cleared.
        self.fault: ProcessorFault | None = None
        #: Clear one of these to emulate a part whose crystal or PLL does not work.
        self.has_crystal, self.has_pll = crystal, True
        self._has_adc = True
        self._state = self.processor.state
        self._pending_rx_bytes = bytearray()
        self.set_baud(baud)
        self._next_byte_ticks = self._overrun_ticks = 0
        self._edges: list[Edge] = []
        self._pin_levels = {name: False for pins in _PINS.values() for name in pins}
        self._input_volts = np.full((len(_ADC_CHANNELS), 1), self.zero_v)
        self._input_start_ticks, self._input_rate_hz = 0, 1.0
        self._registers: dict[int, int] = defaultdict(int)
        for start, size in _MMIO_REGIONS:
            self.processor.engine.mmio_map(
                start, size, self._read_register, start, self._write_register, start
            )
        self.reset()

    @property
    def ticks(self) -> int:
        return self.processor.instruction_count * CYCLES_PER_INSTRUCTION + int(self._state["idle_ticks"])

    def set_baud(self, baud: int | None) -> None:
        self._byte_ticks = round(UART_BITS_PER_BYTE * TICK_HZ / baud) if baud else 0
        self._state["byte_ticks"], self._state["tx_complete_ticks"] = self._byte_ticks, 0

    def cycle_power(self) -> None:
        """Start again from power-up, with arbitrary bytes in the RAM that are the same each time."""
        self.processor.write_ram(np.random.default_rng(0).bytes(RAM_BYTES))
        self._pending_rx_bytes.clear()
        for field in ("instructions", "idle_ticks", "tx_end", "tx_complete_ticks"):
            self._state[field] = 0
        self._input_volts, self._input_start_ticks = np.full((len(_ADC_CHANNELS), 1), self.zero_v), 0
        self._has_adc = True
        self.reset()

    def disconnect_adc(self) -> None:
        self._has_adc = False

    def halt(self) -> None:
        """Stop the processor until the next reset, as an endless loop with masked interrupts does."""
        self._is_locked_up = True

    def raise_fault(self) -> None:
        """Enter the firmware's HardFault handler. Inside another handler, that locks the processor up."""
        self._is_asleep, self._is_locked_up = False, self.processor.is_in_handler
        self.processor.enter_handler(self.processor.vectors[_HARD_FAULT])

    def reset(self) -> None:
        """Reset the board, as its reset button does."""
        self.processor.reset()
        self._registers.clear()
        self._registers[_RCC_CR] = _HSION
        for field in ("registers", "captured", "watchdog_enabled", "rx_index", "rx_end"):
            self._state[field] = 0
        self._state["compare_match_ticks"] = hooks.NEVER_TICKS
        self._is_asleep = self._is_locked_up = self._is_reset_pending = False
        self._masked_check_count = self._pll_lock_ticks = 0
        #: The end and the result of the conversion that is under way.
        self._conversion: tuple[int, int] | None = None
        self._last_sleep_ticks = -_POLLING_THRESHOLD_TICKS
        for port in _PINS:
            self._record_edges(port)

    def write(self, content: bytes) -> None:
        if not self._pending_rx_bytes:
            self._next_byte_ticks = self.ticks + self._byte_ticks
        self._pending_rx_bytes += content

    def read(self) -> bytes:
        if not self._state["tx_end"]:
            self._run_until(self.ticks + round(READ_TIMEOUT_S * TICK_HZ), until_output=True)
        tx_bytes = self._state["tx"][: self._state["tx_end"]].tobytes()
        self._state["tx_end"] = 0
        return tx_bytes

    def close(self) -> None:
        """Do nothing: unicorn frees its memory when this object is garbage-collected."""

    def wait(self, seconds: float) -> None:
        """Advance emulated time by `seconds`."""
        self._run_until(self.ticks + round(seconds * TICK_HZ))

    def apply(self, volts: NDArray[Any], rate_hz: float, sync_at_s: float | None = None) -> list[Edge]:
        """Apply `volts`, shaped (input, point), to pins A0 and up at `rate_hz`, and return the output edges.

        Edge times and `sync_at_s`, the time of the sync edge, count from the first point.
        """
        self._edges.clear()
        start_ticks = self._input_start_ticks = self.ticks
        self._input_volts, self._input_rate_hz = volts, rate_hz
        if sync_at_s is not None:
            edge_ticks = start_ticks + round(sync_at_s * TICK_HZ)
            self._run_until(edge_ticks)
            if self._state["registers"][hooks.TIM2_CCER // 4] & _CC3E:
                self._state["registers"][hooks.TIM2_CCR3 // 4] = edge_ticks & 0xFFFF_FFFF
                self._state["captured"] = 1
        self._run_until(start_ticks + round(volts.shape[1] / rate_hz * TICK_HZ))
        return [Edge(edge.pin, edge.at_s - start_ticks / TICK_HZ, edge.level) for edge in self.take_edges()]

    def take_edges(self) -> list[Edge]:
        """Return and clear the output edges since the last call or `apply`, timed from power-up."""
        edges, self._edges = self._edges, []
        return edges

    def _run_until(self, end_ticks: int, until_output: bool = False) -> None:
        state = self._state
        while (now_ticks := self.ticks) < end_ticks:
            watchdog_expiry_ticks = (
                state["watchdog_reload_ticks"] + _WATCHDOG_TICKS
                if state["watchdog_enabled"]
                else hooks.NEVER_TICKS
            )
            if self._is_reset_pending or now_ticks >= watchdog_expiry_ticks:
                reset_flags = 0 if self._is_reset_pending else _IWDGRSTF
                self.reset()
                self._registers[_RCC_CSR] = reset_flags
                continue
            is_polling = now_ticks - self._last_sleep_ticks >= _POLLING_THRESHOLD_TICKS
            stop_ticks = min(end_ticks, watchdog_expiry_ticks)
            # Instant bytes are delivered during sleep, so that computing times do not depend on the host.
            if self._is_asleep or self._is_locked_up or is_polling or self._byte_ticks:
                if until_output and state["tx_end"]:
                    return
                self._deliver_rx_bytes(now_ticks)
                self._dispatch_interrupts(now_ticks)
            if self._byte_ticks and self._pending_rx_bytes:
                stop_ticks = min(stop_ticks, max(self._next_byte_ticks, now_ticks + 1))
            if self._is_asleep or self._is_locked_up:
                if (
                    state["registers"][hooks.TIM2_DIER // 4] & hooks.CC1
                    and state["compare_match_ticks"] > now_ticks
                ):
                    stop_ticks = min(stop_ticks, state["compare_match_ticks"])
                state["idle_ticks"] += stop_ticks - now_ticks
                self._last_sleep_ticks = stop_ticks
            else:
                slice_ticks = _SLICE_TICKS if is_polling else _POLLING_THRESHOLD_TICKS
                if self._masked_check_count and (is_polling or self._byte_ticks):
                    # An interrupt is masked, most likely for a few instructions: check again soon.
                    slice_ticks = min(slice_ticks, 2 * self._masked_check_count)
                self._execute_slice(min(stop_ticks - now_ticks, slice_ticks))

    def _execute_slice(self, ticks: int) -> None:
        try:
            self._is_asleep = self.processor.run_instructions(math.ceil(ticks / CYCLES_PER_INSTRUCTION))
        except unicorn.UcError as error:
            fault = self.processor.describe_fault(error)
            self.fault = self.fault or fault
            self.raise_fault()
        if self._is_asleep:
            self._last_sleep_ticks = self.ticks

    def _deliver_rx_bytes(self, now_ticks: int) -> None:
        state = self._state
        count = min(len(self._pending_rx_bytes), 1 if self._byte_ticks else hooks.UART_BUFFER_BYTES)
        if count == 0 or now_ticks < self._next_byte_ticks:
            return
        if state["rx_index"] == state["rx_end"]:
            state["rx"][:count] = np.frombuffer(self._pending_rx_bytes[:count], np.uint8)
            state["rx_index"], state["rx_end"] = 0, count
            self._overrun_ticks = now_ticks + self._byte_ticks
        elif not self._byte_ticks or now_ticks < self._overrun_ticks:
            # Conversions and long blocks delay a byte, and the firmware still gets its time to read it.
            return
        # At a baud rate the receiver holds one byte, and loses the next if that one is still unread.
        del self._pending_rx_bytes[:count]
        self._next_byte_ticks += self._byte_ticks

    def _dispatch_interrupts(self, now_ticks: int) -> None:
        state, registers = self._state, self._state["registers"]
        masked_check_count, self._masked_check_count = self._masked_check_count, 0
        timer_flags = hooks.CC1 * (now_ticks >= state["compare_match_ticks"]) | hooks.CC3 * state["captured"]
        for irq, is_pending in (
            (_TIM2_IRQ, timer_flags & int(registers[hooks.TIM2_DIER // 4])),
            (
                _USART2_IRQ,
                state["rx_index"] < state["rx_end"] and registers[hooks.USART2_CR1 // 4] & hooks.RXNE,
            ),
        ):
            is_enabled = self._registers[_NVIC_ISER + irq // 32 * 4] >> irq % 32 & 1
            if not (is_pending and is_enabled):
                continue
            if self.processor.is_in_handler or (not self._is_asleep and self.processor.are_interrupts_masked):
                self._masked_check_count = masked_check_count + 1
            else:
                self._is_asleep = False
                state["idle_ticks"] += INTERRUPT_TICKS
                self.processor.enter_handler(self.processor.vectors[_FIRST_IRQ + irq])

    def _read_register(self, _: unicorn.Uc, offset: int, size: int, start: int) -> int:
        address = start + offset
        if self._conversion and address in (_ADC1_SR, _ADC1_DR):
            end_ticks, result = self._conversion
            if address == _ADC1_SR:
                # This one read stands for the whole polling loop.
                self._state["idle_ticks"] += CONVERSION_TICKS
            if self.ticks >= end_ticks:
                self._conversion, self._registers[_ADC1_DR] = None, result
                self._registers[_ADC1_SR] |= _EOC
        value = self._registers[address]
        if address == _RCC_CR:
            is_pll_locked = self.has_pll and self.ticks >= self._pll_lock_ticks
            return value | (value & (_HSION | _HSEON * self.has_crystal | _PLLON * is_pll_locked)) << 1
        if address == _RCC_CFGR:
            return value | (value & 3) << 2
        if address == _ADC1_DR:
            self._registers[_ADC1_SR] &= ~_EOC
        return value

    def _write_register(self, _: unicorn.Uc, offset: int, size: int, value: int, start: int) -> None:
        address, registers = start + offset, self._registers
        port = address & ~0xFF
        if port in _PINS and address == port + _BSRR:
            address, value = port + _ODR, registers[port + _ODR] & ~(value >> 16) | value & 0xFFFF
        elif _NVIC_ISER <= address < _NVIC_ISER + 32:
            value |= registers[address]
        elif address == _ADC1_CR2 and value & _SWSTART:
            value &= ~_SWSTART
            if registers[address] & _ADON and self._has_adc:
                self._convert_adc_channel(bool(value & _ALIGN_LEFT))
        elif address == _RCC_CR and value & ~registers[address] & _PLLON:
            self._pll_lock_ticks = self.ticks + _PLL_LOCK_TICKS
        elif address == _SCB_AIRCR and value == _SYSTEM_RESET:
            self._is_reset_pending, self._state["limit"] = True, 0
        previous_value, registers[address] = registers[address], value
        if port in _PINS and value != previous_value:
            self._record_edges(port)

    def _convert_adc_channel(self, align_left: bool) -> None:
        channel, volts = self._registers[_ADC1_SQR3] & 31, 0.0
        if channel in _ADC_CHANNELS[: len(self._input_volts)]:
            channel_volts = self._input_volts[_ADC_CHANNELS.index(channel)]
            position = min(
                (self.ticks - self._input_start_ticks) / TICK_HZ * self._input_rate_hz, len(channel_volts) - 1
            )
            previous_v, next_v = (
                float(channel_volts[int(position)]),
                float(channel_volts[math.ceil(position)]),
            )
            volts = previous_v + position % 1 * (next_v - previous_v)
        code = min(max(round(volts / (2 * self.full_scale_v) * 4096), 0), 4095)
        self._conversion = self.ticks + CONVERSION_TICKS, code << 4 * align_left

    def _record_edges(self, port: int) -> None:
        for name, pin in _PINS[port].items():
            is_output = self._registers[port + _MODER] >> 2 * pin & 3 == 1
            level = bool(is_output and self._registers[port + _ODR] >> pin & 1)
            if level != self._pin_levels[name]:
                self._pin_levels[name] = level
                self._edges.append(Edge(name, self.ticks / TICK_HZ, level))
        del self._edges[:-MAX_EDGES]


def create_emulator(section: DeviceSection) -> Microcontroller:
    image = read_image(section.find_image() or find_shipped_image("nucleo"))
    return Microcontroller(image, section.baud if section.pacing == "timed" else None)
