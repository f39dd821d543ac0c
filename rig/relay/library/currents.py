"""Features for a relay without a VT, from its three phase currents."""

from rig.relay.features import Inputs, Output
from rig.relay.filters import filter_low_pass, moving_max, moving_mean, moving_min
from rig.relay.library.line import DC_CYCLES
from rig.relay.phasors import Phasor, compute_sequence_components, fourier
from rig.relay.signals import Signal, divide, maximum, minimum, sqrt

#: The time constant with which the load current before a disturbance is remembered.
_LOAD_MEMORY_CYCLES = 10
#: Added to the denominator of a ratio, as a fraction of the full scale, so that noise gives a small ratio.
_NOISE_FRACTION = 1e-3


def define_current_features(inputs: Inputs) -> dict[str, Output]:
    """Return magnitudes, sequence components and their change, and measures of the waveform's shape."""
    outputs = _define_phasor_features(inputs, 1)
    outputs |= {f"{name}_half": output for name, output in _define_phasor_features(inputs, 0.5).items()}
    return outputs | _define_shape_features(inputs, outputs["i_max"].signal, outputs["i_max_half"].signal)


def _define_phasor_features(inputs: Inputs, cycles: float) -> dict[str, Output]:
    range_a = inputs["ia"].range
    currents = {p: fourier(inputs[f"i{p}"], cycles=cycles, dc_cycles=DC_CYCLES) for p in "abc"}
    magnitudes = {f"i_{p}": abs(current) for p, current in currents.items()}
    i0, i1, i2 = compute_sequence_components(*currents.values())
    memory_samples = _LOAD_MEMORY_CYCLES * inputs.samples_per_cycle
    load = Phasor(filter_low_pass(i1.real, memory_samples), filter_low_pass(i1.imag, memory_samples))
    magnitudes |= {
        "i_max": maximum(*magnitudes.values()),
        "i_min": minimum(*magnitudes.values()),
        "i_0": abs(i0),
        "i_1": abs(i1),
        "i_2": abs(i2),
        "i_1_change": abs(i1 - load),
    }
    return {name: Output(magnitude, range_a, "A") for name, magnitude in magnitudes.items()} | {
        f"{name}_ratio": _define_ratio(inputs, magnitudes[name], magnitudes["i_max"])
        for name in ("i_min", "i_0", "i_2")
    }


def _define_shape_features(
    inputs: Inputs, fundamental: Signal, half_fundamental: Signal
) -> dict[str, Output]:
    """Return the features that tell a sine from inrush, a spike or a dropout."""
    cycle, range_a = inputs.samples_per_cycle, inputs["ia"].range
    currents = [inputs[f"i{p}"] for p in "abc"]
    residual = abs(currents[0] + currents[1] + currents[2])
    # A spike on one input leaves the second largest sample unchanged, unlike a fault between phases.
    a, b, c = map(abs, currents)
    largest, second_largest = maximum(a, b, c), maximum(minimum(a, b), minimum(maximum(a, b), c))
    # An opening filter: it removes any pulse shorter than a fifth of a cycle.
    sustained = {
        name: moving_max(moving_min(signal, max(2, cycle // 5)), cycle // 2)
        for name, signal in {"largest": largest, "second": second_largest, "residual": residual}.items()
    }
    second_harmonic = sqrt(maximum(*(fourier(x, harmonic=2).squared_magnitude for x in currents)))
    offset = maximum(*(abs(moving_mean(x, cycle)) for x in currents))
    return {f"{name}_sustained": Output(signal, range_a, "A") for name, signal in sustained.items()} | {
        "residual_mean": Output(moving_mean(moving_min(residual, 3), cycle // 2), range_a, "A"),
        "sustained_ratio": _define_ratio(inputs, sustained["largest"], half_fundamental),
        "second_harmonic_ratio": _define_ratio(inputs, second_harmonic, fundamental),
        "offset_ratio": _define_ratio(inputs, offset, fundamental),
    }


def _define_ratio(inputs: Inputs, numerator: Signal, denominator: Signal) -> Output:
    return Output(divide(numerator, denominator + _NOISE_FRACTION * inputs["ia"].range, 4), 4)


SETS = {"currents": define_current_features}
