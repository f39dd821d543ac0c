"""Holds the register writes with which a Nucleo image starts against the STM32F401's and F446's rules.

The emulator runs an image with a wrong clock, baud rate or pin function as if nothing were amiss, and a
board does not. Fields and limits are those of ST's RM0368 and RM0390; the pins are in docs/firmware.md.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from rig.bench.wire.device import Identity
from rig.bench.wire.protocol import BAUD
from rig.properties import violations

START_UP_PROPERTY = "The firmware sets up clocks, pins and peripherals as the reference manual requires"
_assert_equal = partial(violations.assert_equal, START_UP_PROPERTY)
_assert_within = partial(violations.assert_within, START_UP_PROPERTY)

PERIPHERAL_ADDRESSES = range(0x4000_0000, 0x4003_0000)
_TIM2, _USART2, _ADC1, _ADC_CCR = 0x4000_0000, 0x4000_4400, 0x4001_2000, 0x4001_2304
_GPIO = {"A": 0x4002_0000, "B": 0x4002_0400, "C": 0x4002_0800}
_RCC_CR, _RCC_PLLCFGR, _RCC_CFGR, _FLASH_ACR = 0x4002_3800, 0x4002_3804, 0x4002_3808, 0x4002_3C00
_AHB1ENR, _APB1ENR, _APB2ENR = 0x4002_3830, 0x4002_3840, 0x4002_3844
_TIM2_ARR = _TIM2 + 0x2C
_RESET_VALUES = {_RCC_CR: 0x83, _RCC_PLLCFGR: 0x2400_3010, _TIM2_ARR: 0xFFFF_FFFF}
#: By a peripheral's base address: its name, and the register and bit that give it a clock.
_CLOCK_GATES = {
    _TIM2: ("TIM2", _APB1ENR, 0),
    _USART2: ("USART2", _APB1ENR, 17),
    _ADC1: ("ADC1", _APB2ENR, 8),
    **{base: (f"GPIO{port}", _AHB1ENR, bit) for bit, (port, base) in enumerate(_GPIO.items())},
}
_HSI_HZ, _ST_LINK_HZ = 16e6, 8e6
_INPUT, _OUTPUT, _ALTERNATE, _ANALOG = range(4)
#: The mode, alternate function and pull (1 up, 2 down) of each pin that is no floating input.
_PIN_SETTINGS = {
    **dict.fromkeys(["A5", "A6", *(f"C{pin}" for pin in range(4, 11))], (_OUTPUT, 0, 0)),
    **dict.fromkeys(["A0", "A1", "A4", "B0", "C1", "C0"], (_ANALOG, 0, 0)),
    **{"A2": (_ALTERNATE, 7, 0), "A3": (_ALTERNATE, 7, 1), "B10": (_ALTERNATE, 1, 2)},
}
_ADC_CHANNELS = (0, 1, 4, 8, 11, 10)
_ADC_SAMPLE_CYCLES = (3, 15, 28, 56, 84, 112, 144, 480)
#: A receiver tolerates about 3.3 % between the two ends of a link.
_BAUD_TOLERANCE = 0.025


@dataclass
class _Part:
    has_crystal: bool
    has_pll: bool
    registers: dict[int, int]

    def get_field(self, address: int, low_bit: int, width: int = 1) -> int:
        return self.registers.get(address, 0) >> low_bit & (1 << width) - 1

    @property
    def uses_crystal(self) -> bool:
        source = self.get_field(_RCC_CFGR, 0, 2)
        return source == 1 or (source == 2 and bool(self.get_field(_RCC_PLLCFGR, 22)))

    def compute_core_hz(self) -> float:
        source = self.get_field(_RCC_CFGR, 0, 2)
        _assert_within("RCC_CFGR's SW", source, 0, 2)
        if self.uses_crystal:
            _assert_equal("with the external clock in use, its presence", self.has_crystal, True)
            _assert_equal("with the external clock in use, HSEON", self.get_field(_RCC_CR, 16), 1)
            _assert_equal("for the ST-Link's clock output, HSEBYP", self.get_field(_RCC_CR, 18), 1)
        system_hz = _ST_LINK_HZ if self.uses_crystal else _HSI_HZ
        if source == 2:
            _assert_equal(
                "with the PLL in use, its lock", self.has_pll and self.get_field(_RCC_CR, 24) == 1, True
            )
            _assert_within("PLLM", self.get_field(_RCC_PLLCFGR, 0, 6), 2, 63)
            _assert_within("PLLQ", self.get_field(_RCC_PLLCFGR, 24, 4), 2, 15)
            _assert_within("PLLR", self.get_field(_RCC_PLLCFGR, 28, 4), 2, 7)
            _assert_equal("the reserved part of RCC_PLLCFGR", self.registers[_RCC_PLLCFGR] & 0xBC_8000, 0)
            input_hz = system_hz / self.get_field(_RCC_PLLCFGR, 0, 6)
            _assert_within("the PLL's input, in Hz,", input_hz, 0.95e6, 2.1e6)
            vco_hz = input_hz * self.get_field(_RCC_PLLCFGR, 6, 9)
            _assert_within("the PLL's oscillator, in Hz,", vco_hz, 192e6, 432e6)
            system_hz = vco_hz / (2 + 2 * self.get_field(_RCC_PLLCFGR, 16, 2))
        return system_hz / (*[1] * 8, 2, 4, 8, 16, 64, 128, 256, 512)[self.get_field(_RCC_CFGR, 4, 4)]

    def compute_bus_hz(self, bus: int) -> float:
        prescaler = self.get_field(_RCC_CFGR, 7 + 3 * bus, 3)
        return self.compute_core_hz() / (1, 1, 1, 1, 2, 4, 8, 16)[prescaler]

    def write_register(self, address: int, value: int) -> None:
        _assert_equal(f"the alignment of a write to {address:#010x}", address % 4, 0)
        if gate := _CLOCK_GATES.get(address & ~0x3FF):
            _assert_equal(f"at a write to {gate[0]}, its clock", bool(self.get_field(*gate[1:])), True)
        if address == _RCC_PLLCFGR:
            _assert_equal("at a write to RCC_PLLCFGR, the PLL", bool(self.get_field(_RCC_CR, 24)), False)
        if address == _RCC_CR and self.get_field(_RCC_CR, 16):
            _assert_equal("once HSEON is set, HSEBYP", value >> 18 & 1, self.get_field(_RCC_CR, 18))
        self.registers[address] = value
        core_hz = self.compute_core_hz()
        _assert_within("the core's clock, in Hz,", core_hz, 0, 84e6)
        _assert_within("APB1's clock, in Hz,", self.compute_bus_hz(1), 0, 42e6)
        wait_states = self.get_field(_FLASH_ACR, 0, 4)
        _assert_within("the flash's wait states", wait_states, math.ceil(core_hz / 30e6) - 1, 7)


def check_start_up(
    writes: Sequence[tuple[int, int]], identity: Identity, has_crystal: bool, has_pll: bool
) -> None:
    """Check the (address, value) of all `writes` since a reset, and the clock that `identity` declares."""
    part = _Part(has_crystal, has_pll, dict(_RESET_VALUES))
    for address, value in writes:
        part.write_register(address, value)
    _check_timer(part, identity)
    _check_serial_port(part)
    _check_converter(part)
    for port, base in _GPIO.items():
        for pin in range(16):
            mode, pull = part.get_field(base, 2 * pin, 2), part.get_field(base + 0x0C, 2 * pin, 2)
            function = part.get_field(base + 0x20 + pin // 8 * 4, pin % 8 * 4, 4) * (mode == _ALTERNATE)
            expected = _PIN_SETTINGS.get(f"{port}{pin}", (_INPUT, 0, 0))
            _assert_equal(f"the (mode, function, pull) of P{port}{pin}", (mode, function, pull), expected)
        _assert_equal(f"GPIO{port}'s open-drain mask", part.get_field(base + 4, 0, 16), 0)


def _check_timer(part: _Part, identity: Identity) -> None:
    timer_hz = min(2 * part.compute_bus_hz(1), part.compute_core_hz()) / (
        1 + part.get_field(_TIM2 + 0x28, 0, 16)
    )
    _assert_within("the declared tick_hz", identity.tick_hz, timer_hz, timer_hz)
    _assert_equal("the use of the external clock", part.uses_crystal, part.has_crystal and part.has_pll)
    # The RC oscillator is trimmed to 1 %, and a crystal is within some tens of ppm.
    _assert_within(
        "the declared clock_ppm", identity.clock_ppm, *((20, 200) if part.uses_crystal else (1e4, 1e5))
    )
    if part.has_pll:
        _assert_equal(
            "the flash's (data cache, code cache, prefetch)", f"{part.get_field(_FLASH_ACR, 8, 5):03b}", "110"
        )
    _assert_equal("TIM2_CR1, for counting up,", part.get_field(_TIM2, 0, 16), 1)
    _assert_equal("TIM2_ARR", hex(part.registers[_TIM2_ARR]), hex(0xFFFF_FFFF))
    _assert_equal("TIM2's CC3S and IC3PSC, for capturing each edge,", part.get_field(_TIM2 + 0x1C, 0, 4), 1)
    _assert_within("TIM2's IC3F, for a filter of at most 8 ticks,", part.get_field(_TIM2 + 0x1C, 4, 4), 0, 3)
    _assert_equal("TIM2_CCER, for the rising edge of channel 3,", part.get_field(_TIM2 + 0x20, 0, 16), 1 << 8)


def _check_serial_port(part: _Part) -> None:
    divisor = part.get_field(_USART2 + 0x08, 0, 16)
    _assert_within("USART2_BRR", divisor, 16, 0xFFFF)
    baud = part.compute_bus_hz(1) / divisor
    _assert_within("the baud rate", baud, BAUD * (1 - _BAUD_TOLERANCE), BAUD * (1 + _BAUD_TOLERANCE))
    control = [hex(part.get_field(_USART2 + offset, 0, 16)) for offset in (0x0C, 0x10, 0x14)]
    _assert_equal("USART2's CR1 to CR3, for 8N1 and a receive interrupt,", control, ["0x202c", "0x0", "0x0"])


def _check_converter(part: _Part) -> None:
    adc_hz = part.compute_bus_hz(2) / (2 + 2 * part.get_field(_ADC_CCR, 16, 2))
    _assert_within("the converter's clock, in Hz,", adc_hz, 0.6e6, 36e6)
    _assert_equal(
        "ADC1_CR2, for single left-aligned conversions,", hex(part.get_field(_ADC1 + 8, 0, 32)), "0x801"
    )
    for channel in _ADC_CHANNELS:
        cycles = _ADC_SAMPLE_CYCLES[
            part.get_field(_ADC1 + (0x10 if channel < 10 else 0x0C), channel % 10 * 3, 3)
        ]
        # The input stage needs 0.7 us, and the time bound of a table allows for no more.
        _assert_equal(f"the sampling time of ADC channel {channel}, in cycles,", cycles, 15)
