"""Each board's connector pins and analog input ratings. Tests compare them with the firmware and gateware.

Ratings follow the STM32F401xE data sheet and Analog Devices' description of the AD7606.
"""

from dataclasses import dataclass

LOGIC_V = 3.3


@dataclass(frozen=True)
class Converter:
    name: str
    #: The pin voltage that reads 0, and the further voltage that reads full scale.
    zero_v: float
    full_scale_v: float
    #: The rating of an input pin.
    min_v: float
    max_v: float
    #: The supply of an input stage's amplifiers, which keeps their output within the rating.
    stage_supply: str
    stage_rails_v: tuple[float, float]


@dataclass(frozen=True)
class Pinout:
    title: str
    converter: Converter
    analog_inputs: tuple[str, ...]
    #: The trip, then the auxiliary outputs.
    outputs: tuple[str, ...]
    marker: str
    sync: str
    #: The board's pin for each logic pin of an external converter.
    converter_pins: tuple[tuple[str, str], ...] = ()
    notes: tuple[str, ...] = ()


_STM32_ADC = Converter(
    "the STM32's ADC", 1.65, 1.65, 0.0, LOGIC_V, "the board's 3.3 V, rail-to-rail", (0.0, LOGIC_V)
)
_AD7606 = Converter("the AD7606", 0.0, 5.0, -16.5, 16.5, "\u00b112 V", (-12.0, 12.0))
_AD7606_INPUTS = tuple(f"AD7606 V{number}" for number in range(1, 9))
_AD7606_LOGIC = ("CONVST A and B", "RESET", "CS", "RD/SCLK", "BUSY", "DB7/DOUTA")
_FPGA_NOTES = (
    "Fit a 4.7 k\u03a9 pull-down on each output that you use: an unconfigured FPGA pulls its pins weakly.",
    "AD7606: AVCC to 5 V, VDRIVE to 3.3 V (many modules are set to 5 V), and serial mode. docs/fpga.md "
    "lists its other straps.",
)

PINOUTS = {
    "nucleo": Pinout(
        "Nucleo-F401RE or F446RE",
        _STM32_ADC,
        ("A0 (PA0)", "A1 (PA1)", "A2 (PA4)", "A3 (PB0)", "A4 (PC1)", "A5 (PC0)"),
        ("D13 (PA5)", *(f"Morpho PC{number}" for number in range(4, 11))),
        marker="D12 (PA6)",
        sync="D6 (PB10)",
        notes=("All outputs float during a reset, so give whatever they drive a pull-down.",),
    ),
    "icebreaker": Pinout(
        "iCEBreaker",
        _AD7606,
        _AD7606_INPUTS,
        (*(f"PMOD1A {number}" for number in (1, 4, 7, 8, 9, 10)), "PMOD1B 9", "PMOD1B 10"),
        marker="PMOD1A 2",
        sync="PMOD1A 3",
        converter_pins=tuple(zip(_AD7606_LOGIC, (f"PMOD1B {number}" for number in "123478"), strict=True)),
        notes=(*_FPGA_NOTES, "The sync input needs a 4.7 k\u03a9 pull-down too."),
    ),
    "ulx3s": Pinout(
        "ULX3S",
        _AD7606,
        _AD7606_INPUTS,
        tuple(f"GP{number}" for number in (0, *range(3, 10))),
        marker="GP1",
        sync="GP2",
        converter_pins=tuple(zip(_AD7606_LOGIC, (f"GP{number}" for number in range(21, 27)), strict=True)),
        notes=_FPGA_NOTES,
    ),
}
