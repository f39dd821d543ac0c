"""Features for a two-winding transformer, from the three currents on each side.

All are in per unit of the peak of rated current, and symmetric in the phases and the two sides, so the same
trees suit any rating, vector group and frequency.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from rig.relay.features import Inputs, Output
from rig.relay.filters import (
    held,
    lasting,
    make_feedback_signal,
    moving_max,
    moving_mean,
    moving_min,
    peak_hold,
)
from rig.relay.phasors import fourier
from rig.relay.signals import (
    Signal,
    delay,
    divide,
    maximum,
    minimum,
    rescale_signal,
    sqrt,
    where,
    within_range,
)
from rig.relay.winding_currents import (
    PRODUCT_RANGE_PU,
    STEP_PU,
    Phases,
    WindingCurrents,
    clamp_signal,
    compensate_measuring_errors,
    compensate_ratio_error,
    compute_dot_product,
    compute_increments,
    compute_max_magnitude,
)

#: A differential current above this is more than noise and magnetising current.
_DISTURBED_PU = 0.05
#: A through current, or a step in it, above these limits indicates a fault.
_MAX_LOAD_PU = 1.3
_MAX_LOAD_STEP_PU = 0.4
#: Added to a denominator, so that noise alone gives a small ratio.
_NOISE_PU = 0.02
_PEAK_HOLD_CYCLES = 8
_AVERAGED_FEATURES = (
    "rest_middle",
    "rest_most",
    "long_rest_most",
    "rest_ratio_most",
    "second_least",
    "floor",
)


def _rank_phases(name: str, phases: Phases, make_output: Callable[[Signal], Output]) -> dict[str, Output]:
    low, high = minimum(*phases[:2]), maximum(*phases[:2])
    ranks = {
        "least": minimum(low, phases[2]),
        "middle": maximum(low, minimum(high, phases[2])),
        "most": maximum(high, phases[2]),
    }
    return {f"{name}_{rank}": make_output(value) for rank, value in ranks.items()}


def _make_pu_output(value: Signal, range: float = 32) -> Output:
    return Output(value, range, "pu")


class _SpillCurrent:
    """The differential current after error compensation. Each measure is of the largest phase."""

    def __init__(self, phases: Phases) -> None:
        self.phases = phases
        self.samples_per_cycle = self.phases[0].samples_per_cycle
        self.slopes = compute_increments(self.phases, 1)
        self.magnitude, self.slope = compute_max_magnitude(self.phases), compute_max_magnitude(self.slopes)
        self.peak = moving_max(self.magnitude, self.samples_per_cycle)
        #: The difference from one cycle earlier.
        self.cycle_increment = compute_max_magnitude(compute_increments(self.phases, self.samples_per_cycle))

    def normalize_by_peak(self, value: Signal, range: float = 2) -> Output:
        """Return the feature `value` divided by the last cycle's peak."""
        return Output(value / (self.peak + _NOISE_PU), range)


def _compute_prediction_error(phases: Phases) -> Signal:
    """Return the largest deviation of a phase from the sinusoid through its two previous samples."""
    gain = 2 * math.cos(2 * math.pi / phases[0].samples_per_cycle)
    return compute_max_magnitude(
        [x + delay(x, 2) - rescale_signal(delay(x, 1) * gain, STEP_PU) for x in phases]
    )


def _compute_dwell_level(x: Signal, samples: int, cycle: int) -> Signal:
    """Return the lowest level below which `x` stayed for `samples` within the last `cycle` samples."""
    return moving_min(moving_max(x, samples), cycle)


def _compute_squared_harmonics(spill: _SpillCurrent, harmonic: int) -> Phases:
    return [fourier(within_range(x, PRODUCT_RANGE_PU), harmonic).squared_magnitude for x in spill.phases]


def _define_waveshape_features(spill: _SpillCurrent) -> dict[str, Output]:
    """Return features that separate a fault's sinusoidal current from the pulses of a saturating core."""
    cycle, normalize, magnitude, slope = (
        spill.samples_per_cycle,
        spill.normalize_by_peak,
        spill.magnitude,
        spill.slope,
    )
    half_cycle = cycle // 2
    # Both are 0 for a sinusoid: the error of a two-sample linear predictor, and the half-wave asymmetry.
    prediction_error = _compute_prediction_error(spill.phases)
    asymmetry = compute_max_magnitude([x + delay(x, half_cycle) for x in spill.slopes])
    limited_currents = [within_range(x, PRODUCT_RANGE_PU) for x in spill.phases]
    energy = compute_dot_product(limited_currents, limited_currents)
    return {
        "size": _make_pu_output(magnitude),
        "peak": _make_pu_output(spill.peak),
        "slope": _make_pu_output(slope, 8),
        **{f"size_{lag}": normalize(delay(magnitude, lag)) for lag in (0, 1, 3)},
        **{f"slope_{lag}": normalize(delay(slope, lag)) for lag in (0, 2)},
        **{f"corner_{lag}": normalize(delay(prediction_error, lag)) for lag in (0, 1)},
        "corner_quarter": normalize(moving_max(prediction_error, cycle // 4)),
        "corner_cycle": normalize(moving_max(prediction_error, cycle)),
        "corner_mean": normalize(moving_mean(prediction_error, cycle)),
        "slope_cycle": normalize(moving_max(slope, cycle)),
        "uneven_half": normalize(moving_max(asymmetry, half_cycle)),
        "uneven_least": normalize(moving_min(moving_max(asymmetry, 3), half_cycle)),
        "growth": normalize(spill.peak - delay(moving_max(magnitude, half_cycle), half_cycle)),
        "renewal": normalize(spill.cycle_increment),
        "renewal_half": normalize(moving_max(spill.cycle_increment, half_cycle)),
        "likeness": Output(
            compute_dot_product(limited_currents, [delay(x, 2) for x in limited_currents])
            / (energy + delay(energy, 2) + 0.001),
            0.5,
        ),
        "quiet_phase": normalize(minimum(*(moving_max(abs(x), half_cycle) for x in spill.phases))),
    }


def _define_dwell_features(spill: _SpillCurrent) -> dict[str, Output]:
    """Return features of the dwell time: inrush current is flat once a cycle, and fault current is not."""
    cycle, normalize = spill.samples_per_cycle, spill.normalize_by_peak
    outputs: dict[str, Output] = {}
    compute_dwell_level = partial(_compute_dwell_level, cycle=cycle)
    for samples in (1, 2, 4):
        dwell_level = compute_dwell_level(spill.slope, samples)
        outputs |= {
            f"rest_{samples}": _make_pu_output(dwell_level, 2),
            f"rest_{samples}_share": normalize(dwell_level, 0.5),
        }
    for name, samples in (("rest", 3), ("long_rest", 5)):
        outputs |= _rank_phases(
            name,
            [compute_dwell_level(abs(x), samples) for x in spill.slopes],
            lambda x: _make_pu_output(x, 2),
        )
        outputs[f"{name}_share"] = normalize(outputs[f"{name}_middle"].signal, 0.5)
    floor = compute_dwell_level(spill.magnitude, 3)
    # The smaller of a phase's two half waves.
    smaller_half_waves = [minimum(moving_max(x, cycle), -moving_min(x, cycle)) for x in spill.phases]
    return outputs | {
        "floor": _make_pu_output(floor, 4),
        "floor_share": normalize(floor, 1),
        "straight": _make_pu_output(
            compute_dwell_level(compute_max_magnitude(compute_increments(spill.slopes, 1)), 2), 1
        ),
        **_rank_phases("reverse", smaller_half_waves, lambda x: normalize(x, 1)),
    }


def _define_harmonic_features(spill: _SpillCurrent) -> dict[str, Output]:
    fundamentals, second_harmonics = (_compute_squared_harmonics(spill, h) for h in (1, 2))
    fundamental = sqrt(fundamentals[0] + fundamentals[1] + fundamentals[2])
    ratios = [
        divide(sqrt(b), sqrt(a) + _NOISE_PU / 2, 2)
        for a, b in zip(fundamentals, second_harmonics, strict=True)
    ]
    return {
        "fundamental": _make_pu_output(fundamental),
        "fundamental_share": spill.normalize_by_peak(fundamental),
        **_rank_phases("second", ratios, lambda x: Output(x, 2)),
        "balance": Output(sqrt(minimum(*fundamentals)) / (fundamental + _NOISE_PU / 2), 1),
        "offset": spill.normalize_by_peak(
            compute_max_magnitude([moving_mean(x, spill.samples_per_cycle) for x in spill.phases]), 1
        ),
    }


def _define_history_features(windings: WindingCurrents, spill: _SpillCurrent) -> dict[str, Output]:
    """Return features of the through current and its history, which precedes any CT saturation."""
    cycle, quarter_cycle, magnitude, peak = (
        spill.samples_per_cycle,
        spill.samples_per_cycle // 4,
        spill.magnitude,
        spill.peak,
    )
    # An internal earth fault's zero sequence is at most 0.58 times its differential current.
    through_zero_sequence = windings.zero_sequence - magnitude * 0.6
    through = maximum(
        minimum(compute_max_magnitude(windings.hv), compute_max_magnitude(windings.lv)), through_zero_sequence
    )
    surge = maximum(
        compute_max_magnitude(compute_increments(windings.through, cycle)) - spill.cycle_increment / 2,
        through_zero_sequence,
    )
    external = maximum(surge, through - _MAX_LOAD_PU)
    disturbed = held(magnitude > _DISTURBED_PU, cycle)
    load = moving_max(through, quarter_cycle)
    prefault_load = make_feedback_signal(
        lambda previous: where(disturbed, previous, delay(load, quarter_cycle)), 32
    )
    peak_held = peak_hold(magnitude, _PEAK_HOLD_CYCLES * cycle)
    recent_through, through_peak = (
        moving_max(through, cycle // 2),
        peak_hold(through, _PEAK_HOLD_CYCLES * cycle),
    )
    # Disturbances without spill current that no load step causes: a surge, an earth current, a current dip.
    external_disturbance, dip = (
        maximum(external - _MAX_LOAD_STEP_PU, windings.zero_sequence),
        through_peak * 0.9 - recent_through,
    )
    return {
        # The count saturates, so that a fault late in a long inrush looks no different from an early one.
        "age": Output(minimum(lasting(disturbed), 2 * cycle), 2 * cycle, "samples"),
        "activity": _make_pu_output(maximum(peak, moving_max(external_disturbance, cycle // 2), dip), 4),
        "peak_held": _make_pu_output(peak_held),
        "faded": Output(peak / (peak_held + _NOISE_PU), 1),
        "through": _make_pu_output(load),
        "through_held": _make_pu_output(through_peak),
        "dip_held": _make_pu_output(peak_hold(dip, _PEAK_HOLD_CYCLES * cycle)),
        "through_before": _make_pu_output(prefault_load),
        "through_rise": Output(load / (prefault_load + _NOISE_PU), 8),
        "through_share": spill.normalize_by_peak(recent_through, 32),
        "surge": _make_pu_output(surge),
        "surge_share": Output(
            moving_max(surge, quarter_cycle) / (moving_max(magnitude, quarter_cycle) + _NOISE_PU), 8
        ),
        "surge_held": _make_pu_output(peak_hold(external - peak, _PEAK_HOLD_CYCLES * cycle)),
        "zero_held": _make_pu_output(peak_hold(windings.zero_sequence - peak, _PEAK_HOLD_CYCLES * cycle)),
    }


def _define_common_features(windings: WindingCurrents, spill: _SpillCurrent) -> dict[str, Output]:
    return (
        _define_waveshape_features(spill)
        | _define_dwell_features(spill)
        | _define_harmonic_features(spill)
        | _define_history_features(windings, spill)
    )


def define_transformer_features(inputs: Inputs) -> dict[str, Output]:
    windings = WindingCurrents.from_inputs(inputs)
    return _define_common_features(windings, _SpillCurrent(compensate_ratio_error(windings)))


def _average_output(output: Output, cycle: int) -> Output:
    """Return the exponential moving average of `output`, over about 1.5 times `cycle` samples."""
    value = clamp_signal(output.signal, output.range)
    average = make_feedback_signal(
        lambda previous: previous + (value - previous) / (1.5 * cycle), output.range
    )
    return replace(output, value=average)


def define_compensated_features(inputs: Inputs) -> dict[str, Output]:
    """Return the features of `transformer` without skew and offsets, and those that expose a bad sample."""
    windings = WindingCurrents.from_inputs(inputs)
    spill = _SpillCurrent(compensate_measuring_errors(windings))
    outputs, cycle = _define_common_features(windings, spill), spill.samples_per_cycle
    through, fundamental = (outputs[name].signal + _NOISE_PU for name in ("through_held", "fundamental"))
    fundamentals, second_harmonics = (list(map(sqrt, _compute_squared_harmonics(spill, h))) for h in (1, 2))
    dwell_levels = [_compute_dwell_level(abs(x), 3, cycle) for x in spill.slopes]
    recent_magnitude = moving_max(spill.magnitude, cycle // 4) + _NOISE_PU
    # An error in one input is zero sequence. A lost sample of all inputs is a corner in the through current.
    zero_sequence = moving_max(windings.zero_sequence, cycle // 4)
    through_corner = _compute_prediction_error(windings.through)
    outputs |= {
        "zero": _make_pu_output(windings.zero_sequence),
        "zero_share": Output(zero_sequence / recent_magnitude, 4),
        "through_corner": Output(moving_max(through_corner, cycle // 4) / recent_magnitude, 8),
        "size_least": Output(moving_min(spill.magnitude, cycle // 4) / recent_magnitude, 1),
        **{
            f"{name}_per_through": Output(outputs[name].signal / through, 2)
            for name in ("fundamental", "floor", "rest_middle")
        },
        "corner_per_fundamental": Output(outputs["corner_mean"].signal * spill.peak / fundamental, 2),
        # These relate two measures of the same phase, which ranking the phases separates.
        **{
            f"unblocked_{factor}": _make_pu_output(
                maximum(*(a - b * factor for a, b in zip(fundamentals, second_harmonics, strict=True))), 4
            )
            for factor in (3, 8)
        },
        **_rank_phases(
            "rest_ratio",
            [divide(a, b + 2 * _NOISE_PU, 1) for a, b in zip(dwell_levels, fundamentals, strict=True)],
            lambda x: Output(x, 1),
        ),
        "fundamental_least": _make_pu_output(minimum(*fundamentals), 4),
        "through_age": Output(
            minimum(lasting(outputs["through"].signal > _MAX_LOAD_PU), 6 * cycle), 6 * cycle, "samples"
        ),
    }
    # The ring has no cells left for these, whose single samples are mostly noise at 12 bits.
    for name in ("uneven_least", "rest_1", "rest_1_share"):
        del outputs[name]
    # A small fault under inrush is near the noise in any one cycle.
    for name in _AVERAGED_FEATURES:
        outputs[f"{name}_mean"] = _average_output(outputs[name], cycle)
    return outputs


def define_sample_features(inputs: Inputs) -> dict[str, Output]:
    """Return one cycle of differential current, oldest sample first, of the phase with the highest peak.

    This is the input of Khatib and Arar, Mathematical Problems in Engineering 2020, 1269367.
    """
    a, b, c = WindingCurrents.from_inputs(inputs).differential
    peak_a, peak_b, peak_c = (moving_max(abs(x), inputs.samples_per_cycle) for x in (a, b, c))
    is_b_largest, is_c_largest = peak_b > peak_a, peak_c > maximum(peak_a, peak_b)
    return {
        f"d_{inputs.samples_per_cycle - lag}": Output(
            where(is_c_largest, delay(c, lag), where(is_b_largest, delay(b, lag), delay(a, lag))), 32, "pu"
        )
        for lag in reversed(range(inputs.samples_per_cycle))
    }


SETS = {
    "transformer": define_transformer_features,
    "transformer-compensated": define_compensated_features,
    "transformer-samples": define_sample_features,
}
