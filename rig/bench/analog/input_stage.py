"""Component values for the circuit between a generator and a converter's pin."""

import math
from dataclasses import dataclass

from rig.bench.pinouts import LOGIC_V

_E96 = tuple(round(10 ** (index / 96), 2) for index in range(96))
#: The lowest source resistance of the resistor network. It limits the current of an overrange input.
_MIN_NETWORK_OHM = 5e3
_GROUND_LEG_OHM = 10e3
_FILTER_FARAD = 10e-9
#: A resistor that would carry less than this fraction of the network's conductance is omitted.
_MIN_CONDUCTANCE_FRACTION = 1e-3


def round_to_e96(ohm: float) -> float:
    """Return the 1 % resistor value that is nearest to `ohm`."""
    decade = 10 ** math.floor(math.log10(ohm))
    return float(f"{min((value * decade for value in (*_E96, 10)), key=lambda value: abs(value - ohm)):.3g}")


@dataclass(frozen=True)
class ScalingNetwork:
    """Three resistors to one node, and a non-inverting amplifier behind it. An infinite one is omitted."""

    input_ohm: float
    #: To the board's 3.3 V.
    bias_ohm: float
    ground_ohm: float
    #: The amplifier's feedback divider. With `feedback_ohm` 0 it is a follower.
    feedback_ohm: float
    ground_leg_ohm: float
    #: The resistance of whatever drives `input_ohm`.
    source_ohm: float

    def compute_output_v(self, source_v: float) -> float:
        """Return the output for the open-circuit voltage `source_v`, if the amplifier does not clip."""
        input_siemens = 1 / (self.input_ohm + self.source_ohm)
        total_siemens = input_siemens + 1 / self.bias_ohm + 1 / self.ground_ohm
        node_v = (source_v * input_siemens + LOGIC_V / self.bias_ohm) / total_siemens
        return node_v * (1 + self.feedback_ohm / self.ground_leg_ohm)

    @property
    def gain(self) -> float:
        return self.compute_output_v(1) - self.compute_output_v(0)


def design_scaling_network(gain: float, bias_v: float, source_ohm: float) -> ScalingNetwork:
    """Return the E96 values that come closest to an output of `bias_v` + `gain` * input."""
    bias_fraction = bias_v / LOGIC_V
    # Resistors alone give a gain and a bias fraction that add up to at most 1.
    excess = gain + bias_fraction - 1
    feedback_ohm = round_to_e96(excess * _GROUND_LEG_OHM) if excess > _MIN_CONDUCTANCE_FRACTION else 0.0
    ground_leg_ohm = _GROUND_LEG_OHM if feedback_ohm else math.inf
    amplification = 1 + feedback_ohm / ground_leg_ohm
    input_fraction, bias_fraction = gain / amplification, bias_fraction / amplification

    def build_network(network_ohm: float) -> ScalingNetwork:
        bias_ohm, ground_ohm = (
            round_to_e96(network_ohm / fraction) if fraction > _MIN_CONDUCTANCE_FRACTION else math.inf
            for fraction in (bias_fraction, 1 - input_fraction - bias_fraction)
        )
        input_ohm = round_to_e96(network_ohm / input_fraction - source_ohm)
        return ScalingNetwork(input_ohm, bias_ohm, ground_ohm, feedback_ohm, ground_leg_ohm, source_ohm)

    return min(
        (build_network(_MIN_NETWORK_OHM * 4 ** (step / 200)) for step in range(200)),
        key=lambda item: abs(item.gain / gain - 1) + abs(item.compute_output_v(0) - bias_v) / (bias_v or 1),
    )


@dataclass(frozen=True)
class LowPassFilter:
    """A unity-gain Sallen-Key filter with two equal resistors: a second-order Butterworth."""

    series_ohm: float
    feedback_farad: float = 2 * _FILTER_FARAD
    ground_farad: float = _FILTER_FARAD

    @property
    def cutoff_hz(self) -> float:
        return 1 / (2 * math.pi * self.series_ohm * math.sqrt(self.feedback_farad * self.ground_farad))


def design_low_pass_filter(cutoff_hz: float) -> LowPassFilter:
    return LowPassFilter(round_to_e96(LowPassFilter(1.0).cutoff_hz / cutoff_hz))
