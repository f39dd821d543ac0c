"""The core on a board: its PLL and pins, and the files and commands that make a bitstream of it."""

from dataclasses import dataclass, field
from typing import Any

from amaranth import ClockDomain, ClockSignal, Elaboratable, Instance, Module, Signal
from amaranth.build import Attrs, Pins, Resource
from amaranth.lib import io
from amaranth_boards.icebreaker import ICEBreakerPlatform
from amaranth_boards.ulx3s import ULX3S_25F_Platform

from rig.bench.wire.protocol import TABLE_DEVICE_OUTPUTS
from rig.relay.boards.fpga import Fpga

from .core import Core
from .memories import RELAX_MEMORIES


def _add_ice40_pll(m: Module, pad: Any, clock_hz: int, locked: Signal) -> None:
    feedback, remainder = divmod(clock_hz * 32, 12_000_000)
    assert not remainder
    m.submodules.pll = Instance(
        "SB_PLL40_PAD",
        p_FEEDBACK_PATH="SIMPLE",
        p_DIVR=0,
        p_DIVF=feedback - 1,
        p_DIVQ=5,
        p_FILTER_RANGE=1,
        i_PACKAGEPIN=pad.io,
        i_RESETB=1,
        i_BYPASS=0,
        o_PLLOUTGLOBAL=ClockSignal(),
        o_LOCK=locked,
    )


def _add_ecp5_pll(m: Module, pad: Any, clock_hz: int, locked: Signal) -> None:
    feedback, remainder = divmod(clock_hz * 2, 25_000_000)
    assert not remainder
    # The VCO runs near the middle of its 400 to 800 MHz.
    divider = round(600e6 / clock_hz)
    m.submodules.oscillator = oscillator = io.Buffer("i", pad)
    m.submodules.pll = Instance(
        "EHXPLLL",
        a_ICP_CURRENT="12",
        a_LPF_RESISTOR="8",
        a_MFG_ENABLE_FILTEROPAMP="1",
        a_MFG_GMCREF_SEL="2",
        p_CLKI_DIV=2,
        p_CLKFB_DIV=feedback,
        p_CLKOP_ENABLE="ENABLED",
        p_CLKOP_DIV=divider,
        p_CLKOP_CPHASE=divider // 2 - 1,
        p_FEEDBK_PATH="CLKOP",
        i_CLKI=oscillator.i,
        i_CLKFB=ClockSignal(),
        i_RST=0,
        i_STDBY=0,
        i_PHASESEL0=0,
        i_PHASESEL1=0,
        i_PHASEDIR=1,
        i_PHASESTEP=1,
        i_PHASELOADREG=1,
        i_PLLWAKESYNC=0,
        i_ENCLKOP=0,
        o_CLKOP=ClockSignal(),
        o_LOCK=locked,
    )


@dataclass(frozen=True)
class Flow:
    platform: Any
    add_pll: Any
    #: Each of the core's pins besides the UART's: the connector and the pin number.
    pins: dict[str, tuple[tuple[str, int], str]]
    pin_attrs: dict[str, str]
    #: Yosys commands that say which RAM to use, and the options of the command that maps the design.
    memory_styles: str
    synthesis: str
    #: Place and route, then pack: each a tool and its arguments.
    commands: tuple[str, str]
    #: The name of the packer's output.
    output_file: str
    #: By resource, the ECP5 pins that are kept as inputs, with the pull-up that the platform declares.
    pulled_up: dict[str, tuple[str, ...]] = field(default_factory=dict)


_PMOD1A, _PMOD1B, _GPIO = ("pmod", 0), ("pmod", 1), ("gpio", 0)
_ADC_PINS = ("adc_convst", "adc_reset", "adc_cs_n", "adc_sclk", "adc_busy", "adc_dout")
_AUXILIARY_PINS = TABLE_DEVICE_OUTPUTS[1:]
_ICEBREAKER_AUXILIARY_PINS = (
    *((_PMOD1A, pin_number) for pin_number in ("4", "7", "8", "9", "10")),
    *((_PMOD1B, pin_number) for pin_number in ("9", "10")),
)

FLOWS = {
    "icebreaker": Flow(
        ICEBreakerPlatform,
        _add_ice40_pll,
        {"trip": (_PMOD1A, "1"), "marker": (_PMOD1A, "2"), "sync": (_PMOD1A, "3")}
        | {name: (_PMOD1B, pin_number) for name, pin_number in zip(_ADC_PINS, "123478", strict=True)}
        | dict(zip(_AUXILIARY_PINS, _ICEBREAKER_AUXILIARY_PINS, strict=True)),
        {"IO_STANDARD": "SB_LVCMOS"},
        "",
        "-device u -dsp -spram",
        ("nextpnr-ice40 --up5k --package sg48 --pcf top.pcf --asc top.asc", "icepack top.asc top.bin"),
        "top.bin",
    ),
    "ulx3s": Flow(
        ULX3S_25F_Platform,
        _add_ecp5_pll,
        {"trip": (_GPIO, "0+"), "marker": (_GPIO, "1+"), "sync": (_GPIO, "2+")}
        | {name: (_GPIO, f"{pin_number}+") for pin_number, name in enumerate(_ADC_PINS, 21)}
        | {name: (_GPIO, f"{pin_number}+") for pin_number, name in enumerate(_AUXILIARY_PINS, 3)},
        {"IO_TYPE": "LVCMOS33", "PULLMODE": "DOWN"},
        'setattr -set ram_style "distributed" m:*scores_ram',
        "",
        (
            "nextpnr-ecp5 --25k --package CABGA381 --speed 6 --lpf top.lpf --textcfg top.config",
            "ecppack --compress top.config top.bit",
        ),
        "top.bit",
        # An unused pin is pulled down, and a low GPIO0 starts the ESP32's boot loader. Up to board v3.1.4,
        # L2 is GPIO0 and F1 is EN; from v3.1.6, L2 is GPIO22 and F1 is GPIO0. A pull-up is safe on all.
        pulled_up={"esp32": ("gpio0", "en")},
    ),
}


class _Top(Elaboratable):
    def __init__(self, board: Fpga, build: str) -> None:
        self._board, self._core = board, Core(board, build)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        flow = FLOWS[self._board.name]
        m.submodules.core = core = self._core
        m.domains.sync = ClockDomain(reset_less=True)
        flow.add_pll(
            m, platform.request(platform.default_clk, dir="-"), self._board.clock_hz, core.clock_stable
        )

        uart = platform.request("uart", dir="-")
        pads = {name: platform.request(name, dir="-") for name in flow.pins} | {"rx": uart.rx, "tx": uart.tx}
        for name, signal in core.inputs.items():
            m.submodules[name] = buffer = io.Buffer("i", pads[name])
            m.d.comb += signal.eq(buffer.i)
        for name, signal in core.outputs.items():
            m.submodules[name] = buffer = io.Buffer("o", pads[name])
            m.d.comb += buffer.o.eq(signal)
        m.submodules.led = led = io.Buffer("o", platform.request("led", 0, dir="-"))
        m.d.comb += led.o.eq(core.outputs["trip"])
        for resource, subsignals in flow.pulled_up.items():
            ports = platform.request(resource, dir="-")
            for name in subsignals:
                m.submodules[name] = Instance("IB", a_keep=1, i_I=getattr(ports, name).io, o_O=Signal())
        return m


def generate_project_files(board: Fpga, build: str) -> dict[str, str]:
    """Return the RTLIL, the constraints and the Yosys script top.ys for `board`, by file name."""
    flow = FLOWS[board.name]
    platform = flow.platform()
    platform.add_resources(
        Resource(name, 0, Pins(pin_number, conn=connector), Attrs(**flow.pin_attrs))
        for name, (connector, pin_number) in flow.pins.items()
    )
    memories = f"{RELAX_MEMORIES}; {flow.memory_styles}"
    plan = platform.prepare(
        _Top(board, build), script_after_read=memories, synth_opts=flow.synthesis, emit_src=False
    )
    return {name: text for name, text in plan.files.items() if name.startswith("top.")}
