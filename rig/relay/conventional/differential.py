"""Biased differential protection of a two-winding transformer."""

from rig.relay.conventional_relay import ConventionalRelay
from rig.relay.features import Inputs, Output
from rig.relay.filters import held, lasting, moving_max
from rig.relay.phasors import fourier
from rig.relay.signals import Condition, Signal, maximum, minimum, sqrt, where
from rig.relay.winding_currents import WindingCurrents, compute_increments, compute_max_magnitude
from rig.simulation.acquisition import AcquisitionRule

_RANGE_PU = 32
#: Currents are per unit of the peak of rated current, and phasors are rms.
_RMS_TO_PU = 2**0.5
#: A fault is external while the differential change is below this fraction of the through current's.
_EXTERNAL_FAULT_RATIO = 0.25


def _compute_magnitude(inputs: Inputs, current: Signal, harmonic: int = 1) -> Signal:
    """Return the magnitude of `harmonic` in `current`, compensated for the anti-alias filter's gain."""
    cutoff_ratio = harmonic * inputs.get_numeric_setting("frequency_hz") / inputs.acquisition.cutoff_hz
    return abs(fourier(current, harmonic)) * (_RMS_TO_PU * (1 + cutoff_ratio**4) ** 0.5)


def _detect_external_fault(inputs: Inputs, windings: WindingCurrents) -> Condition:
    """Return whether the through current rose before the differential current.

    A CT takes some milliseconds to saturate, so that sequence indicates an external fault.
    """
    pickup_pu = inputs.get_numeric_setting("external_pu")
    through = maximum(
        compute_max_magnitude(compute_increments(windings.through, inputs.samples_per_cycle)),
        windings.zero_sequence,
    )
    spill = compute_max_magnitude(compute_increments(windings.differential, inputs.samples_per_cycle))
    is_detected = (
        (through > pickup_pu)
        & (spill < through * _EXTERNAL_FAULT_RATIO)
        & (moving_max(spill, inputs.samples_per_cycle // 2) < pickup_pu)
    )
    return held(
        lasting(is_detected) > 1,
        max(1, round(inputs.get_numeric_setting("external_cycles") * inputs.samples_per_cycle)),
    )


def _define_margins(inputs: Inputs) -> dict[str, Output]:
    get_setting, windings = inputs.get_numeric_setting, WindingCurrents.from_inputs(inputs)
    is_external = _detect_external_fault(inputs, windings)
    operate, second, fifth = (
        [_compute_magnitude(inputs, d, h) for d in windings.differential] for h in (1, 2, 5)
    )
    common_operate, common_second = (sqrt(a * a + b * b + c * c) for a, b, c in (operate, second))

    margins = {}
    for phase_index, phase in enumerate("abc"):
        bias = (
            _compute_magnitude(inputs, windings.hv[phase_index])
            + _compute_magnitude(inputs, windings.lv[phase_index])
        ) / 2
        second_slope_term = maximum(bias - get_setting("break_pu"), 0) * (
            get_setting("slope_2") - get_setting("slope_1")
        )
        operate_threshold = maximum(
            bias * get_setting("slope_1") + second_slope_term,
            get_setting("pickup_pu"),
            where(is_external, bias * get_setting("external_slope")),
        )
        fundamental, harmonic = (
            (common_operate, common_second)
            if get_setting("common_blocking")
            else (operate[phase_index], second[phase_index])
        )
        margins[f"{phase}_biased"] = minimum(
            operate[phase_index] - operate_threshold,
            fundamental * get_setting("second_harmonic") - harmonic,
            operate[phase_index] * get_setting("fifth_harmonic") - fifth[phase_index],
        )
    margins["unrestrained"] = where(is_external, -1.0, maximum(*operate) - get_setting("unrestrained_pu"))
    return {name: Output(margin, _RANGE_PU, "pu") for name, margin in margins.items()}


RELAYS = [
    ConventionalRelay(
        name="differential",
        summary="A dual-slope differential element with second- and fifth-harmonic blocking, "
        "an unrestrained element and an external-fault detector.",
        settings={
            **{"mva": 40.0, "hv_kv": 110.0, "lv_kv": 11.0, "frequency_hz": 50.0},
            "vector_group": "YNd11",
            **{"pickup_pu": 0.2, "slope_1": 0.25, "slope_2": 0.7, "break_pu": 3.0, "unrestrained_pu": 8.0},
            **{"second_harmonic": 0.15, "common_blocking": 1.0, "fifth_harmonic": 0.25},
            **{"external_pu": 0.8, "external_slope": 1.2, "external_cycles": 10.0},
        },
        acquisition=AcquisitionRule(
            samples_per_cycle=16,
            cutoff_harmonic=6,
            full_scale={
                f"{side}_i{phase}": f"{_RANGE_PU}000 * sqrt(2 / 3) * mva / {side}_kv"
                for side in ("hv", "lv")
                for phase in "abc"
            },
        ),
        define_margins=_define_margins,
        tuning_ranges={
            "pickup_pu": (0.05, 0.5),
            "slope_1": (0.1, 0.5),
            "slope_2": (0.2, 1.5),
            "break_pu": (1.0, 6.0),
        }
        | {"unrestrained_pu": (2.0, 12.0), "second_harmonic": (0.05, 0.4), "fifth_harmonic": (0.05, 0.5)}
        | {"external_pu": (0.2, 3.0), "external_slope": (0.2, 2.0), "external_cycles": (1.0, 20.0)}
        | {"common_blocking": (0, 1), "confirm": (1, 12)},
        positive_settings=(
            "mva",
            "hv_kv",
            "lv_kv",
            "pickup_pu",
            "unrestrained_pu",
            "second_harmonic",
            "fifth_harmonic",
        ),
    )
]
