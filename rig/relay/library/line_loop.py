"""Features for a line that describe the faulted loop, whichever its phases are.

Trees then learn each type of fault once, and not once for each phase.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from rig.relay.features import Inputs, Output
from rig.relay.filters import held, lasting, moving_max, moving_sum
from rig.relay.library.line import LINE_R_PER_X, FeatureRanges, LinePhasors
from rig.relay.phasors import Phasor, compute_sequence_components, impedance
from rig.relay.signals import (
    Condition,
    Signal,
    delay,
    divide,
    maximum,
    minimum,
    multiply,
    where,
    within_range,
)

#: (Z0 - Z1) / (3 Z1) of a typical overhead line. The trees learn the actual line's deviation from it.
_TYPICAL_K0 = 0.67
_PHASE_PAIRS = (("a", "b"), ("b", "c"), ("c", "a"))


@dataclass(frozen=True)
class _Selector:
    """Selects, of three signals, the one at the index of the largest magnitude."""

    is_second: Condition
    is_third: Condition

    @classmethod
    def from_magnitudes(cls, magnitudes: Sequence[Signal]) -> Self:
        first, second, third = magnitudes
        return cls(second > first, third > maximum(first, second))

    def select_signal(self, signals: Sequence[Signal]) -> Signal:
        return where(self.is_third, signals[2], where(self.is_second, signals[1], signals[0]))

    def select_phasor(self, phasors: Sequence[Phasor]) -> Phasor:
        return Phasor(
            self.select_signal([x.real for x in phasors]), self.select_signal([x.imag for x in phasors])
        )


def _define_impedance(name: str, value: Phasor, range_ohm: float) -> dict[str, Output]:
    return {
        f"r_{name}": Output(value.real, range_ohm, "ohm"),
        f"x_{name}": Output(value.imag, range_ohm, "ohm"),
        f"excess_{name}": Output(value.real - value.imag * LINE_R_PER_X, range_ohm, "ohm"),
    }


def _define_window_features(
    phasors: LinePhasors, ranges: FeatureRanges
) -> tuple[dict[str, Output], _Selector]:
    """Return the features of one window's `phasors`, and the selector of the pair of phases in fault."""
    currents, voltages, ohms = phasors.currents, phasors.voltages, ranges.ohms
    loop_currents = [(currents[p] - currents[q]).within_range(ranges.amperes) for p, q in _PHASE_PAIRS]
    pair = _Selector.from_magnitudes([current.squared_magnitude for current in loop_currents])
    loop_current = pair.select_phasor(loop_currents)
    loop_voltage = pair.select_phasor([voltages[p] - voltages[q] for p, q in _PHASE_PAIRS])
    _, i1, i2 = compute_sequence_components(*currents.values())
    _, v1, v2 = compute_sequence_components(*voltages.values())
    i_1, i_2 = abs(i1), abs(i2)
    negative_impedance = impedance(v2, i2, ohms / 4, ranges.min_current_a)
    outputs = {
        **_define_impedance(
            "loop", impedance(loop_voltage, loop_current, ohms / 2, ranges.min_current_a), ohms
        ),
        "i_loop": Output(abs(loop_current), ranges.amperes, "A"),
        "v_loop": Output(abs(loop_voltage), 2 * ranges.volts, "V"),
        "i_1": Output(i_1, ranges.amperes, "A"),
        "i_2": Output(i_2, ranges.amperes, "A"),
        "i_0": Output(abs(phasors.residual / 3), ranges.amperes, "A"),
        "v_1": Output(abs(v1), ranges.volts, "V"),
        "v_2": Output(abs(v2), ranges.volts, "V"),
        "i_2_per_i_1": Output(i_2 / i_1, 4),
        # For a forward fault this is minus the source's impedance.
        "r_2": Output(negative_impedance.real, ohms, "ohm"),
        "x_2": Output(negative_impedance.imag, ohms, "ohm"),
    }
    return outputs, pair


def _define_earth_features(phasors: LinePhasors, ranges: FeatureRanges) -> dict[str, Output]:
    currents, voltages = list(phasors.currents.values()), list(phasors.voltages.values())
    squared_currents = [current.squared_magnitude for current in currents]
    phase, residual = _Selector.from_magnitudes(squared_currents), phasors.residual
    current, voltage = phase.select_phasor(currents), phase.select_phasor(voltages)
    earth_loop = impedance(voltage, current + residual * _TYPICAL_K0, ranges.ohms, ranges.min_current_a)
    residual_voltage = (voltages[1] + voltages[2] + voltages[0]).within_range(ranges.volts)
    zero_impedance = impedance(residual_voltage, residual, ranges.ohms / 4, ranges.min_current_a)
    return {
        "r_earth": Output(earth_loop.real, ranges.ohms, "ohm"),
        "x_earth": Output(earth_loop.imag, ranges.ohms, "ohm"),
        "r_0": Output(zero_impedance.real, ranges.ohms, "ohm"),
        "x_0": Output(zero_impedance.imag, ranges.ohms, "ohm"),
        "v_0": Output(abs(residual_voltage) / 3, ranges.volts, "V"),
        "i_0_per_i_phase": Output(abs(residual / 3) / abs(current), 1),
    }


def _define_time_domain_features(inputs: Inputs, pair: _Selector, ranges: FeatureRanges) -> dict[str, Output]:
    """Return the least-squares fit of v = R i + L di/dt to a quarter cycle of the faulted loop.

    It is immune to a DC offset. Its residual exposes a spike, a saturated CT and a CVT's transient.
    """
    cycle, ohms = inputs.samples_per_cycle, ranges.ohms / 2
    currents, voltages = ([inputs[unit + p] - inputs[unit + q] for p, q in _PHASE_PAIRS] for unit in "iv")
    # Each term is formed before the selection, so the equation still holds where the selection changes.
    i, v = (pair.select_signal([x + delay(x, 1) for x in loops]) / 2 for loops in (currents, voltages))
    d = pair.select_signal([x - delay(x, 1) for x in currents]) / (2 * math.tan(math.pi / cycle))
    d = within_range(d, i.range)

    def correlate(a: Signal, b: Signal) -> Signal:
        return moving_sum(multiply(a, b, bits=27), cycle // 4)

    ii, dd, cross, vi, vd, vv = (correlate(*x) for x in ((i, i), (d, d), (i, d), (v, i), (v, d), (v, v)))
    r_alone, x_alone = divide(vi, ii, 2 * ohms), divide(vd, dd, 2 * ohms)
    cross_per_ii, cross_per_dd = divide(cross, ii, 4), divide(cross, dd, 4)
    determinant = 1 - cross_per_ii * cross_per_dd
    r = divide(r_alone - cross_per_ii * x_alone, determinant, ohms)
    x = divide(x_alone - cross_per_dd * r_alone, determinant, ohms)
    outputs = _define_impedance("fit", Phasor(r, x), ohms)
    excess = outputs["excess_fit"].signal
    return outputs | {
        "fit_residual": Output(1 - r * divide(vi, vv, 50 / ohms) - x * divide(vd, vv, 50 / ohms), 1),
        "fit_change": Output(abs(r - delay(r, 1)) + abs(x - delay(x, 1)), ohms, "ohm"),
        "excess_fit_before": Output(delay(excess, cycle // 8), ohms, "ohm"),
        "x_fit_before": Output(delay(x, cycle // 8), ohms, "ohm"),
    }


def _define_disturbance_features(
    inputs: Inputs, loop_current: Signal, ranges: FeatureRanges
) -> dict[str, Output]:
    """Return how far the samples deviate from a sinusoid, and for how long they have been disturbed."""
    cycle = inputs.samples_per_cycle
    gain = 2 * math.cos(2 * math.pi / cycle)
    current_error, voltage_error = (
        maximum(*(abs(x + delay(x, 2) - delay(x, 1) * gain) for x in (inputs[unit + p] for p in "abc")))
        for unit in "iv"
    )
    change = maximum(*(abs(inputs[f"i{p}"] - delay(inputs[f"i{p}"], cycle)) for p in "abc"))
    is_disturbed = held(change > ranges.amperes / 300, cycle // 4)
    recent_change = moving_max(change, cycle // 2)
    return {
        "i_corner": Output(moving_max(current_error, cycle // 4) / loop_current, 2),
        "i_corner_half": Output(moving_max(current_error, cycle // 2) / loop_current, 2),
        "v_corner": Output(moving_max(voltage_error, cycle // 4), ranges.volts, "V"),
        "v_corner_half": Output(moving_max(voltage_error, cycle // 2), ranges.volts, "V"),
        "i_change": Output(recent_change / loop_current, 4),
        "age": Output(minimum(lasting(is_disturbed), 2 * cycle), 2 * cycle, "samples"),
    }


def define_loop_features(inputs: Inputs) -> dict[str, Output]:
    ranges, half_cycle = FeatureRanges.from_inputs(inputs), LinePhasors.from_inputs(inputs, 0.5)
    outputs, _ = _define_window_features(LinePhasors.from_inputs(inputs, 1), ranges)
    half_outputs, pair = _define_window_features(half_cycle, ranges)
    half_outputs |= _define_earth_features(half_cycle, ranges)
    r, x = half_outputs["r_loop"].signal, half_outputs["x_loop"].signal
    half_outputs["loop_change"] = Output(abs(r - delay(r, 1)) + abs(x - delay(x, 1)), ranges.ohms, "ohm")
    return (
        outputs
        | {f"{name}_half": output for name, output in half_outputs.items()}
        | _define_time_domain_features(inputs, pair, ranges)
        | _define_disturbance_features(inputs, half_outputs["i_loop"].signal, ranges)
    )


SETS = {"line-loop": define_loop_features}
