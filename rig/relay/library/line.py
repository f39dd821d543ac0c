"""Features for a line, from its three currents and three voltages."""

from dataclasses import dataclass
from typing import Self

from rig.relay.features import Inputs, Output
from rig.relay.phasors import Phasor, compute_sequence_components, fourier, impedance
from rig.relay.signals import maximum, minimum

#: The time constant of the offset that the currents' mimic filter removes: 25 ms at 50 Hz.
DC_CYCLES = 1.25
#: R over X of an overhead line, along which the impedance of its bolted faults lies.
LINE_R_PER_X = 0.3


@dataclass(frozen=True)
class LinePhasors:
    currents: dict[str, Phasor]
    voltages: dict[str, Phasor]

    @classmethod
    def from_inputs(cls, inputs: Inputs, cycles: float) -> Self:
        return cls(
            {p: fourier(inputs[f"i{p}"], cycles=cycles, dc_cycles=DC_CYCLES) for p in "abc"},
            {p: fourier(inputs[f"v{p}"], cycles=cycles) for p in "abc"},
        )

    @property
    def residual(self) -> Phasor:
        return self.currents["b"] + self.currents["c"] + self.currents["a"]

    def compute_phase_impedances(self, range_ohm: float, min_current_a: float) -> dict[str, Phasor]:
        i, v = self.currents, self.voltages
        return {
            p + q: impedance(v[p] - v[q], i[p] - i[q], range_ohm, min_current_a)
            for p, q in ("ab", "bc", "ca")
        }

    def compute_earth_impedances(
        self, k0: complex, range_ohm: float, min_current_a: float
    ) -> dict[str, Phasor]:
        """Return each earth loop's impedance. `k0` is (Z0 - Z1) / (3 Z1) of the line."""
        i, v = self.currents, self.voltages
        return {p + "g": impedance(v[p], i[p] + self.residual * k0, range_ohm, min_current_a) for p in "abc"}


@dataclass(frozen=True)
class FeatureRanges:
    """Feature ranges derived from the inputs' full scales, so that a set suits any voltage level."""

    amperes: float
    volts: float

    @classmethod
    def from_inputs(cls, inputs: Inputs) -> Self:
        return cls(inputs["ia"].range, inputs["va"].range)

    @property
    def ohms(self) -> float:
        return 128 * self.volts / self.amperes

    @property
    def min_current_a(self) -> float:
        return self.amperes / 1000


def _define_phasor_features(inputs: Inputs, cycles: float) -> dict[str, Output]:
    phasors, ranges = LinePhasors.from_inputs(inputs, cycles), FeatureRanges.from_inputs(inputs)
    loops = phasors.compute_phase_impedances(ranges.ohms, ranges.min_current_a)
    powers = {p: phasors.voltages[p] * phasors.currents[p].conjugate() for p in "abc"}
    max_power_va = ranges.volts * ranges.amperes / 4
    _, i1, i2 = compute_sequence_components(*phasors.currents.values())
    _, v1, v2 = compute_sequence_components(*phasors.voltages.values())
    return {
        **{f"r_{loop}": Output(z.real, ranges.ohms, "ohm") for loop, z in loops.items()},
        **{f"x_{loop}": Output(z.imag, ranges.ohms, "ohm") for loop, z in loops.items()},
        **{f"p_{p}": Output(s.real, max_power_va, "W") for p, s in powers.items()},
        **{f"q_{p}": Output(s.imag, max_power_va, "var") for p, s in powers.items()},
        **{f"i_{p}": Output(abs(i), ranges.amperes, "A") for p, i in phasors.currents.items()},
        **{f"v_{p}": Output(abs(v), ranges.volts, "V") for p, v in phasors.voltages.items()},
        "i_1": Output(abs(i1), ranges.amperes, "A"),
        "i_2": Output(abs(i2), ranges.amperes, "A"),
        "v_1": Output(abs(v1), ranges.volts, "V"),
        "v_2": Output(abs(v2), ranges.volts, "V"),
    }


def define_paper_features(inputs: Inputs) -> dict[str, Output]:
    """Return the features in table 1 of Kulikov et al., Energies 2023, 16, 5563, from one-cycle phasors."""
    return _define_phasor_features(inputs, 1)


def define_line_features(inputs: Inputs) -> dict[str, Output]:
    """Return the paper's features, excess resistances and earth current, over a full and a half cycle."""
    ranges = FeatureRanges.from_inputs(inputs)
    outputs: dict[str, Output] = {}
    for suffix, cycles in (("", 1), ("_half", 0.5)):
        window_outputs = _define_phasor_features(inputs, cycles)
        for loop in ("ab", "bc", "ca"):
            excess = window_outputs[f"r_{loop}"].signal - window_outputs[f"x_{loop}"].signal * LINE_R_PER_X
            window_outputs[f"excess_{loop}"] = Output(excess, ranges.ohms, "ohm")
        window_outputs["i_0"] = Output(
            abs(LinePhasors.from_inputs(inputs, cycles).residual / 3), ranges.amperes, "A"
        )
        window_outputs["i_max"] = Output(
            maximum(*(window_outputs[f"i_{p}"].signal for p in "abc")), ranges.amperes, "A"
        )
        window_outputs["v_min"] = Output(
            minimum(*(window_outputs[f"v_{p}"].signal for p in "abc")), ranges.volts, "V"
        )
        outputs |= {name + suffix: output for name, output in window_outputs.items()}
    return outputs


SETS = {"line-paper": define_paper_features, "line": define_line_features}
