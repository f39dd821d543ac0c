"""Phase and earth-fault overcurrent elements: instantaneous, definite-time or inverse-time."""

import math
from collections.abc import Mapping

from rig.curves import DEFINITE_TIME, TIME_CURVES
from rig.errors import InputError
from rig.relay.conventional_relay import ConventionalRelay
from rig.relay.features import Inputs, Output
from rig.relay.inverse_time import MAX_MULTIPLE, approximate_rate
from rig.relay.phasors import Phasor, fourier
from rig.relay.signals import maximum, minimum, where
from rig.relay.timers import delay_dropout, integrate_signal, latch_condition
from rig.simulation.acquisition import AcquisitionRule

_CURVES = ("instantaneous", *TIME_CURVES)
_RESET_CURVES = ("instantaneous", "definite-time", "inverse")
_TIMING_SETTINGS: dict[str, float | str] = {
    "curve": "instantaneous",
    "time_multiplier": 1.0,
    "reset_curve": "instantaneous",
    "reset_ms": 100.0,
}
#: A timed element stays picked up down to this fraction of the pickup, so that noise cannot restart it.
_DROP_OFF_RATIO = 0.95
#: An element operates this close to a full integrator, so that its 16-bit margin can become positive.
_OPERATE_LEVEL = 1 - 2**-12


def define_overcurrent_margins(inputs: Inputs) -> dict[str, Output]:
    """Return the margins of the phase element and, if `earth_pickup_a` is set, of the earth-fault element."""
    dc_cycles = inputs.get_numeric_setting("dc_cycles")
    currents = {f"i{phase}": fourier(inputs[f"i{phase}"], dc_cycles=dc_cycles) for phase in "abc"}
    margins = _define_element_margins(inputs, "", currents)
    if inputs.get_numeric_setting("earth_pickup_a"):
        residual = currents["ia"] + currents["ib"] + currents["ic"]
        margins |= _define_element_margins(inputs, "earth_", {"residual": residual})
    return margins


def _define_element_margins(inputs: Inputs, prefix: str, currents: Mapping[str, Phasor]) -> dict[str, Output]:
    """Return the margins of the element whose settings start with `prefix`, on the largest of `currents`."""
    pickup_a = inputs.get_numeric_setting(f"{prefix}pickup_a")
    curve_name, reset_name = (str(inputs.settings[prefix + name]) for name in ("curve", "reset_curve"))
    if curve_name == "instantaneous":
        return {
            f"{name}_over_pickup": Output(abs(current) - pickup_a, 8 * pickup_a, "A")
            for name, current in currents.items()
        }

    rate_hz = inputs.acquisition.rate_hz
    multiplier_samples = inputs.get_numeric_setting(f"{prefix}time_multiplier") * rate_hz
    multiples = [(current / pickup_a).within_range(MAX_MULTIPLE) for current in currents.values()]
    excess = maximum(*(multiple.squared_magnitude for multiple in multiples)) - 1
    is_picked_up = latch_condition(excess > 0, reset=excess < _DROP_OFF_RATIO**2 - 1)
    rate = (
        where(is_picked_up, 1)
        if curve_name == DEFINITE_TIME
        else maximum(approximate_rate(curve_name, excess), 0)
    )

    if reset_name == "inverse":
        if math.isnan(reset_s := TIME_CURVES[curve_name].reset_s):
            raise InputError(
                f"The setting {prefix}reset_curve = inverse needs an IEEE curve, but {prefix}curve is "
                f"{curve_name}. Use {prefix}reset_curve = definite-time."
            )
        progress = integrate_signal((rate + minimum(excess, 0) / reset_s) / multiplier_samples)
    else:
        reset_ms = inputs.get_numeric_setting(f"{prefix}reset_ms") if reset_name == "definite-time" else 0
        is_holding = delay_dropout(is_picked_up, reset_ms * rate_hz / 1000)
        progress = integrate_signal(rate / multiplier_samples, reset=~is_holding)
    return {f"{prefix or 'phase_'}timer": Output(where(is_picked_up, progress) - _OPERATE_LEVEL, 1)}


RELAYS = [
    ConventionalRelay(
        name="overcurrent",
        summary="Trips on the one-cycle fundamental of any phase current or, if set, of the residual "
        "current, at once or after the time of the selected curve.",
        settings={"pickup_a": 1000.0, "frequency_hz": 50.0, "dc_cycles": 0.0, "confirm": 1.0}
        | _TIMING_SETTINGS
        | {"earth_pickup_a": 0.0}
        | {f"earth_{name}": value for name, value in _TIMING_SETTINGS.items()},
        acquisition=AcquisitionRule(full_scale=dict.fromkeys(("ia", "ib", "ic"), "50 * pickup_a")),
        define_margins=define_overcurrent_margins,
        tuning_ranges={"pickup_a": (100.0, 20_000.0), "earth_pickup_a": (10.0, 2000.0), "confirm": (1, 24)},
        positive_settings=("pickup_a",),
        optional_settings=("earth_pickup_a",),
        setting_limits=dict.fromkeys(("time_multiplier", "earth_time_multiplier"), (0.001, 300))
        | dict.fromkeys(("reset_ms", "earth_reset_ms"), (0, 3_600_000)),
        setting_choices=dict.fromkeys(("curve", "earth_curve"), _CURVES)
        | dict.fromkeys(("reset_curve", "earth_reset_curve"), _RESET_CURVES),
    )
]
